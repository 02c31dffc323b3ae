/* What the tests of the watching commands share. */
#ifndef TESTS_WATCH_RIG_H
#define TESTS_WATCH_RIG_H

#include <jansson.h>

#include "tests/harness/harness.h"

/* What would drive a terminal, break a line or a string, or is no UTF-8, and how tables show it. */
#define NASTY "a\033[2J\n\"\xff\xed\xa0\x80\xc2\x9b\xe2\x80\xa8\xe6\xa8\xa1"
#define NASTY_SHOWN "a\\x1b[2J\\x0a\"\\xff\\xed\\xa0\\x80\\xc2\\x9b\\xe2\\x80\\xa8\xe6\xa8\xa1"
#define NASTY_IN_JSON "a\033[2J\n\"\\xff\\xed\\xa0\\x80\xc2\x9b\xe2\x80\xa8\xe6\xa8\xa1"

/* The output of a command that must end with this status. */
const char *output_of(struct child *command, int status);

/* It must be valid JSON, and lasts as long as the case. */
json_t *parse_json(const char *text);

/* A string member, or "". */
const char *text_in(const json_t *object, const char *name);
double number_in(const json_t *object, const char *name);

/* The first object of the array with that string member, or NULL. */
json_t *find_in(const json_t *array, const char *name, const char *text);

/* A command on a terminal of its own. Its line may begin with variables to set. */
struct terminal {
	int fd;
	struct child *command;
	char *shown; /* all that it has written so far */
	size_t size;
};

struct terminal *terminal_start(unsigned short rows, unsigned short columns, const char *line);

/* Reads what has come, without waiting. */
const char *terminal_text(struct terminal *terminal);

#endif

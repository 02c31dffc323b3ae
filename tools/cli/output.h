/*
 * What commands print. Whatever users wrote stays plain text: control characters and bytes that
 * are not UTF-8 show as \xNN. Tables are in grid.h. Main thread only.
 */
#ifndef TFS_TOOLS_CLI_OUTPUT_H
#define TFS_TOOLS_CLI_OUTPUT_H

#include <jansson.h>
#include <stdio.h>

#include "common/text.h"
#include "common/why.h"

/* Styles show only if standard output is a terminal that is not dumb, and NO_COLOR is unset. */
enum tfs_style {
	TFS_PLAIN,
	TFS_BOLD,
	TFS_DIM,
	TFS_GOOD,
	TFS_WARNING,
	TFS_BAD,
};

bool tfs_is_terminal(FILE *stream); /* that takes escape sequences */

/* All of the text is escaped, the format's newlines too: end a line with tfs_print_line(). */
void tfs_print(FILE *out, enum tfs_style style, const char *format, ...) TFS_PRINTF(3, 4);
void tfs_print_line(FILE *out, enum tfs_style style, const char *format, ...) TFS_PRINTF(3, 4);

/* The escaped text, which the caller frees. */
char *tfs_plain_text(const char *text);
char *tfs_plain_vformat(const char *format, va_list arguments) TFS_PRINTF(1, 0);

/* The columns that escaped text takes on a terminal, and that one character does. */
size_t tfs_text_width(const char *text);
size_t tfs_character_width(uint32_t code);

struct tfs_word tfs_age_text(uint64_t ms); /* 0.3s, 42s, 5m07s, 3h20m, 2d04h */

/* Never NULL. Valid UTF-8 is kept exactly, and other bytes become \xNN. NULL gives null. */
json_t *tfs_json_text(const char *text);

/* To standard output, with a newline. It is all ASCII, so it cannot drive a terminal. */
void tfs_print_json(const json_t *value);

/* Flushes standard output. Returns `status`, or a failure if some of the output was lost. */
int tfs_output_finish(int status);

#endif

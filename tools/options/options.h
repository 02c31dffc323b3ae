/* The one parser of command lines. A command gives it a table of options and a struct to fill. */
#ifndef TFS_TOOLS_OPTIONS_OPTIONS_H
#define TFS_TOOLS_OPTIONS_OPTIONS_H

#include "common/why.h"

#define TFS_OPTIONS_MAX 96

/* A kind of value: a number within bounds, or whatever `parse` accepts. */
struct tfs_value_type {
	const char *expected; /* completes "--option takes ..." */
	int (*parse_number)(const char *text, uint64_t *number);
	uint64_t min, max;
	bool (*parse)(const char *text, void *field);
};

/* Into a bool, a pointer to the text itself, and three times a uint64_t. Seconds become ms. */
extern const struct tfs_value_type tfs_value_flag, tfs_value_text;
extern const struct tfs_value_type tfs_value_seconds, tfs_value_number, tfs_value_positive;

struct tfs_option {
	const char *name;
	const struct tfs_value_type *type;
	size_t offset, size;	       /* see TFS_FIELD; a number's field has 4 or 8 bytes */
	const char *value_name, *help; /* for a command that prints its help from the table */
	char letter;
	const char *abbreviation; /* that keeps its meaning, though a newer option starts alike */
};

#define TFS_FIELD(type, member) offsetof(type, member), sizeof(((type *)NULL)->member)

struct tfs_command_line {
	const struct tfs_option *options;
	size_t option_count;
	void *fields;

	/* Results. Nothing after -h or --help is parsed. */
	bool wants_help;
	bool is_given[TFS_OPTIONS_MAX];
	char **words; /* all that is not an option */
	size_t word_count;
};

/* Long options may be abbreviated, and the last of a repeated one counts. Reorders `argv`. */
int tfs_command_line_parse(struct tfs_command_line *line, int argc, char **argv,
			   struct tfs_why *why);
bool tfs_command_line_has(const struct tfs_command_line *line, const char *name);

/* NULL if there is none of that name. */
const struct tfs_option *tfs_option_find(const struct tfs_option *options, size_t count,
					 const char *name);

/* Whether `text` was a value of the option's type. A flag's is NULL on a command line. */
bool tfs_option_set(const struct tfs_option *option, const char *text, void *fields);

#endif

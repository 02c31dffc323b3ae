/*
 * Tables as JSON: arrays of objects. The cells of the daemon's tables are text, with names in
 * capitals, and may hold any bytes. Everything here takes NULL for an empty row or table.
 */
#ifndef TFS_TOOLS_CLI_OBSERVE_ROWS_H
#define TFS_TOOLS_CLI_OBSERVE_ROWS_H

#include <jansson.h>

#include "common/util.h"

/* Declares `row`. */
// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name
#define tfs_for_each_row(row, rows)                                                              \
	for (size_t row##_index = 0, row##_end = json_array_size(rows); row##_index < row##_end; \
	     row##_index++)                                                                      \
		for (json_t *row = json_array_get(rows, row##_index); row; row = NULL)
// NOLINTEND(bugprone-macro-parentheses)

/*
 * Takes a header and rows from *text, up to an empty line or the end. NULL if there is no header.
 */
json_t *tfs_rows_parse(char **text);

/* An absent cell is "" or 0. Numbers may be text. */
const char *tfs_row_text(const json_t *row, const char *column);
double tfs_row_real(const json_t *row, const char *column);
uint64_t tfs_row_count(const json_t *row, const char *column);
bool tfs_row_is(const json_t *row, const char *column, const char *text);

/* A cell as a new value that is fit to print. The second gives null for an empty one, "-". */
json_t *tfs_row_string(const json_t *row, const char *column);
json_t *tfs_row_optional(const json_t *row, const char *column);
json_t *tfs_row_integer(const json_t *row, const char *column);

json_t *tfs_rows_find(const json_t *rows, const char *column, const char *text);

/* Turns the rows of NAME and VALUE into one new row. */
json_t *tfs_rows_pivot(const json_t *rows);

/* Highest first. Rows that are equal keep their order. */
void tfs_rows_sort(json_t *rows, double (*rank)(const json_t *row));
void tfs_rows_keep(json_t *rows, size_t count);

#endif

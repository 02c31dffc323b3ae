/* Text tables that both people and awk can read: aligned, and with no space inside a cell. */
#ifndef TFS_COMMON_COLUMNS_H
#define TFS_COMMON_COLUMNS_H

#include "common/buf.h"

#define TFS_COLUMNS_MAX 16

struct tfs_columns {
	struct tfs_buf cells; /* each ends in a NUL */
	size_t count, next;
	size_t widths[TFS_COLUMNS_MAX];
};

/* `header` has the columns' names, separated by spaces. */
void tfs_columns_init(struct tfs_columns *columns, const char *header);

/* Cells fill the rows in turn. Spaces, backslashes and controls become \xNN, and nothing, "-". */
void tfs_cell(struct tfs_columns *columns, const char *format, ...) TFS_PRINTF(2, 3);
void tfs_cell_text(struct tfs_columns *columns, const char *text);
void tfs_cell_number(struct tfs_columns *columns, uint64_t number);

/* Also frees the table. */
void tfs_columns_print(struct tfs_columns *columns, struct tfs_buf *out);

/* Splits a row in place, and undoes the escapes. Returns how many cells it took. */
size_t tfs_columns_split(char *row, char **cells, size_t capacity);

#endif

/* Tables for people: styled, aligned in any script, and with spaces allowed inside a cell. */
#ifndef TFS_TOOLS_CLI_GRID_H
#define TFS_TOOLS_CLI_GRID_H

#include "common/buf.h"
#include "tools/cli/output.h"

#define TFS_GRID_COLUMNS_MAX 16

struct tfs_grid {
	struct tfs_buf cells;
	size_t count, next;
	size_t widths[TFS_GRID_COLUMNS_MAX];
	bool aligns_right[TFS_GRID_COLUMNS_MAX];
};

/* `header` has the columns' names, separated by spaces. ">SIZE" is aligned to the right. */
void tfs_grid_init(struct tfs_grid *grid, const char *header);

/* Cells fill the rows in turn. They are escaped as by tfs_print(), and nothing shows as "-". */
void tfs_grid_cell(struct tfs_grid *grid, enum tfs_style style, const char *format, ...)
	TFS_PRINTF(3, 4);
void tfs_grid_text(struct tfs_grid *grid, const char *text);

/* Also frees the table. */
void tfs_grid_print(struct tfs_grid *grid, FILE *out);

#endif

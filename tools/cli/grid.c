#include "tools/cli/grid.h"

#include <stdlib.h>
#include <string.h>

/* One long key should not push every other row off the screen. */
#define ALIGNED_MAX 48

struct cell {
	char *text;
	size_t width;
	enum tfs_style style;
};

void tfs_grid_cell(struct tfs_grid *grid, enum tfs_style style, const char *format, ...)
{
	struct cell cell = { .style = style };
	size_t *width = &grid->widths[grid->next];
	va_list arguments;

	va_start(arguments, format);
	cell.text = tfs_plain_vformat(format, arguments);
	va_end(arguments);
	cell.width = *cell.text ? tfs_text_width(cell.text) : 1;
	tfs_buf_append(&grid->cells, &cell, sizeof(cell));
	if (cell.width <= ALIGNED_MAX)
		*width = tfs_max(*width, cell.width);
	grid->next = grid->next + 1 == grid->count ? 0 : grid->next + 1;
}

void tfs_grid_text(struct tfs_grid *grid, const char *text)
{
	tfs_grid_cell(grid, TFS_PLAIN, "%s", text);
}

void tfs_grid_init(struct tfs_grid *grid, const char *header)
{
	*grid = (struct tfs_grid){ 0 };
	while (*header) {
		grid->aligns_right[grid->next] = *header == '>';
		header += *header == '>';

		size_t length = strcspn(header, " ");

		tfs_grid_cell(grid, TFS_BOLD, "%.*s", (int)length, header);
		header += length + !!header[length];
	}
	grid->count = grid->next;
	grid->next = 0;
}

static void print_cell(const struct tfs_grid *grid, size_t column, const struct cell *cell,
		       FILE *out)
{
	int padding = (int)(tfs_max(grid->widths[column], cell->width) - cell->width);
	bool aligns_right = grid->aligns_right[column];

	fprintf(out, "%*s", aligns_right ? padding : 0, "");
	tfs_print(out, cell->style, "%s", *cell->text ? cell->text : "-");
	if (column + 1 == grid->count)
		fputc('\n', out);
	else
		fprintf(out, "%*s  ", aligns_right ? 0 : padding, "");
}

void tfs_grid_print(struct tfs_grid *grid, FILE *out)
{
	struct cell *cells = (struct cell *)grid->cells.data;

	for (size_t i = 0; i < grid->cells.size / sizeof(*cells); i++) {
		print_cell(grid, i % grid->count, &cells[i], out);
		free(cells[i].text);
	}
	tfs_buf_finish(&grid->cells);
}

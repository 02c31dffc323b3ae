#include "common/columns.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/why.h"

/* One long key should not push every other row off the screen. */
#define ALIGNED_MAX 48
#define GAP 2

void tfs_cell_text(struct tfs_columns *columns, const char *text)
{
	size_t capacity = 4 * strlen(text) + 2;
	char *cell = (char *)tfs_buf_reserve(&columns->cells, capacity);
	size_t *width = &columns->widths[columns->next];

	tfs_escape(*text ? text : "-", " \\", cell, capacity);
	columns->cells.size += strlen(cell) + 1;
	*width = tfs_max(*width, tfs_min(strlen(cell), ALIGNED_MAX));
	columns->next = columns->next + 1 == columns->count ? 0 : columns->next + 1;
}

void tfs_cell(struct tfs_columns *columns, const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	tfs_cell_text(columns, text);
}

void tfs_cell_number(struct tfs_columns *columns, uint64_t number)
{
	tfs_cell(columns, "%" PRIu64, number);
}

void tfs_columns_init(struct tfs_columns *columns, const char *header)
{
	*columns = (struct tfs_columns){ 0 };
	while (*header) {
		size_t length = strcspn(header, " ");

		tfs_cell(columns, "%.*s", (int)length, header);
		header += length + !!header[length];
	}
	columns->count = columns->next;
	columns->next = 0;
}

void tfs_columns_print(struct tfs_columns *columns, struct tfs_buf *out)
{
	const char *cells = (const char *)columns->cells.data;

	for (size_t at = 0, column = 0; at < columns->cells.size; at += strlen(cells + at) + 1) {
		bool is_last = column + 1 == columns->count;
		size_t length = strlen(cells + at);
		size_t width =
			is_last ? length + 1 : tfs_max(length, columns->widths[column]) + GAP;
		uint8_t *cell = tfs_buf_reserve(out, width + 1);

		/* Not printf: a table can have a million cells, and the loop waits for it. */
		memset(mempcpy(cell, cells + at, length), is_last ? '\n' : ' ', width - length);
		cell[width] = '\0';
		out->size += width;
		column = is_last ? 0 : column + 1;
	}
	tfs_buf_finish(&columns->cells);
}

static char *unescape(char *cell)
{
	char *to = cell;

	for (const char *from = cell; *from; to++) {
		bool is_escape = from[0] == '\\' && from[1] == 'x' &&
				 isxdigit((unsigned char)from[2]) &&
				 isxdigit((unsigned char)from[3]);

		*to = is_escape ? (char)strtol((char[]){ from[2], from[3], '\0' }, NULL, 16)
				: *from;
		from += is_escape ? 4 : 1;
	}
	*to = '\0';
	return cell;
}

size_t tfs_columns_split(char *row, char **cells, size_t capacity)
{
	size_t count = 0;
	char *rest = NULL;

	for (char *cell; count < capacity && (cell = strtok_r(count ? NULL : row, " \n", &rest));)
		cells[count++] = unescape(cell);
	return count;
}

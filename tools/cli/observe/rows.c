#include "tools/cli/observe/rows.h"

#include <string.h>

#include "common/alloc.h"
#include "common/columns.h"
#include "tools/cli/output.h"

/* A later release may have more columns than this one can write. */
#define COLUMNS_MAX 64

static json_t *parse_row(char *line, char **columns, size_t column_count)
{
	char *cells[COLUMNS_MAX];
	size_t count = tfs_columns_split(line, cells, column_count);
	json_t *row = json_object();

	for (size_t i = 0; i < count; i++)
		json_object_set_new(row, columns[i], json_string_nocheck(cells[i]));
	return row;
}

json_t *tfs_rows_parse(char **text)
{
	char *columns[COLUMNS_MAX], *line = strsep(text, "\n");
	size_t count = line ? tfs_columns_split(line, columns, COLUMNS_MAX) : 0;
	json_t *rows = count ? json_array() : NULL;

	while (rows && (line = strsep(text, "\n")) && *line)
		json_array_append_new(rows, parse_row(line, columns, count));
	return rows;
}

const char *tfs_row_text(const json_t *row, const char *column)
{
	const char *text = json_string_value(json_object_get(row, column));

	return text ? text : "";
}

double tfs_row_real(const json_t *row, const char *column)
{
	const json_t *cell = json_object_get(row, column);
	double value = json_is_string(cell) ? strtod(json_string_value(cell), NULL)
					    : json_number_value(cell);

	return value > 0 && value < 0x1p62 ? value : 0;
}

uint64_t tfs_row_count(const json_t *row, const char *column)
{
	return (uint64_t)tfs_row_real(row, column);
}

bool tfs_row_is(const json_t *row, const char *column, const char *text)
{
	return !strcmp(tfs_row_text(row, column), text);
}

json_t *tfs_row_string(const json_t *row, const char *column)
{
	return tfs_json_text(tfs_row_text(row, column));
}

json_t *tfs_row_optional(const json_t *row, const char *column)
{
	bool is_empty = tfs_row_is(row, column, "-") || tfs_row_is(row, column, "");

	return is_empty ? json_null() : tfs_row_string(row, column);
}

json_t *tfs_row_integer(const json_t *row, const char *column)
{
	return json_integer((json_int_t)tfs_row_count(row, column));
}

json_t *tfs_rows_find(const json_t *rows, const char *column, const char *text)
{
	tfs_for_each_row (row, rows)
		if (tfs_row_is(row, column, text))
			return row;
	return NULL;
}

json_t *tfs_rows_pivot(const json_t *rows)
{
	json_t *facts = json_object();

	tfs_for_each_row (row, rows)
		json_object_set(facts, tfs_row_text(row, "NAME"), json_object_get(row, "VALUE"));
	return facts;
}

struct ranked {
	json_t *row;
	double rank;
	size_t index;
};

static int by_rank(const void *one, const void *other)
{
	const struct ranked *a = one, *b = other;

	if (a->rank != b->rank)
		return a->rank < b->rank ? 1 : -1;
	return (a->index > b->index) - (a->index < b->index);
}

void tfs_rows_sort(json_t *rows, double (*rank)(const json_t *row))
{
	size_t count = 0;
	struct ranked *order = tfs_alloc(json_array_size(rows) * sizeof(*order));

	tfs_for_each_row (row, rows) {
		order[count] = (struct ranked){ json_incref(row), rank(row), count };
		count++;
	}
	qsort(order, count, sizeof(*order), by_rank);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(rows, i, order[i].row);
	free(order);
}

void tfs_rows_keep(json_t *rows, size_t count)
{
	while (json_array_size(rows) > count)
		json_array_remove(rows, json_array_size(rows) - 1);
}

#include "tests/harness/sys.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <tensorfs/admin.h>

#include "tests/harness/case.h"
#include "tests/harness/file.h"

enum {
	COLUMNS_MAX = 16
};

struct row {
	size_t count;
	const char *cells[COLUMNS_MAX];
};

char *sys_try_read(const struct node *node, const char *file)
{
	struct tensorfs *fs = NULL;
	char *text = NULL, *copy = NULL;

	if (node->mount)
		return try_read_text(at(node, ".sys/%s", file));
	if (tensorfs_connect(node->socket, &fs) != 0)
		return NULL;
	if (tensorfs_sys(fs, file, NULL, &text) == 0)
		copy = format("%s", text);
	free(text);
	tensorfs_disconnect(fs);
	return copy;
}

static char *read_sys(const struct node *node, const char *file)
{
	char *text = sys_try_read(node, file);

	if (!text)
		fail_because("cannot read .sys/%s of node %s: %s", file, node->name,
			     node->mount ? strerror(errno) : tensorfs_error());
	return text;
}

/* Cuts the next line off `text` and splits it as awk would. False at the end. */
static bool next_row(char **text, struct row *row)
{
	char *line = strsep(text, "\n");

	row->count = 0;
	for (const char *cell; row->count < COLUMNS_MAX && (cell = strsep(&line, " \t"));)
		if (*cell)
			row->cells[row->count++] = cell;
	return row->count > 0;
}

static size_t column_index(const struct row *header, const char *table, const char *column)
{
	for (size_t i = 0; i < header->count; i++)
		if (same_text(header->cells[i], column))
			return i;
	fail_because(".sys/%s has no column %s", table, column);
}

const char *sys_header(const struct node *node, const char *table)
{
	char *text = read_sys(node, table);
	const char *joined = "";
	struct row header;

	next_row(&text, &header);
	for (size_t i = 0; i < header.count; i++)
		joined = format("%s%s%s", joined, i ? " " : "", header.cells[i]);
	return joined;
}

size_t sys_rows(const struct node *node, const char *table)
{
	char *text = read_sys(node, table);
	size_t count = 0;
	struct row row;

	assert_true(next_row(&text, &row));
	while (next_row(&text, &row))
		count++;
	return count;
}

const char *sys_cell(const struct node *node, const char *table, const char *key_column,
		     const char *key, const char *column)
{
	char *text = read_sys(node, table);
	struct row row;

	next_row(&text, &row);
	size_t key_index = column_index(&row, table, key_column);
	size_t index = column_index(&row, table, column);

	while (next_row(&text, &row)) {
		if (row.count <= key_index || row.count <= index)
			fail_because(".sys/%s has a row of only %zu cells", table, row.count);
		if (same_text(row.cells[key_index], key))
			return row.cells[index];
	}
	return "";
}

const char *sys_status(const struct node *node, const char *name)
{
	const char *value = sys_cell(node, "status", "NAME", name, "VALUE");

	if (!*value)
		fail_because("the status of node %s has no row %s", node->name, name);
	return value;
}

uint64_t sys_memory(const struct node *node, const char *space, const char *column)
{
	const char *cell = sys_cell(node, "memory", "SPACE", space, column);

	if (!*cell)
		fail_because("node %s has no memory space %s", node->name, space);
	return strtoull(cell, NULL, 10);
}

const char *sys_peer_state(const struct node *observer, const struct node *peer)
{
	return sys_cell(observer, "nodes", "NAME", peer->name, "STATE");
}

bool sys_has_event(const struct node *node, const char *text)
{
	return strstr(read_sys(node, "events"), text) != NULL;
}

uint64_t sys_metric(const struct node *node, const char *series)
{
	char *text = read_sys(node, "metrics");
	size_t length = strlen(series);
	bool found = false;
	uint64_t sum = 0;

	for (const char *line; (line = strsep(&text, "\n"));) {
		const char *value = strrchr(line, ' ');

		if (value && strncmp(line, series, length) == 0 && strchr(" {", line[length])) {
			sum += strtoull(value, NULL, 10);
			found = true;
		}
	}
	if (!found)
		fail_because("node %s has no metric %s", node->name, series);
	return sum;
}

void check_metric(struct place place, const struct node *node, const char *series, uint64_t value)
{
	const int64_t until_ms = deadline_ms();

	for (uint64_t seen; (seen = sys_metric(node, series)) != value; nap())
		if (is_overdue(place, until_ms))
			fail_at(place, "%s is still %" PRIu64 " instead of %" PRIu64, series, seen,
				value);
}

void check_settles(struct place place, const struct node *node, uint64_t pool_bytes)
{
	check_metric(place, node, "tensorfs_waiters", 0);
	check_metric(place, node, "tensorfs_transfers", 0);
	check_metric(place, node, "tensorfs_pins", 0);
	check_metric(place, node, POOL_USED, pool_bytes);
}

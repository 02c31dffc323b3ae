/* From the rows of .sys/topology to a document of partitions, their nodes, and their devices. */
#include <string.h>

#include "common/text.h"
#include "tools/cli/topology/topology.h"

/* A newer node may have more, at the end. */
enum column {
	NODE,
	PARTITION,
	KIND,
	NAME,
	ID,
	UUID,
	NUMA,
	MEMORY,
	CAPABILITY,
	SPEED,
	FABRIC,
	NETWORK,
	MODEL,
	COLUMN_COUNT
};

/* Other escapes stand for bytes that are not text, and so they stay. */
static void unescape(char *cell)
{
	char *to = cell;

	for (const char *from = cell; *from; to++) {
		bool is_space = !strncmp(from, "\\x20", 4);

		*to = (char)(is_space ? ' ' : *from);
		from += is_space || !strncmp(from, "\\x5c", 4) ? 4 : 1;
	}
	*to = '\0';
}

static bool split(char *line, char *cells[COLUMN_COUNT])
{
	char *rest;

	for (size_t i = 0; i < COLUMN_COUNT; i++) {
		cells[i] = strtok_r(i ? NULL : line, " ", &rest);
		if (!cells[i])
			return false;
		unescape(cells[i]);
	}
	return true;
}

static bool is_blank(const char *cell)
{
	return !strcmp(cell, "-");
}

static json_t *text_of(const char *cell)
{
	return is_blank(cell) ? json_null() : json_string(cell);
}

static json_t *number_of(const char *cell)
{
	uint64_t number;

	return tfs_parse_u64(cell, &number) || number > INT64_MAX
		       ? json_null()
		       : json_integer((json_int_t)number);
}

static json_t *levels_of(char *cell)
{
	json_t *levels = json_array();

	for (char *rest = is_blank(cell) ? NULL : cell; rest;)
		json_array_append_new(levels, json_string(strsep(&rest, ",")));
	return levels;
}

static json_t *last_of(const json_t *array)
{
	return json_array_get(array, json_array_size(array) - 1);
}

static bool append(json_t *object, const char *array, json_t *value)
{
	return !json_array_append_new(json_object_get(object, array), value);
}

static bool add_node(json_t *partitions, char **cells)
{
	json_t *index = number_of(cells[PARTITION]);

	if (json_equal(index, json_object_get(last_of(partitions), "index")))
		json_decref(index);
	else
		json_array_append_new(partitions, json_pack("{so s[]}", "index", index, "nodes"));
	return append(last_of(partitions), "nodes",
		      json_pack("{ss so so so s[] s[]}", "name", cells[NODE], "task",
				text_of(cells[NAME]), "boot_id", text_of(cells[UUID]), "network",
				levels_of(cells[NETWORK]), "gpus", "nics"));
}

static json_t *gpu_of(char **cells)
{
	return json_pack("{so ss ss so so so so so}", "id", number_of(cells[ID]), "device",
			 cells[NAME], "uuid", cells[UUID], "name", text_of(cells[MODEL]),
			 "compute_capability", text_of(cells[CAPABILITY]), "memory_bytes",
			 number_of(cells[MEMORY]), "numa_node", number_of(cells[NUMA]), "fabric",
			 text_of(cells[FABRIC]));
}

static json_t *nic_of(char **cells)
{
	return json_pack("{ss ss so so}", "name", cells[NAME], "kind", cells[KIND], "speed_mbps",
			 number_of(cells[SPEED]), "numa_node", number_of(cells[NUMA]));
}

/* A node's devices follow it. Kinds that this release does not know are passed over. */
static bool add_row(json_t *partitions, char *line)
{
	json_t *node = last_of(json_object_get(last_of(partitions), "nodes"));
	char *cells[COLUMN_COUNT];

	if (!split(line, cells))
		return false;
	if (!strcmp(cells[KIND], "node"))
		return add_node(partitions, cells);
	if (!strcmp(cells[KIND], "gpu"))
		return append(node, "gpus", gpu_of(cells));
	if (!strcmp(cells[KIND], "net") || !strcmp(cells[KIND], "rdma"))
		return append(node, "nics", nic_of(cells));
	return true;
}

json_t *tfs_topology_parse(char *table)
{
	char *header[COLUMN_COUNT];

	if (!split(strsep(&table, "\n"), header) || strcmp(header[PARTITION], "PARTITION") != 0)
		return NULL;

	json_t *partitions = json_array();

	while (table && *table) {
		if (!add_row(partitions, strsep(&table, "\n"))) {
			json_decref(partitions);
			return NULL;
		}
	}
	return json_pack("{so}", "partitions", partitions);
}

/* A topology as a tree for the terminal, and as a graph for Graphviz. */
#include <stdio.h>

#include "common/text.h"
#include "tools/cli/topology/topology.h"

static const char *text_at(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static long long number_at(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static size_t count_at(const json_t *object, const char *key)
{
	return json_array_size(json_object_get(object, key));
}

static const json_t *item_at(const json_t *object, const char *key, size_t index)
{
	return json_array_get(json_object_get(object, key), index);
}

static const char *level_at(const json_t *node, size_t depth)
{
	return json_string_value(item_at(node, "network", depth));
}

static void print_known(const char *label, const char *text)
{
	if (*text)
		printf("  %s%s", label, text);
}

static void print_numa_node(const json_t *device)
{
	if (json_is_integer(json_object_get(device, "numa_node")))
		printf("  numa %lld", number_at(device, "numa_node"));
}

static void print_speed(const char *separator, const json_t *nic)
{
	if (number_at(nic, "speed_mbps"))
		printf("%s%g Gb/s", separator, (double)number_at(nic, "speed_mbps") / 1000);
}

static void print_gpu(const json_t *gpu)
{
	printf("device %lld  %s", number_at(gpu, "id"), text_at(gpu, "device"));
	print_known("", text_at(gpu, "name"));
	print_known("", tfs_size_text((uint64_t)number_at(gpu, "memory_bytes")).text);
	print_known("cc ", text_at(gpu, "compute_capability"));
	print_numa_node(gpu);
	print_known("", text_at(gpu, "uuid"));
	print_known("fabric ", text_at(gpu, "fabric"));
}

static void print_nic(const json_t *nic)
{
	printf("%s %s", text_at(nic, "kind"), text_at(nic, "name"));
	print_speed("  ", nic);
	print_numa_node(nic);
}

static const char *branch(bool is_last)
{
	return is_last ? "└─ " : "├─ ";
}

static void print_node(const json_t *node, bool is_last)
{
	size_t gpus = count_at(node, "gpus"), devices = gpus + count_at(node, "nics");

	printf("%snode %s", branch(is_last), text_at(node, "name"));
	print_known("", text_at(node, "task"));
	print_known("host ", text_at(node, "boot_id"));
	for (size_t depth = 0; depth < count_at(node, "network"); depth++)
		printf("%s%s", depth ? "," : "  network ", level_at(node, depth));
	putchar('\n');
	for (size_t i = 0; i < devices; i++) {
		printf("%s%s", is_last ? "   " : "│  ", branch(i + 1 == devices));
		if (i < gpus)
			print_gpu(item_at(node, "gpus", i));
		else
			print_nic(item_at(node, "nics", i - gpus));
		putchar('\n');
	}
}

void tfs_topology_draw_tree(const json_t *topology)
{
	for (size_t p = 0; p < count_at(topology, "partitions"); p++) {
		const json_t *partition = item_at(topology, "partitions", p);
		size_t count = count_at(partition, "nodes");

		printf("partition %lld\n", number_at(partition, "index"));
		for (size_t i = 0; i < count; i++)
			print_node(item_at(partition, "nodes", i), i + 1 == count);
	}
}

/* For use between quotes. Graphviz reads backslashes and HTML's entities in any label. */
static void print_quoted(const char *text)
{
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			putchar('\\');
		if (*text == '&')
			fputs("&amp;", stdout);
		else
			putchar(*text);
	}
}

/* Vertices are named by number, so that what users wrote appears only in labels. */
static size_t start_vertex(size_t *vertex_count, const char *shape)
{
	printf("\t\tv%zu [shape=%s, label=\"", *vertex_count, shape);
	return (*vertex_count)++;
}

static void end_leaf(size_t parent, size_t leaf)
{
	printf("\"];\n\t\tv%zu -- v%zu;\n", parent, leaf);
}

static size_t draw_node(const json_t *node, size_t *vertex_count)
{
	size_t vertex = start_vertex(vertex_count, "box3d");

	print_quoted(text_at(node, "name"));
	puts("\"];");
	for (size_t i = 0; i < count_at(node, "gpus"); i++) {
		const json_t *gpu = item_at(node, "gpus", i);
		size_t leaf = start_vertex(vertex_count, "box");

		printf("device %lld\\n", number_at(gpu, "id"));
		print_quoted(text_at(gpu, "name"));
		end_leaf(vertex, leaf);
	}
	for (size_t i = 0; i < count_at(node, "nics"); i++) {
		const json_t *nic = item_at(node, "nics", i);
		size_t leaf = start_vertex(vertex_count, "ellipse");

		print_quoted(text_at(nic, "name"));
		print_speed("\\n", nic);
		end_leaf(vertex, leaf);
	}
	return vertex;
}

/*
 * `switches` is a tree of objects by name. Each holds its vertex under ",", which names no level.
 */
static void draw_uplinks(const json_t *node, size_t vertex, json_t *switches, size_t *vertex_count)
{
	size_t depths = count_at(node, "network");

	for (size_t depth = 0; depth < depths; depth++) {
		json_t *level = json_object_get(switches, level_at(node, depth));

		if (!level) {
			size_t added = (*vertex_count)++;

			level = json_pack("{sI}", ",", (json_int_t)added);
			json_object_set_new(switches, level_at(node, depth), level);
			printf("\tv%zu [shape=hexagon, label=\"", added);
			print_quoted(level_at(node, depth));
			puts("\"];");
			if (depth)
				printf("\tv%lld -- v%zu;\n", number_at(switches, ","), added);
		}
		switches = level;
	}
	if (depths)
		printf("\tv%lld -- v%zu;\n", number_at(switches, ","), vertex);
}

void tfs_topology_draw_dot(const json_t *topology)
{
	json_t *switches = json_object();
	size_t vertex_count = 0;

	puts("graph topology {\n\trankdir=LR;");
	for (size_t p = 0; p < count_at(topology, "partitions"); p++) {
		const json_t *partition = item_at(topology, "partitions", p);

		/* Graphviz joins subgraphs of one name, and the switches belong in none. */
		for (size_t i = 0; i < count_at(partition, "nodes"); i++) {
			const json_t *node = item_at(partition, "nodes", i);

			printf("\tsubgraph cluster_%zu {\n\t\tlabel=\"partition %lld\";\n", p,
			       number_at(partition, "index"));

			size_t vertex = draw_node(node, &vertex_count);

			puts("\t}");
			draw_uplinks(node, vertex, switches, &vertex_count);
		}
	}
	puts("}");
	json_decref(switches);
}

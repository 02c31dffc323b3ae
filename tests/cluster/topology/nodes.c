#include "tests/cluster/topology/nodes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define COPY(field, text) tfs_copy_text(field, sizeof(field), (text) ? (text) : "")

struct tfs_member *named(const struct tfs_view *view, const char *name)
{
	for (size_t i = 0; i < view->count; i++)
		if (!strcmp(view->members[i].name, name))
			return &view->members[i];
	return NULL;
}

void leave(struct tfs_view *view, const char *name)
{
	struct tfs_member *member = named(view, name);

	if (member)
		tfs_view_remove(view, member);
}

static void fill_host(const struct sketch *sketch, struct tfs_host *host)
{
	*host = (struct tfs_host){ .gpu_count = sketch->gpus, .has_partition = sketch->partition };
	COPY(host->boot_id, sketch->boot_id ? sketch->boot_id : sketch->name);
	COPY(host->network, sketch->network);
	if (sketch->partition)
		host->partition = (uint32_t)strtoul(sketch->partition, NULL, 10);
	for (uint32_t i = 0; i < sketch->gpus; i++) {
		host->gpus[i].uuid[0] = (uint8_t)(sketch->first_board + i);
		COPY(host->gpus[i].fabric, sketch->fabric);
	}
}

struct tfs_member *enter(struct tfs_view *view, struct sketch sketch)
{
	static uint64_t incarnations;
	struct tfs_member member = { .incarnation = ++incarnations };
	struct tfs_buf description = { 0 };
	struct tfs_host host;

	COPY(member.name, sketch.name);
	COPY(member.task, sketch.task);
	fill_host(&sketch, &host);
	tfs_member_describe(&member, &host, &description);
	leave(view, member.name);
	tfs_view_add(view, &member);
	tfs_buf_finish(&description);
	return &view->members[view->count - 1];
}

void join(struct tfs_view *view, struct sketch sketch)
{
	enter(view, sketch);
	tfs_topology_number(view, 0);
}

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct tfs_member *)a)->name, ((const struct tfs_member *)b)->name);
}

const char *numbers(const struct tfs_view *view)
{
	static char text[1024];
	struct tfs_view sorted = { 0 };
	size_t length = 0;

	tfs_view_copy(&sorted, view);
	qsort(sorted.members, sorted.count, sizeof(*sorted.members), by_name);
	for (size_t i = 0; i < sorted.count && length < sizeof(text); i++)
		length += (size_t)snprintf(text + length, sizeof(text) - length, "%s%s:%u:%u",
					   i ? " " : "", sorted.members[i].name,
					   sorted.members[i].partition,
					   sorted.members[i].first_device);
	tfs_view_finish(&sorted);
	return text;
}

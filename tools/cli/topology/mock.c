/* A made-up cluster, numbered by the same code as a real one. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cluster/topology/table.h"
#include "cluster/topology/topology.h"
#include "common/alloc.h"
#include "common/text.h"
#include "tools/cli/topology/topology.h"

struct shape {
	uint64_t partitions, hosts, devices;
};

static bool parse_factor(const char *text, uint64_t *factor)
{
	return text && !tfs_parse_u64(text, factor) && *factor;
}

static int parse_shape(const char *text, struct shape *shape, struct tfs_why *why)
{
	char *copy = tfs_strdup(text), *rest = copy;
	bool is_well_formed = parse_factor(strsep(&rest, "x"), &shape->partitions) &&
			      parse_factor(strsep(&rest, "x"), &shape->hosts) &&
			      parse_factor(rest, &shape->devices);

	free(copy);
	if (!is_well_formed)
		return tfs_fail(
			why, -EINVAL,
			"--mock takes PARTITIONSxHOSTSxDEVICES, each at least 1, like 2x4x8, not '%s'",
			text);
	if (shape->hosts > TFS_MEMBERS_MAX / shape->partitions ||
	    shape->devices > TENSORFS_GPUS_MAX)
		return tfs_fail(
			why, -E2BIG,
			"--mock %s is too large: give at most %d hosts in all, of %d devices", text,
			TFS_MEMBERS_MAX, TENSORFS_GPUS_MAX);
	return 0;
}

static void invent_host(const struct shape *shape, unsigned index, struct tfs_host *host)
{
	unsigned rack = (unsigned)(index / shape->hosts);

	*host = (struct tfs_host){
		.nic_count = 1,
		.nics = { { .name = "mock0", .is_rdma = true, .speed_mbps = 400000 } },
		.gpu_count = (uint32_t)shape->devices,
	};
	snprintf(host->boot_id, sizeof(host->boot_id), "mock-boot-%u", index);
	snprintf(host->network, sizeof(host->network), "rack%04u", rack);
	for (uint32_t i = 0; i < host->gpu_count; i++) {
		host->gpus[i] = (struct tfs_host_gpu){
			.uuid = { [13] = (uint8_t)(index >> 8), (uint8_t)index, (uint8_t)i },
			.name = "Mock GPU",
			.major = 9,
			.memory = 80 * TFS_GIB,
			.numa_node = (int32_t)(2 * i / host->gpu_count),
		};
		snprintf(host->gpus[i].fabric, sizeof(host->gpus[i].fabric), "mock-fabric/%u",
			 rack);
	}
}

static void add_node(struct tfs_view *view, const struct shape *shape, unsigned index)
{
	struct tfs_member member = { .incarnation = index + 1 };
	struct tfs_buf description = { 0 };
	struct tfs_host host;

	snprintf(member.name, sizeof(member.name), "host%u", index);
	invent_host(shape, index, &host);
	tfs_member_describe(&member, &host, &description);
	tfs_view_add(view, &member);
	tfs_buf_finish(&description);
}

int tfs_topology_mock(const char *shape_text, struct tfs_buf *table, struct tfs_why *why)
{
	struct tfs_view view = { 0 };
	struct shape shape;
	int err = parse_shape(shape_text, &shape, why);

	if (err)
		return err;
	for (unsigned i = 0; i < shape.partitions * shape.hosts; i++)
		add_node(&view, &shape, i);
	tfs_topology_number(&view, view.count);
	tfs_topology_print(&view, table);
	tfs_view_finish(&view);
	return 0;
}

#include "cluster/topology/table.h"

#include "cluster/topology/host.h"
#include "common/alloc.h"
#include "common/columns.h"
#include "common/text.h"

#define HEADER "NODE PARTITION KIND NAME ID UUID NUMA MEMORY CAPABILITY SPEED FABRIC NETWORK MODEL"

struct entry {
	const struct tfs_member *member;
	const struct tfs_device_row *row;
};

static void skip_cells(struct tfs_columns *table, size_t count)
{
	while (count--)
		tfs_cell_text(table, "");
}

static void cell_if(struct tfs_columns *table, bool is_known, uint64_t number)
{
	if (is_known)
		tfs_cell_number(table, number);
	else
		skip_cells(table, 1);
}

static void start_row(struct tfs_columns *table, const struct tfs_member *member, const char *kind,
		      const char *name)
{
	tfs_cell_text(table, member->name);
	tfs_cell_number(table, member->partition);
	tfs_cell_text(table, kind);
	tfs_cell_text(table, name);
}

static void add_gpu(struct tfs_columns *table, const struct tfs_member *member, uint32_t index,
		    const struct tfs_host_gpu *gpu)
{
	start_row(table, member, "gpu", tfs_space_text(TENSORFS_GPU(index)).text);
	tfs_cell_number(table, (uint64_t)member->first_device + index);
	tfs_cell_text(table, tfs_uuid_text(gpu->uuid).text);
	cell_if(table, gpu->numa_node >= 0, (uint64_t)gpu->numa_node);
	tfs_cell_number(table, gpu->memory);
	tfs_cell(table, "%u.%u", gpu->major, gpu->minor);
	skip_cells(table, 1);
	tfs_cell_text(table, gpu->fabric);
	skip_cells(table, 1);
	tfs_cell_text(table, gpu->name);
}

static void add_nic(struct tfs_columns *table, const struct tfs_member *member,
		    const struct tfs_nic *nic)
{
	start_row(table, member, nic->is_rdma ? "rdma" : "net", nic->name);
	skip_cells(table, 2);
	cell_if(table, nic->numa_node >= 0, (uint64_t)nic->numa_node);
	skip_cells(table, 2);
	cell_if(table, nic->speed_mbps, nic->speed_mbps);
	skip_cells(table, 3);
}

static void add_member(struct tfs_columns *table, const struct tfs_member *member)
{
	struct tfs_host host;

	tfs_member_host(member, &host);
	start_row(table, member, "node", member->task);
	skip_cells(table, 1);
	tfs_cell_text(table, host.boot_id);
	skip_cells(table, 5);
	tfs_cell_text(table, host.network);
	skip_cells(table, 1);
	for (uint32_t i = 0; i < host.gpu_count; i++)
		add_gpu(table, member, i, &host.gpus[i]);
	for (uint32_t i = 0; i < host.nic_count; i++)
		add_nic(table, member, &host.nics[i]);
}

/* Rows lie in the order of their ids. */
static int by_partition_and_row(const void *one, const void *other)
{
	const struct entry *a = one, *b = other;

	if (a->member->partition != b->member->partition)
		return a->member->partition < b->member->partition ? -1 : 1;
	return (a->row > b->row) - (a->row < b->row);
}

void tfs_topology_print(const struct tfs_view *view, struct tfs_buf *out)
{
	struct entry *entries = tfs_alloc((view->count + 1) * sizeof(*entries));
	struct tfs_columns table;
	size_t count = 0;

	for (size_t i = 0; i < view->count; i++) {
		const struct tfs_member *member = &view->members[i];
		const struct tfs_device_row *row =
			tfs_device_table_find(&view->devices, member->name);

		if (row)
			entries[count++] = (struct entry){ member, row };
	}
	qsort(entries, count, sizeof(*entries), by_partition_and_row);
	tfs_columns_init(&table, HEADER);
	for (size_t i = 0; i < count; i++)
		add_member(&table, entries[i].member);
	tfs_columns_print(&table, out);
	free(entries);
}

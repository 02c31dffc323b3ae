#include "fs/mount/sys.h"

#include <inttypes.h>
#include <unistd.h>

#include "common/columns.h"
#include "common/desc.h"
#include "fs/cluster.h"
#include "fs/mount/caller.h"
#include "fs/mount/sys_topology.h"

struct tfs_word tfs_sys_space(uint32_t space)
{
	return space == TENSORFS_HOST ? (struct tfs_word){ "host" } : tfs_space_text(space);
}

static void cell_incarnation(struct tfs_columns *table, uint64_t incarnation)
{
	tfs_cell(table, "%016" PRIx64, incarnation);
}

static void cell_time(struct tfs_columns *table, uint64_t epoch_ns)
{
	tfs_cell_text(table, epoch_ns ? tfs_time_text(epoch_ns).text : "");
}

static void row_text(struct tfs_columns *table, const char *name, const char *value)
{
	tfs_cell_text(table, name);
	tfs_cell_text(table, value);
}

static void row_number(struct tfs_columns *table, const char *name, uint64_t value)
{
	tfs_cell_text(table, name);
	tfs_cell_number(table, value);
}

static void row_transports(struct tfs_columns *table, const struct tfs_exchange *exchange)
{
	struct tfs_buf names = { 0 };

	for (size_t i = 0; i < exchange->transport_count; i++)
		tfs_buf_printf(&names, "%s%s", i ? "," : "",
			       tfs_transport_name(exchange->transports[i]->ops->via));
	row_text(table, "transports", names.size ? (const char *)names.data : "");
	tfs_buf_finish(&names);
}

static void print_status(struct tfs_mount *mount, struct tfs_buf *out)
{
	const struct tfs_node *node = mount->node;
	const struct tfs_view *view = &node->membership.view;
	const struct tfs_member *self = tfs_view_find(view, node->incarnation),
				*lead = tfs_view_lead(view);
	struct tfs_core_counts counts = tfs_core_counts(mount->core);
	struct tfs_columns table;

	tfs_columns_init(&table, "NAME VALUE");
	row_text(&table, "name", self->name);
	tfs_cell_text(&table, "incarnation");
	cell_incarnation(&table, node->incarnation);
	row_number(&table, "pid", (uint64_t)getpid());
	row_text(&table, "version", TFS_VERSION);
	row_text(&table, "uptime", tfs_seconds_text(tfs_now_ms() - node->started_ms).text);
	row_text(&table, "task", self->task);
	row_text(&table, "address", self->address);
	row_text(&table, "cluster", node->config->cluster_id);
	row_number(&table, "view", view->number);
	row_text(&table, "lead", lead ? lead->name : "");
	row_number(&table, "nodes", view->count);
	row_text(&table, "frozen", tfs_cluster_frozen_by(node));
	row_transports(&table, &node->exchange);
	row_number(&table, "gpus", node->memory.gpu_count);
	row_text(&table, "cuda", TFS_HAVE_CUDA ? "built-in" : "left-out");
	row_text(&table, "reads", mount->uses_direct_io ? "direct" : "page-cache");
	row_text(&table, "socket", mount->attach.path);
	row_text(&table, "state", node->config->state_folder);
	row_text(&table, "timeout", tfs_seconds_text(node->config->timeout_ms).text);
	row_number(&table, "keys", counts.owned);
	row_number(&table, "waiters", counts.waiters);
	row_number(&table, "clients", tfs_table_count(&mount->attach.clients));
	tfs_columns_print(&table, out);
}

static void print_nodes(struct tfs_mount *mount, struct tfs_buf *out)
{
	const struct tfs_node *node = mount->node;
	struct tfs_columns table;

	tfs_columns_init(&table, "NAME INCARNATION ADDRESS TASK ROLE STATE");
	for (size_t i = 0; i < node->membership.view.count; i++) {
		const struct tfs_member *member = &node->membership.view.members[i];
		bool is_heard = member->incarnation == node->incarnation ||
				tfs_links_reach(&node->links, member->incarnation);

		tfs_cell_text(&table, member->name);
		cell_incarnation(&table, member->incarnation);
		tfs_cell_text(&table, member->address);
		tfs_cell_text(&table, member->task);
		tfs_cell_text(&table, member->is_lead ? "lead" : "member");
		tfs_cell_text(&table, is_heard && !member->is_away ? "up" : "unreachable");
	}
	tfs_columns_print(&table, out);
}

struct waiter_table {
	struct tfs_columns table;
	pid_t thread, process; /* of the last row: a batch has thousands alike */
	struct tfs_word command;
};

static void add_waiter(void *context, const struct tfs_waiter *waiter)
{
	struct waiter_table *waiters = context;

	if (waiter->pid != waiters->thread) {
		waiters->thread = waiter->pid;
		waiters->process = tfs_caller_process(waiter->pid);
		waiters->command = tfs_caller_command(waiters->process);
	}
	row_text(&waiters->table, waiter->step, waiter->key);
	tfs_cell_number(&waiters->table, (uint64_t)waiters->process);
	tfs_cell_text(&waiters->table, waiters->command.text);
	tfs_cell_text(&waiters->table, tfs_seconds_text(waiter->age_ms).text);
	tfs_cell_text(&waiters->table, waiter->state);
}

static void print_waiting(struct tfs_mount *mount, struct tfs_buf *out)
{
	struct waiter_table waiters = { .thread = 0 };

	tfs_columns_init(&waiters.table, "STEP KEY PID COMMAND AGE STATE");
	tfs_core_each_waiter(mount->core, add_waiter, &waiters);
	tfs_columns_print(&waiters.table, out);
}

static void print_memory(struct tfs_mount *mount, struct tfs_buf *out)
{
	const struct tfs_memory *memory = &mount->node->memory;
	struct tfs_columns table;

	tfs_columns_init(&table, "SPACE CAPACITY USED MAPPED BLOCKS DEVICE");
	for (uint32_t space = TENSORFS_HOST; space < tfs_memory_end(memory); space++) {
		const struct tfs_pool *pool = memory->pools[space];

		tfs_cell_text(&table, tfs_sys_space(space).text);
		tfs_cell_number(&table, pool->capacity);
		tfs_cell_number(&table, pool->extents.used);
		tfs_cell_number(&table, pool->mapped_count * pool->segment_size);
		tfs_cell_number(&table, pool->block_count);
		tfs_cell_text(
			&table,
			space == TENSORFS_HOST
				? ""
				: tfs_uuid_text(memory->gpus[space - TENSORFS_GPU(0)].uuid).text);
	}
	tfs_columns_print(&table, out);
}

static void add_transfer(void *context, const struct tfs_transfer_report *report)
{
	const struct tfs_transfer *transfer = report->transfer;
	struct tfs_columns *table = context;

	tfs_cell_text(table, report->is_inbound ? "in" : "out");
	tfs_cell_text(table, tfs_links_name(transfer->exchange->links, transfer->peer));
	tfs_cell_text(table,
		      transfer->transport ? tfs_transport_name(transfer->transport->ops->via) : "");
	tfs_cell_text(table, tfs_sys_space(transfer->pool->space).text);
	tfs_cell_number(table, transfer->count);
	tfs_cell_number(table, transfer->size);
	tfs_cell_number(table, transfer->moved);
	tfs_cell_text(table, tfs_seconds_text(report->age_ms).text);
}

static void print_transfers(struct tfs_mount *mount, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "DIRECTION PEER TRANSPORT SPACE TENSORS SIZE MOVED AGE");
	tfs_exchange_each(&mount->node->exchange, add_transfer, &table);
	tfs_columns_print(&table, out);
}

static void print_incarnations(struct tfs_mount *mount, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "NAME INCARNATION STARTED ENDED STATE");
	tfs_table_for_each (incarnation, &mount->node->history.incarnations,
			    struct tfs_incarnation) {
		tfs_cell_text(&table, incarnation->name);
		cell_incarnation(&table, incarnation->id);
		cell_time(&table, incarnation->started_ns);
		cell_time(&table, incarnation->ended_ns);
		tfs_cell_text(&table, tfs_fate_name(incarnation->fate));
	}
	tfs_columns_print(&table, out);
}

static void print_lost(struct tfs_mount *mount, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "STEP KEY SIZE INCARNATION");
	tfs_list_for_each (lost, &mount->node->lost_keys, struct tfs_lost_key, link) {
		struct tfs_meta meta;

		tfs_meta_decode(lost->record.meta, &meta);
		row_text(&table, lost->record.step, lost->record.key);
		tfs_cell_number(&table, meta.desc.size);
		cell_incarnation(&table, meta.owner);
	}
	tfs_columns_print(&table, out);
}

static void print_topology(struct tfs_mount *mount, struct tfs_buf *out)
{
	tfs_topology_print(&mount->node->membership.view, out);
}

static void print_events(struct tfs_mount *mount, struct tfs_buf *out)
{
	tfs_buf_printf(out, "TIME KIND MESSAGE\n");
	tfs_events_print(&mount->node->events, out);
}

const struct tfs_sys_file tfs_sys_files[] = {
	{ "events", print_events },
	{ "incarnations", print_incarnations },
	{ "lost", print_lost },
	{ "memory", print_memory },
	{ "metrics", tfs_metrics_print },
	{ "nodes", print_nodes },
	{ "status", print_status },
	{ "topology", print_topology },
	{ "transfers", print_transfers },
	{ "waiting", print_waiting },
	{ NULL, NULL },
};

const struct tfs_sys_file *tfs_sys_find(const char *name)
{
	for (const struct tfs_sys_file *file = tfs_sys_files; file->name; file++)
		if (!strcmp(file->name, name))
			return file;
	return NULL;
}

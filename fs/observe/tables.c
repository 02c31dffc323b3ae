#include "fs/observe/tables.h"

#include <inttypes.h>

#include "cluster/topology/table.h"
#include "fs/fuse/caller.h"
#include "tensor/desc.h"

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

void tfs_cell_who(struct tfs_columns *table, struct tfs_who *who, pid_t thread)
{
	if (thread != who->thread) {
		who->thread = thread;
		who->process = tfs_caller_process(thread);
		who->command = tfs_caller_command(who->process);
	}
	tfs_cell_number(table, (uint64_t)who->process);
	tfs_cell_text(table, who->command.text);
}

void tfs_cell_peer(struct tfs_columns *table, const struct tfs_mount *mount, uint64_t node)
{
	tfs_cell_text(table, node ? tfs_node_name_of(mount->node, node) : "");
}

static void print_members(const struct tfs_node *node, bool only_unheard, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "NAME INCARNATION ADDRESS TASK ROLE STATE");
	for (size_t i = 0; i < node->membership.view.count; i++) {
		const struct tfs_member *member = &node->membership.view.members[i];
		bool is_heard = member->incarnation == node->incarnation ||
				tfs_links_reach(&node->links, member->incarnation);

		if (only_unheard && is_heard)
			continue;
		tfs_cell_text(&table, member->name);
		cell_incarnation(&table, member->incarnation);
		tfs_cell_text(&table, member->address);
		tfs_cell_text(&table, member->task);
		tfs_cell_text(&table, member->is_lead ? "lead" : "member");
		tfs_cell_text(&table, is_heard && !member->is_away ? "up" : "unreachable");
	}
	tfs_columns_print(&table, out);
}

static void print_nodes(struct tfs_mount *mount, struct tfs_buf *out)
{
	print_members(mount->node, false, out);
}

void tfs_sys_print_unheard(struct tfs_mount *mount, struct tfs_buf *out)
{
	print_members(mount->node, true, out);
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
	uint64_t age_ns = tfs_clock_ns(CLOCK_MONOTONIC) - transfer->started_ns;

	tfs_cell_text(table, report->is_inbound ? "in" : "out");
	tfs_cell_text(table, tfs_links_name(transfer->exchange->links, transfer->peer));
	tfs_cell_text(table,
		      transfer->transport ? tfs_transport_name(transfer->transport->ops->via) : "");
	tfs_cell_text(table, tfs_sys_space(transfer->pool->space).text);
	tfs_cell_number(table, transfer->count);
	tfs_cell_number(table, transfer->size);
	tfs_cell_number(table, transfer->moved);
	tfs_cell_text(table, tfs_seconds_text(age_ns / 1000000).text);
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
		tfs_cell_text(&table, lost->record.step);
		tfs_cell_text(&table, lost->record.key);
		tfs_cell_number(&table, meta.desc.size);
		cell_incarnation(&table, meta.owner);
	}
	tfs_columns_print(&table, out);
}

static void print_topology(struct tfs_mount *mount, struct tfs_buf *out)
{
	tfs_topology_print(&mount->node->membership.view, out);
}

static void add_traffic(struct tfs_columns *table, const char *peer, uint32_t via, uint64_t sent,
			uint64_t received)
{
	if (!sent && !received)
		return;
	tfs_cell_text(table, peer);
	tfs_cell_text(table, tfs_transport_name(via));
	tfs_cell_number(table, sent);
	tfs_cell_number(table, received);
}

static void print_traffic(struct tfs_mount *mount, struct tfs_buf *out)
{
	const struct tfs_node *node = mount->node;
	const uint64_t *received = node->exchange.received_bytes;
	struct tfs_columns table;

	tfs_columns_init(&table, "PEER TRANSPORT SENT RECEIVED");
	tfs_table_for_each (traffic, &node->meter.traffic, struct tfs_traffic)
		for (uint32_t via = 0; via < TFS_VIAS; via++)
			add_traffic(&table, tfs_node_name_of(node, traffic->peer), via,
				    traffic->sent[via], traffic->received[via]);
	add_traffic(&table, "", TENSORFS_VIA_INLINE,
		    node->exchange.sent_bytes[TENSORFS_VIA_INLINE] +
			    tfs_core_counts(node->core).inline_bytes_sent,
		    received[TENSORFS_VIA_INLINE]);
	add_traffic(&table, "", TENSORFS_VIA_COPY, 0, received[TENSORFS_VIA_COPY]);
	tfs_columns_print(&table, out);
}

static void add_aborted(void *table, const struct tfs_step_report *step)
{
	if (!step->record->abort_reason)
		return;
	tfs_cell_text(table, step->name);
	tfs_cell_text(table, step->record->abort_reason);
}

static void print_aborted(struct tfs_mount *mount, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "STEP REASON");
	tfs_core_each_step(mount->core, add_aborted, &table);
	tfs_columns_print(&table, out);
}

/* What the daemon sees of the very process that opens it. */
static void open_caller(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file)
{
	bool is_seen = tfs_caller_intent(tfs_thread_of(req)) != TFS_INTENT_UNKNOWN;
	struct tfs_buf content = { 0 };
	struct tfs_columns table;

	tfs_columns_init(&table, "PID COMMAND SYSCALL");
	tfs_cell_who(&table, &(struct tfs_who){ 0 }, tfs_thread_of(req));
	tfs_cell_text(&table, is_seen ? "visible" : "hidden");
	tfs_columns_print(&table, &content);
	tfs_text_open(req, inode, file, content);
}

const struct tfs_sys_file tfs_sys_files[] = {
	{ "aborted", print_aborted },
	{ "caller", .open = open_caller },
	{ "events", .open = tfs_sys_open_events },
	{ "incarnations", print_incarnations },
	{ "lost", print_lost },
	{ "memory", print_memory },
	{ "metrics", tfs_metrics_print },
	{ "nodes", print_nodes },
	{ "pins", tfs_sys_print_pins },
	{ "status", tfs_sys_print_status },
	{ "topology", print_topology },
	{ "traffic", print_traffic },
	{ "transfers", print_transfers },
	{ "waiting", tfs_sys_print_waiting },
	{ NULL },
};

const struct tfs_sys_file *tfs_sys_find(const char *name)
{
	static const struct tfs_sys_file inquiry = { "inquiry", .open = tfs_sys_open_inquiry };

	for (const struct tfs_sys_file *file = tfs_sys_files; file->name; file++)
		if (!strcmp(file->name, name))
			return file;
	return strcmp(name, inquiry.name) ? NULL : &inquiry;
}

static void print_metrics(void *mount, struct tfs_buf *out)
{
	tfs_metrics_print(mount, out);
}

void tfs_sys_start(struct tfs_mount *mount)
{
	struct tfs_node *node = mount->node;

	node->inquiries.answer = tfs_sys_answer;
	node->exporter.print = print_metrics;
	node->inquiries.context = node->exporter.context = mount;
}

void tfs_sys_finish(struct tfs_mount *mount)
{
	mount->node->inquiries.answer = NULL;
	mount->node->exporter.print = NULL;
	tfs_sys_end_traces(mount);
	tfs_sys_forget_discards(mount);
}

#include "fs/observe/tables.h"

#include <inttypes.h>

#include "cluster/topology/table.h"
#include "fs/rendezvous/eviction.h"
#include "fs/store/records.h"
#include "fs/store/spill.h"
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
		who->process = tfs_proc_process(thread);
		who->command = tfs_proc_command(who->process);
	}
	tfs_cell_number(table, (uint64_t)who->process);
	tfs_cell_text(table, who->command.text);
}

void tfs_cell_peer(struct tfs_columns *table, const struct tfs_observer *observer, uint64_t peer)
{
	tfs_cell_text(table, peer ? tfs_cluster_name_of(observer->cluster, peer) : "");
}

static void print_members(const struct tfs_store *store, bool only_unheard, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "NAME INCARNATION ADDRESS TASK ROLE STATE");
	for (size_t i = 0; i < store->cluster->membership.view.count; i++) {
		const struct tfs_member *member = &store->cluster->membership.view.members[i];
		bool is_heard = member->incarnation == store->cluster->incarnation ||
				tfs_links_reach(&store->cluster->links, member->incarnation);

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

static void print_nodes(struct tfs_observer *observer, struct tfs_buf *out)
{
	print_members(observer->store, false, out);
}

void tfs_sys_print_unheard(struct tfs_observer *observer, struct tfs_buf *out)
{
	print_members(observer->store, true, out);
}

static void add_disk(struct tfs_columns *table, const struct tfs_store *store)
{
	const struct tfs_spill *spill = store->spill;

	tfs_cell_text(table, "disk");
	tfs_cell_number(table, spill->pool.capacity);
	tfs_cell_number(table, spill->used);
	tfs_cell_number(table, 0);
	tfs_cell_number(table, spill->pool.block_count);
	tfs_cell_text(table, "");
	tfs_cell_number(table, tfs_core_bytes(store->core, TFS_SPACE_DISK, true));
	tfs_cell_number(table, tfs_core_bytes(store->core, TFS_SPACE_DISK, false));
}

static void print_memory(struct tfs_observer *observer, struct tfs_buf *out)
{
	const struct tfs_store *store = observer->store;
	const struct tfs_memory *memory = &store->memory;
	struct tfs_columns table;

	tfs_columns_init(&table, "SPACE CAPACITY USED MAPPED BLOCKS DEVICE KEPT EVICTABLE");
	for (uint32_t space = TENSORFS_HOST; space < tfs_memory_end(memory); space++) {
		const struct tfs_pool *pool = memory->pools[space];

		tfs_cell_text(&table, tfs_sys_space(space).text);
		tfs_cell_number(&table, pool->capacity);
		tfs_cell_number(&table, pool->extents.used);
		tfs_cell_number(&table, pool->mapped_size);
		tfs_cell_number(&table, pool->block_count);
		tfs_cell_text(
			&table,
			space == TENSORFS_HOST
				? ""
				: tfs_uuid_text(memory->gpus[space - TENSORFS_GPU(0)].uuid).text);
		tfs_cell_number(&table, tfs_core_bytes(store->core, space, true));
		tfs_cell_number(&table, tfs_core_bytes(store->core, space, false) +
						store->slice_bytes[space]);
	}
	if (store->spill)
		add_disk(&table, store);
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
	tfs_cell_number(table, tfs_min(transfer->moved, transfer->size));
	tfs_cell_text(table, tfs_seconds_text(age_ns / 1000000).text);
}

static void print_transfers(struct tfs_observer *observer, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "DIRECTION PEER TRANSPORT SPACE TENSORS SIZE MOVED AGE");
	tfs_exchange_each(&observer->store->exchange, add_transfer, &table);
	tfs_columns_print(&table, out);
}

static void print_incarnations(struct tfs_observer *observer, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "NAME INCARNATION STARTED ENDED STATE");
	tfs_table_for_each (incarnation, &observer->cluster->history.incarnations,
			    struct tfs_incarnation) {
		tfs_cell_text(&table, incarnation->name);
		cell_incarnation(&table, incarnation->id);
		cell_time(&table, incarnation->started_ns);
		cell_time(&table, incarnation->ended_ns);
		tfs_cell_text(&table, tfs_fate_name(incarnation->fate));
	}
	tfs_columns_print(&table, out);
}

static void print_lost(struct tfs_observer *observer, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "STEP KEY SIZE INCARNATION");
	tfs_list_for_each (lost, &observer->store->lost_keys, struct tfs_lost_key, link) {
		struct tfs_meta meta;

		tfs_meta_decode(lost->record.meta, &meta);
		tfs_cell_text(&table, lost->record.step);
		tfs_cell_text(&table, lost->record.key);
		tfs_cell_number(&table, meta.desc.size);
		cell_incarnation(&table, meta.owner);
	}
	tfs_columns_print(&table, out);
}

static void print_topology(struct tfs_observer *observer, struct tfs_buf *out)
{
	tfs_topology_print(&observer->cluster->membership.view, out);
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

static void print_traffic(struct tfs_observer *observer, struct tfs_buf *out)
{
	const struct tfs_store *store = observer->store;
	const uint64_t *received = store->exchange.received_bytes;
	struct tfs_columns table;

	tfs_columns_init(&table, "PEER TRANSPORT SENT RECEIVED");
	tfs_table_for_each (traffic, &observer->meter.traffic, struct tfs_traffic)
		for (uint32_t via = 0; via < TFS_VIAS; via++)
			add_traffic(&table, tfs_cluster_name_of(store->cluster, traffic->peer), via,
				    traffic->sent[via], traffic->received[via]);
	add_traffic(&table, "", TENSORFS_VIA_INLINE,
		    store->exchange.sent_bytes[TENSORFS_VIA_INLINE] +
			    tfs_core_counts(store->core).inline_bytes_sent,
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

static void print_aborted(struct tfs_observer *observer, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "STEP REASON");
	tfs_core_each_step(observer->store->core, add_aborted, &table);
	tfs_columns_print(&table, out);
}

static void print_events(struct tfs_observer *observer, struct tfs_buf *out)
{
	const struct tfs_events *events = observer->store->events;

	tfs_buf_printf(out, TFS_EVENTS_HEADER);
	tfs_events_read(events, events->start, events->end - events->start, out);
}

const struct tfs_sys_table tfs_sys_tables[] = {
	{ "aborted", print_aborted },
	{ "events", print_events },
	{ "incarnations", print_incarnations },
	{ "lost", print_lost },
	{ "memory", print_memory },
	{ "metrics", tfs_metrics_print },
	{ "nodes", print_nodes },
	{ "pins", tfs_sys_print_pins },
	{ "status", tfs_sys_print_status },
	{ "steps", tfs_sys_print_steps },
	{ "topology", print_topology },
	{ "traffic", print_traffic },
	{ "transfers", print_transfers },
	{ "waiting", tfs_sys_print_waiting },
	{ NULL },
};

tfs_print_fn *tfs_sys_find(const char *name)
{
	const struct tfs_sys_table *table = tfs_sys_tables;

	while (table->name && strcmp(table->name, name) != 0)
		table++;
	return table->print;
}

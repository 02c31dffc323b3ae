#include "fs/daemon/node.h"

#include <errno.h>

#include "cluster/cluster.h"
#include "cluster/position.h"
#include "fs/daemon/transports.h"
#include "fs/store/fetch.h"
#include "fs/store/records.h"
#include "fs/store/slice.h"

#define COPY_WORKERS 8

/* A live peer's transfer gets this many times as long as a silent peer does. */
#define STALL_FACTOR 5

static struct tfs_node *node_of(struct tfs_core_io *io)
{
	return tfs_container_of(io, struct tfs_node, io);
}

static void wake_core(struct tfs_core_io *io);

static void on_core_timer(struct tfs_timer *timer)
{
	wake_core(&tfs_container_of(timer, struct tfs_node, core_timer)->io);
}

static void run_core(struct tfs_task *task)
{
	struct tfs_node *node = tfs_container_of(task, struct tfs_node, core_task);

	tfs_cluster_check(node);

	uint64_t due_ms = tfs_core_run(node->core), now_ms = tfs_now_ms();

	/* The run has seen to whatever woke it meanwhile. */
	tfs_task_cancel(task);
	if (due_ms == TFS_NEVER)
		tfs_loop_stop_timer(node->loop, &node->core_timer);
	else
		tfs_loop_after(node->loop, &node->core_timer, tfs_max(due_ms, now_ms) - now_ms,
			       on_core_timer);
}

static void wake_core(struct tfs_core_io *io)
{
	tfs_loop_defer(node_of(io)->loop, &node_of(io)->core_task, run_core);
}

static uint64_t now_ms(struct tfs_core_io *io)
{
	return tfs_now_ms();
}

static uint64_t now_ns(struct tfs_core_io *io)
{
	return tfs_clock_ns(CLOCK_MONOTONIC);
}

static void on_request_ended(struct tfs_core_io *io, const struct tfs_ending *ending)
{
	tfs_meter_add_request(&node_of(io)->meter, ending);
}

static void on_transfer_ended(const struct tfs_transfer_report *report, int err)
{
	struct tfs_node *node =
		tfs_container_of(report->transfer->exchange, struct tfs_node, exchange);

	tfs_meter_add_transfer(&node->meter, report, err);
}

static void send_message(struct tfs_core_io *io, uint64_t peer, struct tfs_bytes message)
{
	tfs_links_send(&node_of(io)->links, peer, TFS_CHANNEL_RENDEZVOUS, message);
}

static void ask_for_view(struct tfs_core_io *io, uint64_t peer)
{
	tfs_membership_ask_for_view(&node_of(io)->membership, peer);
}

static void report(struct tfs_core_io *io, const char *kind, const char *sentence)
{
	tfs_event(&node_of(io)->events, kind, "%s", sentence);
}

static bool is_shared(const struct tfs_block *block)
{
	return block->refs > 1;
}

static uint32_t space_of(const struct tfs_block *block)
{
	return block->pool->space;
}

static const void *host_bytes(const struct tfs_block *block)
{
	return tfs_block_data(block);
}

static void create_core(struct tfs_node *node)
{
	struct tfs_core_config config = {
		.incarnation = node->incarnation,
		.timeout_ms = node->config->timeout_ms,
		.grace_ms = node->authority->grace_ms ? node->authority->grace_ms(node->config)
						      : node->config->peer_timeout_ms,
		.gpu_count = node->memory.gpu_count,
		.copies = node->config->copies,
	};

	node->io = (struct tfs_core_io){
		.now_ms = now_ms,
		.wake = wake_core,
		.send = send_message,
		.ask_for_view = ask_for_view,
		.fetch = tfs_landing_start,
		.cancel_fetch = tfs_landing_cancel,
		.ref = tfs_block_ref,
		.unref = tfs_block_unref,
		.is_shared = is_shared,
		.space_of = space_of,
		.host_bytes = host_bytes,
		.report = report,
		.now_ns = now_ns,
		.ended = on_request_ended,
		.own_key = tfs_records_own_key,
		.disown_key = tfs_records_disown_key,
		.save_step = tfs_records_save_step,
	};
	node->core = tfs_core_create(&node->io, &config);
}

static void init_exchange(struct tfs_node *node)
{
	node->exchange = (struct tfs_exchange){
		.loop = node->loop,
		.links = &node->links,
		.events = &node->events,
		.find = tfs_landing_find,
		.ended = on_transfer_ended,
		.inline_max = TFS_INLINE_MAX,
		.stall_ms = STALL_FACTOR * node->config->peer_timeout_ms,
	};
	tfs_exchange_init(&node->exchange);
}

int tfs_node_init(struct tfs_node *node, struct tfs_loop *loop, const struct tfs_config *config,
		  struct tfs_why *why)
{
	*node = (struct tfs_node){ .config = config, .loop = loop, .started_ms = tfs_now_ms() };
	node->events.is_muted = !config->logs_at_start;
	while (!node->incarnation)
		tfs_random(&node->incarnation, sizeof(node->incarnation));
	tfs_loop_set_spin(loop, config->spin_us);
	node->workers = tfs_workers_create(loop, COPY_WORKERS);
	tfs_list_init(&node->lost_keys);
	tfs_cluster_init(node);
	init_exchange(node);
	node->inquiries = (struct tfs_inquiries){ loop, &node->links, &node->membership.view };

	int err = tfs_db_open(loop, &node->events, config->state_folder, &node->db, why);

	if (!err && config->metrics)
		err = tfs_exporter_listen(&node->exporter, loop, config->metrics, why);
	if (!err)
		err = tfs_memory_init(&node->memory, loop, &config->memory, why);
	if (!err)
		err = tfs_position_publish(node, why);
	if (err)
		return err;
	create_core(node);
	err = tfs_records_load(node, why);
	return err ? err : tfs_transports_add(node, why);
}

int tfs_node_start(struct tfs_node *node, struct tfs_why *why)
{
	int err = tfs_cluster_start(node, why);

	if (!err)
		tfs_records_report_losses(node);
	return err;
}

void tfs_node_stop(struct tfs_node *node)
{
	if (!node->core)
		return;
	tfs_core_stop(node->core);
	tfs_core_run(node->core);
	tfs_cluster_leave(node);
}

void tfs_node_finish(struct tfs_node *node)
{
	tfs_exporter_close(&node->exporter);
	tfs_exchange_finish(&node->exchange);
	tfs_slices_disconnect(node, 0);
	tfs_cluster_finish(node);
	while (node->landings)
		tfs_loop_turn(node->loop, TFS_NEVER);
	tfs_workers_destroy(node->workers);
	tfs_task_cancel(&node->core_task);
	tfs_loop_stop_timer(node->loop, &node->core_timer);
	tfs_core_destroy(node->core);
	tfs_inquiries_finish(&node->inquiries);
	tfs_meter_finish(&node->meter);
	tfs_buf_finish(&node->description);
	tfs_records_finish(node);
	tfs_memory_finish(&node->memory);
	tfs_db_close(node->db); /* last: umount waits for its lock */
	tfs_events_finish(&node->events);
}

const char *tfs_node_name_of(const struct tfs_node *node, uint64_t incarnation)
{
	const struct tfs_member *member = tfs_view_find(&node->membership.view, incarnation);

	return member ? member->name : "-";
}

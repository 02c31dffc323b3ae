#include "fs/daemon/node.h"

#include "cluster/position.h"
#include "fs/daemon/transports.h"
#include "fs/store/records.h"
#include "fs/store/retention.h"

static struct tfs_node *node_of(struct tfs_cluster *cluster)
{
	return tfs_container_of(cluster, struct tfs_node, cluster);
}

static int receive(struct tfs_cluster *cluster, uint64_t peer, uint8_t channel,
		   struct tfs_bytes messages)
{
	struct tfs_node *node = node_of(cluster);

	return channel == TFS_CHANNEL_INQUIRY
		       ? tfs_inquiries_receive(&node->observer.inquiries, peer, messages)
		       : tfs_store_receive(&node->store, peer, channel, messages);
}

static void set_reachable(struct tfs_cluster *cluster, uint64_t peer, bool is_reachable)
{
	struct tfs_store *store = &node_of(cluster)->store;

	if (!is_reachable)
		tfs_store_end_transfers(store, peer);
	tfs_core_set_reachable(store->core, peer, is_reachable);
}

static void remove_peer(struct tfs_cluster *cluster, uint64_t peer)
{
	struct tfs_node *node = node_of(cluster);

	tfs_store_end_transfers(&node->store, peer);
	tfs_inquiries_forget(&node->observer.inquiries, peer);
	tfs_meter_forget(&node->observer.meter, peer);
}

static void set_view(struct tfs_cluster *cluster, const struct tfs_view *view)
{
	tfs_store_set_view(&node_of(cluster)->store, view);
}

static void set_fenced(struct tfs_cluster *cluster, bool is_fenced)
{
	tfs_core_set_fenced(node_of(cluster)->store.core, is_fenced);
}

static bool is_synced(struct tfs_cluster *cluster)
{
	return tfs_core_is_synced(node_of(cluster)->store.core);
}

/* The core first handles what it has sent to itself, which no turn of the loop need wait for. */
static bool is_settled(struct tfs_cluster *cluster)
{
	tfs_core_run(node_of(cluster)->store.core);
	return tfs_core_is_settled(node_of(cluster)->store.core);
}

static void on_request_ended(struct tfs_core_io *io, const struct tfs_ending *ending)
{
	tfs_meter_add_request(&node_of(tfs_store_of(io)->cluster)->observer.meter, ending);
}

static void on_transfer_ended(const struct tfs_transfer_report *report, int err)
{
	struct tfs_node *node =
		tfs_container_of(report->transfer->exchange, struct tfs_node, store.exchange);

	tfs_meter_add_transfer(&node->observer.meter, report, err);
}

static void init_parts(struct tfs_node *node, struct tfs_loop *loop)
{
	static const struct tfs_cluster_ops ops = { receive,   set_reachable, remove_peer,
						    set_view,  set_fenced,    is_synced,
						    is_settled };
	const struct tfs_config *config = node->config;
	bool uses_etcd = tfs_etcd_is_url(config->cluster.discovery);

	node->cluster.config = &config->cluster;
	node->cluster.ops = &ops;
	node->cluster.authority = uses_etcd ? &tfs_etcd_authority : &tfs_lead_authority;
	node->cluster.loop = loop;
	node->cluster.events = &node->events;
	tfs_cluster_init(&node->cluster);
	tfs_store_init(&node->store, &config->store, &node->cluster);
	tfs_observer_init(&node->observer, &node->store, config->state_folder);
	tfs_server_init(&node->server, &config->server, &node->observer);
}

int tfs_node_init(struct tfs_node *node, struct tfs_loop *loop, const struct tfs_config *config,
		  struct tfs_why *why)
{
	const struct tfs_memory *memory = &node->store.memory;

	node->config = config;
	node->events.is_muted = !config->logs_at_start;
	tfs_loop_set_spin(loop, config->server.spin_us);
	init_parts(node, loop);

	int err = tfs_db_open(loop, &node->events, config->state_folder, &node->db, why);

	if (!err)
		err = tfs_congestion_choose(&node->cluster.listener.congestion,
					    config->tcp_congestion, why);
	if (!err)
		err = tfs_server_prepare(&config->server, why);
	if (!err && config->metrics)
		err = tfs_exporter_listen(&node->observer.exporter, loop, config->metrics, why);
	if (!err)
		err = tfs_cluster_load(&node->cluster, node->db, why);
	if (!err)
		err = tfs_store_open(&node->store, why);
	if (!err)
		err = tfs_position_publish(&node->cluster, memory->gpus, memory->gpu_count, why);
	if (err)
		return err;
	node->store.io.ended = on_request_ended;
	node->store.exchange.ended = on_transfer_ended;
	return tfs_transports_add(&node->store, config, why);
}

int tfs_node_start(struct tfs_node *node, struct tfs_why *why)
{
	const struct tfs_mount_config *mount = &node->config->mount;
	int err = tfs_cluster_start(&node->cluster, why);

	if (err)
		return err;
	tfs_records_report_losses(&node->store);
	tfs_observer_start(&node->observer);
	node->retention = tfs_retention_create(&node->store);
	err = tfs_server_listen(&node->server, why);
	if (!err && *mount->mountpoint)
		err = tfs_mount_create(&node->server, mount, &node->mount, why);
	return err;
}

void tfs_node_stop(struct tfs_node *node)
{
	tfs_mount_stop(node->mount);
	tfs_server_stop(&node->server);
	if (node->store.core)
		tfs_store_stop(&node->store);
	tfs_retention_destroy(node->retention);
	tfs_mount_destroy(node->mount);
	tfs_server_finish(&node->server);
	tfs_observer_stop(&node->observer);
}

void tfs_node_finish(struct tfs_node *node)
{
	tfs_store_disconnect(&node->store);
	tfs_cluster_finish(&node->cluster);
	tfs_store_finish(&node->store);
	tfs_observer_finish(&node->observer);
	tfs_db_close(node->db); /* last: `tensorfs stop` waits for its lock */
	tfs_events_finish(&node->events);
}

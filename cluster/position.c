#include "cluster/position.h"

#include <stdlib.h>

#include "cluster/topology/hardware.h"
#include "common/text.h"

#define NETWORK_VARIABLE "XLA_DISTRIBUTED_TOPOLOGY_NETWORK_NODES"

int tfs_position_publish(struct tfs_cluster *cluster, const struct tfs_gpu_info *gpus,
			 uint32_t gpu_count, struct tfs_why *why)
{
	const struct tfs_cluster_config *config = cluster->config;
	const char *network = config->network ? config->network : getenv(NETWORK_VARIABLE);
	struct tfs_host host;
	int err = network ? tfs_network_check(network, why) : 0;

	if (err)
		return tfs_fail(why, err, "%s is no network position: %s",
				config->network ? "--network" : NETWORK_VARIABLE, why->text);
	tfs_hardware_detect("", gpus, gpu_count, &host);
	if (*config->host_id)
		tfs_copy_text(host.boot_id, sizeof(host.boot_id), config->host_id);
	tfs_copy_text(host.network, sizeof(host.network), network ? network : "");
	host.has_partition = config->has_partition;
	host.partition = config->partition;
	tfs_member_describe(&cluster->membership.self, &host, &cluster->description);
	return 0;
}

static void report_renumbering(struct tfs_cluster *cluster, const struct tfs_device_row *row)
{
	if (row->device_count)
		tfs_event(cluster->events, "renumbered",
			  "node %s is back with other GPUs, which have the new device ids %u to %u",
			  row->name, row->first_device, row->first_device + row->device_count - 1);
	else
		tfs_event(cluster->events, "renumbered",
			  "node %s is back without GPUs, so its device ids are retired", row->name);
}

void tfs_position_report(struct tfs_cluster *cluster, const struct tfs_view *old)
{
	const struct tfs_view *view = &cluster->membership.view;

	for (size_t i = 0; i < view->devices.count; i++) {
		const struct tfs_device_row *row = &view->devices.rows[i];
		bool is_news = old->count || row->renumbered == cluster->incarnation;

		if (row->renumbered && is_news && tfs_view_find(view, row->renumbered) &&
		    !tfs_view_find(old, row->renumbered))
			report_renumbering(cluster, row);
	}
}

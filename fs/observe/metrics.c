/* .sys/metrics, in Prometheus's text format. No label holds anything that a user wrote. */
#include <inttypes.h>
#include <stdio.h>

#include "fs/observe/tables.h"
#include "tensor/desc.h"

static bool ends_with(const char *name, const char *suffix)
{
	const char *last = strrchr(name, '_');

	return last && !strcmp(last, suffix);
}

/* The name tells the type. */
static void introduce(struct tfs_buf *out, const char *name, const char *help)
{
	const char *type = ends_with(name, "_total") ? "counter" : "gauge";

	tfs_buf_printf(out, "# HELP tensorfs_%s %s\n# TYPE tensorfs_%s %s\n", name, help, name,
		       ends_with(name, "_seconds") ? "histogram" : type);
}

static void single(struct tfs_buf *out, const char *name, uint64_t value, const char *help)
{
	introduce(out, name, help);
	tfs_buf_printf(out, "tensorfs_%s %" PRIu64 "\n", name, value);
}

static void by_transport(struct tfs_buf *out, const char *name, const uint64_t values[TFS_VIAS],
			 const char *help)
{
	introduce(out, name, help);
	for (uint32_t via = TENSORFS_VIA_INLINE; via < TFS_VIAS; via++)
		tfs_buf_printf(out, "tensorfs_%s{transport=\"%s\"} %" PRIu64 "\n", name,
			       tfs_transport_name(via), values[via]);
}

static uint64_t capacity_of(const struct tfs_pool *pool)
{
	return pool->capacity;
}

static uint64_t use_of(const struct tfs_pool *pool)
{
	return pool->extents.used;
}

static uint64_t mapping_of(const struct tfs_pool *pool)
{
	return pool->mapped_count * pool->segment_size;
}

static void by_space(struct tfs_buf *out, const char *name, const struct tfs_memory *memory,
		     uint64_t (*measure)(const struct tfs_pool *), const char *help)
{
	introduce(out, name, help);
	for (uint32_t space = TENSORFS_HOST; space < tfs_memory_end(memory); space++)
		tfs_buf_printf(out, "tensorfs_%s{space=\"%s\"} %" PRIu64 "\n", name,
			       tfs_sys_space(space).text, measure(memory->pools[space]));
}

static void print_latencies(const struct tfs_meter *meter, struct tfs_buf *out)
{
	introduce(out, "wait_seconds", "From asking for a tensor to getting it.");
	tfs_histogram_print(&meter->waits, "tensorfs_wait_seconds", "", out);
	introduce(out, "publish_seconds", "From publishing a tensor to its home's answer.");
	tfs_histogram_print(&meter->publishes, "tensorfs_publish_seconds", "", out);
	introduce(out, "transfer_seconds", "Pulling one batch of tensors from another node.");
	for (uint32_t via = TENSORFS_VIA_TCP; via <= TENSORFS_VIA_NCCL; via++) {
		char label[32];

		snprintf(label, sizeof(label), "transport=\"%s\"", tfs_transport_name(via));
		tfs_histogram_print(&meter->receives[via], "tensorfs_transfer_seconds", label, out);
	}
}

static uint64_t count_unreachable(const struct tfs_store *store)
{
	uint64_t count = 0;

	for (size_t i = 0; i < store->cluster->membership.view.count; i++)
		count += !tfs_cluster_is_up(store->cluster,
					    &store->cluster->membership.view.members[i]);
	return count;
}

void tfs_metrics_print(struct tfs_observer *observer, struct tfs_buf *out)
{
	const struct tfs_store *store = observer->store;
	const struct tfs_exchange *exchange = &store->exchange;
	struct tfs_core_counts counts = tfs_core_counts(observer->store->core);
	uint64_t sent[TFS_VIAS];

	memcpy(sent, exchange->sent_bytes, sizeof(sent));
	sent[TENSORFS_VIA_INLINE] += counts.inline_bytes_sent;
	by_transport(out, "sent_bytes_total", sent, "Tensor bytes delivered to other nodes.");
	by_transport(out, "received_bytes_total", exchange->received_bytes,
		     "Tensor bytes brought into this node's pools.");
	by_space(out, "pool_capacity_bytes", &store->memory, capacity_of,
		 "The most that a pool may hold.");
	by_space(out, "pool_used_bytes", &store->memory, use_of, "Pool memory that tensors take.");
	by_space(out, "pool_mapped_bytes", &store->memory, mapping_of,
		 "Pool memory that has segments under it.");
	single(out, "nodes", store->cluster->membership.view.count,
	       "Members of the cluster, reachable or not.");
	single(out, "unreachable_nodes", count_unreachable(store),
	       "Members that this node or the lead does not hear.");
	single(out, "keys", counts.owned, "Values that this node published and still holds.");
	single(out, "copies", counts.copies, "Values that this node holds, fetched ones included.");
	single(out, "homed_keys", counts.homed, "Keys whose home is this node.");
	single(out, "key_memory_bytes", counts.key_memory,
	       "Memory that the records of those copies and keys take.");
	single(out, "key_memory_limit_bytes", store->config->key_memory,
	       "The most that they may take.");
	single(out, "waiters", counts.waiters,
	       "Reads on this node that have not got their tensor yet.");
	single(out, "transfers", tfs_table_count(&exchange->pull_sets),
	       "Batches being pulled from other nodes.");
	single(out, "pins", tfs_table_count(&exchange->pins),
	       "Batches being pulled by other nodes.");
	single(out, "clients", observer->client_count, "Attached processes.");
	single(out, "unrecorded_bytes", tfs_db_backlog(store->cluster->db),
	       "Changes that wait to be committed to the state folder.");
	single(out, "publishes_total", counts.publishes, "Values published on this node.");
	single(out, "gets_total", counts.gets, "Reads on this node that got their tensor.");
	single(out, "timeouts_total", counts.timeouts, "Requests that ran out of time.");
	single(out, "evictions_total", counts.evictions, "Spare copies dropped to make room.");
	single(out, "fallbacks_total", exchange->fallbacks,
	       "Times that a better transport could not be used.");
	single(out, "resumes_total", exchange->resumes,
	       "Times that a transfer asked for the rest after its connection broke.");
	single(out, "registrations_total", exchange->registrations,
	       "Memory regions registered with a NIC.");
	single(out, "staged_bytes_total", exchange->staged_bytes,
	       "GPU bytes copied through host memory on their way to or from another node.");
	single(out, "rebuilt_bytes_total", store->rebuilt_bytes,
	       "Tensor bytes that were rebuilt here from a base and a delta.");
	single(out, "communicators_total", exchange->communicators_made,
	       "NCCL communicators made.");
	single(out, "control_messages_total", store->cluster->links.frames_sent,
	       "Frames sent on control connections.");
	single(out, "control_bytes_total", store->cluster->links.bytes_sent,
	       "Bytes sent in them, inline tensors included.");
	print_latencies(&observer->meter, out);
}

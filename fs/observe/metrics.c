/* .sys/metrics, in Prometheus's text format. Of what users wrote, only steps are in labels. */
#include <inttypes.h>
#include <stdio.h>

#include "fs/observe/tables.h"
#include "fs/observe/usage.h"
#include "fs/store/spill.h"
#include "tensor/desc.h"

#define STEP_LABELS_MAX 32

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
	return pool->mapped_size;
}

static void by_space(struct tfs_buf *out, const char *name, const struct tfs_memory *memory,
		     uint64_t (*measure)(const struct tfs_pool *), const char *help)
{
	introduce(out, name, help);
	for (uint32_t space = TENSORFS_HOST; space < tfs_memory_end(memory); space++)
		tfs_buf_printf(out, "tensorfs_%s{space=\"%s\"} %" PRIu64 "\n", name,
			       tfs_sys_space(space).text, measure(memory->pools[space]));
}

/*
 * A label must be UTF-8, which a name need not be, so it is first escaped as in a table. That takes
 * in backslashes, or two steps could get one label. `tier` may be NULL.
 */
static void of_step(struct tfs_buf *out, const char *name, const char *step, const char *tier,
		    uint64_t value)
{
	char escaped[4 * TENSORFS_STEP_MAX + 1];

	tfs_escape(step, "\\", escaped, sizeof(escaped));
	tfs_buf_printf(out, "tensorfs_%s{step=\"", name);
	for (const char *next = escaped; *next; next++) {
		if (*next == '\\' || *next == '"')
			tfs_put_u8(out, '\\');
		tfs_put_u8(out, (uint8_t)*next);
	}
	if (tier)
		tfs_buf_printf(out, "\",tier=\"%s", tier);
	tfs_buf_printf(out, "\"} %" PRIu64 "\n", value);
}

static void by_tier(struct tfs_buf *out, const char *step, const struct tfs_step_usage *usage)
{
	static const char *const tiers[TFS_TIERS] = { "gpu", "host", "disk" };

	for (size_t tier = 0; tier < TFS_TIERS; tier++)
		of_step(out, "step_bytes", step, tiers[tier], usage->bytes[tier]);
}

static uint64_t kept_of(const struct tfs_step_report *step)
{
	return step->usage->kept_bytes;
}

static uint64_t quota_of(const struct tfs_step_report *step)
{
	return tfs_step_setting(step->record, TFS_SETTING_QUOTA, 0);
}

static uint64_t hits_of(const struct tfs_step_report *step)
{
	return step->usage->hits;
}

static uint64_t misses_of(const struct tfs_step_report *step)
{
	return step->usage->misses;
}

static uint64_t evictions_of(const struct tfs_step_report *step)
{
	return step->usage->evictions;
}

static void by_step(struct tfs_buf *out, const char *name, const struct tfs_ranking *ranking,
		    uint64_t (*measure)(const struct tfs_step_report *), const char *help)
{
	introduce(out, name, help);
	for (size_t i = 0; i < ranking->count; i++)
		of_step(out, name, ranking->steps[i].name, NULL, measure(&ranking->steps[i]));
}

static void print_step_sizes(const struct tfs_observer *observer, struct tfs_buf *out)
{
	struct tfs_ranking ranking = tfs_steps_rank(observer, tfs_step_is_in_use, STEP_LABELS_MAX);

	introduce(out, "step_bytes",
		  "What the largest steps take of each tier. The step " TFS_OTHER_STEPS
		  " is the rest.");
	for (size_t i = 0; i < ranking.count; i++)
		by_tier(out, ranking.steps[i].name, ranking.steps[i].usage);
	if (ranking.other_count)
		by_tier(out, TFS_OTHER_STEPS, &ranking.others);
	by_step(out, "step_kept_bytes", &ranking, kept_of,
		"Of those, published or replica bytes, which are never dropped.");
	if (ranking.other_count)
		of_step(out, "step_kept_bytes", TFS_OTHER_STEPS, NULL, ranking.others.kept_bytes);
	by_step(out, "step_quota_bytes", &ranking, quota_of,
		"The most that a step may take of a node, or 0 for no limit.");
	free(ranking.steps);
}

/* The rest have no series: their sum falls when one of them grows large, and a counter must not. */
static void print_step_counts(const struct tfs_observer *observer, struct tfs_buf *out)
{
	struct tfs_ranking ranking = tfs_steps_rank(observer, tfs_step_has_counts, STEP_LABELS_MAX);

	by_step(out, "step_hits_total", &ranking, hits_of,
		"Reads in a cache step on this node that got their value.");
	by_step(out, "step_misses_total", &ranking, misses_of,
		"Reads and lookups of match there that found none.");
	by_step(out, "step_evictions_total", &ranking, evictions_of,
		"Values of a step that this node dropped wholly.");
	free(ranking.steps);
}

static void print_spill(const struct tfs_spill *spill, struct tfs_buf *out)
{
	if (!spill)
		return;
	single(out, "spill_capacity_bytes", spill->pool.capacity,
	       "The most that the spill file may hold.");
	single(out, "spill_used_bytes", spill->used, "What tensors take of the spill file.");
	single(out, "spill_read_bytes_total", spill->read_bytes,
	       "Tensor bytes brought back from the spill file.");
	single(out, "spill_written_bytes_total", spill->written_bytes,
	       "Tensor bytes written to the spill file.");
	single(out, "spill_failures_total", spill->failures,
	       "Reads and writes of the spill file that failed.");
}

static void print_latencies(const struct tfs_meter *meter, struct tfs_buf *out)
{
	introduce(out, "wait_seconds", "From asking for a tensor to getting it.");
	tfs_histogram_print(&meter->waits, "tensorfs_wait_seconds", "", out);
	introduce(out, "publish_seconds", "From publishing a tensor to its home's answer.");
	tfs_histogram_print(&meter->publishes, "tensorfs_publish_seconds", "", out);
	introduce(out, "transfer_seconds", "Pulling one batch of tensors from another node.");
	for (uint32_t via = TENSORFS_VIA_TCP; via < TFS_VIAS; via++) {
		char label[32];

		if (!tfs_via_is_transport(via))
			continue;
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
	print_spill(store->spill, out);
	print_step_sizes(observer, out);
	print_step_counts(observer, out);
	single(out, "nodes", store->cluster->membership.view.count,
	       "Members of the cluster, reachable or not.");
	single(out, "unreachable_nodes", count_unreachable(store),
	       "Members that this node or the lead does not hear.");
	single(out, "keys", counts.owned, "Values that this node published and still holds.");
	single(out, "cached_keys", counts.cached, "Values of cache steps that this node holds.");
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
	single(out, "hits_total", counts.hits,
	       "Reads in any cache step on this node that got their value.");
	single(out, "misses_total", counts.misses,
	       "Reads and lookups of match in any cache step that found none.");
	single(out, "evictions_total", counts.evictions,
	       "Times that a spare copy, a cached value or one that had moved down left a tier to make room.");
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

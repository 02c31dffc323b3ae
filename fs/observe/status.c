/* .sys/status: one fact of this node to a row. */
#include <inttypes.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/observe/tables.h"
#include "fs/store/spill.h"
#include "tensor/desc.h"

static void row_text(struct tfs_columns *table, const char *name, const char *value)
{
	tfs_cell_text(table, name);
	tfs_cell_text(table, value ? value : "");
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

static void row_limit(struct tfs_columns *table, const char *name, int resource)
{
	struct rlimit limit = { 0 };

	getrlimit(resource, &limit);
	if (limit.rlim_cur == RLIM_INFINITY)
		row_text(table, name, "unlimited");
	else
		row_number(table, name, limit.rlim_cur);
}

static void rows_of_process(struct tfs_columns *table)
{
	struct stat folder = { 0 };

	/* From Linux 6.2 on, its size is their number. Counting them could take the loop long. */
	if (!stat("/proc/self/fd", &folder) && folder.st_size)
		row_number(table, "descriptors", (uint64_t)folder.st_size);
	else
		row_text(table, "descriptors", "");
	row_limit(table, "descriptor-limit", RLIMIT_NOFILE);
	row_limit(table, "memlock-limit", RLIMIT_MEMLOCK);
	row_number(table, "uid", geteuid());
}

static void rows_of_spill(struct tfs_columns *table, const struct tfs_spill *spill)
{
	struct tfs_why why;

	row_text(table, "spill", spill ? spill->folder : "");
	row_number(table, "spill-size", spill ? spill->pool.capacity : 0);
	row_number(table, "spill-failures", spill ? spill->failures : 0);
	row_text(table, "spill-fault", spill && !tfs_spill_is_well(spill, &why) ? why.text : "");
}

void tfs_sys_print_status(struct tfs_observer *observer, struct tfs_buf *out)
{
	const struct tfs_store *store = observer->store;
	const struct tfs_view *view = &store->cluster->membership.view;
	const struct tfs_member *self = tfs_view_find(view, store->cluster->incarnation),
				*lead = tfs_view_lead(view);
	struct tfs_core_counts counts = tfs_core_counts(observer->store->core);
	struct tfs_columns table;

	tfs_columns_init(&table, "NAME VALUE");
	row_text(&table, "name", self->name);
	tfs_cell_text(&table, "incarnation");
	tfs_cell(&table, "%016" PRIx64, store->cluster->incarnation);
	row_number(&table, "pid", (uint64_t)getpid());
	row_text(&table, "version", TFS_VERSION);
	row_text(&table, "uptime", tfs_seconds_text(tfs_now_ms() - observer->started_ms).text);
	row_text(&table, "task", self->task);
	row_text(&table, "address", self->address);
	row_text(&table, "cluster", store->cluster->config->cluster_id);
	row_number(&table, "view", view->number);
	row_text(&table, "lead", lead ? lead->name : "");
	row_number(&table, "nodes", view->count);
	row_text(&table, "frozen", store->cluster->authority->frozen_by(store->cluster));
	row_transports(&table, &store->exchange);
	row_number(&table, "gpus", store->memory.gpu_count);
	row_text(&table, "cuda", TFS_HAVE_CUDA ? "built-in" : "left-out");
	row_text(&table, "reads", observer->reads);
	row_text(&table, "socket", observer->socket);
	row_text(&table, "state", observer->state_folder);
	row_text(&table, "timeout", tfs_seconds_text(store->config->timeout_ms).text);
	row_number(&table, "keys", counts.owned);
	row_number(&table, "waiters", counts.waiters);
	row_number(&table, "clients", observer->client_count);
	row_number(&table, "publishes", counts.publishes);
	row_number(&table, "gets", counts.gets);
	row_text(&table, "metrics",
		 tfs_watch_is_active(&observer->exporter.listener)
			 ? tfs_endpoint_text(&observer->exporter.bound).text
			 : "");
	rows_of_process(&table);
	row_text(&table, "mount", observer->mountpoint);
	row_text(&table, "tcp-congestion", store->cluster->listener.congestion.short_path);
	row_text(&table, "tcp-congestion-long", store->cluster->listener.congestion.long_path);
	row_text(&table, "encrypt", store->cluster->listener.encrypts ? "yes" : "no");
	row_text(&table, "verify", store->exchange.verifies ? "yes" : "no");
	row_number(&table, "memory-limit", store->config->memory_limit);
	row_number(&table, "host-memory", store->memory.pools[TENSORFS_HOST]->capacity);
	row_number(&table, "step-records", counts.steps);
	row_number(&table, "key-memory", counts.key_memory);
	row_number(&table, "key-memory-limit", store->config->key_memory);
	row_number(&table, "other-waiters", tfs_count_other_waiters(observer));
	row_number(&table, "cached-keys", counts.cached);
	rows_of_spill(&table, store->spill);
	tfs_columns_print(&table, out);
}

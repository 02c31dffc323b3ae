#include "fs/observe/observer.h"

#include "fs/observe/tables.h"

void tfs_observer_init(struct tfs_observer *observer, struct tfs_store *store,
		       const char *state_folder)
{
	struct tfs_cluster *cluster = store->cluster;

	observer->store = store;
	observer->cluster = cluster;
	observer->state_folder = state_folder;
	observer->started_ms = tfs_now_ms();
	observer->inquiries =
		(struct tfs_inquiries){ store->loop, &cluster->links, &cluster->membership.view };
	tfs_list_init(&observer->front_ends);
	store->name_holders = tfs_sys_name_holders;
	store->holders_context = observer;
}

static void print_metrics(void *observer, struct tfs_buf *out)
{
	tfs_metrics_print(observer, out);
}

void tfs_observer_start(struct tfs_observer *observer)
{
	observer->inquiries.answer = tfs_sys_answer;
	observer->exporter.print = print_metrics;
	observer->inquiries.context = observer->exporter.context = observer;
}

void tfs_observer_stop(struct tfs_observer *observer)
{
	observer->inquiries.answer = NULL;
	tfs_exporter_close(&observer->exporter);
	tfs_sys_end_traces(observer);
}

void tfs_observer_finish(struct tfs_observer *observer)
{
	tfs_sys_forget_discards(observer);
	tfs_inquiries_finish(&observer->inquiries);
	tfs_meter_finish(&observer->meter);
}

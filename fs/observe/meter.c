#include "fs/observe/meter.h"

#include "common/alloc.h"

static uint64_t since_ns(uint64_t started_ns)
{
	return tfs_clock_ns(CLOCK_MONOTONIC) - started_ns;
}

void tfs_meter_add_request(struct tfs_meter *meter, const struct tfs_ending *ending)
{
	uint64_t duration_ns = since_ns(ending->started_ns);

	if (!ending->status)
		tfs_histogram_add(ending->is_wait ? &meter->waits : &meter->publishes, duration_ns);
	if (!meter->listener)
		return;

	struct tfs_span span = {
		.kind = ending->is_wait ? "wait" : "publish",
		.duration_ns = duration_ns,
		.status = ending->status,
		.step = ending->step,
		.key = ending->key,
		.thread = ending->pid,
		.size = ending->block ? ending->block->size : 0,
		.transport = ending->transport,
	};

	meter->listener(meter->context, &span);
}

struct tfs_span tfs_span_of_transfer(const struct tfs_transfer_report *report, int status)
{
	const struct tfs_transfer *transfer = report->transfer;

	return (struct tfs_span){
		.kind = report->is_inbound ? "receive" : "send",
		.duration_ns = since_ns(transfer->started_ns),
		.status = status,
		.step = "",
		.key = "",
		.peer = transfer->peer,
		.size = transfer->size,
		.transport = transfer->transport ? transfer->transport->ops->via : 0,
	};
}

static struct tfs_traffic *traffic_with(struct tfs_meter *meter, uint64_t peer)
{
	struct tfs_traffic *traffic = tfs_table_find_id(&meter->traffic, peer);

	if (!traffic) {
		traffic = tfs_alloc(sizeof(*traffic));
		traffic->peer = peer;
		tfs_table_add_id(&meter->traffic, &traffic->slot, &traffic->peer);
	}
	return traffic;
}

void tfs_meter_add_transfer(struct tfs_meter *meter, const struct tfs_transfer_report *report,
			    int status)
{
	struct tfs_span span = tfs_span_of_transfer(report, status);

	/* All of its tensors were gone, or rode inside the offer. */
	if (!span.size)
		return;
	if (!status && report->is_inbound) {
		traffic_with(meter, span.peer)->received[span.transport] += span.size;
		tfs_histogram_add(&meter->receives[span.transport], span.duration_ns);
	} else if (!status) {
		traffic_with(meter, span.peer)->sent[span.transport] += span.size;
	}
	if (meter->listener)
		meter->listener(meter->context, &span);
}

void tfs_meter_forget(struct tfs_meter *meter, uint64_t peer)
{
	struct tfs_traffic *traffic = tfs_table_find_id(&meter->traffic, peer);

	if (traffic)
		tfs_table_remove(&meter->traffic, &traffic->slot);
	free(traffic);
}

void tfs_meter_finish(struct tfs_meter *meter)
{
	tfs_table_for_each (traffic, &meter->traffic, struct tfs_traffic)
		tfs_meter_forget(meter, traffic->peer);
}

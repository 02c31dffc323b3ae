/* Recording for `tensorfs trace`, which lasts only as long as that keeps collecting it. */
#include <errno.h>

#include "common/alloc.h"
#include "common/compat.h"
#include "fs/observe/tables.h"
#include "tensor/desc.h"

#define HEADER "SEQUENCE KIND START DURATION STATUS STEP KEY PID COMMAND PEER TRANSPORT SIZE"
#define TRACES_MAX 4
#define ROWS_MAX 8192
#define CELL_BYTES_MAX TFS_MIB
#define LEASE_MS 5000
#define CALLERS_REMEMBERED 32

struct trace {
	struct tfs_slot slot;
	uint64_t id;
	struct tfs_observer *observer;
	struct tfs_timer lease;
	struct tfs_columns table;
	size_t rows;
	uint64_t sequence; /* counts the spans that found no room too, so a gap shows them */
	struct tfs_who callers[CALLERS_REMEMBERED];
};

static void add_row(struct trace *trace, const struct tfs_span *span)
{
	struct tfs_columns *table = &trace->table;
	const char *error = tfs_errno_name(-span->status);

	trace->rows++;
	tfs_cell_number(table, trace->sequence++);
	tfs_cell_text(table, span->kind);
	tfs_cell_number(table, (tfs_clock_ns(CLOCK_REALTIME) - span->duration_ns) / 1000);
	tfs_cell_number(table, span->duration_ns / 1000);
	tfs_cell_text(table, span->status && error ? error : "ok");
	tfs_cell_text(table, span->step);
	tfs_cell_text(table, span->key);
	tfs_cell_who(table, &trace->callers[(uint32_t)span->thread % CALLERS_REMEMBERED],
		     span->thread);
	tfs_cell_peer(table, trace->observer, span->peer);
	tfs_cell_text(table, span->transport ? tfs_transport_name(span->transport) : "");
	tfs_cell_number(table, span->size);
}

static void record(struct trace *trace, const struct tfs_span *span)
{
	if (trace->rows < ROWS_MAX && trace->table.cells.size < CELL_BYTES_MAX)
		add_row(trace, span);
	else
		trace->sequence++;
}

static void on_span(void *context, const struct tfs_span *span)
{
	tfs_table_for_each (trace, &((struct tfs_observer *)context)->traces, struct trace)
		record(trace, span);
}

static void trace_destroy(struct trace *trace)
{
	struct tfs_observer *observer = trace->observer;

	tfs_loop_stop_timer(observer->store->loop, &trace->lease);
	tfs_table_remove(&observer->traces, &trace->slot);
	tfs_buf_finish(&trace->table.cells);
	free(trace);
	if (!tfs_table_count(&observer->traces))
		observer->meter.listener = NULL;
}

static void on_abandoned(struct tfs_timer *timer)
{
	trace_destroy(tfs_container_of(timer, struct trace, lease));
}

static struct trace *trace_get(struct tfs_observer *observer, uint64_t id)
{
	struct trace *trace = tfs_table_find_id(&observer->traces, id);

	if (trace || tfs_table_count(&observer->traces) == TRACES_MAX)
		return trace;
	trace = tfs_alloc(sizeof(*trace));
	trace->id = id;
	trace->observer = observer;
	tfs_columns_init(&trace->table, HEADER);
	tfs_table_add_id(&observer->traces, &trace->slot, &trace->id);
	observer->meter.listener = on_span;
	observer->meter.context = observer;
	return trace;
}

static void record_waiter(void *context, const struct tfs_waiter *waiter)
{
	record(context, &(struct tfs_span){ "wait", waiter->age_ms * 1000000, -EINPROGRESS,
					    waiter->step, waiter->key, waiter->pid });
}

static void record_transfer(void *context, const struct tfs_transfer_report *report)
{
	struct tfs_span span = tfs_span_of_transfer(report, -EINPROGRESS);

	record(context, &span);
}

/* What has not ended is what the trace of a hung job is for. */
static void record_the_rest(struct trace *trace)
{
	tfs_core_each_waiter(trace->observer->store->core, record_waiter, trace);
	tfs_exchange_each(&trace->observer->store->exchange, record_transfer, trace);
	add_row(trace, &(struct tfs_span){ "end", .step = "", .key = "" });
}

void tfs_sys_print_spans(struct tfs_observer *observer, char **words, size_t count,
			 struct tfs_buf *out)
{
	bool is_last = count > 1 && !strcmp(words[1], "end");
	uint64_t id = 0;
	struct trace *trace =
		count && !tfs_parse_u64(words[0], &id) ? trace_get(observer, id) : NULL;

	if (!trace)
		return;
	if (is_last)
		record_the_rest(trace);
	tfs_columns_print(&trace->table, out);
	tfs_columns_init(&trace->table, HEADER);
	trace->rows = 0;
	if (is_last)
		trace_destroy(trace);
	else
		tfs_loop_after(observer->store->loop, &trace->lease, LEASE_MS, on_abandoned);
}

void tfs_sys_end_traces(struct tfs_observer *observer)
{
	tfs_table_for_each (trace, &observer->traces, struct trace)
		trace_destroy(trace);
}

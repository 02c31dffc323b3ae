/* What a daemon costs: at rest, for each key, and for each waiter. Of two, the worse is shown. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tools/bench/case.h"

#define STEP "1"
#define VALUE_BYTES 64
#define KEYS_PER_BATCH 1000
#define KEY_RUNS_MAX 3
#define PARKING_TIMEOUT_S 60

static const struct tfs_bench_memory *const host = &tfs_bench_host_memory;

static double larger(double a, double b)
{
	return a > b ? a : b;
}

static double read_metric(const struct tfs_bench_node *node, const char *name)
{
	struct tfs_word value;
	int err = tfs_bench_read_sys(node, "metrics", name, &value);

	if (err)
		tfs_bench_fail("cannot read the metric %s: %s", name, strerror(-err));
	return strtod(value.text, NULL);
}

static double read_process_status(const struct tfs_bench_node *node, const char *name)
{
	struct tfs_word value;
	int err = tfs_bench_read_process_status(node, name, &value);

	if (err)
		tfs_bench_fail("cannot read %s from /proc/%d/status: %s", name, node->pid,
			       strerror(-err));
	return strtod(value.text, NULL);
}

/* The pool is shared memory, which this leaves out. */
static double resident_bytes(const struct tfs_bench_node *node)
{
	return (read_process_status(node, "RssAnon:") + read_process_status(node, "RssFile:")) *
	       1024;
}

static double processor_time_s(const struct tfs_bench_node *node)
{
	struct timespec used;
	clockid_t clock;

	if (clock_getcpuclockid(node->pid, &clock) || clock_gettime(clock, &used))
		tfs_bench_fail("cannot read the processor time of process %d", node->pid);
	return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static struct tfs_bench_result *record(struct tfs_bench *bench, const char *name, const char *unit,
				       double value)
{
	struct tfs_bench_result *result = tfs_bench_report_add(bench->report, name, unit, 0);

	tfs_bench_result_sample(result, value);
	return result;
}

void tfs_bench_idle(struct tfs_bench *bench)
{
	const struct tfs_bench_node *a = &bench->cluster->producer, *b = &bench->cluster->consumer;
	double a_before_s = processor_time_s(a), b_before_s = processor_time_s(b);
	double start = tfs_bench_now_s(), used_s;

	sleep(bench->options->watch_s);
	used_s = larger(processor_time_s(a) - a_before_s, processor_time_s(b) - b_before_s);
	record(bench, "idle-cpu", "%core", 100 * used_s / (tfs_bench_now_s() - start));
	record(bench, "idle-memory", "MiB", larger(resident_bytes(a), resident_bytes(b)) / TFS_MIB);
}

/* Small batches of one size, so that only the number of keys in the daemons varies. */
static double move_keys_s(struct tfs_bench *bench, struct tensorfs_item *items, size_t count,
			  uint64_t seed)
{
	char *data = tfs_bench_allocate(KEYS_PER_BATCH, VALUE_BYTES);
	double seconds = 0;

	for (size_t first = 0; first < count; first += KEYS_PER_BATCH) {
		size_t size = tfs_min(count - first, KEYS_PER_BATCH);
		struct tensorfs_item *batch = items + first;
		double start;

		tfs_bench_fill(host, data, size * VALUE_BYTES, seed + first, 0);
		tfs_bench_point_items(batch, size, TENSORFS_HOST, data, VALUE_BYTES);
		start = tfs_bench_now_s();
		tfs_bench_require(
			tensorfs_run(bench->producer, TENSORFS_OP_PUT, STEP, batch, size, NULL),
			"put a batch");
		tfs_bench_require(
			tensorfs_run(bench->consumer, TENSORFS_OP_VIEW, STEP, batch, size, NULL),
			"view a batch");
		seconds += tfs_bench_now_s() - start;
		tfs_bench_verify_items(bench, host, batch, size, VALUE_BYTES, seed + first);
	}
	free(data);
	return seconds;
}

/* The daemons' sizes when they held no keys. */
struct empty_sizes {
	double producer_bytes;
	double consumer_bytes;
};

struct key_costs {
	struct tfs_bench_result *time;
	struct tfs_bench_result *memory;
};

static double growth_bytes(const struct tfs_bench *bench, const struct empty_sizes *empty)
{
	return larger(resident_bytes(&bench->cluster->producer) - empty->producer_bytes,
		      resident_bytes(&bench->cluster->consumer) - empty->consumer_bytes);
}

static struct key_costs measure_keys(struct tfs_bench *bench, size_t count,
				     const struct empty_sizes *empty)
{
	struct tensorfs_item *items = tfs_bench_create_items(count);
	struct key_costs costs;
	char name[32];

	snprintf(name, sizeof(name), "key-time-%zu", count);
	costs.time = tfs_bench_report_add(bench->report, name, "us/key", VALUE_BYTES);
	snprintf(name, sizeof(name), "key-memory-%zu", count);
	costs.memory = tfs_bench_report_add(bench->report, name, "B/key", VALUE_BYTES);
	for (size_t run = 0; run <= tfs_min(bench->options->runs, KEY_RUNS_MAX); run++) {
		double seconds = move_keys_s(bench, items, count, run);

		tfs_bench_result_sample(costs.time, seconds * 1e6 / (double)count);
		if (run == 0)
			tfs_bench_result_sample(costs.memory,
						growth_bytes(bench, empty) / (double)count);
		tfs_bench_require(tensorfs_remove(bench->producer, STEP), "remove a step");
	}
	free(items);
	return costs;
}

void tfs_bench_keys(struct tfs_bench *bench)
{
	struct empty_sizes empty = {
		.producer_bytes = resident_bytes(&bench->cluster->producer),
		.consumer_bytes = resident_bytes(&bench->cluster->consumer),
	};
	struct key_costs fewer = measure_keys(bench, bench->options->many, &empty);
	struct key_costs more = measure_keys(bench, 10 * bench->options->many, &empty);

	tfs_bench_report_compare(bench->report, more.time, fewer.time);
	tfs_bench_report_compare(bench->report, more.memory, fewer.memory);
}

static void await_waiters(const struct tfs_bench_node *node, size_t count)
{
	double deadline = tfs_bench_now_s() + PARKING_TIMEOUT_S;

	while (read_metric(node, "tensorfs_waiters") < (double)count) {
		if (tfs_bench_now_s() > deadline)
			tfs_bench_fail("the node never showed %zu waiters", count);
		usleep(10 * 1000);
	}
}

/* Publishes what the waiters wait for, to show that each of them was real. */
static void serve_waiters(struct tfs_bench *bench, struct tensorfs_request *request,
			  struct tensorfs_item *views, size_t count)
{
	struct tensorfs_item *sources = tfs_bench_create_items(count);
	char *data = tfs_bench_allocate(count, VALUE_BYTES);

	tfs_bench_fill(host, data, count * VALUE_BYTES, count, 0);
	tfs_bench_point_items(sources, count, TENSORFS_HOST, data, VALUE_BYTES);
	tfs_bench_require(
		tensorfs_run(bench->producer, TENSORFS_OP_PUT, STEP, sources, count, NULL),
		"put a batch");
	tfs_bench_require(tensorfs_wait(request), "wait for a batch");
	tfs_bench_verify_items(bench, host, views, count, VALUE_BYTES, count);
	tfs_bench_require(tensorfs_remove(bench->producer, STEP), "remove a step");
	free(data);
	free(sources);
}

static double count_threads_while_waiting(struct tfs_bench *bench, size_t count)
{
	struct tensorfs_item *views = tfs_bench_create_items(count);
	struct tensorfs_request *request;
	double threads;

	tfs_bench_require(tensorfs_start(bench->consumer, TENSORFS_OP_VIEW, STEP, views, count,
					 NULL, &request),
			  "start waiting");
	await_waiters(&bench->cluster->consumer, count);
	threads = larger(read_process_status(&bench->cluster->producer, "Threads:"),
			 read_process_status(&bench->cluster->consumer, "Threads:"));
	serve_waiters(bench, request, views, count);
	tensorfs_request_free(request);
	free(views);
	return threads;
}

void tfs_bench_waiters(struct tfs_bench *bench)
{
	size_t many = bench->options->many;
	struct tfs_bench_result *one, *result;
	char name[32];

	/* Threads that the first transfer starts are not the price of waiting. */
	count_threads_while_waiting(bench, 1);
	one = record(bench, "waiters-1", "threads", count_threads_while_waiting(bench, 1));
	snprintf(name, sizeof(name), "waiters-%zu", many);
	result = record(bench, name, "threads", count_threads_while_waiting(bench, many));
	tfs_bench_report_compare(bench->report, result, one);
}

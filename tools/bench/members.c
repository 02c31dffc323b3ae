/* How long gets are held up while a node joins and leaves a cluster that has very many keys. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/bench/case.h"

#define STEP "1"
#define VALUE_BYTES 64
#define KEYS_PER_BATCH 100

struct reader {
	pthread_t thread;
	struct tensorfs *fs;
	const struct tensorfs_item *items;
	size_t count;
	atomic_bool should_stop;
	double worst_s;
};

static void publish(struct tfs_bench *bench, struct tensorfs_item *items, size_t count)
{
	char data[KEYS_PER_BATCH * VALUE_BYTES] = { 0 };

	for (size_t first = 0; first < count; first += KEYS_PER_BATCH) {
		size_t size = tfs_min(count - first, KEYS_PER_BATCH);

		tfs_bench_point_items(items + first, size, TENSORFS_HOST, data, VALUE_BYTES);
		tfs_bench_require(tensorfs_run(bench->producer, TENSORFS_OP_PUT, STEP,
					       items + first, size, NULL),
				  "put a batch");
	}
}

static void *read_keys(void *argument)
{
	static const struct tensorfs_options no_wait = { .flags = TENSORFS_NO_WAIT };
	struct reader *reader = argument;

	while (!reader->should_stop) {
		const char *key = reader->items[(size_t)random() % reader->count].key;
		struct tensorfs_tensor view = { 0 };
		double start = tfs_bench_now_s();

		tfs_bench_require(tensorfs_view(reader->fs, STEP, key, &no_wait, &view),
				  "get a key");

		double seconds = tfs_bench_now_s() - start;

		if (seconds > reader->worst_s)
			reader->worst_s = seconds;
		tfs_bench_require(tensorfs_release(reader->fs, NULL, &view), "release a key");
	}
	return NULL;
}

/* A listing is answered only when every shard has found its home. */
static void await_shards(struct tfs_bench *bench)
{
	char **names;
	size_t count;

	tfs_bench_require(tensorfs_list(bench->producer, NULL, &names, &count), "list the steps");
	free(names);
}

static void rest(struct tfs_bench *bench, struct tfs_bench_node *third)
{
	sleep(bench->options->watch_s);
}

static void join(struct tfs_bench *bench, struct tfs_bench_node *third)
{
	struct tfs_why why;

	if (tfs_bench_cluster_add(bench->cluster, bench->options, "third", third, &why))
		tfs_bench_fail("cannot start a third node: %s", why.text);
}

static void leave(struct tfs_bench *bench, struct tfs_bench_node *third)
{
	if (tfs_bench_node_stop(third))
		tfs_bench_fail("the third node does not stop");
}

static struct tfs_bench_result *measure(struct tfs_bench *bench, struct reader *reader,
					const char *name,
					void (*change)(struct tfs_bench *, struct tfs_bench_node *),
					struct tfs_bench_node *third)
{
	struct tfs_bench_result *result =
		tfs_bench_report_add(bench->report, name, "ms", VALUE_BYTES);

	reader->should_stop = false;
	reader->worst_s = 0;
	if (pthread_create(&reader->thread, NULL, read_keys, reader))
		tfs_bench_fail("cannot start a thread");
	change(bench, third);
	await_shards(bench);
	reader->should_stop = true;
	pthread_join(reader->thread, NULL);
	tfs_bench_result_sample(result, reader->worst_s * 1000);
	return result;
}

void tfs_bench_members(struct tfs_bench *bench)
{
	size_t count = bench->options->keys;
	struct tensorfs_item *items = tfs_bench_create_items(count);
	struct reader reader = { .fs = bench->consumer, .items = items, .count = count };
	struct tfs_bench_node third = { 0 };

	publish(bench, items, count);

	struct tfs_bench_result *calm = measure(bench, &reader, "worst-get", rest, &third);

	tfs_bench_report_compare(bench->report,
				 measure(bench, &reader, "worst-get-join", join, &third), calm);
	tfs_bench_report_compare(bench->report,
				 measure(bench, &reader, "worst-get-leave", leave, &third), calm);
	free(items);
}

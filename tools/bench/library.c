/* Speed through libtensorfs. A clock runs from the producer's call until the consumer can read. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/bench/case.h"

#define STEP "1"

/* One end of the latency case, with its own tensor to put from and to get into. */
struct player {
	struct tensorfs *fs;
	struct tensorfs_options options;
	struct tensorfs_tensor tensor;
	size_t round_trips;
};

/* Returns the time spent in tensorfs. Filling the tensor is the producer's own work. */
static double publish_in_place_s(struct tfs_bench *bench, const char *key, size_t size,
				 uint64_t seed)
{
	struct tensorfs_options options = { .device = bench->options->device };
	struct tensorfs_desc desc = tfs_bench_describe_bytes(size);
	struct tensorfs_tensor tensor;
	double start = tfs_bench_now_s(), alloc_s;

	tfs_bench_require(tensorfs_alloc(bench->producer, &desc, &options, &tensor), "allocate");
	alloc_s = tfs_bench_now_s() - start;
	tfs_bench_fill(bench->memory, tensor.data, size, seed, 0);
	start = tfs_bench_now_s();
	tfs_bench_require(tensorfs_publish(bench->producer, STEP, key, NULL, &tensor), "publish");
	return alloc_s + tfs_bench_now_s() - start;
}

static double view_s(const struct tfs_bench *bench, struct tensorfs *fs, const char *key,
		     struct tensorfs_tensor *view)
{
	struct tensorfs_options options = { .device = bench->options->far_device };
	double start = tfs_bench_now_s();

	tfs_bench_require(tensorfs_view(fs, STEP, key, &options, view), "view");
	return tfs_bench_now_s() - start;
}

struct tfs_bench_result *tfs_bench_measure_transfer(struct tfs_bench *bench, const char *name)
{
	size_t size = bench->options->bulk_bytes;
	struct tfs_bench_result *result = tfs_bench_report_add(bench->report, name, "GB/s", size);

	for (size_t run = 0; run <= bench->options->runs; run++) {
		struct tensorfs_tensor view;
		double seconds = publish_in_place_s(bench, "bulk", size, run);

		seconds += view_s(bench, bench->consumer, "bulk", &view);
		tfs_bench_result_sample(result, tfs_bench_gb_per_s(size, seconds));
		tfs_bench_note_transport(result, &view);
		tfs_bench_use_device(bench, bench->options->far_device);
		tfs_bench_verify_tensor(bench->memory, &view, size, run, 0);
		tfs_bench_use_device(bench, bench->options->device);
		tfs_bench_require(tensorfs_release(bench->consumer, NULL, &view), "release");
		tfs_bench_require(tensorfs_unlink(bench->producer, STEP, "bulk"), "unlink");
	}
	return result;
}

void tfs_bench_transfer(struct tfs_bench *bench)
{
	const struct tfs_bench_result *copy = tfs_bench_baseline_copy(bench);
	const struct tfs_bench_result *tcp = tfs_bench_baseline_tcp(bench);
	const struct tfs_bench_result *sendfile = tfs_bench_baseline_sendfile(bench);
	const struct tfs_bench_result *iperf = tfs_bench_baseline_iperf(bench);
	struct tfs_bench_result *result = tfs_bench_measure_transfer(bench, "transfer");

	tfs_bench_report_compare(bench->report, result, iperf);
	tfs_bench_report_compare(bench->report, result, sendfile);
	tfs_bench_report_compare(bench->report, result, tcp);
	tfs_bench_report_compare(bench->report, result, copy);
}

void tfs_bench_view(struct tfs_bench *bench)
{
	size_t size = bench->options->local_bytes;
	struct tfs_bench_result *copy = tfs_bench_report_add(bench->report, "copy-out", "us", size);
	struct tfs_bench_result *result = tfs_bench_report_add(bench->report, "view", "us", size);
	void *own = bench->memory->allocate(size);

	publish_in_place_s(bench, "local", size, 0);
	for (size_t run = 0; run <= bench->options->runs; run++) {
		struct tensorfs_tensor view;
		double start;

		tfs_bench_result_sample(result,
					view_s(bench, bench->producer, "local", &view) * 1e6);
		tfs_bench_note_transport(result, &view);
		tfs_bench_verify_tensor(bench->memory, &view, size, 0, 0);
		start = tfs_bench_now_s();
		bench->memory->copy(own, view.data, size);
		tfs_bench_result_sample(copy, (tfs_bench_now_s() - start) * 1e6);
		tfs_bench_require(tensorfs_release(bench->producer, NULL, &view), "release");
	}
	tfs_bench_report_compare(bench->report, result, copy);
	bench->memory->release(own);
}

static double move_batch_s(struct tfs_bench *bench, struct tensorfs_item *sources,
			   struct tensorfs_item *views, size_t count)
{
	struct tensorfs_options options = { .device = bench->options->device };
	double start = tfs_bench_now_s();

	tfs_bench_require(
		tensorfs_run(bench->producer, TENSORFS_OP_PUT, STEP, sources, count, &options),
		"put a batch");
	tfs_bench_require(
		tensorfs_run(bench->consumer, TENSORFS_OP_VIEW, STEP, views, count, &options),
		"view a batch");
	return tfs_bench_now_s() - start;
}

void tfs_bench_batch(struct tfs_bench *bench)
{
	const struct tfs_bench_result *tcp = tfs_bench_baseline_tcp_batch(bench);
	size_t count = bench->options->many, size = TFS_BENCH_SMALL_BYTES;
	struct tensorfs_item *sources = tfs_bench_create_items(count);
	struct tensorfs_item *views = tfs_bench_create_items(count);
	void *data = bench->memory->allocate(count * size);
	struct tfs_bench_result *result;
	char name[32];

	snprintf(name, sizeof(name), "batch-%zu", count);
	result = tfs_bench_report_add(bench->report, name, "ms", size);
	for (size_t run = 0; run <= bench->options->runs; run++) {
		tfs_bench_fill(bench->memory, data, count * size, run, 0);
		tfs_bench_point_items(sources, count, bench->options->device, data, size);
		tfs_bench_result_sample(result, move_batch_s(bench, sources, views, count) * 1e3);
		tfs_bench_note_transport(result, &views[0].tensor);
		tfs_bench_verify_items(bench, bench->memory, views, count, size, run);
		tfs_bench_require(tensorfs_remove(bench->producer, STEP), "remove a step");
	}
	tfs_bench_report_compare(bench->report, result, tcp);
	bench->memory->release(data);
	free(views);
	free(sources);
}

static struct player create_player(const struct tfs_bench *bench, struct tensorfs *fs)
{
	return (struct player){
		.fs = fs,
		.options.device = bench->options->device,
		.tensor.data = bench->memory->allocate(TFS_BENCH_SMALL_BYTES),
		.tensor.device = bench->options->device,
		.tensor.desc = tfs_bench_describe_bytes(TFS_BENCH_SMALL_BYTES),
		.round_trips = 1 + bench->options->runs * bench->options->round_trips,
	};
}

static void put_ball(struct player *player, const char *kind, size_t trip)
{
	char key[32];

	snprintf(key, sizeof(key), "%s%zu", kind, trip);
	tfs_bench_require(tensorfs_put(player->fs, STEP, key, &player->tensor, &player->options),
			  "put");
}

static void get_ball(struct player *player, const char *kind, size_t trip)
{
	char key[32];

	snprintf(key, sizeof(key), "%s%zu", kind, trip);
	tfs_bench_require(tensorfs_get(player->fs, STEP, key, &player->options, &player->tensor),
			  "get");
}

static void *echo(void *argument)
{
	struct player *player = argument;

	for (size_t trip = 0; trip < player->round_trips; trip++) {
		get_ball(player, "ping", trip);
		put_ball(player, "pong", trip);
	}
	return NULL;
}

/* Half of a round trip. The answer lands in other memory, so that only a real one can pass. */
static double one_way_us(const struct tfs_bench *bench, struct player *sender,
			 struct player *receiver, size_t trip)
{
	double start, seconds;

	tfs_bench_fill(bench->memory, sender->tensor.data, TFS_BENCH_SMALL_BYTES, trip, 0);
	start = tfs_bench_now_s();
	put_ball(sender, "ping", trip);
	get_ball(receiver, "pong", trip);
	seconds = tfs_bench_now_s() - start;
	tfs_bench_verify_tensor(bench->memory, &receiver->tensor, TFS_BENCH_SMALL_BYTES, trip, 0);
	return seconds * 1e6 / 2;
}

static void sample_round_trips(const struct tfs_bench *bench, struct tfs_bench_result *result)
{
	size_t count = bench->options->round_trips, trip = 0;
	double *times_us = tfs_bench_allocate(count, sizeof(*times_us));
	struct player sender = create_player(bench, bench->producer);
	struct player receiver = create_player(bench, bench->producer);

	tfs_bench_result_sample(result, one_way_us(bench, &sender, &receiver, trip++));
	for (size_t run = 0; run < bench->options->runs; run++) {
		for (size_t i = 0; i < count; i++)
			times_us[i] = one_way_us(bench, &sender, &receiver, trip++);
		tfs_bench_result_sample(result, tfs_bench_median(times_us, count));
	}
	tfs_bench_note_transport(result, &receiver.tensor);
	bench->memory->release(receiver.tensor.data);
	bench->memory->release(sender.tensor.data);
	free(times_us);
}

void tfs_bench_latency(struct tfs_bench *bench)
{
	const struct tfs_bench_result *tcp = tfs_bench_baseline_tcp_latency(bench);
	struct tfs_bench_result *result =
		tfs_bench_report_add(bench->report, "latency", "us", TFS_BENCH_SMALL_BYTES);
	struct player far_end = create_player(bench, bench->consumer);
	pthread_t thread;

	if (pthread_create(&thread, NULL, echo, &far_end))
		tfs_bench_fail("cannot start a thread");
	sample_round_trips(bench, result);
	pthread_join(thread, NULL);
	tfs_bench_report_compare(bench->report, result, tcp);
	bench->memory->release(far_end.tensor.data);
}

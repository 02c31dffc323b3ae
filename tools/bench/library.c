/* Speed through libtensorfs. A clock runs from the producer's call until the consumer can read. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/bench/case.h"

#define STEP "1"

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

	if (bench->options->encrypts)
		tfs_bench_report_compare(bench->report, result, tfs_bench_baseline_tls(bench));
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

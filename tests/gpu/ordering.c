/* The library beside a busy program: stuck kernels, graph capture, and other threads. */
#include <pthread.h>
#include <tensorfs/admin.h>

#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

#define PER_THREAD_STREAM ((void *)2)
#define GPU_USED POOL_USED "{space=\"cuda:0\"}"

struct rig {
	struct node *node;
	struct tensorfs *fs;
	void *stream;
	struct tensorfs_tensor view, own; /* only the view keeps its memory, which has pattern 1 */
};

static struct rig start(const char *flags, size_t size)
{
	gpu_require(1);
	struct rig rig = { node_alone(flags) };

	rig.fs = client_connect(rig.node);
	rig.stream = gpu_stream();
	rig.own = gpu_bytes(GPU0, size);
	gpu_put_pattern(rig.fs, "w", GPU0, size, 1);
	rig.view = view_on(rig.fs, "1", "w", GPU0);
	assert_ok(tensorfs_unlink(rig.fs, "1", "w"));
	return rig;
}

/* The view is read behind a kernel that is stuck. */
static void drop_while_in_use(struct rig *rig, void *named_stream, uint32_t flags)
{
	gpu_block(rig->stream);
	gpu_queue_copy(&rig->own, &rig->view, rig->stream);
	assert_ok(tensorfs_release(
		rig->fs, OPTIONS(.stream = named_stream, .flags = TENSORFS_NO_WAIT | flags),
		&rig->view));
	assert_null(rig->view.data);
}

static void assert_kept_until_unblocked(struct rig *rig)
{
	assert_ok(put_pattern(rig->fs, "1", "next", MIB, 2));
	struct tensorfs_tensor next = view_on(rig->fs, "1", "next", GPU0);

	assert_int_equal(sys_metric(rig->node, GPU_USED), 2 * MIB);
	gpu_unblock();
	await_metric(rig->node, GPU_USED, MIB);
	assert_gpu_pattern(&rig->own, MIB, 1);
	assert_gpu_pattern(&next, MIB, 2);
}

static void dropped_view_waits_for_its_stream_in_the_background(void **state)
{
	struct rig rig = start(ONE_GPU, MIB);

	drop_while_in_use(&rig, rig.stream, 0);
	assert_kept_until_unblocked(&rig);
}

static void dropped_view_can_wait_for_every_stream_in_the_background(void **state)
{
	struct rig rig = start(ONE_GPU, MIB);

	drop_while_in_use(&rig, NULL, TENSORFS_ALL_STREAMS);
	assert_kept_until_unblocked(&rig);
}

static void driver_without_an_event_for_the_whole_gpu_still_keeps_it(void **state)
{
	gpu_require_double("lack a call");
	struct rig rig = start(ONE_GPU, MIB);

	gpu_break("cuCtxRecordEvent", DRIVER_UNKNOWN_ERROR, getpid());
	drop_while_in_use(&rig, NULL, TENSORFS_ALL_STREAMS);
	assert_kept_until_unblocked(&rig);
}

static void no_call_waits_for_another_stream_or_for_the_whole_gpu(void **state)
{
	gpu_require_double("count waits");
	struct rig rig = start(ONE_GPU, MIB);
	const struct tensorfs_options *options = OPTIONS(.stream = gpu_stream());

	gpu_fill(&rig.own, 2);
	gpu_counts_reset();
	gpu_block(rig.stream);
	gpu_block(NULL);
	assert_ok(tensorfs_put(rig.fs, "1", "x", &rig.own, options));
	assert_ok(tensorfs_get(rig.fs, "1", "x", options, &rig.own));
	assert_ok(tensorfs_unlink(rig.fs, "1", "x"));
	assert_ok(tensorfs_release(
		rig.fs, OPTIONS(.stream = options->stream, .flags = TENSORFS_NO_WAIT), &rig.view));
	assert_settles(rig.node, 0);
	assert_int_equal(gpu_counted(getpid(), "cuCtxSynchronize"), 0);
	assert_int_equal(gpu_counted(getpid(), "cuCtxRecordEvent"), 0);
	gpu_unblock();
}

static void release_that_waits_for_every_stream_has_a_deadline(void **state)
{
	gpu_require_double("be sure to have CUDA 12.5");
	struct rig rig = start(ONE_GPU, MIB);

	gpu_block(rig.stream);
	assert_status(tensorfs_release(rig.fs,
				       OPTIONS(.timeout_ms = 50, .flags = TENSORFS_ALL_STREAMS),
				       &rig.view),
		      -ETIMEDOUT);
	gpu_unblock();
	release(rig.fs, &rig.view);
	assert_settles(rig.node, 0);
}

static void memory_whose_wait_fails_is_kept(void **state)
{
	gpu_require_double("fail a wait");
	struct rig rig = start(ONE_GPU, MIB);

	gpu_break("cuEventQuery", DRIVER_UNKNOWN_ERROR, getpid());
	assert_ok(tensorfs_release(rig.fs, OPTIONS(.flags = TENSORFS_NO_WAIT), &rig.view));
	assert_ok(tensorfs_trim(rig.fs, NULL, NULL));
	assert_int_equal(sys_metric(rig.node, GPU_USED), MIB);
	gpu_heal("cuEventQuery");
	client_disconnect(rig.fs);
	assert_settles(rig.node, 0);
}

static void full_pool_waits_for_what_its_caller_has_dropped(void **state)
{
	struct rig rig = start("--gpus 0 --gpu-memory 2M", 2 * MIB);

	assert_ok(put_pattern(rig.fs, "1", "next", 2 * MIB, 2));
	drop_while_in_use(&rig, rig.stream, 0);
	struct pending *next =
		pending_start(rig.fs, TENSORFS_OP_VIEW, "1", "next", OPTIONS(.device = GPU0));

	assert_false(readable(tensorfs_request_fd(next->request), 100));
	gpu_unblock();
	assert_ok(pending_finish(next));
	assert_gpu_pattern(&next->item.tensor, 2 * MIB, 2);
	assert_gpu_pattern(&rig.own, 2 * MIB, 1);
}

static void trim_gives_back_what_has_just_been_dropped(void **state)
{
	struct rig rig = start(ONE_GPU, MIB);
	uint64_t size;

	assert_ok(tensorfs_release(rig.fs, OPTIONS(.flags = TENSORFS_NO_WAIT), &rig.view));
	assert_ok(tensorfs_trim(rig.fs, OPTIONS(.device = GPU0), &size));
	assert_int_equal(size, 32 * MIB);
}

static void drop_during_a_capture_spoils_nothing_and_follows_it(void **state)
{
	struct rig rig = start(ONE_GPU, MIB);

	gpu_capture_begin(rig.stream);
	assert_ok(tensorfs_release(
		rig.fs,
		OPTIONS(.stream = rig.stream, .flags = TENSORFS_NO_WAIT | TENSORFS_ALL_STREAMS),
		&rig.view));
	assert_ok(tensorfs_trim(rig.fs, NULL, NULL));
	assert_int_equal(sys_metric(rig.node, GPU_USED), MIB);
	gpu_capture_end(rig.stream);
	assert_settles(rig.node, 0);
}

static void calls_on_other_streams_work_during_a_capture(void **state)
{
	struct rig rig = start(ONE_GPU, MIB);
	struct tensorfs_tensor large = gpu_bytes(GPU0, 40 * MIB);
	const struct tensorfs_options *options = OPTIONS(.stream = gpu_stream());

	gpu_fill(&large, 2);
	gpu_capture_begin(rig.stream);
	assert_status(tensorfs_put(rig.fs, "1", "x", &large, OPTIONS(.stream = rig.stream)),
		      -EBUSY);
	assert_contains(tensorfs_error(), "CUDA graph");
	assert_ok(tensorfs_put(rig.fs, "1", "x", &large, options));
	assert_key_pattern(rig.fs, "1", "x", 40 * MIB, 2);
	assert_ok(tensorfs_unlink(rig.fs, "1", "x"));
	assert_ok(tensorfs_release(
		rig.fs, OPTIONS(.stream = options->stream, .flags = TENSORFS_NO_WAIT), &rig.view));
	assert_ok(tensorfs_trim(rig.fs, NULL, NULL));
	gpu_capture_end(rig.stream);
	assert_settles(rig.node, 0);
}

static void consuming_get_that_cannot_have_its_stream_takes_nothing(void **state)
{
	struct rig rig = start(ONE_GPU, MIB);
	struct tensorfs_options options = { 50, .flags = TENSORFS_CONSUME, .stream = rig.stream };

	assert_ok(put_pattern(rig.fs, "1", "x", MIB, 2));
	gpu_capture_begin(rig.stream);
	assert_status(tensorfs_get(rig.fs, "1", "x", &options, &rig.own), -EBUSY);
	gpu_capture_end(rig.stream);
	gpu_block(rig.stream);
	assert_status(tensorfs_get(rig.fs, "1", "x", &options, &rig.own), -ETIMEDOUT);
	gpu_unblock();
	options.timeout_ms = 0;
	assert_ok(tensorfs_get(rig.fs, "1", "x", &options, &rig.own));
	assert_gpu_pattern(&rig.own, MIB, 2);
}

static int interrupt(void *context)
{
	return -EINTR;
}

static void wait_for_a_stuck_stream_can_be_cancelled(void **state)
{
	struct rig rig = start(ONE_GPU, MIB);

	gpu_block(rig.stream);
	assert_status(tensorfs_put(rig.fs, "1", "x", &rig.own,
				   OPTIONS(.stream = rig.stream, .poll = interrupt)),
		      -EINTR);
	gpu_unblock();
	release(rig.fs, &rig.view);
	assert_settles(rig.node, 0);
}

static void host_tensor_in_a_batch_waits_for_the_stream_of_the_others(void **state)
{
	gpu_require(2);
	struct rig rig = start(TWO_GPUS, MIB);
	uint8_t byte = 7;
	struct tensorfs_item items[] = {
		{ .key = "host", .tensor = { &byte, TENSORFS_HOST, .desc = rig.own.desc } },
		{ .key = "gpu", .tensor = rig.own },
	};

	items[0].tensor.desc.shape[0] = items[0].tensor.desc.size = 1;
	gpu_queue_fill(&rig.own, 2, rig.stream);
	assert_ok(tensorfs_run(rig.fs, TENSORFS_OP_PUT, "1", items, COUNT_OF(items),
			       OPTIONS(.device = GPU1, .stream = rig.stream)));
	assert_key_pattern(rig.fs, "1", "gpu", MIB, 2);
}

/* It copies another tensor than the item, which shows that the library did not. */
static int queue_whole(void *context, size_t item, const struct tensorfs_tensor *dense,
		       void *stream)
{
	gpu_queue_copy(dense, context, stream);
	return 1;
}

static void callers_kernel_takes_a_strided_copy_and_is_waited_for(void **state)
{
	struct rig rig = start(ONE_GPU, MIB);
	struct tensorfs_tensor strided = gpu_bytes(GPU0, 2 * MIB);

	strided.desc = rig.own.desc;
	strided.strides = (int64_t[]){ 2 };
	gpu_fill(&rig.own, 2);
	assert_ok(tensorfs_put(rig.fs, "1", "x", &strided,
			       OPTIONS(.kernel = queue_whole, .kernel_context = &rig.own)));
	assert_key_pattern(rig.fs, "1", "x", MIB, 2);
}

static void *finish_request(void *request)
{
	return tensorfs_wait(request) ? request : NULL;
}

static void per_thread_stream_is_that_of_the_thread_that_starts_the_call(void **state)
{
	struct rig rig = start(ONE_GPU, MIB);
	struct tensorfs_item item = { .key = "x", .tensor = rig.own };
	struct tensorfs_request *request;
	pthread_t other;
	void *failed;

	gpu_queue_fill(&rig.own, 2, PER_THREAD_STREAM);
	assert_ok(tensorfs_start(rig.fs, TENSORFS_OP_PUT, "1", &item, 1,
				 OPTIONS(.stream = PER_THREAD_STREAM, .flags = TENSORFS_COPY_LATER),
				 &request));
	assert_int_equal(pthread_create(&other, NULL, finish_request, request), 0);
	assert_int_equal(pthread_join(other, &failed), 0);
	assert_null(failed);
	tensorfs_request_free(request);
	assert_key_pattern(rig.fs, "1", "x", MIB, 2);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(dropped_view_waits_for_its_stream_in_the_background),
		cmocka_unit_test(dropped_view_can_wait_for_every_stream_in_the_background),
		cmocka_unit_test(driver_without_an_event_for_the_whole_gpu_still_keeps_it),
		cmocka_unit_test(no_call_waits_for_another_stream_or_for_the_whole_gpu),
		cmocka_unit_test(release_that_waits_for_every_stream_has_a_deadline),
		cmocka_unit_test(memory_whose_wait_fails_is_kept),
		cmocka_unit_test(full_pool_waits_for_what_its_caller_has_dropped),
		cmocka_unit_test(trim_gives_back_what_has_just_been_dropped),
		cmocka_unit_test(drop_during_a_capture_spoils_nothing_and_follows_it),
		cmocka_unit_test(calls_on_other_streams_work_during_a_capture),
		cmocka_unit_test(consuming_get_that_cannot_have_its_stream_takes_nothing),
		cmocka_unit_test(wait_for_a_stuck_stream_can_be_cancelled),
		cmocka_unit_test(host_tensor_in_a_batch_waits_for_the_stream_of_the_others),
		cmocka_unit_test(callers_kernel_takes_a_strided_copy_and_is_waited_for),
		cmocka_unit_test(per_thread_stream_is_that_of_the_thread_that_starts_the_call),
	};

	gpu_choose_driver(argv);
	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}

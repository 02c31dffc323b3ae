/* How many calls a strided copy takes, and whether its bytes pass through the host. */
#include <tensorfs/admin.h>

#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

#define COUNT "count calls"
#define BATCH "cuMemcpy3DBatchAsync"
#define NOT_SUPPORTED 801

enum {
	ROWS = 128,
	COLUMNS = 512,
	SIZE = ROWS * COLUMNS
};

/* A matrix of bytes within SIZE bytes. */
struct layout {
	uint64_t shape[2];
	int64_t offset, strides[2];
	bool has_pages; /* the rows are picked, in a jumbled order */
};

static const struct layout layouts[] = {
	{ { ROWS, COLUMNS / 2 }, 0, { COLUMNS, 2 } },		/* x[:, ::2] */
	{ { ROWS, COLUMNS / 8 }, 64, { COLUMNS, 1 } },		/* x[:, 64:128] */
	{ { COLUMNS, ROWS }, 0, { 1, COLUMNS } },		/* x.T */
	{ { ROWS, COLUMNS }, SIZE - COLUMNS, { -COLUMNS, 1 } }, /* x[::-1] */
	{ { ROWS, COLUMNS }, 0, { COLUMNS, 1 }, .has_pages = true },
};

static int64_t page_at(uint64_t row)
{
	return (int64_t)(row * 77 % ROWS);
}

static struct tensorfs_tensor laid_out(struct tensorfs_tensor whole, const struct layout *layout)
{
	int64_t *pages = scratch(ROWS * sizeof(*pages));
	struct tensorfs_blocks *blocks = scratch(sizeof(*blocks));

	for (uint64_t row = 0; row < ROWS; row++)
		pages[row] = page_at(row);
	*blocks = (struct tensorfs_blocks){ 0, pages, ROWS };
	assert_ok(tensorfs_describe(TENSORFS_UINT8, 2, layout->shape, &whole.desc));
	whole.data = (char *)whole.data + layout->offset;
	whole.strides = layout->strides;
	whole.blocks = layout->has_pages ? blocks : NULL;
	return whole;
}

/* The key has the layout's bytes of pattern 1, and `out` has them amid pattern 2. */
static void assert_copied(struct tensorfs *fs, const struct layout *layout,
			  const struct tensorfs_tensor *out)
{
	const char *source = pattern_make(SIZE, 1);
	char *expected = memcpy(scratch(SIZE), pattern_make(SIZE, 2), SIZE);
	struct tensorfs_tensor view = view_on(fs, "1", "x", TENSORFS_HOST);
	const char *dense = view.data;

	for (uint64_t row = 0; row < layout->shape[0]; row++) {
		for (int64_t column = 0; column < (int64_t)layout->shape[1]; column++) {
			int64_t at = layout->offset + column * layout->strides[1] +
				     (layout->has_pages ? page_at(row) : (int64_t)row) *
					     layout->strides[0];

			assert_int_equal(*dense++, expected[at] = source[at]);
		}
	}
	assert_memory_equal(gpu_read(out), expected, SIZE);
	release(fs, &view);
}

static uint64_t host_bytes_of(pid_t pid)
{
	return gpu_counted(pid, "pinned-bytes") + gpu_counted(pid, "pageable-bytes");
}

/* A put and a get of each, with the caller's memory on the first GPU. */
static void copy_each_layout(uint32_t pool, uint64_t most_calls)
{
	struct tensorfs *fs = client_connect(node_alone(pool == GPU1 ? TWO_GPUS : ONE_GPU));
	struct tensorfs_tensor in = gpu_bytes(GPU0, SIZE), out = gpu_bytes(GPU0, SIZE);

	gpu_fill(&in, 1);
	for (const struct layout *layout = layouts; layout < layouts + COUNT_OF(layouts);
	     layout++) {
		struct tensorfs_tensor from = laid_out(in, layout), to = laid_out(out, layout);

		gpu_fill(&out, 2);
		gpu_counts_reset();
		assert_ok(tensorfs_put(fs, "1", "x", &from, OPTIONS(.device = pool)));
		assert_ok(tensorfs_get(fs, "1", "x", OPTIONS(.device = pool), &to));
		if (gpu_is_double()) {
			assert_in_range(gpu_counted(getpid(), "copy-calls"), 2, most_calls);
			assert_true(pool == TENSORFS_HOST || !host_bytes_of(getpid()));
		}
		assert_copied(fs, layout, &out);
	}
}

static void any_layout_takes_one_call_within_a_gpu(void **state)
{
	gpu_require(1);
	copy_each_layout(GPU0, 2);
}

static void any_layout_takes_one_call_to_a_peer(void **state)
{
	gpu_require(2);
	copy_each_layout(GPU1, 2);
}

static void any_layout_takes_one_call_to_the_host(void **state)
{
	gpu_require(1);
	copy_each_layout(TENSORFS_HOST, 2);
}

static void gpus_that_are_not_peers_are_left_to_the_driver(void **state)
{
	gpu_require_double("have GPUs that are not peers");
	setenv("CUDA_DOUBLE_PEERS", "1", 1);
	copy_each_layout(GPU1, (uint64_t)2 * ROWS);
}

static void driver_without_batches_takes_a_call_for_each_box(void **state)
{
	gpu_require_double("lack a call");
	gpu_break(BATCH, NOT_SUPPORTED, 0);
	copy_each_layout(GPU0, 2 + (uint64_t)2 * ROWS);
}

static void many_tensors_take_one_call(void **state)
{
	gpu_require_double(COUNT);
	struct tensorfs *fs = client_connect(node_alone(ONE_GPU));
	struct tensorfs_item *items = items_make(100);

	for (unsigned i = 0; i < 100; i++) {
		items[i].tensor = gpu_bytes(GPU0, 1000);
		gpu_fill(&items[i].tensor, i);
	}
	gpu_counts_reset();
	assert_ok(tensorfs_run(fs, TENSORFS_OP_PUT, "1", items, 100, NULL));
	assert_int_equal(gpu_counted(getpid(), "copy-calls"), 1);
	for (unsigned i = 0; i < 100; i++)
		assert_key_pattern(fs, "1", items[i].key, 1000, i);
}

/* Allocations of one size tend to lie at equal distances, as the rows of a box do. */
static void no_copy_spans_the_tensors_of_a_stack(void **state)
{
	gpu_require(1);
	struct tensorfs *fs = client_connect(node_alone(ONE_GPU));
	struct tensorfs_tensor stack = { scratch(ROWS * sizeof(void *)), GPU0 };

	for (unsigned i = 0; i < ROWS; i++) {
		struct tensorfs_tensor layer = gpu_bytes(GPU0, 64);

		gpu_fill(&layer, i);
		((void **)stack.data)[i] = layer.data;
	}
	assert_ok(tensorfs_describe(TENSORFS_UINT8, SHAPE(ROWS, 64), &stack.desc));
	stack.desc.flags = TENSORFS_STACKED;
	for (uint32_t pool = TENSORFS_HOST; pool <= GPU0; pool++) {
		assert_ok(tensorfs_put(fs, "1", "x", &stack, OPTIONS(.device = pool)));
		const char *dense = view_on(fs, "1", "x", TENSORFS_HOST).data;

		for (unsigned i = 0; i < ROWS; i++)
			assert_pattern(dense + (size_t)i * 64, 64, i);
	}
}

static void nodes_slice_of_columns_never_touches_the_host(void **state)
{
	gpu_require_double(COUNT);
	struct node *node = node_alone(TWO_GPUS);
	struct tensorfs *fs = client_connect(node);
	const struct tensorfs_range every_other = { 0, INT64_MAX, 2, TENSORFS_SLICE };
	struct tensorfs_tensor part = { 0 };

	gpu_put_pattern(fs, "w", GPU0, SIZE, 1);
	for (uint32_t device = GPU0; device <= GPU1; device++) {
		gpu_counts_reset();
		assert_ok(tensorfs_view_part(fs, "1", "w",
					     &(struct tensorfs_index){ &every_other, 1 },
					     OPTIONS(.device = device), &part));
		assert_int_equal(gpu_counted(node->daemon->pid, "copy-calls"), 1);
		assert_int_equal(host_bytes_of(node->daemon->pid), 0);
		const char *got = gpu_read(&part), *whole = pattern_make(SIZE, 1);

		for (size_t i = 0; i < SIZE / 2; i++)
			assert_int_equal(got[i], whole[2 * i]);
		release(fs, &part);
	}
}

static void assert_only_pinned(pid_t pid, size_t size)
{
	assert_int_equal(gpu_counted(pid, "pageable-bytes"), 0);
	assert_int_equal(gpu_counted(pid, "pinned-bytes"), size);
}

static void host_segments_are_page_locked_once_and_the_program_can_still_copy_them(void **state)
{
	gpu_require_double(COUNT);
	struct node *node = node_alone(ONE_GPU);
	struct tensorfs *fs = client_connect(node);
	struct tensorfs_tensor own = gpu_bytes(GPU0, 40 * MIB);

	gpu_fill(&own, 1);
	gpu_counts_reset();
	assert_ok(tensorfs_put(fs, "1", "w", &own,
			       OPTIONS(.device = TENSORFS_HOST, .flags = TENSORFS_WAIT_FOR_ROOM)));
	assert_ok(tensorfs_get(fs, "1", "w",
			       OPTIONS(.device = TENSORFS_HOST, .flags = TENSORFS_WAIT_FOR_ROOM),
			       &own));
	struct tensorfs_tensor on_gpu = view_on(fs, "1", "w", GPU0);

	assert_only_pinned(getpid(), 80 * MIB);
	assert_only_pinned(node->daemon->pid, 40 * MIB);
	assert_int_equal(gpu_counted(getpid(), "cuMemHostRegister_v2"), 2);
	assert_gpu_pattern(&on_gpu, 40 * MIB, 1);

	/* One copy of the program's own, across both segments. */
	struct tensorfs_tensor view = view_on(fs, "1", "w", TENSORFS_HOST);

	gpu_fill(&own, 2);
	gpu_write(&own, view.data);
	assert_gpu_pattern(&own, 40 * MIB, 1);
	release(fs, &view);
	release(fs, &on_gpu);
	assert_ok(tensorfs_remove(fs, "1"));
	assert_settles(node, 0);
	assert_ok(tensorfs_trim(fs, NULL, NULL));
	assert_int_equal(gpu_counted(getpid(), "cuMemHostUnregister"), 2);
	assert_int_equal(gpu_counted(node->daemon->pid, "cuMemHostUnregister"), 2);
}

static void rows_that_cross_locked_segments_arrive(void **state)
{
	gpu_require(1);
	struct tensorfs *fs = client_connect(node_alone(ONE_GPU));
	struct tensorfs_tensor own = gpu_bytes(GPU0, 8 * MIB), rows = own;

	alloc_bytes(fs, 30 * MIB, TENSORFS_HOST);
	gpu_fill(&own, 1);
	assert_ok(tensorfs_describe(TENSORFS_UINT8, SHAPE(2048, 3001), &rows.desc));
	rows.strides = (int64_t[]){ 4096, 1 };
	assert_ok(tensorfs_put(fs, "1", "x", &rows, OPTIONS(.device = TENSORFS_HOST)));
	const char *dense = view_on(fs, "1", "x", TENSORFS_HOST).data;

	for (size_t row = 0; row < 2048; row++)
		check_pattern(PLACE("a row"), dense + row * 3001, 3001, 1, row * 4096);
}

static void memory_that_cannot_be_locked_is_copied_all_the_same(void **state)
{
	gpu_require_double("make a call fail");
	struct tensorfs *fs = client_connect(node_alone(ONE_GPU));

	gpu_break("cuMemHostRegister_v2", DRIVER_OUT_OF_MEMORY, 0);
	gpu_put_pattern(fs, "w", GPU0, 40 * MIB, 1);
	assert_key_pattern(fs, "1", "w", 40 * MIB, 1);
}

/* The large tensor has to slide down over itself, by much less than its size. */
static void compaction_moves_a_tensor_within_its_gpu(void **state)
{
	gpu_require_double(COUNT);
	struct node *node = node_alone("--gpus 0 --gpu-memory 64M");
	struct tensorfs *fs = client_connect(node);

	gpu_put_pattern(fs, "low", GPU0, 12 * MIB, 1);
	gpu_put_pattern(fs, "large", GPU0, 40 * MIB, 2);
	assert_ok(tensorfs_unlink(fs, "1", "low"));
	assert_settles(node, 40 * MIB);
	gpu_counts_reset();
	assert_ok(try_alloc(fs, 20 * MIB, OPTIONS(.device = GPU0)));
	assert_true(gpu_counted(node->daemon->pid, "copy-calls"));
	assert_int_equal(host_bytes_of(node->daemon->pid), 0);
	assert_key_pattern(fs, "1", "large", 40 * MIB, 2);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(any_layout_takes_one_call_within_a_gpu),
		cmocka_unit_test(any_layout_takes_one_call_to_a_peer),
		cmocka_unit_test(any_layout_takes_one_call_to_the_host),
		cmocka_unit_test(gpus_that_are_not_peers_are_left_to_the_driver),
		cmocka_unit_test(driver_without_batches_takes_a_call_for_each_box),
		cmocka_unit_test(many_tensors_take_one_call),
		cmocka_unit_test(no_copy_spans_the_tensors_of_a_stack),
		cmocka_unit_test(nodes_slice_of_columns_never_touches_the_host),
		cmocka_unit_test(
			host_segments_are_page_locked_once_and_the_program_can_still_copy_them),
		cmocka_unit_test(rows_that_cross_locked_segments_arrive),
		cmocka_unit_test(memory_that_cannot_be_locked_is_copied_all_the_same),
		cmocka_unit_test(compaction_moves_a_tensor_within_its_gpu),
	};

	gpu_choose_driver(argv);
	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}

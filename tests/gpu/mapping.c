/* What a GPU's segments cost to make and to map, and which GPUs can reach them. */
#include <tensorfs/admin.h>

#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

#define COUNT "count calls"
#define IMPORT "cuMemImportFromShareableHandle"

static struct node *start_on_gpu_of(size_t size)
{
	gpu_require_double(COUNT);
	setenv("CUDA_DOUBLE_MEMORY", format("%zu", size), 1);
	gpu_counts_reset();
	return node_alone("--gpus 0 --gpu-reserve 0");
}

static void tensor_of_16_gib_takes_32_segments_each_imported_once(void **state)
{
	struct node *node = start_on_gpu_of(80 * GIB);
	struct tensorfs *fs = client_connect(node);
	struct tensorfs_tensor tensor = alloc_bytes(fs, 16 * GIB, GPU0), across = tensor;
	uint64_t trimmed;

	assert_int_equal(gpu_counted(node->daemon->pid, "cuMemCreate"), 32);
	assert_int_equal(gpu_counted(node->daemon->pid, "cuMemSetAccess"), 32);
	assert_int_equal(gpu_counted(getpid(), IMPORT), 32);
	assert_int_equal(gpu_counted(getpid(), "cuMemSetAccess"), 2 * 32);
	across.data = (char *)tensor.data + 15 * GIB - 1000;
	across.desc = bytes_desc(MIB);
	gpu_fill(&across, 1);
	assert_gpu_pattern(&across, MIB, 1);
	release(fs, &tensor);
	assert_ok(tensorfs_trim(fs, NULL, &trimmed));
	assert_int_equal(trimmed, 16 * GIB);
	assert_int_equal(gpu_free_memory(), 80 * GIB);
}

static struct tensorfs_item *items_of_size(size_t count, size_t size)
{
	struct tensorfs_item *items = items_make(count);

	for (size_t i = 0; i < count; i++)
		items[i].tensor.desc = bytes_desc(size);
	return items;
}

static void batch_of_a_models_tensors_shares_large_segments(void **state)
{
	struct node *node = start_on_gpu_of(80 * GIB);

	assert_ok(tensorfs_run(client_connect(node), TENSORFS_OP_ALLOC, NULL,
			       items_of_size(820, 20 * MIB), 820, OPTIONS(.device = GPU0)));
	assert_in_range(gpu_counted(node->daemon->pid, "cuMemCreate"), 33, 36);
	assert_int_equal(sys_memory(node, "cuda:0", "MAPPED"), 16 * GIB + 32 * MIB);
}

static void small_tensor_takes_a_small_segment(void **state)
{
	struct node *node = start_on_gpu_of(80 * GIB);

	alloc_bytes(client_connect(node), MIB, GPU0);
	assert_int_equal(gpu_free_memory(), 80 * GIB - 32 * MIB);
}

static void batch_gets_what_fits_where_the_job_leaves_no_room_for_a_large_segment(void **state)
{
	struct tensorfs *fs = client_connect(start_on_gpu_of(GIB));
	struct tensorfs_item *items = items_of_size(16, 32 * MIB);
	size_t granted = 0;

	gpu_bytes(GPU0, GIB - 96 * MIB);
	assert_status(tensorfs_run(fs, TENSORFS_OP_ALLOC, NULL, items, 16, OPTIONS(.device = GPU0)),
		      -ENOSPC);
	for (size_t i = 0; i < 16; i++)
		granted += !items[i].status;
	assert_int_equal(granted, 3);
}

static void large_segment_stays_for_its_last_tensor_and_its_slots_are_used_again(void **state)
{
	struct node *node = start_on_gpu_of(GIB);
	struct tensorfs *fs = client_connect(node);
	struct tensorfs_item *items = items_of_size(4, 32 * MIB);

	assert_ok(tensorfs_run(fs, TENSORFS_OP_ALLOC, NULL, items, 4, OPTIONS(.device = GPU0)));
	gpu_fill(&items[3].tensor, 1);
	assert_ok(tensorfs_run(fs, TENSORFS_OP_RELEASE, NULL, items, 3, NULL));
	assert_ok(tensorfs_trim(fs, NULL, NULL));
	assert_gpu_pattern(&items[3].tensor, 32 * MIB, 1);
	release(fs, &items[3].tensor);
	assert_ok(tensorfs_trim(fs, NULL, NULL));
	assert_int_equal(gpu_free_memory(), GIB);
	for (unsigned i = 0; i < 3; i++) {
		gpu_put_pattern(fs, format("w%u", i), GPU0, 40 * MIB, i);
		assert_key_pattern(fs, "1", format("w%u", i), 40 * MIB, i);
	}
}

static void kernel_on_a_peer_reaches_what_is_mapped_before_it_has_a_context(void **state)
{
	gpu_require_double("stand in for a kernel");
	struct tensorfs *fs = client_connect(node_alone("--gpus 1 --gpu-memory 256M"));

	gpu_put_pattern(fs, "w", GPU1, MIB, 1);
	struct tensorfs_tensor view = view_on(fs, "1", "w", GPU1),
			       fresh = alloc_bytes(fs, MIB, GPU1);

	gpu_kernel_copy(GPU0, &fresh, &view);
	assert_gpu_pattern(&fresh, MIB, 1);
}

static void gpu_whose_peers_cannot_be_granted_still_works(void **state)
{
	gpu_require_double("make a call fail");
	struct tensorfs *fs = client_connect(node_alone(TWO_GPUS));
	struct tensorfs_tensor own = gpu_bytes(GPU0, MIB);

	gpu_fill(&own, 1);
	write_text(outside("fail.cuMemSetAccess"),
		   format("%d 0 %d 1\n", DRIVER_UNKNOWN_ERROR, getpid()));
	assert_ok(tensorfs_put(fs, "1", "w", &own, OPTIONS(.device = GPU1)));
	assert_key_pattern(fs, "1", "w", MIB, 1);
}

static void peer_copies_grant_nothing_again(void **state)
{
	gpu_require_double(COUNT);
	struct node *node = node_alone(TWO_GPUS);
	struct tensorfs *fs = client_connect(node);

	gpu_counts_reset();
	for (unsigned i = 0; i < 4; i++) {
		gpu_put_pattern(fs, "w", GPU0, MIB, i);
		struct tensorfs_tensor view = view_on(fs, "1", "w", GPU1);

		assert_gpu_pattern(&view, MIB, i);
		release(fs, &view);
	}
	assert_int_equal(gpu_counted(node->daemon->pid, "cuMemSetAccess"), 2);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(tensor_of_16_gib_takes_32_segments_each_imported_once),
		cmocka_unit_test(batch_of_a_models_tensors_shares_large_segments),
		cmocka_unit_test(small_tensor_takes_a_small_segment),
		cmocka_unit_test(
			batch_gets_what_fits_where_the_job_leaves_no_room_for_a_large_segment),
		cmocka_unit_test(
			large_segment_stays_for_its_last_tensor_and_its_slots_are_used_again),
		cmocka_unit_test(kernel_on_a_peer_reaches_what_is_mapped_before_it_has_a_context),
		cmocka_unit_test(gpu_whose_peers_cannot_be_granted_still_works),
		cmocka_unit_test(peer_copies_grant_nothing_again),
	};

	gpu_choose_driver(argv);
	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}

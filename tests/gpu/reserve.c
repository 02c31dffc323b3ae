/* What a GPU pool leaves to the job: its reserve, and what a trim gives back. */
#include <tensorfs/admin.h>

#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

#define SEGMENT (32 * MIB)

static void use_gpu_of_128_mib(void)
{
	gpu_require_double("setting the size of a GPU");
	must(setenv("CUDA_DOUBLE_MEMORY", format("%zu", 4 * SEGMENT), 1));
}

static void assert_pool_stops_at(const char *flags, size_t size)
{
	struct node *node = node_alone(flags);
	struct tensorfs *fs = client_connect(node);

	assert_status(try_alloc(fs, size + 1, OPTIONS(.device = GPU0)), -ENOSPC);
	assert_contains(tensorfs_error(), "--gpu-reserve");
	assert_ok(try_alloc(fs, size, OPTIONS(.device = GPU0)));
	client_disconnect(fs);
	node_stop(node);
}

static void pool_leaves_the_reserve_free(void **state)
{
	use_gpu_of_128_mib();
	assert_pool_stops_at("--gpus 0", 3 * SEGMENT);
	assert_pool_stops_at("--gpus 0 --gpu-reserve 64M", 2 * SEGMENT);
	assert_ok(try_alloc(client_connect(node_alone("--gpus 0 --gpu-reserve 0")), 4 * SEGMENT,
			    OPTIONS(.device = GPU0)));
}

static void reserve_of_the_whole_gpu_is_refused(void **state)
{
	use_gpu_of_128_mib();
	assert_contains(node_refusal(node_create(NULL, "--gpus 0 --gpu-reserve 128M"), 1),
			"--gpu-reserve 128 MiB leaves nothing of GPU 0");
}

static void spare_copies_give_way_to_the_reserve(void **state)
{
	use_gpu_of_128_mib();
	struct node *a = node_lead("");
	struct tensorfs *fs = client_connect(node_join(a, "--gpus 0 --gpu-reserve 96M"));

	for (unsigned i = 0; i < 2; i++) {
		write_pattern(at(a, "1/%u", i), 20 * MIB, i);
		struct tensorfs_tensor view = view_on(fs, "1", format("%u", i), GPU0);

		assert_gpu_pattern(&view, 20 * MIB, i);
		release(fs, &view);
	}
}

static void trim_of_one_device_leaves_the_others_warm(void **state)
{
	gpu_require(1);
	struct node *a = node_alone(ONE_GPU);
	struct tensorfs *fs = client_connect(a);
	uint64_t size;

	assert_ok(try_alloc(fs, SEGMENT, OPTIONS(.device = TENSORFS_HOST)));
	assert_ok(try_alloc(fs, 2 * SEGMENT, OPTIONS(.device = GPU0)));
	assert_ok(tensorfs_trim(fs, OPTIONS(.device = GPU0), &size));
	assert_int_equal(size, 2 * SEGMENT);
	assert_int_equal(sys_memory(a, "cuda:0", "MAPPED"), 0);
	assert_int_equal(sys_memory(a, "host", "MAPPED"), SEGMENT);
	assert_ok(try_alloc(fs, SEGMENT, OPTIONS(.device = GPU0)));
	assert_ok(tensorfs_trim(fs, NULL, &size));
	assert_int_equal(size, 2 * SEGMENT);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(pool_leaves_the_reserve_free),
		cmocka_unit_test(reserve_of_the_whole_gpu_is_refused),
		cmocka_unit_test(spare_copies_give_way_to_the_reserve),
		cmocka_unit_test(trim_of_one_device_leaves_the_others_warm),
	};

	gpu_choose_driver(argv);
	return cases_run(cases, COUNT_OF(cases), 0);
}

/* The library declares NCCL's ABI for itself. Here that meets NVIDIA's header. */
#include <nccl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include "client/group/nccl_abi.h"

#include <cmocka.h>

#define assert_same_field(field)                                                                   \
	(assert_int_equal(offsetof(struct tfs_nccl_config, field), offsetof(ncclConfig_t, field)), \
	 assert_int_equal(sizeof((struct tfs_nccl_config){ 0 }.field),                             \
			  sizeof((ncclConfig_t){ 0 }.field)))
#define assert_takes(function, ...) \
	assert_true(__builtin_types_compatible_p(__typeof__(function), ncclResult_t(__VA_ARGS__)))

static void numbers_agree(void **state)
{
	assert_int_equal(ncclSuccess, 0);
	assert_int_equal(ncclInProgress, TFS_NCCL_IN_PROGRESS);
	assert_int_equal(ncclInt8, TFS_NCCL_INT8);
	assert_int_equal(ncclUint8, TFS_NCCL_UINT8);
	assert_int_equal(ncclInt32, TFS_NCCL_INT32);
	assert_int_equal(ncclUint32, TFS_NCCL_UINT32);
	assert_int_equal(ncclInt64, TFS_NCCL_INT64);
	assert_int_equal(ncclUint64, TFS_NCCL_UINT64);
	assert_int_equal(ncclFloat16, TFS_NCCL_FLOAT16);
	assert_int_equal(ncclFloat32, TFS_NCCL_FLOAT32);
	assert_int_equal(ncclFloat64, TFS_NCCL_FLOAT64);
	assert_int_equal(ncclBfloat16, TFS_NCCL_BFLOAT16);
	assert_int_equal(ncclSum, TFS_NCCL_SUM);
	assert_int_equal(ncclMin, TFS_NCCL_MIN);
	assert_int_equal(ncclMax, TFS_NCCL_MAX);
}

static void structures_agree(void **state)
{
	const ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	assert_int_equal(sizeof(ncclUniqueId), sizeof(struct tfs_nccl_id));
	assert_int_equal(config.magic, TFS_NCCL_CONFIG_MAGIC);
	assert_int_equal(NCCL_VERSION(2, 14, 0), TFS_NCCL_CONFIG_VERSION);
	assert_same_field(size);
	assert_same_field(magic);
	assert_same_field(version);
	assert_same_field(blocking);
}

/* The library passes each enumeration as an int, and each handle as a plain pointer. */
static void functions_take_what_the_library_passes(void **state)
{
	assert_int_equal(sizeof(ncclResult_t), sizeof(int));
	assert_int_equal(sizeof(ncclDataType_t), sizeof(int));
	assert_int_equal(sizeof(ncclRedOp_t), sizeof(int));
	assert_takes(ncclGetUniqueId, ncclUniqueId *);
	assert_takes(ncclCommInitRankConfig, ncclComm_t *, int, ncclUniqueId, int, ncclConfig_t *);
	assert_takes(ncclCommGetAsyncError, ncclComm_t, ncclResult_t *);
	assert_takes(ncclCommAbort, ncclComm_t);
	assert_takes(ncclBroadcast, const void *, void *, size_t, ncclDataType_t, int, ncclComm_t,
		     cudaStream_t);
	assert_takes(ncclAllGather, const void *, void *, size_t, ncclDataType_t, ncclComm_t,
		     cudaStream_t);
	assert_takes(ncclAllReduce, const void *, void *, size_t, ncclDataType_t, ncclRedOp_t,
		     ncclComm_t, cudaStream_t);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers_agree),
		cmocka_unit_test(structures_agree),
		cmocka_unit_test(functions_take_what_the_library_passes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

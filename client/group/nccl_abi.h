/* As much of NCCL's ABI as collectives need, so that the library builds without its header. */
#ifndef TFS_CLIENT_GROUP_NCCL_ABI_H
#define TFS_CLIENT_GROUP_NCCL_ABI_H

#include <stddef.h>

#define TFS_NCCL_IN_PROGRESS 7
#define TFS_NCCL_CONFIG_MAGIC 0xcafebeef
#define TFS_NCCL_CONFIG_VERSION 21400 /* the first that does not block */

enum tfs_nccl_type {
	TFS_NCCL_INT8,
	TFS_NCCL_UINT8,
	TFS_NCCL_INT32,
	TFS_NCCL_UINT32,
	TFS_NCCL_INT64,
	TFS_NCCL_UINT64,
	TFS_NCCL_FLOAT16,
	TFS_NCCL_FLOAT32,
	TFS_NCCL_FLOAT64,
	TFS_NCCL_BFLOAT16,
};

enum tfs_nccl_op {
	TFS_NCCL_SUM = 0,
	TFS_NCCL_MAX = 2,
	TFS_NCCL_MIN = 3,
};

struct tfs_nccl_id {
	char bytes[128];
};

/* NCCL gives the fields that later versions have added their defaults. */
struct tfs_nccl_config {
	size_t size;
	unsigned magic, version;
	int blocking;
};

#endif

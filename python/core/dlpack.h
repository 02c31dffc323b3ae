/* DLPack's ABI, version 1, and how its dtypes and the buffer protocol's correspond to ours. */
#ifndef TFS_PYTHON_CORE_DLPACK_H
#define TFS_PYTHON_CORE_DLPACK_H

#include <stdbool.h>
#include <stdint.h>

#define TFS_DL_LEGACY_NAME "dltensor"
#define TFS_DL_VERSIONED_NAME "dltensor_versioned"

enum {
	TFS_DL_MAJOR = 1,
	TFS_DL_MINOR = 1, /* the first with the 8-bit floats */

	TFS_DL_CPU = 1,
	TFS_DL_CUDA = 2,
	TFS_DL_CUDA_HOST = 3,

	TFS_DL_READ_ONLY = 1,
	TFS_DL_IS_COPIED = 2,
};

struct tfs_dl_type {
	uint8_t code, bits;
	uint16_t lanes;
};

struct tfs_dl_tensor {
	void *data;
	int32_t device_type, device_id;
	int32_t rank;
	struct tfs_dl_type type;
	int64_t *shape, *strides; /* in elements */
	uint64_t byte_offset;
};

struct tfs_dl_legacy {
	struct tfs_dl_tensor tensor;
	void *context;
	void (*deleter)(struct tfs_dl_legacy *self);
};

struct tfs_dl_versioned {
	uint32_t major, minor;
	void *context;
	void (*deleter)(struct tfs_dl_versioned *self);
	uint64_t flags;
	struct tfs_dl_tensor tensor;
};

struct tfs_dl_type tfs_dl_type_of(uint32_t dtype);
bool tfs_dl_dtype_of(struct tfs_dl_type type, uint32_t *dtype);

/* The same for the buffer protocol's formats, in native order. NULL if it has none. */
const char *tfs_format_of(uint32_t dtype);
bool tfs_format_dtype_of(const char *format, uint64_t item_size, uint32_t *dtype);

#endif

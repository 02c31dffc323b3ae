/* What a file is, going by its first bytes and not by its name. */
#ifndef TFS_TENSOR_FORMATS_KIND_H
#define TFS_TENSOR_FORMATS_KIND_H

#include "common/buf.h"
#include "common/why.h"

enum tfs_kind {
	TFS_KIND_NPY,
	TFS_KIND_SAFETENSORS,
	TFS_KIND_INDEX, /* of shards */
};

/* Anything else is -EINVAL, and `why` says what it looks like and how to convert it. */
int tfs_kind_of(struct tfs_bytes start, enum tfs_kind *kind, struct tfs_why *why);

#endif

/* A model that is split over several files, as Transformers saves it. Nothing here does I/O. */
#ifndef TFS_TENSOR_FORMATS_SHARDS_H
#define TFS_TENSOR_FORMATS_SHARDS_H

#include <jansson.h>

#include "common/buf.h"
#include "common/why.h"

#define TFS_INDEX_SUFFIX ".safetensors.index.json"
#define TFS_INDEX_MAX (256 * TFS_MIB)

/* Editors on Windows put this before UTF-8. */
#define TFS_BYTE_ORDER_MARK "\xef\xbb\xbf"

/*
 * Gives the index inside out: an object with, for each shard, the array of its tensors' names.
 * No shard's path leads out of the index's folder.
 */
int tfs_shards_parse(struct tfs_bytes index, json_t **shards, struct tfs_why *why);

/* The 3 of "model-00001-of-00003.safetensors", or 0 for another kind of name. */
uint64_t tfs_shards_promised(const char *file_name);

#endif

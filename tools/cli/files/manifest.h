/* What a load will publish: every tensor of its files, checked before any data is read. */
#ifndef TFS_TOOLS_CLI_FILES_MANIFEST_H
#define TFS_TOOLS_CLI_FILES_MANIFEST_H

#include "common/table.h"
#include "tensor/formats/npy.h"
#include "tools/cli/files/input.h"

struct tfs_file_tensor {
	struct tfs_slot slot;
	const struct tfs_input *input;
	struct tfs_npy layout; /* which describes a safetensors entry just as well */
	char key[];
};

/* Zeroed but for the first two fields, it is empty. */
struct tfs_manifest {
	const char *folder;	   /* what the keys go under, or an empty text */
	const uint32_t *raw_dtype; /* of the .npy files that do not say, or NULL */
	struct tfs_table tensors;  /* by key, in the order of the files' bytes */
	struct tfs_input *inputs;
	uint64_t size;
};

/* `path` is a safetensors or .npy file, an index of shards, or a folder with any of them. */
int tfs_manifest_add(struct tfs_manifest *manifest, const char *path, struct tfs_why *why);
void tfs_manifest_finish(struct tfs_manifest *manifest);

#endif

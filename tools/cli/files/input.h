/* A file that is being loaded. It stays open, so that its header and its data belong together. */
#ifndef TFS_TOOLS_CLI_FILES_INPUT_H
#define TFS_TOOLS_CLI_FILES_INPUT_H

#include "common/buf.h"
#include "common/why.h"

struct tfs_input {
	struct tfs_input *next;
	int fd;
	uint64_t size;
	char path[];
};

/* These give the cause alone, for the caller to put after the path. */
int tfs_input_open(const char *path, struct tfs_input **input, struct tfs_why *why);
int tfs_input_read(const struct tfs_input *input, uint64_t offset, size_t size, void *out,
		   struct tfs_why *why);

/* Reads on until `start` has the first `size` bytes, or all of a shorter file. */
int tfs_input_read_start(const struct tfs_input *input, size_t size, struct tfs_buf *start,
			 struct tfs_why *why);

void tfs_input_close(struct tfs_input *input);

#endif

/* Which of a folder's files make up the model in it. */
#ifndef TFS_TOOLS_CLI_FILES_FOLDER_H
#define TFS_TOOLS_CLI_FILES_FOLDER_H

#include "common/why.h"

typedef int tfs_file_visitor(void *context, const char *path, struct tfs_why *why);

/* Visits its index of shards, or else its .safetensors and .npy files, until one visit fails. */
int tfs_folder_visit(const char *path, tfs_file_visitor *visit, void *context, struct tfs_why *why);

#endif

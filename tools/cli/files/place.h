/* A path, as the mount, step and key that the library wants. */
#ifndef TFS_TOOLS_CLI_FILES_PLACE_H
#define TFS_TOOLS_CLI_FILES_PLACE_H

#include <limits.h>

#include <tensorfs/tensorfs.h>

#include "tensor/key.h"

enum tfs_depth {
	TFS_AT_ROOT,
	TFS_AT_STEP,
	TFS_AT_KEY, /* or at a folder of keys */
};

struct tfs_place {
	char mount[PATH_MAX];
	char step[TENSORFS_STEP_MAX + 1]; /* empty at the root */
	char key[TFS_KEY_MAX + 1];	  /* empty at a step */
};

/* Neither the step nor the key need exist. A path above `least` is -EINVAL. */
int tfs_place_find(const char *path, enum tfs_depth least, struct tfs_place *place,
		   struct tfs_why *why);

/* A path for any key of the place's step, which the caller frees. */
char *tfs_place_path(const struct tfs_place *place, const char *key);

int tfs_place_connect(const struct tfs_place *place, struct tensorfs **fs, struct tfs_why *why);

/* Passes on what a call of the library returned, with its sentence. */
int tfs_library_result(int err, struct tfs_why *why);

#endif

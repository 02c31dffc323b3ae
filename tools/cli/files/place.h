/* A path, as the node, step and key that the library wants. */
#ifndef TFS_TOOLS_CLI_FILES_PLACE_H
#define TFS_TOOLS_CLI_FILES_PLACE_H

#include "tensor/key.h"
#include "tools/cli/target.h"

enum tfs_depth {
	TFS_AT_ROOT,
	TFS_AT_STEP,
	TFS_AT_KEY, /* or at a folder of keys */
};

struct tfs_place {
	char root[PATH_MAX]; /* a mount or a socket */
	bool is_socket;
	char step[TENSORFS_STEP_MAX + 1]; /* empty at the root */
	char key[TFS_KEY_MAX + 1];	  /* empty at a step */
};

/* Neither the step nor the key need exist. A path above `least` is -EINVAL. */
int tfs_place_find(const char *path, enum tfs_depth least, struct tfs_place *place,
		   struct tfs_why *why);

int tfs_place_connect(const struct tfs_place *place, struct tensorfs **fs, struct tfs_why *why);

#endif

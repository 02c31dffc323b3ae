/* A store in a temporary folder of its own. */
#ifndef TFS_TESTS_UNIT_FOLDER_H
#define TFS_TESTS_UNIT_FOLDER_H

#include <limits.h>

#include "kvstore/store.h"
#include "tests/unit/unit.h"

struct folder {
	char path[PATH_MAX];
	struct tfs_loop *loop;
	struct tfs_events events;
	struct tfs_store *store;
	struct tfs_why why;
};

struct folder *folder_create(void);
void folder_destroy(struct folder *folder);
void folder_close(struct folder *folder);
int folder_reopen(struct folder *folder);

#endif

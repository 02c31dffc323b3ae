/* Which names are most like one that somebody may have misspelled. Pure. */
#ifndef TFS_FS_OBSERVE_NEAREST_H
#define TFS_FS_OBSERVE_NEAREST_H

#include "common/util.h"

#define TFS_NEAREST_KEPT 3

struct tfs_near_name {
	const char *name; /* borrowed */
	size_t distance;  /* bytes to add, remove or change, ignoring case */
};

/* Set the first two members. */
struct tfs_nearest {
	const char *wanted;
	int64_t effort; /* about how many more bytes may be compared */
	size_t count;
	struct tfs_near_name names[TFS_NEAREST_KEPT]; /* nearest first */
};

/* Keeps the name if it is near enough to be a slip. False once the effort is spent. */
bool tfs_nearest_offer(struct tfs_nearest *nearest, const char *name);

#endif

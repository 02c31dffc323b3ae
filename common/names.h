/* A list for a sentence, which stays short: "a, b, c and 40 more". */
#ifndef TFS_COMMON_NAMES_H
#define TFS_COMMON_NAMES_H

#include "common/util.h"

/* Zeroed, it is empty. */
struct tfs_names {
	size_t count, shown, length;
	char text[768];
};

void tfs_names_add(struct tfs_names *names, const char *name);
const char *tfs_names_text(struct tfs_names *names);

#endif

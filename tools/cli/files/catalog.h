/* The tensors that a path stands for: one, those under a folder, or all of a step's. */
#ifndef TFS_TOOLS_CLI_FILES_CATALOG_H
#define TFS_TOOLS_CLI_FILES_CATALOG_H

#include "tools/cli/files/place.h"

struct tfs_catalog {
	struct tensorfs_item *items; /* described, and in natural order: 2 before 10 */
	size_t count;
	char **names; /* what their keys point into, unless the place itself is the key */
};

/* `place` is in a step, and must outlive the catalog. Finding nothing is no error. */
int tfs_catalog_init(struct tfs_catalog *catalog, struct tensorfs *fs,
		     const struct tfs_place *place, struct tfs_why *why);
void tfs_catalog_finish(struct tfs_catalog *catalog);

/* As tensorfs_list(), but in natural order. */
int tfs_list_naturally(struct tensorfs *fs, const char *step, char ***names, size_t *count,
		       struct tfs_why *why);

#endif

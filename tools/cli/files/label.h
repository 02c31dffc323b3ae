/* What is known of a key without moving it: the part that ls and show have in common. */
#ifndef TFS_TOOLS_CLI_FILES_LABEL_H
#define TFS_TOOLS_CLI_FILES_LABEL_H

#include <jansson.h>

#include "common/text.h"
#include "tools/cli/files/place.h"

struct tfs_label {
	const char *step, *key;
	const struct tensorfs_desc *desc;
	struct tfs_word device; /* where it was published */
	char *holders;		/* NULL if the node cannot say */
};

/* One for each item, which TENSORFS_OP_STAT has described. The step and items must outlive them. */
struct tfs_label *tfs_labels_create(struct tensorfs *fs, const char *step,
				    const struct tensorfs_item *items, size_t count);
void tfs_labels_destroy(struct tfs_label *labels, size_t count);

json_t *tfs_label_json(const struct tfs_label *label);

#endif

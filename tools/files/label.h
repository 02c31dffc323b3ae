/* What is known of a key without moving it: the part that ls and show have in common. */
#ifndef TFS_TOOLS_FILES_LABEL_H
#define TFS_TOOLS_FILES_LABEL_H

#include <jansson.h>

#include "tools/files/place.h"

struct tfs_label {
	const char *step, *key;
	const struct tensorfs_desc *desc;
	char *device, *holders; /* NULL if the mount cannot say */
};

/* The step, key and desc must outlive the label. */
void tfs_label_init(struct tfs_label *label, const struct tfs_place *step, const char *key,
		    const struct tensorfs_desc *desc);
void tfs_label_finish(struct tfs_label *label);

json_t *tfs_label_json(const struct tfs_label *label);

#endif

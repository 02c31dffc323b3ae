/* A step's settings, by name and as text. */
#ifndef TFS_FS_STORE_SETTINGS_H
#define TFS_FS_STORE_SETTINGS_H

#include "fs/store/store.h"

extern const char *const tfs_setting_names[TFS_SETTINGS];

/* TFS_SETTINGS if there is none of that name. */
enum tfs_setting tfs_setting_find(const char *name);
int tfs_setting_parse(enum tfs_setting setting, const char *text, uint64_t *value,
		      struct tfs_why *why);

/* What is in force: the step's own value, or else the node's. */
void tfs_setting_print(const struct tfs_store *store, const char *step, enum tfs_setting setting,
		       struct tfs_buf *out);

#endif

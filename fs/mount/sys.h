/* The files of .sys. Programs read them, so columns are only ever added, and at the end. */
#ifndef TFS_FS_MOUNT_SYS_H
#define TFS_FS_MOUNT_SYS_H

#include "common/text.h"
#include "fs/mount/state.h"

struct tfs_sys_file {
	const char *name;
	void (*print)(struct tfs_mount *mount, struct tfs_buf *out);
};

extern const struct tfs_sys_file tfs_sys_files[]; /* ends with a NULL name */

const struct tfs_sys_file *tfs_sys_find(const char *name);

/* "host" or "cuda:N" */
struct tfs_word tfs_sys_space(uint32_t space);
void tfs_metrics_print(struct tfs_mount *mount, struct tfs_buf *out);

#endif

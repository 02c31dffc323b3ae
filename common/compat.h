/* What later releases of glibc offer, and 2.28 does not. Any thread. */
#ifndef TFS_COMMON_COMPAT_H
#define TFS_COMMON_COMPAT_H

/* As strerrorname_np(): "ENOENT" for ENOENT, and NULL for a number that is no errno. */
const char *tfs_errno_name(int number);

/* As closefrom(). It allocates, so a child of a process with threads must not call it. */
void tfs_close_from(int first);

#endif

/*
 * Looking at a node and stopping it, as the `tensorfs` command does. None of it needs a mount.
 *
 * Results are as in <tensorfs/tensorfs.h>. Text that a call gives is the caller's to free(), and is
 * NULL after an error. Of the options, only `timeout_ms` and `poll` matter.
 */
#ifndef TENSORFS_ADMIN_H
#define TENSORFS_ADMIN_H

#include <tensorfs/tensorfs.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* What a NULL path means: $TENSORFS_MOUNT, or else $TENSORFS_SOCKET, or else /tensorfs. */
const char *tensorfs_default_path(void);

/* What the file .sys/<name> holds. With NULL, the names that there are, one to a line. */
int tensorfs_sys(struct tensorfs *fs, const char *name, const struct tensorfs_options *options,
		 char **text);

/* Puts a question to every node, as .sys/inquiry does. */
int tensorfs_inquire(struct tensorfs *fs, const char *question,
		     const struct tensorfs_options *options, char **answers);

/* The names of the nodes that have a key's value, with commas. -ENOENT if it is absent. */
int tensorfs_holders(struct tensorfs *fs, const char *step, const char *key,
		     const struct tensorfs_options *options, char **names);

/*
 * Has the node hand its tensors over and stop. It stays, with an error, if some would be lost,
 * unless `flags` has TENSORFS_STOP_FORCE. `summary`, which may be NULL, says what became of them.
 * The daemon exits shortly after this returns. Only root and the node's owner may.
 */
int tensorfs_stop(struct tensorfs *fs, uint32_t flags, const struct tensorfs_options *options,
		  char **summary);

/* Asks that an unreachable member be given up for good. Only root and the node's owner may. */
int tensorfs_forget(struct tensorfs *fs, const char *node, const struct tensorfs_options *options);

/*
 * Gives back the node's pool memory that nothing uses, spare copies included: that of the options'
 * `device`, or by default of every pool. It returns once the node and this connection have unmapped
 * it. `size`, which may be NULL, gets the number of bytes.
 */
int tensorfs_trim(struct tensorfs *fs, const struct tensorfs_options *options, uint64_t *size);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif

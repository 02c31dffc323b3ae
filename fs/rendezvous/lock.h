/* Advisory locks on ranges of a key, and the set of them that one owner holds. */
#ifndef TFS_FS_RENDEZVOUS_LOCK_H
#define TFS_FS_RENDEZVOUS_LOCK_H

#include "common/buf.h"

/* For one owner on one key. */
#define TFS_LOCKS_MAX 4096

/* No file has these offsets, so locks on them meet neither each other nor a range of bytes. */
#define TFS_OFFSET_OF_FLOCK UINT64_MAX
#define TFS_OFFSET_OF_COMMIT (UINT64_MAX - 2)
#define TFS_OFFSET_OF_RENAME (UINT64_MAX - 4)

#define TFS_LOCKS_LOST "its lock was lost, since this node was cut off or the step was removed"

enum tfs_lock_mode {
	TFS_UNLOCKED,
	TFS_LOCK_SHARED,
	TFS_LOCK_EXCLUSIVE,
	TFS_LOCK_MODES,
};

struct tfs_lock {
	uint64_t first, last;
	enum tfs_lock_mode mode;
	int32_t pid; /* to show */
};

static inline struct tfs_lock tfs_lock_at(uint64_t offset, enum tfs_lock_mode mode)
{
	return (struct tfs_lock){ offset, offset, mode };
}

void tfs_lock_encode(const struct tfs_lock *lock, struct tfs_buf *buf);
bool tfs_lock_decode(struct tfs_bytes bytes, struct tfs_lock *lock);

/* Zeroed, it is empty. No two of its locks overlap. */
struct tfs_locks {
	struct tfs_lock *all;
	size_t count;
};

/* Gives that range that mode, as fcntl() does: locks are split, trimmed and joined as needed. */
void tfs_locks_apply(struct tfs_locks *locks, struct tfs_lock change);
void tfs_locks_finish(struct tfs_locks *locks);

/* One of these that keeps another owner from having `wanted`, or NULL. */
const struct tfs_lock *tfs_locks_find_conflict(const struct tfs_locks *locks,
					       const struct tfs_lock *wanted);

#endif

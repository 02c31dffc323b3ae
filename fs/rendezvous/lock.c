#include "fs/rendezvous/lock.h"

#include "common/alloc.h"

void tfs_lock_encode(const struct tfs_lock *lock, struct tfs_buf *buf)
{
	tfs_put_u64(buf, lock->first);
	tfs_put_u64(buf, lock->last);
	tfs_put_u8(buf, (uint8_t)lock->mode);
	tfs_put_u32(buf, (uint32_t)lock->pid);
}

bool tfs_lock_decode(struct tfs_bytes bytes, struct tfs_lock *lock)
{
	struct tfs_reader reader = tfs_reader_of(bytes);

	lock->first = tfs_get_u64(&reader);
	lock->last = tfs_get_u64(&reader);
	lock->mode = tfs_get_u8(&reader);
	lock->pid = (int32_t)tfs_get_u32(&reader);
	return !reader.failed && lock->first <= lock->last && lock->mode < TFS_LOCK_MODES;
}

static bool overlap(const struct tfs_lock *a, const struct tfs_lock *b)
{
	return a->first <= b->last && b->first <= a->last;
}

static bool touch(const struct tfs_lock *a, const struct tfs_lock *b)
{
	return overlap(a, b) || tfs_max(a->first, b->first) - tfs_min(a->last, b->last) == 1;
}

void tfs_locks_apply(struct tfs_locks *locks, struct tfs_lock change)
{
	/* At most one is split in two, and the change itself is added. */
	struct tfs_lock *kept = tfs_alloc((locks->count + 2) * sizeof(*kept)), joined = change;
	size_t count = 0;

	for (size_t i = 0; i < locks->count; i++) {
		struct tfs_lock old = locks->all[i];

		if (old.mode == change.mode && touch(&old, &change)) {
			joined.first = tfs_min(joined.first, old.first);
			joined.last = tfs_max(joined.last, old.last);
			continue;
		}
		if (old.first < change.first)
			kept[count++] =
				(struct tfs_lock){ old.first, tfs_min(old.last, change.first - 1),
						   old.mode, old.pid };
		if (old.last > change.last)
			kept[count++] = (struct tfs_lock){ tfs_max(old.first, change.last + 1),
							   old.last, old.mode, old.pid };
	}
	if (change.mode)
		kept[count++] = joined;
	free(locks->all);
	*locks = (struct tfs_locks){ kept, count };
}

void tfs_locks_finish(struct tfs_locks *locks)
{
	free(locks->all);
	*locks = (struct tfs_locks){ 0 };
}

const struct tfs_lock *tfs_locks_find_conflict(const struct tfs_locks *locks,
					       const struct tfs_lock *wanted)
{
	for (size_t i = 0; wanted->mode && i < locks->count; i++)
		if (overlap(&locks->all[i], wanted) && (wanted->mode == TFS_LOCK_EXCLUSIVE ||
							locks->all[i].mode == TFS_LOCK_EXCLUSIVE))
			return &locks->all[i];
	return NULL;
}

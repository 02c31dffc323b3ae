/* A program that drops its views one by one, as a garbage collector does, pays no round trips. */
#include <string.h>

#include "client/connection.h"

/* So that what is held back is never what the pool is short of. */
#define UNWANTED_SIZE_MAX TFS_MIB

bool tfs_release_later(struct tensorfs *fs, uint64_t handle, uint64_t size)
{
	pthread_mutex_lock(&fs->lock);

	bool has_room = fs->unwanted_count < TFS_UNWANTED_MAX;

	if (has_room) {
		fs->unwanted[fs->unwanted_count++] = handle;
		fs->unwanted_size += size;
	}

	bool is_due =
		fs->unwanted_count == TFS_UNWANTED_MAX || fs->unwanted_size >= UNWANTED_SIZE_MAX;

	pthread_mutex_unlock(&fs->lock);
	if (is_due)
		tfs_releases_flush(fs);
	return has_room;
}

static size_t take_unwanted(struct tensorfs *fs, struct tensorfs_entry *entries)
{
	pthread_mutex_lock(&fs->lock);

	size_t count = fs->unwanted_count;

	for (size_t i = 0; entries && i < count; i++)
		entries[i] = (struct tensorfs_entry){ .handle = fs->unwanted[i] };
	if (entries)
		fs->unwanted_count = fs->unwanted_size = 0;
	pthread_mutex_unlock(&fs->lock);
	return count;
}

void tfs_releases_flush(struct tensorfs *fs)
{
	struct tfs_order *order;

	if (!take_unwanted(fs, NULL) || tfs_order_open(fs, TFS_UNWANTED_MAX, 0, &order, NULL))
		return;
	memset(&order->batch->terms, 0, sizeof(order->batch->terms));
	order->batch->count = (uint32_t)take_unwanted(fs, order->entries);
	tfs_order_submit(order, TENSORFS_OP_RELEASE, -1, NULL);
	tfs_order_forget(order);
}

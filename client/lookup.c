/* Which of many keys exist: a STAT of each, in one batch. */
#include <stdlib.h>

#include "client/connection.h"

/* Gives the items, whose statuses say which exist, for the caller to free(). */
static int look_up(struct tensorfs *fs, const char *step, const char *const *keys, size_t count,
		   const struct tensorfs_options *given, uint32_t flags, struct tensorfs_item **out)
{
	struct tensorfs_options options = given ? *given : (struct tensorfs_options){ 0 };

	*out = NULL;
	if (count && !keys)
		return tfs_fail(tfs_last_error(), -EINVAL, "the keys are NULL");
	if (!(*out = calloc(count ? count : 1, sizeof(**out))))
		return tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++)
		(*out)[i].key = keys[i];
	options.flags |= TENSORFS_SKIP_MISSING | flags;
	return tensorfs_run(fs, TENSORFS_OP_STAT, step, *out, count, &options);
}

int tensorfs_exists(struct tensorfs *fs, const char *step, const char *const *keys, size_t count,
		    const struct tensorfs_options *options, bool *exists)
{
	struct tensorfs_item *items;
	int err = look_up(fs, step, keys, count, options, 0, &items);

	for (size_t i = 0; !err && i < count; i++)
		exists[i] = !items[i].status;
	free(items);
	return err;
}

int tensorfs_match(struct tensorfs *fs, const char *step, const char *const *keys, size_t count,
		   const struct tensorfs_options *options, size_t *matched)
{
	struct tensorfs_item *items;
	int err = look_up(fs, step, keys, count, options, TENSORFS_LEASE, &items);

	for (*matched = 0; !err && *matched < count && !items[*matched].status;)
		++*matched;
	free(items);
	return err;
}

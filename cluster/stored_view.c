#include "cluster/stored_view.h"

#include <string.h>

static const struct tfs_bytes view_key = { "view", sizeof("view") - 1 };

void tfs_view_save(const struct tfs_view *view, struct tfs_db *db)
{
	struct tfs_buf record = { 0 };

	tfs_view_encode(view, &record);
	tfs_db_put(db, TFS_TOPOLOGY, view_key, tfs_buf_bytes(&record));
	tfs_buf_finish(&record);
}

static bool read_view(void *context, struct tfs_bytes key, struct tfs_bytes value)
{
	struct tfs_reader reader = tfs_reader_of(value);
	struct tfs_view *view = context;

	if (key.size != view_key.size || memcmp(key.data, view_key.data, key.size) != 0)
		return true;
	tfs_view_decode(&reader, view);

	/* Only the number is needed to start: members find a lead that does not remember them. */
	if (reader.failed) {
		uint64_t number = view->number;

		tfs_view_finish(view);
		view->number = number;
	}
	return view->number;
}

int tfs_view_load(struct tfs_view *view, struct tfs_db *db, struct tfs_why *why)
{
	return tfs_db_each(db, TFS_TOPOLOGY, read_view, view, why);
}

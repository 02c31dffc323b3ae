/* The mappings of a node's pools. Only the session's thread changes them, while that runs. */
#include <stdlib.h>

#include "client/connection.h"

struct segment {
	struct tfs_list link;
	uint64_t offset, size;
};

static struct tfs_address address_in(const struct tfs_windows *windows, int which, uint64_t offset)
{
	return (struct tfs_address){ windows->bases[which] + offset, windows->gpu };
}

static void unmap(struct tfs_session *session, struct tfs_windows *windows, struct segment *segment)
{
	bool is_inherited = session->fs->is_inherited;

	if (windows->gpu == TFS_HOST && !is_inherited)
		tfs_pinning_drop_segment(&session->pinning, segment->offset);
	/* CUDA cannot be called after fork(). */
	for (int which = 0; which < TFS_WINDOWS && (windows->gpu == TFS_HOST || !is_inherited);
	     which++)
		tfs_mapping_of(windows->gpu)
			->unmap(address_in(windows, which, segment->offset), segment->size);
	tfs_list_remove(&segment->link);
	free(segment);
}

void tfs_windows_unmap(struct tfs_session *session, const struct tensorfs_note *note)
{
	struct tfs_windows *windows = &session->windows[note->space];

	if (!windows->size)
		return;
	tfs_list_for_each (segment, &windows->segments, struct segment, link)
		if (segment->offset == note->offset)
			unmap(session, windows, segment);
}

void tfs_windows_unreserve(struct tfs_session *session, uint32_t space)
{
	struct tfs_windows *windows = &session->windows[space];
	bool is_inherited = session->fs->is_inherited;

	if (!windows->size)
		return;
	tfs_list_for_each (segment, &windows->segments, struct segment, link)
		unmap(session, windows, segment);
	if (space == TENSORFS_HOST && is_inherited)
		free(session->pinning.pins);
	else if (space == TENSORFS_HOST)
		tfs_pinning_finish(&session->pinning);
	for (int which = 0; which < TFS_WINDOWS && (space == TENSORFS_HOST || !is_inherited);
	     which++)
		if (windows->bases[which])
			tfs_mapping_of(windows->gpu)
				->unreserve(address_in(windows, which, 0), windows->size);
	*windows = (struct tfs_windows){ 0 };
}

int tfs_windows_reserve(struct tfs_session *session, struct tensorfs_note *note,
			struct tfs_why *why)
{
	struct tfs_windows *windows = &session->windows[note->space];
	int err = tfs_gpu_of_space(session, note->space, &windows->gpu, why);

	windows->size = note->size;
	tfs_list_init(&windows->segments);
	for (int which = 0; which < TFS_WINDOWS && !err; which++)
		err = tfs_mapping_of(windows->gpu)
			      ->reserve(windows->gpu, note->size, (void **)&windows->bases[which],
					why);
	if (err)
		tfs_windows_unreserve(session, note->space);
	note->view_base = (uintptr_t)windows->bases[TFS_VIEW_WINDOW];
	note->fill_base = (uintptr_t)windows->bases[TFS_FILL_WINDOW];
	return err;
}

int tfs_windows_map(struct tfs_session *session, const struct tensorfs_note *note, int fd,
		    struct tfs_why *why)
{
	struct tfs_windows *windows = &session->windows[note->space];
	char *const *bases = windows->bases;

	if (fd < 0)
		return tfs_fail(why, -EMFILE,
				"no descriptor was left for a segment; raise ulimit -n");
	if (!note->size || note->size > windows->size || note->offset > windows->size - note->size)
		return tfs_fail(why, -EPROTO, "the node sent a segment that is outside its window");

	struct segment *segment = malloc(sizeof(*segment));
	int err = segment ? tfs_mapping_of(windows->gpu)
				    ->import(address_in(windows, TFS_VIEW_WINDOW, note->offset),
					     bases[TFS_FILL_WINDOW] + note->offset, note->size,
					     &(struct tfs_export){ fd }, why)
			  : tfs_fail(why, -ENOMEM, "out of memory");

	if (err || !segment) {
		free(segment);
		return err;
	}
	*segment = (struct segment){ .offset = note->offset, .size = note->size };
	tfs_list_append(&windows->segments, &segment->link);
	/* The host's segments are all of one size. */
	if (windows->gpu == TFS_HOST && !session->pinning.pins)
		tfs_pinning_init(&session->pinning, bases[TFS_VIEW_WINDOW], bases[TFS_FILL_WINDOW],
				 windows->size, note->size);
	return 0;
}

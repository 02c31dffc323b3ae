/* A program that drops its views one by one, as a garbage collector does, pays no round trips. */
#include <string.h>

#include "client/request.h"

/* So that what is held back is never what the pool is short of. */
#define UNWANTED_SIZE_MAX TFS_MIB

bool tfs_release_later(struct tfs_session *session, uint64_t handle, uint64_t size)
{
	pthread_mutex_lock(&session->lock);

	bool has_room = session->unwanted_count < TFS_UNWANTED_MAX;

	if (has_room) {
		session->unwanted[session->unwanted_count++] = handle;
		session->unwanted_size += size;
	}

	bool is_due = session->unwanted_count == TFS_UNWANTED_MAX ||
		      session->unwanted_size >= UNWANTED_SIZE_MAX;

	pthread_mutex_unlock(&session->lock);
	if (is_due)
		tfs_releases_flush(session);
	return has_room;
}

static size_t take_unwanted(struct tfs_session *session, struct tensorfs_entry *entries)
{
	pthread_mutex_lock(&session->lock);

	size_t count = session->unwanted_count;

	for (size_t i = 0; entries && i < count; i++)
		entries[i] = (struct tensorfs_entry){ .handle = session->unwanted[i] };
	if (entries)
		session->unwanted_count = session->unwanted_size = 0;
	pthread_mutex_unlock(&session->lock);
	return count;
}

void tfs_releases_flush(struct tfs_session *session)
{
	struct tensorfs_request *request =
		take_unwanted(session, NULL)
			? tfs_request_create(TENSORFS_OP_RELEASE, TFS_UNWANTED_MAX, NULL)
			: NULL;

	if (!request)
		return;
	request->holds_nothing = true;
	if (!tfs_request_place(request, session, NULL, 0, NULL)) {
		request->batch->count = (uint32_t)take_unwanted(session, request->entries);
		tfs_request_submit(request, TENSORFS_OP_RELEASE, NULL);
	}
	tfs_request_close(request);
}

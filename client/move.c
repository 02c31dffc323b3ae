/*
 * Serves the node's READ and WRITE notes from the memory that a request lends. Each has a thread of
 * its own, so the program need not be in the library, and a slow reader holds up no other.
 */
#include "client/move.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/packet.h"

int tfs_span_copy(struct tfs_mover *mover, const struct tfs_own_span *span, uint64_t skipped,
		  uint64_t size, struct tfs_address dense)
{
	const struct tfs_layout *part = &span->part;
	int err = 0;

	for (uint64_t at = span->offset + skipped, end = at + size; at < end && !err;) {
		uint64_t length = end - at, offset = at;

		if (span->has_part) {
			length = tfs_min(length, part->run - at % part->run);
			offset = (uint64_t)tfs_layout_locate(part, at / part->run) + at % part->run;
		}
		err = tfs_copier_copy_range(&mover->copier, span->own, &span->layout, offset,
					    length, dense, !mover->is_write, &mover->why);
		dense.data = (char *)dense.data + length;
		at += length;
	}
	return err;
}

static bool take(struct tfs_mover *mover, size_t *at, void *to, size_t size)
{
	if (size > mover->spans_size - *at)
		return false;
	memcpy(to, mover->spans + *at, size);
	*at += size;
	return true;
}

static bool take_part(struct tfs_mover *mover, size_t *at, size_t rank, struct tfs_own_span *span)
{
	struct tensorfs_axis axes[TENSORFS_RANK_MAX + 1];
	int64_t start, end;

	if (rank > TENSORFS_RANK_MAX || !take(mover, at, axes, (rank + 1) * sizeof(*axes)))
		return false;
	span->part.offset = axes[rank].stride;
	span->part.run = axes[rank].count;
	span->part.rank = rank;
	for (size_t i = 0; i < rank; i++)
		span->part.axes[i] = (struct tfs_axis){ axes[i].count, axes[i].stride };
	if (!tfs_layout_span(&span->part, &start, &end) || start < 0 ||
	    (uint64_t)end > tfs_layout_size(&span->layout))
		return false;
	span->has_part = span->layout.rank;
	if (!span->has_part) {
		span->part.offset += span->layout.offset;
		span->layout = span->part;
	}
	return true;
}

static int take_span(struct tfs_mover *mover, size_t *at, struct tfs_own_span *span)
{
	const struct tensorfs_request *request = mover->request;
	struct tensorfs_span given;

	if (!take(mover, at, &given, sizeof(given)) || given.entry >= request->count)
		return tfs_fail(&mover->why, -EPROTO, "the node named a tensor that was not lent");

	const struct tensorfs_tensor *tensor = &request->items[given.entry].tensor;

	span->own.data = tfs_tensor_lay_out(tensor, &span->layout);
	span->has_part = false;
	span->offset = given.offset;
	span->size = given.size;
	span->pointer = given.pointer;

	bool is_sound = !given.rank || take_part(mover, at, given.rank, span);
	uint64_t size = is_sound ? tfs_layout_size(given.rank ? &span->part : &span->layout) : 0;

	if (!is_sound || given.offset > size || given.size > size - given.offset)
		return tfs_fail(&mover->why, -EPROTO, "the node named bytes outside a tensor");
	return tfs_gpu_of_device(mover->session->fs, tensor->device, &span->own.gpu, &mover->why);
}

static int move_spans(struct tfs_mover *mover)
{
	struct tfs_own_span span;
	int gpu, err = tfs_gpu_of_space(mover->session, mover->note.space, &gpu, &mover->why);

	for (size_t at = 0; at < mover->spans_size && !err;) {
		err = mover->is_cancelled ? -ENOENT : take_span(mover, &at, &span);
		if (!err && mover->socket >= 0)
			err = tfs_span_stream(mover, &span);
		else if (!err)
			err = tfs_span_copy(
				mover, &span, 0, span.size,
				(struct tfs_address){ (void *)(uintptr_t)span.pointer, gpu });
	}
	err = tfs_copier_finish(&mover->copier, err, &mover->why);
	return err ? err : tfs_mover_flush(mover);
}

/* Disconnecting ends the loop, by shutting the socket down. Progress is not worth waiting for. */
static void answer(struct tfs_session *session, uint64_t id, int status, uint64_t size)
{
	const struct tensorfs_note moved = { TENSORFS_NOTE_MOVED, status, .id = id, .size = size,
					     .offset = status == -EHOSTDOWN ? size : 0 };
	int flags = status == -EINPROGRESS ? MSG_DONTWAIT : 0;

	while (tfs_packet_send(session->socket, &moved, sizeof(moved), -1, flags) == -EAGAIN &&
	       !flags)
		continue;
}

void tfs_mover_report(struct tfs_mover *mover, int status)
{
	answer(mover->session, mover->note.id, status, mover->done);
}

/* The request is free to end before the node is told, which may take long if that is frozen. */
static void finish(struct tfs_mover *mover, int err)
{
	struct tfs_session *session = mover->session;

	pthread_mutex_lock(&session->lock);
	tfs_list_remove(&mover->link);
	if (err && *mover->why.text && mover->request->op != TENSORFS_OP_SHARE)
		session->map_error = mover->why;
	pthread_cond_broadcast(&session->moved);
	pthread_mutex_unlock(&session->lock);
	tfs_mover_report(mover, err);
	for (size_t i = 0; i < 2 && mover->pipe[i] >= 0; i++)
		close(mover->pipe[i]);
	if (mover->socket >= 0)
		close(mover->socket);
	free(mover->bounce);
	free(mover);
	pthread_mutex_lock(&session->lock);
	session->mover_count--;
	pthread_cond_broadcast(&session->moved);
	pthread_mutex_unlock(&session->lock);
}

static void *run(void *mover)
{
	finish(mover, move_spans(mover));
	return NULL;
}

/* Only what the caller gave to be written is ever written. */
static bool attach(struct tfs_mover *mover)
{
	struct tfs_session *session = mover->session;
	const struct tensorfs_note *note = &mover->note;

	pthread_mutex_lock(&session->lock);

	struct tensorfs_request *request =
		note->offset < session->commands_size
			? session->units[note->offset / TFS_COMMANDS_UNIT]
			: NULL;

	if (request && request->token && request->token == note->view_base &&
	    mover->is_write == (request->op == TENSORFS_OP_GET)) {
		mover->request = request;
		request->was_written |= mover->is_write;
		tfs_list_append(&request->movers, &mover->link);
		session->mover_count++;
	}
	pthread_mutex_unlock(&session->lock);
	return mover->request;
}

static int start(struct tfs_session *session, const struct tensorfs_note *note, size_t size, int fd)
{
	struct tfs_mover *mover = calloc(1, sizeof(*mover) + size - sizeof(*note));
	pthread_t thread;

	if (!mover)
		return -ENOMEM;
	mover->session = session;
	mover->is_write = note->type == TENSORFS_NOTE_WRITE;
	mover->socket = fd;
	mover->copier = (struct tfs_copier){ &session->pinning, .is_background = true };
	mover->pipe[0] = mover->pipe[1] = -1;
	mover->reported_ms = tfs_now_ms();
	mover->note = *note;
	mover->spans_size = size - sizeof(*note);
	memcpy(mover->spans, note + 1, mover->spans_size);
	if (!attach(mover)) {
		free(mover);
		return -ENOENT;
	}
	if (pthread_create(&thread, NULL, run, mover))
		finish(mover, tfs_fail(&mover->why, -ENOMEM, "cannot start a thread"));
	else
		pthread_detach(thread);
	return 0;
}

void tfs_move_start_note(struct tfs_session *session, const struct tensorfs_note *note, size_t size,
			 int fd)
{
	const struct tensorfs_span *first = (const void *)(note + 1);
	int err = size < sizeof(*note) + sizeof(*first) || size > TFS_PACKET_MAX ? -EPROTO
		  : !first->pointer && fd < 0					 ? -EMFILE
					      : start(session, note, size, fd);

	if (!err)
		return;
	if (fd >= 0)
		close(fd);
	answer(session, note->id, err, 0);
}

void tfs_request_lend(struct tensorfs_request *request)
{
	struct tfs_session *session = request->session;

	pthread_mutex_lock(&session->lock);
	tfs_list_init(&request->movers);
	session->last_token = session->last_token % UINT32_MAX + 1;
	request->batch->terms.token = request->token = session->last_token;
	pthread_mutex_unlock(&session->lock);
}

void tfs_request_revoke(struct tensorfs_request *request)
{
	struct tfs_session *session = request->session;

	if (!request->token || session->fs->is_inherited)
		return;
	pthread_mutex_lock(&session->lock);
	request->token = 0;
	request->batch->terms.budget = 0;
	/*
	 * Ordered before the caller's next write: a socket may still hold pages that it borrowed.
	 */
	__atomic_store_n(&request->batch->terms.token, 0, __ATOMIC_SEQ_CST);
	tfs_list_for_each (mover, &request->movers, struct tfs_mover, link) {
		mover->is_cancelled = true;
		shutdown(mover->socket, SHUT_RDWR);
	}
	while (!tfs_list_is_empty(&request->movers))
		pthread_cond_wait(&session->moved, &session->lock);
	pthread_mutex_unlock(&session->lock);
}

void tfs_moves_stop(struct tfs_session *session)
{
	tfs_list_for_each (request, &session->requests, struct tensorfs_request, link)
		tfs_request_revoke(request);
	pthread_mutex_lock(&session->lock);
	while (session->mover_count)
		pthread_cond_wait(&session->moved, &session->lock);
	pthread_mutex_unlock(&session->lock);
}

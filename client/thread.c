/* A session's thread. It maps and unmaps what the daemon says, and passes on completions. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/request.h"
#include "common/packet.h"

enum {
	VIEW,
	FILL
};

static struct tfs_address address_in(const struct tfs_windows *windows, int which, uint64_t offset)
{
	return (struct tfs_address){ (char *)windows->bases[which] + offset, windows->gpu };
}

static void unmap_segment(struct tfs_windows *windows, uint64_t offset)
{
	if (!windows->is_mapped || offset >= windows->size ||
	    !windows->is_mapped[offset / windows->segment_size])
		return;
	windows->is_mapped[offset / windows->segment_size] = false;
	for (int which = VIEW; which <= FILL; which++)
		tfs_mapping_of(windows->gpu)
			->unmap(address_in(windows, which, offset), windows->segment_size);
}

static void close_windows(struct tfs_windows *windows)
{
	for (uint64_t offset = 0; windows->is_mapped && offset < windows->size;
	     offset += windows->segment_size)
		unmap_segment(windows, offset);
	for (int which = VIEW; which <= FILL; which++)
		if (windows->bases[which])
			tfs_mapping_of(windows->gpu)
				->unreserve(address_in(windows, which, 0), windows->size);
	free(windows->is_mapped);
	*windows = (struct tfs_windows){ 0 };
}

static int reserve(struct tfs_session *session, struct tensorfs_note *message, struct tfs_why *why)
{
	struct tfs_windows *windows = &session->windows[message->space];
	int err = tfs_gpu_of_space(session, message->space, &windows->gpu, why);

	windows->size = message->size;
	for (int which = VIEW; which <= FILL && !err; which++)
		err = tfs_mapping_of(windows->gpu)
			      ->reserve(windows->gpu, message->size, &windows->bases[which], why);
	if (err)
		close_windows(windows);
	message->view_base = (uintptr_t)windows->bases[VIEW];
	message->fill_base = (uintptr_t)windows->bases[FILL];
	return err;
}

static int map_segment(struct tfs_windows *windows, const struct tensorfs_note *message, int fd,
		       struct tfs_why *why)
{
	const struct tfs_mapping_ops *ops = tfs_mapping_of(windows->gpu);

	if (fd < 0)
		return tfs_fail(why, -EMFILE,
				"no descriptor was left for a segment; raise ulimit -n");
	if (!message->size || message->size > windows->size ||
	    message->offset > windows->size - message->size)
		return tfs_fail(why, -EPROTO, "the node sent a segment that is outside its window");
	if (!windows->is_mapped) {
		windows->segment_size = message->size;
		windows->is_mapped = calloc(windows->size / message->size, sizeof(bool));
	}
	if (!windows->is_mapped)
		return tfs_fail(why, -ENOMEM, "out of memory");

	int err = ops->import(address_in(windows, VIEW, message->offset), message->size, fd, false,
			      why);

	if (err)
		return err;
	err = ops->import(address_in(windows, FILL, message->offset), message->size, fd, true, why);
	if (err)
		ops->unmap(address_in(windows, VIEW, message->offset), message->size);
	windows->is_mapped[message->offset / windows->segment_size] = !err;
	return err;
}

static void answer(struct tfs_session *session, struct tensorfs_note *message, uint32_t type,
		   int err, const struct tfs_why *why)
{
	if (err) {
		pthread_mutex_lock(&session->lock);
		session->map_error = *why;
		pthread_mutex_unlock(&session->lock);
	}
	message->type = type;
	message->status = err;
	while (tfs_packet_send(session->socket, message, sizeof(*message), -1, 0) == -EAGAIN)
		continue; /* disconnecting ends this, by shutting the socket down */
}

static void take_message(struct tfs_session *session, struct tensorfs_note *message, int fd)
{
	struct tfs_why why;

	if (message->space >= TFS_CLIENT_SPACES)
		message->type = 0;
	if (message->type == TENSORFS_NOTE_RESERVE)
		answer(session, message, TENSORFS_NOTE_RESERVED, reserve(session, message, &why),
		       &why);
	else if (message->type == TENSORFS_NOTE_MAP)
		answer(session, message, TENSORFS_NOTE_MAPPED,
		       map_segment(&session->windows[message->space], message, fd, &why), &why);
	else if (message->type == TENSORFS_NOTE_UNMAP)
		unmap_segment(&session->windows[message->space], message->offset);
	else if (message->type == TENSORFS_NOTE_SYNC)
		answer(session, message, TENSORFS_NOTE_SYNCED, 0, NULL);
	else if (message->type == TENSORFS_NOTE_DONE)
		tfs_requests_on_done(session, message->offset);
	if (fd >= 0)
		close(fd);
}

static void *listen_to_node(void *argument)
{
	struct tfs_session *session = argument;
	union {
		struct tensorfs_note message;
		char bytes[TFS_PACKET_MAX];
	} packet;
	uint64_t checked_ms = 0, silent_ms = 0;
	ssize_t size;
	int fd;

	while ((size = tfs_packet_receive(session->socket, &packet, sizeof(packet), &fd)) ==
		       -EAGAIN ||
	       size >= (ssize_t)sizeof(packet.message)) {
		if (size < 0 || tfs_now_ms() >= checked_ms + 1000) {
			tfs_releases_flush(session);
			tfs_requests_check(session, &silent_ms);
			checked_ms = tfs_now_ms();
		}
		if (size < 0)
			continue;
		session->messages_heard++;
		silent_ms = 0;
		if (packet.message.type == TENSORFS_NOTE_READ ||
		    packet.message.type == TENSORFS_NOTE_WRITE)
			tfs_move_start_note(session, &packet.message, (size_t)size, fd);
		else
			take_message(session, &packet.message, fd);
	}
	tfs_requests_cut_off(session);
	return NULL;
}

int tfs_thread_create(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int err = -pthread_create(thread, NULL, run, argument);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return err;
}

int tfs_thread_start(struct tfs_session *session, struct tfs_why *why)
{
	const struct timeval second = { .tv_sec = 1 };

	setsockopt(session->socket, SOL_SOCKET, SO_RCVTIMEO, &second, sizeof(second));

	int err = tfs_thread_create(&session->thread, listen_to_node, session);

	session->has_thread = !err;
	return err ? tfs_fail(why, err, "cannot start a thread: %s", strerror(-err)) : 0;
}

/* The GPU finishes first: hanging up lets the node reuse all that this process held. */
static void drain_gpus(struct tfs_session *session)
{
	for (uint32_t space = TENSORFS_GPU(0); space < TFS_CLIENT_SPACES; space++)
		if (__atomic_load_n(&session->windows[space].bases[FILL], __ATOMIC_ACQUIRE))
			tfs_gpu_quiesce(session->windows[space].gpu);
}

void tfs_thread_stop(struct tfs_session *session)
{
	if (session->has_thread && !session->fs->is_inherited) {
		drain_gpus(session);
		shutdown(session->socket, SHUT_RDWR);
		pthread_join(session->thread, NULL);
		tfs_moves_stop(session);
	}
	for (uint32_t space = TENSORFS_HOST; space < TFS_CLIENT_SPACES; space++) {
		/* CUDA cannot be called after fork(). */
		if (session->fs->is_inherited && space != TENSORFS_HOST)
			free(session->windows[space].is_mapped);
		else
			close_windows(&session->windows[space]);
	}
}

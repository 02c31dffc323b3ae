/* A session's thread. It maps and unmaps what the daemon says, and passes on completions. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/request.h"
#include "common/packet.h"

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
		answer(session, message, TENSORFS_NOTE_RESERVED,
		       tfs_windows_reserve(session, message, &why), &why);
	else if (message->type == TENSORFS_NOTE_MAP)
		answer(session, message, TENSORFS_NOTE_MAPPED,
		       tfs_windows_map(session, message, fd, &why), &why);
	else if (message->type == TENSORFS_NOTE_UNMAP)
		tfs_windows_unmap(session, message);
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
		if (__atomic_load_n(&session->windows[space].bases[TFS_FILL_WINDOW],
				    __ATOMIC_ACQUIRE))
			tfs_gpu_quiesce(session->windows[space].gpu, NULL);
}

void tfs_thread_stop(struct tfs_session *session)
{
	if (session->has_thread && !session->fs->is_inherited) {
		drain_gpus(session);
		tfs_releaser_stop(&session->releaser);
		shutdown(session->socket, SHUT_RDWR);
		pthread_join(session->thread, NULL);
		tfs_moves_stop(session);
	}
	for (uint32_t space = TENSORFS_HOST; space < TFS_CLIENT_SPACES; space++)
		tfs_windows_unreserve(session, space);
}

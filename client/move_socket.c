/*
 * Moves spans between the caller's memory and a socket that the node has lent. Long runs on the
 * host go as they lie, and all else through a buffer that stays in the cache.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/move.h"

#define PIECE (4 * TFS_MIB) /* the most in one system call, so that progress shows */
#define PROGRESS_MS 500
#define DIRECT_RUN_MIN TFS_KIB
#define LENT_RUN_MIN (64 * TFS_KIB) /* below this, copying costs less than lending pages */
#define PIPE_SIZE TFS_MIB
#define BOUNCE_SIZE TFS_MIB

static bool has_pipe(struct tfs_mover *mover)
{
	if (mover->pipe[0] < 0 && !pipe2(mover->pipe, O_CLOEXEC))
		fcntl(mover->pipe[1], F_SETPIPE_SZ, PIPE_SIZE);
	return mover->pipe[0] >= 0;
}

static ssize_t drain_pipe(const struct tfs_mover *mover, ssize_t size)
{
	for (ssize_t left = size, sent; left; left -= sent) {
		sent = splice(mover->pipe[0], NULL, mover->socket, NULL, (size_t)left,
			      (size_t)size < mover->vector_size ? SPLICE_F_MORE : 0);
		if (sent <= 0)
			return sent;
	}
	return size;
}

/* Some memory cannot be lent, such as a device's that is mapped here. It can still be sent. */
static ssize_t move_some(struct tfs_mover *mover, struct msghdr *left, bool may_lend)
{
	if (mover->is_write)
		return recvmsg(mover->socket, left, MSG_WAITALL);

	ssize_t size = may_lend && has_pipe(mover)
			       ? vmsplice(mover->pipe[1], left->msg_iov, left->msg_iovlen, 0)
			       : 0;

	return size > 0 ? drain_pipe(mover, size) : sendmsg(mover->socket, left, MSG_NOSIGNAL);
}

static void skip(struct msghdr *left, size_t size)
{
	for (; left->msg_iovlen && size >= left->msg_iov->iov_len; left->msg_iovlen--)
		size -= left->msg_iov++->iov_len;
	if (size)
		*left->msg_iov = (struct iovec){ (char *)left->msg_iov->iov_base + size,
						 left->msg_iov->iov_len - size };
}

static int flush(struct tfs_mover *mover, bool may_lend)
{
	struct msghdr left = { .msg_iov = mover->vectors, .msg_iovlen = mover->vector_count };

	while (mover->vector_size) {
		ssize_t size = TEMP_FAILURE_RETRY(move_some(mover, &left, may_lend));

		if (size < 0 && errno == EFAULT)
			return tfs_fail(&mover->why, -EFAULT, "the tensor's memory is not mapped");
		if (size <= 0)
			return -EHOSTDOWN;
		skip(&left, (size_t)size);
		mover->vector_size -= (size_t)size;
		mover->done += (size_t)size;
		if (tfs_now_ms() >= mover->reported_ms + PROGRESS_MS) {
			mover->reported_ms = tfs_now_ms();
			tfs_mover_report(mover, -EINPROGRESS);
		}
	}
	mover->vector_count = 0;
	return 0;
}

int tfs_mover_flush(struct tfs_mover *mover)
{
	return flush(mover, mover->note.fill_base &&
				    mover->vector_size >= mover->vector_count * LENT_RUN_MIN);
}

static void add_vector(struct tfs_mover *mover, void *bytes, size_t size)
{
	mover->vectors[mover->vector_count++] = (struct iovec){ bytes, size };
	mover->vector_size += size;
}

static int stream_runs(struct tfs_mover *mover, const struct tfs_own_span *span)
{
	const struct tfs_layout *layout = &span->layout;
	int err = 0;

	for (uint64_t at = span->offset, end = at + span->size; at < end && !err;) {
		uint64_t skipped = at % layout->run;
		uint64_t size = tfs_min(tfs_min(end - at, layout->run - skipped),
					PIECE - mover->vector_size);

		add_vector(mover,
			   (char *)span->own.data + tfs_layout_locate(layout, at / layout->run) +
				   skipped,
			   size);
		at += size;
		if (mover->vector_count == TFS_MOVE_VECTORS || mover->vector_size == PIECE)
			err = tfs_mover_flush(mover);
	}
	return err;
}

/* What arrived before the socket broke is copied too, since the node asks only for the rest. */
static int bounce(struct tfs_mover *mover, const struct tfs_own_span *span, uint64_t skipped,
		  size_t size)
{
	add_vector(mover, mover->bounce, size);

	int broken = mover->is_write ? flush(mover, false) : 0;
	int err = tfs_span_copy(mover, span, skipped, broken ? size - mover->vector_size : size,
				(struct tfs_address){ mover->bounce, TFS_HOST });

	err = tfs_copier_finish(&mover->copier, err, &mover->why);
	return err ? err : broken ? broken : flush(mover, false);
}

int tfs_span_stream(struct tfs_mover *mover, const struct tfs_own_span *span)
{
	if (span->own.gpu == TFS_HOST && !span->has_part &&
	    (!span->layout.rank || span->layout.run >= DIRECT_RUN_MIN))
		return stream_runs(mover, span);

	int err = tfs_mover_flush(mover);

	if (!err && !mover->bounce && !(mover->bounce = malloc(BOUNCE_SIZE)))
		err = tfs_fail(&mover->why, -ENOMEM, "out of memory");
	for (uint64_t done = 0; done < span->size && !err; done += BOUNCE_SIZE)
		err = bounce(mover, span, done, tfs_min(span->size - done, BOUNCE_SIZE));
	return err;
}

/* Moves a range through a blocking socket: a worker does, or the client whose memory it is. */
#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "common/alloc.h"
#include "gpu/staging.h"
#include "transport/tcp/lane.h"

/* The most in one system call, so that progress shows. */
#define PIECE (4 * TFS_MIB)

/* Below this, copying costs less than lending pages. */
#define SENDFILE_MIN (64 * TFS_KIB)

struct pump {
	int fd;
	struct tfs_tls *tls; /* NULL where the socket takes and gives plain bytes, as with kTLS */
	struct tfs_transfer *transfer;
	struct tfs_why *why;
	uint64_t *arrived;
	int deferred_err;
};

static int account(const struct pump *pump, ssize_t size)
{
	if (size < 0 && errno == EBADMSG)
		return tfs_fail(pump->why, -EBADMSG, "TLS found its bytes changed on the way");
	if (size <= 0)
		return tfs_fail(pump->why, -EHOSTDOWN,
				"the connection broke (%s); see .sys/events on that node",
				strerror(size ? errno : ECONNRESET));
	*pump->arrived += (uint64_t)size;
	pump->transfer->moved += (uint64_t)size;
	if (pump->transfer->pool->gpu != TFS_HOST)
		pump->transfer->exchange->staged_bytes += (uint64_t)size;
	return 0;
}

/* Turns the result of a call to TLS into a system call's. */
static ssize_t with_errno(ssize_t result)
{
	errno = result < 0 ? (int)-result : 0;
	return result;
}

static ssize_t send_some(const struct pump *pump, const char *bytes, size_t size)
{
	return pump->tls ? with_errno(tfs_tls_write(pump->tls, bytes, size, 0))
			 : TEMP_FAILURE_RETRY(send(pump->fd, bytes, size, MSG_NOSIGNAL));
}

static ssize_t receive_some(const struct pump *pump, char *bytes, size_t size)
{
	return pump->tls ? with_errno(tfs_tls_read(pump->tls, bytes, size, 0))
			 : TEMP_FAILURE_RETRY(recv(pump->fd, bytes, size, MSG_WAITALL));
}

static int send_bytes(void *context, void *bytes, size_t size)
{
	const struct pump *pump = context;
	int err = 0;

	for (ssize_t done = 0, sent; (size_t)done < size && !err; done += sent) {
		sent = send_some(pump, (char *)bytes + done, size - (size_t)done);
		err = account(pump, sent);
	}
	return err;
}

static int receive_bytes(void *context, void *bytes, size_t size)
{
	const struct pump *pump = context;
	int err = 0;

	for (ssize_t done = 0, received; (size_t)done < size && !err; done += received) {
		received = receive_some(pump, (char *)bytes + done,
					tfs_min(size - (size_t)done, PIECE));
		err = account(pump, received);
	}
	return err;
}

/*
 * A chunk that a broken connection has cut short still goes to the GPU, since only the rest will be
 * asked for again. That rest then overwrites the stale end of the chunk.
 */
static int receive_chunk(void *context, void *bytes, size_t size)
{
	struct pump *pump = context;

	if (pump->deferred_err)
		return pump->deferred_err;
	pump->deferred_err = receive_bytes(pump, bytes, size);
	return 0;
}

/* Straight from the segments' memfds: the socket borrows their pages and copies nothing. */
static int send_pages(void *context, void *bytes, size_t size)
{
	const struct pump *pump = context;
	const struct tfs_pool *pool = pump->transfer->pool;
	uint64_t at = (uint64_t)((char *)bytes - pool->base), end = at + size;
	int err = 0;

	for (ssize_t sent; at < end && !err; at += (uint64_t)sent) {
		off_t offset = (off_t)(at % pool->slot_size);
		size_t piece =
			tfs_min(tfs_min(end - at, pool->slot_size - (uint64_t)offset), PIECE);

		sent = TEMP_FAILURE_RETRY(
			sendfile(pump->fd, tfs_segment_at(pool, at)->export.fd, &offset, piece));
		err = account(pump, sent);
	}
	return err;
}

/* Moves many spans in each system call. It changes them. */
static int move_spans(const struct pump *pump, struct iovec *spans, size_t count, bool is_inward)
{
	struct msghdr message = { .msg_iov = spans, .msg_iovlen = count };

	while (message.msg_iovlen) {
		ssize_t moved =
			TEMP_FAILURE_RETRY(is_inward ? recvmsg(pump->fd, &message, MSG_WAITALL)
						     : sendmsg(pump->fd, &message, MSG_NOSIGNAL));
		int err = account(pump, moved);

		if (err)
			return err;
		for (; message.msg_iovlen && (size_t)moved >= message.msg_iov->iov_len;
		     message.msg_iovlen--)
			moved -= (ssize_t)message.msg_iov++->iov_len;
		if (moved) {
			message.msg_iov->iov_base = (char *)message.msg_iov->iov_base + moved;
			message.msg_iov->iov_len -= (size_t)moved;
		}
	}
	return 0;
}

/* How many of the first spans are small, and may share a system call. */
static size_t count_small(const struct iovec *spans, size_t count)
{
	size_t small = 0;

	for (size_t size = 0;
	     small < tfs_min(count, IOV_MAX) && spans[small].iov_len < SENDFILE_MIN && size < PIECE;
	     small++)
		size += spans[small].iov_len;
	return small;
}

static int pump_host(struct pump *pump, struct iovec *spans, size_t count, bool is_inward)
{
	int err = 0;

	for (size_t i = 0, small; i < count && !err; i += tfs_max(small, 1)) {
		small = count_small(spans + i, count - i);
		err = small ? move_spans(pump, spans + i, small, is_inward)
			    : (is_inward ? receive_bytes : send_pages)(pump, spans[i].iov_base,
								       spans[i].iov_len);
	}
	return err;
}

static int pump_encrypted(struct pump *pump, const struct iovec *spans, size_t count,
			  bool is_inward)
{
	int err = 0;

	for (size_t i = 0; i < count && !err; i++)
		err = (is_inward ? receive_bytes : send_bytes)(pump, spans[i].iov_base,
							       spans[i].iov_len);
	return err;
}

static int pump_range(struct tfs_lane *lane, bool is_inward)
{
	const struct tfs_range *range = &lane->range;
	struct tfs_why *why = &lane->why;
	bool is_plain = !lane->tls || tfs_tls_is_offloaded(lane->tls, is_inward);
	struct pump pump = { lane->fd, is_plain ? NULL : lane->tls, range->transfer, why,
			     &lane->arrived };
	struct iovec *spans = tfs_alloc(range->transfer->count * sizeof(*spans));
	struct tfs_staged staged = {
		.gpu = range->transfer->pool->gpu,
		.spans = spans,
		.count = tfs_transfer_spans(range->transfer, range->offset, range->size, spans),
		.handle = is_inward ? receive_chunk : send_bytes,
		.context = &pump,
	};
	int err = 0;

	if (staged.gpu != TFS_HOST)
		err = is_inward ? tfs_stage_in(&staged, why) : tfs_stage_out(&staged, why);
	else
		err = pump.tls ? pump_encrypted(&pump, spans, staged.count, is_inward)
			       : pump_host(&pump, spans, staged.count, is_inward);
	if (!err && !is_inward && pump.tls && with_errno(tfs_tls_flush(pump.tls, 0)))
		err = account(&pump, -1);
	free(spans);
	return err ? err : pump.deferred_err;
}

static struct tfs_lane *lane_of(struct tfs_job *job)
{
	return tfs_container_of(job, struct tfs_lane, job);
}

static void run_send(struct tfs_job *job)
{
	struct tfs_lane *lane = lane_of(job);

	lane->err = pump_range(lane, false);
}

/* An idle lane has room for these few bytes, so this never waits. */
static int ask_for_range(struct tfs_lane *lane)
{
	const uint64_t request[] = { htole64(lane->range.transfer->id), htole64(lane->range.offset),
				     htole64(lane->range.size) };
	size_t sent = 0;
	bool is_sent =
		lane->tls ? !tfs_tls_send(lane->tls, (struct tfs_bytes){ request, sizeof(request) },
					  &sent)
			  : send(lane->fd, request, sizeof(request), MSG_NOSIGNAL | MSG_DONTWAIT) ==
				    sizeof(request);

	return is_sent ? 0 : tfs_fail(&lane->why, -EHOSTDOWN, "the connection broke");
}

static void run_receive(struct tfs_job *job)
{
	struct tfs_lane *lane = lane_of(job);

	lane->err = pump_range(lane, true);
}

static void finish_deferred(struct tfs_task *task)
{
	struct tfs_lane *lane = tfs_container_of(task, struct tfs_lane, job.task);

	lane->done(&lane->job);
}

static void on_moved(struct tfs_move *move, int err, const char *why)
{
	struct tfs_lane *lane = tfs_container_of(move, struct tfs_lane, move);

	lane->err = tfs_fail(&lane->why, err, "%s", why);
	lane->arrived = move->landed;
	lane->done(&lane->job);
}

void tfs_lane_pump(struct tfs_lane *lane, bool is_inward, tfs_job_fn *done)
{
	struct tfs_transfer *transfer = lane->range.transfer;
	struct tfs_tcp *tcp = lane->tcp;

	tfs_loop_unwatch(tcp->listener->loop, &lane->watch);
	lane->done = done;
	lane->err = is_inward ? ask_for_range(lane) : 0;
	if (lane->err) {
		tfs_loop_defer(tcp->listener->loop, &lane->job.task, finish_deferred);
	} else if (transfer->blocks[0]->is_external) {
		assert(!lane->tls);
		lane->move = (struct tfs_move){ is_inward,
						on_moved,
						.blocks = transfer->blocks,
						.offset = lane->range.offset,
						.size = lane->range.size,
						.socket = lane->fd,
						.lends_pages = true,
						.moved = &transfer->moved };
		tfs_move_start(&lane->move);
	} else {
		tfs_workers_submit(is_inward ? tcp->receivers : tcp->senders, &lane->job,
				   is_inward ? run_receive : run_send, done);
	}
}

void tfs_lane_end_move(struct tfs_lane *lane, int err)
{
	if (!tfs_move_cancel(&lane->move))
		return;
	lane->err = tfs_fail(&lane->why, err, "the connection was cut");
	tfs_loop_defer(lane->tcp->listener->loop, &lane->job.task, finish_deferred);
}

/* Moves a range between a socket and the pool. On workers, with a blocking socket. */
#include <errno.h>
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
	struct tfs_transfer *transfer;
	struct tfs_why *why;
};

static int account(const struct pump *pump, ssize_t size)
{
	if (size <= 0)
		return tfs_fail(pump->why, -EHOSTDOWN,
				"the connection broke (%s); see .sys/events on that node",
				strerror(size ? errno : ECONNRESET));
	pump->transfer->moved += (uint64_t)size;
	if (pump->transfer->pool->gpu != TFS_HOST)
		pump->transfer->exchange->staged_bytes += (uint64_t)size;
	return 0;
}

static int send_bytes(void *context, void *bytes, size_t size)
{
	const struct pump *pump = context;
	int err = 0;

	for (ssize_t done = 0, sent; (size_t)done < size && !err; done += sent) {
		sent = TEMP_FAILURE_RETRY(
			send(pump->fd, (char *)bytes + done, size - (size_t)done, MSG_NOSIGNAL));
		err = account(pump, sent);
	}
	return err;
}

static int receive_bytes(void *context, void *bytes, size_t size)
{
	const struct pump *pump = context;
	int err = 0;

	for (ssize_t done = 0, received; (size_t)done < size && !err; done += received) {
		received =
			TEMP_FAILURE_RETRY(recv(pump->fd, (char *)bytes + done,
						tfs_min(size - (size_t)done, PIECE), MSG_WAITALL));
		err = account(pump, received);
	}
	return err;
}

/* Straight from the segments' memfds: the socket borrows their pages and copies nothing. */
static int send_pages(void *context, void *bytes, size_t size)
{
	const struct pump *pump = context;
	const struct tfs_pool *pool = pump->transfer->pool;
	uint64_t at = (uint64_t)((char *)bytes - pool->base), end = at + size;
	int err = 0;

	if (size < SENDFILE_MIN)
		return send_bytes(context, bytes, size);
	for (ssize_t sent; at < end && !err; at += (uint64_t)sent) {
		off_t offset = (off_t)(at % pool->segment_size);
		size_t piece =
			tfs_min(tfs_min(end - at, pool->segment_size - (uint64_t)offset), PIECE);

		sent = TEMP_FAILURE_RETRY(sendfile(
			pump->fd, pool->segments[at / pool->segment_size].fd, &offset, piece));
		err = account(pump, sent);
	}
	return err;
}

static int pump_range(int fd, const struct tfs_range *range, bool is_inward, struct tfs_why *why)
{
	struct pump pump = { fd, range->transfer, why };
	struct iovec *spans = tfs_alloc(range->transfer->count * sizeof(*spans));
	struct tfs_staged staged = {
		.gpu = range->transfer->pool->gpu,
		.spans = spans,
		.count = tfs_transfer_spans(range->transfer, range->offset, range->size, spans),
		.handle = is_inward ? receive_bytes : send_bytes,
		.context = &pump,
	};
	int err = 0;

	if (staged.gpu != TFS_HOST)
		err = is_inward ? tfs_stage_in(&staged, why) : tfs_stage_out(&staged, why);
	else
		for (size_t i = 0; i < staged.count && !err; i++)
			err = (is_inward ? receive_bytes : send_pages)(&pump, spans[i].iov_base,
								       spans[i].iov_len);
	free(spans);
	return err;
}

int tfs_range_send(int fd, const struct tfs_range *range, struct tfs_why *why)
{
	return pump_range(fd, range, false, why);
}

int tfs_range_receive(int fd, const struct tfs_range *range, struct tfs_why *why)
{
	struct tfs_buf request = { 0 };

	tfs_put_u64(&request, range->transfer->id);
	tfs_put_u64(&request, range->offset);
	tfs_put_u64(&request, range->size);

	bool is_sent = send(fd, request.data, request.size, MSG_NOSIGNAL) == (ssize_t)request.size;

	tfs_buf_finish(&request);
	if (!is_sent)
		return tfs_fail(why, -EHOSTDOWN, "the connection broke");
	return pump_range(fd, range, true, why);
}

/* Passes a segment's descriptor from a holder to a receiver on its host. */
#include <errno.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/packet.h"
#include "transport/net/secret.h"
#include "transport/p2p/parts.h"

#define PREFIX "tensorfs-p2p-"
#define POLL_MS 10

static socklen_t name_socket(const struct tfs_p2p_address *address, struct sockaddr_un *name)
{
	char *next = name->sun_path + 1;

	*name = (struct sockaddr_un){ AF_UNIX };
	next = stpcpy(next, PREFIX);
	for (size_t i = 0; i < sizeof(address->name); i++)
		next += snprintf(next, 3, "%02x", address->name[i]);
	return (socklen_t)(next - (char *)name);
}

/* Only while a transfer is on offer, and to whoever has had the secret over a control link. */
static const struct tfs_segment *find_segment(struct tfs_p2p *p2p,
					      const struct tfs_p2p_request *request)
{
	if (CRYPTO_memcmp(request->secret, p2p->address.secret, sizeof(request->secret)))
		return NULL;

	const struct tfs_transfer *transfer =
		tfs_transport_find_offer(&p2p->transport, request->receiver, request->transfer);

	if (!transfer || request->offset >= transfer->pool->window_size)
		return NULL;

	const struct tfs_segment *segment = tfs_segment_at(transfer->pool, request->offset);

	return segment->state == TFS_MAPPED && segment->serial == request->serial ? segment : NULL;
}

static void on_request(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_p2p_request request;
	int answer_to = -1;
	ssize_t size = tfs_packet_receive(watch->fd, &request, sizeof(request), &answer_to);

	if (answer_to < 0)
		return;

	const struct tfs_segment *segment =
		size == sizeof(request)
			? find_segment(tfs_container_of(watch, struct tfs_p2p, socket), &request)
			: NULL;

	if (segment)
		tfs_packet_send(answer_to, "", 1, segment->export.fd, MSG_DONTWAIT);
	close(answer_to);
}

int tfs_p2p_listen(struct tfs_p2p *p2p, struct tfs_why *why)
{
	struct sockaddr_un name;
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	tfs_random(&p2p->address, sizeof(p2p->address));
	if (fd >= 0 && !bind(fd, (struct sockaddr *)&name, name_socket(&p2p->address, &name))) {
		tfs_loop_watch(p2p->transport.exchange->loop, &p2p->socket, fd, EPOLLIN,
			       on_request);
		return 0;
	}

	int err = tfs_fail_errno(why, "cannot make a socket for the nodes of this host");

	if (fd >= 0)
		close(fd);
	return err;
}

struct asking {
	uint64_t deadline_ms;
	const atomic_bool *is_cancelled;
	struct tfs_why *why;
};

static int await_socket(const struct asking *asking, int fd, short events)
{
	while (poll(&(struct pollfd){ fd, events }, 1, POLL_MS) <= 0) {
		if (*asking->is_cancelled)
			return tfs_fail(asking->why, -ECANCELED, "it was stopped");
		if (tfs_now_ms() >= asking->deadline_ms)
			return tfs_fail(asking->why, -ETIMEDOUT,
					"the holder did not hand over its memory in time");
	}
	return 0;
}

static int send_request(const struct asking *asking, const struct tfs_p2p_address *address,
			const struct tfs_p2p_request *request, int answer_to)
{
	struct sockaddr_un name;
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int err = fd < 0 || connect(fd, (struct sockaddr *)&name, name_socket(address, &name))
			  ? -errno
			  : -EAGAIN;
	int late = 0;

	while (err == -EAGAIN && !(late = await_socket(asking, fd, POLLOUT)))
		err = tfs_packet_send(fd, request, sizeof(*request), answer_to, MSG_DONTWAIT);
	if (fd >= 0)
		close(fd);
	if (late || !err)
		return late;
	return tfs_fail(asking->why, err == -ECONNREFUSED ? -EHOSTDOWN : -EIO,
			"cannot ask the holder for its memory: %s", strerror(-err));
}

int tfs_p2p_ask(const struct tfs_p2p_address *address, struct tfs_p2p_request request,
		uint64_t deadline_ms, const atomic_bool *is_cancelled, int *fd, struct tfs_why *why)
{
	const struct asking asking = { deadline_ms, is_cancelled, why };
	int ends[2];
	char byte;

	*fd = -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return tfs_fail(why, -EIO, "cannot make a socket: %s", strerror(errno));
	memcpy(request.secret, address->secret, sizeof(request.secret));

	int err = send_request(&asking, address, &request, ends[1]);

	close(ends[1]);
	if (!err)
		err = await_socket(&asking, ends[0], POLLIN);
	if (!err)
		tfs_packet_receive(ends[0], &byte, sizeof(byte), fd);
	close(ends[0]);
	return err || *fd >= 0
		       ? err
		       : tfs_fail(why, -EHOSTDOWN, "the holder did not hand over its memory");
}

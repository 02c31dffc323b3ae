#include "transport/tcp/tcp.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "common/alloc.h"
#include "transport/tcp/lane.h"

/* In effect one for each busy lane: a transfer that queued behind slow peers would time out. */
#define WORKERS_MAX 4096
#define STREAMS_MAX 8

struct tfs_lane *tfs_lane_create(struct tfs_tcp *tcp, struct tfs_list *list, uint64_t peer)
{
	struct tfs_lane *lane = tfs_alloc(sizeof(*lane));

	lane->tcp = tcp;
	lane->peer = peer;
	lane->fd = -1;
	tfs_list_append(list, &lane->link);
	return lane;
}

void tfs_lane_adopt(struct tfs_lane *lane, int fd, struct tfs_tls *tls)
{
	lane->tls = tls;
	lane->fd = fd;
	fcntl(fd, F_SETFL, 0);
}

void tfs_lane_cut(struct tfs_lane *lane)
{
	lane->is_cut = true;
	shutdown(lane->fd, SHUT_RDWR);
	tfs_lane_end_move(lane, -EHOSTDOWN);
}

/* With a reset, so that the socket gives back at once the pages that sendfile() lent it. */
void tfs_lane_destroy(struct tfs_lane *lane)
{
	static const struct linger reset = { .l_onoff = 1, .l_linger = 0 };

	tfs_dial_cancel(lane->dial);
	tfs_tls_destroy(lane->tls);
	tfs_loop_unwatch(lane->tcp->listener->loop, &lane->watch);
	if (lane->fd >= 0) {
		setsockopt(lane->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
		close(lane->fd);
	}
	tfs_list_remove(&lane->link);
	free(lane);
}

static int propose(struct tfs_transport *transport, const struct tfs_transfer *transfer,
		   struct tfs_buf *proposal, struct tfs_why *why)
{
	return 0;
}

/* The transfer's id is all that a lane needs. */
static void offer(struct tfs_transport *transport, struct tfs_transfer *transfer,
		  struct tfs_bytes proposal)
{
	tfs_transfer_offered(transfer, 0, "", (struct tfs_bytes){ 0 });
}

static void close_lanes(struct tfs_list *lanes, uint64_t peer)
{
	tfs_list_for_each (lane, lanes, struct tfs_lane, link) {
		if (peer && lane->peer != peer)
			continue;
		if (lane->range.transfer)
			tfs_lane_cut(lane);
		else
			tfs_lane_destroy(lane);
	}
}

static void disconnect(struct tfs_transport *transport, uint64_t peer)
{
	close_lanes(&tfs_tcp_of(transport)->fetching, peer);
	close_lanes(&tfs_tcp_of(transport)->serving, peer);
}

static void destroy(struct tfs_transport *transport)
{
	struct tfs_tcp *tcp = tfs_tcp_of(transport);

	tcp->listener->acceptors[TFS_FOR_LANE] = NULL;
	disconnect(transport, 0);
	tfs_workers_destroy(tcp->senders);
	tfs_workers_destroy(tcp->receivers);
	free(tcp);
}

/* A stream keeps about one core busy at each end, and the job wants the others. */
static unsigned default_streams(void)
{
	cpu_set_t cpus;

	return sched_getaffinity(0, sizeof(cpus), &cpus) ? STREAMS_MAX
							 : (unsigned)CPU_COUNT(&cpus) / 4;
}

struct tfs_transport *tfs_tcp_create(struct tfs_listener *listener, unsigned streams)
{
	static const struct tfs_transport_ops ops = {
		.via = TENSORFS_VIA_TCP,
		.propose = propose,
		.offer = offer,
		.withdraw = tfs_tcp_withdraw,
		.fetch = tfs_tcp_fetch,
		.cancel = tfs_tcp_cancel,
		.receive = tfs_tcp_on_refusal,
		.disconnect = disconnect,
		.destroy = destroy,
	};
	struct tfs_tcp *tcp = tfs_alloc(sizeof(*tcp));

	tcp->transport.ops = &ops;
	tcp->listener = listener;
	tcp->acceptor.enter = tfs_tcp_enter;
	tcp->streams =
		streams ? streams : (unsigned)tfs_min(tfs_max(default_streams(), 1), STREAMS_MAX);
	tcp->senders = tfs_workers_create(listener->loop, WORKERS_MAX);
	tcp->receivers = tfs_workers_create(listener->loop, WORKERS_MAX);
	tfs_list_init(&tcp->fetching);
	tfs_list_init(&tcp->serving);
	tfs_list_init(&tcp->stripes);
	listener->acceptors[TFS_FOR_LANE] = &tcp->acceptor;
	return &tcp->transport;
}

#include <errno.h>

#include "transport/tcp/lane.h"

static void on_request(struct tfs_watch *watch, uint32_t events);

static bool is_being_sent(struct tfs_tcp *tcp, const struct tfs_transfer *transfer)
{
	tfs_list_for_each (lane, &tcp->serving, struct tfs_lane, link)
		if (lane->range.transfer == transfer)
			return true;
	return false;
}

static void await_request(struct tfs_lane *lane)
{
	lane->request_size = 0;
	tfs_loop_watch(lane->tcp->listener->loop, &lane->watch, lane->fd, EPOLLIN, on_request);
}

static void finish_send(struct tfs_job *job)
{
	struct tfs_lane *lane = tfs_container_of(job, struct tfs_lane, job);
	struct tfs_transfer *transfer = lane->range.transfer;
	struct tfs_tcp *tcp = lane->tcp;

	/* The receiver sees only a broken lane, so a fault of this node is told here. */
	if (lane->err && lane->err != -EHOSTDOWN && lane->err != -ENOENT)
		tfs_event(tcp->listener->events, "error", "cannot send a tensor to node %s: %s",
			  tfs_links_name(tcp->transport.exchange->links, lane->peer),
			  lane->why.text);
	lane->range.transfer = NULL;
	if (lane->err || lane->is_cut)
		tfs_lane_destroy(lane);
	else
		await_request(lane);
	if (!tfs_transport_find_offer(&tcp->transport, transfer->peer, transfer->id) &&
	    !is_being_sent(tcp, transfer))
		tfs_transfer_withdrawn(transfer);
}

static bool take_request(struct tfs_lane *lane)
{
	struct tfs_reader reader =
		tfs_reader_of((struct tfs_bytes){ lane->request, sizeof(lane->request) });
	struct tfs_transfer *transfer =
		tfs_transport_find_offer(&lane->tcp->transport, lane->peer, tfs_get_u64(&reader));
	uint64_t offset = tfs_get_u64(&reader), size = tfs_get_u64(&reader);

	if (!transfer || !size || offset > transfer->size || size > transfer->size - offset)
		return false;
	lane->range = (struct tfs_range){ transfer, offset, size };
	tfs_lane_pump(lane, false, finish_send);
	return true;
}

static void on_request(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_lane *lane = tfs_container_of(watch, struct tfs_lane, watch);
	ssize_t size = recv(lane->fd, lane->request + lane->request_size,
			    sizeof(lane->request) - lane->request_size, MSG_DONTWAIT);

	if (size < 0 && errno == EAGAIN)
		return;
	lane->request_size += size > 0 ? (size_t)size : 0;
	if (size <= 0 || (lane->request_size == sizeof(lane->request) && !take_request(lane)))
		tfs_lane_destroy(lane);
}

void tfs_tcp_enter(struct tfs_acceptor *acceptor, uint64_t peer, int fd, struct tfs_tls *tls)
{
	struct tfs_tcp *tcp = tfs_container_of(acceptor, struct tfs_tcp, acceptor);
	struct tfs_lane *lane = tfs_lane_create(tcp, &tcp->serving, peer);

	tfs_lane_adopt(lane, fd);
	await_request(lane);
}

/* After a delivery a busy lane is only about to finish, and the receiver counts on keeping it. */
void tfs_tcp_withdraw(struct tfs_transport *transport, struct tfs_transfer *transfer,
		      bool was_delivered)
{
	struct tfs_tcp *tcp = tfs_tcp_of(transport);

	tfs_list_for_each (lane, &tcp->serving, struct tfs_lane, link)
		if (lane->range.transfer == transfer && was_delivered)
			tfs_lane_end_move(lane, 0);
		else if (lane->range.transfer == transfer)
			tfs_lane_cut(lane);
	if (!is_being_sent(tcp, transfer))
		tfs_transfer_withdrawn(transfer);
}

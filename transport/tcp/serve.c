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

/* Without this, the receiver would take the end of the lane for a reset, and ask again. */
static void refuse(const struct tfs_lane *lane, uint64_t id, const char *why)
{
	struct tfs_buf message = { 0 };

	tfs_put_u64(&message, id);
	tfs_put_text(&message, why);
	tfs_transport_send(&lane->tcp->transport, lane->peer, tfs_buf_bytes(&message));
	tfs_buf_finish(&message);
}

static void finish_send(struct tfs_job *job)
{
	struct tfs_lane *lane = tfs_container_of(job, struct tfs_lane, job);
	struct tfs_transfer *transfer = lane->range.transfer;
	struct tfs_tcp *tcp = lane->tcp;

	if (lane->err && lane->err != -EHOSTDOWN)
		refuse(lane, transfer->id, lane->why.text);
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

/*
 * A reset may have reached only the receiver. The lane that it has given up would then go on
 * holding the pin here, until TCP timed out. A stripe is known by its end.
 */
static void cut_replaced_lanes(struct tfs_tcp *tcp, const struct tfs_transfer *transfer,
			       uint64_t end)
{
	tfs_list_for_each (lane, &tcp->serving, struct tfs_lane, link)
		if (lane->range.transfer == transfer &&
		    lane->range.offset + lane->range.size == end)
			tfs_lane_cut(lane);
}

static bool take_request(struct tfs_lane *lane)
{
	struct tfs_reader reader =
		tfs_reader_of((struct tfs_bytes){ lane->request, sizeof(lane->request) });
	uint64_t id = tfs_get_u64(&reader), offset = tfs_get_u64(&reader),
		 size = tfs_get_u64(&reader);
	struct tfs_transfer *transfer =
		tfs_transport_find_offer(&lane->tcp->transport, lane->peer, id);

	if (!transfer || !size || offset > transfer->size || size > transfer->size - offset) {
		refuse(lane, id, transfer ? "the request is malformed" : "it gave up on this node");
		return false;
	}
	cut_replaced_lanes(lane->tcp, transfer, offset + size);
	lane->range = (struct tfs_range){ transfer, offset, size };
	tfs_lane_pump(lane, false, finish_send);
	return true;
}

static void on_request(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_lane *lane = tfs_container_of(watch, struct tfs_lane, watch);
	uint8_t *room = lane->request + lane->request_size;
	size_t missing = sizeof(lane->request) - lane->request_size;
	ssize_t size = lane->tls ? tfs_tls_read(lane->tls, room, missing, MSG_DONTWAIT)
				 : recv(lane->fd, room, missing, MSG_DONTWAIT);

	if (lane->tls ? size == -EAGAIN : size < 0 && errno == EAGAIN)
		return;
	lane->request_size += size > 0 ? (size_t)size : 0;
	if (size <= 0 || (lane->request_size == sizeof(lane->request) && !take_request(lane)))
		tfs_lane_destroy(lane);
}

void tfs_tcp_enter(struct tfs_acceptor *acceptor, uint64_t peer, int fd, struct tfs_tls *tls)
{
	struct tfs_tcp *tcp = tfs_container_of(acceptor, struct tfs_tcp, acceptor);
	struct tfs_lane *lane = tfs_lane_create(tcp, &tcp->serving, peer);

	tfs_lane_adopt(lane, fd, tls);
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

#include <errno.h>

#include "common/alloc.h"
#include "transport/tcp/lane.h"

#define STRIPE_MIN (8 * TFS_MIB)

/* Lanes to a peer beyond one transfer's stripes, so that small tensors can pass a large one. */
#define SPARE_LANES 3

/* To one peer, for all the transfers that clients carry out. */
#define LENT_LANES_MAX 64

struct fetch {
	size_t unfinished; /* stripes */
	int err;
	struct tfs_why why;
};

struct stripe {
	struct tfs_list link;
	struct tfs_range range;
};

static void assign_stripes(struct tfs_tcp *tcp);

static void end_stripe(struct tfs_transfer *transfer, int err, const char *why)
{
	struct fetch *fetch = transfer->state;

	if (err && !fetch->err)
		fetch->err = tfs_fail(&fetch->why, err, "%s", why);
	if (--fetch->unfinished)
		return;
	tfs_transfer_fetched(transfer, fetch->err, fetch->why.text);
	free(fetch);
}

/* The holder says nothing unasked, so anything to read on an idle lane is its end. */
static void on_hang_up(struct tfs_watch *watch, uint32_t events)
{
	tfs_lane_destroy(tfs_container_of(watch, struct tfs_lane, watch));
}

static void finish_receive(struct tfs_job *job)
{
	struct tfs_lane *lane = tfs_container_of(job, struct tfs_lane, job);
	struct tfs_tcp *tcp = lane->tcp;

	end_stripe(lane->range.transfer, lane->err, lane->why.text);
	lane->range.transfer = NULL;
	if (lane->err || lane->is_cut)
		tfs_lane_destroy(lane);
	else
		tfs_loop_watch(tcp->listener->loop, &lane->watch, lane->fd, EPOLLIN, on_hang_up);
	assign_stripes(tcp);
}

static void on_dialed(void *context, const struct tfs_dialed *dialed)
{
	struct tfs_lane *lane = context;

	lane->dial = NULL;
	if (dialed->status) {
		lane->err =
			tfs_fail(&lane->why, -EHOSTDOWN, "cannot connect to it: %s", dialed->why);
		finish_receive(&lane->job);
		return;
	}
	tfs_lane_adopt(lane, dialed->fd);
	tfs_lane_pump(lane, true, finish_receive);
}

static void dial(struct tfs_lane *lane)
{
	static const struct tfs_endpoint nowhere;
	const struct tfs_endpoint *endpoint =
		tfs_links_endpoint(lane->tcp->transport.exchange->links, lane->peer);
	struct tfs_dialing call = {
		.endpoint = endpoint ? *endpoint : nowhere,
		.incarnation = lane->peer,
		.purpose = TFS_FOR_LANE,
		.done = on_dialed,
		.context = lane,
	};

	lane->dial = tfs_dial(lane->tcp->listener, &call);
}

/* An idle lane to the peer, else a new one, or NULL if the transfer's group has enough. */
static struct tfs_lane *find_lane(struct tfs_tcp *tcp, const struct tfs_transfer *transfer)
{
	struct tfs_lane *idle = NULL;
	unsigned busy = 0, lent = 0;

	tfs_list_for_each (lane, &tcp->fetching, struct tfs_lane, link) {
		if (lane->peer != transfer->peer)
			continue;
		if (!lane->range.transfer) {
			idle = idle ? idle : lane;
			continue;
		}
		busy += lane->range.transfer->group == transfer->group;
		lent += lane->range.transfer->group && transfer->group;
	}
	if (busy >= tcp->streams + SPARE_LANES || lent >= LENT_LANES_MAX)
		return NULL;
	return idle ? idle : tfs_lane_create(tcp, &tcp->fetching, transfer->peer);
}

static void assign_stripes(struct tfs_tcp *tcp)
{
	tfs_list_for_each (stripe, &tcp->stripes, struct stripe, link) {
		struct tfs_lane *lane = find_lane(tcp, stripe->range.transfer);

		if (!lane)
			continue;
		lane->range = stripe->range;
		tfs_list_remove(&stripe->link);
		free(stripe);
		if (lane->fd < 0)
			dial(lane);
		else
			tfs_lane_pump(lane, true, finish_receive);
	}
}

void tfs_tcp_fetch(struct tfs_transport *transport, struct tfs_transfer *transfer,
		   struct tfs_bytes description)
{
	struct tfs_tcp *tcp = tfs_tcp_of(transport);
	struct fetch *fetch = tfs_alloc(sizeof(*fetch));
	uint64_t stripe_size = tfs_round_up(transfer->size / tcp->streams + 1, STRIPE_MIN);

	transfer->state = fetch;
	for (uint64_t offset = 0; offset < transfer->size; offset += stripe_size) {
		struct stripe *stripe = tfs_alloc(sizeof(*stripe));

		stripe->range = (struct tfs_range){ transfer, offset,
						    tfs_min(stripe_size, transfer->size - offset) };
		tfs_list_append(&tcp->stripes, &stripe->link);
		fetch->unfinished++;
	}
	assign_stripes(tcp);
}

void tfs_tcp_cancel(struct tfs_transport *transport, struct tfs_transfer *transfer)
{
	struct tfs_tcp *tcp = tfs_tcp_of(transport);
	size_t unstarted = 0;

	tfs_list_for_each (stripe, &tcp->stripes, struct stripe, link) {
		if (stripe->range.transfer != transfer)
			continue;
		tfs_list_remove(&stripe->link);
		free(stripe);
		unstarted++;
	}
	tfs_list_for_each (lane, &tcp->fetching, struct tfs_lane, link) {
		if (lane->range.transfer != transfer)
			continue;
		unstarted += !!lane->dial;
		if (lane->dial)
			tfs_lane_destroy(lane);
		else
			tfs_lane_cut(lane);
	}
	while (unstarted--)
		end_stripe(transfer, -ECANCELED, "it was cancelled");
	assign_stripes(tcp);
}

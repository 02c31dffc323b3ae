/*
 * The receiver's lanes. A transfer is cut into stripes, each of which is asked for on a lane. When
 * a lane breaks, the rest of its stripe is asked for on another: the holder keeps its pin
 * meanwhile, and says so on the control link if it cannot go on.
 */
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
	bool has_resumed;
	int err;
	struct tfs_why why;
};

struct stripe {
	struct tfs_list link;
	struct tfs_range range;
	struct tfs_timer pause; /* it takes no lane while this runs */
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

static struct stripe *add_stripe(struct tfs_tcp *tcp, struct tfs_range range)
{
	struct stripe *stripe = tfs_alloc(sizeof(*stripe));

	stripe->range = range;
	tfs_list_append(&tcp->stripes, &stripe->link);
	return stripe;
}

static void end_pause(struct tfs_timer *timer)
{
	struct stripe *stripe = tfs_container_of(timer, struct stripe, pause);

	assign_stripes(tfs_tcp_of(stripe->range.transfer->transport));
}

/* Queues what a broken lane has left, unless tries have brought nothing for a peer timeout. */
static bool resume(const struct tfs_lane *lane)
{
	struct tfs_range rest = lane->range;
	struct tfs_exchange *exchange = rest.transfer->exchange;
	struct fetch *fetch = rest.transfer->state;
	uint64_t pause_ms = lane->arrived ? 0 : tfs_min(rest.paused_ms + 1, TFS_REDIAL_MAX_MS);

	rest.offset += lane->arrived;
	rest.size -= lane->arrived;
	rest.paused_ms = lane->arrived ? 0 : rest.paused_ms + pause_ms;
	if (fetch->err || rest.paused_ms > exchange->links->silence_ms)
		return false;
	if (!fetch->has_resumed)
		tfs_event(
			exchange->events, "resuming",
			"a connection to node %s broke during a transfer, which asks for the rest",
			tfs_links_name(exchange->links, lane->peer));
	fetch->has_resumed = true;
	exchange->resumes++;

	struct stripe *stripe = add_stripe(lane->tcp, rest);

	if (pause_ms)
		tfs_loop_after(exchange->loop, &stripe->pause, pause_ms, end_pause);
	return true;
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

	lane->received += lane->range.size;
	if (lane->err != -EHOSTDOWN || lane->is_cut || !resume(lane))
		end_stripe(lane->range.transfer, lane->err, lane->why.text);
	lane->range.transfer = NULL;
	if (lane->err || lane->is_cut || (lane->tls && lane->received > TFS_TLS_BYTES_MAX))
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
		/* Any other failure would only repeat itself. Nothing listens for a dead node. */
		lane->is_cut = !tfs_dial_was_reset(dialed);
		lane->err =
			tfs_fail(&lane->why, -EHOSTDOWN, "cannot connect to it: %s", dialed->why);
		finish_receive(&lane->job);
		return;
	}
	tfs_lane_adopt(lane, dialed->fd, dialed->tls);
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
		struct tfs_lane *lane = tfs_timer_is_running(&stripe->pause)
						? NULL
						: find_lane(tcp, stripe->range.transfer);

		if (!lane)
			continue;
		lane->range = stripe->range;
		lane->arrived = 0;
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
		add_stripe(tcp,
			   (struct tfs_range){ transfer, offset,
					       tfs_min(stripe_size, transfer->size - offset) });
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
		tfs_loop_stop_timer(tcp->listener->loop, &stripe->pause);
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

static struct tfs_transfer *find_fetch(struct tfs_tcp *tcp, uint64_t id)
{
	tfs_list_for_each (stripe, &tcp->stripes, struct stripe, link)
		if (stripe->range.transfer->id == id)
			return stripe->range.transfer;
	tfs_list_for_each (lane, &tcp->fetching, struct tfs_lane, link)
		if (lane->range.transfer && lane->range.transfer->id == id)
			return lane->range.transfer;
	return NULL;
}

int tfs_tcp_on_refusal(struct tfs_transport *transport, uint64_t peer, struct tfs_bytes message)
{
	struct tfs_reader reader = tfs_reader_of(message);
	struct tfs_transfer *transfer = find_fetch(tfs_tcp_of(transport), tfs_get_u64(&reader));
	const char *why = tfs_get_text(&reader, TENSORFS_MESSAGE_MAX);

	if (reader.failed)
		return -EPROTO;
	if (!transfer || transfer->peer != peer)
		return 0;

	struct fetch *fetch = transfer->state;

	if (!fetch->err)
		fetch->err = tfs_fail(&fetch->why, -EHOSTDOWN, "it cannot go on sending: %s", why);
	tfs_tcp_cancel(transport, transfer);
	return 0;
}

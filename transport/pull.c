/* The receiver's end of the exchange: groups pulls into sets, and carries each set to its end. */
#include <errno.h>
#include <inttypes.h>

#include "common/slab.h"
#include "common/text.h"
#include "tensor/desc.h"
#include "transport/exchange_parts.h"

/* A set completes as a whole, so a larger one would only make its first tensors late. */
#define PULL_SET_BYTES (256 * TFS_MIB)
#define WATCHDOG_CHECKS 4
#define RETRY_MS 2
#define DAMAGES_MAX 3

/*
 * How many stall timeouts a pull waits for its relay to get the bytes. It is a last resort: if the
 * relay's own transfer stalls, the watchdog on that node ends it sooner.
 */
#define RELAY_STALLS 8

enum stage {
	ASKED,
	FETCHING,
	CONFIRMING
};

struct tfs_pull_set {
	struct tfs_slot slot;
	struct tfs_transfer transfer;
	enum stage stage;
	struct tfs_list pulls;
	size_t wanted; /* pulls that are not cancelled */
	uint64_t seen_moved;
	unsigned still_checks;
	int err; /* why it is being given up */
	char *why;
	struct tfs_task ending;
	struct tfs_checksum *checksum; /* of what has arrived, if it is verified */
	bool is_confirmed;	       /* by RELEASED */
	uint64_t holders_checksum;
};

static void dispatch(struct tfs_task *task);

static void enqueue(struct tfs_exchange *exchange, struct tfs_pull *pull)
{
	pull->set = NULL;
	tfs_list_append(&exchange->queue, &pull->link);
	tfs_loop_defer(exchange->loop, &exchange->dispatch, dispatch);
}

void tfs_exchange_pull(struct tfs_exchange *exchange, struct tfs_pull *pull)
{
	pull->avoided = pull->block->is_external ? ~(1U << TENSORFS_VIA_TCP) : 0;
	pull->damages = 0;
	pull->is_cancelled = false;
	pull->retry_until_ms = tfs_now_ms() + RELAY_STALLS * exchange->stall_ms;
	enqueue(exchange, pull);
}

/* Takes a pull out of its set, before the callback that may free it or cancel other pulls. */
static void detach(struct tfs_pull *pull)
{
	tfs_list_remove(&pull->link);
	pull->set->wanted -= !pull->is_cancelled;
	pull->set = NULL;
}

static bool has_other_transport(const struct tfs_exchange *exchange, unsigned avoided)
{
	for (size_t i = 0; i < exchange->transport_count; i++)
		if (!(avoided & 1U << exchange->transports[i]->ops->via))
			return true;
	return false;
}

/* Where the transport failed and the peer did not, the pull tries the next best. */
static bool fall_back(struct tfs_pull_set *set, struct tfs_pull *pull)
{
	struct tfs_transfer *transfer = &set->transfer;
	struct tfs_exchange *exchange = transfer->exchange;

	if (!transfer->transport || transfer->transport->ops->via == TENSORFS_VIA_TCP ||
	    pull->is_cancelled || exchange->is_stopped ||
	    !tfs_links_reach(exchange->links, transfer->peer))
		return false;
	pull->avoided |= 1U << transfer->transport->ops->via;
	if (!has_other_transport(exchange, pull->avoided))
		return false;
	tfs_exchange_note_fallback(exchange, transfer->peer, transfer->transport->ops->via,
				   set->why);
	enqueue(exchange, pull);
	return true;
}

static bool fetch_again(struct tfs_pull_set *set, struct tfs_pull *pull)
{
	if (set->err != -EBADMSG || ++pull->damages >= DAMAGES_MAX)
		return false;
	enqueue(set->transfer.exchange, pull);
	return true;
}

static void report_damage(const struct tfs_pull_set *set)
{
	const struct tfs_transfer *transfer = &set->transfer;

	tfs_event(
		transfer->exchange->events, "damaged",
		"a transfer of %" PRIu64
		" bytes from node %s is discarded: %s; check the network and the memory of both hosts",
		transfer->size, tfs_links_name(transfer->exchange->links, transfer->peer),
		set->why);
}

static void end(struct tfs_task *task)
{
	struct tfs_pull_set *set = tfs_container_of(task, struct tfs_pull_set, ending);
	struct tfs_transfer *transfer = &set->transfer;
	enum tensorfs_transport via =
		transfer->transport ? transfer->transport->ops->via : TENSORFS_VIA_INLINE;
	struct tfs_pull *pull;
	struct tfs_why why;

	/* A worker is reading the blocks. on_checksum() comes back here. */
	if (tfs_checksum_cancel(set->checksum))
		return;
	free(set->checksum);
	tfs_table_remove(&transfer->exchange->pull_sets, &set->slot);
	tfs_why_set(&why, "pulling it from node %s failed: %s",
		    tfs_links_name(transfer->exchange->links, transfer->peer),
		    set->err ? set->why : "");
	if (!set->err)
		transfer->exchange->received_bytes[via] += transfer->size;
	if (set->err == -EBADMSG)
		report_damage(set);
	if (transfer->exchange->ended)
		transfer->exchange->ended(&(struct tfs_transfer_report){ transfer, true },
					  set->err);
	while ((pull = tfs_list_first(&set->pulls, struct tfs_pull, link))) {
		detach(pull);
		if (!set->err || !(fetch_again(set, pull) || fall_back(set, pull)))
			pull->done(pull, set->err, why.text, via);
	}
	free(transfer->blocks);
	free(set->why);
	tfs_slab_free(set);
}

static bool is_ending(const struct tfs_pull_set *set)
{
	return set->ending.run;
}

static void end_soon(struct tfs_pull_set *set)
{
	if (!is_ending(set))
		tfs_loop_defer(set->transfer.exchange->loop, &set->ending, end);
}

static void release(struct tfs_pull_set *set, bool was_delivered)
{
	uint8_t body = was_delivered;

	tfs_exchange_send(set->transfer.exchange, set->transfer.peer, TFS_XMSG_RELEASE,
			  set->transfer.id, (struct tfs_bytes){ &body, sizeof(body) });
}

static void give_up(struct tfs_pull_set *set, int err, const char *why)
{
	if (set->err || is_ending(set))
		return;
	set->err = err;
	set->why = tfs_strdup(why);
	if (set->stage == FETCHING) {
		set->transfer.transport->ops->cancel(set->transfer.transport, &set->transfer);
		return;
	}
	if (set->stage == ASKED)
		release(set, false);
	end_soon(set);
}

void tfs_exchange_cancel(struct tfs_pull *pull)
{
	if (pull->is_cancelled)
		return;
	pull->is_cancelled = true;
	if (pull->set && !--pull->set->wanted)
		give_up(pull->set, -ECANCELED, "nobody wants it any more");
}

void tfs_pull_sets_disconnect(struct tfs_exchange *exchange, uint64_t peer)
{
	tfs_table_for_each (set, &exchange->pull_sets, struct tfs_pull_set)
		if (!peer || set->transfer.peer == peer)
			give_up(set, -EHOSTDOWN, "that node is unreachable; see .sys/nodes");
}

static bool is_peer_moving(const struct tfs_exchange *exchange, uint64_t peer)
{
	tfs_table_for_each (set, &exchange->pull_sets, struct tfs_pull_set)
		if (set->transfer.peer == peer && set->seen_moved && !set->still_checks)
			return true;
	return false;
}

/*
 * A set that makes no progress may only be queued behind another from the same peer. So it times
 * out only when none of that peer's sets has moved for stall_ms.
 */
static void watch_progress(struct tfs_timer *timer)
{
	struct tfs_exchange *exchange = tfs_container_of(timer, struct tfs_exchange, watchdog);
	struct tfs_why why;

	tfs_table_for_each (set, &exchange->pull_sets, struct tfs_pull_set) {
		uint64_t moved = set->transfer.moved + (set->checksum ? set->checksum->hashed : 0);

		set->still_checks = moved == set->seen_moved ? set->still_checks + 1 : 0;
		set->seen_moved = moved;
	}
	tfs_why_set(
		&why,
		"the transfer made no progress for %s s; check the network between the nodes, and whether a process that shares it is stopped",
		tfs_seconds_text(exchange->stall_ms).text);
	tfs_table_for_each (set, &exchange->pull_sets, struct tfs_pull_set) {
		if (set->still_checks <= 1)
			continue;
		if (is_peer_moving(exchange, set->transfer.peer))
			set->still_checks = 1;
		else if (set->still_checks > WATCHDOG_CHECKS)
			give_up(set, -ETIMEDOUT, why.text);
	}
	if (tfs_table_count(&exchange->pull_sets))
		tfs_loop_after(exchange->loop, timer, exchange->stall_ms / WATCHDOG_CHECKS,
			       watch_progress);
}

static size_t rank_transports(const struct tfs_pull_set *set, unsigned avoided,
			      struct tfs_transport *order[TFS_TRANSPORTS_MAX])
{
	const struct tfs_exchange *exchange = set->transfer.exchange;
	enum tfs_rank ranks[TFS_TRANSPORTS_MAX];
	size_t total = exchange->transport_count, count = 0;

	for (size_t i = 0; i < total; i++)
		ranks[i] = tfs_transport_rank(exchange->transports[i], &set->transfer);
	for (enum tfs_rank rank = 0; rank < TFS_RANKS; rank++)
		for (size_t i = 0; i < total; i++)
			if (ranks[i] == rank &&
			    !(avoided & 1U << exchange->transports[i]->ops->via))
				order[count++] = exchange->transports[i];
	return count;
}

/* Gives the last transport's reason if none can be used. */
static int put_proposals(struct tfs_pull_set *set, unsigned avoided, struct tfs_buf *body,
			 struct tfs_why *why)
{
	struct tfs_exchange *exchange = set->transfer.exchange;
	struct tfs_buf proposal = { 0 };
	size_t before = body->size;
	int err = -ENOTSUP;
	struct tfs_transport *order[TFS_TRANSPORTS_MAX];
	size_t count = rank_transports(set, avoided, order);

	for (size_t i = 0; i < count; i++) {
		struct tfs_transport *transport = order[i];

		proposal.size = 0;
		err = transport->ops->propose(transport, &set->transfer, &proposal, why);
		if (!err) {
			tfs_put_u8(body, (uint8_t)transport->ops->via);
			tfs_put_bytes(body, tfs_buf_bytes(&proposal));
		} else if (err != -ENOTSUP && exchange->transport_count > 1) {
			tfs_exchange_note_fallback(exchange, set->transfer.peer,
						   transport->ops->via, why->text);
		}
	}
	tfs_buf_finish(&proposal);
	return body->size > before ? 0 : err;
}

static void ask(struct tfs_pull_set *set, unsigned avoided)
{
	struct tfs_transfer *transfer = &set->transfer;
	struct tfs_buf body = { 0 };
	struct tfs_why why = { "no transport is left to try" };

	/*
	 * Naming no space keeps tensors out of the OFFER, from where only a pool could take them.
	 */
	tfs_put_u8(&body, transfer->blocks[0]->is_external ? TENSORFS_AUTO
							   : (uint8_t)transfer->pool->space);
	tfs_put_u32(&body, (uint32_t)transfer->count);
	tfs_list_for_each (pull, &set->pulls, struct tfs_pull, link) {
		tfs_put_u64(&body, pull->id);
		tfs_put_u64(&body, pull->offset);
		tfs_put_u64(&body, pull->block->size);
	}

	int err = put_proposals(set, avoided, &body, &why);

	if (err)
		give_up(set, err, why.text);
	else
		tfs_exchange_send(transfer->exchange, transfer->peer,
				  transfer->exchange->verifies ? TFS_XMSG_VERIFIED_PULL
							       : TFS_XMSG_PULL,
				  transfer->id, tfs_buf_bytes(&body));
	tfs_buf_finish(&body);
}

static bool go_together(const struct tfs_pull *a, const struct tfs_pull *b)
{
	if (a->goes_alone || b->goes_alone)
		return a == b;
	return a->peer == b->peer && a->block->pool == b->block->pool && a->avoided == b->avoided &&
	       a->set_limit == b->set_limit && a->group == b->group && !b->is_cancelled;
}

/* Takes from the queue the pulls that can travel with its first. */
static void gather(struct tfs_pull_set *set, const struct tfs_pull *first)
{
	struct tfs_transfer *transfer = &set->transfer;
	struct tfs_exchange *exchange = transfer->exchange;
	uint64_t size = 0;

	tfs_list_for_each (pull, &exchange->queue, struct tfs_pull, link) {
		if (!go_together(first, pull))
			continue;
		size += pull->block->size;
		if (set->wanted == TFS_PULL_SET_TENSORS ||
		    (set->wanted && size > (first->set_limit ? first->set_limit : PULL_SET_BYTES)))
			break;
		set->transfer.group = pull->group;
		tfs_list_remove(&pull->link);
		tfs_list_append(&set->pulls, &pull->link);
		pull->set = set;
		set->wanted++;
	}
	transfer->blocks = tfs_alloc(set->wanted * sizeof(struct tfs_block *));
	tfs_list_for_each (pull, &set->pulls, struct tfs_pull, link)
		tfs_transfer_add(transfer, pull->block);
}

static void start_set(struct tfs_exchange *exchange, const struct tfs_pull *first)
{
	struct tfs_pull_set *set = tfs_slab_alloc(sizeof(*set));

	set->transfer.exchange = exchange;
	set->transfer.peer = first->peer;
	set->transfer.id = ++exchange->last_id;
	set->transfer.started_ns = tfs_clock_ns(CLOCK_MONOTONIC);
	tfs_list_init(&set->pulls);
	tfs_table_add_id(&exchange->pull_sets, &set->slot, &set->transfer.id);
	gather(set, first);
	if (exchange->is_stopped || !tfs_links_reach(exchange->links, first->peer))
		give_up(set, -EHOSTDOWN, "that node is unreachable; see .sys/nodes");
	else
		ask(set, first->avoided);
	if (!tfs_timer_is_running(&exchange->watchdog))
		tfs_loop_after(exchange->loop, &exchange->watchdog,
			       exchange->stall_ms / WATCHDOG_CHECKS, watch_progress);
}

static void dispatch(struct tfs_task *task)
{
	struct tfs_exchange *exchange = tfs_container_of(task, struct tfs_exchange, dispatch);
	struct tfs_pull *first;

	while ((first = tfs_list_first(&exchange->queue, struct tfs_pull, link))) {
		if (first->is_cancelled) {
			tfs_list_remove(&first->link);
			first->done(first, -ECANCELED, "nobody wants it any more",
				    TENSORFS_VIA_INLINE);
		} else {
			start_set(exchange, first);
		}
	}
}

static struct tfs_pull_set *find(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
				 enum stage stage)
{
	struct tfs_pull_set *set = tfs_table_find_id(&exchange->pull_sets, id);

	return set && set->transfer.peer == peer && set->stage == stage && !is_ending(set) ? set
											   : NULL;
}

static void retry_early(struct tfs_timer *timer)
{
	struct tfs_exchange *exchange = tfs_container_of(timer, struct tfs_exchange, retry);

	tfs_list_splice(&exchange->queue, &exchange->early);
	tfs_loop_defer(exchange->loop, &exchange->dispatch, dispatch);
}

static void wait_for_relay(struct tfs_exchange *exchange, struct tfs_pull *pull)
{
	if (tfs_now_ms() >= pull->retry_until_ms) {
		pull->done(pull, -EHOSTDOWN, "the node that should relay it never got it",
			   TENSORFS_VIA_INLINE);
		return;
	}
	tfs_list_append(&exchange->early, &pull->link);
	if (!tfs_timer_is_running(&exchange->retry))
		tfs_loop_after(exchange->loop, &exchange->retry, RETRY_MS, retry_early);
}

static void take_item(struct tfs_pull_set *set, struct tfs_pull *pull, struct tfs_reader *body)
{
	struct tfs_exchange *exchange = set->transfer.exchange;
	uint8_t item = tfs_get_u8(body);
	struct tfs_bytes bytes =
		item == TFS_ITEM_INLINE ? tfs_get_bytes(body) : (struct tfs_bytes){ 0 };
	int err = item == TFS_ITEM_FAILED ? tfs_get_status(body) : -ENOENT;
	const char *why = item == TFS_ITEM_FAILED ? tfs_get_text(body, TENSORFS_MESSAGE_MAX)
						  : "its holder no longer has it";

	tfs_reader_require(body, item <= TFS_ITEM_FAILED && err);
	if (item == TFS_ITEM_INLINE)
		tfs_reader_require(body, bytes.size == pull->block->size &&
						 tfs_block_is_addressable(pull->block));
	if (body->failed || item == TFS_ITEM_PINNED) {
		tfs_transfer_add(&set->transfer, pull->block);
		return;
	}
	detach(pull);
	if (item == TFS_ITEM_LATER) {
		enqueue(exchange, pull);
	} else if (item == TFS_ITEM_NOT_YET) {
		wait_for_relay(exchange, pull);
	} else if (bytes.data) {
		memcpy(tfs_block_data(pull->block), bytes.data, bytes.size);
		exchange->received_bytes[TENSORFS_VIA_INLINE] += bytes.size;
		pull->done(pull, 0, "", TENSORFS_VIA_INLINE);
	} else {
		pull->done(pull, err, why, TENSORFS_VIA_INLINE);
	}
}

int tfs_pull_set_on_offer(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
			  struct tfs_reader *body)
{
	struct tfs_pull_set *set = find(exchange, peer, id, ASKED);

	if (!set)
		return 0;

	struct tfs_transfer *transfer = &set->transfer;

	transfer->count = transfer->size = 0;
	tfs_list_for_each (pull, &set->pulls, struct tfs_pull, link)
		take_item(set, pull, body);

	int status = tfs_get_status(body);
	const char *why = tfs_get_text(body, TENSORFS_MESSAGE_MAX);
	struct tfs_transport *transport = tfs_exchange_transport(exchange, tfs_get_u8(body));
	struct tfs_bytes description = tfs_get_bytes(body);

	if (body->failed || (transfer->count && !status && !transport)) {
		give_up(set, -EPROTO, "its offer is malformed");
		return -EPROTO;
	}
	if (status || (transfer->count && !set->wanted)) {
		give_up(set, status ? status : -ECANCELED, why);
	} else if (!transfer->count || set->err) {
		end_soon(set);
	} else {
		set->stage = FETCHING;
		transfer->transport = transport;
		transport->ops->fetch(transport, transfer, description);
	}
	return 0;
}

static void end_if_checked(struct tfs_pull_set *set)
{
	const struct tfs_checksum *checksum = set->checksum;

	if (!set->is_confirmed || tfs_checksum_is_running(checksum))
		return;
	if (checksum && checksum->err)
		give_up(set, checksum->err, checksum->why.text);
	else if (checksum && checksum->value != set->holders_checksum)
		give_up(set, -EBADMSG, "its checksum is not the holder's");
	else
		end_soon(set);
}

static void on_checksum(struct tfs_transfer *transfer)
{
	struct tfs_pull_set *set = tfs_container_of(transfer, struct tfs_pull_set, transfer);

	if (is_ending(set))
		tfs_loop_defer(transfer->exchange->loop, &set->ending, end);
	else
		end_if_checked(set);
}

void tfs_transfer_fetched(struct tfs_transfer *transfer, int err, const char *why)
{
	struct tfs_pull_set *set = tfs_container_of(transfer, struct tfs_pull_set, transfer);

	set->stage = CONFIRMING;
	if (err)
		give_up(set, err, why);
	release(set, !set->err);
	if (set->err)
		end_soon(set);
	else if (transfer->exchange->verifies)
		set->checksum = tfs_checksum_start(transfer, on_checksum);
}

int tfs_pull_set_on_released(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
			     struct tfs_reader *body)
{
	struct tfs_pull_set *set = find(exchange, peer, id, CONFIRMING);
	bool was_pinned = tfs_get_u8(body);
	int status = 0;
	const char *why = "";

	if (!set)
		return body->failed ? -EPROTO : 0;
	if (was_pinned && set->checksum) {
		status = tfs_get_status(body);
		why = tfs_get_text(body, TENSORFS_MESSAGE_MAX);
		set->holders_checksum = tfs_get_u64(body);
	}
	set->is_confirmed = true;
	if (body->failed)
		give_up(set, -EPROTO, "its answer is malformed");
	else if (!was_pinned)
		give_up(set, -EHOSTDOWN, "that node gave up on this one during the transfer");
	else if (status)
		give_up(set, status, why);
	else
		end_if_checked(set);
	return body->failed ? -EPROTO : 0;
}

void tfs_pull_sets_each(struct tfs_exchange *exchange,
			void (*visit)(void *, const struct tfs_transfer_report *), void *context)
{
	tfs_table_for_each (set, &exchange->pull_sets, struct tfs_pull_set)
		visit(context, &(struct tfs_transfer_report){ &set->transfer, true });
}

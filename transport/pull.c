/* The receiver's end of the exchange. */
#include <errno.h>

#include "common/alloc.h"
#include "common/text.h"
#include "tensor/desc.h"
#include "transport/exchange_parts.h"

/* A batch completes as a whole, so a larger one would only make its first tensors late. */
#define BATCH_BYTES (256 * TFS_MIB)
#define WATCHDOG_CHECKS 4
#define RETRY_MS 2

/* A relay's own transfer has the watchdog, so this only ends a wait that should never be. */
#define RELAY_PATIENCE 8

enum stage {
	ASKED,
	FETCHING,
	CONFIRMING
};

struct tfs_batch {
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
};

static void dispatch(struct tfs_task *task);

static void enqueue(struct tfs_exchange *exchange, struct tfs_pull *pull)
{
	pull->batch = NULL;
	tfs_list_append(&exchange->queue, &pull->link);
	tfs_loop_defer(exchange->loop, &exchange->dispatch, dispatch);
}

void tfs_exchange_pull(struct tfs_exchange *exchange, struct tfs_pull *pull)
{
	pull->shunned = 0;
	pull->is_cancelled = false;
	pull->patient_until_ms = tfs_now_ms() + RELAY_PATIENCE * exchange->stall_ms;
	enqueue(exchange, pull);
}

/* Takes a pull out of its batch, before the callback that may free it or cancel its fellows. */
static void detach(struct tfs_pull *pull)
{
	tfs_list_remove(&pull->link);
	pull->batch->wanted -= !pull->is_cancelled;
	pull->batch = NULL;
}

static bool has_other_transport(const struct tfs_exchange *exchange, unsigned shunned)
{
	for (size_t i = 0; i < exchange->transport_count; i++)
		if (!(shunned & 1U << exchange->transports[i]->ops->via))
			return true;
	return false;
}

/* Where the transport failed and the peer did not, the pull tries the next best. */
static bool fall_back(struct tfs_batch *batch, struct tfs_pull *pull)
{
	struct tfs_transfer *transfer = &batch->transfer;
	struct tfs_exchange *exchange = transfer->exchange;

	if (!transfer->transport || transfer->transport->ops->via == TENSORFS_VIA_TCP ||
	    pull->is_cancelled || exchange->is_stopped ||
	    !tfs_links_reach(exchange->links, transfer->peer))
		return false;
	pull->shunned |= 1U << transfer->transport->ops->via;
	if (!has_other_transport(exchange, pull->shunned))
		return false;
	tfs_exchange_note_fallback(exchange, transfer->peer, transfer->transport->ops->via,
				   batch->why);
	enqueue(exchange, pull);
	return true;
}

static void end(struct tfs_task *task)
{
	struct tfs_batch *batch = tfs_container_of(task, struct tfs_batch, ending);
	struct tfs_transfer *transfer = &batch->transfer;
	enum tensorfs_transport via =
		transfer->transport ? transfer->transport->ops->via : TENSORFS_VIA_INLINE;
	struct tfs_pull *pull;
	struct tfs_why why;

	tfs_table_remove(&transfer->exchange->batches, &batch->slot);
	tfs_why_set(&why, "pulling it from node %s failed: %s",
		    tfs_links_name(transfer->exchange->links, transfer->peer),
		    batch->err ? batch->why : "");
	if (!batch->err)
		transfer->exchange->received_bytes[via] += transfer->size;
	if (transfer->exchange->ended)
		transfer->exchange->ended(&(struct tfs_transfer_report){ transfer, true },
					  batch->err);
	while ((pull = tfs_list_first(&batch->pulls, struct tfs_pull, link))) {
		detach(pull);
		if (!batch->err || !fall_back(batch, pull))
			pull->done(pull, batch->err, why.text, via);
	}
	free(transfer->blocks);
	free(batch->why);
	free(batch);
}

static bool is_ending(const struct tfs_batch *batch)
{
	return batch->ending.run;
}

static void end_soon(struct tfs_batch *batch)
{
	if (!is_ending(batch))
		tfs_loop_defer(batch->transfer.exchange->loop, &batch->ending, end);
}

static void release(struct tfs_batch *batch, bool was_delivered)
{
	uint8_t body = was_delivered;

	tfs_exchange_send(batch->transfer.exchange, batch->transfer.peer, TFS_XMSG_RELEASE,
			  batch->transfer.id, (struct tfs_bytes){ &body, sizeof(body) });
}

static void give_up(struct tfs_batch *batch, int err, const char *why)
{
	if (batch->err || is_ending(batch))
		return;
	batch->err = err;
	batch->why = tfs_strdup(why);
	if (batch->stage == FETCHING) {
		batch->transfer.transport->ops->cancel(batch->transfer.transport, &batch->transfer);
		return;
	}
	if (batch->stage == ASKED)
		release(batch, false);
	end_soon(batch);
}

void tfs_exchange_cancel(struct tfs_pull *pull)
{
	if (pull->is_cancelled)
		return;
	pull->is_cancelled = true;
	if (pull->batch && !--pull->batch->wanted)
		give_up(pull->batch, -ECANCELED, "nobody wants it any more");
}

void tfs_batches_disconnect(struct tfs_exchange *exchange, uint64_t peer)
{
	tfs_table_for_each (batch, &exchange->batches, struct tfs_batch)
		if (!peer || batch->transfer.peer == peer)
			give_up(batch, -EHOSTDOWN, "that node is unreachable; see .sys/nodes");
}

static bool is_peer_moving(const struct tfs_exchange *exchange, uint64_t peer)
{
	tfs_table_for_each (batch, &exchange->batches, struct tfs_batch)
		if (batch->transfer.peer == peer && batch->seen_moved && !batch->still_checks)
			return true;
	return false;
}

/* A batch that stands still may only be queued behind another, so it is peers that stall. */
static void watch_progress(struct tfs_timer *timer)
{
	struct tfs_exchange *exchange = tfs_container_of(timer, struct tfs_exchange, watchdog);
	struct tfs_why why;

	tfs_table_for_each (batch, &exchange->batches, struct tfs_batch) {
		uint64_t moved = batch->transfer.moved;

		batch->still_checks = moved == batch->seen_moved ? batch->still_checks + 1 : 0;
		batch->seen_moved = moved;
	}
	tfs_why_set(&why,
		    "the transfer made no progress for %s s; check the network between the nodes",
		    tfs_seconds_text(exchange->stall_ms).text);
	tfs_table_for_each (batch, &exchange->batches, struct tfs_batch) {
		if (batch->still_checks <= 1)
			continue;
		if (is_peer_moving(exchange, batch->transfer.peer))
			batch->still_checks = 1;
		else if (batch->still_checks > WATCHDOG_CHECKS)
			give_up(batch, -ETIMEDOUT, why.text);
	}
	if (tfs_table_count(&exchange->batches))
		tfs_loop_after(exchange->loop, timer, exchange->stall_ms / WATCHDOG_CHECKS,
			       watch_progress);
}

static size_t rank_transports(const struct tfs_batch *batch, unsigned shunned,
			      struct tfs_transport *order[TFS_TRANSPORTS_MAX])
{
	const struct tfs_exchange *exchange = batch->transfer.exchange;
	enum tfs_rank ranks[TFS_TRANSPORTS_MAX];
	size_t total = exchange->transport_count, count = 0;

	for (size_t i = 0; i < total; i++)
		ranks[i] = tfs_transport_rank(exchange->transports[i], &batch->transfer);
	for (enum tfs_rank rank = 0; rank < TFS_RANKS; rank++)
		for (size_t i = 0; i < total; i++)
			if (ranks[i] == rank &&
			    !(shunned & 1U << exchange->transports[i]->ops->via))
				order[count++] = exchange->transports[i];
	return count;
}

/* Gives the last transport's reason if none can be used. */
static int put_proposals(struct tfs_batch *batch, unsigned shunned, struct tfs_buf *body,
			 struct tfs_why *why)
{
	struct tfs_exchange *exchange = batch->transfer.exchange;
	struct tfs_buf proposal = { 0 };
	size_t before = body->size;
	int err = -ENOTSUP;
	struct tfs_transport *order[TFS_TRANSPORTS_MAX];
	size_t count = rank_transports(batch, shunned, order);

	for (size_t i = 0; i < count; i++) {
		struct tfs_transport *transport = order[i];

		proposal.size = 0;
		err = transport->ops->propose(transport, &batch->transfer, &proposal, why);
		if (!err) {
			tfs_put_u8(body, (uint8_t)transport->ops->via);
			tfs_put_bytes(body, tfs_buf_bytes(&proposal));
		} else if (err != -ENOTSUP && exchange->transport_count > 1) {
			tfs_exchange_note_fallback(exchange, batch->transfer.peer,
						   transport->ops->via, why->text);
		}
	}
	tfs_buf_finish(&proposal);
	return body->size > before ? 0 : err;
}

static void ask(struct tfs_batch *batch, unsigned shunned)
{
	struct tfs_transfer *transfer = &batch->transfer;
	struct tfs_buf body = { 0 };
	struct tfs_why why = { "no transport is left to try" };

	tfs_put_u8(&body, (uint8_t)transfer->pool->space);
	tfs_put_u32(&body, (uint32_t)transfer->count);
	tfs_list_for_each (pull, &batch->pulls, struct tfs_pull, link) {
		tfs_put_u64(&body, pull->id);
		tfs_put_u64(&body, pull->offset);
		tfs_put_u64(&body, pull->block->size);
	}

	int err = put_proposals(batch, shunned, &body, &why);

	if (err)
		give_up(batch, err, why.text);
	else
		tfs_exchange_send(transfer->exchange, transfer->peer, TFS_XMSG_PULL, transfer->id,
				  tfs_buf_bytes(&body));
	tfs_buf_finish(&body);
}

static bool go_together(const struct tfs_pull *a, const struct tfs_pull *b)
{
	if (a->goes_alone || b->goes_alone)
		return a == b;
	return a->peer == b->peer && a->block->pool == b->block->pool && a->shunned == b->shunned &&
	       !b->is_cancelled;
}

/* Takes from the queue the pulls that can travel with its first. */
static void gather(struct tfs_batch *batch, const struct tfs_pull *first)
{
	struct tfs_transfer *transfer = &batch->transfer;
	struct tfs_exchange *exchange = transfer->exchange;
	uint64_t size = 0, inline_size = 0;

	tfs_list_for_each (pull, &exchange->queue, struct tfs_pull, link) {
		if (!go_together(first, pull))
			continue;
		size += pull->block->size;
		if (pull->block->size <= exchange->inline_max && pull->block->pool->gpu == TFS_HOST)
			inline_size += pull->block->size;
		if (batch->wanted == TFS_BATCH_TENSORS || inline_size > TFS_BATCH_INLINE ||
		    (batch->wanted && size > BATCH_BYTES))
			break;
		tfs_list_remove(&pull->link);
		tfs_list_append(&batch->pulls, &pull->link);
		pull->batch = batch;
		batch->wanted++;
	}
	transfer->blocks = tfs_alloc(batch->wanted * sizeof(struct tfs_block *));
	tfs_list_for_each (pull, &batch->pulls, struct tfs_pull, link)
		tfs_transfer_add(transfer, pull->block);
}

static void start_batch(struct tfs_exchange *exchange, const struct tfs_pull *first)
{
	struct tfs_batch *batch = tfs_alloc(sizeof(*batch));

	batch->transfer.exchange = exchange;
	batch->transfer.peer = first->peer;
	batch->transfer.id = ++exchange->last_id;
	batch->transfer.started_ns = tfs_clock_ns(CLOCK_MONOTONIC);
	tfs_list_init(&batch->pulls);
	tfs_table_add_id(&exchange->batches, &batch->slot, &batch->transfer.id);
	gather(batch, first);
	if (exchange->is_stopped || !tfs_links_reach(exchange->links, first->peer))
		give_up(batch, -EHOSTDOWN, "that node is unreachable; see .sys/nodes");
	else
		ask(batch, first->shunned);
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
			start_batch(exchange, first);
		}
	}
}

static struct tfs_batch *find(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
			      enum stage stage)
{
	struct tfs_batch *batch = tfs_table_find_id(&exchange->batches, id);

	return batch && batch->transfer.peer == peer && batch->stage == stage && !is_ending(batch)
		       ? batch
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
	if (tfs_now_ms() >= pull->patient_until_ms) {
		pull->done(pull, -EHOSTDOWN, "the node that should relay it never got it",
			   TENSORFS_VIA_INLINE);
		return;
	}
	tfs_list_append(&exchange->early, &pull->link);
	if (!tfs_timer_is_running(&exchange->retry))
		tfs_loop_after(exchange->loop, &exchange->retry, RETRY_MS, retry_early);
}

static void take_item(struct tfs_batch *batch, struct tfs_pull *pull, struct tfs_reader *body)
{
	struct tfs_exchange *exchange = batch->transfer.exchange;
	uint8_t item = tfs_get_u8(body);
	struct tfs_bytes bytes =
		item == TFS_ITEM_INLINE ? tfs_get_bytes(body) : (struct tfs_bytes){ 0 };

	tfs_reader_require(body, item <= TFS_ITEM_NOT_YET);
	if (item == TFS_ITEM_INLINE)
		tfs_reader_require(body, bytes.size == pull->block->size &&
						 pull->block->pool->gpu == TFS_HOST);
	if (body->failed || item == TFS_ITEM_PINNED) {
		tfs_transfer_add(&batch->transfer, pull->block);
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
		pull->done(pull, -ENOENT, "its holder no longer has it", TENSORFS_VIA_INLINE);
	}
}

int tfs_batch_on_offer(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
		       struct tfs_reader *body)
{
	struct tfs_batch *batch = find(exchange, peer, id, ASKED);

	if (!batch)
		return 0;

	struct tfs_transfer *transfer = &batch->transfer;

	transfer->count = transfer->size = 0;
	tfs_list_for_each (pull, &batch->pulls, struct tfs_pull, link)
		take_item(batch, pull, body);

	int status = tfs_get_status(body);
	const char *why = tfs_get_text(body, TENSORFS_MESSAGE_MAX);
	struct tfs_transport *transport = tfs_exchange_transport(exchange, tfs_get_u8(body));
	struct tfs_bytes description = tfs_get_bytes(body);

	if (body->failed || (transfer->count && !status && !transport)) {
		give_up(batch, -EPROTO, "its offer is malformed");
		return -EPROTO;
	}
	if (status || (transfer->count && !batch->wanted)) {
		give_up(batch, status ? status : -ECANCELED, why);
	} else if (!transfer->count || batch->err) {
		end_soon(batch);
	} else {
		batch->stage = FETCHING;
		transfer->transport = transport;
		transport->ops->fetch(transport, transfer, description);
	}
	return 0;
}

void tfs_transfer_fetched(struct tfs_transfer *transfer, int err, const char *why)
{
	struct tfs_batch *batch = tfs_container_of(transfer, struct tfs_batch, transfer);

	batch->stage = CONFIRMING;
	if (err)
		give_up(batch, err, why);
	release(batch, !batch->err);
	if (batch->err)
		end_soon(batch);
}

int tfs_batch_on_released(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
			  struct tfs_reader *body)
{
	struct tfs_batch *batch = find(exchange, peer, id, CONFIRMING);
	bool was_pinned = tfs_get_u8(body);

	if (batch && was_pinned)
		end_soon(batch);
	else if (batch)
		give_up(batch, -EHOSTDOWN, "that node gave up on this one during the transfer");
	return body->failed ? -EPROTO : 0;
}

void tfs_batches_each(struct tfs_exchange *exchange,
		      void (*visit)(void *, const struct tfs_transfer_report *), void *context)
{
	tfs_table_for_each (batch, &exchange->batches, struct tfs_batch)
		visit(context, &(struct tfs_transfer_report){ &batch->transfer, true });
}

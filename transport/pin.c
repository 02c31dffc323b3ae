/* The holder's end of the exchange: pins what a PULL asks for, and offers it over a transport. */
#include <errno.h>

#include "common/slab.h"
#include "gpu/external.h"
#include "transport/exchange_parts.h"

enum stage {
	STAGING,
	OFFERING,
	OFFERED,
	WITHDRAWING
};

struct pin_key {
	uint64_t peer, id;
};

struct pin {
	struct tfs_slot slot;
	struct pin_key key;
	struct tfs_transfer transfer;
	enum stage stage;
	struct tfs_stage *staged; /* or NULL */
	bool is_unwanted;	  /* the receiver went while the offer was being made */
	struct tfs_buf offer;	  /* so far: what became of each tensor */
	struct tfs_buf proposals; /* those not tried yet */
	struct tfs_task ending;
	bool is_verified;
	struct tfs_checksum *checksum; /* from its offer on */
	bool owes_answer;	       /* to a RELEASE that came before the checksum was ready */
};

static struct pin *find(const struct tfs_exchange *exchange, uint64_t peer, uint64_t id)
{
	return tfs_table_find(&exchange->pins, &(struct pin_key){ peer, id },
			      sizeof(struct pin_key));
}

static void unstage(struct pin *pin)
{
	if (pin->staged)
		pin->transfer.exchange->unstage(pin->staged);
	pin->staged = NULL;
}

static void unpin(struct tfs_task *task)
{
	struct pin *pin = tfs_container_of(task, struct pin, ending);

	/* A worker is reading the blocks. on_checksum() comes back here. */
	if (tfs_checksum_cancel(pin->checksum))
		return;
	free(pin->checksum);
	for (size_t i = 0; i < pin->transfer.count; i++)
		tfs_block_unref(pin->transfer.blocks[i]);
	unstage(pin);
	tfs_table_remove(&pin->transfer.exchange->pins, &pin->slot);
	tfs_buf_finish(&pin->offer);
	tfs_buf_finish(&pin->proposals);
	free(pin->transfer.blocks);
	tfs_slab_free(pin);
}

void tfs_transfer_withdrawn(struct tfs_transfer *transfer)
{
	struct pin *pin = tfs_container_of(transfer, struct pin, transfer);

	pin->stage = WITHDRAWING;
	tfs_loop_defer(transfer->exchange->loop, &pin->ending, unpin);
}

static void refuse(struct pin *pin, int err, const char *why);

static void withdraw(struct pin *pin, bool was_delivered)
{
	pin->is_unwanted = true;
	if (pin->stage == STAGING) {
		unstage(pin);
		refuse(pin, -EHOSTDOWN, "it gave up on this node");
	}
	if (pin->stage != OFFERED)
		return;
	pin->stage = WITHDRAWING;
	if (pin->transfer.exchange->ended)
		pin->transfer.exchange->ended(
			&(struct tfs_transfer_report){ &pin->transfer, false },
			was_delivered ? 0 : -ECANCELED);
	pin->transfer.transport->ops->withdraw(pin->transfer.transport, &pin->transfer,
					       was_delivered);
}

static void send_offer(struct pin *pin, int status, const char *why, struct tfs_bytes description)
{
	struct tfs_transfer *transfer = &pin->transfer;

	tfs_put_status(&pin->offer, status);
	tfs_put_text(&pin->offer, why);
	tfs_put_u8(&pin->offer, transfer->transport ? (uint8_t)transfer->transport->ops->via : 0);
	tfs_put_bytes(&pin->offer, description);
	tfs_exchange_send(transfer->exchange, transfer->peer, TFS_XMSG_OFFER, transfer->id,
			  tfs_buf_bytes(&pin->offer));
	tfs_buf_finish(&pin->offer);
}

/* Ends it with an offer that names no transport. */
static void refuse(struct pin *pin, int err, const char *why)
{
	send_offer(pin, err, why, (struct tfs_bytes){ 0 });
	tfs_transfer_withdrawn(&pin->transfer);
}

/* Tries the receiver's proposals in order. `err` and `why` are what the last one came to. */
static void offer_next(struct pin *pin, int err, const char *why)
{
	struct tfs_transfer *transfer = &pin->transfer;
	struct tfs_buf proposals = pin->proposals;
	struct tfs_reader reader = tfs_reader_of(tfs_buf_bytes(&proposals));
	struct tfs_transport *failed = transfer->transport, *transport = NULL;
	struct tfs_bytes proposal = { 0 };

	while (reader.left && !transport && !pin->is_unwanted) {
		transport = tfs_exchange_transport(transfer->exchange, tfs_get_u8(&reader));
		proposal = tfs_get_bytes(&reader);
	}
	pin->proposals = (struct tfs_buf){ 0 };
	tfs_buf_append(&pin->proposals, reader.next, reader.left);
	transfer->transport = reader.failed ? NULL : transport;
	if (transfer->transport) {
		if (failed && err != -ENOTSUP)
			tfs_exchange_note_fallback(transfer->exchange, transfer->peer,
						   failed->ops->via, why);
		transfer->transport->ops->offer(transfer->transport, transfer, proposal);
	} else {
		refuse(pin, err, why);
	}
	tfs_buf_finish(&proposals);
}

static void on_checksum(struct tfs_transfer *transfer);

void tfs_transfer_offered(struct tfs_transfer *transfer, int err, const char *why,
			  struct tfs_bytes description)
{
	struct pin *pin = tfs_container_of(transfer, struct pin, transfer);

	if (err) {
		offer_next(pin, err, why);
		return;
	}
	pin->stage = OFFERED;
	if (pin->is_unwanted) {
		send_offer(pin, -EHOSTDOWN, "it gave up on this node", (struct tfs_bytes){ 0 });
		withdraw(pin, false);
	} else {
		send_offer(pin, 0, "", description);
		if (pin->is_verified)
			pin->checksum = tfs_checksum_start(transfer, on_checksum);
	}
}

static bool has_room(const struct pin *pin, uint64_t size)
{
	return pin->offer.size + size <=
	       tfs_links_inline_room(pin->transfer.exchange->links, pin->key.peer);
}

static void offer_item(struct pin *pin, struct tfs_reader *wanted, uint32_t target_space)
{
	struct tfs_transfer *transfer = &pin->transfer;
	struct tfs_exchange *exchange = transfer->exchange;
	struct tfs_why why;
	struct tfs_found found =
		exchange->find(exchange, tfs_get_u64(wanted),
			       transfer->pool ? transfer->pool->space : target_space, &why);
	struct tfs_block *block = found.block;
	uint64_t offset = tfs_get_u64(wanted), size = tfs_get_u64(wanted);

	if (found.err) {
		tfs_put_u8(&pin->offer, TFS_ITEM_FAILED);
		tfs_put_status(&pin->offer, found.err);
		tfs_put_text(&pin->offer, why.text);
	} else if (!size || offset % TENSORFS_ALIGNMENT || offset > found.arrived ||
		   size > found.arrived - offset) {
		tfs_put_u8(&pin->offer, found.is_arriving ? TFS_ITEM_NOT_YET : TFS_ITEM_GONE);
	} else if (block->size <= exchange->inline_max && tfs_block_is_addressable(block) &&
		   target_space == TENSORFS_HOST && has_room(pin, size)) {
		tfs_put_u8(&pin->offer, TFS_ITEM_INLINE);
		tfs_put_bytes(&pin->offer,
			      (struct tfs_bytes){ tfs_block_data(block) + offset, size });
		exchange->sent_bytes[TENSORFS_VIA_INLINE] += size;
	} else if (transfer->count &&
		   (transfer->pool != block->pool ||
		    tfs_lender_of(transfer->blocks[0]) != tfs_lender_of(block))) {
		tfs_put_u8(&pin->offer, TFS_ITEM_LATER);
	} else {
		tfs_put_u8(&pin->offer, TFS_ITEM_PINNED);
		tfs_transfer_add(transfer, tfs_block_slice(block, offset, size));
	}
}

static enum tfs_rank rank_of(struct pin *pin, struct tfs_transport *transport,
			     struct tfs_bytes proposal)
{
	if (transport && transport->ops->is_preferred &&
	    transport->ops->is_preferred(transport, &pin->transfer, proposal))
		return TFS_RANK_PREFERRED;
	return tfs_transport_rank(transport, &pin->transfer);
}

/* Appends the proposals of one rank. The holder ranks them again, since it knows both ends. */
static void keep_proposals(struct pin *pin, struct tfs_reader proposals, enum tfs_rank rank)
{
	while (proposals.left) {
		uint8_t via = tfs_get_u8(&proposals);
		struct tfs_bytes proposal = tfs_get_bytes(&proposals);
		struct tfs_transport *transport =
			tfs_exchange_transport(pin->transfer.exchange, via);

		if (proposals.failed)
			return;
		if ((pin->transfer.blocks[0]->is_external && via != TENSORFS_VIA_TCP) ||
		    rank_of(pin, transport, proposal) != rank)
			continue;
		tfs_put_u8(&pin->proposals, via);
		tfs_put_bytes(&pin->proposals, proposal);
	}
}

static void offer_best(struct pin *pin, struct tfs_reader proposals)
{
	for (enum tfs_rank rank = 0; rank < TFS_RANKS; rank++)
		keep_proposals(pin, proposals, rank);
	offer_next(pin, -ENOTSUP,
		   "the two nodes have no transport in common; give them the same --transport");
}

/*
 * External host memory goes straight to a socket, unless there is a better way for a copy of it, or
 * the bytes need a TLS session, which cannot be lent to a client.
 */
static bool must_stage(const struct tfs_transfer *transfer, struct tfs_reader proposals)
{
	bool has_rdma = false;

	while (proposals.left && !proposals.failed) {
		has_rdma |= tfs_get_u8(&proposals) == TENSORFS_VIA_RDMA;
		tfs_get_bytes(&proposals);
	}
	return transfer->pool->gpu != TFS_HOST || transfer->exchange->links->listener->encrypts ||
	       (has_rdma && tfs_exchange_transport(transfer->exchange, TENSORFS_VIA_RDMA));
}

static void start_offer(struct pin *pin, struct tfs_reader proposals)
{
	struct tfs_transfer *transfer = &pin->transfer;

	if (!transfer->blocks[0]->is_external ||
	    !(pin->is_verified || must_stage(transfer, proposals))) {
		offer_best(pin, proposals);
		return;
	}
	pin->stage = STAGING;
	tfs_buf_append(&pin->proposals, proposals.next, proposals.left);
	pin->staged = transfer->exchange->stage(transfer);
}

void tfs_transfer_staged(struct tfs_transfer *transfer, int err, const char *why)
{
	struct pin *pin = tfs_container_of(transfer, struct pin, transfer);
	struct tfs_buf proposals = pin->proposals;

	pin->stage = OFFERING;
	pin->proposals = (struct tfs_buf){ 0 };
	if (err)
		refuse(pin, err, why);
	else
		offer_best(pin, tfs_reader_of(tfs_buf_bytes(&proposals)));
	tfs_buf_finish(&proposals);
}

/*
 * A socket only borrows a client's pages, so the receiver gets whatever they hold when it reads
 * them. It has read them all by now. If the client has not taken them back yet, it had not changed
 * them.
 */
static bool is_intact(const struct tfs_transfer *transfer)
{
	for (size_t i = 0; i < transfer->count && transfer->blocks[i]->is_external; i++)
		if (!tfs_external_is_valid(transfer->blocks[i]))
			return false;
	return true;
}

static int take_pull(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
		     struct tfs_reader *body, bool is_verified)
{
	uint32_t target_space = tfs_get_u8(body);
	uint32_t count = tfs_get_count(body, 3 * sizeof(uint64_t));

	if (body->failed || count > TFS_PULL_SET_TENSORS || find(exchange, peer, id))
		return -EPROTO;

	struct pin *pin = tfs_slab_alloc(sizeof(*pin));
	struct tfs_transfer *transfer = &pin->transfer;

	pin->key = (struct pin_key){ peer, id };
	pin->stage = OFFERING;
	pin->is_verified = is_verified;
	transfer->started_ns = tfs_clock_ns(CLOCK_MONOTONIC);
	transfer->exchange = exchange;
	transfer->peer = peer;
	transfer->id = id;
	transfer->blocks = tfs_alloc(count * sizeof(struct tfs_block *));
	tfs_table_add(&exchange->pins, &pin->slot, &pin->key, sizeof(pin->key));
	for (uint32_t i = 0; i < count; i++)
		offer_item(pin, body, target_space);
	if (transfer->count && tfs_links_reach(exchange->links, peer)) {
		start_offer(pin, *body);
	} else {
		/*
		 * Either nothing is pinned, or the receiver is unreachable. Its pins were withdrawn
		 * when it became so, and nothing would withdraw a new one.
		 */
		refuse(pin, transfer->count ? -EHOSTDOWN : 0, "it cannot reach this node");
	}
	return 0;
}

int tfs_pin_on_pull(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
		    struct tfs_reader *body)
{
	return take_pull(exchange, peer, id, body, false);
}

int tfs_pin_on_verified_pull(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
			     struct tfs_reader *body)
{
	return take_pull(exchange, peer, id, body, true);
}

/* The receiver has every byte. `pin` is NULL if this node has given it up. */
static void confirm(struct tfs_exchange *exchange, struct pin_key key, struct pin *pin)
{
	bool was_pinned = pin && pin->stage == OFFERED && is_intact(&pin->transfer);
	struct tfs_buf body = { 0 };

	tfs_put_u8(&body, was_pinned);
	if (was_pinned && pin->checksum) {
		tfs_put_status(&body, pin->checksum->err);
		tfs_put_text(&body, pin->checksum->why.text);
		tfs_put_u64(&body, pin->checksum->value);
	}
	tfs_exchange_send(exchange, key.peer, TFS_XMSG_RELEASED, key.id, tfs_buf_bytes(&body));
	tfs_buf_finish(&body);
	if (was_pinned)
		exchange->sent_bytes[pin->transfer.transport->ops->via] += pin->transfer.size;
	if (pin)
		withdraw(pin, true);
}

static void on_checksum(struct tfs_transfer *transfer)
{
	struct pin *pin = tfs_container_of(transfer, struct pin, transfer);

	if (pin->checksum->is_cancelled)
		tfs_transfer_withdrawn(transfer);
	if (pin->owes_answer)
		confirm(transfer->exchange, pin->key, pin);
}

int tfs_pin_on_release(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
		       struct tfs_reader *body)
{
	struct pin *pin = find(exchange, peer, id);
	bool was_delivered = tfs_get_u8(body);

	if (pin)
		pin->transfer.is_released = true;
	if (was_delivered && pin && tfs_checksum_is_running(pin->checksum))
		pin->owes_answer = true;
	else if (was_delivered)
		confirm(exchange, (struct pin_key){ peer, id }, pin);
	else if (pin)
		withdraw(pin, false);
	return body->failed ? -EPROTO : 0;
}

struct tfs_transfer *tfs_transport_find_offer(struct tfs_transport *transport, uint64_t peer,
					      uint64_t id)
{
	struct pin *pin = find(transport->exchange, peer, id);

	return pin && pin->stage == OFFERED && pin->transfer.transport == transport ? &pin->transfer
										    : NULL;
}

void tfs_pins_disconnect(struct tfs_exchange *exchange, uint64_t peer)
{
	tfs_table_for_each (pin, &exchange->pins, struct pin)
		if (!peer || pin->key.peer == peer)
			withdraw(pin, false);
}

void tfs_pins_each(struct tfs_exchange *exchange,
		   void (*visit)(void *, const struct tfs_transfer_report *), void *context)
{
	tfs_table_for_each (pin, &exchange->pins, struct pin)
		if (pin->transfer.count)
			visit(context, &(struct tfs_transfer_report){ &pin->transfer, false });
}

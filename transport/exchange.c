/* What both ends of the exchange share: its transports, and the routing of its messages. */
#include <assert.h>
#include <errno.h>

#include "tensor/desc.h"
#include "transport/exchange_parts.h"

void tfs_exchange_init(struct tfs_exchange *exchange)
{
	tfs_list_init(&exchange->queue);
	tfs_list_init(&exchange->early);
}

void tfs_exchange_add(struct tfs_exchange *exchange, struct tfs_transport *transport)
{
	assert(exchange->transport_count < TFS_TRANSPORTS_MAX);
	transport->exchange = exchange;
	exchange->transports[exchange->transport_count++] = transport;
}

void tfs_exchange_finish(struct tfs_exchange *exchange)
{
	exchange->is_stopped = true;
	tfs_pull_sets_disconnect(exchange, 0);
	tfs_pins_disconnect(exchange, 0);
	while (tfs_table_count(&exchange->pull_sets) || tfs_table_count(&exchange->pins) ||
	       !tfs_list_is_empty(&exchange->queue) || !tfs_list_is_empty(&exchange->early))
		tfs_loop_turn(exchange->loop, TFS_NEVER);
	tfs_loop_stop_timer(exchange->loop, &exchange->watchdog);
	while (exchange->transport_count) {
		struct tfs_transport *transport = exchange->transports[--exchange->transport_count];

		transport->ops->destroy(transport);
	}
	if (exchange->hashers)
		tfs_workers_destroy(exchange->hashers);
	exchange->hashers = NULL;
	tfs_buf_finish(&exchange->message);
}

struct tfs_transport *tfs_exchange_transport(const struct tfs_exchange *exchange, uint64_t via)
{
	for (size_t i = 0; i < exchange->transport_count; i++)
		if (exchange->transports[i]->ops->via == via)
			return exchange->transports[i];
	return NULL;
}

bool tfs_exchange_streams(const struct tfs_exchange *exchange)
{
	return tfs_exchange_transport(exchange, TENSORFS_VIA_TCP) &&
	       !tfs_exchange_transport(exchange, TENSORFS_VIA_RDMA) &&
	       !exchange->links->listener->encrypts && !exchange->verifies;
}

enum tfs_rank tfs_transport_rank(struct tfs_transport *transport,
				 const struct tfs_transfer *transfer)
{
	if (!transport || transport->ops->via == TENSORFS_VIA_TCP)
		return TFS_RANK_LAST;
	return !transport->ops->is_direct || transport->ops->is_direct(transport, transfer)
		       ? TFS_RANK_DIRECT
		       : TFS_RANK_STAGED;
}

void tfs_transfer_add(struct tfs_transfer *transfer, struct tfs_block *block)
{
	transfer->pool = block->pool;
	transfer->blocks[transfer->count++] = block;
	transfer->size += block->size;
}

size_t tfs_transfer_spans(const struct tfs_transfer *transfer, uint64_t offset, uint64_t size,
			  struct iovec *spans)
{
	size_t count = 0;

	for (size_t i = 0; i < transfer->count && size; i++) {
		const struct tfs_block *block = transfer->blocks[i];
		uint64_t skipped = tfs_min(offset, block->size);
		uint64_t taken = tfs_min(size, block->size - skipped);

		/* A batch's blocks mostly follow each other, and each span costs a system call. */
		if (taken && count &&
		    (char *)spans[count - 1].iov_base + spans[count - 1].iov_len ==
			    tfs_block_data(block))
			spans[count - 1].iov_len += taken;
		else if (taken)
			spans[count++] = (struct iovec){ tfs_block_data(block) + skipped, taken };
		offset -= skipped;
		size -= taken;
	}
	return count;
}

void tfs_exchange_note_fallback(struct tfs_exchange *exchange, uint64_t peer,
				enum tensorfs_transport via, const char *why)
{
	exchange->fallbacks++;
	if (!strcmp(why, exchange->last_fallback.text))
		return;
	tfs_why_set(&exchange->last_fallback, "%s", why);
	tfs_event(exchange->events, "fallback", "not using %s with node %s: %s",
		  tfs_transport_name(via), tfs_links_name(exchange->links, peer), why);
}

void tfs_exchange_send(struct tfs_exchange *exchange, uint64_t peer, enum tfs_exchange_message type,
		       uint64_t id, struct tfs_bytes body)
{
	struct tfs_buf *message = &exchange->message;

	message->size = 0;
	tfs_put_u8(message, (uint8_t)type);
	tfs_put_u64(message, id);
	tfs_put_bytes(message, body);
	tfs_links_send(exchange->links, peer, TFS_CHANNEL_EXCHANGE, tfs_buf_bytes(message));
}

void tfs_transport_send(struct tfs_transport *transport, uint64_t peer, struct tfs_bytes message)
{
	tfs_exchange_send(transport->exchange, peer, TFS_XMSG_TRANSPORT, transport->ops->via,
			  message);
}

static int on_transport_message(struct tfs_exchange *exchange, uint64_t peer, uint64_t via,
				struct tfs_reader *body)
{
	struct tfs_transport *transport = tfs_exchange_transport(exchange, via);

	return transport ? transport->ops->receive(transport, peer,
						   (struct tfs_bytes){ body->next, body->left })
			 : 0;
}

int tfs_exchange_receive(struct tfs_exchange *exchange, uint64_t peer, struct tfs_bytes messages)
{
	static int (*const handlers[])(struct tfs_exchange *, uint64_t, uint64_t,
				       struct tfs_reader *) = {
		[TFS_XMSG_PULL] = tfs_pin_on_pull,
		[TFS_XMSG_OFFER] = tfs_pull_set_on_offer,
		[TFS_XMSG_RELEASE] = tfs_pin_on_release,
		[TFS_XMSG_RELEASED] = tfs_pull_set_on_released,
		[TFS_XMSG_TRANSPORT] = on_transport_message,
		[TFS_XMSG_VERIFIED_PULL] = tfs_pin_on_verified_pull,
	};
	struct tfs_reader reader = tfs_reader_of(messages);
	int err = 0;

	while (reader.left && !exchange->is_stopped) {
		uint8_t type = tfs_get_u8(&reader);
		uint64_t id = tfs_get_u64(&reader);
		struct tfs_reader body = tfs_reader_of(tfs_get_bytes(&reader));

		if (reader.failed || !type || type >= TFS_COUNT(handlers) ||
		    handlers[type](exchange, peer, id, &body))
			err = -EPROTO;
	}
	return err;
}

void tfs_exchange_disconnect(struct tfs_exchange *exchange, uint64_t peer)
{
	tfs_pull_sets_disconnect(exchange, peer);
	tfs_pins_disconnect(exchange, peer);
	for (size_t i = 0; i < exchange->transport_count; i++)
		exchange->transports[i]->ops->disconnect(exchange->transports[i], peer);
}

void tfs_exchange_each(struct tfs_exchange *exchange,
		       void (*visit)(void *, const struct tfs_transfer_report *), void *context)
{
	tfs_pull_sets_each(exchange, visit, context);
	tfs_pins_each(exchange, visit, context);
}

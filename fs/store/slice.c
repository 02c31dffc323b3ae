#include "fs/store/slice.h"

#include <errno.h>

#include "common/alloc.h"

/* A cut may queue behind many others, and shows no progress meanwhile. */
#define STALLS_TO_WAIT 4

enum message_type {
	CUT = 1,
	READY = 2,
	DISCARD = 3,
};

/* The holder's end. */
struct cut {
	struct tfs_slot slot;
	struct tfs_node *node;
	uint64_t peer, id;
	struct tfs_layout layout;
	struct tfs_fetch fetch;
	struct tfs_block *source; /* until it has been gathered */
	struct tfs_block *block;  /* from then on */
	bool is_unwanted;
};

static void send_message(struct tfs_node *node, uint64_t peer, enum message_type type, uint64_t id,
			 struct tfs_buf *body)
{
	struct tfs_buf message = { 0 };

	tfs_put_u8(&message, (uint8_t)type);
	tfs_put_u64(&message, id);
	tfs_put_bytes(&message, tfs_buf_bytes(body));
	tfs_links_send(&node->links, peer, TFS_CHANNEL_CUTS, tfs_buf_bytes(&message));
	tfs_buf_finish(&message);
	tfs_buf_finish(body);
}

static void stop_waiting(struct tfs_cut_order *order)
{
	if (tfs_table_find_id(&order->node->cut_orders, order->id))
		tfs_table_remove(&order->node->cut_orders, &order->slot);
	tfs_loop_stop_timer(order->node->loop, &order->deadline);
}

static void end_order(struct tfs_cut_order *order, int err, const char *cause)
{
	struct tfs_why why;

	tfs_why_set(&why, "node %s could not cut that part out of it: %s",
		    tfs_node_name_of(order->node, order->peer), cause);
	stop_waiting(order);
	order->done(order, err, why.text);
}

static void time_out(struct tfs_timer *timer)
{
	end_order(tfs_container_of(timer, struct tfs_cut_order, deadline), -ETIMEDOUT,
		  "it does not answer");
}

void tfs_cut_order(struct tfs_cut_order *order, struct tfs_node *node,
		   const struct tfs_fetch *fetch, const struct tfs_layout *layout, tfs_cut_fn *done)
{
	struct tfs_buf body = { 0 };

	*order = (struct tfs_cut_order){
		.node = node, .peer = fetch->node, .id = tfs_core_new_id(node->core), .done = done
	};
	tfs_put_u64(&body, fetch->id);
	tfs_put_u8(&body, (uint8_t)fetch->space);
	tfs_put_u64(&body, (uint64_t)layout->offset);
	tfs_put_u64(&body, layout->run);
	tfs_put_u8(&body, (uint8_t)layout->rank);
	for (size_t i = 0; i < layout->rank; i++) {
		tfs_put_u64(&body, layout->axes[i].count);
		tfs_put_u64(&body, (uint64_t)layout->axes[i].stride);
	}
	send_message(node, order->peer, CUT, order->id, &body);
	tfs_table_add_id(&node->cut_orders, &order->slot, &order->id);
	tfs_loop_after(node->loop, &order->deadline,
		       tfs_links_reach(&node->links, order->peer)
			       ? STALLS_TO_WAIT * node->exchange.stall_ms
			       : 0,
		       time_out);
}

void tfs_cut_close(struct tfs_cut_order *order)
{
	if (!order->node)
		return;
	stop_waiting(order);
	send_message(order->node, order->peer, DISCARD, order->id, &(struct tfs_buf){ 0 });
	order->node = NULL;
}

static void on_ready(struct tfs_node *node, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	struct tfs_cut_order *order = tfs_table_find_id(&node->cut_orders, id);
	int status = tfs_get_status(body);
	const char *why = tfs_get_text(body, TENSORFS_MESSAGE_MAX);

	if (order && order->peer == peer && !body->failed)
		end_order(order, status, why);
}

static void say_ready(struct tfs_node *node, uint64_t peer, uint64_t id, int err, const char *why)
{
	struct tfs_buf body = { 0 };

	tfs_put_status(&body, err);
	tfs_put_text(&body, err ? why : "");
	send_message(node, peer, READY, id, &body);
}

static void discard(struct cut *cut)
{
	cut->is_unwanted = true;
	if (cut->source)
		return;
	tfs_table_remove(&cut->node->cuts, &cut->slot);
	tfs_block_unref(cut->block);
	free(cut);
}

static void gather(struct cut *cut, uint32_t space)
{
	cut->fetch.space = space;
	cut->node->io.fetch(&cut->node->io, &cut->fetch);
}

static void on_gathered(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
			struct tfs_block *block, uint32_t transport)
{
	struct cut *cut = tfs_container_of(fetch, struct cut, fetch);

	if (err == -ENOSPC && fetch->space != TENSORFS_HOST && !cut->is_unwanted) {
		gather(cut, TENSORFS_HOST);
		return;
	}
	tfs_block_unref(cut->source);
	cut->source = NULL;
	cut->block = block;
	say_ready(cut->node, cut->peer, cut->id, err, why);
	if (err || cut->is_unwanted)
		discard(cut);
}

static void get_layout(struct tfs_reader *body, struct tfs_layout *layout)
{
	layout->offset = (int64_t)tfs_get_u64(body);
	layout->run = tfs_get_u64(body);
	layout->rank = tfs_get_u8(body);
	tfs_reader_require(body, layout->rank <= TENSORFS_RANK_MAX);
	for (size_t i = 0; i < layout->rank && !body->failed; i++) {
		layout->axes[i].count = tfs_get_u64(body);
		layout->axes[i].stride = (int64_t)tfs_get_u64(body);
	}
}

static bool lies_within(const struct tfs_layout *layout, const struct tfs_block *block)
{
	int64_t start, end;

	return tfs_layout_span(layout, &start, &end) && start >= 0 &&
	       (uint64_t)end <= block->size && tfs_layout_size(layout) <= block->size;
}

static void on_cut(struct tfs_node *node, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	struct cut cut = { .node = node, .peer = peer, .id = id };
	uint64_t value_id = tfs_get_u64(body);
	uint32_t transport;

	cut.source = tfs_core_find_copy(node->core, value_id, tfs_get_u8(body), &transport);
	get_layout(body, &cut.layout);
	tfs_reader_require(body, !body->failed && !tfs_table_find_id(&node->cuts, id) &&
					 (!cut.source || lies_within(&cut.layout, cut.source)));
	if (body->failed)
		return;
	if (!cut.source || node->exchange.is_stopped) {
		say_ready(node, peer, id, -ENOENT, "it no longer has it");
		return;
	}

	struct cut *kept = tfs_memdup(&cut, sizeof(cut));

	kept->fetch = (struct tfs_fetch){ .size = tfs_layout_size(&cut.layout),
					  .local = tfs_block_ref(cut.source),
					  .part = &kept->layout,
					  .done = on_gathered };
	tfs_table_add_id(&node->cuts, &kept->slot, &kept->id);
	gather(kept, cut.source->pool->space);
}

static void on_discard(struct tfs_node *node, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	struct cut *cut = tfs_table_find_id(&node->cuts, id);

	if (cut && cut->peer == peer)
		discard(cut);
}

struct tfs_block *tfs_cut_find(const struct tfs_node *node, uint64_t id)
{
	const struct cut *cut = tfs_table_find_id(&node->cuts, id);

	return cut ? cut->block : NULL;
}

int tfs_cuts_receive(struct tfs_node *node, uint64_t peer, struct tfs_bytes messages)
{
	static void (*const handlers[])(struct tfs_node *, uint64_t, uint64_t,
					struct tfs_reader *) = {
		[CUT] = on_cut,
		[READY] = on_ready,
		[DISCARD] = on_discard,
	};
	struct tfs_reader reader = tfs_reader_of(messages);

	while (reader.left) {
		uint8_t type = tfs_get_u8(&reader);
		uint64_t id = tfs_get_u64(&reader);
		struct tfs_reader body = tfs_reader_of(tfs_get_bytes(&reader));

		if (reader.failed || !type || type >= TFS_COUNT(handlers))
			return -EPROTO;
		handlers[type](node, peer, id, &body);
		if (body.failed)
			return -EPROTO;
	}
	return 0;
}

static struct tfs_cut_order *find_order_with(const struct tfs_node *node, uint64_t peer)
{
	tfs_table_for_each (order, &node->cut_orders, struct tfs_cut_order)
		if (!peer || order->peer == peer)
			return order;
	return NULL;
}

void tfs_cuts_disconnect(struct tfs_node *node, uint64_t peer)
{
	struct tfs_cut_order *order;

	tfs_table_for_each (cut, &node->cuts, struct cut)
		if (!peer || cut->peer == peer)
			discard(cut);
	while ((order = find_order_with(node, peer)))
		end_order(order, -EHOSTDOWN, "it is unreachable; see .sys/nodes");
}

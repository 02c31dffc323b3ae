#include "fs/store/slice.h"

#include <errno.h>

#include "common/alloc.h"
#include "fs/store/fetch.h"

/* A slice may queue behind many others, and shows no progress meanwhile. */
#define STALLS_TO_WAIT 4

enum message_type {
	SLICE = 1,
	READY = 2,
	DISCARD = 3,
};

/* The holder's end. */
struct slice {
	struct tfs_slot slot;
	struct tfs_store *store;
	uint64_t peer, id;
	struct tfs_layout layout;
	struct tfs_block *source; /* until it has been gathered */
	struct tfs_block *block;  /* from then on */
	bool is_unwanted;
};

static void send_message(struct tfs_store *store, uint64_t peer, enum message_type type,
			 uint64_t id, struct tfs_buf *body)
{
	struct tfs_buf message = { 0 };

	tfs_put_u8(&message, (uint8_t)type);
	tfs_put_u64(&message, id);
	tfs_put_bytes(&message, tfs_buf_bytes(body));
	tfs_links_send(&store->cluster->links, peer, TFS_CHANNEL_SLICES, tfs_buf_bytes(&message));
	tfs_buf_finish(&message);
	tfs_buf_finish(body);
}

static void stop_waiting(struct tfs_slice_request *request)
{
	if (tfs_table_find_id(&request->store->slice_requests, request->id))
		tfs_table_remove(&request->store->slice_requests, &request->slot);
	tfs_loop_stop_timer(request->store->loop, &request->deadline);
}

static void end_request(struct tfs_slice_request *request, int err, const char *cause)
{
	struct tfs_why why;

	tfs_why_set(&why, "node %s could not cut that part out of it: %s",
		    tfs_cluster_name_of(request->store->cluster, request->peer), cause);
	stop_waiting(request);
	request->done(request, err, why.text);
}

static void time_out(struct tfs_timer *timer)
{
	end_request(tfs_container_of(timer, struct tfs_slice_request, deadline), -ETIMEDOUT,
		    "it does not answer");
}

void tfs_slice_request(struct tfs_slice_request *request, struct tfs_store *store,
		       const struct tfs_fetch *fetch, tfs_slice_fn *done)
{
	const struct tfs_layout *layout = fetch->part;
	struct tfs_buf body = { 0 };

	*request = (struct tfs_slice_request){ .store = store,
					       .peer = fetch->node,
					       .id = tfs_core_new_id(store->core),
					       .done = done };
	tfs_put_u64(&body, fetch->id);
	tfs_put_u8(&body, (uint8_t)fetch->space);
	tfs_put_u64(&body, (uint64_t)layout->offset);
	tfs_put_u64(&body, layout->run);
	tfs_put_u8(&body, (uint8_t)layout->rank);
	for (size_t i = 0; i < layout->rank; i++) {
		tfs_put_u64(&body, layout->axes[i].count);
		tfs_put_u64(&body, (uint64_t)layout->axes[i].stride);
	}
	send_message(store, request->peer, SLICE, request->id, &body);
	tfs_table_add_id(&store->slice_requests, &request->slot, &request->id);
	tfs_loop_after(store->loop, &request->deadline,
		       tfs_links_reach(&store->cluster->links, request->peer)
			       ? STALLS_TO_WAIT * store->exchange.stall_ms
			       : 0,
		       time_out);
}

void tfs_slice_close(struct tfs_slice_request *request)
{
	if (!request->store)
		return;
	stop_waiting(request);
	send_message(request->store, request->peer, DISCARD, request->id, &(struct tfs_buf){ 0 });
	request->store = NULL;
}

static void on_ready(struct tfs_store *store, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	struct tfs_slice_request *request = tfs_table_find_id(&store->slice_requests, id);
	int status = tfs_get_status(body);
	const char *why = tfs_get_text(body, TENSORFS_MESSAGE_MAX);

	if (request && request->peer == peer && !body->failed)
		end_request(request, status, why);
}

static void say_ready(struct tfs_store *store, uint64_t peer, uint64_t id, int err, const char *why)
{
	struct tfs_buf body = { 0 };

	tfs_put_status(&body, err);
	tfs_put_text(&body, err ? why : "");
	send_message(store, peer, READY, id, &body);
}

static void discard(struct slice *slice)
{
	slice->is_unwanted = true;
	if (slice->source)
		return;
	tfs_table_remove(&slice->store->slices, &slice->slot);
	tfs_block_unref(slice->block);
	free(slice);
}

static tfs_fetch_fn on_gathered;

static void gather(struct slice *slice, uint32_t space)
{
	tfs_fetch_start(&slice->store->io,
			&(struct tfs_fetch){ .size = tfs_layout_size(&slice->layout),
					     .space = space,
					     .local = slice->source,
					     .part = &slice->layout,
					     .done = on_gathered,
					     .owner = slice });
}

static void on_gathered(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
			struct tfs_block *block, uint32_t transport)
{
	struct slice *slice = fetch->owner;

	if (err == -ENOSPC && fetch->space != TENSORFS_HOST && !slice->is_unwanted) {
		gather(slice, TENSORFS_HOST);
		return;
	}
	tfs_block_unref(slice->source);
	slice->source = NULL;
	slice->block = block;
	say_ready(slice->store, slice->peer, slice->id, err, why);
	if (err || slice->is_unwanted)
		discard(slice);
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

static void on_slice(struct tfs_store *store, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	struct slice slice = { .store = store, .peer = peer, .id = id };
	uint64_t value_id = tfs_get_u64(body);
	uint32_t transport;

	slice.source = tfs_core_find_copy(store->core, value_id, tfs_get_u8(body), &transport);
	get_layout(body, &slice.layout);
	tfs_reader_require(body,
			   !body->failed && !tfs_table_find_id(&store->slices, id) &&
				   (!slice.source || lies_within(&slice.layout, slice.source)));
	if (body->failed)
		return;
	if (!slice.source || store->exchange.is_stopped) {
		say_ready(store, peer, id, -ENOENT, "it no longer has it");
		return;
	}

	struct slice *kept = tfs_memdup(&slice, sizeof(slice));

	tfs_block_ref(slice.source);
	tfs_table_add_id(&store->slices, &kept->slot, &kept->id);
	gather(kept, slice.source->pool->space);
}

static void on_discard(struct tfs_store *store, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	struct slice *slice = tfs_table_find_id(&store->slices, id);

	if (slice && slice->peer == peer)
		discard(slice);
}

struct tfs_block *tfs_slice_find(const struct tfs_store *store, uint64_t id)
{
	const struct slice *slice = tfs_table_find_id(&store->slices, id);

	return slice ? slice->block : NULL;
}

int tfs_slices_receive(struct tfs_store *store, uint64_t peer, struct tfs_bytes messages)
{
	static void (*const handlers[])(struct tfs_store *, uint64_t, uint64_t,
					struct tfs_reader *) = {
		[SLICE] = on_slice,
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
		handlers[type](store, peer, id, &body);
		if (body.failed)
			return -EPROTO;
	}
	return 0;
}

static struct tfs_slice_request *find_request_to(const struct tfs_store *store, uint64_t peer)
{
	tfs_table_for_each (request, &store->slice_requests, struct tfs_slice_request)
		if (!peer || request->peer == peer)
			return request;
	return NULL;
}

void tfs_slices_disconnect(struct tfs_store *store, uint64_t peer)
{
	struct tfs_slice_request *request;

	tfs_table_for_each (slice, &store->slices, struct slice)
		if (!peer || slice->peer == peer)
			discard(slice);
	while ((request = find_request_to(store, peer)))
		end_request(request, -EHOSTDOWN, "it is unreachable; see .sys/nodes");
}

#include "fs/store/slice.h"

#include <errno.h>

#include "common/alloc.h"
#include "fs/store/fetch.h"
#include "fs/store/slice_cache.h"
#include "gpu/external.h"
#include "tensor/desc.h"

/* A slice may queue behind many others, and shows no progress meanwhile. */
#define STALLS_TO_WAIT 4

enum message_type {
	OPEN = 1,
	READY = 2,
	CLOSE = 3,
	DROPPED = 4, /* its id is a value's */
};

/* The holder's end. */
struct slice {
	struct tfs_slot slot;
	struct tfs_store *store;
	uint64_t peer, id;
	struct tfs_block *block;  /* once it is ready */
	struct tfs_fetch *gather; /* until then, or else: */
	struct tfs_slice_waiter waiter;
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

	tfs_why_set(&why, "node %s could not open it for reading: %s",
		    tfs_cluster_name_of(request->store->cluster, request->peer), cause);
	stop_waiting(request);
	request->done(request, err, why.text);
}

static void time_out(struct tfs_timer *timer)
{
	end_request(tfs_container_of(timer, struct tfs_slice_request, deadline), -ETIMEDOUT,
		    "it does not answer");
}

void tfs_slice_open(struct tfs_slice_request *request, struct tfs_store *store,
		    const struct tfs_fetch *fetch, uint64_t peer, enum tfs_slice_mode mode,
		    tfs_slice_fn *done)
{
	const struct tfs_layout *part = fetch->part;
	struct tfs_buf body = { 0 };

	*request = (struct tfs_slice_request){ .store = store,
					       .peer = peer,
					       .id = tfs_core_new_id(store->core),
					       .mode = mode,
					       .done = done };
	tfs_put_u64(&body, fetch->id);
	tfs_put_u8(&body, (uint8_t)fetch->space);
	tfs_put_u8(&body, (uint8_t)mode);
	tfs_put_u64(&body, fetch->is_of_delta ? fetch->base_id : 0);
	tfs_put_u8(&body, (uint8_t)fetch->dtype);
	tfs_put_u64(&body, part ? (uint64_t)part->offset : 0);
	tfs_put_u64(&body, part ? part->run : fetch->size);
	tfs_put_u8(&body, part ? (uint8_t)part->rank : 0);
	for (size_t i = 0; part && i < part->rank; i++) {
		tfs_put_u64(&body, part->axes[i].count);
		tfs_put_u64(&body, (uint64_t)part->axes[i].stride);
	}
	send_message(store, peer, OPEN, request->id, &body);
	tfs_table_add_id(&store->slice_requests, &request->slot, &request->id);
	tfs_loop_after(store->loop, &request->deadline,
		       tfs_links_reach(&store->cluster->links, peer)
			       ? STALLS_TO_WAIT * store->exchange.stall_ms
			       : 0,
		       time_out);
}

void tfs_slice_close(struct tfs_slice_request *request)
{
	if (!request->store)
		return;
	stop_waiting(request);
	send_message(request->store, request->peer, CLOSE, request->id, &(struct tfs_buf){ 0 });
	request->store = NULL;
}

static void on_ready(struct tfs_store *store, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	struct tfs_slice_request *request = tfs_table_find_id(&store->slice_requests, id);
	int status = tfs_get_status(body);
	const char *why = tfs_get_text(body, TENSORFS_MESSAGE_MAX);
	uint64_t redirect = tfs_get_u64(body), size = tfs_get_u64(body);
	uint64_t lender = tfs_get_u64(body);

	if (!request || request->peer != peer || body->failed)
		return;
	request->redirect = redirect;
	request->size = size;
	request->lender = lender;
	if (status) {
		end_request(request, status, why);
	} else {
		stop_waiting(request);
		request->done(request, 0, "");
	}
}

static void say_ready(const struct slice *slice, int err, const char *why, uint64_t redirect)
{
	struct tfs_buf body = { 0 };

	tfs_put_status(&body, err);
	tfs_put_text(&body, err ? why : "");
	tfs_put_u64(&body, redirect);
	tfs_put_u64(&body, slice->block ? slice->block->size : 0);
	tfs_put_u64(&body, slice->block ? tfs_lender_id(slice->block) : 0);
	send_message(slice->store, slice->peer, READY, slice->id, &body);
}

static void slice_destroy(struct slice *slice)
{
	if (slice->gather)
		slice->gather->owner = NULL;
	tfs_slice_cache_cancel(&slice->waiter);
	tfs_table_remove(&slice->store->slices, &slice->slot);
	if (slice->block && slice->block->is_external)
		tfs_external_close(slice->block);
	else
		tfs_block_unref(slice->block);
	free(slice);
}

/* Takes over the reference to `block`, which is NULL after an error. */
static void settle(struct slice *slice, struct tfs_block *block, int err, const char *why)
{
	slice->block = block;
	say_ready(slice, err, why, 0);
	if (err)
		slice_destroy(slice);
}

static void on_gathered(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
			struct tfs_block *block, uint32_t transport)
{
	struct slice *slice = fetch->owner;
	struct tfs_fetch on_host = *fetch;

	if (!slice) {
		tfs_block_unref(block);
		return;
	}
	slice->gather = NULL;
	on_host.space = TENSORFS_HOST;
	if (err == -ENOSPC && fetch->space != TENSORFS_HOST)
		slice->gather = tfs_fetch_start(&slice->store->io, &on_host);
	else
		settle(slice, block, err, why);
}

static void open_from(struct slice *slice, uint64_t id, struct tfs_block *whole,
		      const struct tfs_layout *part)
{
	bool is_on_disk = tfs_block_is_on_disk(whole);
	const struct tfs_fetch gather = { .id = id,
					  .size = tfs_layout_size(part),
					  .space = is_on_disk ? TENSORFS_HOST : whole->pool->space,
					  .local = whole,
					  .part = part,
					  .done = on_gathered,
					  .owner = slice };

	if (whole->is_external) {
		struct tfs_block *opened = tfs_external_open(whole, part);

		settle(slice, opened, opened ? 0 : -EAGAIN, "it is being withdrawn");
	} else if (!is_on_disk && !whole->is_moving && tfs_slice_can_be_pulled_in_place(part)) {
		settle(slice, tfs_block_slice(whole, (uint64_t)part->offset, part->run), 0, "");
	} else {
		slice->gather = tfs_fetch_start(&slice->store->io, &gather);
	}
}

static void on_cached(struct tfs_slice_waiter *waiter, struct tfs_block *block, int err,
		      const char *why, uint32_t transport)
{
	settle(tfs_container_of(waiter, struct slice, waiter), err ? NULL : tfs_block_ref(block),
	       err, why);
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

/* Of the value that is `local` here, if this node has it whole. */
static void serve(struct slice *slice, const struct tfs_fetch *wanted, enum tfs_slice_mode mode)
{
	struct tfs_store *store = slice->store;
	uint64_t earlier;

	if (!wanted->local ||
	    (wanted->is_of_delta && (mode == TFS_SLICE_FROM_CACHE || wanted->local->is_external))) {
		if (mode != TFS_SLICE_FROM_CACHE ||
		    !tfs_slice_cache_await(store, wanted, &slice->waiter, on_cached))
			settle(slice, NULL, -ENOENT, "it no longer has it");
	} else if (mode == TFS_SLICE_FROM_ANY &&
		   (earlier = tfs_slice_cache_route(store, wanted, slice->peer))) {
		say_ready(slice, -EREMOTE, "another node has that slice", earlier);
		slice_destroy(slice);
	} else if (!wanted->is_of_delta) {
		open_from(slice, wanted->id, wanted->local, wanted->part);
	} else if (!tfs_slice_cache_get(store, wanted, &slice->waiter, on_cached)) {
		settle(slice, NULL, -ENOSPC, "it has too many deltas of that value");
	}
}

static void on_open(struct tfs_store *store, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	struct tfs_layout part = { 0 };
	struct tfs_fetch wanted = { .id = tfs_get_u64(body),
				    .space = TENSORFS_HOST,
				    .part = &part };

	wanted.local =
		tfs_core_find_copy(store->core, wanted.id, tfs_get_u8(body), &(uint32_t){ 0 });

	enum tfs_slice_mode mode = tfs_get_u8(body);

	wanted.base_id = tfs_get_u64(body);
	wanted.is_of_delta = wanted.base_id;
	wanted.dtype = tfs_get_u8(body);
	get_layout(body, &part);
	tfs_reader_require(body, !body->failed && mode < TFS_SLICE_MODES &&
					 !tfs_table_find_id(&store->slices, id) &&
					 (!wanted.local || lies_within(&part, wanted.local)) &&
					 tfs_dtype_size(wanted.dtype) &&
					 part.run % tfs_dtype_size(wanted.dtype) == 0);
	if (body->failed)
		return;

	struct slice *slice = tfs_memdup(&(struct slice){ .store = store, .peer = peer, .id = id },
					 sizeof(*slice));

	wanted.size = tfs_layout_size(&part);
	tfs_table_add_id(&store->slices, &slice->slot, &slice->id);
	/* An unreachable peer's slices have been closed, and nothing would close a new one. */
	if (store->exchange.is_stopped || !tfs_links_reach(&store->cluster->links, peer))
		settle(slice, NULL, -EHOSTDOWN, "it cannot reach this node");
	else
		serve(slice, &wanted, mode);
}

static void on_close(struct tfs_store *store, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	struct slice *slice = tfs_table_find_id(&store->slices, id);

	if (slice && slice->peer == peer)
		slice_destroy(slice);
}

void tfs_slices_tell_dropped(struct tfs_store *store, uint64_t peer, uint64_t value_id)
{
	send_message(store, peer, DROPPED, value_id, &(struct tfs_buf){ 0 });
}

static void on_dropped(struct tfs_store *store, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	tfs_slice_cache_drop(store, id, peer);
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
		[OPEN] = on_open,
		[READY] = on_ready,
		[CLOSE] = on_close,
		[DROPPED] = on_dropped,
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
			slice_destroy(slice);
	while ((request = find_request_to(store, peer)))
		end_request(request, -EHOSTDOWN, "it is unreachable; see .sys/nodes");
	tfs_slice_cache_disconnect(store, peer);
}

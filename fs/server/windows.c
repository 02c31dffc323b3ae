/* Having a client map the segments under a block, so that base plus offset is a valid pointer. */
#include <errno.h>

#include "common/alloc.h"
#include "fs/server/server.h"

/* A client that is stopped, or that is older than SYNC, does not answer it. */
#define SYNC_TIMEOUT_MS 1000

static struct tensorfs_note message_about(uint32_t type, const struct tfs_segment *segment)
{
	return (struct tensorfs_note){
		.type = type,
		.space = segment->pool->space,
		.id = segment->serial,
		.offset = tfs_segment_offset(segment),
		.size = tfs_segment_size(segment),
	};
}

static void hold_sent(const struct tfs_window *window, const struct tfs_pool *pool, int change)
{
	for (size_t i = 0; i < pool->slot_count; i++)
		if (window->sent[i])
			tfs_segment_hold(&pool->segments[i], change);
}

/*
 * A client of release 0.1.0 maps a segment of any size, but unmaps as if all had one. So no large
 * one is made while it has a window, and once it needs an earlier one, it is told to unmap nothing.
 */
static void send_segment(struct tfs_client *client, struct tfs_window *window,
			 struct tfs_segment *segment)
{
	struct tensorfs_note map = message_about(TENSORFS_NOTE_MAP, segment);

	if (!client->maps_any_size && segment->length > 1 && !window->holds_segments) {
		window->holds_segments = true;
		hold_sent(window, segment->pool, 1);
	}
	if (window->holds_segments)
		tfs_segment_hold(segment, 1);
	window->sent[tfs_segment_index(segment)] = segment->serial;
	tfs_client_send_segment(client, &map, segment);
}

/* Asks for whatever is missing and has not been asked for. Returns whether nothing is. */
static bool advance(struct tfs_client *client, const struct tfs_block *block)
{
	const struct tfs_pool *pool = block->pool;
	struct tfs_window *window = &client->windows[pool->space];
	struct tfs_segment_range range = tfs_block_segments(block);
	bool is_mapped = true;

	if (block->size && window->state == TFS_WINDOW_NONE) {
		struct tensorfs_note reserve = { .type = TENSORFS_NOTE_RESERVE,
						 .space = pool->space,
						 .size = pool->window_size };

		window->state = TFS_WINDOW_ASKED;
		tfs_client_send(client, &reserve, -1);
	}
	if (window->state != TFS_WINDOW_RESERVED)
		return !block->size;
	tfs_for_each_segment (segment, range) {
		size_t index = tfs_segment_index(segment);

		if (window->sent[index] != segment->serial)
			send_segment(client, window, segment);
		is_mapped &= window->mapped[index] == segment->serial;
	}
	return is_mapped;
}

bool tfs_window_map(struct tfs_client *client, const struct tfs_block *block,
		    struct tfs_mapping *mapping, tfs_mapping_fn *done)
{
	*mapping = (struct tfs_mapping){ .block = block, .done = done };
	if (advance(client, block))
		return true;
	tfs_list_append(&client->mappings, &mapping->link);
	return false;
}

uint64_t tfs_window_pointer(const struct tfs_client *client, const struct tfs_block *block,
			    bool is_writable)
{
	const struct tfs_window *window = &client->windows[block->pool->space];

	return block->size ? (is_writable ? window->fill_base : window->view_base) +
				     block->extent.offset
			   : 0;
}

/* `failed` is what the client could not map, if `err` is set. */
static void review(struct tfs_client *client, struct tfs_segment_range failed, int err)
{
	struct tfs_mapping *mapping;
	struct tfs_list waiting;

	tfs_list_init(&waiting);
	tfs_list_splice(&waiting, &client->mappings);
	while ((mapping = tfs_list_pop(&waiting, struct tfs_mapping, link))) {
		struct tfs_segment_range range = tfs_block_segments(mapping->block);

		if (err && mapping->block->pool == failed.first->pool && range.first < failed.end &&
		    failed.first < range.end)
			mapping->done(mapping, err);
		else if (advance(client, mapping->block))
			mapping->done(mapping, 0);
		else
			tfs_list_append(&client->mappings, &mapping->link);
	}
}

static int on_reserved(struct tfs_client *client, struct tfs_pool *pool,
		       const struct tensorfs_note *message)
{
	struct tfs_window *window = &client->windows[pool->space];

	if (window->state != TFS_WINDOW_ASKED)
		return -EPROTO;
	window->state = message->status ? TFS_WINDOW_NONE : TFS_WINDOW_RESERVED;
	if (!message->status) {
		pool->small_segment_users += !client->maps_any_size;
		window->view_base = message->view_base;
		window->fill_base = message->fill_base;
		window->sent = tfs_alloc(pool->slot_count * sizeof(*window->sent));
		window->mapped = tfs_alloc(pool->slot_count * sizeof(*window->mapped));
	}
	review(client, tfs_pool_segments(pool, 0, pool->window_size), message->status);
	return 0;
}

static int on_mapped(struct tfs_client *client, const struct tfs_pool *pool,
		     const struct tensorfs_note *message)
{
	struct tfs_window *window = &client->windows[pool->space];
	size_t index = message->offset / pool->slot_size;

	if (window->state != TFS_WINDOW_RESERVED || index >= pool->slot_count)
		return -EPROTO;
	if (!message->id || window->sent[index] != message->id)
		return 0; /* it has been retired since */

	struct tfs_segment *segment = &pool->segments[index];

	if (message->status && window->holds_segments)
		tfs_segment_hold(segment, -1);
	if (message->status)
		window->sent[index] = 0;
	else
		window->mapped[index] = message->id;
	review(client, (struct tfs_segment_range){ segment, segment + segment->length },
	       message->status);
	return 0;
}

int tfs_window_on_message(struct tfs_client *client, const struct tensorfs_note *message)
{
	struct tfs_pool *pool;

	if (message->status > 0 || message->status < -EHWPOISON ||
	    tfs_memory_find(&client->server->store->memory, message->space, &pool, NULL))
		return -EPROTO;
	return message->type == TENSORFS_NOTE_RESERVED ? on_reserved(client, pool, message)
						       : on_mapped(client, pool, message);
}

void tfs_window_retire(struct tfs_client *client, const struct tfs_segment *segment)
{
	struct tfs_window *window = &client->windows[segment->pool->space];
	struct tensorfs_note unmap = message_about(TENSORFS_NOTE_UNMAP, segment);
	size_t index = tfs_segment_index(segment);
	bool was_queued = tfs_client_unsend_segment(client, segment);

	if (window->state != TFS_WINDOW_RESERVED || !window->sent[index])
		return;
	window->sent[index] = window->mapped[index] = 0;
	if (was_queued)
		return;
	client->unmaps_sent++;
	tfs_client_send(client, &unmap, -1);
}

void tfs_windows_sync(struct tfs_client *client)
{
	struct tensorfs_note sync = { .type = TENSORFS_NOTE_SYNC, .id = client->unmaps_sent };

	if (client->unmaps_asked == client->unmaps_sent)
		return;
	client->unmaps_asked = client->unmaps_sent;
	client->sync_deadline_ms = tfs_now_ms() + SYNC_TIMEOUT_MS;
	tfs_client_send(client, &sync, -1);
}

bool tfs_windows_are_syncing(const struct tfs_client *client)
{
	return client->unmaps_done < client->unmaps_asked &&
	       tfs_now_ms() < client->sync_deadline_ms;
}

void tfs_windows_close(struct tfs_client *client)
{
	struct tfs_mapping *mapping;

	while ((mapping = tfs_list_pop(&client->mappings, struct tfs_mapping, link)))
		mapping->done(mapping, -ENOTCONN);
	for (size_t space = 0; space < TFS_SPACES_MAX; space++) {
		struct tfs_pool *pool = client->server->store->memory.pools[space];

		if (client->windows[space].holds_segments)
			hold_sent(&client->windows[space], pool, -1);
		if (client->windows[space].sent)
			pool->small_segment_users -= !client->maps_any_size;
		free(client->windows[space].sent);
		free(client->windows[space].mapped);
		client->windows[space] = (struct tfs_window){ 0 };
	}
}

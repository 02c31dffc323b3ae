/* One entry of a call. */
#include <errno.h>
#include <inttypes.h>

#include "common/alloc.h"
#include "common/desc.h"
#include "common/text.h"
#include "fs/mount/call.h"
#include "fs/room.h"

#define ROOM_POLL_MS 20

/* A client's first GPU mapping makes a context, which can take seconds. */
#define MAP_TIMEOUT_MS 60000

struct item {
	struct tfs_list link;
	struct tfs_call *call;
	size_t index;
	uint32_t space;
	uint64_t size;
	uint64_t room_deadline_ms;
	struct tfs_hold *hold;	 /* being published */
	struct tfs_block *block; /* being mapped */
	int map_err;
	struct tfs_request request;
	struct tfs_room room;
	struct tfs_mapping mapping;
	struct tfs_timer timer;
	char key[];
};

static struct tfs_node *node_of(const struct item *item)
{
	return item->call->attach->node;
}

static struct tensorfs_entry *entry_of(const struct item *item)
{
	return &item->call->entries[item->index];
}

static struct item *item_of(struct tfs_request *request)
{
	return tfs_container_of(request, struct item, request);
}

static void end(struct item *item, int status, const char *why)
{
	tfs_list_remove(&item->link);
	tfs_room_cancel(&item->room);
	tfs_mapping_cancel(&item->mapping);
	tfs_loop_stop_timer(node_of(item)->loop, &item->timer);
	tfs_block_unref(item->block);
	tfs_call_item_ended(item->call, item->index, status, why);
	free(item);
}

static void end_unmapped(struct item *item, int err)
{
	struct tfs_why why;

	tfs_why_set(&why, "the calling process could not map %s memory: %s",
		    tfs_space_text(item->block->pool->space).text,
		    err == -ETIMEDOUT ? "it does not answer on the attach socket" : strerror(-err));
	end(item, err, item->call->cancel_err ? "" : why.text);
}

static void hand_over(struct item *item)
{
	struct tfs_call *call = item->call;
	struct tensorfs_entry *entry = entry_of(item);
	bool is_writable = call->op == TENSORFS_OP_ALLOC;

	entry->space = item->block->pool->space;
	entry->pointer = tfs_window_pointer(call->client, item->block, is_writable);
	if (call->op != TFS_OP_POINTER)
		entry->handle = tfs_client_hold(call->client, item->block, is_writable);
	end(item, 0, "");
}

/* A receive maps its value before it takes it, so that failing to loses nothing. */
static void on_mapped(struct tfs_mapping *mapping, int err)
{
	struct item *item = tfs_container_of(mapping, struct item, mapping);

	tfs_loop_stop_timer(node_of(item)->loop, &item->timer);
	err = !err && tfs_call_is_abandoned(item->call) ? -ECANCELED : err;
	item->map_err = err;
	if (item->request.errand && err)
		tfs_core_cancel(&item->request, err);
	else if (item->request.errand)
		tfs_core_commit(&item->request);
	else if (err)
		end_unmapped(item, err);
	else
		hand_over(item);
}

static void on_map_timeout(struct tfs_timer *timer)
{
	struct item *item = tfs_container_of(timer, struct item, timer);

	tfs_mapping_cancel(&item->mapping);
	on_mapped(&item->mapping, -ETIMEDOUT);
}

/* Returns whether it is mapped already. */
static bool map(struct item *item, struct tfs_block *block)
{
	struct tfs_call *call = item->call;
	uint64_t now_ms = tfs_now_ms();

	tfs_block_ref(block);
	tfs_block_unref(item->block);
	item->block = block;
	if (call->client->is_gone || tfs_window_map(call->client, block, &item->mapping, on_mapped))
		return true;
	tfs_loop_after(node_of(item)->loop, &item->timer,
		       call->deadline_ms ? tfs_min(tfs_max(call->deadline_ms, now_ms) - now_ms,
						   MAP_TIMEOUT_MS)
					 : MAP_TIMEOUT_MS,
		       on_map_timeout);
	return false;
}

static void deliver(struct item *item, struct tfs_block *block)
{
	if (map(item, block))
		hand_over(item);
}

static void begin(struct item *item);

static void try_again(struct tfs_timer *timer)
{
	begin(tfs_container_of(timer, struct item, timer));
}

static void end_or_wait_for_room(struct item *item, int err, const char *why)
{
	struct tfs_call *call = item->call;
	struct tfs_pool *pool;
	bool could_fit = tfs_memory_find(&node_of(item)->memory, item->space, &pool, NULL) ||
			 item->size <= pool->capacity;

	if (!item->room_deadline_ms)
		item->room_deadline_ms = call->deadline_ms
						 ? call->deadline_ms
						 : tfs_now_ms() + node_of(item)->config->timeout_ms;
	if (err == -ENOSPC && call->op != TENSORFS_OP_PUBLISH &&
	    call->terms.flags & TENSORFS_WAIT_FOR_ROOM && could_fit && !call->cancel_err &&
	    tfs_now_ms() + ROOM_POLL_MS < item->room_deadline_ms)
		tfs_loop_after(node_of(item)->loop, &item->timer, ROOM_POLL_MS, try_again);
	else
		end(item, err, why);
}

static void on_room(struct tfs_room *room, struct tfs_block *block, int err, const char *why)
{
	struct item *item = tfs_container_of(room, struct item, room);

	if (err) {
		end_or_wait_for_room(item, err, why);
		return;
	}
	deliver(item, block);
	tfs_block_unref(block);
}

static void submit(struct item *item, struct tfs_request request);

/* From here on it is published, whatever the result. */
static void secure(struct item *item, const struct tfs_outcome *published)
{
	if (published->meta.copies > 1 && !item->call->cancel_err)
		submit(item, (struct tfs_request){ .verb = TFS_SECURE, .if_id = published->id });
	else
		end(item, published->meta.copies > 1 ? item->call->cancel_err : 0,
		    "it is published, but the wait for its copies was cancelled");
}

static void on_done(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct item *item = item_of(request);
	struct tensorfs_entry *entry = entry_of(item);

	tfs_mapping_cancel(&item->mapping);
	if (item->hold)
		item->hold->is_being_published = false;
	if (outcome->status && item->map_err) {
		end_unmapped(item, item->map_err);
	} else if (outcome->status) {
		end_or_wait_for_room(item, outcome->status, outcome->why);
	} else if (item->hold) {
		tfs_client_drop(item->call->client, item->hold);
		entry->handle = entry->pointer = 0;
		item->hold = NULL;
		secure(item, outcome);
	} else if (request->verb == TFS_GET || request->verb == TFS_TAKE ||
		   request->verb == TFS_STAT) {
		entry->desc = outcome->meta.desc;
		entry->space = outcome->meta.space;
		entry->transport = outcome->transport;
		if (outcome->block)
			deliver(item, outcome->block);
		else
			end(item, 0, "");
	} else {
		end(item, 0, "");
	}
}

static void cancel_abandoned(struct tfs_timer *timer)
{
	tfs_core_cancel(&tfs_container_of(timer, struct item, timer)->request, -ECANCELED);
}

static bool may_commit(struct tfs_request *request, struct tfs_block *block)
{
	struct item *item = item_of(request);

	if (!tfs_call_is_abandoned(item->call))
		return map(item, block);
	tfs_loop_after(node_of(item)->loop, &item->timer, 0, cancel_abandoned);
	return false;
}

static void submit(struct item *item, struct tfs_request request)
{
	const struct tfs_call *call = item->call;
	uint64_t now_ms = tfs_now_ms();

	item->request = request;
	item->request.flags = call->terms.flags & ~TENSORFS_WAIT_FOR_ROOM;
	item->request.step = call->terms.step;
	item->request.key = item->request.reason = item->key;
	item->request.timeout_ms =
		call->deadline_ms ? tfs_max(call->deadline_ms, now_ms + 1) - now_ms : 0;
	item->request.space = item->space;
	item->request.pid = call->pid;
	item->request.done = on_done;
	tfs_core_submit(node_of(item)->core, &item->request);
}

static void begin(struct item *item)
{
	static const enum tfs_verb verbs[] = {
		[TENSORFS_OP_VIEW] = TFS_GET,	      [TENSORFS_OP_RECV] = TFS_TAKE,
		[TENSORFS_OP_STAT] = TFS_STAT,	      [TENSORFS_OP_UNLINK] = TFS_UNLINK,
		[TENSORFS_OP_ABORT] = TFS_ABORT_STEP, [TENSORFS_OP_REMOVE] = TFS_REMOVE_STEP,
	};

	if (item->call->op != TENSORFS_OP_ALLOC) {
		submit(item, (struct tfs_request){ .verb = verbs[item->call->op],
						   .may_commit = may_commit });
		return;
	}

	struct tfs_block *block =
		tfs_room_find(&item->room, node_of(item), item->space, item->size, on_room);

	if (block)
		on_room(&item->room, block, 0, "");
}

static int find_hold(const struct item *item, uint64_t handle, struct tfs_hold **hold,
		     struct tfs_why *why)
{
	*hold = tfs_table_find_id(&item->call->client->holds, handle);
	if (!*hold)
		return tfs_fail(
			why, -EINVAL,
			"handle %" PRIu64
			" is not held: it was published or released already, or is another connection's",
			handle);
	return (*hold)->is_being_published
		       ? tfs_fail(why, -EBUSY, "handle %" PRIu64 " is being published", handle)
		       : 0;
}

static int publish(struct item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	struct tfs_meta meta = {
		.desc = entry->desc,
		.mode = 0644,
		.mtime_ns = tfs_clock_ns(CLOCK_REALTIME),
		.ttl_ms = item->call->terms.ttl_ms,
	};
	struct tfs_hold *hold;
	int err = find_hold(item, entry->handle, &hold, why);

	if (!err)
		err = tfs_desc_check(&entry->desc, why);
	if (err)
		return err;
	if (!hold->is_writable)
		return tfs_fail(why, -EINVAL, "a view cannot be published; put a copy of it");
	if (hold->block->size != entry->desc.size)
		return tfs_fail(why, -EINVAL,
				"%" PRIu64 " bytes were allocated, but the description has %" PRIu64
				"; make them agree",
				hold->block->size, entry->desc.size);
	item->hold = hold;
	hold->is_being_published = true;
	submit(item,
	       (struct tfs_request){ .verb = TFS_PUBLISH, .block = hold->block, .meta = &meta });
	return 0;
}

static int release(struct item *item, uint64_t handle, struct tfs_why *why)
{
	struct tfs_hold *hold = NULL;
	int err = handle ? find_hold(item, handle, &hold, why) : 0;

	if (err)
		return err;
	if (hold)
		tfs_client_drop(item->call->client, hold);
	entry_of(item)->handle = entry_of(item)->pointer = 0;
	end(item, 0, "");
	return 0;
}

/* An error means that the item has not started. */
static int dispatch(struct item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	struct tfs_call *call = item->call;
	struct tfs_pool *pool;
	int err = 0;

	switch (call->op) {
	case TENSORFS_OP_PUBLISH:
		return publish(item, entry, why);
	case TENSORFS_OP_RELEASE:
		return release(item, entry->handle, why);
	case TFS_OP_POINTER:
		deliver(item, call->block);
		return 0;
	case TENSORFS_OP_ALLOC:
		item->space = entry->space ? entry->space : TENSORFS_HOST;
		item->size = entry->desc.size;
		err = tfs_desc_check(&entry->desc, why);
		break;
	case TENSORFS_OP_VIEW:
	case TENSORFS_OP_RECV:
		item->space = entry->space;
		break;
	default:
		break;
	}
	if (!err && item->space)
		err = tfs_memory_find(&node_of(item)->memory, item->space, &pool, why);
	if (!err)
		begin(item);
	return err;
}

static bool has_key(uint32_t op)
{
	return op != TENSORFS_OP_ALLOC && op != TENSORFS_OP_RELEASE && op != TENSORFS_OP_REMOVE &&
	       op != TFS_OP_POINTER;
}

static int check_entry(const struct tfs_call *call, const struct tensorfs_entry *entry,
		       struct tfs_why *why)
{
	if (call->cancel_err || tfs_call_is_abandoned(call))
		return tfs_fail(why, call->cancel_err ? call->cancel_err : -ECANCELED,
				"it was cancelled");
	if (!tfs_is_zero(entry->reserved, sizeof(entry->reserved)))
		return tfs_fail(why, -EINVAL, "a reserved field is set; zero the entry first");
	if (entry->key_length > TENSORFS_KEY_MAX)
		return tfs_fail(why, -ENAMETOOLONG, "a key is too long; the limit is %d bytes",
				TENSORFS_KEY_MAX);
	if ((uint64_t)entry->key_offset + entry->key_length > call->keys.size)
		return tfs_fail(why, -EINVAL, "a key lies outside the desk");
	return 0;
}

void tfs_item_start(struct tfs_call *call, size_t index)
{
	struct tensorfs_entry entry;
	struct tfs_why why;

	memcpy(&entry, &call->entries[index], sizeof(entry));
	__asm__ volatile("" ::: "memory"); /* or the compiler may read the client's memory again */
	if (entry.status)
		return;
	if (!has_key(call->op))
		entry.key_offset = entry.key_length = 0;

	int err = check_entry(call, &entry, &why);

	if (err) {
		tfs_call_item_ended(call, index, err, why.text);
		return;
	}

	struct item *item = tfs_alloc(sizeof(*item) + entry.key_length + 1);

	item->call = call;
	item->index = index;
	memcpy(item->key, (const char *)call->keys.data + entry.key_offset, entry.key_length);
	tfs_list_append(&call->items, &item->link);
	if (strlen(item->key) != entry.key_length)
		err = tfs_fail(&why, -EINVAL, "key '%s...' has a NUL byte in it; keys are text",
			       item->key);
	else
		err = dispatch(item, &entry, &why);
	if (err)
		end(item, err, why.text);
}

void tfs_items_cancel(struct tfs_call *call)
{
	tfs_list_for_each (item, &call->items, struct item, link) {
		if (item->request.errand)
			tfs_core_cancel(&item->request, call->cancel_err);
		else
			end(item, call->cancel_err, "it was cancelled");
	}
}

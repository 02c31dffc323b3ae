#include "fs/server/entry.h"

#include <errno.h>

#include "common/alloc.h"
#include "tensor/desc.h"

#define ROOM_POLL_MS 20

static const struct {
	tfs_item_start_fn *start;
	bool has_key;
} operations[] = {
	[TENSORFS_OP_ALLOC] = { tfs_item_alloc },
	[TENSORFS_OP_PUBLISH] = { tfs_item_publish, true },
	[TENSORFS_OP_VIEW] = { tfs_item_read, true },
	[TENSORFS_OP_RECV] = { tfs_item_read, true },
	[TENSORFS_OP_STAT] = { tfs_item_read, true },
	[TENSORFS_OP_RELEASE] = { tfs_item_release },
	[TENSORFS_OP_UNLINK] = { tfs_item_remove, true },
	[TENSORFS_OP_ABORT] = { tfs_item_remove, true },
	[TENSORFS_OP_REMOVE] = { tfs_item_remove },
	[TENSORFS_OP_WAIT] = { tfs_item_read, true },
	[TENSORFS_OP_RESERVE] = { tfs_item_reserve, true },
	[TENSORFS_OP_LIST] = { tfs_item_list },
	[TENSORFS_OP_ADD] = { tfs_item_update, true },
	[TENSORFS_OP_APPEND] = { tfs_item_update, true },
	[TENSORFS_OP_COMPARE_SET] = { tfs_item_update, true },
	[TFS_OP_POINTER] = { tfs_item_point },
};

void tfs_item_end(struct tfs_item *item, int status, const char *why)
{
	tfs_list_remove(&item->link);
	tfs_room_cancel(&item->room);
	tfs_mapping_cancel(&item->mapping);
	tfs_loop_stop_timer(tfs_item_node(item)->loop, &item->timer);
	tfs_block_unref(item->block);
	if (item->cloning)
		item->cloning->item = NULL;
	tfs_call_item_ended(item->call, item->index, status, why);
	free(item->part);
	free(item);
}

static void try_again(struct tfs_timer *timer)
{
	struct tfs_item *item = tfs_container_of(timer, struct tfs_item, timer);

	item->retry(item);
}

static bool may_wait_for_room(struct tfs_item *item)
{
	const struct tfs_call *call = item->call;
	const struct tfs_node *node = tfs_item_node(item);
	struct tfs_pool *pool;

	if (!item->room_deadline_ms)
		item->room_deadline_ms = call->deadline_ms
						 ? call->deadline_ms
						 : tfs_now_ms() + node->config->timeout_ms;
	return item->retry && call->terms.flags & TENSORFS_WAIT_FOR_ROOM && !call->cancel_err &&
	       (tfs_memory_find(&node->memory, item->space, &pool, NULL) ||
		item->size <= pool->capacity) &&
	       tfs_now_ms() + ROOM_POLL_MS < item->room_deadline_ms;
}

void tfs_item_fail(struct tfs_item *item, int err, const char *why)
{
	if (err == -ENOSPC && may_wait_for_room(item))
		tfs_loop_after(tfs_item_node(item)->loop, &item->timer, ROOM_POLL_MS, try_again);
	else
		tfs_item_end(item, err, why);
}

void tfs_item_answer(struct tfs_item *item, const struct tfs_outcome *outcome,
		     struct tfs_bytes bytes)
{
	tfs_item_entry(item)->desc = tfs_desc_of_bytes(bytes.size);
	if (bytes.size && bytes.size <= item->body.iov_len)
		memcpy(item->body.iov_base, bytes.data, bytes.size);
	tfs_item_end(item, outcome->status, outcome->why);
}

void tfs_item_submit(struct tfs_item *item, struct tfs_request request)
{
	const uint32_t for_core = TENSORFS_NO_WAIT | TENSORFS_EXCLUSIVE | TENSORFS_EDGE_ONLY;
	const struct tfs_call *call = item->call;
	uint64_t now_ms = call->deadline_ms ? tfs_now_ms() : 0;

	item->request = request;
	item->request.flags |= call->terms.flags & for_core;
	item->request.step =
		*call->terms.step || request.verb != TFS_LIST ? call->terms.step : NULL;
	item->request.key = request.verb == TFS_LIST ? NULL : item->key;
	item->request.reason = item->key;
	item->request.timeout_ms =
		call->deadline_ms ? tfs_max(call->deadline_ms, now_ms + 1) - now_ms : 0;
	item->request.space = item->space;
	item->request.pid = call->pid;
	tfs_core_submit(tfs_item_node(item)->core, &item->request);
}

int tfs_item_choose_space(struct tfs_item *item, uint32_t space, struct tfs_why *why)
{
	struct tfs_pool *pool;

	item->space = space;
	return space ? tfs_memory_find(&tfs_item_node(item)->memory, space, &pool, why) : 0;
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
	if ((uint64_t)entry->data_offset + entry->data_length > call->keys.size ||
	    entry->head_length > entry->data_length)
		return tfs_fail(why, -EINVAL, "an entry's data lies outside the desk");
	return 0;
}

void tfs_item_start(struct tfs_call *call, size_t index)
{
	struct tensorfs_entry entry;
	struct tfs_why why;

	tfs_read_once(&entry, &call->entries[index], sizeof(entry));
	if (entry.status)
		return;
	if (!operations[call->op].has_key)
		entry.key_offset = entry.key_length = 0;

	int err = check_entry(call, &entry, &why);

	if (err) {
		tfs_call_item_ended(call, index, err, why.text);
		return;
	}

	char *data = (char *)call->keys.data + entry.data_offset;
	struct tfs_item *item = tfs_alloc(sizeof(*item) + entry.key_length + 1);

	item->call = call;
	item->index = index;
	item->head = (struct tfs_bytes){ data, entry.head_length };
	item->body =
		(struct iovec){ data + entry.head_length, entry.data_length - entry.head_length };
	memcpy(item->key, (const char *)call->keys.data + entry.key_offset, entry.key_length);
	tfs_list_append(&call->items, &item->link);
	if (strlen(item->key) != entry.key_length)
		err = tfs_fail(&why, -EINVAL, "key '%s...' has a NUL byte in it; keys are text",
			       item->key);
	else
		err = operations[call->op].start(item, &entry, &why);
	if (err)
		tfs_item_end(item, err, why.text);
}

void tfs_items_cancel(struct tfs_call *call)
{
	tfs_list_for_each (item, &call->items, struct tfs_item, link) {
		if (item->request.errand)
			tfs_core_cancel(&item->request, call->cancel_err);
		else
			tfs_item_end(item, call->cancel_err, "it was cancelled");
	}
}

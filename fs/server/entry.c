#include "fs/server/entry.h"

#include <errno.h>

#include "common/slab.h"
#include "fs/server/loan.h"
#include "tensor/desc.h"

#define ROOM_POLL_MS 20

static const struct {
	tfs_entry_start_fn *start;
	bool has_key;
} operations[] = {
	[TENSORFS_OP_ALLOC] = { tfs_entry_alloc },
	[TENSORFS_OP_PUBLISH] = { tfs_entry_publish, true },
	[TENSORFS_OP_VIEW] = { tfs_entry_read, true },
	[TENSORFS_OP_RECV] = { tfs_entry_read, true },
	[TENSORFS_OP_STAT] = { tfs_entry_read, true },
	[TENSORFS_OP_RELEASE] = { tfs_entry_release },
	[TENSORFS_OP_UNLINK] = { tfs_entry_remove, true },
	[TENSORFS_OP_ABORT] = { tfs_entry_remove, true },
	[TENSORFS_OP_REMOVE] = { tfs_entry_remove },
	[TENSORFS_OP_WAIT] = { tfs_entry_read, true },
	[TENSORFS_OP_RESERVE] = { tfs_entry_reserve, true },
	[TENSORFS_OP_LIST] = { tfs_entry_list },
	[TENSORFS_OP_ADD] = { tfs_entry_update, true },
	[TENSORFS_OP_APPEND] = { tfs_entry_update, true },
	[TENSORFS_OP_COMPARE_SET] = { tfs_entry_update, true },
	[TENSORFS_OP_HOLDERS] = { tfs_entry_holders, true },
	[TENSORFS_OP_SYS] = { tfs_entry_sys, true },
	[TENSORFS_OP_STOP] = { tfs_entry_stop },
	[TENSORFS_OP_FORGET] = { tfs_entry_forget, true },
	[TENSORFS_OP_TRIM] = { tfs_entry_trim },
	[TENSORFS_OP_SHARE] = { tfs_entry_share, true },
	[TENSORFS_OP_WITHDRAW] = { tfs_entry_withdraw, true },
	[TENSORFS_OP_KEEP] = { tfs_entry_keep, true },
	[TENSORFS_OP_COPY_IN] = { tfs_entry_copy_in, true },
	[TENSORFS_OP_CONFIGURE] = { tfs_entry_configure, true },
	[TFS_OP_POINTER] = { tfs_entry_point },
};

void tfs_entry_end(struct tfs_entry *entry, int status, const char *why)
{
	tfs_list_remove(&entry->link);
	tfs_allocation_cancel(&entry->allocation);
	tfs_mapping_cancel(&entry->mapping);
	tfs_loop_stop_timer(tfs_entry_store(entry)->loop, &entry->timer);
	tfs_block_set_busy(&entry->busy_in, NULL);
	tfs_block_unref(entry->block);
	if (entry->lent && tfs_lent_of(entry->lent)->followed)
		tfs_lent_stop_following(tfs_lent_of(entry->lent), NULL);
	tfs_block_unref(entry->lent);
	if (entry->clone)
		entry->clone->owner = NULL;
	tfs_call_entry_ended(entry->call, entry->index, status, why);
	free(entry->part);
	free(entry->state);
	tfs_slab_free(entry);
}

static void try_again(struct tfs_timer *timer)
{
	struct tfs_entry *entry = tfs_container_of(timer, struct tfs_entry, timer);

	entry->retry(entry);
}

static bool may_wait_for_room(struct tfs_entry *entry)
{
	const struct tfs_call *call = entry->call;
	const struct tfs_store *store = tfs_entry_store(entry);
	struct tfs_pool *pool;

	if (!entry->room_deadline_ms)
		entry->room_deadline_ms = call->deadline_ms
						  ? call->deadline_ms
						  : tfs_now_ms() + store->config->timeout_ms;
	return entry->retry && call->terms.flags & TENSORFS_WAIT_FOR_ROOM && !call->cancel_err &&
	       (tfs_memory_find(&store->memory, entry->space, &pool, NULL) ||
		entry->size <= pool->capacity) &&
	       tfs_now_ms() + ROOM_POLL_MS < entry->room_deadline_ms;
}

void tfs_entry_fail(struct tfs_entry *entry, int err, const char *why)
{
	if (err == -ENOSPC && may_wait_for_room(entry))
		tfs_loop_after(tfs_entry_store(entry)->loop, &entry->timer, ROOM_POLL_MS,
			       try_again);
	else
		tfs_entry_end(entry, err, why);
}

void tfs_entry_answer(struct tfs_entry *entry, const struct tfs_outcome *outcome,
		      struct tfs_bytes bytes)
{
	tfs_entry_fields(entry)->desc = tfs_desc_of_bytes(bytes.size);
	if (bytes.size && bytes.size <= entry->body.iov_len)
		memcpy(entry->body.iov_base, bytes.data, bytes.size);
	tfs_entry_end(entry, outcome->status, outcome->why);
}

void tfs_entry_submit(struct tfs_entry *entry, struct tfs_request request)
{
	const uint32_t for_core = TENSORFS_NO_WAIT | TENSORFS_EXCLUSIVE | TENSORFS_EDGE_ONLY;
	const struct tfs_call *call = entry->call;
	uint64_t now_ms = call->deadline_ms ? tfs_now_ms() : 0;

	entry->request = request;
	entry->request.flags |= call->terms.flags & for_core;
	if (request.verb == TFS_PUBLISH && call->terms.flags & TENSORFS_EXCLUSIVE)
		entry->request.flags |= TFS_CERTAIN;
	if (!request.step && (*call->terms.step || request.verb != TFS_LIST))
		entry->request.step = call->terms.step;
	if (!request.key && request.verb != TFS_LIST)
		entry->request.key = entry->key;
	entry->request.reason = entry->key;
	entry->request.timeout_ms =
		call->deadline_ms ? tfs_max(call->deadline_ms, now_ms + 1) - now_ms : 0;
	entry->request.space = entry->space;
	entry->request.pid = call->pid;
	tfs_core_submit(tfs_entry_store(entry)->core, &entry->request);
}

int tfs_entry_choose_space(struct tfs_entry *entry, uint32_t space, struct tfs_why *why)
{
	struct tfs_pool *pool;

	entry->space = space;
	return space ? tfs_memory_find(&tfs_entry_store(entry)->memory, space, &pool, why) : 0;
}

static int check_entry(const struct tfs_call *call, const struct tensorfs_entry *fields,
		       struct tfs_why *why)
{
	if (call->cancel_err || tfs_call_is_abandoned(call))
		return tfs_fail(why, call->cancel_err ? call->cancel_err : -ECANCELED,
				"it was cancelled");
	if (!operations[call->op].start)
		return tfs_fail(why, -EINVAL, "operation %u is unknown to this node", call->op);
	if (!tfs_is_zero(fields->reserved, sizeof(fields->reserved)))
		return tfs_fail(why, -EINVAL, "a reserved field is set; zero the entry first");
	if (fields->key_length > TENSORFS_KEY_MAX)
		return tfs_fail(why, -ENAMETOOLONG, "a key is too long; the limit is %d bytes",
				TENSORFS_KEY_MAX);
	if ((uint64_t)fields->key_offset + fields->key_length > call->keys.size)
		return tfs_fail(why, -EINVAL, "a key lies outside the command buffer");
	if ((uint64_t)fields->data_offset + fields->data_length > call->keys.size ||
	    fields->head_length > fields->data_length)
		return tfs_fail(why, -EINVAL, "an entry's data lies outside the command buffer");
	return 0;
}

/*
 * An ALLOC needs no key, unless it is to skip one that exists, or `status` to show one that waits.
 */
static bool names_optional_key(const struct tfs_call *call, const struct tensorfs_entry *fields)
{
	return call->op == TENSORFS_OP_ALLOC &&
	       call->terms.flags & (TENSORFS_WAIT_FOR_ROOM | TENSORFS_SKIP_EXISTING) &&
	       fields->key_length <= TENSORFS_KEY_MAX &&
	       (uint64_t)fields->key_offset + fields->key_length <= call->keys.size;
}

void tfs_entry_start(struct tfs_call *call, size_t index)
{
	struct tensorfs_entry fields;
	struct tfs_why why;

	tfs_read_once(&fields, &call->entries[index], sizeof(fields));
	if (fields.status)
		return;
	if (!operations[call->op].has_key && !names_optional_key(call, &fields))
		fields.key_offset = fields.key_length = 0;

	int err = check_entry(call, &fields, &why);

	if (err) {
		tfs_call_entry_ended(call, index, err, why.text);
		return;
	}

	char *data = (char *)call->keys.data + fields.data_offset;
	struct tfs_entry *entry = tfs_slab_alloc(sizeof(*entry) + fields.key_length + 1);

	entry->call = call;
	entry->index = index;
	entry->head = (struct tfs_bytes){ data, fields.head_length };
	entry->body = (struct iovec){ data + fields.head_length,
				      fields.data_length - fields.head_length };
	memcpy(entry->key, (const char *)call->keys.data + fields.key_offset, fields.key_length);
	tfs_list_append(&call->running, &entry->link);
	if (strlen(entry->key) != fields.key_length)
		err = tfs_fail(&why, -EINVAL, "key '%s...' has a NUL byte in it; keys are text",
			       entry->key);
	else
		err = operations[call->op].start(entry, &fields, &why);
	if (err)
		tfs_entry_end(entry, err, why.text);
}

void tfs_entries_cancel(struct tfs_call *call)
{
	tfs_list_for_each (entry, &call->running, struct tfs_entry, link) {
		if (entry->request.operation)
			tfs_core_cancel(&entry->request, call->cancel_err);
		else if (entry->cancel)
			entry->cancel(entry);
		else
			tfs_entry_end(entry, call->cancel_err, "it was cancelled");
	}
}

/* The entries that find a key, and the handing of memory to a client. */
#include <errno.h>

#include "common/alloc.h"
#include "common/text.h"
#include "fs/rendezvous/eviction.h"
#include "fs/server/entry.h"
#include "fs/server/fit.h"
#include "fs/server/loan.h"
#include "fs/store/fetch.h"
#include "tensor/desc.h"

/* A client's first GPU mapping makes a context, which can take seconds. */
#define MAP_TIMEOUT_MS 60000
#define MOVE_POLL_MS 1

/* What the entry's index selects of the value that was found. */
struct tfs_part {
	struct tensorfs_desc desc;
	struct tfs_layout layout;
};

static bool is_carried(const struct tfs_entry *entry, const struct tfs_block *block)
{
	return entry->body.iov_len && block->pool->gpu == TFS_HOST && !entry->is_writable &&
	       block->size <= tfs_min(entry->body.iov_len, TFS_CARRIED_MAX);
}

/*
 * In a full pool, a batch's small tensors land all over it, and would leave no stretch for a large
 * one. So they get their pointers only when the batch ends, and until then they can be moved.
 */
static bool park(struct tfs_entry *entry)
{
	struct tfs_block *block = entry->block;

	if (!entry->call->parks || block->is_external || block->is_slice ||
	    is_carried(entry, block) || block->parked_refs == UINT8_MAX)
		return false;
	block->parked_refs++;
	tfs_block_set_busy(&entry->busy_in, NULL);
	tfs_list_remove(&entry->link);
	tfs_list_append(&entry->call->parked, &entry->link);
	tfs_room_note_parked(tfs_entry_store(entry), block->pool, entry->call->started_ms);
	tfs_call_entry_left(entry->call);
	return true;
}

static void hand_over(struct tfs_entry *entry)
{
	struct tfs_call *call = entry->call;
	struct tensorfs_entry *fields = tfs_entry_fields(entry);
	struct tfs_block *block = entry->block;

	if (park(entry))
		return;
	fields->space = block->pool->space;
	fields->handle = fields->pointer = 0;
	if (block->is_external) {
		tfs_entry_end(entry, 0, "");
		return;
	}
	if (entry->lent)
		fields->written_mib =
			(uint32_t)(tfs_lent_stop_following(tfs_lent_of(entry->lent), block) /
				   TFS_MIB);
	if (!is_carried(entry, block)) {
		fields->pointer = tfs_window_pointer(call->client, block, entry->is_writable);
		if (call->op != TFS_OP_POINTER)
			fields->handle =
				tfs_client_hold(call->client, block, entry->is_writable,
						entry->is_writable ? 0 : entry->unspared_id);
	} else if (block->size) {
		memcpy(entry->body.iov_base, tfs_block_data(block), block->size);
	}
	tfs_entry_end(entry, 0, "");
}

static void end_unready(struct tfs_entry *entry)
{
	struct tfs_why why;
	int err = entry->ready_err;

	tfs_why_set(&why,
		    err == -ENOSPC ? "%s has no room for the caller's own copy: %s"
				   : "the calling process could not map %s memory: %s",
		    tfs_space_text(entry->block->pool->space).text,
		    err == -ETIMEDOUT ? "it does not answer on the client socket" : strerror(-err));
	tfs_entry_end(entry, err, entry->call->cancel_err ? "" : why.text);
}

/*
 * A receive maps its value in the client first, and only then commits to taking it. If the mapping
 * fails, the value is still there for the next receiver.
 */
static void on_ready(struct tfs_entry *entry, int err)
{
	tfs_loop_stop_timer(tfs_entry_store(entry)->loop, &entry->timer);
	entry->ready_err = !err && tfs_call_is_abandoned(entry->call) ? -ECANCELED : err;
	if (entry->request.operation && entry->ready_err)
		tfs_core_cancel(&entry->request, entry->ready_err);
	else if (entry->request.operation)
		tfs_core_commit(&entry->request);
	else if (entry->ready_err)
		end_unready(entry);
	else
		hand_over(entry);
}

static void on_mapped(struct tfs_mapping *mapping, int err)
{
	on_ready(tfs_container_of(mapping, struct tfs_entry, mapping), err);
}

static void on_map_timeout(struct tfs_timer *timer)
{
	struct tfs_entry *entry = tfs_container_of(timer, struct tfs_entry, timer);

	tfs_mapping_cancel(&entry->mapping);
	on_ready(entry, -ETIMEDOUT);
}

static void set_block(struct tfs_entry *entry, struct tfs_block *block)
{
	tfs_block_ref(block);
	tfs_block_unref(entry->block);
	entry->block = block;
	tfs_block_set_busy(&entry->busy_in, block);
}

/* Returns whether it is mapped already. */
static bool map(struct tfs_entry *entry)
{
	struct tfs_call *call = entry->call;

	if (call->client->is_gone || entry->block->is_external || is_carried(entry, entry->block) ||
	    tfs_window_map(call->client, entry->block, &entry->mapping, on_mapped))
		return true;

	uint64_t now_ms = tfs_now_ms();
	uint64_t left_ms =
		call->deadline_ms ? tfs_max(call->deadline_ms, now_ms) - now_ms : TFS_NEVER;

	tfs_loop_after(tfs_entry_store(entry)->loop, &entry->timer,
		       tfs_min(left_ms, MAP_TIMEOUT_MS), on_map_timeout);
	return false;
}

static void resume(struct tfs_timer *timer)
{
	struct tfs_entry *entry = tfs_container_of(timer, struct tfs_entry, timer);

	if (entry->block->is_moving)
		tfs_loop_after(tfs_entry_store(entry)->loop, timer, MOVE_POLL_MS, resume);
	else if (map(entry))
		hand_over(entry);
}

void tfs_entry_resume_first(struct tfs_call *call)
{
	struct tfs_entry *entry = tfs_list_pop(&call->parked, struct tfs_entry, link);

	tfs_list_append(&call->running, &entry->link);
	entry->block->parked_refs--;
	tfs_block_set_busy(&entry->busy_in, entry->block);
	if (call->client->is_gone)
		tfs_entry_end(entry, -EINTR, "it was cancelled");
	else
		resume(&entry->timer);
}

static void on_cloned(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
		      struct tfs_block *block, uint32_t transport)
{
	struct tfs_entry *entry = fetch->owner;

	if (entry) {
		entry->clone = NULL;
		entry->is_writable = !err;
		if (!err)
			set_block(entry, block);
		tfs_core_drop_spare(core, entry->unspared_id, fetch->space);
		if (err || map(entry))
			on_ready(entry, err);
	}
	tfs_block_unref(block);
}

static void clone_block(struct tfs_entry *entry)
{
	struct tfs_block *block = entry->block;
	const struct tfs_fetch wanted = {
		.size = block->size,
		.space = block->pool->space,
		.local = block,
		.part = &(struct tfs_layout){ .run = block->size },
		.done = on_cloned,
		.owner = entry,
	};

	entry->clone = tfs_fetch_start(&tfs_entry_store(entry)->io, &wanted);
}

/* Returns whether it is ready already; otherwise on_ready() follows. */
static bool make_ready(struct tfs_entry *entry, struct tfs_block *block)
{
	bool must_be_own =
		entry->call->terms.flags & TENSORFS_OWN_ON_GPU && block->pool->gpu != TFS_HOST;

	set_block(entry, block);
	entry->is_writable = entry->call->op == TENSORFS_OP_ALLOC ||
			     (must_be_own && entry->part && !block->is_cached);
	if (!must_be_own || entry->is_writable)
		return map(entry);
	clone_block(entry);
	return false;
}

void tfs_entry_deliver(struct tfs_entry *entry, struct tfs_block *block)
{
	if (make_ready(entry, block))
		hand_over(entry);
}

int tfs_entry_point(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		    struct tfs_why *why)
{
	entry->body.iov_len = 0;
	tfs_entry_deliver(entry, entry->call->block);
	return 0;
}

/*
 * While a receive was mapping one value, another receiver may have taken it, so that the request
 * ended with a different one or with an error. The first value's mapping is then of no use.
 */
static void stop_readying(struct tfs_entry *entry)
{
	tfs_mapping_cancel(&entry->mapping);
	if (entry->clone)
		entry->clone->owner = NULL;
	entry->clone = NULL;
}

static void on_found(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_entry *entry = tfs_entry_of(request);
	struct tensorfs_entry *fields = tfs_entry_fields(entry);

	stop_readying(entry);
	if (outcome->status) {
		if (entry->ready_err)
			end_unready(entry);
		else
			tfs_entry_fail(entry, outcome->status, outcome->why);
		return;
	}
	if (outcome->meta.type == TFS_SYMLINK && entry->call->terms.flags & TENSORFS_NO_SYMLINKS &&
	    request->verb == TFS_STAT) {
		tfs_entry_end(entry, -ENOENT, "the key is a symlink, and not a tensor");
		return;
	}
	if (entry->call->is_checking) {
		if (tfs_fit_is_wanted(entry->call))
			fields->id = outcome->id;
		tfs_entry_end(entry, 0, "");
		return;
	}
	fields->desc = entry->part ? entry->part->desc : outcome->meta.desc;
	fields->space = outcome->meta.space;
	fields->transport = outcome->transport;
	fields->id = outcome->id;
	if (outcome->block && outcome->block->pool->gpu != TFS_HOST &&
	    entry->call->terms.flags & TENSORFS_NO_GPU_SPARE)
		entry->unspared_id = outcome->id;
	if (!outcome->block)
		tfs_entry_end(entry, 0, "");
	else if (request->verb == TFS_TAKE)
		hand_over(entry);
	else
		tfs_entry_deliver(entry, outcome->block);
}

static void cancel_abandoned(struct tfs_timer *timer)
{
	tfs_core_cancel(&tfs_container_of(timer, struct tfs_entry, timer)->request, -ECANCELED);
}

static bool may_commit(struct tfs_request *request, struct tfs_block *block)
{
	struct tfs_entry *entry = tfs_entry_of(request);

	if (!tfs_call_is_abandoned(entry->call))
		return make_ready(entry, block);
	tfs_loop_after(tfs_entry_store(entry)->loop, &entry->timer, 0, cancel_abandoned);
	return false;
}

static int select_part(struct tfs_entry *entry, const struct tensorfs_desc *whole,
		       struct tfs_why *why)
{
	struct tensorfs_range ranges[TENSORFS_INDEX_MAX];

	if (!entry->part)
		entry->part = tfs_alloc(sizeof(*entry->part));
	entry->request.part = &entry->part->layout;
	tfs_read_once(ranges, entry->head.data, entry->head.size);
	return tfs_layout_select(whole, ranges, entry->head.size / sizeof(*ranges),
				 &entry->part->desc, &entry->part->layout, why);
}

static int check_match(const struct tfs_entry *entry, const struct tensorfs_desc *found,
		       struct tfs_why *why)
{
	struct tensorfs_desc wanted;

	tfs_read_once(&wanted, &tfs_entry_fields(entry)->desc, sizeof(wanted));

	int err = tfs_desc_check(&wanted, why);

	if (!err && entry->lent && entry->lent->size != wanted.size)
		return tfs_fail(why, -EINVAL, "the entry was changed while it was under way");
	if (err || tfs_desc_same_type(found, &wanted))
		return err;
	return tfs_fail(
		why, -EINVAL,
		"it is %s of shape (%s), but the destination is %s of shape (%s); make them agree",
		tfs_dtype_name(found->dtype), tfs_shape_text(found).text,
		tfs_dtype_name(wanted.dtype), tfs_shape_text(&wanted).text);
}

static int check_found(struct tfs_request *request, const struct tfs_meta *meta,
		       struct tfs_why *why)
{
	struct tfs_entry *entry = tfs_entry_of(request);
	int err = request->flags & TFS_PARTIAL ? select_part(entry, &meta->desc, why) : 0;

	if (err || !(entry->call->terms.flags & TENSORFS_MATCH || entry->lent))
		return err;
	return check_match(entry, entry->part ? &entry->part->desc : &meta->desc, why);
}

static void find(struct tfs_entry *entry)
{
	uint32_t op = entry->call->is_checking ? TENSORFS_OP_WAIT : entry->call->op;
	bool is_partial = entry->head.size || (entry->lent && entry->call->terms.budget);
	bool is_leasing = op == TENSORFS_OP_STAT && entry->call->terms.flags & TENSORFS_LEASE;

	tfs_entry_submit(entry, (struct tfs_request){
					.verb = op == TENSORFS_OP_RECV	 ? TFS_TAKE
						: op == TENSORFS_OP_STAT ? TFS_STAT
									 : TFS_GET,
					.flags = (op == TENSORFS_OP_WAIT ? TFS_LOOK_ONLY : 0) |
						 (is_partial ? TFS_PARTIAL : 0) |
						 (is_leasing ? TFS_LEASE : 0),
					.sink = entry->lent,
					.unless_id = entry->unless_id,
					.done = on_found,
					.check_found = check_found,
					.may_commit = may_commit,
				});
}

int tfs_entry_read(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		   struct tfs_why *why)
{
	uint32_t op = entry->call->op;
	bool moves = op == TENSORFS_OP_VIEW || op == TENSORFS_OP_RECV;
	int err = moves ? tfs_entry_choose_space(entry, fields->space, why) : 0;

	if (!err && moves && entry->call->loan)
		err = tfs_entry_lend(entry, fields, why);
	if (err)
		return err;
	if (entry->head.size % sizeof(struct tensorfs_range) ||
	    entry->head.size > TENSORFS_INDEX_MAX * sizeof(struct tensorfs_range))
		return tfs_fail(why, -EINVAL, "an index is up to %d whole ranges",
				TENSORFS_INDEX_MAX);
	entry->unless_id = entry->call->terms.flags & TENSORFS_CHANGED ? fields->id : 0;
	entry->retry = find;
	find(entry);
	return 0;
}

static void on_listed(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	tfs_entry_answer(tfs_entry_of(request), outcome, outcome->names);
}

int tfs_entry_list(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		   struct tfs_why *why)
{
	char prefix[TENSORFS_KEY_MAX + 1] = "";

	if (entry->head.size >= sizeof(prefix))
		return tfs_fail(why, -ENAMETOOLONG, "a prefix is too long; the limit is %d bytes",
				TENSORFS_KEY_MAX);
	tfs_read_once(prefix, entry->head.data, entry->head.size);
	tfs_entry_submit(entry, (struct tfs_request){ .verb = TFS_LIST,
						      .flags = *prefix ? TFS_WITH_PREFIX : 0,
						      .key = prefix,
						      .done = on_listed });
	return 0;
}

static void on_holders(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_entry *entry = tfs_entry_of(request);
	struct tfs_buf names = { 0 };

	tfs_store_print_holders(tfs_entry_store(entry), outcome, &names);
	tfs_entry_answer(entry, outcome, tfs_buf_bytes(&names));
	tfs_buf_finish(&names);
}

int tfs_entry_holders(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		      struct tfs_why *why)
{
	tfs_entry_submit(entry, (struct tfs_request){ .verb = TFS_STAT, .done = on_holders });
	return 0;
}

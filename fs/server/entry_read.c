/* The entries that find a key, and the handing of memory to a client. */
#include <errno.h>

#include "common/alloc.h"
#include "common/text.h"
#include "fs/server/entry.h"
#include "tensor/desc.h"

/* A client's first GPU mapping makes a context, which can take seconds. */
#define MAP_TIMEOUT_MS 60000

/* What the entry's index selects of the value that was found. */
struct tfs_part {
	struct tensorfs_desc desc;
	struct tfs_layout layout;
};

static bool is_carried(const struct tfs_item *item, const struct tfs_block *block)
{
	return item->body.iov_len && block->pool->gpu == TFS_HOST && !item->is_writable &&
	       block->size <= tfs_min(item->body.iov_len, TFS_CARRIED_MAX);
}

static void hand_over(struct tfs_item *item)
{
	struct tfs_call *call = item->call;
	struct tensorfs_entry *entry = tfs_item_entry(item);
	struct tfs_block *block = item->block;

	entry->space = block->pool->space;
	entry->handle = entry->pointer = 0;
	if (!is_carried(item, block)) {
		entry->pointer = tfs_window_pointer(call->client, block, item->is_writable);
		if (call->op != TFS_OP_POINTER)
			entry->handle = tfs_client_hold(call->client, block, item->is_writable,
							item->is_writable ? 0 : item->unspared_id);
	} else if (block->size) {
		memcpy(item->body.iov_base, tfs_block_data(block), block->size);
	}
	tfs_item_end(item, 0, "");
}

static void end_unready(struct tfs_item *item)
{
	struct tfs_why why;
	int err = item->ready_err;

	tfs_why_set(&why,
		    err == -ENOSPC ? "%s has no room for the caller's own copy: %s"
				   : "the calling process could not map %s memory: %s",
		    tfs_space_text(item->block->pool->space).text,
		    err == -ETIMEDOUT ? "it does not answer on the attach socket" : strerror(-err));
	tfs_item_end(item, err, item->call->cancel_err ? "" : why.text);
}

/* A receive has its value ready before it takes it, so that failing to loses nothing. */
static void on_ready(struct tfs_item *item, int err)
{
	tfs_loop_stop_timer(tfs_item_node(item)->loop, &item->timer);
	item->ready_err = !err && tfs_call_is_abandoned(item->call) ? -ECANCELED : err;
	if (item->request.errand && item->ready_err)
		tfs_core_cancel(&item->request, item->ready_err);
	else if (item->request.errand)
		tfs_core_commit(&item->request);
	else if (item->ready_err)
		end_unready(item);
	else
		hand_over(item);
}

static void on_mapped(struct tfs_mapping *mapping, int err)
{
	on_ready(tfs_container_of(mapping, struct tfs_item, mapping), err);
}

static void on_map_timeout(struct tfs_timer *timer)
{
	struct tfs_item *item = tfs_container_of(timer, struct tfs_item, timer);

	tfs_mapping_cancel(&item->mapping);
	on_ready(item, -ETIMEDOUT);
}

static void set_block(struct tfs_item *item, struct tfs_block *block)
{
	tfs_block_ref(block);
	tfs_block_unref(item->block);
	item->block = block;
}

/* Returns whether it is mapped already. */
static bool map(struct tfs_item *item)
{
	struct tfs_call *call = item->call;

	if (call->client->is_gone || is_carried(item, item->block) ||
	    tfs_window_map(call->client, item->block, &item->mapping, on_mapped))
		return true;

	uint64_t now_ms = tfs_now_ms();
	uint64_t left_ms =
		call->deadline_ms ? tfs_max(call->deadline_ms, now_ms) - now_ms : TFS_NEVER;

	tfs_loop_after(tfs_item_node(item)->loop, &item->timer, tfs_min(left_ms, MAP_TIMEOUT_MS),
		       on_map_timeout);
	return false;
}

static void on_cloned(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
		      struct tfs_block *block, uint32_t transport)
{
	struct tfs_cloning *cloning = tfs_container_of(fetch, struct tfs_cloning, fetch);
	struct tfs_item *item = cloning->item;
	uint32_t space = fetch->space;

	free(cloning);
	if (item) {
		item->cloning = NULL;
		item->is_writable = !err;
		if (!err)
			set_block(item, block);
		tfs_core_drop_spare(core, item->unspared_id, space);
		if (err || map(item))
			on_ready(item, err);
	}
	tfs_block_unref(block);
}

static void clone_block(struct tfs_item *item)
{
	struct tfs_node *node = tfs_item_node(item);
	struct tfs_cloning *cloning = tfs_alloc(sizeof(*cloning));

	cloning->item = item;
	cloning->whole.run = item->block->size;
	cloning->fetch = (struct tfs_fetch){ .size = item->block->size,
					     .space = item->block->pool->space,
					     .local = item->block,
					     .part = &cloning->whole,
					     .done = on_cloned };
	item->cloning = cloning;
	node->io.fetch(&node->io, &cloning->fetch);
}

/* Returns whether it is ready already; otherwise on_ready() follows. */
static bool make_ready(struct tfs_item *item, struct tfs_block *block)
{
	bool must_be_own =
		item->call->terms.flags & TENSORFS_OWN_ON_GPU && block->pool->gpu != TFS_HOST;

	set_block(item, block);
	item->is_writable = item->call->op == TENSORFS_OP_ALLOC || (must_be_own && item->part);
	if (!must_be_own || item->is_writable)
		return map(item);
	clone_block(item);
	return false;
}

void tfs_item_deliver(struct tfs_item *item, struct tfs_block *block)
{
	if (make_ready(item, block))
		hand_over(item);
}

int tfs_item_point(struct tfs_item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	item->body.iov_len = 0;
	tfs_item_deliver(item, item->call->block);
	return 0;
}

/* Whatever was being made ready is of a value that the request no longer means. */
static void stop_readying(struct tfs_item *item)
{
	tfs_mapping_cancel(&item->mapping);
	if (item->cloning)
		item->cloning->item = NULL;
	item->cloning = NULL;
}

static void on_found(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_item *item = tfs_item_of(request);
	struct tensorfs_entry *entry = tfs_item_entry(item);

	stop_readying(item);
	if (outcome->status) {
		if (item->ready_err)
			end_unready(item);
		else
			tfs_item_fail(item, outcome->status, outcome->why);
		return;
	}
	entry->desc = item->part ? item->part->desc : outcome->meta.desc;
	entry->space = outcome->meta.space;
	entry->transport = outcome->transport;
	entry->id = outcome->id;
	if (outcome->block && outcome->block->pool->gpu != TFS_HOST &&
	    item->call->terms.flags & TENSORFS_NO_GPU_SPARE)
		item->unspared_id = outcome->id;
	if (!outcome->block)
		tfs_item_end(item, 0, "");
	else if (request->verb == TFS_TAKE)
		hand_over(item);
	else
		tfs_item_deliver(item, outcome->block);
}

static void cancel_abandoned(struct tfs_timer *timer)
{
	tfs_core_cancel(&tfs_container_of(timer, struct tfs_item, timer)->request, -ECANCELED);
}

static bool may_commit(struct tfs_request *request, struct tfs_block *block)
{
	struct tfs_item *item = tfs_item_of(request);

	if (!tfs_call_is_abandoned(item->call))
		return make_ready(item, block);
	tfs_loop_after(tfs_item_node(item)->loop, &item->timer, 0, cancel_abandoned);
	return false;
}

static int select_part(struct tfs_item *item, const struct tensorfs_desc *whole,
		       struct tfs_why *why)
{
	struct tensorfs_range ranges[TENSORFS_INDEX_MAX];

	if (!item->part)
		item->part = tfs_alloc(sizeof(*item->part));
	item->request.part = &item->part->layout;
	tfs_read_once(ranges, item->head.data, item->head.size);
	return tfs_layout_select(whole, ranges, item->head.size / sizeof(*ranges),
				 &item->part->desc, &item->part->layout, why);
}

static int check_match(const struct tfs_item *item, const struct tensorfs_desc *found,
		       struct tfs_why *why)
{
	struct tensorfs_desc wanted;

	tfs_read_once(&wanted, &tfs_item_entry(item)->desc, sizeof(wanted));

	int err = tfs_desc_check(&wanted, why);

	if (err || tfs_desc_same_type(found, &wanted))
		return err;
	return tfs_fail(
		why, -EINVAL,
		"it is %s of shape (%s), but the destination is %s of shape (%s); make them agree",
		tfs_dtype_name(found->dtype), tfs_shape_text(found).text,
		tfs_dtype_name(wanted.dtype), tfs_shape_text(&wanted).text);
}

static int vet(struct tfs_request *request, const struct tfs_meta *meta, struct tfs_why *why)
{
	struct tfs_item *item = tfs_item_of(request);
	int err = item->head.size ? select_part(item, &meta->desc, why) : 0;

	if (err || !(item->call->terms.flags & TENSORFS_MATCH))
		return err;
	return check_match(item, item->part ? &item->part->desc : &meta->desc, why);
}

static void find(struct tfs_item *item)
{
	uint32_t op = item->call->op;

	tfs_item_submit(item, (struct tfs_request){
				      .verb = op == TENSORFS_OP_RECV   ? TFS_TAKE
					      : op == TENSORFS_OP_STAT ? TFS_STAT
								       : TFS_GET,
				      .flags = (op == TENSORFS_OP_WAIT ? TFS_LOOK_ONLY : 0) |
					       (item->head.size ? TFS_PARTIAL : 0),
				      .unless_id = item->unless_id,
				      .done = on_found,
				      .vet = vet,
				      .may_commit = may_commit,
			      });
}

int tfs_item_read(struct tfs_item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	uint32_t op = item->call->op;
	bool moves = op == TENSORFS_OP_VIEW || op == TENSORFS_OP_RECV;
	int err = moves ? tfs_item_choose_space(item, entry->space, why) : 0;

	if (err)
		return err;
	if (item->head.size % sizeof(struct tensorfs_range) ||
	    item->head.size > TENSORFS_INDEX_MAX * sizeof(struct tensorfs_range))
		return tfs_fail(why, -EINVAL, "an index is up to %d whole ranges",
				TENSORFS_INDEX_MAX);
	item->unless_id = item->call->terms.flags & TENSORFS_CHANGED ? entry->id : 0;
	item->retry = find;
	find(item);
	return 0;
}

static void on_listed(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	tfs_item_answer(tfs_item_of(request), outcome, outcome->names);
}

int tfs_item_list(struct tfs_item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	tfs_item_submit(item, (struct tfs_request){ .verb = TFS_LIST, .done = on_listed });
	return 0;
}

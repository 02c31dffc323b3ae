/* The entries that make, change or give back something. */
#include <errno.h>
#include <inttypes.h>

#include "fs/server/entry.h"
#include "tensor/desc.h"
#include "tensor/edge.h"

static void end_as(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	tfs_item_end(tfs_item_of(request), outcome->status, outcome->why);
}

static struct tfs_meta new_meta(const struct tfs_item *item, const struct tensorfs_desc *desc)
{
	return (struct tfs_meta){
		.desc = *desc,
		.mode = 0644,
		.copies = item->call->terms.flags & TENSORFS_TIED ? 1 : 0,
		.mtime_ns = tfs_clock_ns(CLOCK_REALTIME),
		.ttl_ms = item->call->terms.ttl_ms,
	};
}

static void settle_handle(struct tfs_item *item, uint64_t id)
{
	struct tfs_call *call = item->call;
	struct tensorfs_entry *entry = tfs_item_entry(item);

	if (item->hold && call->terms.flags & TENSORFS_KEEP) {
		item->hold->is_writable = false;
		return;
	}
	if (item->hold)
		tfs_client_drop(call->client, item->hold);
	entry->handle = entry->pointer = 0;
	if (call->terms.flags & TENSORFS_TIED)
		entry->handle = tfs_client_tie_key(call->client, call->terms.step, item->key, id);
}

static void on_published(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_item *item = tfs_item_of(request);
	struct tfs_call *call = item->call;

	if (item->hold)
		item->hold->is_being_published = false;
	if (outcome->status) {
		end_as(request, outcome);
		return;
	}

	/* From here on it is published, whatever the result. */
	tfs_item_entry(item)->id = outcome->id;
	settle_handle(item, outcome->id);
	if (outcome->meta.copies > 1 && !call->cancel_err)
		tfs_item_submit(item, (struct tfs_request){ .verb = TFS_SECURE,
							    .if_id = outcome->id,
							    .done = end_as });
	else
		tfs_item_end(item, outcome->meta.copies > 1 ? call->cancel_err : 0,
			     "it is published, but the wait for its copies was cancelled");
}

static int publish_block(struct tfs_item *item, const struct tensorfs_desc *desc,
			 struct tfs_block *block, struct tfs_why *why)
{
	struct tfs_meta meta = new_meta(item, desc);
	int err = tfs_desc_check(desc, why);

	if (err)
		return err;
	if (block->size != desc->size)
		return tfs_fail(why, -EINVAL,
				"%" PRIu64 " bytes were allocated, but the description has %" PRIu64
				"; make them agree",
				block->size, desc->size);
	tfs_item_submit(item, (struct tfs_request){ .verb = TFS_PUBLISH,
						    .block = block,
						    .meta = &meta,
						    .done = on_published });
	return 0;
}

static void publish_body(struct tfs_item *item, struct tfs_block *block)
{
	struct tensorfs_desc desc;
	struct tfs_why why;

	tfs_read_once(&desc, &tfs_item_entry(item)->desc, sizeof(desc));
	if (block->size)
		memcpy(tfs_block_data(block), item->body.iov_base, block->size);

	int err = publish_block(item, &desc, block, &why);

	if (err)
		tfs_item_end(item, err, why.text);
}

static void on_room(struct tfs_room *room, struct tfs_block *block, int err, const char *why)
{
	struct tfs_item *item = tfs_container_of(room, struct tfs_item, room);

	if (err)
		tfs_item_fail(item, err, why);
	else if (item->call->op == TENSORFS_OP_ALLOC)
		tfs_item_deliver(item, block);
	else
		publish_body(item, block);
	tfs_block_unref(block);
}

static void find_room(struct tfs_item *item)
{
	struct tfs_block *block =
		tfs_room_find(&item->room, tfs_item_node(item), item->space, item->size, on_room);

	if (block)
		on_room(&item->room, block, 0, "");
}

int tfs_item_alloc(struct tfs_item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	int err = tfs_desc_check(&entry->desc, why);

	if (!err)
		err = tfs_item_choose_space(item, entry->space ? entry->space : TENSORFS_HOST, why);
	if (err)
		return err;
	item->size = entry->desc.size;
	item->retry = find_room;
	find_room(item);
	return 0;
}

static int find_hold(const struct tfs_item *item, uint64_t handle, struct tfs_hold **hold,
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

static int publish_carried(struct tfs_item *item, const struct tensorfs_entry *entry,
			   struct tfs_why *why)
{
	if (entry->desc.size > tfs_min(item->body.iov_len, TFS_CARRIED_MAX) ||
	    entry->space > TENSORFS_HOST)
		return tfs_fail(why, -EINVAL,
				"only a host tensor of up to 64 KiB can travel with its entry");
	return tfs_item_alloc(item, entry, why);
}

int tfs_item_publish(struct tfs_item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	struct tfs_hold *hold;

	if (!entry->handle && item->body.iov_len)
		return publish_carried(item, entry, why);

	int err = find_hold(item, entry->handle, &hold, why);

	if (err)
		return err;
	if (!hold->is_writable)
		return tfs_fail(why, -EINVAL, "a view cannot be published; put a copy of it");
	item->hold = hold;
	err = publish_block(item, &entry->desc, hold->block, why);
	hold->is_being_published = !err;
	return err;
}

int tfs_item_release(struct tfs_item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	struct tfs_hold *hold = NULL;
	int err = entry->handle ? find_hold(item, entry->handle, &hold, why) : 0;

	if (err)
		return err;
	if (hold)
		tfs_client_drop(item->call->client, hold);
	tfs_item_entry(item)->handle = tfs_item_entry(item)->pointer = 0;
	tfs_item_end(item, 0, "");
	return 0;
}

static void on_reserved(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_item *item = tfs_item_of(request);

	if (!outcome->status)
		tfs_item_entry(item)->handle =
			tfs_client_tie_claim(item->call->client, request->claim);
	end_as(request, outcome);
}

int tfs_item_reserve(struct tfs_item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	if (tfs_key_is_edge(item->key))
		return tfs_fail(why, -EINVAL, "an edge key is a queue, and cannot be reserved");
	tfs_item_submit(item,
			(struct tfs_request){ .verb = TFS_CLAIM,
					      .flags = TENSORFS_EXCLUSIVE,
					      .claim = tfs_core_new_id(tfs_item_node(item)->core),
					      .done = on_reserved });
	return 0;
}

static void on_updated(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	tfs_item_answer(tfs_item_of(request), outcome, outcome->data);
}

int tfs_item_update(struct tfs_item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	uint32_t op = item->call->op;
	struct tensorfs_desc nothing = tfs_desc_of_bytes(0);
	struct tfs_meta meta = new_meta(item, &nothing);

	if (entry->desc.size > item->body.iov_len)
		return tfs_fail(why, -EINVAL, "the operand is larger than the entry's data");
	tfs_item_submit(item, (struct tfs_request){
				      .verb = TFS_UPDATE,
				      .update = op == TENSORFS_OP_ADD	   ? TFS_UPDATE_ADD
						: op == TENSORFS_OP_APPEND ? TFS_UPDATE_APPEND
									   : TFS_UPDATE_COMPARE_SET,
				      .operand = { item->body.iov_base, entry->desc.size },
				      .expected = item->head,
				      .meta = &meta,
				      .done = on_updated,
			      });
	return 0;
}

int tfs_item_remove(struct tfs_item *item, const struct tensorfs_entry *entry, struct tfs_why *why)
{
	static const enum tfs_verb verbs[] = {
		[TENSORFS_OP_UNLINK] = TFS_UNLINK,
		[TENSORFS_OP_ABORT] = TFS_ABORT_STEP,
		[TENSORFS_OP_REMOVE] = TFS_REMOVE_STEP,
	};

	tfs_item_submit(item,
			(struct tfs_request){ .verb = verbs[item->call->op], .done = end_as });
	return 0;
}

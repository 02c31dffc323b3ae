/* The entries that make, change or give back something. */
#include <errno.h>
#include <inttypes.h>

#include "common/alloc.h"
#include "fs/server/entry.h"
#include "tensor/desc.h"
#include "tensor/edge.h"
#include "tensor/key.h"

static void end_as(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	tfs_entry_end(tfs_entry_of(request), outcome->status, outcome->why);
}

struct tfs_meta tfs_entry_meta(const struct tfs_entry *entry, const struct tensorfs_desc *desc)
{
	return (struct tfs_meta){
		.desc = *desc,
		.mode = 0644,
		.copies = entry->call->terms.flags & TENSORFS_TIED ? 1 : 0,
		.mtime_ns = tfs_clock_ns(CLOCK_REALTIME),
		.ttl_ms = entry->call->terms.ttl_ms,
	};
}

static void settle_handle(struct tfs_entry *entry, uint64_t id)
{
	struct tfs_call *call = entry->call;
	struct tensorfs_entry *fields = tfs_entry_fields(entry);

	if (entry->hold && call->terms.flags & TENSORFS_KEEP) {
		entry->hold->is_writable = false;
		return;
	}
	if (entry->hold)
		tfs_client_drop(call->client, entry->hold);
	fields->handle = fields->pointer = 0;
	if (call->terms.flags & TENSORFS_TIED)
		fields->handle = tfs_client_tie_key(call->client, call->terms.step, entry->key, id);
}

/* Whatever has become of the move, the value is published. */
static void on_placed(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	tfs_entry_end(tfs_entry_of(request), 0, "");
}

void tfs_entry_await_copies(struct tfs_entry *entry, uint64_t id, unsigned copies)
{
	int cancel_err = entry->call->cancel_err;
	uint64_t place = tfs_core_choose_place(tfs_entry_store(entry)->core, id);

	tfs_entry_fields(entry)->id = id;
	if (place)
		tfs_entry_submit(entry, (struct tfs_request){ .verb = TFS_PLACE,
							      .flags = TFS_FAIL_FAST,
							      .holder = place,
							      .if_id = id,
							      .done = on_placed });
	else if (copies > 1 && !cancel_err)
		tfs_entry_submit(entry, (struct tfs_request){ .verb = TFS_WAIT_REPLICAS,
							      .if_id = id,
							      .done = end_as });
	else
		tfs_entry_end(entry, copies > 1 ? cancel_err : 0,
			      "it is published, but the wait for its copies was cancelled");
}

static void on_published(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_entry *entry = tfs_entry_of(request);

	if (entry->hold)
		entry->hold->is_being_published = false;
	if (outcome->status) {
		end_as(request, outcome);
		return;
	}

	/* From here on it is published, whatever the result. */
	settle_handle(entry, outcome->id);
	tfs_entry_await_copies(entry, outcome->id, outcome->meta.copies);
}

static void submit_publish(struct tfs_entry *entry, struct tfs_block *block,
			   const struct tfs_meta *meta)
{
	tfs_entry_submit(entry, (struct tfs_request){ .verb = TFS_PUBLISH,
						      .block = block,
						      .meta = meta,
						      .done = on_published });
}

/* A base only saves bytes, so the tensor is published without one that is absent or unlike it. */
static void on_base_found(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_entry *entry = tfs_entry_of(request);
	struct tfs_meta *meta = entry->state;

	if (entry->call->cancel_err) {
		on_published(request,
			     &(struct tfs_outcome){ entry->call->cancel_err, "it was cancelled" });
		return;
	}
	meta->has_base = true;
	if (!outcome->status && tfs_desc_same_type(&outcome->meta.desc, &meta->desc))
		meta->base_id = outcome->id;
	submit_publish(entry, entry->block, meta);
}

/* The entry's head is the base's step and its key, each ended by a NUL. */
static int find_base(struct tfs_entry *entry, struct tfs_block *block, const struct tfs_meta *meta,
		     struct tfs_why *why)
{
	char step[TENSORFS_STEP_MAX + TENSORFS_KEY_MAX + 8] = "";

	tfs_read_once(step, entry->head.data, tfs_min(entry->head.size, sizeof(step) - 2));

	const char *key = step + strlen(step) + 1;

	if (tfs_step_name_check(step, why) || tfs_key_check(key, why))
		return tfs_fail(why, -EINVAL, "the base of key '%.300s': %s", entry->key,
				why->text);
	if (tfs_key_is_edge(key) || tfs_key_is_edge(entry->key))
		return tfs_fail(why, -EINVAL, "an edge key can neither have a base nor be one");
	if (!strcmp(step, entry->call->terms.step) && !strcmp(key, entry->key))
		return tfs_fail(
			why, -EINVAL,
			"key '%.300s' cannot be its own base, since readers drop what is replaced; publish each version under a new step or key",
			key);
	entry->state = tfs_memdup(meta, sizeof(*meta));
	entry->block = tfs_block_ref(block);
	tfs_entry_submit(entry, (struct tfs_request){ .verb = TFS_STAT,
						      .flags = TFS_FAIL_FAST,
						      .step = step,
						      .key = key,
						      .done = on_base_found });
	return 0;
}

static int publish_block(struct tfs_entry *entry, const struct tensorfs_desc *desc,
			 struct tfs_block *block, struct tfs_why *why)
{
	struct tfs_meta meta = tfs_entry_meta(entry, desc);
	int err = tfs_desc_check(desc, why);

	if (err)
		return err;
	if (block->size != desc->size)
		return tfs_fail(why, -EINVAL,
				"%" PRIu64 " bytes were allocated, but the description has %" PRIu64
				"; make them agree",
				block->size, desc->size);
	if (entry->head.size)
		return find_base(entry, block, &meta, why);
	submit_publish(entry, block, &meta);
	return 0;
}

static void publish_body(struct tfs_entry *entry, struct tfs_block *block)
{
	struct tensorfs_desc desc;
	struct tfs_why why;

	tfs_read_once(&desc, &tfs_entry_fields(entry)->desc, sizeof(desc));
	if (block->size)
		memcpy(tfs_block_data(block), entry->body.iov_base, block->size);

	int err = publish_block(entry, &desc, block, &why);

	if (err)
		tfs_entry_end(entry, err, why.text);
}

static void on_allocated(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			 const char *why)
{
	struct tfs_entry *entry = tfs_container_of(allocation, struct tfs_entry, allocation);

	tfs_loop_stop_timer(tfs_entry_store(entry)->loop, &entry->timer);
	if (err)
		tfs_entry_fail(entry, err, why);
	else if (entry->call->op == TENSORFS_OP_ALLOC)
		tfs_entry_deliver(entry, block);
	else
		publish_body(entry, block);
	tfs_block_unref(block);
}

/* So that a pool that is simply full says so, however short the timeout. */
#define ROOM_GRACE_MS 100

static void give_up_room(struct tfs_timer *timer)
{
	struct tfs_entry *entry = tfs_container_of(timer, struct tfs_entry, timer);

	if (entry->allocation.room.room)
		tfs_entry_end(entry, -ETIMEDOUT, "no room was made for it in time");
}

/* A put that its quota will refuse must not evict other steps' values first. */
static void allocate(struct tfs_entry *entry)
{
	const char *step = entry->call->terms.step;
	struct tfs_why why;

	if (*step && tfs_core_check_quota(tfs_entry_store(entry)->core, step, entry->size, &why)) {
		tfs_entry_fail(entry, -ENOSPC, why.text);
		return;
	}

	struct tfs_block *block = tfs_allocate(&entry->allocation, tfs_entry_store(entry),
					       entry->space, entry->size, on_allocated);

	if (block)
		on_allocated(&entry->allocation, block, 0, "");
	else if (entry->call->deadline_ms)
		tfs_loop_after(tfs_entry_store(entry)->loop, &entry->timer,
			       tfs_max(entry->call->deadline_ms, tfs_now_ms() + ROOM_GRACE_MS) -
				       tfs_now_ms(),
			       give_up_room);
}

/* After any error but absence, the PUBLISH will tell. */
static void on_looked_up(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_entry *entry = tfs_entry_of(request);

	if (entry->call->cancel_err)
		tfs_entry_end(entry, entry->call->cancel_err, "it was cancelled");
	else if (outcome->status)
		allocate(entry);
	else
		tfs_entry_end(entry, -EEXIST, "it exists already");
}

int tfs_entry_alloc(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		    struct tfs_why *why)
{
	int err = tfs_desc_check(&fields->desc, why);

	if (!err)
		err = tfs_entry_choose_space(entry, fields->space ? fields->space : TENSORFS_HOST,
					     why);
	if (err)
		return err;
	entry->size = fields->desc.size;
	entry->retry = allocate;
	if (entry->call->terms.flags & TENSORFS_SKIP_EXISTING && *entry->key)
		tfs_entry_submit(entry,
				 (struct tfs_request){ .verb = TFS_STAT, .done = on_looked_up });
	else
		allocate(entry);
	return 0;
}

int tfs_entry_find_hold(const struct tfs_entry *entry, uint64_t handle, struct tfs_hold **hold,
			struct tfs_why *why)
{
	*hold = tfs_table_find_id(&entry->call->client->holds, handle);
	if (!*hold)
		return tfs_fail(
			why, -EINVAL,
			"handle %" PRIu64
			" is not held: it was published or released already, or is another connection's",
			handle);
	return (*hold)->is_being_published
		       ? tfs_fail(why, -EBUSY, "handle %" PRIu64 " is being published or withdrawn",
				  handle)
		       : 0;
}

static int publish_carried(struct tfs_entry *entry, const struct tensorfs_entry *fields,
			   struct tfs_why *why)
{
	if (fields->desc.size > tfs_min(entry->body.iov_len, TFS_CARRIED_MAX) ||
	    fields->space > TENSORFS_HOST)
		return tfs_fail(why, -EINVAL,
				"only a host tensor of up to 64 KiB can travel with its entry");
	return tfs_entry_alloc(entry, fields, why);
}

int tfs_entry_publish(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		      struct tfs_why *why)
{
	struct tfs_hold *hold;

	if (!fields->handle && entry->body.iov_len)
		return publish_carried(entry, fields, why);

	int err = tfs_entry_find_hold(entry, fields->handle, &hold, why);

	if (err)
		return err;
	if (!hold->is_writable)
		return tfs_fail(why, -EINVAL, "a view cannot be published; put a copy of it");
	entry->hold = hold;
	err = publish_block(entry, &fields->desc, hold->block, why);
	hold->is_being_published = !err;
	return err;
}

int tfs_entry_release(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		      struct tfs_why *why)
{
	struct tfs_hold *hold = NULL;
	int err = fields->handle ? tfs_entry_find_hold(entry, fields->handle, &hold, why) : 0;

	if (err)
		return err;
	if (hold)
		tfs_client_drop(entry->call->client, hold);
	tfs_entry_fields(entry)->handle = tfs_entry_fields(entry)->pointer = 0;
	tfs_entry_end(entry, 0, "");
	return 0;
}

static void on_reserved(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_entry *entry = tfs_entry_of(request);

	if (!outcome->status)
		tfs_entry_fields(entry)->handle =
			tfs_client_tie_claim(entry->call->client, request->claim);
	end_as(request, outcome);
}

int tfs_entry_reserve(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		      struct tfs_why *why)
{
	if (tfs_key_is_edge(entry->key))
		return tfs_fail(why, -EINVAL, "an edge key is a queue, and cannot be reserved");
	tfs_entry_submit(
		entry, (struct tfs_request){ .verb = TFS_CLAIM,
					     .flags = TENSORFS_EXCLUSIVE,
					     .claim = tfs_core_new_id(tfs_entry_store(entry)->core),
					     .done = on_reserved });
	return 0;
}

static void on_updated(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	tfs_entry_answer(tfs_entry_of(request), outcome, outcome->data);
}

int tfs_entry_update(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		     struct tfs_why *why)
{
	uint32_t op = entry->call->op;
	struct tensorfs_desc nothing = tfs_desc_of_bytes(0);
	struct tfs_meta meta = tfs_entry_meta(entry, &nothing);

	if (fields->desc.size > entry->body.iov_len)
		return tfs_fail(why, -EINVAL, "the operand is larger than the entry's data");
	tfs_entry_submit(entry,
			 (struct tfs_request){
				 .verb = TFS_UPDATE,
				 .update = op == TENSORFS_OP_ADD      ? TFS_UPDATE_ADD
					   : op == TENSORFS_OP_APPEND ? TFS_UPDATE_APPEND
								      : TFS_UPDATE_COMPARE_SET,
				 .operand = { entry->body.iov_base, fields->desc.size },
				 .expected = entry->head,
				 .meta = &meta,
				 .done = on_updated,
			 });
	return 0;
}

int tfs_entry_remove(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		     struct tfs_why *why)
{
	static const enum tfs_verb verbs[] = {
		[TENSORFS_OP_UNLINK] = TFS_UNLINK,
		[TENSORFS_OP_ABORT] = TFS_ABORT_STEP,
		[TENSORFS_OP_REMOVE] = TFS_REMOVE_STEP,
	};

	tfs_entry_submit(entry,
			 (struct tfs_request){ .verb = verbs[entry->call->op], .done = end_as });
	return 0;
}

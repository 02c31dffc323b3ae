/* The entries that publish a client's own memory, and that give it back. */
#include <errno.h>

#include "common/alloc.h"
#include "fs/server/entry.h"
#include "fs/server/loan.h"
#include "fs/store/fetch.h"
#include "tensor/desc.h"
#include "tensor/edge.h"

/* Of a COPY_IN, whose copy and whose early PUBLISH end in either order. */
struct put {
	struct tensorfs_desc desc;
	int err;
	struct tfs_why why;
};

static struct tfs_lent *lent_of(const struct tfs_entry *entry)
{
	return tfs_lent_of(entry->lent);
}

int tfs_entry_lend(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		   struct tfs_why *why)
{
	if (!entry->call->loan)
		return tfs_fail(why, -EINVAL, "this operation needs a batch with a token");

	int err = tfs_desc_check(&fields->desc, why);

	if (!err)
		err = tfs_entry_choose_space(entry, fields->space ? fields->space : TENSORFS_HOST,
					     why);
	if (!err)
		entry->lent = tfs_lend(entry->call->loan, entry->index,
				       tfs_entry_store(entry)->memory.pools[entry->space],
				       fields->desc.size);
	return err;
}

static int lend_source(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		       struct tfs_why *why)
{
	if (tfs_key_is_edge(entry->key))
		return tfs_fail(why, -EINVAL, "an edge key is a queue of copies; send it instead");
	if (entry->call->terms.flags & (TENSORFS_TIED | TENSORFS_KEEP))
		return tfs_fail(why, -EINVAL, "TIED and KEEP are for memory of the pool");
	return tfs_entry_lend(entry, fields, why);
}

static void publish(struct tfs_entry *entry, const struct tensorfs_desc *desc,
		    enum tfs_origin origin, tfs_request_fn *done)
{
	struct tfs_meta meta = tfs_entry_meta(entry, desc);

	meta.space = entry->space;
	meta.origin = origin;
	tfs_entry_submit(entry, (struct tfs_request){
					.verb = TFS_PUBLISH,
					.flags = origin == TFS_BEING_PUT ? TENSORFS_EXCLUSIVE : 0,
					.block = origin ? entry->lent : entry->block,
					.meta = &meta,
					.done = done });
}

static void on_shared(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_entry *entry = tfs_entry_of(request);

	if (outcome->status) {
		lent_of(entry)->is_revoked = true;
		tfs_entry_end(entry, outcome->status, outcome->why);
		return;
	}
	lent_of(entry)->id = outcome->id;
	tfs_entry_fields(entry)->handle =
		tfs_client_hold(entry->call->client, entry->lent, false, 0);
	tfs_entry_await_copies(entry, outcome->id, outcome->meta.copies);
}

int tfs_entry_share(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		    struct tfs_why *why)
{
	int err = lend_source(entry, fields, why);

	if (!err)
		publish(entry, &fields->desc, TFS_SHARED, on_shared);
	return err;
}

/* The home answers in order, so by then it has heard what became of the value. */
static void ask_home(struct tfs_entry *entry, uint32_t flags, tfs_request_fn *done)
{
	tfs_entry_submit(entry,
			 (struct tfs_request){ .verb = TFS_STAT, .flags = flags, .done = done });
}

static void on_home_told(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	tfs_entry_end(tfs_entry_of(request), 0, "");
}

static void take_back(struct tfs_entry *entry)
{
	lent_of(entry)->on_last_reader = NULL;
	tfs_loop_stop_timer(tfs_entry_store(entry)->loop, &entry->timer);
	tfs_client_drop(entry->call->client, entry->hold);
	tfs_entry_fields(entry)->handle = 0;
	entry->call->deadline_ms = 0; /* that was for the readers */
	if (entry->call->cancel_err)
		tfs_entry_end(entry, entry->call->cancel_err,
			      "the wait for its readers was cancelled");
	else
		ask_home(entry, TFS_FAIL_FAST, on_home_told);
}

static void stop_waiting(struct tfs_timer *timer)
{
	take_back(tfs_container_of(timer, struct tfs_entry, timer));
}

static void stop_waiting_soon(void *context)
{
	struct tfs_entry *entry = context;

	tfs_loop_after(tfs_entry_store(entry)->loop, &entry->timer, 0, stop_waiting);
}

static void await_readers(struct tfs_entry *entry)
{
	const struct tfs_call *call = entry->call;
	struct tfs_store *store = tfs_entry_store(entry);
	struct tfs_lent *lent = lent_of(entry);
	uint64_t wait_ms =
		call->terms.timeout_ms
			? tfs_min(call->terms.timeout_ms, TFS_TIMEOUT_MAX_MS)
			: tfs_step_setting(tfs_core_step(store->core, call->terms.step),
					   TFS_SETTING_TIMEOUT_MS, store->config->timeout_ms);

	if (!lent->external.readers || call->terms.flags & TENSORFS_NO_WAIT || call->cancel_err) {
		take_back(entry);
		return;
	}
	lent->external.is_closed = true;
	lent->on_last_reader = stop_waiting_soon;
	lent->context = entry;
	entry->cancel = take_back;
	tfs_loop_after(store->loop, &entry->timer, wait_ms, stop_waiting);
}

static int find_share(struct tfs_entry *entry, uint64_t handle, struct tfs_why *why)
{
	int err = tfs_entry_find_hold(entry, handle, &entry->hold, why);

	if (err)
		return err;
	if (!entry->hold->block || !entry->hold->block->is_external)
		return tfs_fail(why, -EINVAL, "the handle is not a share's");
	entry->lent = tfs_block_ref(entry->hold->block);
	entry->space = entry->lent->pool->space;
	entry->hold->is_being_published = true;
	return 0;
}

int tfs_entry_withdraw(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		       struct tfs_why *why)
{
	int err = find_share(entry, fields->handle, why);

	if (!err)
		await_readers(entry);
	return err;
}

static void cancel_copy(struct tfs_entry *entry)
{
	tfs_fetch_cancel(&tfs_entry_store(entry)->io, entry->clone);
}

static void start_copy(struct tfs_entry *entry, tfs_fetch_fn *done)
{
	const struct tfs_fetch wanted = { .size = entry->lent->size,
					  .space = entry->space,
					  .local = entry->lent,
					  .done = done,
					  .owner = entry };

	entry->cancel = cancel_copy;
	entry->clone = tfs_fetch_start(&tfs_entry_store(entry)->io, &wanted);
}

static void on_kept(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
		    struct tfs_block *block, uint32_t transport)
{
	struct tfs_entry *entry = fetch->owner;

	entry->clone = NULL;
	if (err) {
		entry->hold->is_being_published = false;
		tfs_entry_end(entry, err, why);
		return;
	}
	tfs_core_take_back(core, lent_of(entry)->id, block);
	tfs_block_unref(block);
	await_readers(entry);
}

int tfs_entry_keep(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		   struct tfs_why *why)
{
	int err = tfs_core_check_quota(tfs_entry_store(entry)->core, entry->call->terms.step,
				       fields->desc.size, why);

	if (err || (err = find_share(entry, fields->handle, why)))
		return err;
	if (tfs_core_find_copy(tfs_entry_store(entry)->core, lent_of(entry)->id, entry->space,
			       &(uint32_t){ 0 }))
		start_copy(entry, on_kept);
	else
		await_readers(entry); /* the key has been replaced or removed */
	return 0;
}

static void on_put(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	if (outcome->status)
		tfs_entry_end(tfs_entry_of(request), outcome->status, outcome->why);
	else
		tfs_entry_await_copies(tfs_entry_of(request), outcome->id, outcome->meta.copies);
}

/* Another write may have displaced the value before the home heard that it was whole. */
static void on_put_early(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_entry *entry = tfs_entry_of(request);
	const struct put *put = entry->state;

	if (outcome->status ? outcome->status == -ENOENT : outcome->id != lent_of(entry)->id)
		publish(entry, &put->desc, TFS_IN_POOL, on_put);
	else
		on_put(request, outcome);
}

static void finish_put(struct tfs_entry *entry)
{
	const struct put *put = entry->state;
	struct tfs_lent *lent = lent_of(entry);

	if (entry->clone || entry->request.operation)
		return;
	entry->cancel = NULL;
	tfs_core_take_back(tfs_entry_store(entry)->core, lent->id, entry->block);
	if (put->err)
		tfs_entry_end(entry, put->err, put->why.text);
	else if (lent->id)
		ask_home(entry, 0, on_put_early);
	else if (entry->call->cancel_err)
		tfs_entry_end(entry, entry->call->cancel_err, "it was cancelled");
	else
		publish(entry, &put->desc, TFS_IN_POOL, on_put);
}

static void on_copied_in(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
			 struct tfs_block *block, uint32_t transport)
{
	struct tfs_entry *entry = fetch->owner;
	struct put *put = entry->state;

	entry->clone = lent_of(entry)->external.fill = NULL;
	entry->block = block;
	/* Its client was only stopped for a while, perhaps, and can still put it the plain way. */
	if (err)
		put->err = tfs_fail(&put->why, err == -ETIMEDOUT ? -EAGAIN : err,
				    "step %s, key '%.300s': %s", entry->call->terms.step,
				    entry->key, why);
	finish_put(entry);
}

/* If that failed, the ordinary PUBLISH that follows the copy has the last word. */
static void on_published_early(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_entry *entry = tfs_entry_of(request);

	if (!outcome->status)
		lent_of(entry)->id = outcome->id;
	if (entry->clone && entry->call->cancel_err)
		cancel_copy(entry);
	finish_put(entry);
}

/*
 * Only a key that has no value is published early, since a put that fails must leave the old one.
 */
int tfs_entry_copy_in(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		      struct tfs_why *why)
{
	struct tfs_core *core = tfs_entry_store(entry)->core;
	const char *step = entry->call->terms.step;
	int err = tfs_core_check_quota(core, step, fields->desc.size, why);

	if (err || (err = lend_source(entry, fields, why)))
		return err;
	entry->state = tfs_memdup(&(struct put){ fields->desc }, sizeof(struct put));
	start_copy(entry, on_copied_in);
	if (tfs_fetch_has_room(entry->clone) && !tfs_step_is_cache(tfs_core_step(core, step))) {
		lent_of(entry)->external.is_closed = true;
		lent_of(entry)->external.fill = entry->clone;
		publish(entry, &fields->desc, TFS_BEING_PUT, on_published_early);
	}
	return 0;
}

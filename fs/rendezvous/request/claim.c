/*
 * The asking side of CLAIM and LOCK. What a home has granted outlives the operation that asked for
 * it: this node keeps a record, and announces that to the key's home in each new epoch.
 */
#include <errno.h>

#include "common/alloc.h"
#include "fs/rendezvous/core.h"
#include "fs/rendezvous/inspect.h"

/* That a key is being written, or else the locks that one owner holds on it. */
struct claim {
	struct tfs_slot slot;
	struct tfs_list link; /* in its shard */
	uint64_t id, flags;
	bool is_granted;
	struct tfs_locks locks;
	const char *key;
	char step[];
};

static struct claim *find(const struct tfs_core *core, uint64_t id)
{
	return tfs_table_find_id(&core->claims, id);
}

static struct claim *claim_get(struct tfs_operation *op)
{
	size_t step_size = strlen(op->step->name) + 1, key_size = strlen(op->key) + 1;
	struct claim *claim = find(op->core, op->request->claim);

	if (claim)
		return claim;
	claim = tfs_alloc(sizeof(*claim) + step_size + key_size);
	claim->id = op->request->claim;
	memcpy(claim->step, op->step->name, step_size);
	claim->key = memcpy(claim->step + step_size, op->key, key_size);
	tfs_table_add_id(&op->core->claims, &claim->slot, &claim->id);
	tfs_list_append(&op->shard->claims, &claim->link);
	return claim;
}

static void claim_destroy(struct tfs_core *core, struct claim *claim)
{
	tfs_table_remove(&core->claims, &claim->slot);
	tfs_list_remove(&claim->link);
	tfs_locks_finish(&claim->locks);
	free(claim);
}

static void tell_home(struct tfs_core *core, const struct claim *claim, struct tfs_message message)
{
	message.step = claim->step;
	message.generation = tfs_core_step(core, claim->step)->generation;
	message.key = claim->key;
	if (tfs_peer_is_live(core, core->self))
		tfs_core_send(core, tfs_home_of(core, claim->step, claim->key), &message);
}

void tfs_core_unclaim(struct tfs_core *core, uint64_t id)
{
	struct claim *claim = find(core, id);

	if (!claim)
		return;
	tell_home(core, claim, (struct tfs_message){ .type = TFS_MSG_WITHDRAW, .withdrawn = id });
	claim_destroy(core, claim);
}

/* An edge key is never replaced, so there is nothing to reserve and no older value to hide. */
void tfs_claim_ask(struct tfs_operation *op)
{
	const struct tfs_request *request = op->request;
	struct tfs_message message = tfs_message_about(TFS_MSG_CLAIM, op->step, op->key, false);

	if (op->edge) {
		tfs_operation_succeed(op);
		return;
	}

	struct claim *claim = claim_get(op);

	claim->flags |= request->flags & TFS_PENDING ? TFS_MF_PENDING : 0;
	message.claim = claim->id;
	message.flags = claim->flags | (request->flags & TENSORFS_EXCLUSIVE ? TFS_MF_EXCLUSIVE : 0);
	tfs_operation_ask(op, &message);
}

void tfs_claim_confirm(struct tfs_operation *op)
{
	struct claim *claim = find(op->core, op->request->claim);

	if (claim)
		claim->is_granted = true;
}

bool tfs_claims_include(const struct tfs_core *core, const char *step, const char *key)
{
	tfs_table_for_each (claim, &core->claims, struct claim)
		if (claim->is_granted && !strcmp(claim->key, key) && !strcmp(claim->step, step))
			return true;
	return false;
}

/*
 * A file's locks go only after its close() has returned, so even a request that must not wait
 * gives them a moment. A step that turns waiting for keys off does not turn it off for locks.
 */
uint64_t tfs_lock_wait_ms(const struct tfs_operation *op)
{
	uint64_t node_ms = op->core->config.timeout_ms;
	uint64_t step_ms = tfs_step_setting(&op->step->record, TFS_SETTING_TIMEOUT_MS, node_ms);

	if (op->request->flags & TENSORFS_NO_WAIT)
		return TFS_SETTLING_MS;
	return tfs_max(step_ms ? step_ms : node_ms, TFS_SETTLING_MS);
}

void tfs_lock_ask(struct tfs_operation *op)
{
	const struct tfs_request *request = op->request;
	struct tfs_message message = tfs_message_about(TFS_MSG_LOCK, op->step, op->key, false);
	uint64_t due_ms = op->started_ms + tfs_lock_wait_ms(op), now_ms = tfs_core_now(op->core);
	struct tfs_buf encoded = { 0 };
	struct tfs_why why;

	if (op->edge) {
		tfs_operation_fail(op, -ENOLCK, "an edge key is a queue, and cannot be locked");
	} else if (op->cancel_err) {
		tfs_operation_fail(op, op->cancel_err, "the wait was cancelled");
	} else if (op->had_locks && !find(op->core, request->claim)) {
		tfs_operation_fail(op, -EIO, TFS_LOCKS_LOST);
	} else if (request->lock.mode && tfs_step_check_abort(&op->step->record, &why)) {
		tfs_operation_fail(op, -ECANCELED, "%s", why.text);
	} else if (claim_get(op)->locks.count >= TFS_LOCKS_MAX &&
		   (request->lock.mode || request->lock.first)) {
		tfs_operation_fail(op, -ENOLCK, "one owner can lock at most %d ranges of a key",
				   TFS_LOCKS_MAX);
	} else {
		tfs_lock_encode(&request->lock, &encoded);
		message.claim = request->claim;
		message.operand = tfs_buf_bytes(&encoded);
		message.ttl_ms = tfs_max(due_ms, now_ms + 1) - now_ms;
		message.flags = request->flags & TFS_LOOK_ONLY ? TFS_MF_STAT : 0;
		tfs_operation_ask(op, &message);
		tfs_buf_finish(&encoded);
	}
}

/* The home may have granted it already, so it is the home that answers. */
void tfs_lock_cancel(struct tfs_operation *op, int err)
{
	struct tfs_message message = tfs_message_about(TFS_MSG_WITHDRAW, op->step, op->key, false);

	op->cancel_err = err;
	message.withdrawn = op->request_id;
	if (op->state == TFS_ASKING)
		tfs_core_send(op->core, op->target, &message);
	else if (op->state == TFS_UNROUTED)
		tfs_operation_fail(op, err, "the wait was cancelled");
}

static void on_granted(struct tfs_operation *op, const struct tfs_message *reply)
{
	const struct tfs_request *request = op->request;
	struct claim *claim = find(op->core, request->claim);

	if (!claim) {
		tfs_core_unclaim(op->core, claim_get(op)->id);
		tfs_operation_fail(op, -EIO, TFS_LOCKS_LOST);
		return;
	}
	if (!(request->flags & TFS_LOOK_ONLY))
		tfs_locks_apply(&claim->locks, request->lock);
	op->id = reply->id;
	if (reply->meta.size)
		tfs_operation_describe(op, reply->meta, (struct tfs_bytes){ 0 });
	tfs_operation_succeed(op);
}

void tfs_lock_on_reply(struct tfs_operation *op, const struct tfs_message *reply)
{
	int err = -(int)reply->error;

	op->state = TFS_UNROUTED;
	if (err == -EAGAIN && op->cancel_err)
		err = op->cancel_err;
	else if (err == -EAGAIN && !(op->request->flags & TENSORFS_NO_WAIT))
		err = -ETIMEDOUT;
	tfs_buf_append(&op->data, reply->result.data, reply->result.size);
	if (err)
		tfs_operation_fail(op, err, "%s", reply->why ? reply->why : strerror(-err));
	else
		on_granted(op, reply);
}

/* With no answer, this node cannot know what the home thinks that the owner holds. */
void tfs_lock_abandon(struct tfs_operation *op)
{
	tfs_lock_cancel(op, -ECANCELED);
	tfs_core_unclaim(op->core, op->request->claim);
}

void tfs_lock_on_revoke(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	tfs_core_unclaim(core, message->claim);
}

const struct tfs_locks *tfs_core_locks(const struct tfs_core *core, uint64_t id)
{
	const struct claim *claim = find(core, id);

	return claim && claim->locks.count ? &claim->locks : NULL;
}

const struct tfs_lock *tfs_core_find_lock(const struct tfs_core *core, const char *step,
					  const char *key, enum tfs_lock_mode least)
{
	tfs_table_for_each (claim, &core->claims, struct claim)
		for (size_t i = 0; i < claim->locks.count; i++)
			if (claim->locks.all[i].mode >= least && !strcmp(claim->key, key) &&
			    !strcmp(claim->step, step))
				return &claim->locks.all[i];
	return NULL;
}

static void announce(struct tfs_core *core, const struct claim *claim)
{
	struct tfs_message message = { .type = TFS_MSG_CLAIM,
				       .flags = claim->flags | TFS_MF_AGAIN,
				       .claim = claim->id };
	struct tfs_buf encoded = { 0 };

	if (claim->is_granted)
		tell_home(core, claim, message);
	message.type = TFS_MSG_LOCK;
	for (size_t i = 0; i < claim->locks.count; i++) {
		encoded.size = 0;
		tfs_lock_encode(&claim->locks.all[i], &encoded);
		message.operand = tfs_buf_bytes(&encoded);
		tell_home(core, claim, message);
	}
	tfs_buf_finish(&encoded);
}

void tfs_claims_announce(struct tfs_shard *shard)
{
	tfs_list_for_each (claim, &shard->claims, struct claim, link)
		announce(shard->core, claim);
}

void tfs_claims_drop_locks(struct tfs_core *core)
{
	tfs_table_for_each (claim, &core->claims, struct claim)
		if (claim->locks.count)
			claim_destroy(core, claim);
}

void tfs_claims_clear(struct tfs_core *core, const struct tfs_step *step)
{
	tfs_table_for_each (claim, &core->claims, struct claim)
		if (!step || !strcmp(claim->step, step->name))
			claim_destroy(core, claim);
}

/*
 * A home's side of locks. It grants them in the order in which they were asked for, as far as they
 * do not conflict, and answers every LOCK, also one that is withdrawn or runs out of time. So the
 * asker always knows what it holds, and can announce that to the next home.
 */
#include <errno.h>

#include "common/alloc.h"
#include "fs/rendezvous/directory/binding.h"

/* What one owner holds on one key. */
struct owner {
	struct tfs_list link;
	struct tfs_ticket claim;
	struct tfs_locks locks;
};

struct conflict {
	const struct tfs_lock *lock; /* NULL if there is none */
	uint64_t node;
};

static bool is_of(const struct owner *owner, struct tfs_ticket claim)
{
	return owner->claim.node == claim.node && owner->claim.id == claim.id;
}

static struct owner *find_owner(const struct tfs_binding *binding, struct tfs_ticket claim)
{
	tfs_list_for_each (owner, &binding->pending->lock_owners, struct owner, link)
		if (is_of(owner, claim))
			return owner;
	return NULL;
}

static void owner_destroy(struct owner *owner)
{
	if (!owner)
		return;
	tfs_list_remove(&owner->link);
	tfs_locks_finish(&owner->locks);
	free(owner);
}

static void apply(struct tfs_binding *binding, struct tfs_ticket claim, struct tfs_lock change)
{
	struct owner *owner = find_owner(binding, claim);

	if (!owner) {
		owner = tfs_alloc(sizeof(*owner));
		owner->claim = claim;
		tfs_list_append(&tfs_binding_pending(binding)->lock_owners, &owner->link);
	}
	tfs_locks_apply(&owner->locks, change);
	if (!owner->locks.count)
		owner_destroy(owner);
}

static struct conflict find_conflict(const struct tfs_binding *binding, struct tfs_ticket claim,
				     const struct tfs_lock *wanted)
{
	tfs_list_for_each (owner, &binding->pending->lock_owners, struct owner, link) {
		const struct tfs_lock *lock = tfs_locks_find_conflict(&owner->locks, wanted);

		if (lock && !is_of(owner, claim))
			return (struct conflict){ lock, owner->claim.node };
	}
	return (struct conflict){ 0 };
}

static void revoke(struct tfs_binding *binding, struct tfs_ticket claim)
{
	struct tfs_message message =
		tfs_message_about(TFS_MSG_REVOKE, binding->step, binding->key, false);

	message.claim = claim.id;
	tfs_core_send(binding->step->core, claim.node, &message);
	owner_destroy(find_owner(binding, claim));
}

static struct tfs_ticket claim_of(const struct tfs_parked *waiter)
{
	return (struct tfs_ticket){ waiter->ticket.node, waiter->claim };
}

static void refuse(struct tfs_parked *waiter)
{
	struct tfs_core *core = waiter->binding->step->core;
	struct conflict conflict = find_conflict(waiter->binding, claim_of(waiter), &waiter->lock);
	struct tfs_why why = { "its home cannot yet tell whether it is locked; see .sys/nodes" };
	struct tfs_buf encoded = { 0 };

	if (conflict.lock) {
		tfs_why_set(&why, "it is locked by pid %d on node %s", conflict.lock->pid,
			    tfs_peer_name(core, conflict.node));
		tfs_lock_encode(conflict.lock, &encoded);
	}
	tfs_core_send(core, waiter->ticket.node,
		      &(struct tfs_message){ .type = TFS_MSG_REPLY,
					     .request = waiter->ticket.id,
					     .error = EAGAIN,
					     .why = why.text,
					     .result = tfs_buf_bytes(&encoded) });
	tfs_buf_finish(&encoded);
	tfs_parked_destroy(waiter);
}

/* The answer describes the key's value, so that the new holder sees what the last one wrote. */
static void grant(struct tfs_parked *waiter)
{
	struct tfs_binding *binding = waiter->binding;
	const struct tfs_value *head = tfs_binding_head(binding);
	struct tfs_message reply =
		tfs_message_about(TFS_MSG_REPLY, binding->step, binding->key, false);

	reply.request = waiter->ticket.id;
	if (head && !tfs_value_is_lost(head) && head->origin != TFS_BEING_PUT) {
		reply.id = head->id;
		reply.meta = (struct tfs_bytes){ head->meta, head->meta_size };
	}
	if (!(waiter->flags & TFS_MF_STAT))
		apply(binding, claim_of(waiter), waiter->lock);
	tfs_core_send(binding->step->core, waiter->ticket.node, &reply);
	tfs_parked_destroy(waiter);
}

static bool may_grant(const struct tfs_parked *waiter)
{
	const struct tfs_core *core = waiter->binding->step->core;

	return !waiter->lock.mode ||
	       (!find_conflict(waiter->binding, claim_of(waiter), &waiter->lock).lock &&
		tfs_peer_is_reachable(core, waiter->ticket.node) &&
		tfs_shard_is_open(waiter->binding->shard) &&
		!tfs_shard_may_have_unknown_locks(waiter->binding->shard));
}

static struct tfs_parked *first_to_grant(const struct tfs_binding *binding)
{
	tfs_list_for_each (waiter, &binding->pending->parked, struct tfs_parked, link)
		if (waiter->type == TFS_MSG_LOCK && may_grant(waiter))
			return waiter;
	return NULL;
}

void tfs_locking_review(struct tfs_binding *binding)
{
	struct tfs_parked *waiter;

	if (!binding->pending->has_had_locks)
		return;

	/* A node is given up if no view has replaced it, as none can if it was the lead. */
	tfs_list_for_each (owner, &binding->pending->lock_owners, struct owner, link) {
		const struct tfs_peer *peer = tfs_peer_find(binding->step->core, owner->claim.node);

		if (!peer || peer->member.is_away || peer->is_given_up)
			revoke(binding, owner->claim);
	}
	/* Each grant may weaken a lock, and so let in a waiter that was passed over. */
	while ((waiter = first_to_grant(binding)))
		grant(waiter);
}

static void on_timeout(struct tfs_timer *timer)
{
	struct tfs_parked *waiter = tfs_container_of(timer, struct tfs_parked, timeout);
	struct tfs_binding *binding = waiter->binding;

	refuse(waiter);
	tfs_binding_release(binding);
}

static void on_announced(struct tfs_binding *binding, struct tfs_ticket claim, struct tfs_lock lock)
{
	if (tfs_peer_find(binding->step->core, claim.node)->given_up_in < binding->shard->epoch &&
	    !find_conflict(binding, claim, &lock).lock)
		apply(binding, claim, lock);
	else
		revoke(binding, claim);
}

void tfs_locking_on_lock(struct tfs_binding *binding, struct tfs_ticket ticket,
			 const struct tfs_message *message)
{
	struct tfs_lock lock;

	tfs_lock_decode(message->operand, &lock);
	tfs_binding_pending(binding)->has_had_locks = true;
	if (!ticket.id) {
		on_announced(binding, (struct tfs_ticket){ ticket.node, message->claim }, lock);
		return;
	}

	struct tfs_parked *waiter =
		tfs_parked_create(binding, ticket, TFS_MSG_LOCK, message->flags);

	waiter->claim = message->claim;
	waiter->lock = lock;
	tfs_core_after(binding->step->core, &waiter->timeout, message->ttl_ms, on_timeout);
}

void tfs_locking_on_withdraw(struct tfs_binding *binding, struct tfs_ticket withdrawn)
{
	struct tfs_parked *waiter = tfs_parked_find(binding->step->core, withdrawn);

	if (waiter && waiter->binding == binding && waiter->type == TFS_MSG_LOCK)
		refuse(waiter);
	owner_destroy(find_owner(binding, withdrawn));
	tfs_locking_review(binding);
}

bool tfs_locking_is_held(const struct tfs_binding *binding, struct tfs_ticket claim)
{
	return find_owner(binding, claim);
}

void tfs_locking_clear(struct tfs_binding *binding)
{
	tfs_list_for_each (owner, &binding->pending->lock_owners, struct owner, link)
		owner_destroy(owner);
}

/* How a home admits each message about a key, and handles those that change it. */
#include <errno.h>

#include "fs/rendezvous/directory/binding.h"

static struct tfs_parked *find_parked(const struct tfs_binding *binding, uint64_t node, uint64_t id)
{
	struct tfs_parked *parked =
		id ? tfs_parked_find(binding->step->core, (struct tfs_ticket){ node, id }) : NULL;

	return parked && parked->binding == binding ? parked : NULL;
}

/* Whether an exclusive create must fail. A key that was lost may be made again. */
static bool is_taken(const struct tfs_binding *binding, const struct tfs_parked *own_claim)
{
	const struct tfs_value *head = tfs_binding_head(binding);

	tfs_list_for_each (parked, &binding->pending->parked, struct tfs_parked, link) {
		if (parked->type != TFS_MSG_CLAIM)
			break;
		if (parked != own_claim)
			return true;
	}
	return head && !tfs_value_is_lost(head);
}

/*
 * To every write, a key that is only being put is absent. Its publisher finds that the value has
 * gone, and publishes it the plain way once it is whole.
 */
static void displace_unfinished(struct tfs_binding *binding, uint64_t unless_id)
{
	struct tfs_value *head = tfs_binding_head(binding);

	if (head && head->origin == TFS_BEING_PUT && head->id != unless_id)
		tfs_value_invalidate(head);
}

static void on_claim(struct tfs_binding *binding, struct tfs_ticket ticket,
		     const struct tfs_message *message)
{
	struct tfs_parked *claim = find_parked(binding, ticket.node, message->claim);

	displace_unfinished(binding, 0);
	if (message->flags & TFS_MF_EXCLUSIVE && is_taken(binding, claim)) {
		tfs_binding_refuse(binding, ticket, -EEXIST,
				   "it exists already, or is being written");
		return;
	}
	if (!claim)
		claim = tfs_parked_create(binding,
					  (struct tfs_ticket){ ticket.node, message->claim },
					  TFS_MSG_CLAIM, 0);
	claim->flags |= message->flags;
	claim->since_ms = tfs_core_now(binding->step->core);
	tfs_core_reply(binding->step->core, ticket.node, ticket.id, 0, NULL);
}

struct tfs_value *tfs_home_install(struct tfs_binding *binding, uint64_t owner,
				   const struct tfs_message *publish)
{
	displace_unfinished(binding, 0);

	struct tfs_core *core = binding->step->core;
	struct tfs_value *old = binding->is_edge ? NULL : tfs_binding_head(binding);
	struct tfs_value *value = tfs_value_create(binding, publish);

	value->version = (struct tfs_version){ core->view, ++core->last_sequence };
	core->counts.installs++;
	tfs_value_add_holder(value, owner, true)->is_kept = true;
	if (old)
		tfs_value_supersede(old);
	return value;
}

/*
 * Handles a repeated PUBLISH whose value is known already: an earlier home accepted it, and a node
 * that fetched it has announced it here. It must not be installed again, since it may have been
 * replaced or unlinked meanwhile. In that case the publisher is sent a DROP too.
 */
static void accept_again(struct tfs_value *value, struct tfs_ticket ticket)
{
	tfs_value_add_holder(value, ticket.node, true)->is_kept = true;
	tfs_binding_confirm(value->binding, ticket, value->version, value->id, 0);
	if (value != tfs_binding_head(value->binding) && !value->is_superseded)
		tfs_value_invalidate(value);
}

static bool are_bytes_awaited(const struct tfs_binding *binding)
{
	tfs_list_for_each (parked, &binding->pending->parked, struct tfs_parked, link)
		if (parked->type == TFS_MSG_WANT && parked->flags & TFS_MF_HAS_DATA &&
		    !(parked->flags & TFS_MF_NO_COPY))
			return true;
	return false;
}

static void accept_new(struct tfs_binding *binding, struct tfs_ticket ticket,
		       const struct tfs_message *publish)
{
	struct tfs_value *value = tfs_home_install(binding, ticket.node, publish);
	bool is_awaited = are_bytes_awaited(binding);

	if (!is_awaited && publish->flags & TFS_MF_HAS_DATA && publish->data.size &&
	    value->origin != TFS_CACHED)
		tfs_stash_add(value, publish->data);
	tfs_binding_confirm(binding, ticket, value->version, value->id,
			    is_awaited ? TFS_MF_AWAITED : 0);
}

static void on_publish(struct tfs_binding *binding, struct tfs_ticket ticket,
		       const struct tfs_message *publish)
{
	displace_unfinished(binding, publish->id);

	struct tfs_parked *claim = find_parked(binding, ticket.node, publish->claim);
	struct tfs_value *head = tfs_binding_head(binding);
	struct tfs_value *known =
		head && head->id == publish->id
			? head
			: tfs_value_find(&binding->pending->outdated, publish->id);
	struct tfs_why why;

	if (known)
		accept_again(known, ticket);
	else if (publish->if_locked_by &&
		 !tfs_locking_is_held(binding,
				      (struct tfs_ticket){ ticket.node, publish->if_locked_by }))
		tfs_binding_refuse(binding, ticket, -EIO, TFS_LOCKS_LOST);
	else if (publish->if_id && (!head || head->id != publish->if_id))
		tfs_binding_refuse(binding, ticket, -ENOENT, "it has changed meanwhile");
	else if (publish->flags & TFS_MF_EXCLUSIVE && is_taken(binding, claim))
		tfs_binding_refuse(binding, ticket, -EEXIST,
				   "it exists already, or is being written");
	else if (publish->flags & TFS_MF_CERTAIN &&
		 tfs_shard_check_certain(binding->shard, NULL, 1, &why))
		tfs_binding_refuse(binding, ticket, -EAGAIN, why.text);
	else
		accept_new(binding, ticket, publish);
	if (claim)
		tfs_parked_destroy(claim);
	tfs_home_review(binding, publish);
}

/*
 * An UNLINK that asks for no answer is about one value, and not the key: a publisher gives up, or a
 * holder passes on the DROP of an earlier home. Returns whether the key is left with a value.
 */
static bool take_back(struct tfs_value *head, uint64_t sender, const struct tfs_message *unlink)
{
	bool is_publisher = !unlink->drop_view;

	/*
	 * A publisher cannot take back a value that another node holds whole: once that copy was
	 * made, the old value's holders may have been told to drop theirs.
	 */
	if (is_publisher && tfs_value_has_source_but(head, sender)) {
		tfs_value_remove_holder(head, sender, UINT64_MAX);
		return true;
	}
	if (!tfs_binding_revert(head->binding))
		return false;
	tfs_home_review(head->binding, NULL);
	return true;
}

/*
 * Whether the UNLINK applies to the value. A DROP that is passed on from an earlier view does not
 * if the value's PUBLISH was repeated, and installed anew, in a later one.
 */
static bool applies_to(const struct tfs_value *value, const struct tfs_message *unlink)
{
	return value && (!unlink->drop_view || value->version.view <= unlink->drop_view);
}

static void on_unlink(struct tfs_binding *binding, struct tfs_ticket ticket,
		      const struct tfs_message *unlink)
{
	if (!unlink->if_id)
		displace_unfinished(binding, 0);

	struct tfs_value *value = unlink->if_id ? tfs_value_find(&binding->values, unlink->if_id)
						: tfs_binding_head(binding);
	struct tfs_value *replaced = tfs_value_find(&binding->pending->outdated, unlink->if_id);

	if (!ticket.id && applies_to(replaced, unlink) && replaced->is_superseded)
		tfs_value_invalidate(replaced);
	if (!applies_to(value, unlink)) {
		tfs_binding_refuse(binding, ticket, -ENOENT, "it has not been published");
	} else if (ticket.id || binding->is_edge || !take_back(value, ticket.node, unlink)) {
		tfs_value_invalidate(value);
		tfs_binding_invalidate_superseded(binding);
		tfs_binding_confirm(binding, ticket, value->version, 0, 0);
	}
}

static void on_withdraw(struct tfs_binding *binding, struct tfs_ticket ticket,
			const struct tfs_message *message)
{
	tfs_locking_on_withdraw(binding, (struct tfs_ticket){ ticket.node, message->withdrawn });

	struct tfs_parked *parked = find_parked(binding, ticket.node, message->withdrawn);
	bool was_waiter = parked && parked->type != TFS_MSG_CLAIM;

	if (parked)
		tfs_parked_destroy(parked);
	if (was_waiter)
		return;
	tfs_list_for_each (value, &binding->values, struct tfs_value, link)
		if (binding->is_edge && tfs_lease(value)->receiver.node == ticket.node &&
		    tfs_lease(value)->receiver.id == message->withdrawn)
			tfs_lease(value)->receiver = (struct tfs_ticket){ 0 };
	tfs_home_review(binding, NULL);
}

static void on_have(struct tfs_binding *binding, struct tfs_ticket ticket,
		    const struct tfs_message *have)
{
	struct tfs_value *value = tfs_value_find(&binding->values, have->id);
	struct tfs_message drop =
		tfs_message_about(TFS_MSG_DROP, binding->step, binding->key, binding->is_edge);

	drop.id = have->id;
	/* A member that has yet to announce will say so then. */
	if (!value) {
		if (tfs_shard_has_heard(binding->shard, ticket.node))
			tfs_core_send(binding->step->core, ticket.node, &drop);
		return;
	}
	tfs_value_add_holder(value, ticket.node, true);
	if (!value->origin)
		return;
	if (have->flags & TFS_MF_IN_POOL) {
		value->origin = TFS_IN_POOL;
		tfs_meta_set_in_pool(value->meta);
	}
	/* It may have seemed absent: it was being put, or was withdrawn just before this HAVE. */
	tfs_home_review(binding, NULL);
}

/*
 * A node that was sent KEEP and fails to fetch sends FORGET, and only then KEPT with the error. It
 * stays a holder in between, or the home would ask it again before hearing its refusal.
 */
static void forget_holder(struct tfs_value *value, uint64_t node, uint64_t last_grant)
{
	struct tfs_holder *holder = tfs_value_find_holder(value, node);

	if (!holder)
		return;
	if (holder->grant <= last_grant)
		tfs_source_release(value, holder);
	holder->is_whole = holder->is_kept = false;
	if (!holder->is_asked)
		tfs_value_remove_holder(value, node, last_grant);
}

/*
 * A FORGET may cross a grant:
 *  1. The home answers a node's WANT, and counts that node as a holder.
 *  2. Before the answer arrives, the node evicts an earlier copy of the value and sends FORGET.
 *  3. The node gets the answer, and fetches the value again.
 * If the FORGET removed the holder, the new copy could miss a DROP. So a FORGET carries the last
 * grant that its sender had received, and a holder with a later grant stays.
 */
static void on_forget(struct tfs_binding *binding, struct tfs_ticket ticket,
		      const struct tfs_message *forget)
{
	struct tfs_value *current = tfs_value_find(&binding->values, forget->id);

	/* A value that is announced after its invalidation gets a further record here. */
	tfs_list_for_each (value, &binding->pending->outdated, struct tfs_value, link)
		if (value->id == forget->id)
			tfs_value_remove_holder(value, ticket.node, forget->last_grant);
	if (current)
		forget_holder(current, ticket.node, forget->last_grant);
	if (current && current->origin && !current->holder_count)
		tfs_value_invalidate(current);
}

void tfs_binding_settle(struct tfs_binding *binding)
{
	tfs_replication_review(binding);
	tfs_locking_review(binding);
	tfs_binding_finish_invalidations(binding);
	tfs_binding_release(binding);
}

static bool is_stopped_by_abort(const struct tfs_message *message)
{
	return message->type == TFS_MSG_PUBLISH || message->type == TFS_MSG_CLAIM ||
	       message->type == TFS_MSG_WAIT_REPLICAS ||
	       (message->type == TFS_MSG_WANT && !(message->flags & TFS_MF_STAT));
}

/* Whether the message is for this home to act on. Otherwise it has been dealt with. */
static bool admit(struct tfs_step *step, struct tfs_ticket ticket,
		  const struct tfs_message *message)
{
	struct tfs_core *core = step->core;
	bool is_use = is_stopped_by_abort(message);
	struct tfs_why why;

	if (message->generation < step->record.generation) {
		tfs_step_tell(step, ticket.node, 0);
		tfs_core_reply(core, ticket.node, ticket.id, is_use ? -ECANCELED : -ENOENT,
			       "the step was removed");
		return false;
	}
	if (is_use && tfs_step_check_abort(&step->record, &why)) {
		tfs_core_reply(core, ticket.node, ticket.id, -ECANCELED, why.text);
		return false;
	}
	if (message->if_hidden_stamp && message->if_hidden_stamp < step->record.hidden_stamp) {
		tfs_core_reply(
			core, ticket.node, ticket.id, -EHOSTDOWN,
			"its node was cut off during a rename, which another has cleared up");
		return false;
	}
	if (!(message->flags & TFS_MF_LOST) || message->flags & TFS_MF_EDGE)
		return true;

	/* A report of a lost value is sent only once, and the key's home may have moved since. */
	struct tfs_shard *shard = tfs_shard_of(core, step->name, message->key);
	struct tfs_message forward = *message;

	if (shard->home != core->self) {
		if (message->view < core->view)
			tfs_core_send(core, shard->home, &forward);
		return false;
	}
	tfs_shard_purge(shard);
	return true;
}

/* A file is refused by its claim, since nobody hears the answer to the PUBLISH that follows. */
static bool needs_room(const struct tfs_binding *binding, uint64_t node,
		       const struct tfs_message *message)
{
	if ((message->type != TFS_MSG_PUBLISH && message->type != TFS_MSG_CLAIM) ||
	    message->flags & TFS_MF_AGAIN)
		return false;
	/* An edge key's home is its publisher, which has checked already. */
	return !binding->is_edge && !tfs_binding_head(binding) &&
	       !find_parked(binding, node, message->claim);
}

void tfs_home_on_message(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	static void (*const handlers[])(struct tfs_binding *, struct tfs_ticket,
					const struct tfs_message *) = {
		[TFS_MSG_PUBLISH] = on_publish,
		[TFS_MSG_WANT] = tfs_home_on_want,
		[TFS_MSG_UNLINK] = on_unlink,
		[TFS_MSG_CLAIM] = on_claim,
		[TFS_MSG_LOCK] = tfs_locking_on_lock,
		[TFS_MSG_WITHDRAW] = on_withdraw,
		[TFS_MSG_ANNOUNCE] = tfs_home_on_announce,
		[TFS_MSG_HAVE] = on_have,
		[TFS_MSG_FORGET] = on_forget,
		[TFS_MSG_WAIT_REPLICAS] = tfs_replication_on_wait,
		[TFS_MSG_KEPT] = tfs_replication_on_kept,
	};
	struct tfs_step *step =
		tfs_step_catch_up(tfs_step_get(core, message->step), message->generation);
	struct tfs_ticket ticket = { from, message->request };
	struct tfs_why why;

	if (!admit(step, ticket, message))
		return;

	struct tfs_binding *binding =
		tfs_binding_get(step, message->key, message->flags & TFS_MF_EDGE);

	if (needs_room(binding, from, message) && tfs_room_check(core, &why))
		tfs_binding_refuse(binding, ticket, -ENOSPC, why.text);
	else
		handlers[message->type](binding, ticket, message);
	if (message->type == TFS_MSG_WANT || message->type == TFS_MSG_WITHDRAW)
		tfs_binding_release(binding);
	else
		tfs_binding_settle(binding);
}

/*
 * A cached value has one holder, which every read passes, so each node knows in which order its own
 * were read. A publisher that is full moves a new value to the node whose oldest is the oldest.
 * That keeps the nodes' oldest values about equally old, as one list for the whole cluster would.
 */
#include <errno.h>

#include "common/alloc.h"
#include "fs/rendezvous/replica/copy.h"

/* A node that takes over a value: it fetches it, and then sees that its home has heard of that. */
struct adoption {
	struct tfs_request request;
	struct tfs_core *core;
	uint64_t asker, request_id;
	char names[]; /* the step, then the key */
};

void tfs_cache_lease(struct tfs_operation *op, const struct tfs_message *found)
{
	const uint64_t *holders = op->holders.data;

	if (tfs_meta_origin(found->meta.data) != TFS_CACHED || found->flags & TFS_MF_LEASE ||
	    tfs_copy_lease(op->core, op->id)) {
		tfs_operation_succeed(op);
	} else if (op->holders.size && tfs_peer_is_reachable(op->core, *holders)) {
		op->target = *holders;
		tfs_operation_ask(op, &(struct tfs_message){ .type = TFS_MSG_LEASE, .id = op->id });
		op->is_leasing = true;
	} else {
		tfs_operation_fail(op, -ENOENT, "its holder is unreachable");
	}
}

void tfs_cache_on_lease(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	bool is_here = tfs_copy_lease(core, message->id);

	tfs_core_reply(core, from, message->request, is_here ? 0 : -ENOENT,
		       is_here ? NULL : "it has been evicted");
}

/* Among those that have room, the hash spreads the values. */
static bool is_better(const struct tfs_peer *peer, const struct tfs_peer *best, uint64_t id)
{
	if (peer->oldest_read_ms != best->oldest_read_ms)
		return peer->oldest_read_ms < best->oldest_read_ms;
	return tfs_mix(id ^ peer->name_hash) > tfs_mix(id ^ best->name_hash);
}

uint64_t tfs_core_choose_place(struct tfs_core *core, uint64_t id)
{
	const struct tfs_copy *copy = core->counts.cached ? tfs_copy_find(core, id) : NULL;
	uint64_t own_ms = copy && copy->is_cached
				  ? tfs_step_oldest_read_ms(copy->step, copy->placements->space)
				  : 0;
	const struct tfs_peer *best = NULL;

	if (!own_ms)
		return 0;
	tfs_table_for_each (peer, &core->peers, struct tfs_peer)
		if (peer->member.incarnation != core->self && peer->oldest_read_ms < own_ms &&
		    (!best || is_better(peer, best, id)) &&
		    tfs_peer_is_reachable(core, peer->member.incarnation))
			best = peer;
	return best ? best->member.incarnation : 0;
}

static void answer(struct adoption *adoption, int err)
{
	struct tfs_core *core = adoption->core;
	uint64_t read_ms =
		tfs_step_oldest_read_ms(tfs_step_get(core, adoption->names), TENSORFS_HOST);
	struct tfs_message reply = { .type = TFS_MSG_REPLY,
				     .request = adoption->request_id,
				     .error = (uint64_t)-err };

	if (!err)
		reply.idle_ms = read_ms ? tfs_core_now(core) - read_ms : UINT64_MAX;
	tfs_core_send(core, adoption->asker, &reply);
	free(adoption);
}

static void on_known(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct adoption *adoption = tfs_container_of(request, struct adoption, request);

	answer(adoption,
	       tfs_copy_exists(adoption->core, request->if_id) ? outcome->status : -ENOSPC);
}

/* Otherwise the publisher's FORGET could reach the home before this node's HAVE. */
static void on_adopted(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct adoption *adoption = tfs_container_of(request, struct adoption, request);
	struct tfs_core *core = adoption->core;
	uint64_t home = tfs_home_of(core, request->step, request->key);
	int err = outcome->status ? outcome->status
				  : tfs_quota_make_room(tfs_step_get(core, request->step), 0, NULL);

	if (err)
		tfs_core_drop_cached(core, request->if_id);
	if (err || home == adoption->asker || home == core->self) {
		answer(adoption, err);
		return;
	}
	request->verb = TFS_STAT;
	request->done = on_known;
	tfs_core_submit(core, request);
}

void tfs_cache_on_place(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	size_t step_size = strlen(message->step) + 1, key_size = strlen(message->key) + 1;
	struct adoption *adoption = tfs_alloc(sizeof(*adoption) + step_size + key_size);

	*adoption =
		(struct adoption){ .core = core, .asker = from, .request_id = message->request };
	adoption->request = (struct tfs_request){
		.verb = TFS_GET,
		.flags = TENSORFS_NO_WAIT | TFS_ADOPT | TFS_NO_MAKE_STEP | TFS_EVEN_IF_HIDDEN,
		.step = memcpy(adoption->names, message->step, step_size),
		.key = memcpy(adoption->names + step_size, message->key, key_size),
		.space = TENSORFS_HOST,
		.if_id = message->if_id,
		.done = on_adopted,
	};
	if (core->is_leaving || !message->if_id)
		answer(adoption, -ESHUTDOWN);
	else
		tfs_core_submit(core, &adoption->request);
}

/* A node that has refused counts as just read, and so is tried again once the others are newer. */
void tfs_cache_on_placed(struct tfs_operation *op, const struct tfs_message *reply)
{
	struct tfs_peer *peer = tfs_peer_find(op->core, op->target);
	struct tfs_copy *copy = tfs_copy_find(op->core, op->request->if_id);
	uint64_t now_ms = tfs_core_now(op->core);

	if (peer)
		peer->oldest_read_ms = now_ms - tfs_min(reply->idle_ms, now_ms);
	if (copy && !reply->error && !tfs_copy_is_leased(copy))
		tfs_copy_give_up(copy);
	tfs_operation_succeed(op);
}

int tfs_cache_conclude(struct tfs_operation *op, int status)
{
	const struct tfs_request *request = op->request;
	bool is_read = tfs_request_is_get(request) && !(request->flags & TFS_LOOK_ONLY);

	if (!tfs_step_is_cache(&op->step->record) || request->flags & TFS_NO_MAKE_STEP ||
	    !(tfs_request_is_get(request) || request->verb == TFS_STAT))
		return status;
	if (op->no_wait && (status == -EHOSTDOWN || status == -ESTALE))
		status = -ENOENT;

	bool is_hit = is_read && !status;
	bool is_miss = (is_read || request->flags & TFS_LEASE) &&
		       (status == -ENOENT || status == -ETIMEDOUT);

	op->step->usage.hits += is_hit;
	op->step->usage.misses += is_miss;
	op->core->counts.hits += is_hit;
	op->core->counts.misses += is_miss;
	return status;
}

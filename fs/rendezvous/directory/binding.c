/* Makes, finds and frees a home's records: bindings, values, holders and parked requests. */
#include "fs/rendezvous/directory/binding.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/slab.h"

static uint64_t hash_of(const void *binding)
{
	const char *key = ((const struct tfs_binding *)binding)->key;

	return XXH3_64bits(key, strlen(key));
}

struct tfs_binding *tfs_binding_find(const struct tfs_step *step, const char *key)
{
	struct tfs_binding *binding =
		tfs_index_first(&step->binding_index, XXH3_64bits(key, strlen(key)));

	while (binding && strcmp(binding->key, key) != 0)
		binding = tfs_index_next(binding);
	return binding;
}

/*
 * The WANTs, PUBLISHes and HAVEs of a batch name its keys in the same order. So the next in the
 * list is likely to be asked for next, and trying it first spares the index's cache misses.
 */
static struct tfs_binding *find_in_order(struct tfs_step *step, const char *key)
{
	struct tfs_binding *next =
		tfs_list_after(step->last_binding, &step->bindings, struct tfs_binding, link);

	step->last_binding = next && !strcmp(next->key, key) ? next : tfs_binding_find(step, key);
	return step->last_binding;
}

struct tfs_binding *tfs_binding_get(struct tfs_step *step, const char *key, bool is_edge)
{
	struct tfs_binding *binding = find_in_order(step, key);

	if (binding)
		return binding;

	size_t size = strlen(key) + 1;

	binding =
		tfs_slab_alloc(tfs_max(offsetof(struct tfs_binding, key) + size, sizeof(*binding)));
	binding->step = step;
	binding->shard =
		is_edge ? step->core->unsharded : tfs_shard_of(step->core, step->name, key);
	tfs_list_append(&binding->shard->bindings, &binding->shard_link);
	binding->is_edge = is_edge;
	memcpy(binding->key, key, size);
	tfs_list_init(&binding->values);
	binding->pending = &step->core->nothing_pending;
	tfs_index_add(&step->binding_index, binding, hash_of);
	tfs_folder_add(binding);
	step->core->counts.homed++;
	return binding;
}

struct tfs_pending *tfs_binding_pending(struct tfs_binding *binding)
{
	if (binding->pending == &binding->step->core->nothing_pending) {
		binding->pending = tfs_slab_alloc(sizeof(*binding->pending));
		binding->pending->binding = binding;
		tfs_list_append(&binding->step->core->pendings, &binding->pending->link);
		tfs_list_init(&binding->pending->outdated);
		tfs_list_init(&binding->pending->parked);
		tfs_list_init(&binding->pending->lock_owners);
	}
	return binding->pending;
}

static void free_pending(struct tfs_binding *binding)
{
	if (binding->pending == &binding->step->core->nothing_pending)
		return;
	tfs_list_remove(&binding->pending->link);
	tfs_slab_free(binding->pending);
	binding->pending = &binding->step->core->nothing_pending;
}

void tfs_binding_destroy(struct tfs_binding *binding)
{
	tfs_list_splice(&binding->values, &binding->pending->outdated);
	tfs_list_for_each (value, &binding->values, struct tfs_value, link)
		tfs_value_destroy(value);
	tfs_list_for_each (parked, &binding->pending->parked, struct tfs_parked, link)
		tfs_parked_destroy(parked);
	tfs_locking_clear(binding);
	free_pending(binding);
	tfs_index_remove(&binding->step->binding_index, binding, hash_of);
	tfs_listings_skip(binding);
	tfs_folder_remove(binding);
	tfs_list_remove(&binding->shard_link);
	binding->step->last_binding = NULL;
	tfs_step_mark_collectable(binding->step);
	binding->step->core->counts.homed--;
	tfs_slab_free(binding);
}

void tfs_binding_release(struct tfs_binding *binding)
{
	if (!tfs_list_is_empty(&binding->pending->outdated) ||
	    !tfs_list_is_empty(&binding->pending->parked) ||
	    !tfs_list_is_empty(&binding->pending->lock_owners))
		return;
	free_pending(binding);
	if (tfs_list_is_empty(&binding->values))
		tfs_binding_destroy(binding);
}

static void expire(struct tfs_timer *timer)
{
	struct tfs_value *value = tfs_container_of(timer, struct tfs_lease, expiry)->value;
	struct tfs_binding *binding = value->binding;

	if (tfs_binding_is_stale(binding)) {
		tfs_binding_destroy(binding);
		return;
	}
	tfs_value_invalidate(value);
	tfs_binding_settle(binding);
}

/* With its binding, which counts only while it has a value: a waiter must not keep a key out. */
static size_t memory_of(const struct tfs_value *value)
{
	return sizeof(*value) + value->meta_size +
	       (value->has_lease ? sizeof(struct tfs_lease) : 0) + sizeof(*value->binding) +
	       strlen(value->binding->key) + 2 * sizeof(void *);
}

struct tfs_value *tfs_value_create(struct tfs_binding *binding, const struct tfs_message *message)
{
	bool has_lease = message->ttl_ms || binding->is_edge;
	struct tfs_value *value =
		tfs_slab_alloc(sizeof(*value) + tfs_round_up(message->meta.size, 8) +
			       (has_lease ? sizeof(struct tfs_lease) : 0));
	struct tfs_meta meta;

	tfs_meta_decode(message->meta, &meta);
	value->binding = binding;
	value->id = message->id;
	value->has_lease = has_lease;
	value->is_relayable = meta.desc.size >= TFS_RELAY_MIN;
	value->origin = meta.origin;
	value->copies = (uint8_t)meta.copies;
	value->version = message->version;
	value->meta_size = (uint16_t)message->meta.size;
	memcpy(value->meta, message->meta.data, message->meta.size);
	binding->step->core->counts.key_memory += memory_of(value);
	tfs_list_append(&binding->values, &value->link);
	if (has_lease)
		tfs_lease(value)->value = value;
	if (message->ttl_ms)
		tfs_core_after(binding->step->core, &tfs_lease(value)->expiry, message->ttl_ms,
			       expire);
	return value;
}

void tfs_value_destroy(struct tfs_value *value)
{
	if (tfs_lease(value))
		tfs_timers_stop(&value->binding->step->core->timers, &tfs_lease(value)->expiry);
	value->binding->step->core->counts.key_memory -= memory_of(value);
	tfs_stash_drop(value);
	tfs_list_remove(&value->link);
	if (value->has_many_holders)
		free(value->many_holders);
	tfs_slab_free(value);
}

struct tfs_value *tfs_value_find(const struct tfs_list *values, uint64_t id)
{
	tfs_list_for_each (value, values, struct tfs_value, link)
		if (value->id == id)
			return value;
	return NULL;
}

uint64_t tfs_value_ttl_ms(const struct tfs_value *value)
{
	if (!tfs_lease(value) || !tfs_timer_is_running(&tfs_lease(value)->expiry))
		return 0;

	uint64_t now_ms = tfs_core_now(value->binding->step->core);

	return tfs_max(tfs_lease(value)->expiry.due_ms, now_ms + 1) - now_ms;
}

struct tfs_holder *tfs_value_find_holder(const struct tfs_value *value, uint64_t node)
{
	for (uint32_t i = 0; node && i < value->holder_count; i++)
		if (tfs_holders(value)[i].node == node)
			return &tfs_holders(value)[i];
	return NULL;
}

static void make_room_for_holder(struct tfs_value *value)
{
	size_t size = (value->holder_count + 1) * sizeof(struct tfs_holder);

	if (value->has_many_holders) {
		value->many_holders = tfs_realloc(value->many_holders, size);
	} else if (size > sizeof(value->first_holders)) {
		value->many_holders =
			memcpy(tfs_alloc(size), value->first_holders, sizeof(value->first_holders));
		value->has_many_holders = true;
	}
}

struct tfs_holder *tfs_value_add_holder(struct tfs_value *value, uint64_t node, bool is_whole)
{
	struct tfs_holder *holder = tfs_value_find_holder(value, node);

	if (!holder) {
		make_room_for_holder(value);
		holder = &tfs_holders(value)[value->holder_count++];
		*holder = (struct tfs_holder){ .node = node };
	}
	holder->is_whole |= is_whole;
	return holder;
}

void tfs_value_remove_holder(struct tfs_value *value, uint64_t node, uint64_t last_grant)
{
	struct tfs_holder *holder = tfs_value_find_holder(value, node);

	if (!holder)
		return;
	holder->is_whole = false;
	if (holder->grant > last_grant)
		return;

	uint32_t place = (uint32_t)(holder - tfs_holders(value)) + 1;

	memmove(holder, holder + 1, (value->holder_count-- - place) * sizeof(*holder));
	for (holder = tfs_holders(value); holder < tfs_holders(value) + value->holder_count;
	     holder++)
		if (holder->source >= place && holder->source != TFS_FORMER_SOURCE)
			holder->source =
				holder->source == place ? TFS_FORMER_SOURCE : holder->source - 1;
}

bool tfs_value_is_lost(const struct tfs_value *value)
{
	if (value->origin == TFS_CACHED)
		return !tfs_value_has_source(value);
	for (uint32_t i = 0; i < value->holder_count; i++)
		if (tfs_holders(value)[i].is_whole &&
		    tfs_peer_find(value->binding->step->core, tfs_holders(value)[i].node))
			return false;
	return true;
}

bool tfs_value_has_source_but(const struct tfs_value *value, uint64_t node)
{
	for (uint32_t i = 0; i < value->holder_count; i++)
		if (tfs_holders(value)[i].is_whole && tfs_holders(value)[i].node != node &&
		    tfs_peer_is_reachable(value->binding->step->core, tfs_holders(value)[i].node))
			return true;
	return false;
}

static uint64_t hash_of_parked(const void *parked)
{
	return tfs_hash_id(((const struct tfs_parked *)parked)->ticket.id);
}

struct tfs_parked *tfs_parked_find(const struct tfs_core *core, struct tfs_ticket ticket)
{
	struct tfs_parked *parked = tfs_index_first(&core->parked, tfs_hash_id(ticket.id));

	while (parked && (parked->ticket.id != ticket.id || parked->ticket.node != ticket.node))
		parked = tfs_index_next(parked);
	return parked;
}

struct tfs_parked *tfs_parked_create(struct tfs_binding *binding, struct tfs_ticket ticket,
				     enum tfs_message_type type, uint64_t flags)
{
	struct tfs_parked *parked = tfs_slab_alloc(sizeof(*parked));
	struct tfs_list *queue = &tfs_binding_pending(binding)->parked;

	parked->ticket = ticket;
	parked->binding = binding;
	parked->type = type;
	parked->flags = flags;
	tfs_index_add(&binding->step->core->parked, parked, hash_of_parked);
	if (type == TFS_MSG_CLAIM)
		tfs_list_append(&binding->step->claims, &parked->claim_link);
	tfs_list_insert_after(type == TFS_MSG_CLAIM ? queue : queue->prev, &parked->link);
	return parked;
}

void tfs_parked_destroy(struct tfs_parked *parked)
{
	struct tfs_core *core = parked->binding->step->core;

	tfs_timers_stop(&core->timers, &parked->timeout);
	tfs_index_remove(&core->parked, parked, hash_of_parked);
	tfs_list_remove(&parked->claim_link);
	tfs_list_remove(&parked->link);
	tfs_slab_free(parked);
}

/*
 * Until when reads are held back for a file that was closed, or 0 if none was. The claim of a
 * writer that cannot be reached does not count.
 */
static uint64_t settled_at_ms(const struct tfs_binding *binding)
{
	uint64_t latest_ms = 0;

	tfs_list_for_each (claim, &binding->pending->parked, struct tfs_parked, link) {
		if (claim->type != TFS_MSG_CLAIM)
			break;
		if (claim->flags & TFS_MF_PENDING &&
		    tfs_peer_is_reachable(binding->step->core, claim->ticket.node))
			latest_ms = tfs_max(latest_ms, claim->since_ms + TFS_SETTLING_MS);
	}
	return latest_ms;
}

bool tfs_binding_is_closing(const struct tfs_binding *binding)
{
	return settled_at_ms(binding);
}

uint64_t tfs_binding_settling_ms(const struct tfs_binding *binding)
{
	uint64_t settled_ms = settled_at_ms(binding);

	return settled_ms ? settled_ms - tfs_min(settled_ms, tfs_core_now(binding->step->core)) : 0;
}

#include "fs/rendezvous/directory/binding.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/alloc.h"

static uint64_t hash_of(const void *entry)
{
	const char *key = ((const struct tfs_entry *)entry)->key;

	return XXH3_64bits(key, strlen(key));
}

struct tfs_entry *tfs_entry_find(const struct tfs_step *step, const char *key)
{
	struct tfs_entry *entry =
		tfs_index_first(&step->entry_index, XXH3_64bits(key, strlen(key)));

	while (entry && strcmp(entry->key, key) != 0)
		entry = tfs_index_next(entry);
	return entry;
}

struct tfs_entry *tfs_entry_get(struct tfs_step *step, const char *key, bool is_edge)
{
	struct tfs_entry *entry = tfs_entry_find(step, key);

	if (entry)
		return entry;

	size_t size = strlen(key) + 1;

	entry = tfs_alloc(tfs_max(offsetof(struct tfs_entry, key) + size, sizeof(*entry)));
	entry->step = step;
	entry->is_edge = is_edge;
	memcpy(entry->key, key, size);
	tfs_list_init(&entry->values);
	entry->affairs = &step->core->no_affairs;
	tfs_index_add(&step->entry_index, entry, hash_of);
	tfs_folder_add(entry);
	step->core->counts.homed++;
	return entry;
}

struct tfs_affairs *tfs_entry_affairs(struct tfs_entry *entry)
{
	if (entry->affairs == &entry->step->core->no_affairs) {
		entry->affairs = tfs_alloc(sizeof(*entry->affairs));
		tfs_list_init(&entry->affairs->dying);
		tfs_list_init(&entry->affairs->parked);
	}
	return entry->affairs;
}

static void end_affairs(struct tfs_entry *entry)
{
	if (entry->affairs != &entry->step->core->no_affairs)
		free(entry->affairs);
	entry->affairs = &entry->step->core->no_affairs;
}

void tfs_entry_destroy(struct tfs_entry *entry)
{
	tfs_list_splice(&entry->values, &entry->affairs->dying);
	tfs_list_for_each (value, &entry->values, struct tfs_value, link)
		tfs_value_destroy(value);
	tfs_list_for_each (parked, &entry->affairs->parked, struct tfs_parked, link)
		tfs_parked_destroy(parked);
	end_affairs(entry);
	tfs_index_remove(&entry->step->entry_index, entry, hash_of);
	tfs_folder_remove(entry);
	tfs_step_doubt(entry->step);
	entry->step->core->counts.homed--;
	free(entry);
}

void tfs_entry_release(struct tfs_entry *entry)
{
	if (!tfs_list_is_empty(&entry->affairs->dying) ||
	    !tfs_list_is_empty(&entry->affairs->parked))
		return;
	end_affairs(entry);
	if (tfs_list_is_empty(&entry->values))
		tfs_entry_destroy(entry);
}

static void expire(struct tfs_timer *timer)
{
	struct tfs_value *value = tfs_container_of(timer, struct tfs_tenure, expiry)->value;
	struct tfs_entry *entry = value->entry;

	tfs_value_kill(value);
	tfs_entry_settle(entry);
}

struct tfs_value *tfs_value_create(struct tfs_entry *entry, const struct tfs_message *message)
{
	bool has_tenure = message->ttl_ms || entry->is_edge;
	struct tfs_value *value = tfs_alloc(sizeof(*value) + tfs_round_up(message->meta.size, 8) +
					    (has_tenure ? sizeof(struct tfs_tenure) : 0));
	struct tfs_meta meta;

	tfs_meta_decode(message->meta, &meta);
	value->entry = entry;
	value->id = message->id;
	value->has_tenure = has_tenure;
	value->is_relayable = meta.desc.size >= TFS_RELAY_MIN;
	value->copies = (uint8_t)meta.copies;
	value->version = message->version;
	value->meta_size = (uint16_t)message->meta.size;
	memcpy(value->meta, message->meta.data, message->meta.size);
	tfs_list_append(&entry->values, &value->link);
	if (has_tenure)
		tfs_tenure(value)->value = value;
	if (message->ttl_ms)
		tfs_core_after(entry->step->core, &tfs_tenure(value)->expiry, message->ttl_ms,
			       expire);
	return value;
}

void tfs_value_destroy(struct tfs_value *value)
{
	if (tfs_tenure(value))
		tfs_timers_stop(&value->entry->step->core->timers, &tfs_tenure(value)->expiry);
	tfs_list_remove(&value->link);
	if (value->has_many_holders)
		free(value->many_holders);
	free(value);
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
	if (!tfs_tenure(value) || !tfs_timer_is_running(&tfs_tenure(value)->expiry))
		return 0;

	uint64_t now_ms = tfs_core_now(value->entry->step->core);

	return tfs_max(tfs_tenure(value)->expiry.due_ms, now_ms + 1) - now_ms;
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
	for (uint32_t i = 0; i < value->holder_count; i++)
		if (tfs_holders(value)[i].is_whole &&
		    tfs_peer_find(value->entry->step->core, tfs_holders(value)[i].node))
			return false;
	return true;
}

bool tfs_value_has_source_but(const struct tfs_value *value, uint64_t node)
{
	for (uint32_t i = 0; i < value->holder_count; i++)
		if (tfs_holders(value)[i].is_whole && tfs_holders(value)[i].node != node &&
		    tfs_peer_is_reachable(value->entry->step->core, tfs_holders(value)[i].node))
			return true;
	return false;
}

struct tfs_parked *tfs_parked_find(const struct tfs_core *core, struct tfs_ticket ticket)
{
	return tfs_table_find(&core->parked, &ticket, sizeof(ticket));
}

struct tfs_parked *tfs_parked_create(struct tfs_entry *entry, struct tfs_ticket ticket,
				     enum tfs_message_type type, uint64_t flags)
{
	struct tfs_parked *parked = tfs_alloc(sizeof(*parked));
	struct tfs_list *queue = &tfs_entry_affairs(entry)->parked;

	*parked = (struct tfs_parked){
		.ticket = ticket, .entry = entry, .type = type, .flags = flags
	};
	tfs_table_add(&entry->step->core->parked, &parked->slot, &parked->ticket, sizeof(ticket));
	tfs_list_insert_after(type == TFS_MSG_CLAIM ? queue : queue->prev, &parked->link);
	return parked;
}

void tfs_parked_destroy(struct tfs_parked *parked)
{
	struct tfs_core *core = parked->entry->step->core;

	tfs_timers_stop(&core->timers, &parked->patience);
	tfs_table_remove(&core->parked, &parked->slot);
	tfs_list_remove(&parked->link);
	free(parked);
}

/* 0 if it is not pending. A writer that cannot be reached holds nobody back. */
static uint64_t settled_at_ms(const struct tfs_entry *entry)
{
	uint64_t latest_ms = 0;

	tfs_list_for_each (claim, &entry->affairs->parked, struct tfs_parked, link) {
		if (claim->type != TFS_MSG_CLAIM)
			break;
		if (claim->flags & TFS_MF_PENDING &&
		    tfs_peer_is_reachable(entry->step->core, claim->ticket.node))
			latest_ms = tfs_max(latest_ms, claim->since_ms + TFS_SETTLING_MS);
	}
	return latest_ms;
}

bool tfs_entry_is_pending(const struct tfs_entry *entry)
{
	return settled_at_ms(entry);
}

uint64_t tfs_entry_settling_ms(const struct tfs_entry *entry)
{
	uint64_t settled_ms = settled_at_ms(entry);

	return settled_ms ? settled_ms - tfs_min(settled_ms, tfs_core_now(entry->step->core)) : 0;
}

/* Which shard a key is in, which member is its home, and a member's answer to a REBUILD. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/alloc.h"
#include "fs/rendezvous/core.h"

struct candidate {
	uint64_t node, name_hash;
	bool is_lead;
};

void tfs_shards_init(struct tfs_core *core)
{
	size_t count = core->config.shard_count;

	core->shards = tfs_alloc((count + 1) * sizeof(*core->shards));
	core->unsharded = &core->shards[count];
	for (struct tfs_shard *shard = core->shards; shard <= core->unsharded; shard++) {
		shard->core = core;
		tfs_list_init(&shard->operations);
		tfs_list_init(&shard->copies);
		tfs_list_init(&shard->claims);
		tfs_list_init(&shard->bindings);
	}
	core->unsharded->state = TFS_SHARD_OPEN;
	tfs_list_init(&core->asked_shards);
	tfs_list_init(&core->unasked_shards);
	tfs_list_init(&core->rebuilding_shards);
	tfs_list_init(&core->stale_shards);
}

void tfs_shards_finish(struct tfs_core *core)
{
	for (struct tfs_shard *shard = core->shards; shard < core->unsharded; shard++) {
		tfs_buf_finish(&shard->unheard);
		tfs_deferred_queue_finish(&shard->repeated);
		tfs_deferred_queue_finish(&shard->fresh);
	}
	free(core->shards);
}

struct tfs_shard *tfs_shard_of(const struct tfs_core *core, const char *step, const char *key)
{
	uint64_t hash = XXH3_64bits_withSeed(key, strlen(key), XXH3_64bits(step, strlen(step)));

	return &core->shards[(hash >> 32) * core->config.shard_count >> 32];
}

uint64_t tfs_home_of(const struct tfs_core *core, const char *step, const char *key)
{
	return tfs_shard_of(core, step, key)->home;
}

/*
 * Rendezvous hashing, by name, so that a restart moves no other node's shards. The lead is the last
 * resort: when it dies no view can replace it, so nothing should depend on it.
 */
static void choose_among(struct tfs_shard *shard, const struct tfs_buf *candidates)
{
	const struct candidate *all = (const void *)candidates->data;
	uint64_t hash = tfs_mix((uint64_t)(shard - shard->core->shards) + 1);

	for (size_t i = 0; i < candidates->size / sizeof(*all); i++) {
		uint64_t score = all[i].is_lead ? 1 : tfs_mix(hash ^ all[i].name_hash) | 2;

		if (score > shard->score) {
			shard->score = score;
			shard->home = all[i].node;
		}
	}
}

/* A shard whose home stays can only be won by a newcomer. */
void tfs_shards_assign(struct tfs_core *core, bool was_away)
{
	struct tfs_buf live = { 0 }, newcomers = { 0 };

	tfs_table_for_each (peer, &core->peers, struct tfs_peer) {
		struct candidate candidate = { peer->member.incarnation, peer->name_hash,
					       peer->member.is_lead };

		if (!peer->member.is_away)
			tfs_buf_append(&live, &candidate, sizeof(candidate));
		if (!peer->member.is_away && peer->has_new_role)
			tfs_buf_append(&newcomers, &candidate, sizeof(candidate));
	}
	for (struct tfs_shard *shard = core->shards; shard < core->unsharded; shard++) {
		const struct tfs_peer *home = tfs_peer_find(core, shard->home);
		bool stays = home && !home->has_new_role;
		uint64_t old_home = shard->home;

		if (!stays)
			shard->home = shard->score = 0;
		choose_among(shard, stays ? &newcomers : &live);
		if (shard->home != old_home || was_away)
			shard->trusted_view = core->view;
	}
	tfs_buf_finish(&live);
	tfs_buf_finish(&newcomers);
}

void tfs_shard_send(const struct tfs_shard *shard, uint64_t node, enum tfs_message_type type,
		    uint64_t epoch)
{
	tfs_core_send(shard->core, node,
		      &(struct tfs_message){ .type = type,
					     .shard = (uint64_t)(shard - shard->core->shards),
					     .epoch = epoch });
}

void tfs_shard_on_rebuild(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_shard *shard = tfs_shard_named_by(core, message);

	if (!shard || from != shard->home)
		return;
	shard->asker = from;
	shard->asked_epoch = message->epoch;
	if (!tfs_list_is_linked(&shard->asked_link))
		tfs_list_append(&core->asked_shards, &shard->asked_link);
	core->io->wake(core->io);
}

/* If a view has come in between, the shard's home will ask again. */
static size_t answer(struct tfs_shard *shard)
{
	if (shard->asker != shard->home || !tfs_peer_is_live(shard->core, shard->core->self))
		return 0;

	size_t effort = tfs_shard_purge(shard) + tfs_copies_announce(shard);

	shard->trusted_view = tfs_max(shard->trusted_view, shard->asked_epoch);
	tfs_claims_announce(shard);
	tfs_operations_on_rebuild(shard);
	tfs_shard_send(shard, shard->home, TFS_MSG_SYNCED, shard->asked_epoch);
	return effort;
}

size_t tfs_shards_answer_next(struct tfs_core *core)
{
	struct tfs_shard *shard = tfs_list_pop(&core->asked_shards, struct tfs_shard, asked_link);

	return shard ? 1 + answer(shard) : 0;
}

/*
 * Any bytes as messages to a live core, among its own requests, new views and the passing of time.
 * Every request must end once, every block be let go, and all that the core says be well-formed.
 */
#include "fs/rendezvous/rendezvous.h"
#include "fs/rendezvous/eviction.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/samples.h"

#define FETCHES_MAX 1024
#define LARGE (2 * TFS_INLINE_MAX)

enum act {
	HEAR,	   /* node, messages */
	ASK,	   /* verb, key, flags, whether it is large, the kind of update */
	NEXT_VIEW, /* a bit for each node that is away, then for each that is gone */
	REACH,	   /* node, whether it is reachable */
	WAIT,	   /* tenths of a second */
	LAND,	   /* whether the last fetch failed */
	EVICT,
	ACTS
};

struct tfs_block {
	size_t refs;
	uint64_t size;
	uint32_t space;
	uint8_t bytes[];
};

static struct world {
	struct tfs_core *core;
	uint64_t now_ms, view;
	unsigned gone;
	size_t blocks, requests, fetch_count;
	struct tfs_fetch *fetches[FETCHES_MAX];
} world;

static struct tfs_block *block_create(uint64_t size, uint32_t space)
{
	struct tfs_block *block = tfs_alloc(sizeof(*block) + tfs_min(size, LARGE));

	block->refs = 1;
	block->size = size;
	block->space = space;
	world.blocks++;
	return block;
}

static struct tfs_block *ref(struct tfs_block *block)
{
	block->refs++;
	return block;
}

static void unref(struct tfs_block *block)
{
	if (!block || --block->refs)
		return;
	world.blocks--;
	free(block);
}

static bool is_shared(const struct tfs_block *block)
{
	return block->refs > 1;
}

static uint64_t size_of(const struct tfs_block *block)
{
	return block->size;
}

static void set_placed(struct tfs_block *block, struct tfs_placement *placement, bool is_placed)
{
}

static bool is_moving(const struct tfs_block *block)
{
	return false;
}

static bool is_full(struct tfs_core_io *io, uint32_t space)
{
	return true;
}

static uint32_t space_of(const struct tfs_block *block)
{
	return block->space;
}

static uint64_t inline_room(struct tfs_core_io *io, uint64_t node)
{
	return TFS_INLINE_MAX;
}

static const void *host_bytes(const struct tfs_block *block)
{
	return block->bytes;
}

static uint64_t now_ms(struct tfs_core_io *io)
{
	return world.now_ms;
}

static void check_sent(struct tfs_core_io *io, uint64_t node, struct tfs_bytes bytes, bool can_wait)
{
	struct tfs_reader reader = tfs_reader_of(bytes);
	struct tfs_message message;

	require(tfs_message_decode(&reader, &message) && !reader.left);
}

static struct tfs_fetch *start_fetch(struct tfs_core_io *io, const struct tfs_fetch *wanted)
{
	require(world.fetch_count < FETCHES_MAX);
	return world.fetches[world.fetch_count++] = tfs_memdup(wanted, sizeof(*wanted));
}

static void check_key(struct tfs_core_io *io, uint64_t id, struct tfs_bytes bytes)
{
	require(tfs_key_record_decode(bytes, &(struct tfs_key_record){ 0 }));
}

static void check_step(struct tfs_core_io *io, const char *name, struct tfs_bytes bytes)
{
	require(tfs_step_record_decode(bytes, &(struct tfs_step_record){ 0 }));
}

static void check_report(struct tfs_core_io *io, const char *kind, const char *sentence)
{
	require(*kind && *sentence);
}

static void ignore_wake(struct tfs_core_io *io)
{
}

static void ignore_number(struct tfs_core_io *io, uint64_t number)
{
}

static void ignore_cancel(struct tfs_core_io *io, struct tfs_fetch *fetch)
{
}

static bool has_ended(struct tfs_core_io *io, uint64_t node)
{
	return false;
}

static struct tfs_core_io core_io = {
	.now_ms = now_ms,
	.wake = ignore_wake,
	.send = check_sent,
	.inline_room = inline_room,
	.has_ended = has_ended,
	.ask_for_view = ignore_number,
	.fetch = start_fetch,
	.cancel_fetch = ignore_cancel,
	.ref = ref,
	.unref = unref,
	.is_shared = is_shared,
	.space_of = space_of,
	.size_of = size_of,
	.host_bytes = host_bytes,
	.set_placed = set_placed,
	.is_moving = is_moving,
	.is_full = is_full,
	.report = check_report,
	.own_key = check_key,
	.disown_key = ignore_number,
	.save_step = check_step,
};

static void on_done(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	require(outcome->status <= 0);
	if (!outcome->status && (request->verb == TFS_GET || request->verb == TFS_TAKE))
		require(outcome->block && outcome->block->refs);
	world.requests--;
	free(request);
}

static void ask(struct tfs_reader *arguments)
{
	static const enum tfs_verb verbs[] = { TFS_PUBLISH, TFS_GET,	     TFS_TAKE,
					       TFS_STAT,    TFS_UNLINK,	     TFS_UPDATE,
					       TFS_LIST,    TFS_REMOVE_STEP, TFS_ABORT_STEP,
					       TFS_LOCK };
	struct tfs_request *request = tfs_alloc(sizeof(*request));

	request->verb = verbs[tfs_get_u8(arguments) % TFS_COUNT(verbs)];
	request->step = SAMPLE_STEP;
	request->key = sample_key(tfs_get_u8(arguments));
	request->flags = tfs_get_u8(arguments) & (TENSORFS_NO_WAIT | TENSORFS_EXCLUSIVE);
	request->space = TENSORFS_HOST;
	request->reason = "fuzzing";
	request->done = on_done;

	struct tfs_meta meta = sample_meta(tfs_get_u8(arguments) ? LARGE : 4);
	struct tfs_block *block = block_create(meta.desc.size, TENSORFS_HOST);

	if (request->verb == TFS_PUBLISH) {
		request->block = block;
		request->meta = &meta;
	}
	if (request->verb == TFS_UPDATE) {
		request->update = tfs_get_u8(arguments) % TFS_UPDATE_KINDS;
		request->operand = request->expected = (struct tfs_bytes){ "1", 1 };
		request->meta = &meta;
	}
	if (request->verb == TFS_LOCK) {
		request->claim = 1 + tfs_get_u8(arguments) % 2;
		request->lock = tfs_lock_at(0, tfs_get_u8(arguments) % TFS_LOCK_MODES);
	}
	if (request->verb >= TFS_LIST)
		request->key = NULL;
	world.requests++;
	tfs_core_submit(world.core, request);
	unref(block);
}

static void next_view(unsigned changes)
{
	struct tfs_view view = sample_view(++world.view);

	world.gone |= changes >> SAMPLE_NODES;
	for (unsigned node = SAMPLE_NODES - 1; node != SAMPLE_SELF; node--) {
		view.members[node].is_away = changes >> node & 1;
		if (world.gone >> node & 1)
			tfs_view_remove(&view, &view.members[node]);
	}
	tfs_core_set_view(world.core, &view);
	tfs_view_finish(&view);
}

static void land(bool fails)
{
	struct tfs_fetch *fetch = world.fetches[--world.fetch_count];

	fetch->done(world.core, fetch, fails ? -EHOSTDOWN : 0, fails ? "it broke" : "",
		    fails ? NULL : block_create(fetch->size, fetch->space), TENSORFS_VIA_TCP);
	free(fetch);
}

static uint64_t take_peer(struct tfs_reader *arguments)
{
	return sample_incarnation(tfs_get_u8(arguments) == SAMPLE_LEAD ? SAMPLE_LEAD : SAMPLE_PEER);
}

static void play(uint8_t kind, struct tfs_reader *arguments)
{
	uint64_t peer = kind == HEAR || kind == REACH ? take_peer(arguments) : 0;

	if (kind == HEAR)
		tfs_core_receive(world.core, peer, take_rest(arguments));
	else if (kind == ASK)
		ask(arguments);
	else if (kind == NEXT_VIEW)
		next_view(tfs_get_u8(arguments));
	else if (kind == REACH)
		tfs_core_set_reachable(world.core, peer, tfs_get_u8(arguments));
	else if (kind == WAIT)
		world.now_ms += 100 * (uint64_t)tfs_get_u8(arguments);
	else if (kind == LAND && world.fetch_count)
		land(tfs_get_u8(arguments));
	else if (kind == EVICT)
		tfs_core_evict(world.core, TENSORFS_HOST);
	tfs_core_run(world.core);
}

static void hear_synced(unsigned node)
{
	struct tfs_buf synced = { 0 };

	tfs_message_encode(&(struct tfs_message){ .type = TFS_MSG_STEPS_TOLD, .view = 1 }, &synced);
	tfs_message_encode(&(struct tfs_message){ .type = TFS_MSG_SYNCED, .view = 1, .epoch = 1 },
			   &synced);
	require(!tfs_core_receive(world.core, sample_incarnation(node), tfs_buf_bytes(&synced)));
	tfs_buf_finish(&synced);
}

void fuzz_one(struct tfs_bytes input)
{
	const struct tfs_core_config config = { .incarnation = sample_incarnation(SAMPLE_SELF),
						.timeout_ms = 10000,
						.grace_ms = 3000,
						.copies = 1,
						.shard_count = 1,
						.effort_per_run = 4 };

	world = (struct world){ .now_ms = 1 };
	world.core = tfs_core_create(&core_io, &config);
	next_view(0);
	tfs_core_run(world.core);
	hear_synced(SAMPLE_LEAD);
	hear_synced(SAMPLE_PEER);
	tfs_core_run(world.core);
	require(tfs_core_is_synced(world.core));
	script_play(input, play);
	tfs_core_stop(world.core);
	tfs_core_run(world.core);
	while (world.fetch_count)
		land(true);
	tfs_core_destroy(world.core);
	require(!world.requests && !world.blocks);
}

static void put_act(struct tfs_buf *seed, enum act act, uint32_t arguments)
{
	script_begin_act(seed, act);
	tfs_put_u32(seed, arguments);
}

/* A request, the message about the same key, and then a little of everything. */
static void make_seed(enum tfs_message_type type, unsigned key, bool is_large)
{
	const uint64_t self = sample_incarnation(SAMPLE_SELF);
	struct tfs_buf seed = { 0 };

	put_act(&seed, ASK, (type + key) % 3 | key << 8 | (unsigned)is_large << 24);
	for (uint64_t id = self + 1; id <= self + 2; id++) {
		struct tfs_message message = { .type = type,
					       .view = 1,
					       .request = id,
					       .id = id > self + 1 ? self + 1 : 0,
					       .version = { 1, 1 } };

		script_begin_act(&seed, HEAR);
		tfs_put_u8(&seed, SAMPLE_PEER);
		sample_message(message, key, is_large ? LARGE : 4, &seed);
	}
	put_act(&seed, LAND, 0);
	put_act(&seed, ASK, type | key << 8);
	tfs_put_u8(&seed, (uint8_t)key);
	put_act(&seed, NEXT_VIEW + (type + key) % (ACTS - NEXT_VIEW), 1 << SAMPLE_PEER);
	seed_save(&seed);
}

void fuzz_make_seeds(void)
{
	for (enum tfs_message_type type = TFS_MSG_PUBLISH; type < TFS_MSG_TYPES; type++) {
		for (unsigned key = 0; key < SAMPLE_KEYS; key++) {
			make_seed(type, key, false);
			make_seed(type, key, true);
		}
	}
}

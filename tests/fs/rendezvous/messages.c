/* The rendezvous messages: their encoding, and what a core makes of damaged ones. */
#include "fs/rendezvous/message.h"
#include "tensor/desc.h"
#include "tests/fs/rendezvous/sim.h"

/* Two float32 values. */
#define META "0100000000000000 0200000000000000 a4010000 01 0b 00 01 0200000000000000"

/* If this has to change, so does TFS_PROTOCOL_VERSION. */
#define PUBLISH                                                                           \
	"17580100 01 0300000000000000 0400000000000000 4000000000000000 0500000000000000" \
	"02000000 3700 02000000 7700 20000000" META "08000000 6162636465666768"

static bool decode(struct tfs_bytes bytes, struct tfs_message *message)
{
	struct tfs_reader reader = tfs_reader_of(bytes);

	return tfs_message_decode(&reader, message) && !reader.left;
}

/* A well-formed message of any type, with every field set. `parts` holds what it points to. */
static struct tfs_message sample(enum tfs_message_type type, struct tfs_buf *parts)
{
	static const char empty_step[14] = { [9] = 1 }, holders[8] = { 1 };
	struct tfs_message message = { .type = type,
				       .view = 1,
				       .request = 2,
				       .flags = TFS_MF_AGAIN,
				       .generation = 3,
				       .id = 4,
				       .update_kind = TFS_UPDATE_COMPARE_SET,
				       .if_id = 6,
				       .ttl_ms = 7,
				       .error = 8,
				       .version = { 9, 10 },
				       .step = SIM_STEP,
				       .key = "w",
				       .why = "why",
				       .holders = { holders, sizeof(holders) } };

	parts->size = 0;
	unit_put_hex(parts, META);

	size_t meta_size = parts->size;

	if (type == TFS_MSG_LOCK) {
		tfs_lock_encode(&(struct tfs_lock){ .last = 9, .mode = TFS_LOCK_SHARED }, parts);
	} else {
		tfs_buf_append(parts, empty_step, sizeof(empty_step));
		tfs_put_u8(parts, 0);
	}
	message.meta = (struct tfs_bytes){ parts->data, meta_size };
	message.data = (struct tfs_bytes){ parts->data + meta_size, parts->size - meta_size };
	return message;
}

static void version_1_message_still_reads_and_writes_the_same(void **state)
{
	struct tfs_buf wire = { 0 }, again = { 0 };
	struct tfs_message message;
	struct tfs_meta meta;

	unit_put_hex(&wire, PUBLISH);
	assert_true(decode(tfs_buf_bytes(&wire), &message));
	assert_int_equal(message.type, TFS_MSG_PUBLISH);
	assert_int_equal(message.view, 3);
	assert_int_equal(message.request, 4);
	assert_int_equal(message.flags, TFS_MF_HAS_DATA);
	assert_int_equal(message.id, 5);
	assert_string_equal(message.step, "7");
	assert_string_equal(message.key, "w");
	assert_memory_equal(message.data.data, "abcdefgh", 8);
	assert_true(tfs_meta_decode(message.meta, &meta));
	assert_int_equal(meta.desc.dtype, TENSORFS_FLOAT32);
	assert_int_equal(meta.mode, 0644);
	tfs_message_encode(&message, &again);
	assert_spelled(tfs_buf_bytes(&again), PUBLISH);
	tfs_buf_finish(&wire);
	tfs_buf_finish(&again);
}

static void every_type_survives_a_round_trip_and_no_truncation_passes(void **state)
{
	struct tfs_buf parts = { 0 }, wire = { 0 };
	struct tfs_message out;

	for (int type = TFS_MSG_PUBLISH; type < TFS_MSG_TYPES; type++) {
		struct tfs_message in = sample(type, &parts);

		wire.size = 0;
		tfs_message_encode(&in, &wire);
		assert_true(decode(tfs_buf_bytes(&wire), &out));
		assert_int_equal(out.type, type);
		assert_memory_equal(&out.view, &in.view,
				    offsetof(struct tfs_message, step) -
					    offsetof(struct tfs_message, view));
		assert_string_equal(out.why, in.why);
		assert_memory_equal(out.holders.data, in.holders.data, in.holders.size);
		assert_memory_equal(out.data.data, in.data.data, in.data.size);
		for (size_t size = 0; size < wire.size; size++)
			assert_false(decode((struct tfs_bytes){ wire.data, size }, &out));
	}
	tfs_buf_finish(&parts);
	tfs_buf_finish(&wire);
}

static void messages_that_contradict_themselves_are_refused(void **state)
{
	struct tfs_buf parts = { 0 }, wire = { 0 };
	struct tfs_message good = sample(TFS_MSG_PUBLISH, &parts), out;
	struct tfs_message bad[] = { good, good, good, good, good, good, good };

	bad[0].type = TFS_MSG_TYPES;
	bad[1].flags |= TFS_MF_EDGE;
	bad[2].flags |= TFS_MF_HAS_DATA;
	bad[3].key = NULL;
	bad[4].step = "a/b";
	bad[5].meta.size--;
	bad[6].error = 4096;
	for (size_t i = 0; i < TFS_COUNT(bad); i++) {
		wire.size = 0;
		tfs_message_encode(&bad[i], &wire);
		assert_false(decode(tfs_buf_bytes(&wire), &out));
	}
	tfs_buf_finish(&parts);
	tfs_buf_finish(&wire);
}

/* One that gets past the first checks: of this view, and about values and calls that exist. */
static void put_plausible(struct sim *sim, uint64_t *random, struct tfs_buf *wire)
{
	struct tfs_buf parts = { 0 };
	struct tfs_message message = sample(1 + unit_random(random, TFS_MSG_TYPES - 1), &parts);
	uint64_t *ids[] = { &message.request, &message.id, &message.claim, &message.if_id };

	for (size_t i = 0; i < TFS_COUNT(ids); i++)
		*ids[i] = unit_random(random, 3)
				  ? sim->nodes[1 + unit_random(random, 2)].incarnation +
					    unit_random(random, 8)
				  : 0;
	message.view = sim->view.number;
	message.generation = 0;
	message.error = unit_random(random, 2) ? ENOENT : 0;
	message.flags = unit_random(random, 1024) & ~(uint64_t)(TFS_MF_EDGE | TFS_MF_HAS_DATA);
	tfs_message_encode(&message, wire);
	tfs_buf_finish(&parts);
}

static void garbled_messages_never_crash_a_core(void **state)
{
	struct tfs_buf wire = { 0 };
	uint64_t random = 1, refused = 0;

	for (size_t round = 0; round < 300; round++) {
		struct sim *sim = sim_create(3);

		sim_put(sim, 1, "w", "12345678");
		sim_peek(sim, 2, "w");
		sim_ask(sim, 1, TFS_GET, "absent");
		for (size_t i = 0; i < 30; i++) {
			wire.size = 0;
			put_plausible(sim, &random, &wire);
			for (size_t flips = unit_random(&random, 3); flips; flips--)
				wire.data[unit_random(&random, wire.size)] ^=
					1U << unit_random(&random, 8);
			refused += tfs_core_receive(sim->nodes[1].core, sim->nodes[2].incarnation,
						    tfs_buf_bytes(&wire)) == -EPROTO;
			sim_advance(sim, 1);
		}
		assert_status(
			sim_do(sim, 1, (struct tfs_request){ TFS_PUBLISH, 0, "sound", "w" }, "a"),
			0);
		assert_read(sim_do(sim, 2, (struct tfs_request){ TFS_GET, 0, "sound", "w" }, NULL),
			    "a");
		sim_destroy(sim);
	}
	assert_in_range(refused, 1000, 8000);
	tfs_buf_finish(&wire);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(version_1_message_still_reads_and_writes_the_same),
		cmocka_unit_test(every_type_survives_a_round_trip_and_no_truncation_passes),
		cmocka_unit_test(messages_that_contradict_themselves_are_refused),
		cmocka_unit_test(garbled_messages_never_crash_a_core),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

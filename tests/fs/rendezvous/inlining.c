/* When the bytes of small values ride in messages, and how often they cross. */
#include "tests/fs/rendezvous/sim.h"

#define PUBLISHER 1
#define HOME 2
#define READER 3
#define SIZE UINT64_C(8000)

/* As many as a publisher attaches while nobody waits for them. */
#define UNAWAITED 8

static uint64_t sent_by(const struct sim *sim, size_t node)
{
	return sim_counts(sim, node).inline_bytes_sent;
}

static void put_unawaited(struct sim *sim, const char *key, size_t count)
{
	sim->least_size = SIZE;
	while (count--)
		assert_status(sim_put(sim, PUBLISHER, key, "old"), 0);
	assert_status(sim_ask(sim, PUBLISHER, TFS_UNLINK, key), 0);
}

static uint32_t transport_to_waiting_reader(struct sim *sim, const char *key)
{
	struct sim_call *early = sim_ask(sim, READER, TFS_GET, key);

	sim_put(sim, PUBLISHER, key, "awaited");
	assert_read(early, "awaited");
	assert_status(sim_ask(sim, PUBLISHER, TFS_UNLINK, key), 0);
	return early->transport;
}

static void home_keeps_the_bytes_for_a_later_reader(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, HOME);

	sim->least_size = SIZE;
	sim_put(sim, PUBLISHER, key, "old");
	sim_put(sim, PUBLISHER, key, "new");

	struct sim_call *late = sim_peek(sim, HOME, key);

	assert_read(late, "new");
	assert_int_equal(late->transport, TENSORFS_VIA_INLINE);
	assert_int_equal(sent_by(sim, PUBLISHER), 2 * SIZE);
}

static void home_keeps_only_the_latest_bytes(void **state)
{
	enum {
		KEYS = 2400
	}; /* 6 MB for each of the three homes */
	struct sim *sim = *state;
	const char *oldest = sim_key_at(sim, HOME);
	char key[16];

	sim->least_size = SIZE;
	sim_put(sim, PUBLISHER, oldest, "oldest");
	for (unsigned i = 0; i < KEYS; i++) {
		snprintf(key, sizeof(key), "%u", i);
		sim_advance(sim, 100);
		sim_put(sim, PUBLISHER, key, key);
	}

	struct sim_call *late = sim_peek(sim, HOME, oldest);

	assert_read(late, "oldest");
	assert_int_equal(late->transport, TENSORFS_VIA_TCP);
}

static void publisher_stops_attaching_what_nobody_awaits(void **state)
{
	struct sim *sim = *state;

	put_unawaited(sim, sim_key_at(sim, HOME), 100);
	assert_int_equal(sent_by(sim, PUBLISHER), UNAWAITED * SIZE);
}

static void waiting_reader_makes_it_attach_again(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, HOME);

	put_unawaited(sim, key, UNAWAITED);
	assert_int_equal(transport_to_waiting_reader(sim, key), TENSORFS_VIA_TCP);
	for (size_t i = 0; i < 100; i++)
		assert_int_equal(transport_to_waiting_reader(sim, key), TENSORFS_VIA_INLINE);
}

static void pause_makes_it_attach_again(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, HOME);

	put_unawaited(sim, key, UNAWAITED);
	sim_advance(sim, 100);
	assert_int_equal(transport_to_waiting_reader(sim, key), TENSORFS_VIA_INLINE);
}

static void tiny_value_is_attached_even_after_a_burst(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, HOME);

	put_unawaited(sim, key, 100);
	sim->least_size = 0;
	for (size_t i = 0; i < 1000; i++)
		sim_put(sim, PUBLISHER, key, "tiny");
	sim_ask(sim, PUBLISHER, TFS_UNLINK, key);
	assert_int_equal(transport_to_waiting_reader(sim, key), TENSORFS_VIA_INLINE);
}

static void nothing_rides_on_a_link_that_has_no_room(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, PUBLISHER, sim_key_at(sim, HOME), "stashed");
	sim->is_congested = true;
	assert_int_equal(sim_peek(sim, READER, sim_key_at(sim, HOME))->transport, TENSORFS_VIA_TCP);
	sim_ask(sim, PUBLISHER, TFS_UNLINK, sim_key_at(sim, HOME));
	assert_int_equal(transport_to_waiting_reader(sim, sim_key_at(sim, HOME)), TENSORFS_VIA_TCP);
	assert_int_equal(transport_to_waiting_reader(sim, sim_key_at(sim, PUBLISHER)),
			 TENSORFS_VIA_TCP);
	assert_int_equal(sent_by(sim, PUBLISHER) + sent_by(sim, HOME), strlen("stashed"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sim_test(home_keeps_the_bytes_for_a_later_reader),
		sim_test(home_keeps_only_the_latest_bytes),
		sim_test(publisher_stops_attaching_what_nobody_awaits),
		sim_test(waiting_reader_makes_it_attach_again),
		sim_test(pause_makes_it_attach_again),
		sim_test(tiny_value_is_attached_even_after_a_burst),
		sim_test(nothing_rides_on_a_link_that_has_no_room),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Many readers of one tensor, and sources that die under their readers. */
#include "tests/harness/harness.h"

#define READERS 8
#define SENT "tensorfs_sent_bytes_total"

struct crowd {
	struct node *owner, *nodes[READERS];
	struct child *readers[READERS];
};

/* A reader that timed out, or took its source for dead, would be fed twice. */
static struct crowd crowd_form(const char *owner_flags, const char *more_flags)
{
	const char *flags = format("--timeout 900 --peer-timeout 900 %s", more_flags);
	struct crowd crowd = { .owner = node_lead(format("%s %s", flags, owner_flags)) };

	for (size_t i = 0; i < READERS; i++)
		crowd.nodes[i] = node_join(crowd.owner, flags);
	return crowd;
}

static void crowd_read(struct crowd *crowd, size_t size)
{
	for (size_t i = 0; i < READERS; i++)
		crowd->readers[i] = pattern_reader_start(at(crowd->nodes[i], "1/w"), size, 1);
}

static void crowd_await_waiters(const struct crowd *crowd)
{
	for (size_t i = 0; i < READERS; i++)
		await_waiters(crowd->nodes[i], 1);
}

static void assert_all_read_it_from_a_tree(struct crowd *crowd, size_t size)
{
	for (size_t i = 0; i < READERS; i++)
		assert_exit(crowd->readers[i], 0);
	assert_in_range(sys_metric(crowd->owner, SENT), size, 2 * size);
	for (size_t i = 0; i < READERS; i++) {
		assert_in_range(sys_metric(crowd->nodes[i], SENT), 0, 2 * size);
		assert_settles(crowd->nodes[i], size);
	}
	must(rmdir(at(crowd->owner, "1")));
}

static void owner_sends_at_most_twice_its_size_to_readers_that_wait(void **state)
{
	struct crowd crowd = crowd_form("", "--host-memory 300M");

	crowd_read(&crowd, 256 * MIB);
	crowd_await_waiters(&crowd);
	assert_ok(put_pattern(client_connect(crowd.owner), "1", "w", 256 * MIB, 1));
	assert_all_read_it_from_a_tree(&crowd, 256 * MIB);
}

static void the_same_holds_for_readers_that_come_later(void **state)
{
	struct crowd crowd = crowd_form("", "");

	assert_ok(put_pattern(client_connect(crowd.owner), "1", "w", 9 * MIB + 256, 1));
	crowd_read(&crowd, 9 * MIB + 256);
	assert_all_read_it_from_a_tree(&crowd, 9 * MIB + 256);
}

/* The owner's lanes stop after a MiB, so both of its readers are relays that have nothing yet. */
static void a_relay_that_dies_costs_only_a_retry(void **state)
{
	struct node *owner = node_lead(relay_flags()), *nodes[4];
	struct child *readers[4];

	for (size_t i = 0; i < 4; i++)
		nodes[i] = node_join(owner, "");
	assert_ok(put_pattern(client_connect(owner), "1", "w", STALLING_SIZE, 1));
	relay_stall();
	for (size_t i = 0; i < 4; i++) {
		readers[i] = pattern_reader_start(at(nodes[i], "1/w"), STALLING_SIZE, 1);
		assert_becomes(sys_cell(nodes[i], "waiting", "KEY", "w", "STATE"), "in-transit");
	}
	assert_string_equal(sys_cell(owner, "transfers", "PEER", nodes[2]->name, "PEER"), "");
	node_kill(nodes[0]);
	relay_resume();
	for (size_t i = 1; i < 4; i++) {
		assert_exit(readers[i], 0);
		assert_settles(nodes[i], STALLING_SIZE);
	}
}

static uint64_t sent_by_readers(const struct crowd *crowd)
{
	uint64_t sent = 0;

	for (size_t i = 0; i < READERS; i++)
		sent += sys_metric(crowd->nodes[i], SENT);
	return sent;
}

/*
 * Each of the owner's lanes stops after 9 MiB. That lets the first two pieces of 4 MiB through,
 * even on one lane, and a reader's four lanes at most cannot carry the whole.
 */
static void a_relay_passes_on_pieces_before_it_has_the_whole(void **state)
{
	const size_t size = 64 * MIB;
	struct crowd crowd = crowd_form(relay_flags(), "--tcp-streams 1");

	relay_stall_after(9 * MIB);
	crowd_read(&crowd, size);
	crowd_await_waiters(&crowd);
	assert_ok(put_pattern(client_connect(crowd.owner), "1", "w", size, 1));
	relay_await_stall();
	assert_eventually(sent_by_readers(&crowd) > 0);
	for (size_t i = 0; i < READERS; i++) {
		assert_in_range(sys_metric(crowd.nodes[i], RECEIVED_BY("tcp")), 0, size - 1);
		assert_int_equal(sys_metric(crowd.nodes[i], "tensorfs_waiters"), 1);
	}
	relay_resume();
	assert_all_read_it_from_a_tree(&crowd, size);
}

static void a_transfer_goes_on_from_another_holder(void **state)
{
	struct node *lead = node_lead("");
	struct node *owner = node_join(lead, relay_flags()), *spare = node_join(lead, "");

	publish_pattern(at(owner, "1/w"), STALLING_SIZE, 1);
	assert_file_pattern(at(spare, "1/w"), STALLING_SIZE, 1);
	relay_stall();
	struct child *reader = pattern_reader_start(at(lead, "1/w"), STALLING_SIZE, 1);

	relay_await_stall();
	node_kill(owner);
	assert_exit(reader, 0);
	relay_resume();
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(owner_sends_at_most_twice_its_size_to_readers_that_wait),
		cmocka_unit_test(the_same_holds_for_readers_that_come_later),
		cmocka_unit_test(a_relay_that_dies_costs_only_a_retry),
		cmocka_unit_test(a_relay_passes_on_pieces_before_it_has_the_whole),
		cmocka_unit_test(a_transfer_goes_on_from_another_holder),
	};

	return cases_run(cases, COUNT_OF(cases), CASES_SLOW);
}

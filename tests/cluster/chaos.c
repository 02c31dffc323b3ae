/* Nodes on hosts of their own, under a load that checks every read, while things break. */
#include <inttypes.h>
#include <stdatomic.h>

#include "tests/harness/etcd.h"
#include "tests/harness/harness.h"
#include "tests/harness/hosts.h"
#include "tests/harness/load.h"

#define FLAGS QUICK_SUSPICION " --host-memory 64M"
#define ETCD_ADDRESS BRIDGE_IP ":2379"

enum {
	CONTESTED_KEYS = 24,
	COUNTERS = 12,
	PACKETS_PER_RESET = 300
};

/* The first is the lead, if there is one. */
static struct host *hosts[LOAD_NODES];
static struct node *nodes[LOAD_NODES];

static bool sees_all_up(const struct node *observer)
{
	for (size_t i = 0; i < LOAD_NODES; i++)
		if (!same_text(sys_cell(observer, "nodes", "INCARNATION",
					node_incarnation(nodes[i]), "STATE"),
			       "up"))
			return false;
	return same_text(sys_status(observer, "view"), sys_status(nodes[0], "view"));
}

static bool is_whole(void)
{
	for (size_t i = 0; i < LOAD_NODES; i++)
		if (!sees_all_up(nodes[i]))
			return false;
	return true;
}

static void form(const char *flags)
{
	hosts_begin();
	for (size_t i = 0; i < LOAD_NODES; i++) {
		hosts[i] = host_with_node(i ? hosts[0] : NULL, flags);
		nodes[i] = hosts[i]->node;
	}
}

static void form_under_load(const char *flags)
{
	form(flags);
	load_start(nodes);
}

static void await_suspicion(const struct node *observer, const struct node *peer)
{
	assert_eventually(!same_text(sys_peer_state(observer, peer), "up"));
}

static void assert_others_go_on_without(const struct node *lost)
{
	for (size_t i = 0; i < LOAD_NODES; i++) {
		if (nodes[i] == lost)
			continue;
		await_suspicion(nodes[i], lost);
		load_await_successes(nodes[i]);
	}
}

static void assert_heals(void)
{
	hosts_heal();
	assert_eventually(is_whole());
	for (size_t i = 0; i < LOAD_NODES; i++)
		load_set_apart(nodes[i], false);
	for (size_t i = 0; i < LOAD_NODES; i++)
		load_await_successes(nodes[i]);
}

static void kill_and_restart(const struct host *host)
{
	load_kill_node(host->node);
	assert_others_go_on_without(host->node);
	host_start_node(host);
	load_resume(host->node);
	assert_heals();
}

static void freeze_and_thaw(struct node *node)
{
	node_freeze(node);
	assert_others_go_on_without(node);
	node_thaw(node);
	assert_heals();
}

static void isolate_and_heal(const struct host *host)
{
	load_set_apart(host->node, true);
	host_isolate(host);
	assert_others_go_on_without(host->node);
	load_await_answers(host->node);
	assert_heals();
}

static void members_are_killed_in_turn(void **state)
{
	form_under_load(FLAGS);
	for (size_t i = 1; i < LOAD_NODES; i++)
		kill_and_restart(hosts[i]);
	load_finish();
}

static void member_is_cut_off(void **state)
{
	form_under_load(FLAGS);
	isolate_and_heal(hosts[2]);
	load_finish();
}

/* As when TCP has backed off further on one connection than on the others. */
static void member_comes_back_to_one_node_last(void **state)
{
	const size_t returning = 2, last = 3;

	form_under_load(FLAGS);
	load_set_apart(nodes[returning], true);
	host_isolate(hosts[returning]);
	assert_others_go_on_without(nodes[returning]);
	load_await_answers(nodes[returning]);
	hosts_heal();
	host_drop_packets_from(hosts[returning], hosts[last]->ip);
	assert_becomes(sys_peer_state(nodes[returning], nodes[0]), "up");
	assert_becomes(sys_peer_state(nodes[0], nodes[returning]), "up");
	for (size_t i = 0; i < LOAD_NODES; i++)
		load_await_successes(nodes[i]);
	assert_heals();
	load_finish();
}

static void member_is_killed_and_another_frozen_with_two_copies(void **state)
{
	form_under_load(FLAGS " --copies 2");
	kill_and_restart(hosts[1]);
	freeze_and_thaw(nodes[3]);
	load_finish();
}

/* Shared between the case and its adders. */
static struct tally {
	atomic_int_fast64_t made[COUNTERS], in_doubt[COUNTERS];
	atomic_bool should_stop;
} * tally;

static int add_until_stopped(void *node)
{
	struct tensorfs *fs = client_connect(node);

	for (unsigned call = 0; !tally->should_stop; call++, nap()) {
		unsigned i = call % COUNTERS;
		int64_t earlier = tally->made[i], sum;

		if (tensorfs_add(fs, "counters", format("c%u", i), 1, NULL, &sum)) {
			tally->in_doubt[i] += !strstr(tensorfs_error(), "not changed");
			continue;
		}
		if (sum <= earlier)
			fail_because("c%u went to %" PRId64 " after %" PRId64 " adds", i, sum,
				     earlier);
		tally->made[i]++;
	}
	return EXIT_SUCCESS;
}

static void assert_counters_add_up(struct tensorfs *fs)
{
	int64_t sum, made = 0, in_doubt = 0;

	for (unsigned i = 0; i < COUNTERS; i++) {
		assert_ok(tensorfs_add(fs, "counters", format("c%u", i), 0, NULL, &sum));
		assert_in_range(sum, tally->made[i], tally->made[i] + tally->in_doubt[i]);
		made += tally->made[i];
		in_doubt += tally->in_doubt[i];
	}
	print_message("%" PRId64 " adds succeeded, and %" PRId64 " were in doubt\n", made,
		      in_doubt);
	assert_ok(tensorfs_remove(fs, "counters"));
}

static unsigned count_resumes(void)
{
	unsigned count = 0;

	for (size_t i = 0; i < LOAD_NODES; i++)
		count += (unsigned)sys_metric(nodes[i], "tensorfs_resumes_total");
	return count;
}

/* TENSORFS_TEST_SOAK_ROUNDS makes a soak of it. Each round pauses one node, the lead among them. */
static void nothing_is_lost_to_resets_and_pauses(void **state)
{
	const char *setting = getenv("TENSORFS_TEST_SOAK_ROUNDS");
	size_t rounds = setting ? strtoul(setting, NULL, 10) : 2;
	struct child *adders[LOAD_NODES];

	form_under_load(FLAGS);
	tally = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	assert_ptr_not_equal(tally, MAP_FAILED);
	for (size_t i = 0; i < LOAD_NODES; i++)
		adders[i] = child_fork(add_until_stopped, nodes[i]);
	for (size_t round = 1; round <= rounds; round++) {
		unsigned resumes = count_resumes();

		for (size_t i = 0; i < LOAD_NODES; i++)
			host_reset_at_random(hosts[i], PACKETS_PER_RESET);
		assert_eventually(count_resumes() > resumes);
		freeze_and_thaw(nodes[round % LOAD_NODES]);
	}
	tally->should_stop = true;
	for (size_t i = 0; i < LOAD_NODES; i++)
		assert_exit(adders[i], 0);
	print_message("%u transfers were resumed\n", count_resumes());
	assert_counters_add_up(client_connect(nodes[0]));
	load_finish();
}

/* Gives how many of the counters took it. */
static unsigned add_to_each_counter(struct tensorfs *fs, int64_t expected, int timeout_ms)
{
	unsigned count = 0;
	int64_t sum;

	for (unsigned i = 0; i < COUNTERS; i++) {
		if (tensorfs_add(fs, "counters", format("c%u", i), 1,
				 OPTIONS(.timeout_ms = timeout_ms), &sum))
			continue;
		assert_int_equal(sum, expected);
		count++;
	}
	return count;
}

static void a_paused_node_whose_calls_are_reset_is_not_taken_for_dead(void **state)
{
	const size_t paused = 2;

	form(FLAGS);
	struct tensorfs *fs = client_connect(nodes[0]);

	assert_int_equal(add_to_each_counter(fs, 1, patience_ms()), COUNTERS);
	for (size_t i = 0; i < LOAD_NODES; i++)
		host_refuse_every_other_call(hosts[paused], hosts[i]->ip);
	node_freeze(nodes[paused]);
	for (size_t i = 0; i < LOAD_NODES; i++)
		if (i != paused)
			await_suspicion(nodes[i], nodes[paused]);
	assert_true(add_to_each_counter(fs, 2, 500) < COUNTERS);
	node_thaw(nodes[paused]);
}

static void cut_one_way(size_t from, size_t to, void (*drop)(const struct host *, const char *))
{
	load_set_apart(nodes[from], true);
	load_set_apart(nodes[to], true);
	drop(hosts[to], hosts[from]->ip);
	await_suspicion(nodes[from], nodes[to]);
	for (size_t i = 0; i < LOAD_NODES; i++)
		load_await_answers(nodes[i]);
	assert_heals();
}

static void packets_between_members_pass_only_one_way(void **state)
{
	form_under_load(FLAGS);
	cut_one_way(1, 2, host_drop_packets_from);
	load_finish();
}

static void calls_between_lead_and_member_pass_only_one_way(void **state)
{
	form_under_load(FLAGS);
	cut_one_way(0, 3, host_drop_calls_from);
	cut_one_way(3, 0, host_drop_calls_from);
	load_finish();
}

static void lead_is_killed_and_then_frozen(void **state)
{
	form_under_load(FLAGS);
	kill_and_restart(hosts[0]);
	freeze_and_thaw(nodes[0]);
	load_finish();
}

static void lead_is_cut_off(void **state)
{
	form_under_load(FLAGS);
	const char *view = sys_status(nodes[0], "view");

	isolate_and_heal(hosts[0]);
	/* A view without some of the members would have split those that heard each other. */
	assert_string_equal(sys_status(nodes[0], "view"), view);
	load_finish();
}

/* No node is ever excused as apart here: with leases, an old version is never read. */
static void etcd_is_lost_and_then_a_node_loses_all(void **state)
{
	hosts_begin();
	struct etcd *etcd = etcd_cluster(1, "--listen-client-urls http://" ETCD_ADDRESS);

	for (size_t i = 0; i < LOAD_NODES; i++) {
		hosts[i] =
			host_with_node(NULL, "--peer-timeout 2 --discovery etcd://" ETCD_ADDRESS);
		nodes[i] = hosts[i]->node;
	}
	assert_eventually(is_whole());
	load_start(nodes);
	etcd_kill(etcd);
	for (size_t i = 0; i < LOAD_NODES; i++)
		assert_becomes(sys_status(nodes[i], "frozen"), "no-lease");
	for (size_t i = 0; i < LOAD_NODES; i++)
		load_await_answers(nodes[i]);
	etcd_restart(etcd);
	assert_heals();
	host_isolate(hosts[1]);
	assert_others_go_on_without(nodes[1]);
	load_await_answers(nodes[1]);
	assert_heals();
	load_finish();
}

/* Returns how many of the keys took it. */
static size_t publish_contested(const struct node *node, const char *text, int timeout_ms)
{
	struct tensorfs_item *items = items_make(CONTESTED_KEYS);
	size_t published = 0;

	for (size_t i = 0; i < CONTESTED_KEYS; i++)
		items[i].tensor = host_bytes(text, strlen(text));
	tensorfs_run(client_connect(node), TENSORFS_OP_PUT, "1", items, CONTESTED_KEYS,
		     OPTIONS(.timeout_ms = timeout_ms));
	for (size_t i = 0; i < CONTESTED_KEYS; i++)
		published += items[i].status == 0;
	return published;
}

static bool some_node_has_event(const char *text)
{
	for (size_t i = 0; i < LOAD_NODES; i++)
		if (sys_has_event(nodes[i], text))
			return true;
	return false;
}

static void later_view_wins_what_both_sides_published(void **state)
{
	form(FLAGS);
	host_isolate(hosts[3]);
	assert_eventually(publish_contested(nodes[3], "earlier", 500) > 0);
	await_suspicion(nodes[0], nodes[3]);
	assert_becomes(sys_status(nodes[1], "view"), sys_status(nodes[0], "view"));
	assert_int_equal(publish_contested(nodes[1], "later", patience_ms()), CONTESTED_KEYS);
	hosts_heal();
	assert_eventually(is_whole());
	for (size_t i = 0; i < LOAD_NODES; i++)
		for (int key = 0; key < CONTESTED_KEYS; key++)
			assert_file_text(at(nodes[i], "1/k%d", key), "later");
	assert_true(some_node_has_event("conflict"));
	must(rmdir(at(nodes[3], "1")));
	for (size_t i = 0; i < LOAD_NODES; i++)
		assert_settles(nodes[i], 0);
}

static void wildcard_listeners_reach_each_other(void **state)
{
	static const char *const listeners[LOAD_NODES] = { "--listen :" HOST_PORT,
							   "--listen :" HOST_PORT,
							   "--listen 0.0.0.0:0", "" };

	hosts_begin();
	for (size_t i = 0; i < LOAD_NODES; i++) {
		const char *join = i ? format("--join %s:" HOST_PORT, hosts[0]->ip) : "";

		hosts[i] = host_create();
		nodes[i] = hosts[i]->node = node_create(NULL, format("%s %s", listeners[i], join));
		host_start_node(hosts[i]);
	}
	assert_eventually(is_whole());
	load_start(nodes);
	load_finish();
}

static void a_node_that_joined_over_loopback_is_reached_from_other_hosts(void **state)
{
	hosts_begin();
	struct host *near = host_create(), *far = host_create();
	struct node *lead = near->node = node_create(NULL, "--listen :" HOST_PORT);

	host_start_node(near);
	struct node *local = near->node = node_create(NULL, "--join 127.0.0.1:" HOST_PORT);

	host_start_node(near);
	far->node = node_create(NULL, format("--join %s:" HOST_PORT, near->ip));
	host_start_node(far);
	publish_pattern(at(local, "1/w"), MIB, 1);
	assert_file_pattern(at(far->node, "1/w"), MIB, 1);
	assert_file_pattern(at(lead, "1/w"), MIB, 1);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(members_are_killed_in_turn),
		cmocka_unit_test(member_is_cut_off),
		cmocka_unit_test(member_comes_back_to_one_node_last),
		cmocka_unit_test(member_is_killed_and_another_frozen_with_two_copies),
		cmocka_unit_test(nothing_is_lost_to_resets_and_pauses),
		cmocka_unit_test(a_paused_node_whose_calls_are_reset_is_not_taken_for_dead),
		cmocka_unit_test(packets_between_members_pass_only_one_way),
		cmocka_unit_test(calls_between_lead_and_member_pass_only_one_way),
		cmocka_unit_test(lead_is_killed_and_then_frozen),
		cmocka_unit_test(lead_is_cut_off),
		cmocka_unit_test(etcd_is_lost_and_then_a_node_loses_all),
		cmocka_unit_test(later_view_wins_what_both_sides_published),
		cmocka_unit_test(wildcard_listeners_reach_each_other),
		cmocka_unit_test(a_node_that_joined_over_loopback_is_reached_from_other_hosts),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

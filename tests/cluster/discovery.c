/* Meeting through a shared folder or an HTTP store. */
#include "tests/harness/harness.h"
#include "tests/harness/http_store.h"

#define HASTY "--peer-timeout 0.8"
#define CROWD 6

static const char *by_folder(void)
{
	return format("--discovery dir:%s --listen 127.0.0.1:0 " HASTY, outside("meeting"));
}

static const char *notice_file(void)
{
	return outside("meeting/default.lead");
}

static const char *by_store(struct http_store *store)
{
	http_store_start(store);
	return format("--discovery %s " HASTY, store->url);
}

static void leave_notice(const char *text)
{
	mkdir(outside("meeting"), 0755);
	write_text(notice_file(), text);
}

static struct cluster posted_pair(void)
{
	struct cluster nodes = { .a = node_alone(by_folder()) };

	nodes.b = node_alone(by_folder());
	assert_eventually(strstr(read_text(notice_file()), node_incarnation(nodes.b)));
	return nodes;
}

/* With two leads, neither half would reach --expect. */
static void assert_crowd_forms(const char *flags)
{
	struct node *nodes[CROWD];
	struct child *daemons[CROWD];

	for (size_t i = 0; i < CROWD; i++) {
		nodes[i] = node_create(NULL, format("%s --expect %d", flags, CROWD));
		daemons[i] = node_command(nodes[i], true);
	}
	for (size_t i = 0; i < CROWD; i++) {
		node_await_start(nodes[i], daemons[i]);
		assert_string_equal(sys_status(nodes[i], "lead"), sys_status(nodes[0], "lead"));
	}
	write_text(at(nodes[0], "1/x"), "met");
	assert_file_text(at(nodes[CROWD - 1], "1/x"), "met");
}

static void crowd_elects_one_lead_in_a_folder(void **state)
{
	assert_crowd_forms(by_folder());
}

static void crowd_elects_one_lead_in_a_store_with_leftovers(void **state)
{
	struct http_store store = { 0 };
	const char *flags = by_store(&store);

	write_text(store.file, format("lead a 00000000000000aa %s\nmember b 00000000000000bb %s\n",
				      loopback_free_address(), loopback_free_address()));
	assert_crowd_forms(flags);
}

static void claim_that_lands_late_does_not_unseat_the_lead(void **state)
{
	struct http_store store = { .stalls_first_put = true };
	const char *flags = by_store(&store);
	struct node *slow = node_create(NULL, flags);
	struct child *daemon = node_command(slow, true);

	http_store_await_stall();
	struct node *lead = node_alone(flags);

	http_store_release();
	node_await_start(slow, daemon);
	assert_string_equal(sys_status(slow, "lead"), lead->name);
}

static void leftovers_that_are_garbage_or_name_a_stranger_are_replaced(void **state)
{
	struct node *stranger = node_lead("");
	const char *leftovers[] = { "lead \xff\n", "lead x 00000000000000aa no-address\n",
				    format("lead x 00000000000000aa %s\n", stranger->address) };

	for (size_t i = 0; i < COUNT_OF(leftovers); i++) {
		leave_notice(leftovers[i]);
		struct node *node = node_alone(format("%s --peer-timeout 0.2", by_folder()));

		assert_string_equal(sys_status(node, "lead"), node->name);
		assert_contains(read_text(notice_file()), node_incarnation(node));
		node_stop(node);
	}
	assert_string_equal(listing(outside("meeting")), "default.lead");
}

static void lead_restarts_at_another_port_without_its_state(void **state)
{
	struct cluster nodes = posted_pair();

	publish_text(at(nodes.b, "1/x"), "kept");
	node_kill(nodes.a);
	nodes.a->state = outside("another.state");
	node_start(nodes.a);
	assert_int_equal(sys_rows(nodes.a, "nodes"), 2);
	assert_file_text(at(nodes.a, "1/x"), "kept");
}

static void newcomer_succeeds_a_lead_that_has_left(void **state)
{
	struct cluster nodes = posted_pair();

	node_stop(nodes.a);
	nodes.c = node_alone(by_folder());
	assert_string_equal(sys_status(nodes.b, "lead"), "c");
	node_start(nodes.a);
	assert_string_equal(sys_status(nodes.a, "lead"), "c");
	assert_int_equal(sys_rows(nodes.a, "nodes"), 3);
}

static void successor_cannot_take_the_name_of_a_member_that_was_not_posted(void **state)
{
	struct cluster nodes = posted_pair();

	nodes.c = node_alone(by_folder());
	const char *notice = format("lead a %s %s\nmember b %s %s\n", node_incarnation(nodes.a),
				    sys_status(nodes.a, "address"), node_incarnation(nodes.b),
				    sys_status(nodes.b, "address"));

	assert_becomes(sys_status(nodes.b, "nodes"), "3");
	node_kill(nodes.a);
	leave_notice(notice);
	assert_contains(node_refusal(node_create(NULL, format("%s --name c", by_folder())), 1),
			"the live node c at");
}

static void silent_lead_is_replaced_only_under_its_own_name(void **state)
{
	struct cluster nodes = posted_pair();
	struct node *c = node_create(NULL, by_folder());

	node_freeze(nodes.a);
	struct child *waiting = node_command(c, true);

	assert_eventually(strstr(child_output(waiting), "start a node with --name a"));
	struct node *successor = node_alone(format("%s --name a", by_folder()));

	node_await_start(c, waiting);
	assert_int_equal(sys_rows(successor, "nodes"), 3);
	node_thaw(nodes.a);
	assert_exit(nodes.a->daemon, 1);
	assert_contains(child_output(nodes.a->daemon), "became the lead while it was unreachable");
	nodes.a->daemon = NULL;
}

static void duplicate_name_is_refused_and_a_restart_is_not(void **state)
{
	struct cluster nodes = posted_pair();

	assert_contains(node_refusal(node_create(NULL, format("%s --name a", by_folder())), 1),
			"the name a is taken");
	assert_contains(node_refusal(node_create(NULL, format("%s --name b", by_folder())), 1),
			"the name b is taken");
	node_kill(nodes.b);
	node_start(nodes.b);
	assert_int_equal(sys_rows(nodes.a, "nodes"), 2);
}

static void another_secret_is_refused_and_another_id_is_another_cluster(void **state)
{
	struct node *a = node_alone(by_folder());
	const char *flags = format("%s --secret-file %s", by_folder(), outside("another.secret"));

	assert_contains(node_refusal(node_create(NULL, flags), 1), "secret");
	assert_contains(read_text(notice_file()), node_incarnation(a));
	assert_int_equal(
		sys_rows(node_alone(format("%s --cluster-id ../other", by_folder())), "nodes"), 1);
	assert_int_equal(entry_count(outside("meeting")), 2);
}

/* Alone, so that nothing is sent to that address. */
static void wildcard_listener_posts_a_real_address(void **state)
{
	struct node *a =
		node_alone(format("--discovery dir:%s --listen :0 " HASTY, outside("meeting")));

	assert_null(strstr(sys_status(a, "address"), "0.0.0.0:"));
	assert_contains(read_text(notice_file()), sys_status(a, "address"));
}

static void cluster_outlives_its_store_and_refills_it(void **state)
{
	struct http_store store = { 0 };
	const char *flags = by_store(&store);
	struct node *a = node_alone(flags);

	must(unlink(store.file));
	assert_eventually(exists(store.file));
	struct node *b = node_alone(flags);

	child_kill(store.server);
	assert_eventually(sys_has_event(a, "the cluster goes on without it"));
	write_text(at(a, "1/x"), "no store");
	assert_file_text(at(b, "1/x"), "no store");
}

static const char *refusal(const char *where, int status)
{
	return node_refusal(node_create(NULL, format("--discovery %s --timeout 1", where)), status);
}

static void unusable_places_are_explained(void **state)
{
	struct http_store store = { .refusal = 403 };

	http_store_start(&store);
	assert_contains(refusal(store.url, 1), "gave HTTP status 403");

	const char *output = refusal(format("http://me:hunter2@%s", loopback_free_address()), 1);

	assert_contains(output, "cannot GET http://me@127.0.0.1:");
	assert_null(strstr(output, "hunter2"));
	assert_contains(refusal("http://127.0.0.1:port/", 1), "malformed URL");
	assert_contains(refusal("dir:/dev/null/meeting", 1), "cannot make the folder");
	assert_contains(refusal("dir:~/meeting", 1), "write $HOME");
	assert_contains(refusal("/shared/meeting", 2), "--discovery takes dir:PATH");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(crowd_elects_one_lead_in_a_folder),
		cmocka_unit_test(crowd_elects_one_lead_in_a_store_with_leftovers),
		cmocka_unit_test(claim_that_lands_late_does_not_unseat_the_lead),
		cmocka_unit_test(leftovers_that_are_garbage_or_name_a_stranger_are_replaced),
		cmocka_unit_test(lead_restarts_at_another_port_without_its_state),
		cmocka_unit_test(newcomer_succeeds_a_lead_that_has_left),
		cmocka_unit_test(successor_cannot_take_the_name_of_a_member_that_was_not_posted),
		cmocka_unit_test(silent_lead_is_replaced_only_under_its_own_name),
		cmocka_unit_test(duplicate_name_is_refused_and_a_restart_is_not),
		cmocka_unit_test(another_secret_is_refused_and_another_id_is_another_cluster),
		cmocka_unit_test(wildcard_listener_posts_a_real_address),
		cmocka_unit_test(cluster_outlives_its_store_and_refills_it),
		cmocka_unit_test(unusable_places_are_explained),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

/* Clusters whose views etcd numbers: forming, and the failures of nodes and of etcd. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/harness/etcd.h"
#include "tests/harness/harness.h"

/* So many that every node is all but sure to be the home of one. */
#define KEYS 40

#define VIEW_KEY etcd_base64("/tensorfs/default/view")

static const char *flags_for(const struct etcd *etcd, const char *more)
{
	return format("--discovery etcd://%s --peer-timeout 2 %s", etcd->address, more);
}

static struct node *member(const struct etcd *etcd)
{
	return node_alone(flags_for(etcd, ""));
}

static bool agree(const struct node *one, const struct node *other)
{
	return same_text(sys_peer_state(one, other), "up") &&
	       same_text(sys_peer_state(other, one), "up") &&
	       same_text(sys_status(one, "view"), sys_status(other, "view"));
}

static const char *stored_view(const struct etcd *etcd, const char *field)
{
	return etcd_field(etcd_call(etcd, "kv/range", "{\"key\":\"%s\"}", VIEW_KEY), field);
}

static bool has_no_lease(const struct etcd *etcd, const char *incarnation)
{
	const char *key = etcd_base64(format("/tensorfs/default/alive/%s", incarnation));

	return !*etcd_field(etcd_call(etcd, "kv/range", "{\"key\":\"%s\"}", key), "lease");
}

/* The end of a lease is the only change that the cases which wait for this have made. */
static void await_view_after(const struct node *node, const char *view)
{
	assert_eventually(!same_text(sys_status(node, "view"), view));
}

static void publish_keys(const struct node *node, const char *text)
{
	for (int i = 0; i < KEYS; i++)
		publish_text(at(node, "1/k%d", i), text);
}

static void assert_keys(const struct node *node, const char *text)
{
	for (int i = 0; i < KEYS; i++)
		assert_file_text(at(node, "1/k%d", i), text);
}

static void assert_exchange(const struct node *from, const struct node *to, const char *text)
{
	assert_eventually(agree(from, to));
	publish_keys(from, text);
	assert_keys(to, text);
}

static void nodes_that_start_together_share_the_revision_as_their_view(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *nodes[5];
	struct child *daemons[COUNT_OF(nodes)];

	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		nodes[i] = node_create(NULL, flags_for(etcd, "--expect 5"));
		daemons[i] = node_command(nodes[i], true);
	}
	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		node_await_start(nodes[i], daemons[i]);
		assert_int_equal(sys_rows(nodes[i], "nodes"), COUNT_OF(nodes));
	}
	assert_exchange(nodes[0], nodes[4], "together");
	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		assert_becomes(sys_status(nodes[i], "view"), stored_view(etcd, "mod_revision"));
		assert_true(sys_metric(nodes[i], "tensorfs_homed_keys") < KEYS);
	}

	const char *incarnation = node_incarnation(nodes[1]);

	node_stop(nodes[1]);
	assert_true(has_no_lease(etcd, incarnation));
	assert_eventually(sys_rows(nodes[0], "nodes") == COUNT_OF(nodes) - 1);
}

static void prefixes_and_ids_keep_clusters_apart(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd);
	struct node *b = node_alone(flags_for(etcd, "--cluster-id default/alive"));
	struct node *c = node_create(
		NULL, format("--discovery etcd://%s/other/ --expect 2 --timeout 1", etcd->address));

	assert_contains(node_refusal(c, 1), "only 1 of 2");
	assert_int_equal(sys_rows(a, "nodes"), 1);
	assert_int_equal(sys_rows(b, "nodes"), 1);
}

static void waiters_outlive_a_killed_home(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *b = member(etcd);
	struct child *readers[KEYS / 2];

	for (size_t i = 0; i < COUNT_OF(readers); i++)
		readers[i] = waiter_start(a, format("1/k%zu", i));

	const char *view = sys_status(a, "view");

	node_kill(b);
	await_view_after(a, view);
	publish_keys(a, "after");
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		assert_string_equal(reader_text(readers[i]), "after");
	assert_string_equal(sys_cell(a, "nodes", "NAME", "b", "STATE"), "unreachable");

	node_start(b);
	assert_exchange(b, a, "restarted");
	node_kill(b);
	node_start(b);
	assert_exchange(b, a, "restarted at once");
	assert_int_equal(sys_rows(a, "nodes"), 2);
}

static void frozen_node_answers_nothing_stale_and_keeps_its_tensors(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *b = member(etcd);
	const char *incarnation = node_incarnation(b);
	struct child *readers[KEYS];

	publish_text(at(b, "1/own"), "kept");
	assert_exchange(a, b, "old");

	const char *view = sys_status(a, "view");

	node_freeze(b);
	await_view_after(a, view);
	publish_keys(a, "new");

	/* With etcd and its peer frozen too, only its own clock can tell it that it is out. */
	child_signal(etcd->server, SIGSTOP);
	node_freeze(a);
	for (int i = 0; i < KEYS; i++)
		readers[i] = reader_start(at(b, "1/k%d", i));
	node_thaw(b);
	assert_eventually(sys_has_event(b, "stops acting as a home"));
	node_thaw(a);
	child_signal(etcd->server, SIGCONT);
	for (int i = 0; i < KEYS; i++)
		assert_string_equal(reader_text(readers[i]), "new");
	assert_eventually(agree(a, b));
	assert_string_equal(node_incarnation(b), incarnation);
	assert_file_text(at(a, "1/own"), "kept");
}

static void frozen_node_that_was_replaced_or_forgotten_stops(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *ended[] = { member(etcd), member(etcd) };

	node_freeze(ended[0]);
	node_freeze(ended[1]);

	struct node *heir = node_alone(flags_for(etcd, "--name b"));

	assert_eventually(!child_wait(child_tensorfs("nodes '%s' --forget c", a->mount)));
	assert_eventually(sys_rows(heir, "nodes") == 2);
	heir->name = "b";
	for (size_t i = 0; i < COUNT_OF(ended); i++) {
		node_thaw(ended[i]);
		assert_exit(ended[i]->daemon, 1);
		assert_contains(child_output(ended[i]->daemon), "while it was away");
		ended[i]->daemon = NULL;
	}
	assert_exchange(heir, a, "heir");
}

static void live_name_live_task_and_another_secret_are_refused(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = node_alone(flags_for(etcd, "--task worker:0"));
	const char *view = sys_status(a, "view");
	const char *const cases[][2] = {
		{ "--name a", "the name a is taken" },
		{ "--task worker:0", "give this one its own --task" },
		{ format("--secret-file %s", outside("other")), "another secret" },
	};
	struct child *commands[COUNT_OF(cases)];

	for (size_t i = 0; i < COUNT_OF(cases); i++)
		commands[i] = node_command(node_create(NULL, flags_for(etcd, cases[i][0])), false);
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		assert_exit(commands[i], 1);
		assert_contains(child_output(commands[i]), cases[i][1]);
	}
	assert_string_equal(sys_status(a, "view"), view);
}

static void silent_run_is_set_aside_but_can_wake(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *b = member(etcd);
	struct node *other = node_alone(flags_for(etcd, "--cluster-id other"));
	const char *first = node_incarnation(a), *second = node_incarnation(b);

	publish_text(at(b, "1/own"), "kept");
	node_kill(other);
	node_freeze(a);
	node_freeze(b);
	assert_eventually(has_no_lease(etcd, first) && has_no_lease(etcd, second));

	struct node *c = member(etcd);

	node_alone(flags_for(etcd, format("--cluster-id other --secret-file %s", outside("new"))));
	assert_int_equal(sys_rows(c, "nodes"), 1);
	node_thaw(a);
	assert_eventually(agree(a, c));
	node_thaw(b);
	assert_eventually(agree(b, c) && agree(a, b));
	assert_file_text(at(a, "1/own"), "kept");
}

static void homes_wait_while_etcd_is_gone_and_carry_on_after(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *b = member(etcd);
	struct node *late = node_create(NULL, flags_for(etcd, ""));

	assert_exchange(a, b, "before");
	etcd_kill(etcd);

	struct child *daemon = node_command(late, true);

	assert_eventually(sys_has_event(a, "stops acting as a home") &&
			  sys_has_event(b, "stops acting as a home"));

	struct child *reader = reader_start(at(b, "1/k0"));

	etcd_restart(etcd);
	assert_string_equal(reader_text(reader), "before");
	node_await_start(late, daemon);
	assert_eventually(agree(a, late) && agree(b, late));
	assert_keys(late, "before");
}

static void node_catches_up_past_a_compaction(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd);
	struct node *b =
		node_alone(format("--discovery etcd://%s --peer-timeout 30", etcd->address));

	node_freeze(b);
	etcd_kill(etcd);
	etcd_restart(etcd);
	node_stop(a);

	const char *view = stored_view(etcd, "mod_revision");
	const char *put = etcd_call(etcd, "kv/put", "{\"key\":\"%s\"}",
				    etcd_base64("/tensorfs/default/alive/stray"));

	etcd_call(etcd, "kv/compaction", "{\"revision\":%s}", etcd_field(put, "revision"));
	node_thaw(b);
	assert_becomes(sys_status(b, "view"), view);
	assert_int_equal(sys_rows(b, "nodes"), 1);
}

static void put_view(const struct etcd *etcd, const char *value)
{
	etcd_call(etcd, "kv/put", "{\"key\":\"%s\",\"value\":\"%s\"}", VIEW_KEY, value);
}

static void members_put_back_a_view_that_is_damaged_or_lost(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd);
	const char *without_b = stored_view(etcd, "value");
	struct node *b = member(etcd);
	const char *const values[] = { without_b, etcd_base64("nonsense"), "" };

	assert_exchange(a, b, "kept");
	for (size_t i = 0; i <= COUNT_OF(values); i++) {
		const char *view = sys_status(a, "view");

		if (i < COUNT_OF(values)) {
			put_view(etcd, values[i]);
		} else {
			etcd_kill(etcd);
			etcd->data = outside("empty");
			etcd_restart(etcd);
		}
		await_view_after(a, view);
		assert_eventually(agree(a, b));
		assert_true(strtoull(sys_status(a, "view"), NULL, 10) > strtoull(view, NULL, 10));
		assert_keys(b, "kept");
	}
	assert_exchange(member(etcd), b, "joined");
}

static void nodes_fail_over_and_one_that_is_cut_off_is_fenced(void **state)
{
	struct etcd *etcd = etcd_cluster(3, "");
	const char *flags =
		format("--discovery etcd://%s,%s,%s,%s --peer-timeout 2", loopback_free_address(),
		       etcd[0].address, etcd[1].address, etcd[2].address);
	struct node *a = node_alone(flags), *b = node_alone(flags), *cut_off = member(&etcd[0]);

	assert_exchange(a, cut_off, "old");

	const char *view = sys_status(a, "view");

	child_signal(etcd[0].server, SIGSTOP);
	await_view_after(a, view);
	assert_eventually(sys_has_event(cut_off, "stops acting as a home"));
	assert_exchange(a, b, "new");
	child_signal(etcd[0].server, SIGCONT);
	assert_keys(cut_off, "new");

	etcd_kill(&etcd[1]);
	assert_exchange(node_alone(flags), cut_off, "with two of three");
}

static void assert_refused(const struct etcd *etcd, const char *flags, const char *words)
{
	assert_contains(node_refusal(node_create(NULL, flags_for(etcd, flags)), 1), words);
}

static const char *tls_flags(const char *ca, const char *client)
{
	const char *flags = format("--etcd-ca %s.pem", outside(ca));

	return client ? format("%s --etcd-cert %s.pem --etcd-key %s.key", flags, outside(client),
			       outside(client))
		      : flags;
}

static void tls_checks_both_ends(void **state)
{
	make_certificate("ca", NULL);
	make_certificate("server", "ca");
	make_certificate("client", "ca");
	make_certificate("other", NULL);

	struct etcd *etcd = etcd_cluster(
		1, format("--cert-file %s --key-file %s --trusted-ca-file %s --client-cert-auth",
			  outside("server.pem"), outside("server.key"), outside("ca.pem")));
	const char *flags = flags_for(etcd, tls_flags("ca", "client"));
	struct node *a = node_alone(flags);

	assert_exchange(a, node_alone(flags), "secure");
	assert_refused(etcd, tls_flags("other", "client"), "check --etcd-ca");
	assert_refused(etcd, tls_flags("ca", "other"), "check --etcd-cert");
	assert_refused(etcd, tls_flags("ca", NULL), "check --etcd-cert");
	assert_refused(etcd, tls_flags("absent", NULL), "cannot read --etcd-ca");
	assert_refused(etcd, "--timeout 1", "give --etcd-ca");
}

static void add_user(const struct etcd *etcd, const char *name)
{
	etcd_call(etcd, "auth/user/add", "{\"name\":\"%s\",\"password\":\"sesame\"}", name);
	etcd_call(etcd, "auth/role/add", "{\"name\":\"%s\"}", name);
	etcd_call(etcd, "auth/user/grant", "{\"user\":\"%s\",\"role\":\"%s\"}", name, name);
}

static const char *user_flags(const char *name, const char *password)
{
	const char *file = outside(format("%s.password", password));

	write_text(file, format("%s\n", password));
	return format("--etcd-user %s --etcd-password-file %s", name, file);
}

static void credentials_are_checked_and_tokens_renewed(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "--bcrypt-cost 4");
	const char *flags = flags_for(etcd, user_flags("nodes", "sesame"));
	struct node *a = node_alone(flags); /* before etcd asks for any */

	add_user(etcd, "root");
	add_user(etcd, "nodes");
	add_user(etcd, "guest");
	etcd_call(
		etcd, "auth/role/grant",
		"{\"name\":\"nodes\",\"perm\":{\"permType\":2,\"key\":\"%s\",\"range_end\":\"%s\"}}",
		etcd_base64("/tensorfs/"), etcd_base64("/tensorfs0"));
	etcd_call(etcd, "auth/enable", "{}");
	assert_exchange(a, node_alone(flags), "let in");
	assert_refused(etcd, "", "give --etcd-user");
	assert_refused(etcd, user_flags("nodes", "wrong"), "check --etcd-user");
	assert_refused(etcd, user_flags("guest", "sesame"), "read and write the prefix");
	assert_refused(etcd, user_flags("nodes", ""), "must be the password");

	/* The kind of token changes, so none that was given out is any good. */
	make_certificate("jwt", NULL);
	etcd_kill(etcd);
	etcd->flags = format("--auth-token jwt,priv-key=%s,sign-method=HS256", outside("jwt.key"));
	etcd_restart(etcd);
	assert_exchange(node_alone(flags), a, "let in again");
}

static void bad_options_get_a_sentence(void **state)
{
	static const char *const cases[][2] = {
		{ "--discovery etcd://127.0.0.1", "is not HOST:PORT" },
		{ "--discovery etcd://127.0.0.1:1,", "is not HOST:PORT" },
		{ "--discovery etcd://127.0.0.1:65536", "is not HOST:PORT" },
		{ "--discovery 'etcd://[::1:1'", "is not HOST:PORT" },
		{ "--discovery 'etcd://127.0.0.1:1/a b'", "the prefix" },
		{ "--discovery etcd://me:word@127.0.0.1:1", "--etcd-password-file" },
		{ "--discovery etcd://127.0.0.1:1 --etcd-user me", "give both" },
		{ "--discovery etcd://127.0.0.1:1 --etcd-cert c", "give both" },
		{ "--discovery etcd://127.0.0.1:1 --etcd-cert c --etcd-key k", "needs --etcd-ca" },
		{ "--etcd-ca ca", "need --discovery" },
	};
	const char *nowhere = loopback_free_address();
	struct node *node = node_create(NULL, "");

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		node->flags = cases[i][0];
		assert_contains(node_refusal(node, 2), cases[i][1]);
	}
	node->flags = format("--discovery etcd://%s --timeout 1", nowhere);
	assert_contains(node_refusal(node, 1), format("etcd at %s", nowhere));
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(nodes_that_start_together_share_the_revision_as_their_view),
		cmocka_unit_test(prefixes_and_ids_keep_clusters_apart),
		cmocka_unit_test(waiters_outlive_a_killed_home),
		cmocka_unit_test(frozen_node_answers_nothing_stale_and_keeps_its_tensors),
		cmocka_unit_test(frozen_node_that_was_replaced_or_forgotten_stops),
		cmocka_unit_test(live_name_live_task_and_another_secret_are_refused),
		cmocka_unit_test(silent_run_is_set_aside_but_can_wake),
		cmocka_unit_test(homes_wait_while_etcd_is_gone_and_carry_on_after),
		cmocka_unit_test(node_catches_up_past_a_compaction),
		cmocka_unit_test(members_put_back_a_view_that_is_damaged_or_lost),
		cmocka_unit_test(nodes_fail_over_and_one_that_is_cut_off_is_fenced),
		cmocka_unit_test(tls_checks_both_ends),
		cmocka_unit_test(credentials_are_checked_and_tokens_renewed),
		cmocka_unit_test(bad_options_get_a_sentence),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

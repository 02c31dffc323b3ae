/* Losing nothing: kept copies, the hand-over before leaving, and the removal of old steps. */
#include "tests/harness/harness.h"

static size_t holder_count(const char *path)
{
	const char *names = attribute(path, "holders");
	size_t count = !!*names;

	for (; *names; names++)
		count += *names == ',';
	return count;
}

/* Runs `tensorfs umount`, which must end with this status, and gives what it printed. */
static const char *unmount(struct node *node, const char *flags, int status)
{
	struct child *command = child_tensorfs("umount %s %s", node->mount, flags);

	assert_exit(command, status);
	if (!status)
		node_await_stop(node);
	return child_output(command);
}

static void publish_returns_only_with_its_copies(void **state)
{
	struct cluster nodes = cluster_trio("--copies 3");

	assert_ok(put_pattern(client_connect(nodes.b), "1", "w", 8 * MIB, 1));
	assert_int_equal(sys_metric(nodes.a, POOL_USED), 8 * MIB);
	assert_int_equal(sys_metric(nodes.c, POOL_USED), 8 * MIB);
	node_kill(nodes.b);
	assert_file_pattern(at(nodes.a, "1/w"), 8 * MIB, 1);
}

static void a_step_sets_its_own_number_of_copies(void **state)
{
	struct cluster nodes = cluster_trio("");
	struct tensorfs *fs = client_connect(nodes.a);

	must(set_attribute(at(nodes.b, "1"), "copies", "2"));
	assert_string_equal(attribute(at(nodes.c, "1"), "copies"), "2");
	assert_errno(set_attribute(at(nodes.b, "1"), "copies", "0"), EINVAL);
	assert_ok(put_text(fs, "1", "kept", "x"));
	assert_ok(put_text(fs, "2", "single", "x"));
	assert_int_equal(holder_count(at(nodes.a, "1/kept")), 2);
	assert_int_equal(holder_count(at(nodes.a, "2/single")), 1);
}

static void fsync_of_a_published_file_waits_for_its_copies(void **state)
{
	struct cluster nodes = cluster_pair("--copies 2");

	write_pattern(at(nodes.a, "1/w"), 32 * MIB, 1);
	int fd = open_to_read(at(nodes.a, "1/w"));

	must(fsync(fd));
	assert_int_equal(holder_count(at(nodes.a, "1/w")), 2);
	close(fd);
}

static void publish_waits_for_a_node_to_join(void **state)
{
	struct node *a = node_lead("--copies 2");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_item item = { .key = "w", .tensor = host_bytes("abc", 3) };
	struct tensorfs_request *request;

	assert_ok(tensorfs_start(fs, TENSORFS_OP_PUT, "1", &item, 1, NULL, &request));
	assert_file_text(at(a, "1/w"), "abc");
	assert_false(readable(tensorfs_request_fd(request), 0));
	struct node *b = node_join(a, "");

	assert_ok(tensorfs_wait(request));
	tensorfs_request_free(request);
	assert_int_equal(sys_metric(b, "tensorfs_copies"), 1);
}

static void too_few_copies_is_an_error_that_leaves_it_published(void **state)
{
	struct node *a = node_lead("--copies 2");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_tensor tensor = alloc_bytes(fs, MIB, TENSORFS_HOST);

	assert_status(tensorfs_publish(fs, "1", "w", OPTIONS(.timeout_ms = 300), &tensor),
		      -ETIMEDOUT);
	assert_contains(tensorfs_error(), "it is published");
	assert_int_equal(tensor.handle, 0);
	assert_true(exists(at(a, "1/w")));

	node_join(a, "--host-memory 2M");
	assert_status(put_pattern(fs, "1", "large", 4 * MIB, 1), -ENOSPC);
	assert_contains(tensorfs_error(), "room for a copy");
}

static void lost_copies_are_made_again(void **state)
{
	struct cluster nodes = cluster_trio("--copies 2");
	struct node *d = node_join(nodes.a, "");
	struct tensorfs *fs = client_connect(nodes.b);

	for (unsigned i = 0; i < 8; i++)
		assert_ok(put_pattern(fs, "1", format("k%u", i), MIB, i));
	node_kill(nodes.b);
	assert_becomes(sys_peer_state(nodes.a, nodes.b), "unreachable");
	for (unsigned i = 0; i < 8; i++)
		assert_eventually(holder_count(at(nodes.a, "1/k%u", i)) >= 2);
	node_kill(nodes.c);
	for (unsigned i = 0; i < 8; i++)
		assert_file_pattern(at(d, "1/k%u", i), MIB, i);
}

static void a_copy_too_many_becomes_spare_again(void **state)
{
	struct node *a = node_lead(QUICK_SUSPICION " --host-memory 2M");
	struct node *owner = node_join(a, QUICK_SUSPICION);

	publish_pattern(at(owner, "1/w"), 2 * MIB, 1);
	assert_file_pattern(at(a, "1/w"), 2 * MIB, 1);
	node_freeze(owner);
	assert_becomes(sys_peer_state(a, owner), "unreachable");
	assert_status(try_alloc(client_connect(a), MIB, NULL), -ENOSPC);
	node_thaw(owner);
	struct tensorfs *fs = client_connect(a);

	assert_eventually(try_alloc(fs, MIB, NULL) == 0);
}

static void kept_copies_stay_and_spare_ones_go_least_recently_used_first(void **state)
{
	struct cluster nodes = { .a = node_lead("") };
	struct tensorfs *fs = client_connect(nodes.a);

	nodes.b = node_join(nodes.a, "--host-memory 3M");
	must(set_attribute(at(nodes.a, "1"), "copies", "2"));
	assert_ok(put_pattern(fs, "1", "kept", MIB, 1));
	for (const char *key = "xyz"; *key; key++)
		assert_ok(put_pattern(fs, "2", format("%c", *key), MIB, 2));
	fs = client_connect(nodes.b);
	for (const char *key = "xyxz"; *key; key++)
		assert_key_pattern(fs, "2", format("%c", *key), MIB, 2);
	assert_string_equal(attribute(at(nodes.b, "1/kept"), "transport"), "tcp");
	assert_string_equal(attribute(at(nodes.b, "2/x"), "transport"), "tcp");
	assert_string_equal(attribute(at(nodes.b, "2/y"), "transport"), "none");
}

static void umount_hands_over_and_the_last_node_says_what_it_drops(void **state)
{
	struct cluster nodes = cluster_trio("");
	struct tensorfs *fs = client_connect(nodes.c);

	assert_ok(put_pattern(fs, "1", "w", 8 * MIB, 1));
	for (int i = 0; i < 600; i++)
		assert_ok(put_text(fs, "named", format("k%d", i), "small"));
	assert_contains(unmount(nodes.c, "", 0), "left 601 keys");
	unmount(nodes.b, "", 0);
	assert_file_pattern(at(nodes.a, "1/w"), 8 * MIB, 1);
	assert_int_equal(entry_count(at(nodes.a, "named")), 600);
	assert_contains(unmount(nodes.a, "", 0), "dropped 601 keys");
}

static void the_lead_hands_over_too(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_pattern(at(nodes.a, "1/w"), MIB, 1);
	unmount(nodes.a, "", 0);
	assert_file_pattern(at(nodes.b, "1/w"), MIB, 1);
	assert_contains(unmount(nodes.b, "", 0), "was the last");
}

static int replace_until_refused(void *node)
{
	struct tensorfs *fs = client_connect(node);

	while (!put_text(fs, "1", "w", "again"))
		usleep(200);
	return 0;
}

static void umount_during_a_replace_leaves_a_value(void **state)
{
	struct cluster nodes = cluster_pair("");

	for (int round = 0; round < 8; round++) {
		struct child *writer = child_fork(replace_until_refused, nodes.a);

		assert_file_text(at(nodes.b, "1/w"), "again");
		unmount(nodes.a, "", 0);
		assert_exit(writer, 0);
		close(must(open(at(nodes.b, "1/w"), O_RDONLY | O_NONBLOCK)));
		must(unlink(at(nodes.b, "1/w")));
		node_start(nodes.a);
	}
}

static void leaving_without_a_lead_says_so_and_loses_nothing(void **state)
{
	struct cluster nodes = cluster_trio(QUICK_SUSPICION);
	struct node *d = node_join(nodes.a, QUICK_SUSPICION);
	struct tensorfs *fs = client_connect(nodes.b);
	struct child *lead = nodes.a->daemon;

	for (int i = 0; i < 100; i++)
		assert_ok(put_text(fs, "1", format("k%d", i), "small"));
	node_stop(nodes.a);
	assert_contains(child_output(lead), "without this lead");
	assert_becomes(sys_status(nodes.b, "frozen"), "no-lead");
	assert_becomes(sys_status(nodes.c, "frozen"), "no-lead");
	assert_contains(unmount(nodes.b, "", 0), "until the lead is mounted again");

	/* It keeps some of those keys now, and their home has gone. */
	assert_contains(unmount(nodes.c, "", 1), "until the lead is mounted again");
	node_start(nodes.a);
	assert_becomes(sys_status(nodes.c, "frozen"), "no");
	assert_null(strstr(unmount(nodes.c, "", 0), "EHOSTDOWN"));
	for (int i = 0; i < 100; i++)
		assert_file_text(at(d, "1/k%d", i), "small");
}

static void umount_refuses_to_lose_a_tensor_unless_forced(void **state)
{
	struct node *a = node_lead("--host-memory 2M");
	struct node *b = node_join(a, "");

	publish_pattern(at(b, "1/precious"), 4 * MIB, 1);
	const char *refusal = unmount(b, "", 1);

	assert_contains(refusal, "1/precious");
	assert_contains(refusal, "room");
	assert_contains(refusal, "--force");
	assert_file_pattern(at(b, "1/precious"), 4 * MIB, 1);
	assert_contains(unmount(b, "--force", 0), "dropped 1 key");
	assert_errno(open(at(a, "1/precious"), O_RDONLY | O_NONBLOCK), ENOENT);
}

static void a_node_whose_umount_was_refused_counts_as_a_keeper_again(void **state)
{
	struct node *a = node_lead("");
	struct node *b = node_join(a, "--host-memory 2M");

	publish_pattern(at(a, "1/large"), 4 * MIB, 1);
	publish_text(at(a, "1/small"), "small");
	unmount(a, "", 1);
	unmount(b, "", 0);
	assert_file_text(at(a, "1/small"), "small");
}

static void a_copy_that_had_no_room_is_made_once_there_is(void **state)
{
	struct node *a = node_lead(QUICK_SUSPICION " --copies 2");
	struct node *b = node_join(a, QUICK_SUSPICION " --host-memory 2M");
	struct tensorfs *fs = client_connect(b);
	struct tensorfs_tensor filler = alloc_bytes(fs, 2 * MIB, TENSORFS_HOST);

	assert_status(put_pattern(client_connect(a), "1", "w", MIB, 1), -ENOSPC);
	release(fs, &filler);
	assert_eventually(holder_count(at(a, "1/w")) == 2);
}

static void umount_refuses_while_the_only_peer_is_silent_but_not_once_it_is_dead(void **state)
{
	struct cluster nodes = cluster_pair(QUICK_SUSPICION);

	publish_text(at(nodes.a, "1/x"), "x");
	node_freeze(nodes.b);
	assert_contains(unmount(nodes.a, "", 1), "1/x");
	node_kill(nodes.b);
	assert_eventually(child_wait(child_tensorfs("umount %s", nodes.a->mount)) == 0);
	node_await_stop(nodes.a);
}

static void umount_refuses_to_lose_a_queued_edge_value(void **state)
{
	struct node *a = node_lead("--task worker:0");
	struct node *b = node_join(a, "--task worker:1");
	const char *edge = edge_key(0, "CPU:0", "*", 1, "CPU:0", "x");

	assert_ok(put_text(client_connect(a), "1", edge, "queued"));
	assert_contains(unmount(a, "", 1), "edge key");
	assert_string_equal(recv_text(client_connect(b), "1", edge), "queued");
	unmount(a, "", 0);
}

static void sigterm_hands_over(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_pattern(at(nodes.b, "1/w"), 8 * MIB, 1);
	node_stop(nodes.b);
	assert_file_pattern(at(nodes.a, "1/w"), 8 * MIB, 1);
}

static void sigterm_gives_up_at_its_time_limit(void **state)
{
	struct node *a = node_lead("--peer-timeout 600");
	struct node *b = node_join(a, "--peer-timeout 600 --handover-timeout 0.3");
	struct child *daemon = b->daemon;

	publish_pattern(at(b, "1/w"), MIB, 1);
	node_freeze(a);
	node_stop(b);
	assert_contains(child_output(daemon), "dropped 1 key");
	node_thaw(a);
}

static void old_steps_are_removed_once_idle(void **state)
{
	struct cluster nodes = { .a = node_lead("--keep-steps 2") };

	nodes.b = node_join(nodes.a, "");
	struct tensorfs *fs = client_connect(nodes.b);
	struct pending *waiter = pending_start(fs, TENSORFS_OP_VIEW, "2", "late", NULL);
	struct pending *ahead = pending_start(fs, TENSORFS_OP_VIEW, "99", "w", NULL);
	struct child *writer = writer_start(at(nodes.b, "4/open"), MIB, 1);

	assert_ok(put_text(fs, "3", "w", "pinned"));
	struct tensorfs_tensor pinned = view_on(fs, "3", "w", TENSORFS_HOST);

	assert_ok(put_text(fs, "named", "w", "x"));
	for (int step = 1; step <= 10; step++)
		assert_ok(put_text(client_connect(nodes.a), format("%d", step), "x", "x"));
	assert_becomes(listing(at(nodes.a, ".")), ".sys 10 2 3 4 9 99 named");

	release(fs, &pinned);
	child_kill(writer);
	assert_ok(put_text(fs, "2", "late", "came"));
	assert_string_equal(pending_text(waiter), "came");
	tensorfs_cancel(ahead->request);
	assert_int_equal(pending_finish(ahead), -ECANCELED);
	assert_becomes(listing(at(nodes.a, ".")), ".sys 10 9 named");
}

static void idle_lead_removes_old_steps_too(void **state)
{
	struct node *lead = node_lead("--keep-steps 2");
	struct tensorfs *fs = client_connect(node_join(lead, ""));

	for (int step = 1; step <= 3000; step++)
		assert_ok(put_text(fs, format("%d", step), "x", "x"));
	assert_becomes(listing(at(lead, ".")), ".sys 2999 3000");
}

static void silent_member_holds_up_the_removal_and_is_named(void **state)
{
	struct node *lead = node_lead("--keep-steps 1 --peer-timeout 1");
	struct tensorfs *fs = client_connect(node_join(lead, ""));
	struct node *silent = node_join(lead, "");

	node_freeze(silent);
	assert_eventually(sys_has_event(lead, "stopped answering"));
	for (int step = 1; step <= 2; step++)
		assert_ok(put_text(fs, format("%d", step), "x", "x"));
	assert_eventually(sys_has_event(lead, format("while node %s is silent", silent->name)));
	assert_string_equal(view_text(fs, "1", "x"), "x");
	node_thaw(silent);
	assert_becomes(listing(at(lead, ".")), ".sys 2");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(publish_returns_only_with_its_copies),
		cmocka_unit_test(a_step_sets_its_own_number_of_copies),
		cmocka_unit_test(fsync_of_a_published_file_waits_for_its_copies),
		cmocka_unit_test(publish_waits_for_a_node_to_join),
		cmocka_unit_test(too_few_copies_is_an_error_that_leaves_it_published),
		cmocka_unit_test(lost_copies_are_made_again),
		cmocka_unit_test(a_copy_too_many_becomes_spare_again),
		cmocka_unit_test(kept_copies_stay_and_spare_ones_go_least_recently_used_first),
		cmocka_unit_test(umount_hands_over_and_the_last_node_says_what_it_drops),
		cmocka_unit_test(the_lead_hands_over_too),
		cmocka_unit_test(umount_during_a_replace_leaves_a_value),
		cmocka_unit_test(leaving_without_a_lead_says_so_and_loses_nothing),
		cmocka_unit_test(umount_refuses_to_lose_a_tensor_unless_forced),
		cmocka_unit_test(a_node_whose_umount_was_refused_counts_as_a_keeper_again),
		cmocka_unit_test(a_copy_that_had_no_room_is_made_once_there_is),
		cmocka_unit_test(
			umount_refuses_while_the_only_peer_is_silent_but_not_once_it_is_dead),
		cmocka_unit_test(umount_refuses_to_lose_a_queued_edge_value),
		cmocka_unit_test(sigterm_hands_over),
		cmocka_unit_test(sigterm_gives_up_at_its_time_limit),
		cmocka_unit_test(old_steps_are_removed_once_idle),
		cmocka_unit_test(idle_lead_removes_old_steps_too),
		cmocka_unit_test(silent_member_holds_up_the_removal_and_is_named),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

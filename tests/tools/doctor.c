/* tensorfs doctor */
#include "tests/fixtures/observing.h"
#include "tests/harness/user.h"

/* `prefix` is shell that comes before the command. The driver is the double, if there is one. */
static json_t *findings_of(const char *prefix, const char *mount, int status)
{
	const char *doubles = getenv("TENSORFS_TEST_DOUBLES");

	return parse_json(output_of(
		child_shell("export LD_LIBRARY_PATH='%s'; %s \"$TENSORFS_BIN\" doctor %s --json",
			    doubles ? doubles : "", prefix, mount),
		status));
}

static void assert_finding(const json_t *findings, const char *check, const char *verdict,
			   const char *part, const char *mend)
{
	const json_t *finding;
	size_t i;

	json_array_foreach (findings, i, finding)
		if (same_text(text_in(finding, "check"), check) &&
		    same_text(text_in(finding, "verdict"), verdict) &&
		    strstr(text_in(finding, "finding"), part) &&
		    strstr(text_in(finding, "mend"), mend))
			return;
	fail_because("%s has no %s '%s' with the mend '%s' in %s", check, verdict, part, mend,
		     json_dumps(findings, JSON_INDENT(1)));
}

static void assert_complete(const json_t *findings)
{
	static const char *const checks[] = { "fuse",	 "mount",	"proc",	     "cuda",
					      "nccl",	 "rdma",	"gpudirect", "memory",
					      "memlock", "descriptors", "pools",     "spill",
					      "quotas",	 "peers" };
	const json_t *finding;
	size_t i;

	for (i = 0; i < COUNT_OF(checks); i++)
		assert_non_null(find_in(findings, "check", checks[i]));
	json_array_foreach (findings, i, finding)
		assert_int_equal(!*text_in(finding, "mend"),
				 same_text(text_in(finding, "verdict"), "ok"));
}

static void every_check_is_listed_and_a_dead_peer_fails(void **state)
{
	struct cluster nodes = cluster_trio("");
	json_t *findings = findings_of("", nodes.a->mount, 0);

	assert_complete(findings);
	assert_finding(findings, "fuse", "ok", "/dev/fuse", "");
	assert_finding(findings, "peers", "ok", format("c at %s answers", nodes.c->address), "");
	node_kill(nodes.c);
	assert_becomes(sys_peer_state(nodes.a, nodes.c), "unreachable");
	findings = findings_of("", nodes.a->mount, 1);
	assert_finding(findings, "peers", "ok", "b at", "");
	assert_finding(findings, "peers", "failure", "is unreachable", "--forget c");
}

static void a_missing_lead_and_a_dead_mount_have_their_mends(void **state)
{
	struct cluster nodes = cluster_pair("--handover-timeout 0");

	node_kill(nodes.a);
	assert_becomes(sys_status(nodes.b, "frozen"), "no-lead");
	assert_finding(findings_of("", nodes.b->mount, 1), "mount", "failure", "frozen",
		       "start the lead again");

	json_t *findings = findings_of("", nodes.a->mount, 1);

	assert_complete(findings);
	assert_finding(findings, "mount", "failure", "has died", "mount it again");
	assert_contains(output_of(child_tensorfs("doctor %s", nodes.a->mount), 1),
			" mend: mount it again\n");
}

static void the_limit_is_the_daemons_and_without_one_the_users(void **state)
{
	struct node *a = node_alone("");

	shell("prlimit --pid %d --nofile=300", a->daemon->pid);
	assert_finding(findings_of("", a->mount, 0), "descriptors", "warning",
		       "the daemon may open 300", "LimitNOFILE");
	assert_finding(findings_of("ulimit -n 200;", case_folder(), 1), "descriptors", "warning",
		       "started here may open 200", "LimitNOFILE");
}

static void a_daemon_in_its_own_pid_namespace_cannot_see_its_callers(void **state)
{
	if (child_wait(child_shell("unshare --pid --fork true")))
		skip_because("only root can make a pid namespace");

	struct node *a = node_alone(""), *b = node_create(NULL, "");
	struct child *daemon = child_shell(
		"exec unshare --pid --kill-child \"$TENSORFS_BIN\" mount -f %s --state %s --gpus none",
		b->mount, b->state);

	assert_finding(findings_of("", a->mount, 0), "proc", "ok", "sees this process", "");
	assert_eventually(try_read_text(at(b, ".sys/status")));
	assert_finding(findings_of("", b->mount, 0), "proc", "warning", "cannot find this process",
		       "pid namespace");
	child_kill(daemon);
}

static void an_ordinary_user_needs_fusermount3_to_mount(void **state)
{
	become_ordinary_user();

	struct node *a = node_alone("");

	assert_finding(findings_of("", a->mount, 0), "fuse", "ok", "fusermount3", "");
	assert_finding(findings_of("PATH=/absent", case_folder(), 1), "fuse", "failure",
		       "fusermount3", "fuse3");
}

static void the_driver_decides_what_is_found_of_gpus(void **state)
{
	if (!getenv("TENSORFS_TEST_DOUBLES"))
		skip_because("this build has no CUDA double");

	const char *mount = node_alone("")->mount;
	json_t *findings = findings_of("", mount, 0);

	assert_finding(findings, "cuda", "ok", "2 GPUs", "");
	assert_finding(findings, "cuda", "warning", "the daemon uses none", "--gpus none");
	assert_finding(findings, "gpudirect", "ok", "cuda:1 to NICs by dma-buf", "");
	assert_finding(findings_of("CUDA_DOUBLE_ATTRIBUTES=117=0", mount, 0), "gpudirect",
		       "warning", "cannot flush", "driver");
	assert_finding(findings_of("CUDA_DOUBLE_DEVICES=0", mount, 0), "nccl", "absent", "no GPU",
		       "cuda");
	if (!TFS_TEST_HAVE_NCCL)
		return;
	assert_finding(findings, "nccl", "ok", "libnccl.so.2 loads", "");
	assert_finding(findings_of("NCCL_COMM_BLOCKING=1", mount, 0), "nccl", "warning",
		       "NCCL_COMM_BLOCKING", "set it to 0");
}

static void assert_has_room(const struct node *node)
{
	assert_finding(findings_of("", node->mount, 0), "pools", "ok", "has room", "");
}

static void a_pool_full_of_published_values_is_named_and_one_of_spare_copies_is_not(void **state)
{
	struct cluster nodes = cluster_pair("--host-memory 4M");
	struct tensorfs *fs = client_connect(nodes.b);

	put_each(fs, "6", 1, MIB);
	assert_has_room(nodes.a);
	put_each(fs, "7", 1, 3 * MIB);
	assert_file_pattern(at(nodes.a, "6/k0"), MIB, 1);
	assert_file_pattern(at(nodes.a, "7/k0"), 3 * MIB, 1);
	assert_int_equal(sys_memory(nodes.a, "host", "USED"), 4 * MIB);

	json_t *findings = findings_of("", nodes.a->mount, 0);

	assert_finding(
		findings, "pools", "warning",
		"the host pool of b is full of what cannot be evicted: 4 MiB of 4 MiB is in use; the steps that take most: 7 (3 MiB), 6 (1 MiB)",
		"raise --host-memory, or give the node --spill");
	assert_null(strstr(output_of(child_tensorfs("doctor %s", nodes.a->mount), 0), "pool of a"));
}

static void a_full_cache_is_healthy_until_it_is_pinned(void **state)
{
	struct node *a = node_alone("--host-memory 4M");
	struct tensorfs *fs = client_connect(a);

	make_cache(fs, "kv");
	put_each(fs, "kv", 4, MIB);
	assert_int_equal(sys_memory(a, "host", "USED"), 4 * MIB);
	assert_has_room(a);
	for (int i = 0; i < 4; i++)
		view_on(fs, "kv", format("k%d", i), TENSORFS_HOST);
	assert_finding(findings_of("", a->mount, 0), "pools", "warning",
		       format("(pid %d) holds 4 MiB", getpid()), "release the pins");
}

static void published_values_fill_a_node_that_spills_only_once_its_disk_is_full(void **state)
{
	struct node *a = node_alone(format("--host-memory 4M %s", spill_flags("4M")));
	struct tensorfs *fs = client_connect(a);

	put_each(fs, "6", 4, MIB);
	assert_has_room(a);
	put_each(fs, "7", 4, MIB);

	json_t *findings = findings_of("", a->mount, 0);

	assert_finding(findings, "pools", "warning", "the spill file of a is full", "--spill-size");
	assert_finding(findings, "pools", "warning", "take most: 6 (4 MiB)", "--spill-size");
	assert_finding(findings, "pools", "warning", "take most: 7 (4 MiB)", "--host-memory");
}

static void padding_does_not_make_a_spilled_cache_look_full(void **state)
{
	struct node *a = node_alone(format("--host-memory 1M %s", spill_flags("1M")));
	struct tensorfs *fs = client_connect(a);

	make_cache(fs, "kv");
	put_each(fs, "kv", 400, 5 * KIB);
	assert_eventually(sys_memory(a, "disk", "USED") > MIB / 100 * 95);
	assert_has_room(a);
}

static void a_step_at_its_quota_is_named_unless_it_is_a_cache(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.b);

	assert_ok(tensorfs_configure(fs, "kv", "cache=1 quota=2M", NULL, NULL));
	put_each(fs, "kv", 8, MIB);
	assert_ok(tensorfs_configure(fs, "job", "quota=2K", NULL, NULL));
	put_each(fs, "job", 1, KIB);
	assert_finding(findings_of("", nodes.a->mount, 0), "quotas", "ok", "has room", "");
	assert_ok(put_pattern(fs, "job", "more", KIB, 1));
	for (int i = 0; i < 300; i++) /* which leave it out of the node's largest steps */
		put_each(fs, format("%d", i), 1, 4 * KIB);
	assert_finding(findings_of("", nodes.a->mount, 0), "quotas", "warning",
		       "step job is at its quota on b: 2 KiB of 2 KiB", "raise its quota");
	for (int i = 0; i < 4; i++)
		assert_ok(tensorfs_configure(fs, format("%d", i), "quota=4K", NULL, NULL));
	assert_finding(findings_of("", nodes.a->mount, 0), "quotas", "warning",
		       "other steps at their quota on b: 2", ".sys/steps");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(every_check_is_listed_and_a_dead_peer_fails),
		cmocka_unit_test(a_missing_lead_and_a_dead_mount_have_their_mends),
		cmocka_unit_test(the_limit_is_the_daemons_and_without_one_the_users),
		cmocka_unit_test(a_daemon_in_its_own_pid_namespace_cannot_see_its_callers),
		cmocka_unit_test(an_ordinary_user_needs_fusermount3_to_mount),
		cmocka_unit_test(the_driver_decides_what_is_found_of_gpus),
		cmocka_unit_test(
			a_pool_full_of_published_values_is_named_and_one_of_spare_copies_is_not),
		cmocka_unit_test(a_full_cache_is_healthy_until_it_is_pinned),
		cmocka_unit_test(
			published_values_fill_a_node_that_spills_only_once_its_disk_is_full),
		cmocka_unit_test(padding_does_not_make_a_spilled_cache_look_full),
		cmocka_unit_test(a_step_at_its_quota_is_named_unless_it_is_a_cache),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

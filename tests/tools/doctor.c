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
					      "memlock", "descriptors", "peers" };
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
		       "NCCL_COMM_BLOCKING", "unset it");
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
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

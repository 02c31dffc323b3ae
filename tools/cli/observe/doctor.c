/* tensorfs doctor: runs every check, and gives up on any that is stuck. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/commands.h"
#include "tools/cli/observe/ask.h"
#include "tools/cli/observe/background.h"
#include "tools/cli/observe/checks.h"
#include "tools/cli/output.h"

/* Starting the CUDA driver takes seconds for each GPU that is not in persistence mode. */
#define CHECK_TIMEOUT_S 60

static const char help[] =
	"Usage: tensorfs doctor [PATH] [--json]\n\n"
	"Checks FUSE, the node at PATH if there is one, whether it sees its callers in /proc, the CUDA\n"
	"driver, NCCL, RDMA devices, GPUDirect, the limits on memory, locked memory and descriptors,\n"
	"each node's pools, spill disk and quotas, and each peer. Each finding comes with its mend.\n"
	"What is absent is optional. The exit status is 1 after a failure, and otherwise 0,\n"
	"warnings or not.\n\n" TFS_HELP_PATH "  --json  print a JSON array\n\n"
	"Example:\n\n"
	"  tensorfs doctor --json | jq '.[] | select(.verdict == \"warning\")'";

/* These two are static, since a background call that is given up goes on using them. */
static struct check {
	const char *name;
	tfs_check_fn *run;
	struct tfs_background call;
	struct tfs_checking checking;
} checks[] = {
	{ "fuse", tfs_check_fuse },	      { "mount", tfs_check_mount },
	{ "proc", tfs_check_proc },	      { "cuda", tfs_check_cuda },
	{ "nccl", tfs_check_nccl },	      { "rdma", tfs_check_rdma },
	{ "gpudirect", tfs_check_gpudirect }, { "memory", tfs_check_memory },
	{ "memlock", tfs_check_memlock },     { "descriptors", tfs_check_descriptors },
	{ "pools", tfs_check_pools },	      { "spill", tfs_check_spill },
	{ "quotas", tfs_check_quotas },	      { "peers", tfs_check_peers },
};

static struct {
	struct tfs_background call;
	struct tfs_target *target;
	atomic_bool is_socket; /* known even if the daemon then does not answer */
	struct tfs_node_facts answered, silent;
} query;

static void ask_node(struct tfs_background *call)
{
	struct tfs_node_facts *node = &query.answered;
	json_t *status = NULL, *caller = NULL, *members = NULL;
	struct tfs_why *why = &node->why;

	node->is_socket = tfs_is_socket(node->path);
	atomic_store(&query.is_socket, node->is_socket);

	int err = tfs_target_reach(query.target, why);

	if (!err)
		err = tfs_ask_node(query.target, "status", &status, why);
	if (!err && !node->is_socket)
		err = tfs_ask_node(query.target, "caller", &caller, why);
	if (!err)
		err = tfs_ask_node(query.target, "nodes", &members, why);
	if (!err)
		err = tfs_ask_cluster(query.target, TFS_CHECKS_QUESTION, &node->answers, why);
	if (!err) {
		node->status = tfs_rows_pivot(status);
		node->caller = json_incref(json_array_get(caller, 0));
		node->members = json_incref(members);
	}
	node->err = err;
	json_decref(status);
	json_decref(caller);
	json_decref(members);
}

static const struct tfs_node_facts *gather_facts(const struct tfs_arguments *arguments)
{
	struct tfs_node_facts *silent = &query.silent;
	const char *path = arguments->node->path;
	bool is_named = arguments->count || strcmp(path, TFS_DEFAULT_MOUNT) != 0;

	query.target = arguments->node;
	query.answered = *silent = (struct tfs_node_facts){ path, is_named };
	silent->err = tfs_background_start(&query.call, ask_node, &silent->why);
	if (silent->err)
		return silent;
	if (tfs_background_await(&query.call, TFS_ANSWER_TIMEOUT_S * 1000))
		return &query.answered;
	silent->is_socket = atomic_load(&query.is_socket);
	silent->err = tfs_fail(
		&silent->why, -ETIMEDOUT,
		"the daemon of %s does not answer; if it is stopped, send it SIGCONT, or else kill it and start it again",
		path);
	return silent;
}

static void run_check(struct tfs_background *call)
{
	struct check *check = tfs_container_of(call, struct check, call);

	check->run(&check->checking);
}

/* The caller releases the findings. */
static json_t *findings_of(struct check *check, const struct tfs_node_facts *node)
{
	struct tfs_why why;

	check->checking = (struct tfs_checking){ check->name, node, json_array() };
	if (!tfs_background_start(&check->call, run_check, &why)) {
		if (tfs_background_await(&check->call, CHECK_TIMEOUT_S * 1000))
			return check->checking.findings;
		tfs_why_set(&why, "the check did not end in %d s; look for a stuck driver in dmesg",
			    CHECK_TIMEOUT_S);
	}

	struct tfs_checking abandoned = { check->name, node, json_array() };

	tfs_find_why(&abandoned, TFS_VERDICT_FAILURE, "raise ulimit -n and -u", &why);
	return abandoned.findings;
}

static enum tfs_style style_of(const json_t *finding)
{
	if (tfs_row_is(finding, "verdict", "ok"))
		return TFS_GOOD;
	if (tfs_row_is(finding, "verdict", "absent"))
		return TFS_DIM;
	return tfs_row_is(finding, "verdict", "warning") ? TFS_WARNING : TFS_BAD;
}

static void print_findings(const json_t *findings)
{
	tfs_for_each_row (finding, findings) {
		tfs_print(stdout, style_of(finding), "%-9s", tfs_row_text(finding, "verdict"));
		tfs_print_line(stdout, TFS_PLAIN, "%-13s%s", tfs_row_text(finding, "check"),
			       tfs_row_text(finding, "finding"));
		if (*tfs_row_text(finding, "mend"))
			tfs_print_line(stdout, TFS_PLAIN, "%22smend: %s", "",
				       tfs_row_text(finding, "mend"));
	}
	fflush(stdout);
}

static int run(const struct tfs_arguments *arguments)
{
	const struct tfs_node_facts *node = gather_facts(arguments);
	json_t *all = json_array();

	for (size_t i = 0; i < TFS_COUNT(checks); i++) {
		json_t *findings = findings_of(&checks[i], node);

		if (!arguments->wants_json)
			print_findings(findings);
		json_array_extend(all, findings);
		json_decref(findings);
	}
	if (arguments->wants_json)
		tfs_print_json(all);

	bool has_failed = tfs_rows_find(all, "verdict", "failure");

	json_decref(all);
	return has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct tfs_command tfs_doctor_command = {
	.name = "doctor",
	.summary = "check this host and its node, and say what to mend",
	.help = help,
	.options = { "json" },
	.takes_node = true,
	.run = run,
};

/* tensorfs doctor: runs every check, and gives up on any that is stuck. */
#include <errno.h>
#include <stdlib.h>

#include "tools/cli/observe/ask.h"
#include "tools/cli/observe/background.h"
#include "tools/cli/observe/checks.h"
#include "tools/cli/observe/commands.h"
#include "tools/cli/observe/options.h"
#include "tools/cli/output.h"

/* Starting the CUDA driver takes seconds for each GPU that is not in persistence mode. */
#define CHECK_TIMEOUT_S 60

static const char help[] =
	"Usage: tensorfs doctor [DIR] [--json]\n\n"
	"Checks FUSE, the node at DIR (" TFS_DEFAULT_MOUNT
	") if there is one, whether it sees its callers in /proc,\n"
	"the CUDA driver, NCCL, RDMA devices, GPUDirect, the limits on locked memory and descriptors,\n"
	"and each peer. Each finding comes with its mend. What is absent is optional. The exit status\n"
	"is 1 after a failure, and otherwise 0, warnings or not.\n\n"
	"  --json  print a JSON array\n\n"
	"Example:\n\n"
	"  tensorfs doctor --json | jq '.[] | select(.verdict == \"warning\")'";

/* These two are static, since a background call that is given up goes on using them. */
static struct check {
	const char *name;
	tfs_check_fn *run;
	struct tfs_background call;
	struct tfs_examination examination;
} checks[] = {
	{ "fuse", tfs_check_fuse },
	{ "mount", tfs_check_mount },
	{ "proc", tfs_check_proc },
	{ "cuda", tfs_check_cuda },
	{ "nccl", tfs_check_nccl },
	{ "rdma", tfs_check_rdma },
	{ "gpudirect", tfs_check_gpudirect },
	{ "memlock", tfs_check_memlock },
	{ "descriptors", tfs_check_descriptors },
	{ "peers", tfs_check_peers },
};

static struct {
	struct tfs_background call;
	struct tfs_patient answered, silent;
} interview;

static void interview_node(struct tfs_background *call)
{
	struct tfs_patient *patient = &interview.answered;
	json_t *status = NULL, *caller = NULL, *members = NULL;
	struct tfs_why *why = &patient->why;
	int err = tfs_command_check_mount(patient->mount, why);

	if (!err)
		err = tfs_ask_node(patient->mount, "status", &status, why);
	if (!err)
		err = tfs_ask_node(patient->mount, "caller", &caller, why);
	if (!err)
		err = tfs_ask_node(patient->mount, "nodes", &members, why);
	if (!err)
		err = tfs_ask_cluster(patient->mount, TFS_CHECKS_QUESTION, &patient->answers, why);
	if (!err) {
		patient->status = tfs_rows_pivot(status);
		patient->caller = json_incref(json_array_get(caller, 0));
		patient->members = json_incref(members);
	}
	patient->err = err;
	json_decref(status);
	json_decref(caller);
	json_decref(members);
}

static const struct tfs_patient *meet_patient(const struct tfs_watching *options)
{
	struct tfs_patient *silent = &interview.silent;

	interview.answered = *silent = (struct tfs_patient){ options->mount, options->names_mount };
	silent->err = tfs_background_start(&interview.call, interview_node, &silent->why);
	if (silent->err)
		return silent;
	if (tfs_background_await(&interview.call, TFS_ANSWER_TIMEOUT_S * 1000))
		return &interview.answered;
	silent->err = tfs_fail(
		&silent->why, -ETIMEDOUT,
		"the daemon of %s does not answer; if it is stopped, send it SIGCONT, or else kill it and mount again",
		options->mount);
	return silent;
}

static void run_check(struct tfs_background *call)
{
	struct check *check = tfs_container_of(call, struct check, call);

	check->run(&check->examination);
}

/* The caller releases the findings. */
static json_t *examine(struct check *check, const struct tfs_patient *patient)
{
	struct tfs_why why;

	check->examination = (struct tfs_examination){ check->name, patient, json_array() };
	if (!tfs_background_start(&check->call, run_check, &why)) {
		if (tfs_background_await(&check->call, CHECK_TIMEOUT_S * 1000))
			return check->examination.findings;
		tfs_why_set(&why, "the check did not end in %d s; look for a stuck driver in dmesg",
			    CHECK_TIMEOUT_S);
	}

	struct tfs_examination abandoned = { check->name, patient, json_array() };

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

static int run(const struct tfs_watching *options)
{
	const struct tfs_patient *patient = meet_patient(options);
	json_t *all = json_array();

	for (size_t i = 0; i < TFS_COUNT(checks); i++) {
		json_t *findings = examine(&checks[i], patient);

		if (!options->wants_json)
			print_findings(findings);
		json_array_extend(all, findings);
		json_decref(findings);
	}
	if (options->wants_json)
		tfs_print_json(all);

	bool has_failed = tfs_rows_find(all, "verdict", "failure");

	json_decref(all);
	return has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int tfs_doctor_main(int argc, char **argv)
{
	return tfs_watcher_main(&(struct tfs_watcher){ help, { "json" }, run }, argc, argv);
}

/* tensorfs status: the whole cluster on one screen. */
#include <stdlib.h>

#include "tools/cli/commands.h"
#include "tools/cli/observe/report.h"
#include "tools/cli/observe/sections.h"

#define ROWS_SHOWN 16
#define WAITERS_MAX 1024
#define STEPS_MAX 1024

/* As for `tensorfs nodes`: a script should not take a broken mount for a dead peer. */
#define EXIT_NOT_ALL_UP 3

static const char help[] =
	"Usage: tensorfs status [PATH] [--all] [--json]\n\n"
	"Shows the cluster of the node at PATH: its nodes, what each step takes of each tier and\n"
	"how it fares as a cache, who waits for what and why, who pins memory, and which steps are\n"
	"aborted. A node gets one second to answer. The exit status is 0 if every node is up, 3 if\n"
	"one is not, and 1 if the one at PATH does not answer.\n\n" TFS_HELP_PATH
	"  --all   every row, and up to 1,024 waiters and steps; not only 16 of each kind\n"
	"  --json  all of that as JSON\n\n"
	"Example:\n\n"
	"  tensorfs status --json | jq -r '.waiters[] | .key + \": \" + .why'";

static void print_rows(const struct tfs_section *section, const json_t *rows, size_t shown)
{
	tfs_print_section(stdout, section, rows, shown, json_array_size(rows));
}

static bool does_any_spill(const json_t *nodes)
{
	tfs_for_each_row (node, nodes)
		if (json_is_object(json_object_get(node, "spill")))
			return true;
	return false;
}

static void print_report(const json_t *report, size_t shown)
{
	const json_t *aborted = json_object_get(report, "aborted");
	const json_t *nodes = json_object_get(report, "nodes");

	tfs_print_summary(stdout, report);
	if (*tfs_row_text(report, "frozen"))
		printf("To mend it, %s.\n", tfs_mend_for_frozen(report));
	print_rows(does_any_spill(nodes) ? &tfs_spilling_nodes_section : &tfs_nodes_section, nodes,
		   shown);
	tfs_print_section(stdout, &tfs_steps_section, json_object_get(report, "steps"), shown,
			  tfs_row_count(report, "step_count"));
	tfs_print_section(stdout, &tfs_waiters_section, json_object_get(report, "waiters"), shown,
			  tfs_row_count(report, "waiter_count"));
	print_rows(&tfs_pins_section, json_object_get(report, "pins"), shown);
	if (json_array_size(aborted))
		print_rows(&tfs_aborted_section, aborted, shown);
}

static int run(const struct tfs_arguments *arguments)
{
	size_t shown = arguments->wants_all || arguments->wants_json ? SIZE_MAX : ROWS_SHOWN;
	struct tfs_report_scope scope = { tfs_min(shown, WAITERS_MAX), STEPS_MAX,
					  .has_pins = true };
	struct tfs_why why;
	json_t *report;

	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);
	if (tfs_target_reach(arguments->node, &why) ||
	    tfs_report_gather(arguments->node, scope, &report, &why))
		return tfs_command_fail(&why);
	tfs_command_set_deadline(0);
	if (arguments->wants_json)
		tfs_print_json(report);
	else
		print_report(report, shown);

	bool is_whole =
		tfs_count_nodes_up(report) == json_array_size(json_object_get(report, "nodes"));

	json_decref(report);
	return is_whole ? EXIT_SUCCESS : EXIT_NOT_ALL_UP;
}

const struct tfs_command tfs_status_command = {
	.name = "status",
	.summary = "show the whole cluster, and why each waiter waits",
	.help = help,
	.options = { "all", "json" },
	.takes_node = true,
	.run = run,
};

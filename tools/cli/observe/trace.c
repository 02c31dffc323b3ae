/* tensorfs trace: has every node record its waits and transfers, and collects them. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/names.h"
#include "tools/cli/commands.h"
#include "tools/cli/observe/ask.h"
#include "tools/cli/observe/timeline.h"
#include "tools/cli/output.h"
#include "transport/net/secret.h"

#define DEFAULT_DURATION_MS 10000
#define COLLECTING_MS 100

static const char help[] =
	"Usage: tensorfs trace [PATH] [--seconds SECONDS] [--output FILE]\n\n"
	"Records the waits, publishes and transfers of every node in the cluster of the node at PATH,\n"
	"as a Chrome trace that ui.perfetto.dev opens. Waits that have not ended are in it too.\n"
	"Ctrl-C ends the recording early, and keeps it.\n\n" TFS_HELP_PATH
	"  --seconds SECONDS  to record for (10)\n"
	"  -o, --output FILE  in place of standard output\n\n"
	"Example:\n\n"
	"  tensorfs trace --seconds 30 -o step.json";

struct recording {
	struct tfs_target *target;
	uint64_t id;
	struct tfs_timeline timeline;
	sigset_t stops;
};

static int collect(struct recording *recording, bool is_last, struct tfs_why *why)
{
	char question[64];
	json_t *answers, *rows;
	const char *node;

	snprintf(question, sizeof(question), "spans %" PRIu64 "%s", recording->id,
		 is_last ? " end" : "");
	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);

	int err = tfs_ask_cluster(recording->target, question, &answers, why);

	tfs_command_set_deadline(0);
	json_object_foreach (json_object_get(answers, "spans"), node, rows)
		tfs_timeline_add(&recording->timeline, node, rows);
	if (!err && !json_object_size(recording->timeline.nodes))
		err = tfs_fail(why, -EBUSY, "too many traces are being recorded; end one of them");
	json_decref(answers);
	return err;
}

/* False once the time is up, or after SIGINT or SIGTERM. */
static bool pause_for_spans(const struct recording *recording, uint64_t deadline_ms)
{
	uint64_t left_ms = deadline_ms - tfs_min(deadline_ms, tfs_now_ms());
	struct timespec pause = tfs_timespec(tfs_min(left_ms, COLLECTING_MS) * 1000000);

	return sigtimedwait(&recording->stops, NULL, &pause) < 0 && left_ms > COLLECTING_MS;
}

static void report_gaps(const struct recording *recording)
{
	struct tfs_names absent = { 0 };
	json_t *members;

	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);
	tfs_ask_node(recording->target, "nodes", &members, NULL);
	tfs_command_set_deadline(0);
	tfs_for_each_row (member, members)
		if (!tfs_timeline_has_ended(&recording->timeline, tfs_row_text(member, "NAME")))
			tfs_names_add(&absent, tfs_row_text(member, "NAME"));
	if (absent.count)
		tfs_print_line(stderr, TFS_PLAIN,
			       "tensorfs: no answer from %s, so spans may be missing",
			       tfs_names_text(&absent));
	if (recording->timeline.lost)
		fprintf(stderr, "tensorfs: %" PRIu64 " spans came too fast, and are missing\n",
			recording->timeline.lost);
	json_decref(members);
}

static int record(struct recording *recording, uint64_t duration_ms, struct tfs_why *why)
{
	int err = collect(recording, false, why);
	uint64_t deadline_ms = tfs_now_ms() + duration_ms;

	if (!err)
		fprintf(stderr, "tensorfs: recording for %s s; Ctrl-C ends it sooner\n",
			tfs_seconds_text(duration_ms).text);
	for (bool is_last = false; !err && !is_last;) {
		is_last =
			!pause_for_spans(recording, deadline_ms) || ferror(recording->timeline.out);
		err = collect(recording, is_last, why);
	}
	if (!err)
		report_gaps(recording);
	return err;
}

static int record_to(FILE *out, const struct tfs_arguments *arguments, struct tfs_why *why)
{
	struct recording recording = { arguments->node };

	tfs_random(&recording.id, sizeof(recording.id));
	sigemptyset(&recording.stops);
	sigaddset(&recording.stops, SIGINT);
	sigaddset(&recording.stops, SIGTERM);
	sigprocmask(SIG_BLOCK, &recording.stops, NULL);
	tfs_timeline_begin(&recording.timeline, out);

	int err =
		record(&recording,
		       arguments->duration_ms ? arguments->duration_ms : DEFAULT_DURATION_MS, why);

	tfs_timeline_end(&recording.timeline);
	if (!err)
		fprintf(stderr, "tensorfs: recorded %" PRIu64 " spans\n", recording.timeline.spans);
	return err;
}

static int record_to_file(const struct tfs_arguments *arguments, struct tfs_why *why)
{
	FILE *out = fopen(arguments->output, "we");

	if (!out)
		return tfs_fail_errno(why, "cannot write %s", arguments->output);

	int err = record_to(out, arguments, why);
	bool has_failed = ferror(out);

	errno = EIO;
	if ((fclose(out) || has_failed) && !err)
		err = tfs_fail_errno(why, "cannot write %s", arguments->output);
	return err;
}

static int run(const struct tfs_arguments *arguments)
{
	struct tfs_why why;

	if (!arguments->output && isatty(STDOUT_FILENO))
		return tfs_command_misuse("trace", "give -o FILE, or send the output to one");
	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);

	int err = tfs_target_reach(arguments->node, &why);

	tfs_command_set_deadline(0);
	if (!err)
		err = arguments->output ? record_to_file(arguments, &why)
					: record_to(stdout, arguments, &why);
	return err ? tfs_command_fail(&why) : EXIT_SUCCESS;
}

const struct tfs_command tfs_trace_command = {
	.name = "trace",
	.summary = "record waits and transfers for Perfetto",
	.help = help,
	.options = { "seconds", "output", "json" },
	.takes_node = true,
	.run = run,
};

/* tensorfs top: the cluster's rates, pools, largest steps and oldest waiters, again and again. */
#include <poll.h>
#include <string.h>

#include "common/alloc.h"
#include "tools/cli/commands.h"
#include "tools/cli/observe/background.h"
#include "tools/cli/observe/rates.h"
#include "tools/cli/observe/report.h"
#include "tools/cli/observe/screen.h"
#include "tools/cli/observe/sections.h"

#define DEFAULT_INTERVAL_MS 1000
#define WAITERS_MAX 32
#define STEPS_MAX 32
#define OVERDUE_MS 2000
#define TICK_MS 1000
#define HEADING_LINES 2

static const char help[] =
	"Usage: tensorfs top [PATH] [--interval SECONDS] [--count N] [--json]\n\n"
	"Shows the cluster of the node at PATH as it changes: the rates of each node and of each peer\n"
	"and transport, the pools, the largest steps, and the oldest waiters. On a terminal it runs\n"
	"until q is pressed. Elsewhere it prints one frame, after one interval.\n\n" TFS_HELP_PATH
	"  --interval SECONDS  between frames (1)\n"
	"  --count N           print N frames, one after another, and end\n"
	"  --json              print each as a JSON object\n\n"
	"Example:\n\n"
	"  tensorfs top --count 60 --json | jq -c .traffic";

enum {
	NODES,
	TRAFFIC,
	POOLS,
	STEPS,
	WAITERS,
	PARTS
};

struct part {
	const struct tfs_section *section;
	json_t *rows;
	uint64_t total;
	size_t shown;
	bool is_hidden;
};

struct sampler {
	struct tfs_background call;
	struct tfs_target *target;
	json_t *report;
	struct tfs_why why;
};

static double by_traffic(const json_t *node)
{
	if (!tfs_row_is(node, "state", "up"))
		return 0x1p62;
	return tfs_row_real(node, "received_per_second") + tfs_row_real(node, "sent_per_second");
}

static double by_fullness(const json_t *pool)
{
	return tfs_row_real(pool, "used") / (tfs_row_real(pool, "capacity") + 1);
}

static void add_pool(json_t *pools, const json_t *node, json_t *pool)
{
	if (!json_is_object(pool))
		return;

	json_t *named = json_copy(pool);

	json_object_set(named, "node", json_object_get(node, "name"));
	json_array_append_new(pools, named);
}

static json_t *pools_of(const json_t *nodes)
{
	json_t *pools = json_array();

	tfs_for_each_row (node, nodes) {
		tfs_for_each_row (pool, json_object_get(node, "pools"))
			add_pool(pools, node, pool);
		add_pool(pools, node, json_object_get(node, "spill"));
	}
	tfs_rows_sort(pools, by_fullness);
	return pools;
}

static size_t heading_lines(const struct part *part)
{
	return part->is_hidden ? 0 : TFS_SECTION_LINES - !json_array_size(part->rows);
}

/* A window with few lines leaves out whole parts, or it would show only their headings. */
static void hide_parts(struct part parts[PARTS], size_t lines)
{
	static const size_t least_needed[] = { STEPS, POOLS, TRAFFIC, NODES };

	for (size_t i = 0; i < TFS_COUNT(least_needed); i++) {
		size_t needed = 0;

		for (const struct part *part = parts; part < parts + PARTS; part++)
			needed += heading_lines(part) +
				  (!part->is_hidden && json_array_size(part->rows));
		parts[least_needed[i]].is_hidden = needed > lines;
	}
}

/* Each part gets one line in turn, so that a short part leaves its share to the others. */
static void share_lines(struct part *parts, size_t count, size_t lines)
{
	for (size_t i = 0; i < count; i++)
		lines -= tfs_min(lines, heading_lines(&parts[i]));
	for (size_t turn = 0, passes = 0; lines && passes < count; turn++) {
		struct part *part = &parts[turn % count];
		bool wants_one = !part->is_hidden && part->shown < json_array_size(part->rows);

		part->shown += wants_one;
		lines -= wants_one;
		passes = wants_one ? 0 : passes + 1;
	}
}

static void print_parts(FILE *out, const json_t *report, size_t lines)
{
	json_t *nodes = json_copy(json_object_get(report, "nodes")), *pools = pools_of(nodes);
	struct part parts[PARTS] = {
		[NODES] = { &tfs_activity_section, nodes },
		[TRAFFIC] = { &tfs_traffic_section, json_object_get(report, "traffic") },
		[POOLS] = { &tfs_pools_section, pools },
		[STEPS] = { &tfs_steps_section, json_object_get(report, "steps"),
			    tfs_row_count(report, "step_count") },
		[WAITERS] = { &tfs_waiters_section, json_object_get(report, "waiters"),
			      tfs_row_count(report, "waiter_count") },
	};

	hide_parts(parts, lines);
	share_lines(parts, PARTS, lines);
	/* Rows that move about are hard to read, so they are sorted only if some do not fit. */
	if (parts[NODES].shown < json_array_size(nodes))
		tfs_rows_sort(nodes, by_traffic);
	for (const struct part *part = parts; part < parts + PARTS; part++)
		if (!part->is_hidden)
			tfs_print_section(out, part->section, part->rows, part->shown,
					  tfs_max(part->total, json_array_size(part->rows)));
	json_decref(pools);
	json_decref(nodes);
}

static void draw(const struct tfs_screen *screen, const json_t *report, uint64_t waited_ms)
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		tfs_out_of_memory();
	tfs_print_summary(out, report);
	if (waited_ms >= OVERDUE_MS)
		tfs_print_line(out, TFS_BAD, "No answer for %s; is the daemon stuck? q quits",
			       tfs_age_text(waited_ms).text);
	else
		tfs_print_line(out, TFS_DIM, "q quits");
	print_parts(out, report, screen->rows - tfs_min(screen->rows, HEADING_LINES));
	if (fclose(out))
		tfs_out_of_memory();
	tfs_screen_draw(screen, text);
	free(text);
}

static void sample(struct tfs_background *call)
{
	struct sampler *sampler = tfs_container_of(call, struct sampler, call);

	tfs_report_gather(sampler->target, (struct tfs_report_scope){ WAITERS_MAX, STEPS_MAX },
			  &sampler->report, &sampler->why);
}

/* Replaces *report with the sampler's. False if that has none, and then it says why. */
static bool take_sample(struct sampler *sampler, json_t **report)
{
	if (!sampler->report)
		return false;
	tfs_rates_add(sampler->report, *report);
	json_decref(*report);
	*report = sampler->report;
	sampler->report = NULL;
	return true;
}

static bool sample_now(struct sampler *sampler, json_t **report)
{
	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);
	if (!tfs_target_reach(sampler->target, &sampler->why))
		sample(&sampler->call);
	tfs_command_set_deadline(0);
	return take_sample(sampler, report);
}

/* Both keep the frame up to date, and give false if the user has quit. */
static bool pause_until(struct tfs_screen *screen, const json_t *report, uint64_t due_ms)
{
	for (uint64_t now_ms; (now_ms = tfs_now_ms()) < due_ms;) {
		draw(screen, report, 0);
		if (!tfs_screen_wait(screen, -1, (int)(due_ms - now_ms)))
			return false;
	}
	return true;
}

static bool await_call(struct tfs_screen *screen, const json_t *report, struct tfs_background *call)
{
	uint64_t started_ms = tfs_now_ms();

	while (tfs_screen_wait(screen, call->done_fd, TICK_MS)) {
		if (tfs_background_await(call, 0))
			return true;
		draw(screen, report, tfs_now_ms() - started_ms);
	}
	return false;
}

static bool run_live(struct sampler *sampler, json_t **report, uint64_t interval_ms)
{
	struct tfs_screen screen;
	bool is_well = true;

	if (tfs_screen_open(&screen, &sampler->why))
		return false;
	while (is_well && pause_until(&screen, *report, tfs_now_ms() + interval_ms)) {
		is_well = !tfs_background_start(&sampler->call, sample, &sampler->why);
		if (!is_well || !await_call(&screen, *report, &sampler->call))
			break;
		is_well = take_sample(sampler, report);
	}
	tfs_screen_close(&screen);
	return is_well;
}

static bool print_frames(struct sampler *sampler, json_t **report, uint64_t interval_ms,
			 const struct tfs_arguments *arguments)
{
	for (uint64_t i = 0; i < tfs_max(arguments->frames, 1) && !fflush(stdout); i++) {
		poll(NULL, 0, (int)interval_ms);
		if (!sample_now(sampler, report))
			return false;
		if (arguments->wants_json) {
			tfs_print_json(*report);
			continue;
		}
		fputs(i ? "\n" : "", stdout);
		tfs_print_summary(stdout, *report);
		print_parts(stdout, *report, SIZE_MAX);
	}
	return true;
}

static int run(const struct tfs_arguments *arguments)
{
	static struct sampler sampler; /* its background call may be stuck when the user quits */
	uint64_t interval_ms =
		arguments->interval_ms ? arguments->interval_ms : DEFAULT_INTERVAL_MS;
	bool is_live = tfs_is_terminal(stdout) && !arguments->frames && !arguments->wants_json;
	json_t *report = NULL;

	sampler.target = arguments->node;

	bool is_well = sample_now(&sampler, &report) &&
		       (is_live ? run_live(&sampler, &report, interval_ms)
				: print_frames(&sampler, &report, interval_ms, arguments));

	json_decref(report);
	return is_well ? EXIT_SUCCESS : tfs_command_fail(&sampler.why);
}

const struct tfs_command tfs_top_command = {
	.name = "top",
	.summary = "show the rates, the pools and the oldest waiters as they change",
	.help = help,
	.options = { "interval", "count", "json" },
	.takes_node = true,
	.run = run,
};

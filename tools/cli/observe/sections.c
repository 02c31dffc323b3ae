#include "tools/cli/observe/sections.h"

#include <inttypes.h>

#define BAR_WIDTH 20
#define NEARLY_FULL 0.9

static void cell(struct tfs_grid *grid, const json_t *row, const char *column)
{
	tfs_grid_text(grid, tfs_row_text(row, column));
}

/* A node that did not answer has no numbers, which is not the same as zeros. */
static void cell_count(struct tfs_grid *grid, const json_t *row, const char *column)
{
	if (json_object_get(row, column))
		tfs_grid_cell(grid, TFS_PLAIN, "%" PRIu64, tfs_row_count(row, column));
	else
		tfs_grid_text(grid, "");
}

static void cell_pid(struct tfs_grid *grid, const json_t *row)
{
	cell_count(grid, tfs_row_count(row, "pid") ? row : NULL, "pid");
}

static void cell_size(struct tfs_grid *grid, const json_t *row, const char *column)
{
	tfs_grid_text(grid, tfs_size_text(tfs_row_count(row, column)).text);
}

static void cell_age(struct tfs_grid *grid, const json_t *row, const char *column)
{
	uint64_t ms = (uint64_t)(tfs_row_real(row, column) * 1000);

	tfs_grid_text(grid, json_object_get(row, column) ? tfs_age_text(ms).text : "");
}

static void cell_byte_rate(struct tfs_grid *grid, const json_t *row, const char *column)
{
	uint64_t rate = tfs_row_count(row, column);

	if (rate)
		tfs_grid_cell(grid, TFS_PLAIN, "%s/s", tfs_size_text(rate).text);
	else
		tfs_grid_cell(grid, TFS_DIM, "0");
}

static void cell_key(struct tfs_grid *grid, const json_t *row)
{
	tfs_grid_cell(grid, TFS_PLAIN, "%s/%s", tfs_row_text(row, "step"),
		      tfs_row_text(row, "key"));
}

static void cells_name_and_state(struct tfs_grid *grid, const json_t *node)
{
	cell(grid, node, "name");
	tfs_grid_cell(grid, tfs_row_is(node, "state", "up") ? TFS_GOOD : TFS_BAD, "%s",
		      tfs_row_text(node, "state"));
}

static void cell_keys(struct tfs_grid *grid, const json_t *node)
{
	if (json_object_get(node, "keys"))
		tfs_grid_cell(grid, TFS_PLAIN, "%" PRIu64,
			      tfs_row_count(node, "keys") + tfs_row_count(node, "cached_keys"));
	else
		tfs_grid_text(grid, "");
}

/* A cache is meant to fill its pool. */
static bool is_nearly_full(const json_t *pool)
{
	return tfs_row_real(pool, "used") - tfs_row_real(pool, "evictable") >
	       NEARLY_FULL * tfs_row_real(pool, "capacity");
}

static void cell_use(struct tfs_grid *grid, uint64_t used, uint64_t capacity, bool warns)
{
	if (capacity)
		tfs_grid_cell(grid, warns ? TFS_WARNING : TFS_PLAIN, "%s of %s",
			      used ? tfs_size_text(used).text : "0", tfs_size_text(capacity).text);
	else
		tfs_grid_text(grid, "");
}

static void cell_pools(struct tfs_grid *grid, const json_t *node, bool on_host)
{
	uint64_t used = 0, capacity = 0;
	bool warns = false;

	tfs_for_each_row (pool, json_object_get(node, "pools")) {
		if (tfs_row_is(pool, "space", "host") != on_host)
			continue;
		used += tfs_row_count(pool, "used");
		capacity += tfs_row_count(pool, "capacity");
		warns |= is_nearly_full(pool);
	}
	cell_use(grid, used, capacity, warns);
}

static void cells_up_to_pools(struct tfs_grid *grid, const json_t *node)
{
	cells_name_and_state(grid, node);
	cell(grid, node, "role");
	cell(grid, node, "task");
	cell_age(grid, node, "uptime");
	cell_keys(grid, node);
	cell_count(grid, node, "waiters");
	cell_pools(grid, node, true);
	cell_pools(grid, node, false);
}

static void add_node(struct tfs_grid *grid, const json_t *node)
{
	cells_up_to_pools(grid, node);
	cell(grid, node, "transports");
}

static void add_spilling_node(struct tfs_grid *grid, const json_t *node)
{
	const json_t *spill = json_object_get(node, "spill");

	cells_up_to_pools(grid, node);
	cell_use(grid, tfs_row_count(spill, "used"), tfs_row_count(spill, "capacity"),
		 is_nearly_full(spill));
	cell(grid, node, "transports");
}

static void add_step(struct tfs_grid *grid, const json_t *step)
{
	static const char *const sizes[] = { "quota", "gpu", "host", "disk", "kept" };
	const json_t *cache = tfs_row_is(step, "kind", "cache") ? step : NULL;

	cell(grid, step, "step");
	cell(grid, step, "kind");
	for (size_t i = 0; i < TFS_COUNT(sizes); i++)
		if (tfs_row_count(step, sizes[i]))
			cell_size(grid, step, sizes[i]);
		else
			tfs_grid_text(grid, "");
	cell_count(grid, cache, "hits");
	cell_count(grid, cache, "misses");
	cell_count(grid, step, "evictions");
}

static enum tfs_style style_of(const json_t *waiter)
{
	static const char *const ordinary[] = { "in-transit",  "writing",      "copies",
						"withdrawing", "handing-over", "allocating",
						"copying",     "trimming" };

	for (size_t i = 0; i < TFS_COUNT(ordinary); i++)
		if (tfs_row_is(waiter, "reason", ordinary[i]))
			return TFS_PLAIN;
	return tfs_row_is(waiter, "reason", "unpublished") ? TFS_WARNING : TFS_BAD;
}

static void add_waiter(struct tfs_grid *grid, const json_t *waiter)
{
	cell(grid, waiter, "node");
	cell_pid(grid, waiter);
	cell(grid, waiter, "command");
	cell_key(grid, waiter);
	cell_age(grid, waiter, "age");
	tfs_grid_cell(grid, style_of(waiter), "%s", tfs_row_text(waiter, "why"));
}

static void add_pin(struct tfs_grid *grid, const json_t *pin)
{
	cell(grid, pin, "node");
	cell_pid(grid, pin);
	cell(grid, pin, "command");
	if (*tfs_row_text(pin, "peer"))
		tfs_grid_cell(grid, TFS_PLAIN, "sending to %s", tfs_row_text(pin, "peer"));
	else
		cell(grid, pin, "kind");
	cell(grid, pin, "space");
	cell_count(grid, pin, "tensors");
	cell_size(grid, pin, "size");
	if (*tfs_row_text(pin, "key"))
		cell_key(grid, pin);
	else
		tfs_grid_cell(grid, TFS_DIM, "(%s)",
			      tfs_row_is(pin, "kind", "buffer") ? "not published yet"
								: "no key has it now");
}

static void add_aborted(struct tfs_grid *grid, const json_t *step)
{
	cell(grid, step, "step");
	cell(grid, step, "reason");
}

static void add_activity(struct tfs_grid *grid, const json_t *node)
{
	cells_name_and_state(grid, node);
	cell_keys(grid, node);
	cell_count(grid, node, "waiters");
	cell_count(grid, node, "publishes_per_second");
	cell_count(grid, node, "gets_per_second");
	cell_byte_rate(grid, node, "received_per_second");
	cell_byte_rate(grid, node, "sent_per_second");
}

static void add_flow(struct tfs_grid *grid, const json_t *flow)
{
	cell(grid, flow, "from");
	cell(grid, flow, "to");
	cell(grid, flow, "transport");
	cell_size(grid, flow, "bytes");
	cell_byte_rate(grid, flow, "bytes_per_second");
}

static void add_pool(struct tfs_grid *grid, const json_t *pool)
{
	uint64_t used = tfs_row_count(pool, "used");
	double share = (double)used / (double)tfs_max(tfs_row_count(pool, "capacity"), used | 1);
	int filled = (int)tfs_max((uint64_t)(share * BAR_WIDTH + 0.5), used > 0);

	cell(grid, pool, "node");
	cell(grid, pool, "space");
	tfs_grid_cell(grid, is_nearly_full(pool) ? TFS_WARNING : TFS_PLAIN, "[%-*.*s] %3.0f%%",
		      BAR_WIDTH, filled, "####################", 100 * share);
	cell_size(grid, pool, "capacity");
	cell_size(grid, pool, "used");
}

const struct tfs_section tfs_nodes_section = {
	"Nodes", "first", "NODE STATE ROLE TASK >UPTIME >KEYS >WAITERS HOST GPU TRANSPORTS",
	add_node
};
const struct tfs_section tfs_spilling_nodes_section = {
	"Nodes", "first", "NODE STATE ROLE TASK >UPTIME >KEYS >WAITERS HOST GPU DISK TRANSPORTS",
	add_spilling_node
};
const struct tfs_section tfs_steps_section = {
	"Steps", "largest", "STEP KIND >QUOTA >GPU >HOST >DISK >KEPT >HITS >MISSES >EVICTIONS",
	add_step
};
const struct tfs_section tfs_waiters_section = { "Waiters", "oldest",
						 "NODE >PID COMMAND KEY >AGE WHY", add_waiter };
const struct tfs_section tfs_pins_section = { "Pins", "largest",
					      "NODE >PID COMMAND KIND SPACE >TENSORS >SIZE LARGEST",
					      add_pin };
const struct tfs_section tfs_aborted_section = { "Aborted steps", "first", "STEP REASON",
						 add_aborted };
const struct tfs_section tfs_activity_section = {
	"Nodes", "busiest", "NODE STATE >KEYS >WAITERS >PUBLISHES/s >GETS/s >IN >OUT", add_activity
};
const struct tfs_section tfs_traffic_section = { "Traffic", "fastest",
						 "FROM TO TRANSPORT >TOTAL >RATE", add_flow };
const struct tfs_section tfs_pools_section = { "Pools", "fullest", "NODE SPACE USE >CAPACITY >USED",
					       add_pool };

size_t tfs_count_nodes_up(const json_t *report)
{
	size_t count = 0;

	tfs_for_each_row (node, json_object_get(report, "nodes"))
		count += tfs_row_is(node, "state", "up");
	return count;
}

void tfs_print_summary(FILE *out, const json_t *report)
{
	size_t up = tfs_count_nodes_up(report);
	size_t count = json_array_size(json_object_get(report, "nodes"));

	tfs_print(out, TFS_BOLD, "Cluster %s", tfs_row_text(report, "cluster"));
	tfs_print(out, TFS_PLAIN,
		  ", view %" PRIu64 ", from node %s: ", tfs_row_count(report, "view"),
		  tfs_row_text(report, "node"));
	tfs_print(out, up == count ? TFS_GOOD : TFS_BAD, "%zu of %zu up", up, count);
	if (*tfs_row_text(report, "frozen"))
		tfs_print(out, TFS_BAD, "; the view is frozen (%s)",
			  tfs_row_text(report, "frozen"));
	fputc('\n', out);
}

void tfs_print_section(FILE *out, const struct tfs_section *section, const json_t *rows,
		       size_t shown, uint64_t total)
{
	struct tfs_grid grid;

	shown = tfs_min(shown, json_array_size(rows));
	fputc('\n', out);
	tfs_print(out, TFS_BOLD, "%s", section->title);
	if (shown < total)
		fprintf(out, ": the %s %zu of %" PRIu64, section->order, shown, total);
	fputs(shown || total ? "\n" : ": none\n", out);
	if (!shown)
		return;
	tfs_grid_init(&grid, section->header);
	for (size_t i = 0; i < shown; i++)
		section->add_row(&grid, json_array_get(rows, i));
	tfs_grid_print(&grid, out);
}

/* What each step takes of this node, by tier, and how it fares as a cache. */
#include "fs/observe/tables.h"

static bool is_used(const struct tfs_step_report *step)
{
	return !tfs_is_zero(step->usage, sizeof(*step->usage)) || tfs_step_is_cache(step->record);
}

static void add_step(void *table, const struct tfs_step_report *step)
{
	const struct tfs_step_usage *usage = step->usage;

	if (!is_used(step))
		return;
	tfs_cell_text(table, step->name);
	tfs_cell_text(table, tfs_step_is_cache(step->record) ? "cache" : "plain");
	tfs_cell_number(table, tfs_step_setting(step->record, TFS_SETTING_QUOTA, 0));
	for (size_t tier = 0; tier < TFS_TIERS; tier++)
		tfs_cell_number(table, usage->bytes[tier]);
	tfs_cell_number(table, usage->kept_bytes);
	tfs_cell_number(table, usage->hits);
	tfs_cell_number(table, usage->misses);
	tfs_cell_number(table, usage->evictions);
}

void tfs_sys_print_steps(struct tfs_observer *observer, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "STEP KIND QUOTA GPU HOST DISK KEPT HITS MISSES EVICTIONS");
	tfs_core_each_step(observer->store->core, add_step, &table);
	tfs_columns_print(&table, out);
}

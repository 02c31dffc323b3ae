#include "fs/observe/usage.h"

#include "fs/observe/tables.h"

#define HEADER "STEP KIND QUOTA GPU HOST DISK KEPT HITS MISSES EVICTIONS"
#define LARGEST_MAX 256
#define QUOTA_MARGIN 10 /* a step with less than this share of its quota left is at it */

struct ranker {
	tfs_step_filter_fn *filter;
	size_t most;
	struct tfs_buf candidates;
	struct tfs_ranking ranking;
};

static uint64_t size_of(const struct tfs_step_report *step)
{
	const uint64_t *bytes = step->usage->bytes;

	return bytes[TFS_TIER_GPU] + bytes[TFS_TIER_HOST] + bytes[TFS_TIER_DISK];
}

bool tfs_step_has_counts(const struct tfs_step_report *step)
{
	const struct tfs_step_usage *usage = step->usage;

	return usage->hits || usage->misses || usage->evictions || tfs_step_is_cache(step->record);
}

bool tfs_step_is_in_use(const struct tfs_step_report *step)
{
	return size_of(step) || tfs_step_has_counts(step);
}

/* A cache makes room in its quota by itself, so only what is kept counts. */
static bool is_at_quota(const struct tfs_step_report *step)
{
	uint64_t quota = tfs_step_setting(step->record, TFS_SETTING_QUOTA, 0);

	return quota && step->usage->kept_bytes >= quota - quota / QUOTA_MARGIN;
}

/* Names break ties, so that nodes with steps of one size choose the same ones. */
static int by_size(const void *one, const void *other)
{
	const struct tfs_step_report *a = one, *b = other;

	if (size_of(a) != size_of(b))
		return size_of(a) < size_of(b) ? 1 : -1;
	return strcmp(a->name, b->name);
}

static void add_to_others(struct tfs_ranking *ranking, const struct tfs_step_usage *usage)
{
	ranking->other_count++;
	for (size_t tier = 0; tier < TFS_TIERS; tier++)
		ranking->others.bytes[tier] += usage->bytes[tier];
	ranking->others.kept_bytes += usage->kept_bytes;
	ranking->others.hits += usage->hits;
	ranking->others.misses += usage->misses;
	ranking->others.evictions += usage->evictions;
}

static void keep_largest(struct ranker *ranker)
{
	struct tfs_ranking *ranking = &ranker->ranking;

	if (ranking->count)
		qsort(ranking->steps, ranking->count, sizeof(*ranking->steps), by_size);
	while (ranking->count > ranker->most)
		add_to_others(ranking, ranking->steps[--ranking->count].usage);
	ranker->candidates.size = ranking->count * sizeof(*ranking->steps);
}

/* Most steps are smaller than the last that was kept, so few are ever sorted. */
static void consider(void *context, const struct tfs_step_report *step)
{
	struct ranker *ranker = context;
	struct tfs_ranking *ranking = &ranker->ranking;

	if (!ranker->filter(step))
		return;
	if (ranking->other_count && by_size(step, &ranking->steps[ranker->most - 1]) > 0) {
		add_to_others(ranking, step->usage);
		return;
	}
	tfs_buf_append(&ranker->candidates, step, sizeof(*step));
	ranking->steps = (struct tfs_step_report *)ranker->candidates.data;
	if (++ranking->count == 2 * ranker->most)
		keep_largest(ranker);
}

struct tfs_ranking tfs_steps_rank(const struct tfs_observer *observer, tfs_step_filter_fn *filter,
				  size_t most)
{
	struct ranker ranker = { filter, most };

	tfs_core_each_step(observer->store->core, consider, &ranker);
	keep_largest(&ranker);
	return ranker.ranking;
}

static void add_row(struct tfs_columns *table, const char *name, const char *kind, uint64_t quota,
		    const struct tfs_step_usage *usage)
{
	tfs_cell_text(table, name);
	tfs_cell_text(table, kind);
	tfs_cell_number(table, quota);
	for (size_t tier = 0; tier < TFS_TIERS; tier++)
		tfs_cell_number(table, usage->bytes[tier]);
	tfs_cell_number(table, usage->kept_bytes);
	tfs_cell_number(table, usage->hits);
	tfs_cell_number(table, usage->misses);
	tfs_cell_number(table, usage->evictions);
}

/* `counts_steps` adds a column that says how many steps a row stands for. */
static void print(struct tfs_observer *observer, tfs_step_filter_fn *filter, size_t most,
		  bool counts_steps, struct tfs_buf *out)
{
	struct tfs_ranking ranking = tfs_steps_rank(observer, filter, most);
	struct tfs_columns table;

	tfs_columns_init(&table, counts_steps ? HEADER " STEPS" : HEADER);
	for (size_t i = 0; i < ranking.count; i++) {
		const struct tfs_step_report *step = &ranking.steps[i];

		add_row(&table, step->name, tfs_step_is_cache(step->record) ? "cache" : "plain",
			tfs_step_setting(step->record, TFS_SETTING_QUOTA, 0), step->usage);
		if (counts_steps)
			tfs_cell_number(&table, 1);
	}
	if (ranking.other_count)
		add_row(&table, TFS_OTHER_STEPS, "", 0, &ranking.others);
	if (ranking.other_count && counts_steps)
		tfs_cell_number(&table, ranking.other_count);
	tfs_columns_print(&table, out);
	free(ranking.steps);
}

void tfs_sys_print_steps(struct tfs_observer *observer, struct tfs_buf *out)
{
	print(observer, tfs_step_is_in_use, TFS_SYS_ROWS_MAX, false, out);
}

void tfs_sys_print_largest_steps(struct tfs_observer *observer, struct tfs_buf *out)
{
	print(observer, tfs_step_is_in_use, LARGEST_MAX, true, out);
}

void tfs_sys_print_full_steps(struct tfs_observer *observer, struct tfs_buf *out)
{
	print(observer, is_at_quota, LARGEST_MAX, true, out);
}

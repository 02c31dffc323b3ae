#include "cluster/history.h"

#include <endian.h>

#include "common/alloc.h"
#include "common/text.h"

#define KEPT (2 * (size_t)TFS_MEMBERS_MAX)

struct loading {
	struct tfs_incarnation **found;
	size_t count;
};

const char *tfs_fate_name(enum tfs_fate fate)
{
	static const char *const names[] = { "current", "left", "crashed", "ended" };

	return names[fate];
}

static void save(struct tfs_history *history, const struct tfs_incarnation *incarnation)
{
	uint64_t key = htobe64(incarnation->id);
	struct tfs_buf record = { 0 };

	tfs_put_text(&record, incarnation->name);
	tfs_put_u64(&record, incarnation->started_ns);
	tfs_put_u64(&record, incarnation->ended_ns);
	tfs_put_u8(&record, (uint8_t)incarnation->fate);
	tfs_put_u8(&record, incarnation->is_own);
	tfs_db_put(history->db, TFS_INCARNATIONS, (struct tfs_bytes){ &key, sizeof(key) },
		   tfs_buf_bytes(&record));
	tfs_buf_finish(&record);
}

static bool load_one(void *context, struct tfs_bytes key, struct tfs_bytes value)
{
	struct loading *loading = context;
	struct tfs_reader id = tfs_reader_of(key), record = tfs_reader_of(value);
	struct tfs_incarnation *incarnation = tfs_alloc(sizeof(*incarnation));

	incarnation->id = __builtin_bswap64(tfs_get_u64(&id));
	tfs_copy_text(incarnation->name, sizeof(incarnation->name),
		      tfs_get_text(&record, TFS_NAME_MAX));
	incarnation->started_ns = tfs_get_u64(&record);
	incarnation->ended_ns = tfs_get_u64(&record);
	incarnation->fate = tfs_get_u8(&record);
	incarnation->is_own = tfs_get_u8(&record);
	if (incarnation->fate == TFS_CURRENT)
		incarnation->fate = incarnation->is_own ? TFS_CRASHED : TFS_ENDED;
	if (id.failed || record.failed || incarnation->fate > TFS_ENDED) {
		free(incarnation);
		return false;
	}
	loading->found = tfs_realloc(loading->found, (loading->count + 1) * sizeof(void *));
	loading->found[loading->count++] = incarnation;
	return true;
}

static int compare_starts(const void *left, const void *right)
{
	const struct tfs_incarnation *const *a = left, *const *b = right;

	return ((*a)->started_ns > (*b)->started_ns) - ((*a)->started_ns < (*b)->started_ns);
}

int tfs_history_load(struct tfs_history *history, struct tfs_db *db, struct tfs_why *why)
{
	struct loading loading = { 0 };
	int err = tfs_db_each(db, TFS_INCARNATIONS, load_one, &loading, why);

	history->db = db;
	if (loading.count)
		qsort(loading.found, loading.count, sizeof(void *), compare_starts);
	for (size_t i = 0; i < loading.count; i++)
		tfs_table_add_id(&history->incarnations, &loading.found[i]->slot,
				 &loading.found[i]->id);
	free(loading.found);
	return err;
}

static void forget(struct tfs_history *history, struct tfs_incarnation *incarnation)
{
	tfs_table_remove(&history->incarnations, &incarnation->slot);
	free(incarnation);
}

void tfs_history_finish(struct tfs_history *history)
{
	tfs_table_for_each (incarnation, &history->incarnations, struct tfs_incarnation)
		forget(history, incarnation);
}

static void prune(struct tfs_history *history)
{
	tfs_table_for_each (old, &history->incarnations, struct tfs_incarnation) {
		uint64_t key = htobe64(old->id);

		if (tfs_table_count(&history->incarnations) <= KEPT)
			return;
		if (old->fate == TFS_CURRENT)
			continue;
		tfs_db_delete(history->db, TFS_INCARNATIONS,
			      (struct tfs_bytes){ &key, sizeof(key) });
		forget(history, old);
	}
}

/* A peer that was current when this node last stopped may well be so still. */
void tfs_history_start(struct tfs_history *history, uint64_t id, const char *name, bool is_own)
{
	struct tfs_incarnation *incarnation = tfs_table_find_id(&history->incarnations, id);

	if (incarnation && incarnation->fate == TFS_CURRENT)
		return;
	if (!incarnation) {
		incarnation = tfs_alloc(sizeof(*incarnation));
		incarnation->id = id;
		incarnation->started_ns = tfs_clock_ns(CLOCK_REALTIME);
		incarnation->is_own = is_own;
		tfs_copy_text(incarnation->name, sizeof(incarnation->name), name);
		tfs_table_add_id(&history->incarnations, &incarnation->slot, &incarnation->id);
	}
	incarnation->fate = TFS_CURRENT;
	incarnation->ended_ns = 0;
	save(history, incarnation);
	prune(history);
}

void tfs_history_end(struct tfs_history *history, uint64_t id)
{
	struct tfs_incarnation *incarnation = tfs_table_find_id(&history->incarnations, id);

	if (!incarnation)
		return;
	incarnation->fate = incarnation->is_own ? TFS_LEFT : TFS_ENDED;
	incarnation->ended_ns = tfs_clock_ns(CLOCK_REALTIME);
	save(history, incarnation);
}

bool tfs_history_saw_end(const struct tfs_history *history, uint64_t id)
{
	const struct tfs_incarnation *incarnation = tfs_table_find_id(&history->incarnations, id);

	return incarnation && (incarnation->ended_ns || incarnation->fate == TFS_CRASHED);
}

bool tfs_history_is_own(const struct tfs_history *history, uint64_t id)
{
	const struct tfs_incarnation *incarnation = tfs_table_find_id(&history->incarnations, id);

	return incarnation && incarnation->is_own;
}

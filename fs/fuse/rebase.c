/* Keeping track of what a draft has written, so that it can be laid over a newer version. */
#include "fs/fuse/draft.h"

struct extent {
	uint64_t start, end;
};

struct rebase {
	struct tfs_turn turn, merge;
	struct tfs_outcome newer; /* its block is referenced */
	struct tfs_op *asker;
	tfs_draft_fn *done;
};

static struct extent *extents_of(const struct tfs_draft *draft, size_t *count)
{
	*count = draft->written.size / sizeof(struct extent);
	return (struct extent *)draft->written.data;
}

static int compare_starts(const void *left, const void *right)
{
	const struct extent *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

static void sort_and_join(struct tfs_draft *draft)
{
	size_t count, last = 0;
	struct extent *all = extents_of(draft, &count);

	if (!count)
		return;
	qsort(all, count, sizeof(*all), compare_starts);
	for (size_t i = 1; i < count; i++) {
		if (all[i].start <= all[last].end)
			all[last].end = tfs_max(all[last].end, all[i].end);
		else
			all[++last] = all[i];
	}
	draft->written_when_sorted = draft->written.size = (last + 1) * sizeof(*all);
}

void tfs_draft_note_write(struct tfs_draft *draft, uint64_t start, uint64_t end)
{
	size_t count;
	struct extent *all = extents_of(draft, &count);

	if (start >= draft->written_from)
		return;
	if (count && all[count - 1].end == start) {
		all[count - 1].end = end;
		return;
	}
	tfs_buf_append(&draft->written, &(struct extent){ start, end }, sizeof(*all));
	if (draft->written.size > 2 * draft->written_when_sorted)
		sort_and_join(draft);
}

void tfs_draft_note_commit(struct tfs_draft *draft)
{
	draft->written.size = draft->written_when_sorted = 0;
	draft->written_from = UINT64_MAX;
}

static void finish(struct rebase *rebase, struct tfs_draft *draft)
{
	if (!draft->err)
		draft->base_id = rebase->newer.id;
	rebase->done(rebase->asker, draft);
	tfs_block_unref(rebase->newer.block);
	free(rebase);
	tfs_draft_leave(draft);
}

static void fill_gaps(struct tfs_turn *turn, struct tfs_draft *draft)
{
	const struct tfs_block *newer = tfs_container_of(turn, struct rebase, merge)->newer.block;
	uint64_t limit = tfs_min(tfs_min(newer->size, draft->written_from), turn->end), at = 0;
	size_t count;
	const struct extent *all = extents_of(draft, &count);

	for (size_t i = 0; at < limit; i++) {
		uint64_t end = i < count ? tfs_min(all[i].start, limit) : limit;

		memcpy(tfs_block_data(draft->block) + at, tfs_block_data(newer) + at, end - at);
		at = i < count ? all[i].end : limit;
	}
}

static void on_merged(struct tfs_turn *turn, struct tfs_draft *draft, int err)
{
	if (!err)
		draft->size = turn->end;
	finish(tfs_container_of(turn, struct rebase, merge), draft);
}

static void adopt(struct tfs_draft *draft, const struct tfs_outcome *newer)
{
	tfs_block_unref(draft->block);
	draft->block = tfs_block_ref(newer->block);
	draft->size = newer->block->size;
	draft->is_borrowed = true;
	draft->meta = newer->meta;
	draft->meta.copies = 0;
	draft->typing = TFS_TYPE_INHERITED;
	draft->is_dirty = draft->is_only_created = false;
	tfs_draft_unclaim(draft);
}

/* Only now that it is this turn is it known what has been written, and so what room is needed. */
static void run_rebase(struct tfs_turn *turn, struct tfs_draft *draft, int err)
{
	struct rebase *rebase = tfs_container_of(turn, struct rebase, turn);
	uint64_t size =
		tfs_max(draft->size, tfs_min(rebase->newer.block->size, draft->written_from));

	if (!err && (!draft->is_dirty || draft->is_only_created)) {
		adopt(draft, &rebase->newer);
	} else if (!err && draft->written_from && size) {
		sort_and_join(draft);
		rebase->merge = (struct tfs_turn){
			.start = size, .end = size, .work = fill_gaps, .run = on_merged
		};
		tfs_list_insert_after(&draft->turns, &rebase->merge.link);
		return;
	}
	finish(rebase, draft);
}

void tfs_draft_rebase(struct tfs_draft *draft, const struct tfs_outcome *newer, struct tfs_op *op,
		      tfs_draft_fn *done)
{
	struct rebase *rebase = tfs_alloc(sizeof(*rebase));

	rebase->turn.run = run_rebase;
	rebase->newer = (struct tfs_outcome){ .id = newer->id,
					      .meta = newer->meta,
					      .block = tfs_block_ref(newer->block) };
	rebase->asker = op;
	rebase->done = done;
	draft->users++;
	tfs_draft_queue_turn(draft, &rebase->turn);
}

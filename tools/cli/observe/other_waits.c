#include "tools/cli/observe/other_waits.h"

#include "common/names.h"
#include "common/text.h"

typedef void detail_fn(const json_t *row, const json_t *nodes, struct tfs_buf *sentence);

static void say_nodes_down(const json_t *row, const json_t *nodes, struct tfs_buf *sentence)
{
	struct tfs_names down = { 0 };

	tfs_for_each_row (node, nodes)
		if (!tfs_row_is(node, "state", "up"))
			tfs_names_add(&down, tfs_row_text(node, "name"));
	if (down.count)
		tfs_buf_printf(sentence, "; no answer from %s", tfs_names_text(&down));
}

static void say_peer(const json_t *row, const json_t *nodes, struct tfs_buf *sentence)
{
	if (tfs_row_is(row, "PEER", "-"))
		tfs_buf_printf(sentence, " has no home to ask for the moment");
	else
		tfs_buf_printf(sentence, " waits for node %s", tfs_row_text(row, "PEER"));
	say_nodes_down(row, nodes, sentence);
}

static void say_nodes_up(const json_t *row, const json_t *nodes, struct tfs_buf *sentence)
{
	size_t count = 0;

	tfs_for_each_row (node, nodes)
		count += tfs_row_is(node, "state", "up");
	tfs_buf_printf(sentence, "; %zu %s up", count, count == 1 ? "node is" : "nodes are");
	say_nodes_down(row, nodes, sentence);
}

/* A read that waits for room does not keep the size that it found. */
static void say_pool(const json_t *row, const json_t *nodes, struct tfs_buf *sentence)
{
	const json_t *node = tfs_rows_find(nodes, "name", tfs_row_text(row, "NODE"));
	const json_t *pool =
		tfs_rows_find(json_object_get(node, "pools"), "space", tfs_row_text(row, "SPACE"));

	if (tfs_row_count(row, "SIZE"))
		tfs_buf_printf(sentence, " for %s", tfs_size_text(tfs_row_count(row, "SIZE")).text);
	if (pool)
		tfs_buf_printf(sentence, ": %s of the %s pool's %s is in use",
			       tfs_size_text(tfs_row_count(pool, "used")).text,
			       tfs_row_text(pool, "space"),
			       tfs_size_text(tfs_row_count(pool, "capacity")).text);
	tfs_buf_printf(sentence, "; remove steps that are finished, or see the pins");
}

static const struct kind {
	const char *state, *reason, *words;
	detail_fn *say_more; /* or NULL */
} kinds[] = {
	{ "waiting-for-room", "no-room", "there is no room", say_pool },
	{ "waiting-for-copies", "copies", "published, but too few nodes have a copy yet",
	  say_nodes_up },
	{ "waiting-for-readers", "withdrawing",
	  "its share is being withdrawn, once the reads that are under way have ended",
	  say_nodes_down },
	{ "handing-over", "handing-over", "its node is stopping, and no other has a copy yet",
	  say_nodes_up },
	{ "stopping", "handing-over", "the node stops once others keep what only it holds",
	  say_nodes_down },
	{ "publishing", "unanswered", "its publish", say_peer },
	{ "updating", "unanswered", "its atomic operation", say_peer },
	{ "reserving", "unanswered", "its reservation", say_peer },
	{ "removing", "unanswered", "its removal", say_peer },
	{ "looking-up", "unanswered", "its lookup", say_peer },
	{ "listing", "unanswered", "its listing", say_peer },
	{ "changing-step", "unanswered", "its change of the step", say_peer },
	{ "allocating", "allocating", "the node is adding memory to its pool" },
	{ "mapping", "mapping",
	  "the process has yet to map the pool's memory; see whether it is stopped" },
	{ "copying", "copying",
	  "it is being copied into the pool; if that lasts, see whether the process is stopped" },
	{ "trimming", "trimming",
	  "a trim waits until the node and its clients have unmapped the memory" },
};

static const struct kind *kind_of(const json_t *row)
{
	for (size_t i = 0; i < TFS_COUNT(kinds); i++)
		if (tfs_row_is(row, "STATE", kinds[i].state))
			return &kinds[i];
	return NULL;
}

bool tfs_is_other_wait(const json_t *row)
{
	return kind_of(row);
}

const char *tfs_explain_other_wait(const json_t *row, const json_t *nodes, struct tfs_buf *sentence)
{
	const struct kind *kind = kind_of(row);

	if (!kind)
		return NULL;
	tfs_buf_printf(sentence, "%s", kind->words);
	if (kind->say_more)
		kind->say_more(row, nodes, sentence);
	return kind->reason;
}

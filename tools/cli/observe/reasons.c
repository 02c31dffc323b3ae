#include "tools/cli/observe/reasons.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/buf.h"
#include "common/names.h"
#include "tensor/edge.h"
#include "tools/cli/observe/other_waits.h"
#include "tools/cli/output.h"

#define KEYS_PER_QUESTION 128
#define NEAREST_SHOWN 3
#define RANKS_MAX 65536

/* One waiter's case. */
struct inquest {
	const json_t *waiter, *transfers, *nodes;
	json_t *clues; /* about its key, from every node */
	json_t *nearest;
	struct tfs_buf sentence;
};

/* Step and key, as the two words of a question. */
struct subject {
	char text[4 * (TENSORFS_STEP_MAX + TFS_KEY_MAX) + 4];
};

static struct subject subject_of(const json_t *row)
{
	struct subject subject;

	tfs_escape(tfs_row_text(row, "STEP"), " \\", subject.text, 4 * TENSORFS_STEP_MAX + 1);

	char *end = stpcpy(subject.text + strlen(subject.text), " ");

	tfs_escape(tfs_row_text(row, "KEY"), " \\", end, 4 * TFS_KEY_MAX + 1);
	return subject;
}

/* `clues` has an array for each subject. */
static int ask_for_clues(struct tfs_target *target, struct tfs_buf *question, json_t *clues,
			 struct tfs_why *why)
{
	json_t *answers = NULL;
	int err =
		question->size ? tfs_ask_cluster(target, (char *)question->data, &answers, why) : 0;
	json_t *rows = tfs_answers_join(answers, "clues");

	tfs_for_each_row (row, rows)
		json_array_append(json_object_get(clues, subject_of(row).text), row);
	json_decref(rows);
	json_decref(answers);
	tfs_buf_finish(question);
	return err;
}

static int gather_clues(struct tfs_target *target, const json_t *waiters, json_t *clues,
			struct tfs_why *why)
{
	struct tfs_buf question = { 0 };

	tfs_for_each_row (waiter, waiters) {
		struct subject subject = subject_of(waiter);

		if (tfs_row_is(waiter, "STATE", "in-transit") || tfs_is_other_wait(waiter) ||
		    json_object_get(clues, subject.text))
			continue;
		json_object_set_new(clues, subject.text, json_array());
		tfs_buf_printf(&question, "%s %s", question.size ? "" : "clues", subject.text);

		bool is_full = json_object_size(clues) % KEYS_PER_QUESTION == 0;
		int err = is_full ? ask_for_clues(target, &question, clues, why) : 0;

		if (err)
			return err;
	}
	return ask_for_clues(target, &question, clues, why);
}

static bool is_down(const struct inquest *inquest, const char *name)
{
	const json_t *node = tfs_rows_find(inquest->nodes, "name", name);

	return node && !tfs_row_is(node, "state", "up");
}

static struct tfs_names names_of_down(const struct inquest *inquest)
{
	struct tfs_names down = { 0 };

	tfs_for_each_row (node, inquest->nodes)
		if (!tfs_row_is(node, "state", "up"))
			tfs_names_add(&down, tfs_row_text(node, "name"));
	return down;
}

static bool is_published(const struct inquest *inquest)
{
	return tfs_rows_find(inquest->clues, "CLUE", "published");
}

static void say_who(struct inquest *inquest, const json_t *clue)
{
	if (tfs_row_is(clue, "COMMAND", "-"))
		tfs_buf_printf(&inquest->sentence, "a process");
	else
		tfs_buf_printf(&inquest->sentence, "%s (pid %s)", tfs_row_text(clue, "COMMAND"),
			       tfs_row_text(clue, "PID"));
	tfs_buf_printf(&inquest->sentence, " on %s", tfs_row_text(clue, "NODE"));
}

static struct tfs_word age_of(const json_t *clue)
{
	return tfs_age_text((uint64_t)(tfs_row_real(clue, "AGE") * 1000));
}

static void say_progress(struct inquest *inquest, const char *source)
{
	const char *transport = "-";
	uint64_t size = 0, moved = 0;

	tfs_for_each_row (transfer, inquest->transfers) {
		if (tfs_row_is(transfer, "DIRECTION", "in") &&
		    tfs_row_is(transfer, "PEER", source)) {
			transport = tfs_row_text(transfer, "TRANSPORT");
			size += tfs_row_count(transfer, "SIZE");
			moved += tfs_row_count(transfer, "MOVED");
		}
	}
	if (strcmp(transport, "-") != 0)
		tfs_buf_printf(&inquest->sentence, " over %s", transport);
	if (size)
		tfs_buf_printf(&inquest->sentence, ", %.0f%% of %s",
			       100 * (double)moved / (double)size, tfs_size_text(size).text);
}

/* Each of these gives the reason and says the sentence, or gives NULL if it is not the cause. */

static const char *try_transit(struct inquest *inquest)
{
	const char *source = tfs_row_text(inquest->waiter, "PEER");

	if (!tfs_row_is(inquest->waiter, "STATE", "in-transit"))
		return NULL;
	tfs_buf_printf(&inquest->sentence, "in transit");
	if (strcmp(source, "-") != 0)
		tfs_buf_printf(&inquest->sentence, " from %s", source);
	say_progress(inquest, source);
	if (is_down(inquest, source))
		tfs_buf_printf(&inquest->sentence, "; %s does not answer", source);
	return "in-transit";
}

static const char *try_lock(struct inquest *inquest)
{
	const json_t *clue = tfs_rows_find(inquest->clues, "CLUE", "locking");

	if (tfs_row_is(inquest->waiter, "STATE", "waiting-for-rename")) {
		tfs_buf_printf(&inquest->sentence, "its folder is being renamed");
		return "renaming";
	}
	if (!tfs_row_is(inquest->waiter, "STATE", "waiting-for-lock"))
		return NULL;
	tfs_buf_printf(&inquest->sentence, "it is locked by ");
	if (clue)
		say_who(inquest, clue);
	else
		tfs_buf_printf(&inquest->sentence, "a node that does not answer");
	return "locked";
}

static const char *try_member(struct inquest *inquest)
{
	struct tfs_names down = names_of_down(inquest);

	if (!tfs_row_is(inquest->waiter, "STATE", "waiting-for-member"))
		return NULL;
	tfs_buf_printf(&inquest->sentence,
		       "its latest value may be with a node that does not answer");
	if (down.count)
		tfs_buf_printf(&inquest->sentence,
			       ": %s; bring that back, or run tensorfs nodes --forget",
			       tfs_names_text(&down));
	return "silent-member";
}

static const char *try_writer(struct inquest *inquest)
{
	const json_t *clue = tfs_rows_find(inquest->clues, "CLUE", "writing");

	if (!clue)
		return NULL;
	tfs_buf_printf(&inquest->sentence, "a writer still has it open: ");
	say_who(inquest, clue);
	return "writing";
}

static const char *try_home(struct inquest *inquest)
{
	const char *home = tfs_row_text(inquest->waiter, "PEER");
	bool has_none = tfs_row_is(inquest->waiter, "STATE", "no-home");
	struct tfs_edge edge;

	if (is_down(inquest, home))
		tfs_buf_printf(&inquest->sentence, "its home, node %s, does not answer", home);
	else if (has_none && !strcmp(home, "-") &&
		 !tfs_edge_parse(tfs_row_text(inquest->waiter, "KEY"), &edge, NULL))
		tfs_buf_printf(&inquest->sentence, "its source, task %s, is not in the cluster",
			       edge.source_task);
	else if (has_none)
		tfs_buf_printf(&inquest->sentence, "its node has no home to ask for the moment");
	else if (is_published(inquest) && tfs_row_is(inquest->waiter, "STATE", "waiting"))
		tfs_buf_printf(&inquest->sentence,
			       "published, but its home, node %s, has yet to say so", home);
	return inquest->sentence.size ? "no-home" : NULL;
}

static const char *try_discard(struct inquest *inquest)
{
	const json_t *killed = tfs_rows_find(inquest->clues, "CLUE", "killed");
	const json_t *clue = killed ? killed : tfs_rows_find(inquest->clues, "CLUE", "failed");

	if (!clue)
		return NULL;
	tfs_buf_printf(&inquest->sentence, "its producer %s %s ago: ", killed ? "died" : "failed",
		       age_of(clue).text);
	say_who(inquest, clue);
	if (killed)
		tfs_buf_printf(&inquest->sentence, " was killed while writing");
	else
		tfs_buf_printf(&inquest->sentence, ": %s", tfs_row_text(clue, "DETAIL"));
	return killed ? "producer-died" : "producer-failed";
}

static const char *try_loss(struct inquest *inquest)
{
	const json_t *clue = tfs_rows_find(inquest->clues, "CLUE", "lost");

	if (!clue)
		return NULL;
	tfs_buf_printf(&inquest->sentence,
		       "its producer died: node %s restarted or left with the only copy",
		       tfs_row_text(clue, "DETAIL"));
	return "producer-died";
}

static double by_nearness(const json_t *clue)
{
	return -tfs_row_real(clue, "DISTANCE");
}

static void say_nearest(struct inquest *inquest)
{
	tfs_rows_sort(inquest->clues, by_nearness);
	tfs_for_each_row (clue, inquest->clues) {
		size_t shown = json_array_size(inquest->nearest);

		if (!tfs_row_is(clue, "CLUE", "near") || shown == NEAREST_SHOWN)
			continue;
		tfs_buf_printf(&inquest->sentence, "%s %s/%s",
			       shown ? "," : "; nearest:", tfs_row_text(clue, "OTHER_STEP"),
			       tfs_row_text(clue, "DETAIL"));
		json_array_append_new(inquest->nearest,
				      json_pack("{so so}", "step",
						tfs_row_string(clue, "OTHER_STEP"), "key",
						tfs_row_string(clue, "DETAIL")));
	}
}

/* Nobody announces what it will publish, so a node that is down can only be suspected. */
static void say_suspects(struct inquest *inquest)
{
	struct tfs_names down = names_of_down(inquest);

	if (down.count)
		tfs_buf_printf(&inquest->sentence,
			       "; its producer may have died: no answer from %s",
			       tfs_names_text(&down));
}

static const char *try_sameness(struct inquest *inquest)
{
	if (!is_published(inquest))
		return NULL;
	tfs_buf_printf(&inquest->sentence, "it wants a newer value, and nobody has published one");
	say_suspects(inquest);
	return "unpublished";
}

/* A group's messages are keys such as "barrier.<session>.<round>.<from>-<to>". */
static const char *try_group(struct inquest *inquest)
{
	static const char *const calls[] = { "greeting",   "barrier",	 "broadcast",
					     "all_gather", "all_reduce", "nccl_id" };
	char call[32], rank[16], receiver;

	if (sscanf(tfs_row_text(inquest->waiter, "KEY"), "%31[a-z_].%*[0-9a-f].%*[0-9].%15[0-9]-%c",
		   call, rank, &receiver) != 3)
		return NULL;
	for (size_t i = 0; i < TFS_COUNT(calls); i++) {
		if (strncmp(call, calls[i], strlen(calls[i])) != 0)
			continue;
		tfs_buf_printf(&inquest->sentence,
			       "nobody has published it: the group's %s waits for rank %s", call,
			       rank);
		say_suspects(inquest);
		return "unpublished";
	}
	return NULL;
}

/* One rank's part of a version of a state dict. */
struct part {
	unsigned long long version;
	unsigned long rank, size;
};

static bool parse_part(const json_t *clue, struct part *part)
{
	char version[20], rank[8], size[8], extra;

	if (!tfs_row_is(clue, "CLUE", "rank") ||
	    sscanf(tfs_row_text(clue, "DETAIL"), "v%19[0-9]/rank.%7[0-9].of.%7[0-9]%c", version,
		   rank, size, &extra) != 3)
		return false;
	*part = (struct part){ strtoull(version, NULL, 10), strtoul(rank, NULL, 10),
			       strtoul(size, NULL, 10) };
	return part->rank < part->size && part->size <= RANKS_MAX;
}

static void find_missing_ranks(const json_t *clues, struct part of, struct tfs_names *missing)
{
	bool *has_published = tfs_alloc(of.size * sizeof(bool));
	struct part part;
	char rank[24];

	tfs_for_each_row (clue, clues)
		if (parse_part(clue, &part) && part.version == of.version && part.size == of.size)
			has_published[part.rank] = true;
	for (unsigned long i = 0; i < of.size; i++) {
		snprintf(rank, sizeof(rank), "%lu", i);
		if (!has_published[i])
			tfs_names_add(missing, rank);
	}
	free(has_published);
}

/* Quick ranks may be several versions ahead. The oldest that is not whole will come first. */
static const char *try_ranks(struct inquest *inquest)
{
	struct tfs_names missing = { 0 };
	struct part part, oldest = { 0 };

	tfs_for_each_row (clue, inquest->clues)
		if (parse_part(clue, &part) && (!oldest.size || part.version < oldest.version))
			oldest = part;
	if (oldest.size)
		find_missing_ranks(inquest->clues, oldest, &missing);
	if (!missing.count)
		return NULL;
	tfs_buf_printf(&inquest->sentence,
		       "version %llu has %lu of %lu parts: it waits for rank%s %s", oldest.version,
		       oldest.size - missing.count, oldest.size, missing.count > 1 ? "s" : "",
		       tfs_names_text(&missing));
	say_suspects(inquest);
	return "unpublished";
}

static const char *try_absence(struct inquest *inquest)
{
	tfs_buf_printf(&inquest->sentence, "nobody has published it");
	say_nearest(inquest);
	say_suspects(inquest);
	return "unpublished";
}

static json_t *explain(struct inquest *inquest)
{
	static const char *(*const causes[])(struct inquest *) = {
		try_transit, try_lock, try_member,   try_writer, try_home,    try_ranks,
		try_discard, try_loss, try_sameness, try_group,	 try_absence,
	};
	const json_t *row = inquest->waiter;
	const char *reason = tfs_explain_other_wait(row, inquest->nodes, &inquest->sentence);

	inquest->nearest = json_array();
	for (size_t i = 0; !reason; i++)
		reason = causes[i](inquest);

	json_t *waiter = json_pack(
		"{so so so so so sf ss so so}", "node", tfs_row_string(row, "NODE"), "pid",
		tfs_row_integer(row, "PID"), "command", tfs_row_optional(row, "COMMAND"), "step",
		tfs_row_string(row, "STEP"), "key", tfs_row_string(row, "KEY"), "age",
		tfs_row_real(row, "AGE"), "reason", reason, "why",
		tfs_json_text((const char *)inquest->sentence.data), "nearest", inquest->nearest);

	tfs_buf_finish(&inquest->sentence);
	return waiter;
}

int tfs_reasons_find(struct tfs_target *target, const json_t *rows, const json_t *answers,
		     const json_t *nodes, json_t *waiters, struct tfs_why *why)
{
	json_t *clues = json_object();
	int err = gather_clues(target, rows, clues, why);

	tfs_for_each_row (row, rows) {
		struct inquest inquest = {
			.waiter = row,
			.transfers = tfs_answer_of(answers, "transfers", tfs_row_text(row, "NODE")),
			.nodes = nodes,
			.clues = json_object_get(clues, subject_of(row).text),
		};

		json_array_append_new(waiters, explain(&inquest));
	}
	json_decref(clues);
	return err;
}

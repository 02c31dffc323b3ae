#include "fs/rendezvous/rename.h"

#include <errno.h>
#include <stdio.h>

#include "common/alloc.h"
#include "common/text.h"
#include "fs/rendezvous/core.h"

#define MOVES_AT_ONCE 64

/* For a file that has been closed, but not yet published. */
#define PENDING_TIMEOUT_MS 5000

/* More than one rename adds, so that a node that was cut off in one cannot outbid its repair. */
#define REPAIR_STRIDE 4

struct move;
typedef void move_fn(struct move *move);
typedef void stage_fn(struct tfs_rename *rename);

/* One key on its way. */
struct move {
	struct tfs_request request;
	struct tfs_rename *rename;
	const char *key;
	size_t index;
	bool had_copies;
	char target[TFS_KEY_MAX + 1];
};

struct tfs_rename {
	struct tfs_core *core;
	struct tfs_rename_request asked; /* without `from`, it only repairs */
	char step[TENSORFS_STEP_MAX + 1], from[TFS_KEY_MAX + 1], to[TFS_KEY_MAX + 1];
	uint64_t claim;
	uint64_t stamp; /* that it last gave the hidden folder */
	struct tfs_request request;
	stage_fn *next; /* after the request, or after all moves */
	int err;
	struct tfs_why why;
	bool is_committed;

	struct tfs_buf keys; /* of the last listing */
	uint64_t *moved_ids; /* for each of them, the value that has its new name, or 0 */
	move_fn *start_move;
	size_t next_offset, next_index, busy;
	struct move moves[MOVES_AT_ONCE];
};

static void fail(struct tfs_rename *rename, int err, const char *why)
{
	if (!rename->err && err)
		rename->err = tfs_fail(&rename->why, err, "%s", why);
}

static void refuse(struct tfs_rename *rename, int err, const char *key, const char *why)
{
	struct tfs_why sentence;

	tfs_why_set(&sentence, "step %s, folder '%.200s': not renamed, since '%.200s' %s",
		    rename->step, rename->from, key, why);
	fail(rename, err, sentence.text);
}

/* Fails the rename if it has not. Another node may then be repairing, so nothing may be touched. */
static bool has_lock(struct tfs_rename *rename)
{
	bool is_held = tfs_core_locks(rename->core, rename->claim);

	if (!is_held)
		fail(rename, -EHOSTDOWN,
		     "this node was cut off during the rename, which may or may not have happened");
	return is_held;
}

static void finish(struct tfs_rename *rename)
{
	tfs_core_unclaim(rename->core, rename->claim);
	if (rename->asked.from)
		rename->asked.done(rename->asked.context, rename->is_committed ? 0 : rename->err,
				   rename->is_committed ? "" : rename->why.text);
	else
		tfs_step_get(rename->core, rename->step)->is_being_repaired = false;
	tfs_buf_finish(&rename->keys);
	free(rename->moved_ids);
	free(rename);
}

static void submit(struct tfs_rename *rename, struct tfs_request *slot, struct tfs_request request)
{
	*slot = request;
	slot->step = rename->step;
	slot->flags |= TFS_EVEN_IF_HIDDEN;
	if (request.verb == TFS_REPUBLISH || request.verb == TFS_UNLINK)
		slot->if_hidden_stamp = rename->stamp;
	slot->pid = rename->asked.pid;
	tfs_core_submit(rename->core, slot);
}

/* A listing that fails ends the rename, as does the loss of its lock. */
static void on_answer(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_rename *rename = tfs_container_of(request, struct tfs_rename, request);

	if (request->verb == TFS_LIST) {
		rename->keys.size = 0;
		tfs_buf_append(&rename->keys, outcome->names.data, outcome->names.size);
	}
	fail(rename, outcome->status, outcome->why);
	if (!outcome->status && has_lock(rename))
		rename->next(rename);
	else
		finish(rename);
}

static void ask(struct tfs_rename *rename, struct tfs_request request, stage_fn *next)
{
	request.done = on_answer;
	rename->next = next;
	submit(rename, &rename->request, request);
}

static void lock(struct tfs_rename *rename, stage_fn *next)
{
	struct tfs_request request = {
		.verb = TFS_LOCK,
		.key = "/",
		.claim = rename->claim,
		.lock = tfs_lock_at(TFS_OFFSET_OF_RENAME, TFS_LOCK_EXCLUSIVE),
	};

	request.lock.pid = rename->asked.pid;
	ask(rename, request, next);
}

static void list(struct tfs_rename *rename, const char *folder, stage_fn *next)
{
	ask(rename,
	    (struct tfs_request){ .verb = TFS_LIST,
				  .key = folder,
				  .flags = TFS_IN_FOLDER | TFS_WHOLE_TREE | TFS_EVERY_HOME },
	    next);
}

/* With a stride of 0 it changes nothing, but brings this node the newest that any node knows. */
static void hide(struct tfs_rename *rename, const char *folder, uint64_t stride, stage_fn *next)
{
	rename->stamp = tfs_core_step(rename->core, rename->step)->hidden_stamp + stride;
	ask(rename, (struct tfs_request){ .verb = TFS_HIDE_FOLDER, .key = folder, .value = stride },
	    next);
}

static const char *hidden_folder(const struct tfs_rename *rename)
{
	return tfs_core_step(rename->core, rename->step)->hidden_folder;
}

static void count_down(struct tfs_rename *rename)
{
	if (!--rename->busy)
		rename->next(rename);
}

static bool has_next_key(const struct tfs_rename *rename)
{
	return rename->next_offset < rename->keys.size;
}

static void take_next_key(struct move *move)
{
	struct tfs_rename *rename = move->rename;

	move->key = (const char *)rename->keys.data + rename->next_offset;
	move->index = rename->next_index++;
	rename->next_offset += strlen(move->key) + 1;
	rename->start_move(move);
}

static void continue_with(struct move *move)
{
	if (has_next_key(move->rename))
		take_next_key(move);
	else
		count_down(move->rename);
}

/* It counts as busy itself, so that `next` cannot end the rename while moves are being started. */
static void for_each_key(struct tfs_rename *rename, move_fn *start_move, stage_fn *next)
{
	rename->start_move = start_move;
	rename->next = next;
	rename->next_offset = rename->next_index = 0;
	rename->busy = 1;
	for (size_t i = 0; i < MOVES_AT_ONCE && has_next_key(rename); i++) {
		rename->busy++;
		rename->moves[i].rename = rename;
		take_next_key(&rename->moves[i]);
	}
	count_down(rename);
}

static struct move *move_of(struct tfs_request *request)
{
	return tfs_container_of(request, struct move, request);
}

static void on_removed(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_rename *rename = move_of(request)->rename;

	/* The folder then stays hidden, for a later repair. */
	if (outcome->status && outcome->status != -ENOENT) {
		fail(rename, outcome->status, outcome->why);
		rename->next = finish;
	}
	continue_with(move_of(request));
}

/* A key that was written under its old name meanwhile stays there. */
static void remove_key(struct move *move)
{
	struct tfs_rename *rename = move->rename;
	uint64_t id = rename->is_committed ? rename->moved_ids[move->index] : 0;

	if (!has_lock(rename)) {
		rename->next_offset = rename->keys.size;
		rename->next = finish;
		continue_with(move);
		return;
	}
	submit(rename, &move->request,
	       (struct tfs_request){ .verb = rename->is_committed && !id ? TFS_STAT : TFS_UNLINK,
				     .key = move->key,
				     .if_id = id,
				     .done = on_removed });
}

static void unhide_and_finish(struct tfs_rename *rename)
{
	hide(rename, NULL, 1, finish);
}

static void remove_listed_and_finish(struct tfs_rename *rename)
{
	for_each_key(rename, remove_key, unhide_and_finish);
}

static void on_old_folder_hidden(struct tfs_rename *rename)
{
	rename->is_committed = true;
	remove_listed_and_finish(rename);
}

/* Asking for the lock again shows that nobody has taken this node for dead, and repaired. */
static void confirm_commit(struct tfs_rename *rename)
{
	lock(rename, on_old_folder_hidden);
}

static void commit_or_undo(struct tfs_rename *rename)
{
	if (!has_lock(rename))
		finish(rename);
	else if (rename->err)
		list(rename, rename->to, remove_listed_and_finish);
	else
		hide(rename, rename->from, 1, confirm_commit);
}

static void end_move(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	fail(move_of(request)->rename, outcome->status, outcome->why);
	continue_with(move_of(request));
}

/* The old name has the only other copies until the new one has its own. */
static void on_republished(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct move *move = move_of(request);

	if (outcome->status == -ENOENT) {
		refuse(move->rename, -EBUSY, move->key, "has changed meanwhile");
		continue_with(move);
	} else if (outcome->status || !move->had_copies) {
		end_move(request, outcome);
	} else {
		submit(move->rename, request,
		       (struct tfs_request){
			       .verb = TFS_WAIT_REPLICAS, .key = move->target, .done = end_move });
	}
}

uint64_t tfs_outcome_holder(const struct tfs_outcome *outcome)
{
	for (size_t i = 0; i < outcome->holder_count; i++)
		if (outcome->holders[i] == outcome->meta.owner)
			return outcome->meta.owner;
	return outcome->holder_count ? outcome->holders[0] : 0;
}

static void on_found(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct move *move = move_of(request);
	struct tfs_rename *rename = move->rename;

	if (outcome->status == -ETIMEDOUT)
		refuse(rename, -EBUSY, move->key, "is still open on another node, or has gone");
	else if (outcome->status != -ENOENT)
		fail(rename, outcome->status, outcome->why);
	if (!outcome->status && !outcome->holder_count)
		refuse(rename, -EHOSTDOWN, move->key, "is held only by unreachable nodes");
	if (outcome->status || rename->err) {
		continue_with(move);
		return;
	}
	rename->moved_ids[move->index] = outcome->id;
	move->had_copies =
		outcome->meta.copies > 1 && outcome->holder_count >= outcome->meta.copies;
	submit(rename, request,
	       (struct tfs_request){ .verb = TFS_REPUBLISH,
				     .key = move->target,
				     .meta = &outcome->meta,
				     .id = outcome->id,
				     .holder = tfs_outcome_holder(outcome),
				     .done = on_republished });
}

/* A file that another node has closed is waited for. One that is open here moves with its inode. */
static void copy_name(struct move *move)
{
	struct tfs_rename *rename = move->rename;
	bool is_open_here = tfs_claims_include(rename->core, rename->step, move->key);

	if (!tfs_key_is_in(move->key, rename->from) ||
	    snprintf(move->target, sizeof(move->target), "%s%s", rename->to,
		     move->key + strlen(rename->from)) > TFS_KEY_MAX)
		refuse(rename, -ENAMETOOLONG, move->key, "would get too long a name");
	if (rename->err) {
		rename->next_offset = rename->keys.size;
		continue_with(move);
		return;
	}
	submit(rename, &move->request,
	       (struct tfs_request){ .verb = is_open_here ? TFS_STAT : TFS_GET,
				     .flags = TFS_LOOK_ONLY,
				     .key = move->key,
				     .timeout_ms = PENDING_TIMEOUT_MS,
				     .done = on_found });
}

static void copy_names(struct tfs_rename *rename)
{
	for_each_key(rename, copy_name, commit_or_undo);
}

static size_t count_keys(const struct tfs_rename *rename)
{
	size_t count = 0;

	for (size_t i = 0; i < rename->keys.size; i++)
		count += !rename->keys.data[i];
	return count;
}

static void on_source_listed(struct tfs_rename *rename)
{
	if (!rename->keys.size)
		refuse(rename, -ENOENT, rename->from, "has gone");
	rename->moved_ids = tfs_alloc((count_keys(rename) + 1) * sizeof(*rename->moved_ids));
	if (rename->err)
		finish(rename);
	else
		hide(rename, rename->to, 1, copy_names);
}

static void on_target_listed(struct tfs_rename *rename)
{
	size_t marker_size = strlen(rename->to) + sizeof("/" TFS_MARKER_LEAF);
	bool is_empty = rename->keys.size == marker_size &&
			!strcmp(tfs_key_leaf((const char *)rename->keys.data), TFS_MARKER_LEAF);

	if (rename->keys.size && rename->asked.is_exclusive)
		refuse(rename, -EEXIST, rename->to, "exists");
	else if (rename->keys.size && !is_empty)
		refuse(rename, -ENOTEMPTY, rename->to, "is not empty");
	if (rename->err)
		finish(rename);
	else
		list(rename, rename->from, on_source_listed);
}

static void begin(struct tfs_rename *rename)
{
	if (rename->asked.from && !rename->err)
		list(rename, rename->to, on_target_listed);
	else
		finish(rename);
}

static void end_repair(struct tfs_rename *rename)
{
	hide(rename, NULL, 1, begin);
}

static void remove_leftovers(struct tfs_rename *rename)
{
	for_each_key(rename, remove_key, end_repair);
}

static void list_leftovers(struct tfs_rename *rename)
{
	if (hidden_folder(rename))
		list(rename, hidden_folder(rename), remove_leftovers);
	else
		begin(rename);
}

static void repair_if_needed(struct tfs_rename *rename)
{
	if (hidden_folder(rename))
		hide(rename, hidden_folder(rename), REPAIR_STRIDE, list_leftovers);
	else
		begin(rename);
}

static void on_locked(struct tfs_rename *rename)
{
	hide(rename, NULL, 0, repair_if_needed);
}

struct tfs_rename *tfs_rename_start(struct tfs_core *core, const struct tfs_rename_request *request)
{
	struct tfs_rename *rename = tfs_alloc(sizeof(*rename));

	rename->core = core;
	rename->asked = *request;
	rename->claim = tfs_core_new_id(core);
	tfs_copy_text(rename->step, sizeof(rename->step), request->step);
	if (request->from) {
		tfs_copy_text(rename->from, sizeof(rename->from), request->from);
		tfs_copy_text(rename->to, sizeof(rename->to), request->to);
	}
	lock(rename, on_locked);
	return rename;
}

void tfs_rename_repair(struct tfs_step *step)
{
	if (step->is_being_repaired)
		return;
	step->is_being_repaired = true;
	tfs_rename_start(step->core, &(struct tfs_rename_request){ .step = step->name });
}

void tfs_rename_cancel(struct tfs_rename *rename, int err)
{
	fail(rename, err, "the rename was cancelled");
	if (!tfs_core_locks(rename->core, rename->claim))
		tfs_core_cancel(&rename->request, err);
	for (size_t i = 0; i < MOVES_AT_ONCE; i++)
		tfs_core_cancel(&rename->moves[i].request, err);
}

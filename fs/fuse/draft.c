#include "fs/fuse/draft.h"

#include "fs/rendezvous/inspect.h"
#include "tensor/desc.h"

struct publishing {
	struct tfs_op op;
	uint64_t claim;
	struct tfs_op *truncation;
};

struct commit {
	struct tfs_op op;
	struct tfs_turn turn;
	struct tfs_draft *draft;
	uint64_t lock;
	struct tfs_op *asker;
	tfs_draft_fn *done;
};

struct tfs_draft *tfs_draft_create(struct tfs_inode *inode, const struct tfs_outcome *base)
{
	struct tfs_mount *mount = inode->mount;
	struct tfs_draft *draft = tfs_alloc(sizeof(*draft));

	draft->mount = mount;
	draft->inode = tfs_inode_ref(inode);
	draft->users = 1;
	draft->generation = tfs_core_step(mount->core, inode->step)->generation;
	draft->claim = tfs_core_new_id(mount->core);
	draft->meta.mode = inode->mode;
	draft->typing = base ? TFS_TYPE_INHERITED : TFS_TYPE_VECTOR;
	tfs_list_init(&draft->turns);
	if (base) {
		draft->base_id = base->id;
		draft->meta = base->meta;
		draft->size = base->block->size;
		draft->block = tfs_block_ref(base->block);
		draft->is_borrowed = true;
		tfs_draft_note_commit(draft);
	} else {
		tfs_draft_touch(draft);
	}
	draft->meta.copies = 0;
	tfs_core_count_writer(mount->core, inode->step, 1);
	tfs_list_append(&mount->drafts, &draft->link);
	tfs_inode_unname(inode);
	inode->draft = draft;
	inode->cached_id = 0;
	return draft;
}

static bool is_named_in(const struct tfs_draft *draft, const char *step)
{
	return !draft->is_unlinked && !draft->truncation && !strcmp(draft->inode->step, step) &&
	       draft->generation == tfs_core_step(draft->mount->core, step)->generation;
}

struct tfs_draft *tfs_draft_find(struct tfs_mount *mount, const struct tfs_path *path, pid_t writer)
{
	struct tfs_draft *latest = NULL;

	tfs_list_for_each (draft, &mount->drafts, struct tfs_draft, link)
		if (!strcmp(draft->inode->key, path->key) && is_named_in(draft, path->step) &&
		    (writer == TFS_ANY_WRITER || tfs_draft_has_opener(draft, writer)))
			latest = draft;
	return latest;
}

bool tfs_draft_lies_in(struct tfs_mount *mount, const struct tfs_path *folder)
{
	tfs_list_for_each (draft, &mount->drafts, struct tfs_draft, link)
		if (tfs_key_is_in(draft->inode->key, folder->key) &&
		    is_named_in(draft, folder->step))
			return true;
	return false;
}

static bool includes(const struct tfs_buf *processes, pid_t process)
{
	const pid_t *all = (const void *)processes->data;

	for (size_t i = 0; i < processes->size / sizeof(*all); i++)
		if (all[i] == process)
			return true;
	return false;
}

static void include(struct tfs_buf *processes, pid_t process)
{
	if (!includes(processes, process))
		tfs_buf_append(processes, &process, sizeof(process));
}

bool tfs_draft_has_opener(const struct tfs_draft *draft, pid_t process)
{
	return includes(&draft->openers, process);
}

pid_t tfs_draft_author(const struct tfs_draft *draft)
{
	const struct tfs_buf *known = draft->writers.size ? &draft->writers : &draft->openers;

	return known->size ? ((const pid_t *)known->data)[known->size / sizeof(pid_t) - 1] : 0;
}

/* Thread 0 is the kernel writing back a mapping, or a process that this one cannot see. */
void tfs_draft_add_opener(struct tfs_draft *draft, pid_t thread)
{
	if (thread)
		include(&draft->openers, tfs_proc_process(thread));
}

void tfs_draft_add_writer(struct tfs_draft *draft, pid_t thread)
{
	if (!thread || thread == draft->last_writer)
		return;

	pid_t process = tfs_proc_process(thread);

	draft->last_writer = thread;
	include(&draft->openers, process);
	include(&draft->writers, process);
}

void tfs_draft_check_writers(struct tfs_draft *draft, pid_t thread, bool is_inspectable)
{
	const pid_t *writers = (const void *)draft->writers.data;
	bool was_killed = thread != TFS_ANY_WRITER &&
			  tfs_caller_was_killed(thread, is_inspectable) &&
			  includes(&draft->writers, tfs_proc_process(thread));

	for (size_t i = 0; thread == TFS_ANY_WRITER && i < draft->writers.size / sizeof(*writers);
	     i++)
		was_killed |= tfs_caller_was_killed(writers[i], is_inspectable);
	if (was_killed)
		tfs_draft_fail(draft, -ECANCELED, "a process that was writing it was killed");
}

void tfs_draft_touch(struct tfs_draft *draft)
{
	draft->is_dirty = true;
	draft->is_synced = draft->is_only_created = false;
	draft->meta.mtime_ns = tfs_clock_ns(CLOCK_REALTIME);
}

void tfs_draft_unclaim(struct tfs_draft *draft)
{
	tfs_core_unclaim(draft->mount->core, draft->claim);
	draft->claim = tfs_core_new_id(draft->mount->core);
	draft->pending_since_ms = 0;
}

int tfs_draft_fail(struct tfs_draft *draft, int err, const char *why)
{
	struct tfs_writer_report writer = tfs_draft_report(draft);
	struct tfs_path path;
	struct tfs_why sentence;

	if (draft->err)
		return draft->err;
	tfs_path_of(draft->inode, &path);
	tfs_why_set(&sentence, "not published: %s", why);
	draft->err = tfs_path_explain(draft->mount, &path, err, &sentence);
	tfs_event_failure(draft->mount->store->events, err, sentence.text);
	/*
	 * ECANCELED has other causes, the step's removal or abort, but they leave nobody waiting.
	 */
	tfs_observer_add_discard(draft->mount->server->observer, &writer, err == -ECANCELED, why);
	tfs_draft_unclaim(draft);
	return err;
}

void tfs_draft_unlink(struct tfs_draft *draft)
{
	draft->is_unlinked = true;
	tfs_draft_unclaim(draft);
}

void tfs_draft_rename(struct tfs_draft *draft, const struct tfs_path *path, uint64_t claim)
{
	tfs_draft_unclaim(draft);
	draft->claim = claim;
	tfs_core_count_writer(draft->mount->core, draft->inode->step, -1);
	tfs_core_count_writer(draft->mount->core, path->step, 1);
	tfs_inode_move(draft->inode, path);
	draft->generation = tfs_core_step(draft->mount->core, path->step)->generation;
	draft->base_id = 0;
	draft->is_only_created = false;
	if (draft->is_dirty)
		draft->written_from = 0;
}

void tfs_draft_claim(struct tfs_draft *draft, struct tfs_op *op, uint32_t flags,
		     tfs_answer_fn *on_answer)
{
	struct tfs_request claim = {
		.verb = TFS_CLAIM,
		.flags = flags,
		.step = draft->inode->step,
		.key = draft->inode->key,
		.claim = draft->claim,
	};

	if (flags & TFS_PENDING)
		draft->pending_since_ms = tfs_now_ms();
	tfs_op_ask(op, &claim, on_answer);
}

int tfs_draft_describe(const struct tfs_draft *draft, struct tensorfs_desc *desc,
		       struct tfs_why *why)
{
	*desc = draft->meta.desc;
	if (draft->typing == TFS_TYPE_INHERITED && desc->size != draft->size) {
		*desc = tfs_desc_of_bytes(draft->size);
	} else if (draft->typing == TFS_TYPE_VECTOR) {
		desc->rank = 1;
		desc->shape[0] = draft->size / tfs_dtype_size(desc->dtype);
	}
	desc->size = draft->size;
	return tfs_desc_check(desc, why);
}

static void on_published(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct publishing *publishing = (struct publishing *)op;

	tfs_core_unclaim(op->mount->core, publishing->claim);
	if (!outcome->status && !op->inode->readers && !op->inode->draft)
		tfs_inode_show(op->inode, outcome->id, &outcome->meta);
	if (publishing->truncation)
		tfs_op_finish_with_attr(publishing->truncation, outcome->status);

	uint64_t place = outcome->status ? 0 : tfs_core_choose_place(op->mount->core, outcome->id);

	if (place)
		tfs_op_ask(op,
			   &(struct tfs_request){ .verb = TFS_PLACE,
						  .flags = TFS_FAIL_FAST,
						  .holder = place,
						  .if_id = outcome->id },
			   tfs_op_finish_as);
	else
		tfs_op_finish(op, outcome->status == -EEXIST ? 0 : outcome->status, outcome->why);
}

static void trim(struct tfs_draft *draft)
{
	if (!draft->size) {
		tfs_block_unref(draft->block);
		draft->block = tfs_pool_alloc(draft->mount->store->memory.pools[TENSORFS_HOST], 0);
	} else if (draft->block->size != draft->size) {
		tfs_block_resize(draft->block, draft->size);
	}
}

static void ask_to_publish(struct tfs_draft *draft, uint64_t lock, struct tfs_op *op,
			   tfs_answer_fn *on_answer)
{
	/* If only its facts have changed, its bytes must not come back over a newer version's. */
	bool only_amends = draft->is_borrowed && draft->size;

	trim(draft);
	draft->meta.is_edit = tfs_core_find_lock(draft->mount->core, op->path.step, op->path.key,
						 TFS_LOCK_EXCLUSIVE);

	struct tfs_request request = {
		.verb = TFS_PUBLISH,
		.flags = draft->is_only_created ? TENSORFS_EXCLUSIVE : 0,
		.if_locked_by = lock,
		.block = draft->block,
		.meta = &draft->meta,
		.claim = draft->claim,
		.if_id = only_amends ? draft->base_id : 0,
	};

	tfs_op_ask(op, &request, on_answer);
}

static void publish(struct tfs_draft *draft)
{
	struct publishing *publishing =
		tfs_op_create(draft->mount, NULL, draft->inode, sizeof(*publishing));

	publishing->claim = draft->claim;
	publishing->truncation = draft->truncation;
	ask_to_publish(draft, 0, &publishing->op, on_published);
}

void tfs_draft_check_step(struct tfs_draft *draft)
{
	if (draft->generation != tfs_core_step(draft->mount->core, draft->inode->step)->generation)
		tfs_draft_fail(draft, -ECANCELED,
			       "the step was removed while it was being written");
}

static void check(struct tfs_draft *draft)
{
	struct tensorfs_desc desc;
	struct tfs_why why;

	tfs_draft_check_step(draft);
	if (tfs_draft_describe(draft, &desc, &why))
		tfs_draft_fail(draft, -EINVAL, why.text);
	else
		draft->meta.desc = desc;
}

static void end_commit(struct commit *commit)
{
	commit->done(commit->asker, commit->draft);
	tfs_draft_leave(commit->draft);
	tfs_op_destroy(&commit->op);
}

static void on_committed(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct tfs_draft *draft = ((struct commit *)op)->draft;

	tfs_core_unclaim(op->mount->core, op->request.claim);
	if (!outcome->status) {
		draft->base_id = outcome->id;
		tfs_inode_show(draft->inode, outcome->id, &outcome->meta);
	} else if (outcome->status != -EEXIST) {
		tfs_draft_fail(draft, outcome->status, outcome->why);
	}
	end_commit((struct commit *)op);
}

static void run_commit(struct tfs_turn *turn, struct tfs_draft *draft, int err)
{
	struct commit *commit = tfs_container_of(turn, struct commit, turn);

	if (draft->is_dirty)
		check(draft);
	if (draft->err || !draft->is_dirty || draft->is_unlinked) {
		end_commit(commit);
		return;
	}
	tfs_path_of(draft->inode, &commit->op.path);
	ask_to_publish(draft, commit->lock, &commit->op, on_committed);
	draft->claim = tfs_core_new_id(draft->mount->core);
	draft->pending_since_ms = 0;
	draft->is_dirty = draft->is_only_created = false;
	draft->is_borrowed = true;
	tfs_draft_note_commit(draft);
}

void tfs_draft_commit(struct tfs_draft *draft, uint64_t lock, struct tfs_op *op, tfs_draft_fn *done)
{
	struct commit *commit = tfs_op_create(draft->mount, NULL, NULL, sizeof(*commit));

	commit->turn.run = run_commit;
	commit->draft = draft;
	commit->lock = lock;
	commit->asker = op;
	commit->done = done;
	draft->users++;
	tfs_draft_queue_turn(draft, &commit->turn);
}

void tfs_draft_leave(struct tfs_draft *draft)
{
	if (--draft->users)
		return;

	bool is_wanted = draft->is_dirty && !draft->is_unlinked;

	if (is_wanted)
		check(draft);
	draft->inode->draft = NULL;
	if (is_wanted && !draft->err) {
		publish(draft);
	} else {
		tfs_draft_unclaim(draft);
		if (draft->truncation)
			tfs_op_finish_with_attr(draft->truncation, draft->err);
	}
	tfs_core_count_writer(draft->mount->core, draft->inode->step, -1);
	tfs_list_remove(&draft->link);
	tfs_block_unref(draft->block);
	tfs_buf_finish(&draft->openers);
	tfs_buf_finish(&draft->writers);
	tfs_buf_finish(&draft->written);
	tfs_inode_unref(draft->inode);
	free(draft);
}

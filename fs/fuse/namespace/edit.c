/* Changing a key without touching its bytes: rename, unlink, and its facts. */
#include <linux/fs.h>

#include "fs/fuse/draft.h"
#include "fs/fuse/namespace/subfolder.h"
#include "fs/fuse/operations.h"
#include "fs/rendezvous/rename.h"

/* Each retry means that another publish came between looking at the key and changing it. */
#define TRIES 8

/* Has the holder publish the key's bytes again: under a new name, or with new facts. */
struct edit {
	struct tfs_op op;
	struct tfs_path target;
	uint32_t flags;
	unsigned tries;
	uint64_t id;
	struct tfs_meta meta;
	tfs_amend_fn *amend; /* NULL for a rename */
	bool replies_attr;
	bool had_copies; /* as many as it asks for, and more than one */
	struct tfs_draft
		*draft; /* that has been renamed, and is kept from being published meanwhile */
	max_align_t change[];
};

struct attributes {
	struct stat status;
	int fields;
};

static void look(struct edit *edit);

static struct tfs_inode *find_key(struct tfs_mount *mount, const struct tfs_path *path)
{
	return tfs_inode_find(mount, TFS_INODE_KEY, path->step, path->key);
}

/* What is open under this name keeps its bytes, but no longer has the name. */
static bool vacate(struct tfs_mount *mount, const struct tfs_path *path)
{
	struct tfs_inode *inode = find_key(mount, path);
	struct tfs_draft *draft;
	bool had_draft = false;

	if (inode)
		tfs_inode_unname(inode);
	tfs_inode_unref(inode);
	/* Removing the head of a queue leaves alone the sends that are on their way to it. */
	if (tfs_key_is_edge(path->key))
		return false;
	for (; (draft = tfs_draft_find(mount, path, TFS_ANY_WRITER)); had_draft = true)
		tfs_draft_unlink(draft);
	return had_draft;
}

static void finish_rename(struct edit *edit)
{
	struct tfs_op *op = &edit->op;
	struct tfs_inode *moved = find_key(op->mount, &op->path);
	struct tfs_draft *idle = tfs_key_is_edge(op->path.key)
					 ? NULL
					 : tfs_draft_find(op->mount, &op->path, TFS_ANY_WRITER);

	vacate(op->mount, &edit->target);
	if (moved)
		tfs_inode_move(moved, &edit->target);
	if (idle && !idle->is_dirty)
		tfs_draft_rename(idle, &edit->target, tfs_core_new_id(op->mount->core));
	tfs_inode_unref(moved);
	tfs_op_ask(op, &(struct tfs_request){ .verb = TFS_UNLINK, .if_id = edit->id },
		   tfs_op_finish_if_gone);
}

/* The old name goes only if what it had is safe under the new one, or was not the draft's base. */
static void finish_draft_rename(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	tfs_draft_leave(((struct edit *)op)->draft);
	if ((outcome->status && outcome->status != -ENOENT) || tfs_key_is_edge(op->path.key))
		tfs_op_finish(op, outcome->status == -ENOENT ? 0 : outcome->status, outcome->why);
	else
		tfs_op_ask(op, &(struct tfs_request){ .verb = TFS_UNLINK }, tfs_op_finish_if_gone);
}

static void on_copied(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status && outcome->status != -ENOENT)
		tfs_op_finish_as(op, outcome);
	else
		finish_rename((struct edit *)op);
}

/* The old name has the only other copies until the new one has its own. */
static void await_copies(struct edit *edit)
{
	tfs_op_ask(&edit->op,
		   &(struct tfs_request){ .verb = TFS_WAIT_REPLICAS,
					  .step = edit->target.step,
					  .key = edit->target.key },
		   on_copied);
}

static void on_republished(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct edit *edit = (struct edit *)op;

	if (edit->draft) {
		finish_draft_rename(op, outcome);
	} else if (outcome->status == -ENOENT && ++edit->tries < TRIES) {
		look(edit);
	} else if (!outcome->status && !edit->amend && edit->had_copies) {
		await_copies(edit);
	} else if (!outcome->status && !edit->amend) {
		finish_rename(edit);
	} else if (!outcome->status && edit->replies_attr) {
		op->inode->mode = edit->meta.mode;
		op->inode->mtime_ns = edit->meta.mtime_ns;
		tfs_op_finish_with_attr(op, 0);
	} else {
		tfs_op_finish_as(op, outcome);
	}
}

static void on_looked(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct edit *edit = (struct edit *)op;
	struct tfs_why why = { "its holders are unreachable; see .sys/nodes" };
	int err = outcome->holder_count ? 0 : -EHOSTDOWN;

	if (edit->draft && (outcome->status || err || outcome->id != edit->id)) {
		finish_draft_rename(op, outcome);
		return;
	}
	if (outcome->status == -ENOENT && !edit->amend &&
	    tfs_subfolder_is_known(op->mount, &op->path)) {
		tfs_subfolder_rename(op->req, &op->path, &edit->target, edit->flags);
		tfs_op_destroy(op);
		return;
	}
	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	edit->id = outcome->id;
	edit->meta = outcome->meta;
	edit->meta.is_edit &= !!edit->amend;
	edit->had_copies =
		outcome->meta.copies > 1 && outcome->holder_count >= outcome->meta.copies;
	if (!err && edit->amend)
		err = edit->amend(&edit->meta, edit->change, &why);
	if (err) {
		tfs_op_finish(op, tfs_path_explain(op->mount, &op->path, err, &why), why.text);
		return;
	}

	struct tfs_request republish = {
		.verb = TFS_REPUBLISH,
		.flags = edit->flags,
		.step = edit->target.step,
		.key = edit->target.key,
		.meta = &edit->meta,
		.id = edit->id,
		.holder = tfs_outcome_holder(outcome),
		.if_id = edit->amend ? edit->id : 0,
	};

	tfs_op_ask(op, &republish, on_republished);
}

static void look(struct edit *edit)
{
	tfs_op_ask(&edit->op, &(struct tfs_request){ .verb = TFS_STAT }, on_looked);
}

void tfs_amend(fuse_req_t req, struct tfs_inode *inode, tfs_amend_fn *amend,
	       struct tfs_bytes change, bool replies_attr)
{
	if (tfs_key_is_edge(inode->key)) {
		tfs_reply_failure(
			req, -EPERM,
			"a value in an edge key's queue cannot be changed; set its attributes before closing it");
		return;
	}

	struct edit *edit = tfs_op_create(inode->mount, req, inode, sizeof(*edit) + change.size);

	edit->target = edit->op.path;
	edit->amend = amend;
	edit->replies_attr = replies_attr;
	memcpy(edit->change, change.data, change.size);
	look(edit);
}

void tfs_meta_set_attributes(struct tfs_meta *meta, const struct stat *status, int fields)
{
	const struct timespec *mtime = &status->st_mtim;

	if (fields & FUSE_SET_ATTR_MODE)
		meta->mode = status->st_mode & 0777;
	if (fields & FUSE_SET_ATTR_MTIME_NOW)
		meta->mtime_ns = tfs_clock_ns(CLOCK_REALTIME);
	else if (fields & FUSE_SET_ATTR_MTIME)
		meta->mtime_ns = mtime->tv_sec < 0 ? 0
						   : (uint64_t)mtime->tv_sec * 1000000000 +
							     (uint64_t)mtime->tv_nsec;
}

static int set_attributes(struct tfs_meta *meta, const void *change, struct tfs_why *why)
{
	const struct attributes *attributes = change;

	tfs_meta_set_attributes(meta, &attributes->status, attributes->fields);
	return 0;
}

static void set_key_attributes(fuse_req_t req, struct tfs_inode *inode, const struct stat *status,
			       int fields)
{
	struct attributes attributes = { *status, fields };

	if (!inode->draft) {
		tfs_amend(req, inode, set_attributes,
			  (struct tfs_bytes){ &attributes, sizeof(attributes) }, true);
		return;
	}
	tfs_meta_set_attributes(&inode->draft->meta, status, fields);
	inode->draft->is_dirty = true;
	tfs_inode_reply_attr(req, inode);
}

/* Everything belongs to the mount's owner, and only what is in a step keeps a mode and a time. */
void tfs_fuse_setattr(fuse_req_t req, fuse_ino_t number, struct stat *status, int fields,
		      struct fuse_file_info *file)
{
	struct tfs_inode *inode = tfs_inode_of(req, number);
	bool changes_facts =
		fields & (FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_MTIME | FUSE_SET_ATTR_MTIME_NOW);

	if (inode->kind == TFS_INODE_TABLE || inode->kind == TFS_INODE_SYS)
		tfs_fuse.reply_err(req, EPERM);
	else if (tfs_inode_is_virtual(inode))
		tfs_fuse.reply_err(req, EROFS);
	else if (inode->kind == TFS_INODE_KEY && fields & FUSE_SET_ATTR_SIZE)
		tfs_writer_truncate(req, inode, (uint64_t)status->st_size);
	else if (inode->kind == TFS_INODE_KEY && changes_facts)
		set_key_attributes(req, inode, status, fields);
	else if (inode->kind == TFS_INODE_FOLDER && changes_facts)
		tfs_subfolder_amend(req, inode, status, fields);
	else
		tfs_inode_reply_attr(req, inode);
}

void tfs_fuse_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct tfs_op *op = tfs_op_create(tfs_mount_of(req), req, NULL, sizeof(*op));
	struct tfs_why why;
	int err = tfs_path_to_change(tfs_inode_of(req, parent), name, &op->path, &why);

	tfs_subfolder_note_removal(req, tfs_inode_of(req, parent));
	if (err)
		tfs_op_finish(op, err, why.text);
	else
		tfs_op_ask(op, &(struct tfs_request){ .verb = TFS_UNLINK },
			   vacate(op->mount, &op->path) ? tfs_op_finish_if_gone : tfs_op_finish_as);
}

static void on_draft_claimed(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct edit *edit = (struct edit *)op;

	if (outcome->status) {
		tfs_draft_leave(edit->draft);
		tfs_op_finish_as(op, outcome);
		return;
	}
	edit->id = edit->draft->base_id;
	edit->flags = 0;
	vacate(op->mount, &edit->target);
	tfs_draft_rename(edit->draft, &edit->target, op->request.claim);

	/* The version that it started from moves too, to stand if the writer is killed. */
	if (edit->id)
		look(edit);
	else
		finish_draft_rename(op, outcome);
}

/* The new name is pending from now, and is published when the file is closed. */
static void rename_draft(struct edit *edit, struct tfs_draft *draft)
{
	struct tfs_request claim = {
		.verb = TFS_CLAIM,
		.flags = edit->flags | TFS_PENDING,
		.step = edit->target.step,
		.key = edit->target.key,
		.claim = tfs_core_new_id(draft->mount->core),
	};

	draft->users++;
	edit->draft = draft;
	tfs_op_ask(&edit->op, &claim, on_draft_claimed);
}

static int plan_rename(struct edit *edit, fuse_ino_t parent, const char *name,
		       fuse_ino_t new_parent, const char *new_name, struct tfs_why *why)
{
	fuse_req_t req = edit->op.req;

	if (tfs_inode_of(req, parent)->kind == TFS_INODE_ROOT)
		return tfs_fail(why, -EXDEV, "step %s cannot be renamed; move its keys", name);

	int err = tfs_path_to_change(tfs_inode_of(req, parent), name, &edit->op.path, why);

	tfs_subfolder_note_removal(req, tfs_inode_of(req, parent));
	return err ? err
		   : tfs_path_to_make(tfs_inode_of(req, new_parent), new_name, &edit->target, why);
}

void tfs_fuse_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
		     const char *new_name, unsigned flags)
{
	struct edit *edit = tfs_op_create(tfs_mount_of(req), req, NULL, sizeof(*edit));
	struct tfs_op *op = &edit->op;
	struct tfs_why why = { "" };
	int err = flags & ~RENAME_NOREPLACE
			  ? -EINVAL
			  : plan_rename(edit, parent, name, new_parent, new_name, &why);

	if (err || (!strcmp(op->path.step, edit->target.step) &&
		    !strcmp(op->path.key, edit->target.key))) {
		tfs_op_finish(op, err, why.text);
		return;
	}

	struct tfs_draft *draft = tfs_draft_find(op->mount, &op->path, TFS_ANY_WRITER);

	edit->flags = flags & RENAME_NOREPLACE ? TENSORFS_EXCLUSIVE : 0;
	if (draft && draft->err)
		tfs_op_finish(op, draft->err, NULL);
	else if (draft && draft->is_dirty)
		rename_draft(edit, draft);
	else
		look(edit);
}

#include "fs/fuse/namespace/subfolder.h"

#include <stdio.h>

#include "fs/fuse/draft.h"
#include "fs/fuse/operations.h"
#include "fs/rendezvous/rename.h"
#include "tensor/desc.h"

/* How long a folder without a marker outlasts its keys, for the thread that removed them. */
#define LINGER_MS 5000

struct search {
	struct tfs_op op;
	struct tfs_op *asker;
	enum tfs_inode_kind kind;
	tfs_subfolder_fn *done;
};

struct renaming {
	struct tfs_op op;
	struct tfs_path target;
};

struct amendment {
	struct tfs_op op;
	struct stat status;
	int fields;
};

/* Where a key has its folder's name, the folder is listed with an escaped slash at its end. */
static void drop_last_slash(struct tfs_path *path)
{
	size_t length = strlen(path->key);

	if (length > 1 && path->key[length - 1] == '/')
		path->key[length - 1] = '\0';
}

static void ask_about_marker(struct tfs_op *op, struct tfs_request request,
			     tfs_answer_fn *on_answer)
{
	char marker[sizeof(op->path.key) + sizeof(TFS_MARKER_LEAF)];

	snprintf(marker, sizeof(marker), "%s/" TFS_MARKER_LEAF, op->path.key);
	request.key = marker;
	tfs_op_ask(op, &request, on_answer);
}

static void ask_for_any_name(struct tfs_op *op, uint32_t flags, tfs_answer_fn *on_answer)
{
	tfs_op_ask(op,
		   &(struct tfs_request){ .verb = TFS_LIST,
					  .flags = TFS_IN_FOLDER | TFS_ANY_NAME | flags },
		   on_answer);
}

static struct tfs_meta unmarked_meta(const struct tfs_mount *mount)
{
	return (struct tfs_meta){ .desc = tfs_desc_of_bytes(0),
				  .mode = tfs_folder_mode(mount),
				  .type = TFS_FOLDER,
				  .mtime_ns = mount->started_ns };
}

/* Replaces only the marker `old_id`; with 0, none. */
static void publish_marker(struct tfs_op *op, const struct tfs_meta *meta, uint64_t old_id,
			   tfs_answer_fn *on_answer)
{
	struct tfs_request publish = {
		.verb = TFS_PUBLISH,
		.flags = old_id ? 0 : TENSORFS_EXCLUSIVE,
		.block = tfs_pool_alloc(op->mount->store->memory.pools[TENSORFS_HOST], 0),
		.meta = meta,
		.if_id = old_id,
	};

	ask_about_marker(op, publish, on_answer);
	tfs_block_unref(publish.block);
}

static void end_search(struct search *search, struct tfs_inode *folder)
{
	search->done(search->asker, folder);
	tfs_op_destroy(&search->op);
}

static void found(struct search *search, uint64_t marker_id, const struct tfs_meta *meta)
{
	const struct tfs_op *op = &search->op;
	struct tfs_inode *folder =
		tfs_inode_get(op->mount, search->kind, op->path.step, op->path.key);

	tfs_inode_show(folder, marker_id, meta);
	if (marker_id)
		folder->lingers_until_ms = 0;
	end_search(search, folder);
}

static bool lingers_for(const struct tfs_op *op)
{
	struct tfs_inode *folder =
		tfs_inode_find(op->mount, TFS_INODE_FOLDER, op->path.step, op->path.key);
	bool lingers = folder && folder->emptier == tfs_thread_of(op->req) &&
		       tfs_now_ms() < folder->lingers_until_ms;

	tfs_inode_unref(folder);
	return lingers;
}

static void on_any_name(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct tfs_meta meta = unmarked_meta(op->mount);

	if (outcome->names.size || lingers_for(op))
		found((struct search *)op, 0, &meta);
	else
		end_search((struct search *)op, NULL);
}

static void on_marker(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (!outcome->status && outcome->meta.type == TFS_FOLDER)
		found((struct search *)op, outcome->id, &outcome->meta);
	else
		ask_for_any_name(op, TFS_FAIL_FAST, on_any_name);
}

void tfs_subfolder_find(struct tfs_op *op, enum tfs_inode_kind kind, tfs_subfolder_fn *done)
{
	bool starts_edge = tfs_edge_is_prefix(op->path.key);

	if (!starts_edge && !tfs_core_step(op->mount->core, op->path.step)->has_folders) {
		done(op, NULL);
		return;
	}

	struct search *search = tfs_op_create(op->mount, op->req, NULL, sizeof(*search));
	struct tfs_meta meta = unmarked_meta(op->mount);

	search->op.path = op->path;
	search->asker = op;
	search->kind = kind;
	search->done = done;
	drop_last_slash(&search->op.path);
	if (starts_edge)
		found(search, 0, &meta);
	else
		ask_about_marker(&search->op,
				 (struct tfs_request){ .verb = TFS_STAT, .flags = TFS_FAIL_FAST },
				 on_marker);
}

bool tfs_subfolder_is_known(struct tfs_mount *mount, const struct tfs_path *path)
{
	struct tfs_path bare = *path;

	drop_last_slash(&bare);

	struct tfs_inode *folder = tfs_inode_find(mount, TFS_INODE_FOLDER, bare.step, bare.key);

	tfs_inode_unref(folder);
	return folder != NULL;
}

/* Otherwise `rm -r` would find the folder gone with its last key, and fail. */
void tfs_subfolder_note_removal(fuse_req_t req, struct tfs_inode *folder)
{
	if (folder->kind != TFS_INODE_FOLDER || folder->id)
		return;
	folder->emptier = tfs_thread_of(req);
	folder->lingers_until_ms = tfs_now_ms() + LINGER_MS;
}

/* NULL means that the request has been answered. */
static struct tfs_op *start(fuse_req_t req, struct tfs_inode *parent, const char *name)
{
	struct tfs_path path;
	struct tfs_why why;
	int err = tfs_path_to_change(parent, name, &path, &why);

	if (err) {
		tfs_reply_failure(req, err, why.text);
		return NULL;
	}
	drop_last_slash(&path);

	struct tfs_inode *folder =
		tfs_inode_get(parent->mount, TFS_INODE_FOLDER, path.step, path.key);
	struct tfs_op *op = tfs_op_create(parent->mount, req, folder, sizeof(*op));

	tfs_inode_unref(folder);
	return op;
}

static void on_made(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	tfs_inode_show(op->inode, outcome->id, &outcome->meta);
	tfs_inode_reply_entry(op->req, op->inode, 0, NULL);
	tfs_op_destroy(op);
}

static bool can_be_folder(const char *key)
{
	return *key != '/' && key[strlen(key) - 1] != '/' && !strstr(key, "//") &&
	       !tfs_key_is_edge(key);
}

static void refuse_name(struct tfs_op *op, const struct tfs_path *path)
{
	struct tfs_why why = {
		"a folder cannot be named as an edge key is, or with a leading or doubled slash"
	};

	tfs_op_finish(op, tfs_path_explain(op->mount, path, -EINVAL, &why), why.text);
}

void tfs_subfolder_make(fuse_req_t req, struct tfs_inode *parent, const char *name, mode_t mode)
{
	struct tfs_op *op = start(req, parent, name);
	struct tfs_meta meta = unmarked_meta(parent->mount);

	meta.mode = mode & 0777;
	meta.mtime_ns = tfs_clock_ns(CLOCK_REALTIME);
	if (op && can_be_folder(op->path.key))
		publish_marker(op, &meta, 0, on_made);
	else if (op)
		refuse_name(op, &op->path);
}

/* The kernel marks a removed folder dead for good, so the name's next use needs a new inode. */
static void on_unmarked(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	bool is_gone =
		!outcome->status || outcome->status == -ENOENT || outcome->status == -ENAMETOOLONG;

	if (is_gone)
		tfs_inode_unname(op->inode);
	tfs_op_finish(op, is_gone ? 0 : outcome->status, outcome->why);
}

static void on_emptiness(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status)
		tfs_op_finish_as(op, outcome);
	else if (outcome->names.size || tfs_draft_lies_in(op->mount, &op->path))
		tfs_op_finish(op, -ENOTEMPTY, NULL);
	else
		ask_about_marker(op, (struct tfs_request){ .verb = TFS_UNLINK }, on_unmarked);
}

void tfs_subfolder_remove(fuse_req_t req, struct tfs_inode *parent, const char *name)
{
	struct tfs_op *op = start(req, parent, name);

	tfs_subfolder_note_removal(req, parent);
	if (op)
		ask_for_any_name(op, 0, on_emptiness);
}

/* The kernel moves its own entries, so all that it knows of the old folder gets the new name. */
static void move_inode(struct tfs_inode *inode, const struct tfs_path *from,
		       const struct tfs_path *to)
{
	bool is_the_folder = inode->kind == TFS_INODE_FOLDER && !strcmp(inode->key, from->key);
	struct tfs_draft *draft = inode->draft;
	struct tfs_path path = *to;
	size_t used = strlen(path.key);

	if (strcmp(inode->step, from->step) != 0 || tfs_inode_is_virtual(inode) ||
	    !(is_the_folder || tfs_key_is_in(inode->key, from->key)))
		return;
	tfs_copy_text(path.key + used, sizeof(path.key) - used, inode->key + strlen(from->key));
	if (draft && draft->inode == inode && !draft->is_unlinked)
		tfs_draft_rename(draft, &path, tfs_core_new_id(inode->mount->core));
	else
		tfs_inode_move(inode, &path);
}

static void on_renamed(void *context, int err, const char *why)
{
	struct renaming *renaming = context;

	if (!err)
		tfs_list_for_each (inode, &renaming->op.mount->inodes, struct tfs_inode, link)
			move_inode(inode, &renaming->op.path, &renaming->target);
	tfs_op_finish(&renaming->op, err, why);
}

static void cancel_rename(struct tfs_op *op)
{
	tfs_rename_cancel(op->context, -EINTR);
}

void tfs_subfolder_rename(fuse_req_t req, const struct tfs_path *from, const struct tfs_path *to,
			  bool is_exclusive)
{
	struct renaming *renaming = tfs_op_create(tfs_mount_of(req), req, NULL, sizeof(*renaming));
	struct tfs_op *op = &renaming->op;

	op->path = *from;
	renaming->target = *to;
	drop_last_slash(&op->path);
	drop_last_slash(&renaming->target);
	if (strcmp(from->step, to->step) != 0 || tfs_edge_is_prefix(op->path.key)) {
		tfs_op_finish(op, -EXDEV, NULL); /* which makes mv copy it */
	} else if (!can_be_folder(renaming->target.key)) {
		refuse_name(op, &renaming->target);
	} else if (tfs_draft_lies_in(op->mount, &renaming->target)) {
		tfs_op_finish(op, -ENOTEMPTY, NULL);
	} else {
		op->context = tfs_rename_start(
			op->mount->core, &(struct tfs_rename_request){ .step = from->step,
								       .from = op->path.key,
								       .to = renaming->target.key,
								       .is_exclusive = is_exclusive,
								       .pid = tfs_thread_of(req),
								       .done = on_renamed,
								       .context = renaming });
		tfs_op_allow_interrupt(op, cancel_rename);
	}
}

/* If another change came in between, this one counts as the earlier of the two. */
static void on_amended(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status && outcome->status != -ENOENT && outcome->status != -EEXIST) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	if (!outcome->status)
		tfs_inode_show(op->inode, outcome->id, &outcome->meta);
	tfs_op_finish_with_attr(op, 0);
}

static void on_marker_to_amend(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct amendment *amendment = (struct amendment *)op;
	bool is_marked = !outcome->status && outcome->meta.type == TFS_FOLDER;
	struct tfs_meta meta = is_marked ? outcome->meta : unmarked_meta(op->mount);

	/* A folder that has been removed, but is still open, must not come back. */
	if (outcome->status && (outcome->status != -ENOENT || op->inode->id)) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	if (!outcome->status && !is_marked) {
		tfs_op_finish(op, -EPERM,
			      "a folder that holds a key named '.' cannot keep a mode or a time");
		return;
	}
	tfs_meta_set_attributes(&meta, &amendment->status, amendment->fields);
	publish_marker(op, &meta, is_marked ? outcome->id : 0, on_amended);
}

void tfs_subfolder_amend(fuse_req_t req, struct tfs_inode *folder, const struct stat *status,
			 int fields)
{
	struct amendment *amendment = tfs_op_create(folder->mount, req, folder, sizeof(*amendment));

	amendment->status = *status;
	amendment->fields = fields;
	ask_about_marker(&amendment->op, (struct tfs_request){ .verb = TFS_STAT },
			 on_marker_to_amend);
}

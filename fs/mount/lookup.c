/*
 * Names to inodes. A lookup never waits for a key, since it may hold its folder's lock. An open
 * that should wait is given a placeholder, and waits in OPEN, where a signal can end it.
 */
#include <fnmatch.h>
#include <unistd.h>

#include "fs/mount/draft.h"
#include "fs/mount/operations.h"
#include "fs/mount/sys.h"

/* A numbered step always exists, so only mkdir makes the kernel ask about one again. */
#define NUMBERED_STEP_VALID_S 3600.0

#define FLOAT_MS 2000

struct lookup {
	struct tfs_op op;
	bool is_under_prefix;
	int err; /* why the key was not found */
	struct tfs_why why;
};

bool tfs_is_probe(const struct tfs_mount *mount, const char *key)
{
	char pattern[256];

	for (const char *next = mount->node->config->probe_names; *next;) {
		size_t length = strcspn(next, ",");

		tfs_copy_text(pattern, tfs_min(length + 1, sizeof(pattern)), next);
		if (!fnmatch(pattern, key, 0))
			return true;
		next += length + !!next[length];
	}
	return false;
}

static void reply(fuse_req_t req, struct tfs_inode *inode, double valid_s)
{
	if (inode->kind == TFS_INODE_KEY)
		tfs_hint_note_lookup(req, inode);
	tfs_inode_reply_entry(req, inode, valid_s, NULL);
	tfs_inode_unref(inode);
}

static void finish(struct tfs_op *op, struct tfs_inode *inode, double valid_s)
{
	reply(op->req, inode, valid_s);
	tfs_op_destroy(op);
}

static struct tfs_inode *step_inode(const struct tfs_op *op)
{
	return tfs_inode_get(op->mount, TFS_INODE_STEP, op->path.step, "");
}

static void on_step_intent(struct tfs_op *op)
{
	if (op->intent == TFS_INTENT_MKDIR)
		tfs_op_finish(op, -ENOENT, NULL);
	else
		finish(op, step_inode(op), NUMBERED_STEP_VALID_S);
}

static void on_steps_listed(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (tfs_core_step(op->mount->core, op->path.step)->is_made)
		finish(op, step_inode(op), 0);
	else
		tfs_op_finish(op, -ENOENT, NULL);
}

static void look_up_step(fuse_req_t req, struct tfs_mount *mount, const char *name)
{
	int err = tfs_step_name_check(name, NULL);

	if (err) {
		fuse_reply_err(req, err == -ENAMETOOLONG ? ENAMETOOLONG : ENOENT);
		return;
	}

	struct tfs_op *op = tfs_op_create(mount, req, NULL, sizeof(*op));
	bool is_numbered = tfs_step_is_numbered(name),
	     is_made = tfs_core_step(mount->core, name)->is_made;

	/* Whoever made the step just now has told this node by the time that it answers a listing.
	 */
	if (!is_made && !is_numbered)
		tfs_op_ask(op, &(struct tfs_request){ .verb = TFS_LIST }, on_steps_listed);
	tfs_copy_text(op->path.step, sizeof(op->path.step), name);
	if (is_made)
		finish(op, step_inode(op), is_numbered ? NUMBERED_STEP_VALID_S : 0);
	else if (is_numbered)
		tfs_op_find_intent(op, on_step_intent);
}

/* An inode that is free to show this value; 0 asks for a placeholder. */
static struct tfs_inode *key_inode(const struct tfs_op *op, uint64_t id)
{
	const struct tfs_path *path = &op->path;

	if (tfs_hint_get(op->req, path->step, path->key) == TFS_HINT_FRESH)
		return tfs_inode_create(op->mount, TFS_INODE_KEY, path->step, path->key);

	struct tfs_inode *inode = tfs_inode_get(op->mount, TFS_INODE_KEY, path->step, path->key);

	if (tfs_inode_can_show(inode, id))
		return inode;
	tfs_inode_unname(inode);
	tfs_inode_unref(inode);
	return tfs_inode_get(op->mount, TFS_INODE_KEY, path->step, path->key);
}

static struct tfs_inode *placeholder(const struct tfs_op *op)
{
	struct tfs_inode *inode = key_inode(op, 0);

	tfs_inode_show(inode, 0,
		       &(struct tfs_meta){ .mode = 0644, .mtime_ns = op->mount->started_ns });
	inode->floats_until_ms = 0;
	return inode;
}

/*
 * For a caller that /proc will not explain. It gets a placeholder that the kernel may keep for a
 * while. Only an exclusive create makes the kernel ask again before then, and must see no file.
 */
static void guess_intent(struct tfs_op *op)
{
	enum tfs_hint hint = tfs_hint_get(op->req, op->path.step, op->path.key);
	struct tfs_inode *inode =
		tfs_inode_find(op->mount, TFS_INODE_KEY, op->path.step, op->path.key);
	bool is_asked_again = inode && inode->lookups &&
			      tfs_now_ms() + TFS_FLOAT_MARGIN_MS < inode->floats_until_ms;

	if (hint == TFS_HINT_ABSENT || (!hint && is_asked_again)) {
		if (inode)
			tfs_inode_unname(inode);
		tfs_inode_unref(inode);
		tfs_hint_set(op->req, op->path.step, op->path.key,
			     hint ? TFS_HINT_NONE : TFS_HINT_ABSENT);
		tfs_op_finish(op, -ENOENT, NULL);
		return;
	}
	tfs_inode_unref(inode);
	inode = placeholder(op);
	inode->floats_until_ms = tfs_now_ms() + FLOAT_MS;
	finish(op, inode, hint ? 0 : FLOAT_MS / 1000.0);
}

static void on_absent_intent(struct tfs_op *op)
{
	struct lookup *lookup = (struct lookup *)op;

	if (op->intent == TFS_INTENT_WAIT)
		finish(op, placeholder(op), 0);
	else if (op->intent == TFS_INTENT_UNKNOWN)
		guess_intent(op);
	else
		tfs_op_finish(op, lookup->err, lookup->why.text);
}

static void on_stat(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct lookup *lookup = (struct lookup *)op;
	const char *key = op->path.key;

	if (!outcome->status) {
		struct tfs_inode *inode = key_inode(op, outcome->id);

		tfs_inode_show(inode, outcome->id, &outcome->meta);
		inode->floats_until_ms = 0;
		finish(op, inode, 0);
	} else if (tfs_edge_is_prefix(key)) {
		finish(op, tfs_inode_get(op->mount, TFS_INODE_PREFIX, op->path.step, key), 0);
	} else if (tfs_is_probe(op->mount, key) ||
		   (lookup->is_under_prefix && !tfs_key_is_edge(key))) {
		tfs_op_finish_as(op, outcome);
	} else {
		lookup->err = tfs_fail(&lookup->why, outcome->status, "%s", outcome->why);
		tfs_op_find_intent(op, on_absent_intent);
	}
}

static void ask_home(struct tfs_op *op, tfs_answer_fn *on_answer)
{
	tfs_op_ask(op, &(struct tfs_request){ .verb = TFS_STAT, .flags = TFS_IMPATIENT },
		   on_answer);
}

/* A file that is being written shows to its writers, and to those who would not read it. */
static struct tfs_draft *draft_for(const struct tfs_op *op)
{
	struct tfs_draft *own =
		tfs_draft_find(op->mount, &op->path, tfs_caller_process(tfs_thread_of(op->req)));
	struct tfs_draft *draft = own ? own : tfs_draft_find(op->mount, &op->path, TFS_ANY_WRITER);

	if (draft && op->intent == TFS_INTENT_EDIT)
		return draft->is_dirty ? draft : NULL;

	/* Each open of an edge key is a send of its own. */
	return (own || op->intent == TFS_INTENT_JOIN) && !tfs_key_is_edge(op->path.key) ? draft
											: NULL;
}

static void on_draft_intent(struct tfs_op *op)
{
	struct tfs_draft *draft = draft_for(op);

	if (draft)
		finish(op, tfs_inode_ref(draft->inode), 0);
	else
		ask_home(op, on_stat);
}

static void look_up_key(fuse_req_t req, struct tfs_inode *folder, const char *name)
{
	struct lookup *lookup = tfs_op_create(folder->mount, req, NULL, sizeof(*lookup));
	struct tfs_op *op = &lookup->op;
	int err = tfs_path_in(folder, name, &op->path, &lookup->why);

	lookup->is_under_prefix = folder->kind == TFS_INODE_PREFIX;
	if (err)
		tfs_op_finish(op, err, lookup->why.text);
	else if (lookup->is_under_prefix && tfs_edge_is_prefix(op->path.key))
		finish(op, tfs_inode_get(op->mount, TFS_INODE_PREFIX, op->path.step, op->path.key),
		       0);
	else if (tfs_draft_find(op->mount, &op->path, TFS_ANY_WRITER))
		tfs_op_find_intent(op, on_draft_intent);
	else
		ask_home(op, on_stat);
}

static void look_up_reserved(fuse_req_t req, const struct tfs_inode *step, const char *name)
{
	const char *reason = tfs_core_step(step->mount->core, step->step)->abort_reason;

	if (!reason || strcmp(name, ".abort") != 0) {
		fuse_reply_err(req, ENOENT);
		return;
	}

	struct tfs_inode *inode = tfs_inode_get(step->mount, TFS_INODE_ABORT, step->step, "");

	inode->size = strlen(reason) + 1;
	reply(req, inode, 0);
}

void tfs_fuse_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct tfs_inode *folder = tfs_inode_of(req, parent);
	struct tfs_mount *mount = folder->mount;

	if (folder->kind == TFS_INODE_ROOT && !strcmp(name, ".sys"))
		reply(req, tfs_inode_get(mount, TFS_INODE_SYS, "", ""), 0);
	else if (folder->kind == TFS_INODE_ROOT)
		look_up_step(req, mount, name);
	else if (folder->kind == TFS_INODE_SYS && tfs_sys_find(name))
		reply(req, tfs_sys_inode(mount, name), 0);
	else if (folder->kind == TFS_INODE_SYS)
		fuse_reply_err(req, ENOENT);
	else if (folder->kind == TFS_INODE_STEP && tfs_name_is_reserved(name))
		look_up_reserved(req, folder, name);
	else
		look_up_key(req, folder, name);
}

static bool is_placeholder(const struct tfs_inode *inode)
{
	return inode->kind == TFS_INODE_KEY && !inode->id && !inode->draft;
}

static void on_floating_attr(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	if (tfs_inode_can_show(op->inode, outcome->id))
		tfs_inode_show(op->inode, outcome->id, &outcome->meta);
	tfs_op_finish_with_attr(op, 0);
}

void tfs_fuse_getattr(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file)
{
	struct tfs_inode *inode = tfs_inode_of(req, number);

	tfs_sys_refresh(inode);
	if (tfs_inode_floats(inode))
		ask_home(tfs_op_create(inode->mount, req, inode, sizeof(struct tfs_op)),
			 on_floating_attr);
	else if (is_placeholder(inode))
		fuse_reply_err(req, ENOENT);
	else
		tfs_inode_reply_attr(req, inode);
}

/* A mount is one trust domain, so modes are kept and shown but not enforced. */
void tfs_fuse_access(fuse_req_t req, fuse_ino_t number, int mask)
{
	struct tfs_inode *inode = tfs_inode_of(req, number);
	struct stat status;

	tfs_inode_stat(inode, &status);
	if (tfs_inode_floats(inode))
		ask_home(tfs_op_create(inode->mount, req, inode, sizeof(struct tfs_op)),
			 tfs_op_finish_as);
	else if (is_placeholder(inode))
		fuse_reply_err(req, ENOENT);
	else if ((mask & X_OK && !(status.st_mode & 0111)) ||
		 (mask & W_OK && inode->kind == TFS_INODE_TABLE))
		fuse_reply_err(req, EACCES);
	else
		fuse_reply_err(req, 0);
}

/*
 * Names to inodes. A lookup never waits for a key, since it may hold its folder's lock. An open
 * that should wait is given a placeholder, and waits in OPEN, where a signal can end it.
 */
#include <fnmatch.h>
#include <unistd.h>

#include "fs/fuse/draft.h"
#include "fs/fuse/file/virtual.h"
#include "fs/fuse/namespace/subfolder.h"
#include "fs/fuse/operations.h"
#include "fs/fuse/sys/sys.h"

/* A numbered step always exists, so only mkdir makes the kernel ask about one again. */
#define NUMBERED_STEP_VALID_S 3600.0

#define FLOAT_MS 2000

struct step_lookup {
	struct tfs_op op;
	struct tfs_job job;
	pid_t thread;
	bool is_being_made;
};

struct lookup {
	struct tfs_op op;
	enum tfs_inode_kind kind; /* to give, unless it is a folder */
	bool is_under_prefix;	  /* of an edge key */
	int err;		  /* why the key was not found */
	struct tfs_why why;
};

bool tfs_is_probe(const struct tfs_mount *mount, const char *key)
{
	char pattern[256];

	for (const char *next = mount->config->probe_names; *next;) {
		size_t length = strcspn(next, ",");

		tfs_copy_text(pattern, tfs_min(length + 1, sizeof(pattern)), next);
		if (!fnmatch(pattern, key, 0) || !fnmatch(pattern, tfs_key_leaf(key), 0))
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

static void read_mkdir(struct tfs_job *job)
{
	struct step_lookup *lookup = tfs_container_of(job, struct step_lookup, job);

	lookup->is_being_made = tfs_caller_makes(
		lookup->thread, lookup->op.mount->config->mountpoint, lookup->op.path.step);
}

static void on_mkdir_read(struct tfs_job *job)
{
	struct step_lookup *lookup = tfs_container_of(job, struct step_lookup, job);

	if (lookup->is_being_made)
		tfs_op_finish(&lookup->op, -ENOENT, NULL);
	else
		finish(&lookup->op, step_inode(&lookup->op), NUMBERED_STEP_VALID_S);
}

/* A numbered step is absent for its own mkdir, but not for that of a folder in it. */
static void on_step_intent(struct tfs_op *op)
{
	struct step_lookup *lookup = (struct step_lookup *)op;

	lookup->thread = tfs_thread_of(op->req);
	if (op->intent == TFS_INTENT_MKDIR)
		tfs_workers_submit(op->mount->store->workers, &lookup->job, read_mkdir,
				   on_mkdir_read);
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
		tfs_fuse.reply_err(req, err == -ENAMETOOLONG ? ENAMETOOLONG : ENOENT);
		return;
	}

	struct tfs_op *op = tfs_op_create(mount, req, NULL, sizeof(struct step_lookup));
	bool is_numbered = tfs_step_is_numbered(name),
	     is_made = tfs_core_step(mount->core, name)->is_made;

	/*
	 * Whoever made the step just now has told this node by the time that it answers a listing.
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
static struct tfs_inode *free_inode(const struct tfs_op *op, uint64_t id, enum tfs_file_type type)
{
	enum tfs_inode_kind kind = ((const struct lookup *)op)->kind;
	const struct tfs_path *path = &op->path;

	if (tfs_hint_get(op->req, path->step, path->key) == TFS_HINT_FRESH)
		return tfs_inode_create(op->mount, kind, path->step, path->key);

	struct tfs_inode *inode = tfs_inode_get(op->mount, kind, path->step, path->key);

	if (tfs_inode_can_show(inode, id, type))
		return inode;
	tfs_inode_unname(inode);
	tfs_inode_unref(inode);
	return tfs_inode_get(op->mount, kind, path->step, path->key);
}

static struct tfs_inode *inode_showing(const struct tfs_op *op, uint64_t id,
				       const struct tfs_meta *meta)
{
	struct tfs_inode *inode = free_inode(op, id, meta->type);

	tfs_inode_show(inode, id, meta);
	inode->floats_until_ms = 0;
	return inode;
}

static struct tfs_inode *placeholder(const struct tfs_op *op)
{
	return inode_showing(op, 0,
			     &(struct tfs_meta){ .mode = 0644, .mtime_ns = op->mount->started_ns });
}

/*
 * For a caller that /proc will not explain. It gets a placeholder that the kernel may keep for a
 * while. Only an exclusive create makes the kernel ask again before then, and must see no file.
 */
static void guess_intent(struct tfs_op *op)
{
	enum tfs_hint hint = tfs_hint_get(op->req, op->path.step, op->path.key);
	struct tfs_inode *inode =
		tfs_inode_find(op->mount, ((struct lookup *)op)->kind, op->path.step, op->path.key);
	bool is_asked_again = inode && inode->lookups &&
			      tfs_now_ms() + TFS_FLOAT_MARGIN_MS < inode->floats_until_ms;

	if (hint == TFS_HINT_ABSENT ||
	    (!hint && (is_asked_again || tfs_hint_is_trying_names(op->req, &op->path)))) {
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
	tfs_hint_note_guess(op->req, &op->path);
	finish(op, inode, hint ? 0 : FLOAT_MS / 1000.0);
}

static void on_absent_intent(struct tfs_op *op)
{
	struct lookup *lookup = (struct lookup *)op;

	if (op->intent == TFS_INTENT_WAIT && !tfs_caller_only_probes(tfs_thread_of(op->req)))
		finish(op, placeholder(op), 0);
	else if (op->intent == TFS_INTENT_UNKNOWN)
		guess_intent(op);
	else
		tfs_op_finish(op, lookup->err, lookup->why.text);
}

static bool may_wait(const struct lookup *lookup)
{
	const struct tfs_op *op = &lookup->op;
	const struct tfs_step_record *step = tfs_core_step(op->mount->core, op->path.step);

	if (tfs_is_probe(op->mount, op->path.key))
		return false;
	if (lookup->is_under_prefix && !tfs_key_is_edge(op->path.key))
		return false;

	/* An aborted step gives its reason in the open. */
	return step->abort_reason ||
	       tfs_step_setting(step, TFS_SETTING_TIMEOUT_MS, op->mount->store->config->timeout_ms);
}

static void on_folder(struct tfs_op *op, struct tfs_inode *folder)
{
	struct lookup *lookup = (struct lookup *)op;

	if (folder)
		finish(op, folder, 0);
	else if (may_wait(lookup))
		tfs_op_find_intent(op, on_absent_intent);
	else
		tfs_op_finish(op, lookup->err, lookup->why.text);
}

static void look_for_folder(struct lookup *lookup)
{
	tfs_subfolder_find(&lookup->op,
			   lookup->kind == TFS_INODE_NPY ? TFS_INODE_NPY_FOLDER : TFS_INODE_FOLDER,
			   on_folder);
}

static struct tfs_meta meta_as(enum tfs_inode_kind kind, const struct tfs_meta *meta)
{
	return kind == TFS_INODE_NPY ? tfs_npy_meta(meta) : *meta;
}

static void on_stat(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct lookup *lookup = (struct lookup *)op;

	if (outcome->status) {
		lookup->err = tfs_fail(&lookup->why, outcome->status, "%s", outcome->why);
		look_for_folder(lookup);
	} else if (outcome->meta.type == TFS_FOLDER) {
		tfs_op_finish(op, -ENOENT, NULL); /* a marker has no name of its own */
	} else {
		struct tfs_meta meta = meta_as(lookup->kind, &outcome->meta);

		finish(op, inode_showing(op, outcome->id, &meta), 0);
	}
}

static void ask_home(struct tfs_op *op, tfs_answer_fn *on_answer)
{
	tfs_op_ask(op, &(struct tfs_request){ .verb = TFS_STAT, .flags = TFS_FAIL_FAST },
		   on_answer);
}

/* A file that is being written shows to its writers, and to those who would not read it. */
static struct tfs_draft *draft_for(const struct tfs_op *op)
{
	struct tfs_draft *own =
		tfs_draft_find(op->mount, &op->path, tfs_proc_process(tfs_thread_of(op->req)));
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

	lookup->kind = tfs_inode_is_virtual(folder) ? TFS_INODE_NPY : TFS_INODE_KEY;
	lookup->is_under_prefix = tfs_edge_is_prefix(folder->key);
	if (err)
		tfs_op_finish(op, err, lookup->why.text);
	else if (lookup->is_under_prefix && tfs_edge_is_prefix(op->path.key))
		look_for_folder(lookup);
	else if (lookup->kind == TFS_INODE_KEY &&
		 tfs_draft_find(op->mount, &op->path, TFS_ANY_WRITER))
		tfs_op_find_intent(op, on_draft_intent);
	else
		ask_home(op, on_stat);
}

static void on_bundle(struct tfs_op *op, struct tfs_virtual_file *view, int err, const char *why)
{
	if (err) {
		tfs_op_finish(op, err, why);
		return;
	}

	struct tfs_meta meta = tfs_virtual_file_meta(view);

	finish(op, inode_showing(op, view->id, &meta), 0);
	tfs_virtual_file_finish(view);
}

static void look_up_safetensors(fuse_req_t req, struct tfs_inode *step)
{
	struct lookup *lookup = tfs_op_create(step->mount, req, step, sizeof(*lookup));

	lookup->kind = TFS_INODE_SAFETENSORS;
	tfs_step_file_gather(&lookup->op, false, on_bundle);
}

static void look_up_abort(fuse_req_t req, const struct tfs_inode *step)
{
	const char *reason = tfs_core_step(step->mount->core, step->step)->abort_reason;

	if (!reason) {
		tfs_fuse.reply_err(req, ENOENT);
		return;
	}

	struct tfs_inode *inode = tfs_inode_get(step->mount, TFS_INODE_ABORT, step->step, "");

	inode->size = strlen(reason) + 1;
	reply(req, inode, 0);
}

static void look_up_in_step(fuse_req_t req, struct tfs_inode *step, const char *name)
{
	if (!strcmp(name, ".abort"))
		look_up_abort(req, step);
	else if (!strcmp(name, ".npy"))
		reply(req, tfs_inode_get(step->mount, TFS_INODE_NPY_FOLDER, step->step, ""), 0);
	else if (!strcmp(name, ".safetensors"))
		look_up_safetensors(req, step);
	else
		look_up_key(req, step, name);
}

void tfs_fuse_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct tfs_inode *folder = tfs_inode_of(req, parent);
	struct tfs_mount *mount = folder->mount;

	if (folder->kind == TFS_INODE_ROOT && !strcmp(name, ".sys"))
		reply(req, tfs_inode_get(mount, TFS_INODE_SYS, "", ""), 0);
	else if (folder->kind == TFS_INODE_ROOT)
		look_up_step(req, mount, name);
	else if (folder->kind == TFS_INODE_SYS && tfs_sys_has_file(name))
		reply(req, tfs_sys_inode(mount, name), 0);
	else if (folder->kind == TFS_INODE_SYS)
		tfs_fuse.reply_err(req, ENOENT);
	else if (folder->kind == TFS_INODE_STEP)
		look_up_in_step(req, folder, name);
	else
		look_up_key(req, folder, name);
}

static bool is_placeholder(const struct tfs_inode *inode)
{
	return (inode->kind == TFS_INODE_KEY || inode->kind == TFS_INODE_NPY) && !inode->id &&
	       !inode->draft;
}

/* Only a new lookup can turn a placeholder into a folder, and ESTALE asks the kernel for one. */
static void on_floating_folder(struct tfs_op *op, struct tfs_inode *folder)
{
	tfs_op_finish(op, folder ? -ESTALE : -ENOENT, NULL);
	tfs_inode_unref(folder);
}

static void on_floating_access(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status == -ENOENT)
		tfs_subfolder_find(op, TFS_INODE_FOLDER, on_floating_folder);
	else
		tfs_op_finish_as(op, outcome);
}

static void on_floating_attr(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status) {
		on_floating_access(op, outcome);
		return;
	}

	struct tfs_meta meta = meta_as(op->inode->kind, &outcome->meta);

	if (tfs_inode_can_show(op->inode, outcome->id, meta.type))
		tfs_inode_show(op->inode, outcome->id, &meta);
	tfs_op_finish_with_attr(op, meta.type == op->inode->type ? 0 : -ESTALE);
}

void tfs_fuse_getattr(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file)
{
	struct tfs_inode *inode = tfs_inode_of(req, number);

	tfs_sys_refresh(inode);
	if (tfs_inode_floats(inode))
		ask_home(tfs_op_create(inode->mount, req, inode, sizeof(struct tfs_op)),
			 on_floating_attr);
	else if (is_placeholder(inode))
		tfs_fuse.reply_err(req, ENOENT);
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
			 on_floating_access);
	else if (is_placeholder(inode))
		tfs_fuse.reply_err(req, ENOENT);
	else if ((mask & X_OK && !(status.st_mode & 0111)) ||
		 (mask & W_OK && (inode->kind == TFS_INODE_TABLE || tfs_inode_is_virtual(inode))))
		tfs_fuse.reply_err(req, EACCES);
	else
		tfs_fuse.reply_err(req, 0);
}

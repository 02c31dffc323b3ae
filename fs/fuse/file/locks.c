/*
 * flock() and fcntl() locks. A key's home grants them; this file keeps the open file in step:
 *
 *   taking one    LOCK, and then bring the open file up to the version that the home names
 *   giving it up  publish what has been written, and then LOCK with the weaker mode
 *
 * Owners of different ranges each write a version of their own. So each publishes under one more
 * lock, the commit lock, after laying its own writes over the newest version.
 */
#include <sys/file.h>

#include "fs/fuse/draft.h"
#include "fs/fuse/operations.h"

/* Each retry means that somebody who holds no lock has replaced the file. */
#define TRIES 8

/* A process, for fcntl(); an open file, for flock() and open file description locks. */
struct owner {
	struct tfs_list link; /* in the mount, until its file is closed */
	size_t refs;
	uint64_t id, claim;
	bool is_flock;
	bool holds;		   /* as far as its program knows */
	struct tfs_handle *handle; /* that it last used; NULL once that is closed */
	struct tfs_path path;	   /* a lock stays with the name that it was taken under */
	pid_t process;
};

struct locking {
	struct tfs_op op;
	struct owner *owner;
	struct tfs_draft *draft; /* as one of its users, or NULL */
	struct tfs_lock wanted;
	uint32_t flags;
	bool is_committing, is_interrupted;
	unsigned tries;
	struct tfs_job job;
	int err; /* to give, once a lock that cannot be used has been given back */
};

static void ask_home(struct locking *locking);

static struct locking *locking_of(struct tfs_op *op)
{
	return (struct locking *)op;
}

static void owner_unref(struct tfs_mount *mount, struct owner *owner)
{
	if (--owner->refs)
		return;
	tfs_core_unclaim(mount->core, owner->claim);
	free(owner);
}

/* Its locks go when the last request for it has ended. */
static void owner_detach(struct tfs_mount *mount, struct owner *owner)
{
	tfs_list_remove(&owner->link);
	owner->handle = NULL;
	owner_unref(mount, owner);
}

static bool has_name(const struct tfs_inode *inode, const struct tfs_path *path)
{
	return !strcmp(inode->key, path->key) && !strcmp(inode->step, path->step);
}

static struct owner *owner_find(const struct tfs_inode *inode, uint64_t id, bool is_flock)
{
	tfs_list_for_each (owner, &inode->mount->lock_owners, struct owner, link)
		if (owner->id == id && owner->is_flock == is_flock &&
		    (owner->handle->inode == inode || has_name(inode, &owner->path)))
			return owner;
	return NULL;
}

static struct owner *owner_get(fuse_req_t req, const struct fuse_file_info *file, bool is_flock)
{
	struct tfs_handle *handle = tfs_handle_of(file);
	struct tfs_mount *mount = handle->inode->mount;
	struct owner *owner = owner_find(handle->inode, file->lock_owner, is_flock);

	if (!owner) {
		owner = tfs_alloc(sizeof(*owner));
		*owner = (struct owner){ .refs = 1, .id = file->lock_owner, .is_flock = is_flock };
		owner->claim = tfs_core_new_id(mount->core);
		owner->process = tfs_proc_process(tfs_thread_of(req));
		tfs_path_of(handle->inode, &owner->path);
		tfs_list_append(&mount->lock_owners, &owner->link);
	}
	owner->handle = handle;
	return owner;
}

static bool is_lost(const struct tfs_mount *mount, const struct owner *owner)
{
	return owner->holds && !tfs_core_locks(mount->core, owner->claim);
}

/* A process may lock a file by one descriptor, and write it by another. */
static struct tfs_draft *draft_of(const struct owner *owner)
{
	struct tfs_inode *inode = owner->handle->inode;

	return inode->draft ? inode->draft
			    : tfs_draft_find(inode->mount, &owner->path, owner->process);
}

static struct locking *locking_create(fuse_req_t req, struct owner *owner, struct tfs_lock wanted)
{
	struct tfs_inode *inode = owner->handle->inode;
	struct locking *locking = tfs_op_create(inode->mount, req, inode, sizeof(*locking));

	locking->op.path = owner->path;
	locking->owner = owner;
	owner->refs++;
	locking->wanted = wanted;
	locking->wanted.pid = owner->process;
	locking->draft = draft_of(owner);
	if (locking->draft)
		locking->draft->users++;
	return locking;
}

static void finish(struct locking *locking, int err, const char *why)
{
	struct tfs_mount *mount = locking->op.mount;
	struct owner *owner = locking->owner;

	if (locking->draft)
		tfs_draft_leave(locking->draft);
	if (owner->handle && owner->refs == 2 && !owner->holds)
		owner_detach(mount, owner);
	owner_unref(mount, owner);
	tfs_op_finish(&locking->op, err, err == -EAGAIN ? NULL : why);
}

static void ask_for_lock(struct locking *locking, struct tfs_lock lock, uint32_t flags,
			 tfs_answer_fn *on_answer)
{
	tfs_op_ask(&locking->op,
		   &(struct tfs_request){ .verb = TFS_LOCK,
					  .flags = flags,
					  .claim = locking->owner->claim,
					  .lock = lock },
		   on_answer);
	if (locking->is_interrupted && lock.mode && !locking->is_committing)
		tfs_core_cancel(&locking->op.request, -EINTR);
}

static void unlock_commit(struct locking *locking, tfs_answer_fn *on_answer)
{
	locking->is_committing = false;
	ask_for_lock(locking, tfs_lock_at(TFS_OFFSET_OF_COMMIT, TFS_UNLOCKED), 0, on_answer);
}

static void on_commit_unlocked(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	ask_home(locking_of(op));
}

/* After a close, the end of the owner releases all of its locks. */
static void on_committed(struct tfs_op *op, struct tfs_draft *draft)
{
	locking_of(op)->err = draft->err;
	if (op->req)
		unlock_commit(locking_of(op), on_commit_unlocked);
	else
		finish(locking_of(op), 0, NULL);
}

/* The lock is held, and the file is up to date unless `err` is set. */
static void on_caught_up(struct locking *locking, int err, const char *why)
{
	struct tfs_draft *draft = locking->draft;

	if (locking->is_committing) {
		if (err)
			tfs_draft_fail(draft, err, why);
		tfs_draft_commit(draft,
				 has_name(draft->inode, &locking->op.path) ? locking->owner->claim
									   : 0,
				 &locking->op, on_committed);
	} else if (err) {
		tfs_event_failure(locking->op.mount->store->events, err, why);
		locking->err = err;
		locking->wanted.mode = TFS_UNLOCKED;
		ask_home(locking);
	} else {
		finish(locking, locking->err, NULL);
	}
}

/* The kernel may need the loop to serve a read of those pages first. */
static void drop_cached_pages(struct tfs_job *job)
{
	struct tfs_op *op = &tfs_container_of(job, struct locking, job)->op;

	tfs_fuse.lowlevel_notify_inval_inode(op->mount->session, (uintptr_t)op->inode, 0, 0);
}

static void on_pages_dropped(struct tfs_job *job)
{
	on_caught_up(tfs_container_of(job, struct locking, job), 0, NULL);
}

static void on_switched(struct tfs_op *op, struct tfs_draft *draft)
{
	if (draft && draft->err)
		on_caught_up(locking_of(op), draft->err, NULL);
	else
		tfs_workers_submit(op->mount->store->workers, &locking_of(op)->job,
				   drop_cached_pages, on_pages_dropped);
}

static void on_newer(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct locking *locking = locking_of(op);

	if (outcome->status == -ENOENT && ++locking->tries < TRIES) {
		ask_home(locking);
		return;
	}
	if (outcome->status) {
		on_caught_up(locking, outcome->status, outcome->why);
		return;
	}
	if (op->inode->opened && (outcome->meta.is_edit || op->inode->readers == 1))
		tfs_reader_switch(op->inode, outcome);
	if (locking->draft)
		tfs_draft_rebase(locking->draft, outcome, op, on_switched);
	else
		on_switched(op, NULL);
}

/*
 * All who have one version open to read share an inode, and are promised that it never changes.
 * Only an edit under a lock may break that, as it would on a disk.
 */
static bool is_behind(const struct locking *locking, const struct tfs_outcome *granted)
{
	const struct tfs_inode *inode = locking->op.inode;
	const struct tfs_draft *draft = locking->draft;

	if (!granted->id || granted->meta.type != TFS_FILE || !has_name(inode, &locking->op.path))
		return false;
	if (inode->opened && inode->id != granted->id &&
	    (granted->meta.is_edit || inode->readers == 1))
		return true;
	return draft && draft->base_id != granted->id && draft->written_from &&
	       !draft->is_unlinked && !draft->err;
}

static void on_locked(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct locking *locking = locking_of(op);
	bool is_unlock = !op->request.lock.mode;

	if (outcome->status && is_unlock)
		tfs_core_unclaim(op->mount->core, locking->owner->claim);
	if (!outcome->status || is_unlock)
		locking->owner->holds = tfs_core_locks(op->mount->core, locking->owner->claim);
	if (outcome->status && locking->is_committing)
		on_caught_up(locking, outcome->status, outcome->why);
	else if (outcome->status || is_unlock)
		finish(locking, locking->err ? locking->err : outcome->status, outcome->why);
	else if (is_behind(locking, outcome))
		tfs_op_ask(op,
			   &(struct tfs_request){ .verb = TFS_GET,
						  .flags = TENSORFS_NO_WAIT,
						  .space = locking->draft ? TENSORFS_HOST
									  : TENSORFS_AUTO,
						  .if_id = outcome->id },
			   on_newer);
	else
		on_caught_up(locking, 0, NULL);
}

static void ask_home(struct locking *locking)
{
	if (locking->is_committing)
		ask_for_lock(locking, tfs_lock_at(TFS_OFFSET_OF_COMMIT, TFS_LOCK_EXCLUSIVE), 0,
			     on_locked);
	else
		ask_for_lock(locking, locking->wanted, locking->flags, on_locked);
}

static bool has_to_commit(const struct locking *locking)
{
	const struct tfs_draft *draft = locking->draft;

	return locking->owner->holds && locking->wanted.mode != TFS_LOCK_EXCLUSIVE && draft &&
	       draft->is_dirty && !draft->is_unlinked && !draft->err;
}

static void interrupt(struct tfs_op *op)
{
	locking_of(op)->is_interrupted = true;
	if (!locking_of(op)->is_committing && locking_of(op)->wanted.mode)
		tfs_core_cancel(&op->request, -EINTR);
}

static void on_old_flock_gone(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	locking_of(op)->owner->holds = false;
	ask_home(locking_of(op));
}

/* Two holders of a shared flock() that both ask for more would otherwise wait for each other. */
static bool is_flock_upgrade(const struct locking *locking)
{
	const struct tfs_locks *held =
		tfs_core_locks(locking->op.mount->core, locking->owner->claim);

	return locking->owner->is_flock && held && held->all[0].mode < locking->wanted.mode;
}

static void fail_draft_if_lost(struct tfs_mount *mount, const struct owner *owner)
{
	struct tfs_draft *draft = is_lost(mount, owner) ? draft_of(owner) : NULL;

	if (draft && draft->is_dirty)
		tfs_draft_fail(draft, -EIO, TFS_LOCKS_LOST);
}

static bool can_be_locked(fuse_req_t req, const struct tfs_inode *inode)
{
	struct tfs_why why = { "only a plain key can be locked" };
	struct tfs_path path;

	if (inode->kind == TFS_INODE_KEY && !tfs_key_is_edge(inode->key))
		return true;
	tfs_path_of(inode, &path);
	tfs_reply_failure(req, tfs_path_explain(inode->mount, &path, -ENOLCK, &why), why.text);
	return false;
}

static void change(fuse_req_t req, const struct fuse_file_info *file, struct tfs_lock wanted,
		   bool sleeps)
{
	if (!can_be_locked(req, tfs_handle_of(file)->inode))
		return;

	struct owner *owner = owner_get(req, file, wanted.first == TFS_OFFSET_OF_FLOCK);
	struct locking *locking = locking_create(req, owner, wanted);
	struct tfs_op *op = &locking->op;
	struct tfs_why why = { TFS_LOCKS_LOST };

	if (is_lost(op->mount, owner)) {
		fail_draft_if_lost(op->mount, owner);
		owner->holds = false;
		finish(locking, tfs_path_explain(op->mount, &op->path, -EIO, &why), why.text);
		return;
	}
	locking->flags = sleeps ? 0 : TENSORFS_NO_WAIT;
	locking->is_committing = has_to_commit(locking);
	if (is_flock_upgrade(locking))
		ask_for_lock(locking, tfs_lock_at(TFS_OFFSET_OF_FLOCK, TFS_UNLOCKED), 0,
			     on_old_flock_gone);
	else
		ask_home(locking);
	tfs_op_allow_interrupt(op, interrupt);
}

static struct tfs_lock lock_of_range(const struct flock *range)
{
	uint64_t first = (uint64_t)range->l_start;

	return (struct tfs_lock){
		.first = first,
		.last = range->l_len ? first + (uint64_t)range->l_len - 1 : INT64_MAX,
		.mode = range->l_type == F_WRLCK   ? TFS_LOCK_EXCLUSIVE
			: range->l_type == F_RDLCK ? TFS_LOCK_SHARED
						   : TFS_UNLOCKED,
	};
}

void tfs_fuse_setlk(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file,
		    struct flock *range, int sleeps)
{
	change(req, file, lock_of_range(range), sleeps);
}

void tfs_fuse_flock(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file, int operation)
{
	enum tfs_lock_mode mode = operation & LOCK_EX	? TFS_LOCK_EXCLUSIVE
				  : operation & LOCK_SH ? TFS_LOCK_SHARED
							: TFS_UNLOCKED;

	change(req, file, tfs_lock_at(TFS_OFFSET_OF_FLOCK, mode), !(operation & LOCK_NB));
}

/* The holder's pid may be one of another host. */
static void on_tested(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct flock range = { .l_type = F_UNLCK };
	struct tfs_lock held;

	if (outcome->status == -EAGAIN && tfs_lock_decode(outcome->data, &held) &&
	    held.last <= INT64_MAX) {
		range = (struct flock){
			.l_type = held.mode == TFS_LOCK_SHARED ? F_RDLCK : F_WRLCK,
			.l_start = (off_t)held.first,
			.l_len = held.last == INT64_MAX ? 0 : (off_t)(held.last - held.first + 1),
			.l_pid = held.pid,
		};
	} else if (outcome->status) {
		finish(locking_of(op), outcome->status, outcome->why);
		return;
	}
	tfs_fuse.reply_lock(op->req, &range);
	op->req = NULL;
	finish(locking_of(op), 0, NULL);
}

void tfs_fuse_getlk(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file,
		    struct flock *range)
{
	if (!can_be_locked(req, tfs_handle_of(file)->inode))
		return;

	struct locking *locking =
		locking_create(req, owner_get(req, file, false), lock_of_range(range));

	ask_for_lock(locking, locking->wanted, TENSORFS_NO_WAIT | TFS_LOOK_ONLY, on_tested);
}

void tfs_locks_check(struct tfs_handle *handle)
{
	tfs_list_for_each (owner, &handle->inode->mount->lock_owners, struct owner, link)
		if (owner->handle == handle)
			fail_draft_if_lost(handle->inode->mount, owner);
}

static void close_owner(struct owner *owner)
{
	struct tfs_mount *mount = owner->handle->inode->mount;
	struct locking *locking = locking_create(NULL, owner, tfs_lock_at(0, TFS_UNLOCKED));

	fail_draft_if_lost(mount, owner);
	tfs_list_remove(&owner->link);
	owner->handle = NULL;
	owner->refs--;
	locking->is_committing = has_to_commit(locking);
	if (locking->is_committing)
		ask_home(locking);
	else
		finish(locking, 0, NULL);
}

/* Closing any descriptor of a file ends its process's fcntl() locks. */
void tfs_locks_on_flush(struct tfs_handle *handle, uint64_t owner_id)
{
	struct owner *owner = owner_find(handle->inode, owner_id, false);

	if (owner)
		close_owner(owner);
}

void tfs_locks_on_release(struct tfs_handle *handle)
{
	tfs_list_for_each (owner, &handle->inode->mount->lock_owners, struct owner, link)
		if (owner->handle == handle)
			close_owner(owner);
}

void tfs_locks_finish_all(struct tfs_mount *mount)
{
	tfs_list_for_each (owner, &mount->lock_owners, struct owner, link)
		owner_detach(mount, owner);
}

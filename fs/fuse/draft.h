/* A file that is being written. It is published when its last user goes, unless it has failed. */
#ifndef TFS_FS_FUSE_DRAFT_H
#define TFS_FS_FUSE_DRAFT_H

#include "fs/fuse/op.h"

#define TFS_ANY_WRITER (-1)

struct tfs_draft;
typedef void tfs_draft_fn(struct tfs_op *op, struct tfs_draft *draft);

/*
 * Some access to a draft's bytes. They take turns, because making room may move the bytes. When
 * `run` is called without an error, the draft has its own memory up to `end`, zeroed from its old
 * size up to `start`. An `end` of 0 only waits for the turn.
 */
struct tfs_turn {
	struct tfs_list link;
	uint64_t start, end;
	bool truncates; /* nothing from `end` on is kept */
	void (*work)(struct tfs_turn *turn,
		     struct tfs_draft *draft); /* optional: first, on a worker */
	void (*run)(struct tfs_turn *turn, struct tfs_draft *draft, int err);
};

struct tfs_draft {
	struct tfs_list link;
	struct tfs_mount *mount;
	struct tfs_inode *inode; /* referenced; it has the name */
	size_t users;
	struct tfs_buf openers; /* of pid_t: the processes that may see it */
	struct tfs_buf writers; /* the same: those whose being killed spoils it */
	pid_t last_writer;	/* a thread */

	/*
	 * Of a draft that exists only to truncate a key by its path: answered once it is published.
	 */
	struct tfs_op *truncation;

	struct tfs_meta meta;
	enum {
		TFS_TYPE_INHERITED,
		TFS_TYPE_VECTOR,
		TFS_TYPE_SHAPED
	} typing;
	bool is_dirty, is_unlinked;
	bool is_only_created; /* so it must not replace a file that another has made meanwhile */
	bool is_synced;	      /* by fsync(), since its bytes last changed */
	int err;	      /* nothing is published after this */
	uint64_t base_id;     /* of the version that it started from, or 0 */
	uint64_t generation, claim, pending_since_ms;

	/* What has been written since that version; rebase.c has these. */
	struct tfs_buf written;
	size_t written_when_sorted;
	uint64_t written_from; /* and all from here on, after a truncation; else UINT64_MAX */

	/* The bytes; growth.c has these. */
	uint64_t size;
	struct tfs_block *block; /* may be larger than `size`, and NULL while that is 0 */
	bool is_borrowed;	 /* it is the published version's, until the first change */
	struct tfs_list turns;
	struct tfs_growth *growth; /* under way, for the first turn */
};

/* With one user. `base` is the version to start from, or NULL. */
struct tfs_draft *tfs_draft_create(struct tfs_inode *inode, const struct tfs_outcome *base);
struct tfs_draft *tfs_draft_find(struct tfs_mount *mount, const struct tfs_path *path,
				 pid_t writer);
bool tfs_draft_lies_in(struct tfs_mount *mount, const struct tfs_path *folder); /* any draft */

/* The last user publishes it. */
void tfs_draft_leave(struct tfs_draft *draft);

/*
 * Publishes it as it is, provided that the claim `lock`, unless 0, still holds a lock on it. It
 * stays open, as if it had been opened from that version. `done` may run at once, and finds any
 * error in the draft.
 */
void tfs_draft_commit(struct tfs_draft *draft, uint64_t lock, struct tfs_op *op,
		      tfs_draft_fn *done);

void tfs_draft_add_writer(struct tfs_draft *draft, pid_t thread);
void tfs_draft_add_opener(struct tfs_draft *draft, pid_t thread);
bool tfs_draft_has_opener(const struct tfs_draft *draft, pid_t process);
pid_t tfs_draft_author(const struct tfs_draft *draft); /* a process to name for it, or 0 */

static inline struct tfs_writer_report tfs_draft_report(const struct tfs_draft *draft)
{
	return (struct tfs_writer_report){ draft->inode->step, draft->inode->key, draft->generation,
					   tfs_draft_author(draft) };
}

/* Fails it if a writer is being killed: this thread's process, or with TFS_ANY_WRITER any. */
void tfs_draft_check_writers(struct tfs_draft *draft, pid_t thread, bool is_inspectable);
void tfs_draft_touch(struct tfs_draft *draft);

/* Keeps the first error, reports it, and returns it. */
int tfs_draft_fail(struct tfs_draft *draft, int err, const char *why);

/* Fails it if its step has been removed, so that it cannot bring the step back. */
void tfs_draft_check_step(struct tfs_draft *draft);

/* Lets go of its name, for good or for another that has been claimed. */
void tfs_draft_unlink(struct tfs_draft *draft);
void tfs_draft_rename(struct tfs_draft *draft, const struct tfs_path *path, uint64_t claim);

/* Makes readers everywhere wait for it, or reserves its name, and then answers the op. */
void tfs_draft_claim(struct tfs_draft *draft, struct tfs_op *op, uint32_t flags,
		     tfs_answer_fn *on_answer);

void tfs_draft_unclaim(struct tfs_draft *draft);

/* The dtype and shape that it would be published with. */
int tfs_draft_describe(const struct tfs_draft *draft, struct tensorfs_desc *desc,
		       struct tfs_why *why);

/* rebase.c */

void tfs_draft_note_write(struct tfs_draft *draft, uint64_t start, uint64_t end);
void tfs_draft_note_commit(struct tfs_draft *draft);

/*
 * Makes a newer version its base: all that it has not written itself is then that version's, as if
 * the two writers had shared one file. `done` is as for a commit.
 */
void tfs_draft_rebase(struct tfs_draft *draft, const struct tfs_outcome *newer, struct tfs_op *op,
		      tfs_draft_fn *done);

/* growth.c */

/* Whether the turn could run now, with no waiting. If so, it need not be queued. */
bool tfs_draft_try_turn(struct tfs_draft *draft, const struct tfs_turn *turn);
void tfs_draft_queue_turn(struct tfs_draft *draft, struct tfs_turn *turn);

#endif

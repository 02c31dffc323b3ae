/* A file that is being written. It is published when its last user goes, unless it has failed. */
#ifndef TFS_FS_FUSE_DRAFT_H
#define TFS_FS_FUSE_DRAFT_H

#include "fs/fuse/op.h"

#define TFS_ANY_WRITER (-1)

struct tfs_draft;

/*
 * Some access to a draft's bytes. They take turns, because making room may move the bytes. When
 * `run` is called without an error, the draft has its own memory up to `end`, zeroed from its old
 * size up to `start`. An `end` of 0 only waits for the turn.
 */
struct tfs_turn {
	struct tfs_list link;
	uint64_t start, end;
	bool truncates; /* nothing from `end` on is kept */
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
	bool is_synced;	  /* by fsync(), since its bytes last changed */
	int err;	  /* nothing is published after this */
	uint64_t base_id; /* of the version that it started from, or 0 */
	uint64_t generation, claim, pending_since_ms;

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
 * Publishes it as it is, and answers the op once it has its copies. It stays open, as if it had
 * been opened from that version. Only in a turn.
 */
void tfs_draft_commit(struct tfs_draft *draft, struct tfs_op *op);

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

/* The dtype and shape that it would be published with. */
int tfs_draft_describe(const struct tfs_draft *draft, struct tensorfs_desc *desc,
		       struct tfs_why *why);

/* growth.c */

/* Whether the turn could run now, with no waiting. If so, it need not be queued. */
bool tfs_draft_try_turn(struct tfs_draft *draft, const struct tfs_turn *turn);
void tfs_draft_queue_turn(struct tfs_draft *draft, struct tfs_turn *turn);

#endif

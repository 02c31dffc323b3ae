/* The files of .sys. Programs read them, so columns are only ever added, and at the end. */
#ifndef TFS_FS_OBSERVE_TABLES_H
#define TFS_FS_OBSERVE_TABLES_H

#include "common/columns.h"
#include "common/text.h"
#include "fs/fuse/state.h"

/* Past this many rows a table abridges, since printing it would hold up the loop. */
#define TFS_SYS_ROWS_MAX 32768

struct tfs_draft;

/* A table is printed when it is opened. Other files open themselves. */
struct tfs_sys_file {
	const char *name;
	void (*print)(struct tfs_mount *mount, struct tfs_buf *out);
	void (*open)(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file);
};

extern const struct tfs_sys_file tfs_sys_files[]; /* those that are listed; ends with a NULL name */

/* sys.c. Between the first two, peers and Prometheus get answers. */
void tfs_sys_start(struct tfs_mount *mount);
void tfs_sys_finish(struct tfs_mount *mount);
const struct tfs_sys_file *tfs_sys_find(const char *name);
struct tfs_word tfs_sys_space(uint32_t space); /* "host" or "cuda:N" */
void tfs_sys_print_unheard(struct tfs_mount *mount, struct tfs_buf *out);

/* Who is behind a thread. It remembers the last one, since a batch has thousands alike. */
struct tfs_who {
	pid_t thread, process;
	struct tfs_word command;
};

/* Adds the cells PID and COMMAND. */
void tfs_cell_who(struct tfs_columns *table, struct tfs_who *who, pid_t thread);
void tfs_cell_peer(struct tfs_columns *table, const struct tfs_mount *mount, uint64_t node);

/* metrics.c and sys_status.c */
void tfs_sys_print_status(struct tfs_mount *mount, struct tfs_buf *out);
void tfs_metrics_print(struct tfs_mount *mount, struct tfs_buf *out);

/* sys_waiters.c and sys_pins.c: each has a whole table, and a summary of bounded size. */
void tfs_sys_print_waiting(struct tfs_mount *mount, struct tfs_buf *out);
void tfs_sys_print_oldest(struct tfs_mount *mount, struct tfs_buf *out);
void tfs_sys_print_pins(struct tfs_mount *mount, struct tfs_buf *out);
void tfs_sys_print_pinners(struct tfs_mount *mount, struct tfs_buf *out);

/* sys_events.c. An inode of `events` is for one lookup, and is brought up to date by each look. */
struct tfs_inode *tfs_sys_inode(struct tfs_mount *mount, const char *name); /* referenced */
void tfs_sys_refresh(struct tfs_inode *inode);
void tfs_sys_open_events(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file);

/* sys_inquiry.c */
void tfs_sys_open_inquiry(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file);

/* sys_answer.c */
void tfs_sys_answer(void *mount, struct tfs_bytes question, struct tfs_buf *out);

/* sys_clues.c: what this node knows of keys that are waited for. `words` are steps and keys. */
void tfs_sys_print_clues(struct tfs_mount *mount, char **words, size_t count, struct tfs_buf *out);
void tfs_sys_note_discard(const struct tfs_draft *draft, const char *why);
void tfs_sys_forget_discards(struct tfs_mount *mount);

/* sys_spans.c: what has ended since the last call. `words` are a trace's id, and perhaps "end". */
void tfs_sys_print_spans(struct tfs_mount *mount, char **words, size_t count, struct tfs_buf *out);
void tfs_sys_end_traces(struct tfs_mount *mount);

/* texts.c. Takes over `content`. */
void tfs_text_open(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file,
		   struct tfs_buf content);

#endif

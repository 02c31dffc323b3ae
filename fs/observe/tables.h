/* The tables of .sys. Programs read them, so columns are only ever added, and at the end. */
#ifndef TFS_FS_OBSERVE_TABLES_H
#define TFS_FS_OBSERVE_TABLES_H

#include "common/columns.h"
#include "common/proc.h"
#include "fs/observe/observer.h"

/* Past this many rows a table abridges, since printing it would hold up the loop. */
#define TFS_SYS_ROWS_MAX 32768
#define TFS_EVENTS_HEADER "TIME KIND MESSAGE\n"

typedef void tfs_print_fn(struct tfs_observer *observer, struct tfs_buf *out);
/* For a topic of an inquiry that has arguments. */
typedef void tfs_print_for_fn(struct tfs_observer *observer, char **words, size_t count,
			      struct tfs_buf *out);

struct tfs_sys_table {
	const char *name;
	tfs_print_fn *print;
};

/* tables.c */
extern const struct tfs_sys_table tfs_sys_tables[]; /* ends with a NULL name */
tfs_print_fn *tfs_sys_find(const char *name);	    /* or NULL */
tfs_print_fn tfs_sys_print_unheard;
struct tfs_word tfs_sys_space(uint32_t space); /* "host" or "cuda:N" */

/* Who is behind a thread. It remembers the last one, since a batch has thousands alike. */
struct tfs_who {
	pid_t thread, process;
	struct tfs_word command;
};

/* Adds the cells PID and COMMAND. */
void tfs_cell_who(struct tfs_columns *table, struct tfs_who *who, pid_t thread);
void tfs_cell_peer(struct tfs_columns *table, const struct tfs_observer *observer, uint64_t peer);

/* metrics.c and status.c */
tfs_print_fn tfs_metrics_print, tfs_sys_print_status;

/* waiters.c and pins.c: each has a whole table, and a summary of bounded size. */
tfs_print_fn tfs_sys_print_waiting, tfs_sys_print_oldest;
uint64_t tfs_count_other_waiters(struct tfs_observer *observer); /* that want no value */
tfs_print_fn tfs_sys_print_pins, tfs_sys_print_pinners;
tfs_print_fn
	tfs_sys_print_holders; /* the summary without keys, which take a walk over all to find */

/* answer.c */
void tfs_sys_answer(void *observer, struct tfs_bytes question, struct tfs_buf *out);

/* clues.c: what this node knows of keys that are waited for. The words are steps and keys. */
tfs_print_for_fn tfs_sys_print_clues;
void tfs_sys_forget_discards(struct tfs_observer *observer);

/* spans.c: what has ended since the last call. The words are a trace's id, and perhaps "end". */
tfs_print_for_fn tfs_sys_print_spans;
void tfs_sys_end_traces(struct tfs_observer *observer);

/* usage.c: the table, a summary of bounded size, and one of the steps at their quota. */
tfs_print_fn tfs_sys_print_steps, tfs_sys_print_largest_steps, tfs_sys_print_full_steps;

/* For the store's errors: the processes and nodes that hold most of a pool, with commas. */
void tfs_sys_name_holders(void *observer, uint32_t space, struct tfs_why *names);

#endif

/*
 * What a node shows of itself: the tables of .sys, its metrics, and its answers when `status`,
 * `top` or `trace` ask the cluster. The mount and the client socket serve the same text. Loop
 * thread only.
 */
#ifndef TFS_FS_OBSERVE_OBSERVER_H
#define TFS_FS_OBSERVE_OBSERVER_H

#include "fs/observe/exporter.h"
#include "fs/observe/inquiry.h"
#include "fs/observe/meter.h"
#include "fs/store/store.h"

/* Pool memory that somebody keeps from being freed. */
struct tfs_pin_report {
	const char *kind;
	pid_t thread;
	uint64_t peer;
	const struct tfs_block *block; /* the largest, if it stands for several */
	uint64_t count, size;	       /* the observer sets these two */
	const char *step, *key;	       /* NULL if unknown */
};

struct tfs_pin_list;
void tfs_pin_list_add(struct tfs_pin_list *pins, struct tfs_pin_report pin);

/* A file that is being written, or was, in a generation of its step. */
struct tfs_writer_report {
	const char *step, *key;
	uint64_t generation;
	pid_t process;
};

typedef void tfs_writer_fn(void *context, const struct tfs_writer_report *writer);
typedef void tfs_waiter_fn(void *context, const struct tfs_waiter *waiter);

/* The client socket or the mount, which alone know what their users hold. */
struct tfs_front_end {
	struct tfs_list link;
	void (*list_pins)(struct tfs_front_end *front_end, struct tfs_pin_list *pins);
	/* NULL where nobody can write files. */
	void (*each_writer)(struct tfs_front_end *front_end, tfs_writer_fn *visit, void *context);
	/* The waits that the core does not know of. NULL where there are none. */
	void (*each_waiter)(struct tfs_front_end *front_end, tfs_waiter_fn *visit, void *context);
};

struct tfs_observer {
	struct tfs_store *store;
	struct tfs_cluster *cluster;
	const char *state_folder;
	uint64_t started_ms;

	/* The front ends keep these up to date. A text is NULL without its front end. */
	struct tfs_list front_ends;
	const char *socket, *mountpoint, *reads;
	size_t client_count;

	struct tfs_meter meter;
	struct tfs_inquiries inquiries;
	struct tfs_exporter exporter;
	struct tfs_table discards, traces; /* of clues.c and spans.c */
};

/* `observer` is zeroed. */
void tfs_observer_init(struct tfs_observer *observer, struct tfs_store *store,
		       const char *state_folder);
/* Peers and Prometheus get answers only between these two, while the node has a view to show. */
void tfs_observer_start(struct tfs_observer *observer);
void tfs_observer_stop(struct tfs_observer *observer);
void tfs_observer_finish(struct tfs_observer *observer);

/* Remembers why a file was never published, to explain it to whoever waits for the key. */
void tfs_observer_add_discard(struct tfs_observer *observer, const struct tfs_writer_report *writer,
			      bool was_killed, const char *why);

#endif

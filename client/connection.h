/* The library's insides. */
#ifndef TFS_CLIENT_CONNECTION_H
#define TFS_CLIENT_CONNECTION_H

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include <tensorfs/ioctl.h>
#include <tensorfs/tensorfs.h>

#include "common/list.h"
#include "gpu/mapping.h"

#define TFS_CLIENT_SPACES TENSORFS_GPU(TENSORFS_GPUS_MAX)

#define TFS_UNWANTED_MAX 512

/* The two windows onto one of the node's pools. The thread's alone, while it runs. */
struct tfs_windows {
	int gpu;
	void *bases[2]; /* read-only, then writable */
	uint64_t size, segment_size;
	bool *is_mapped; /* by segment */
};

struct tensorfs {
	struct tfs_list link; /* among this process's connections, for fork() */
	int socket;
	uint64_t id;
	struct tensorfs_info info;
	pthread_t thread; /* answers the daemon's messages */
	bool has_thread, is_inherited;
	atomic_bool is_lost;
	_Atomic uint64_t messages_heard;
	struct tfs_windows windows[TFS_CLIENT_SPACES];

	char *commands;
	uint64_t commands_size, mapped_size;
	uint64_t *doorbell;		 /* or NULL */
	_Atomic uint64_t batch_messages; /* SUBMIT and CANCEL, counted before they are sent */
	pthread_mutex_t lock;
	struct tfs_list orders;		     /* lock; by offset */
	uint64_t unwanted[TFS_UNWANTED_MAX]; /* lock: handles */
	size_t unwanted_count;		     /* lock */
	uint64_t unwanted_size;		     /* lock */
	struct tfs_why map_error;	     /* lock: the daemon learns only its errno */

	pthread_mutex_t gpu_lock;
	bool has_driver;		 /* gpu_lock */
	int gpu_count;			 /* gpu_lock: in this process */
	int ordinals[TENSORFS_GPUS_MAX]; /* gpu_lock: of the node's GPUs here, or -1 */
};

/* A batch on the command buffer. It can be submitted again for another operation, on the same
 * entries. */
struct tfs_order {
	struct tfs_list link;
	struct tensorfs *fs;
	uint64_t offset, size;
	struct tensorfs_batch *batch;
	struct tensorfs_entry *entries;
	int event_fd; /* or -1; fs->lock */
	uint64_t
		deadline_ms; /* when the daemon should have answered, or 0; set before submitting */
	int (*poll)(void *context); /* as in the options */
	void *context;
	int poll_err;
	atomic_bool is_cancelled;
	bool is_given_up;  /* the daemon was silent, and may yet finish it */
	bool is_abandoned; /* fs->lock: closed after that */
	bool is_swept;	   /* fs->lock: and what it got in the end is being given back */
	bool was_cut_off;  /* the daemon went while it ran */
};

/* connection.c */
struct tfs_why *tfs_last_error(void); /* this thread's */
int tfs_connection_check(const struct tensorfs *fs, struct tfs_why *why);
int tfs_connection_send(struct tensorfs *fs, const struct tensorfs_note *message,
			struct tfs_why *why);

/* thread.c */
int tfs_thread_start(struct tensorfs *fs, struct tfs_why *why);
void tfs_thread_stop(struct tensorfs *fs);

/* devices.c: between the caller's devices and the node's spaces. AUTO and HOST are the same. */
int tfs_space_of_device(struct tensorfs *fs, uint32_t device, uint32_t *space, struct tfs_why *why);
int tfs_gpu_of_space(struct tensorfs *fs, uint32_t space, int *gpu, struct tfs_why *why);
int tfs_gpu_of_device(struct tensorfs *fs, uint32_t device, int *gpu, struct tfs_why *why);
uint32_t tfs_device_of_space(struct tensorfs *fs, uint32_t space); /* AUTO if it is hidden here */

/* order.c */
int tfs_order_open(struct tensorfs *fs, size_t count, uint64_t extra_bytes, struct tfs_order **out,
		   struct tfs_why *why);
void tfs_order_close(struct tfs_order *order);
void tfs_order_forget(struct tfs_order *order); /* closes a RELEASE that may still be running */

/* `event_fd`, unless it is negative, is made readable when the order is done. */
int tfs_order_submit(struct tfs_order *order, uint32_t op, int event_fd, struct tfs_why *why);
void tfs_order_cancel(struct tfs_order *order);

/* An error means that the daemon has gone or is frozen, and that the entries say nothing. */
int tfs_order_await(struct tfs_order *order, struct tfs_why *why);

/* Every second: wakes those who poll for an overdue order, and clears up after abandoned ones. */
void tfs_orders_tend(struct tensorfs *fs);
void tfs_orders_notify(struct tensorfs *fs, uint64_t offset);
void tfs_orders_cut_off(struct tensorfs *fs);

/* release.c: handles that nobody waits to see released. They go to the node in batches. */
bool tfs_release_later(struct tensorfs *fs, uint64_t handle, uint64_t size); /* false: no room */
void tfs_releases_flush(struct tensorfs *fs);

#endif

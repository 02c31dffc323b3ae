/*
 * The library's insides. A connection has one session with each incarnation of its node: the
 * current one, and earlier ones for as long as the program holds memory that came through them.
 */
#ifndef TFS_CLIENT_CONNECTION_H
#define TFS_CLIENT_CONNECTION_H

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <tensorfs/ioctl.h>
#include <tensorfs/tensorfs.h>

#include "common/list.h"
#include "gpu/mapping.h"
#include "gpu/pinning.h"
#include "gpu/stream.h"

#define TFS_CLIENT_SPACES TENSORFS_GPU(TENSORFS_GPUS_MAX)
#define TFS_UNWANTED_MAX 512
#define TFS_PACKET_MAX (sizeof(struct tensorfs_note) + TENSORFS_SPANS_SIZE_MAX)
/* Requests take the command buffer in units of this size, a multiple of every page size. */
#define TFS_COMMANDS_UNIT (64 * TFS_KIB)
/* The bits of a handle above these number its session, so that no two sessions share a handle. */
#define TFS_HANDLE_BITS 44

struct tensorfs {
	struct tfs_list link; /* among this process's connections, for fork() */
	char *path;	      /* the mount or socket by which the node was reached */
	bool is_inherited;

	pthread_mutex_t reconnect_lock; /* taken before `lock` */
	pthread_mutex_t lock;
	struct tfs_session *current; /* lock */
	struct tfs_list sessions;    /* lock, and connections_lock to change it; newest first */

	pthread_mutex_t gpu_lock;
	bool has_driver; /* gpu_lock */
	int gpu_count;	 /* gpu_lock: in this process */
};

enum {
	TFS_VIEW_WINDOW, /* read-only */
	TFS_FILL_WINDOW,
	TFS_WINDOWS
};

/* The two windows onto one of the node's pools. */
struct tfs_windows {
	int gpu;
	char *bases[TFS_WINDOWS];
	uint64_t size; /* 0 until they are reserved */
	struct tfs_list segments;
};

/* GPU memory that the caller has given up, and that kernels may still use. It starts zeroed. */
struct tfs_releaser {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	pthread_t thread;
	bool has_thread, must_stop; /* lock */
	struct tfs_list added;	    /* lock: since the thread last looked */
	_Atomic size_t count;	    /* those, and the ones that it polls */
};

struct tfs_session {
	struct tfs_list link;
	struct tensorfs *fs;
	uint64_t number;
	size_t users;	 /* fs->lock: the caller's requests */
	int64_t handles; /* fs->lock: in the caller's hands */
	bool is_pinned;	 /* fs->lock: ioctls may have given pointers that nothing here counts */

	int socket;
	uint64_t id;
	struct tensorfs_info info;
	pthread_t thread; /* answers the daemon's messages */
	bool has_thread;
	atomic_bool is_lost;
	atomic_bool is_stalled; /* the last send timed out, so the next does not wait */
	_Atomic uint64_t messages_heard;
	struct tfs_windows windows[TFS_CLIENT_SPACES];
	struct tfs_pinning pinning;
	struct tfs_releaser releaser;

	char *commands;
	uint64_t commands_size, mapped_size;
	uint64_t *doorbell;		 /* or NULL */
	_Atomic uint64_t batch_messages; /* SUBMIT and CANCEL, counted before they are sent */

	pthread_mutex_t lock;
	struct tfs_list requests;  /* lock: all that the caller has */
	struct tfs_list abandoned; /* lock: given up, but the daemon may still write to them */
	struct tensorfs_request **units;     /* lock: the request that starts at each, or NULL */
	size_t first_free_unit;		     /* lock: none before it is free */
	uint64_t unwanted[TFS_UNWANTED_MAX]; /* lock: handles */
	size_t unwanted_count;		     /* lock */
	uint64_t unwanted_size;		     /* lock */
	uint32_t last_token;		     /* lock */
	size_t mover_count;		     /* lock: threads of move.c */
	pthread_cond_t moved;		     /* one of those has ended */
	struct tfs_why map_error;	     /* lock: the daemon learns only its errno */

	bool has_ordinals;		 /* fs->gpu_lock */
	int ordinals[TENSORFS_GPUS_MAX]; /* fs->gpu_lock: of the node's GPUs here, or -1 */
};

/* connection.c */
struct tfs_why *tfs_last_error(void); /* this thread's */
/* As tensorfs_connect(), but to that path alone, whatever the environment says. */
int tfs_connect_exactly(const char *path, struct tensorfs **fs);
int tfs_connection_check(const struct tensorfs *fs, struct tfs_why *why);
/* A session with a live node, made anew if the last has been lost. */
int tfs_session_get(struct tensorfs *fs, struct tfs_session **session, struct tfs_why *why);
void tfs_session_put(struct tfs_session *session);
/* The same, but never a new one: NULL if the handle's node has gone. */
struct tfs_session *tfs_session_of_handle(struct tensorfs *fs, uint64_t handle);
/* The caller has been given a handle, or has given it up. Takes 0 and TENSORFS_PRIVATE. */
void tfs_count_handle(struct tensorfs *fs, uint64_t handle, int change);

static inline bool tfs_session_has_handle(const struct tfs_session *session, uint64_t handle)
{
	return handle >> TFS_HANDLE_BITS == session->number;
}

/*
 * session.c. `incarnation` is that of the node that is wanted, or 0. It is set if `path` is a mount
 * that answers, even when that node's socket then does not.
 */
int tfs_session_attach(struct tfs_session *session, const char *path, uint64_t *incarnation,
		       struct tfs_why *why);
int tfs_session_send(struct tfs_session *session, const struct tensorfs_note *message,
		     struct tfs_why *why);
int tfs_session_fail_lost(const struct tfs_session *session, struct tfs_why *why);
int tfs_session_fail_silent(const struct tfs_session *session, struct tfs_why *why);

/* thread.c */
/* With every signal blocked, since they are the program's to take. */
int tfs_thread_create(pthread_t *thread, void *(*run)(void *), void *argument);
int tfs_thread_start(struct tfs_session *session, struct tfs_why *why);
void tfs_thread_stop(struct tfs_session *session);

/* windows.c: carries out the node's notes. The first puts the addresses into its note. */
int tfs_windows_reserve(struct tfs_session *session, struct tensorfs_note *note,
			struct tfs_why *why);
int tfs_windows_map(struct tfs_session *session, const struct tensorfs_note *note, int fd,
		    struct tfs_why *why);
void tfs_windows_unmap(struct tfs_session *session, const struct tensorfs_note *note);
void tfs_windows_unreserve(struct tfs_session *session, uint32_t space);

/* devices.c: between the caller's devices and the node's spaces. AUTO and HOST are the same. */
int tfs_gpu_of_device(struct tensorfs *fs, uint32_t device, int *gpu, struct tfs_why *why);
int tfs_space_of_device(struct tfs_session *session, uint32_t device, uint32_t *space,
			struct tfs_why *why);
int tfs_gpu_of_space(struct tfs_session *session, uint32_t space, int *gpu, struct tfs_why *why);
/* AUTO if this process cannot see it. */
uint32_t tfs_device_of_space(struct tfs_session *session, uint32_t space);

/* release.c: handles that nobody waits to see released. They go to the node in batches. */
bool tfs_release_later(struct tfs_session *session, uint64_t handle, uint64_t size); /* if it can */
void tfs_releases_flush(struct tfs_session *session);

/* If TFS_ALL_STREAMS is among them, it is the last, and they do not count as lasting. */
struct tfs_streams {
	void *const *at;
	size_t count;
	bool are_lasting; /* none is ever destroyed, so they can be used after the call */
};

/* release_gpu.c: the same, but only once the work that those streams hold now is over. */
int tfs_release_behind(struct tfs_session *session, const struct tensorfs_tensor *tensor,
		       struct tfs_streams streams, struct tfs_why *why);
void tfs_releaser_await(struct tfs_releaser *releaser, uint64_t deadline_ms);
void tfs_releaser_stop(struct tfs_releaser *releaser);

/* calls.c: tensorfs_release() with TENSORFS_NO_WAIT, of a GPU tensor that several streams use. */
int tfs_release_after(struct tensorfs *fs, struct tensorfs_tensor *tensor,
		      struct tfs_streams streams);

#endif

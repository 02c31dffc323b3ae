/*
 * libtensorfs: publish tensors and wait for them, with no copy at either end.
 *
 * Functions that return int give 0 or a negative errno, and tensorfs_error() then has a sentence.
 * Any thread may use a connection at any time. A forked child must make its own: its parent's
 * gives -ENOTCONN there. Signals do not end a wait; tensorfs_cancel() and `poll` do. The library
 * touches the caller's memory only during a call or a share, and loads CUDA only when a GPU is
 * first involved.
 */
#ifndef TENSORFS_TENSORFS_H
#define TENSORFS_TENSORFS_H

#include <stdbool.h>
#include <stddef.h>

#include <sys/uio.h>
#include <tensorfs/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

struct tensorfs;
struct tensorfs_request;
struct tensorfs_queue;

struct tensorfs_index {
	const struct tensorfs_range *ranges;
	size_t count;
};

/* Some positions along one dimension, such as the pages of a KV cache. */
struct tensorfs_blocks {
	size_t axis;
	const int64_t *ids;
	size_t count;
};

/*
 * An older key that a tensor differs little from. A node that still has that one fetches only the
 * difference. A base that is absent, or of another dtype or shape, is no error.
 */
struct tensorfs_base {
	const char *step; /* NULL: the tensor's own */
	const char *key;
};

struct tensorfs_tensor {
	void *data;	    /* a host or device pointer; NULL if the tensor is empty */
	uint32_t device;    /* TENSORFS_HOST or TENSORFS_GPU(n); as input, AUTO means the host */
	uint32_t transport; /* enum tensorfs_transport */
	uint64_t handle;    /* nonzero while the caller holds pool memory */
	uint64_t id;	    /* out: names the value that was found; in, with TENSORFS_CHANGED */

	/* Optional, and to be kept alive until the call or request has ended. */
	const struct tensorfs_index *index; /* of a read: only this part of the key moves */
	const int64_t *strides; /* of the caller's own memory, in bytes, if it is not dense */
	const struct tensorfs_blocks *blocks; /* of the same: PUT gathers these, and GET scatters */

	union {
		const struct tensorfs_base *base; /* of a PUT or a PUBLISH */
		uint64_t reserved[1];		  /* else zero, in the items of a batch too */
	};
	struct tensorfs_desc desc;
};

/* All zero, or a NULL pointer, asks for the defaults. */
struct tensorfs_options {
	uint64_t timeout_ms; /* 0: the step's timeout, or else the node's */
	uint64_t ttl_ms;     /* of what is published; 0: the step's, or else for ever */
	uint32_t device;     /* where to allocate, or where a tensor should land */
	uint32_t flags;	     /* TENSORFS_NO_WAIT and the like */

	/*
	 * The CUstream or cudaStream_t on which the caller uses the GPU tensors of this call; NULL
	 * is the legacy default stream. Publishing and releasing wait for the work that it holds,
	 * and so do copies. What a call returns is complete for every stream.
	 */
	void *stream;

	/*
	 * Optional. A call that waits runs this every 100 ms and after a signal. A negative errno
	 * cancels the call, and is the status of what it leaves unfinished.
	 */
	int (*poll)(void *context);
	void *context;

	/*
	 * Of a GET: stream into the destinations through at most so many bytes of pool, and keep no
	 * copy. Nothing is written unless every key is there with its destination's dtype and
	 * shape. After a later failure, the destinations whose items have failed may be partly
	 * written.
	 */
	uint64_t budget;

	/*
	 * Optional, for a PUT or a GET without a budget. It is offered the copy between an item
	 * that has strides and `dense`, which is on the same GPU or on the host. It returns 1 if it
	 * has made that copy or queued it on `stream`, and 0 to leave it to the library. `stream`
	 * is NULL for an item on the host, and is only lent. The thread is the one that makes the
	 * call, or that advances or waits for its request.
	 */
	int (*kernel)(void *kernel_context, size_t item, const struct tensorfs_tensor *dense,
		      void *stream);
	void *kernel_context;
	uint64_t reserved[3];
};

/*
 * Attaches to the node whose mount or socket is at `path`. If there is none, it tries the socket
 * that $TENSORFS_SOCKET names. NULL means $TENSORFS_MOUNT, or else that socket, or else /tensorfs.
 *
 * When the node goes, calls fail with -ENOTCONN, until the first that finds it started again.
 */
int tensorfs_connect(const char *path, struct tensorfs **fs);

/* Releases all that is held: its pointers become invalid. No call or request may be under way. */
void tensorfs_disconnect(struct tensorfs *fs);

/* Why this thread's last failed call failed. Valid until its next call. */
const char *tensorfs_error(void);

/* The `client` to put in an ioctl, so that the pointer it returns is valid in this process. */
uint64_t tensorfs_client(const struct tensorfs *fs);

/* The node's incarnation, for the second field of the edge keys that it sends. */
uint64_t tensorfs_incarnation(const struct tensorfs *fs);

/* Fills in a description, its size included. -EINVAL if the shape overflows. */
int tensorfs_describe(enum tensorfs_dtype dtype, size_t rank, const uint64_t *shape,
		      struct tensorfs_desc *desc);

/* Uninitialised pool memory, on the host by default, to fill and then publish or release. */
int tensorfs_alloc(struct tensorfs *fs, const struct tensorfs_desc *desc,
		   const struct tensorfs_options *options, struct tensorfs_tensor *tensor);

/*
 * Publishes what tensorfs_alloc() gave, replacing a plain key or queueing on an edge key. The desc
 * may have been changed to another of the same size. Success clears `data` and `handle`; after a
 * failure the tensor is still the caller's, unless they are cleared: it is then published, but did
 * not get its `copies`. A named step is made if it does not exist.
 */
int tensorfs_publish(struct tensorfs *fs, const char *step, const char *key,
		     const struct tensorfs_options *options, struct tensorfs_tensor *tensor);

/*
 * Publishes a copy of the caller's own memory, given by `data`, `device` and `desc`. The copy is
 * made on options->device, by default the one that the source is on.
 */
int tensorfs_put(struct tensorfs *fs, const char *step, const char *key,
		 const struct tensorfs_tensor *source, const struct tensorfs_options *options);

/*
 * Waits for a key and maps it, shared and read-only. The view keeps its bytes until it is
 * released, whatever happens to the key or to the daemon.
 */
int tensorfs_view(struct tensorfs *fs, const char *step, const char *key,
		  const struct tensorfs_options *options, struct tensorfs_tensor *tensor);

/*
 * Waits for a key and copies it to the caller's own memory, given by `data` and `device`. Unless
 * the key has the dtype and shape of `desc`, the result is -EINVAL and nothing is written.
 */
int tensorfs_get(struct tensorfs *fs, const char *step, const char *key,
		 const struct tensorfs_options *options, struct tensorfs_tensor *into);

/*
 * Waits for a key and gives a copy that is the caller's to change, and to release. On the host it
 * is ordinary memory, outside the pool, whose handle is TENSORFS_PRIVATE.
 */
#define TENSORFS_PRIVATE UINT64_MAX
int tensorfs_clone(struct tensorfs *fs, const char *step, const char *key,
		   const struct tensorfs_options *options, struct tensorfs_tensor *tensor);

/* tensorfs_view() of a part. Only its bytes move. */
int tensorfs_view_part(struct tensorfs *fs, const char *step, const char *key,
		       const struct tensorfs_index *index, const struct tensorfs_options *options,
		       struct tensorfs_tensor *tensor);

/* tensorfs_put() for edge keys only, on the node of the source device. */
int tensorfs_send(struct tensorfs *fs, const char *step, const char *edge_key,
		  const struct tensorfs_tensor *source, const struct tensorfs_options *options);

/* Takes an edge key's next value as a view, on the node of the destination device. */
int tensorfs_recv(struct tensorfs *fs, const char *step, const char *edge_key,
		  const struct tensorfs_options *options, struct tensorfs_tensor *tensor);

/*
 * Gives back a view or an allocation, and clears `data` and `handle`. Harmless if already done.
 * With TENSORFS_NO_WAIT it waits for neither the stream nor the node, which hears of it within a
 * second of the stream's work ending. The stream must then last until that work is over.
 */
int tensorfs_release(struct tensorfs *fs, const struct tensorfs_options *options,
		     struct tensorfs_tensor *tensor);

/* Describes a key without waiting for it or moving it. -ENOENT if it is absent. */
int tensorfs_stat(struct tensorfs *fs, const char *step, const char *key,
		  struct tensorfs_desc *desc);

/* Says of each key whether it exists, in one round trip. */
int tensorfs_exists(struct tensorfs *fs, const char *step, const char *const *keys, size_t count,
		    const struct tensorfs_options *options, bool *exists);

/*
 * Gives the length of the leading run of keys that exist. In a cache step, those that exist count
 * as used, and are safe from eviction for 2 s, or until they have been read.
 */
int tensorfs_match(struct tensorfs *fs, const char *step, const char *const *keys, size_t count,
		   const struct tensorfs_options *options, size_t *matched);

int tensorfs_unlink(struct tensorfs *fs, const char *step, const char *key);

/*
 * Changes a step's settings on every node, as in "copies=2 ttl=30 timeout=600 device=cuda:0" or
 * "cache=1 quota=4G". Times are in seconds, and the value "default" unsets one. What is not named
 * stays. `now`, which may be NULL, gets all that are in force, in the same form, for the caller to
 * free().
 */
int tensorfs_configure(struct tensorfs *fs, const char *step, const char *settings,
		       const struct tensorfs_options *options, char **now);

/* Fails every present and later send and wait in the step, until it is removed. */
int tensorfs_abort(struct tensorfs *fs, const char *step, const char *reason);

/* Removes the step and its keys everywhere, and cancels its present waiters. */
int tensorfs_remove(struct tensorfs *fs, const char *step);

/*
 * The keys of a step, or with NULL the steps, sorted and followed by a NULL. One free() of *names
 * frees them all.
 */
int tensorfs_list(struct tensorfs *fs, const char *step, char ***names, size_t *count);

/* Only those that start with `prefix`. */
int tensorfs_list_prefix(struct tensorfs *fs, const char *step, const char *prefix, char ***names,
			 size_t *count);

/*
 * Atomic operations, on a key's bytes, of which there may be TENSORFS_UPDATE_MAX. Each is carried
 * out at most once: after -EHOSTDOWN or -ETIMEDOUT it may or may not have been.
 *
 * A counter is decimal text, and an absent one is 0. `sum` may be NULL.
 */
int tensorfs_add(struct tensorfs *fs, const char *step, const char *key, int64_t amount,
		 const struct tensorfs_options *options, int64_t *sum);
int tensorfs_append(struct tensorfs *fs, const char *step, const char *key, struct iovec bytes,
		    const struct tensorfs_options *options);

/*
 * Stores `desired` if the key holds `expected`, or is absent and that is empty. Otherwise gives
 * -ENOENT, or -EEXIST with the key's bytes in `found`, if that is not NULL, for the caller to
 * free().
 */
int tensorfs_compare_set(struct tensorfs *fs, const char *step, const char *key,
			 struct iovec expected, struct iovec desired,
			 const struct tensorfs_options *options, struct iovec *found);

/*
 * Reserves a key's name across the cluster, until `token` is released or this process dies. -EEXIST
 * if it is reserved or published already, which tells one process whether another still lives.
 */
int tensorfs_reserve(struct tensorfs *fs, const char *step, const char *key,
		     const struct tensorfs_options *options, struct tensorfs_tensor *token);

/* Where one rank's shard lies in a global tensor. Both arrays have a number for each dimension. */
struct tensorfs_shard {
	uint32_t rank, size; /* of the publishers */
	const uint64_t *shape, *offsets;
};

/* Shards may be replicas of each other, but must not overlap otherwise. */
int tensorfs_put_shard(struct tensorfs *fs, const char *step, const char *key,
		       const struct tensorfs_shard *shard, const struct tensorfs_tensor *source,
		       const struct tensorfs_options *options);

/* Waits for all the shards, and fills `into` with the part that starts at `offsets`. */
int tensorfs_get_shard(struct tensorfs *fs, const char *step, const char *key,
		       const uint64_t *offsets, const struct tensorfs_options *options,
		       struct tensorfs_tensor *into);

/* One key of a batch. `tensor` is the argument that the single call would take. */
struct tensorfs_item {
	const char *key;
	int status; /* out: 0 or a negative errno */
	struct tensorfs_tensor tensor;
};

/*
 * Does `op` for every item at once, under one deadline. Items succeed or fail on their own; the
 * result is that of the first to fail. ALLOC and RELEASE need no step and no keys. LIST and the
 * atomic operations have only their own calls. STAT and WAIT give as `device` where the key was
 * published, numbered as on that node.
 */
int tensorfs_run(struct tensorfs *fs, enum tensorfs_op op, const char *step,
		 struct tensorfs_item *items, size_t count, const struct tensorfs_options *options);

/*
 * Starts a batch without waiting for any key. After 0, keep `items` and their keys alive, and call
 * tensorfs_request_free() in the end. PUT copies its sources before this returns; GET fills its
 * destinations during tensorfs_wait(), or with a budget, as the bytes arrive.
 */
int tensorfs_start(struct tensorfs *fs, enum tensorfs_op op, const char *step,
		   struct tensorfs_item *items, size_t count,
		   const struct tensorfs_options *options, struct tensorfs_request **request);

/*
 * With TENSORFS_COPY_LATER, starting a PUT neither waits for room nor copies. When such a request
 * is reported done, call this, on any thread. It copies, and returns 1 if the request has gone on
 * and will be reported again. Otherwise, as for all other requests, it returns 0.
 */
int tensorfs_advance(struct tensorfs_request *request);

/*
 * A completion queue reports any number of requests, of any connections, through one descriptor,
 * which polls readable while one is waiting to be taken. Free its requests before destroying it.
 */
int tensorfs_queue_create(struct tensorfs_queue **out);
void tensorfs_queue_destroy(struct tensorfs_queue *queue);
int tensorfs_queue_fd(const struct tensorfs_queue *queue);

/* Has the queue report a request once it is done, by `tag`, or by the request itself if NULL. */
void tensorfs_queue_add(struct tensorfs_queue *queue, struct tensorfs_request *request, void *tag);

/* Takes the tag of a request that is done, oldest first. NULL if there is none; it never waits. */
void *tensorfs_queue_next(struct tensorfs_queue *queue);

/*
 * In place of a queue: a descriptor of the request's own, which polls readable once it is done. It
 * is made by the first call, which gives a negative errno if it cannot be.
 */
int tensorfs_request_fd(const struct tensorfs_request *request);

/*
 * Makes the unfinished items fail soon with -ECANCELED; a receive that is cancelled takes nothing.
 * Another thread may be in tensorfs_wait().
 */
void tensorfs_cancel(struct tensorfs_request *request);

/* Waits for the request and fills in its items, once. Returns as tensorfs_run() does. */
int tensorfs_wait(struct tensorfs_request *request);

/*
 * If it was not waited for, cancels it and releases what it got, leaving the items alone. That
 * discards what a RECV has taken: to lose nothing, cancel, wait, and look at each status.
 */
void tensorfs_request_free(struct tensorfs_request *request);

/*
 * Publishes the caller's own memory, as tensorfs_put() would a copy of it: all the items, or none.
 * The library's threads serve it to readers. Keep the items, and their memory, alive and unchanged
 * until the share has been withdrawn, kept or freed. tensorfs_request_free() withdraws it at once,
 * and fails the readers under way. tensorfs_start() with TENSORFS_OP_SHARE gives the same request.
 */
int tensorfs_share(struct tensorfs *fs, const char *step, struct tensorfs_item *items, size_t count,
		   const struct tensorfs_options *options, struct tensorfs_request **share);

/*
 * Turns new readers away, waits for those under way until options->timeout_ms, and then fails them.
 * The keys live on only where a node has a whole copy. Whatever the result, the memory is the
 * caller's again. Harmless if already done.
 */
int tensorfs_withdraw(struct tensorfs_request *share, const struct tensorfs_options *options);

/*
 * The same, but first copies the tensors into the pool, so that the keys stay and no reader fails.
 * After an error, such as -ENOSPC, the share goes on.
 */
int tensorfs_keep(struct tensorfs_request *share, const struct tensorfs_options *options);

/* "float32", "tcp" and so on, or NULL for a number that this library does not know. */
const char *tensorfs_dtype_name(enum tensorfs_dtype dtype);
const char *tensorfs_transport_name(enum tensorfs_transport transport);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif

/* Short ways to use libtensorfs and the ioctls. */
#ifndef TESTS_HARNESS_CLIENT_H
#define TESTS_HARNESS_CLIENT_H

#include <tensorfs/ioctl.h>
#include <tensorfs/tensorfs.h>

#include "tests/harness/node.h"

#define OPTIONS(...) (&(const struct tensorfs_options){ __VA_ARGS__ })
#define SHAPE(...) \
	COUNT_OF(((const uint64_t[]){ __VA_ARGS__ })), ((const uint64_t[]){ __VA_ARGS__ })

/* A library call must return this status and, if that is a failure, leave a sentence. */
#define assert_status(call, status) check_status(PLACE(#call), (call), (status))
#define assert_ok(call) assert_status(call, 0)

/* Either errno may be given for a number that is malformed by being too large. */
#define assert_past_limit(call) check_past_limit(PLACE(#call), (call))

/* Views a key in host memory, checks it and releases it. */
#define assert_key_pattern(fs, step, key, size, seed) \
	check_key_pattern(PLACE(#key), (fs), (step), (key), (size), (seed))

/* The connection is closed at the end of the case, unless client_disconnect() did that. */
struct tensorfs *client_connect(const struct node *node);
void client_disconnect(struct tensorfs *fs);

void assert_desc(const struct tensorfs_desc *desc, enum tensorfs_dtype dtype, size_t rank,
		 const uint64_t *shape);

/* A uint8 vector. */
struct tensorfs_desc bytes_desc(size_t size);
struct tensorfs_tensor host_bytes(const void *data, size_t size);

struct tensorfs_tensor alloc_bytes(struct tensorfs *fs, size_t size, uint32_t device);
struct tensorfs_tensor view_on(struct tensorfs *fs, const char *step, const char *key,
			       uint32_t device);
void release(struct tensorfs *fs, struct tensorfs_tensor *tensor);

/* These return the library's status. On an edge key they send. */
int put_text(struct tensorfs *fs, const char *step, const char *key, const char *text);
int put_pattern(struct tensorfs *fs, const char *step, const char *key, size_t size, unsigned seed);

/* The status of such a call; what it gives is released at once. */
int try_alloc(struct tensorfs *fs, size_t size, const struct tensorfs_options *options);
int try_view(struct tensorfs *fs, const char *step, const char *key,
	     const struct tensorfs_options *options);
int try_recv(struct tensorfs *fs, const char *step, const char *key,
	     const struct tensorfs_options *options);

/* Copies a host tensor's bytes as text, and releases it. */
const char *take_text(struct tensorfs *fs, struct tensorfs_tensor *tensor);
const char *view_text(struct tensorfs *fs, const char *step, const char *key);
const char *recv_text(struct tensorfs *fs, const char *step, const char *key);

/* Items whose keys are k0, k1... */
struct tensorfs_item *items_make(size_t count);

/* A request for one key that has been started. */
struct pending {
	struct tensorfs *fs;
	struct tensorfs_request *request;
	struct tensorfs_item item;
};

struct pending *pending_start(struct tensorfs *fs, enum tensorfs_op op, const char *step,
			      const char *key, const struct tensorfs_options *options);

/* Waits, frees the request and returns its status. */
int pending_finish(struct pending *pending);

/* The same for one that must succeed, giving its text. */
const char *pending_text(struct pending *pending);

/* Whether the descriptor polls readable within that time. */
bool readable(int fd, int timeout_ms);
#define await_readable(fd) assert_eventually(readable(fd, 100))

/* A well-formed argument for an ioctl. `fs` may be NULL where no memory is involved. */
struct tensorfs_call *call_make(const struct tensorfs *fs, const char *step, const char *key);

/* The negative errno of a refused ioctl, or else the status in the call. */
int call_run(int fd, unsigned long request, struct tensorfs_call *call);

/* The pointer in a call or a batch entry. */
void *entry_pointer(const struct tensorfs_entry *entry);

/* An edge key between devices such as "CPU:0" of two tasks of the job "worker". */
const char *edge_key(int source_task, const char *source_device, const char *incarnation,
		     int destination_task, const char *destination_device, const char *name);

void check_status(struct place place, int status, int expected);
void check_past_limit(struct place place, int status);
void check_key_pattern(struct place place, struct tensorfs *fs, const char *step, const char *key,
		       size_t size, unsigned seed);

#endif

#include "tests/harness/client.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "tests/harness/case.h"
#include "tests/harness/pattern.h"

void check_status(struct place place, int status, int expected)
{
	if (status != expected)
		fail_at(place, "gave \"%s\" instead of \"%s\" (%s)", strerror(-status),
			strerror(-expected), status ? tensorfs_error() : "no error");
	if (status && !strchr(tensorfs_error(), ' '))
		fail_at(place, "failed without a sentence: \"%s\"", tensorfs_error());
}

void check_past_limit(struct place place, int status)
{
	if (status != -EINVAL && status != -E2BIG)
		fail_at(place, "gave \"%s\" instead of EINVAL or E2BIG", strerror(-status));
}

static void disconnect_at_end(void *fs)
{
	tensorfs_disconnect(fs);
}

struct tensorfs *client_connect(const struct node *node)
{
	struct tensorfs *fs = NULL;

	assert_ok(tensorfs_connect(node->mount ? node->mount : node->socket, &fs));
	defer(disconnect_at_end, fs);
	return fs;
}

void client_disconnect(struct tensorfs *fs)
{
	defer_cancel(fs);
	tensorfs_disconnect(fs);
}

void assert_desc(const struct tensorfs_desc *desc, enum tensorfs_dtype dtype, size_t rank,
		 const uint64_t *shape)
{
	assert_int_equal(desc->dtype, dtype);
	assert_int_equal(desc->rank, rank);
	for (size_t i = 0; i < rank; i++)
		assert_int_equal(desc->shape[i], shape[i]);
}

struct tensorfs_desc bytes_desc(size_t size)
{
	return (struct tensorfs_desc){
		.size = size, .dtype = TENSORFS_UINT8, .rank = 1, .shape = { size }
	};
}

struct tensorfs_tensor host_bytes(const void *data, size_t size)
{
	return (struct tensorfs_tensor){ .data = (void *)data,
					 .device = TENSORFS_HOST,
					 .desc = bytes_desc(size) };
}

struct tensorfs_tensor alloc_bytes(struct tensorfs *fs, size_t size, uint32_t device)
{
	struct tensorfs_desc desc = bytes_desc(size);
	struct tensorfs_tensor tensor = { 0 };

	assert_ok(tensorfs_alloc(fs, &desc, OPTIONS(.device = device), &tensor));
	return tensor;
}

struct tensorfs_tensor view_on(struct tensorfs *fs, const char *step, const char *key,
			       uint32_t device)
{
	struct tensorfs_tensor tensor = { 0 };

	check_status(PLACE(key), tensorfs_view(fs, step, key, OPTIONS(.device = device), &tensor),
		     0);
	return tensor;
}

void release(struct tensorfs *fs, struct tensorfs_tensor *tensor)
{
	assert_ok(tensorfs_release(fs, NULL, tensor));
}

int put_text(struct tensorfs *fs, const char *step, const char *key, const char *text)
{
	struct tensorfs_tensor source = host_bytes(text, strlen(text));

	return tensorfs_put(fs, step, key, &source, NULL);
}

int put_pattern(struct tensorfs *fs, const char *step, const char *key, size_t size, unsigned seed)
{
	struct tensorfs_tensor tensor = alloc_bytes(fs, size, TENSORFS_HOST);

	pattern_fill(tensor.data, size, seed, 0);
	int status = tensorfs_publish(fs, step, key, NULL, &tensor);

	if (status)
		release(fs, &tensor);
	return status;
}

int try_alloc(struct tensorfs *fs, size_t size, const struct tensorfs_options *options)
{
	struct tensorfs_desc desc = bytes_desc(size);
	struct tensorfs_tensor tensor = { 0 };
	int status = tensorfs_alloc(fs, &desc, options, &tensor);

	return status ? status : tensorfs_release(fs, NULL, &tensor);
}

int try_view(struct tensorfs *fs, const char *step, const char *key,
	     const struct tensorfs_options *options)
{
	struct tensorfs_tensor tensor = { 0 };
	int status = tensorfs_view(fs, step, key, options, &tensor);

	return status ? status : tensorfs_release(fs, NULL, &tensor);
}

int try_recv(struct tensorfs *fs, const char *step, const char *key,
	     const struct tensorfs_options *options)
{
	struct tensorfs_tensor tensor = { 0 };
	int status = tensorfs_recv(fs, step, key, options, &tensor);

	return status ? status : tensorfs_release(fs, NULL, &tensor);
}

const char *take_text(struct tensorfs *fs, struct tensorfs_tensor *tensor)
{
	char *text = scratch(tensor->desc.size + 1);

	assert_int_equal(tensor->device, TENSORFS_HOST);
	if (tensor->data)
		memcpy(text, tensor->data, tensor->desc.size);
	release(fs, tensor);
	return text;
}

const char *view_text(struct tensorfs *fs, const char *step, const char *key)
{
	struct tensorfs_tensor tensor = view_on(fs, step, key, TENSORFS_HOST);

	return take_text(fs, &tensor);
}

const char *recv_text(struct tensorfs *fs, const char *step, const char *key)
{
	struct tensorfs_tensor tensor = { 0 };

	check_status(PLACE(key), tensorfs_recv(fs, step, key, NULL, &tensor), 0);
	return take_text(fs, &tensor);
}

void check_key_pattern(struct place place, struct tensorfs *fs, const char *step, const char *key,
		       size_t size, unsigned seed)
{
	struct tensorfs_tensor tensor = view_on(fs, step, key, TENSORFS_HOST);

	assert_int_equal(tensor.desc.size, size);
	check_pattern(place, tensor.data, size, seed, 0);
	release(fs, &tensor);
}

struct tensorfs_item *items_make(size_t count)
{
	struct tensorfs_item *items = scratch(count * sizeof(*items));

	for (size_t i = 0; i < count; i++)
		items[i].key = format("k%zu", i);
	return items;
}

struct pending *pending_start(struct tensorfs *fs, enum tensorfs_op op, const char *step,
			      const char *key, const struct tensorfs_options *options)
{
	struct pending *pending = scratch(sizeof(*pending));

	pending->fs = fs;
	pending->item.key = key;
	assert_ok(tensorfs_start(fs, op, step, &pending->item, 1, options, &pending->request));
	return pending;
}

int pending_finish(struct pending *pending)
{
	await_readable(tensorfs_request_fd(pending->request));
	int status = tensorfs_wait(pending->request);

	assert_int_equal(pending->item.status, status);
	tensorfs_request_free(pending->request);
	return status;
}

const char *pending_text(struct pending *pending)
{
	assert_ok(pending_finish(pending));
	return take_text(pending->fs, &pending->item.tensor);
}

bool readable(int fd, int timeout_ms)
{
	return must(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms)) == 1;
}

struct tensorfs_call *call_make(const struct tensorfs *fs, const char *step, const char *key)
{
	struct tensorfs_call *call = scratch(sizeof(*call));

	call->abi_version = TENSORFS_ABI_VERSION;
	call->client = fs ? tensorfs_client(fs) : 0;
	snprintf(call->terms.step, sizeof(call->terms.step), "%s", step);
	snprintf(call->key, sizeof(call->key), "%s", key);
	return call;
}

int call_run(int fd, unsigned long request, struct tensorfs_call *call)
{
	if (ioctl(fd, request, call) < 0)
		return -errno;
	if (call->entry.status)
		assert_contains(call->message, " ");
	return call->entry.status;
}

void *entry_pointer(const struct tensorfs_entry *entry)
{
	return (void *)(uintptr_t)entry->pointer;
}

const char *edge_key(int source_task, const char *source_device, const char *incarnation,
		     int destination_task, const char *destination_device, const char *name)
{
	return format("/job:worker/replica:0/task:%d/device:%s;%s;"
		      "/job:worker/replica:0/task:%d/device:%s;%s;0:0",
		      source_task, source_device, incarnation, destination_task, destination_device,
		      name);
}

/*
 * A batch, from the caller's items to the daemon's entries and back. PUT and GET take the same
 * entries through several operations; an entry that has failed is skipped by the later ones.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/connection.h"
#include "common/desc.h"
#include "common/key.h"
#include "common/text.h"

/* For the caller's stream, when the caller gave no timeout. */
#define STREAM_TIMEOUT_MS 300000

struct tensorfs_request {
	struct tensorfs *fs;
	enum tensorfs_op op;
	struct tensorfs_item *items;
	size_t count;
	struct tfs_order *order;
	struct tensorfs_options options;
	uint64_t deadline_ms;
	int event_fd;
	bool is_finished;
	int status; /* of the first failure */
	struct tfs_why why;
};

static bool takes_key(enum tensorfs_op op)
{
	return op != TENSORFS_OP_ALLOC && op != TENSORFS_OP_RELEASE && op != TENSORFS_OP_REMOVE;
}

static void note_failure(struct tensorfs_request *request, int err, const char *why)
{
	if (err && !request->status)
		request->status = tfs_fail(&request->why, err, "%s", why);
}

static void fail_entry(struct tensorfs_request *request, size_t index, int err, struct tfs_why *why)
{
	const char *key = request->items[index].key;

	request->order->entries[index].status = err;
	if (!request->status && takes_key(request->op) && key)
		tfs_why_set(why, "step %s, key '%.300s': %s", request->order->batch->terms.step,
			    key, why->text);
	note_failure(request, err, why->text);
}

static struct tfs_copier copier_for(const struct tensorfs_request *request)
{
	uint64_t deadline_ms =
		request->deadline_ms ? request->deadline_ms : tfs_now_ms() + STREAM_TIMEOUT_MS;

	return (struct tfs_copier){ .stream = request->options.stream, .deadline_ms = deadline_ms };
}

static int submit(struct tensorfs_request *request, uint32_t op, int event_fd, struct tfs_why *why)
{
	uint64_t now_ms = tfs_now_ms();

	if (request->deadline_ms)
		request->order->batch->terms.timeout_ms =
			tfs_max(request->deadline_ms, now_ms + 1) - now_ms;
	return tfs_order_submit(request->order, op, event_fd, why);
}

static int await(struct tensorfs_request *request, struct tfs_why *why)
{
	struct tensorfs *fs = request->fs;
	const struct tensorfs_batch *batch = request->order->batch;
	int err = tfs_order_await(request->order, why);

	if (err || !batch->status || request->status)
		return err;
	note_failure(request, batch->status, batch->message);
	pthread_mutex_lock(&fs->lock);
	if (*fs->map_error.text)
		tfs_why_set(&request->why, "%s (%s)", request->why.text, fs->map_error.text);
	*fs->map_error.text = '\0';
	pthread_mutex_unlock(&fs->lock);
	return 0;
}

/* Gives back whatever the entries still hold. Their results are gone after this. */
static void release_entries(struct tensorfs_request *request)
{
	bool holds = false;

	if (request->order->is_given_up)
		return;
	for (size_t i = 0; i < request->count; i++) {
		request->order->entries[i].status = 0;
		holds |= request->order->entries[i].handle;
	}
	if (holds && !submit(request, TENSORFS_OP_RELEASE, -1, NULL))
		tfs_order_await(request->order, NULL);
}

static int check_own_memory(const struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	int err = tfs_desc_check(&tensor->desc, why);

	if (!err && tensor->desc.size && !tensor->data)
		return tfs_fail(why, -EINVAL, "the tensor's data is NULL");
	return err;
}

/* Memory that the caller gives up must not have work pending on it. */
static int fill_handover(struct tensorfs_request *request, const struct tensorfs_tensor *tensor,
			 struct tfs_copier *copier, struct tfs_why *why)
{
	int gpu;
	int err = tfs_gpu_of_device(request->fs, tensor->handle ? tensor->device : TENSORFS_HOST,
				    &gpu, why);

	return err ? err : tfs_copier_wait(copier, gpu, why);
}

static int fill_entry(struct tensorfs_request *request, const struct tensorfs_tensor *tensor,
		      struct tensorfs_entry *entry, struct tfs_copier *copier, struct tfs_why *why)
{
	uint32_t device = request->options.device,
		 own_device = tensor->device ? tensor->device : TENSORFS_HOST;
	int err = 0;

	entry->handle = request->op == TENSORFS_OP_PUBLISH || request->op == TENSORFS_OP_RELEASE
				? tensor->handle
				: 0;
	if (!tfs_is_zero(tensor->reserved, sizeof(tensor->reserved)))
		return tfs_fail(why, -EINVAL, "the tensor has a reserved field set; zero it first");
	entry->desc = tensor->desc;
	switch (request->op) {
	case TENSORFS_OP_PUBLISH:
	case TENSORFS_OP_RELEASE:
		return fill_handover(request, tensor, copier, why);
	case TENSORFS_OP_PUT:
		device = device ? device : own_device;
		err = check_own_memory(tensor, why);
		break;
	case TENSORFS_OP_GET:
		device = own_device;
		err = check_own_memory(tensor, why);
		break;
	default:
		break;
	}
	return err ? err : tfs_space_of_device(request->fs, device, &entry->space, why);
}

static int check_key(enum tensorfs_op op, const char *key, struct tfs_why *why)
{
	if (!key)
		return tfs_fail(why, -EINVAL, "the key is NULL");
	return op == TENSORFS_OP_ABORT ? 0 : tfs_key_check(key, why);
}

static size_t key_length(enum tensorfs_op op, const char *key)
{
	return takes_key(op) && key ? strnlen(key, TENSORFS_KEY_MAX) : 0;
}

static void fill_entries(struct tensorfs_request *request)
{
	struct tfs_order *order = request->order;
	struct tfs_copier copier = copier_for(request);
	char *keys = (char *)(order->entries + request->count);
	struct tfs_why why;

	for (size_t i = 0; i < request->count; i++) {
		const struct tensorfs_item *item = &request->items[i];
		struct tensorfs_entry *entry = &order->entries[i];
		int err = takes_key(request->op) ? check_key(request->op, item->key, &why) : 0;

		*entry = (struct tensorfs_entry){
			.key_offset = (uint32_t)(keys - (char *)order->batch),
			.key_length = (uint32_t)key_length(request->op, item->key),
		};
		if (entry->key_length)
			keys = mempcpy(keys, item->key, entry->key_length);
		if (!err)
			err = fill_entry(request, &item->tensor, entry, &copier, &why);
		if (err)
			fail_entry(request, i, err, &why);
	}
}

static int copy_entry(struct tensorfs_request *request, size_t index, struct tfs_copier *copier,
		      struct tfs_why *why)
{
	const struct tensorfs_entry *entry = &request->order->entries[index];
	const struct tensorfs_tensor *tensor = &request->items[index].tensor;
	struct tfs_address own = { tensor->data, TFS_HOST },
			   pooled = { (void *)(uintptr_t)entry->pointer, TFS_HOST };

	if (!tfs_desc_same_type(&entry->desc, &tensor->desc))
		return tfs_fail(
			why, -EINVAL,
			"it is %s of shape (%s), but the destination is %s of shape (%s); make them agree",
			tfs_dtype_name(entry->desc.dtype), tfs_shape_text(&entry->desc).text,
			tfs_dtype_name(tensor->desc.dtype), tfs_shape_text(&tensor->desc).text);

	int err = tfs_gpu_of_device(request->fs, tensor->device, &own.gpu, why);

	if (!err)
		err = tfs_gpu_of_space(request->fs, entry->space, &pooled.gpu, why);
	if (err)
		return err;
	if (request->op == TENSORFS_OP_PUT)
		return tfs_copier_copy(copier, pooled, own, tensor->desc.size, why);
	return tfs_copier_copy(copier, own, pooled, tensor->desc.size, why);
}

static void copy_entries(struct tensorfs_request *request)
{
	const struct tensorfs_entry *entries = request->order->entries;
	struct tfs_copier copier = copier_for(request);
	struct tfs_why why;
	int err;

	for (size_t i = 0; i < request->count; i++)
		if (!entries[i].status && (err = copy_entry(request, i, &copier, &why)))
			fail_entry(request, i, err, &why);
	err = tfs_copier_finish(&copier, &why);
	for (size_t i = 0; i < request->count && err; i++)
		if (!entries[i].status)
			fail_entry(request, i, err, &why);
}

static int launch(struct tensorfs_request *request, struct tfs_why *why)
{
	if (request->op != TENSORFS_OP_PUT)
		return submit(request,
			      request->op == TENSORFS_OP_GET ? TENSORFS_OP_VIEW : request->op,
			      request->event_fd, why);

	int err = submit(request, TENSORFS_OP_ALLOC, -1, why);

	if (!err)
		err = await(request, why);
	if (err)
		return err;
	copy_entries(request);
	return submit(request, TENSORFS_OP_PUBLISH, request->event_fd, why);
}

static int check_call(const struct tensorfs_request *request, const char *step, struct tfs_why *why)
{
	const uint32_t known_flags =
		TENSORFS_NO_WAIT | TENSORFS_EXCLUSIVE | TENSORFS_WAIT_FOR_ROOM | TENSORFS_EDGE_ONLY;
	enum tensorfs_op op = request->op;

	if (op < TENSORFS_OP_ALLOC ||
	    (op > TENSORFS_OP_REMOVE && op != TENSORFS_OP_PUT && op != TENSORFS_OP_GET))
		return tfs_fail(why, -EINVAL, "operation %u is not one of enum tensorfs_op", op);
	if (request->count > TENSORFS_BATCH_MAX)
		return tfs_fail(why, -E2BIG, "a batch may have at most %d keys; split it",
				TENSORFS_BATCH_MAX);
	if (request->count && !request->items)
		return tfs_fail(why, -EINVAL, "the items are NULL");
	if (request->options.flags & ~known_flags ||
	    !tfs_is_zero(request->options.reserved, sizeof(request->options.reserved)))
		return tfs_fail(
			why, -EINVAL,
			"the options have an unknown flag or a reserved field set; zero them first");
	if (op == TENSORFS_OP_ALLOC || op == TENSORFS_OP_RELEASE)
		return 0;
	return step ? tfs_step_name_check(step, why) : tfs_fail(why, -EINVAL, "the step is NULL");
}

static int start(struct tensorfs_request *request, const char *step, struct tfs_why *why)
{
	const struct tensorfs_options *options = &request->options;
	uint64_t key_bytes = 0;
	int err = tfs_connection_check(request->fs, why);

	if (!err)
		err = check_call(request, step, why);
	for (size_t i = 0; i < request->count && !err; i++)
		key_bytes += key_length(request->op, request->items[i].key);
	if (!err)
		err = tfs_order_open(request->fs, request->count, key_bytes, &request->order, why);
	if (err)
		return err;

	struct tensorfs_terms *terms = &request->order->batch->terms;

	if (options->timeout_ms)
		request->deadline_ms =
			tfs_now_ms() + tfs_min(options->timeout_ms, TFS_TIMEOUT_MAX_MS);
	request->order->deadline_ms = request->deadline_ms;
	*terms = (struct tensorfs_terms){ .ttl_ms = options->ttl_ms, .flags = options->flags };
	tfs_copy_text(terms->step, sizeof(terms->step), step ? step : "");
	fill_entries(request);
	return launch(request, why);
}

static void take_result(struct tensorfs_request *request, const struct tensorfs_entry *entry,
			struct tensorfs_tensor *tensor)
{
	switch (request->op) {
	case TENSORFS_OP_ALLOC:
	case TENSORFS_OP_VIEW:
	case TENSORFS_OP_RECV:
		*tensor = (struct tensorfs_tensor){
			.data = (void *)(uintptr_t)entry->pointer,
			.device = tfs_device_of_space(request->fs, entry->space),
			.transport = entry->transport,
			.handle = entry->handle,
			.desc = entry->desc,
		};
		break;
	case TENSORFS_OP_GET:
	case TENSORFS_OP_STAT:
		tensor->transport = entry->transport;
		tensor->desc = entry->desc;
		break;
	case TENSORFS_OP_PUBLISH:
	case TENSORFS_OP_RELEASE:
		tensor->data = NULL;
		tensor->handle = 0;
		break;
	default:
		break;
	}
}

static int fail_all(struct tensorfs_request *request, int err)
{
	for (size_t i = 0;
	     request->items && request->count <= TENSORFS_BATCH_MAX && i < request->count; i++)
		request->items[i].status = err;
	return err;
}

/* A frozen daemon may have taken them already, so they cannot stay the caller's. */
static void give_up_handles(struct tensorfs_request *request)
{
	if (!request->order->is_given_up ||
	    (request->op != TENSORFS_OP_PUBLISH && request->op != TENSORFS_OP_RELEASE))
		return;
	for (size_t i = 0; i < request->count; i++)
		take_result(request, &request->order->entries[i], &request->items[i].tensor);
}

int tensorfs_wait(struct tensorfs_request *request)
{
	struct tfs_why why;

	if (request->is_finished)
		return tfs_fail(tfs_last_error(), request->status, "%s", request->why.text);
	request->is_finished = true;

	int err = await(request, &why);

	if (err) {
		request->status = tfs_fail(&request->why, fail_all(request, err), "%s", why.text);
		give_up_handles(request);
	} else {
		if (request->op == TENSORFS_OP_GET)
			copy_entries(request);
		for (size_t i = 0; i < request->count; i++) {
			request->items[i].status = request->order->entries[i].status;
			/* A tensor whose copies failed is published all the same, and no longer the
			 * caller's. */
			if (!request->items[i].status || (request->op == TENSORFS_OP_PUBLISH &&
							  !request->order->entries[i].handle))
				take_result(request, &request->order->entries[i],
					    &request->items[i].tensor);
		}
		if (request->op == TENSORFS_OP_GET || request->op == TENSORFS_OP_PUT)
			release_entries(request);
	}
	return request->status
		       ? tfs_fail(tfs_last_error(), request->status, "%s", request->why.text)
		       : 0;
}

static void request_init(struct tensorfs_request *request, struct tensorfs *fs, enum tensorfs_op op,
			 struct tensorfs_item *items, size_t count,
			 const struct tensorfs_options *options)
{
	*request = (struct tensorfs_request){
		.fs = fs, .op = op, .items = items, .count = count, .event_fd = -1
	};
	if (options)
		request->options = *options;
}

int tensorfs_run(struct tensorfs *fs, enum tensorfs_op op, const char *step,
		 struct tensorfs_item *items, size_t count, const struct tensorfs_options *options)
{
	struct tensorfs_request request;

	request_init(&request, fs, op, items, count, options);

	int err = start(&request, step, tfs_last_error());

	err = err ? fail_all(&request, err) : tensorfs_wait(&request);
	if (request.order)
		tfs_order_close(request.order);
	return err;
}

int tensorfs_start(struct tensorfs *fs, enum tensorfs_op op, const char *step,
		   struct tensorfs_item *items, size_t count,
		   const struct tensorfs_options *options, struct tensorfs_request **request)
{
	struct tensorfs_request *new = malloc(sizeof(*new));

	*request = NULL;
	if (!new)
		return tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");
	request_init(new, fs, op, items, count, options);
	new->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	int err = new->event_fd < 0
			  ? tfs_fail_errno(tfs_last_error(), "cannot make a descriptor to poll")
			  : start(new, step, tfs_last_error());

	if (!err) {
		*request = new;
		return 0;
	}
	fail_all(new, err);
	new->is_finished = true;
	tensorfs_request_free(new);
	return err;
}

int tensorfs_request_fd(const struct tensorfs_request *request)
{
	return request->event_fd;
}

void tensorfs_cancel(struct tensorfs_request *request)
{
	tfs_order_cancel(request->order);
}

void tensorfs_request_free(struct tensorfs_request *request)
{
	if (!request)
		return;
	if (!request->is_finished) {
		bool holds_own =
			request->op == TENSORFS_OP_PUBLISH || request->op == TENSORFS_OP_RELEASE;

		tfs_order_cancel(request->order);
		if (!tfs_order_await(request->order, NULL) && !holds_own)
			release_entries(request);
	}
	if (request->order)
		tfs_order_close(request->order);
	if (request->event_fd >= 0)
		close(request->event_fd);
	free(request);
}

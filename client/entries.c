/* From the caller's items to the daemon's entries, and back. */
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "client/request.h"
#include "tensor/desc.h"
#include "tensor/key.h"

/* Beyond these, a second copy costs more than the round trip that it saves. */
#define CARRIED_MAX (32 * TFS_KIB)
#define CARRIED_COUNT_MAX 16

#define HUGE_PAGE (2 * TFS_MIB)

static bool takes_key(enum tensorfs_op op)
{
	return op != TENSORFS_OP_ALLOC && op != TENSORFS_OP_RELEASE && op != TENSORFS_OP_REMOVE;
}

static bool reads(enum tensorfs_op op)
{
	return op == TENSORFS_OP_VIEW || op == TENSORFS_OP_RECV || op == TENSORFS_OP_GET ||
	       op == TENSORFS_OP_CLONE;
}

static void fail_entry(struct tensorfs_request *request, size_t index, int err, struct tfs_why *why)
{
	const char *key = request->items[index].key;

	request->entries[index].status = err;
	if (request->status)
		return;
	if (takes_key(request->op) && key)
		tfs_why_set(why, "step %s, key '%.300s': %s", request->batch->terms.step, key,
			    why->text);
	request->status = tfs_fail(&request->why, err, "%s", why->text);
}

static size_t key_length(enum tensorfs_op op, const char *key)
{
	return takes_key(op) && key ? strnlen(key, TENSORFS_KEY_MAX) : 0;
}

static bool has_base(const struct tensorfs_request *request, const struct tensorfs_tensor *tensor)
{
	return (request->op == TENSORFS_OP_PUT || request->op == TENSORFS_OP_PUBLISH) &&
	       tensor->base;
}

/* Returns its length. Names that are too long stay too long, so that the node refuses them. */
static size_t print_base(const char *own_step, const struct tensorfs_base *base, char *head,
			 size_t size)
{
	return (size_t)snprintf(head, size, "%.*s%c%.*s", TENSORFS_STEP_MAX + 1,
				base->step ? base->step : own_step, 0, TENSORFS_KEY_MAX + 1,
				base->key ? base->key : "") +
	       1;
}

static size_t head_length(const struct tensorfs_request *request,
			  const struct tensorfs_tensor *tensor)
{
	if (has_base(request, tensor))
		return print_base("", tensor->base, NULL, 0) +
		       (tensor->base->step ? 0 : TENSORFS_STEP_MAX);
	return reads(request->op) && tensor->index
		       ? tfs_min(tensor->index->count, TENSORFS_INDEX_MAX) *
				 sizeof(struct tensorfs_range)
		       : 0;
}

static size_t body_length(const struct tensorfs_request *request,
			  const struct tensorfs_tensor *tensor)
{
	if (!request->carries)
		return 0;
	return request->op == TENSORFS_OP_CLONE || tensor->blocks
		       ? CARRIED_MAX
		       : tfs_round_up(tfs_min(tensor->desc.size, CARRIED_MAX - 1) + 1, 64);
}

static bool can_carry(const struct tensorfs_request *request)
{
	if (request->op < TENSORFS_OP_PUT || request->count > CARRIED_COUNT_MAX ||
	    request->options.device > TENSORFS_HOST || request->options.budget)
		return false;
	for (size_t i = 0; i < request->count && request->op == TENSORFS_OP_PUT; i++) {
		const struct tensorfs_tensor *tensor = &request->items[i].tensor;

		if (tensor->device > TENSORFS_HOST || tensor->desc.size > CARRIED_MAX ||
		    tensor->blocks)
			return false;
	}
	return true;
}

uint64_t tfs_entries_plan(struct tensorfs_request *request)
{
	uint64_t size = 0;

	request->carries = can_carry(request);
	for (size_t i = 0; i < request->count; i++) {
		const struct tensorfs_item *item = &request->items[i];

		size += key_length(request->op, item->key) + head_length(request, &item->tensor) +
			body_length(request, &item->tensor);
	}
	return size;
}

static int check_blocks(const struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	const struct tensorfs_blocks *blocks = tensor->blocks;

	if (blocks->axis >= tensor->desc.rank || (blocks->count && !blocks->ids))
		return tfs_fail(why, -EINVAL,
				"shape (%s) has no dimension %zu to take blocks along",
				tfs_shape_text(&tensor->desc).text, blocks->axis);
	for (size_t i = 0; i < blocks->count; i++)
		if ((uint64_t)blocks->ids[i] >= tensor->desc.shape[blocks->axis])
			return tfs_fail(why, -EINVAL,
					"block %" PRId64 " is outside dimension %zu of shape (%s)",
					blocks->ids[i], blocks->axis,
					tfs_shape_text(&tensor->desc).text);
	return 0;
}

static_assert(sizeof(void *) == sizeof(int64_t), "the addresses of a stack serve as positions");

static bool is_stacked(const struct tensorfs_tensor *tensor)
{
	return tensor->desc.flags & TENSORFS_STACKED;
}

static int check_stack(const struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	if (!tensor->desc.rank || (tensor->blocks && !tensor->blocks->axis))
		return tfs_fail(why, -EINVAL,
				"a stack's first dimension counts its tensors, and has no blocks");
	for (size_t i = 0; tensor->desc.size && i < tensor->desc.shape[0]; i++)
		if (!((void **)tensor->data)[i])
			return tfs_fail(why, -EINVAL, "tensor %zu of the stack is NULL", i);
	return 0;
}

/* Checks the caller's own memory, and describes the tensor that goes from it or to it. */
static int describe_own(const struct tensorfs_tensor *tensor, struct tensorfs_desc *desc,
			struct tfs_why *why)
{
	desc->flags &= ~TENSORFS_STACKED;

	int err = tfs_desc_check(desc, why);

	if (!err && tensor->desc.size && !tensor->data)
		return tfs_fail(why, -EINVAL, "the tensor's data is NULL");
	if (!err && is_stacked(tensor))
		err = check_stack(tensor, why);
	if (err || !tensor->blocks || (err = check_blocks(tensor, why)))
		return err;
	desc->shape[tensor->blocks->axis] = tensor->blocks->count;
	return tfs_desc_measure(desc, &desc->size, why);
}

/* Memory that the caller gives up must not have work pending on it. */
static int hand_over(struct tensorfs_request *request, const struct tensorfs_tensor *tensor,
		     struct tfs_why *why)
{
	int gpu;
	int err = tfs_gpu_of_device(request->session->fs,
				    tensor->handle ? tensor->device : TENSORFS_HOST, &gpu, why);

	return err ? err : tfs_request_await_stream(request, gpu, why);
}

static int fill_entry(struct tensorfs_request *request, const struct tensorfs_tensor *tensor,
		      struct tensorfs_entry *entry, struct tfs_why *why)
{
	uint32_t device = request->options.device;
	int err = 0;

	if (!has_base(request, tensor) && !tfs_is_zero(tensor->reserved, sizeof(tensor->reserved)))
		return tfs_fail(why, -EINVAL, "the tensor has a reserved field set; zero it first");
	if (reads(request->op) && tensor->index && tensor->index->count > TENSORFS_INDEX_MAX)
		return tfs_fail(why, -E2BIG, "an index may have at most %d ranges",
				TENSORFS_INDEX_MAX);
	entry->desc = tensor->desc;
	entry->id = tensor->id;
	if (request->op == TENSORFS_OP_PUBLISH && tensor->handle && !entry->handle &&
	    tensor->handle != TENSORFS_PRIVATE)
		return tfs_fail(
			why, -ENOTCONN,
			"its memory came from the node before that restarted; put a copy of it");
	if (request->op == TENSORFS_OP_PUBLISH || request->op == TENSORFS_OP_RELEASE)
		return hand_over(request, tensor, why);
	if (request->op == TENSORFS_OP_PUT || request->op == TENSORFS_OP_GET ||
	    request->op == TENSORFS_OP_SHARE) {
		device = device ? device : (uint32_t)tfs_max(tensor->device, TENSORFS_HOST);
		err = describe_own(tensor, &entry->desc, why);
	}
	return err ? err : tfs_space_of_device(request->session, device, &entry->space, why);
}

static int check_key(enum tensorfs_op op, const char *key, struct tfs_why *why)
{
	if (!key)
		return tfs_fail(why, -EINVAL, "the key is NULL");
	return op == TENSORFS_OP_ABORT ? 0 : tfs_key_check(key, why);
}

/* Lays out an entry's key and data at `offset`, and returns where the next one's go. */
static uint32_t place(const struct tensorfs_request *request, const struct tensorfs_item *item,
		      struct tensorfs_entry *entry, uint32_t offset)
{
	char *commands = (char *)request->batch;
	uint32_t key_size = (uint32_t)key_length(request->op, item->key);
	uint32_t head_size = (uint32_t)head_length(request, &item->tensor);

	*entry = (struct tensorfs_entry){
		.key_offset = offset,
		.key_length = key_size,
		.data_offset = offset + key_size,
		.data_length = head_size + (uint32_t)body_length(request, &item->tensor),
		.head_length = head_size,
	};
	/* The node knows nothing of a private copy, nor of what an earlier incarnation gave. */
	if ((request->op == TENSORFS_OP_PUBLISH || request->op == TENSORFS_OP_RELEASE) &&
	    tfs_session_has_handle(request->session, item->tensor.handle))
		entry->handle = item->tensor.handle;
	if (key_size)
		memcpy(commands + offset, item->key, key_size);
	if (has_base(request, &item->tensor))
		print_base(request->batch->terms.step, item->tensor.base,
			   commands + entry->data_offset, head_size);
	else if (head_size)
		memcpy(commands + entry->data_offset, item->tensor.index->ranges, head_size);
	return entry->data_offset + entry->data_length;
}

void tfs_entries_fill(struct tensorfs_request *request)
{
	uint32_t offset =
		(uint32_t)((char *)(request->entries + request->count) - (char *)request->batch);
	struct tfs_why why;

	for (size_t i = 0; i < request->count; i++) {
		const struct tensorfs_item *item = &request->items[i];
		int err = takes_key(request->op) ? check_key(request->op, item->key, &why) : 0;

		offset = place(request, item, &request->entries[i], offset);
		if (!err)
			err = fill_entry(request, &item->tensor, &request->entries[i], &why);
		if (err)
			fail_entry(request, i, err, &why);
	}
}

/* Where an entry's bytes are: in the pool, or else on the command buffer. */
static int locate(const struct tensorfs_request *request, const struct tensorfs_entry *entry,
		  struct tfs_address *address, struct tfs_why *why)
{
	if (!entry->handle) {
		*address = (struct tfs_address){
			(char *)request->batch + entry->data_offset + entry->head_length, TFS_HOST
		};
		return 0;
	}
	address->data = (void *)(uintptr_t)entry->pointer;
	return tfs_gpu_of_space(request->session, entry->space, &address->gpu, why);
}

/* The addresses of stacked tensors are positions along an axis whose stride is one byte. */
void *tfs_tensor_lay_out(const struct tensorfs_tensor *tensor, struct tfs_layout *layout)
{
	void *first = tensor->data;

	tfs_layout_init(layout, &tensor->desc, tensor->strides);
	if (tensor->blocks) {
		layout->axes[tensor->blocks->axis].picks = tensor->blocks->ids;
		layout->axes[tensor->blocks->axis].count = tensor->blocks->count;
	}
	if (is_stacked(tensor) && tensor->desc.size) {
		first = *(void **)tensor->data;
		layout->offset = -(int64_t)(uintptr_t)first;
		layout->axes[0] = (struct tfs_axis){ tensor->desc.shape[0], 1, tensor->data };
	}
	tfs_layout_simplify(layout);
	return first;
}

/* Whether the caller's kernel has taken the copy. Between two GPUs it would need two streams. */
static bool offer_to_kernel(const struct tensorfs_request *request, size_t index, int gpu,
			    struct tfs_address dense, struct tfs_copier *copier)
{
	const struct tensorfs_tensor *own = &request->items[index].tensor;
	void *stream = NULL;

	if (!request->options.kernel || !own->strides || own->blocks || is_stacked(own) ||
	    (dense.gpu != gpu && dense.gpu != TFS_HOST))
		return false;
	if (gpu != TFS_HOST &&
	    (tfs_copier_stream(copier, gpu, &stream, NULL) || tfs_gpu_enter(gpu, NULL)))
		return false;

	const struct tensorfs_tensor other = { dense.data,
					       dense.gpu == TFS_HOST ? TENSORFS_HOST : own->device,
					       .desc = own->desc };
	bool is_taken =
		request->options.kernel(request->options.kernel_context, index, &other, stream);

	if (gpu != TFS_HOST)
		tfs_gpu_leave();
	return is_taken;
}

static int copy_own(struct tensorfs_request *request, size_t index, struct tfs_address dense,
		    struct tfs_copier *copier, struct tfs_why *why)
{
	const struct tensorfs_tensor *tensor = &request->items[index].tensor;
	const struct tensorfs_entry *entry = &request->entries[index];
	uint64_t written = tfs_min(entry->written_mib * TFS_MIB, entry->desc.size);
	struct tfs_layout layout;
	struct tfs_address own = { tfs_tensor_lay_out(tensor, &layout) };
	int err = tfs_gpu_of_device(request->session->fs, tensor->device, &own.gpu, why);

	if (err || offer_to_kernel(request, index, own.gpu, dense, copier))
		return err;
	if (written) {
		dense.data = (char *)dense.data + written;
		return tfs_copier_copy_range(copier, own, &layout, written,
					     tfs_layout_size(&layout) - written, dense, false, why);
	}
	return tfs_copier_move(copier, own, &layout, dense, request->op == TENSORFS_OP_PUT, why);
}

/* Faulting in small pages would take several times as long as the copy. */
static int make_private(struct tensorfs_tensor *tensor, uint64_t size, struct tfs_why *why)
{
	size_t alignment = size >= 2 * HUGE_PAGE ? HUGE_PAGE : TENSORFS_ALIGNMENT;

	tensor->data = size ? aligned_alloc(alignment, tfs_round_up(size, alignment)) : NULL;
	if (!size)
		return 0;
	if (!tensor->data)
		return tfs_fail(why, -ENOMEM, "out of memory");
	if (alignment == HUGE_PAGE)
		madvise(tensor->data, size, MADV_HUGEPAGE);
	return 0;
}

static int copy_entry(struct tensorfs_request *request, size_t index, struct tfs_copier *copier,
		      struct tfs_why *why)
{
	const struct tensorfs_entry *entry = &request->entries[index];
	struct tensorfs_tensor *tensor = &request->items[index].tensor;
	struct tfs_address dense;
	int err = locate(request, entry, &dense, why);

	if (err)
		return err;
	if (request->op != TENSORFS_OP_CLONE)
		return copy_own(request, index, dense, copier, why);
	if (dense.gpu != TFS_HOST || (err = make_private(tensor, entry->desc.size, why)))
		return err;
	return tfs_copier_copy(copier, (struct tfs_address){ tensor->data, TFS_HOST }, dense,
			       entry->desc.size, why);
}

void tfs_entries_copy(struct tensorfs_request *request)
{
	const struct tensorfs_entry *entries = request->entries;
	struct tfs_copier copier = { &request->session->pinning };
	struct tfs_why why;
	int err;

	for (size_t i = 0; i < request->count; i++)
		if (!entries[i].status && (err = copy_entry(request, i, &copier, &why)))
			fail_entry(request, i, err, &why);
	err = tfs_copier_finish(&copier, 0, &why);
	for (size_t i = 0; i < request->count && err; i++)
		if (!entries[i].status)
			fail_entry(request, i, err, &why);
}

/* A host tensor waits only if it is copied to or from a GPU's pool. */
static int await_entry(struct tensorfs_request *request, size_t index, struct tfs_why *why)
{
	uint32_t device = request->items[index].tensor.device;
	uint32_t space = request->entries[index].space;
	int gpu = TFS_HOST, err = 0;

	if (device > TENSORFS_HOST)
		err = tfs_gpu_of_device(request->session->fs, device, &gpu, why);
	/* A stream that is not a default one belongs to one GPU, which need not be the pool's. */
	else if (space > TENSORFS_HOST && !(request->options.stream && request->waited))
		err = tfs_gpu_of_space(request->session, space, &gpu, why);
	return err ? err : tfs_request_await_stream(request, gpu, why);
}

static void await_entries(struct tensorfs_request *request, bool on_gpu)
{
	struct tfs_why why;
	int err;

	for (size_t i = 0; i < request->count; i++)
		if (!request->entries[i].status && request->entries[i].desc.size &&
		    (request->items[i].tensor.device > TENSORFS_HOST) == on_gpu &&
		    (err = await_entry(request, i, &why)))
			fail_entry(request, i, err, &why);
}

void tfs_entries_await_stream(struct tensorfs_request *request)
{
	await_entries(request, true);
	await_entries(request, false);
}

void tfs_entries_withhold(struct tensorfs_request *request)
{
	for (size_t i = 0; i < request->count && request->status; i++)
		if (!request->entries[i].status)
			request->entries[i].status = -ECANCELED;
}

/* The handle becomes the caller's. */
static void take_memory(struct tensorfs_request *request, struct tensorfs_entry *entry,
			struct tensorfs_tensor *tensor)
{
	bool is_private = request->op == TENSORFS_OP_CLONE && entry->space == TENSORFS_HOST;

	*tensor = (struct tensorfs_tensor){
		.data = is_private ? tensor->data : (void *)(uintptr_t)entry->pointer,
		.device = tfs_device_of_space(request->session, entry->space),
		.transport = entry->transport,
		.handle = is_private ? TENSORFS_PRIVATE : entry->handle,
		.id = request->op == TENSORFS_OP_ALLOC ? 0 : entry->id,
		.desc = entry->desc,
	};
	tfs_count_handle(request->session->fs, tensor->handle, 1);
	if (!is_private)
		entry->handle = 0;
}

static void take_description(const struct tensorfs_entry *entry, struct tensorfs_tensor *tensor)
{
	tensor->transport = entry->transport;
	tensor->id = entry->id;
	if (tensor->blocks || is_stacked(tensor))
		tensor->desc.flags = entry->desc.flags | (tensor->desc.flags & TENSORFS_STACKED);
	else
		tensor->desc = entry->desc;
}

static void take_tie(struct tensorfs_request *request, struct tensorfs_entry *entry,
		     struct tensorfs_tensor *tensor)
{
	tfs_count_handle(request->session->fs, entry->handle, 1);
	if (request->op == TENSORFS_OP_PUBLISH || request->op == TENSORFS_OP_RELEASE)
		tfs_count_handle(request->session->fs, tensor->handle, -1);
	tensor->handle = entry->handle;
	entry->handle = 0;
}

void tfs_entry_report(struct tensorfs_request *request, size_t index)
{
	struct tensorfs_entry *entry = &request->entries[index];
	struct tensorfs_tensor *tensor = &request->items[index].tensor;

	/* A tensor whose copies failed is published all the same, and no longer the caller's. */
	if (entry->status && (request->op != TENSORFS_OP_PUBLISH || entry->handle ||
			      !tfs_session_has_handle(request->session, tensor->handle)))
		return;
	switch (request->op) {
	case TENSORFS_OP_ALLOC:
	case TENSORFS_OP_VIEW:
	case TENSORFS_OP_RECV:
	case TENSORFS_OP_CLONE:
		take_memory(request, entry, tensor);
		break;
	case TENSORFS_OP_STAT:
	case TENSORFS_OP_WAIT:
		tensor->device = entry->space;
		take_description(entry, tensor);
		break;
	case TENSORFS_OP_GET:
		take_description(entry, tensor);
		break;
	case TENSORFS_OP_RELEASE:
		if (tensor->handle == TENSORFS_PRIVATE)
			free(tensor->data);
		/* fall through */
	case TENSORFS_OP_PUBLISH:
	case TENSORFS_OP_RESERVE:
		if (!entry->handle || !(request->options.flags & TENSORFS_KEEP))
			tensor->data = NULL;
		take_tie(request, entry, tensor);
		break;
	case TENSORFS_OP_PUT:
		if (request->options.flags & TENSORFS_TIED)
			take_tie(request, entry, tensor);
		break;
	default:
		break;
	}
}

#include "gpu/memory.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/text.h"
#include "gpu/copier.h"
#include "gpu/host_limits.h"
#include "gpu/staging.h"

/*
 * A job takes GPU memory in an instant and fails at once if there is none, so no watch on it can be
 * early enough. Unlike the host's, it is also no slower for being new.
 */
#define GPU_IDLE_MS 30000

#define SCRATCH_SIZE (16 * TFS_MIB)

/* In exclusive mode, a daemon that took the GPU first would keep the job from starting. */
static int check_usable(const struct tfs_gpu_info *gpu, struct tfs_why *why)
{
	if (gpu->mode == TFS_GPU_EXCLUSIVE)
		return tfs_fail(
			why, -ENODEV,
			"GPU %d is in exclusive-process mode, and is left to the job; keep its tensors on the host with device=\"cpu\", or run MPS, or nvidia-smi -c DEFAULT",
			gpu->ordinal);
	if (gpu->mode == TFS_GPU_PROHIBITED)
		return tfs_fail(why, -ENODEV,
				"GPU %d is in prohibited mode; run nvidia-smi -c DEFAULT",
				gpu->ordinal);
	if (!gpu->can_share)
		return tfs_fail(why, -ENODEV,
				"GPU %d (%s) cannot share virtual memory between processes",
				gpu->ordinal, gpu->name);
	return 0;
}

static int add_gpu(struct tfs_memory *memory, int ordinal, struct tfs_why *why)
{
	struct tfs_gpu_info info;
	int err = tfs_gpu_describe(ordinal, &info, why);

	if (err)
		return err;
	if ((err = check_usable(&info, why)))
		return err;
	for (uint32_t i = 0; i < memory->gpu_count; i++)
		if (memory->gpus[i].ordinal == ordinal)
			return tfs_fail(why, -EINVAL, "--gpus names GPU %d twice", ordinal);
	if (memory->gpu_count == TENSORFS_GPUS_MAX)
		return tfs_fail(why, -E2BIG, "a node can use at most %d GPUs", TENSORFS_GPUS_MAX);
	memory->gpus[memory->gpu_count++] = info;
	return 0;
}

/* The GPUs of a host mostly have one mode, so only the last that is left out gives its reason. */
static void add_usable_gpus(struct tfs_memory *memory, int count)
{
	struct tfs_why list = { "" };

	for (int gpu = 0; gpu < count; gpu++)
		if (add_gpu(memory, gpu, &memory->left_out))
			tfs_why_set(&list, "%s%s%d", list.text, *list.text ? ", " : "", gpu);
	if (strchr(list.text, ','))
		tfs_why_set(&memory->left_out, "GPUs %s are left out: %s", list.text,
			    memory->left_out.text);
}

static bool has_uuid(const struct tfs_gpu_info *gpu, const char *name)
{
	const size_t prefix = strlen("GPU-");

	return (!strncasecmp(name, "GPU-", prefix) ||
		(gpu->is_mig && !strncasecmp(name, "MIG-", prefix))) &&
	       !strcasecmp(name + prefix, tfs_uuid_text(gpu->uuid).text + prefix);
}

static int add_named_gpu(struct tfs_memory *memory, const char *name, int count,
			 struct tfs_why *why)
{
	uint64_t number;
	bool is_number = !tfs_parse_u64(name, &number);

	for (int gpu = 0; gpu < count; gpu++) {
		struct tfs_gpu_info info;

		if (is_number ? number == (uint64_t)gpu
			      : !tfs_gpu_describe(gpu, &info, NULL) && has_uuid(&info, name))
			return add_gpu(memory, gpu, why);
	}
	return tfs_fail(
		why, -ENODEV,
		"--gpus names '%s', which is none of the %d GPUs here; give ordinals or UUIDs as nvidia-smi -L prints them",
		name, count);
}

static int add_named_gpus(struct tfs_memory *memory, const char *list, int count,
			  struct tfs_why *why)
{
	char *copy = tfs_strdup(list), *rest = copy;
	int err = 0;

	while (rest && !err)
		err = add_named_gpu(memory, strsep(&rest, ","), count, why);
	free(copy);
	return err;
}

static int find_gpus(struct tfs_memory *memory, const char *list, struct tfs_why *why)
{
	int count;

	if (list && !strcmp(list, "none"))
		return tfs_fail(&memory->no_gpus, 0, "it was mounted with --gpus none");
	if (tfs_gpus_open(&count, &memory->no_gpus))
		return list ? tfs_fail(why, -ENODEV, "--gpus %s: %s", list, memory->no_gpus.text)
			    : 0;
	memory->has_driver = true;
	if (list && strcmp(list, "all") != 0)
		return add_named_gpus(memory, list, count, why);
	add_usable_gpus(memory, count);
	tfs_why_set(&memory->no_gpus, "%s",
		    count ? memory->left_out.text : "the NVIDIA driver shows no GPU");
	if (list && !memory->gpu_count)
		return tfs_fail(why, -ENODEV, "--gpus all: %s", memory->no_gpus.text);
	return 0;
}

static int create_gpu_pool(struct tfs_memory *memory, struct tfs_loop *loop,
			   const struct tfs_memory_config *config, uint32_t index,
			   struct tfs_why *why)
{
	const struct tfs_gpu_info *gpu = &memory->gpus[index];
	uint64_t size = config->gpu_size ? tfs_min(config->gpu_size, gpu->memory) : gpu->memory;
	uint64_t reserve = config->gpu_reserve == TFS_MEMORY_DEFAULT
				   ? tfs_min(TFS_GIB, gpu->memory / 16)
				   : config->gpu_reserve;

	if (reserve >= gpu->memory)
		return tfs_fail(
			why, -EINVAL, "--gpu-reserve %s leaves nothing of GPU %d, which has %s",
			tfs_size_text(reserve).text, gpu->ordinal, tfs_size_text(gpu->memory).text);

	struct tfs_pool *pool =
		tfs_pool_create(loop, TENSORFS_GPU(index), gpu->ordinal, size, memory->gpu_idle_ms);

	pool->pressure.gpu_reserve = reserve;
	pool->pinning = &memory->pinning;
	memory->pools[pool->space] = pool;
	return 0;
}

int tfs_memory_init(struct tfs_memory *memory, struct tfs_loop *loop,
		    const struct tfs_memory_config *config, struct tfs_why *why)
{
	bool has_timeout = config->idle_ms != TFS_MEMORY_DEFAULT;
	int err = find_gpus(memory, config->gpus, why);

	if (err)
		return err;
	memory->gpu_idle_ms = has_timeout ? config->idle_ms : GPU_IDLE_MS;
	memory->pools[TENSORFS_HOST] =
		tfs_pool_create(loop, TENSORFS_HOST, TFS_HOST,
				config->host_size ? config->host_size : tfs_host_memory_limit() / 2,
				has_timeout ? config->idle_ms : TFS_NEVER);
	memory->pools[TENSORFS_HOST]->pinning = &memory->pinning;
	for (uint32_t i = 0; i < memory->gpu_count && !err; i++)
		err = create_gpu_pool(memory, loop, config, i, why);
	return err;
}

void tfs_memory_finish(struct tfs_memory *memory)
{
	for (uint32_t space = TENSORFS_HOST; space < TFS_SPACES_MAX; space++)
		tfs_pool_destroy(memory->pools[space]);
	tfs_pinning_finish(&memory->pinning);
	if (memory->has_driver)
		tfs_gpus_close();
}

static void note_gpu(const struct tfs_gpu_info *gpu, tfs_gpu_note_fn *note, void *context)
{
	struct tfs_why why;

	if (gpu->mode == TFS_GPU_UNDER_MPS) {
		tfs_why_set(
			&why,
			"GPU %d is shared through MPS, where a fault in one process can end the others; the daemon and its clients must use one MPS server",
			gpu->ordinal);
		note(context, &why);
	}
	if (gpu->is_mig) {
		tfs_why_set(
			&why,
			"GPU %d is a MIG instance, which has no peers and no NCCL; its clients must use that same instance",
			gpu->ordinal);
		note(context, &why);
	}
}

void tfs_memory_each_note(const struct tfs_memory *memory, tfs_gpu_note_fn *note, void *context)
{
	if (*memory->left_out.text)
		note(context, &memory->left_out);
	for (uint32_t i = 0; i < memory->gpu_count; i++)
		note_gpu(&memory->gpus[i], note, context);
}

int tfs_memory_find(const struct tfs_memory *memory, uint32_t space, struct tfs_pool **pool,
		    struct tfs_why *why)
{
	*pool = space < TFS_SPACES_MAX ? memory->pools[space] : NULL;
	if (*pool)
		return 0;
	if (!memory->gpu_count)
		return tfs_fail(why, -ENODEV, "this node has no GPU, so no %s: %s",
				tfs_space_text(space).text, memory->no_gpus.text);
	return tfs_fail(why, -ENODEV, "this node has no device %s; its GPUs are cuda:0 to cuda:%u",
			tfs_space_text(space).text, memory->gpu_count - 1);
}

static int chunk_to_host(void *context, void *chunk, size_t size)
{
	char **next = context;

	*next = mempcpy(*next, chunk, size);
	return 0;
}

int tfs_block_read(const struct tfs_block *from, uint64_t offset, size_t size, void *to,
		   struct tfs_why *why)
{
	struct iovec span = { tfs_block_data(from) + offset, size };
	char *next = to;

	return tfs_stage_out(
		&(struct tfs_staged){ from->pool->gpu, &span, 1, chunk_to_host, &next }, why);
}

int tfs_block_copy(const struct tfs_block *to, const struct tfs_block *from, struct tfs_why *why)
{
	struct tfs_copier copier = { to->pool->pinning, .is_background = true };
	int err = tfs_copier_copy(&copier, tfs_block_address(to), tfs_block_address(from), to->size,
				  why);

	return tfs_copier_finish(&copier, err, why);
}

/* In pieces no larger than `step`, one after the other, and by way of `scratch` if there is one. */
static int slide(struct tfs_address to, struct tfs_address from, uint64_t size, uint64_t step,
		 const struct tfs_address *scratch, struct tfs_why *why)
{
	int err = 0;

	for (uint64_t done = 0; done < size && !err; done += step) {
		struct tfs_address source = { (char *)from.data + done, from.gpu };
		uint64_t piece = tfs_min(size - done, step);

		if (scratch)
			err = tfs_copy_now(*scratch, source, piece, why);
		if (!err)
			err = tfs_copy_now((struct tfs_address){ (char *)to.data + done, to.gpu },
					   scratch ? *scratch : source, piece, why);
	}
	return err;
}

/* The scratch is the host's only if the GPU has no room for it. */
static int slide_through_scratch(struct tfs_address to, struct tfs_address from, uint64_t size,
				 struct tfs_why *why)
{
	struct tfs_address on_gpu = { NULL, from.gpu };
	struct tfs_export export;
	int err = tfs_gpu_mapping.reserve(from.gpu, SCRATCH_SIZE, &on_gpu.data, why);

	if (err)
		return err;
	if (tfs_gpu_mapping.create(on_gpu, SCRATCH_SIZE, &export, NULL)) {
		struct tfs_address on_host = { tfs_realloc(NULL, SCRATCH_SIZE), TFS_HOST };

		err = slide(to, from, size, SCRATCH_SIZE, &on_host, why);
		free(on_host.data);
	} else {
		close(export.fd);
		err = slide(to, from, size, SCRATCH_SIZE, &on_gpu, why);
		tfs_gpu_mapping.unmap(on_gpu, SCRATCH_SIZE);
	}
	tfs_gpu_mapping.unreserve(on_gpu, SCRATCH_SIZE);
	return err;
}

/* A GPU's copies must not overlap, so none is longer than the distance of the move. */
int tfs_block_move(const struct tfs_block *from, char *to, struct tfs_why *why)
{
	struct tfs_address source = tfs_block_address(from), target = { to, source.gpu };
	uint64_t distance = (uint64_t)labs(to - (char *)source.data);

	if (!source.data)
		return 0;
	if (source.gpu == TFS_HOST) {
		memmove(to, source.data, from->size);
		return 0;
	}
	return distance < tfs_min(from->size, SCRATCH_SIZE)
		       ? slide_through_scratch(target, source, from->size, why)
		       : slide(target, source, from->size, distance, NULL, why);
}

#include "gpu/memory.h"
#include "gpu/copier.h"

#include <errno.h>
#include <string.h>

#include "common/alloc.h"
#include "common/text.h"
#include "gpu/host_limits.h"
#include "gpu/staging.h"

/*
 * A job takes GPU memory in an instant and fails at once if there is none, so no watch on it can be
 * early enough. Unlike the host's, it is also no slower for being new.
 */
#define GPU_IDLE_MS 30000

static int add_gpu(struct tfs_memory *memory, int ordinal, struct tfs_why *why)
{
	struct tfs_gpu_info info;
	int err = tfs_gpu_describe(ordinal, &info, why);

	if (err)
		return err;
	if (!info.can_share)
		return tfs_fail(why, -ENODEV,
				"GPU %d (%s) cannot share virtual memory between processes",
				ordinal, info.name);
	for (uint32_t i = 0; i < memory->gpu_count; i++)
		if (memory->gpus[i].ordinal == ordinal)
			return tfs_fail(why, -EINVAL, "--gpus names GPU %d twice", ordinal);
	if (memory->gpu_count == TENSORFS_GPUS_MAX)
		return tfs_fail(why, -E2BIG, "a node can use at most %d GPUs", TENSORFS_GPUS_MAX);
	memory->gpus[memory->gpu_count++] = info;
	return 0;
}

static int add_named_gpu(struct tfs_memory *memory, const char *name, int count,
			 struct tfs_why *why)
{
	uint64_t number;
	bool is_number = !tfs_parse_u64(name, &number);

	for (int gpu = 0; gpu < count; gpu++) {
		struct tfs_gpu_info info;

		if (is_number ? number == (uint64_t)gpu
			      : !tfs_gpu_describe(gpu, &info, NULL) &&
					!strcasecmp(name, tfs_uuid_text(info.uuid).text))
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
	tfs_why_set(&memory->no_gpus, "the NVIDIA driver shows no GPU");
	for (int gpu = 0; gpu < count; gpu++)
		add_gpu(memory, gpu, &memory->no_gpus);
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
	for (uint32_t i = 0; i < memory->gpu_count && !err; i++)
		err = create_gpu_pool(memory, loop, config, i, why);
	return err;
}

void tfs_memory_finish(struct tfs_memory *memory)
{
	for (uint32_t space = TENSORFS_HOST; space < TFS_SPACES_MAX; space++)
		tfs_pool_destroy(memory->pools[space]);
	if (memory->has_driver) {
		tfs_staging_trim();
		tfs_gpus_close();
	}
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

static int chunk_from_host(void *context, void *chunk, size_t size)
{
	const char **next = context;

	memcpy(chunk, *next, size);
	*next += size;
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
	if (!to->size)
		return 0;
	if (to->pool->gpu == TFS_HOST)
		return tfs_block_read(from, 0, from->size, tfs_block_data(to), why);
	if (from->pool->gpu == TFS_HOST) {
		struct iovec span = { tfs_block_data(to), to->size };
		const char *next = tfs_block_data(from);

		return tfs_stage_in(
			&(struct tfs_staged){ to->pool->gpu, &span, 1, chunk_from_host, &next },
			why);
	}

	struct tfs_segment_range range = tfs_block_segments(from);
	struct iovec segments = { tfs_segment_address(range.first).data,
				  (size_t)(range.end - range.first) * from->pool->segment_size };

	return tfs_gpu_copy_peer(tfs_block_address(to), tfs_block_address(from), to->size, segments,
				 why);
}

/* A GPU's copies must not overlap, so these pass through the host. */
static int slide_on_gpu(const struct tfs_block *from, char *to, struct tfs_why *why)
{
	size_t piece_size = tfs_min(from->size, 16 * TFS_MIB);
	char *piece = tfs_realloc(NULL, piece_size);
	int err = 0;

	for (uint64_t done = 0; done < from->size && !err; done += piece_size) {
		struct iovec span = { to + done, tfs_min(from->size - done, piece_size) };
		const char *next = piece;

		err = tfs_block_read(from, done, span.iov_len, piece, why);
		if (!err)
			err = tfs_stage_in(&(struct tfs_staged){ from->pool->gpu, &span, 1,
								 chunk_from_host, &next },
					   why);
	}
	free(piece);
	return err;
}

int tfs_block_move(const struct tfs_block *from, char *to, uint64_t deadline_ms,
		   struct tfs_why *why)
{
	struct tfs_address source = tfs_block_address(from);
	struct tfs_copier copier = { .deadline_ms = deadline_ms };

	if (source.gpu == TFS_HOST) {
		memmove(to, tfs_block_data(from), from->size);
		return 0;
	}
	if (to < (char *)source.data && to + from->size > (char *)source.data)
		return slide_on_gpu(from, to, why);

	int err = tfs_copier_copy(&copier, (struct tfs_address){ to, source.gpu }, source,
				  from->size, why);
	int late = tfs_copier_finish(&copier, err ? NULL : why);

	return err ? err : late;
}

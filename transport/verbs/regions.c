#include "transport/verbs/regions.h"

#include <unistd.h>

#include "common/alloc.h"
#include "common/text.h"
#include "transport/exchange.h"
#include "transport/verbs/host.h"

/* Peers only ever read. Nothing depends on the order of writes before their completion. */
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING)

struct range {
	struct tfs_address at;
	uint64_t size;
	int dmabuf; /* -1 without one */
	struct tfs_why no_dmabuf;
};

static void deregister(struct tfs_regions *regions, unsigned index)
{
	for (size_t part = 0; part < regions->part_count; part++) {
		if (regions->mrs[part][index])
			tfs_ibv.ibv_dereg_mr(regions->mrs[part][index]);
		regions->mrs[part][index] = NULL;
	}
}

/* By descriptor if `dmabuf` is one, else by address. Returns 0 or a positive errno. */
static int register_parts(struct tfs_regions *regions, const struct tfs_nics *nics, unsigned index,
			  const struct range *range, int dmabuf)
{
	struct ibv_pd *pd = nics->at[index].pd;

	for (size_t part = 0; part < regions->part_count; part++) {
		uint64_t offset = part * nics->region_size;
		uint64_t size = tfs_min(nics->region_size, range->size - offset);
		char *start = (char *)range->at.data + offset;

		regions->mrs[part][index] =
			dmabuf < 0 ? tfs_ibv.ibv_reg_mr_iova2(pd, start, size, (uintptr_t)start,
							      RIGHTS)
				   : tfs_ibv.ibv_reg_dmabuf_mr(pd, offset, size, (uintptr_t)start,
							       dmabuf, RIGHTS);
		if (!regions->mrs[part][index]) {
			int error = errno ? errno : EIO;

			deregister(regions, index);
			return error;
		}
		nics->exchange->registrations++;
	}
	return 0;
}

static int register_on_host(struct tfs_regions *regions, const struct tfs_nics *nics,
			    unsigned index, const struct range *range, struct tfs_why *why)
{
	int error = register_parts(regions, nics, index, range, -1);

	return error ? tfs_ibv_fail(why, error, nics->at[index].name, "register host memory") : 0;
}

/* Registering a GPU's address works only through nvidia-peermem. */
static int register_on_gpu(struct tfs_regions *regions, const struct tfs_nics *nics, unsigned index,
			   const struct range *range, struct tfs_why *why)
{
	const char *no_dmabuf = range->no_dmabuf.text;
	int error;

	if (range->dmabuf >= 0) {
		error = register_parts(regions, nics, index, range, range->dmabuf);
		if (!error)
			return 0;
		no_dmabuf = strerror(error);
	}
	error = register_parts(regions, nics, index, range, -1);
	if (!error)
		return 0;
	tfs_ibv_fail(why, error, nics->at[index].name, "register GPU memory by nvidia-peermem");
	return tfs_fail(
		why, -EIO,
		"%s, nor by dma-buf: %s; for GPUDirect, install NVIDIA's open kernel modules on Linux 5.12 or later, or run modprobe nvidia-peermem",
		why->text, no_dmabuf);
}

void tfs_regions_init(struct tfs_regions *regions, const struct tfs_nics *nics, uint32_t set,
		      struct tfs_address at, uint64_t size)
{
	struct range range = { at, size, -1 };
	struct tfs_why why = { "" };

	*regions = (struct tfs_regions){ .part_count = (size - 1) / nics->region_size + 1 };
	regions->mrs = tfs_alloc(regions->part_count * sizeof(*regions->mrs));
	if (at.gpu != TFS_HOST && tfs_gpu_export_dmabuf(at, size, &range.dmabuf, &range.no_dmabuf))
		range.dmabuf = -1;
	tfs_for_each_nic (i, set) {
		if (!(at.gpu == TFS_HOST ? register_on_host : register_on_gpu)(regions, nics, i,
									       &range, &why))
			regions->set |= TFS_NIC(i);
	}
	if (range.dmabuf >= 0)
		close(range.dmabuf);
	if (regions->set != set)
		regions->why = tfs_strdup(why.text);
}

void tfs_regions_finish(struct tfs_regions *regions)
{
	tfs_for_each_nic (i, regions->set)
		deregister(regions, i);
	free(regions->mrs);
	free(regions->why);
	*regions = (struct tfs_regions){ 0 };
}

void tfs_regions_get_keys(const struct tfs_regions *regions, size_t part, enum tfs_role role,
			  struct tfs_run *run)
{
	tfs_for_each_nic (i, regions->set) {
		const struct ibv_mr *mr = regions->mrs[part][i];

		run->keys[i] = role == TFS_SOURCE ? mr->rkey : mr->lkey;
	}
}

static void on_mapped(struct tfs_pool_hook *hook, struct tfs_segment *segment)
{
	struct tfs_registrar *registrar = tfs_container_of(hook, struct tfs_registrar, hook);

	if (registrar->visibility != TFS_VISIBLE_UNKNOWN)
		tfs_regions_init(&registrar->segments[tfs_segment_index(segment)], registrar->nics,
				 registrar->registered, tfs_segment_address(segment),
				 tfs_segment_size(segment));
}

static void on_unmapping(struct tfs_pool_hook *hook, struct tfs_segment *segment)
{
	struct tfs_registrar *registrar = tfs_container_of(hook, struct tfs_registrar, hook);

	tfs_regions_finish(&registrar->segments[tfs_segment_index(segment)]);
}

struct tfs_registrar *tfs_registrar_create(struct tfs_nics *nics, struct tfs_pool *pool,
					   const struct tfs_gpu_info *gpu)
{
	struct tfs_registrar *registrar = tfs_alloc(sizeof(*registrar));

	registrar->hook = (struct tfs_pool_hook){ .mapped = on_mapped, .unmapping = on_unmapping };
	registrar->pool = pool;
	registrar->nics = nics;
	registrar->registered = registrar->nearest = tfs_nics_every(nics);
	registrar->segments = tfs_alloc(pool->slot_count * sizeof(*registrar->segments));
	if (gpu) {
		struct tfs_pci_place place = tfs_locate_gpu(gpu->pci_address);

		registrar->nearest = tfs_pci_nearest(&place, nics->places, tfs_nics_every(nics));
		registrar->registered =
			registrar->nearest | tfs_pci_nearest(&place, nics->places, nics->up);
		registrar->visibility = tfs_gpu_visibility(gpu->ordinal);
	}
	tfs_pool_add_hook(pool, &registrar->hook);
	return registrar;
}

void tfs_registrar_destroy(struct tfs_registrar *registrar)
{
	if (!registrar)
		return;
	tfs_pool_remove_hook(registrar->pool, &registrar->hook);
	for (size_t i = 0; i < registrar->pool->slot_count; i++)
		tfs_regions_finish(&registrar->segments[i]);
	free(registrar->segments);
	free(registrar);
}

uint32_t tfs_registrar_choice(const struct tfs_registrar *registrar)
{
	uint32_t up = registrar->nics->up;

	return registrar->nearest & up ? registrar->nearest & up : registrar->registered & up;
}

uint32_t tfs_registrar_reach(const struct tfs_registrar *registrar,
			     const struct tfs_transfer *transfer, struct tfs_why *why)
{
	const char *reason = "its nearest RDMA ports are down; see .sys/events";
	uint32_t set = tfs_registrar_choice(registrar);

	if (registrar->visibility == TFS_VISIBLE_UNKNOWN)
		return tfs_fail(why, 0,
				"the NVIDIA driver cannot flush a NIC's writes to this GPU");
	for (size_t i = 0; i < transfer->count && set; i++) {
		struct tfs_segment_range range = tfs_block_segments(transfer->blocks[i]);

		tfs_for_each_segment (each, range) {
			const struct tfs_regions *regions =
				&registrar->segments[tfs_segment_index(each)];

			set &= regions->set;
			reason = regions->why ? regions->why : reason;
		}
	}
	return set ? set : tfs_fail(why, 0U, "%s", reason);
}

static void report_staging(struct tfs_registrar *registrar, const struct tfs_why *why)
{
	if (!strcmp(why->text, registrar->last_reported.text))
		return;
	registrar->last_reported = *why;
	tfs_event(registrar->nics->exchange->events, "fallback",
		  "RDMA for %s is staged through host memory: %s",
		  tfs_space_text(registrar->pool->space).text, why->text);
}

int tfs_registrar_plan(struct tfs_registrar *registrar, const struct tfs_transfer *transfer,
		       struct tfs_access *access, struct tfs_why *why)
{
	const struct tfs_nics *nics = registrar->nics;

	if (!nics->up)
		return tfs_fail(why, -ENETDOWN, "every RDMA port is down; see .sys/events");

	uint32_t set = tfs_registrar_reach(registrar, transfer, why);

	access->is_staged = !set;
	if (!set && registrar->pool->gpu == TFS_HOST)
		return -EIO;
	if (!set) {
		report_staging(registrar, why);
		set = tfs_registrar_choice(registrar) ? tfs_registrar_choice(registrar) : nics->up;
	}
	tfs_nics_describe(nics, set, &access->ports);
	return 0;
}

/* Cuts a range of the pool where its segments and their regions end. */
static void add_registered(const struct tfs_registrar *registrar, uint64_t offset, uint64_t size,
			   enum tfs_role role, struct tfs_layout *layout)
{
	const struct tfs_pool *pool = registrar->pool;
	uint64_t region_size = registrar->nics->region_size;

	while (size) {
		const struct tfs_segment *segment = tfs_segment_at(pool, offset);
		uint64_t within = offset - tfs_segment_offset(segment);
		uint64_t room = tfs_min(tfs_segment_size(segment) - within,
					region_size - within % region_size);
		struct tfs_run run = { .address = (uintptr_t)pool->base + offset,
				       .size = tfs_min(size, room) };

		tfs_regions_get_keys(&registrar->segments[tfs_segment_index(segment)],
				     within / region_size, role, &run);
		tfs_layout_add(layout, &run);
		offset += run.size;
		size -= run.size;
	}
}

/*
 * Blocks are padded, so no READ is shorter than 256 bytes. mlx5 delivers one of up to 64 in its
 * completion, and then copies it with the CPU, which would crash on a GPU's address.
 */
void tfs_registrar_lay_out(const struct tfs_registrar *registrar,
			   const struct tfs_transfer *transfer, enum tfs_role role,
			   struct tfs_access *access)
{
	for (size_t i = 0; i < transfer->count; i++) {
		const struct tfs_block *block = transfer->blocks[i];
		struct tfs_run whole = { .address = (uintptr_t)tfs_block_data(block),
					 .size = tfs_round_up(block->size, TENSORFS_ALIGNMENT) };

		if (access->is_staged)
			tfs_layout_add(&access->layout, &whole);
		else
			add_registered(registrar, block->extent.offset, whole.size, role,
				       &access->layout);
	}
}

#include "fs/store/fetch.h"

#include <errno.h>

#include "common/alloc.h"
#include "fs/store/allocation.h"
#include "fs/store/chunks.h"
#include "fs/store/slice.h"
#include "gpu/copier.h"

struct landing {
	struct tfs_node *node;
	struct tfs_fetch *fetch;
	struct tfs_allocation allocation;
	struct tfs_block *block; /* NULL until there is room */
	struct tfs_block *source;
	void *bytes; /* a message's, while they wait for room */
	struct tfs_layout *part;
	struct tfs_slice_request slice;
	struct tfs_haul haul;
	struct tfs_job job;
	struct tfs_task task;
	int err;
	char *why;
};

static void land(struct landing *landing, int err, const char *why, enum tensorfs_transport via)
{
	if (err) {
		tfs_block_unref(landing->block);
		landing->block = NULL;
	}
	tfs_block_unref(landing->source);
	tfs_slice_close(&landing->slice);
	landing->node->landings--;
	landing->fetch->done(landing->node->core, landing->fetch, err, why, landing->block, via);
	free(landing->part);
	free(landing->bytes);
	free(landing->why);
	free(landing);
}

static void on_hauled(struct tfs_haul *haul, int err, const char *why, enum tensorfs_transport via)
{
	land(tfs_container_of(haul, struct landing, haul), err, why, via);
}

static void haul(struct landing *landing, uint64_t id, uint64_t offset)
{
	landing->haul = (struct tfs_haul){
		.exchange = &landing->node->exchange,
		.peer = landing->fetch->node,
		.id = id,
		.offset = offset,
		.block = landing->block,
		.is_piecewise = landing->fetch->may_be_relayed,
		.done = on_hauled,
	};
	tfs_haul_start(&landing->haul);
}

static void on_slice(struct tfs_slice_request *request, int err, const char *why)
{
	struct landing *landing = tfs_container_of(request, struct landing, slice);

	if (err)
		land(landing, err, why, TENSORFS_VIA_INLINE);
	else
		haul(landing, request->id, 0);
}

/* A part that is one aligned run can be pulled from where it lies. */
static void pull(struct landing *landing)
{
	const struct tfs_layout *part = landing->part;

	if (part && (part->rank || part->offset % TENSORFS_ALIGNMENT))
		tfs_slice_request(&landing->slice, landing->node, landing->fetch, part, on_slice);
	else
		haul(landing, landing->fetch->id, part ? (uint64_t)part->offset : 0);
}

static int gather(const struct landing *landing, struct tfs_why *why)
{
	struct tfs_copier copier = { .deadline_ms =
					     tfs_now_ms() + landing->node->exchange.stall_ms };
	int err = tfs_copier_gather(&copier, tfs_block_address(landing->block),
				    tfs_block_address(landing->source), landing->part, why);
	int late = tfs_copier_finish(&copier, err ? NULL : why);

	return err ? err : late;
}

static void run_copy(struct tfs_job *job)
{
	struct landing *landing = tfs_container_of(job, struct landing, job);
	struct tfs_why why;

	landing->err = landing->part ? gather(landing, &why)
				     : tfs_block_copy(landing->block, landing->source, &why);
	if (landing->err)
		landing->why = tfs_strdup(why.text);
}

static void finish_copy(struct tfs_job *job)
{
	struct landing *landing = tfs_container_of(job, struct landing, job);

	if (!landing->err)
		landing->node->exchange.received_bytes[TENSORFS_VIA_COPY] += landing->block->size;
	land(landing, landing->err, landing->why, TENSORFS_VIA_COPY);
}

static void land_soon(struct tfs_task *task)
{
	struct landing *landing = tfs_container_of(task, struct landing, task);

	land(landing, landing->err, "it was cancelled", TENSORFS_VIA_INLINE);
}

static void fill(struct landing *landing, struct tfs_block *block, const void *bytes)
{
	struct tfs_node *node = landing->node;
	const struct tfs_fetch *fetch = landing->fetch;

	landing->block = block;
	if (landing->source) {
		tfs_workers_submit(node->workers, &landing->job, run_copy, finish_copy);
	} else if (fetch->node) {
		pull(landing);
	} else {
		if (block->size)
			memcpy(tfs_block_data(block), bytes, block->size);
		node->exchange.received_bytes[TENSORFS_VIA_INLINE] += block->size;
		tfs_loop_defer(node->loop, &landing->task, land_soon);
	}
}

static void on_allocated(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			 const char *why)
{
	struct landing *landing = tfs_container_of(allocation, struct landing, allocation);

	if (err)
		land(landing, err, why, TENSORFS_VIA_INLINE);
	else
		fill(landing, block, landing->bytes);
}

void tfs_landing_start(struct tfs_core_io *io, struct tfs_fetch *fetch)
{
	struct landing *landing = tfs_alloc(sizeof(*landing));

	landing->node = tfs_container_of(io, struct tfs_node, io);
	landing->fetch = fetch;
	landing->source = fetch->local ? tfs_block_ref(fetch->local) : NULL;
	landing->node->landings++;
	fetch->context = landing;
	if (fetch->part)
		landing->part = tfs_memdup(fetch->part, sizeof(*fetch->part));

	struct tfs_block *block = tfs_allocate(&landing->allocation, landing->node, fetch->space,
					       fetch->size, on_allocated);

	if (block)
		fill(landing, block, fetch->bytes.data);
	else
		landing->bytes = tfs_memdup(fetch->bytes.data, fetch->bytes.size);
}

/* A copy within the node is left to finish: it cannot be recalled, and it is brief. */
void tfs_landing_cancel(struct tfs_core_io *io, struct tfs_fetch *fetch)
{
	struct landing *landing = fetch->context;

	if (landing->haul.done) {
		tfs_haul_cancel(&landing->haul);
	} else if (!landing->block || landing->slice.node) {
		tfs_slice_close(&landing->slice);
		tfs_allocation_cancel(&landing->allocation);
		landing->err = -ECANCELED;
		tfs_loop_defer(landing->node->loop, &landing->task, land_soon);
	}
}

struct tfs_found tfs_landing_find(struct tfs_exchange *exchange, uint64_t id, uint32_t space)
{
	struct tfs_node *node = tfs_container_of(exchange, struct tfs_node, exchange);
	struct tfs_core *core = node->core;
	uint32_t transport;
	struct tfs_block *whole = tfs_core_find_copy(core, id, space, &transport);
	const struct tfs_fetch *fetch = whole ? NULL : tfs_core_find_fetch(core, id);

	if (!whole && !fetch)
		whole = tfs_slice_find(node, id);
	if (!fetch)
		return (struct tfs_found){ whole, whole ? whole->size : 0, false };

	const struct landing *landing = fetch->context;

	return (struct tfs_found){ landing->block, tfs_haul_arrived(&landing->haul), true };
}

#include "fs/landing.h"

#include <errno.h>

#include "common/alloc.h"
#include "fs/haul.h"
#include "fs/room.h"

struct landing {
	struct tfs_node *node;
	struct tfs_fetch *fetch;
	struct tfs_room room;
	struct tfs_block *block; /* NULL until there is room */
	struct tfs_block *source;
	void *bytes; /* a message's, while they wait for room */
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
	landing->node->landings--;
	tfs_core_fetched(landing->node->core, landing->fetch, err, why, landing->block, via);
	free(landing->bytes);
	free(landing->why);
	free(landing);
}

static void on_hauled(struct tfs_haul *haul, int err, const char *why, enum tensorfs_transport via)
{
	land(tfs_container_of(haul, struct landing, haul), err, why, via);
}

static void run_copy(struct tfs_job *job)
{
	struct landing *landing = tfs_container_of(job, struct landing, job);
	struct tfs_why why;

	landing->err = tfs_block_copy(landing->block, landing->source, &why);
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
		landing->haul = (struct tfs_haul){
			.exchange = &node->exchange,
			.peer = fetch->node,
			.id = fetch->id,
			.block = block,
			.is_piecewise = fetch->may_be_relayed,
			.done = on_hauled,
		};
		tfs_haul_start(&landing->haul);
	} else {
		if (block->size)
			memcpy(tfs_block_data(block), bytes, block->size);
		node->exchange.received_bytes[TENSORFS_VIA_INLINE] += block->size;
		tfs_loop_defer(node->loop, &landing->task, land_soon);
	}
}

static void on_room(struct tfs_room *room, struct tfs_block *block, int err, const char *why)
{
	struct landing *landing = tfs_container_of(room, struct landing, room);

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

	struct tfs_block *block =
		tfs_room_find(&landing->room, landing->node, fetch->space, fetch->size, on_room);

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
	} else if (!landing->block) {
		tfs_room_cancel(&landing->room);
		landing->err = -ECANCELED;
		tfs_loop_defer(landing->node->loop, &landing->task, land_soon);
	}
}

struct tfs_found tfs_landing_find(struct tfs_exchange *exchange, uint64_t id, uint32_t space)
{
	struct tfs_core *core = tfs_container_of(exchange, struct tfs_node, exchange)->core;
	uint32_t transport;
	struct tfs_block *whole = tfs_core_find_copy(core, id, space, &transport);
	const struct tfs_fetch *fetch = whole ? NULL : tfs_core_find_fetch(core, id);

	if (!fetch)
		return (struct tfs_found){ whole, whole ? whole->size : 0, false };

	const struct landing *landing = fetch->context;

	return (struct tfs_found){ landing->block, tfs_haul_arrived(&landing->haul), true };
}

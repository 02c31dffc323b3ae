/*
 * The allocator of one memory space. It reserves a window as large as the pool may grow, carves
 * blocks from it at once, and maps segments under them on a worker. Loop thread only,
 * except that any thread may read the addresses of a block that is backed and referenced.
 */
#ifndef TFS_GPU_POOL_H
#define TFS_GPU_POOL_H

#include <sys/uio.h>

#include "common/workers.h"
#include "gpu/extents.h"
#include "gpu/mapping.h"
#include "gpu/pinning.h"
#include "gpu/pressure.h"

struct tfs_block;
struct tfs_pool;

enum tfs_segment_state {
	TFS_ABSENT,
	TFS_MAPPING,
	TFS_MAPPED,
	TFS_UNMAPPING
};

/*
 * The window is divided into equal slots, each with one of these. A segment takes one slot, or on a
 * GPU several, and is the record of its first.
 */
struct tfs_segment {
	struct tfs_pool *pool;
	struct tfs_segment *head; /* the segment that this slot is in */
	size_t blocks;		  /* that overlap this slot */

	size_t length; /* in slots */
	enum tfs_segment_state state;
	struct tfs_export export;
	uint64_t serial; /* differs each time that it is mapped */
	size_t holds;
	bool is_empty;	     /* mapped, under no block, and not held */
	bool has_huge_pages; /* or the kernel has been asked for them */
	struct tfs_timer idle;
};

/* Any member may be NULL. */
struct tfs_pool_hook {
	struct tfs_list link;

	/*
	 * On the pool's worker, so they may block: just after mapping, and just before unmapping.
	 */
	void (*mapped)(struct tfs_pool_hook *hook, struct tfs_segment *segment);
	void (*unmapping)(struct tfs_pool_hook *hook, struct tfs_segment *segment);

	/* On the loop: an idle segment is about to go back. */
	void (*retiring)(struct tfs_pool_hook *hook, struct tfs_segment *segment);

	/* On the loop: a GPU has no segment left, so whatever holds its context should let go. */
	void (*closing)(struct tfs_pool_hook *hook);
};

struct tfs_pool {
	uint32_t space;
	int gpu;
	uint64_t capacity, window_size, slot_size, mapped_size;
	char *base; /* reserved along with the first segment */
	struct tfs_segment *segments;
	size_t slot_count, block_count;
	size_t busy_count; /* of uses of blocks that end by themselves, such as transfers */
	size_t present_count, empty_count; /* of segments */
	size_t small_segment_users;	   /* clients that need every segment to be one slot */
	bool is_nearly_full;	     /* a large segment did not fit, and its blocks still wait */
	struct tfs_pinning *pinning; /* of the node's host pool, or NULL */
	uint64_t retired_count, unmapped_count; /* ever; segments are unmapped in order */
	uint64_t last_serial, idle_ms;
	bool has_lost_clients; /* the node is stopping, and they may still read what they held */
	struct tfs_pressure pressure;
	struct tfs_extents extents;
	struct tfs_list backings, hooks;
	struct tfs_task backing;
	struct tfs_timer closing;
	struct tfs_loop *loop;
	struct tfs_workers *worker;

	/* Only the pool of a disk has this. Its blocks have no address, and it has no segments. */
	void (*free_block)(struct tfs_block *block);
};

struct tfs_block {
	struct tfs_extent extent; /* in no list while the block is empty */
	struct tfs_pool *pool;
	uint64_t size;
	void *owner; /* of one of the idle references, or NULL */
	uint32_t refs;
	uint16_t idle_refs;  /* those that only keep it. With no others, it may be moved */
	uint8_t parked_refs; /* of batches under way, whose clients have no pointer to it yet */
	bool is_moving : 1;  /* and nobody may read it */
	bool is_slice : 1;
	bool is_cached : 1;   /* a slice of a value that later readers will be given too */
	bool is_external : 1; /* its bytes are not in the pool; see external.h */
};

struct tfs_backing;
typedef void tfs_backing_fn(struct tfs_backing *backing, int err, const char *why);

struct tfs_backing {
	struct tfs_list link;
	struct tfs_block *block;
	uint64_t size;
	tfs_backing_fn *done;
};

/* An empty segment goes back when memory is short, or after `idle_ms`, which may be TFS_NEVER. */
struct tfs_pool *tfs_pool_create(struct tfs_loop *loop, uint32_t space, int gpu, uint64_t capacity,
				 uint64_t idle_ms);

/* Every block must have been freed. Turns the loop, so not from inside a callback. */
void tfs_pool_destroy(struct tfs_pool *pool);

/* Retires empty segments until they make `size` bytes or none is left. Returns what they make. */
uint64_t tfs_pool_trim(struct tfs_pool *pool, uint64_t size);

/* Both wait for the pool's worker by turning the loop, so not from inside a callback. */
void tfs_pool_add_hook(struct tfs_pool *pool, struct tfs_pool_hook *hook);
void tfs_pool_remove_hook(struct tfs_pool *pool, struct tfs_pool_hook *hook);

/* A block with one reference and no memory under it yet, or NULL if there is no room. */
struct tfs_block *tfs_pool_alloc(struct tfs_pool *pool, uint64_t size);

/*
 * A reference to part of a block, which transports can take for a block in its own right. They pad
 * blocks to TENSORFS_ALIGNMENT, so only a slice that ends the block may have an odd size.
 */
struct tfs_block *tfs_block_slice(struct tfs_block *block, uint64_t offset, uint64_t size);

const struct tfs_block *tfs_block_whole(const struct tfs_block *block); /* itself, if no slice */
struct tfs_block *tfs_block_ref(struct tfs_block *block);
void tfs_block_unref(struct tfs_block *block); /* takes NULL */

/* In place; false if there is no room. The block must be neither shared nor empty. */
bool tfs_block_resize(struct tfs_block *block, uint64_t size);

/* Grows into the free space on both sides. The caller then moves the bytes down. */
bool tfs_block_grow_down(struct tfs_block *block, uint64_t size);

/* For compaction, which grows one block from a hole by moving its neighbours out of the way. */
struct tfs_block *tfs_pool_alloc_hole(struct tfs_pool *pool, struct tfs_extent *hole);
void tfs_block_take_neighbours(struct tfs_block *block);
void tfs_blocks_swap(struct tfs_block *low, struct tfs_block *high); /* as tfs_extents_swap() */

static inline uint64_t tfs_pool_free_size(const struct tfs_pool *pool)
{
	return pool->capacity - pool->extents.used;
}

/*
 * Puts memory under the first `size` bytes. Returns true if it is there already; otherwise `done`
 * runs later, unless the backing is cancelled first.
 */
bool tfs_block_back(struct tfs_block *block, uint64_t size, struct tfs_backing *backing,
		    tfs_backing_fn *done);

static inline void tfs_backing_cancel(struct tfs_backing *backing)
{
	tfs_list_remove(&backing->link);
}

static inline struct tfs_block *tfs_block_of(struct tfs_extent *extent) /* that is no hole */
{
	return tfs_container_of(extent, struct tfs_block, extent);
}

static inline bool tfs_block_is_movable(const struct tfs_block *block)
{
	return block->refs == (uint32_t)block->idle_refs + block->parked_refs;
}

/* Counts the caller as busy with that block, or with none. `*in` remembers where it is counted. */
static inline void tfs_block_set_busy(struct tfs_pool **in, const struct tfs_block *block)
{
	if (*in)
		(*in)->busy_count--;
	*in = block && !block->is_external ? block->pool : NULL;
	if (*in)
		(*in)->busy_count++;
}

static inline bool tfs_block_is_on_disk(const struct tfs_block *block)
{
	return block->pool->free_block;
}

/* Whether the loop could read and write its bytes. */
static inline bool tfs_block_is_addressable(const struct tfs_block *block)
{
	return block->pool->gpu == TFS_HOST && !block->is_external && !block->is_moving &&
	       !tfs_block_is_on_disk(block);
}

static inline char *tfs_block_data(const struct tfs_block *block)
{
	return block->size ? block->pool->base + block->extent.offset : NULL;
}

static inline struct tfs_address tfs_block_address(const struct tfs_block *block)
{
	return (struct tfs_address){ tfs_block_data(block), block->pool->gpu };
}

/* The slots [first, end) that some bytes of the pool lie in. */
struct tfs_segment_range {
	struct tfs_segment *first, *end;
};

/* Declares `segment`, for each that lies in those slots, wholly or in part. */
// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name
#define tfs_for_each_segment(segment, range)                                                 \
	for (struct tfs_segment *segment = (range).first < (range).end ? (range).first->head \
								       : (range).end;        \
	     (segment) < (range).end; (segment) += (segment)->length)
// NOLINTEND(bugprone-macro-parentheses)

static inline struct tfs_segment_range tfs_pool_segments(const struct tfs_pool *pool,
							 uint64_t offset, uint64_t size)
{
	struct tfs_segment *first = pool->segments + offset / pool->slot_size;
	struct tfs_segment *last = pool->segments + (offset + size - !!size) / pool->slot_size;

	return (struct tfs_segment_range){ first, size ? last + 1 : first };
}

static inline struct tfs_segment_range tfs_block_segments(const struct tfs_block *block)
{
	return tfs_pool_segments(block->pool, block->extent.offset, block->size);
}

static inline size_t tfs_segment_index(const struct tfs_segment *segment)
{
	return (size_t)(segment - segment->pool->segments);
}

static inline uint64_t tfs_segment_offset(const struct tfs_segment *segment)
{
	return tfs_segment_index(segment) * segment->pool->slot_size;
}

static inline uint64_t tfs_segment_size(const struct tfs_segment *segment)
{
	return segment->length * segment->pool->slot_size;
}

static inline struct tfs_segment *tfs_segment_at(const struct tfs_pool *pool, uint64_t offset)
{
	return pool->segments[offset / pool->slot_size].head;
}

/* Keeps a mapped segment from going back, or with -1 lets it again. */
void tfs_segment_hold(struct tfs_segment *segment, int change);

static inline struct tfs_address tfs_segment_address(const struct tfs_segment *segment)
{
	return (struct tfs_address){ segment->pool->base + tfs_segment_offset(segment),
				     segment->pool->gpu };
}

#endif

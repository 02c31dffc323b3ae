#include "gpu/copier.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/parallel.h"
#include "gpu/boxes.h"

#define BOUNCE_SIZE (4 * TFS_MIB)

/* About as many bytes as could cross to the host in the time that queueing one copy takes. */
#define CALL_COST (32 * TFS_KIB)

/* The same for each row of a box. Both are estimates. */
#define ROW_COST 64

/* A smaller tensor is moved at once, since keeping its layout would cost about as much. */
#define DEFERRED_MIN (16 * TFS_KIB)

struct tfs_host_copy {
	char *to, *from;
	uint64_t end;		   /* with all of them laid end to end */
	struct tfs_layout *layout; /* owned, or NULL if both ends are dense */
	bool gathers;
};

static uint64_t bit_of(int gpu)
{
	return UINT64_C(1) << gpu;
}

/* Before anything is queued, because a copy behind a stuck kernel could not be taken back. */
int tfs_copier_wait(struct tfs_copier *copier, int gpu, struct tfs_why *why)
{
	if (gpu == TFS_HOST || copier->waited & bit_of(gpu))
		return 0;

	int err = tfs_gpu_wait(gpu, copier->stream, copier->deadline_ms, why);

	copier->waited |= err ? 0 : bit_of(gpu);
	return err;
}

static int copy_now(struct tfs_address to, struct tfs_address from, size_t size, void *stream,
		    struct tfs_why *why)
{
	int err = tfs_gpu_queue_copy(to, from, size, stream, why);

	return err ? err : tfs_gpu_drain(to.gpu == TFS_HOST ? from.gpu : to.gpu, stream, why);
}

/* This process's windows are not open to peer GPUs, and the stream belongs to only one of the two.
 */
static int bounce(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		  size_t size, int stream_gpu, struct tfs_why *why)
{
	struct tfs_address host = { malloc(tfs_min(size, BOUNCE_SIZE)), TFS_HOST };
	int err = host.data ? 0 : tfs_fail(why, -ENOMEM, "out of memory");

	for (size_t done = 0; done < size && !err; done += BOUNCE_SIZE) {
		size_t piece = tfs_min(size - done, BOUNCE_SIZE);

		err = copy_now(host, (struct tfs_address){ (char *)from.data + done, from.gpu },
			       piece, from.gpu == stream_gpu ? copier->stream : NULL, why);
		if (!err)
			err = copy_now((struct tfs_address){ (char *)to.data + done, to.gpu }, host,
				       piece, to.gpu == stream_gpu ? copier->stream : NULL, why);
	}
	free(host.data);
	return err;
}

static bool make_room(struct tfs_copier *copier)
{
	size_t capacity = 2 * copier->host_capacity + 16;
	struct tfs_host_copy *copies =
		reallocarray(copier->host_copies, capacity, sizeof(*copier->host_copies));

	if (copies) {
		copier->host_copies = copies;
		copier->host_capacity = capacity;
	}
	return copies;
}

static void copy_on_host(struct tfs_copier *copier, void *to, void *from, size_t size)
{
	if (copier->host_count < copier->host_capacity || make_room(copier))
		copier->host_copies[copier->host_count++] =
			(struct tfs_host_copy){ to, from, copier->host_size += size };
	else
		memcpy(to, from, size);
}

static void move_on_host(struct tfs_copier *copier, void *to, void *from,
			 const struct tfs_layout *layout, bool gathers)
{
	uint64_t size = tfs_layout_size(layout);
	bool waits = size >= DEFERRED_MIN &&
		     (copier->host_count < copier->host_capacity || make_room(copier));
	struct tfs_layout *kept = waits ? malloc(sizeof(*kept)) : NULL;

	if (kept) {
		*kept = *layout;
		copier->host_copies[copier->host_count++] =
			(struct tfs_host_copy){ to, from, copier->host_size += size, kept,
						gathers };
	} else if (gathers) {
		tfs_layout_gather(layout, from, to);
	} else {
		tfs_layout_scatter(layout, to, from);
	}
}

static const struct tfs_host_copy *find_copy_at(const struct tfs_copier *copier, uint64_t offset)
{
	size_t low = 0, high = copier->host_count - 1;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (copier->host_copies[middle].end > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return &copier->host_copies[low];
}

static struct tfs_layout_move move_of(const struct tfs_host_copy *copy, bool streams)
{
	return (struct tfs_layout_move){ copy->layout, copy->gathers ? copy->from : copy->to,
					 copy->gathers ? copy->to : copy->from, copy->gathers,
					 streams };
}

static void copy_share(void *context, uint64_t start, uint64_t end)
{
	const struct tfs_copier *copier = context;
	bool streams = copier->host_size >= TFS_STREAMED_MIN;

	for (const struct tfs_host_copy *copy = find_copy_at(copier, start); start < end; copy++) {
		uint64_t skipped = start - (copy == copier->host_copies ? 0 : copy[-1].end);
		uint64_t size = tfs_min(copy->end, end) - start;

		if (copy->layout)
			tfs_layout_move(move_of(copy, streams), skipped, skipped + size);
		else if (streams)
			tfs_stream_copy(copy->to + skipped, copy->from + skipped, size);
		else
			memcpy(copy->to + skipped, copy->from + skipped, size);
		start += size;
	}
}

static void finish_on_host(struct tfs_copier *copier)
{
	tfs_parallel_run(copier->host_size, 1, copy_share, copier);
	for (size_t i = 0; i < copier->host_count; i++)
		free(copier->host_copies[i].layout);
	free(copier->host_copies);
	copier->host_copies = NULL;
	copier->host_size = copier->host_count = copier->host_capacity = 0;
}

/* `gpu` is the one that the stream belongs to. */
static int copy_on(struct tfs_copier *copier, int gpu, struct tfs_address to,
		   struct tfs_address from, size_t size, struct tfs_why *why)
{
	int err = size ? tfs_copier_wait(copier, gpu, why) : 0;

	if (err || !size)
		return err;
	if (gpu == TFS_HOST) {
		copy_on_host(copier, to.data, from.data, size);
		return 0;
	}
	if (to.gpu != TFS_HOST && from.gpu != TFS_HOST && to.gpu != from.gpu)
		return bounce(copier, to, from, size, gpu, why);
	copier->queued |= bit_of(gpu);
	return tfs_gpu_queue_copy(to, from, size, copier->stream, why);
}

int tfs_copier_copy(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		    size_t size, struct tfs_why *why)
{
	return copy_on(copier, from.gpu == TFS_HOST ? to.gpu : from.gpu, to, from, size, why);
}

static struct tfs_address beyond(struct tfs_address address, int64_t offset)
{
	return (struct tfs_address){ (char *)address.data + offset, address.gpu };
}

/* The driver copies boxes between the host and a GPU, or within one. */
static bool takes_boxes(struct tfs_address a, struct tfs_address b)
{
	return (a.gpu == TFS_HOST) != (b.gpu == TFS_HOST) || (a.gpu != TFS_HOST && a.gpu == b.gpu);
}

static int copy_box(struct tfs_copier *copier, int gpu, struct tfs_address spread,
		    struct tfs_address dense, const struct tfs_box *box, bool gathers,
		    struct tfs_why *why)
{
	struct tfs_pitched in_spread = { beyond(spread, box->spread.offset), box->spread.pitch,
					 box->spread.height };
	struct tfs_pitched in_dense = { beyond(dense, box->dense.offset), box->dense.pitch,
					box->dense.height };
	struct tfs_pitched to = gathers ? in_dense : in_spread,
			   from = gathers ? in_spread : in_dense;

	if (box->extent.height * box->extent.depth == 1)
		return copy_on(copier, gpu, to.start, from.start, box->extent.width, why);

	int err = tfs_copier_wait(copier, gpu, why);

	if (err)
		return err;
	copier->queued |= bit_of(gpu);
	return tfs_gpu_queue_box(to, from, box->extent, copier->stream, why);
}

static int copy_runs(struct tfs_copier *copier, struct tfs_address spread, struct tfs_address dense,
		     const struct tfs_layout *layout, bool gathers, struct tfs_why *why)
{
	int gpu = spread.gpu == TFS_HOST ? dense.gpu : spread.gpu, err = 0;
	struct tfs_boxes boxes;
	struct tfs_box box;

	if (!layout->rank) {
		spread = beyond(spread, layout->offset);
		return copy_on(copier, gpu, gathers ? dense : spread, gathers ? spread : dense,
			       layout->run, why);
	}
	tfs_boxes_init(&boxes, layout, takes_boxes(spread, dense));
	while (!err && tfs_boxes_next(&boxes, &box))
		err = copy_box(copier, gpu, spread, dense, &box, gathers, why);
	return err;
}

static int copy_and_wait(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
			 size_t size, struct tfs_why *why)
{
	int err = tfs_copier_copy(copier, to, from, size, why);
	int late = tfs_copier_finish(copier, err ? NULL : why);

	return err ? err : late;
}

/* Between the host and the dense side, whose GPU may be another than the stream's. */
static int copy_dense(struct tfs_copier *copier, int spread_gpu, struct tfs_address to,
		      struct tfs_address from, size_t size, struct tfs_why *why)
{
	int gpu = from.gpu == TFS_HOST ? to.gpu : from.gpu;

	return gpu == TFS_HOST || spread_gpu == TFS_HOST || gpu == spread_gpu
		       ? copy_and_wait(copier, to, from, size, why)
		       : copy_now(to, from, size, NULL, why);
}

/* For many short runs: all that they span comes to the host, and is gathered there. */
static int gather_on_host(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
			  const struct tfs_layout *layout, struct tfs_why *why)
{
	uint64_t size = tfs_layout_size(layout);
	int64_t start, end;

	tfs_layout_span(layout, &start, &end);

	size_t span = from.gpu == TFS_HOST ? 0 : (size_t)(end - start);
	struct tfs_address host = { malloc(size + span), TFS_HOST };
	struct tfs_layout moved = *layout;

	if (!host.data)
		return copy_runs(copier, from, to, layout, true, why);

	struct tfs_address spread = span ? beyond(host, (int64_t)size) : from;
	int err = copy_and_wait(copier, spread, beyond(from, start), span, why);

	moved.offset -= span ? start : 0;
	if (!err) {
		tfs_layout_gather(&moved, spread.data, host.data);
		err = copy_dense(copier, from.gpu, to, host, size, why);
	}
	free(host.data);
	return err;
}

/* Whether the driver would take longer over the runs than over all that they span. */
static bool has_short_runs(const struct tfs_layout *layout, bool may_join)
{
	struct tfs_boxes boxes;
	int64_t start, end;

	if (!layout->rank || !tfs_layout_span(layout, &start, &end))
		return false;
	tfs_boxes_init(&boxes, layout, may_join);

	uint64_t span = (uint64_t)(end - start), runs = tfs_layout_size(layout) / layout->run;

	/* The way through the host takes a call too. */
	return boxes.count - 1 > span / CALL_COST || runs > span / ROW_COST;
}

int tfs_copier_gather(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		      const struct tfs_layout *layout, struct tfs_why *why)
{
	if (to.gpu == TFS_HOST && from.gpu == TFS_HOST && layout->rank) {
		move_on_host(copier, to.data, from.data, layout, true);
		return 0;
	}
	return has_short_runs(layout, takes_boxes(to, from))
		       ? gather_on_host(copier, to, from, layout, why)
		       : copy_runs(copier, from, to, layout, true, why);
}

/* For many short runs that lie on the host, or that leave no gap: they are scattered on the host.
 */
static int scatter_on_host(struct tfs_copier *copier, struct tfs_address to,
			   struct tfs_address from, const struct tfs_layout *layout,
			   struct tfs_why *why)
{
	uint64_t size = tfs_layout_size(layout);
	int64_t start, end;

	tfs_layout_span(layout, &start, &end);

	size_t span = to.gpu == TFS_HOST ? 0 : size;
	struct tfs_address host = { malloc(size + span), TFS_HOST };
	struct tfs_layout moved = *layout;

	if (!host.data)
		return copy_runs(copier, to, from, layout, false, why);

	struct tfs_address spread = span ? beyond(host, (int64_t)size) : to;
	int err = copy_dense(copier, to.gpu, host, from, size, why);

	moved.offset -= span ? start : 0;
	if (!err) {
		tfs_layout_scatter(&moved, spread.data, host.data);
		err = copy_and_wait(copier, beyond(to, start), spread, span, why);
	}
	free(host.data);
	return err;
}

/* A GPU's gaps rule out the host: writing back all that the runs span would undo others' writes. */
int tfs_copier_scatter(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		       const struct tfs_layout *layout, struct tfs_why *why)
{
	if (to.gpu == TFS_HOST && from.gpu == TFS_HOST && layout->rank) {
		move_on_host(copier, to.data, from.data, layout, false);
		return 0;
	}
	if (has_short_runs(layout, takes_boxes(to, from)) &&
	    (to.gpu == TFS_HOST || tfs_layout_is_gapless(layout)))
		return scatter_on_host(copier, to, from, layout, why);
	return copy_runs(copier, to, from, layout, false, why);
}

int tfs_copier_copy_range(struct tfs_copier *copier, struct tfs_address spread,
			  const struct tfs_layout *layout, uint64_t offset, uint64_t size,
			  struct tfs_address dense, bool gathers, struct tfs_why *why)
{
	struct tfs_layout piece;
	int err = 0;

	for (uint64_t done = 0; done < size && !err;) {
		struct tfs_address at = beyond(dense, (int64_t)done);

		done += tfs_layout_piece(layout, offset + done, size - done, &piece);
		err = gathers ? tfs_copier_gather(copier, at, spread, &piece, why)
			      : tfs_copier_scatter(copier, spread, at, &piece, why);
	}
	return err;
}

int tfs_copier_finish(struct tfs_copier *copier, struct tfs_why *why)
{
	int first = 0;

	finish_on_host(copier);
	for (; copier->queued; copier->queued &= copier->queued - 1) {
		int err = tfs_gpu_drain(__builtin_ctzll(copier->queued), copier->stream,
					first ? NULL : why);

		first = first ? first : err;
	}
	return first;
}

#include "gpu/copier.h"

#include <errno.h>
#include <stdlib.h>

#include "gpu/boxes.h"

/* About as many bytes as could cross to the host in the time that one copy takes to start. */
#define COPY_COST (32 * TFS_KIB)

/* The same for each row of a box. Both are estimates. */
#define ROW_COST 64

/* Bounds the memory that describes a batch, to about 14 MiB. */
#define BATCH_MAX 65536

static struct tfs_address beyond(struct tfs_address address, int64_t offset)
{
	return (struct tfs_address){ (char *)address.data + offset, address.gpu };
}

static int queue_batch(struct tfs_copier *copier, struct tfs_why *why)
{
	size_t count = copier->count;

	copier->count = 0;
	return count ? tfs_gpu_queue_copies(copier->gpu, copier->stream, copier->copies, count,
					    copier->is_background, why)
		     : 0;
}

static int finish_on_gpu(struct tfs_copier *copier, struct tfs_why *why)
{
	if (!copier->stream)
		return 0;

	int err = queue_batch(copier, why);
	int late = tfs_gpu_drain(copier->gpu, copier->stream, err ? NULL : why);

	tfs_gpu_return_stream(copier->gpu, copier->stream);
	copier->stream = NULL;
	return err ? err : late;
}

/* A failure here may be that of any earlier copy, so it is kept for tfs_copier_finish() too. */
static int remember(struct tfs_copier *copier, int err)
{
	copier->err = copier->err ? copier->err : err;
	return err;
}

static int make_room(struct tfs_copier *copier, struct tfs_why *why)
{
	size_t capacity = tfs_min(2 * copier->capacity + 16, BATCH_MAX);

	if (copier->count == BATCH_MAX)
		return remember(copier, queue_batch(copier, why));

	struct tfs_gpu_copy *grown = reallocarray(copier->copies, capacity, sizeof(*grown));

	if (!grown)
		return tfs_fail(why, -ENOMEM, "out of memory");
	copier->copies = grown;
	copier->capacity = capacity;
	return 0;
}

int tfs_copier_stream(struct tfs_copier *copier, int gpu, void **stream, struct tfs_why *why)
{
	int err = gpu == copier->gpu ? 0 : remember(copier, finish_on_gpu(copier, why));

	copier->gpu = gpu;
	if (!err && !copier->stream)
		err = tfs_gpu_borrow_stream(gpu, &copier->stream, why);
	*stream = copier->stream;
	return err;
}

/* `gpu` makes the copy. */
static int add(struct tfs_copier *copier, int gpu, struct tfs_gpu_copy copy, struct tfs_why *why)
{
	void *stream;
	int err = tfs_copier_stream(copier, gpu, &stream, why);

	if (!err && copier->count == copier->capacity)
		err = make_room(copier, why);
	if (!err)
		copier->copies[copier->count++] = copy;
	return err;
}

static int copy_run(struct tfs_copier *copier, int gpu, struct tfs_address to,
		    struct tfs_address from, uint64_t size, struct tfs_why *why)
{
	int err = 0;

	if (gpu == TFS_HOST && size)
		tfs_host_copies_add(&copier->host, to.data, from.data, size);
	for (uint64_t done = 0, width; gpu != TFS_HOST && done < size && !err; done += width) {
		struct tfs_address target = beyond(to, (int64_t)done);
		struct tfs_address source = beyond(from, (int64_t)done);

		width = size - done;
		if (to.gpu == TFS_HOST || from.gpu == TFS_HOST)
			width = tfs_pinning_locate(copier->pinning, gpu,
						   to.gpu == TFS_HOST ? &target.data : &source.data,
						   width);
		err = add(copier, gpu,
			  (struct tfs_gpu_copy){ { target }, { source }, { width, 1, 1 } }, why);
	}
	return err;
}

int tfs_copier_copy(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		    size_t size, struct tfs_why *why)
{
	return copy_run(copier, from.gpu == TFS_HOST ? to.gpu : from.gpu, to, from, size, why);
}

/* What tfs_copier_move() is given. */
struct move {
	struct tfs_address spread, dense;
	const struct tfs_layout *layout;
	bool gathers;
};

static int gpu_of(const struct move *move)
{
	return move->spread.gpu == TFS_HOST ? move->dense.gpu : move->spread.gpu;
}

static int copy_boxes(struct tfs_copier *copier, const struct move *move, struct tfs_why *why)
{
	struct tfs_boxes boxes;
	struct tfs_box box;
	int err = 0;

	tfs_boxes_init(&boxes, move->layout);
	while (!err && tfs_boxes_next(&boxes, &box)) {
		struct tfs_pitched spread = { beyond(move->spread, box.spread.offset),
					      box.spread.pitch, box.spread.height };
		struct tfs_pitched dense = { beyond(move->dense, box.dense.offset), box.dense.pitch,
					     box.dense.height };

		err = add(copier, gpu_of(move),
			  move->gathers ? (struct tfs_gpu_copy){ dense, spread, box.extent }
					: (struct tfs_gpu_copy){ spread, dense, box.extent },
			  why);
	}
	return err;
}

/* Whether the runs would take longer to cross between host and GPU than all that they span. */
static bool has_short_runs(const struct tfs_layout *layout)
{
	struct tfs_boxes boxes;
	int64_t start, end;

	if (!tfs_layout_span(layout, &start, &end))
		return false;
	tfs_boxes_init(&boxes, layout);

	uint64_t span = (uint64_t)(end - start), runs = tfs_layout_size(layout) / layout->run;

	return boxes.count - 1 > span / COPY_COST || runs > span / ROW_COST;
}

/*
 * Of a GPU's memory, all that the runs span would have to cross. What lies between the tensors of
 * a stack may not be readable, and writing back any gap would undo the writes of others.
 */
static bool is_quicker_on_host(const struct move *move)
{
	bool can_take_span = !tfs_layout_has_stack(move->layout) &&
			     (move->gathers || tfs_layout_is_gapless(move->layout));

	if (move->spread.gpu != TFS_HOST && (move->dense.gpu != TFS_HOST || !can_take_span))
		return false;
	return has_short_runs(move->layout);
}

int tfs_copy_now(struct tfs_address to, struct tfs_address from, size_t size, struct tfs_why *why)
{
	struct tfs_copier copier = { 0 };

	return tfs_copier_finish(&copier, tfs_copier_copy(&copier, to, from, size, why), why);
}

/* The GPU's end crosses in one piece, to or from a buffer that takes its place on the host. */
static int rearrange_on_host(struct tfs_copier *copier, const struct move *move,
			     struct tfs_why *why)
{
	bool is_spread_on_gpu = move->spread.gpu != TFS_HOST;
	struct tfs_layout layout = *move->layout;
	int64_t start, end;

	tfs_layout_span(&layout, &start, &end);

	size_t size = is_spread_on_gpu ? (size_t)(end - start) : tfs_layout_size(&layout);
	struct tfs_address buffer = { malloc(size), TFS_HOST };
	struct tfs_address on_gpu = is_spread_on_gpu ? beyond(move->spread, start) : move->dense;
	void *spread = is_spread_on_gpu ? buffer.data : move->spread.data;
	void *dense = is_spread_on_gpu ? move->dense.data : buffer.data;
	bool leaves_gpu = move->gathers == is_spread_on_gpu;

	if (!buffer.data)
		return copy_boxes(copier, move, why);
	layout.offset -= is_spread_on_gpu ? start : 0;

	int err = leaves_gpu ? tfs_copy_now(buffer, on_gpu, size, why) : 0;

	if (!err && move->gathers)
		tfs_layout_gather(&layout, spread, dense);
	else if (!err)
		tfs_layout_scatter(&layout, spread, dense);
	if (!leaves_gpu)
		err = tfs_copy_now(on_gpu, buffer, size, why);
	free(buffer.data);
	return err;
}

static int move_piece(struct tfs_copier *copier, const struct move *move, struct tfs_why *why)
{
	const struct tfs_layout *layout = move->layout;
	struct tfs_address spread = beyond(move->spread, layout->rank ? 0 : layout->offset);
	struct tfs_address to = move->gathers ? move->dense : spread;
	struct tfs_address from = move->gathers ? spread : move->dense;

	if (!layout->rank)
		return copy_run(copier, gpu_of(move), to, from, layout->run, why);
	if (gpu_of(move) != TFS_HOST)
		return is_quicker_on_host(move) ? rearrange_on_host(copier, move, why)
						: copy_boxes(copier, move, why);
	tfs_host_copies_add_layout(&copier->host, to.data, from.data, layout, move->gathers);
	return 0;
}

int tfs_copier_copy_range(struct tfs_copier *copier, struct tfs_address spread,
			  const struct tfs_layout *layout, uint64_t offset, uint64_t size,
			  struct tfs_address dense, bool gathers, struct tfs_why *why)
{
	bool may_pin = spread.gpu != TFS_HOST && dense.gpu == TFS_HOST;
	struct tfs_layout piece;
	int err = 0;

	for (uint64_t done = 0; done < size && !err;) {
		struct move move = { spread, beyond(dense, (int64_t)done), &piece, gathers };
		uint64_t most = may_pin ? tfs_pinning_locate(copier->pinning, spread.gpu,
							     &move.dense.data, size - done)
					: size - done;

		done += tfs_layout_piece(layout, offset + done, most, &piece);
		err = move_piece(copier, &move, why);
	}
	return err;
}

int tfs_copier_move(struct tfs_copier *copier, struct tfs_address spread,
		    const struct tfs_layout *layout, struct tfs_address dense, bool gathers,
		    struct tfs_why *why)
{
	struct move move = { spread, dense, layout, gathers };

	/* Boxes must end where the segments of the host's pool do. */
	if (spread.gpu != TFS_HOST && dense.gpu == TFS_HOST && layout->rank &&
	    !is_quicker_on_host(&move))
		return tfs_copier_copy_range(copier, spread, layout, 0, tfs_layout_size(layout),
					     dense, gathers, why);
	return move_piece(copier, &move, why);
}

int tfs_copier_finish(struct tfs_copier *copier, int err, struct tfs_why *why)
{
	tfs_host_copies_run(&copier->host);
	if (!err && copier->err)
		err = tfs_fail(why, copier->err, "a copy on the GPU failed");

	int late = finish_on_gpu(copier, err ? NULL : why);

	free(copier->copies);
	copier->copies = NULL;
	copier->capacity = 0;
	copier->err = 0;
	return err ? err : late;
}

#include "tensor/layout.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "common/parallel.h"
#include "tensor/desc.h"

#define STREAMED_RUN_MIN TFS_KIB

void tfs_layout_init(struct tfs_layout *layout, const struct tensorfs_desc *desc,
		     const int64_t *strides)
{
	uint64_t dense = tfs_dtype_size(desc->dtype);

	layout->offset = 0;
	layout->run = dense;
	layout->rank = desc->rank;
	for (size_t i = desc->rank; i--;) {
		layout->axes[i] =
			(struct tfs_axis){ desc->shape[i], strides ? strides[i] : (int64_t)dense };
		dense *= tfs_max(desc->shape[i], 1);
	}
}

static int64_t clamp_bound(int64_t bound, int64_t length, bool goes_back)
{
	if (bound < 0)
		return bound < -length ? -goes_back : bound + length;
	return bound < length ? bound : length - goes_back;
}

static void slice(struct tfs_layout *layout, struct tfs_axis axis,
		  const struct tensorfs_range *range)
{
	bool goes_back = range->step < 0;
	uint64_t step = goes_back ? 0 - (uint64_t)range->step : (uint64_t)range->step;
	int64_t start = clamp_bound(range->start, (int64_t)axis.count, goes_back);
	int64_t stop = clamp_bound(range->stop, (int64_t)axis.count, goes_back);
	int64_t distance = goes_back ? start - stop : stop - start;
	uint64_t count = distance > 0 ? (uint64_t)(distance - 1) / step + 1 : 0;

	layout->offset += count ? start * axis.stride : 0;
	layout->axes[layout->rank++] =
		(struct tfs_axis){ count, count > 1 ? axis.stride * range->step : axis.stride };
}

static int pick(struct tfs_layout *layout, struct tfs_axis axis, int64_t position,
		struct tfs_why *why)
{
	int64_t length = (int64_t)axis.count;

	if (position < -length || position >= length)
		return tfs_fail(why, -EINVAL,
				"index %" PRId64 " is outside a dimension of size %" PRId64,
				position, length);
	layout->offset += (position < 0 ? position + length : position) * axis.stride;
	return 0;
}

/* Gives how many dimensions the ranges leave to an ellipsis, written or not. */
static int check_ranges(const struct tensorfs_desc *whole, const struct tensorfs_range *ranges,
			size_t count, size_t *rest, struct tfs_why *why)
{
	size_t kinds[TENSORFS_NEW_AXIS + 1] = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (ranges[i].kind > TENSORFS_NEW_AXIS || ranges[i].reserved)
			return tfs_fail(why, -EINVAL, "the index has a range of an unknown kind");
		if (ranges[i].kind == TENSORFS_SLICE && !ranges[i].step)
			return tfs_fail(why, -EINVAL, "the index has a slice whose step is 0");
		kinds[ranges[i].kind]++;
	}
	if (kinds[TENSORFS_ELLIPSIS] > 1)
		return tfs_fail(why, -EINVAL, "the index has more than one ellipsis");
	if (kinds[TENSORFS_SLICE] + kinds[TENSORFS_POSITION] > whole->rank)
		return tfs_fail(why, -EINVAL, "the index has more dimensions than its shape, (%s)",
				tfs_shape_text(whole).text);
	if (whole->rank - kinds[TENSORFS_POSITION] + kinds[TENSORFS_NEW_AXIS] > TENSORFS_RANK_MAX)
		return tfs_fail(why, -E2BIG, "the index gives it more than %d dimensions",
				TENSORFS_RANK_MAX);
	*rest = whole->rank - kinds[TENSORFS_SLICE] - kinds[TENSORFS_POSITION];
	return 0;
}

int tfs_layout_select(const struct tensorfs_desc *whole, const struct tensorfs_range *ranges,
		      size_t count, struct tensorfs_desc *part, struct tfs_layout *layout,
		      struct tfs_why *why)
{
	struct tfs_layout all;
	size_t rest, next = 0;
	int err = check_ranges(whole, ranges, count, &rest, why);

	if (err)
		return err;
	tfs_layout_init(&all, whole, NULL);
	*layout = (struct tfs_layout){ .run = all.run };
	for (size_t i = 0; i <= count && !err; i++) {
		if (i == count || ranges[i].kind == TENSORFS_ELLIPSIS)
			for (; rest; rest--)
				layout->axes[layout->rank++] = all.axes[next++];
		else if (ranges[i].kind == TENSORFS_SLICE)
			slice(layout, all.axes[next++], &ranges[i]);
		else if (ranges[i].kind == TENSORFS_POSITION)
			err = pick(layout, all.axes[next++], ranges[i].start, why);
		else
			layout->axes[layout->rank++] = (struct tfs_axis){ 1 };
	}
	*part = (struct tensorfs_desc){ tfs_layout_size(layout), whole->dtype,
					(uint16_t)layout->rank, whole->flags };
	for (size_t i = 0; i < layout->rank; i++)
		part->shape[i] = layout->axes[i].count;
	tfs_layout_simplify(layout);
	return err;
}

static bool continues(struct tfs_axis outer, struct tfs_axis inner)
{
	int64_t extent;

	return !outer.picks && !inner.picks &&
	       !__builtin_mul_overflow(inner.stride, inner.count, &extent) &&
	       outer.stride == extent;
}

void tfs_layout_simplify(struct tfs_layout *layout)
{
	struct tfs_axis *axes = layout->axes;
	size_t kept = 0;

	if (!tfs_layout_size(layout))
		layout->offset = (int64_t)(layout->run = layout->rank = 0);
	for (size_t i = 0; i < layout->rank; i++) {
		if (axes[i].count == 1 && !axes[i].picks)
			continue;
		if (kept && continues(axes[kept - 1], axes[i]))
			axes[kept - 1] = (struct tfs_axis){ axes[kept - 1].count * axes[i].count,
							    axes[i].stride };
		else
			axes[kept++] = axes[i];
	}
	if (kept && !axes[kept - 1].picks && axes[kept - 1].stride == (int64_t)layout->run)
		layout->run *= axes[--kept].count;
	layout->rank = kept;
}

bool tfs_layout_has_stack(const struct tfs_layout *layout)
{
	for (size_t i = 0; i < layout->rank; i++)
		if (tfs_axis_is_stack(&layout->axes[i]))
			return true;
	return false;
}

uint64_t tfs_layout_size(const struct tfs_layout *layout)
{
	uint64_t size = layout->run;

	for (size_t i = 0; i < layout->rank; i++)
		if (__builtin_mul_overflow(size, layout->axes[i].count, &size))
			return UINT64_MAX;
	return size;
}

static int64_t position_of(const struct tfs_axis *axis, uint64_t index)
{
	return axis->picks ? axis->picks[index] : (int64_t)index;
}

static bool widen(const struct tfs_axis *axis, int64_t *start, int64_t *end)
{
	int64_t first = position_of(axis, 0), last = position_of(axis, axis->count - 1);

	for (uint64_t i = 0; axis->picks && i < axis->count; i++) {
		first = axis->picks[i] < first ? axis->picks[i] : first;
		last = axis->picks[i] > last ? axis->picks[i] : last;
	}
	return !__builtin_mul_overflow(first, axis->stride, &first) &&
	       !__builtin_mul_overflow(last, axis->stride, &last) &&
	       !__builtin_add_overflow(*start, first < last ? first : last, start) &&
	       !__builtin_add_overflow(*end, first < last ? last : first, end);
}

bool tfs_layout_span(const struct tfs_layout *layout, int64_t *start, int64_t *end)
{
	uint64_t size = tfs_layout_size(layout);
	bool is_sound = size && size <= INT64_MAX &&
			!__builtin_add_overflow(layout->offset, layout->run, end);

	*start = layout->offset;
	for (size_t i = 0; i < layout->rank && is_sound; i++)
		is_sound = widen(&layout->axes[i], start, end);
	return is_sound;
}

static const struct tfs_axis *find_axis(const struct tfs_layout *layout, uint64_t stride)
{
	for (const struct tfs_axis *axis = layout->axes; axis < layout->axes + layout->rank; axis++)
		if (!axis->picks &&
		    ((uint64_t)axis->stride == stride || (uint64_t)axis->stride == 0 - stride))
			return axis;
	return NULL;
}

bool tfs_layout_is_gapless(const struct tfs_layout *layout)
{
	uint64_t filled = layout->run;

	for (size_t i = 0; i < layout->rank; i++) {
		const struct tfs_axis *next = find_axis(layout, filled);

		if (!next)
			return false;
		filled *= next->count;
	}
	return true;
}

int64_t tfs_layout_locate(const struct tfs_layout *layout, uint64_t number)
{
	int64_t offset = layout->offset;

	for (size_t i = layout->rank; i--;) {
		const struct tfs_axis *axis = &layout->axes[i];

		offset += position_of(axis, number % axis->count) * axis->stride;
		number /= axis->count;
	}
	return offset;
}

uint64_t tfs_layout_piece(const struct tfs_layout *layout, uint64_t offset, uint64_t size,
			  struct tfs_layout *piece)
{
	uint64_t number = offset / layout->run, runs = size / layout->run, inner = 1;

	if (!layout->rank || !runs || offset % layout->run) {
		piece->offset = tfs_layout_locate(layout, number) + (int64_t)(offset % layout->run);
		piece->run = tfs_min(size, layout->run - offset % layout->run);
		piece->rank = 0;
		return piece->run;
	}

	/* The outermost axis at which the range starts on a boundary and has a whole position. */
	size_t top = layout->rank - 1;

	while (top && number % (inner * layout->axes[top].count) == 0 &&
	       runs >= inner * layout->axes[top].count)
		inner *= layout->axes[top--].count;

	struct tfs_axis *axes = piece->axes;
	uint64_t first = number / inner % layout->axes[top].count;

	piece->run = layout->run;
	piece->rank = layout->rank - top;
	memcpy(axes, layout->axes + top, piece->rank * sizeof(*axes));
	axes[0].count = tfs_min(axes[0].count - first, runs / inner);
	axes[0].picks = axes[0].picks ? axes[0].picks + first : NULL;
	piece->offset = 0;
	piece->offset = tfs_layout_locate(layout, number) - tfs_layout_locate(piece, 0);
	tfs_layout_simplify(piece);
	return tfs_layout_size(piece);
}

/* Inlined once for each small size, where a call of memcpy() would cost more than the bytes. */
static inline __attribute__((always_inline)) void move_runs(const struct tfs_layout_move *move,
							    const struct tfs_axis *row,
							    uint64_t number, uint64_t count,
							    size_t run)
{
	uint64_t first = number % row->count;
	char *dense = move->dense + number * run;
	int64_t start =
		tfs_layout_locate(move->layout, number) - position_of(row, first) * row->stride;

	for (uint64_t i = first; i < first + count; i++, dense += run) {
		char *at = move->spread + (start + position_of(row, i) * row->stride);

		if (run >= STREAMED_RUN_MIN && move->streams)
			tfs_stream_copy(move->gathers ? dense : at, move->gathers ? at : dense,
					run);
		else
			memcpy(move->gathers ? dense : at, move->gathers ? at : dense, run);
	}
}

void tfs_layout_move(struct tfs_layout_move move, uint64_t start, uint64_t end)
{
	const struct tfs_layout *layout = move.layout;
	struct tfs_axis row =
		layout->rank ? layout->axes[layout->rank - 1] : (struct tfs_axis){ 1 };
	uint64_t run = layout->run;

	for (uint64_t number = start / run, count; number < end / run; number += count) {
		count = tfs_min(row.count - number % row.count, end / run - number);
		if (run == 2)
			move_runs(&move, &row, number, count, 2);
		else if (run == 4)
			move_runs(&move, &row, number, count, 4);
		else
			move_runs(&move, &row, number, count, run);
	}
}

static void move_share(void *move, uint64_t start, uint64_t end)
{
	tfs_layout_move(*(struct tfs_layout_move *)move, start, end);
}

static void move_all(struct tfs_layout_move move)
{
	uint64_t size = tfs_layout_size(move.layout);

	move.streams = size >= TFS_STREAMED_MIN;
	if (size)
		tfs_parallel_run(size, move.layout->run, move_share, &move);
}

void tfs_layout_gather(const struct tfs_layout *layout, const void *spread, void *dense)
{
	move_all((struct tfs_layout_move){ layout, (char *)spread, dense, true });
}

void tfs_layout_scatter(const struct tfs_layout *layout, void *spread, const void *dense)
{
	move_all((struct tfs_layout_move){ layout, spread, (char *)dense, false });
}

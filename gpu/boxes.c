#include "gpu/boxes.h"

#define NO_AXIS SIZE_MAX

static int64_t offset_of(const struct tfs_axis *axis, uint64_t index)
{
	return (axis->picks ? axis->picks[index] : (int64_t)index) * axis->stride;
}

static bool is_pitch(int64_t distance, uint64_t run)
{
	return distance >= (int64_t)run && distance <= TFS_PITCH_MAX;
}

/* How many positions, from `first` on, can be the rows of one box, which lies in one allocation. */
static uint64_t count_rows(const struct tfs_axis *axis, uint64_t first, uint64_t run,
			   uint64_t *pitch)
{
	uint64_t end = first + 1;
	int64_t distance = end < axis->count ? offset_of(axis, end) - offset_of(axis, first) : 0;

	*pitch = run;
	if (!is_pitch(distance, run) || tfs_axis_is_stack(axis))
		return 1;
	*pitch = (uint64_t)distance;
	if (!axis->picks)
		return axis->count - first;
	while (end < axis->count && offset_of(axis, end) - offset_of(axis, end - 1) == distance)
		end++;
	return end - first;
}

static uint64_t count_boxes_along(const struct tfs_axis *axis, uint64_t run)
{
	uint64_t count = 0, pitch;

	if (!axis->picks)
		return is_pitch(axis->stride, run) ? 1 : axis->count;
	for (uint64_t row = 0; row < axis->count; count++)
		row += count_rows(axis, row, run, &pitch);
	return count;
}

/* The driver takes the distance between layers as a number of rows, which they must not exceed. */
static size_t choose_layers(const struct tfs_layout *layout, size_t rows)
{
	const struct tfs_axis *axes = layout->axes;
	int64_t pitch = axes[rows].stride;
	size_t best = NO_AXIS;

	for (size_t i = 0; i < rows && !axes[rows].picks && is_pitch(pitch, layout->run); i++)
		if (!axes[i].picks && axes[i].stride % pitch == 0 &&
		    axes[i].stride / pitch >= (int64_t)axes[rows].count &&
		    (best == NO_AXIS || axes[i].count > axes[best].count))
			best = i;
	return best;
}

static void make_dense(const struct tfs_layout *layout, struct tfs_layout *dense)
{
	uint64_t stride = layout->run;

	*dense = (struct tfs_layout){ .run = layout->run, .rank = layout->rank };
	for (size_t i = layout->rank; i--; stride *= layout->axes[i].count)
		dense->axes[i] = (struct tfs_axis){ layout->axes[i].count, (int64_t)stride };
}

static void take_axis(struct tfs_boxes *boxes, size_t index, struct tfs_axis *axis,
		      uint64_t *dense_stride)
{
	*axis = (struct tfs_axis){ 1 };
	*dense_stride = boxes->dense.run;
	if (index == NO_AXIS)
		return;
	*axis = boxes->spread.axes[index];
	*dense_stride = (uint64_t)boxes->dense.axes[index].stride;
	boxes->spread.axes[index] = boxes->dense.axes[index] = (struct tfs_axis){ 1 };
}

void tfs_boxes_init(struct tfs_boxes *boxes, const struct tfs_layout *layout)
{
	uint64_t runs = layout->run ? tfs_layout_size(layout) / layout->run : 0;
	size_t rows = NO_AXIS, layers = NO_AXIS;

	*boxes = (struct tfs_boxes){ .count = runs, .spread = *layout };
	make_dense(layout, &boxes->dense);
	for (size_t i = layout->rank; runs && i--;) {
		const struct tfs_axis *axis = &layout->axes[i];
		size_t outer = choose_layers(layout, i);
		uint64_t count = runs / axis->count * count_boxes_along(axis, layout->run) /
				 (outer == NO_AXIS ? 1 : layout->axes[outer].count);

		if (axis->count > 1 && count < boxes->count &&
		    is_pitch(boxes->dense.axes[i].stride, layout->run)) {
			boxes->count = count;
			rows = i;
			layers = outer;
		}
	}
	take_axis(boxes, rows, &boxes->rows, &boxes->dense_row_stride);
	take_axis(boxes, layers, &boxes->layers, &boxes->dense_layer_stride);
}

bool tfs_boxes_next(struct tfs_boxes *boxes, struct tfs_box *box)
{
	uint64_t run = boxes->spread.run, row = boxes->next_row;

	if (!boxes->count || !run)
		return false;

	uint64_t height = count_rows(&boxes->rows, row, run, &box->spread.pitch);
	bool has_layers = boxes->layers.count > 1;

	box->extent = (struct tfs_box_size){ run, height, boxes->layers.count };
	box->spread.offset =
		tfs_layout_locate(&boxes->spread, boxes->next) + offset_of(&boxes->rows, row);
	box->spread.height =
		has_layers ? (uint64_t)boxes->layers.stride / box->spread.pitch : height;
	box->dense.pitch = boxes->dense_row_stride;
	box->dense.offset =
		tfs_layout_locate(&boxes->dense, boxes->next) + (int64_t)(row * box->dense.pitch);
	box->dense.height = has_layers ? boxes->dense_layer_stride / box->dense.pitch : height;
	boxes->next_row = (row + height) % boxes->rows.count;
	boxes->next += !boxes->next_row;
	boxes->count--;
	return true;
}

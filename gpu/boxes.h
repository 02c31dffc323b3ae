/*
 * Joins the runs of a layout into boxes, each of which a GPU copies in one call. A box is layers
 * at equal distances, of rows at equal distances, and each row is a run. No I/O; any thread.
 */
#ifndef TFS_GPU_BOXES_H
#define TFS_GPU_BOXES_H

#include "gpu/stream.h"
#include "tensor/layout.h"

struct tfs_box {
	struct tfs_box_size extent;

	/* Where it lies in the layout, and in the dense tensor. As in struct tfs_pitched. */
	struct {
		int64_t offset;
		uint64_t pitch, height;
	} spread, dense;
};

struct tfs_boxes {
	uint64_t count; /* that are left */

	/* The axes that a box spans, and their strides in the dense tensor. */
	struct tfs_axis rows, layers;
	uint64_t dense_row_stride, dense_layer_stride;

	/* All the other axes, on either side. */
	struct tfs_layout spread, dense;
	uint64_t next, next_row;
};

/* Chooses the axes that give the fewest boxes. */
void tfs_boxes_init(struct tfs_boxes *boxes, const struct tfs_layout *layout);
bool tfs_boxes_next(struct tfs_boxes *boxes, struct tfs_box *box);

#endif

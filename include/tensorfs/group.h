/*
 * Collectives. A group is some processes that name the same step, each with its own rank. All of
 * them make the same calls in the same order, on dense tensors of one dtype and shape, and one
 * thread at a time uses a group. Tensors on a GPU go through NCCL, on options->stream.
 *
 * A call that fails names the ranks at fault: -ETIMEDOUT if they did not come, and -ECONNRESET if
 * they died, left or failed. Its output is then undefined, and the group can only be closed.
 */
#ifndef TENSORFS_GROUP_H
#define TENSORFS_GROUP_H

#include <tensorfs/tensorfs.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define TENSORFS_GROUP_MAX 65536 /* ranks */

struct tensorfs_group;

enum tensorfs_reduction {
	TENSORFS_SUM = 0,
	TENSORFS_MIN = 1,
	TENSORFS_MAX = 2,
};

/* It does not wait: the ranks meet in their first collective. */
int tensorfs_group_open(struct tensorfs *fs, const char *step, uint32_t rank, uint32_t size,
			struct tensorfs_group **group);
void tensorfs_group_close(struct tensorfs_group *group); /* takes NULL */

int tensorfs_barrier(struct tensorfs_group *group, const struct tensorfs_options *options);
int tensorfs_broadcast(struct tensorfs_group *group, uint32_t root, struct tensorfs_tensor *tensor,
		       const struct tensorfs_options *options);

/* `all` gets the ranks' tensors in turn. It has their dtype and device, and any shape that fits. */
int tensorfs_all_gather(struct tensorfs_group *group, const struct tensorfs_tensor *own,
			struct tensorfs_tensor *all, const struct tensorfs_options *options);

/* In place, for integers and floats of 16 bits or more. Every rank gets the same bits. */
int tensorfs_all_reduce(struct tensorfs_group *group, enum tensorfs_reduction reduction,
			struct tensorfs_tensor *tensor, const struct tensorfs_options *options);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif

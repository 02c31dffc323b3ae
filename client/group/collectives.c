#include <stdlib.h>
#include <string.h>

#include "client/group/parts.h"
#include "tensor/desc.h"

/* Up to this size, one round in which everyone reduces everything beats two. */
#define REDUCED_WHOLE_MAX (32 * TFS_KIB)

/* Reducing a stretch at a time keeps it in the cache while each rank's share is added. */
#define STRETCH (64 * TFS_KIB)

static int check_group(const struct tensorfs_group *group)
{
	return group ? tfs_connection_check(group->fs, tfs_last_error())
		     : tfs_fail(tfs_last_error(), -EINVAL, "the group is NULL");
}

static int refuse(const struct tensorfs_group *group, const char *why)
{
	return tfs_fail(tfs_last_error(), -EINVAL, "group %s, rank %u: %s", group->step,
			group->rank, why);
}

/* A call that is refused has said nothing to the others, and leaves the group usable. */
static int check_tensor(const struct tensorfs_group *group, const struct tensorfs_tensor *tensor)
{
	int err = check_group(group);

	if (err)
		return err;
	if (!tensor || (tensor->desc.size && !tensor->data))
		return refuse(group, "the tensor or its data is NULL");
	if (tensor->strides || tensor->blocks || tensor->index)
		return refuse(group, "a collective needs a contiguous tensor");
	return tfs_desc_check(&tensor->desc, tfs_last_error());
}

static bool is_on_gpu(const struct tensorfs_tensor *tensor)
{
	return tensor->device > TENSORFS_HOST && tensor->desc.size;
}

static struct tensorfs_tensor like(const struct tensorfs_tensor *tensor, void *data)
{
	return (struct tensorfs_tensor){ data, .desc = tensor->desc };
}

int tensorfs_barrier(struct tensorfs_group *group, const struct tensorfs_options *options)
{
	int err = check_group(group);

	if (err)
		return err;
	err = tfs_group_begin(group, options);
	return tfs_group_end(
		group, err ? err : tfs_round_barrier(group, tfs_round_names[TFS_ROUND_BARRIER]));
}

static int broadcast(struct tensorfs_group *group, uint32_t root, struct tensorfs_tensor *tensor)
{
	const char *name = tfs_round_names[TFS_ROUND_BROADCAST];
	const struct tensorfs_tensor whole = like(tensor, tensor->data);
	const struct tensorfs_tensor nothing = { .desc = tfs_desc_of_bytes(0) };

	if (is_on_gpu(tensor))
		return tfs_nccl_run(group, &(struct tfs_collective){ TFS_BROADCAST, name, tensor,
								     tensor->data, root });
	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].incoming = group->others[i].rank == root ? whole : nothing;
	return tfs_round_share(group, name, group->rank == root ? &whole : &nothing,
			       tensor->desc.size);
}

int tensorfs_broadcast(struct tensorfs_group *group, uint32_t root, struct tensorfs_tensor *tensor,
		       const struct tensorfs_options *options)
{
	int err = check_tensor(group, tensor);

	if (err)
		return err;
	if (root >= group->size)
		return refuse(group, "the root is not one of its ranks");
	err = tfs_group_begin(group, options);
	return tfs_group_end(group, err ? err : broadcast(group, root, tensor));
}

static int all_gather(struct tensorfs_group *group, const char *name,
		      const struct tensorfs_tensor *own, char *all)
{
	uint64_t size = own->desc.size;

	if (is_on_gpu(own))
		return tfs_nccl_run(group,
				    &(struct tfs_collective){ TFS_ALL_GATHER, name, own, all });
	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].incoming =
			like(own, size ? all + group->others[i].rank * size : NULL);

	/* `own` may lie where another rank's tensor will land, so it is sent from its own place. */
	const struct tensorfs_tensor given = like(own, size ? all + group->rank * size : NULL);

	if (size)
		memmove(given.data, own->data, size);
	return tfs_round_share(group, name, &given, size);
}

int tensorfs_all_gather(struct tensorfs_group *group, const struct tensorfs_tensor *own,
			struct tensorfs_tensor *all, const struct tensorfs_options *options)
{
	int err = check_tensor(group, own);

	if (err || (err = check_tensor(group, all)))
		return err;
	if (all->desc.dtype != own->desc.dtype || all->desc.size % group->size ||
	    all->desc.size / group->size != own->desc.size ||
	    tfs_max(all->device, TENSORFS_HOST) != tfs_max(own->device, TENSORFS_HOST))
		return refuse(
			group,
			"the output needs the input's dtype and device, and room for one input from each rank");
	err = tfs_group_begin(group, options);
	return tfs_group_end(group, err ? err
					: all_gather(group, tfs_round_names[TFS_ROUND_ALL_GATHER],
						     own, all->data));
}

/* The elements that a rank reduces for everyone. */
static struct tensorfs_tensor share_of(const struct tensorfs_group *group,
				       const struct tensorfs_tensor *tensor, uint32_t rank)
{
	uint64_t unit = tfs_dtype_size(tensor->desc.dtype), total = tensor->desc.size / unit;
	uint64_t each = (total + group->size - 1) / group->size;
	uint64_t start = tfs_min(rank * each, total), count = tfs_min(each, total - start);

	return (struct tensorfs_tensor){
		(char *)tensor->data + start * unit,
		.desc = { count * unit, tensor->desc.dtype, 1, 0, { count } }
	};
}

static void fold_in(const struct tensorfs_group *group, tfs_reduce_fn *reduce,
		    const struct tensorfs_tensor *own)
{
	uint64_t unit = tfs_dtype_size(own->desc.dtype);

	for (uint64_t done = 0; done < own->desc.size; done += STRETCH)
		for (uint32_t i = 0; i + 1 < group->size; i++)
			reduce((char *)own->data + done,
			       (char *)group->others[i].incoming.data + done,
			       tfs_min(STRETCH, own->desc.size - done) / unit);
}

/* Reduce-scatter and then all-gather: a rank receives under twice the tensor, whatever the size. */
static int reduce_in_shares(struct tensorfs_group *group, const char *name, tfs_reduce_fn *reduce,
			    const struct tensorfs_tensor *tensor)
{
	const struct tensorfs_tensor own = share_of(group, tensor, group->rank);

	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].outgoing = share_of(group, tensor, group->others[i].rank);

	int err = tfs_round_map(group, name, &own.desc);

	if (!err)
		fold_in(group, reduce, &own);
	tfs_round_unmap(group);
	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].incoming = group->others[i].outgoing;
	return err ? err : tfs_round_share(group, name, &own, share_of(group, tensor, 0).desc.size);
}

/* In the order of the ranks, so that each of them rounds alike. */
static int reduce_whole(struct tensorfs_group *group, const char *name, tfs_reduce_fn *reduce,
			const struct tensorfs_tensor *tensor)
{
	uint64_t size = tensor->desc.size;
	char *all = malloc(size * group->size + 1);
	int err = all ? all_gather(group, name, tensor, all)
		      : tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");

	for (uint32_t rank = 1; rank < group->size && !err; rank++)
		reduce(all, all + rank * size, size / tfs_dtype_size(tensor->desc.dtype));
	if (!err && size)
		memcpy(tensor->data, all, size);
	free(all);
	return err;
}

static int all_reduce(struct tensorfs_group *group, enum tensorfs_reduction reduction,
		      struct tensorfs_tensor *tensor)
{
	const char *name = tfs_round_names[TFS_ROUND_ALL_REDUCE + reduction];
	tfs_reduce_fn *reduce = tfs_reducer(tensor->desc.dtype, reduction);

	if (is_on_gpu(tensor))
		return tfs_nccl_run(group, &(struct tfs_collective){ TFS_ALL_REDUCE, name, tensor,
								     tensor->data,
								     .reduction = reduction });
	if (tensor->desc.size * (group->size - 1) <= REDUCED_WHOLE_MAX)
		return reduce_whole(group, name, reduce, tensor);
	return reduce_in_shares(group, name, reduce, tensor);
}

int tensorfs_all_reduce(struct tensorfs_group *group, enum tensorfs_reduction reduction,
			struct tensorfs_tensor *tensor, const struct tensorfs_options *options)
{
	int err = check_tensor(group, tensor);

	if (err)
		return err;
	if (!tfs_reducer(tensor->desc.dtype, reduction))
		return refuse(
			group,
			"all_reduce takes sum, min or max, of integers or of float16, bfloat16, float32 or float64");
	if (is_on_gpu(tensor) && !tfs_nccl_reduces(tensor->desc.dtype))
		return refuse(
			group,
			"NCCL cannot reduce 16-bit integers; widen them, or reduce on the host");
	err = tfs_group_begin(group, options);
	return tfs_group_end(group, err ? err : all_reduce(group, reduction, tensor));
}

/* The calls for one tensor, each a batch of one. */
#include <stdlib.h>
#include <string.h>

#include "client/connection.h"
#include "tensor/desc.h"

/* `tensor` goes in and comes back. */
static int run_one(struct tensorfs *fs, enum tensorfs_op op, const char *step, const char *key,
		   const struct tensorfs_options *options, struct tensorfs_tensor *tensor)
{
	if (!tensor)
		return tfs_fail(tfs_last_error(), -EINVAL, "the tensor is NULL");

	bool is_output = op == TENSORFS_OP_VIEW || op == TENSORFS_OP_RECV ||
			 op == TENSORFS_OP_CLONE || op == TENSORFS_OP_RESERVE;
	struct tensorfs_item item = { .key = key,
				      .tensor =
					      is_output ? (struct tensorfs_tensor){ 0 } : *tensor };
	int err = tensorfs_run(fs, op, step, &item, 1, options);

	*tensor = item.tensor;
	return err;
}

static struct tensorfs_options edge_only(const struct tensorfs_options *options)
{
	struct tensorfs_options copy = options ? *options : (struct tensorfs_options){ 0 };

	copy.flags |= TENSORFS_EDGE_ONLY;
	return copy;
}

int tensorfs_describe(enum tensorfs_dtype dtype, size_t rank, const uint64_t *shape,
		      struct tensorfs_desc *desc)
{
	*desc = (struct tensorfs_desc){ .dtype = dtype,
					.rank = (uint16_t)tfs_min(rank, UINT16_MAX) };
	if (rank && !shape)
		return tfs_fail(tfs_last_error(), -EINVAL, "the shape is NULL");
	if (rank && rank <= TENSORFS_RANK_MAX)
		memcpy(desc->shape, shape, rank * sizeof(*shape));
	return tfs_desc_measure(desc, &desc->size, tfs_last_error());
}

int tensorfs_alloc(struct tensorfs *fs, const struct tensorfs_desc *desc,
		   const struct tensorfs_options *options, struct tensorfs_tensor *tensor)
{
	if (!desc || !tensor)
		return tfs_fail(tfs_last_error(), -EINVAL, "the description or the tensor is NULL");

	struct tensorfs_tensor wanted = { .desc = *desc };

	*tensor = wanted;
	return run_one(fs, TENSORFS_OP_ALLOC, NULL, NULL, options, tensor);
}

int tensorfs_publish(struct tensorfs *fs, const char *step, const char *key,
		     const struct tensorfs_options *options, struct tensorfs_tensor *tensor)
{
	return run_one(fs, TENSORFS_OP_PUBLISH, step, key, options, tensor);
}

int tensorfs_put(struct tensorfs *fs, const char *step, const char *key,
		 const struct tensorfs_tensor *source, const struct tensorfs_options *options)
{
	struct tensorfs_tensor copy = source ? *source : (struct tensorfs_tensor){ 0 };

	return run_one(fs, TENSORFS_OP_PUT, step, key, options, source ? &copy : NULL);
}

int tensorfs_view(struct tensorfs *fs, const char *step, const char *key,
		  const struct tensorfs_options *options, struct tensorfs_tensor *tensor)
{
	return run_one(fs, TENSORFS_OP_VIEW, step, key, options, tensor);
}

int tensorfs_get(struct tensorfs *fs, const char *step, const char *key,
		 const struct tensorfs_options *options, struct tensorfs_tensor *into)
{
	return run_one(fs, TENSORFS_OP_GET, step, key, options, into);
}

int tensorfs_clone(struct tensorfs *fs, const char *step, const char *key,
		   const struct tensorfs_options *options, struct tensorfs_tensor *tensor)
{
	return run_one(fs, TENSORFS_OP_CLONE, step, key, options, tensor);
}

int tensorfs_view_part(struct tensorfs *fs, const char *step, const char *key,
		       const struct tensorfs_index *index, const struct tensorfs_options *options,
		       struct tensorfs_tensor *tensor)
{
	struct tensorfs_item item = { .key = key, .tensor.index = index };

	if (!tensor)
		return tfs_fail(tfs_last_error(), -EINVAL, "the tensor is NULL");

	int err = tensorfs_run(fs, TENSORFS_OP_VIEW, step, &item, 1, options);

	*tensor = item.tensor;
	return err;
}

int tensorfs_send(struct tensorfs *fs, const char *step, const char *edge_key,
		  const struct tensorfs_tensor *source, const struct tensorfs_options *options)
{
	struct tensorfs_options strict = edge_only(options);

	return tensorfs_put(fs, step, edge_key, source, &strict);
}

int tensorfs_recv(struct tensorfs *fs, const char *step, const char *edge_key,
		  const struct tensorfs_options *options, struct tensorfs_tensor *tensor)
{
	struct tensorfs_options strict = edge_only(options);

	return run_one(fs, TENSORFS_OP_RECV, step, edge_key, &strict, tensor);
}

/* A node that has gone holds nothing for anyone. */
static bool release_without_waiting(struct tensorfs *fs, const struct tensorfs_options *options,
				    const struct tensorfs_tensor *tensor)
{
	if (tensor->handle == TENSORFS_PRIVATE)
		free(tensor->data);
	if (tensor->handle == TENSORFS_PRIVATE || !tensor->handle)
		return true;
	if (tfs_connection_check(fs, NULL))
		return false;

	struct tfs_session *session = tfs_session_of_handle(fs, tensor->handle);

	if (!session)
		return true;

	bool is_queued = options && options->flags & TENSORFS_NO_WAIT &&
			 tfs_release_later(session, tensor->handle, tensor->desc.size);

	tfs_session_put(session);
	return is_queued;
}

static int forget_handle(struct tensorfs *fs, struct tensorfs_tensor *tensor)
{
	tfs_count_handle(fs, tensor->handle, -1);
	if (tensor->handle)
		tensor->data = NULL;
	tensor->handle = 0;
	return 0;
}

int tfs_release_after(struct tensorfs *fs, struct tensorfs_tensor *tensor,
		      struct tfs_streams streams)
{
	int err = tfs_connection_check(fs, tfs_last_error());
	struct tfs_session *session = err ? NULL : tfs_session_of_handle(fs, tensor->handle);

	if (session) {
		err = tfs_release_behind(session, tensor, streams, tfs_last_error());
		tfs_session_put(session);
	}
	return err ? err : forget_handle(fs, tensor);
}

int tensorfs_release(struct tensorfs *fs, const struct tensorfs_options *options,
		     struct tensorfs_tensor *tensor)
{
	if (tensor && tensor->handle && tensor->handle != TENSORFS_PRIVATE &&
	    tensor->device > TENSORFS_HOST && options && options->flags & TENSORFS_NO_WAIT)
		return tfs_release_after(
			fs, tensor,
			(struct tfs_streams){ (void *[]){ options->stream, TFS_ALL_STREAMS },
					      options->flags & TENSORFS_ALL_STREAMS ? 2 : 1 });
	if (!tensor || !release_without_waiting(fs, options, tensor)) {
		int err = run_one(fs, TENSORFS_OP_RELEASE, NULL, NULL, options, tensor);

		if (err != -ENOTCONN || !tensor || fs->is_inherited)
			return err;
	}
	return forget_handle(fs, tensor);
}

int tensorfs_stat(struct tensorfs *fs, const char *step, const char *key,
		  struct tensorfs_desc *desc)
{
	struct tensorfs_tensor tensor = { 0 };
	int err = run_one(fs, TENSORFS_OP_STAT, step, key, NULL, &tensor);

	if (!err && desc)
		*desc = tensor.desc;
	return err;
}

int tensorfs_unlink(struct tensorfs *fs, const char *step, const char *key)
{
	return run_one(fs, TENSORFS_OP_UNLINK, step, key, NULL, &(struct tensorfs_tensor){ 0 });
}

int tensorfs_reserve(struct tensorfs *fs, const char *step, const char *key,
		     const struct tensorfs_options *options, struct tensorfs_tensor *token)
{
	return run_one(fs, TENSORFS_OP_RESERVE, step, key, options, token);
}

int tensorfs_abort(struct tensorfs *fs, const char *step, const char *reason)
{
	return run_one(fs, TENSORFS_OP_ABORT, step,
		       reason && *reason ? reason : "no reason was given", NULL,
		       &(struct tensorfs_tensor){ 0 });
}

int tensorfs_remove(struct tensorfs *fs, const char *step)
{
	return run_one(fs, TENSORFS_OP_REMOVE, step, NULL, NULL, &(struct tensorfs_tensor){ 0 });
}

const char *tensorfs_dtype_name(enum tensorfs_dtype dtype)
{
	return tfs_dtype_name(dtype);
}

const char *tensorfs_transport_name(enum tensorfs_transport transport)
{
	return tfs_transport_name(transport);
}

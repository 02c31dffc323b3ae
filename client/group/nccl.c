/*
 * Collectives on GPU tensors, by NCCL in the caller's process. NCCL hangs on a missing rank, and an
 * aborted one looks finished, so each call lies between two barriers, which know better.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/group/nccl_abi.h"
#include "client/group/parts.h"
#include "common/loader.h"
#include "tensor/desc.h"

#define DEFAULT_TIMEOUT_MS 300000
#define ABORT_TIMEOUT_MS 30000
#define NAP_US 100

static struct api {
	int (*get_id)(struct tfs_nccl_id *id);
	int (*init)(void **comm, int size, struct tfs_nccl_id id, int rank,
		    struct tfs_nccl_config *config);
	int (*get_state)(void *comm, int *state);
	int (*abort)(void *comm);
	const char *(*describe)(int result);
	int (*broadcast)(const void *from, void *to, size_t count, int type, int root, void *comm,
			 void *stream);
	int (*all_gather)(const void *from, void *to, size_t count, int type, void *comm,
			  void *stream);
	int (*all_reduce)(const void *from, void *to, size_t count, int type, int op, void *comm,
			  void *stream);
	struct tfs_why trouble;
} nccl;

struct tfs_communicator {
	void *comm;
	int gpu;
	/* NCCL launches from a thread of its own, where the caller's may name another stream. */
	void *stream;
};

static void load(void)
{
	static const struct tfs_symbol symbols[] = {
		{ "ncclGetUniqueId", offsetof(struct api, get_id) },
		{ "ncclCommInitRankConfig", offsetof(struct api, init) },
		{ "ncclCommGetAsyncError", offsetof(struct api, get_state) },
		{ "ncclCommAbort", offsetof(struct api, abort) },
		{ "ncclGetErrorString", offsetof(struct api, describe) },
		{ "ncclBroadcast", offsetof(struct api, broadcast) },
		{ "ncclAllGather", offsetof(struct api, all_gather) },
		{ "ncclAllReduce", offsetof(struct api, all_reduce) },
	};
	struct tfs_why cause;

	if (tfs_library_load("libnccl.so.2", symbols, TFS_COUNT(symbols), &nccl, &cause))
		tfs_why_set(&nccl.trouble, "collectives on a GPU need NCCL 2.14 or later: %s",
			    cause.text);
}

/* NCCL's number for it, or -1. */
static int type_of(uint32_t dtype)
{
	static const uint32_t in_order[] = {
		[TFS_NCCL_INT8] = TENSORFS_INT8,       [TFS_NCCL_UINT8] = TENSORFS_UINT8,
		[TFS_NCCL_INT32] = TENSORFS_INT32,     [TFS_NCCL_UINT32] = TENSORFS_UINT32,
		[TFS_NCCL_INT64] = TENSORFS_INT64,     [TFS_NCCL_UINT64] = TENSORFS_UINT64,
		[TFS_NCCL_FLOAT16] = TENSORFS_FLOAT16, [TFS_NCCL_FLOAT32] = TENSORFS_FLOAT32,
		[TFS_NCCL_FLOAT64] = TENSORFS_FLOAT64, [TFS_NCCL_BFLOAT16] = TENSORFS_BFLOAT16,
	};

	for (size_t i = 0; i < TFS_COUNT(in_order); i++)
		if (in_order[i] == dtype)
			return (int)i;
	return -1;
}

bool tfs_nccl_reduces(uint32_t dtype)
{
	return type_of(dtype) >= 0;
}

static int check(int result)
{
	if (!result || result == TFS_NCCL_IN_PROGRESS)
		return 0;
	return tfs_fail(tfs_last_error(), -EIO, "NCCL failed: %s; NCCL_DEBUG=WARN says more",
			nccl.describe(result));
}

/* Between the barriers, no rank has any business leaving. */
static int check_patience(struct tensorfs_group *group)
{
	uint64_t timeout_ms =
		group->options.timeout_ms ? group->options.timeout_ms : DEFAULT_TIMEOUT_MS;
	int err = tfs_group_poll(group);

	if (!err && tfs_now_ms() - group->started_ms >= timeout_ms)
		return tfs_fail(
			tfs_last_error(), -ETIMEDOUT,
			"NCCL did not finish in time, or the work before it on the CUDA stream did not");
	return err ? tfs_fail(tfs_last_error(), err, "the wait was cancelled") : 0;
}

static int await_launch(struct tensorfs_group *group, int result)
{
	int err = check(result), state = result;

	while (!err && state == TFS_NCCL_IN_PROGRESS) {
		usleep(NAP_US);
		err = check(nccl.get_state(group->communicator->comm, &state));
		if (!err)
			err = state == TFS_NCCL_IN_PROGRESS ? check_patience(group) : check(state);
	}
	return err;
}

static int check_state(struct tensorfs_group *group)
{
	int state, err = check(nccl.get_state(group->communicator->comm, &state));

	return err ? err : check(state);
}

static int poll_group(void *group)
{
	int err = check_state(group);

	return err ? err : check_patience(group);
}

static int await_stream(struct tensorfs_group *group, void *stream)
{
	int err = tfs_gpu_wait(group->communicator->gpu, stream,
			       (struct tfs_patience){ UINT64_MAX, poll_group, group },
			       tfs_last_error());

	return err ? err : check_state(group);
}

static int connect_ranks(struct tensorfs_group *group, int gpu)
{
	struct tfs_nccl_config config = { sizeof(config), TFS_NCCL_CONFIG_MAGIC,
					  TFS_NCCL_CONFIG_VERSION };
	struct tfs_nccl_id id = { 0 };
	const struct tensorfs_tensor whole = { &id, .desc = tfs_desc_of_bytes(sizeof(id)) };
	const struct tensorfs_tensor nothing = { .desc = tfs_desc_of_bytes(0) };
	int err = group->rank ? 0 : check(nccl.get_id(&id));

	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].incoming = group->others[i].rank ? nothing : whole;
	if (err || (err = tfs_round_share(group, tfs_round_names[TFS_ROUND_NCCL_ID],
					  group->rank ? &nothing : &whole, 0)))
		return err;
	group->communicator = calloc(1, sizeof(*group->communicator));
	if (!group->communicator)
		return tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");
	group->communicator->gpu = gpu;
	err = tfs_gpu_borrow_stream(gpu, &group->communicator->stream, tfs_last_error());
	if (!err)
		err = check(nccl.init(&group->communicator->comm, (int)group->size, id,
				      (int)group->rank, &config));
	return err ? err : await_launch(group, TFS_NCCL_IN_PROGRESS);
}

static int launch(const struct tensorfs_group *group, const struct tfs_collective *call)
{
	static const int operations[] = { [TENSORFS_SUM] = TFS_NCCL_SUM,
					  [TENSORFS_MAX] = TFS_NCCL_MAX,
					  [TENSORFS_MIN] = TFS_NCCL_MIN };
	const struct tensorfs_desc *desc = &call->from->desc;
	void *comm = group->communicator->comm, *stream = group->communicator->stream;

	if (call->kind == TFS_BROADCAST)
		return nccl.broadcast(call->to, call->to, desc->size, TFS_NCCL_UINT8,
				      (int)call->root, comm, stream);
	if (call->kind == TFS_ALL_GATHER)
		return nccl.all_gather(call->from->data, call->to, desc->size, TFS_NCCL_UINT8, comm,
				       stream);
	return nccl.all_reduce(call->to, call->to, desc->size / tfs_dtype_size(desc->dtype),
			       type_of(desc->dtype), operations[call->reduction], comm, stream);
}

/* NCCL does not notice ranks that disagree, and may hang or corrupt memory. */
static int agree(struct tensorfs_group *group, const struct tfs_collective *call)
{
	uint64_t own[] = { call->from->desc.size, call->from->desc.dtype, call->root };
	const struct tensorfs_tensor terms = { own, .desc = tfs_desc_of_bytes(sizeof(own)) };

	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].outgoing = terms;

	int err = tfs_round_map(group, call->name, &terms.desc);

	for (uint32_t i = 0; i + 1 < group->size && !err; i++)
		if (memcmp(group->others[i].incoming.data, own, sizeof(own)) != 0)
			err = tfs_fail(tfs_last_error(), -EINVAL,
				       "rank %u has another dtype, size or root",
				       group->others[i].rank);
	tfs_round_unmap(group);
	return err;
}

static int give_up(struct tensorfs_group *group, int err)
{
	err = tfs_group_blame_departures(group, err);
	tfs_nccl_close(group);
	return err;
}

static int run(struct tensorfs_group *group, const struct tfs_collective *call, int gpu)
{
	int err = agree(group, call);

	if (err)
		return err;
	if (!group->communicator)
		err = connect_ranks(group, gpu);
	if (!err)
		err = await_stream(group, group->options.stream);
	if (!err)
		err = await_launch(group, launch(group, call));
	if (!err)
		err = await_stream(group, group->communicator->stream);
	return err ? give_up(group, err) : tfs_round_barrier(group, call->name);
}

int tfs_nccl_run(struct tensorfs_group *group, const struct tfs_collective *collective)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct tfs_why *why = tfs_last_error();
	int gpu;
	int err = tfs_gpu_of_device(group->fs, collective->from->device, &gpu, why);

	if (err)
		return err;
	pthread_once(&once, load);
	if (*nccl.trouble.text)
		return tfs_fail(why, -ENOTSUP, "%s", nccl.trouble.text);
	if (group->communicator && group->communicator->gpu != gpu)
		return tfs_fail(why, -EINVAL,
				"a rank keeps to one GPU, and this one has used cuda:%d",
				group->communicator->gpu);
	err = tfs_gpu_enter(gpu, why);
	if (err)
		return err;
	err = run(group, collective, gpu);
	tfs_gpu_leave();
	return err;
}

/*
 * Unlike destroying, aborting needs no other rank. Until an aborted kernel has ended, it can still
 * write to the caller's memory, and a stream that it never leaves is of no use to anyone else.
 */
static void abort_communicator(const struct tfs_communicator *communicator)
{
	int gpu = communicator->gpu;

	if (communicator->comm && !tfs_gpu_enter(gpu, NULL)) {
		nccl.abort(communicator->comm);
		tfs_gpu_leave();
	}
	if (communicator->stream &&
	    tfs_gpu_wait(gpu, communicator->stream,
			 (struct tfs_patience){ tfs_now_ms() + ABORT_TIMEOUT_MS },
			 NULL) != -ETIMEDOUT)
		tfs_gpu_return_stream(gpu, communicator->stream);
}

void tfs_nccl_close(struct tensorfs_group *group)
{
	if (group->communicator && !group->fs->is_inherited)
		abort_communicator(group->communicator);
	free(group->communicator);
	group->communicator = NULL;
}

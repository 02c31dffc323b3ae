/* Every call that NCCL gets for a GPU. On that GPU's worker, so never two at once. */
#include <errno.h>
#include <unistd.h>

#include "transport/nccl/parts.h"

/* Short work is over within the spin; the longer it has lasted, the less a nap adds. */
#define SPINS 200
#define NAP_MIN_US 20
#define NAP_MAX_US 1000

static int check_wanted(struct tfs_nccl_move *move)
{
	return move->must_stop ? tfs_fail(&move->job_why, -ECANCELED, "it was stopped") : 0;
}

/* The deadlines are kept by the loop, which sets `must_stop`. */
static int pause_poll(struct tfs_nccl_move *move, uint64_t polls)
{
	if (polls >= SPINS)
		usleep((useconds_t)tfs_min(NAP_MIN_US + (polls - SPINS) / 2, NAP_MAX_US));
	return check_wanted(move);
}

/* Gives -EINPROGRESS while the last call is still at work in the background. */
static int poll_communicator(struct tfs_nccl_move *move, const char *what)
{
	ncclResult_t state = ncclSuccess;
	int err =
		TFS_NCCL(&move->job_why, ncclCommGetAsyncError, move->communicator->handle, &state);

	if (err)
		return err;
	return state == ncclInProgress ? -EINPROGRESS : tfs_nccl_check(state, what, &move->job_why);
}

static int await_communicator(struct tfs_nccl_move *move, const char *what)
{
	int err;

	for (uint64_t polls = 0; (err = poll_communicator(move, what)) == -EINPROGRESS; polls++)
		if ((err = pause_poll(move, polls)))
			break;
	return err;
}

/* A kernel that fails ends like any other, so the communicator is asked after the stream. */
static int await_stream(struct tfs_nccl_move *move)
{
	for (uint64_t polls = 0;; polls++) {
		CUresult result = tfs_cuda.cuStreamQuery(move->device->stream);
		int err = poll_communicator(move, "the transfer");

		if (err && err != -EINPROGRESS)
			return err;
		if (!err && result != CUDA_ERROR_NOT_READY)
			return tfs_cuda_check(result, "cuStreamQuery", &move->job_why);
		if ((err = pause_poll(move, polls)))
			return err;
	}
}

static int make_communicator(struct tfs_nccl_move *move)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	config.blocking = 0;

	int err = TFS_NCCL(&move->job_why, ncclCommInitRankConfig, &move->communicator->handle, 2,
			   move->unique_id, move->is_leader ? 0 : 1, &config);

	if (!err)
		err = await_communicator(move, "making a communicator");
	if (!err)
		move->transfer->exchange->communicators_made++;
	return err;
}

static int post_block(struct tfs_nccl_move *move, const struct tfs_block *block)
{
	int peer_rank = move->is_leader ? 1 : 0;

	if (move->key.is_sending)
		return TFS_NCCL(&move->job_why, ncclSend, tfs_block_data(block), block->size,
				ncclUint8, peer_rank, move->communicator->handle,
				move->device->stream);
	return TFS_NCCL(&move->job_why, ncclRecv, tfs_block_data(block), block->size, ncclUint8,
			peer_rank, move->communicator->handle, move->device->stream);
}

static int launch_group(struct tfs_nccl_move *move)
{
	int err = tfs_nccl_check(tfs_nccl_api.ncclGroupStart(), "ncclGroupStart", &move->job_why);

	if (err)
		return err;
	for (size_t i = 0; i < move->transfer->count && !err; i++)
		err = post_block(move, move->transfer->blocks[i]);

	/* Even after an error, or the thread's next call would join this group. */
	ncclResult_t ended = tfs_nccl_api.ncclGroupEnd();

	if (!err)
		err = tfs_nccl_check(ended, "ncclGroupEnd", &move->job_why);
	return err ? err : await_communicator(move, "launching the transfer");
}

static int run(struct tfs_nccl_move *move)
{
	struct tfs_nccl_device *device = move->device;
	int err = check_wanted(move);

	if (!err && !device->stream)
		err = tfs_gpu_borrow_stream(device->ordinal, &device->stream, &move->job_why);
	if (!err && move->is_first)
		err = make_communicator(move);
	if (!err)
		err = launch_group(move);
	return err ? err : await_stream(move);
}

/* ncclCommDestroy() can wait for the other rank, so an idle communicator is aborted too. */
static void abort_communicator(struct tfs_nccl_communicator *communicator)
{
	if (communicator->handle)
		tfs_nccl_api.ncclCommAbort(communicator->handle);
	communicator->handle = NULL;
}

void tfs_nccl_job_run(struct tfs_job *job)
{
	struct tfs_nccl_move *move = tfs_nccl_move_of(job);

	move->job_err = tfs_gpu_enter(move->device->ordinal, &move->job_why);
	if (move->job_err)
		return;
	move->job_err = run(move);
	if (move->job_err) {
		abort_communicator(move->communicator);

		/* The blocks go back to the pool next, so no kernel may be left on them. */
		if (move->device->stream)
			tfs_cuda.cuStreamSynchronize(move->device->stream);
	}
	tfs_gpu_leave();
}

void tfs_nccl_job_make_id(struct tfs_job *job)
{
	struct tfs_nccl_move *move = tfs_nccl_move_of(job);

	move->job_err = tfs_gpu_enter(move->device->ordinal, &move->job_why);
	if (move->job_err)
		return;
	move->job_err = TFS_NCCL(&move->job_why, ncclGetUniqueId, &move->unique_id);
	tfs_gpu_leave();
}

void tfs_nccl_job_close_communicator(struct tfs_job *job)
{
	struct tfs_nccl_communicator *communicator =
		tfs_container_of(job, struct tfs_nccl_communicator, closing);

	if (!communicator->handle)
		return;

	/* Even a GPU that has failed leaves threads and sockets to end. */
	int err = tfs_gpu_enter(communicator->device->ordinal, NULL);

	abort_communicator(communicator);
	if (!err)
		tfs_gpu_leave();
}

void tfs_nccl_job_close_device(struct tfs_job *job)
{
	struct tfs_nccl_device *device =
		tfs_container_of(job, struct tfs_nccl_closing, job)->device;

	if (device->stream)
		tfs_gpu_return_stream(device->ordinal, device->stream);
	device->stream = NULL;
}

#include "comm.h"

#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernel.h"

#define CONFIG_MAGIC 0xcafebeef

static struct ncclComm *comms;

/* Of all devices if `device` is negative. */
static int count_comms(CUdevice device)
{
	int count = 0;

	for (const struct ncclComm *comm = comms; comm; comm = comm->next)
		count += device < 0 || comm->device == device;
	return count;
}

ncclResult_t comm_check(const struct ncclComm *comm)
{
	for (const struct ncclComm *live = comms; live; live = live->next)
		if (live == comm)
			return ncclSuccess;
	violation(ncclInvalidArgument, "%p is not a live communicator", (const void *)comm);
	return ncclInvalidArgument;
}

ncclResult_t comm_check_alone(const struct ncclComm *comm, const char *doing)
{
	for (const struct ncclComm *other = comms; other; other = other->next) {
		if (other->device != comm->device)
			continue;
		if (other->grouping_thread && other->grouping_thread != gettid())
			return violation(ncclInvalidUsage,
					 "%s while another thread is issuing on device %d", doing,
					 comm->device);
		if (other != comm && other->kernels)
			return violation(
				ncclInvalidUsage,
				"unsafe order: %s while another communicator has unfinished work on device %d",
				doing, comm->device);
	}
	return ncclSuccess;
}

/* A program that was built against 2.14 to 2.16 has no field after `blocking`. */
static bool has_its_versions_size(const ncclConfig_t *config)
{
	if (config->version >= NCCL_VERSION(2, 17, 0))
		return config->size == sizeof(*config);
	return config->version >= NCCL_VERSION(2, 14, 0) &&
	       config->size >= offsetof(ncclConfig_t, blocking) + sizeof(config->blocking);
}

static ncclResult_t check_init(int ranks, int rank, const ncclConfig_t *config)
{
	if (ranks > RANKS_MAX || rank < 0 || rank >= ranks)
		return violation(ncclInvalidArgument,
				 "rank %d of %d: the double has up to %d ranks", rank, ranks,
				 RANKS_MAX);
	if (!config || config->magic != CONFIG_MAGIC || !has_its_versions_size(config))
		return violation(ncclInvalidArgument,
				 "the configuration is not from NCCL_CONFIG_INITIALIZER");
	if (setting("NCCL_COMM_BLOCKING", config->blocking))
		return violation(ncclInvalidUsage, "a blocking communicator cannot be aborted");
	if (group_is_open())
		return violation(ncclInvalidUsage, "a communicator is made inside a group");
	return ncclSuccess;
}

static ncclResult_t init(ncclComm_t *out, const ncclUniqueId *id, int rank, int size)
{
	struct ncclComm comm = {
		.next = comms,
		.listener = -1,
		.hello = { rank, size },
		.state = ncclInProgress,
		.polls_left = POLLS_IN_PROGRESS,
	};
	long most = setting("NCCL_DOUBLE_COMMS", INT_MAX);

	if (cuCtxGetDevice(&comm.device))
		return violation(ncclUnhandledCudaError, "no device is current");
	if (count_comms(comm.device) >= most)
		return violation(ncclUnhandledCudaError,
				 "device %d has room for only %ld communicators", comm.device,
				 most);

	ncclResult_t result = comm_check_alone(&comm, "making a communicator");

	if (!result)
		result = meeting_begin(&comm, id);
	if (result)
		return result;
	comms = malloc(sizeof(comm));
	if (!comms)
		abort();
	*comms = comm;
	*out = comms;
	publish_live_count(count_comms(-1));
	return ncclInProgress;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
				    ncclConfig_t *config)
{
	ncclResult_t result = call_begin(__func__);

	if (!comm)
		return call_end(violation(ncclInvalidArgument, "the output is NULL"));
	*comm = NULL;
	if (!result)
		result = check_init(nranks, rank, config);
	return call_end(result ? result : init(comm, &commId, rank, nranks));
}

/* Nothing happens in the background, so a caller that does not poll gets nothing. */
static void advance(struct ncclComm *comm)
{
	if (comm->state != ncclInProgress || comm->polls_left-- > 0)
		return;
	comm->polls_left = 0;
	comm->state = comm->has_met ? kernel_launch(comm) : meeting_advance(comm);
}

/* An ordered failure becomes the communicator's state, as one from the network would. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
	ncclResult_t ordered = call_begin(__func__);
	ncclResult_t result = comm_check(comm);

	if (result)
		return call_end(result);
	if (!asyncError)
		return call_end(violation(ncclInvalidArgument, "the output is NULL"));
	if (ordered)
		comm->state = ordered;
	advance(comm);
	*asyncError = comm->state;
	return call_end(ncclSuccess);
}

static void destroy(struct ncclComm *comm)
{
	struct ncclComm **link = &comms;

	while (*link != comm)
		link = &(*link)->next;
	*link = comm->next;
	kernels_abort(comm);
	if (comm->listener >= 0)
		close(comm->listener);
	for (int i = 0; i < comm->link_count; i++)
		close(comm->sockets[i]);
	free(comm);
	publish_live_count(count_comms(-1));
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
	call_begin(__func__);

	ncclResult_t result = comm_check(comm);

	if (!result)
		result = comm_check_alone(comm, "aborting");
	if (!result && comm->grouping_thread)
		result = violation(ncclInvalidUsage, "aborting before the group has ended");
	if (!result)
		destroy(comm);
	return call_end(result);
}

__attribute__((destructor)) static void report_leaks(void)
{
	call_begin("exit");
	if (comms)
		violation(ncclInvalidUsage, "%d communicators were leaked", count_comms(-1));
	call_end(ncclSuccess);
}

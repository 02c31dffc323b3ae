/* Each rule of the double fires. Both ranks are in one process, on the devices 0 and 1. */
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../cuda/tests/scenario.h"

#define POLLS 200

struct rank {
	CUcontext context;
	CUstream stream;
	void *buffer;
	ncclComm_t comm;
};

static struct rank ranks[2];
static struct rank *const sender = &ranks[0], *const receiver = &ranks[1];

static void enter(const struct rank *rank)
{
	assert_ok(cuCtxSetCurrent(rank->context));
}

static ncclResult_t state_of(ncclComm_t comm)
{
	ncclResult_t state;

	assert_ok(ncclCommGetAsyncError(comm, &state));
	return state;
}

static ncclUniqueId new_id(void)
{
	ncclUniqueId id;

	assert_ok(ncclGetUniqueId(&id));
	return id;
}

static ncclResult_t init(ncclComm_t *comm, ncclUniqueId id, int rank)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	config.blocking = 0;
	return ncclCommInitRankConfig(comm, 2, id, rank, &config);
}

static void begin_rank(int index, CUdevice device, ncclUniqueId id)
{
	struct rank *rank = &ranks[index];

	rank->context = use_device(device);
	rank->stream = new_stream(CU_STREAM_NON_BLOCKING);
	rank->buffer = (void *)(uintptr_t)new_window(device, 1);
	assert_int_equal(init(&rank->comm, id, index), ncclInProgress);
}

/* Gives the first rank's state. */
static ncclResult_t poll_both(void)
{
	for (int i = 0; i < POLLS; i++)
		state_of(ranks[i % 2].comm);
	return state_of(ranks[0].comm);
}

static void meet(void)
{
	ncclUniqueId id = new_id();

	begin_rank(0, 0, id);
	begin_rank(1, 1, id);
	assert_ok(poll_both());
}

static ncclResult_t post(const struct rank *rank, bool sends, size_t count, ncclDataType_t type)
{
	int peer = rank == ranks;

	enter(rank);
	return sends ? ncclSend(rank->buffer, count, type, peer, rank->comm, rank->stream)
		     : ncclRecv(rank->buffer, count, type, peer, rank->comm, rank->stream);
}

static void launch(const struct rank *rank, bool sends, size_t count, ncclDataType_t type)
{
	assert_int_equal(post(rank, sends, count, type), ncclInProgress);
	while (state_of(rank->comm) == ncclInProgress)
		continue;
}

static bool finishes(const struct rank *rank)
{
	enter(rank);
	for (int i = 0; i < POLLS; i++)
		if (cuStreamQuery(rank->stream) == CUDA_SUCCESS)
			return true;
	return false;
}

static unsigned char first_byte(const struct rank *rank)
{
	return peek((uintptr_t)rank->buffer);
}

static void bytes_move_only_once_both_have_launched(void)
{
	meet();
	assert_ok(cuda_double_write(0, (uintptr_t)sender->buffer, "x", 1));
	launch(sender, true, 1, ncclUint8);
	assert_false(finishes(sender));
	assert_int_equal(post(receiver, false, 1, ncclUint8), ncclInProgress);
	assert_true(finishes(receiver));
	assert_int_equal(first_byte(receiver), JUNK_BYTE);
	assert_ok(poll_both());
	assert_true(finishes(receiver));
	assert_true(finishes(sender));
	assert_int_equal(first_byte(receiver), 'x');
}

static void one_group_can_exchange_both_ways(void)
{
	meet();
	for (int i = 0; i < 2; i++) {
		assert_ok(ncclGroupStart());
		assert_ok(ncclGroupStart());
		assert_ok(post(&ranks[i], true, UNIT, ncclUint8));
		assert_ok(ncclGroupEnd());
		assert_ok(post(&ranks[i], false, UNIT, ncclUint8));
		assert_int_equal(ncclGroupEnd(), ncclInProgress);
	}
	assert_ok(poll_both());
	assert_true(finishes(sender) && finishes(receiver));
}

static void assert_mismatch(void)
{
	assert_false(finishes(receiver));
	assert_violation(state_of(receiver->comm), ncclInvalidUsage, "mismatch");
}

static void counts_must_agree(void)
{
	meet();
	launch(sender, true, 8, ncclUint8);
	launch(receiver, false, 9, ncclUint8);
	assert_mismatch();
}

static void types_must_agree(void)
{
	meet();
	launch(sender, true, 8, ncclInt32);
	launch(receiver, false, 8, ncclFloat32);
	assert_mismatch();
}

static void sends_must_not_cross(void)
{
	meet();
	launch(sender, true, 8, ncclUint8);
	launch(receiver, true, 8, ncclUint8);
	assert_mismatch();
}

static void order_within_a_group_must_agree(void)
{
	meet();
	for (size_t i = 0; i < 2; i++) {
		assert_ok(ncclGroupStart());
		assert_ok(post(&ranks[i], !i, 8 + i, ncclUint8));
		assert_ok(post(&ranks[i], !i, 9 - i, ncclUint8));
		assert_int_equal(ncclGroupEnd(), ncclInProgress);
	}
	assert_ok(poll_both());
	assert_mismatch();
}

static void call_while_in_progress_ruins_the_communicator(void)
{
	meet();
	assert_int_equal(post(sender, true, 1, ncclUint8), ncclInProgress);
	assert_violation(post(sender, true, 1, ncclUint8), ncclInvalidArgument, "in progress");
	assert_violation(post(sender, true, 1, ncclUint8), ncclInvalidArgument, "must be aborted");
}

static void communicators_of_a_device_must_not_overlap(void)
{
	ncclComm_t comm;

	meet();
	struct rank busy = *sender;

	meet();
	enter(&busy);
	assert_int_equal(ncclSend(busy.buffer, 1, ncclUint8, 1, busy.comm, busy.stream),
			 ncclInProgress);
	assert_violation(post(sender, true, 1, ncclUint8), ncclInvalidUsage, "unsafe order");
	assert_violation(ncclCommAbort(sender->comm), ncclInvalidUsage, "unsafe order");
	assert_violation(init(&comm, new_id(), 0), ncclInvalidUsage, "unsafe order");
}

static void *intrude(void *unused)
{
	assert_violation(post(sender, true, 1, ncclUint8), ncclInvalidUsage, "another thread");
	assert_violation(ncclCommAbort(sender->comm), ncclInvalidUsage, "another thread");
	assert_violation(ncclGroupEnd(), ncclInvalidUsage, "no open group");
	return NULL;
}

static void open_group_excludes_other_threads_init_and_abort(void)
{
	pthread_t thread;
	ncclComm_t comm;

	meet();
	assert_ok(ncclGroupStart());
	assert_ok(post(sender, true, 1, ncclUint8));
	assert_ok(pthread_create(&thread, NULL, intrude, NULL));
	assert_ok(pthread_join(thread, NULL));
	assert_violation(init(&comm, new_id(), 0), ncclInvalidUsage, "inside a group");
	assert_violation(ncclCommAbort(sender->comm), ncclInvalidUsage, "before the group");
}

static void operation_checks_its_arguments(void)
{
	meet();
	assert_violation(ncclSend(sender->buffer, 1, ncclUint8, 1, sender->comm, sender->stream),
			 ncclInvalidUsage, "not current");
	assert_violation(ncclSend(NULL, 1, ncclUint8, 1, receiver->comm, NULL), ncclInvalidArgument,
			 "not the other rank");
	assert_violation(post(sender, true, 1, ncclNumTypes), ncclInvalidArgument, "known type");
	assert_ok(ncclCommAbort(sender->comm));
	assert_violation(post(sender, true, 1, ncclUint8), ncclInvalidArgument, "not a live");
}

static void init_checks_its_arguments(void)
{
	ncclConfig_t zeroed = { 0 }, blocking = NCCL_CONFIG_INITIALIZER;
	ncclUniqueId id = new_id(), forged = { "?" };
	ncclComm_t comm;

	assert_ok(cuInit(0));
	assert_violation(init(&comm, id, 0), ncclUnhandledCudaError, "no device");
	use_device(0);
	assert_violation(ncclCommInitRankConfig(&comm, 2, id, 0, &zeroed), ncclInvalidArgument,
			 "NCCL_CONFIG_INITIALIZER");
	assert_violation(ncclCommInitRankConfig(&comm, 2, id, 0, &blocking), ncclInvalidUsage,
			 "blocking");
	assert_violation(init(&comm, id, 2), ncclInvalidArgument, "rank 2 of 2");
	assert_violation(init(&comm, forged, 0), ncclInvalidArgument, "ncclGetUniqueId");
	assert_int_equal(init(&comm, id, 0), ncclInProgress);
	assert_violation(init(&comm, id, 0), ncclInvalidUsage, "used before");
	setenv("NCCL_DOUBLE_COMMS", "1", 1);
	assert_violation(init(&comm, new_id(), 0), ncclUnhandledCudaError, "room for only 1");
	setenv("NCCL_COMM_ID", "127.0.0.1:1", 1);
	assert_violation(ncclGetUniqueId(&id), ncclInvalidUsage, "NCCL_COMM_ID");
}

static ncclResult_t meet_with(CUdevice device, const char *variable, const char *value)
{
	ncclUniqueId id = new_id();

	begin_rank(0, 0, id);
	setenv(variable, value, 1);
	begin_rank(1, device, id);
	unsetenv(variable);
	return poll_both();
}

static void ranks_need_one_version_and_two_gpus_or_hosts(void)
{
	unsetenv("NCCL_HOSTID");
	assert_violation(meet_with(1, "NCCL_DOUBLE_VERSION", "1"), ncclInvalidUsage, "versions");
	assert_violation(meet_with(0, "NCCL_HOSTID", ""), ncclInvalidUsage, "Duplicate GPU");
	assert_ok(meet_with(0, "NCCL_HOSTID", "elsewhere"));
}

static void lose_sender(const char *loss)
{
	assert_ok(chdir(getenv("CUDA_DOUBLE_DIR") ?: "/nonexistent"));
	FILE *file = fopen("nccl.loss", "we");

	assert_non_null(file);
	fputs(loss, file);
	fclose(file);
	meet();
	launch(receiver, false, 8, ncclUint8);
	assert_ok(ncclCommAbort(sender->comm));
}

static void lost_peer_hangs_until_an_abort_that_leaves_junk(void)
{
	lose_sender("hang");
	assert_false(finishes(receiver));
	assert_ok(state_of(receiver->comm));
	assert_ok(ncclCommAbort(receiver->comm));
	assert_int_equal(first_byte(receiver), JUNK_BYTE);
	assert_true(finishes(receiver));
	assert_int_not_equal(first_byte(receiver), JUNK_BYTE);
}

static void lost_peer_can_be_an_error(void)
{
	lose_sender("error");
	assert_false(finishes(receiver));
	assert_int_equal(state_of(receiver->comm), ncclRemoteError);
}

static void lost_peer_can_look_like_success(void)
{
	lose_sender("junk");
	assert_true(finishes(receiver));
	assert_ok(state_of(receiver->comm));
}

static void leak_and_exit(void)
{
	meet();
	exit(0);
}

static void leaked_communicator_is_reported(void)
{
	child_wait(child_start(leak_and_exit));
	assert_reported("2 communicators were leaked");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(bytes_move_only_once_both_have_launched),
		SCENARIO(one_group_can_exchange_both_ways),
		SCENARIO(counts_must_agree),
		SCENARIO(types_must_agree),
		SCENARIO(sends_must_not_cross),
		SCENARIO(order_within_a_group_must_agree),
		SCENARIO(call_while_in_progress_ruins_the_communicator),
		SCENARIO(communicators_of_a_device_must_not_overlap),
		SCENARIO(open_group_excludes_other_threads_init_and_abort),
		SCENARIO(operation_checks_its_arguments),
		SCENARIO(init_checks_its_arguments),
		SCENARIO(ranks_need_one_version_and_two_gpus_or_hosts),
		SCENARIO(lost_peer_hangs_until_an_abort_that_leaves_junk),
		SCENARIO(lost_peer_can_be_an_error),
		SCENARIO(lost_peer_can_look_like_success),
		SCENARIO(leaked_communicator_is_reported),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

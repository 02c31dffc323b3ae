/* The baseline for NCCL: ncclSend and ncclRecv between two processes, with nothing around them. */
#include <stdio.h>

#include "tools/bench/paths.h"

#if TFS_BENCH_HAVE_NCCL

#include <nccl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/loader.h"
#include "common/text.h"

#define RUN_LIMIT_S 120 /* NCCL has no deadline of its own */

#define NCCL_SYMBOLS(X)           \
	X(ncclCommAbort)          \
	X(ncclCommGetAsyncError)  \
	X(ncclCommInitRankConfig) \
	X(ncclGetErrorString)     \
	X(ncclGetUniqueId)        \
	X(ncclRecv)               \
	X(ncclSend)

enum {
	SENDER,
	RECEIVER,
	RANKS
};

struct rank {
	struct tfs_bench *bench;
	int number;
	int peer_fd;
	ncclComm_t communicator;
	void *data;
};

#define SYMBOL(name) TFS_SYMBOL(struct api, name)

static struct api {
#define MEMBER(name) __typeof__(name) *(name);
	NCCL_SYMBOLS(MEMBER)
#undef MEMBER
} nccl;

/* Returns NULL, or what is wrong. */
static const char *load(void)
{
	static const struct tfs_symbol symbols[] = { NCCL_SYMBOLS(SYMBOL) };
	static struct tfs_why why;

	return tfs_library_load("libnccl.so.2", symbols, TFS_COUNT(symbols), &nccl, &why) ? why.text
											  : NULL;
}

void tfs_bench_nccl_probe(struct tfs_bench_host *host)
{
	const char *why = load();

	tfs_copy_text(host->no_nccl, sizeof(host->no_nccl), why ? why : "");
}

static void require(ncclResult_t result, const char *action)
{
	if (result != ncclSuccess)
		tfs_bench_fail("cannot %s: %s; NCCL_DEBUG=WARN says more", action,
			       nccl.ncclGetErrorString(result));
}

static void settle(const struct rank *rank, ncclResult_t result, const char *action)
{
	while (result == ncclInProgress)
		require(nccl.ncclCommGetAsyncError(rank->communicator, &result), action);
	require(result, action);
}

static void meet(const struct rank *rank)
{
	char token = 0;

	tfs_bench_write_all(rank->peer_fd, &token, 1);
	tfs_bench_read_all(rank->peer_fd, &token, 1);
}

static void join(struct rank *rank)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	ncclUniqueId id;

	if (rank->number == SENDER) {
		require(nccl.ncclGetUniqueId(&id), "make an NCCL id");
		tfs_bench_write_all(rank->peer_fd, &id, sizeof(id));
	} else {
		tfs_bench_read_all(rank->peer_fd, &id, sizeof(id));
	}
	/* Blocking calls are the fastest, but the test double refuses them. */
	config.blocking = !rank->bench->report->host.gpu_is_double;
	settle(rank,
	       nccl.ncclCommInitRankConfig(&rank->communicator, RANKS, id, rank->number, &config),
	       "make an NCCL communicator");
}

static void send_once(const struct rank *rank, size_t size, size_t run)
{
	tfs_bench_fill(rank->bench->memory, rank->data, size, run, 0);
	meet(rank);
	settle(rank, nccl.ncclSend(rank->data, size, ncclUint8, RECEIVER, rank->communicator, NULL),
	       "send by NCCL");
	tfs_bench_cuda_finish();
}

static double receive_once_s(const struct rank *rank, size_t size, size_t run)
{
	double start, seconds;

	meet(rank);
	start = tfs_bench_now_s();
	settle(rank, nccl.ncclRecv(rank->data, size, ncclUint8, SENDER, rank->communicator, NULL),
	       "receive by NCCL");
	tfs_bench_cuda_finish();
	seconds = tfs_bench_now_s() - start;
	tfs_bench_verify(rank->bench->memory, rank->data, size, run, 0);
	return seconds;
}

static _Noreturn void be_rank(struct rank *rank, struct tfs_bench_result *result)
{
	struct tfs_bench *bench = rank->bench;
	const struct tfs_bench_options *options = bench->options;
	size_t size = options->bulk_bytes;
	const char *why;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(RUN_LIMIT_S);
	tfs_bench_name_nccl_host(options, rank->number == SENDER ? "sender" : "receiver");
	tfs_bench_use_device(bench, rank->number == SENDER ? options->device : options->far_device);
	if ((why = load()))
		tfs_bench_fail("cannot load NCCL: %s", why);
	rank->data = bench->memory->allocate(size);
	join(rank);
	for (size_t run = 0; run <= options->runs; run++) {
		alarm(RUN_LIMIT_S);
		if (rank->number == SENDER)
			send_once(rank, size, run);
		else
			tfs_bench_result_sample(
				result, tfs_bench_gb_per_s(size, receive_once_s(rank, size, run)));
	}
	meet(rank);
	require(nccl.ncclCommAbort(rank->communicator), "end an NCCL communicator");
	bench->memory->release(rank->data);
	bench->memory->close();
	exit(EXIT_SUCCESS);
}

/* This process only watches: when one rank fails, its own end takes the other with it. */
void tfs_bench_raw_nccl(struct tfs_bench *bench)
{
	struct tfs_bench_result *result = tfs_bench_report_add(bench->report, TFS_BENCH_RAW_NCCL,
							       "GB/s", bench->options->bulk_bytes);
	int fds[RANKS], status = 0;

	tfs_copy_text(result->transport, sizeof(result->transport), "nccl");
	tfs_bench_require_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds),
				 "make a socket pair");
	for (int number = 0; number < RANKS; number++)
		if (tfs_bench_require_system(fork(), "fork") == 0)
			be_rank(&(struct rank){ bench, number, fds[number] }, result);
	for (int number = 0; number < RANKS; number++) {
		close(fds[number]);
		tfs_bench_require_system(wait(&status), "wait for a rank");
		if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
			tfs_bench_fail("raw NCCL stood still for %d s", RUN_LIMIT_S);
		if (status)
			tfs_bench_fail("a rank of raw NCCL failed");
	}
}

#else

void tfs_bench_nccl_probe(struct tfs_bench_host *host)
{
	snprintf(host->no_nccl, sizeof(host->no_nccl), "this build left NCCL out");
}

void tfs_bench_raw_nccl(struct tfs_bench *bench)
{
	tfs_bench_fail("this build left NCCL out");
}

#endif

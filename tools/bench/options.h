#ifndef TFS_TOOLS_BENCH_OPTIONS_H
#define TFS_TOOLS_BENCH_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TFS_BENCH_RUNS_MAX 100
#define TFS_BENCH_SMALL_BYTES 4096

struct tfs_bench_options {
	bool help;
	bool json;
	bool quick;
	bool encrypts, verifies;
	const char *only;	 /* one case's name, or NULL for all */
	const char *transport;	 /* as `tensorfs mount` takes it */
	uint32_t device;	 /* TENSORFS_HOST or TENSORFS_GPU(n) */
	uint32_t far_device;	 /* the consumer's; it differs only where a case chooses GPUs */
	const char *rdma_device; /* or NULL */
	size_t runs;		 /* warm ones, which follow one cold run */
	size_t bulk_bytes;	 /* a tensor or file that moves between the nodes */
	size_t local_bytes;	 /* a tensor that is viewed where it already is */
	uint64_t keys;
	uint64_t wait_s;      /* for Python, in each case that it measures */
	size_t many;	      /* the tensors of a batch, and the waiters */
	size_t round_trips;   /* in one run of a latency case */
	unsigned int watch_s; /* how long iperf3 runs, and an idle daemon is watched */
};

/* Returns -EINVAL after saying what is wrong. The strings stay those of argv. */
int tfs_bench_options_parse(int argc, char **argv, struct tfs_bench_options *options);

void tfs_bench_options_print_help(void);

#endif

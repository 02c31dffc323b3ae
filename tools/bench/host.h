/* What this host offers. There are no pointers in it, so that a child can find it out. */
#ifndef TFS_TOOLS_BENCH_HOST_H
#define TFS_TOOLS_BENCH_HOST_H

#include <stdbool.h>

#define TFS_BENCH_REASON_MAX 200

struct tfs_bench_host {
	/* Why each cannot be used; empty if it can. */
	char no_gpu[TFS_BENCH_REASON_MAX];
	char no_nccl[TFS_BENCH_REASON_MAX];
	char no_rdma[TFS_BENCH_REASON_MAX];

	int gpu_count;
	bool gpu_is_double;
	char rdma_device[64];
	bool rdma_is_software;
};

/* Each fills in its own part. They load libraries that do not survive a fork. */
void tfs_bench_cuda_probe(struct tfs_bench_host *host);
void tfs_bench_nccl_probe(struct tfs_bench_host *host);

/* Takes the device that is `wanted`, or the first active one if that is NULL. */
void tfs_bench_verbs_probe(struct tfs_bench_host *host, const char *wanted);

#endif

/* The paths case: one large tensor over each transport and kind of memory that the host has. */
#ifndef TFS_TOOLS_BENCH_PATHS_H
#define TFS_TOOLS_BENCH_PATHS_H

#include "tools/bench/case.h"

struct tfs_bench_path {
	const char *name, *transport;
	bool on_gpu;
	void (*raw)(struct tfs_bench *bench); /* needs no nodes, and starts CUDA itself; or NULL */
};

/* Ends with a row of zeros. */
extern const struct tfs_bench_path tfs_bench_paths[];

/* Sets the devices to the chosen GPU, or else the first, and to the one after it. */
void tfs_bench_choose_gpus(const struct tfs_bench_host *host, struct tfs_bench_options *options);

/* The options for one path. False if it is left out: by the user, or with a note that says why. */
bool tfs_bench_path_prepare(const struct tfs_bench_path *path, struct tfs_bench_report *report,
			    const struct tfs_bench_options *given,
			    struct tfs_bench_options *options);

/* The case for the path that bench->options describe. */
void tfs_bench_path(struct tfs_bench *bench);

/* These measure from options->device to options->far_device. */
void tfs_bench_raw_nccl(struct tfs_bench *bench);
void tfs_bench_raw_rdma(struct tfs_bench *bench);

#define TFS_BENCH_RAW_NCCL "raw-nccl"
#define TFS_BENCH_RAW_RDMA_HOST "raw-rdma-host"
#define TFS_BENCH_RAW_RDMA_GPU "raw-rdma-gpu"

/*
 * NCCL refuses two ranks on one GPU unless it takes them for two hosts. Call this before starting
 * each rank, with a name for it, and with NULL afterwards.
 */
void tfs_bench_name_nccl_host(const struct tfs_bench_options *options, const char *name);

#endif

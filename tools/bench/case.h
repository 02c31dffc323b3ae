/*
 * What a case is given, and what it may use. Each case runs in a process of its own, against fresh
 * nodes that its parent stops. So nothing here returns an error: it ends that process instead.
 */
#ifndef TFS_TOOLS_BENCH_CASE_H
#define TFS_TOOLS_BENCH_CASE_H

#include <tensorfs/tensorfs.h>

#include "common/util.h"
#include "tools/bench/cluster.h"
#include "tools/bench/memory.h"
#include "tools/bench/report.h"

#define TFS_BENCH_BLOCK_BYTES TFS_MIB

struct tfs_bench {
	const struct tfs_bench_options *options;
	const struct tfs_bench_cluster *cluster;
	const struct tfs_bench_memory *memory; /* that of options->device, to begin with */
	struct tfs_bench_report *report;
	struct tensorfs *producer;
	struct tensorfs *consumer;
};

/* The cases. A new one also needs a row in the table in bench.c. */
void tfs_bench_transfer(struct tfs_bench *bench);
void tfs_bench_latency(struct tfs_bench *bench);
void tfs_bench_batch(struct tfs_bench *bench);
void tfs_bench_view(struct tfs_bench *bench);
void tfs_bench_files(struct tfs_bench *bench);
void tfs_bench_idle(struct tfs_bench *bench);
void tfs_bench_keys(struct tfs_bench *bench);
void tfs_bench_members(struct tfs_bench *bench);
void tfs_bench_waiters(struct tfs_bench *bench);

/* These run PyTorch on GPUs. They get nodes, but neither connections nor bench->memory. */
void tfs_bench_strided(struct tfs_bench *bench);
void tfs_bench_matmul(struct tfs_bench *bench);

/* Times a large tensor from options->device on one node to options->far_device on the other. */
struct tfs_bench_result *tfs_bench_measure_transfer(struct tfs_bench *bench, const char *name);

/* Makes bench->memory that of the host or of a GPU. */
void tfs_bench_use_device(struct tfs_bench *bench, uint32_t device);

/* The baselines. Each is measured by the first case that asks for it. */
const struct tfs_bench_result *tfs_bench_baseline_copy(struct tfs_bench *bench);
const struct tfs_bench_result *tfs_bench_baseline_tcp(struct tfs_bench *bench);
const struct tfs_bench_result *tfs_bench_baseline_sendfile(struct tfs_bench *bench);
const struct tfs_bench_result *tfs_bench_baseline_tcp_batch(struct tfs_bench *bench);
const struct tfs_bench_result *tfs_bench_baseline_tcp_latency(struct tfs_bench *bench);
const struct tfs_bench_result *tfs_bench_baseline_tls(struct tfs_bench *bench);
const struct tfs_bench_result *tfs_bench_baseline_iperf(struct tfs_bench *bench); /* or NULL */

/* A socket that listens on a free port of loopback. */
int tfs_bench_listen(uint16_t *port);
void tfs_bench_connect(int *near_fd, int *far_fd); /* the two ends of one there */

_Noreturn void tfs_bench_fail(const char *format, ...) TFS_PRINTF(1, 2);

/* For what libtensorfs returns. */
void tfs_bench_require(int err, const char *action);

/* For what a system call returns, which it passes on. */
long tfs_bench_require_system(long result, const char *action);

/* Zeroed; give it to free(). */
void *tfs_bench_allocate(size_t count, size_t size);

void tfs_bench_write_all(int fd, const void *data, size_t size);
void tfs_bench_read_all(int fd, void *data, size_t size);

double tfs_bench_now_s(void);
double tfs_bench_gb_per_s(size_t bytes, double seconds);

/* How much of `size` is left for the block that starts at `offset`. */
size_t tfs_bench_block_bytes(size_t size, size_t offset);

struct tensorfs_desc tfs_bench_describe_bytes(uint64_t size);
void tfs_bench_note_transport(struct tfs_bench_result *result,
			      const struct tensorfs_tensor *tensor);

/* Items that are named "0", "1" and so on. One free() releases them and their keys. */
struct tensorfs_item *tfs_bench_create_items(size_t count);

/* Makes the items the consecutive parts of `data`, of `size` bytes each. */
void tfs_bench_point_items(struct tensorfs_item *items, size_t count, uint32_t device, void *data,
			   size_t size);

/* Checks that views hold the consecutive parts of the seed's pattern, and releases them. */
void tfs_bench_verify_items(struct tfs_bench *bench, const struct tfs_bench_memory *memory,
			    struct tensorfs_item *items, size_t count, size_t size, uint64_t seed);

#endif

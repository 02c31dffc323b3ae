/* One RDMA device, with two queue pairs that are connected to each other. Failures end the case. */
#ifndef TFS_TOOLS_BENCH_NIC_H
#define TFS_TOOLS_BENCH_NIC_H

#include <infiniband/verbs.h>

#define TFS_BENCH_NIC_DEPTH 16

struct tfs_bench_nic {
	struct ibv_context *context;
	uint8_t port;
	struct ibv_port_attr port_state;
	struct ibv_pd *domain;
	struct ibv_cq *completions;
	struct ibv_qp *reader, *responder;
};

void tfs_bench_nic_open(struct tfs_bench_nic *nic, const char *name);
void tfs_bench_nic_close(struct tfs_bench_nic *nic);

/* Tries `dmabuf_fd` first, unless it is -1. Gives NULL, and errno, if the memory is refused. */
struct ibv_mr *tfs_bench_nic_register(const struct tfs_bench_nic *nic, void *data, size_t size,
				      int dmabuf_fd);
void tfs_bench_nic_deregister(struct ibv_mr *region);

#endif

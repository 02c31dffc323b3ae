/*
 * What two ends compare to tell whether NCCL can join their GPUs, and whether it is the best way.
 */
#ifndef TFS_TRANSPORT_NCCL_IDENTITY_H
#define TFS_TRANSPORT_NCCL_IDENTITY_H

#include "common/buf.h"
#include "gpu/device.h"
#include "gpu/nvml.h"

struct tfs_nccl_identity {
	uint32_t version;
	uint8_t gpu; /* its place among its node's GPUs */
	uint8_t uuid[16];
	char pci_address[16];
	char host[256]; /* equal where NCCL takes two processes to be on one host */
	struct tfs_fabric fabric;
	bool has_fast_network; /* NCCL would use something better than sockets */
	struct tfs_buf peers;  /* the UUIDs of the GPUs that it can reach directly; never sent */
};

/* Blocks, but needs no context, so it costs no GPU memory. */
void tfs_nccl_identity_init(struct tfs_nccl_identity *identity, uint32_t version, uint8_t gpu,
			    const struct tfs_gpu_info *info, bool has_verbs);
void tfs_nccl_identity_finish(struct tfs_nccl_identity *identity);

void tfs_nccl_identity_put(struct tfs_buf *buf, const struct tfs_nccl_identity *identity);

/* Reads a peer's, which needs no finishing, and fails unless NCCL can join it with `own`. */
int tfs_nccl_identity_match(const struct tfs_nccl_identity *own, struct tfs_reader *reader,
			    struct tfs_nccl_identity *other, struct tfs_why *why);

/* Whether the bytes would go from GPU to GPU without passing a NIC. */
bool tfs_nccl_identity_is_near(const struct tfs_nccl_identity *own,
			       const struct tfs_nccl_identity *other);

/* Whether they would do that, or else pass neither sockets nor shared host memory. */
bool tfs_nccl_identity_is_fast(const struct tfs_nccl_identity *own,
			       const struct tfs_nccl_identity *other);

#endif

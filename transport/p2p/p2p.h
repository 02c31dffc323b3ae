/*
 * Moves tensors between GPUs that can reach each other's memory: on one host, or in one NVLink
 * fabric. The receiver maps the holder's segments and copies from them with a copy engine, so no
 * kernel takes time from a job on either GPU.
 */
#ifndef TFS_TRANSPORT_P2P_P2P_H
#define TFS_TRANSPORT_P2P_P2P_H

#include "transport/transport.h"

/* Blocks, but needs no context. Gives -ENODEV on a node without a GPU. */
int tfs_p2p_create(struct tfs_exchange *exchange, struct tfs_memory *memory,
		   struct tfs_transport **out, struct tfs_why *why);

#endif

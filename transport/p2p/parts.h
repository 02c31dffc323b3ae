/* The insides of the P2P transport. Loop thread only, except where it says otherwise. */
#ifndef TFS_TRANSPORT_P2P_PARTS_H
#define TFS_TRANSPORT_P2P_PARTS_H

#include "gpu/nvml.h"
#include "transport/exchange.h"

/* How a receiver comes by a segment. */
enum tfs_p2p_way {
	TFS_P2P_NO_WAY,
	TFS_P2P_BY_DESCRIPTOR,
	TFS_P2P_BY_FABRIC,
};

/* Where a node hands out descriptors: an abstract socket, which any process there can find. */
struct tfs_p2p_address {
	uint8_t name[16], secret[16];
};

/* Sent to that socket, along with a socket for the answer: a status, and the descriptor. */
struct tfs_p2p_request {
	uint8_t secret[16];
	uint64_t receiver, transfer, offset, serial;
};

struct tfs_p2p_device {
	const struct tfs_gpu_info *info;
	struct tfs_fabric fabric;
	struct tfs_buf reachable;   /* the UUIDs of the GPUs whose memory it can access */
	struct tfs_workers *worker; /* one thread, which maps, copies and unmaps */
	struct tfs_list imports;
};

struct tfs_p2p {
	struct tfs_transport transport;
	char place[80]; /* equal for processes that can reach each other's abstract sockets */
	struct tfs_p2p_address address;
	struct tfs_watch socket;
	size_t device_count;
	struct tfs_p2p_device devices[];
};

static inline struct tfs_p2p *tfs_p2p_of(struct tfs_transport *transport)
{
	return tfs_container_of(transport, struct tfs_p2p, transport);
}

/* Of a transfer whose end is on a GPU. */
static inline struct tfs_p2p_device *tfs_p2p_device_of(struct tfs_transport *transport,
						       const struct tfs_transfer *transfer)
{
	return &tfs_p2p_of(transport)->devices[transfer->pool->space - TENSORFS_GPU(0)];
}

/* descriptors.c. The second is for workers, and ends early once `is_cancelled` is set. */
int tfs_p2p_listen(struct tfs_p2p *p2p, struct tfs_why *why);
int tfs_p2p_ask(const struct tfs_p2p_address *address, struct tfs_p2p_request request,
		uint64_t deadline_ms, const atomic_bool *is_cancelled, int *fd,
		struct tfs_why *why);

/* fetch.c */
void tfs_p2p_fetch(struct tfs_transport *transport, struct tfs_transfer *transfer,
		   struct tfs_bytes description);
void tfs_p2p_cancel(struct tfs_transport *transport, struct tfs_transfer *transfer);
void tfs_p2p_drop_imports(struct tfs_p2p_device *device); /* no fetch is left */

#endif

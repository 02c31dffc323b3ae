/* One end of a reliable connection. For workers: opening, joining and closing all block. */
#ifndef TFS_TRANSPORT_VERBS_QUEUE_H
#define TFS_TRANSPORT_VERBS_QUEUE_H

#include "transport/verbs/nic.h"

struct tfs_queue_end {
	struct tfs_port port;
	uint32_t number, first_packet;
};

struct tfs_queue {
	/* The caller's to set. */
	const struct tfs_nic *nic;
	struct tfs_nic_address own;
	unsigned depth; /* READs that it can have posted; 0 for the end that serves them */
	struct tfs_queue_end other; /* before joining */

	struct ibv_comp_channel *channel; /* does not block; only with a depth */
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	uint32_t first_packet;
};

/* Close it even after an error. */
int tfs_queue_open(struct tfs_queue *queue, struct tfs_why *why);
int tfs_queue_join(struct tfs_queue *queue, struct tfs_why *why);

/* Stops it and collects what is `outstanding`. The NIC then touches no memory on its behalf. */
void tfs_queue_close(struct tfs_queue *queue, size_t outstanding);

/* Explains that a NIC has no reliable connections. */
int tfs_queue_refuse(const struct tfs_nic *nic, struct tfs_why *why);

void tfs_put_queue_end(struct tfs_buf *buf, const struct tfs_queue *queue);
void tfs_get_queue_end(struct tfs_reader *reader, struct tfs_queue_end *end);

#endif

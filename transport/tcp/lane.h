/* The insides of the TCP transport: fetch.c has the receiver's lanes, and serve.c the holder's. */
#ifndef TFS_TRANSPORT_TCP_LANE_H
#define TFS_TRANSPORT_TCP_LANE_H

#include "gpu/external.h"
#include "transport/exchange.h"

/* u64 transfer, u64 offset, u64 size. The answer is those bytes, and nothing else. */
#define TFS_LANE_REQUEST_SIZE 24

struct tfs_tcp {
	struct tfs_transport transport;
	struct tfs_listener *listener;
	struct tfs_acceptor acceptor;
	unsigned streams;

	/* Apart, or two nodes whose workers were all receiving would wait for each other. */
	struct tfs_workers *senders, *receivers;
	struct tfs_list fetching, serving; /* lanes */
	struct tfs_list stripes;	   /* that wait for a lane */
};

/* Some bytes of a transfer, counted with its blocks laid end to end. */
struct tfs_range {
	struct tfs_transfer *transfer;
	uint64_t offset, size;
	uint64_t paused_ms; /* receiver: between tries, since the last that brought a byte */
};

/* Idle, the loop watches it. Busy, a worker blocks on it, and shutdown() is what cancels that. */
struct tfs_lane {
	struct tfs_list link;
	struct tfs_tcp *tcp;
	uint64_t peer;
	int fd;
	struct tfs_tls *tls; /* NULL unless it is encrypted */
	uint64_t received;
	struct tfs_watch watch;
	struct tfs_dial *dial;
	struct tfs_range range; /* its transfer is NULL while the lane is idle */
	uint64_t arrived;	/* receiver: the bytes of the range that are in place */
	bool is_cut;
	uint8_t request[TFS_LANE_REQUEST_SIZE];
	size_t request_size;
	struct tfs_job job;
	struct tfs_move move; /* in place of the job, for external blocks */
	tfs_job_fn *done;
	int err;
	struct tfs_why why;
};

static inline struct tfs_tcp *tfs_tcp_of(struct tfs_transport *transport)
{
	return tfs_container_of(transport, struct tfs_tcp, transport);
}

/* tcp.c */
struct tfs_lane *tfs_lane_create(struct tfs_tcp *tcp, struct tfs_list *list, uint64_t peer);
void tfs_lane_adopt(struct tfs_lane *lane, int fd, struct tfs_tls *tls);
void tfs_lane_cut(struct tfs_lane *lane);
void tfs_lane_destroy(struct tfs_lane *lane);

/* pump.c. Moves the lane's range, sets its `err`, and then runs `done` with its job. */
void tfs_lane_pump(struct tfs_lane *lane, bool is_inward, tfs_job_fn *done);
/* Stops waiting for the client that has the socket, if one has. `done` follows with that result. */
void tfs_lane_end_move(struct tfs_lane *lane, int err);

/* fetch.c */
void tfs_tcp_fetch(struct tfs_transport *transport, struct tfs_transfer *transfer,
		   struct tfs_bytes description);
void tfs_tcp_cancel(struct tfs_transport *transport, struct tfs_transfer *transfer);
int tfs_tcp_on_refusal(struct tfs_transport *transport, uint64_t peer, struct tfs_bytes message);

/* serve.c */
void tfs_tcp_enter(struct tfs_acceptor *acceptor, uint64_t peer, int fd, struct tfs_tls *tls);
void tfs_tcp_withdraw(struct tfs_transport *transport, struct tfs_transfer *transfer,
		      bool was_delivered);

#endif

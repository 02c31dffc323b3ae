/* The two control streams with one peer. links.c owns them; outbound.c and inbound.c do the I/O. */
#ifndef TFS_TRANSPORT_NET_LINK_H
#define TFS_TRANSPORT_NET_LINK_H

#include "transport/net/links.h"

#define TFS_FRAME_HEADER 5 /* u32 size of the rest, u8 channel */

/* Buffers that a burst has grown past this are given back when it is over. */
#define TFS_BUFFER_KEPT (128 * TFS_KIB)

/* Tensors may ride on a link until it has this much unacknowledged: 50 ms at 20 Mb/s. */
#define TFS_INLINE_WINDOW (128 * TFS_KIB)

struct tfs_outbound {
	struct tfs_dial *dial;
	struct tfs_watch watch;
	struct tfs_tls *tls;
	struct tfs_task flush;
	struct tfs_poller linger; /* the flush of messages that are in no hurry */
	uint64_t lingers_until_ns;
	struct tfs_buf stream; /* everything that may have to be sent again */
	uint64_t base;	       /* the stream's offset of its first byte */
	uint64_t acked, sent;  /* offsets too */
	uint64_t resumed;      /* where this connection took over */
	uint64_t open_frame;   /* where a frame starts that can still grow */
	uint8_t open_channel;  /* 0 if there is none */
	uint8_t ack[8];
	size_t ack_size;
	struct tfs_timer redial;
	unsigned redials;		     /* since the last pulse */
	unsigned reset_handshakes, refusals; /* in a row */
};

struct tfs_inbound {
	struct tfs_watch watch;
	struct tfs_tls *tls;
	struct tfs_buf unread;
	uint64_t consumed, acked;
};

struct tfs_link {
	struct tfs_slot slot;
	uint64_t node;
	struct tfs_links *links;
	char name[64];
	struct tfs_endpoint endpoint; /* unknown while it has only called this node */
	bool is_reachable;
	bool is_dead; /* the last dials found nothing, or another node, at its address */
	unsigned silent_pulses, quiet_pulses;
	uint64_t carried; /* both ways, as of the last pulse */
	struct tfs_outbound out;
	struct tfs_inbound in;
	struct tfs_task removal;
};

static inline struct tfs_loop *tfs_link_loop(const struct tfs_link *link)
{
	return link->links->listener->loop;
}

void tfs_link_set_reachable(struct tfs_link *link, bool is_reachable, const char *why);

void tfs_outbound_dial(struct tfs_link *link); /* unless it is connected, or on its way */
void tfs_outbound_send(struct tfs_link *link, uint8_t channel, struct tfs_bytes message);
void tfs_outbound_send_later(struct tfs_link *link, uint8_t channel, struct tfs_bytes message);
void tfs_outbound_hang_up(struct tfs_link *link);

void tfs_inbound_start(struct tfs_link *link, int fd, struct tfs_tls *tls);
void tfs_inbound_acknowledge(struct tfs_link *link);
void tfs_inbound_hang_up(struct tfs_link *link);

#endif

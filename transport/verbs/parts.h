/*
 * Between verbs.c, which routes messages, and the two ends. At the receiver, fetch.c spreads READs
 * over the connections of path.c, and chunk.c takes them through staging. At the holder, serve.c
 * describes and stages, and accept.c keeps the other ends of those connections. Loop thread only.
 */
#ifndef TFS_TRANSPORT_VERBS_PARTS_H
#define TFS_TRANSPORT_VERBS_PARTS_H

#include "transport/exchange.h"
#include "transport/verbs/bounce.h"

/* Each starts with its type, and the id of a transfer or the serial number of a connection. */
enum tfs_verbs_message {
	TFS_VMSG_CONNECT = 1,
	TFS_VMSG_ACCEPT = 2,
	TFS_VMSG_STAGE = 3,
	TFS_VMSG_STAGED = 4,
	TFS_VMSG_UNSTAGE = 5,
};

/*
 * On RoCE, one connection takes one port of a bond, and one of the routes through the switches. So
 * a large transfer has several between the same two ports.
 */
#define TFS_LANES_MAX 4

struct tfs_verbs {
	struct tfs_transport transport;
	struct tfs_nics nics;
	struct tfs_registrar *registrars[TFS_SPACES_MAX]; /* by space */

	/* Apart, or two nodes could each wait for a buffer that the other's wait holds. */
	struct tfs_shelf sources, targets;

	struct tfs_table paths;
	struct tfs_list avoided; /* the paths that are, or once were */
	uint64_t last_serial;
	struct tfs_list fetches;
	struct tfs_task pump;

	struct tfs_list offers, responders;
};

static inline struct tfs_verbs *tfs_verbs_of(struct tfs_transport *transport)
{
	return tfs_container_of(transport, struct tfs_verbs, transport);
}

struct tfs_buf tfs_verbs_message(enum tfs_verbs_message type, uint64_t id);
void tfs_verbs_send(struct tfs_verbs *verbs, uint64_t peer, struct tfs_buf *message); /* frees it */

/* Each acts only on a message that is whole, and gives -EPROTO for any other. */
typedef int tfs_verbs_handler(struct tfs_verbs *verbs, uint64_t peer, uint64_t id,
			      struct tfs_reader *body);
tfs_verbs_handler tfs_verbs_on_connect, tfs_verbs_on_accept;
tfs_verbs_handler tfs_verbs_on_stage, tfs_verbs_on_staged, tfs_verbs_on_unstage;

void tfs_verbs_fetch(struct tfs_transport *transport, struct tfs_transfer *transfer,
		     struct tfs_bytes description);
void tfs_verbs_cancel(struct tfs_transport *transport, struct tfs_transfer *transfer);

void tfs_verbs_offer(struct tfs_transport *transport, struct tfs_transfer *transfer,
		     struct tfs_bytes proposal);
void tfs_verbs_withdraw(struct tfs_transport *transport, struct tfs_transfer *transfer,
			bool was_delivered);
bool tfs_offers_exist(const struct tfs_verbs *verbs, uint64_t peer);
void tfs_offers_review(struct tfs_verbs *verbs); /* a responder has closed */

void tfs_responders_cut(struct tfs_verbs *verbs, uint64_t peer); /* 0: all */
bool tfs_responders_are_closing(const struct tfs_verbs *verbs, uint64_t peer);

#endif

/* Between exchange.c, which routes messages, and its two ends: pull.c pulls and pin.c serves. */
#ifndef TFS_TRANSPORT_EXCHANGE_PARTS_H
#define TFS_TRANSPORT_EXCHANGE_PARTS_H

#include "transport/checksum.h"
#include "transport/exchange.h"

#define TFS_PULL_SET_TENSORS 4096

enum tfs_exchange_message {
	TFS_XMSG_PULL = 1,
	TFS_XMSG_OFFER = 2,
	TFS_XMSG_RELEASE = 3,
	TFS_XMSG_RELEASED = 4,
	TFS_XMSG_TRANSPORT = 5,	    /* its id is the transport's `via` */
	TFS_XMSG_VERIFIED_PULL = 6, /* a PULL whose RELEASED has a checksum */
};

/* What an OFFER says of each tensor. */
enum tfs_offer_item {
	TFS_ITEM_PINNED = 0,
	TFS_ITEM_GONE = 1,
	TFS_ITEM_INLINE = 2,  /* the bytes follow */
	TFS_ITEM_LATER = 3,   /* it is in another pool than the rest: ask again */
	TFS_ITEM_NOT_YET = 4, /* it is still arriving there: ask again in a moment */
	TFS_ITEM_FAILED = 5,  /* a status and why follow */
};

/* The order in which transports are tried. Within a rank, the receiver's own order stands. */
enum tfs_rank {
	TFS_RANK_PREFERRED,
	TFS_RANK_DIRECT,
	TFS_RANK_STAGED,
	TFS_RANK_LAST,
	TFS_RANKS
};

enum tfs_rank tfs_transport_rank(struct tfs_transport *transport,
				 const struct tfs_transfer *transfer);
void tfs_exchange_send(struct tfs_exchange *exchange, uint64_t peer, enum tfs_exchange_message type,
		       uint64_t id, struct tfs_bytes body);
void tfs_exchange_note_fallback(struct tfs_exchange *exchange, uint64_t peer,
				enum tensorfs_transport via, const char *why);
void tfs_transfer_add(struct tfs_transfer *transfer, struct tfs_block *block);

int tfs_pull_set_on_offer(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
			  struct tfs_reader *body);
int tfs_pull_set_on_released(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
			     struct tfs_reader *body);
void tfs_pull_sets_disconnect(struct tfs_exchange *exchange, uint64_t peer); /* 0: all */
void tfs_pull_sets_each(struct tfs_exchange *exchange,
			void (*visit)(void *, const struct tfs_transfer_report *), void *context);

int tfs_pin_on_pull(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
		    struct tfs_reader *body);
int tfs_pin_on_verified_pull(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
			     struct tfs_reader *body);
int tfs_pin_on_release(struct tfs_exchange *exchange, uint64_t peer, uint64_t id,
		       struct tfs_reader *body);
void tfs_pins_disconnect(struct tfs_exchange *exchange, uint64_t peer); /* 0: all */
void tfs_pins_each(struct tfs_exchange *exchange,
		   void (*visit)(void *, const struct tfs_transfer_report *), void *context);

#endif

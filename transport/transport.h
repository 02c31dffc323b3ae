/*
 * What a way of moving bytes must do. The exchange does the rest, the same for all of them:
 *
 *   receiver                                   holder
 *   propose()  ---- PULL: ids, proposals --->  pins the blocks; offer()
 *   fetch()    <--- OFFER: description ------
 *              ==== the bytes, by any means ====
 *              ---- RELEASE ---------------->  withdraw(); unpins
 *   done       <--- RELEASED: still pinned ---
 *
 * The last message is what makes the bytes good: a holder that gave up on a silent receiver may
 * have reused the memory under a read that seemed to succeed. With --verify it has the holder's
 * checksum too.
 *
 * Everything is called on the loop thread, and must not block. A transport reports back, also on
 * the loop thread, exactly once for each offer(), withdraw() and fetch(); it may do so at once.
 */
#ifndef TFS_TRANSPORT_TRANSPORT_H
#define TFS_TRANSPORT_TRANSPORT_H

#include <stdatomic.h>

#include "gpu/memory.h"
#include "transport/net/links.h"

struct tfs_exchange;
struct tfs_transport;

/*
 * One end of a set of tensors. Both ends list the same sizes in the same order, none of them 0,
 * and all blocks of one end are in one pool. They stay referenced until the transport has reported
 * from fetch() or withdraw(), and it must not do that while anything can still touch them. Only TCP
 * is ever given external blocks.
 */
struct tfs_transfer {
	struct tfs_exchange *exchange;
	uint64_t peer;
	uint64_t id; /* chosen by the receiver */
	struct tfs_pool *pool;
	struct tfs_block **blocks;
	size_t count;
	uint64_t size, started_ns;
	/* Receiver: names the clients whose memory it moves, or 0. One that stops must hold up no
	 * other. */
	uint64_t group;
	_Atomic uint64_t moved; /* any thread adds; a receiver gives up if it stands still */
	bool is_released;	/* holder: the receiver itself said that it has stopped reading */
	struct tfs_transport *transport;
	void *state; /* the transport's */
};

struct tfs_transport_ops {
	enum tensorfs_transport via;

	/*
	 * Receiver: writes what the holder must know to make an offer. It keeps no state, since the
	 * holder may choose another transport, and `transfer` may yet lose some blocks. An error
	 * leaves this transport out; -ENOTSUP says that it does not apply, which is no fallback.
	 */
	int (*propose)(struct tfs_transport *transport, const struct tfs_transfer *transfer,
		       struct tfs_buf *proposal, struct tfs_why *why);

	/* Optional: false if it would stage this end's bytes. Direct transports go first. */
	bool (*is_direct)(struct tfs_transport *transport, const struct tfs_transfer *transfer);

	/* Holder, and optional: whether to try this proposal ahead of the receiver's order. */
	bool (*is_preferred)(struct tfs_transport *transport, const struct tfs_transfer *transfer,
			     struct tfs_bytes proposal);

	/* Holder: ends in tfs_transfer_offered(). After an error there, it holds no state. */
	void (*offer)(struct tfs_transport *transport, struct tfs_transfer *transfer,
		      struct tfs_bytes proposal);

	/*
	 * Holder: ends in tfs_transfer_withdrawn(). Unless `was_delivered`, it cuts the receiver
	 * off.
	 */
	void (*withdraw)(struct tfs_transport *transport, struct tfs_transfer *transfer,
			 bool was_delivered);

	/* Receiver: ends in tfs_transfer_fetched(), which cancel() hurries. */
	void (*fetch)(struct tfs_transport *transport, struct tfs_transfer *transfer,
		      struct tfs_bytes description);
	void (*cancel)(struct tfs_transport *transport, struct tfs_transfer *transfer);

	/* What the peer's transport passed to tfs_transport_send(). An error means malformed. */
	int (*receive)(struct tfs_transport *transport, uint64_t peer, struct tfs_bytes message);

	/* The peer is unreachable or has ended. Its transfers have been cancelled or withdrawn. */
	void (*disconnect)(struct tfs_transport *transport, uint64_t peer);

	/* Not from inside a callback, since it may turn the loop. No transfer is left. */
	void (*destroy)(struct tfs_transport *transport);
};

struct tfs_transport {
	const struct tfs_transport_ops *ops;
	struct tfs_exchange *exchange;
};

/* The bytes passed to a transport, and those passed here, are valid only during the call. */
void tfs_transfer_offered(struct tfs_transfer *transfer, int err, const char *why,
			  struct tfs_bytes description);
void tfs_transfer_withdrawn(struct tfs_transfer *transfer);

/*
 * -EHOSTDOWN means that the connection broke, and that it may be worth another try. After -EBADMSG,
 * which says that bytes were changed on the way, the exchange itself tries again.
 */
void tfs_transfer_fetched(struct tfs_transfer *transfer, int err, const char *why);

/*
 * Any thread: where `size` bytes from `offset` lie, counted with the blocks laid end to end.
 * `spans` needs room for one per block. Returns how many it took.
 */
size_t tfs_transfer_spans(const struct tfs_transfer *transfer, uint64_t offset, uint64_t size,
			  struct iovec *spans);

/* Holder: the transfer that this transport has offered and not been asked to withdraw, or NULL. */
struct tfs_transfer *tfs_transport_find_offer(struct tfs_transport *transport, uint64_t peer,
					      uint64_t id);

/* To the same transport on the peer, in order with the exchange's own messages. */
void tfs_transport_send(struct tfs_transport *transport, uint64_t peer, struct tfs_bytes message);

#endif

/* Pulls tensors from other nodes and serves their pulls, in sets, over the best transport. */
#ifndef TFS_TRANSPORT_EXCHANGE_H
#define TFS_TRANSPORT_EXCHANGE_H

#include "transport/transport.h"

#define TFS_VIAS (TENSORFS_VIA_P2P + 1)
#define TFS_TRANSPORTS_MAX 4

/* Whether it names a transport that --transport can choose. */
static inline bool tfs_via_is_transport(uint32_t via)
{
	return via >= TENSORFS_VIA_TCP && via < TFS_VIAS && via != TENSORFS_VIA_COPY;
}

/* The most bytes of external blocks that a holder should be asked for in one set. */
#define TFS_STAGED_SET_MAX (16 * TFS_MIB)

struct tfs_pull;

/*
 * -ENOENT: the holder no longer has it. -EHOSTDOWN: the holder, or the way to it, went down.
 * -EBADMSG: it was changed on the way, time after time.
 */
typedef void tfs_pull_fn(struct tfs_pull *pull, int err, const char *why,
			 enum tensorfs_transport via);

struct tfs_pull {
	uint64_t peer, id;
	uint64_t offset;	 /* in the tensor */
	struct tfs_block *block; /* not empty; backed, or external if tfs_exchange_streams() */
	bool goes_alone;	 /* in a set of its own, so that it completes as early as it can */
	uint64_t set_limit;	 /* the most bytes in a set that has it, or 0 for the usual */
	uint64_t group;		 /* as its transfer's */
	tfs_pull_fn *done;

	struct tfs_list link;
	struct tfs_pull_set *set;
	unsigned avoided; /* a bit for each transport that has failed it */
	unsigned damages; /* how often it has arrived changed */
	bool is_cancelled;
	uint64_t retry_until_ms; /* while its relay does not have these bytes yet */
};

/* This node's copy of a value, in the space that was asked for if it is there. Borrowed. */
struct tfs_found {
	struct tfs_block *block; /* NULL if there is none, or no room for it yet */
	uint64_t arrived;	 /* bytes from its start */
	bool is_arriving;
	int err; /* it is here, but cannot be had; `why` says so */
};

typedef struct tfs_found tfs_find_fn(struct tfs_exchange *exchange, uint64_t id, uint32_t space,
				     struct tfs_why *why);

struct tfs_transfer_report {
	const struct tfs_transfer *transfer;
	bool is_inbound;
};

struct tfs_exchange {
	struct tfs_loop *loop;
	struct tfs_links *links;
	struct tfs_events *events;
	tfs_find_fn *find;
	/*
	 * For an outbound transfer of external blocks: `stage` replaces them by copies in the pool,
	 * and ends later in tfs_transfer_staged(). `unstage` frees what it returned, at any time.
	 */
	struct tfs_stage *(*stage)(struct tfs_transfer *transfer);
	void (*unstage)(struct tfs_stage *stage);
	uint64_t inline_max;
	uint64_t stall_ms; /* how long a peer's transfers may all stand still */
	bool verifies;	   /* what it pulls, by a checksum from each end */
	void (*ended)(const struct tfs_transfer_report *report, int err); /* optional */

	struct tfs_transport *transports[TFS_TRANSPORTS_MAX]; /* in order of preference */
	size_t transport_count;
	uint64_t sent_bytes[TFS_VIAS], received_bytes[TFS_VIAS], fallbacks, resumes;

	/* Work that a warm, direct transfer never needs. Transports count it, on any thread. */
	_Atomic uint64_t registrations, staged_bytes, communicators_made;

	uint64_t last_id;
	struct tfs_buf message; /* the one being sent */
	struct tfs_list queue;	/* pulls that are in no set yet */
	struct tfs_task dispatch;
	struct tfs_list early; /* pulls that came before their relay had the bytes */
	struct tfs_timer retry;
	struct tfs_table pull_sets, pins;
	struct tfs_timer watchdog;
	struct tfs_workers *hashers;  /* NULL until a checksum is needed */
	struct tfs_why last_fallback; /* so that a lasting cause is reported once */
	bool is_stopped;
};

/* The members above `transports` are the caller's to set. */
void tfs_exchange_init(struct tfs_exchange *exchange);
void tfs_exchange_add(struct tfs_exchange *exchange,
		      struct tfs_transport *transport); /* takes it */

/* Ends every transfer and destroys the transports. Turns the loop. */
void tfs_exchange_finish(struct tfs_exchange *exchange);
struct tfs_transport *tfs_exchange_transport(const struct tfs_exchange *exchange, uint64_t via);

/*
 * Whether host memory is pulled by plain TCP here, and not verified. Only then can bytes go
 * straight into external blocks.
 */
bool tfs_exchange_streams(const struct tfs_exchange *exchange);
void tfs_transfer_staged(struct tfs_transfer *transfer, int err, const char *why);

/* Keep the pull alive until `done` runs, which it does once, later, cancelled or not. */
void tfs_exchange_pull(struct tfs_exchange *exchange, struct tfs_pull *pull);
void tfs_exchange_cancel(struct tfs_pull *pull);

int tfs_exchange_receive(struct tfs_exchange *exchange, uint64_t peer, struct tfs_bytes messages);
void tfs_exchange_disconnect(struct tfs_exchange *exchange, uint64_t peer);

void tfs_exchange_each(struct tfs_exchange *exchange,
		       void (*visit)(void *, const struct tfs_transfer_report *), void *context);

#endif

/* What cores say to each other; docs/wire.md describes each message. */
#ifndef TFS_FS_RENDEZVOUS_MESSAGE_H
#define TFS_FS_RENDEZVOUS_MESSAGE_H

#include "fs/rendezvous/record.h"

enum tfs_message_type {
	/* To a key's home, and answered. */
	TFS_MSG_PUBLISH = 1,
	TFS_MSG_WANT = 2,
	TFS_MSG_UNLINK = 3,
	TFS_MSG_CLAIM = 4,

	/* To a key's home. */
	TFS_MSG_WITHDRAW = 5, /* a waiter, a lease or a claim */
	TFS_MSG_ANNOUNCE = 6, /* a copy that the sender holds, or one that is lost */
	TFS_MSG_HAVE = 7,     /* the sender's copy has arrived whole */
	TFS_MSG_FORGET = 8,   /* the sender no longer holds it */

	/* To a holder. */
	TFS_MSG_DROP = 9,
	TFS_MSG_REPUBLISH = 10,

	/* To every member. */
	TFS_MSG_STEP = 11,
	TFS_MSG_LIST = 12,

	/* To whoever asked. */
	TFS_MSG_REPLY = 14,
	TFS_MSG_NAMES = 15,

	/* Replication: to the home, from there to a node that should keep a copy, and back. */
	TFS_MSG_WAIT_REPLICAS = 16,
	TFS_MSG_KEEP = 17,
	TFS_MSG_KEPT = 18,

	/* To a key's home, which carries it out at most once. */
	TFS_MSG_UPDATE = 19,

	/* To a key's home, and from there to a node whose locks it has taken away. */
	TFS_MSG_LOCK = 20,
	TFS_MSG_REVOKE = 21,

	/* From a shard's home to every member, and back. */
	TFS_MSG_REBUILD = 22,
	TFS_MSG_SYNCED = 13,

	/* From a member that is new, or may have missed some, to every other, and back. */
	TFS_MSG_TELL_STEPS = 23,
	TFS_MSG_STEPS_TOLD = 24,

	/* About a cached value, and answered: to its holder, and to the node that should be. */
	TFS_MSG_LEASE = 25,
	TFS_MSG_PLACE = 26,

	TFS_MSG_TYPES
};

enum tfs_message_flag {
	TFS_MF_EDGE = 1 << 0,	   /* the key is an edge key */
	TFS_MF_EXCLUSIVE = 1 << 1, /* fail if the key exists, or another has claimed it */
	TFS_MF_PENDING = 1 << 2,   /* the claimed file was closed: readers wait for it */
	TFS_MF_NO_WAIT = 1 << 3,   /* fail if the key has no value */
	TFS_MF_STAT = 1 << 4,	   /* the sender will not fetch it, or only tests a lock */
	TFS_MF_LEASE = 1 << 5,	   /* keep this edge value from other receivers */
	TFS_MF_HAS_DATA = 1 << 6,  /* `data` is the tensor; in a WANT, it would be welcome */
	TFS_MF_ARRIVING = 1 << 7,  /* the announced copy is not whole yet */
	TFS_MF_LOST = 1 << 8,	   /* an ANNOUNCE on behalf of `away_holder`, or of no holder */
	TFS_MF_AGAIN = 1 << 9,	   /* first sent in an earlier view, and perhaps carried out */
	TFS_MF_KEPT = 1 << 10,	   /* the copy is never evicted; a KEEP without it undoes that */
	TFS_MF_LEAVING = 1 << 11,  /* the sender's own copy does not count */
	TFS_MF_RELAY = 1 << 12,	 /* others may pull this value from the receiver while it arrives */
	TFS_MF_FILLED = 1 << 13, /* list only the steps that have keys */
	TFS_MF_BUSY = 1 << 14,	 /* list only the steps that have a waiter, a writer or a pin */
	TFS_MF_NO_COPY = 1 << 15, /* the sender waits, but will keep no copy */
	TFS_MF_UNLESS = 1 << 16,  /* the sender wants any value but `unless_id` */

	TFS_MF_IN_POOL = 1 << 17, /* of a HAVE: its publisher has copied a shared value there */
	TFS_MF_TAKE = 1 << 18,	  /* of a WANT: the sender means to remove the value */
	TFS_MF_FOLDER = 1 << 24,  /* list only what `folder` holds, with types */
	TFS_MF_ANY = 1 << 25,	  /* and of that, no more than two names */

	TFS_MF_AWAITED = 1 << 26, /* REPLY to a PUBLISH: a reader was waiting for the bytes */
	TFS_MF_TREE = 1 << 27,	  /* with TFS_MF_FOLDER: whole keys, at any depth */
	TFS_MF_CERTAIN = 1 << 28, /* see TFS_CERTAIN; a PUBLISH gets EAGAIN meanwhile */
};

/* Orders the values of a plain key. */
struct tfs_version {
	uint64_t view, sequence;
};

static inline bool tfs_version_is_newer(struct tfs_version a, struct tfs_version b)
{
	return a.view != b.view ? a.view > b.view : a.sequence > b.sequence;
}

/*
 * A field that is zero or NULL takes no room on the wire. Decoded, it points into the input.
 * Each union is one field on the wire, and the message's type says which name applies.
 */
struct tfs_message {
	enum tfs_message_type type;
	uint64_t view;	  /* that the sender was in */
	uint64_t request; /* the asker's id for it, which the REPLY repeats; 0 asks for no REPLY */
	uint64_t flags;
	uint64_t generation; /* of the step, as the sender knows it */
	uint64_t forgotten;  /* generations up to this one all count as the same */
	union {
		uint64_t id;	/* of a value */
		uint64_t shard; /* REBUILD, SYNCED */
	};
	union {
		uint64_t claim;	      /* CLAIM, LOCK: the one to make. PUBLISH: to end, or 0 */
		uint64_t withdrawn;   /* WITHDRAW: a claim, or the request of a waiter or lease */
		uint64_t grant;	      /* REPLY to a WANT: numbers it, if it makes a holder */
		uint64_t last_grant;  /* FORGET: the latest that its sender has had from the home */
		uint64_t away_holder; /* ANNOUNCE with TFS_MF_LOST: a holder that is away, or 0 */
		uint64_t idle_ms; /* REPLY to a PLACE: since what it would evict next was read */
		uint64_t epoch;	  /* REBUILD, SYNCED */
		uint64_t update_kind; /* UPDATE: an enum tfs_update_kind */
	};
	union {
		uint64_t if_id;	    /* the only value that the request applies to, or 0 for any */
		uint64_t unless_id; /* WANT with TFS_MF_UNLESS: the value that will not do */
	};
	uint64_t ttl_ms, error;
	uint64_t if_hidden_stamp; /* of a rename's write: the step's, when it was asked for */
	union {
		uint64_t source;       /* REPLY: the node to pull from */
		uint64_t if_locked_by; /* PUBLISH: a claim that must still hold a lock, or 0 */
	};
	union {
		struct tfs_version version; /* of the value */
		uint64_t drop_view;	    /* UNLINK that passes on a DROP: that DROP's view */
	};
	const char *step;
	union {
		const char *key;
		const char *folder; /* LIST with TFS_MF_FOLDER; NULL is the step's top */
	};
	const char *why;
	struct tfs_bytes meta, holders;
	union {
		struct tfs_bytes data;	      /* with TFS_MF_HAS_DATA: the tensor */
		struct tfs_bytes step_record; /* STEP */
		struct tfs_bytes names;	      /* NAMES */
		struct tfs_bytes operand;     /* UPDATE; LOCK: the lock */
		struct tfs_bytes result;      /* REPLY to an UPDATE; to a LOCK: the conflict */
	};
	struct tfs_bytes expected; /* UPDATE: what a compare-and-set must find */
};

void tfs_message_encode(const struct tfs_message *message, struct tfs_buf *buf);

/* Checks every field, so that handlers can trust the form of a message, if not its sense. */
bool tfs_message_decode(struct tfs_reader *reader, struct tfs_message *message);

#endif

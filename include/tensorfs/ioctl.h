/*
 * The ABI between a program and the daemon of its node; docs/ioctl.md explains it.
 *
 * Structures only grow into their reserved fields, which callers must zero. An ioctl that returns
 * -1 was malformed or interrupted and did nothing. Otherwise it returns 0 and the outcome is in
 * `status` and `message`, because the kernel copies nothing back from a failed ioctl.
 */
#ifndef TENSORFS_IOCTL_H
#define TENSORFS_IOCTL_H

#include <sys/ioctl.h>

#include <tensorfs/types.h>

#define TENSORFS_ABI_VERSION 1

/* Flags of VIEW and RECV that the library sets by itself. */
#define TENSORFS_MATCH \
	0x100u /* EINVAL, and nothing moves, unless it has the entry's dtype and shape */
#define TENSORFS_NO_GPU_SPARE 0x200u /* a GPU does not keep its copy once that is released */
#define TENSORFS_OWN_ON_GPU 0x400u   /* what lands on a GPU is copied, and the copy is writable */
#define TENSORFS_RELEASING 0x4000u   /* releases will follow, so a full GPU pool waits up to 3 s */

#define TENSORFS_HAS_TOKENS 0x1u    /* the daemon knows a batch's `token` and `budget` */
#define TENSORFS_HAS_CACHES 0x2u    /* and the flags for caches, and a prefix in a LIST */
#define TENSORFS_HAS_RELEASING 0x4u /* and TENSORFS_RELEASING */
#define TENSORFS_HAS_MUST_FIT 0x8u  /* and TENSORFS_MUST_FIT */

struct tensorfs_uuid {
	uint8_t bytes[16];
};

struct tensorfs_info {
	uint32_t abi_version; /* the newest that the daemon speaks; it speaks all older ones */
	uint32_t pid;	      /* of the daemon, in its own namespace */
	uint64_t incarnation;
	char node[64];
	char socket[1024]; /* the path to attach to */
	uint32_t gpu_count;
	uint32_t spin_us;  /* for which a client may poll a batch before it sleeps */
	uint32_t features; /* TENSORFS_HAS_TOKENS and the like */
	uint32_t reserved[13];
	struct tensorfs_uuid gpus[TENSORFS_GPUS_MAX];
};

/* One tensor of a call or of a batch. */
struct tensorfs_entry {
	int32_t status;	     /* out: 0 or a negative errno; in a batch, nonzero on entry skips it */
	uint32_t space;	     /* in: where it should be; out: where it is */
	uint64_t handle;     /* out of ALLOC, VIEW and RECV; into PUBLISH and RELEASE */
	uint64_t pointer;    /* out: valid in the attached process; 0 if the tensor is empty */
	uint32_t key_offset; /* batches only: from the start of the batch, without a NUL */
	uint32_t key_length;
	uint32_t transport; /* out: enum tensorfs_transport */

	/*
	 * Bytes that travel with the entry, placed as its key is. The head is an index, a base's
	 * step and key with their NULs, or what COMPARE_SET expects. The rest holds an operand, or
	 * a tensor that needs no handle; desc.size says how much of it, going in and coming back.
	 */
	uint32_t data_offset, data_length, head_length;
	uint64_t id;	      /* out: names the value that was found; in, with TENSORFS_CHANGED */
	uint32_t written_mib; /* out of a read with a token: so much is in the client's memory */
	uint32_t reserved[1];
	struct tensorfs_desc desc; /* into ALLOC and PUBLISH; out of VIEW, RECV and STAT */
};

/* What the entries of a call or of a batch have in common. */
struct tensorfs_terms {
	uint64_t timeout_ms; /* 0: the step's timeout, or else the node's */
	uint64_t ttl_ms;     /* PUBLISH; 0: the step's, or else for ever */
	uint32_t flags;	     /* TENSORFS_NO_WAIT and the like */

	/*
	 * Batches only. While this word keeps one nonzero value, the daemon may ask the client to
	 * READ and WRITE the memory that its entries stand for. Zeroing it takes that memory back.
	 */
	uint32_t token;
	uint64_t budget; /* of VIEW and RECV with a token: use at most so much pool, and give no
			    handle */
	uint32_t reserved[8];
	char step[TENSORFS_STEP_MAX + 1];
};

struct tensorfs_call {
	uint32_t abi_version;
	uint32_t reserved;
	uint64_t client; /* from TENSORFS_NOTE_WELCOME; may be 0 where no memory is involved */
	struct tensorfs_terms terms;
	struct tensorfs_entry entry;
	char key[TENSORFS_KEY_MAX + 8];
	char message[TENSORFS_MESSAGE_MAX]; /* out: why it failed */
};

#define TENSORFS_BATCH_RUNNING 0u
#define TENSORFS_BATCH_DONE 1u
#define TENSORFS_BATCH_ABANDONED 2u /* swapped in for RUNNING by a client that has given up */

/* A batch lies in the client's command buffer, followed by its entries and then their keys. */
struct tensorfs_batch {
	uint32_t state;	 /* the daemon stores DONE last, then wakes this word's futex */
	uint32_t op;	 /* enum tensorfs_op, the same for every entry */
	uint32_t count;	 /* of entries */
	uint32_t notify; /* nonzero: send TENSORFS_NOTE_DONE as well */
	int32_t status;	 /* out: that of the first entry to fail */
	uint32_t reserved[3];
	struct tensorfs_terms terms;
	char message[TENSORFS_MESSAGE_MAX]; /* out: why that entry failed */
};

/*
 * The doorbell is a uint64_t just past the end of the command buffer, in the same memory. While it
 * is OPEN, a client may swap in RUNG for a batch, atomically, instead of sending SUBMIT. OPEN says
 * how many SUBMIT and CANCEL notes have been taken, so that a ring need never overtake one.
 */
#define TENSORFS_BELL_CLOSED 0u
#define TENSORFS_BELL_OPEN(notes) (2 * (uint64_t)(notes) + 1)
#define TENSORFS_BELL_RUNG(offset) ((uint64_t)(offset) + 8)

struct tensorfs_submit {
	uint32_t abi_version;
	uint32_t reserved;
	uint64_t client;
	uint64_t offset; /* of the batch in the command buffer, a multiple of 8 */
};

struct tensorfs_stop {
	uint32_t abi_version;
	uint32_t reserved;
	uint32_t flags;
	int32_t status;			    /* out: a negative errno if the node stays */
	char message[TENSORFS_MESSAGE_MAX]; /* out: what became of its tensors, or empty */
};

struct tensorfs_forget {
	uint32_t abi_version;
	uint32_t reserved;
	uint32_t flags;			    /* none yet */
	int32_t status;			    /* out: 0 if the request was passed on */
	char node[64];			    /* the name of a member that is unreachable */
	char message[TENSORFS_MESSAGE_MAX]; /* out: why it was not */
};

#define TENSORFS_IOC_TYPE 0xd7
#define TENSORFS_IOC_OP(op) _IOWR(TENSORFS_IOC_TYPE, op, struct tensorfs_call)

/* On any descriptor of the mount, its root included. */
#define TENSORFS_IOC_INFO _IOR(TENSORFS_IOC_TYPE, 0x80, struct tensorfs_info)
#define TENSORFS_IOC_ALLOC TENSORFS_IOC_OP(TENSORFS_OP_ALLOC)
#define TENSORFS_IOC_PUBLISH TENSORFS_IOC_OP(TENSORFS_OP_PUBLISH)
#define TENSORFS_IOC_VIEW TENSORFS_IOC_OP(TENSORFS_OP_VIEW)
#define TENSORFS_IOC_RECV TENSORFS_IOC_OP(TENSORFS_OP_RECV)
#define TENSORFS_IOC_STAT TENSORFS_IOC_OP(TENSORFS_OP_STAT)
#define TENSORFS_IOC_RELEASE TENSORFS_IOC_OP(TENSORFS_OP_RELEASE)
#define TENSORFS_IOC_UNLINK TENSORFS_IOC_OP(TENSORFS_OP_UNLINK)
#define TENSORFS_IOC_ABORT TENSORFS_IOC_OP(TENSORFS_OP_ABORT)
#define TENSORFS_IOC_REMOVE TENSORFS_IOC_OP(TENSORFS_OP_REMOVE)
#define TENSORFS_IOC_WAIT TENSORFS_IOC_OP(TENSORFS_OP_WAIT)
#define TENSORFS_IOC_RESERVE TENSORFS_IOC_OP(TENSORFS_OP_RESERVE)
#define TENSORFS_IOC_LIST TENSORFS_IOC_OP(TENSORFS_OP_LIST)
#define TENSORFS_IOC_ADD TENSORFS_IOC_OP(TENSORFS_OP_ADD)
#define TENSORFS_IOC_APPEND TENSORFS_IOC_OP(TENSORFS_OP_APPEND)
#define TENSORFS_IOC_COMPARE_SET TENSORFS_IOC_OP(TENSORFS_OP_COMPARE_SET)
#define TENSORFS_IOC_BATCH _IOW(TENSORFS_IOC_TYPE, 0x81, struct tensorfs_submit)
#define TENSORFS_IOC_STOP _IOWR(TENSORFS_IOC_TYPE, 0x82, struct tensorfs_stop)
#define TENSORFS_IOC_FORGET _IOWR(TENSORFS_IOC_TYPE, 0x88, struct tensorfs_forget)

/*
 * On a key opened for reading; the step and key of the call are ignored. DESCRIBE fills in the
 * entry's desc, space and transport. POINTER also needs `client`, and gives a read-only pointer
 * that is valid until the file is closed.
 */
#define TENSORFS_IOC_DESCRIBE _IOWR(TENSORFS_IOC_TYPE, 0x83, struct tensorfs_call)
#define TENSORFS_IOC_POINTER _IOWR(TENSORFS_IOC_TYPE, 0x84, struct tensorfs_call)

/*
 * The client socket is SOCK_SEQPACKET and carries these notes. The daemon completes a call only
 * when the client has answered the RESERVE and MAP notes that its pointers need, so some other
 * thread than the caller must answer them. libtensorfs has such a thread.
 */
enum tensorfs_note_type {
	/* From the client. */
	/* id: the ABI version; offset: number handles from here; size: TENSORFS_MAPS_ANY_SIZE */
	TENSORFS_NOTE_HELLO = 1,
	TENSORFS_NOTE_RESERVED = 2, /* status, space, view_base, fill_base */
	TENSORFS_NOTE_MAPPED = 3,   /* status, space, offset, id: as in the MAP */
	TENSORFS_NOTE_SUBMIT = 4,   /* offset: start this batch, as the BATCH ioctl would */
	TENSORFS_NOTE_CANCEL = 5,   /* offset: finish this batch soon */
	TENSORFS_NOTE_PING = 6,	  /* answered with PONG, to tell a long wait from a frozen daemon */
	TENSORFS_NOTE_SYNCED = 7, /* id: as in the SYNC */
	/*
	 * id: of a READ or WRITE; status: its result, or -EINPROGRESS; size: its bytes so far;
	 * offset: after -EHOSTDOWN, how many of a WRITE's first bytes are in place, or 0
	 */
	TENSORFS_NOTE_MOVED = 8,

	/*
	 * From the daemon. WELCOME is followed, in the same packet, by a struct tensorfs_info. A
	 * client ignores the types that it does not know.
	 */
	/*
	 * status; id: the client; size and descriptor: the command buffer; offset: the doorbell, or
	 * 0; view_base: the HELLO's offset, from a daemon that heeds it
	 */
	TENSORFS_NOTE_WELCOME = 64,
	TENSORFS_NOTE_RESERVE = 65, /* space, size: reserve two windows of this size */
	TENSORFS_NOTE_MAP = 66,	    /* space, offset, size, id, descriptor: map it in both */
	TENSORFS_NOTE_UNMAP = 67,   /* space, offset, size: that segment is gone; no answer */
	TENSORFS_NOTE_DONE = 68,    /* offset: this batch is done */
	TENSORFS_NOTE_PONG = 69,
	TENSORFS_NOTE_SYNC = 70, /* id: answer once the UNMAP notes before this are carried out */
	/*
	 * id; offset: a batch; view_base: its token; fill_base: 1 if a socket may borrow pages.
	 * Spans follow in the same packet. Their other end is the socket that comes along, or else
	 * `space`.
	 */
	TENSORFS_NOTE_READ = 71,
	TENSORFS_NOTE_WRITE = 72,
};

/* The client unmaps by each UNMAP's own size, so a GPU's segments need not all be equal. */
#define TENSORFS_MAPS_ANY_SIZE 0x1u

struct tensorfs_note {
	uint32_t type;
	int32_t status;
	uint32_t space;
	uint32_t reserved;
	uint64_t id;
	uint64_t offset;
	uint64_t size;
	uint64_t view_base; /* of the read-only window */
	uint64_t fill_base; /* of the writable window */
	uint64_t reserved2;
};

#define TENSORFS_SPANS_SIZE_MAX 32768 /* bytes after one READ or WRITE */

/*
 * Some bytes of an entry's tensor, counted as if it were dense. If `rank` is not 0, they are
 * counted in a slice of it, and that many axes and one more follow, outermost first. The last one's
 * `count` is the length of each run of bytes, and its `stride` is where the first run starts.
 */
struct tensorfs_span {
	uint32_t entry, rank;
	uint64_t offset, size;
	uint64_t pointer; /* in a window; 0 with a socket */
};

struct tensorfs_axis {
	uint64_t count;
	int64_t stride; /* in bytes */
};

#endif

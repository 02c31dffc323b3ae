/*
 * What the library and the ioctls both speak of. Every number here is permanent: it is part of the
 * ABI, of the wire protocol and of the stored state.
 */
#ifndef TENSORFS_TYPES_H
#define TENSORFS_TYPES_H

#include <stdint.h>

#define TENSORFS_STEP_MAX 255	    /* bytes in a step's name */
#define TENSORFS_KEY_MAX 1024	    /* bytes in a key */
#define TENSORFS_RANK_MAX 32	    /* dimensions in a shape */
#define TENSORFS_BATCH_MAX 1048576  /* keys in a batch */
#define TENSORFS_GPUS_MAX 32	    /* GPUs on a node */
#define TENSORFS_MESSAGE_MAX 2048   /* bytes in an error's sentence, with its NUL */
#define TENSORFS_ALIGNMENT 256	    /* of every tensor's first byte */
#define TENSORFS_UPDATE_MAX 1048576 /* bytes in a value or operand of an atomic operation */
#define TENSORFS_BUDGET_MIN 65536   /* bytes of pool that a read in place may be held to */
#define TENSORFS_INDEX_MAX 65	    /* ranges in an index */

enum tensorfs_dtype {
	TENSORFS_UINT8 = 0,
	TENSORFS_UINT16 = 1,
	TENSORFS_UINT32 = 2,
	TENSORFS_UINT64 = 3,
	TENSORFS_INT8 = 4,
	TENSORFS_INT16 = 5,
	TENSORFS_INT32 = 6,
	TENSORFS_INT64 = 7,
	TENSORFS_BOOL = 8,
	TENSORFS_FLOAT16 = 9,
	TENSORFS_BFLOAT16 = 10,
	TENSORFS_FLOAT32 = 11,
	TENSORFS_FLOAT64 = 12,
	TENSORFS_COMPLEX32 = 13,
	TENSORFS_COMPLEX64 = 14,
	TENSORFS_COMPLEX128 = 15,
	TENSORFS_FLOAT8_E3M4 = 16,
	TENSORFS_FLOAT8_E4M3 = 17,
	TENSORFS_FLOAT8_E4M3B11FNUZ = 18,
	TENSORFS_FLOAT8_E4M3FN = 19,
	TENSORFS_FLOAT8_E4M3FNUZ = 20,
	TENSORFS_FLOAT8_E5M2 = 21,
	TENSORFS_FLOAT8_E5M2FNUZ = 22,
	TENSORFS_FLOAT8_E8M0FNU = 23,
	TENSORFS_FLOAT4_E2M1FN_X2 = 24, /* an element is one byte that packs two values */
};

/* The tensor marks a branch that was not taken. It is delivered like any other. */
#define TENSORFS_DEAD 0x1u

/*
 * Of the library's caller's own memory: the tensors along its first dimension lie apart, and `data`
 * points to an array of their addresses. The first of its `strides` is not looked at.
 */
#define TENSORFS_STACKED 0x2u

/* A dense, row-major tensor in the host's byte order. */
struct tensorfs_desc {
	uint64_t size;	/* in bytes: the product of the shape and the dtype's size */
	uint32_t dtype; /* enum tensorfs_dtype */
	uint16_t rank;	/* 0 is a scalar */
	uint16_t flags; /* TENSORFS_DEAD and TENSORFS_STACKED */
	uint64_t shape[TENSORFS_RANK_MAX];
};

enum tensorfs_range_kind {
	TENSORFS_SLICE = 0,    /* start:stop:step; a bound past either end stands for that end */
	TENSORFS_POSITION = 1, /* start alone, and the dimension goes */
	TENSORFS_ELLIPSIS = 2, /* as many whole dimensions as the other ranges leave */
	TENSORFS_NEW_AXIS = 3,
};

/* One part of an index, as NumPy reads it. Negative positions count from the end. */
struct tensorfs_range {
	int64_t start, stop, step;
	uint32_t kind; /* enum tensorfs_range_kind */
	uint32_t reserved;
};

/*
 * Memory spaces. In the library n is the caller's own CUDA ordinal; in the ioctls it is an index
 * into tensorfs_info.gpus. The two are matched by UUID.
 */
#define TENSORFS_AUTO 0u
#define TENSORFS_HOST 1u
#define TENSORFS_GPU(n) (2u + (uint32_t)(n))

/* What brought a tensor to the memory that it is in. */
enum tensorfs_transport {
	TENSORFS_VIA_LOCAL = 0,	 /* nothing: it was published there */
	TENSORFS_VIA_INLINE = 1, /* it was small enough to ride in a control message */
	TENSORFS_VIA_TCP = 2,
	TENSORFS_VIA_RDMA = 3,
	TENSORFS_VIA_NCCL = 4,
	TENSORFS_VIA_COPY = 5, /* a copy from another memory space of the same node */
	TENSORFS_VIA_P2P = 6,  /* a copy straight from a GPU of another node */
};

enum tensorfs_op {
	TENSORFS_OP_ALLOC = 1,	  /* memory to fill in place */
	TENSORFS_OP_PUBLISH = 2,  /* hand over what ALLOC gave; on an edge key, a send */
	TENSORFS_OP_VIEW = 3,	  /* wait for a key and map it read-only; never consumes */
	TENSORFS_OP_RECV = 4,	  /* the same, and take it: no other receive gets this value */
	TENSORFS_OP_STAT = 5,	  /* describe a key, without waiting for it or moving it */
	TENSORFS_OP_RELEASE = 6,  /* give back what ALLOC, VIEW or RECV gave */
	TENSORFS_OP_UNLINK = 7,	  /* remove a key everywhere, or take the head of an edge key */
	TENSORFS_OP_ABORT = 8,	  /* fail the step's sends and waits; the key is the reason */
	TENSORFS_OP_REMOVE = 9,	  /* remove the step everywhere; there is no key */
	TENSORFS_OP_WAIT = 10,	  /* wait for a key and describe it, without moving it */
	TENSORFS_OP_RESERVE = 11, /* keep others from reserving a key or creating it exclusively */
	TENSORFS_OP_LIST = 12,	  /* the keys of a step, or the steps; the head is a prefix */
	TENSORFS_OP_ADD = 13,	  /* these three are atomic at the key's home */
	TENSORFS_OP_APPEND = 14,
	TENSORFS_OP_COMPARE_SET = 15,

	/* Only in a batch. Each answers with text, and <tensorfs/admin.h> has a call for it. */
	TENSORFS_OP_HOLDERS = 16, /* the nodes that have the key's value */
	TENSORFS_OP_SYS = 17, /* the key names a table of .sys; the head is an inquiry's question */
	TENSORFS_OP_STOP = 18,	 /* `id` has the flags of the STOP ioctl */
	TENSORFS_OP_FORGET = 19, /* the key names a node */
	TENSORFS_OP_TRIM = 20,	 /* `space` is one pool, or AUTO for all; the bytes given back */

	/* Only in a batch with a `token`, whose tensors lie in the client's own memory. */
	TENSORFS_OP_SHARE = 21,	   /* publish that memory itself, until its handle is released */
	TENSORFS_OP_WITHDRAW = 22, /* the same release, but after the readers under way */
	TENSORFS_OP_KEEP = 23,	   /* the same, but a copy in the pool stays published */
	TENSORFS_OP_COPY_IN = 24,  /* publish a copy, and feed waiting readers while it is made */

	/*
	 * Only in a batch. The key has the settings of tensorfs_configure(), and so has the answer.
	 */
	TENSORFS_OP_CONFIGURE = 25,

	/* The library builds these from the ones above. The ioctls do not take them. */
	TENSORFS_OP_PUT = 64,	/* ALLOC, copy in, PUBLISH */
	TENSORFS_OP_GET = 65,	/* VIEW, copy out, RELEASE */
	TENSORFS_OP_CLONE = 66, /* the same, into new memory that is the caller's alone */
};

#define TENSORFS_NO_WAIT 0x1u	    /* an absent key is ENOENT at once */
#define TENSORFS_EXCLUSIVE 0x2u	    /* publishing a key that exists is EEXIST */
#define TENSORFS_WAIT_FOR_ROOM 0x4u /* a full pool is waited out until the deadline */
#define TENSORFS_EDGE_ONLY 0x8u	    /* a key that is not a well-formed edge key is EINVAL */
#define TENSORFS_CHANGED 0x10u	    /* wait until the key has another value than `id` */
#define TENSORFS_TIED 0x20u	    /* a published key goes when its `handle` is released */
#define TENSORFS_KEEP 0x40u	    /* PUBLISH leaves the caller its memory, as a view to release */
#define TENSORFS_NO_SYMLINKS 0x80u  /* to STAT, a key that is a symlink is absent */

/* For caches. An item that is skipped has its errno as its status, and does not fail the batch. */
#define TENSORFS_SKIP_MISSING 0x800u /* a read or STAT does not wait, and skips absent keys */
#define TENSORFS_SKIP_EXISTING \
	0x1000u /* a PUT or PUBLISH skips keys that exist, and copies nothing for them */
#define TENSORFS_LEASE 0x2000u	  /* STAT keeps a cached value for 2 s, or until it has been read */
#define TENSORFS_MUST_FIT 0x8000u /* a PUT larger than its pool fails whole, and evicts nothing */

/* The library's alone. */
#define TENSORFS_CONSUME 0x10000u     /* GET and CLONE take the value, as RECV does */
#define TENSORFS_ALL_OR_NONE 0x20000u /* GET writes nothing unless every item has arrived */
#define TENSORFS_ALL_STREAMS 0x40000u /* RELEASE waits for the whole GPU, not for one stream */
#define TENSORFS_COPY_LATER 0x80000u  /* a started PUT copies in tensorfs_advance() */

#define TENSORFS_STOP_FORCE 0x1u /* stop even if tensors could not be handed over */

#endif

/* One entry of a call. item.c has its life, item_read.c what finds keys, item_write.c the rest. */
#ifndef TFS_FS_SERVER_ENTRY_H
#define TFS_FS_SERVER_ENTRY_H

#include <sys/uio.h>

#include "fs/server/call.h"
#include "fs/store/allocation.h"

/* The loop itself copies what travels with an entry. */
#define TFS_CARRIED_MAX (64 * TFS_KIB)

struct tfs_item;

/* An error means that the item has not started. `entry` is a copy that the client cannot change. */
typedef int tfs_item_start_fn(struct tfs_item *item, const struct tensorfs_entry *entry,
			      struct tfs_why *why);
typedef void tfs_item_fn(struct tfs_item *item);

/* The making of a writable copy. It cannot be recalled, so it may outlast its item. */
struct tfs_cloning {
	struct tfs_fetch fetch;
	struct tfs_layout whole;
	struct tfs_item *item;
};

struct tfs_item {
	struct tfs_list link;
	struct tfs_call *call;
	size_t index;
	struct tfs_bytes head; /* these two lie in the client's memory */
	struct iovec body;

	uint32_t space;
	uint64_t size, unless_id;
	uint64_t unspared_id;	 /* of a value that a GPU is not to keep */
	struct tfs_hold *hold;	 /* being published */
	struct tfs_block *block; /* being mapped */
	bool is_writable;
	int ready_err;
	struct tfs_part *part;
	struct tfs_cloning *cloning;
	tfs_item_fn *retry; /* once there may be room */
	uint64_t room_deadline_ms;

	struct tfs_request request;
	struct tfs_room room;
	struct tfs_mapping mapping;
	struct tfs_timer timer;
	char key[];
};

static inline struct tfs_node *tfs_item_node(const struct tfs_item *item)
{
	return item->call->attach->node;
}

static inline struct tensorfs_entry *tfs_item_entry(const struct tfs_item *item)
{
	return &item->call->entries[item->index];
}

static inline struct tfs_item *tfs_item_of(struct tfs_request *request)
{
	return tfs_container_of(request, struct tfs_item, request);
}

/* item.c */
void tfs_item_end(struct tfs_item *item, int status, const char *why);
void tfs_item_fail(struct tfs_item *item, int err, const char *why); /* or waits for room */
/* Ends it with bytes in its body. desc.size says how many there are, even if they do not fit. */
void tfs_item_answer(struct tfs_item *item, const struct tfs_outcome *outcome,
		     struct tfs_bytes bytes);
void tfs_item_submit(struct tfs_item *item, struct tfs_request request);
int tfs_item_choose_space(struct tfs_item *item, uint32_t space, struct tfs_why *why);

/* item_read.c */
void tfs_item_deliver(struct tfs_item *item, struct tfs_block *block);
tfs_item_start_fn tfs_item_read, tfs_item_point, tfs_item_list;

/* item_write.c */
tfs_item_start_fn tfs_item_alloc, tfs_item_publish, tfs_item_release, tfs_item_reserve,
	tfs_item_update, tfs_item_remove;

#endif

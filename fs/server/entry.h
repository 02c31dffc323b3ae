/* One entry of a call. entry.c has its life, and the files beside it its operations. */
#ifndef TFS_FS_SERVER_ENTRY_H
#define TFS_FS_SERVER_ENTRY_H

#include <sys/uio.h>

#include "fs/server/call.h"
#include "fs/store/allocation.h"

/* The loop itself copies what travels with an entry. */
#define TFS_CARRIED_MAX (64 * TFS_KIB)

struct tfs_entry;

/*
 * An error means that the entry has not started. `entry` is a copy that the client cannot change.
 */
typedef int tfs_entry_start_fn(struct tfs_entry *entry, const struct tensorfs_entry *fields,
			       struct tfs_why *why);
typedef void tfs_entry_fn(struct tfs_entry *entry);

struct tfs_entry {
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
	struct tfs_pool *busy_in;
	bool is_writable;
	int ready_err;
	struct tfs_part *part;
	struct tfs_block *lent;	 /* the client's own memory that it stands for */
	struct tfs_fetch *clone; /* a copy into the pool, which may outlast this */
	void *state;		 /* its operation's own; freed with it */
	tfs_entry_fn *cancel;	 /* optional: in place of just ending it */
	tfs_entry_fn *retry;	 /* once there may be room */
	uint64_t room_deadline_ms;

	struct tfs_request request;
	struct tfs_allocation allocation;
	struct tfs_mapping mapping;
	struct tfs_timer timer;
	char key[];
};

static inline struct tfs_store *tfs_entry_store(const struct tfs_entry *entry)
{
	return entry->call->server->store;
}

static inline struct tensorfs_entry *tfs_entry_fields(const struct tfs_entry *entry)
{
	return &entry->call->entries[entry->index];
}

static inline struct tfs_entry *tfs_entry_of(struct tfs_request *request)
{
	return tfs_container_of(request, struct tfs_entry, request);
}

/* entry.c */
void tfs_entry_end(struct tfs_entry *entry, int status, const char *why);
void tfs_entry_fail(struct tfs_entry *entry, int err, const char *why); /* or waits for room */
/* Ends it with bytes in its body. desc.size says how many there are, even if they do not fit. */
void tfs_entry_answer(struct tfs_entry *entry, const struct tfs_outcome *outcome,
		      struct tfs_bytes bytes);
void tfs_entry_submit(struct tfs_entry *entry, struct tfs_request request);
int tfs_entry_choose_space(struct tfs_entry *entry, uint32_t space, struct tfs_why *why);

/* entry_read.c */
void tfs_entry_deliver(struct tfs_entry *entry, struct tfs_block *block);
tfs_entry_start_fn tfs_entry_read, tfs_entry_point, tfs_entry_list, tfs_entry_holders;

/* entry_write.c */
struct tfs_meta tfs_entry_meta(const struct tfs_entry *entry, const struct tensorfs_desc *desc);
int tfs_entry_find_hold(const struct tfs_entry *entry, uint64_t handle, struct tfs_hold **hold,
			struct tfs_why *why);
/* Ends an entry that has published the value `id`, once that has its copies. */
void tfs_entry_await_copies(struct tfs_entry *entry, uint64_t id, unsigned copies);
tfs_entry_start_fn tfs_entry_alloc, tfs_entry_publish, tfs_entry_release, tfs_entry_reserve,
	tfs_entry_update, tfs_entry_remove;

/* entry_share.c. The first sets entry->lent, in the entry's space. */
int tfs_entry_lend(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		   struct tfs_why *why);
tfs_entry_start_fn tfs_entry_share, tfs_entry_withdraw, tfs_entry_keep, tfs_entry_copy_in;

/* entry_configure.c */
tfs_entry_start_fn tfs_entry_configure;

/* entry_admin.c */
tfs_entry_start_fn tfs_entry_sys, tfs_entry_stop, tfs_entry_forget;

/* entry_trim.c */
tfs_entry_start_fn tfs_entry_trim;

#endif

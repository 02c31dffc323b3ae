/*
 * What a cluster keeps in etcd, in a folder of keys whose values are opaque here. Calls block, and
 * fail as tfs_etcd_call() does.
 */
#ifndef TFS_KVSTORE_ETCD_KEYS_H
#define TFS_KVSTORE_ETCD_KEYS_H

#include "kvstore/etcd/client.h"

struct tfs_etcd_folder {
	char path[1100]; /* ends in a slash */
};

enum tfs_etcd_kind {
	TFS_ETCD_VIEW,	      /* `view` */
	TFS_ETCD_SIGN,	      /* `alive/INCARNATION`, which lasts as long as that node's lease */
	TFS_ETCD_DESCRIPTION, /* `node/INCARNATION`, which outlasts it */
};

/* The state of one key, as it was found or as it is to be. */
struct tfs_etcd_entry {
	enum tfs_etcd_kind kind;
	uint64_t incarnation; /* 0 for the view */
	bool is_gone;
	uint64_t revision; /* of its last change */
	uint64_t lease;
	struct tfs_buf value;
};

/* Zeroed, it is empty. */
struct tfs_etcd_entries {
	size_t count;
	struct tfs_etcd_entry *items;
};

struct tfs_etcd_news {
	bool is_listing;   /* of all keys, the view last; otherwise the next changes, in order */
	uint64_t revision; /* up to which nothing is missing */
	struct tfs_etcd_entries entries;
};

/* Below etcd's default --max-txn-ops. */
#define TFS_ETCD_WRITES_MAX 100

/* Writes that take effect together. */
struct tfs_etcd_change {
	bool is_conditional; /* on the view's still having `view_revision`; 0 if it is absent */
	uint64_t view_revision;
	struct tfs_etcd_entries writes;
};

/* How far the keys have been followed. Zeroed, it is nowhere. */
struct tfs_etcd_position {
	uint64_t revision;
	uint8_t view_start[32]; /* of the view's value then, which tells one history from another */
};

/* What etcd has at this moment, by a read that a quorum vouches for. Absent keys give 0. */
struct tfs_etcd_glance {
	uint64_t view_revision, lease;
};

/* The result is zeroed but for its key, and lasts until the next is added. */
struct tfs_etcd_entry *tfs_etcd_entries_add(struct tfs_etcd_entries *entries,
					    enum tfs_etcd_kind kind, uint64_t incarnation);
void tfs_etcd_entries_finish(struct tfs_etcd_entries *entries);

/* The id has at most 255 bytes. */
struct tfs_etcd_folder tfs_etcd_folder_of(const char *prefix, const char *cluster_id);

/* etcd may grant more time than it is asked for. Renewing a lease that has lapsed is -ENOENT. */
int tfs_etcd_grant(struct tfs_etcd *etcd, uint64_t wanted_s, uint64_t *lease, uint64_t *ttl_s,
		   struct tfs_why *why);
int tfs_etcd_renew(struct tfs_etcd *etcd, uint64_t lease, struct tfs_why *why);
int tfs_etcd_revoke(struct tfs_etcd *etcd, uint64_t lease, struct tfs_why *why);

int tfs_etcd_look(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder, uint64_t incarnation,
		  struct tfs_etcd_glance *glance, struct tfs_why *why);

/* Whether etcd has raised the alarm that it is out of space, and so takes no writes. */
int tfs_etcd_ask_if_full(struct tfs_etcd *etcd, bool *is_full, struct tfs_why *why);

/* Gives the revision that it made. -EAGAIN if the view has changed meanwhile. */
int tfs_etcd_write(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder,
		   const struct tfs_etcd_change *change, uint64_t *revision, struct tfs_why *why);

/*
 * Tells of each change after `position`, which it advances, until something fails. If etcd no
 * longer has that history, it begins with a listing, which is right whatever was missed, compacted
 * or rolled back. `tell` takes over the news.
 */
typedef void tfs_etcd_news_fn(void *context, struct tfs_etcd_news news);
int tfs_etcd_follow(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder,
		    struct tfs_etcd_position *position, tfs_etcd_news_fn *tell, void *context,
		    struct tfs_why *why);

#endif

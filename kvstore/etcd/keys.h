/*
 * What a cluster keeps in etcd, in a folder of keys: `view`, whose value is opaque here, and for
 * each node `alive/INCARNATION`, which lasts as long as that node's lease. Calls block, and fail as
 * tfs_etcd_call() does.
 */
#ifndef TFS_KVSTORE_ETCD_KEYS_H
#define TFS_KVSTORE_ETCD_KEYS_H

#include "kvstore/etcd/client.h"

struct tfs_etcd_folder {
	char path[1100]; /* ends in a slash */
};

/* The state of one key. */
struct tfs_etcd_entry {
	uint64_t incarnation; /* whose sign of life it is; 0 for the view */
	uint64_t revision;    /* of its last change; 0 if it is gone */
	uint64_t lease;
	struct tfs_buf value;
};

struct tfs_etcd_news {
	bool is_listing; /* of all keys; otherwise, the changes since the last news, in order */
	size_t count;
	struct tfs_etcd_entry *entries;
};

/* A new view, which is written only over the one that it was made from. */
struct tfs_etcd_change {
	uint64_t old_revision;
	struct tfs_buf view;
	uint64_t incarnation, lease; /* unless 0, a sign of life to write with it */
	const char *name;	     /* the value of that, for people */
};

/* What etcd has at this moment, by a read that a quorum vouches for. Absent keys give 0. */
struct tfs_etcd_glance {
	uint64_t view_revision, lease;
};

/* The id has at most 255 bytes. */
struct tfs_etcd_folder tfs_etcd_folder_of(const char *prefix, const char *cluster_id);

/* etcd may grant more time than it is asked for. Renewing a lease that has lapsed is -ENOENT. */
int tfs_etcd_grant(struct tfs_etcd *etcd, uint64_t wanted_s, uint64_t *lease, uint64_t *ttl_s,
		   struct tfs_why *why);
int tfs_etcd_renew(struct tfs_etcd *etcd, uint64_t lease, struct tfs_why *why);
int tfs_etcd_revoke(struct tfs_etcd *etcd, uint64_t lease, struct tfs_why *why);

int tfs_etcd_look(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder, uint64_t incarnation,
		  struct tfs_etcd_glance *glance, struct tfs_why *why);

/* -EAGAIN if the view has changed meanwhile. */
int tfs_etcd_write(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder,
		   const struct tfs_etcd_change *change, struct tfs_why *why);

/*
 * Tells of all keys, and then of each change, until something fails. To resume, call it again: a
 * fresh listing is right whatever was missed, compacted or rolled back. `tell` takes over the news.
 */
typedef void tfs_etcd_news_fn(void *context, struct tfs_etcd_news news);
int tfs_etcd_follow(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder,
		    tfs_etcd_news_fn *tell, void *context, struct tfs_why *why);
void tfs_etcd_news_finish(struct tfs_etcd_news *news);

#endif

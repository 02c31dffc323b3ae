/* A numbered list of the cluster's members. An incarnation that is not in it has ended. */
#ifndef TFS_CLUSTER_VIEW_VIEW_H
#define TFS_CLUSTER_VIEW_VIEW_H

#include "cluster/view/device_table.h"
#include "common/buf.h"
#include "tensor/edge.h"

#define TFS_ADDRESS_MAX 79
#define TFS_MEMBERS_MAX 4096
#define TFS_NETWORK_DEPTH_MAX 8
#define TFS_DESCRIPTION_MAX 16384

/*
 * Copy it freely, but for `description`: a member in a view owns those bytes, and any other only
 * borrows them, from the view or the message that it came from. To keep one whole, add it to a
 * view.
 */
struct tfs_member {
	uint64_t incarnation;
	char name[TFS_NAME_MAX + 1];
	char task[TFS_TASK_MAX + 1];	   /* or empty */
	char address[TFS_ADDRESS_MAX + 1]; /* numeric; empty if it does not listen */
	bool is_lead;
	bool is_away;	  /* the lead cannot reach it; it may come back with its tensors */
	uint64_t away_in; /* the last view that a lead had it away in, perhaps unknown to it */

	uint64_t host;				 /* a hash of its boot id; 0 if unknown */
	uint32_t network[TFS_NETWORK_DEPTH_MAX]; /* hashes, outermost first; then zeros */
	uint32_t partition, first_device;	 /* from the device table */
	struct tfs_bytes description;		 /* an encoded struct tfs_host, or empty */
};

/* Zeroed, it is empty. */
struct tfs_view {
	uint64_t number;
	size_t count;
	struct tfs_member *members;
	struct tfs_device_table devices;
};

/* Names appear in paths and tables, so they are plain: letters, digits and "._-". */
bool tfs_node_name_is_valid(const char *name);

/* False if it has other characters than a name. One that is too long ends in a hash of it. */
bool tfs_node_name_from(const char *text, char name[TFS_NAME_MAX + 1]);

/* 0 on one host, 1 in one partition, and then the more, the less of the network they share. */
unsigned tfs_member_distance(const struct tfs_member *a, const struct tfs_member *b);

void tfs_view_finish(struct tfs_view *view);
void tfs_view_copy(struct tfs_view *to, const struct tfs_view *from); /* replaces `to` */
void tfs_view_add(struct tfs_view *view, const struct tfs_member *member);
void tfs_view_remove(struct tfs_view *view, struct tfs_member *member);
struct tfs_member *tfs_view_find(const struct tfs_view *view, uint64_t incarnation);
struct tfs_member *tfs_view_lead(const struct tfs_view *view);

void tfs_member_encode(const struct tfs_member *member, struct tfs_buf *buf);
void tfs_member_decode(struct tfs_reader *reader, struct tfs_member *member);
void tfs_view_encode(const struct tfs_view *view, struct tfs_buf *buf);
void tfs_view_decode(struct tfs_reader *reader, struct tfs_view *view); /* finish it either way */

#endif

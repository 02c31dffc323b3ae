/* What a node holds of a value. copy.c and placement.c keep these records, fetch.c brings
 * their bytes, and eviction.c says which may go. */
#ifndef TFS_FS_RENDEZVOUS_REPLICA_COPY_H
#define TFS_FS_RENDEZVOUS_REPLICA_COPY_H

#include "fs/rendezvous/core.h"

/* A value's bytes in one memory space. */
struct tfs_placement {
	struct tfs_placement *next;
	struct tfs_copy *copy;
	struct tfs_block *block; /* once they have arrived */
	union {
		struct tfs_fetch *fetch; /* until then */
		struct tfs_list link;	 /* from then on: in its space */
	};
	uint8_t space, transport;
	bool is_kept; /* published here, or kept for its home */
};

/* A value that its home counts this node as holding. It lasts while it has a placement. */
struct tfs_copy {
	struct tfs_index_link slot;
	struct tfs_list link, shard_link; /* in its step, and its shard */
	struct tfs_step *step;
	struct tfs_placement *placements;
	struct tfs_placement first_placement; /* for one of those: most values have no more */
	uint64_t id, expires_ms;
	struct tfs_version version; /* zero until its own PUBLISH is answered */
	uint32_t read_ms;	    /* the low bits of when it was last read or leased */
	uint16_t meta_size, shard;
	uint8_t leases; /* matches that no read has followed yet */
	bool is_edge : 1, is_cached : 1;
	bool is_owned : 1; /* published here, and so in the store */
	char text[];	   /* the encoded meta, then the key */
};

/* copy.c */
struct tfs_copy *tfs_copy_create(struct tfs_step *step, const struct tfs_message *value);
struct tfs_copy *tfs_copy_find(const struct tfs_core *core, uint64_t id);
struct tfs_bytes tfs_copy_meta(const struct tfs_copy *copy);
uint64_t tfs_copy_owner(const struct tfs_copy *copy);
void tfs_copy_tell_home(const struct tfs_copy *copy, enum tfs_message_type type);
void tfs_copy_give_up(struct tfs_copy *copy);
void tfs_placement_give_up(struct tfs_placement *placement); /* and its copy, if it was the last */

/* placement.c */
struct tfs_placement *tfs_placement_create(struct tfs_copy *copy, uint32_t space);
void tfs_placement_fill(struct tfs_placement *placement, struct tfs_block *block,
			uint32_t transport);
void tfs_placement_set_kept(struct tfs_placement *placement, bool is_kept);
void tfs_placement_destroy(struct tfs_placement *placement);
struct tfs_placement *tfs_copy_find_placement(const struct tfs_copy *copy, uint32_t space);
struct tfs_placement *tfs_copy_find_whole(const struct tfs_copy *copy, uint32_t space);
struct tfs_placement *tfs_placement_find_lower(const struct tfs_placement *placement);
bool tfs_copy_is_kept(const struct tfs_copy *copy);
void tfs_copy_note_read(struct tfs_copy *copy);
bool tfs_copy_is_leased(const struct tfs_copy *copy);
uint64_t tfs_copy_read_ms(const struct tfs_copy *copy);

#endif

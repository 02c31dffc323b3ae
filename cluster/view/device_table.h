/* The partition and device ids that each name was given, kept when its node is gone. */
#ifndef TFS_CLUSTER_VIEW_DEVICE_TABLE_H
#define TFS_CLUSTER_VIEW_DEVICE_TABLE_H

#include "common/buf.h"

#define TFS_NAME_MAX 63
#define TFS_SEATS_MAX 8192

struct tfs_seat {
	char name[TFS_NAME_MAX + 1];
	uint64_t host, fabric, gpus; /* hashes of what it last published; no fabric is 0 */
	uint64_t renumbered;	     /* the incarnation that came with other GPUs, or 0 */
	uint32_t partition, first_device, device_count;
	bool chose_partition;
};

/* Zeroed, it is empty. */
struct tfs_ledger {
	uint64_t revision; /* counts the seats ever given out */
	uint32_t next_partition, next_device;
	size_t count;
	struct tfs_seat *seats; /* oldest first */
};

void tfs_ledger_finish(struct tfs_ledger *ledger);
void tfs_ledger_copy(struct tfs_ledger *to, const struct tfs_ledger *from); /* replaces `to` */
void tfs_ledger_add(struct tfs_ledger *ledger, const struct tfs_seat *seat);
void tfs_ledger_remove(struct tfs_ledger *ledger, struct tfs_seat *seat);
struct tfs_seat *tfs_ledger_find(const struct tfs_ledger *ledger, const char *name);

/* Equal ledgers have equal encodings. After decoding, finish it either way. */
void tfs_ledger_encode(const struct tfs_ledger *ledger, struct tfs_buf *buf);
void tfs_ledger_decode(struct tfs_reader *reader, struct tfs_ledger *ledger);

#endif

/* The partition and device ids that each name was given, kept when its node is gone. */
#ifndef TFS_CLUSTER_VIEW_DEVICE_TABLE_H
#define TFS_CLUSTER_VIEW_DEVICE_TABLE_H

#include "common/buf.h"

#define TFS_NAME_MAX 63
#define TFS_DEVICE_ROWS_MAX 8192

struct tfs_device_row {
	char name[TFS_NAME_MAX + 1];
	uint64_t host, fabric, gpus; /* hashes of what it last published; no fabric is 0 */
	uint64_t renumbered;	     /* the incarnation that came with other GPUs, or 0 */
	uint32_t partition, first_device, device_count;
	bool chose_partition;
};

/* Zeroed, it is empty. */
struct tfs_device_table {
	uint64_t revision; /* counts the rows ever given out */
	uint32_t next_partition, next_device;
	size_t count;
	struct tfs_device_row *rows; /* oldest first */
};

void tfs_device_table_finish(struct tfs_device_table *devices);
void tfs_device_table_copy(struct tfs_device_table *to,
			   const struct tfs_device_table *from); /* replaces `to` */
void tfs_device_table_add(struct tfs_device_table *devices, const struct tfs_device_row *row);
void tfs_device_table_remove(struct tfs_device_table *devices, struct tfs_device_row *row);
struct tfs_device_row *tfs_device_table_find(const struct tfs_device_table *devices,
					     const char *name);

/* Equal device tables have equal encodings. After decoding, finish it either way. */
void tfs_device_table_encode(const struct tfs_device_table *devices, struct tfs_buf *buf);
void tfs_device_table_decode(struct tfs_reader *reader, struct tfs_device_table *devices);

#endif

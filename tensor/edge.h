/* TensorFlow's rendezvous keys: src_device;incarnation;dst_device;name;frame:iter. */
#ifndef TFS_TENSOR_EDGE_H
#define TFS_TENSOR_EDGE_H

#include "tensor/key.h"

#define TFS_TASK_MAX 95

/* The task of a device that names none, and of a lead that was given none. */
#define TFS_DEFAULT_TASK "localhost:0"

struct tfs_edge {
	char source_task[TFS_TASK_MAX + 1]; /* job:index */
	char target_task[TFS_TASK_MAX + 1];
	uint32_t target_space;
	uint64_t incarnation; /* of the source */
	bool any_incarnation; /* it was `*` */

	/* One spelling for all equivalent keys: devices in full, and `*` for the incarnation. */
	char canonical[TFS_KEY_MAX + 1];
};

/* A key that does not parse is a plain key; `why` then says what it lacks, and may be NULL. */
int tfs_edge_parse(const char *key, struct tfs_edge *edge, struct tfs_why *why);
bool tfs_key_is_edge(const char *key);

/* Whether `text`, followed by a slash and more, could be an edge key. */
bool tfs_edge_is_prefix(const char *text);

/* The canonical key with an incarnation put in. `out` needs room for TFS_KEY_MAX + 1 bytes. */
void tfs_edge_spell(const char *canonical, uint64_t incarnation, char *out);

/* Checks "job:index", and writes it as an edge's task would be. */
int tfs_task_parse(const char *text, char task[TFS_TASK_MAX + 1]);

#endif

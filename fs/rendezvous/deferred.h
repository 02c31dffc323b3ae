/* Messages that wait their turn. They are kept as structs, so they need no encoding or checking. */
#ifndef TFS_FS_RENDEZVOUS_DEFERRED_H
#define TFS_FS_RENDEZVOUS_DEFERRED_H

#include "fs/rendezvous/message.h"

struct tfs_core;

/* Zeroed, it is empty. */
struct tfs_deferred_queue {
	struct tfs_buf messages;
	struct tfs_buf spare; /* takes the new ones while those are being delivered */
};

typedef void tfs_message_fn(struct tfs_core *core, uint64_t from,
			    const struct tfs_message *message);

/* Copies the message, and all that it points to. */
void tfs_deferred_queue_add(struct tfs_deferred_queue *queue, uint64_t from,
			    const struct tfs_message *message);

/* Delivers the messages in order. Those that are added meanwhile stay for the next call. */
void tfs_deferred_queue_drain(struct tfs_deferred_queue *queue, struct tfs_core *core,
			      tfs_message_fn *deliver);
void tfs_deferred_queue_finish(struct tfs_deferred_queue *queue);

#endif

/* Before a node leaves, it has other nodes keep what would otherwise go with it. */
#ifndef TFS_FS_STORE_HANDOVER_H
#define TFS_FS_STORE_HANDOVER_H

#include "fs/store/store.h"

struct tfs_handover;

/*
 * `err` says that some tensors could not be handed over, and `summary` which, and why. Without an
 * error the summary may still say what was handed over, or what the last node drops. Either way it
 * warns of keys that will be out of reach for want of a lead.
 */
typedef void tfs_handover_fn(void *context, int err, const char *summary);

/*
 * `done` runs once, later, and within --handover-timeout. Meanwhile it is store->handover. A node
 * that then stays must tell its core that it is no longer leaving.
 */
void tfs_handover_start(struct tfs_store *store, tfs_handover_fn *done, void *context);

/* Makes it end soon, with whatever is left unsaved. */
void tfs_handover_cancel(struct tfs_handover *handover);

uint64_t tfs_handover_age_ms(const struct tfs_handover *handover);

#endif

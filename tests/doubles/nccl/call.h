/* What every call of the double shares: one lock, the report, and the test's orders. */
#ifndef TFS_DOUBLES_NCCL_CALL_H
#define TFS_DOUBLES_NCCL_CALL_H

#include <nccl.h>
#include <stdbool.h>

enum peer_loss {
	LOSS_HANGS,
	LOSS_IS_AN_ERROR,
	LOSS_DELIVERS_JUNK
};

/* Takes the lock, and gives the error that the test has ordered for this call, if any. */
ncclResult_t call_begin(const char *name);
ncclResult_t call_end(ncclResult_t result);

/* Reports a broken rule under the name of the current call, and returns `error`. */
ncclResult_t violation(ncclResult_t error, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

long setting(const char *variable, long otherwise);
int double_version(void);
enum peer_loss ordered_loss(void);

/* Whether the test holds this process at `point`; if so, it is told that one has got there. */
bool is_held_at(const char *point);

void publish_live_count(int count);

#endif

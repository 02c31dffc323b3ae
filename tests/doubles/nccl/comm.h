/* A communicator. Unix sockets join its hub, which made the id, to the rest. All needs the lock. */
#ifndef TFS_DOUBLES_NCCL_COMM_H
#define TFS_DOUBLES_NCCL_COMM_H

#include <sys/types.h>

#include "call.h"

/* How often ncclCommGetAsyncError() says ncclInProgress, at the least, after a call that did. */
#define POLLS_IN_PROGRESS 2

#define RANKS_MAX 8

/* What the ranks tell each other on meeting. */
struct hello {
	int rank, size, version;
	char host[256], pci_address[16];
};

struct ncclComm {
	struct ncclComm *next;
	CUdevice device;
	int listener; /* -1 once there is none */
	int sockets[RANKS_MAX - 1];
	struct hello hello, peers[RANKS_MAX - 1];
	int link_count, greeted_count, heard_count;
	bool is_hub, has_met;
	ncclResult_t state;
	int polls_left;
	struct kernel *kernels; /* unfinished, oldest first */
	pid_t grouping_thread;	/* that has operations for it in an open group, or 0 */
};

/* Refuses what is not a live communicator. */
ncclResult_t comm_check(const struct ncclComm *comm);

/* The rules about other communicators and other threads on the same device. */
ncclResult_t comm_check_alone(const struct ncclComm *comm, const char *doing);

/* meeting.c */
ncclResult_t meeting_begin(struct ncclComm *comm, const ncclUniqueId *id);
ncclResult_t meeting_advance(struct ncclComm *comm);

#endif

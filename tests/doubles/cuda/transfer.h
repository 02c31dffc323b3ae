/* Moving bytes between any two places, across as many mappings as the ranges span. */
#ifndef TFS_DOUBLES_CUDA_TRANSFER_H
#define TFS_DOUBLES_CUDA_TRANSFER_H

#include "space.h"

enum side_kind {
	SIDE_HOST,
	SIDE_DEVICE,
	/* A source that is one byte over and over. */
	SIDE_FILL,
};

struct side {
	enum side_kind kind;
	uint64_t address;
	struct accessor accessor;
	unsigned char fill;
};

struct transfer {
	struct side to;
	struct side from;
	uint64_t size;
};

CUresult transfer_check(const struct transfer *transfer);
bool transfer_uses(const struct transfer *transfer, struct range range);

/* For a transfer that has just passed the check. */
void transfer_run(const struct transfer *transfer);
/* The same, but it drops the lock while bytes move: something must keep the ranges mapped. */
void transfer_run_unlocked(const struct transfer *transfer);

#endif

/*
 * What a node measures of the requests and transfers that end. Unless a trace listens, that costs
 * a look at the clock and a few additions each. Loop thread only.
 */
#ifndef TFS_FS_OBSERVE_METER_H
#define TFS_FS_OBSERVE_METER_H

#include "fs/observe/histogram.h"
#include "fs/rendezvous/inspect.h"
#include "transport/exchange.h"

/* One request or transfer, from its start to its end. All of it is borrowed. */
struct tfs_span {
	const char *kind; /* wait, publish, receive or send */
	uint64_t duration_ns;
	int status;
	const char *step, *key; /* of a request; else empty */
	int32_t thread;
	uint64_t peer, size;
	uint32_t transport;
};

/* The bytes of whole transfers to and from one peer. */
struct tfs_traffic {
	struct tfs_slot slot;
	uint64_t peer;
	uint64_t sent[TFS_VIAS], received[TFS_VIAS];
};

/* Zeroed, it is ready. Only successes count in the histograms. */
struct tfs_meter {
	struct tfs_histogram waits, publishes, receives[TFS_VIAS];
	struct tfs_table traffic;
	void (*listener)(void *context, const struct tfs_span *span); /* or NULL */
	void *context;
};

struct tfs_span tfs_span_of_transfer(const struct tfs_transfer_report *report, int status);

void tfs_meter_add_request(struct tfs_meter *meter, const struct tfs_ending *ending);
void tfs_meter_add_transfer(struct tfs_meter *meter, const struct tfs_transfer_report *report,
			    int status);
void tfs_meter_forget(struct tfs_meter *meter, uint64_t peer); /* its incarnation has ended */
void tfs_meter_finish(struct tfs_meter *meter);

#endif

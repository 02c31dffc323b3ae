#include "transport/checksum.h"

#define XXH_INLINE_ALL
#include <errno.h>
#include <xxhash.h>

#include "common/alloc.h"
#include "gpu/staging.h"
#include "transport/exchange.h"

#define WORKERS_MAX 64

/* Between looks at whether it is still wanted. */
#define PIECE (4 * TFS_MIB)

struct hashing {
	XXH3_state_t state;
	struct tfs_checksum *checksum;
};

static int hash(void *context, void *bytes, size_t size)
{
	struct hashing *hashing = context;
	struct tfs_checksum *checksum = hashing->checksum;

	for (size_t done = 0, piece; done < size; done += piece) {
		if (checksum->is_cancelled)
			return tfs_fail(&checksum->why, -ECANCELED, "it was cancelled");
		piece = tfs_min(size - done, PIECE);
		XXH3_64bits_update(&hashing->state, (char *)bytes + done, piece);
		checksum->hashed += piece;
	}
	return 0;
}

static void run(struct tfs_job *job)
{
	struct tfs_checksum *checksum = tfs_container_of(job, struct tfs_checksum, job);
	const struct tfs_transfer *transfer = checksum->transfer;
	struct iovec *spans = tfs_alloc(transfer->count * sizeof(*spans));
	struct hashing hashing = { .checksum = checksum };
	struct tfs_staged staged = { transfer->pool->gpu, spans,
				     tfs_transfer_spans(transfer, 0, transfer->size, spans), hash,
				     &hashing };

	XXH3_64bits_reset(&hashing.state);
	if (staged.gpu != TFS_HOST)
		checksum->err = tfs_stage_out(&staged, &checksum->why);
	else
		for (size_t i = 0; i < staged.count && !checksum->err; i++)
			checksum->err = hash(&hashing, spans[i].iov_base, spans[i].iov_len);
	checksum->value = XXH3_64bits_digest(&hashing.state);
	free(spans);
}

static void finish(struct tfs_job *job)
{
	struct tfs_checksum *checksum = tfs_container_of(job, struct tfs_checksum, job);

	checksum->is_running = false;
	checksum->done(checksum->transfer);
}

struct tfs_checksum *tfs_checksum_start(struct tfs_transfer *transfer, tfs_checksum_fn *done)
{
	struct tfs_checksum *checksum = tfs_alloc(sizeof(*checksum));
	struct tfs_exchange *exchange = transfer->exchange;

	if (!exchange->hashers)
		exchange->hashers = tfs_workers_create(exchange->loop, WORKERS_MAX);
	checksum->transfer = transfer;
	checksum->done = done;
	checksum->is_running = true;
	tfs_workers_submit(exchange->hashers, &checksum->job, run, finish);
	return checksum;
}

bool tfs_checksum_is_running(const struct tfs_checksum *checksum)
{
	return checksum && checksum->is_running;
}

bool tfs_checksum_cancel(struct tfs_checksum *checksum)
{
	if (checksum)
		checksum->is_cancelled = true;
	return tfs_checksum_is_running(checksum);
}

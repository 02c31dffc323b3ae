/* What a GPU remembers of other GPUs: its communicators, and those that could not be made. */
#include <errno.h>

#include "common/alloc.h"
#include "transport/nccl/parts.h"

/* How long a pair is left to other transports, in units of the exchange's `stall_ms`. */
#define SETBACK_STALLS 4

/* For how long after its last transfer a communicator counts as in use. */
#define IN_USE_MS 30000

struct setback {
	struct tfs_list link;
	struct tfs_nccl_remote remote;
	uint64_t until_ms;
	struct tfs_why why;
};

static bool is_same(struct tfs_nccl_remote a, struct tfs_nccl_remote b)
{
	return a.peer == b.peer && a.gpu == b.gpu;
}

struct tfs_nccl_communicator *tfs_nccl_cache_find(struct tfs_nccl_device *device,
						  struct tfs_nccl_remote remote)
{
	tfs_list_for_each (communicator, &device->communicators, struct tfs_nccl_communicator, link)
		if (is_same(communicator->remote, remote))
			return communicator;
	return NULL;
}

static void free_communicator(struct tfs_job *job)
{
	free(tfs_container_of(job, struct tfs_nccl_communicator, closing));
}

/* The worker keeps order, so this comes after any move that uses it, and before any successor. */
void tfs_nccl_cache_drop(struct tfs_nccl_communicator *communicator)
{
	tfs_list_remove(&communicator->link);
	tfs_nccl_send_close(communicator);
	tfs_workers_submit(communicator->device->worker, &communicator->closing,
			   tfs_nccl_job_close_communicator, free_communicator);
}

/* The caller has the turn, so all the others are idle, at both of their ends. */
struct tfs_nccl_communicator *tfs_nccl_cache_add(struct tfs_nccl_device *device,
						 struct tfs_nccl_remote remote, uint64_t serial)
{
	struct tfs_nccl_communicator *communicator = tfs_alloc(sizeof(*communicator));
	struct tfs_nccl_communicator *victim = tfs_nccl_cache_find(device, remote);

	if (!victim && tfs_list_length(&device->communicators) >= device->nccl->communicators_max)
		victim = tfs_list_first(&device->communicators, struct tfs_nccl_communicator, link);
	if (victim)
		tfs_nccl_cache_drop(victim);
	communicator->device = device;
	communicator->remote = remote;
	communicator->serial = serial;
	communicator->used_ms = tfs_now_ms();
	tfs_list_append(&device->communicators, &communicator->link);
	return communicator;
}

uint32_t tfs_nccl_cache_room(struct tfs_nccl_device *device, uint64_t peer)
{
	uint32_t gpus = 0;
	size_t in_use = 0;

	tfs_list_for_each (communicator, &device->communicators, struct tfs_nccl_communicator,
			   link) {
		in_use += tfs_now_ms() < communicator->used_ms + IN_USE_MS;
		gpus |= communicator->remote.peer == peer ? 1U << communicator->remote.gpu : 0;
	}
	return in_use < device->nccl->communicators_max ? UINT32_MAX : gpus;
}

void tfs_nccl_cache_touch(struct tfs_nccl_communicator *communicator)
{
	communicator->used_ms = tfs_now_ms();
	tfs_list_remove(&communicator->link);
	tfs_list_append(&communicator->device->communicators, &communicator->link);
}

static void free_setback(struct setback *setback)
{
	tfs_list_remove(&setback->link);
	free(setback);
}

void tfs_nccl_cache_forget(struct tfs_nccl_device *device, uint64_t peer)
{
	tfs_list_for_each (communicator, &device->communicators, struct tfs_nccl_communicator, link)
		if (!peer || communicator->remote.peer == peer)
			tfs_nccl_cache_drop(communicator);
	tfs_list_for_each (setback, &device->setbacks, struct setback, link)
		if (!peer || setback->remote.peer == peer)
			free_setback(setback);
}

/*
 * Where NCCL cannot join two GPUs, finding that out can take until the deadline. So the holder does
 * not try again for every set, unless there is nothing else to try.
 */
void tfs_nccl_setback_note(const struct tfs_nccl_move *move)
{
	const struct tfs_exchange *exchange = move->transfer->exchange;

	if (!move->key.is_sending || exchange->transport_count == 1)
		return;

	struct setback *setback = tfs_alloc(sizeof(*setback));

	setback->remote = move->remote;
	setback->until_ms = tfs_now_ms() + SETBACK_STALLS * exchange->stall_ms;
	setback->why = move->why;
	tfs_list_append(&move->device->setbacks, &setback->link);
}

int tfs_nccl_setback_check(struct tfs_nccl_device *device, struct tfs_nccl_remote remote,
			   struct tfs_why *why)
{
	tfs_list_for_each (setback, &device->setbacks, struct setback, link) {
		if (tfs_now_ms() >= setback->until_ms)
			free_setback(setback);
		else if (is_same(setback->remote, remote))
			return tfs_fail(why, -EIO, "a recent attempt failed: %s",
					setback->why.text);
	}
	return 0;
}

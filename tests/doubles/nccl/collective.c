/*
 * Collectives. The rank that made the id gathers every rank's input and sends them all back, and
 * each rank then works out its own result.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "../cuda/backdoor.h"
#include "kernel.h"

/* What all ranks must give alike. */
struct terms {
	uint64_t kind, count, type, choice;
};

struct link {
	struct terms theirs;
	size_t terms_sent, terms_received, sent, received;
};

struct collective {
	struct terms terms;
	CUdeviceptr from, to;
	size_t size;
	bool has_read;
	struct link links[RANKS_MAX - 1];
	_Alignas(8) char inputs[]; /* by rank */
};

struct collective *collective_create(const struct ncclComm *comm,
				     const struct collective_call *call)
{
	size_t size = call->count * type_size(call->type);
	struct collective *collective =
		calloc(1, sizeof(*collective) + size * (size_t)comm->hello.size);

	if (!collective)
		abort();
	collective->terms =
		(struct terms){ call->kind, call->count, call->type, (uint64_t)call->choice };
	collective->from = (uintptr_t)call->from;
	collective->to = (uintptr_t)call->to;
	collective->size = size;
	return collective;
}

/* Returns whether all of it has gone through. */
static bool pump(struct kernel *kernel, int link, enum direction direction, void *bytes,
		 size_t size, size_t *done)
{
	int socket = kernel->comm->sockets[link];

	while (*done < size) {
		char *next = (char *)bytes + *done;
		ssize_t moved = direction == SENDS ? send(socket, next, size - *done, MSG_NOSIGNAL)
						   : recv(socket, next, size - *done, 0);

		if (!kernel_went_through(kernel, moved))
			return false;
		*done += (size_t)moved;
	}
	return true;
}

static bool agree(struct kernel *kernel, int index)
{
	struct terms *own = &kernel->collective->terms;
	struct link *link = &kernel->collective->links[index];

	if (!pump(kernel, index, SENDS, own, sizeof(*own), &link->terms_sent) ||
	    !pump(kernel, index, RECEIVES, &link->theirs, sizeof(*own), &link->terms_received))
		return false;
	if (memcmp(own, &link->theirs, sizeof(*own)) == 0)
		return true;
	kernel->comm->state = violation(
		ncclInvalidUsage,
		"mismatch: the ranks differ in collective, count, type, root or reduction");
	return false;
}

static bool exchange(struct kernel *kernel, int index, bool is_return)
{
	const struct ncclComm *comm = kernel->comm;
	struct collective *collective = kernel->collective;
	struct link *link = &collective->links[index];
	bool sends = comm->is_hub == is_return;
	size_t rank = (size_t)(comm->is_hub ? comm->peers[index].rank : comm->hello.rank);

	return pump(kernel, index, sends ? SENDS : RECEIVES,
		    collective->inputs + (is_return ? 0 : rank * collective->size),
		    collective->size * (is_return ? (size_t)comm->hello.size : 1),
		    sends ? &link->sent : &link->received);
}

static void deliver(struct kernel *kernel)
{
	struct collective *collective = kernel->collective;
	const struct terms *terms = &collective->terms;
	size_t size = collective->size, ranks = (size_t)kernel->comm->hello.size;
	char *inputs = collective->inputs;

	for (size_t rank = 1; terms->kind == ALL_REDUCE && rank < ranks; rank++)
		reduce(inputs, inputs + rank * size, terms->count, (ncclDataType_t)terms->type,
		       (ncclRedOp_t)terms->choice);
	cuda_double_write(kernel->device, collective->to,
			  inputs + (terms->kind == BROADCAST ? terms->choice * size : 0),
			  terms->kind == ALL_GATHER ? ranks * size : size);
}

bool collective_step(struct kernel *kernel)
{
	const struct ncclComm *comm = kernel->comm;
	struct collective *collective = kernel->collective;
	size_t rank = (size_t)comm->hello.rank;
	bool is_done = true;

	if (is_held_at("collective"))
		return false;
	if (!collective->has_read &&
	    (collective->terms.kind != BROADCAST || collective->terms.choice == rank))
		cuda_double_read(kernel->device, collective->inputs + rank * collective->size,
				 collective->from, collective->size);
	collective->has_read = true;
	for (int i = 0; i < comm->link_count; i++)
		is_done &= agree(kernel, i) && exchange(kernel, i, false);
	if (!is_done)
		return false;
	for (int i = 0; i < comm->link_count; i++)
		is_done &= exchange(kernel, i, true);
	if (is_done)
		deliver(kernel);
	return is_done;
}

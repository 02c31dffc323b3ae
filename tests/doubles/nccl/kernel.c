#include "kernel.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "../cuda/backdoor.h"

#define PIECE ((size_t)64 << 10)
#define PIECES_PER_POLL 64
#define HOLD_AFTER ((size_t)1 << 20)
#define JUNK_BYTE 0xab
#define DIGEST_PRIME UINT64_C(0x100000001b3)

static char piece[PIECE];

struct kernel *kernel_create(struct ncclComm *comm, CUstream stream)
{
	struct kernel *kernel = malloc(sizeof(*kernel));

	if (!kernel)
		abort();
	*kernel = (struct kernel){ .comm = comm, .device = comm->device, .stream = stream };
	return kernel;
}

void kernel_add(struct kernel *kernel, enum direction direction, struct operation operation,
		ncclDataType_t type)
{
	struct flow *flow = &kernel->flows[direction];
	struct summary *summary = &flow->summary;
	struct operation *operations = flow->operations;

	/* The array doubles whenever its length reaches a power of two. */
	if (!(summary->count & (summary->count - 1)))
		operations = realloc(operations, (2 * summary->count + 1) * sizeof(*operations));
	if (!operations)
		abort();
	flow->operations = operations;
	operations[summary->count++] = operation;
	summary->size += operation.size;
	summary->digest = ((summary->digest ^ operation.size) * DIGEST_PRIME ^ type) * DIGEST_PRIME;
}

void kernel_destroy(struct kernel *kernel)
{
	if (!kernel)
		return;
	free(kernel->flows[SENDS].operations);
	free(kernel->flows[RECEIVES].operations);
	free(kernel->collective);
	free(kernel);
}

static bool is_finished(const struct flow *flow)
{
	return flow->moved == flow->summary.size;
}

/* The next bytes of a flow that is not finished. */
static struct operation next_piece(struct flow *flow)
{
	while (flow->offset == flow->operations[flow->index].size) {
		flow->index++;
		flow->offset = 0;
	}

	const struct operation *operation = &flow->operations[flow->index];
	size_t left = operation->size - flow->offset;

	return (struct operation){ operation->buffer + flow->offset, left < PIECE ? left : PIECE };
}

bool kernel_went_through(struct kernel *kernel, ssize_t size)
{
	if (!size || (size < 0 && errno != EAGAIN))
		kernel->has_lost_peer = true;
	return size > 0;
}

static bool move_piece(struct kernel *kernel, enum direction direction)
{
	struct flow *flow = &kernel->flows[direction];

	if (is_finished(flow) || (flow->moved >= HOLD_AFTER && is_held_at("transfer")))
		return false;

	struct operation next = next_piece(flow);
	ssize_t size;

	if (direction == RECEIVES)
		size = recv(kernel->comm->sockets[0], piece, next.size, 0);
	else if (!cuda_double_read(kernel->device, piece, next.buffer, next.size))
		size = send(kernel->comm->sockets[0], piece, next.size, MSG_NOSIGNAL);
	else
		return false;
	if (!kernel_went_through(kernel, size) ||
	    (direction == RECEIVES &&
	     cuda_double_write(kernel->device, next.buffer, piece, (size_t)size)))
		return false;
	flow->offset += (size_t)size;
	flow->moved += (size_t)size;
	return true;
}

static ncclResult_t compare(const struct summary *sent, const struct summary *received)
{
	if (!memcmp(sent, received, sizeof(*sent)))
		return ncclSuccess;
	return violation(
		ncclInvalidUsage,
		"mismatch: %zu sends of %zu bytes meet %zu receives of %zu bytes; their order, counts and types must agree",
		(size_t)sent->count, (size_t)sent->size, (size_t)received->count,
		(size_t)received->size);
}

/* No byte moves before both ranks have launched, however small the operations are. */
static void match(struct kernel *kernel)
{
	struct summary own[] = { kernel->flows[SENDS].summary, kernel->flows[RECEIVES].summary };
	struct summary other[2];
	struct ncclComm *comm = kernel->comm;

	if (!kernel->has_announced)
		kernel->has_announced = kernel_went_through(
			kernel, send(comm->sockets[0], own, sizeof(own), MSG_NOSIGNAL));
	if (!kernel->has_announced ||
	    !kernel_went_through(kernel, recv(comm->sockets[0], other, sizeof(other), 0)))
		return;

	ncclResult_t result = compare(&own[SENDS], &other[RECEIVES]);

	if (!result)
		result = compare(&other[SENDS], &own[RECEIVES]);
	if (result)
		comm->state = result;
	kernel->has_matched = !result;
}

/* The last thing that a broken kernel does, which is after ncclCommAbort() has returned. */
static void scribble(struct kernel *kernel)
{
	struct flow *flow = &kernel->flows[RECEIVES];

	if (is_finished(flow))
		return;

	struct operation next = next_piece(flow);

	memset(piece, JUNK_BYTE, next.size);
	cuda_double_write(kernel->device, next.buffer, piece, next.size);
}

static bool face_loss(struct kernel *kernel)
{
	enum peer_loss loss = ordered_loss();

	if (loss == LOSS_IS_AN_ERROR)
		kernel->comm->state = ncclRemoteError;
	if (loss == LOSS_DELIVERS_JUNK)
		scribble(kernel);
	return loss == LOSS_DELIVERS_JUNK;
}

/* After an error it spins until it is aborted, like a real one. */
static bool step(struct kernel *kernel)
{
	struct ncclComm *comm = kernel->comm;

	if (!comm) {
		scribble(kernel);
		return true;
	}
	if (comm->kernels != kernel || (comm->state && comm->state != ncclInProgress))
		return false;
	if (kernel->has_lost_peer)
		return face_loss(kernel);
	if (kernel->collective)
		return collective_step(kernel);
	if (!kernel->has_matched)
		match(kernel);
	if (!kernel->has_matched)
		return false;
	for (int i = 0; i < PIECES_PER_POLL; i++) {
		bool has_sent = move_piece(kernel, SENDS);

		if (!move_piece(kernel, RECEIVES) && !has_sent)
			break;
	}
	return is_finished(&kernel->flows[SENDS]) && is_finished(&kernel->flows[RECEIVES]);
}

static bool poll_kernel(void *argument)
{
	struct kernel *kernel = argument;

	call_begin("kernel");

	bool has_ended = step(kernel);

	if (has_ended && kernel->comm)
		kernel->comm->kernels = kernel->next;
	if (has_ended)
		kernel_destroy(kernel);
	call_end(ncclSuccess);
	return has_ended;
}

void kernel_submit(struct kernel *kernel)
{
	struct kernel **link = &kernel->comm->kernels;

	while (*link)
		link = &(*link)->next;
	*link = kernel;
	kernel->comm->state = ncclInProgress;
	kernel->comm->polls_left = POLLS_IN_PROGRESS;
}

static void *enqueue(void *argument)
{
	struct kernel *kernel = argument;
	CUcontext context;

	if (cuDevicePrimaryCtxRetain(&context, kernel->device))
		return NULL;
	kernel->is_launched = !cuCtxSetCurrent(context) &&
			      !cuda_double_enqueue(kernel->stream, poll_kernel, kernel);
	cuDevicePrimaryCtxRelease(kernel->device);
	return NULL;
}

/* From a thread of its own, as NCCL does, on which the per-thread stream is another one. */
ncclResult_t kernel_launch(struct ncclComm *comm)
{
	struct kernel *kernel = comm->kernels;
	pthread_t thread;

	while (kernel->next)
		kernel = kernel->next;
	if (!pthread_create(&thread, NULL, enqueue, kernel))
		pthread_join(thread, NULL);
	return kernel->is_launched ? ncclSuccess : ncclUnhandledCudaError;
}

void kernels_abort(struct ncclComm *comm)
{
	for (struct kernel *kernel = comm->kernels, *next; kernel; kernel = next) {
		next = kernel->next;
		kernel->comm = NULL;
		if (!kernel->is_launched)
			kernel_destroy(kernel);
	}
}

/* How ranks find each other. An id names a socket on which its maker listens. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "comm.h"

#define ID_MAGIC "nccl double"

struct id {
	char magic[sizeof(ID_MAGIC)];
	socklen_t length;
	struct sockaddr_un address;
};

_Static_assert(sizeof(struct id) <= sizeof(ncclUniqueId), "an id holds an address");

/* An id that this process has made or used. They are kept for good, to catch a second use. */
struct known {
	struct known *next;
	ncclUniqueId id;
	int listener;
	unsigned ranks; /* a bit for each that has used it */
};

static struct known *knowns;

static struct known *know(const ncclUniqueId *id)
{
	struct known *known = knowns;

	while (known && memcmp(&known->id, id, sizeof(*id)))
		known = known->next;
	if (known)
		return known;
	known = malloc(sizeof(*known));
	if (!known)
		abort();
	*known = (struct known){ knowns, *id, -1, 0 };
	return knowns = known;
}

static int open_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Binding to no name has the kernel choose an abstract one, which leaves no file behind. */
static ncclResult_t make_id(ncclUniqueId *out)
{
	struct id id = { ID_MAGIC, sizeof(id.address), { .sun_family = AF_UNIX } };
	struct sockaddr *address = (struct sockaddr *)&id.address;
	static unsigned made;
	int fd = open_socket();

	if (fd < 0)
		return ncclSystemError;
	if (bind(fd, address, sizeof(sa_family_t)) || getsockname(fd, address, &id.length) ||
	    listen(fd, RANKS_MAX)) {
		close(fd);
		return ncclSystemError;
	}

	/* The kernel may choose a name again, and the ids must still differ. */
	snprintf((char *)address + id.length, 32, "%d.%u", getpid(), made++);
	memset(out, 0, sizeof(*out));
	memcpy(out, &id, sizeof(id));
	know(out)->listener = fd;
	return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
	ncclResult_t result = call_begin(__func__);

	if (!uniqueId)
		return call_end(violation(ncclInvalidArgument, "the output is NULL"));
	if (getenv("NCCL_COMM_ID"))
		return call_end(violation(ncclInvalidUsage, "NCCL_COMM_ID makes all ids equal"));
	return call_end(result ? result : make_id(uniqueId));
}

static void introduce(struct ncclComm *comm)
{
	const char *host = getenv("NCCL_HOSTID");

	comm->hello.version = double_version();
	snprintf(comm->hello.host, sizeof(comm->hello.host), "%s", host ? host : "");
	cuDeviceGetPCIBusId(comm->hello.pci_address, sizeof(comm->hello.pci_address), comm->device);
}

ncclResult_t meeting_begin(struct ncclComm *comm, const ncclUniqueId *unique_id)
{
	struct id id;

	memcpy(&id, unique_id, sizeof(id));
	if (memcmp(id.magic, ID_MAGIC, sizeof(id.magic)) || id.length > sizeof(id.address))
		return violation(ncclInvalidArgument, "the id is not from ncclGetUniqueId");

	struct known *known = know(unique_id);

	if (known->ranks & 1U << comm->hello.rank)
		return violation(ncclInvalidUsage, "the id has been used before");
	known->ranks |= 1U << comm->hello.rank;
	introduce(comm);
	comm->listener = known->listener;
	known->listener = -1;
	comm->is_hub = comm->listener >= 0;
	if (comm->is_hub)
		return ncclSuccess;

	/* If the maker has gone, the socket stays unconnected, and that shows as a lost peer. */
	comm->sockets[0] = open_socket();
	if (comm->sockets[0] < 0)
		return ncclSystemError;
	comm->link_count = 1;
	(void)!connect(comm->sockets[0], (struct sockaddr *)&id.address, id.length);
	return ncclSuccess;
}

static ncclResult_t compare(const struct hello *own, const struct hello *other)
{
	if (own->rank == other->rank)
		return violation(ncclInvalidUsage, "both ends are rank %d", own->rank);
	if (own->size != other->size)
		return violation(ncclInvalidUsage, "the ranks count %d and %d ranks", own->size,
				 other->size);
	if (own->version != other->version)
		return violation(ncclInvalidUsage, "the ranks have versions %d and %d",
				 own->version, other->version);
	if (!strcmp(own->host, other->host) && !strcmp(own->pci_address, other->pci_address))
		return violation(ncclInvalidUsage, "Duplicate GPU: both ranks are on %s",
				 own->pci_address);
	return ncclSuccess;
}

/* Returns whether all have called. */
static bool accept_peers(struct ncclComm *comm)
{
	while (comm->link_count + 1 < comm->hello.size) {
		int socket = accept4(comm->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (socket < 0)
			return false;
		comm->sockets[comm->link_count++] = socket;
	}
	close(comm->listener);
	comm->listener = -1;
	return true;
}

/* A hello is small enough to be sent, and so received, in one piece. */
static ncclResult_t hear_next(struct ncclComm *comm)
{
	struct hello *other = &comm->peers[comm->heard_count];
	ssize_t size = recv(comm->sockets[comm->heard_count], other, sizeof(*other), 0);

	if (size < 0 && errno == EAGAIN)
		return ncclInProgress;
	if (size != sizeof(*other))
		return ordered_loss() == LOSS_HANGS ? ncclInProgress : ncclRemoteError;

	ncclResult_t result = compare(&comm->hello, other);

	for (int i = 0; i < comm->heard_count && !result; i++)
		result = compare(&comm->peers[i], other);
	comm->heard_count++;
	return result;
}

ncclResult_t meeting_advance(struct ncclComm *comm)
{
	ncclResult_t result = ncclSuccess;

	if (is_held_at("init") || (comm->listener >= 0 && !accept_peers(comm)))
		return ncclInProgress;
	while (comm->greeted_count < comm->link_count)
		send(comm->sockets[comm->greeted_count++], &comm->hello, sizeof(comm->hello),
		     MSG_NOSIGNAL);
	while (comm->heard_count < comm->link_count && !result)
		result = hear_next(comm);
	comm->has_met = comm->heard_count == comm->link_count;
	return result;
}

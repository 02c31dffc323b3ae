#include "backing.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "call.h"
#include "ledger.h"
#include "machine.h"
#include "registry.h"

#define MAGIC 0x656c62756f647563ULL
#define CHUNK_SIZE (256ULL << 10)

struct identity {
	uint64_t magic;
	int board;
	uint64_t place; /* in the ledger */
	struct backing_traits traits;
};

/*
 * Shared by every process that holds the memory. Junk is written a chunk at a time, on first use,
 * so that the unused part of a large pool costs neither time nor host memory.
 */
struct backing_header {
	struct identity identity;
	pthread_mutex_t junk_lock;
	atomic_bool junked[MAX_BYTES_PER_DEVICE / CHUNK_SIZE];
};

_Static_assert(sizeof(struct backing_header) <= BACKING_HEADER_SIZE, "the header must fit");

static uint64_t file_size(uint64_t size)
{
	return BACKING_HEADER_SIZE + round_up(size, CHUNK_SIZE);
}

/* Takes fd, which may be the -1 of a failed call. */
static CUresult map_file(int fd, CUdevice device, struct backing_traits traits,
			 struct backing **backing)
{
	void *header;

	if (fd < 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	header = mmap(NULL, file_size(traits.size), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (header == MAP_FAILED) {
		close(fd);
		return CUDA_ERROR_OPERATING_SYSTEM;
	}
	*backing = must_allocate(sizeof(**backing));
	**backing = (struct backing){
		.traits = traits, .device = device, .fd = fd, .references = 1, .header = header
	};
	return CUDA_SUCCESS;
}

static int create_file(uint64_t size)
{
	int fd = memfd_create("cuda-double", MFD_CLOEXEC);

	if (fd >= 0 && ftruncate(fd, (off_t)file_size(size)) != 0) {
		close(fd);
		return -1;
	}
	return fd;
}

/* Robust, because tests kill processes at any moment. */
static void init_shared_lock(pthread_mutex_t *lock)
{
	pthread_mutexattr_t attributes;

	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(lock, &attributes);
	pthread_mutexattr_destroy(&attributes);
}

CUresult backing_create(CUdevice device, struct backing_traits traits, struct backing **backing)
{
	struct backing_header *header;
	int board = machine.board_of_device[device];
	struct claim *claim = NULL;
	uint64_t place;
	CUresult result = ledger_allocate(board, traits.size, &place, &claim);

	if (!result)
		result = map_file(create_file(traits.size), device, traits, backing);
	if (result) {
		ledger_release(claim);
		return result;
	}
	(*backing)->claim = claim;
	header = (*backing)->header;
	header->identity = (struct identity){ MAGIC, board, place, traits };
	init_shared_lock(&header->junk_lock);
	return CUDA_SUCCESS;
}

CUresult backing_import(int fd, bool by_fabric, struct backing **backing)
{
	struct identity identity;
	CUdevice device;
	CUresult result;

	if (pread(fd, &identity, sizeof(identity), 0) != sizeof(identity) ||
	    identity.magic != MAGIC)
		return by_fabric ? CUDA_ERROR_INVALID_HANDLE
				 : violation(CUDA_ERROR_INVALID_VALUE,
					     "%d is not an exported descriptor", fd);
	device = by_fabric ? IN_FABRIC : machine_device_of_board(identity.board);
	if (device == -1)
		return CUDA_ERROR_INVALID_DEVICE;
	result = map_file(fcntl(fd, F_DUPFD_CLOEXEC, 0), device, identity.traits, backing);
	if (!result)
		(*backing)->claim = ledger_share(identity.place, identity.traits.size);
	return result;
}

void backing_unref(struct backing *backing)
{
	if (--backing->references)
		return;
	ledger_release(backing->claim);
	munmap(backing->header, file_size(backing->traits.size));
	close(backing->fd);
	free(backing);
}

static void junk_chunk(struct backing_header *header, unsigned char *bytes, uint64_t chunk)
{
	if (pthread_mutex_lock(&header->junk_lock) == EOWNERDEAD)
		pthread_mutex_consistent(&header->junk_lock);
	if (!atomic_load(&header->junked[chunk])) {
		memset(bytes + chunk * CHUNK_SIZE, JUNK, CHUNK_SIZE);
		atomic_store(&header->junked[chunk], true);
	}
	pthread_mutex_unlock(&header->junk_lock);
}

unsigned char *backing_bytes(const struct backing *backing, uint64_t offset, uint64_t size)
{
	unsigned char *bytes = (unsigned char *)backing->header + BACKING_HEADER_SIZE;

	for (uint64_t chunk = offset / CHUNK_SIZE; chunk * CHUNK_SIZE < offset + size; chunk++) {
		if (!atomic_load(&backing->header->junked[chunk]))
			junk_chunk(backing->header, bytes, chunk);
	}
	return bytes + offset;
}

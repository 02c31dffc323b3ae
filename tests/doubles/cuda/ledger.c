#include "ledger.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "machine.h"
#include "report.h"

/* A board's range starts with the byte for its contexts. Each allocation has a place after that. */
#define BOARD_RANGE (1ULL << 58)

/* Without a folder, a process has its GPUs to itself. */
static int open_ledger(void)
{
	static int own = -1;
	char path[PATH_MAX];
	int fd = report_folder_path("", "boards", path)
			 ? open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)
			 : -1;

	if (fd >= 0)
		return fd;
	if (own < 0)
		own = memfd_create("cuda-double-boards", MFD_CLOEXEC);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", own);
	return open(path, O_RDWR | O_APPEND | O_CLOEXEC);
}

static struct flock lock_of(short type, uint64_t start, uint64_t size)
{
	return (struct flock){ type, SEEK_SET, (off_t)start, (off_t)size };
}

/* A mapping keeps the open file, and so its lock, without taking up a descriptor. */
static struct claim *claim_range(int fd, short type, uint64_t start, uint64_t size)
{
	struct flock lock = lock_of(type, start, size);
	void *page = fcntl(fd, F_OFD_SETLK, &lock) ? MAP_FAILED
						   : mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);

	flock(fd, LOCK_UN);
	close(fd);
	if (page == MAP_FAILED)
		return NULL;
	madvise(page, 1, MADV_DONTFORK);
	return page;
}

// NOLINTNEXTLINE(misc-no-recursion): the kernel names any one lock of a range, not the first
static uint64_t count_locked(int fd, uint64_t start, uint64_t end)
{
	uint64_t total = 0;

	while (start < end) {
		struct flock lock = lock_of(F_WRLCK, start, end - start);

		if (fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK)
			break;
		total += (uint64_t)lock.l_len + count_locked(fd, start, (uint64_t)lock.l_start);
		start = (uint64_t)(lock.l_start + lock.l_len);
	}
	return total;
}

static uint64_t count_used(int fd, int board)
{
	uint64_t start = (uint64_t)board * BOARD_RANGE;

	return count_locked(fd, start + 1, start + BOARD_RANGE);
}

uint64_t ledger_used_bytes(int board)
{
	int fd = open_ledger();
	uint64_t used = count_used(fd, board);

	close(fd);
	return used;
}

CUresult ledger_allocate(int board, uint64_t size, uint64_t *place, struct claim **claim)
{
	int fd = open_ledger();

	if (fd < 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	flock(fd, LOCK_EX);
	/* The file grows by a byte for each allocation, which numbers them. */
	if (size > machine.bytes_per_device ||
	    count_used(fd, board) + size > machine.bytes_per_device || write(fd, "", 1) != 1) {
		close(fd);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	*place = (uint64_t)board * BOARD_RANGE +
		 (uint64_t)lseek(fd, 0, SEEK_CUR) * MAX_BYTES_PER_DEVICE;
	*claim = claim_range(fd, F_RDLCK, *place, size);
	return CUDA_SUCCESS;
}

struct claim *ledger_share(uint64_t place, uint64_t size)
{
	int fd = open_ledger();

	return fd < 0 ? NULL : claim_range(fd, F_RDLCK, place, size);
}

bool ledger_add_context(int board, bool is_exclusive, struct claim **claim)
{
	int fd = open_ledger();

	*claim = fd < 0 ? NULL
			: claim_range(fd, is_exclusive ? F_WRLCK : F_RDLCK,
				      (uint64_t)board * BOARD_RANGE, 1);
	return *claim || fd < 0;
}

void ledger_release(struct claim *claim)
{
	if (claim)
		munmap(claim, 1);
}

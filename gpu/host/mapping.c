#include "gpu/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/text.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define RESERVATION (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static int reserve(int gpu, size_t size, void **base, struct tfs_why *why)
{
	char *start = mmap(NULL, size + TFS_SEGMENT_UNIT, PROT_NONE, RESERVATION, -1, 0);

	if (start == MAP_FAILED)
		return tfs_fail_errno(why, "cannot reserve %s of addresses (see ulimit -v)",
				      tfs_size_text(size).text);

	/* Huge pages map only at addresses that are aligned like them. */
	size_t lead = tfs_round_up((uintptr_t)start, TFS_SEGMENT_UNIT) - (uintptr_t)start;

	if (lead)
		munmap(start, lead);
	munmap(start + lead + size, TFS_SEGMENT_UNIT - lead);
	*base = start + lead;
	return 0;
}

static void unreserve(struct tfs_address base, size_t size)
{
	munmap(base.data, size);
}

static int map(void *at, size_t size, int fd, bool writable, struct tfs_why *why)
{
	int protection = writable ? PROT_READ | PROT_WRITE : PROT_READ;

	if (mmap(at, size, protection, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
		return tfs_fail_errno(why, "cannot map a segment of host memory");
	madvise(at, size, MADV_DONTDUMP);
	return 0;
}

static int create(struct tfs_address at, size_t size, struct tfs_export *export,
		  struct tfs_why *why)
{
	int memory = memfd_create("tensorfs-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	int err;

	if (memory < 0)
		return tfs_fail_errno(why, "cannot make a segment of host memory");

	/* Sealed, because a client that shrank it would crash everyone who has it mapped. */
	if (ftruncate(memory, (off_t)size) ||
	    fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		err = tfs_fail_errno(why, "cannot size a segment of host memory");
	else
		err = map(at.data, size, memory, true, why);
	if (err)
		close(memory);
	else
		*export = (struct tfs_export){ memory };
	return err;
}

static void unmap(struct tfs_address at, size_t size)
{
	(void)mmap(at.data, size, PROT_NONE, RESERVATION | MAP_FIXED, -1, 0);
}

static int import(struct tfs_address view, void *fill, size_t size, const struct tfs_export *export,
		  struct tfs_why *why)
{
	int err = map(view.data, size, export->fd, false, why);

	if (!err && (err = map(fill, size, export->fd, true, why)))
		unmap(view, size);
	return err;
}

const struct tfs_mapping_ops tfs_host_mapping = { reserve, unreserve, create, import, unmap };

/*
 * Collapsing works even where shared huge pages are turned off, but skips a range that has no page
 * at all. Where it fails, small pages serve.
 */
void tfs_host_use_huge_pages(void *at, size_t size)
{
	for (size_t offset = 0; offset < size; offset += TFS_SEGMENT_UNIT)
		madvise((char *)at + offset, 1, MADV_POPULATE_WRITE);
	madvise(at, size, MADV_COLLAPSE);
}

void tfs_host_discard(int fd, size_t size)
{
	fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)size);
}

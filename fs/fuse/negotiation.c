/* The INIT request, by which the kernel and the daemon agree on features. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <unistd.h>

#include "fs/fuse/operations.h"

/* From protocol 7.36 and 7.39, which older kernel headers and releases of libfuse do not know. */
#define HAS_FLAGS2 (UINT32_C(1) << 30)
#define DIRECT_IO_ALLOW_MMAP (UINT32_C(1) << (36 - 32))

struct offer {
	struct fuse_in_header header;
	uint32_t major, minor, max_readahead, flags, flags2;
};

struct answer {
	struct fuse_out_header header;
	uint32_t major, minor, max_readahead, flags, limits[4], flags2, rest[64];
};

void tfs_fuse_init(void *userdata, struct fuse_conn_info *connection)
{
	/* An inode's bytes never change under a reader, so there is nothing to keep checking. */
	connection->want &= ~(unsigned)FUSE_CAP_AUTO_INVAL_DATA;

	/*
	 * A pipe would spare a write one copy, but holds too little unless the daemon is
	 * privileged.
	 */
	connection->want &= ~(unsigned)FUSE_CAP_SPLICE_READ;
	connection->max_write = TFS_FUSE_WRITE_MAX;
	connection->max_background = UINT16_MAX; /* a close must never queue behind read-ahead */
	connection->congestion_threshold = UINT16_MAX;
}

/*
 * Before 3.14, libfuse has no way to see its answer before the kernel does. So for this one
 * request, a pipe takes the place of the device.
 */
static ssize_t capture_answer(struct tfs_mount *mount, struct answer *answer)
{
	int fd = mount->watch.fd, device = fcntl(fd, F_DUPFD_CLOEXEC, 0), ends[2];
	ssize_t size = -1;

	if (device < 0)
		return -1;
	if (!pipe2(ends, O_CLOEXEC | O_NONBLOCK)) {
		dup3(ends[1], fd, O_CLOEXEC);
		tfs_fuse.session_process_buf(mount->session, &mount->input);
		dup3(device, fd, O_CLOEXEC);
		size = read(ends[0], answer, sizeof(*answer));
		close(ends[0]);
		close(ends[1]);
	}
	close(device);
	return size;
}

void tfs_fuse_negotiate(struct tfs_mount *mount)
{
	const struct offer *offer = mount->input.mem;
	uint32_t flags = offer->flags, flags2 = flags & HAS_FLAGS2 ? offer->flags2 : 0;
	struct answer answer = { 0 };
	ssize_t size = capture_answer(mount, &answer);

	mount->uses_direct_io = flags2 & DIRECT_IO_ALLOW_MMAP && !mount->config->uses_page_cache;
	/* Without PARALLEL_DIROPS, one slow lookup holds up all the others in its folder. */
	answer.flags |= flags & (HAS_FLAGS2 | FUSE_PARALLEL_DIROPS);
	answer.flags2 |= mount->uses_direct_io ? DIRECT_IO_ALLOW_MMAP : 0;
	mount->is_started = size > 0 && write(mount->watch.fd, &answer, (size_t)size) == size &&
			    !answer.header.error;
}

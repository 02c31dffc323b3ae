#include "fs/store/spill.h"

#define XXH_INLINE_ALL
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/alloc.h"
#include "common/path.h"
#include "fs/rendezvous/rendezvous.h"

#define SECTOR 4096   /* what direct I/O must be aligned to, on any disk */
#define PIECE TFS_MIB /* has one checksum, and takes one system call */
#define WORKERS_MAX 16
#define JOBS_MAX 8 /* that share the pieces of one block */

struct spilled {
	struct tfs_block block;
	struct tfs_job punch;
	uint64_t checksums[];
};

struct io {
	struct spilled *spilled;
	char *memory;
	bool is_write, reads_back;
	tfs_spill_fn *done;
	void *context;
	_Atomic uint64_t next_piece;
	atomic_int err; /* -EBADMSG for a wrong checksum */
	size_t running;
	struct io_job {
		struct tfs_job job;
		struct io *io;
	} jobs[JOBS_MAX];
};

static struct spilled *spilled_of(struct tfs_block *block)
{
	return tfs_container_of(block, struct spilled, block);
}

static struct tfs_spill *spill_of(const struct spilled *spilled)
{
	return tfs_container_of(spilled->block.pool, struct tfs_spill, pool);
}

static uint64_t count_pieces(uint64_t size)
{
	return tfs_round_up(size, PIECE) / PIECE;
}

/* If this fails, the extent is only written over later. */
static void run_punch(struct tfs_job *job)
{
	const struct spilled *spilled = tfs_container_of(job, struct spilled, punch);

	fallocate(spill_of(spilled)->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		  (off_t)spilled->block.extent.offset, (off_t)spilled->block.extent.size);
}

static void finish_punch(struct tfs_job *job)
{
	struct spilled *spilled = tfs_container_of(job, struct spilled, punch);

	tfs_extent_free(&spilled->block.pool->extents, &spilled->block.extent);
	free(spilled);
}

static void free_block(struct tfs_block *block)
{
	struct tfs_spill *spill = spill_of(spilled_of(block));

	spill->used -= block->extent.size;
	spill->pool.block_count--;
	tfs_workers_submit(spill->workers, &spilled_of(block)->punch, run_punch, finish_punch);
}

bool tfs_spill_is_stuck(const struct tfs_spill *spill)
{
	uint64_t progress_ms = spill->progress_ms;

	return spill->running &&
	       tfs_now_ms() >= tfs_max(spill->busy_since_ms, progress_ms) + TFS_SPILL_PATIENCE_MS;
}

bool tfs_spill_is_well(const struct tfs_spill *spill, struct tfs_why *why)
{
	*why = spill->last_failure[*spill->last_failure[true].text != '\0'];
	if (tfs_spill_is_stuck(spill))
		tfs_why_set(why, "the disk of %s does not answer", spill->folder);
	return !*why->text;
}

bool tfs_spill_has_room(const struct tfs_spill *spill, uint64_t size)
{
	return spill->used + tfs_round_up(size, SECTOR) <= spill->pool.capacity;
}

struct tfs_block *tfs_spill_alloc(struct tfs_spill *spill, uint64_t size)
{
	uint64_t padded = tfs_round_up(size, SECTOR);
	struct spilled *spilled =
		tfs_alloc(sizeof(*spilled) + count_pieces(size) * sizeof(uint64_t));

	spilled->block = (struct tfs_block){ .pool = &spill->pool, .size = size, .refs = 1 };
	tfs_extent_take(&spill->pool.extents, &spilled->block.extent, padded);
	spill->used += padded;
	spill->pool.block_count++;
	return &spilled->block;
}

static int transfer(const struct io *io, uint64_t piece, char *bytes, size_t size, bool is_write)
{
	int fd = spill_of(io->spilled)->fd;
	off_t offset = (off_t)(io->spilled->block.extent.offset + piece * PIECE);

	for (size_t left = tfs_round_up(size, SECTOR); left;) {
		ssize_t done = TEMP_FAILURE_RETRY(is_write ? pwrite(fd, bytes, left, offset)
							   : pread(fd, bytes, left, offset));

		if (done <= 0)
			return done ? -errno : -EIO;
		bytes += done;
		offset += done;
		left -= (size_t)done;
	}
	return 0;
}

static int read_piece(const struct io *io, uint64_t piece, char *bytes, size_t size)
{
	int err = transfer(io, piece, bytes, size, false);

	return err || XXH3_64bits(bytes, size) == io->spilled->checksums[piece] ? err : -EBADMSG;
}

/*
 * The pool's blocks are aligned less strictly than the disk wants, so some pass through `buffer`.
 */
static int move_piece(const struct io *io, uint64_t piece, char *buffer)
{
	char *memory = io->memory + piece * PIECE;
	size_t size = tfs_min(io->spilled->block.size - piece * PIECE, PIECE);
	char *aligned = ((uintptr_t)memory | size) % SECTOR ? buffer : memory;

	if (!io->is_write) {
		int err = read_piece(io, piece, aligned, size);

		if (aligned != memory)
			memcpy(memory, aligned, size);
		return err;
	}
	io->spilled->checksums[piece] = XXH3_64bits(memory, size);
	if (aligned != memory)
		memset(mempcpy(aligned, memory, size), 0, tfs_round_up(size, SECTOR) - size);

	int err = transfer(io, piece, aligned, size, true);

	return err || !io->reads_back ? err : read_piece(io, piece, buffer, size);
}

static void run_io(struct tfs_job *job)
{
	struct io *io = tfs_container_of(job, struct io_job, job)->io;
	uint64_t size = io->spilled->block.size, piece;
	char *buffer = aligned_alloc(SECTOR, tfs_round_up(tfs_min(size, PIECE), SECTOR));

	if (!buffer)
		tfs_out_of_memory();
	while (!io->err && (piece = io->next_piece++) < count_pieces(size)) {
		int err = move_piece(io, piece, buffer);

		if (err)
			io->err = err;
		spill_of(io->spilled)->progress_ms = tfs_now_ms();
	}
	free(buffer);
}

static void finish_io(struct tfs_job *job)
{
	struct io *io = tfs_container_of(job, struct io_job, job)->io;
	struct tfs_spill *spill = spill_of(io->spilled);
	struct tfs_why why = { "" };

	if (--io->running)
		return;
	if (io->err)
		tfs_why_set(&why, "cannot %s the spill file in %s: %s",
			    io->is_write ? "write" : "read", spill->folder,
			    io->err == -EBADMSG ? "it gives other bytes than were written"
						: strerror(-io->err));
	else
		*(io->is_write ? &spill->written_bytes : &spill->read_bytes) +=
			io->spilled->block.size;
	spill->running--;
	spill->failures += io->err != 0;
	spill->last_failure[io->is_write] = why;
	io->done(io->context, io->err ? -EIO : 0, why.text);
	free(io);
}

static void start_io(struct io wanted)
{
	struct io *io = tfs_memdup(&wanted, sizeof(wanted));
	struct tfs_spill *spill = spill_of(io->spilled);

	if (!spill->running++)
		spill->busy_since_ms = tfs_now_ms();
	io->running = tfs_min(count_pieces(io->spilled->block.size), JOBS_MAX);
	for (size_t i = 0; i < io->running; i++) {
		io->jobs[i].io = io;
		tfs_workers_submit(spill->workers, &io->jobs[i].job, run_io, finish_io);
	}
}

void tfs_spill_write(struct tfs_block *to, const struct tfs_block *from, bool reads_back,
		     tfs_spill_fn *done, void *context)
{
	start_io((struct io){ spilled_of(to), tfs_block_data(from), true, reads_back, done,
			      context });
}

void tfs_spill_read(const struct tfs_block *to, struct tfs_block *from, tfs_spill_fn *done,
		    void *context)
{
	start_io((struct io){ spilled_of(from), tfs_block_data(to), false, false, done, context });
}

static int open_file(const char *folder, uint64_t *size, struct tfs_why *why)
{
	char path[PATH_MAX];
	struct statvfs disk;
	int err = tfs_make_folders(folder, 0700, why);

	if (err)
		return err;
	snprintf(path, sizeof(path), "%s/tensorfs-spill-XXXXXX", folder);

	int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0)
		return tfs_fail_errno(why, "cannot make a file in %s, the folder of --spill",
				      folder);
	unlink(path);
	if (fcntl(fd, F_SETFL, O_DIRECT) || fstatvfs(fd, &disk)) {
		err = tfs_fail_errno(
			why, "--spill needs a folder on a disk, and %s has no direct I/O", folder);
		close(fd);
		return err;
	}
	if (!*size)
		*size = (uint64_t)disk.f_bavail * disk.f_frsize / 2;
	return fd;
}

int tfs_spill_create(struct tfs_loop *loop, const char *folder, uint64_t size,
		     struct tfs_spill **out, struct tfs_why *why)
{
	int fd = open_file(folder, &size, why);

	if (fd < 0)
		return fd;

	struct tfs_spill *spill = *out = tfs_alloc(sizeof(*spill));

	spill->pool = (struct tfs_pool){ TFS_SPACE_DISK, TFS_HOST, size, .free_block = free_block };
	tfs_extents_init(&spill->pool.extents, INT64_MAX);
	spill->folder = folder;
	spill->fd = fd;
	spill->workers = tfs_workers_create(loop, WORKERS_MAX);
	return 0;
}

void tfs_spill_destroy(struct tfs_spill *spill)
{
	if (!spill)
		return;
	tfs_workers_destroy(spill->workers);
	tfs_extents_finish(&spill->pool.extents);
	close(spill->fd);
	free(spill);
}

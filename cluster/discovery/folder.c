/* A board in a shared folder, which is replaced by renaming. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "cluster/discovery/store.h"
#include "common/alloc.h"

struct folder_board {
	struct tfs_board board;
	char *folder;
	char draft[32];	  /* a name that no other node writes to */
	const char *name; /* points into board.location */
};

static struct folder_board *folder_of(struct tfs_board *board)
{
	return tfs_container_of(board, struct folder_board, board);
}

/* Afresh for each use, which makes NFS check what it has cached of the folder. */
static int open_folder(const struct folder_board *board, struct tfs_why *why)
{
	int fd = open(board->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? tfs_fail_errno(why, "cannot open the folder %s", board->folder) : fd;
}

static int read_text(int fd, struct tfs_buf *text)
{
	for (size_t left = TFS_BOARD_MAX; left;) {
		ssize_t size = read(fd, tfs_buf_reserve(text, left), left);

		if (size <= 0)
			return (int)size;
		text->size += (size_t)size;
		left -= (size_t)size;
	}
	return 0;
}

static int read_board(struct tfs_board *board, struct tfs_buf *text, struct tfs_why *why)
{
	int folder = open_folder(folder_of(board), why), err = 0;

	if (folder < 0)
		return folder;

	int fd = openat(folder, folder_of(board)->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0 ? errno != ENOENT : read_text(fd, text))
		err = tfs_fail_errno(why, "cannot read %s", board->location);
	if (fd >= 0)
		close(fd);
	close(folder);
	return err;
}

/* Returns as a system call does. */
static int write_draft(int folder, const char *name, struct tfs_bytes text)
{
	int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	if (fd < 0)
		return -1;
	errno = ENOSPC; /* what a short write means */

	bool is_whole = write(fd, text.data, text.size) == (ssize_t)text.size;

	return close(fd) || !is_whole ? -1 : 0;
}

static int write_board(struct tfs_board *board, struct tfs_bytes text, struct tfs_why *why)
{
	int folder = open_folder(folder_of(board), why), err = 0;
	const char *draft = folder_of(board)->draft;

	if (folder < 0)
		return folder;
	if (write_draft(folder, draft, text) ||
	    renameat(folder, draft, folder, folder_of(board)->name)) {
		err = tfs_fail_errno(why, "cannot write %s", board->location);
		unlinkat(folder, draft, 0);
	}
	close(folder);
	return err == -EROFS || err == -EPERM ? -EACCES : err;
}

static void destroy(struct tfs_board *board)
{
	free(folder_of(board)->folder);
	free(folder_of(board));
}

int tfs_folder_board_create(const char *folder, const char *name, struct tfs_board **out,
			    struct tfs_why *why)
{
	static const struct tfs_board_ops ops = { read_board, write_board, destroy };
	struct tfs_buf path = { 0 };
	uint64_t nonce;

	if (getrandom(&nonce, sizeof(nonce), 0) != sizeof(nonce))
		return tfs_fail_errno(why, "cannot get a random number");

	char *absolute = realpath(folder, NULL);

	if (!absolute)
		return tfs_fail_errno(why, "cannot use the folder %s", folder);

	struct folder_board *board = tfs_alloc(sizeof(*board));

	tfs_buf_printf(&path, "%s/%s", absolute, name);
	board->board.ops = &ops;
	board->board.location = (char *)path.data;
	board->folder = absolute;
	board->name = strrchr(board->board.location, '/') + 1;
	snprintf(board->draft, sizeof(board->draft), ".draft-%016" PRIx64, nonce);
	*out = &board->board;
	return 0;
}

/* A discovery store in a shared folder, which is replaced by renaming. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "cluster/discovery/store.h"
#include "common/alloc.h"

struct folder_store {
	struct tfs_discovery_store store;
	char *folder;
	char draft[32];	  /* a name that no other node writes to */
	const char *name; /* points into store.location */
};

static struct folder_store *folder_of(struct tfs_discovery_store *store)
{
	return tfs_container_of(store, struct folder_store, store);
}

/* Afresh for each use, which makes NFS check what it has cached of the folder. */
static int open_folder(const struct folder_store *store, struct tfs_why *why)
{
	int fd = open(store->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? tfs_fail_errno(why, "cannot open the folder %s", store->folder) : fd;
}

static int read_text(int fd, struct tfs_buf *text)
{
	for (size_t left = TFS_DISCOVERY_RECORD_MAX; left;) {
		ssize_t size = read(fd, tfs_buf_reserve(text, left), left);

		if (size <= 0)
			return (int)size;
		text->size += (size_t)size;
		left -= (size_t)size;
	}
	return 0;
}

static int read_store(struct tfs_discovery_store *store, struct tfs_buf *text, struct tfs_why *why)
{
	int folder = open_folder(folder_of(store), why), err = 0;

	if (folder < 0)
		return folder;

	int fd = openat(folder, folder_of(store)->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0 ? errno != ENOENT : read_text(fd, text))
		err = tfs_fail_errno(why, "cannot read %s", store->location);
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

static int write_store(struct tfs_discovery_store *store, struct tfs_bytes text,
		       struct tfs_why *why)
{
	int folder = open_folder(folder_of(store), why), err = 0;
	const char *draft = folder_of(store)->draft;

	if (folder < 0)
		return folder;
	if (write_draft(folder, draft, text) ||
	    renameat(folder, draft, folder, folder_of(store)->name)) {
		err = tfs_fail_errno(why, "cannot write %s", store->location);
		unlinkat(folder, draft, 0);
	}
	close(folder);
	return err == -EROFS || err == -EPERM ? -EACCES : err;
}

static void destroy(struct tfs_discovery_store *store)
{
	free(folder_of(store)->folder);
	free(folder_of(store));
}

int tfs_discovery_folder_create(const char *folder, const char *name,
				struct tfs_discovery_store **out, struct tfs_why *why)
{
	static const struct tfs_discovery_store_ops ops = { read_store, write_store, destroy };
	struct tfs_buf path = { 0 };
	uint64_t nonce;

	if (getrandom(&nonce, sizeof(nonce), 0) != sizeof(nonce))
		return tfs_fail_errno(why, "cannot get a random number");

	char *absolute = realpath(folder, NULL);

	if (!absolute)
		return tfs_fail_errno(why, "cannot use the folder %s", folder);

	struct folder_store *store = tfs_alloc(sizeof(*store));

	tfs_buf_printf(&path, "%s/%s", absolute, name);
	store->store.ops = &ops;
	store->store.location = (char *)path.data;
	store->folder = absolute;
	store->name = strrchr(store->store.location, '/') + 1;
	snprintf(store->draft, sizeof(store->draft), ".draft-%016" PRIx64, nonce);
	*out = &store->store;
	return 0;
}

#include "tests/unit/folder.h"

#include <fcntl.h>
#include <unistd.h>

struct folder *folder_create(void)
{
	struct folder *folder = tfs_alloc(sizeof(*folder));
	const char *parent = getenv("TMPDIR");

	snprintf(folder->path, sizeof(folder->path), "%s/tensorfs-unit-XXXXXX",
		 parent ? parent : "/tmp");
	assert_non_null(mkdtemp(folder->path));
	assert_int_equal(tfs_loop_create(&folder->loop), 0);
	assert_int_equal(folder_reopen(folder), 0);
	return folder;
}

void folder_close(struct folder *folder)
{
	tfs_store_close(folder->store);
	folder->store = NULL;
}

int folder_reopen(struct folder *folder)
{
	folder_close(folder);
	return tfs_store_open(folder->loop, &folder->events, folder->path, &folder->store,
			      &folder->why);
}

void folder_destroy(struct folder *folder)
{
	int fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	folder_close(folder);
	unlinkat(fd, "data.mdb", 0);
	unlinkat(fd, "lock.mdb", 0);
	close(fd);
	assert_int_equal(rmdir(folder->path), 0);
	tfs_events_finish(&folder->events);
	tfs_loop_destroy(folder->loop);
	free(folder);
}

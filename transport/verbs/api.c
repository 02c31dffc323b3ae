#include "transport/verbs/api.h"

#include <sys/resource.h>

#include "common/loader.h"
#include "common/text.h"

#define FORK_UNNEEDED 2 /* IBV_FORK_UNNEEDED, which older headers lack */
#define SYMBOL(name) TFS_SYMBOL(struct tfs_ibv_api, name)

struct tfs_ibv_api tfs_ibv;

int tfs_ibv_load(struct tfs_why *why)
{
	static const struct tfs_symbol symbols[] = {
		{ "ibv_is_fork_initialized", offsetof(struct tfs_ibv_api, get_fork_status),
		  .is_optional = true },
		TFS_IBV_SYMBOLS(SYMBOL)
	};
	struct tfs_why cause;
	int err =
		tfs_library_load("libibverbs.so.1", symbols, TFS_COUNT(symbols), &tfs_ibv, &cause);

	if (err == -ENOENT)
		return tfs_fail(why, -ENODEV, "libibverbs is not installed (%s)", cause.text);
	if (err)
		return tfs_fail(why, err, "%s; install rdma-core 34 or later", cause.text);

	/*
	 * libfuse forks to mount and unmount. Where the kernel copes, this only slows registration.
	 */
	if (!tfs_ibv.get_fork_status || tfs_ibv.get_fork_status() != FORK_UNNEEDED)
		tfs_ibv.ibv_fork_init();
	return 0;
}

int tfs_ibv_fail(struct tfs_why *why, int error, const char *device, const char *action)
{
	struct rlimit limit;

	/* A limit of 0 gives EPERM, and any other ENOMEM. */
	if ((error == ENOMEM || error == EPERM) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    limit.rlim_cur != RLIM_INFINITY)
		return tfs_fail(
			why, -EIO,
			"%s cannot %s: %s; the memlock limit is %s, so lift it (ulimit -l unlimited, LimitMEMLOCK=infinity, or docker's --ulimit memlock=-1)",
			device, action, strerror(error), tfs_size_text(limit.rlim_cur).text);
	return tfs_fail(why, -EIO, "%s cannot %s: %s", device, action, strerror(error));
}

#include "transport/verbs/api.h"

#include <dlfcn.h>
#include <sys/resource.h>

#include "common/text.h"

struct tfs_ibv_api tfs_ibv;

/* The library stays loaded for good, since its providers register themselves with it. */
int tfs_ibv_load(struct tfs_why *why)
{
	static const struct {
		const char *name;
		void *slot;
	} symbols[] = {
#define SYMBOL(name) { #name, &tfs_ibv.name },
		TFS_IBV_SYMBOLS(SYMBOL)
#undef SYMBOL
	};
	void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);

	if (!library)
		return tfs_fail(why, -ENODEV, "libibverbs is not installed (%s)", dlerror());
	for (size_t i = 0; i < TFS_COUNT(symbols); i++) {
		void *address = dlsym(library, symbols[i].name);

		if (!address)
			return tfs_fail(why, -ENOSYS,
					"libibverbs lacks %s; install rdma-core 34 or later",
					symbols[i].name);
		memcpy(symbols[i].slot, &address, sizeof(address));
	}

	/* libfuse forks to mount and unmount. Kernels from 5.12 on make this a no-op. */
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

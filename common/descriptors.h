/*
 * Shares out the descriptors that the daemon may open, so that whatever its clients do, some are
 * left for its peers. The limit is read afresh, since prlimit can change it. Any thread.
 */
#ifndef TFS_COMMON_DESCRIPTORS_H
#define TFS_COMMON_DESCRIPTORS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>

#define TFS_DESCRIPTORS_MEND "raise the daemon's ulimit -n or LimitNOFILE"

static inline uint64_t tfs_descriptor_limit(void)
{
	struct rlimit limit = { RLIM_INFINITY };

	getrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_cur;
}

/*
 * Whether a new descriptor lies in the last eighth, which neither clients nor the segments that
 * they fill may keep. The kernel gives the lowest that is free, so all before it are then in use.
 */
static inline bool tfs_descriptor_is_reserved(int fd)
{
	uint64_t limit = tfs_descriptor_limit();

	return (uint64_t)fd >= limit - limit / 8;
}

#endif

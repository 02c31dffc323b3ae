#include "gpu/host_limits.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"
#include "common/util.h"

#define UNKNOWN UINT64_MAX

/* Version 1 writes "no limit" as a number near 2^63. */
#define LIMIT_MAX ((uint64_t)1 << 60)

/* The names of the files in one version of the hierarchy, and of two lines of memory.stat. */
struct hierarchy {
	const char *root, *limit, *throttle, *usage, *active_cache, *inactive_cache;
};

static const struct hierarchy version_1 = {
	.root = "/sys/fs/cgroup/memory",
	.limit = "memory.limit_in_bytes",
	.usage = "memory.usage_in_bytes",
	.active_cache = "total_active_file ",
	.inactive_cache = "total_inactive_file ",
};

static const struct hierarchy version_2 = {
	.root = "/sys/fs/cgroup",
	.limit = "memory.max",
	.throttle = "memory.high",
	.usage = "memory.current",
	.active_cache = "active_file ",
	.inactive_cache = "inactive_file ",
};

typedef int64_t measure_fn(const struct hierarchy *hierarchy, const char *folder);

/* The number on the first line that starts with `label`, or else `absent`. */
static uint64_t number_in(const char *folder, const char *name, const char *label, uint64_t absent)
{
	char path[PATH_MAX], line[256];
	uint64_t number = UNKNOWN;
	bool fits = (size_t)snprintf(path, sizeof(path), "%s/%s", folder, name) < sizeof(path);
	FILE *file = fits ? fopen(path, "re") : NULL;

	while (file && number == UNKNOWN && fgets(line, sizeof(line), file)) {
		if (strncmp(line, label, strlen(label)) != 0)
			continue;

		const char *digits = line + strlen(label) + strspn(line + strlen(label), " ");

		if (isdigit((unsigned char)*digits))
			number = strtoull(digits, NULL, 10);
	}
	if (file)
		fclose(file);
	return number < LIMIT_MAX ? number : absent;
}

/* In a container only the last of these folders may exist, and it is then the container's own. */
static int64_t least_up_to_root(const struct hierarchy *hierarchy, char *group, measure_fn *measure)
{
	int64_t least = INT64_MAX;
	char folder[PATH_MAX];

	for (char *end = strchrnul(group, '\n'); end; end = strrchr(group, '/')) {
		*end = '\0';
		snprintf(folder, sizeof(folder), "%s%s", hierarchy->root, group);

		int64_t value = measure(hierarchy, folder);

		least = value < least ? value : least;
	}
	return least;
}

/* The least of `least` and the measures of this process's groups and their ancestors. */
static int64_t least_of_groups(int64_t least, measure_fn *measure)
{
	FILE *groups = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX];

	while (groups && fgets(line, sizeof(line), groups)) {
		bool is_unified = !strncmp(line, "0::", 3);
		char *group = is_unified || strstr(line, ":memory:") ? strchr(line, '/') : NULL;
		int64_t value = group ? least_up_to_root(is_unified ? &version_2 : &version_1,
							 group, measure)
				      : INT64_MAX;

		least = value < least ? value : least;
	}
	if (groups)
		fclose(groups);
	return least;
}

static int64_t limit_of_group(const struct hierarchy *hierarchy, const char *folder)
{
	return (int64_t)number_in(folder, hierarchy->limit, "", INT64_MAX);
}

uint64_t tfs_host_memory_limit(void)
{
	return (uint64_t)least_of_groups(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
					 limit_of_group);
}

int tfs_host_pool_check(uint64_t size, uint64_t limit, struct tfs_why *why)
{
	if (size < limit)
		return 0;
	return tfs_fail(
		why, -ENOMEM,
		"the host pool may grow to %s, but the host or its cgroup allows the daemon only %s, so the kernel would kill it before the pool is full; lower --host-memory, or raise that limit",
		tfs_size_text(size).text, tfs_size_text(limit).text);
}

/* The margin is for what a job takes between two looks, and a larger host fills memory faster. */
static int64_t above_margin(uint64_t total, int64_t available)
{
	return available - (int64_t)tfs_min(total / 4, tfs_max(2 * TFS_GIB, total / 32));
}

/* The pool's own pages are shared memory, which these two lines of memory.stat leave out. */
static int64_t headroom_of_group(const struct hierarchy *hierarchy, const char *folder)
{
	uint64_t limit = number_in(folder, hierarchy->limit, "", UNKNOWN);

	if (hierarchy->throttle)
		limit = tfs_min(limit, number_in(folder, hierarchy->throttle, "", UNKNOWN));
	if (limit == UNKNOWN)
		return INT64_MAX;

	uint64_t usage = number_in(folder, hierarchy->usage, "", 0);
	uint64_t cache = number_in(folder, "memory.stat", hierarchy->active_cache, 0) +
			 number_in(folder, "memory.stat", hierarchy->inactive_cache, 0);

	return above_margin(limit, (int64_t)limit - (int64_t)(usage - tfs_min(cache, usage)));
}

int64_t tfs_host_headroom(void)
{
	uint64_t total = number_in("/proc", "meminfo", "MemTotal:", 0) * TFS_KIB;
	uint64_t available = number_in("/proc", "meminfo", "MemAvailable:", UNKNOWN);

	return least_of_groups(available == UNKNOWN
				       ? INT64_MAX
				       : above_margin(total, (int64_t)(available * TFS_KIB)),
			       headroom_of_group);
}

#include "transport/net/congestion.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

/* Round trips within a data centre, and between the zones of a region, are shorter. */
#define LONG_PATH_US 5000

static int set(int fd, const char *name)
{
	return setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name)) ? -errno
											  : 0;
}

static void get(int fd, char name[TFS_CONGESTION_NAME_SIZE])
{
	socklen_t size = TFS_CONGESTION_NAME_SIZE - 1;

	memset(name, 0, TFS_CONGESTION_NAME_SIZE);
	getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &size);
}

static int force(struct tfs_congestion *congestion, int fd, const char *name, struct tfs_why *why)
{
	int err = *name && strlen(name) < TFS_CONGESTION_NAME_SIZE ? set(fd, name) : -ENOENT;

	if (err == -EPERM)
		return tfs_fail(
			why, err,
			"--tcp-congestion %s: this user may not choose it; see sysctl net.ipv4.tcp_allowed_congestion_control",
			name);
	if (err)
		return tfs_fail(
			why, err,
			"--tcp-congestion %s: this kernel does not have it; see sysctl net.ipv4.tcp_available_congestion_control",
			name);
	congestion->is_forced = true;
	get(fd, congestion->short_path);
	get(fd, congestion->long_path);
	return 0;
}

/* The host's default keeps the paths that it suits: it may be DCTCP, or a later BBR. */
static void choose_by_path(struct tfs_congestion *congestion, int fd)
{
	get(fd, congestion->short_path);
	get(fd, congestion->long_path);
	if (strncmp(congestion->long_path, "bbr", 3) != 0) {
		if (!set(fd, "bbr"))
			get(fd, congestion->long_path);
	} else if (!set(fd, "cubic") || !set(fd, "reno")) {
		get(fd, congestion->short_path);
	}
}

int tfs_congestion_choose(struct tfs_congestion *congestion, const char *name, struct tfs_why *why)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), err = 0;

	if (fd < 0)
		return tfs_fail_errno(why, "cannot make a TCP socket");
	if (name && strcmp(name, "auto") != 0)
		err = force(congestion, fd, name, why);
	else
		choose_by_path(congestion, fd);
	close(fd);
	return err;
}

void tfs_congestion_set_listener(const struct tfs_congestion *congestion, int fd)
{
	if (*congestion->short_path)
		set(fd, congestion->short_path);
}

/* By the least round trip, which a busy host does not lengthen. All ones means none was timed. */
static bool is_long(int fd)
{
	struct tcp_info info = { 0 };
	socklen_t size = sizeof(info);

	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
	return info.tcpi_min_rtt >= LONG_PATH_US && info.tcpi_min_rtt != UINT32_MAX;
}

bool tfs_congestion_set_accepted(const struct tfs_congestion *congestion, int fd,
				 struct tfs_why *why)
{
	const char *wanted = is_long(fd) ? congestion->long_path : congestion->short_path;
	char present[TFS_CONGESTION_NAME_SIZE];

	get(fd, present);
	if (!*wanted || !strcmp(present, wanted))
		return true;

	/* What did not come from the listener came from a route, whose author knows the path. */
	bool may_change = congestion->is_forced || !strcmp(present, congestion->short_path);

	if (may_change && !set(fd, wanted))
		return true;
	return tfs_fail(why, false, "its route sets the congestion control %s, in place of %s",
			present, wanted);
}

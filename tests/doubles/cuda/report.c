#include "report.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool report_folder_path(const char *prefix, const char *name, char path[PATH_MAX])
{
	const char *folder = getenv("CUDA_DOUBLE_DIR");

	return folder && *folder &&
	       snprintf(path, PATH_MAX, "%s/%s%s", folder, prefix, name) < PATH_MAX;
}

/* A single write keeps the lines of several processes whole. */
static bool append_line(const char *path, int flags, const char *line)
{
	int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0666);
	bool written;

	if (fd < 0)
		return false;
	written = write(fd, line, strlen(line)) > 0;
	close(fd);
	return written;
}

void report(const char *subject, const char *complaint)
{
	char path[PATH_MAX];
	char line[512];

	snprintf(line, sizeof(line), "cuda double: %.32s[%d]: %s: %s\n",
		 program_invocation_short_name, getpid(), subject, complaint);
	fputs(line, stderr);
	if (report_folder_path("", "report", path) && !append_line(path, O_CREAT, line))
		fprintf(stderr, "cuda double: cannot write %s: %s\n", path, strerror(errno));
}

void report_count(const char *name, uint64_t amount)
{
	char path[PATH_MAX];
	char line[128];

	snprintf(line, sizeof(line), "%d %s %" PRIu64 "\n", getpid(), name, amount);
	if (report_folder_path("", "counts", path))
		append_line(path, 0, line);
}

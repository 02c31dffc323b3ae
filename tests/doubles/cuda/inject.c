#include "inject.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "report.h"

#define MAX_SYMBOLS 128

/* What a fail.<symbol> file says, and which writing of the file said it. */
struct order {
	long error;
	long calls_to_pass;
	long only_pid;
	long calls_to_fail; /* 0: all that follow */
	struct timespec written;
};

struct count {
	const char *symbol;
	struct order order;
	long calls;
};

static struct count counts[MAX_SYMBOLS];

static struct count *count_of(const char *symbol)
{
	size_t i = 0;

	while (i < MAX_SYMBOLS && counts[i].symbol && counts[i].symbol != symbol)
		i++;
	assert(i < MAX_SYMBOLS);
	counts[i].symbol = symbol;
	return &counts[i];
}

/* A file that is absent, or created but not yet written, orders nothing. */
static struct order read_order(const char *symbol)
{
	struct order order = { 0 };
	char path[PATH_MAX];
	char text[64] = "";
	struct stat status;
	char *rest;
	int fd;

	if (!report_folder_path("fail.", symbol, path))
		return order;
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return order;
	if (read(fd, text, sizeof(text) - 1) > 0 && fstat(fd, &status) == 0) {
		order.error = strtol(text, &rest, 10);
		order.calls_to_pass = strtol(rest, &rest, 10);
		order.only_pid = strtol(rest, &rest, 10);
		order.calls_to_fail = strtol(rest, &rest, 10);
		order.written = status.st_mtim;
	}
	close(fd);
	return order;
}

static bool same_order(const struct order *a, const struct order *b)
{
	return a->error == b->error && a->calls_to_pass == b->calls_to_pass &&
	       a->only_pid == b->only_pid && a->written.tv_sec == b->written.tv_sec &&
	       a->written.tv_nsec == b->written.tv_nsec;
}

CUresult inject_failure(const char *symbol)
{
	struct order order = read_order(symbol);
	struct count *count = count_of(symbol);

	if (!same_order(&order, &count->order)) {
		count->order = order;
		count->calls = 0;
	}
	if (order.only_pid && order.only_pid != getpid())
		return CUDA_SUCCESS;

	long failed = count->calls++ - order.calls_to_pass;

	return failed < 0 || (order.calls_to_fail && failed >= order.calls_to_fail)
		       ? CUDA_SUCCESS
		       : (CUresult)order.error;
}

void inject_forget_counts(void)
{
	memset(counts, 0, sizeof(counts));
}

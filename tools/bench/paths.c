#include "tools/bench/paths.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* What a direct path should reach, as a share of the bare transport. */
#define TARGET_RATIO 0.95

const struct tfs_bench_path tfs_bench_paths[] = {
	{ "tcp-host", "tcp", false, NULL },
	{ "rdma-host", "rdma", false, tfs_bench_raw_rdma },
	{ "tcp-gpu", "tcp", true, NULL },
	{ "rdma-gpu", "rdma", true, tfs_bench_raw_rdma },
	{ "p2p-gpu", "p2p", true, NULL },
	{ "nccl-gpu", "nccl", true, tfs_bench_raw_nccl },
	{ 0 },
};

static bool goes_by(const struct tfs_bench_path *path, const char *transport)
{
	return !strcmp(path->transport, transport);
}

static const char *obstacle(const struct tfs_bench_path *path, const struct tfs_bench_host *host)
{
	if (goes_by(path, "rdma") && host->no_rdma[0])
		return host->no_rdma;
	if (path->on_gpu && host->no_gpu[0])
		return host->no_gpu;
	return goes_by(path, "nccl") && host->no_nccl[0] ? host->no_nccl : NULL;
}

void tfs_bench_choose_gpus(const struct tfs_bench_host *host, struct tfs_bench_options *options)
{
	if (options->device == TENSORFS_HOST)
		options->device = TENSORFS_GPU(0);
	options->far_device =
		TENSORFS_GPU((options->device - TENSORFS_GPU(0) + 1) % (unsigned)host->gpu_count);
}

bool tfs_bench_path_prepare(const struct tfs_bench_path *path, struct tfs_bench_report *report,
			    const struct tfs_bench_options *given,
			    struct tfs_bench_options *options)
{
	const char *why = obstacle(path, &report->host);

	if (strcmp(given->transport, "auto") && !goes_by(path, given->transport))
		return false;
	if (why) {
		tfs_bench_report_note(report, "%s is unavailable: %s", path->name, why);
		return false;
	}
	*options = *given;
	options->transport = path->transport;
	options->rdma_device = goes_by(path, "rdma") ? report->host.rdma_device : NULL;
	if (path->on_gpu)
		tfs_bench_choose_gpus(&report->host, options);
	else
		options->device = options->far_device = TENSORFS_HOST;
	if (goes_by(path, "nccl") && options->device == options->far_device)
		tfs_bench_report_note(report,
				      "%s has both ends on the only GPU, so NCCL uses sockets",
				      path->name);
	return true;
}

void tfs_bench_name_nccl_host(const struct tfs_bench_options *options, const char *name)
{
	if (strcmp(options->transport, "nccl") || options->device != options->far_device)
		return;
	if (name)
		setenv("NCCL_HOSTID", name, 1);
	else
		unsetenv("NCCL_HOSTID");
}

static const struct tfs_bench_path *path_of(const struct tfs_bench_options *options)
{
	const struct tfs_bench_path *path = tfs_bench_paths;

	while (path->name && (!goes_by(path, options->transport) ||
			      path->on_gpu != (options->device != TENSORFS_HOST)))
		path++;
	assert(path->name);
	return path;
}

/* What the transport itself does on the same memory, or NULL. */
static const struct tfs_bench_result *find_raw(struct tfs_bench *bench,
					       const struct tfs_bench_path *path)
{
	if (goes_by(path, "tcp"))
		return tfs_bench_baseline_sendfile(bench);
	if (goes_by(path, "p2p"))
		return NULL;
	if (goes_by(path, "nccl"))
		return tfs_bench_report_find(bench->report, TFS_BENCH_RAW_NCCL);
	return tfs_bench_report_find(bench->report, path->on_gpu ? TFS_BENCH_RAW_RDMA_GPU
								 : TFS_BENCH_RAW_RDMA_HOST);
}

void tfs_bench_path(struct tfs_bench *bench)
{
	const struct tfs_bench_path *path = path_of(bench->options);
	const struct tfs_bench_result *copy = tfs_bench_baseline_copy(bench);
	const struct tfs_bench_result *raw = find_raw(bench, path);
	struct tfs_bench_result *result = tfs_bench_measure_transfer(bench, path->name);

	result->min_ratio = raw && path->raw ? TARGET_RATIO : 0;
	tfs_bench_report_compare(bench->report, result, raw);
	tfs_bench_report_compare(bench->report, result, copy);
}

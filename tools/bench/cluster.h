/* The two daemons that a case runs against, in a temporary folder of their own. */
#ifndef TFS_TOOLS_BENCH_CLUSTER_H
#define TFS_TOOLS_BENCH_CLUSTER_H

#include <limits.h>
#include <sys/types.h>

#include "tools/bench/options.h"

struct tfs_bench_node {
	char mount[PATH_MAX];
	bool mounted;
	pid_t pid;
};

struct tfs_bench_cluster {
	char folder[PATH_MAX];
	struct tfs_bench_node producer;
	struct tfs_bench_node consumer;
};

/* Says what went wrong, if anything. Call tfs_bench_cluster_stop() whatever it returns. */
int tfs_bench_cluster_start(struct tfs_bench_cluster *cluster,
			    const struct tfs_bench_options *options);

/* Unmounts both nodes and removes their folder. */
int tfs_bench_cluster_stop(struct tfs_bench_cluster *cluster);

/* Copies the daemons' logs to standard error, for when a case has failed. */
void tfs_bench_cluster_print_logs(const struct tfs_bench_cluster *cluster);

/* Gives the word that follows `name` at the start of a line of folder/file, or -ENODATA. */
int tfs_bench_read_field(const char *folder, const char *file, const char *name, char *value,
			 size_t size);

#endif

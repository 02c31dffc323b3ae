/* The two daemons that a case runs against, in a temporary folder of their own. */
#ifndef TFS_TOOLS_BENCH_CLUSTER_H
#define TFS_TOOLS_BENCH_CLUSTER_H

#include <limits.h>
#include <sys/types.h>

#include "common/text.h"
#include "common/why.h"
#include "tools/bench/options.h"

struct tfs_bench_node {
	char path[PATH_MAX]; /* its socket, or its mount */
	pid_t pid;	     /* 0 unless it runs */
};

struct tfs_bench_cluster {
	char folder[PATH_MAX];
	bool is_mounted;
	struct tfs_bench_node producer;
	struct tfs_bench_node consumer;
};

/*
 * -ENODEV means that the first node could not be mounted. Call tfs_bench_cluster_stop() whatever it
 * returns.
 */
int tfs_bench_cluster_start(struct tfs_bench_cluster *cluster,
			    const struct tfs_bench_options *options, bool is_mounted,
			    struct tfs_why *why);

/* Joins a further node, which ends with the calling process unless that stops it first. */
int tfs_bench_cluster_add(const struct tfs_bench_cluster *cluster,
			  const struct tfs_bench_options *options, const char *name,
			  struct tfs_bench_node *node, struct tfs_why *why);
int tfs_bench_node_stop(const struct tfs_bench_node *node);

/* Ends both nodes and removes their folder. Says what went wrong, if anything. */
int tfs_bench_cluster_stop(struct tfs_bench_cluster *cluster);

/* Copies the daemons' logs to standard error, for when a case has failed. */
void tfs_bench_cluster_print_logs(const struct tfs_bench_cluster *cluster);

/* Each gives the word that follows `name` at the start of a line, or -ENODATA. */
int tfs_bench_read_sys(const struct tfs_bench_node *node, const char *table, const char *name,
		       struct tfs_word *value);
int tfs_bench_read_process_status(const struct tfs_bench_node *node, const char *name,
				  struct tfs_word *value);

#endif

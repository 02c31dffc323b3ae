#ifndef TFS_TOOLS_BENCH_BENCH_H
#define TFS_TOOLS_BENCH_BENCH_H

/* Runs `tensorfs bench` and returns its exit status. It forks, so call it with one thread. */
int tfs_bench_main(int argc, char **argv);

#endif

/* Speed through the mount, with the calls that `dd bs=1M` makes. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tools/bench/case.h"

/*
 * Like dd, both ends reuse one block. Filling or checking all of it each time would be timed as
 * well, so only its first bytes, the stamp, differ from one block of a file to the next.
 */
#define STAMP_BYTES 64

struct file {
	char path[PATH_MAX];
	size_t size;
	uint64_t seed;
	char *block;
};

static const struct tfs_bench_memory *const host = &tfs_bench_host_memory;

static int open_file(const struct file *file, int flags)
{
	return tfs_bench_require_system(open(file->path, flags | O_CLOEXEC, 0600), "open a key");
}

static double write_gb_per_s(const struct file *file)
{
	double start;
	int fd;

	tfs_bench_fill(host, file->block, TFS_BENCH_BLOCK_BYTES, file->seed, 0);
	start = tfs_bench_now_s();
	fd = open_file(file, O_WRONLY | O_CREAT | O_TRUNC);
	for (size_t at = 0; at < file->size; at += TFS_BENCH_BLOCK_BYTES) {
		tfs_bench_fill(host, file->block, STAMP_BYTES, file->seed, at);
		tfs_bench_write_all(fd, file->block, tfs_bench_block_bytes(file->size, at));
	}
	tfs_bench_require_system(close(fd), "close a key");
	/* Publishing ends after close() has returned, and an open waits for it. */
	close(open_file(file, O_RDONLY));
	return tfs_bench_gb_per_s(file->size, tfs_bench_now_s() - start);
}

static void check_stamp(const struct file *file, size_t at, size_t bytes)
{
	tfs_bench_verify(host, file->block, tfs_min(bytes, STAMP_BYTES), file->seed, at);
}

static void check_block(const struct file *file, size_t at, size_t bytes)
{
	size_t stamp = tfs_min(bytes, STAMP_BYTES);

	check_stamp(file, at, bytes);
	tfs_bench_verify(host, file->block + stamp, bytes - stamp, file->seed, STAMP_BYTES);
}

static double read_gb_per_s(const struct file *file,
			    void (*check)(const struct file *file, size_t at, size_t bytes))
{
	double start = tfs_bench_now_s();
	int fd = open_file(file, O_RDONLY);

	for (size_t at = 0; at < file->size; at += TFS_BENCH_BLOCK_BYTES) {
		size_t bytes = tfs_bench_block_bytes(file->size, at);

		tfs_bench_read_all(fd, file->block, bytes);
		check(file, at, bytes);
	}
	close(fd);
	return tfs_bench_gb_per_s(file->size, tfs_bench_now_s() - start);
}

static struct tfs_bench_result *add_result(struct tfs_bench *bench, const char *name)
{
	const struct tfs_bench_result *tcp = tfs_bench_baseline_tcp(bench);
	struct tfs_bench_result *result =
		tfs_bench_report_add(bench->report, name, "GB/s", bench->options->bulk_bytes);

	tfs_bench_report_compare(bench->report, result, tcp);
	return result;
}

static void note_transport(struct tfs_bench_result *result, const struct file *file)
{
	char *name = result->transport;
	long length = tfs_bench_require_system(getxattr(file->path, "user.tensorfs.transport", name,
							sizeof(result->transport) - 1),
					       "ask what carried a key");

	name[length] = '\0';
}

void tfs_bench_files(struct tfs_bench *bench)
{
	struct tfs_bench_result *writing = add_result(bench, "dd-write");
	struct tfs_bench_result *first_read = add_result(bench, "dd-read-first");
	struct tfs_bench_result *later_read = add_result(bench, "dd-read-again");
	struct tfs_bench_result *remote_read = add_result(bench, "dd-read-remote");
	struct file local = { .size = bench->options->bulk_bytes,
			      .block = tfs_bench_allocate(1, TFS_BENCH_BLOCK_BYTES) };
	struct file remote = local;

	snprintf(local.path, sizeof(local.path), "%s/1/file", bench->cluster->producer.path);
	snprintf(remote.path, sizeof(remote.path), "%s/1/file", bench->cluster->consumer.path);
	for (size_t run = 0; run <= bench->options->runs; run++) {
		local.seed = remote.seed = run;
		tfs_bench_result_sample(writing, write_gb_per_s(&local));
		tfs_bench_result_sample(first_read, read_gb_per_s(&local, check_stamp));
		tfs_bench_result_sample(later_read, read_gb_per_s(&local, check_stamp));
		tfs_bench_result_sample(remote_read, read_gb_per_s(&remote, check_stamp));
		read_gb_per_s(&local, check_block);
		read_gb_per_s(&remote, check_block);
		note_transport(first_read, &local);
		note_transport(later_read, &local);
		note_transport(remote_read, &remote);
		tfs_bench_require_system(unlink(local.path), "remove a key");
	}
	free(local.block);
}

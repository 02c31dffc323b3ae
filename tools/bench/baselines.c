/* What the machine does without tensorfs: a plain copy, and raw sockets on loopback. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/bench/case.h"

/* A connection whose far end, on a thread, takes messages and answers with the start of each. */
struct link {
	size_t message_count;
	size_t message_bytes;
	size_t buffer_bytes; /* a longer message goes through the buffer again and again */
	size_t answer_bytes;

	int near_fd;
	int far_fd;
	char *far_buffer;
	pthread_t far_thread;
};

int tfs_bench_listen(uint16_t *port)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t length = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) || listen(fd, 1) ||
	    getsockname(fd, (struct sockaddr *)&address, &length))
		tfs_bench_require_system(-1, "listen on loopback");
	*port = ntohs(address.sin_port);
	return fd;
}

void tfs_bench_connect(int *near_fd, int *far_fd)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	uint16_t port;
	int listener = tfs_bench_listen(&port), on = 1;

	address.sin_port = htons(port);
	*near_fd = tfs_bench_require_system(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0),
					    "make a socket");
	tfs_bench_require_system(connect(*near_fd, (struct sockaddr *)&address, sizeof(address)),
				 "connect");
	*far_fd = tfs_bench_require_system(accept(listener, NULL, NULL), "accept");
	close(listener);
	setsockopt(*near_fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	setsockopt(*far_fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

static size_t bytes_at(const struct link *link, size_t offset)
{
	return tfs_min(link->message_bytes - offset, link->buffer_bytes);
}

static void *serve_far_end(void *argument)
{
	struct link *link = argument;

	for (size_t i = 0; i < link->message_count; i++) {
		for (size_t at = 0; at < link->message_bytes; at += link->buffer_bytes)
			tfs_bench_read_all(link->far_fd, link->far_buffer, bytes_at(link, at));
		tfs_bench_write_all(link->far_fd, link->far_buffer, link->answer_bytes);
	}
	return NULL;
}

static void link_open(struct link *link)
{
	tfs_bench_connect(&link->near_fd, &link->far_fd);
	link->far_buffer = tfs_bench_allocate(1, link->buffer_bytes);
	if (pthread_create(&link->far_thread, NULL, serve_far_end, link))
		tfs_bench_fail("cannot start a thread");
}

/* Every message is made of the pattern of seed 0, which must have reached the far end. */
static void link_close(struct link *link)
{
	pthread_join(link->far_thread, NULL);
	tfs_bench_verify(&tfs_bench_host_memory, link->far_buffer, bytes_at(link, 0), 0, 0);
	free(link->far_buffer);
	close(link->far_fd);
	close(link->near_fd);
}

static void await_answer(const struct link *link)
{
	char answer[TFS_BENCH_SMALL_BYTES];

	tfs_bench_read_all(link->near_fd, answer, link->answer_bytes);
}

static char *create_source(size_t size)
{
	char *source = tfs_bench_allocate(1, size);

	tfs_bench_fill(&tfs_bench_host_memory, source, size, 0, 0);
	return source;
}

static double time_writes_s(const struct link *link, const char *source)
{
	double start = tfs_bench_now_s();

	for (size_t at = 0; at < link->message_bytes; at += link->buffer_bytes)
		tfs_bench_write_all(link->near_fd, source, bytes_at(link, at));
	await_answer(link);
	return tfs_bench_now_s() - start;
}

const struct tfs_bench_result *tfs_bench_baseline_tcp(struct tfs_bench *bench)
{
	struct tfs_bench_result *result = tfs_bench_report_find(bench->report, "tcp");
	size_t size = bench->options->bulk_bytes;
	struct link link = {
		.message_count = bench->options->runs + 1,
		.message_bytes = size,
		.buffer_bytes = TFS_BENCH_BLOCK_BYTES,
		.answer_bytes = 1,
	};
	char *source;

	if (result)
		return result;
	result = tfs_bench_report_add(bench->report, "tcp", "GB/s", size);
	source = create_source(link.buffer_bytes);
	link_open(&link);
	for (size_t run = 0; run < link.message_count; run++)
		tfs_bench_result_sample(result,
					tfs_bench_gb_per_s(size, time_writes_s(&link, source)));
	link_close(&link);
	free(source);
	return result;
}

const struct tfs_bench_result *tfs_bench_baseline_tcp_batch(struct tfs_bench *bench)
{
	struct tfs_bench_result *result = tfs_bench_report_find(bench->report, "tcp-batch");
	struct link link = {
		.message_count = bench->options->runs + 1,
		.message_bytes = bench->options->many * TFS_BENCH_SMALL_BYTES,
		.buffer_bytes = TFS_BENCH_SMALL_BYTES,
		.answer_bytes = 1,
	};
	char *source;

	if (result)
		return result;
	result = tfs_bench_report_add(bench->report, "tcp-batch", "ms", TFS_BENCH_SMALL_BYTES);
	source = create_source(link.buffer_bytes);
	link_open(&link);
	for (size_t run = 0; run < link.message_count; run++)
		tfs_bench_result_sample(result, time_writes_s(&link, source) * 1e3);
	link_close(&link);
	free(source);
	return result;
}

/* The median one-way time. */
static double time_round_trips_us(const struct link *link, const char *source, size_t count)
{
	double *times_us = tfs_bench_allocate(count, sizeof(*times_us));
	double median_us;

	for (size_t i = 0; i < count; i++)
		times_us[i] = time_writes_s(link, source) * 1e6 / 2;
	median_us = tfs_bench_median(times_us, count);
	free(times_us);
	return median_us;
}

const struct tfs_bench_result *tfs_bench_baseline_tcp_latency(struct tfs_bench *bench)
{
	struct tfs_bench_result *result = tfs_bench_report_find(bench->report, "tcp-latency");
	const struct tfs_bench_options *options = bench->options;
	struct link link = {
		.message_count = 1 + options->runs * options->round_trips,
		.message_bytes = TFS_BENCH_SMALL_BYTES,
		.buffer_bytes = TFS_BENCH_SMALL_BYTES,
		.answer_bytes = TFS_BENCH_SMALL_BYTES,
	};
	char *source;

	if (result)
		return result;
	result = tfs_bench_report_add(bench->report, "tcp-latency", "us", TFS_BENCH_SMALL_BYTES);
	source = create_source(link.buffer_bytes);
	link_open(&link);
	tfs_bench_result_sample(result, time_round_trips_us(&link, source, 1));
	for (size_t run = 0; run < options->runs; run++)
		tfs_bench_result_sample(result,
					time_round_trips_us(&link, source, options->round_trips));
	link_close(&link);
	free(source);
	return result;
}

static int create_source_file(size_t size)
{
	int fd = tfs_bench_require_system(memfd_create("bench", MFD_CLOEXEC), "make a memfd");
	char *block = tfs_bench_allocate(1, TFS_BENCH_BLOCK_BYTES);

	for (size_t at = 0; at < size; at += TFS_BENCH_BLOCK_BYTES) {
		tfs_bench_fill(&tfs_bench_host_memory, block, TFS_BENCH_BLOCK_BYTES, 0, at);
		tfs_bench_write_all(fd, block, tfs_bench_block_bytes(size, at));
	}
	free(block);
	return fd;
}

static double time_sendfile_s(const struct link *link, int file)
{
	double start = tfs_bench_now_s();

	for (off_t at = 0; (size_t)at < link->message_bytes;)
		tfs_bench_require_system(
			sendfile(link->near_fd, file, &at, link->message_bytes - at),
			"send a file");
	await_answer(link);
	return tfs_bench_now_s() - start;
}

/* Unlike iperf3, whose one buffer stays in cache, this moves a whole tensor's worth of memory. */
const struct tfs_bench_result *tfs_bench_baseline_sendfile(struct tfs_bench *bench)
{
	struct tfs_bench_result *result = tfs_bench_report_find(bench->report, "sendfile");
	size_t size = bench->options->bulk_bytes;
	struct link link = {
		.message_count = bench->options->runs + 1,
		.message_bytes = size,
		.buffer_bytes = size,
		.answer_bytes = 1,
	};
	int file;

	if (result)
		return result;
	result = tfs_bench_report_add(bench->report, "sendfile", "GB/s", size);
	file = create_source_file(size);
	link_open(&link);
	for (size_t run = 0; run < link.message_count; run++)
		tfs_bench_result_sample(result,
					tfs_bench_gb_per_s(size, time_sendfile_s(&link, file)));
	link_close(&link);
	close(file);
	return result;
}

const struct tfs_bench_result *tfs_bench_baseline_copy(struct tfs_bench *bench)
{
	const struct tfs_bench_memory *memory = bench->memory;
	struct tfs_bench_result *result = tfs_bench_report_find(bench->report, memory->copy_name);
	size_t size = bench->options->bulk_bytes;
	void *from, *to;

	if (result)
		return result;
	result = tfs_bench_report_add(bench->report, memory->copy_name, "GB/s", size);
	from = memory->allocate(size);
	to = memory->allocate(size);
	tfs_bench_fill(memory, from, size, 0, 0);
	for (size_t run = 0; run <= bench->options->runs; run++) {
		double start = tfs_bench_now_s();

		memory->copy(to, from, size);
		tfs_bench_result_sample(result,
					tfs_bench_gb_per_s(size, tfs_bench_now_s() - start));
	}
	tfs_bench_verify(memory, to, size, 0, 0);
	memory->release(to);
	memory->release(from);
	return result;
}

/* The baseline of --encrypt: one stream of OpenSSL's own, between two tensors in memory. */
#include <openssl/ssl.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "tools/bench/case.h"

#define KEY_BYTES 32

struct end {
	SSL *ssl;
	int fd;
	char *tensor;
	size_t size, runs;
};

/* Both ends are in this process, so any key will do. */
static unsigned find_key(SSL *ssl, const char *identity, unsigned char *key, unsigned room)
{
	memset(key, 1, KEY_BYTES);
	return KEY_BYTES;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
			  unsigned char *key, unsigned room)
{
	tfs_copy_text(identity, identity_room, "bench");
	return find_key(ssl, identity, key, room);
}

static void require(int result)
{
	if (result != 1)
		tfs_bench_fail("OpenSSL's own stream has failed");
}

static void end_open(struct end *end, SSL_CTX *context, const struct tfs_bench_options *options)
{
	end->size = options->bulk_bytes;
	end->runs = options->runs + 1;
	end->tensor = tfs_bench_allocate(1, end->size);
	end->ssl = SSL_new(context);
	require(end->ssl && SSL_set_fd(end->ssl, end->fd));
}

static void end_close(struct end *end)
{
	SSL_free(end->ssl);
	free(end->tensor);
	close(end->fd);
}

static void *receive(void *argument)
{
	struct end *end = argument;
	size_t size;

	require(SSL_accept(end->ssl));
	for (size_t run = 0; run < end->runs; run++) {
		for (size_t done = 0; done < end->size; done += size)
			require(SSL_read_ex(end->ssl, end->tensor + done, end->size - done, &size));
		require(SSL_write(end->ssl, "", 1));
	}
	return NULL;
}

static double send_s(const struct end *end)
{
	double start = tfs_bench_now_s();
	size_t size;
	char answer;

	require(SSL_write_ex(end->ssl, end->tensor, end->size, &size));
	require(SSL_read(end->ssl, &answer, 1));
	return tfs_bench_now_s() - start;
}

static SSL_CTX *create_context(void)
{
	SSL_CTX *context = SSL_CTX_new(TLS_method());

	require(context && SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
		SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION));
	SSL_CTX_set_psk_client_callback(context, offer_key);
	SSL_CTX_set_psk_server_callback(context, find_key);
	SSL_CTX_set_read_ahead(context, 1);
	return context;
}

const struct tfs_bench_result *tfs_bench_baseline_tls(struct tfs_bench *bench)
{
	struct tfs_bench_result *result =
		tfs_bench_report_add(bench->report, "openssl", "GB/s", bench->options->bulk_bytes);
	SSL_CTX *context = create_context();
	struct end near, far;
	pthread_t thread;

	tfs_bench_connect(&near.fd, &far.fd);
	end_open(&near, context, bench->options);
	end_open(&far, context, bench->options);
	tfs_bench_fill(&tfs_bench_host_memory, near.tensor, near.size, 0, 0);
	if (pthread_create(&thread, NULL, receive, &far))
		tfs_bench_fail("cannot start a thread");
	require(SSL_connect(near.ssl));
	for (size_t run = 0; run < near.runs; run++)
		tfs_bench_result_sample(result, tfs_bench_gb_per_s(near.size, send_s(&near)));
	pthread_join(thread, NULL);
	tfs_bench_verify(&tfs_bench_host_memory, far.tensor, far.size, 0, 0);
	end_close(&near);
	end_close(&far);
	SSL_CTX_free(context);
	return result;
}

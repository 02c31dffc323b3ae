#include "kvstore/etcd/http.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/text.h"
#include "common/timers.h"
#include "kvstore/libcurl.h"

/* More than a page of a listing. */
#define ANSWER_MAX (16 * TFS_MIB)

/* A quiet watch says nothing, so only TCP can tell that its connection is gone. */
#define PROBE_S 5L

struct tfs_etcd_http {
	const struct tfs_etcd_access *access;
	struct tfs_libcurl lib;
	CURLM *multi;
	CURL *easy;
	atomic_bool is_cancelled;
	int wake_fd; /* an eventfd, which ends a wait when is_cancelled changes */
	char error[CURL_ERROR_SIZE];
	char peer[80];
};

struct transfer {
	const struct tfs_etcd_post *post;
	struct tfs_buf line;
	uint64_t deadline_ms;
	int err;
	struct tfs_why *why;
};

static void end_line(struct transfer *transfer)
{
	const struct tfs_etcd_post *post = transfer->post;

	if (!transfer->line.size)
		return;
	transfer->err = post->on_line(post->context, tfs_buf_bytes(&transfer->line), transfer->why);
	tfs_buf_finish(&transfer->line);
	if (post->is_stream)
		transfer->deadline_ms = TFS_NEVER;
}

static size_t on_bytes(char *bytes, size_t one, size_t size, void *context)
{
	struct transfer *transfer = context;

	for (size_t done = 0; done < size && !transfer->err;) {
		const char *newline = memchr(bytes + done, '\n', size - done);
		size_t end = newline ? (size_t)(newline - bytes) : size;

		tfs_buf_append(&transfer->line, bytes + done, end - done);
		done = end + 1;
		if (transfer->line.size > ANSWER_MAX)
			transfer->err =
				tfs_fail(transfer->why, -EMSGSIZE, "its answer is too long");
		else if (newline)
			end_line(transfer);
	}
	return transfer->err ? 0 : size;
}

static void configure(struct tfs_etcd_http *http)
{
	const struct tfs_etcd_access *access = http->access;
	CURL *easy = http->easy;

	http->lib.curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	http->lib.curl_easy_setopt(easy, CURLOPT_PROXY, ""); /* whatever the environment says */
	http->lib.curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	http->lib.curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
	http->lib.curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, PROBE_S);
	http->lib.curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, 1L);
	http->lib.curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, http->error);
	http->lib.curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_bytes);
#if LIBCURL_VERSION_NUM >= 0x075700
	/* Or giving up on a post would wait for a name server that does not answer. */
	http->lib.curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
	if (*access->ca_file) {
		http->lib.curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
		http->lib.curl_easy_setopt(easy, CURLOPT_CAINFO, access->ca_file);
		http->lib.curl_easy_setopt(easy, CURLOPT_CAPATH, NULL); /* trust no other */
	}
	if (*access->cert_file) {
		http->lib.curl_easy_setopt(easy, CURLOPT_SSLCERT, access->cert_file);
		http->lib.curl_easy_setopt(easy, CURLOPT_SSLKEY, access->key_file);
	}
}

int tfs_etcd_http_create(const struct tfs_etcd_access *access, struct tfs_etcd_http **out,
			 struct tfs_why *why)
{
	struct tfs_libcurl lib;
	int err = tfs_libcurl_load(&lib, why);

	if (err)
		return err;

	struct tfs_etcd_http *http = tfs_alloc(sizeof(*http));

	http->lib = lib;
	http->access = access;
	http->easy = http->lib.curl_easy_init();
	http->multi = http->lib.curl_multi_init();
	http->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (!http->easy || !http->multi || http->wake_fd < 0) {
		tfs_etcd_http_destroy(http);
		return tfs_fail(why, -EIO, "libcurl cannot start");
	}
	configure(http);
	*out = http;
	return 0;
}

void tfs_etcd_http_destroy(struct tfs_etcd_http *http)
{
	if (!http)
		return;
	http->lib.curl_easy_cleanup(http->easy);
	http->lib.curl_multi_cleanup(http->multi);
	if (http->wake_fd >= 0)
		close(http->wake_fd);
	free(http);
}

static int explain(const struct tfs_etcd_http *http, CURLcode code, struct tfs_why *why)
{
	const char *error = *http->error ? http->error : http->lib.curl_easy_strerror(code);

	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
		return tfs_fail(why, -EACCES, "%s; check --etcd-ca", error);
	if (code == CURLE_SSL_CERTPROBLEM ||
	    (strstr(error, "alert") && strstr(error, "certificate")))
		return tfs_fail(why, -EACCES, "%s; check --etcd-cert and --etcd-key", error);
	if (code == CURLE_SSL_CONNECT_ERROR)
		return tfs_fail(why, -EPROTO, "%s; leave out --etcd-ca if it has no TLS", error);
	if (!*http->access->ca_file && (code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR ||
					code == CURLE_UNSUPPORTED_PROTOCOL))
		return tfs_fail(why, -EPROTO, "%s; give --etcd-ca if it has TLS", error);
	return tfs_fail(why, -EHOSTUNREACH, "%s", error);
}

static void note_peer(struct tfs_etcd_http *http)
{
	char *address = NULL;
	long port = 0;

	http->lib.curl_easy_getinfo(http->easy, CURLINFO_PRIMARY_IP, &address);
	http->lib.curl_easy_getinfo(http->easy, CURLINFO_PRIMARY_PORT, &port);
	if (address)
		snprintf(http->peer, sizeof(http->peer),
			 strchr(address, ':') ? "[%s]:%ld" : "%s:%ld", address, port);
}

static int conclude(struct tfs_etcd_http *http, struct transfer *transfer, CURLcode code)
{
	if (transfer->err)
		return transfer->err;
	if (code)
		return explain(http, code, transfer->why);
	note_peer(http);
	end_line(transfer);
	return transfer->err;
}

static void await_activity(struct tfs_etcd_http *http, uint64_t timeout_ms)
{
	struct curl_waitfd wake = { .fd = http->wake_fd, .events = CURL_WAIT_POLLIN };
	eventfd_t count;

	http->lib.curl_multi_wait(http->multi, &wake, 1, (int)tfs_min(timeout_ms, INT_MAX), NULL);
	eventfd_read(http->wake_fd, &count);
}

static int perform(struct tfs_etcd_http *http, struct transfer *transfer)
{
	while (!atomic_load(&http->is_cancelled)) {
		int count;

		if (http->lib.curl_multi_perform(http->multi, &count))
			return tfs_fail(transfer->why, -EIO, "libcurl has failed");

		const CURLMsg *end = http->lib.curl_multi_info_read(http->multi, &count);
		uint64_t now_ms = tfs_now_ms();

		if (end)
			return conclude(http, transfer, end->data.result);
		if (now_ms >= transfer->deadline_ms)
			return tfs_fail(transfer->why, -ETIMEDOUT, "no answer within %s s",
					tfs_seconds_text(transfer->post->timeout_ms).text);
		await_activity(http, transfer->deadline_ms - now_ms);
	}
	return tfs_fail(transfer->why, -ECANCELED, "the request was cancelled");
}

static struct curl_slist *make_headers(const struct tfs_etcd_http *http, const char *token)
{
	struct curl_slist *headers =
		http->lib.curl_slist_append(NULL, "Content-Type: application/json");
	struct tfs_buf line = { 0 };

	headers = http->lib.curl_slist_append(headers, "Expect:");

	/* A member that is cut off from the rest then says so, and does not just go quiet. */
	headers = http->lib.curl_slist_append(headers, "Grpc-Metadata-hasleader: true");
	if (token) {
		tfs_buf_printf(&line, "Authorization: %s%c", token, '\0');
		headers = http->lib.curl_slist_append(headers, (const char *)line.data);
		tfs_buf_finish(&line);
	}
	return headers;
}

int tfs_etcd_http_post(struct tfs_etcd_http *http, const struct tfs_etcd_post *post,
		       struct tfs_why *why)
{
	struct transfer transfer = { .post = post,
				     .deadline_ms = tfs_now_ms() + post->timeout_ms,
				     .why = why };
	struct curl_slist *headers = make_headers(http, post->token);
	char url[TFS_ETCD_HOST_MAX + 64];

	snprintf(url, sizeof(url), "%s://%s/v3/%s", *http->access->ca_file ? "https" : "http",
		 post->host, post->path);
	*http->error = '\0';
	http->lib.curl_easy_setopt(http->easy, CURLOPT_URL, url);
	http->lib.curl_easy_setopt(http->easy, CURLOPT_HTTPHEADER, headers);
	http->lib.curl_easy_setopt(http->easy, CURLOPT_POSTFIELDS, post->body);
	http->lib.curl_easy_setopt(http->easy, CURLOPT_WRITEDATA, &transfer);
	http->lib.curl_multi_add_handle(http->multi, http->easy);

	int err = perform(http, &transfer);

	http->lib.curl_multi_remove_handle(http->multi, http->easy);
	http->lib.curl_slist_free_all(headers);
	tfs_buf_finish(&transfer.line);
	return err;
}

void tfs_etcd_http_set_cancelled(struct tfs_etcd_http *http, bool is_cancelled)
{
	atomic_store(&http->is_cancelled, is_cancelled);
	eventfd_write(http->wake_fd, 1);
}

const char *tfs_etcd_http_peer(const struct tfs_etcd_http *http)
{
	return http->peer;
}

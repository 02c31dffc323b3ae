/*
 * A discovery store in an HTTP store that takes GET and PUT, and answers 404 for what it does not
 * have.
 */
#include <errno.h>
#include <string.h>

#include "cluster/discovery/store.h"
#include "common/alloc.h"
#include "kvstore/libcurl.h"

#define REQUEST_TIMEOUT_MS 5000L

enum {
	HTTP_REDIRECTS = 300,
	HTTP_UNAUTHORIZED = 401,
	HTTP_FORBIDDEN = 403,
	HTTP_NOT_FOUND = 404,
	HTTP_METHOD_NOT_ALLOWED = 405,
	HTTP_NOT_IMPLEMENTED = 501,
};

struct http_store {
	struct tfs_discovery_store store;
	struct tfs_libcurl lib;
	CURL *curl;
	struct curl_slist *headers;
	char *url;
};

static struct http_store *http_of(struct tfs_discovery_store *store)
{
	return tfs_container_of(store, struct http_store, store);
}

static size_t take_body(char *data, size_t unit, size_t size, void *context)
{
	struct tfs_buf *body = context;

	tfs_buf_append(body, data, tfs_min(size, TFS_DISCOVERY_RECORD_MAX - body->size));
	return size;
}

static int should_abort(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_put,
			curl_off_t put)
{
	struct tfs_discovery_store *store = context;

	return atomic_load(&store->is_cancelled);
}

/* A proxy's cache would defeat the election, and the store is inside the cluster anyway. */
static void prepare(struct http_store *http, struct tfs_buf *body)
{
	const struct tfs_libcurl *lib = &http->lib;

	lib->curl_easy_reset(http->curl);
	lib->curl_easy_setopt(http->curl, CURLOPT_URL, http->url);
	lib->curl_easy_setopt(http->curl, CURLOPT_PROXY, "");
	lib->curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, http->headers);
	lib->curl_easy_setopt(http->curl, CURLOPT_NOSIGNAL, 1L);
	lib->curl_easy_setopt(http->curl, CURLOPT_TIMEOUT_MS, REQUEST_TIMEOUT_MS);
	lib->curl_easy_setopt(http->curl, CURLOPT_WRITEFUNCTION, take_body);
	lib->curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, body);
	lib->curl_easy_setopt(http->curl, CURLOPT_NOPROGRESS, 0L);
	lib->curl_easy_setopt(http->curl, CURLOPT_XFERINFOFUNCTION, should_abort);
	lib->curl_easy_setopt(http->curl, CURLOPT_XFERINFODATA, &http->store);
}

static int perform(struct http_store *http, const char *method, struct tfs_why *why)
{
	CURLcode code = http->lib.curl_easy_perform(http->curl);
	const char *location = http->store.location;
	long status = 0;

	if (code)
		return tfs_fail(why, -EHOSTUNREACH, "cannot %s %s: %s", method, location,
				http->lib.curl_easy_strerror(code));
	http->lib.curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
	if (status < HTTP_REDIRECTS)
		return 0;
	tfs_why_set(why, "%s %s gave HTTP status %ld", method, location, status);
	if (status == HTTP_UNAUTHORIZED || status == HTTP_FORBIDDEN)
		return -EACCES;
	if (status == HTTP_METHOD_NOT_ALLOWED || status == HTTP_NOT_IMPLEMENTED)
		return -EINVAL;
	return status == HTTP_NOT_FOUND ? -ENOENT : -EIO;
}

static int read_store(struct tfs_discovery_store *store, struct tfs_buf *text, struct tfs_why *why)
{
	struct tfs_buf body = { 0 };

	prepare(http_of(store), &body);

	int err = perform(http_of(store), "GET", why);

	if (!err)
		tfs_buf_append(text, body.data, body.size);
	tfs_buf_finish(&body);
	return err == -ENOENT ? 0 : err;
}

static int write_store(struct tfs_discovery_store *store, struct tfs_bytes text,
		       struct tfs_why *why)
{
	struct http_store *http = http_of(store);
	struct tfs_buf body = { 0 };

	prepare(http, &body);
	http->lib.curl_easy_setopt(http->curl, CURLOPT_CUSTOMREQUEST, "PUT");
	http->lib.curl_easy_setopt(http->curl, CURLOPT_POSTFIELDSIZE, (long)text.size);
	http->lib.curl_easy_setopt(http->curl, CURLOPT_POSTFIELDS, text.data);

	int err = perform(http, "PUT", why);

	tfs_buf_finish(&body);
	return err == -ENOENT ? -EINVAL : err;
}

static void destroy(struct tfs_discovery_store *store)
{
	struct http_store *http = http_of(store);

	http->lib.curl_easy_cleanup(http->curl);
	http->lib.curl_slist_free_all(http->headers);
	free(http->url);
	free(http);
}

static void append_part(const struct tfs_libcurl *lib, CURLU *url, CURLUPart part,
			struct tfs_buf *out)
{
	char *text = NULL;

	lib->curl_url_get(url, part, &text, part == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0);
	tfs_buf_printf(out, "%s", text ? text : "");
	lib->curl_free(text);
}

static void name_store(struct http_store *http, CURLU *url, const char *name)
{
	struct tfs_buf path = { 0 }, whole = { 0 }, shown = { 0 }, server = { 0 };
	const struct tfs_libcurl *lib = &http->lib;

	append_part(lib, url, CURLUPART_PATH, &path);
	tfs_buf_printf(&path, "%s%s", path.size && path.data[path.size - 1] == '/' ? "" : "/",
		       name);
	lib->curl_url_set(url, CURLUPART_PATH, (const char *)path.data, 0);
	tfs_buf_finish(&path);
	append_part(lib, url, CURLUPART_URL, &whole);
	lib->curl_url_set(url, CURLUPART_PASSWORD, NULL, 0);
	lib->curl_url_set(url, CURLUPART_QUERY, NULL, 0);
	append_part(lib, url, CURLUPART_URL, &shown);
	append_part(lib, url, CURLUPART_HOST, &server);
	tfs_buf_printf(&server, ":");
	append_part(lib, url, CURLUPART_PORT, &server);
	http->url = (char *)whole.data;
	http->store.location = (char *)shown.data;
	http->store.server = (char *)server.data;
}

static struct http_store *make_store(const struct tfs_libcurl *lib)
{
	static const struct tfs_discovery_store_ops ops = { read_store, write_store, destroy };
	static const char *const headers[] = { "Content-Type: text/plain",
					       "Cache-Control: no-cache", "Expect:" };
	struct http_store *http = tfs_alloc(sizeof(*http));

	http->store.ops = &ops;
	http->lib = *lib;
	http->curl = lib->curl_easy_init();
	for (size_t i = 0; i < TFS_COUNT(headers); i++)
		http->headers = lib->curl_slist_append(http->headers, headers[i]);
	if (!http->curl || !http->headers)
		tfs_out_of_memory();
	return http;
}

int tfs_discovery_http_create(const char *url, const char *name, struct tfs_discovery_store **out,
			      struct tfs_why *why)
{
	struct tfs_libcurl lib;
	int err = tfs_libcurl_load(&lib, why);

	if (err)
		return err;
	if (!lib.curl_url)
		return tfs_fail(
			why, -ENOENT,
			"--discovery over HTTP needs libcurl 7.62 or later; use a shared folder or etcd");

	CURLU *parsed = lib.curl_url();

	if (lib.curl_url_set(parsed, CURLUPART_URL, url, 0)) {
		err = tfs_fail(
			why, -EINVAL,
			"--discovery has a malformed URL; write it like http://host:8000/job");
	} else {
		struct http_store *http = make_store(&lib);

		name_store(http, parsed, name);
		*out = &http->store;
	}
	lib.curl_url_cleanup(parsed);
	return err;
}

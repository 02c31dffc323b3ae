#include "tests/harness/http_store.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "tests/harness/harness.h"

#define POLL_MS 10

struct request {
	int fd;
	const char *body;
	char text[8192];
};

static bool is_whole(struct request *request)
{
	const char *end = strstr(request->text, "\r\n\r\n");
	const char *length = strcasestr(request->text, "Content-Length:");

	if (!end)
		return false;
	request->body = end + strlen("\r\n\r\n");
	return !length ||
	       strlen(request->body) >= strtoul(length + strlen("Content-Length:"), NULL, 10);
}

static bool receive(int listener, struct request *request)
{
	*request = (struct request){ .fd = must(accept(listener, NULL, NULL)) };
	for (size_t size = 0; !is_whole(request);) {
		ssize_t got =
			read(request->fd, request->text + size, sizeof(request->text) - 1 - size);

		if (got <= 0) {
			close(request->fd);
			return false;
		}
		size += (size_t)got;
	}
	return true;
}

static bool is_put(const struct request *request)
{
	return !strncmp(request->text, "PUT ", strlen("PUT "));
}

static void answer(const struct http_store *store, const struct request *request)
{
	if (is_put(request))
		write_text(store->file, request->body);

	const char *value = is_put(request) ? "" : try_read_text(store->file);
	int status = value ? 200 : 404;
	const char *response =
		format("HTTP/1.1 %d \r\nConnection: close\r\nContent-Length: %zu\r\n\r\n%s",
		       store->refusal ? store->refusal : status, value ? strlen(value) : 0,
		       value ? value : "");

	send(request->fd, response, strlen(response), MSG_NOSIGNAL);
	close(request->fd);
}

static _Noreturn int serve(void *argument)
{
	static struct request request, stalled;
	struct http_store *store = argument;
	struct pollfd caller = { .fd = store->listener, .events = POLLIN };

	for (;;) {
		if (stalled.body && !exists(outside("stalled"))) {
			answer(store, &stalled);
			stalled.body = NULL;
		}
		if (poll(&caller, 1, POLL_MS) <= 0 || !receive(store->listener, &request))
			continue;
		if (is_put(&request) && store->stalls_first_put) {
			store->stalls_first_put = false;
			stalled = request;
			stalled.body = stalled.text + (request.body - request.text);
			write_text(outside("stalled"), "");
		} else {
			answer(store, &request);
		}
	}
}

void http_store_start(struct http_store *store)
{
	const char *address;

	store->listener = loopback_listen(&address);
	store->url = format("http://%s/job", address);
	store->file = outside("value");
	store->server = child_fork(serve, store);
	close(store->listener);
}

void http_store_await_stall(void)
{
	assert_eventually(exists(outside("stalled")));
}

void http_store_release(void)
{
	must(unlink(outside("stalled")));
}

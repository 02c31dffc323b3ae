#include "fs/observe/exporter.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"

#define SCRAPES_MAX 16
#define REQUEST_MAX (8 * TFS_KIB)
#define SCRAPE_TIMEOUT_MS 5000
#define REST_MS 100

struct scrape {
	struct tfs_list link;
	struct tfs_exporter *exporter;
	struct tfs_watch watch;
	struct tfs_timer deadline;
	struct tfs_buf response; /* empty until the request is whole */
	size_t received, sent;
	char request[REQUEST_MAX + 1];
};

static void scrape_destroy(struct scrape *scrape)
{
	tfs_loop_close(scrape->exporter->loop, &scrape->watch);
	tfs_loop_stop_timer(scrape->exporter->loop, &scrape->deadline);
	tfs_list_remove(&scrape->link);
	tfs_buf_finish(&scrape->response);
	free(scrape);
}

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* The status line of the refusal, or NULL. */
static const char *judge(const struct scrape *scrape)
{
	const char *target = strchr(scrape->request, ' ');

	if (!target)
		return "400 Bad Request";
	if (!starts_with(scrape->request, "GET ") && !starts_with(scrape->request, "HEAD "))
		return "405 Method Not Allowed";
	if (!starts_with(target, " /metrics ") && !starts_with(target, " /metrics?"))
		return "404 Not Found";
	return scrape->exporter->print ? NULL : "503 Service Unavailable";
}

static void respond(struct scrape *scrape, const char *refusal)
{
	struct tfs_exporter *exporter = scrape->exporter;
	struct tfs_buf body = { 0 };

	if (refusal)
		tfs_buf_printf(&body, "%s: a mounted node answers GET /metrics\n", refusal);
	else
		exporter->print(exporter->context, &body);
	tfs_buf_printf(&scrape->response,
		       "HTTP/1.1 %s\r\n"
		       "Allow: GET, HEAD\r\n"
		       "Connection: close\r\n"
		       "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
		       "Content-Length: %zu\r\n\r\n",
		       refusal ? refusal : "200 OK", body.size);
	if (!starts_with(scrape->request, "HEAD "))
		tfs_buf_append(&scrape->response, body.data, body.size);
	tfs_buf_finish(&body);
	tfs_loop_rewatch(exporter->loop, &scrape->watch, EPOLLOUT);
}

/* Both return whether the connection goes on. */
static bool receive_request(struct scrape *scrape)
{
	ssize_t size = recv(scrape->watch.fd, scrape->request + scrape->received,
			    REQUEST_MAX - scrape->received, 0);

	if (size <= 0)
		return size && errno == EAGAIN;
	scrape->received += (size_t)size;
	if (strstr(scrape->request, "\n\r\n") || strstr(scrape->request, "\n\n"))
		respond(scrape, judge(scrape));
	else if (strlen(scrape->request) < scrape->received)
		respond(scrape, "400 Bad Request");
	else if (scrape->received == REQUEST_MAX)
		respond(scrape, "431 Request Header Fields Too Large");
	return true;
}

static bool send_response(struct scrape *scrape)
{
	ssize_t size = send(scrape->watch.fd, scrape->response.data + scrape->sent,
			    scrape->response.size - scrape->sent, MSG_NOSIGNAL);

	if (size < 0)
		return errno == EAGAIN;
	scrape->sent += (size_t)size;
	return scrape->sent < scrape->response.size;
}

static void on_ready(struct tfs_watch *watch, uint32_t events)
{
	struct scrape *scrape = tfs_container_of(watch, struct scrape, watch);

	if (!(scrape->response.size ? send_response(scrape) : receive_request(scrape)))
		scrape_destroy(scrape);
}

static void time_out(struct tfs_timer *timer)
{
	scrape_destroy(tfs_container_of(timer, struct scrape, deadline));
}

static void listen_again(struct tfs_timer *timer)
{
	struct tfs_exporter *exporter = tfs_container_of(timer, struct tfs_exporter, rest);

	tfs_loop_rewatch(exporter->loop, &exporter->listener, EPOLLIN);
}

static void on_caller(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_exporter *exporter = tfs_container_of(watch, struct tfs_exporter, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	/* Out of descriptors, the listener would stay ready and the loop would spin. */
	if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
		tfs_loop_rewatch(exporter->loop, watch, 0);
		tfs_loop_after(exporter->loop, &exporter->rest, REST_MS, listen_again);
	}
	if (fd < 0)
		return;

	/* The oldest makes room, so that idle callers cannot keep Prometheus out. */
	if (tfs_list_length(&exporter->scrapes) == SCRAPES_MAX)
		scrape_destroy(tfs_list_first(&exporter->scrapes, struct scrape, link));

	struct scrape *scrape = tfs_alloc(sizeof(*scrape));

	scrape->exporter = exporter;
	tfs_list_append(&exporter->scrapes, &scrape->link);
	tfs_loop_watch(exporter->loop, &scrape->watch, fd, EPOLLIN, on_ready);
	tfs_loop_after(exporter->loop, &scrape->deadline, SCRAPE_TIMEOUT_MS, time_out);
}

int tfs_exporter_listen(struct tfs_exporter *exporter, struct tfs_loop *loop, const char *address,
			struct tfs_why *why)
{
	struct tfs_endpoint endpoint;
	int count = tfs_endpoint_resolve(address, &endpoint, 1, why);

	if (count < 0)
		return count;

	int fd = tfs_endpoint_listen(&endpoint, "--metrics", why);

	if (fd < 0)
		return fd;
	exporter->loop = loop;
	exporter->bound = tfs_endpoint_of_socket(fd, false);
	tfs_list_init(&exporter->scrapes);
	tfs_loop_watch(loop, &exporter->listener, fd, EPOLLIN, on_caller);
	return 0;
}

void tfs_exporter_close(struct tfs_exporter *exporter)
{
	if (!tfs_watch_is_active(&exporter->listener))
		return;
	tfs_list_for_each (scrape, &exporter->scrapes, struct scrape, link)
		scrape_destroy(scrape);
	tfs_loop_stop_timer(exporter->loop, &exporter->rest);
	tfs_loop_close(exporter->loop, &exporter->listener);
}

/* tensorfs mount --metrics, and the histograms. */
#include <sys/socket.h>

#include "tests/fixtures/observing.h"

#define SERVING "--metrics 127.0.0.1:0"
#define SCRAPE "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"
#define CONNECTIONS_MAX 16

static int call(const struct node *node)
{
	return loopback_connect(sys_status(node, "metrics"));
}

/* Up to the end of the connection. */
static const char *response_on(int fd)
{
	char *response = scratch(MIB);
	size_t size = 0;

	for (ssize_t more = 1; more > 0; size += more > 0 ? (size_t)more : 0) {
		await_readable(fd);
		more = read(fd, response + size, MIB - 1 - size);
	}
	must(close(fd));
	return response;
}

static const char *request(const struct node *node, const char *text)
{
	int fd = call(node);

	fd_write_text(fd, text);
	return response_on(fd);
}

static const char *body_of(const char *response)
{
	assert_contains(response, "\r\n\r\n");
	return strstr(response, "\r\n\r\n") + 4;
}

static void a_scrape_has_the_latencies_of_what_happened(void **state)
{
	struct cluster nodes = cluster_pair(SERVING);

	assert_ok(put_pattern(client_connect(nodes.b), "1", "own", KIB, 1));
	publish_pattern(at(nodes.a, "1/w"), MIB, 1);
	assert_file_pattern(at(nodes.b, "1/w"), MIB, 1);
	assert_absent(at(nodes.b, "1/never"));

	const char *response = request(nodes.b, SCRAPE);

	assert_contains(response, "HTTP/1.1 200 OK\r\n");
	assert_contains(response, format("Content-Length: %zu\r\n", strlen(body_of(response))));
	assert_contains(response, "\ntensorfs_wait_seconds_bucket{le=\"300\"} 1\n");
	assert_contains(response, "\ntensorfs_wait_seconds_count 1\n");
	assert_contains(response, "\ntensorfs_publish_seconds_count 1\n");
	assert_contains(response, "\ntensorfs_transfer_seconds_count{transport=\"tcp\"} 1\n");
	assert_null(strstr(response, "\ntensorfs_wait_seconds_sum 0.000000\n"));
}

static void promtool_finds_nothing_wrong(void **state)
{
	if (child_wait(child_shell("command -v promtool")))
		skip_because("there is no promtool here; install prometheus");

	struct node *a = node_alone(format(SERVING " %s", spill_flags("8M")));
	struct tensorfs *fs = client_connect(a);

	make_cache(fs, NASTY "\\");
	put_each(fs, NASTY "\\", 1, KIB);
	for (int i = 0; i < 40; i++)
		put_each(fs, format("%d", 100 + i), 1, 1);
	publish_text(at(a, "1/" NASTY), "x");
	assert_file_text(at(a, "1/" NASTY), "x");
	write_text(outside("scraped"), body_of(request(a, SCRAPE)));
	assert_string_equal(shell("promtool check metrics <%s", outside("scraped")), "");
}

static void other_requests_get_their_status(void **state)
{
	struct node *a = node_alone(SERVING);

	assert_contains(request(a, "GET /metrics?x=1 HTTP/1.0\n\n"), " 200 ");
	assert_string_equal(body_of(request(a, "HEAD /metrics HTTP/1.1\r\n\r\n")), "");
	assert_contains(request(a, "GET /metricsx HTTP/1.1\r\n\r\n"), " 404 ");
	assert_contains(request(a, "POST /metrics HTTP/1.1\r\n\r\n"), " 405 ");
	assert_contains(request(a, "\n\n"), " 400 ");
	assert_contains(request(a, repeated('x', 8 * KIB)), " 431 ");
}

static void idle_callers_make_room_and_are_dropped_in_the_end(void **state)
{
	struct node *a = node_alone(SERVING);
	int idle[CONNECTIONS_MAX];

	for (size_t i = 0; i < COUNT_OF(idle); i++)
		idle[i] = call(a);
	fd_write_text(idle[1], "GET /met");
	assert_contains(request(a, SCRAPE), " 200 ");
	assert_true(readable(idle[0], 0));
	fd_write_text(idle[1], "rics HTTP/1.1\r\n\r\n");
	assert_contains(response_on(idle[1]), " 200 ");
	assert_string_equal(response_on(idle[2]), "");
}

static void a_port_that_is_taken_stops_the_mount(void **state)
{
	const char *address;

	loopback_listen(&address);
	assert_contains(node_refusal(node_create(NULL, format("--metrics %s", address)), 1),
			"give --metrics another port");
	assert_contains(node_refusal(node_create(NULL, "--metrics 9100"), 2), "takes ADDR:PORT");
}

static void the_largest_steps_have_labels_and_the_spill_file_has_counts(void **state)
{
	struct node *a = node_alone(format("--host-memory 4M %s", spill_flags("8M")));
	struct tensorfs *fs = client_connect(a);

	make_cache(fs, "k\"v\xff\\");
	put_each(fs, "k\"v\xff\\", 6, MIB);
	view_on(fs, "k\"v\xff\\", "k0", TENSORFS_HOST);
	for (int i = 0; i < 40; i++)
		put_each(fs, format("%d", 100 + i), 1, KIB);
	assert_int_equal(sys_metric(a, "tensorfs_step_hits_total{step=\"k\\\"v\\\\xff\\\\x5c\"}"),
			 1);
	assert_int_equal(sys_metric(a, "tensorfs_step_bytes{step=\".others\",tier=\"host\"}"),
			 9 * KIB);
	assert_string_equal(shell("grep -c ^tensorfs_step_kept_bytes %s", at(a, ".sys/metrics")),
			    "33\n");
	assert_int_equal(sys_metric(a, "tensorfs_step_kept_bytes"), 40 * KIB);
	assert_int_equal(sys_metric(a, "tensorfs_cached_keys"), 6);
	assert_int_equal(sys_metric(a, "tensorfs_spill_capacity_bytes"), 8 * MIB);
	assert_int_equal(sys_metric(a, "tensorfs_spill_read_bytes_total"), MIB);
	assert_true(sys_metric(a, "tensorfs_spill_written_bytes_total") >= 2 * MIB);
	assert_true(sys_metric(a, "tensorfs_spill_used_bytes") >= 2 * MIB);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(a_scrape_has_the_latencies_of_what_happened),
		cmocka_unit_test(promtool_finds_nothing_wrong),
		cmocka_unit_test(other_requests_get_their_status),
		cmocka_unit_test(idle_callers_make_room_and_are_dropped_in_the_end),
		cmocka_unit_test(a_port_that_is_taken_stops_the_mount),
		cmocka_unit_test(the_largest_steps_have_labels_and_the_spill_file_has_counts),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

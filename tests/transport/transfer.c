/* Moving host tensors between healthy nodes. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "tests/harness/harness.h"

static void small_tensors_ride_inline_and_larger_ones_go_by_tcp(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.a);

	assert_ok(put_pattern(fs, "1", "small", 8 * KIB, 1));
	assert_file_pattern(at(nodes.b, "1/small"), 8 * KIB, 1);
	assert_string_equal(attribute(at(nodes.b, "1/small"), "transport"), "inline");
	assert_int_equal(sys_metric(nodes.b, RECEIVED_BY("inline")), 8 * KIB);
	assert_int_equal(sys_metric(nodes.b, RECEIVED_BY("tcp")), 0);

	assert_ok(put_pattern(fs, "1", "large", 8 * KIB + 1, 2));
	assert_file_pattern(at(nodes.b, "1/large"), 8 * KIB + 1, 2);
	assert_string_equal(attribute(at(nodes.b, "1/large"), "transport"), "tcp");
	assert_int_equal(sys_metric(nodes.b, RECEIVED_BY("tcp")), 8 * KIB + 1);
	await_metric(nodes.a, SENT_BY("tcp"), 8 * KIB + 1);
}

static void tensor_that_spans_segments_arrives_whole(void **state)
{
	const size_t size = 130 * MIB + 3;
	struct cluster nodes = cluster_pair("--transport tcp");
	struct tensorfs *fs = client_connect(nodes.a);

	assert_ok(put_pattern(fs, "1", "shift", 1000, 1));
	assert_ok(put_pattern(fs, "1", "w", size, 2));
	assert_key_pattern(client_connect(nodes.b), "1", "w", size, 2);
}

static void every_node_reads_from_every_other(void **state)
{
	struct node *nodes[4] = { node_lead("") };
	struct child *readers[COUNT_OF(nodes)][COUNT_OF(nodes)];

	for (size_t i = 1; i < COUNT_OF(nodes); i++)
		nodes[i] = node_join(nodes[0], "");
	for (size_t to = 0; to < COUNT_OF(nodes); to++)
		for (unsigned from = 0; from < COUNT_OF(nodes); from++)
			readers[to][from] =
				pattern_reader_start(at(nodes[to], "1/%u", from), 2 * MIB, from);
	for (unsigned from = 0; from < COUNT_OF(nodes); from++)
		write_pattern(at(nodes[from], "1/%u", from), 2 * MIB, from);
	for (size_t to = 0; to < COUNT_OF(nodes); to++) {
		for (size_t from = 0; from < COUNT_OF(nodes); from++)
			assert_exit(readers[to][from], 0);
	}
	for (size_t i = 0; i < COUNT_OF(nodes); i++)
		assert_settles(nodes[i], COUNT_OF(nodes) * 2 * MIB);
}

static void connections_are_kept_between_transfers(void **state)
{
	enum {
		TRANSFERS = 40
	};
	struct node *a = node_lead(relay_flags());
	struct tensorfs *consumer = client_connect(node_join(a, relay_flags()));
	struct tensorfs *producer = client_connect(a);

	for (unsigned i = 0; i < TRANSFERS; i++) {
		assert_ok(put_pattern(producer, "1", "w", 100 * KIB, i));
		assert_key_pattern(consumer, "1", "w", 100 * KIB, i);
	}
	assert_in_range(relay_connections(), 1, TRANSFERS / 4);
}

static void require_ipv6(void)
{
	struct sockaddr_in6 name = { .sin6_family = AF_INET6, .sin6_addr = in6addr_loopback };
	int fd = socket(AF_INET6, SOCK_STREAM, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&name, sizeof(name)) != 0)
		skip_because("this host has no IPv6 loopback address");
	close(fd);
}

static void assert_exchange(const struct node *one, const struct node *other)
{
	write_pattern(at(one, "1/forth"), MIB, 1);
	write_pattern(at(other, "1/back"), MIB, 2);
	assert_file_pattern(at(other, "1/forth"), MIB, 1);
	assert_file_pattern(at(one, "1/back"), MIB, 2);
}

static void nodes_talk_over_ipv6(void **state)
{
	require_ipv6();
	struct cluster nodes = cluster_pair("--listen [::1]:0");

	assert_contains(sys_cell(nodes.a, "nodes", "NAME", "b", "ADDRESS"), "[::1]:");
	assert_exchange(nodes.a, nodes.b);
}

static void ipv4_and_ipv6_nodes_share_a_cluster(void **state)
{
	require_ipv6();
	struct node *a = node_lead("");

	assert_exchange(a, node_join(a, "--listen [::1]:0"));
}

static void keys_and_waiters_outlast_the_joining_of_nodes(void **state)
{
	enum {
		COUNT = 12
	};
	struct node *a = node_lead("");
	struct child *readers[COUNT];

	for (unsigned i = 0; i < COUNT; i++) {
		publish_pattern(at(a, "1/early%u", i), 20 * KIB, i);
		readers[i] = waiter_start(a, format("1/late%u", i));
	}
	node_join(a, "");
	struct node *c = node_join(a, "");

	for (unsigned i = 0; i < COUNT; i++) {
		assert_file_pattern(at(c, "1/early%u", i), 20 * KIB, i);
		write_text(at(c, "1/late%u", i), "late");
		assert_string_equal(reader_text(readers[i]), "late");
	}
}

static void spare_copy_serves_others_once_the_owner_has_left(void **state)
{
	struct cluster nodes = cluster_trio("");

	write_pattern(at(nodes.c, "1/w"), MIB, 1);
	assert_file_pattern(at(nodes.b, "1/w"), MIB, 1);
	assert_eventually(strchr(attribute(at(nodes.a, "1/w"), "holders"), 'b'));
	node_stop(nodes.c);
	assert_file_pattern(at(nodes.a, "1/w"), MIB, 1);
}

static void replacing_a_key_drops_its_spare_copies(void **state)
{
	struct cluster nodes = cluster_trio("");

	write_pattern(at(nodes.a, "1/w"), MIB, 1);
	assert_file_pattern(at(nodes.b, "1/w"), MIB, 1);
	assert_ok(put_pattern(client_connect(nodes.c), "1", "w", 2 * MIB, 2));
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
	assert_file_pattern(at(nodes.b, "1/w"), 2 * MIB, 2);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(small_tensors_ride_inline_and_larger_ones_go_by_tcp),
		cmocka_unit_test(tensor_that_spans_segments_arrives_whole),
		cmocka_unit_test(every_node_reads_from_every_other),
		cmocka_unit_test(connections_are_kept_between_transfers),
		cmocka_unit_test(nodes_talk_over_ipv6),
		cmocka_unit_test(ipv4_and_ipv6_nodes_share_a_cluster),
		cmocka_unit_test(keys_and_waiters_outlast_the_joining_of_nodes),
		cmocka_unit_test(spare_copy_serves_others_once_the_owner_has_left),
		cmocka_unit_test(replacing_a_key_drops_its_spare_copies),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

/* The congestion control of lanes. Each case has a network namespace, with a default of its own. */
#include <linux/if.h>
#include <linux/if_tun.h>
#include <netinet/ip.h>
#include <sys/ioctl.h>

#include "tests/harness/harness.h"
#include "tests/harness/hosts.h"
#include "tests/harness/user.h"

#define SETTINGS "/proc/sys/net/ipv4/"
#define TENSOR_SIZE (100 * KIB)

/* What is sent to FAR_IP comes back to NEAR_IP a while later. */
#define NEAR_IP "198.51.100.1"
#define FAR_IP "198.51.100.2"
#define DELAY_US 4000

static bool is_listed(const char *list, const char *name)
{
	return strstr(read_text(format(SETTINGS "tcp_%s_congestion_control", list)), name);
}

static void begin_with_default(const char *name)
{
	if (!is_listed("allowed", "bbr") || !is_listed("available", "cubic"))
		skip_because("it needs CUBIC, and BBR in net.ipv4.tcp_allowed_congestion_control");
	hosts_begin();
	write_text(SETTINGS "tcp_congestion_control", name);
}

/* What `ss` says of the one socket that has sent a tensor. */
static const char *sending_lane(const struct node *a, const struct node *b)
{
	assert_ok(put_pattern(client_connect(a), "1", "w", TENSOR_SIZE, 1));
	assert_key_pattern(client_connect(b), "1", "w", TENSOR_SIZE, 1);
	return shell("ss -Htin | grep -E 'bytes_sent:[0-9]{6}'");
}

static const char *lane_of_pair(const char *flags)
{
	struct cluster nodes = cluster_pair(flags);

	return sending_lane(nodes.a, nodes.b);
}

static void short_path_does_without_bbr(void **state)
{
	begin_with_default("bbr");
	struct cluster nodes = cluster_pair("");

	assert_contains(sending_lane(nodes.a, nodes.b), " cubic ");
	assert_string_equal(sys_status(nodes.a, "tcp-congestion"), "cubic");
	assert_string_equal(sys_status(nodes.a, "tcp-congestion-long"), "bbr");
	assert_false(sys_has_event(nodes.a, "congestion"));
}

static void short_path_keeps_any_other_default(void **state)
{
	begin_with_default("reno");
	assert_contains(lane_of_pair(""), " reno ");
}

static void ordinary_user_takes_what_is_allowed(void **state)
{
	if (is_listed("allowed", "cubic"))
		skip_because("every user may choose CUBIC here");
	begin_with_default("bbr");
	become_ordinary_user();
	assert_contains(lane_of_pair(""), " reno ");
	assert_contains(node_refusal(node_create(NULL, "--tcp-congestion cubic"), 1),
			"tcp_allowed_congestion_control");
}

/* Swapping the addresses leaves every checksum right. */
static int reflect_slowly(void *tunnel)
{
	union {
		struct iphdr header;
		char bytes[65536];
	} packet;
	size_t size;

	while ((size = (size_t)must(read(*(int *)tunnel, &packet, sizeof(packet))))) {
		uint32_t source = packet.header.saddr;

		if (packet.header.version != 4)
			continue;
		packet.header.saddr = packet.header.daddr;
		packet.header.daddr = source;
		usleep(DELAY_US);
		must(write(*(int *)tunnel, &packet, size));
	}
	return 0;
}

static struct node *far_node(struct node *lead, int port, const char *flags)
{
	struct node *node =
		node_create(lead, format("--listen " NEAR_IP ":%d --advertise " FAR_IP ":%d %s",
					 port, port, flags));

	node->address = format(FAR_IP ":%d", port);
	node_start(node);
	return node;
}

static const char *lane_of_far_pair(const char *flags)
{
	struct ifreq request = { .ifr_name = "far", .ifr_flags = IFF_TUN | IFF_NO_PI };
	int tunnel = open("/dev/net/tun", O_RDWR | O_CLOEXEC);

	if (tunnel < 0)
		skip_because("it needs /dev/net/tun: %s", strerror(errno));
	must(ioctl(tunnel, TUNSETIFF, &request));
	shell("ip address add " NEAR_IP "/24 dev far && ip link set dev far mtu 60000 up");
	child_fork(reflect_slowly, &tunnel);

	struct node *a = far_node(NULL, 7000, flags);

	return sending_lane(a, far_node(a, 7001, flags));
}

static void long_path_gets_bbr(void **state)
{
	begin_with_default("reno");
	assert_contains(lane_of_far_pair(""), " bbr ");
}

static void option_serves_a_long_path(void **state)
{
	begin_with_default("bbr");
	assert_contains(lane_of_far_pair("--tcp-congestion reno"), " reno ");
}

static void option_serves_a_short_path(void **state)
{
	begin_with_default("reno");
	assert_contains(lane_of_pair("--tcp-congestion bbr"), " bbr ");
}

static void route_has_its_way_and_an_event_says_so(void **state)
{
	begin_with_default("reno");
	shell("ip route replace local 127.0.0.1 dev lo table local congctl cubic");
	struct cluster nodes = cluster_pair("");

	assert_contains(sending_lane(nodes.a, nodes.b), " cubic ");
	assert_true(sys_has_event(nodes.a, "congestion control cubic, in place of reno"));
}

static void option_overrides_a_route(void **state)
{
	begin_with_default("reno");
	shell("ip route replace local 127.0.0.1 dev lo table local congctl cubic");
	assert_contains(lane_of_pair("--tcp-congestion bbr"), " bbr ");
}

static void name_that_the_kernel_lacks_is_refused_at_start(void **state)
{
	assert_contains(
		node_refusal(node_create(NULL, "--tcp-congestion reno-and-much-more-text"), 1),
		"tcp_available_congestion_control");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(short_path_does_without_bbr),
		cmocka_unit_test(short_path_keeps_any_other_default),
		cmocka_unit_test(ordinary_user_takes_what_is_allowed),
		cmocka_unit_test(long_path_gets_bbr),
		cmocka_unit_test(option_serves_a_long_path),
		cmocka_unit_test(option_serves_a_short_path),
		cmocka_unit_test(route_has_its_way_and_an_event_says_so),
		cmocka_unit_test(option_overrides_a_route),
		cmocka_unit_test(name_that_the_kernel_lacks_is_refused_at_start),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

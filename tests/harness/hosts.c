#include "tests/harness/hosts.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/harness/case.h"

#define SUBNET "192.0.2"
#define FILTER "inet faults input"

enum {
	HOSTS_MAX = 16
};

static struct host hosts[HOSTS_MAX];
static bool is_cut[HOSTS_MAX];
static size_t host_count;
static int bridge_namespace = -1;

static int open_namespace(void)
{
	return must(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
}

static void enter(int namespace)
{
	must(setns(namespace, CLONE_NEWNET));
}

static void run_on(const struct host *host, const char *command)
{
	enter(host->namespace);
	shell("%s", command);
	enter(bridge_namespace);
}

static void require_command(const char *command, const char *need)
{
	if (child_wait(child_shell("%s", command)) != 0)
		skip_because("it needs %s", need);
}

void hosts_begin(void)
{
	if (unshare(CLONE_NEWNET) != 0)
		skip_because("network namespaces cannot be made here: %s", strerror(errno));
	bridge_namespace = open_namespace();
	setenv("PATH", format("%s:/usr/sbin:/sbin", getenv("PATH")), 1);
	require_command("ip link add name hub type bridge && ip link add name probe type veth",
			"iproute2, and a kernel with bridges and veth");
	require_command("nft add table inet probe", "nftables");
	shell("ip link set dev lo up && ip address add " BRIDGE_IP "/24 dev hub && "
	      "ip link set dev hub up");
}

struct host *host_create(void)
{
	assert_true(bridge_namespace >= 0 && host_count < HOSTS_MAX);
	struct host *host = &hosts[host_count++];

	host->ip = format(SUBNET ".%zu", host_count);
	must(unshare(CLONE_NEWNET));
	host->namespace = open_namespace();
	enter(bridge_namespace);
	shell("ip link add name port%zu up master hub type veth peer name eth0 netns /proc/%d/fd/%d",
	      host_count, getpid(), host->namespace);
	run_on(host, format("ip link set dev lo up && ip address add %s/24 dev eth0 && "
			    "ip link set dev eth0 up",
			    host->ip));
	return host;
}

struct host *host_with_node(const struct host *lead, const char *flags)
{
	struct host *host = host_create();
	const char *address = format("%s:" HOST_PORT, host->ip);

	host->node =
		node_create(lead ? lead->node : NULL, format("--listen %s %s", address, flags));
	host->node->address = address;
	host_start_node(host);
	return host;
}

void host_start_node(const struct host *host)
{
	enter(host->namespace);
	struct child *daemon = node_command(host->node, true);

	enter(bridge_namespace);
	node_await_start(host->node, daemon);
}

void host_limit_rate(const struct host *host, const char *rate)
{
	require_command("tc qdisc replace dev probe root tbf rate 1mbit burst 32k latency 50ms",
			"tc, and a kernel with tbf");
	run_on(host,
	       format("tc qdisc replace dev eth0 root tbf rate %s burst 128k latency 50ms", rate));
}

uint64_t host_sent_bytes(const struct host *host)
{
	return strtoull(shell("awk '$1 == \"eth0:\" { print $10 }' /proc/%d/net/dev",
			      host->node->daemon->pid),
			NULL, 10);
}

static void add_rule(const struct host *host, const char *rule)
{
	is_cut[host - hosts] = true;
	run_on(host, format("nft 'add table inet faults; "
			    "add chain " FILTER " { type filter hook input priority 0; }; "
			    "add rule " FILTER " %s'",
			    rule));
}

static void drop(const struct host *host, const char *match)
{
	add_rule(host, format("%s drop", match));
}

void host_reset_at_random(const struct host *host, unsigned packets)
{
	add_rule(
		host,
		format("iifname eth0 meta l4proto tcp numgen random mod %u == 0 reject with tcp reset",
		       packets));
}

void host_refuse_every_other_call(const struct host *host, const char *ip)
{
	add_rule(host,
		 format("ip saddr %s tcp flags == syn numgen inc mod 2 == 0 reject with tcp reset",
			ip));
}

void host_drop_packets_from(const struct host *host, const char *ip)
{
	drop(host, format("ip saddr %s", ip));
}

void host_drop_calls_from(const struct host *host, const char *ip)
{
	drop(host, format("ip saddr %s tcp dport " HOST_PORT, ip));
}

void host_isolate(const struct host *host)
{
	drop(host, "iifname eth0");
	for (const struct host *other = hosts; other < hosts + host_count; other++)
		if (other != host)
			host_drop_packets_from(other, host->ip);
}

void hosts_heal(void)
{
	for (size_t i = 0; i < host_count; i++) {
		if (is_cut[i])
			run_on(&hosts[i], "nft flush chain " FILTER);
		is_cut[i] = false;
	}
}

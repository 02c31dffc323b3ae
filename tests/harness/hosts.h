/*
 * Hosts on a network of the case's own. The case moves into a fresh network namespace, which holds
 * a bridge and no way out, and each host is another namespace on that bridge. None has a name, so
 * the kernel removes them all with the case's last process.
 */
#ifndef TESTS_HARNESS_HOSTS_H
#define TESTS_HARNESS_HOSTS_H

#include "tests/harness/node.h"

#define HOST_PORT "7000"

/* The bridge's own address, where every host reaches what the case itself starts. */
#define BRIDGE_IP "192.0.2.254"

struct host {
	const char *ip;
	int namespace;
	struct node *node; /* the caller's to set */
};

/* Call it before starting anything. Skips the case where namespaces cannot be made. */
void hosts_begin(void);
struct host *host_create(void);

/* A new host, with a running node at HOST_PORT. `lead` may be NULL. */
struct host *host_with_node(const struct host *lead, const char *flags);

/* Starts the host's node there, or again after an end. */
void host_start_node(const struct host *host);

/* Limits what the host sends to a rate in the words of tc, such as "8mbit". */
void host_limit_rate(const struct host *host, const char *rate);

/* All that the host has sent, headers included. Its node must be running. */
uint64_t host_sent_bytes(const struct host *host);

/* Until hosts_heal(), one in so many packets to the host is answered by a reset. */
void host_reset_at_random(const struct host *host, unsigned packets);

/* Until hosts_heal(), every other call from that address is answered by a reset. */
void host_refuse_every_other_call(const struct host *host, const char *ip);

/* Each of these drops packets without a word, until hosts_heal(). */
void host_isolate(const struct host *host);
void host_drop_packets_from(const struct host *host, const char *ip);
void host_drop_calls_from(const struct host *host, const char *ip); /* its own calls still work */
void hosts_heal(void);

#endif

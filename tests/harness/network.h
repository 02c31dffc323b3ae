/* Loopback sockets, and a relay that can hold a transfer half way, or damage it. */
#ifndef TESTS_HARNESS_NETWORK_H
#define TESTS_HARNESS_NETWORK_H

#include "tests/harness/check.h"

/* Too large for the socket buffers, so that a stalled transfer holds up its sender too. */
#define STALLING_SIZE (32 * MIB)

/* Listens on a free port of 127.0.0.1, and gives its ADDR:PORT. */
int loopback_listen(const char **address);

/* A new ADDR:PORT of 127.0.0.1, which refuses connections until a node is told to listen there. */
const char *loopback_free_address(void);

/* Connects to the port of an ADDR:PORT, always on 127.0.0.1. */
int loopback_connect(const char *address);

/* Starts a relay, and gives the flags that put one node behind it. */
const char *relay_flags(void);

/* From now on, every relayed connection stops after one more MiB. Control traffic is far less. */
void relay_stall(void);
void relay_stall_after(size_t bytes);
void relay_await_stall(void);
void relay_resume(void);

/* Resumes, but closes the connections that had stopped. */
void relay_cut(void);

/*
 * From now on, a connection is reset each time that it has delivered so many bytes one way; with 0,
 * never. If `is_one_sided`, its sender is not told, and is left with a socket that nobody reads.
 */
void relay_reset_every(size_t bytes, bool is_one_sided);
unsigned relay_resets(void);

/* While this is on, each new connection is reset as soon as it has been accepted. */
void relay_reset_handshakes(bool is_on);

/* All that the relays have delivered since the last relay_reset_every(). */
size_t relay_delivered(void);

/* Flips a bit of the byte that comes `offset` later in a connection's direction, `count` times. */
void relay_flip(size_t offset, int count);

/* Text that the relays notice if it passes them unencrypted. */
const char *marked_text(size_t size);
bool relay_has_seen_mark(void);

/* How many connections the relays have accepted. */
unsigned relay_connections(void);

#endif

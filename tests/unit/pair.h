/* Two nodes' transports in one loop, joined by real sockets on the loopback interface. */
#ifndef TFS_TESTS_UNIT_PAIR_H
#define TFS_TESTS_UNIT_PAIR_H

#include "tests/unit/blocks.h"
#include "transport/exchange.h"

#define PAIR_STREAMS 3
#define PAIR_INLINE_MAX 1024

struct end {
	struct tfs_events events;
	struct tfs_gate gate;
	struct tfs_links links;
	struct tfs_exchange exchange;
	struct tfs_pool *pool;
	struct tfs_block *held[4]; /* by id; the pair frees them */
	struct tfs_buf heard;	   /* on the rendezvous channel */
	bool ignores_exchange;	   /* so that the test can answer in its place */
};

struct pair {
	struct tfs_loop *loop;
	struct end a, b;
};

#define pair_test(test) cmocka_unit_test_setup_teardown(test, pair_setup, pair_teardown)
int pair_setup(void **state);
int pair_teardown(void **state);

struct tfs_link *end_link(const struct end *end); /* to the other */
bool end_reported(const struct end *end, const char *text);

/* Makes a connection from a to b, past the handshake. The caller closes it. */
int pair_dial(struct pair *pair, enum tfs_purpose purpose);

/* Turns the loop until the other side has closed the socket. Returns how much it had sent. */
size_t pair_await_hang_up(struct pair *pair, int fd);

#endif

#include "tests/harness/network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/harness/case.h"
#include "tests/harness/child.h"

#define RELAY_MARK "readable on the way "

/* Shared between the case and the processes of all its relays. */
struct listener {
	atomic_bool closed;
	atomic_bool cut;
	atomic_size_t allowance; /* of each flow, once closed */
	atomic_uint stalled;
	atomic_uint connections;
	atomic_uint round; /* of flipping */
	atomic_size_t flip_offset;
	atomic_int flips_left;
	atomic_bool has_seen;
	atomic_size_t reset_after, delivered;
	atomic_bool is_one_sided, resets_handshakes;
	atomic_uint resets;
};

struct relay {
	int listener;
	const char *target;
};

/* One direction of a relayed connection. */
struct flow {
	int from;
	int to;
	atomic_bool *is_reset; /* the connection's */
};

static struct listener *listener;

static struct sockaddr_in loopback_port(const char *address)
{
	const char *colon = strrchr(address, ':');

	return (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
		.sin_port = htons(colon ? (uint16_t)strtoul(colon + 1, NULL, 10) : 0),
	};
}

static int bind_free_port(const char **address)
{
	struct sockaddr_in name = loopback_port("");
	socklen_t length = sizeof(name);
	int fd = must(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));

	must(bind(fd, (struct sockaddr *)&name, length));
	must(getsockname(fd, (struct sockaddr *)&name, &length));
	*address = format("127.0.0.1:%u", ntohs(name.sin_port));
	return fd;
}

int loopback_listen(const char **address)
{
	int fd = bind_free_port(address);

	must(listen(fd, SOMAXCONN));
	return fd;
}

/* The socket stays bound, or the kernel could give its port to a test that runs beside this one. */
const char *loopback_free_address(void)
{
	const char *address;

	must(setsockopt(bind_free_port(&address), SOL_SOCKET, SO_REUSEADDR, &(int){ 1 },
			sizeof(int)));
	return address;
}

static int try_connect(const char *address)
{
	struct sockaddr_in name = loopback_port(address);
	int fd = must(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));

	if (connect(fd, (struct sockaddr *)&name, sizeof(name)) == 0)
		return fd;
	close(fd);
	return -1;
}

int loopback_connect(const char *address)
{
	return must(try_connect(address));
}

/* Returns whether the flow may go on. */
static bool wait_at_gate(void)
{
	listener->stalled++;
	while (listener->closed)
		nap();
	listener->stalled--;
	return !listener->cut;
}

static void flip(char *bytes, size_t length, unsigned *round, size_t *passed)
{
	if (*round != listener->round)
		*passed = 0;
	*round = listener->round;

	size_t at = listener->flip_offset - *passed;

	if (at < length && listener->flips_left > 0 && listener->flips_left-- > 0) {
		bytes[at] ^= 4;
		*passed = 0;
	} else {
		*passed += length;
	}
}

static void reset(int fd)
{
	/* Some kernels refuse while the other direction's thread is reading. */
	shutdown(fd, SHUT_RD);
	while (connect(fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)) &&
	       errno == EBUSY)
		nap();
}

/* All that was sent arrives first, so that a test can tell exactly what was asked for again. */
static void reset_flow(const struct flow *flow)
{
	int unsent;

	while (!ioctl(flow->to, SIOCOUTQ, &unsent) && unsent &&
	       !poll(&(struct pollfd){ flow->to }, 1, 1))
		continue;
	listener->resets++;
	*flow->is_reset = true;
	reset(flow->to);
	while (listener->is_one_sided)
		sleep(1);
	reset(flow->from);
}

static size_t next_read_size(size_t carried, size_t most)
{
	size_t limit = listener->reset_after;

	return limit > carried && limit - carried < most ? limit - carried : most;
}

static void *pump(void *argument)
{
	const struct flow *flow = argument;
	char buffer[64 * KIB];
	size_t since_closed = 0, passed = 0, carried = 0;
	unsigned round = 0;
	ssize_t length;

	while ((length = read(flow->from, buffer, next_read_size(carried, sizeof(buffer)))) > 0) {
		since_closed = listener->closed ? since_closed + (size_t)length : 0;
		if (since_closed > listener->allowance && !wait_at_gate())
			break;
		flip(buffer, (size_t)length, &round, &passed);
		if (memmem(buffer, (size_t)length, RELAY_MARK, strlen(RELAY_MARK)))
			listener->has_seen = true;
		if (send(flow->to, buffer, (size_t)length, MSG_NOSIGNAL) != length)
			break;
		listener->delivered += (size_t)length;
		carried = listener->reset_after ? carried + (size_t)length : 0;
		if (carried && carried >= listener->reset_after) {
			reset_flow(flow);
			break;
		}
	}
	if (*flow->is_reset)
		return NULL;
	shutdown(flow->from, SHUT_RDWR);
	shutdown(flow->to, SHUT_RDWR);
	return NULL;
}

static void *relay_connection(void *argument)
{
	struct flow *forth = argument;
	struct flow back = { forth->to, forth->from, forth->is_reset };
	pthread_t thread;

	if (pthread_create(&thread, NULL, pump, &back) != 0)
		abort();
	pump(forth);
	pthread_join(thread, NULL);
	close(forth->from);
	close(forth->to);
	return NULL;
}

static int tuned(int fd)
{
	must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
	must(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 256 * KIB }, sizeof(int)));
	return fd;
}

static int run_relay(void *argument)
{
	const struct relay *relay = argument;

	for (int from; (from = accept(relay->listener, NULL, NULL)) >= 0;) {
		struct flow *flow = scratch(sizeof(*flow));
		int to = listener->resets_handshakes ? -1 : try_connect(relay->target);
		pthread_t thread;

		if (to < 0) {
			reset(from);
			close(from);
			continue;
		}
		*flow = (struct flow){ tuned(from), tuned(to), scratch(sizeof(atomic_bool)) };
		listener->connections++;
		assert_int_equal(pthread_create(&thread, NULL, relay_connection, flow), 0);
		pthread_detach(thread);
	}
	return EXIT_FAILURE;
}

const char *relay_flags(void)
{
	const char *address;
	struct relay relay = { .listener = loopback_listen(&address) };

	if (!listener)
		listener = mmap(NULL, sizeof(*listener), PROT_READ | PROT_WRITE,
				MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(listener, MAP_FAILED);
	relay.target = loopback_free_address();
	child_fork(run_relay, &relay)->name = "a relay";
	close(relay.listener);
	return format("--listen %s --advertise %s", relay.target, address);
}

void relay_stall_after(size_t bytes)
{
	listener->allowance = bytes;
	listener->cut = false;
	listener->closed = true;
}

void relay_stall(void)
{
	relay_stall_after(MIB);
}

void relay_await_stall(void)
{
	assert_eventually(listener->stalled > 0);
}

void relay_resume(void)
{
	listener->closed = false;
	assert_eventually(listener->stalled == 0);
}

void relay_cut(void)
{
	listener->cut = true;
	relay_resume();
}

void relay_reset_every(size_t bytes, bool is_one_sided)
{
	listener->delivered = 0;
	listener->resets = 0;
	listener->is_one_sided = is_one_sided;
	listener->reset_after = bytes;
}

void relay_reset_handshakes(bool is_on)
{
	listener->resets_handshakes = is_on;
}

unsigned relay_resets(void)
{
	return listener->resets;
}

size_t relay_delivered(void)
{
	return listener->delivered;
}

unsigned relay_connections(void)
{
	return listener->connections;
}

void relay_flip(size_t offset, int count)
{
	listener->flips_left = 0;
	listener->flip_offset = offset;
	listener->round++;
	listener->flips_left = count;
}

bool relay_has_seen_mark(void)
{
	return listener->has_seen;
}

const char *marked_text(size_t size)
{
	char *text = scratch(size + 1);

	for (size_t i = 0; i < size; i++)
		text[i] = RELAY_MARK[i % strlen(RELAY_MARK)];
	text[size] = 0;
	return text;
}

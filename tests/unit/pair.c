#include "tests/unit/pair.h"

#include <signal.h>

#include "transport/link.h"
#include "transport/tcp/tcp.h"

#define SILENCE_MS 600

static int on_messages(struct tfs_links *links, uint64_t node, uint8_t channel,
		       struct tfs_bytes messages)
{
	struct end *end = tfs_container_of(links, struct end, links);

	if (channel == TFS_CHANNEL_RENDEZVOUS) {
		tfs_buf_append(&end->heard, messages.data, messages.size);
		return 0;
	}
	if (channel != TFS_CHANNEL_EXCHANGE)
		return -EPROTO;
	return end->ignores_exchange ? 0 : tfs_exchange_receive(&end->exchange, node, messages);
}

static void on_reachable(struct tfs_links *links, uint64_t node, bool is_reachable)
{
	if (!is_reachable)
		tfs_exchange_disconnect(&tfs_container_of(links, struct end, links)->exchange,
					node);
}

static struct tfs_found find(struct tfs_exchange *exchange, uint64_t id, uint32_t space)
{
	struct end *end = tfs_container_of(exchange, struct end, exchange);
	struct tfs_block *block = id < TFS_COUNT(end->held) ? end->held[id] : NULL;

	return (struct tfs_found){ block, block ? block->size : 0, false };
}

static void end_init(struct end *end, struct tfs_loop *loop, uint64_t incarnation)
{
	static const struct tfs_links_ops ops = { on_messages, on_reachable };
	struct tfs_endpoint endpoint;

	end->events.is_muted = true;
	end->gate = (struct tfs_gate){ loop, &end->events, incarnation, "unit", { "secret", 6 } };
	tfs_gate_init(&end->gate);
	assert_int_equal(tfs_endpoint_parse("127.0.0.1:0", &endpoint), 0);
	assert_int_equal(tfs_gate_listen(&end->gate, &endpoint, NULL), 0);
	tfs_links_init(&end->links, &end->gate, &ops, SILENCE_MS);
	end->exchange = (struct tfs_exchange){ loop, &end->links,     &end->events,
					       find, PAIR_INLINE_MAX, UNIT_PATIENCE_MS };
	tfs_exchange_init(&end->exchange);
	tfs_exchange_add(&end->exchange, tfs_tcp_create(&end->gate, PAIR_STREAMS));
	end->pool = tfs_pool_create(loop, TENSORFS_HOST, TFS_HOST, 64 * TFS_MIB, UNIT_PATIENCE_MS);
}

struct tfs_link *end_link(const struct end *end)
{
	return tfs_table_first(&end->links.table);
}

int pair_setup(void **state)
{
	struct pair *pair = tfs_alloc(sizeof(*pair));

	signal(SIGPIPE, SIG_IGN); /* as the daemon does, since sendfile() has no MSG_NOSIGNAL */
	assert_int_equal(tfs_loop_create(&pair->loop), 0);
	end_init(&pair->a, pair->loop, 1);
	end_init(&pair->b, pair->loop, 2);
	tfs_links_add(&pair->a.links, 2, "b", &pair->b.gate.bound);
	tfs_links_add(&pair->b.links, 1, "a", &pair->a.gate.bound);
	turn_until(pair->loop, !end_link(&pair->a)->out.dial && !end_link(&pair->b)->out.dial);
	*state = pair;
	return 0;
}

static void end_finish(struct end *end)
{
	tfs_exchange_finish(&end->exchange);
	tfs_gate_close(&end->gate);
	tfs_links_finish(&end->links);
	for (size_t i = 0; i < TFS_COUNT(end->held); i++)
		tfs_block_unref(end->held[i]);
	assert_int_equal(end->pool->block_count, 0);
	tfs_pool_destroy(end->pool);
	tfs_buf_finish(&end->heard);
	tfs_events_finish(&end->events);
}

int pair_teardown(void **state)
{
	struct pair *pair = *state;

	end_finish(&pair->a);
	end_finish(&pair->b);
	tfs_loop_destroy(pair->loop);
	free(pair);
	return 0;
}

bool end_reported(const struct end *end, const char *text)
{
	for (size_t i = 0; i < TFS_EVENTS_KEPT; i++)
		if (end->events.lines[i] && strstr(end->events.lines[i], text))
			return true;
	return false;
}

static void on_dialed(void *context, const struct tfs_dialed *dialed)
{
	assert_int_equal(dialed->status, 0);
	*(int *)context = dialed->fd;
}

int pair_dial(struct pair *pair, enum tfs_purpose purpose)
{
	int fd = -1;
	struct tfs_dialing call = { pair->b.gate.bound, 2, purpose, { 0 }, on_dialed, &fd };

	tfs_dial(&pair->a.gate, &call);
	turn_until(pair->loop, fd >= 0);
	return fd;
}

static bool is_hung_up(int fd, size_t *received)
{
	char bytes[4096];
	ssize_t size = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT);

	*received += size > 0 ? (size_t)size : 0;
	return !size || (size < 0 && errno != EAGAIN);
}

size_t pair_await_hang_up(struct pair *pair, int fd)
{
	size_t received = 0;

	turn_until(pair->loop, is_hung_up(fd, &received));
	return received;
}

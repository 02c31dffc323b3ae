/* Tensors that b holds, pulled by a. */
#include <unistd.h>

#include "tests/fixtures/pair.h"
#include "transport/exchange_parts.h"
#include "transport/tcp/lane.h"

#define PULLING 1
#define SIZE (100 * TFS_KIB)

struct pulling {
	struct tfs_pull pull;
	int status;
	enum tensorfs_transport via;
};

static void hold(struct pair *pair, uint64_t id, uint64_t size)
{
	struct tfs_block *block = unit_block(pair->b.pool, size);
	uint8_t *bytes = (uint8_t *)tfs_block_data(block);

	for (uint64_t i = 0; i < size; i++)
		bytes[i] = (uint8_t)(i % 251 + id);
	pair->b.held[id] = block;
}

static void on_pulled(struct tfs_pull *pull, int err, const char *why, enum tensorfs_transport via)
{
	struct pulling *pulling = tfs_container_of(pull, struct pulling, pull);

	assert_int_equal(pulling->status, PULLING);
	pulling->status = err;
	pulling->via = via;
}

static void prepare(struct pair *pair, struct pulling *pulling, uint64_t id, uint64_t size)
{
	*pulling = (struct pulling){
		{ .peer = 2, .id = id, .block = unit_block(pair->a.pool, size), .done = on_pulled },
		PULLING
	};
}

static void start(struct pair *pair, struct pulling *pulling, uint64_t id, uint64_t size)
{
	prepare(pair, pulling, id, size);
	tfs_exchange_pull(&pair->a.exchange, &pulling->pull);
}

/* Checks every byte of a pull that succeeds, and that no pin is left either way. */
static int finish(struct pair *pair, struct pulling *pulling)
{
	struct tfs_block *block = pulling->pull.block;

	turn_until(pair->loop,
		   pulling->status != PULLING && !tfs_table_count(&pair->b.exchange.pins));
	if (!pulling->status)
		assert_true(!memcmp(tfs_block_data(block),
				    tfs_block_data(pair->b.held[pulling->pull.id]), block->size));
	tfs_block_unref(block);
	return pulling->status;
}

static void assert_still_works(struct pair *pair)
{
	struct pulling pulling;

	hold(pair, 3, SIZE);
	start(pair, &pulling, 3, SIZE);
	assert_int_equal(finish(pair, &pulling), 0);
}

static void send_hex(struct end *from, enum tfs_exchange_message type, uint64_t id, const char *hex)
{
	struct tfs_buf body = { 0 };

	unit_put_hex(&body, hex);
	tfs_exchange_send(&from->exchange, 3 - from->listener.incarnation, type, id,
			  tfs_buf_bytes(&body));
	tfs_buf_finish(&body);
}

static size_t count_lanes(struct pair *pair)
{
	return tfs_list_length(&tfs_tcp_of(pair->a.exchange.transports[0])->fetching);
}

static void each_tensor_of_a_batch_has_its_own_fate(void **state)
{
	static const uint64_t sizes[] = { PAIR_INLINE_MAX, PAIR_INLINE_MAX + 1, SIZE, SIZE };
	struct pair *pair = *state;
	struct pulling pulls[TFS_COUNT(sizes)];

	hold(pair, 0, sizes[0]);
	hold(pair, 1, sizes[1]);
	hold(pair, 2, sizes[2] - 1);
	for (size_t i = 0; i < TFS_COUNT(pulls); i++)
		prepare(pair, &pulls[i], i, sizes[i]);
	for (size_t i = 0; i < TFS_COUNT(pulls); i++)
		tfs_exchange_pull(&pair->a.exchange, &pulls[i].pull);
	for (size_t i = 0; i < TFS_COUNT(pulls); i++)
		assert_int_equal(finish(pair, &pulls[i]), i < 2 ? 0 : -ENOENT);
	assert_int_equal(pulls[0].via, TENSORFS_VIA_INLINE);
	assert_int_equal(pulls[1].via, TENSORFS_VIA_TCP);
	assert_int_equal(pair->a.exchange.last_id, 1);
}

static void large_tensor_is_striped_over_lanes_that_are_kept(void **state)
{
	struct pair *pair = *state;
	uint64_t size = 33 * TFS_MIB + 1;
	struct pulling pulling;

	hold(pair, 0, size);
	start(pair, &pulling, 0, size);
	assert_int_equal(finish(pair, &pulling), 0);
	assert_int_equal(count_lanes(pair), PAIR_STREAMS);
	assert_int_equal(pair->b.exchange.sent_bytes[TENSORFS_VIA_TCP], size);
	assert_still_works(pair);
	assert_int_equal(count_lanes(pair), PAIR_STREAMS);
}

static void pull_that_is_cancelled_at_any_moment_releases_its_pin(void **state)
{
	struct pair *pair = *state;
	struct pulling pulling;

	hold(pair, 0, SIZE);
	for (size_t turns = 0; turns < 20; turns++) {
		start(pair, &pulling, 0, SIZE);
		for (size_t i = 0; i < turns && pulling.status == PULLING; i++)
			tfs_loop_turn(pair->loop, tfs_now_ms() + 1);
		if (pulling.status == PULLING)
			tfs_exchange_cancel(&pulling.pull);

		int status = finish(pair, &pulling);

		assert_true(!status || status == -ECANCELED);
	}
	assert_still_works(pair);
	assert_int_equal(pair->b.held[0]->refs, 1);
}

/* Large enough that either end's checksum is at times still under way. */
static void verified_pull_that_ends_at_any_moment_releases_its_pin(void **state)
{
	struct pair *pair = *state;
	struct pulling pulling;

	pair->a.exchange.verifies = true;
	hold(pair, 0, 8 * TFS_MIB);
	for (size_t round = 0; round < 80; round++) {
		start(pair, &pulling, 0, 8 * TFS_MIB);
		for (size_t i = 0; i < round / 2 && pulling.status == PULLING; i++)
			tfs_loop_turn(pair->loop, tfs_now_ms() + 1);
		if (round % 2)
			tfs_exchange_disconnect(&pair->b.exchange, 1);
		else if (pulling.status == PULLING)
			tfs_exchange_cancel(&pulling.pull);

		int status = finish(pair, &pulling);

		assert_true(!status || status == (round % 2 ? -EHOSTDOWN : -ECANCELED));
	}
	assert_still_works(pair);
	assert_int_equal(pair->b.held[0]->refs, 1);
}

static void holder_that_gives_up_fails_the_pull(void **state)
{
	struct pair *pair = *state;
	struct pulling pulling;

	hold(pair, 0, SIZE);
	start(pair, &pulling, 0, SIZE);
	turn_until(pair->loop, tfs_table_count(&pair->b.exchange.pins));
	tfs_exchange_disconnect(&pair->b.exchange, 1);
	assert_int_equal(finish(pair, &pulling), -EHOSTDOWN);
	assert_still_works(pair);
}

static void malformed_requests_are_reported_and_pin_nothing(void **state)
{
	static const struct {
		enum tfs_exchange_message type;
		const char *body;
	} messages[] = {
		{ TFS_XMSG_PULL, "" },
		{ TFS_XMSG_PULL, "01 01000000 0000000000000000" },
		{ TFS_XMSG_PULL, "01 ffffffff" },
		{ TFS_XMSG_RELEASE, "" },
		{ TFS_XMSG_RELEASED, "" },
		{ (enum tfs_exchange_message)99, "00" },
	};
	struct pair *pair = *state;

	hold(pair, 0, SIZE);
	for (size_t i = 0; i < TFS_COUNT(messages); i++) {
		uint64_t before = pair->b.events.total;

		send_hex(&pair->a, messages[i].type, 100 + i, messages[i].body);
		turn_until(pair->loop, pair->b.events.total > before);
		assert_int_equal(pair->b.held[0]->refs, 1);
	}
	assert_true(end_reported(&pair->b, "malformed"));
	assert_still_works(pair);
}

static void malformed_offer_fails_only_its_pull(void **state)
{
	static const char *const offers[] = {
		"",
		"00 00000000",
		"07 00000000 0100000000 02 00000000",
		"02 01000000 61 00000000 0100000000 00 00000000", /* too few inline bytes */
		"00 00000000 0100000000 63 00000000",		  /* no such transport */
	};
	struct pair *pair = *state;
	struct pulling pulling;

	pair->b.ignores_exchange = true;
	for (size_t i = 0; i < TFS_COUNT(offers); i++) {
		start(pair, &pulling, 0, SIZE);
		turn_until(pair->loop, pair->a.exchange.last_id == i + 1);
		send_hex(&pair->b, TFS_XMSG_OFFER, i + 1, offers[i]);
		assert_int_equal(finish(pair, &pulling), -EPROTO);
	}
	assert_true(end_reported(&pair->a, "node b sent a malformed message"));
	pair->b.ignores_exchange = false;
	assert_still_works(pair);
}

static void lane_request_outside_the_offer_gets_no_byte(void **state)
{
	static const uint64_t requests[][3] = {
		{ 100, 0, SIZE + 1 },
		{ 100, SIZE + 1, 0 },
		{ 100, 1, UINT64_MAX },
		{ 101, 0, 1 },
	};
	struct pair *pair = *state;

	hold(pair, 0, SIZE);
	send_hex(&pair->a, TFS_XMSG_PULL, 100,
		 "01 01000000 0000000000000000 0000000000000000 0090010000000000 02 00000000");
	turn_until(pair->loop, pair->b.held[0]->refs == 2);
	for (size_t i = 0; i < TFS_COUNT(requests); i++) {
		struct tfs_buf request = { 0 };
		int fd = pair_dial(pair, TFS_FOR_LANE);

		for (size_t field = 0; field < 3; field++)
			tfs_put_u64(&request, requests[i][field]);
		assert_int_equal(send(fd, request.data, request.size, 0), TFS_LANE_REQUEST_SIZE);
		assert_int_equal(pair_await_hang_up(pair, fd), 0);
		close(fd);
		tfs_buf_finish(&request);
	}
	send_hex(&pair->a, TFS_XMSG_RELEASE, 100, "00");
	assert_still_works(pair);
	assert_int_equal(pair->b.held[0]->refs, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		pair_test(each_tensor_of_a_batch_has_its_own_fate),
		pair_test(large_tensor_is_striped_over_lanes_that_are_kept),
		pair_test(pull_that_is_cancelled_at_any_moment_releases_its_pin),
		pair_test(verified_pull_that_ends_at_any_moment_releases_its_pin),
		pair_test(holder_that_gives_up_fails_the_pull),
		pair_test(malformed_requests_are_reported_and_pin_nothing),
		pair_test(malformed_offer_fails_only_its_pull),
		pair_test(lane_request_outside_the_offer_gets_no_byte),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

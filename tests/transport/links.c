/* Control messages from a to b. */
#include <unistd.h>

#include "tests/fixtures/pair.h"
#include "transport/net/link.h"

static void say(struct pair *pair, enum tfs_channel channel, const char *text)
{
	tfs_links_send(&pair->a.links, 2, channel, unit_bytes(text));
}

static void assert_heard(struct pair *pair, struct tfs_bytes expected)
{
	turn_until(pair->loop,
		   tfs_links_is_drained(&pair->a.links, 2) && pair->b.heard.size >= expected.size);
	assert_int_equal(pair->b.heard.size, expected.size);
	assert_true(!memcmp(pair->b.heard.data, expected.data, expected.size));
}

static void messages_of_one_turn_share_a_frame(void **state)
{
	struct pair *pair = *state;

	say(pair, TFS_CHANNEL_RENDEZVOUS, "one ");
	say(pair, TFS_CHANNEL_RENDEZVOUS, "two");
	assert_heard(pair, unit_bytes("one two"));
	assert_int_equal(pair->a.links.frames_sent, 1);
}

static void say_later(struct pair *pair, const char *text)
{
	tfs_links_send_later(&pair->a.links, 2, TFS_CHANNEL_RENDEZVOUS, unit_bytes(text));
}

static void message_that_can_wait_leaves_with_the_next_and_before_it(void **state)
{
	struct pair *pair = *state;

	say_later(pair, "one ");
	assert_false(tfs_list_is_linked(&end_link(&pair->a)->out.flush.link));
	say(pair, TFS_CHANNEL_RENDEZVOUS, "two");
	assert_heard(pair, unit_bytes("one two"));
	assert_int_equal(pair->a.links.frames_sent, 1);
}

static const struct tfs_outbound *connected_outbound(struct pair *pair)
{
	say(pair, TFS_CHANNEL_RENDEZVOUS, "first ");
	assert_heard(pair, unit_bytes("first "));
	return &end_link(&pair->a)->out;
}

static void message_that_can_wait_leaves_before_the_loop_sleeps(void **state)
{
	struct pair *pair = *state;
	const struct tfs_outbound *out = connected_outbound(pair);

	say_later(pair, "alone");
	tfs_loop_turn(pair->loop, tfs_now_ms() + UNIT_PATIENCE_MS);
	assert_int_equal(out->sent, out->base + out->stream.size);
	assert_heard(pair, unit_bytes("first alone"));
}

static void message_that_can_wait_leaves_a_loop_that_never_sleeps(void **state)
{
	struct pair *pair = *state;
	const struct tfs_outbound *out = connected_outbound(pair);

	say_later(pair, "alone");
	usleep(1000);
	tfs_loop_turn(pair->loop, 0);
	assert_int_equal(out->sent, out->base + out->stream.size);
	assert_heard(pair, unit_bytes("first alone"));
}

static void broken_connection_resumes_with_nothing_lost_or_repeated(void **state)
{
	struct pair *pair = *state;
	struct tfs_link *sender = end_link(&pair->a), *receiver = end_link(&pair->b);
	struct tfs_buf all = { 0 };

	for (size_t round = 0; round < 8; round++) {
		size_t start = all.size;

		turn_until(pair->loop, tfs_watch_is_active(&sender->out.watch) &&
					       tfs_watch_is_active(&receiver->in.watch));
		for (size_t i = 0; i < 20000; i++) {
			tfs_put_u64(&all, all.size);
			tfs_links_send(&pair->a.links, 2, TFS_CHANNEL_RENDEZVOUS,
				       (struct tfs_bytes){ all.data + all.size - 8, 8 });
		}
		/* Before the frame is sent, in the middle of it, or after it and before its ack. */
		for (size_t i = 0; i < round / 2 && pair->b.heard.size <= start; i++)
			tfs_loop_turn(pair->loop, 0);
		if (round % 2)
			tfs_inbound_hang_up(receiver);
		else
			tfs_outbound_hang_up(sender);
	}
	assert_heard(pair, tfs_buf_bytes(&all));
	assert_false(end_reported(&pair->b, "malformed"));
	tfs_buf_finish(&all);
}

static void frame_on_an_unknown_channel_is_reported_and_skipped(void **state)
{
	struct pair *pair = *state;

	say(pair, (enum tfs_channel)99, "nonsense");
	say(pair, TFS_CHANNEL_RENDEZVOUS, "sense");
	assert_heard(pair, unit_bytes("sense"));
	assert_true(end_reported(&pair->b, "node a sent a malformed message"));
}

static void inject(struct tfs_tls *tls, struct tfs_bytes bytes)
{
	size_t sent = 0;

	assert_int_equal(tfs_tls_send(tls, bytes, &sent), 0);
}

static void oversized_frame_is_reported_and_costs_only_the_connection(void **state)
{
	static const uint8_t header[] = { 0xff, 0xff, 0xff, 0xff, TFS_CHANNEL_RENDEZVOUS };
	struct pair *pair = *state;

	inject(end_link(&pair->a)->out.tls, (struct tfs_bytes){ header, sizeof(header) });
	say(pair, TFS_CHANNEL_RENDEZVOUS, "sense");
	assert_heard(pair, unit_bytes("sense"));
	assert_true(end_reported(&pair->b, "too long"));
	assert_true(end_link(&pair->b)->in.unread.capacity < TFS_MIB);
}

static void acknowledgement_of_what_was_never_sent_loses_nothing(void **state)
{
	static const uint8_t ack[8] = { [7] = 1 };
	struct pair *pair = *state;

	turn_until(pair->loop, tfs_watch_is_active(&end_link(&pair->b)->in.watch));
	inject(end_link(&pair->b)->in.tls, (struct tfs_bytes){ ack, sizeof(ack) });
	say(pair, TFS_CHANNEL_RENDEZVOUS, "sense");
	assert_heard(pair, unit_bytes("sense"));
}

static void node_that_was_unreachable_gets_what_it_missed(void **state)
{
	struct pair *pair = *state;

	pair->b.listener.acceptors[TFS_FOR_CONTROL] = NULL;
	tfs_outbound_hang_up(end_link(&pair->a));
	say(pair, TFS_CHANNEL_RENDEZVOUS, "missed");
	turn_until(pair->loop, !tfs_links_reach(&pair->a.links, 2));
	pair->b.listener.acceptors[TFS_FOR_CONTROL] = &pair->b.links.acceptor;
	assert_heard(pair, unit_bytes("missed"));
	assert_true(end_reported(&pair->a, "node b answers again"));
}

/* Far more than the sockets hold, so that records are cut at every kind of place. */
static void backlog_arrives_whole_on_one_connection(void **state)
{
	struct pair *pair = *state;
	struct tfs_buf all = { 0 };

	while (all.size < 24 * TFS_MIB) {
		size_t start = all.size;

		while (all.size < start + 50001)
			tfs_put_u64(&all, all.size);
		tfs_links_send(&pair->a.links, 2, TFS_CHANNEL_RENDEZVOUS,
			       (struct tfs_bytes){ all.data + start, all.size - start });
	}
	assert_heard(pair, tfs_buf_bytes(&all));
	assert_false(end_reported(&pair->b, "damaged"));
	tfs_buf_finish(&all);
}

static void on_dialed(void *context, const struct tfs_dialed *dialed)
{
	*(int *)context = dialed->status ? dialed->status : (int)dialed->version;
	if (!dialed->status)
		close(dialed->fd);
}

static void nodes_agree_on_the_newest_version_that_both_speak(void **state)
{
	static const struct {
		uint32_t caller[2], callee[2];
		int outcome;
	} cases[] = {
		{ { 3, 3 }, { 3, 5 }, 3 },
		{ { 3, 5 }, { 3, 3 }, 3 },
		{ { 4, 6 }, { 3, 5 }, 5 },
		{ { 4, 6 }, { 3, 3 }, -EPROTONOSUPPORT },
		{ { 3, 3 }, { 4, 6 }, -EPROTONOSUPPORT },
	};
	struct pair *pair = *state;
	struct tfs_listener *caller = &pair->a.listener, *callee = &pair->b.listener;

	for (size_t i = 0; i < TFS_COUNT(cases); i++) {
		int outcome = 0;

		caller->oldest_version = cases[i].caller[0];
		caller->newest_version = cases[i].caller[1];
		callee->oldest_version = cases[i].callee[0];
		callee->newest_version = cases[i].callee[1];
		tfs_dial(caller,
			 &(struct tfs_dialing){
				 callee->bound, 2, TFS_FOR_LANE, { 0 }, on_dialed, &outcome });
		turn_until(pair->loop, outcome);
		assert_int_equal(outcome, cases[i].outcome);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		pair_test(messages_of_one_turn_share_a_frame),
		pair_test(message_that_can_wait_leaves_with_the_next_and_before_it),
		pair_test(message_that_can_wait_leaves_before_the_loop_sleeps),
		pair_test(message_that_can_wait_leaves_a_loop_that_never_sleeps),
		pair_test(broken_connection_resumes_with_nothing_lost_or_repeated),
		pair_test(frame_on_an_unknown_channel_is_reported_and_skipped),
		pair_test(oversized_frame_is_reported_and_costs_only_the_connection),
		pair_test(acknowledgement_of_what_was_never_sent_loses_nothing),
		pair_test(node_that_was_unreachable_gets_what_it_missed),
		pair_test(backlog_arrives_whole_on_one_connection),
		pair_test(nodes_agree_on_the_newest_version_that_both_speak),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

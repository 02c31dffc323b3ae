/* Transfers whose connections are reset many times on the way, with every byte counted. */
#include "tests/transport/contract.h"

#define SIZE (20 * MIB + 5)

/* Odd, and less than any buffer on the way, so that transfers resume at every kind of place. */
#define PERIOD (700 * KIB + 13)

/* A new connection's handshake and request, and the record that TLS was in the middle of. */
#define COST_OF_A_RESET (20 * KIB)
#define COST_OF_MESSAGES (512 * KIB)

#define ROWS 3000
#define COLUMNS 4001
#define FIRST_COLUMN 500
#define SLICE_COLUMNS 2999

static void start_relayed(struct end *ends, size_t count, const char *more)
{
	for (size_t i = 0; i < count; i++) {
		const char *flags =
			format("%s --transport tcp --peer-timeout 600 %s %s", relay_flags(),
			       contract.has_gpus ? "--gpus 0 --gpu-memory 256M" : "", more);

		ends[i].node = i ? node_join(ends->node, flags) : node_lead(flags);
		ends[i].fs = client_connect(ends[i].node);
		ends[i].gpu = TENSORFS_GPU(0);
	}
}

static struct end *relayed_pair(const char *flags)
{
	struct end *ends = scratch(2 * sizeof(*ends));

	start_relayed(ends, 2, flags);
	return ends;
}

static void start_resets(void)
{
	relay_reset_every(PERIOD, false);
}

static void assert_sent_once(size_t size)
{
	print_message("%zu bytes took %zu, with %u resets\n", size, relay_delivered(),
		      relay_resets());
	assert_true(relay_resets() >= size / PERIOD / 2);
	assert_in_range(relay_delivered(), size,
			size + relay_resets() * COST_OF_A_RESET + COST_OF_MESSAGES);
}

static void assert_views_resume(const char *flags)
{
	const struct end *ends = relayed_pair(flags);

	for_each_route (route) {
		start_resets();
		move_one(&ends[0], &ends[1], route, SIZE, 1);
		assert_sent_once(SIZE);
		ends_clear(ends, 2);
	}
	assert_true(sys_has_event(ends[1].node, "a connection to node a broke"));
	assert_true(sys_metric(ends[1].node, "tensorfs_resumes_total") >= SIZE / PERIOD / 2);
}

static void whole_tensor_resumes(void **state)
{
	assert_views_resume("--tcp-streams 1");
}

static void each_stream_resumes_on_its_own(void **state)
{
	assert_views_resume("--tcp-streams 3");
}

static void assert_batch_resumes(const struct end *ends, size_t count, size_t size, bool is_shared)
{
	struct tensorfs_item *in = items_make(count), *out = items_make(count);
	struct tensorfs_request *share = NULL;

	for (unsigned i = 0; i < count; i++) {
		in[i].tensor = host_bytes(pattern_make(size, i), size);
		out[i].tensor = own_bytes(TENSORFS_HOST, size);
	}
	assert_ok(is_shared ? tensorfs_share(ends->fs, "1", in, count, NULL, &share)
			    : tensorfs_run(ends->fs, TENSORFS_OP_PUT, "1", in, count, NULL));
	start_resets();
	assert_ok(tensorfs_run(ends[1].fs, TENSORFS_OP_GET, "1", out, count,
			       OPTIONS(.budget = is_shared ? 64 * MIB : 0)));
	assert_sent_once(count * size);
	for (unsigned i = 0; i < count; i++)
		assert_tensor(&out[i].tensor, size, i);
	if (share)
		tensorfs_request_free(share);
	ends_clear(ends, 2);
}

static void batch_resumes(void **state)
{
	const struct end *ends = relayed_pair("");

	assert_batch_resumes(ends, 700, 20 * KIB + 1, false);
	assert_batch_resumes(ends, 700, 20 * KIB + 1, true);
}

static void assert_own_memory_resumes(const struct end *ends, const struct route *route,
				      bool is_shared, uint64_t budget)
{
	struct tensorfs_tensor own = own_bytes(end_space(ends, route->from_gpu), SIZE);
	struct tensorfs_request *share = NULL;

	tensor_fill(&own, 1);
	if (is_shared)
		share = end_share(ends, &own);
	else
		assert_ok(tensorfs_put(ends->fs, "1", "w", &own, NULL));
	start_resets();
	assert_arrives(end_start_get(&ends[1], route->to_gpu, SIZE, OPTIONS(.budget = budget)),
		       SIZE, 1);
	assert_sent_once(SIZE);
	if (share)
		tensorfs_request_free(share);
	ends_clear(ends, 2);
}

static void share_resumes(void **state)
{
	const struct end *ends = relayed_pair("");

	for_each_route (route)
		assert_own_memory_resumes(ends, route, true, 0);
}

static void read_with_a_budget_resumes(void **state)
{
	const struct end *ends = relayed_pair("");

	for_each_route (route) {
		assert_own_memory_resumes(ends, route, false, 8 * MIB);
		assert_own_memory_resumes(ends, route, true, 8 * MIB);
	}
}

/* Some columns, into every `stride`th byte. Such short runs pass through a buffer of the client. */
static void assert_slice_resumes(const struct end *reader, const uint8_t *bytes, size_t stride,
				 uint64_t budget)
{
	const struct tensorfs_range ranges[] = {
		{ .kind = TENSORFS_ELLIPSIS },
		{ FIRST_COLUMN, FIRST_COLUMN + SLICE_COLUMNS, 1, TENSORFS_SLICE },
	};
	const size_t size = (size_t)ROWS * SLICE_COLUMNS;
	const int64_t strides[] = { (int64_t)(stride * SLICE_COLUMNS), (int64_t)stride };
	struct tensorfs_tensor out = own_bytes(TENSORFS_HOST, size * stride);
	uint8_t *expected = scratch(size * stride);

	for (size_t i = 0; i < size; i++)
		expected[i * stride] =
			bytes[i / SLICE_COLUMNS * COLUMNS + FIRST_COLUMN + i % SLICE_COLUMNS];
	assert_ok(tensorfs_describe(TENSORFS_UINT8, SHAPE(ROWS, SLICE_COLUMNS), &out.desc));
	out.index = &(struct tensorfs_index){ ranges, COUNT_OF(ranges) };
	out.strides = strides;
	start_resets();
	assert_ok(tensorfs_get(reader->fs, "1", "w", OPTIONS(.budget = budget), &out));
	assert_sent_once(size);
	assert_true(!memcmp(out.data, expected, size * stride));
}

static void slice_resumes(void **state)
{
	const struct end *ends = relayed_pair("");
	const size_t size = (size_t)ROWS * COLUMNS;
	struct tensorfs_tensor own = host_bytes(pattern_make(size, 1), size);

	assert_ok(tensorfs_describe(TENSORFS_UINT8, SHAPE(ROWS, COLUMNS), &own.desc));
	struct tensorfs_request *share = end_share(ends, &own);

	assert_slice_resumes(&ends[1], own.data, 2, 64 * MIB);
	tensorfs_request_free(share);
	ends_clear(ends, 2);
	assert_ok(tensorfs_put(ends->fs, "1", "w", &own, NULL));
	assert_slice_resumes(&ends[1], own.data, 2, 64 * MIB);
	assert_slice_resumes(&ends[1], own.data, 1, 0);
}

static void fan_out_resumes_at_every_level(void **state)
{
	struct end ends[6] = { 0 };
	struct pending *views[COUNT_OF(ends)];

	start_relayed(ends, COUNT_OF(ends), "");
	for (size_t i = 1; i < COUNT_OF(ends); i++) {
		views[i] = end_ask(&ends[i], false, "w");
		await_waiters(ends[i].node, 1);
	}
	start_resets();
	end_put(ends, false, "w", SIZE, 1);
	for (size_t i = 1; i < COUNT_OF(ends); i++)
		assert_arrives(views[i], SIZE, 1);
	assert_sent_once((COUNT_OF(ends) - 1) * SIZE);
	assert_in_range(sys_metric(ends->node, SENT_BY("tcp")), SIZE, 2 * SIZE);
}

static void reset_that_the_holder_never_sees_leaves_no_pin(void **state)
{
	const struct end *ends = relayed_pair("--tcp-streams 1");

	relay_reset_every(PERIOD, true);
	move_one(&ends[0], &ends[1], contract.routes, SIZE, 1);
	assert_sent_once(SIZE);
	ends_clear(ends, 2);
}

/* The first heartbeat is further away than the case's patience, so it mends nothing. */
static void control_connection_that_is_reset_often_drops_nobody(void **state)
{
	const struct end *ends = relayed_pair("");

	relay_reset_every(20 * KIB, false);
	for (unsigned i = 0; i < 50; i++)
		move_one(&ends[i % 2], &ends[!(i % 2)], contract.routes, 4 * KIB, i);
	assert_true(relay_resets() >= 6);
	assert_false(sys_has_event(ends[0].node, "unreachable"));
	assert_false(sys_has_event(ends[1].node, "unreachable"));
}

/* Returns a view of "w" that no new connection can serve: each is reset in its handshake. */
static struct pending *view_in_vain(const struct end *ends, int timeout_ms)
{
	end_put(ends, false, "w", STALLING_SIZE, 1);
	relay_reset_handshakes(true);
	struct pending *view = pending_start(ends[1].fs, TENSORFS_OP_VIEW, "1", "w",
					     OPTIONS(.timeout_ms = timeout_ms));

	assert_eventually(sys_metric(ends[1].node, "tensorfs_resumes_total") >= 3 ||
			  readable(tensorfs_request_fd(view->request), 0));
	return view;
}

static void transfer_outlasts_resets_of_its_handshakes(void **state)
{
	struct pending *view = view_in_vain(relayed_pair(""), 0);

	relay_reset_handshakes(false);
	assert_arrives(view, STALLING_SIZE, 1);
}

static void resuming_ends_at_the_deadline_of_the_caller(void **state)
{
	const struct end *ends = relayed_pair("");

	assert_status(pending_finish(view_in_vain(ends, 500)), -ETIMEDOUT);
	ends_clear(ends, 2);
}

static void resuming_ends_when_no_byte_comes_for_a_peer_timeout(void **state)
{
	const struct end *ends = relayed_pair("--peer-timeout 2");

	assert_status(pending_finish(view_in_vain(ends, 0)), -EHOSTDOWN);
	assert_contains(tensorfs_error(), "cannot connect to it");
}

/* The peer timeout is longer than the case's patience, and the relay goes on accepting. */
static void holder_that_dies_is_not_waited_for(void **state)
{
	const struct end *ends = relayed_pair("");

	end_put(ends, false, "w", STALLING_SIZE, 1);
	relay_stall();
	struct pending *view = end_ask(&ends[1], false, "w");

	relay_await_stall();
	node_kill(ends[0].node);
	relay_cut();
	assert_status(pending_finish(view), -EHOSTDOWN);
	assert_settles(ends[1].node, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(whole_tensor_resumes),
		cmocka_unit_test(each_stream_resumes_on_its_own),
		cmocka_unit_test(batch_resumes),
		cmocka_unit_test(share_resumes),
		cmocka_unit_test(read_with_a_budget_resumes),
		cmocka_unit_test(slice_resumes),
		cmocka_unit_test(fan_out_resumes_at_every_level),
		cmocka_unit_test(reset_that_the_holder_never_sees_leaves_no_pin),
		cmocka_unit_test(control_connection_that_is_reset_often_drops_nobody),
		cmocka_unit_test(transfer_outlasts_resets_of_its_handshakes),
		cmocka_unit_test(resuming_ends_at_the_deadline_of_the_caller),
		cmocka_unit_test(resuming_ends_when_no_byte_comes_for_a_peer_timeout),
		cmocka_unit_test(holder_that_dies_is_not_waited_for),
	};

	contract_choose(argv);
	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}

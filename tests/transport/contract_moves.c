/* The contract between healthy nodes. */
#include "tests/transport/contract.h"

#define REGISTRATIONS "tensorfs_registrations_total"
#define COMMUNICATORS "tensorfs_communicators_total"
#define STAGED "tensorfs_staged_bytes_total"
#define MESSAGES "tensorfs_control_messages_total"

/* Each transport, and TCP's streams, cut a tensor into pieces somewhere below this. */
static size_t medium_size(void)
{
	return (contract.is_slow ? MIB : 9 * MIB) + 7;
}

static uint64_t pair_total(const struct end *ends, const char *series)
{
	return sys_metric(ends[0].node, series) + sys_metric(ends[1].node, series);
}

static const struct route *nth_route(size_t number)
{
	return &contract.routes[number % contract.route_count];
}

void every_size_arrives_in_every_memory(void **state)
{
	const size_t sizes[] = {
		0, 1, 255, INLINE_MAX - 1, INLINE_MAX, INLINE_MAX + 1, 64 * KIB + 13, medium_size()
	};
	const struct end *ends = ends_start(2);
	unsigned seed = 0;

	for_each_route (route) {
		for (size_t i = 0; i < COUNT_OF(sizes); i++) {
			const char *carrier = move_one(&ends[0], &ends[1], route, sizes[i], ++seed);

			if (sizes[i] > INLINE_MAX || (sizes[i] && route->from_gpu))
				assert_string_equal(carrier, contract.transport);
			else if (sizes[i] && !route->to_gpu)
				assert_string_equal(carrier, "inline");
		}
		ends_clear(ends, 2);
	}
}

/* The boundaries fall at different places in the tensor at its two ends. */
void tensor_across_a_segment_boundary_arrives_whole(void **state)
{
	const size_t size = (contract.is_slow ? 0 : SEGMENT_SIZE) + MIB + 3;
	const struct end *ends = ends_start(2);
	unsigned seed = 0;

	for_each_route (route) {
		struct tensorfs_tensor fillers[] = {
			alloc_bytes(ends[0].fs, SEGMENT_SIZE - 300 * KIB,
				    end_space(&ends[0], route->from_gpu)),
			alloc_bytes(ends[1].fs, SEGMENT_SIZE - 701 * KIB,
				    end_space(&ends[1], route->to_gpu)),
		};

		assert_string_equal(move_one(&ends[0], &ends[1], route, size, ++seed),
				    contract.transport);
		release(ends[0].fs, &fillers[0]);
		release(ends[1].fs, &fillers[1]);
		ends_clear(ends, 2);
	}
}

void batch_of_mixed_sizes_and_memories_arrives(void **state)
{
	const unsigned count = contract.is_slow ? 28 : 140;
	const struct end *ends = ends_start(2);
	struct tensorfs_item *items = items_make(count);

	for (unsigned i = 0; i < count; i++) {
		end_put(&ends[0], nth_route(i)->from_gpu, items[i].key, mixed_size(i), i);
		items[i].tensor =
			own_bytes(end_space(&ends[1], nth_route(i)->to_gpu), mixed_size(i) + 1);
		items[i].tensor.desc = bytes_desc(mixed_size(i));
	}
	assert_ok(tensorfs_run(ends[1].fs, TENSORFS_OP_GET, "1", items, count, NULL));
	for (unsigned i = 0; i < count; i++)
		assert_tensor(&items[i].tensor, mixed_size(i), i);
	ends_clear(ends, 2);
}

/* Every node pulls several tensors, no two of one size, from the next, and all ask at once. */
static void pull_in_a_ring(const struct end *ends, size_t count, unsigned round)
{
	struct pending *pulls[12];
	const size_t size = medium_size() / 4;

	for (unsigned i = 0; i < COUNT_OF(pulls); i++)
		end_put(&ends[i % count], nth_route(i / count)->from_gpu, format("k%u", i),
			size + i, 100 * round + i);
	for (unsigned i = 0; i < COUNT_OF(pulls); i++)
		pulls[i] = end_ask(&ends[(i + 1) % count], nth_route(i / count)->to_gpu,
				   format("k%u", i));
	for (unsigned i = 0; i < COUNT_OF(pulls); i++)
		assert_string_equal(assert_arrives(pulls[i], size + i, 100 * round + i),
				    contract.transport);
	ends_clear(ends, count);
}

/* The first round also races to connect. */
void both_directions_move_at_once(void **state)
{
	for (unsigned round = 0; round < (contract.is_slow ? 1 : 4); round++)
		pull_in_a_ring(ends_start(2), 2, round);
}

void three_nodes_pull_in_a_cycle(void **state)
{
	for (unsigned round = 0; round < (contract.is_slow ? 1 : 4); round++)
		pull_in_a_ring(ends_start(3), 3, round);
}

void tensor_and_metrics_name_the_transport(void **state)
{
	const size_t size = 100 * KIB + 1;
	const struct end *ends = ends_start(2);
	const struct node *a = ends[0].node, *b = ends[1].node;
	const char *sent = format(SENT_BY("%s"), contract.transport);
	const char *received = format(RECEIVED_BY("%s"), contract.transport);

	for_each_route (route) {
		uint64_t sent_before = sys_metric(a, sent), before = sys_metric(b, received);
		uint64_t before_by_any = sys_metric(b, "tensorfs_received_bytes_total");

		assert_string_equal(move_one(&ends[0], &ends[1], route, size, 1),
				    contract.transport);
		await_metric(a, sent, sent_before + size);
		await_metric(b, received, before + size);
		await_metric(b, "tensorfs_received_bytes_total", before_by_any + size);
		ends_clear(ends, 2);
	}
}

static void move_there_and_back(const struct end *ends, const struct route *route, unsigned seed)
{
	const struct route back = { route->to_gpu, route->from_gpu };

	move_one(&ends[0], &ends[1], route, medium_size() / 4, seed);
	ends_clear(ends, 2);
	move_one(&ends[1], &ends[0], &back, medium_size() / 4, seed + 1);
	ends_clear(ends, 2);
}

static void assert_staging(const struct end *ends, const struct route *route, uint64_t staged)
{
	if (transport_is_for_gpus() || (!route->from_gpu && !route->to_gpu))
		assert_int_equal(staged, 0);
	else if (transport_is("tcp"))
		assert_int_not_equal(staged, 0);
	else if (staged) /* The NIC cannot reach the GPU, which must not be a secret. */
		assert_true(sys_has_event(ends[0].node, "fallback") ||
			    sys_has_event(ends[1].node, "fallback"));
}

void warm_transfer_registers_connects_and_stages_nothing(void **state)
{
	const struct end *ends = ends_start(2);

	for_each_route (route) {
		move_there_and_back(ends, route, 0);
		uint64_t registrations = pair_total(ends, REGISTRATIONS);
		uint64_t communicators = pair_total(ends, COMMUNICATORS);
		uint64_t staged = pair_total(ends, STAGED);

		assert_int_equal(registrations > 0, transport_is("rdma"));
		assert_int_equal(communicators > 0, transport_is("nccl"));
		for (unsigned round = 1; round <= (contract.is_slow ? 1 : 3); round++)
			move_there_and_back(ends, route, 2 * round);
		assert_int_equal(pair_total(ends, REGISTRATIONS), registrations);
		assert_int_equal(pair_total(ends, COMMUNICATORS), communicators);
		assert_staging(ends, route, pair_total(ends, STAGED) - staged);
	}
}

/* Does `op` on the consecutive parts of one buffer. Neither node may send 100 messages for it. */
static void run_on_parts(const struct end *ends, size_t caller, enum tensorfs_op op,
			 const struct tensorfs_tensor *whole, size_t count)
{
	const size_t size = whole->desc.size / count;
	const uint64_t before[] = { sys_metric(ends[0].node, MESSAGES),
				    sys_metric(ends[1].node, MESSAGES) };
	struct tensorfs_item *items = items_make(count);

	for (size_t i = 0; i < count; i++) {
		items[i].tensor = host_bytes((char *)whole->data + i * size, size);
		items[i].tensor.device = whole->device;
	}
	assert_ok(tensorfs_run(ends[caller].fs, op, "1", items, count, NULL));
	for (size_t i = 0; i < COUNT_OF(before); i++)
		assert_in_range(sys_metric(ends[i].node, MESSAGES) - before[i], 0, 99);
}

static void move_many(const struct end *ends, const struct route *route)
{
	const size_t count = contract.is_slow ? 1000 : 10000, size = 200 * count;
	struct tensorfs_tensor source = own_bytes(end_space(&ends[0], route->from_gpu), size);
	struct tensorfs_tensor target = own_bytes(end_space(&ends[1], route->to_gpu), size);

	tensor_fill(&source, 1);
	run_on_parts(ends, 0, TENSORFS_OP_PUT, &source, count);
	run_on_parts(ends, 1, TENSORFS_OP_GET, &target, count);
	assert_int_not_equal(pair_total(ends, MESSAGES), 0);
	assert_tensor(&target, size, 1);
	ends_clear(ends, 2);
}

void many_small_tensors_take_tens_of_messages(void **state)
{
	for_each_route (route)
		if (route->from_gpu == route->to_gpu)
			move_many(ends_start(2), route);
}

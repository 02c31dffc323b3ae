/* The contract for tensors that are shared from, or land in, a program's own memory. */
#include "tests/transport/contract.h"

#include <pthread.h>

#define ROWS 48
#define COLUMNS 3001
#define FIRST_COLUMN 500
#define SLICE_COLUMNS 1500

/* From this size on, the library overlaps a tensor's copy with its transfer. */
#define OVERLAPPED_SIZE (32 * MIB)

enum layout {
	DENSE,
	SPACED, /* with a gap after each row */
	PAGED,	/* every other row of a cache, from the last to the first */
	TRANSPOSED,
	LAYOUTS
};

/* ROWS rows of bytes, somewhere in a buffer that has room for twice as many. */
struct matrix {
	struct tensorfs_tensor buffer, tensor;
	enum layout layout;
	size_t columns;
	int64_t strides[2], pages[ROWS];
	struct tensorfs_blocks blocks;
};

static const struct tensorfs_range slice_ranges[] = {
	{ .kind = TENSORFS_ELLIPSIS },
	{ FIRST_COLUMN, FIRST_COLUMN + SLICE_COLUMNS, 1, TENSORFS_SLICE },
};
static const struct tensorfs_index slice_index = { slice_ranges, COUNT_OF(slice_ranges) };

/* A GPU would take a call for each byte of a transposed tensor. */
static enum layout layout_count(bool on_gpu)
{
	return on_gpu ? TRANSPOSED : LAYOUTS;
}

static size_t place_of(const struct matrix *matrix, size_t row, size_t column)
{
	size_t stored_row = matrix->layout == PAGED ? (size_t)matrix->pages[row] : row;

	return stored_row * (size_t)matrix->strides[0] + column * (size_t)matrix->strides[1];
}

static struct matrix *matrix_make(uint32_t space, enum layout layout, size_t columns, unsigned seed)
{
	struct matrix *matrix = scratch(sizeof(*matrix));
	const int64_t width = (int64_t)columns;

	matrix->buffer = matrix->tensor = own_bytes(space, columns * 2 * ROWS);
	matrix->layout = layout;
	matrix->columns = columns;
	matrix->strides[0] = layout == TRANSPOSED ? 1 : layout == SPACED ? 2 * width : width;
	matrix->strides[1] = layout == TRANSPOSED ? ROWS : 1;
	for (int64_t row = 0; row < ROWS; row++)
		matrix->pages[row] = 2 * (ROWS - row) - 1;
	matrix->blocks = (struct tensorfs_blocks){ 0, matrix->pages, ROWS };
	if (layout == PAGED)
		matrix->tensor.blocks = &matrix->blocks;
	else if (layout != DENSE)
		matrix->tensor.strides = matrix->strides;
	assert_ok(tensorfs_describe(TENSORFS_UINT8,
				    SHAPE(layout == PAGED ? 2 * ROWS : ROWS, columns),
				    &matrix->tensor.desc));
	tensor_fill(&matrix->buffer, seed);
	return matrix;
}

/* The source has seed 1. The gaps of the destination must keep theirs. */
static void assert_lands(const struct end *end, bool on_gpu, const struct matrix *source,
			 enum layout layout, bool is_slice, uint64_t budget)
{
	const size_t columns = is_slice ? SLICE_COLUMNS : COLUMNS;
	struct matrix *out = matrix_make(end_space(end, on_gpu), layout, columns, 2);
	const uint8_t *bytes = pattern_make(source->buffer.desc.size, 1);
	uint8_t *expected = pattern_make(out->buffer.desc.size, 2);

	for (size_t row = 0; row < ROWS; row++)
		for (size_t column = 0; column < columns; column++)
			expected[place_of(out, row, column)] = bytes[place_of(
				source, row, column + (is_slice ? FIRST_COLUMN : 0))];
	out->tensor.index = is_slice ? &slice_index : NULL;
	assert_ok(tensorfs_get(end->fs, "1", "w", OPTIONS(.budget = budget), &out->tensor));
	if (memcmp(tensor_bytes(&out->buffer), expected, out->buffer.desc.size) != 0)
		fail_because("layout %d is wrong in layout %d; slice: %d, budget: %zu",
			     source->layout, layout, is_slice, (size_t)budget);
}

/* Reads with a budget come first, since the others leave a copy that would serve them. */
static void assert_all_land(const struct end *end, bool on_gpu, const struct matrix *source)
{
	const enum layout count = layout_count(on_gpu);

	for (enum layout layout = DENSE; layout < count; layout++) {
		if (contract.is_slow && layout != (source->layout + 1) % count)
			continue;
		assert_lands(end, on_gpu, source, layout, true, TENSORFS_BUDGET_MIN);
		assert_lands(end, on_gpu, source, layout, false, TENSORFS_BUDGET_MIN);
	}
	assert_lands(end, on_gpu, source, source->layout % count, true, 0);
	assert_lands(end, on_gpu, source, source->layout % count, false, 0);
}

void share_of_any_layout_lands_in_any_layout(void **state)
{
	const struct end *ends = ends_start(2);

	for_each_route (route) {
		for (enum layout layout = DENSE; layout < layout_count(route->from_gpu); layout++) {
			if (contract.is_slow && layout != (route->to_gpu ? PAGED : SPACED))
				continue;
			const struct matrix *source =
				matrix_make(end_space(ends, route->from_gpu), layout, COLUMNS, 1);
			struct tensorfs_request *share = end_share(ends, &source->tensor);

			for_each_reader (reader, ends)
				assert_all_land(reader, route->to_gpu, source);
			tensorfs_request_free(share);
			ends_clear(ends, 2);
		}
	}
}

void pooled_tensor_lands_in_any_layout(void **state)
{
	const struct end *ends = ends_start(2);

	for_each_route (route) {
		const struct matrix *source =
			matrix_make(end_space(ends, route->from_gpu), DENSE, COLUMNS, 1);

		assert_ok(tensorfs_put(ends->fs, "1", "w", &source->tensor, NULL));
		for_each_reader (reader, ends)
			assert_all_land(reader, route->to_gpu, source);
		ends_clear(ends, 2);
	}
}

/* An item of each size on each route. `seed` is that of the first. */
static struct tensorfs_item *mixed_items(const struct end *end, bool is_source, size_t count,
					 unsigned seed)
{
	struct tensorfs_item *items = items_make(count);

	for (unsigned i = 0; i < count; i++) {
		const struct route *route = &contract.routes[i % contract.route_count];

		items[i].tensor =
			own_bytes(end_space(end, is_source ? route->from_gpu : route->to_gpu),
				  mixed_size(i) + 1);
		items[i].tensor.desc = bytes_desc(mixed_size(i));
		tensor_fill(&items[i].tensor, seed + i);
	}
	return items;
}

void shared_batch_of_mixed_sizes_and_memories_arrives(void **state)
{
	const uint64_t budgets[] = { MIB, 0 };
	const unsigned count = 28;
	const struct end *ends = ends_start(2);
	struct tensorfs_request *share;

	assert_ok(tensorfs_share(ends->fs, "1", mixed_items(ends, true, count, 0), count, NULL,
				 &share));
	for (size_t b = 0; b < COUNT_OF(budgets); b++) {
		for_each_reader (reader, ends) {
			struct tensorfs_item *items = mixed_items(reader, false, count, count);

			assert_ok(tensorfs_run(reader->fs, TENSORFS_OP_GET, "1", items, count,
					       OPTIONS(.budget = budgets[b])));
			for (unsigned i = 0; i < count; i++)
				assert_tensor(&items[i].tensor, mixed_size(i), i);
		}
	}
	assert_ok(tensorfs_withdraw(share, NULL));
	tensorfs_request_free(share);
	ends_clear(ends, 2);
}

/* Takes all but `room` of a pool, so that a read which needs more fails. */
static struct tensorfs_tensor leave_room(const struct end *end, bool on_gpu, size_t room)
{
	const char *name = on_gpu ? "cuda:0" : "host";

	if (on_gpu && !*sys_cell(end->node, "memory", "SPACE", name, "SPACE"))
		name = "cuda:1";
	return alloc_bytes(end->fs, sys_memory(end->node, name, "CAPACITY") - room,
			   end_space(end, on_gpu));
}

static void get_through(const struct end *end, bool on_gpu, size_t size, size_t budget)
{
	struct tensorfs_tensor out = own_bytes(end_space(end, on_gpu), size);
	struct tensorfs_tensor filler = leave_room(end, on_gpu, budget);

	assert_status(try_view(end->fs, "1", "w", OPTIONS(.device = out.device)), -ENOSPC);
	assert_ok(tensorfs_get(end->fs, "1", "w", OPTIONS(.budget = budget), &out));
	assert_tensor(&out, size, 1);
	release(end->fs, &filler);
}

void read_with_a_budget_needs_no_more_pool(void **state)
{
	const size_t size = contract.is_slow ? MIB + 5 : 6 * MIB + 5;
	const struct end *ends = ends_start_small();

	for_each_route (route) {
		struct tensorfs_tensor own = own_bytes(end_space(ends, route->from_gpu), size);

		tensor_fill(&own, 1);
		struct tensorfs_request *share = end_share(ends, &own);

		for_each_reader (reader, ends)
			get_through(reader, route->to_gpu, size, 512 * KIB);
		assert_ok(tensorfs_keep(share, NULL));
		get_through(&ends[1], route->to_gpu, size, 512 * KIB);
		tensorfs_request_free(share);
		ends_clear(ends, 2);
	}
}

/* Two nodes ask at once, with no budget, and each could take 48 MiB of staging by itself. */
void sharer_needs_64_mib_of_pool_for_any_size(void **state)
{
	const struct route *route = &contract.routes[contract.route_count - 1];
	const size_t size = 100 * MIB + 5;
	const struct end *ends = ends_start(3);
	struct tensorfs_tensor filler = leave_room(ends, route->from_gpu, 64 * MIB);
	struct tensorfs_tensor own = own_bytes(end_space(ends, route->from_gpu), size);
	struct pending *reads[2];

	tensor_fill(&own, 1);
	struct tensorfs_request *share = end_share(ends, &own);

	reads[0] = end_ask(&ends[1], route->to_gpu, "w");
	reads[1] = end_start_get(&ends[2], route->to_gpu, size, OPTIONS(.budget = GIB));
	assert_string_equal(assert_arrives(reads[0], size, 1), contract.transport);
	assert_arrives(reads[1], size, 1);
	tensorfs_request_free(share);
	release(ends->fs, &filler);
	ends_clear(ends, 3);
}

/* The first reader's view keeps its slice there for the second. */
static void assert_slice_fans_out(const struct end *ends, const struct route *route)
{
	const char *sent = format(SENT_BY("%s"), contract.transport);
	const uint64_t before = sys_metric(ends->node, sent);
	const size_t size = (size_t)ROWS * SLICE_COLUMNS;
	struct tensorfs_tensor views[2];

	for (size_t i = 0; i < COUNT_OF(views); i++)
		assert_ok(tensorfs_view_part(
			ends[i + 1].fs, "1", "w", &slice_index,
			OPTIONS(.device = end_space(&ends[i + 1], route->to_gpu)), &views[i]));
	for (size_t i = 0; i < COUNT_OF(views); i++) {
		const uint8_t *bytes = tensor_bytes(&views[i]);

		for (size_t row = 0; row < ROWS; row++)
			assert_int_equal(pattern_match(bytes + row * SLICE_COLUMNS, SLICE_COLUMNS,
						       1, row * COLUMNS + FIRST_COLUMN),
					 SLICE_COLUMNS);
		release(ends[i + 1].fs, &views[i]);
	}
	await_metric(ends->node, "tensorfs_transfers", 0);
	await_metric(ends->node, sent, before + size);
}

void share_fans_out_and_outlives_its_withdrawal_where_it_is_whole(void **state)
{
	const size_t size = (size_t)ROWS * COLUMNS;
	const struct end *ends = ends_start(3);

	for_each_route (route) {
		const struct matrix *source =
			matrix_make(end_space(ends, route->from_gpu), DENSE, COLUMNS, 1);
		struct tensorfs_request *share = end_share(ends, &source->tensor);
		struct pending *reads[2];

		assert_slice_fans_out(ends, route);
		for (size_t i = 0; i < COUNT_OF(reads); i++)
			reads[i] = end_ask(&ends[i + 1], route->to_gpu, "w");
		assert_ok(pending_finish(reads[0]));
		assert_string_equal(assert_arrives(reads[1], size, 1), contract.transport);
		assert_ok(tensorfs_withdraw(share, NULL));
		tensor_fill(&source->buffer, 2);
		assert_arrives(end_ask(ends, route->from_gpu, "w"), size, 1);
		assert_tensor(&reads[0]->item.tensor, size, 1);
		release(ends[1].fs, &reads[0]->item.tensor);
		tensorfs_request_free(share);
		ends_clear(ends, 3);
	}
}

/* Only a call that waits overlaps its copy, so the reader needs a thread. */
static void *get_and_wait(void *argument)
{
	struct pending *get = argument;

	get->item.status = tensorfs_get(get->fs, "1", "w", NULL, &get->item.tensor);
	return NULL;
}

static void put_to_waiting_get(const struct end *from, const struct end *to,
			       const struct route *route)
{
	const size_t size = OVERLAPPED_SIZE + 5;
	struct tensorfs_tensor own = own_bytes(end_space(from, route->from_gpu), size);
	struct pending get = { .fs = to->fs,
			       .item.tensor = own_bytes(end_space(to, route->to_gpu), size) };
	/* Only a copy into the host's pool is overlapped, and NCCL cannot send from there. */
	const uint32_t pool = end_space(from, transport_is_for_gpus());
	pthread_t thread;

	tensor_fill(&own, 1);
	assert_int_equal(pthread_create(&thread, NULL, get_and_wait, &get), 0);
	await_waiters(to->node, 1);
	assert_ok(tensorfs_put(from->fs, "1", "w", &own, OPTIONS(.device = pool)));
	pthread_join(thread, NULL);
	assert_int_equal(get.item.status, 0);
	assert_tensor(&get.item.tensor, size, 1);
}

void large_put_feeds_a_waiting_get(void **state)
{
	const struct end *ends = ends_start(2);

	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		for_each_reader (reader, ends) {
			put_to_waiting_get(ends, reader, route);
			ends_clear(ends, 2);
		}
	}
}

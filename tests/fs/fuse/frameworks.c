/* What frameworks are built on, from C: parts, shards, atomic operations and collectives. */
#include <pthread.h>
#include <tensorfs/group.h>

#include "tests/harness/harness.h"

#define ROWS ((size_t)64)
#define COLUMNS ((size_t)1024)
#define RANKS 3
#define TEXT(text) ((struct iovec){ (char *)(text), strlen(text) })

/* Its elements count from 0. */
static struct tensorfs_tensor matrix(size_t rows, size_t columns)
{
	int32_t *numbers = scratch(rows * columns * sizeof(*numbers) + 1);
	struct tensorfs_tensor tensor = { numbers };

	for (size_t i = 0; i < rows * columns; i++)
		numbers[i] = (int32_t)i;
	assert_ok(tensorfs_describe(TENSORFS_INT32, SHAPE(rows, columns), &tensor.desc));
	return tensor;
}

static int32_t element(const struct tensorfs_tensor *tensor, size_t row, size_t column)
{
	return ((const int32_t *)tensor->data)[row * tensor->desc.shape[1] + column];
}

static const char *keys_of(struct tensorfs *fs, const char *step)
{
	const char *text = "";
	char **names;
	size_t count;

	assert_ok(tensorfs_list(fs, step, &names, &count));
	assert_null(names[count]);
	for (size_t i = 0; i < count; i++)
		text = format("%s%s,", text, names[i]);
	free(names);
	return text;
}

static void parts_clones_and_pages_cross_nodes(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *a = client_connect(nodes.a), *b = client_connect(nodes.b);
	const struct tensorfs_range ranges[] = { { -1, INT64_MIN, -2 }, { 8, 520, 1 } };
	struct tensorfs_tensor source = matrix(ROWS, COLUMNS), cache = matrix(8, COLUMNS),
			       got = { 0 };

	assert_ok(tensorfs_put(a, "1", "x", &source, NULL));
	assert_ok(
		tensorfs_view_part(b, "1", "x", &(struct tensorfs_index){ ranges, 2 }, NULL, &got));
	assert_desc(&got.desc, TENSORFS_INT32, SHAPE(ROWS / 2, 512));
	assert_int_equal(element(&got, 1, 2), element(&source, ROWS - 3, 10));
	release(b, &got);

	assert_ok(tensorfs_clone(b, "1", "x", OPTIONS(.flags = TENSORFS_CONSUME), &got));
	assert_memory_equal(got.data, source.data, source.desc.size);
	memset(got.data, 0, got.desc.size);
	release(b, &got);

	source.blocks = &(struct tensorfs_blocks){ 0, (const int64_t[]){ 50, 9 }, 2 };
	cache.blocks = &(struct tensorfs_blocks){ 0, (const int64_t[]){ 7, 2 }, 2 };
	assert_ok(tensorfs_put(a, "1", "kv", &source, NULL));
	assert_ok(tensorfs_get(b, "1", "kv", OPTIONS(.flags = TENSORFS_CONSUME), &cache));
	assert_int_equal(element(&cache, 7, 1), element(&source, 50, 1));
	assert_int_equal(element(&cache, 2, 1), element(&source, 9, 1));
	assert_int_equal(element(&cache, 3, 1), element(&source, 3, 1));
	assert_string_equal(keys_of(a, "1"), "");
}

static void columns_are_read_from_shards_of_rows(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *ends[] = { client_connect(nodes.a), client_connect(nodes.b) };
	const uint64_t shape[] = { 2 * ROWS, COLUMNS }, start[] = { 0, 100 };
	struct tensorfs_tensor rows = matrix(ROWS, COLUMNS), columns = matrix(2 * ROWS, 300);

	for (uint32_t rank = 0; rank < 2; rank++) {
		const struct tensorfs_shard shard = { rank, 2, shape,
						      (const uint64_t[]){ rank * ROWS, 0 } };

		assert_status(tensorfs_get_shard(ends[1], "1", "w", start,
						 OPTIONS(.flags = TENSORFS_NO_WAIT), &columns),
			      -ENOENT);
		assert_status(tensorfs_put_shard(ends[rank], "1", "w",
						 &(struct tensorfs_shard){ rank, 2 }, &rows, NULL),
			      -EINVAL);
		assert_ok(tensorfs_put_shard(ends[rank], "1", "w", &shard, &rows, NULL));
	}
	assert_status(tensorfs_get_shard(ends[1], "1", "w", NULL, NULL, &columns), -EINVAL);
	assert_ok(tensorfs_get_shard(ends[1], "1", "w", start, NULL, &columns));
	for (size_t row = 0; row < 2 * ROWS; row++)
		assert_int_equal(element(&columns, row, 299), element(&rows, row % ROWS, 399));
}

static void updates_and_reservations_hold_across_nodes(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *a = client_connect(nodes.a), *b = client_connect(nodes.b);
	struct tensorfs_tensor token = { 0 }, second = { 0 };
	struct iovec found;
	int64_t sum;

	assert_ok(tensorfs_add(a, "1", "n", INT64_MIN, NULL, NULL));
	assert_status(tensorfs_add(b, "1", "n", -1, NULL, &sum), -ERANGE);
	assert_ok(tensorfs_add(b, "1", "n", INT64_MAX, NULL, &sum));
	assert_int_equal(sum, -1);
	assert_status(tensorfs_compare_set(a, "1", "k", TEXT("x"), TEXT("y"), NULL, NULL), -ENOENT);
	assert_ok(tensorfs_compare_set(a, "1", "k", (struct iovec){ 0 }, TEXT("one"), NULL, NULL));
	assert_ok(tensorfs_append(b, "1", "k", TEXT("two"), NULL));
	assert_status(tensorfs_compare_set(a, "1", "k", TEXT("one"), TEXT(""), NULL, &found),
		      -EEXIST);
	assert_int_equal(found.iov_len, 6);
	assert_memory_equal(found.iov_base, "onetwo", 6);
	free(found.iov_base);
	assert_status(tensorfs_append(b, "1", "k", (struct iovec){ NULL, 1 }, NULL), -EINVAL);
	assert_string_equal(keys_of(b, "1"), "k,n,");
	assert_string_equal(keys_of(b, NULL), "1,");

	assert_ok(tensorfs_reserve(a, "1", "seat", NULL, &token));
	assert_status(tensorfs_reserve(b, "1", "seat", NULL, &second), -EEXIST);
	client_disconnect(a);
	assert_eventually(!tensorfs_reserve(b, "1", "seat", NULL, &second));
}

struct rank {
	pthread_t thread;
	struct tensorfs_group *group;
	struct tensorfs_tensor small, large, all;
	int err;
};

static void *collect(void *argument)
{
	struct rank *rank = argument;

	rank->err = tensorfs_barrier(rank->group, NULL);
	if (!rank->err)
		rank->err = tensorfs_broadcast(rank->group, 1, &rank->small, NULL);
	if (!rank->err)
		rank->err = tensorfs_all_reduce(rank->group, TENSORFS_SUM, &rank->small, NULL);
	if (!rank->err)
		rank->err = tensorfs_all_reduce(rank->group, TENSORFS_SUM, &rank->large, NULL);
	if (!rank->err)
		rank->err = tensorfs_all_gather(rank->group, &rank->large, &rank->all, NULL);
	return NULL;
}

static void ranks_collect_and_then_miss_one_that_leaves(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *ends[] = { client_connect(nodes.a), client_connect(nodes.b) };
	struct rank ranks[RANKS];

	for (uint32_t i = 0; i < RANKS; i++) {
		ranks[i] = (struct rank){ .small = matrix(1, 2),
					  .large = matrix(ROWS, COLUMNS),
					  .all = matrix(RANKS * ROWS, COLUMNS) };
		*(int32_t *)ranks[i].small.data = 10 * (int32_t)i;
		assert_ok(tensorfs_group_open(ends[i % 2], "g", i, RANKS, &ranks[i].group));
		assert_int_equal(pthread_create(&ranks[i].thread, NULL, collect, &ranks[i]), 0);
	}
	for (size_t i = 0; i < RANKS; i++) {
		pthread_join(ranks[i].thread, NULL);
		assert_int_equal(ranks[i].err, 0);
		assert_int_equal(element(&ranks[i].small, 0, 0), RANKS * 10);
		for (size_t row = 0; row < RANKS * ROWS; row++)
			assert_int_equal(element(&ranks[i].all, row, 5),
					 RANKS * (row % ROWS * COLUMNS + 5));
	}
	tensorfs_group_close(ranks[2].group);
	for (size_t i = 0; i < 2; i++) {
		assert_status(
			tensorfs_all_reduce(ranks[i].group, TENSORFS_MAX, &ranks[i].large, NULL),
			-ECONNRESET);
		assert_contains(tensorfs_error(), "2 died, left or failed");
		tensorfs_group_close(ranks[i].group);
	}
	assert_becomes(keys_of(ends[0], "g"), "");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(parts_clones_and_pages_cross_nodes),
		cmocka_unit_test(columns_are_read_from_shards_of_rows),
		cmocka_unit_test(updates_and_reservations_hold_across_nodes),
		cmocka_unit_test(ranks_collect_and_then_miss_one_that_leaves),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

/* Tensors on either side of 2^31 and 2^32 bytes. */
#include "tests/harness/harness.h"

#define LARGE_POOL "--host-memory 5G --idle-timeout 3600"

static void require_memory(size_t size)
{
	const char *line = strstr(read_text("/proc/meminfo"), "MemAvailable:");

	if (!line || strtoull(line + strlen("MemAvailable:"), NULL, 10) < size / KIB)
		skip_because("this needs %zu GiB of free memory", size / GIB);
}

static void sizes_around_the_limits_of_32_bits_cross_nodes(void **state)
{
	static const size_t sizes[] = { 2 * GIB - 1, 2 * GIB + 1, 4 * GIB - 1, 4 * GIB + 1 };

	require_memory(10 * GIB);
	struct cluster nodes = cluster_pair(LARGE_POOL);
	struct tensorfs *producer = client_connect(nodes.a);
	struct tensorfs *consumer = client_connect(nodes.b);

	for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
		assert_ok(put_pattern(producer, "1", "w", sizes[i], i));
		assert_int_equal(size_of(at(nodes.b, "1/w")), sizes[i]);
		assert_string_equal(attribute(at(nodes.b, "1/w"), "shape"),
				    format("%zu", sizes[i]));
		assert_key_pattern(consumer, "1", "w", sizes[i], i);
		assert_ok(tensorfs_unlink(consumer, "1", "w"));
		assert_settles(nodes.a, 0);
		assert_settles(nodes.b, 0);
	}
}

static void file_grows_past_the_limits_of_32_bits(void **state)
{
	const size_t size = 4 * GIB + 4099;

	require_memory(6 * GIB);
	struct node *a = node_alone(LARGE_POOL);
	struct tensorfs *fs = client_connect(a);

	write_pattern(at(a, "1/w"), size, 1);
	assert_file_pattern(at(a, "1/w"), size, 1);
	struct tensorfs_tensor whole = view_on(fs, "1", "w", TENSORFS_HOST);

	assert_int_equal(whole.desc.size, size);
	assert_int_equal(pattern_match((char *)whole.data + size - MIB, MIB, 1, size - MIB), MIB);

	/* This one lies above 2^32 in the pool. */
	assert_ok(put_pattern(fs, "1", "beyond", 64 * MIB, 2));
	assert_file_pattern(at(a, "1/beyond"), 64 * MIB, 2);
	release(fs, &whole);
	assert_ok(tensorfs_remove(fs, "1"));
	assert_settles(a, 0);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(sizes_around_the_limits_of_32_bits_cross_nodes),
		cmocka_unit_test(file_grows_past_the_limits_of_32_bits),
	};

	return cases_run(cases, COUNT_OF(cases), CASES_SLOW);
}

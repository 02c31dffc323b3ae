/* How often two daemons together call malloc() for a small put and a small get. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/harness/harness.h"

#define KEYS 2000
#define SIZE (4 * KIB)

struct counted {
	struct tensorfs *writer, *reader;
	_Atomic uint64_t *allocations;
};

static struct counted start_counted_pair(void)
{
#ifdef __SANITIZE_ADDRESS__
	skip_because("the sanitizer has a malloc() of its own");
#endif
	const char *counter = getenv("TENSORFS_TEST_COUNTER"), *path = outside("count");
	int fd = must(open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600));

	if (!counter)
		skip_because("TENSORFS_TEST_COUNTER does not name the library that counts");
	must(ftruncate(fd, sizeof(uint64_t)));
	setenv("TENSORFS_TEST_COUNT", path, 1);
	setenv("LD_PRELOAD", counter, 1);

	struct cluster nodes = cluster_pair("");

	unsetenv("LD_PRELOAD");

	void *count = mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	struct counted pair = { client_connect(nodes.a), client_connect(nodes.b), count };

	assert_ptr_not_equal(count, MAP_FAILED);
	assert_true(*pair.allocations > 0);
	return pair;
}

static struct tensorfs_item *items_with_memory(void)
{
	struct tensorfs_item *items = items_make(KEYS);

	for (unsigned i = 0; i < KEYS; i++)
		items[i].tensor = host_bytes(pattern_make(SIZE, 1), SIZE);
	return items;
}

/* In tenths of an allocation for each key. */
static uint64_t cost_of(const struct counted *pair, enum tensorfs_op op, size_t batch_size)
{
	struct tensorfs *fs = op == TENSORFS_OP_PUT ? pair->writer : pair->reader;
	struct tensorfs_item *items = items_with_memory();

	*pair->allocations = 0;
	for (size_t i = 0; i < KEYS; i += batch_size)
		assert_ok(tensorfs_run(fs, op, "1", items + i, batch_size, NULL));
	return 10 * *pair->allocations / KEYS;
}

static void single_calls_allocate_little(void **state)
{
	struct counted pair = start_counted_pair();

	assert_in_range(cost_of(&pair, TENSORFS_OP_PUT, 1), 0, 20);
	assert_in_range(cost_of(&pair, TENSORFS_OP_GET, 1), 0, 85);
}

static void batches_allocate_less(void **state)
{
	struct counted pair = start_counted_pair();

	assert_in_range(cost_of(&pair, TENSORFS_OP_PUT, KEYS), 0, 5);
	assert_in_range(cost_of(&pair, TENSORFS_OP_GET, KEYS), 0, 5);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(single_calls_allocate_little),
		cmocka_unit_test(batches_allocate_less),
	};

	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}

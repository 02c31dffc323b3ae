/* What is RDMA's own, beyond the contract: its ways to GPU memory, its NICs, and its fallbacks. */
#include <inttypes.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

#define REGISTRATIONS "tensorfs_registrations_total"
#define STAGED "tensorfs_staged_bytes_total"
#define SMALL (300 * KIB + 7)
#define LARGE (6 * MIB + 5)
#define POOL "8M"

struct end {
	struct node *node;
	struct tensorfs *fs;
};

/* What the interposer logged of one kind, for one device or all. */
struct logged {
	uint64_t lines, bytes, reads;
};

/* The first two devices; the second is the first again where there is only one. */
static const char *devices[2];

static const char *both_devices(void)
{
	if (same_text(devices[0], devices[1]))
		skip_because("this needs two RDMA devices");
	return format("%s,%s", devices[0], devices[1]);
}

static const char *flags_for(const char *transport, const char *nics, const char *more)
{
	return format("--transport %s --rdma-devices %s --peer-timeout 20 --host-memory " POOL
		      " %s",
		      transport, nics, more);
}

static const char *on_gpu(const char *nics)
{
	return flags_for("rdma", nics, "--gpus 0 --gpu-memory " POOL);
}

/* `quirks` are settings of the interposer, for this node alone. */
static struct end start(const struct end *lead, const char *quirks, const char *flags)
{
	struct end end;

	setenv("VERBS_DOUBLE", quirks, 1);
	setenv("VERBS_DOUBLE_LOG", outside("verbs"), 1);
	end.node = lead ? node_join(lead->node, flags) : node_lead(flags);
	end.fs = client_connect(end.node);
	return end;
}

static struct logged logged(const char *kind, const char *device)
{
	const char *prefix = device ? format("%s %s ", kind, device) : format("%s ", kind);
	char *rest = try_read_text(outside("verbs"));
	struct logged sum = { 0 };

	for (char *line; (line = strsep(&rest, "\n"));) {
		if (strncmp(line, prefix, strlen(prefix)) != 0)
			continue;
		strsep(&line, " ");
		strsep(&line, " ");
		sum.lines++;
		sum.bytes += strtoull(line, &line, 10);
		sum.reads += strtoull(line, NULL, 10);
	}
	return sum;
}

static void put(const struct end *end, uint32_t space, size_t size, unsigned seed)
{
	if (space == TENSORFS_HOST)
		assert_ok(put_pattern(end->fs, "1", "w", size, seed));
	else
		gpu_put_pattern(end->fs, "w", space, size, seed);
}

static void clear(const struct end *from, const struct end *to)
{
	assert_ok(tensorfs_remove(from->fs, "1"));
	assert_settles(from->node, 0);
	assert_settles(to->node, 0);
}

/* Moves a new pattern within one kind of memory, checks it, and returns what carried it. */
static const char *move(const struct end *from, const struct end *to, uint32_t space, size_t size)
{
	static unsigned seed;

	put(from, space, size, ++seed);
	struct tensorfs_tensor tensor = view_on(to->fs, "1", "w", space);
	const char *carrier = tensorfs_transport_name(tensor.transport);

	if (space == TENSORFS_HOST)
		assert_pattern(tensor.data, size, seed);
	else
		assert_gpu_pattern(&tensor, size, seed);
	release(to->fs, &tensor);
	clear(from, to);
	return carrier;
}

/* Gives the sentence. */
static const char *assert_cannot_move(const struct end *from, const struct end *to, uint32_t space)
{
	put(from, space, SMALL, 0);
	assert_status(try_view(to->fs, "1", "w", OPTIONS(.device = space)), -EIO);
	const char *sentence = format("%s", tensorfs_error());

	clear(from, to);
	return sentence;
}

static uint64_t sum_of(const struct end *a, const struct end *b, const char *metric)
{
	return sys_metric(a->node, metric) + sys_metric(b->node, metric);
}

static void gpu_memory_is_read_in_place_by_dmabuf_and_peermem(void **state)
{
	gpu_require_double("standing in for GPUDirect");
	struct end a = start(NULL, "", on_gpu(devices[0]));
	struct end b = start(&a, "no-dmabuf peermem", on_gpu(devices[1]));

	assert_string_equal(move(&a, &b, GPU0, SMALL), "rdma");
	assert_int_equal(logged("dmabuf", NULL).lines, 1);
	assert_int_equal(logged("peermem", NULL).lines, 1);
	const uint64_t cold = sum_of(&a, &b, REGISTRATIONS);

	assert_string_equal(move(&b, &a, GPU0, 2 * MIB + 1), "rdma");
	assert_string_equal(move(&a, &b, GPU0, SMALL), "rdma");
	assert_true(cold >= 2);
	assert_int_equal(sum_of(&a, &b, REGISTRATIONS), cold);
	assert_int_equal(sum_of(&a, &b, STAGED), 0);

	gpu_break("cuFlushGPUDirectRDMAWrites", DRIVER_UNKNOWN_ERROR, b.node->daemon->pid);
	assert_contains(assert_cannot_move(&a, &b, GPU0), "cuFlushGPUDirectRDMAWrites");
}

/* Small regions make small buffers, so that a short tensor takes many chunks. */
static void gpu_out_of_reach_is_staged_at_either_end(void **state)
{
	const size_t size = 2 * MIB + 256;

	gpu_require_double("standing in for GPUDirect");
	struct end a = start(NULL, "no-dmabuf max-region=262144", on_gpu(devices[0]));
	struct end b = start(&a, "", on_gpu(devices[0]));

	assert_string_equal(move(&a, &b, GPU0, size - 3), "rdma");
	assert_string_equal(move(&b, &a, GPU0, size - 3), "rdma");
	assert_int_equal(sys_metric(a.node, STAGED), 2 * size);
	assert_int_equal(sys_metric(b.node, STAGED), 0);
	assert_true(sys_has_event(a.node, "modprobe nvidia-peermem"));

	setenv("CUDA_DOUBLE_ATTRIBUTES", "117=0", 1);
	struct end c = start(&a, "", on_gpu(devices[0]));

	assert_string_equal(move(&a, &c, GPU0, size), "rdma");
	assert_int_equal(sys_metric(c.node, STAGED), size);
	assert_true(sys_has_event(c.node, "cannot flush"));

	gpu_break("cuMemcpyDtoHAsync_v2", DRIVER_UNKNOWN_ERROR, a.node->daemon->pid);
	assert_contains(assert_cannot_move(&a, &c, GPU0), "cuMemcpyDtoHAsync_v2");
	gpu_heal("cuMemcpyDtoHAsync_v2");
	gpu_break("cuMemcpyHtoDAsync_v2", DRIVER_UNKNOWN_ERROR, c.node->daemon->pid);
	assert_contains(assert_cannot_move(&a, &c, GPU0), "cuMemcpyHtoDAsync_v2");
}

static void neighbours_are_merged(const struct end *a, const struct end *b)
{
	enum {
		COUNT = 40,
		SIZE = 9001
	};
	struct tensorfs_item *items = items_make(COUNT);
	struct tensorfs_request *request;

	for (unsigned i = 0; i < COUNT; i++)
		assert_ok(put_pattern(a->fs, "1", items[i].key, SIZE, i));
	const uint64_t before = logged("post", NULL).reads;

	assert_ok(tensorfs_start(b->fs, TENSORFS_OP_VIEW, "1", items, COUNT, NULL, &request));
	assert_ok(tensorfs_wait(request));
	tensorfs_request_free(request);
	for (unsigned i = 0; i < COUNT; i++) {
		assert_pattern(items[i].tensor.data, SIZE, i);
		release(b->fs, &items[i].tensor);
	}
	assert_in_range(logged("post", NULL).reads - before, 1, COUNT / 2);
}

static void reads_are_cut_to_the_limits_chained_and_merged(void **state)
{
	const char *flags = flags_for("rdma", devices[0], "");
	struct end a = start(NULL, "max-region=300000 max-message=100000 odd-gids", flags);
	struct end b = start(&a, "max-region=1048576 max-message=200000 odd-gids", flags);

	assert_string_equal(move(&a, &b, TENSORFS_HOST, 2 * MIB), "rdma");
	struct logged posts = logged("post", NULL);

	assert_int_equal(posts.reads, 8 * 3); /* a's regions are 256 KiB */
	assert_int_equal(posts.lines, 1);
	assert_string_equal(move(&b, &a, TENSORFS_HOST, 2 * MIB + 1), "rdma");
	neighbours_are_merged(&a, &b);
}

static void tensor_is_striped_and_survives_a_failing_nic(void **state)
{
	const char *flags = flags_for("rdma", both_devices(), "");
	const char *quirks = format("max-message=65536 failing=%s fail-after=10", devices[1]);
	struct end a = start(NULL, "max-message=32768", flags);
	struct end b = start(&a, quirks, flags);

	/* The first READs may all go to the path that is connected first. */
	assert_string_equal(move(&b, &a, TENSORFS_HOST, 2 * MIB), "rdma");
	must(truncate(outside("verbs"), 0));
	assert_string_equal(move(&b, &a, TENSORFS_HOST, LARGE), "rdma");
	assert_true(logged("post", devices[0]).bytes > MIB);
	assert_true(logged("post", devices[1]).bytes > MIB);

	assert_string_equal(move(&a, &b, TENSORFS_HOST, LARGE), "rdma");
	for (int i = 0; i < 3 && !sys_has_event(b.node, "avoiding a path"); i++)
		assert_string_equal(move(&a, &b, TENSORFS_HOST, LARGE), "rdma");
	assert_true(sys_has_event(b.node, format("avoiding a path from %s", devices[1])));
}

static void large_transfer_takes_several_queue_pairs_with_the_given_timeout(void **state)
{
	const char *flags = flags_for("rdma", devices[0], "--rdma-retry-timeout 1");
	const uint64_t exponent = 18; /* 4.096 us * 2^18 is 1.07 s */

	if (strstr(read_text(format("/sys/class/infiniband/%s/ports/1/link_layer", devices[0])),
		   "InfiniBand"))
		skip_because("InfiniBand has one queue pair for two ports");
	struct end a = start(NULL, "", flags), b = start(&a, "", flags);

	assert_string_equal(move(&a, &b, TENSORFS_HOST, SMALL), "rdma");
	assert_int_equal(logged("connect", NULL).lines, 2);
	assert_int_equal(logged("connect", NULL).bytes, 2 * exponent);

	assert_string_equal(move(&a, &b, TENSORFS_HOST, LARGE), "rdma");
	assert_true(logged("connect", NULL).lines > 2);
}

static void assert_partition(const char *option, uint64_t key)
{
	const char *flags = flags_for("rdma", devices[0], option);

	unlink(outside("verbs"));
	struct end a = start(NULL, "partitioned", flags), b = start(&a, "partitioned", flags);

	assert_string_equal(move(&a, &b, TENSORFS_HOST, SMALL), "rdma");
	assert_true(logged("pkey", NULL).lines >= 2);
	assert_int_equal(logged("pkey", NULL).bytes, logged("pkey", NULL).lines * key);
	node_stop(b.node);
	node_stop(a.node);
}

static void partition_is_the_first_with_full_membership_unless_one_is_given(void **state)
{
	assert_partition("", 0x8001);
	assert_partition("--rdma-pkey 2", 0x8002);
}

static void broken_rdma_falls_back_to_tcp_unless_forced(void **state)
{
	const char *automatic = flags_for("auto", devices[0], "");
	struct end a = start(NULL, "failing", automatic);
	struct end b = start(&a, "no-registration", automatic);
	struct end c = start(&a, "failing", flags_for("rdma", devices[0], ""));

	assert_string_equal(move(&a, &b, TENSORFS_HOST, SMALL), "tcp");
	assert_string_equal(move(&b, &a, TENSORFS_HOST, SMALL), "tcp");
	assert_true(sys_has_event(b.node, "cannot register host memory"));
	assert_contains(assert_cannot_move(&a, &c, TENSORFS_HOST), "a READ on");
	assert_contains(assert_cannot_move(&b, &c, TENSORFS_HOST), "cannot register host memory");
	node_stop(b.node);
	struct end d = start(&a, "", automatic);

	assert_string_equal(move(&d, &a, TENSORFS_HOST, SMALL), "tcp");
	assert_true(sys_has_event(a.node, "a READ on"));
}

static void unanswered_reads_can_be_cancelled_and_time_out(void **state)
{
	const char *flags = flags_for("rdma", devices[0], "");
	struct end a = start(NULL, "", flags);
	struct end b = start(&a, "unanswered", flags);

	put(&a, TENSORFS_HOST, SMALL, 0);
	struct pending *pending = pending_start(b.fs, TENSORFS_OP_VIEW, "1", "w", NULL);

	assert_eventually(logged("post", NULL).reads);
	tensorfs_cancel(pending->request);
	assert_status(pending_finish(pending), -ECANCELED);
	clear(&a, &b);
	assert_contains(assert_cannot_move(&a, &b, TENSORFS_HOST), "ib_read_bw");
}

static void segment_that_went_back_is_registered_again(void **state)
{
	const char *flags = format("%s --idle-timeout 0.05", on_gpu(devices[0]));

	gpu_require_double("standing in for GPUDirect");
	struct end a = start(NULL, "", flags);
	struct end b = start(&a, "no-dmabuf", flags);

	for (uint64_t round = 1; round <= 2; round++) {
		assert_string_equal(move(&a, &b, GPU0, SMALL), "rdma");
		assert_int_equal(logged("dmabuf", NULL).lines, round);
		assert_eventually(!sys_memory(a.node, "cuda:0", "MAPPED"));
	}
}

static void low_memlock_limit_falls_back_and_names_the_mend(void **state)
{
	const char *flags = flags_for("auto", devices[0], "");
	struct end a = start(NULL, "", flags);

	/* Root is exempt from the limit until it gives up this capability. */
	must(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ MIB, MIB }));
	if (!geteuid())
		must(prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK));
	struct end b = start(&a, "", flags);

	assert_string_equal(move(&a, &b, TENSORFS_HOST, SMALL), "tcp");
	assert_true(sys_has_event(b.node, "ulimit -l unlimited"));
}

static void unusable_nics_are_explained(void **state)
{
	const char *const cases[][3] = {
		{ "no-rc", devices[0], "no reliable connections" },
		{ "down", devices[0], "is down" },
		{ "no-gids", devices[0], "an IP address" },
		{ "", format("%s --rdma-gid 250", devices[0]), "has no GID 250" },
		{ "", format("%s --rdma-pkey 0xfabc", devices[0]), "is not in partition 0x7abc" },
		{ "", format("%s:9", devices[0]), "has no port 9" },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		setenv("VERBS_DOUBLE", cases[i][0], 1);
		assert_contains(
			node_refusal(node_create(NULL, flags_for("rdma", cases[i][1], "")), 1),
			cases[i][2]);
	}
	struct end a = start(NULL, "no-rc", "");

	assert_true(sys_has_event(a.node, "not using rdma"));
	assert_true(sys_has_event(a.node, "no reliable connections"));
}

static void port_that_goes_down_is_left_and_taken_up_again(void **state)
{
	const char *link = getenv("TENSORFS_TEST_RDMA_LINK");

	if (!link)
		skip_because("only the virtual machine has a link that may be taken down");
	struct end a = start(NULL, "", flags_for("auto", devices[0], ""));
	struct end b = start(&a, "", flags_for("auto", devices[1], ""));

	assert_string_equal(move(&a, &b, TENSORFS_HOST, SMALL), "rdma");
	shell("ip link set %s down", link);
	assert_eventually(sys_has_event(b.node, "no longer using"));
	const char *carrier = move(&a, &b, TENSORFS_HOST, SMALL);

	shell("ip link set %s up", link);
	assert_string_equal(carrier, "tcp");
	assert_becomes(move(&a, &b, TENSORFS_HOST, SMALL), "rdma");
}

static void port_that_comes_up_after_the_start_is_taken_up(void **state)
{
	const char *link = getenv("TENSORFS_TEST_RDMA_LINK");
	const char *flags = "--transport auto --peer-timeout 20 --host-memory " POOL;

	if (!link)
		skip_because("only the virtual machine has a link that may be taken down");
	shell("ip link set %s down", link);
	struct end a = start(NULL, "", flags), b = start(&a, "", flags);
	const char *carrier = move(&a, &b, TENSORFS_HOST, SMALL);

	shell("ip link set %s up", link);
	assert_string_equal(carrier, "tcp");
	assert_becomes(move(&a, &b, TENSORFS_HOST, SMALL), "rdma");
	assert_true(sys_has_event(b.node, "now using"));
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest cases[] = {
		cmocka_unit_test(gpu_memory_is_read_in_place_by_dmabuf_and_peermem),
		cmocka_unit_test(gpu_out_of_reach_is_staged_at_either_end),
		cmocka_unit_test(reads_are_cut_to_the_limits_chained_and_merged),
		cmocka_unit_test(tensor_is_striped_and_survives_a_failing_nic),
		cmocka_unit_test(large_transfer_takes_several_queue_pairs_with_the_given_timeout),
		cmocka_unit_test(partition_is_the_first_with_full_membership_unless_one_is_given),
		cmocka_unit_test(broken_rdma_falls_back_to_tcp_unless_forced),
		cmocka_unit_test(unanswered_reads_can_be_cancelled_and_time_out),
		cmocka_unit_test(segment_that_went_back_is_registered_again),
		cmocka_unit_test(low_memlock_limit_falls_back_and_names_the_mend),
		cmocka_unit_test(unusable_nics_are_explained),
		cmocka_unit_test(port_that_goes_down_is_left_and_taken_up_again),
		cmocka_unit_test(port_that_comes_up_after_the_start_is_taken_up),
	};
	static char names[256];
	const char *list = getenv("TENSORFS_TEST_RDMA");
	char *rest = names;

	if (!list || !*list) {
		puts("1..0 # SKIP TENSORFS_TEST_RDMA names no RDMA device; tools/check rdma has some");
		return EXIT_SUCCESS;
	}
	snprintf(names, sizeof(names), "%s", list);
	devices[0] = strsep(&rest, ",");
	devices[1] = rest ? strsep(&rest, ",") : devices[0];
	return cases_run(cases, COUNT_OF(cases), 0);
}

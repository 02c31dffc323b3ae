/* `tensorfs bench` runs, covers every path, and passes off no stand-in's speed as a result. */
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

#define ON_THE_DOUBLE "no result: it ran on the test double of CUDA"
#define ON_SOFTWARE_RDMA "no result: it ran on a software RDMA device"
#define NO_GPU (TFS_HAVE_CUDA ? "is unavailable: CUDA does not" : "is unavailable: this build")

static const char *bench(const char *arguments)
{
	setenv("TMPDIR", case_folder(), 1);
	struct child *command = child_tensorfs("bench --quick --runs 1 --size 1M %s", arguments);

	assert_exit(command, 0);
	assert_null(strstr(listing(case_folder()), "tensorfs-bench"));
	return format("\n%s", child_output(command));
}

/* The line that starts with this word, with one space between its words. */
static const char *line_of(const char *output, const char *name)
{
	const char *start = strstr(output, format("\n%s ", name)), *joined = name;

	if (!start)
		fail_because("no line starts with %s in %s", name, output);
	char *rest = format("%.*s", (int)strcspn(start + 1, "\n"), start + 1) + strlen(name);

	for (const char *word; (word = strsep(&rest, " "));)
		if (*word)
			joined = format("%s %s", joined, word);
	return joined;
}

static void assert_withheld(const char *output, const char *name, const char *via, const char *why)
{
	assert_string_equal(line_of(output, name),
			    format("%s 1 MiB GB/s - - - - %s %s", name, via, why));
}

static void encrypted_transfer_is_set_beside_openssl(void **state)
{
	assert_contains(line_of(bench("--only transfer --encrypt --verify"), "transfer"),
			" x openssl");
}

static void every_case_gives_its_figures(void **state)
{
	static const char *const names[] = { "transfer",       "tcp-host",	 "latency",
					     "hand-off",       "batch-100",	 "view",
					     "dd-read-remote", "idle-cpu",	 "waiters-100",
					     "worst-get-join", "worst-get-leave" };
	const char *output = bench("--transport tcp");

	for (size_t i = 0; i < COUNT_OF(names); i++)
		assert_null(strstr(line_of(output, names[i]), "no result"));
	assert_contains(line_of(output, "tcp-host"), " x sendfile");
	assert_null(strstr(output, "nccl"));
}

static void path_that_the_host_lacks_is_named_with_the_reason(void **state)
{
	setenv("CUDA_VISIBLE_DEVICES", "", 1);
	const char *output = bench("--only paths --rdma-device absent0");

	assert_contains(line_of(output, "tcp-host"), " tcp ");
	assert_contains(line_of(output, "tcp-gpu"), NO_GPU);
	assert_contains(line_of(output, "nccl-gpu"), "is unavailable: ");
	assert_contains(line_of(output, "rdma-host"), "is unavailable: ");
	assert_contains(line_of(output, "rdma-gpu"), "is unavailable: ");
}

static void pytorch_cases_are_skipped_without_a_gpu(void **state)
{
	setenv("CUDA_VISIBLE_DEVICES", "", 1);
	assert_contains(line_of(bench("--only strided"), "strided"), NO_GPU);
	assert_contains(line_of(bench("--only matmul"), "matmul"), NO_GPU);
}

static void host_without_fuse_loses_only_the_file_rows(void **state)
{
	if (unshare(CLONE_NEWNS) != 0)
		skip_because("no mount namespace can be made: %s", strerror(errno));
	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	must(mount("/dev/null", "/dev/fuse", NULL, MS_BIND, NULL));
	const char *output = bench("--transport tcp");

	assert_contains(line_of(output, "transfer"), " tcp ");
	assert_contains(line_of(output, "waiters-100"), " threads ");
	assert_contains(line_of(output, "files"), "is unavailable: no node can be mounted (");
	assert_null(strstr(output, "dd-"));
}

static void rdma_is_set_beside_a_raw_read(void **state)
{
	const char *devices = getenv("TENSORFS_TEST_RDMA");

	if (!devices || !*devices)
		skip_because("TENSORFS_TEST_RDMA names no RDMA device; tools/check rdma has some");
	const char *device = format("%.*s", (int)strcspn(devices, ",:"), devices);
	const char *output =
		bench(format("--only paths --transport rdma --rdma-device %s", device));

	if (exists(format("/sys/class/infiniband/%s/parent", device))) {
		assert_withheld(output, "raw-rdma-host", "rdma", ON_SOFTWARE_RDMA);
		assert_withheld(output, "rdma-host", "rdma", ON_SOFTWARE_RDMA);
	} else {
		assert_contains(line_of(output, "rdma-host"), " x raw-rdma-host");
	}
}

#if TFS_HAVE_CUDA

static void double_gives_no_speed_in_the_table_or_in_json(void **state)
{
	gpu_require_double("be told from a GPU");
	const char *output = bench("--only paths --transport tcp");

	assert_withheld(output, "device-copy", "-", ON_THE_DOUBLE);
	assert_withheld(output, "tcp-gpu", "tcp", ON_THE_DOUBLE);
	output = bench("--only view --device cuda:0 --json");
	assert_contains(output, "\"withheld\": \"the test double of CUDA\"");
	assert_null(strstr(output, "median"));
	assert_null(strstr(output, "samples"));
}

static void nccl_is_set_beside_raw_sends_on_two_gpus_and_on_one(void **state)
{
	gpu_require_double("hide a GPU without disturbing its users");
	if (!TFS_TEST_HAVE_NCCL)
		skip_because("this build left NCCL out");
	for (int gpus = 2; gpus > 0; gpus--) {
		setenv("CUDA_DOUBLE_DEVICES", format("%d", gpus), 1);
		const char *output = bench("--only paths --transport nccl");

		assert_withheld(output, "raw-nccl", "nccl", ON_THE_DOUBLE);
		assert_withheld(output, "nccl-gpu", "nccl", ON_THE_DOUBLE);
		assert_int_equal(strstr(output, "both ends on the only GPU") != NULL, gpus == 1);
	}
}

static void p2p_has_a_row_of_its_own(void **state)
{
	gpu_require_double("be sure that the GPUs are peers");
	assert_withheld(bench("--only paths --transport p2p"), "p2p-gpu", "p2p", ON_THE_DOUBLE);
}

/* The script is given -c, the code, the answer's path, and then what to measure. */
static void replace_python(const char *script)
{
	const char *path = format("%s/python", case_folder());

	gpu_require_double("give a script's figures no credit");
	write_text(path, format("#!/bin/sh\n%s\n", script));
	must(chmod(path, 0755));
	setenv("PYTHON", path, 1);
}

static void assert_python_fails(const char *script, const char *options, const char *message)
{
	replace_python(script);
	setenv("TMPDIR", case_folder(), 1);
	struct child *command = child_tensorfs("bench --quick --only strided %s", options);

	assert_exit(command, 1);
	assert_contains(child_output(command), message);
	assert_null(strstr(listing(case_folder()), "tensorfs-bench"));
}

static void python_gets_both_gpus_and_its_rows_are_printed(void **state)
{
	replace_python("echo \"given $4 $6 $8 $9 ${10} ${11}\"\n"
		       "echo '{\"rows\": [{\"name\": \"moved\", \"unit\": \"GB/s\","
		       " \"bytes\": 1048576, \"transport\": \"new\", \"baseline\": \"\","
		       " \"min_ratio\": 0, \"limit\": 0, \"samples\": [1, 2]}]}' > \"$3\"");
	setenv("CUDA_DOUBLE_DEVICES", "2", 1);
	const char *output = bench("--only matmul --device cuda:1");

	assert_contains(output, "given matmul cuda:1 cuda:0 1048576 1 quick\n");
	assert_withheld(output, "moved", "new", ON_THE_DOUBLE);
	assert_null(strstr(output, "only GPU"));
	setenv("CUDA_DOUBLE_DEVICES", "1", 1);
	assert_contains(bench("--only matmul"), "matmul has both ends on the only GPU");
	assert_null(strstr(bench("--only matmul --json 2>/dev/null"), "given"));
}

static void python_that_cannot_measure_is_named_with_the_reason(void **state)
{
	replace_python("echo '{\"unavailable\": \"it has no torch\"}' > \"$3\"");
	assert_contains(bench("--only strided"), "\nstrided is unavailable: it has no torch.\n");
	setenv("PYTHON", format("%s/absent", case_folder()), 1);
	assert_contains(line_of(bench("--only matmul"), "matmul"),
			"absent cannot be run; set PYTHON");
}

static void python_that_fails_or_answers_junk_fails_the_run(void **state)
{
	assert_python_fails("exit 3", "", "python ended with status 3");
	assert_python_fails("kill -KILL $$", "", "python died: Killed");
	assert_python_fails("echo junk", "", "cannot read the answer");
	assert_python_fails("echo junk > \"$3\"", "", "cannot read the answer");
}

static void python_that_hangs_is_given_up(void **state)
{
	assert_python_fails("exec sleep 1000", "--wait 1", "python still ran after 1 s");
}

#endif

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(every_case_gives_its_figures),
		cmocka_unit_test(encrypted_transfer_is_set_beside_openssl),
		cmocka_unit_test(path_that_the_host_lacks_is_named_with_the_reason),
		cmocka_unit_test(pytorch_cases_are_skipped_without_a_gpu),
		cmocka_unit_test(host_without_fuse_loses_only_the_file_rows),
		cmocka_unit_test(rdma_is_set_beside_a_raw_read),
#if TFS_HAVE_CUDA
		cmocka_unit_test(double_gives_no_speed_in_the_table_or_in_json),
		cmocka_unit_test(nccl_is_set_beside_raw_sends_on_two_gpus_and_on_one),
		cmocka_unit_test(p2p_has_a_row_of_its_own),
		cmocka_unit_test(python_gets_both_gpus_and_its_rows_are_printed),
		cmocka_unit_test(python_that_cannot_measure_is_named_with_the_reason),
		cmocka_unit_test(python_that_fails_or_answers_junk_fails_the_run),
		cmocka_unit_test(python_that_hangs_is_given_up),
#endif
	};

	/* One command starts many clusters in turn. */
	setenv("TENSORFS_TEST_PATIENCE", "90", 0);
	return cases_run(cases, COUNT_OF(cases), 0);
}

/* Sharing a GPU with a job: the daemon's context, compute modes, MPS and MIG. */
#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

#define EXCLUSIVE "20=3"
#define PROHIBITED "20=2"
#define MPS "133=1"

static void set_gpus(const char *variable, const char *value)
{
	gpu_require_double("change the mode of a GPU");
	setenv(variable, value, 1);
}

/* A node as a user starts it, which must warn of that. `doctor` must too. */
static struct node *start_with_warning(const char *text)
{
	struct node *node = node_create(NULL, "");
	struct child *serve = child_tensorfs("serve --socket %s --state %s --host-memory 64M",
					     node->socket, node->state);

	assert_exit(serve, 0);
	assert_contains(child_output(serve), format("warning: %s", text));
	struct child *doctor = child_tensorfs("doctor %s", node->socket);

	child_wait(doctor);
	assert_contains(child_output(doctor), text);
	assert_true(sys_has_event(node, text));
	return node;
}

static void stop(const struct node *node, struct tensorfs *fs)
{
	client_disconnect(fs);
	assert_exit(child_tensorfs("stop --force %s", node->socket), 0);
}

static void idle_gpus_context_goes_back_and_is_made_again(void **state)
{
	gpu_require_double("count contexts");
	require_mounts();
	struct node *node = node_alone(TWO_GPUS " --idle-timeout 0.1");
	struct tensorfs *fs = client_connect(node);

	gpu_counts_reset();
	for (unsigned round = 1; round <= 2; round++) {
		/* These leave locked host segments, staging buffers and streams in the context. */
		gpu_put_pattern(fs, "w", GPU0, 3 * MIB, round);
		assert_file_pattern(at(node, "1/w"), 3 * MIB, round);
		assert_key_pattern(fs, "1", "w", 3 * MIB, round);
		assert_ok(put_pattern(fs, "1", "stays", 100, round));
		assert_int_equal(gpu_counted(node->daemon->pid, "contexts-ended"), round - 1);
		assert_ok(tensorfs_unlink(fs, "1", "w"));
		assert_eventually(gpu_counted(node->daemon->pid, "contexts-ended") == round);
		assert_int_equal(gpu_counted(node->daemon->pid, "contexts-made"), round);
	}
}

static void context_that_found_the_gpu_full_goes_back(void **state)
{
	set_gpus("CUDA_DOUBLE_MEMORY", format("%zu", 64 * MIB));
	struct node *node = node_alone("--gpus 0");

	gpu_bytes(GPU0, 60 * MIB);
	gpu_counts_reset();
	assert_status(try_alloc(client_connect(node), MIB, OPTIONS(.device = GPU0)), -ENOSPC);
	assert_contains(tensorfs_error(), "4 MiB free");
	assert_eventually(gpu_counted(node->daemon->pid, "contexts-ended") == 1);
}

static void exclusive_gpu_is_left_to_the_job_whose_tensors_go_through_the_host(void **state)
{
	set_gpus("CUDA_DOUBLE_ATTRIBUTES", EXCLUSIVE);
	struct node *node =
		start_with_warning("GPUs 0, 1 are left out: GPU 1 is in exclusive-process mode");
	struct tensorfs *fs = client_connect(node);

	assert_status(try_alloc(fs, MIB, OPTIONS(.device = GPU0)), -ENODEV);
	assert_true(gpu_is_available(GPU0));
	struct tensorfs_tensor own = gpu_bytes(GPU0, MIB);

	gpu_fill(&own, 1);
	assert_status(tensorfs_put(fs, "1", "w", &own, NULL), -ENODEV);
	assert_contains(tensorfs_error(), "device cpu");
	assert_ok(tensorfs_put(fs, "1", "w", &own, OPTIONS(.device = TENSORFS_HOST)));
	gpu_fill(&own, 2);
	assert_ok(tensorfs_get(fs, "1", "w", OPTIONS(.device = TENSORFS_HOST), &own));
	assert_gpu_pattern(&own, MIB, 1);
	stop(node, fs);
}

static void gpu_that_is_asked_for_and_cannot_be_shared_is_refused(void **state)
{
	set_gpus("CUDA_DOUBLE_ATTRIBUTES", EXCLUSIVE);
	assert_contains(node_refusal(node_create(NULL, "--gpus 0"), 1), "exclusive-process mode");
	assert_contains(node_refusal(node_create(NULL, "--gpus all"), 1), "exclusive-process mode");
	setenv("CUDA_DOUBLE_ATTRIBUTES", PROHIBITED, 1);
	assert_contains(node_refusal(node_create(NULL, "--gpus 0"), 1), "prohibited mode");
}

static void assert_serves_with_warning(const char *text)
{
	struct node *node = start_with_warning(text);
	struct tensorfs *fs = client_connect(node);

	gpu_put_pattern(fs, "w", GPU0, MIB, 1);
	assert_key_pattern(fs, "1", "w", MIB, 1);
	stop(node, fs);
}

static void exclusive_gpu_is_shared_under_mps(void **state)
{
	set_gpus("CUDA_DOUBLE_ATTRIBUTES", EXCLUSIVE "," MPS);
	assert_serves_with_warning("GPU 0 is shared through MPS");
}

static void mig_instance_serves_and_can_be_chosen_by_its_name(void **state)
{
	set_gpus("CUDA_DOUBLE_MIG", "1");
	assert_serves_with_warning("GPU 0 is a MIG instance");
	assert_int_equal(
		sys_rows(node_alone("--gpus MIG-11646f75-626c-6520-6f66-206120475055"), "memory"),
		2);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(idle_gpus_context_goes_back_and_is_made_again),
		cmocka_unit_test(context_that_found_the_gpu_full_goes_back),
		cmocka_unit_test(
			exclusive_gpu_is_left_to_the_job_whose_tensors_go_through_the_host),
		cmocka_unit_test(gpu_that_is_asked_for_and_cannot_be_shared_is_refused),
		cmocka_unit_test(exclusive_gpu_is_shared_under_mps),
		cmocka_unit_test(mig_instance_serves_and_can_be_chosen_by_its_name),
	};

	gpu_choose_driver(argv);
	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}

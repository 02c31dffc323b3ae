/* Forming a cluster from a cluster file or TF_CONFIG, and waiting for it to be complete. */
#include <signal.h>

#include "tests/harness/harness.h"

static const char *job_of(size_t count)
{
	const char *tasks = "";

	for (size_t i = 0; i < count; i++)
		tasks = format("%s%s\"%s\"", tasks, i ? ", " : "", loopback_free_address());
	return format("{\"worker\": [%s]}", tasks);
}

static const char *cluster_file(const char *json)
{
	write_text(outside("cluster.json"), json);
	return outside("cluster.json");
}

static struct node *task(const char *file, int index, const char *flags)
{
	return node_create(NULL, format("--cluster %s --task worker:%d %s", file, index, flags));
}

static void await_waiting(const struct child *daemon, const char *reason)
{
	assert_eventually(strstr(child_output(daemon), reason));
}

static void tasks_start_in_any_order_and_the_first_leads(void **state)
{
	const char *file = cluster_file(job_of(3));
	struct node *nodes[3];
	struct child *daemons[3];

	for (int i = 2; i >= 0; i--) {
		nodes[i] = task(file, i, "--expect 3");
		daemons[i] = node_command(nodes[i], true);
	}
	for (int i = 0; i < 3; i++) {
		node_await_start(nodes[i], daemons[i]);
		assert_int_equal(sys_rows(nodes[i], "nodes"), 3);
		assert_string_equal(sys_cell(nodes[i], "nodes", "ROLE", "lead", "TASK"),
				    "worker:0");
		assert_contains(read_text(file), sys_status(nodes[i], "address"));
	}
	write_text(at(nodes[1], "1/x"), "formed");
	assert_file_text(at(nodes[2], "1/x"), "formed");
}

static void start_from_variable(struct node *node, const char *cluster, int index)
{
	must(setenv("TF_CONFIG",
		    format("{\"cluster\": %s, \"task\": {\"type\": \"worker\", \"index\": %d}}",
			   cluster, index),
		    1));
	node_await_start(node, child_tensorfs("mount %s -f --state %s --secret-file %s --gpus none",
					      node->mount, node->state, outside("secret")));
}

static void tf_config_gives_the_task_and_the_name(void **state)
{
	struct node *a = node_create(NULL, ""), *b = node_create(NULL, "");
	const char *cluster = job_of(2);

	start_from_variable(a, cluster, 0);
	start_from_variable(b, cluster, 1);
	assert_string_equal(sys_status(b, "lead"), "worker-0");
	assert_string_equal(sys_cell(a, "nodes", "NAME", "worker-1", "TASK"), "worker:1");
}

static void tf_config_yields_to_any_other_way_of_forming(void **state)
{
	must(setenv("TF_CONFIG", "{not json", 1));
	assert_int_equal(sys_rows(cluster_pair("").a, "nodes"), 2);
	assert_contains(node_refusal(node_create(NULL, ""), 1), "TF_CONFIG: line 1");
	must(setenv("TF_CONFIG", "{}", 1));
	assert_string_equal(sys_status(node_alone(""), "address"), "-");
}

static void timeout_names_the_missing_tasks(void **state)
{
	const char *file = cluster_file(job_of(4));

	node_start(task(file, 0, ""));
	const char *output = node_refusal(task(file, 2, "--expect 4 --timeout 4"), 1);

	assert_contains(output, "only 2 of 4 nodes came (a, b); missing: worker:1 at 127.0.0.1:");
	assert_contains(output, ", worker:3 at 127.0.0.1:");
}

static void timeout_names_a_missing_lead(void **state)
{
	assert_contains(node_refusal(task(cluster_file(job_of(2)), 1, "--timeout 1"), 1),
			"could not join worker:0 at 127.0.0.1:");
}

static void timeout_without_a_file_says_who_came(void **state)
{
	assert_contains(node_refusal(node_create(node_lead(""), "--expect 3 --timeout 4"), 1),
			"only 2 of 3 nodes came (a, b); start the others");
}

static void long_wait_says_why_and_can_be_interrupted(void **state)
{
	struct node *a = task(cluster_file(job_of(2)), 0, "--expect 2 --peer-timeout 0.2");
	struct child *daemon = node_command(a, true);

	await_waiting(daemon, "missing: worker:1");
	child_signal(daemon, SIGTERM);
	assert_exit(daemon, 1);
	assert_false(node_mounted(a));
}

static void task_restarts_but_cannot_run_twice(void **state)
{
	const char *file = cluster_file(job_of(2));
	struct node *a = task(file, 0, ""), *b = task(file, 1, "");

	node_start(a);
	node_start(b);
	assert_contains(node_refusal(task(file, 1, "--listen 127.0.0.1:0 --peer-timeout 0.3"), 1),
			"the task worker:1 is taken");
	node_kill(b);
	node_start(b);
	assert_int_equal(sys_rows(a, "nodes"), 2);
	assert_string_equal(sys_cell(a, "nodes", "TASK", "worker:1", "INCARNATION"),
			    node_incarnation(b));
}

static struct node *task_of_jobs(const char *name, const char *first, const char *second)
{
	write_text(outside(name), format("{%s, %s}", first, second));
	return node_create(NULL, format("--cluster %s --task %s:0", outside(name), name));
}

static void jobs_in_another_order_do_not_make_a_second_cluster(void **state)
{
	const char *taken = loopback_free_address(), *other = loopback_free_address();

	const char *ps = format("\"ps\": [\"%s\"]", taken);
	const char *worker = format("\"worker\": [\"%s\"]", other);
	struct node *lead = task_of_jobs("ps", ps, worker);

	node_start(lead);
	assert_contains(node_refusal(task_of_jobs("worker", worker, ps), 1),
			format("task ps:0 at %s leads already", taken));

	struct node *member = task_of_jobs("worker", ps, worker);

	node_start(member);
	node_kill(lead);
	node_start(lead);
	assert_becomes(sys_status(lead, "nodes"), "2");
}

static const char *refusal(const char *flags, int status)
{
	return node_refusal(node_create(NULL, flags), status);
}

static void mistakes_are_explained(void **state)
{
	const char *file = cluster_file(job_of(2));

	assert_contains(refusal(format("--cluster %s", file), 1), "like --task worker:0");
	assert_contains(refusal(format("--cluster %s --task ps:0", file), 1),
			"has no task ps:0, only worker:0 to worker:1");
	assert_contains(refusal(format("--cluster %s --join 127.0.0.1:1", file), 2), "only one of");
	assert_contains(refusal(format("--cluster %s.absent", file), 1), "cannot open");
	assert_contains(refusal(format("--cluster %s", case_folder()), 1), "Is a directory");
	assert_contains(refusal(format("--cluster %s", cluster_file("{}")), 1), "lists no task");
	assert_contains(refusal(format("--cluster %s", cluster_file("{\n'ps': []}")), 1),
			"cluster.json: line 2");
	assert_contains(refusal("--expect 2", 1), "--expect needs");
	assert_contains(refusal("--expect 0", 2), "--expect takes");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(tasks_start_in_any_order_and_the_first_leads),
		cmocka_unit_test(tf_config_gives_the_task_and_the_name),
		cmocka_unit_test(tf_config_yields_to_any_other_way_of_forming),
		cmocka_unit_test(timeout_names_the_missing_tasks),
		cmocka_unit_test(timeout_names_a_missing_lead),
		cmocka_unit_test(timeout_without_a_file_says_who_came),
		cmocka_unit_test(long_wait_says_why_and_can_be_interrupted),
		cmocka_unit_test(task_restarts_but_cannot_run_twice),
		cmocka_unit_test(jobs_in_another_order_do_not_make_a_second_cluster),
		cmocka_unit_test(mistakes_are_explained),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

/* Any bytes as a cluster file or TF_CONFIG. */
#include "cluster/spec.h"
#include "tests/fuzz/fuzz.h"

static void check_task(const struct tfs_cluster_spec *spec, const struct tfs_spec_task *task)
{
	char spelling[TFS_TASK_MAX + 1];

	require(!tfs_task_parse(task->task, spelling) && !strcmp(spelling, task->task));
	require(memchr(task->address, '\0', sizeof(task->address)) && strchr(task->address, ':'));
	require(tfs_cluster_spec_find(spec, task->task) == task);
}

void fuzz_one(struct tfs_bytes input)
{
	struct tfs_cluster_spec spec = { 0 };
	struct tfs_why why = { "" };
	int err = tfs_cluster_spec_parse(input, &spec, &why);

	if (err)
		require(err == -EINVAL && *why.text && !spec.count && !spec.tasks);
	require(spec.count <= TFS_MEMBERS_MAX);
	for (size_t i = 0; i < spec.count; i++)
		check_task(&spec, &spec.tasks[i]);
	tfs_cluster_spec_finish(&spec);
}

void fuzz_make_seeds(void)
{
	static const char *const clusters[] = {
		"{\"ps\": [\"a:1\"], \"worker\": [\"b:2\", \"[::1]:3\"]}",
		"{\"worker\": {\"0\": \"a:1\", \"5\": \"127.0.0.1:2\"}}",
		"{\"job\": [{\"name\": \"worker\", \"tasks\": {\"1\": \"a:1\", \"0\": \"b:2\"}}]}",
	};
	static const char task[] = "\"task\": {\"type\": \"worker\", \"index\": 0}";
	struct tfs_buf seed = { 0 };

	for (size_t i = 0; i < TFS_COUNT(clusters); i++) {
		seed_save_text(clusters[i]);
		tfs_buf_printf(&seed, "{\"cluster\": %s, %s}", clusters[i], task);
		seed_save(&seed);
	}
	tfs_buf_printf(&seed, "{%s}", task);
	seed_save(&seed);
}

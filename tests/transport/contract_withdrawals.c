/*
 * The contract when a share ends, or a process stops, under a read. The process that is stopped is
 * a fork, and so is made before this one first touches a GPU.
 */
#include "tests/transport/contract.h"

#include <signal.h>

#define SIZE (600 * KIB + 5)
#define BUDGET (256 * KIB)

struct role {
	const struct end *end;
	bool on_gpu;
};

/* A share, and a stopped reader under way on each node that reads. */
struct scene {
	const struct end *ends;
	struct tensorfs_tensor own;
	struct tensorfs_request *share;
	struct child *readers[2];
	size_t count;
	bool has_resumed;
};

/* Stops once it has asked. Its exit status is the read's errno. */
static int read_after_a_stop(void *argument)
{
	const struct role *role = argument;
	struct end end = *role->end;

	end.fs = client_connect(end.node);
	struct pending *get = end_start_get(&end, role->on_gpu, SIZE, OPTIONS(.budget = BUDGET));

	raise(SIGSTOP);
	int status = pending_finish(get);

	if (status)
		puts(tensorfs_error());
	else
		assert_tensor(&get->item.tensor, SIZE, 1);
	return -status;
}

/* A read takes pool for staging, except from the host's memory straight to a socket. */
static void await_read(const struct end *ends, const struct end *reader)
{
	assert_eventually(
		sys_metric(reader->node, POOL_USED) ||
		(reader != ends && *sys_cell(ends->node, "pins", "KIND", "sending", "KIND")));
}

static struct scene catch_readers(const struct route *route)
{
	struct scene scene = { .ends = ends_start(2) };

	for_each_reader (reader, scene.ends) {
		struct child *child =
			child_fork(read_after_a_stop, &(struct role){ reader, route->to_gpu });

		assert_eventually(process_stopped(child->pid));
		await_waiters(reader->node, 1);
		scene.readers[scene.count++] = child;
	}
	scene.own = own_bytes(end_space(scene.ends, route->from_gpu), SIZE);
	tensor_fill(&scene.own, 1);
	scene.share = end_share(scene.ends, &scene.own);
	for_each_reader (reader, scene.ends)
		await_read(scene.ends, reader);
	return scene;
}

static int resume_readers(void *argument)
{
	struct scene *scene = argument;

	for (size_t i = 0; i < scene->count && !scene->has_resumed; i++)
		child_signal(scene->readers[i], SIGCONT);
	scene->has_resumed = true;
	return 0;
}

/* The share has ended, so its memory may change. */
static void assert_readers_exit(struct scene *scene, int status)
{
	tensor_fill(&scene->own, 2);
	resume_readers(scene);
	for (size_t i = 0; i < scene->count; i++)
		assert_exit(scene->readers[i], status);
	tensorfs_request_free(scene->share);
}

static void assert_gone_without_trace(const struct end *ends)
{
	for (size_t i = 0; i < 2; i++) {
		assert_settles(ends[i].node, 0);
		assert_status(tensorfs_stat(ends[i].fs, "1", "w", &(struct tensorfs_desc){ 0 }),
			      -ENOENT);
	}
	ends_clear(ends, 2);
}

void withdrawal_waits_for_the_readers_under_way(void **state)
{
	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		struct scene scene = catch_readers(route);

		assert_ok(tensorfs_withdraw(scene.share,
					    OPTIONS(.poll = resume_readers, .context = &scene)));
		assert_true(scene.has_resumed);
		assert_readers_exit(&scene, 0);
		assert_gone_without_trace(scene.ends);
	}
}

void withdrawal_fails_them_at_its_timeout(void **state)
{
	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		struct scene scene = catch_readers(route);

		assert_ok(tensorfs_withdraw(scene.share, OPTIONS(.timeout_ms = 20)));
		assert_readers_exit(&scene, ESTALE);
		assert_gone_without_trace(scene.ends);
	}
}

void keeping_a_share_fails_no_reader(void **state)
{
	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		struct scene scene = catch_readers(route);

		assert_ok(tensorfs_keep(scene.share, OPTIONS(.flags = TENSORFS_NO_WAIT)));
		assert_readers_exit(&scene, 0);
		assert_arrives(end_ask(&scene.ends[1], route->to_gpu, "w"), SIZE, 1);
		ends_clear(scene.ends, 2);
	}
}

void killed_readers_do_not_hold_up_a_withdrawal(void **state)
{
	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		struct scene scene = catch_readers(route);

		for (size_t i = 0; i < scene.count; i++)
			child_kill(scene.readers[i]);
		assert_arrives(end_start_get(&scene.ends[1], route->to_gpu, SIZE,
					     OPTIONS(.budget = BUDGET)),
			       SIZE, 1);
		assert_ok(tensorfs_withdraw(scene.share, OPTIONS(.timeout_ms = 3600000)));
		tensorfs_request_free(scene.share);
		assert_gone_without_trace(scene.ends);
	}
}

static int share_and_hold(void *argument)
{
	const struct role *role = argument;
	struct end end = *role->end;
	struct tensorfs_tensor own = own_bytes(end_space(&end, role->on_gpu), SIZE);

	end.fs = client_connect(end.node);
	tensor_fill(&own, 1);
	end_share(&end, &own);
	child_hold();
}

static struct child *stopped_sharer(const struct end *end, bool on_gpu)
{
	struct child *sharer = child_fork(share_and_hold, &(struct role){ end, on_gpu });

	child_await_hold(sharer);
	child_signal(sharer, SIGSTOP);
	assert_eventually(process_stopped(sharer->pid));
	return sharer;
}

void readers_fail_when_their_sharer_is_killed(void **state)
{
	const struct end *ends = ends_start(2);

	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		struct child *sharer = stopped_sharer(ends, route->from_gpu);
		struct pending *near =
			end_start_get(ends, route->to_gpu, SIZE, OPTIONS(.budget = BUDGET));

		await_read(ends, ends);
		struct pending *far = end_ask(&ends[1], route->to_gpu, "w");

		assert_eventually(*sys_cell(ends->node, "pins", "KIND", "sending", "KIND"));
		child_kill(sharer);
		assert_status(pending_finish(near), -ESTALE);
		assert_status(pending_finish(far), -ESTALE);
		assert_gone_without_trace(ends);
	}
}

void frozen_sharer_fails_its_readers_and_serves_again(void **state)
{
	const struct end *ends = ends_start(2);

	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		struct child *sharer = stopped_sharer(ends, route->from_gpu);

		for_each_reader (reader, ends)
			assert_status(pending_finish(end_start_get(
					      reader, route->to_gpu, SIZE,
					      OPTIONS(.budget = BUDGET, .timeout_ms = 100))),
				      -ETIMEDOUT);
		child_signal(sharer, SIGCONT);
		for_each_reader (reader, ends)
			assert_arrives(end_start_get(reader, route->to_gpu, SIZE,
						     OPTIONS(.budget = BUDGET)),
				       SIZE, 1);
		child_kill(sharer);
		assert_gone_without_trace(ends);
	}
}

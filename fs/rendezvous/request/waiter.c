/* What each operation is waiting for, as .sys/waiting says it. */
#include "fs/rendezvous/core.h"
#include "fs/rendezvous/inspect.h"

/* These may wait for long while all is well. The others are normally answered at once. */
static bool waits_for_others(const struct tfs_operation *op)
{
	return op->doubt || tfs_request_is_get(op->request) || op->request->verb == TFS_LOCK ||
	       tfs_operation_is_hidden(op);
}

static const char *state_of_wait(const struct tfs_operation *op)
{
	if (op->doubt)
		return "waiting-for-member";
	if (op->state == TFS_ASKING && op->request->verb == TFS_LOCK)
		return "waiting-for-lock";
	if (op->state == TFS_ASKING)
		return op->request->unless_id ? "waiting-for-newer" : "waiting";
	if (op->state == TFS_UNROUTED && tfs_operation_is_hidden(op))
		return "waiting-for-rename";
	return op->state == TFS_UNROUTED ? "no-home" : "in-transit";
}

static const char *state_of_call(const struct tfs_request *request)
{
	static const char *const states[] = {
		[TFS_PUBLISH] = "publishing", [TFS_REPUBLISH] = "publishing",
		[TFS_STAT] = "looking-up",    [TFS_UNLINK] = "removing",
		[TFS_CLAIM] = "reserving",    [TFS_WAIT_REPLICAS] = "waiting-for-copies",
		[TFS_PLACE] = "publishing",   [TFS_UPDATE] = "updating",
		[TFS_LIST] = "listing",
	};

	if (request->verb > TFS_LIST)
		return request->verb == TFS_REMOVE_STEP ? "removing" : "changing-step";
	return request->flags & TFS_LEAVING ? "handing-over" : states[request->verb];
}

static struct tfs_waiter waiter_of(const struct tfs_operation *op, uint64_t now_ms)
{
	uint64_t asked = op->awaited.size ? *(const uint64_t *)op->awaited.data : op->target;

	return (struct tfs_waiter){
		.step = op->step->name,
		.key = op->key,
		.state = waits_for_others(op) ? state_of_wait(op) : state_of_call(op->request),
		.pid = op->request->pid,
		.age_ms = now_ms - op->started_ms,
		.peer = op->state == TFS_FETCHING ? op->source : asked,
	};
}

static void visit_waiters(const struct tfs_core *core, bool for_others,
			  void (*visit)(void *, const struct tfs_waiter *), void *context)
{
	uint64_t now_ms = tfs_core_now(core);

	tfs_table_for_each (step, &core->steps, struct tfs_step) {
		tfs_list_for_each (op, &step->operations, struct tfs_operation, link) {
			struct tfs_waiter waiter = waiter_of(op, now_ms);

			if (waits_for_others(op) == for_others)
				visit(context, &waiter);
		}
	}
}

void tfs_core_each_waiter(struct tfs_core *core, void (*visit)(void *, const struct tfs_waiter *),
			  void *context)
{
	visit_waiters(core, true, visit, context);
}

void tfs_core_each_other_waiter(const struct tfs_core *core,
				void (*visit)(void *, const struct tfs_waiter *), void *context)
{
	visit_waiters(core, false, visit, context);
}

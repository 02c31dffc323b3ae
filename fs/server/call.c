#include "fs/server/call.h"

#include <errno.h>

/* Entries started in one turn of the loop, so that a huge batch holds up nobody else. */
#define SLICE 2048

/* Or as many as send this much: it is still in the cache when it reaches the socket. */
#define SLICE_SENT (256 * TFS_KIB)

#define KNOWN_FLAGS                                                                            \
	(TENSORFS_NO_WAIT | TENSORFS_EXCLUSIVE | TENSORFS_WAIT_FOR_ROOM | TENSORFS_EDGE_ONLY | \
	 TENSORFS_CHANGED | TENSORFS_KEEP | TENSORFS_TIED | TENSORFS_MATCH |                   \
	 TENSORFS_NO_GPU_SPARE | TENSORFS_OWN_ON_GPU)

int tfs_terms_check(const struct tensorfs_terms *terms, uint32_t op, struct tfs_why *why)
{
	if (op < TENSORFS_OP_ALLOC || op > TFS_OP_POINTER)
		return tfs_fail(why, -EINVAL, "operation %u is unknown to this node", op);
	if (terms->flags & ~KNOWN_FLAGS || !tfs_is_zero(terms->reserved, sizeof(terms->reserved)))
		return tfs_fail(
			why, -EINVAL,
			"a flag is unknown, or a reserved field is set; zero the struct first");
	if (terms->flags & TENSORFS_KEEP && terms->flags & TENSORFS_TIED)
		return tfs_fail(why, -EINVAL, "one handle cannot be both a view and a tie");
	if (!memchr(terms->step, '\0', sizeof(terms->step)))
		return tfs_fail(why, -ENAMETOOLONG, "a step's name may have at most %d bytes",
				TENSORFS_STEP_MAX);
	return 0;
}

static void finish(struct tfs_call *call)
{
	struct tfs_client *client = call->client;

	tfs_list_remove(&call->link);
	call->server->calls--;
	call->done(call);
	tfs_client_unref(client);
}

static void advance(struct tfs_task *task)
{
	struct tfs_call *call = tfs_container_of(task, struct tfs_call, task);
	size_t end = tfs_min(call->count, call->started + SLICE);
	const struct tfs_links *links = &call->server->node->links;
	uint64_t sent_before = links->bytes_sent;

	while (call->started < end && links->bytes_sent - sent_before < SLICE_SENT)
		tfs_entry_start(call, call->started++);
	tfs_task_cancel(task);
	if (call->started < call->count)
		tfs_loop_yield(call->server->node->loop, task, advance);
	else if (tfs_list_is_empty(&call->running))
		finish(call);
}

void tfs_call_entry_ended(struct tfs_call *call, size_t index, int status, const char *why)
{
	call->entries[index].status = status;
	if (status && !call->status) {
		call->status = tfs_fail(&call->why, status, "%s", why);
		tfs_event_failure(&call->server->node->events, status, why);
	}
	if (tfs_list_is_empty(&call->running))
		tfs_loop_defer(call->server->node->loop, &call->task, advance);
}

void tfs_call_start(struct tfs_call *call)
{
	call->server->calls++;
	tfs_list_init(&call->running);
	if (call->terms.timeout_ms)
		call->deadline_ms =
			tfs_now_ms() + tfs_min(call->terms.timeout_ms, TFS_TIMEOUT_MAX_MS);
	if (call->client) {
		call->client->refs++;
		tfs_list_append(&call->client->calls, &call->link);
	}
	tfs_loop_defer(call->server->node->loop, &call->task, advance);
}

void tfs_call_cancel(struct tfs_call *call, int err)
{
	if (call->cancel_err)
		return;
	call->cancel_err = err;
	tfs_entries_cancel(call);
}

void tfs_calls_cancel_all(struct tfs_client *client)
{
	tfs_list_for_each (call, &client->calls, struct tfs_call, link)
		tfs_call_cancel(call, -EINTR);
}

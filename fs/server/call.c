#include "fs/server/call.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "common/alloc.h"
#include "common/text.h"
#include "fs/server/fit.h"
#include "fs/server/loan.h"

/* Entries started in one turn of the loop, so that a huge batch holds up nobody else. */
#define ENTRIES_PER_TURN 2048

/* Or as many as send this much: it is still in the cache when it reaches the socket. */
#define SENT_PER_TURN (256 * TFS_KIB)

#define KNOWN_FLAGS                                                                             \
	(TENSORFS_NO_WAIT | TENSORFS_EXCLUSIVE | TENSORFS_WAIT_FOR_ROOM | TENSORFS_EDGE_ONLY |  \
	 TENSORFS_CHANGED | TENSORFS_KEEP | TENSORFS_TIED | TENSORFS_MATCH |                    \
	 TENSORFS_NO_GPU_SPARE | TENSORFS_OWN_ON_GPU | TENSORFS_NO_SYMLINKS |                   \
	 TENSORFS_SKIP_MISSING | TENSORFS_SKIP_EXISTING | TENSORFS_LEASE | TENSORFS_RELEASING | \
	 TENSORFS_MUST_FIT)

int tfs_terms_check(const struct tensorfs_terms *terms, uint32_t op, struct tfs_why *why)
{
	if (op < TENSORFS_OP_ALLOC || op > TFS_OP_POINTER)
		return tfs_fail(why, -EINVAL, "operation %u is unknown to this node", op);
	if (terms->flags & ~KNOWN_FLAGS || !tfs_is_zero(terms->reserved, sizeof(terms->reserved)))
		return tfs_fail(
			why, -EINVAL,
			"a flag is unknown, or a reserved field is set; zero the struct first");
	if (terms->budget && !terms->token)
		return tfs_fail(why, -EINVAL, "a budget needs a token; zero the struct first");
	if (terms->flags & TENSORFS_KEEP && terms->flags & TENSORFS_TIED)
		return tfs_fail(why, -EINVAL, "one handle cannot be both a view and a tie");
	if (!memchr(terms->step, '\0', sizeof(terms->step)))
		return tfs_fail(why, -ENAMETOOLONG, "a step's name may have at most %d bytes",
				TENSORFS_STEP_MAX);
	return 0;
}

static uint64_t hash_of(const void *call)
{
	return tfs_hash_id(((const struct tfs_call *)call)->offset);
}

static struct tfs_call *find_batch(const struct tfs_client *client, uint64_t offset)
{
	struct tfs_call *call = tfs_index_first(&client->batches, tfs_hash_id(offset));

	while (call && call->offset != offset)
		call = tfs_index_next(call);
	return call;
}

/*
 * A client that has been disconnected is told nothing. If it lives, it sees the end of its socket
 * and fails all its calls alike, whichever error the node's stopping gave each of them here.
 */
static void complete_batch(const struct tfs_call *call)
{
	struct tensorfs_batch *batch = call->batch;
	const struct tensorfs_note done = { .type = TENSORFS_NOTE_DONE, .offset = call->offset };

	if (call->client->is_gone && !call->done)
		return;
	batch->status = call->status;
	tfs_copy_text(batch->message, sizeof(batch->message), call->why.text);
	/* Releases the entries and the message to whoever acquires the state. */
	__atomic_store_n(&batch->state, TENSORFS_BATCH_DONE, __ATOMIC_RELEASE);
	syscall(SYS_futex, &batch->state, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
	if (call->notifies)
		tfs_client_send(call->client, &done, -1);
}

static void finish(struct tfs_call *call)
{
	tfs_list_remove(&call->link);
	call->server->calls--;
	if (call->batch) {
		tfs_index_remove(&call->client->batches, call, hash_of);
		complete_batch(call);
	}
	if (call->done)
		call->done(call);
	tfs_loan_unref(call->loan);
	tfs_client_unref(call->client);
	free(call);
}

static void refuse_if_too_large(struct tfs_call *call, bool are_found)
{
	call->cancel_err = call->status = tfs_fit_check(call, are_found, &call->why);
	if (call->status)
		tfs_event_failure(call->server->store->events, call->status, call->why.text);
}

/* If any key has failed the first pass, the second fails the others without starting them. */
static void end_checking(struct tfs_call *call)
{
	call->is_checking = false;
	call->started = 0;
	if (call->status && !call->cancel_err)
		call->cancel_err = -ECANCELED;
	if (!call->cancel_err && tfs_fit_is_wanted(call))
		refuse_if_too_large(call, true);
}

static void resume_parked(struct tfs_call *call)
{
	call->parks = false;
	for (size_t i = 0; i < ENTRIES_PER_TURN && !tfs_list_is_empty(&call->parked); i++)
		tfs_entry_resume_first(call);
}

static void advance(struct tfs_task *task)
{
	struct tfs_call *call = tfs_container_of(task, struct tfs_call, task);
	size_t end = tfs_min(call->count, call->started + ENTRIES_PER_TURN);
	const struct tfs_links *links = &call->server->store->cluster->links;
	uint64_t sent_before = links->bytes_sent;

	while (call->started < end && links->bytes_sent - sent_before < SENT_PER_TURN)
		tfs_entry_start(call, call->started++);
	if (call->is_checking && call->started == call->count && tfs_list_is_empty(&call->running))
		end_checking(call);
	if (call->started == call->count && (!call->parks || tfs_list_is_empty(&call->running)))
		resume_parked(call);
	tfs_task_cancel(task);
	if (call->started < call->count || (!call->parks && !tfs_list_is_empty(&call->parked)))
		tfs_loop_yield(call->server->store->loop, task, advance);
	else if (tfs_list_is_empty(&call->running))
		finish(call);
}

static bool is_skipped(const struct tfs_call *call, int status)
{
	return (status == -ENOENT && call->terms.flags & TENSORFS_SKIP_MISSING) ||
	       (status == -EEXIST && call->terms.flags & TENSORFS_SKIP_EXISTING);
}

void tfs_call_entry_left(struct tfs_call *call)
{
	if (tfs_list_is_empty(&call->running))
		tfs_loop_defer(call->server->store->loop, &call->task, advance);
}

void tfs_call_entry_ended(struct tfs_call *call, size_t index, int status, const char *why)
{
	call->entries[index].status = status;
	if (status && !call->status && !is_skipped(call, status)) {
		call->status = tfs_fail(&call->why, status, "%s", why);
		tfs_event_failure(call->server->store->events, status, why);
	}
	tfs_call_entry_left(call);
}

void tfs_call_start(struct tfs_call *call)
{
	call->server->calls++;
	tfs_list_init(&call->running);
	tfs_list_init(&call->parked);
	/* Not a RECV, whose value would be lost if its new place could not be mapped. */
	call->parks = call->count > 1 && !call->loan &&
		      (call->op == TENSORFS_OP_ALLOC || call->op == TENSORFS_OP_VIEW);
	call->terms.flags |= call->terms.flags & TENSORFS_SKIP_MISSING ? TENSORFS_NO_WAIT : 0;
	call->terms.flags |= call->terms.flags & TENSORFS_SKIP_EXISTING ? TENSORFS_EXCLUSIVE : 0;
	call->started_ms = tfs_now_ms();
	if (call->terms.flags & TENSORFS_RELEASING)
		call->server->store->releasing_ms = call->started_ms;
	if (call->terms.timeout_ms)
		call->deadline_ms =
			call->started_ms + tfs_min(call->terms.timeout_ms, TFS_TIMEOUT_MAX_MS);
	if (call->client)
		call->client->refs++;
	tfs_list_append(call->client ? &call->client->calls : &call->server->clientless_calls,
			&call->link);
	tfs_loop_defer(call->server->store->loop, &call->task, advance);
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

static int check_batch(const struct tfs_call *call, struct tfs_why *why)
{
	const struct tensorfs_batch *batch = call->batch;

	if (call->count > TENSORFS_BATCH_MAX)
		return tfs_fail(why, -E2BIG, "a batch may have at most %d keys; split it",
				TENSORFS_BATCH_MAX);
	if (sizeof(*batch) + call->count * sizeof(*call->entries) > call->keys.size)
		return tfs_fail(why, -EINVAL, "the batch runs past the end of the command buffer");
	if (call->op == TFS_OP_POINTER || !tfs_is_zero(batch->reserved, sizeof(batch->reserved)))
		return tfs_fail(why, -EINVAL, "the batch's header is malformed; zero it first");
	if (call->terms.budget && call->terms.budget < TENSORFS_BUDGET_MIN)
		return tfs_fail(why, -EINVAL, "a budget is at least %d bytes", TENSORFS_BUDGET_MIN);
	return tfs_terms_check(&call->terms, call->op, why);
}

/* Reads that look too large may name one value several times, which a first pass tells. */
static void check_fit(struct tfs_call *call)
{
	if (call->op == TENSORFS_OP_ALLOC)
		refuse_if_too_large(call, false);
	else
		call->is_checking = tfs_fit_check(call, false, NULL);
}

struct tfs_call *tfs_batch_submit(struct tfs_client *client, uint64_t offset)
{
	if (offset % 8 || offset > TFS_COMMANDS_SIZE - sizeof(struct tensorfs_batch) ||
	    find_batch(client, offset))
		return NULL;

	struct tensorfs_batch *batch = (void *)(client->commands + offset);
	struct tfs_call *call = tfs_alloc(sizeof(*call));

	call->server = client->server;
	call->client = client;
	call->pid = client->pid;
	call->uid = client->uid;
	call->op = __atomic_load_n(&batch->op, __ATOMIC_RELAXED);
	call->count = __atomic_load_n(&batch->count, __ATOMIC_RELAXED);
	call->terms = batch->terms;
	call->entries = (void *)(batch + 1);
	call->keys = (struct tfs_bytes){ batch, TFS_COMMANDS_SIZE - offset };
	call->batch = batch;
	call->offset = offset;
	call->notifies = batch->notify;
	call->status = check_batch(call, &call->why);
	if (call->status)
		call->count = 0;
	else if (call->terms.token)
		call->loan = tfs_loan_create(client, offset, &call->terms);
	call->is_checking = call->loan && call->terms.budget && call->count > 1 &&
			    (call->op == TENSORFS_OP_VIEW || call->op == TENSORFS_OP_RECV);
	if (tfs_fit_is_wanted(call))
		check_fit(call);
	tfs_index_add(&client->batches, call, hash_of);
	tfs_call_start(call);
	return call;
}

void tfs_batch_cancel(struct tfs_client *client, uint64_t offset)
{
	struct tfs_call *call = find_batch(client, offset);

	if (call)
		tfs_call_cancel(call, -ECANCELED);
}

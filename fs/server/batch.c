/* A call that lies on a client's command buffer. */
#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/text.h"
#include "fs/server/call.h"

struct batch {
	struct tfs_call call;
	uint64_t offset;
	bool notifies;
	void (*then)(void *);
	void *context;
};

static void on_done(struct tfs_call *call)
{
	struct batch *batch = (struct batch *)call;
	struct tensorfs_batch *shared = (void *)(call->client->commands + batch->offset);

	shared->status = call->status;
	tfs_copy_text(shared->message, sizeof(shared->message), call->why.text);

	/* Releases the entries and the message to whoever acquires the state. */
	__atomic_store_n(&shared->state, TENSORFS_BATCH_DONE, __ATOMIC_RELEASE);
	syscall(SYS_futex, &shared->state, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
	if (batch->notifies)
		tfs_client_send(call->client,
				&(struct tensorfs_note){ .type = TENSORFS_NOTE_DONE,
							 .offset = batch->offset },
				-1);
	if (batch->then)
		batch->then(batch->context);
	free(batch);
}

static struct tfs_call *find(struct tfs_client *client, uint64_t offset)
{
	tfs_list_for_each (call, &client->calls, struct tfs_call, link)
		if (call->done == on_done && ((struct batch *)call)->offset == offset)
			return call;
	return NULL;
}

static int check(const struct tfs_call *call, const struct tensorfs_batch *shared,
		 struct tfs_why *why)
{
	if (call->count > TENSORFS_BATCH_MAX)
		return tfs_fail(why, -E2BIG, "a batch may have at most %d keys; split it",
				TENSORFS_BATCH_MAX);
	if (sizeof(*shared) + call->count * sizeof(*call->entries) > call->keys.size)
		return tfs_fail(why, -EINVAL, "the batch runs past the end of the desk");
	if (call->op == TFS_OP_POINTER || !tfs_is_zero(shared->reserved, sizeof(shared->reserved)))
		return tfs_fail(why, -EINVAL, "the batch's header is malformed; zero it first");
	return tfs_terms_check(&call->terms, call->op, why);
}

struct tfs_call *tfs_batch_submit(struct tfs_client *client, uint64_t offset, void (*then)(void *),
				  void *context)
{
	if (offset % 8 || offset > TFS_COMMANDS_SIZE - sizeof(struct tensorfs_batch) ||
	    find(client, offset))
		return NULL;

	struct tensorfs_batch *shared = (void *)(client->commands + offset);
	struct batch *batch = tfs_alloc(sizeof(*batch));
	struct tfs_call *call = &batch->call;

	batch->offset = offset;
	batch->notifies = shared->notify;
	batch->then = then;
	batch->context = context;
	call->server = client->server;
	call->client = client;
	call->pid = client->pid;
	call->op = __atomic_load_n(&shared->op, __ATOMIC_RELAXED);
	call->count = __atomic_load_n(&shared->count, __ATOMIC_RELAXED);
	call->terms = shared->terms;
	call->entries = (void *)(shared + 1);
	call->keys = (struct tfs_bytes){ shared, TFS_COMMANDS_SIZE - offset };
	call->state = &shared->state;
	call->done = on_done;
	call->status = check(call, shared, &call->why);
	if (call->status)
		call->count = 0;
	tfs_call_start(call);
	return call;
}

void tfs_batch_cancel(struct tfs_client *client, uint64_t offset)
{
	struct tfs_call *call = find(client, offset);

	if (call)
		tfs_call_cancel(call, -ECANCELED);
}

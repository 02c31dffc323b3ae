/*
 * A batch, from the caller's items to the daemon's entries and back. PUT and GET take the same
 * entries through several operations; an entry that has failed is skipped by the later ones.
 */
#include "client/request.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "tensor/key.h"

/* For the caller's stream, when the caller gave no timeout. */
#define STREAM_TIMEOUT_MS 300000

#define LIBRARY_FLAGS \
	(TENSORFS_CONSUME | TENSORFS_ALL_OR_NONE | TENSORFS_ALL_STREAMS | TENSORFS_COPY_LATER)

struct tfs_copier tfs_request_copier(const struct tensorfs_request *request)
{
	uint64_t deadline_ms =
		request->deadline_ms ? request->deadline_ms : tfs_now_ms() + STREAM_TIMEOUT_MS;

	return (struct tfs_copier){ .stream = request->options.stream, .deadline_ms = deadline_ms };
}

int tfs_options_check(const struct tensorfs_options *options, struct tfs_why *why)
{
	const uint32_t at_odds = TENSORFS_CONSUME | TENSORFS_ALL_OR_NONE;

	if (options->flags & ~(TFS_NODE_FLAGS | LIBRARY_FLAGS) ||
	    !tfs_is_zero(options->reserved, sizeof(options->reserved)))
		return tfs_fail(
			why, -EINVAL,
			"the options have an unknown flag or a reserved field set; zero them first");
	if ((options->flags & at_odds) == at_odds)
		return tfs_fail(why, -EINVAL, "a batch that consumes cannot be all or none");
	return 0;
}

static int check_call(const struct tensorfs_request *request, const char *step, struct tfs_why *why)
{
	enum tensorfs_op op = request->op;

	if (op < TENSORFS_OP_ALLOC || (op > TENSORFS_OP_RESERVE && op < TENSORFS_OP_PUT) ||
	    op > TENSORFS_OP_CLONE)
		return tfs_fail(why, -EINVAL, "operation %u is not one that a batch can do", op);
	if (request->count > TENSORFS_BATCH_MAX)
		return tfs_fail(why, -E2BIG, "a batch may have at most %d keys; split it",
				TENSORFS_BATCH_MAX);
	if (request->count && !request->items)
		return tfs_fail(why, -EINVAL, "the items are NULL");
	if (op == TENSORFS_OP_ALLOC || op == TENSORFS_OP_RELEASE)
		return 0;
	return step ? tfs_step_name_check(step, why) : tfs_fail(why, -EINVAL, "the step is NULL");
}

/* Keeps the first failure of an entry. */
static int await(struct tensorfs_request *request, struct tfs_why *why)
{
	struct tfs_session *session = request->session;
	const struct tensorfs_batch *batch = request->batch;
	int err = tfs_request_await(request, why);

	if (err || !batch->status || request->status)
		return err;
	request->status = tfs_fail(&request->why, tfs_request_status(request, batch->status), "%s",
				   batch->message);
	pthread_mutex_lock(&session->lock);
	if (*session->map_error.text)
		tfs_why_set(&request->why, "%s (%s)", request->why.text, session->map_error.text);
	*session->map_error.text = '\0';
	pthread_mutex_unlock(&session->lock);
	return 0;
}

/* For an operation that the library waits for itself, so that no queue hears of it. */
static void set_async(struct tensorfs_request *request, bool is_async)
{
	if (request->is_async == is_async)
		return;
	pthread_mutex_lock(&request->session->lock);
	tfs_request_signal(request);
	request->is_async = is_async;
	pthread_mutex_unlock(&request->session->lock);
}

/* Gives back whatever the entries still hold. Their results are gone after this. */
static void release_entries(struct tensorfs_request *request)
{
	bool holds = false;

	if (request->is_given_up)
		return;
	for (size_t i = 0; i < request->count; i++) {
		request->entries[i].status = 0;
		holds |= request->entries[i].handle;
	}
	set_async(request, false);
	if (holds && !tfs_request_submit(request, TENSORFS_OP_RELEASE, NULL))
		tfs_request_await(request, NULL);
}

/* The second half of a PUT. */
static int copy_and_publish(struct tensorfs_request *request, bool is_async, struct tfs_why *why)
{
	int err = request->is_allocating ? await(request, why) : 0;

	request->is_allocating = false;
	if (err)
		return err;
	if (request->is_cancelled && !request->status)
		request->status = tfs_fail(&request->why, tfs_request_status(request, -ECANCELED),
					   "it was cancelled");
	if (request->is_cancelled)
		tfs_entries_withhold(request);
	tfs_entries_copy(request);
	set_async(request, is_async);
	return tfs_request_submit(request, TENSORFS_OP_PUBLISH, why);
}

static int launch_put(struct tensorfs_request *request, struct tfs_why *why)
{
	bool is_async = request->is_async;
	bool copies_later = is_async && request->options.flags & TENSORFS_COPY_LATER;

	if (request->carries)
		return copy_and_publish(request, is_async, why);
	set_async(request, copies_later);
	request->is_allocating = true;

	int err = tfs_request_submit(request, TENSORFS_OP_ALLOC, why);

	return err || copies_later ? err : copy_and_publish(request, is_async, why);
}

static int launch(struct tensorfs_request *request, struct tfs_why *why)
{
	if (request->op == TENSORFS_OP_PUT)
		return launch_put(request, why);
	if (!tfs_request_copies_out(request))
		return tfs_request_submit(request, request->op, why);
	request->batch->terms.flags |=
		TENSORFS_NO_GPU_SPARE |
		(request->op == TENSORFS_OP_GET ? TENSORFS_MATCH : TENSORFS_OWN_ON_GPU);
	return tfs_request_submit(request,
				  request->options.flags & TENSORFS_CONSUME ? TENSORFS_OP_RECV
									    : TENSORFS_OP_VIEW,
				  why);
}

static int start(struct tensorfs_request *request, struct tensorfs *fs, const char *step,
		 struct tfs_why *why)
{
	struct tfs_session *session;
	int err = tfs_session_get(fs, &session, why);

	if (err)
		return err;
	request->session = session;
	err = check_call(request, step, why);
	if (!err)
		err = tfs_options_check(&request->options, why);
	if (!err)
		err = tfs_request_place(request, session, step, tfs_entries_plan(request), why);
	if (err)
		return err;
	tfs_entries_fill(request);
	return launch(request, why);
}

static int fail_items(struct tensorfs_item *items, size_t count, int err)
{
	for (size_t i = 0; items && count <= TENSORFS_BATCH_MAX && i < count; i++)
		items[i].status = err;
	return err;
}

/* The daemon has gone, or is frozen. */
static void fail_whole(struct tensorfs_request *request, int err, const struct tfs_why *why)
{
	bool gives_handles =
		request->op == TENSORFS_OP_PUBLISH || request->op == TENSORFS_OP_RELEASE;

	request->is_finished = true;
	request->status = tfs_fail(&request->why, fail_items(request->items, request->count, err),
				   "%s", why->text);
	/* A frozen daemon may have taken the handles already, so they cannot stay the caller's. */
	for (size_t i = 0; gives_handles && request->is_given_up && i < request->count; i++) {
		tfs_count_handle(request->session->fs, request->items[i].tensor.handle, -1);
		request->items[i].tensor.data = NULL;
		request->items[i].tensor.handle = 0;
	}
}

static void report(struct tensorfs_request *request)
{
	request->is_finished = true;
	if (request->options.flags & TENSORFS_ALL_OR_NONE && request->op == TENSORFS_OP_GET)
		tfs_entries_withhold(request);
	if (tfs_request_copies_out(request))
		tfs_entries_copy(request);
	for (size_t i = 0; i < request->count; i++) {
		request->items[i].status = tfs_request_status(request, request->entries[i].status);
		tfs_entry_report(request, i);
	}
	if (request->op >= TENSORFS_OP_PUT)
		release_entries(request);
}

int tensorfs_advance(struct tensorfs_request *request)
{
	struct tfs_why why;

	if (!request->is_allocating)
		return 0;

	int err = copy_and_publish(request, true, &why);

	if (err)
		fail_whole(request, err, &why);
	return !err;
}

int tensorfs_wait(struct tensorfs_request *request)
{
	struct tfs_why why;

	tensorfs_advance(request);
	if (!request->is_finished) {
		int err = await(request, &why);

		if (err)
			fail_whole(request, err, &why);
		else
			report(request);
	}
	return request->status
		       ? tfs_fail(tfs_last_error(), request->status, "%s", request->why.text)
		       : 0;
}

void tfs_request_destroy(struct tensorfs_request *request)
{
	struct tfs_session *session = request->session;

	tfs_request_close(request);
	if (session)
		tfs_session_put(session);
}

static int create_and_start(struct tensorfs *fs, enum tensorfs_op op, const char *step,
			    struct tensorfs_item *items, size_t count,
			    const struct tensorfs_options *options, bool is_async,
			    struct tensorfs_request **out)
{
	struct tensorfs_request *request = tfs_request_create(op, count, options);

	*out = NULL;
	if (!request)
		return fail_items(items, count,
				  tfs_fail(tfs_last_error(), -ENOMEM, "out of memory"));
	request->items = items;
	request->is_async = is_async;

	int err = start(request, fs, step, tfs_last_error());

	if (err)
		tfs_request_destroy(request);
	else
		*out = request;
	return err ? fail_items(items, count, err) : 0;
}

int tensorfs_run(struct tensorfs *fs, enum tensorfs_op op, const char *step,
		 struct tensorfs_item *items, size_t count, const struct tensorfs_options *options)
{
	struct tensorfs_request *request;
	int err = create_and_start(fs, op, step, items, count, options, false, &request);

	if (!request)
		return err;
	err = tensorfs_wait(request);
	tfs_request_destroy(request);
	return err;
}

int tensorfs_start(struct tensorfs *fs, enum tensorfs_op op, const char *step,
		   struct tensorfs_item *items, size_t count,
		   const struct tensorfs_options *options, struct tensorfs_request **request)
{
	return create_and_start(fs, op, step, items, count, options, true, request);
}

void tensorfs_request_free(struct tensorfs_request *request)
{
	if (!request)
		return;
	if (!request->is_finished) {
		bool holds_own =
			request->op == TENSORFS_OP_PUBLISH || request->op == TENSORFS_OP_RELEASE;

		request->options.poll = NULL;
		tensorfs_cancel(request);
		if (!tfs_request_await(request, NULL) && !holds_own)
			release_entries(request);
	}
	tfs_request_destroy(request);
}

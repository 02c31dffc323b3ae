/*
 * A batch, from the caller's items to the daemon's entries and back. PUT and GET take the same
 * entries through several operations; an entry that has failed is skipped by the later ones.
 */
#include "client/request.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "tensor/edge.h"
#include "tensor/key.h"

/* For the caller's stream, when the caller gave no timeout. */
#define STREAM_TIMEOUT_MS 300000

/* From this size on, a tensor's copy is worth overlapping with its transfer. */
#define OVERLAPPED_MIN (32 * TFS_MIB)

/* From this size on, one more message costs little beside the copy. */
#define LARGE_MIN TFS_MIB

#define NAMES_SHOWN 8

#define LIBRARY_FLAGS                                                                           \
	(TENSORFS_CONSUME | TENSORFS_ALL_OR_NONE | TENSORFS_ALL_STREAMS | TENSORFS_COPY_LATER | \
	 TENSORFS_MUST_FIT)

static void *stream_of(const struct tensorfs_request *request)
{
	const struct tensorfs_options *options = &request->options;
	bool gives_up = request->op == TENSORFS_OP_RELEASE || request->op == TENSORFS_OP_PUBLISH;

	if (gives_up && options->flags & TENSORFS_ALL_STREAMS)
		return TFS_ALL_STREAMS;
	if (options->stream == TFS_PER_THREAD_STREAM &&
	    !pthread_equal(request->caller, pthread_self()))
		return TFS_LEGACY_STREAM;
	return options->stream;
}

static int poll_caller(void *context)
{
	struct tensorfs_request *request = context;

	if (request->options.poll && !request->poll_err)
		request->poll_err = request->options.poll(request->options.context);
	request->is_cancelled |= request->poll_err != 0;
	return request->is_cancelled ? -ECANCELED : 0;
}

/* On the host, because a copy that was queued behind a stuck kernel could not be taken back. */
int tfs_request_await_stream(struct tensorfs_request *request, int gpu, struct tfs_why *why)
{
	if (gpu == TFS_HOST || request->waited & UINT64_C(1) << gpu)
		return 0;
	if (request->stream_err)
		return tfs_fail(why, request->stream_err, "the wait for its CUDA stream failed");

	uint64_t deadline_ms =
		request->deadline_ms ? request->deadline_ms : tfs_now_ms() + STREAM_TIMEOUT_MS;
	int err = tfs_gpu_wait(gpu, stream_of(request),
			       (struct tfs_patience){ deadline_ms, poll_caller, request }, why);

	if (err == -ECANCELED)
		err = tfs_fail(why, tfs_request_status(request, err), "it was cancelled");
	request->waited |= err ? 0 : UINT64_C(1) << gpu;
	return request->stream_err = err;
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
	if (options->budget && options->flags & TENSORFS_ALL_OR_NONE)
		return tfs_fail(why, -EINVAL, "a batch with a budget cannot be all or none");
	if (options->budget && options->budget < TENSORFS_BUDGET_MIN)
		return tfs_fail(why, -EINVAL, "a budget is in bytes, and at least %d",
				TENSORFS_BUDGET_MIN);
	return 0;
}

static bool can_lend(const struct tensorfs_request *request)
{
	return request->session->info.features & TENSORFS_HAS_TOKENS;
}

static int check_call(const struct tensorfs_request *request, const char *step, struct tfs_why *why)
{
	enum tensorfs_op op = request->op;

	if (op < TENSORFS_OP_ALLOC || op > TENSORFS_OP_CLONE ||
	    (op > TENSORFS_OP_RESERVE && op < TENSORFS_OP_PUT && op != TENSORFS_OP_SHARE))
		return tfs_fail(why, -EINVAL, "operation %u is not one that a batch can do", op);
	if (request->options.budget && op != TENSORFS_OP_GET)
		return tfs_fail(why, -EINVAL, "a budget is for a GET into the caller's own memory");
	if ((request->options.budget || op == TENSORFS_OP_SHARE) && !can_lend(request))
		return tfs_fail(
			why, -EPROTONOSUPPORT,
			"the daemon is older than shares and budgets; upgrade and restart it");
	if (request->options.flags & TFS_CACHE_FLAGS &&
	    !(request->session->info.features & TENSORFS_HAS_CACHES))
		return tfs_fail(
			why, -EPROTONOSUPPORT,
			"the daemon is older than the calls for caches; upgrade and restart it");
	if (request->options.flags & TENSORFS_SKIP_EXISTING && op != TENSORFS_OP_PUT &&
	    op != TENSORFS_OP_PUBLISH)
		return tfs_fail(why, -EINVAL, "only a PUT or a PUBLISH can skip keys that exist");
	if (request->count > TENSORFS_BATCH_MAX)
		return tfs_fail(why, -E2BIG, "a batch may have at most %d keys; split it",
				TENSORFS_BATCH_MAX);
	if (request->count && !request->items)
		return tfs_fail(why, -EINVAL, "the items are NULL");
	if (op == TENSORFS_OP_ALLOC || op == TENSORFS_OP_RELEASE)
		return 0;
	return step ? tfs_step_name_check(step, why) : tfs_fail(why, -EINVAL, "the step is NULL");
}

/* A node that refuses a whole batch looks at none of its entries. */
static void spread_refusal(struct tensorfs_request *request)
{
	for (size_t i = 0; i < request->count; i++)
		if (request->entries[i].status)
			return;
	for (size_t i = 0; i < request->count; i++)
		request->entries[i].status = request->batch->status;
}

static bool found_gpu_full(const struct tensorfs_request *request)
{
	for (size_t i = 0; i < request->count; i++)
		if (request->entries[i].status == -ENOSPC &&
		    request->entries[i].space > TENSORFS_HOST)
			return true;
	return false;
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
	spread_refusal(request);
	if (session->releaser.count && found_gpu_full(request))
		tfs_why_set(
			&request->why,
			"%s (this process has dropped GPU tensors whose streams are still busy)",
			request->why.text);
	pthread_mutex_lock(&session->lock);
	if (*session->map_error.text)
		tfs_why_set(&request->why, "%s (%s)", request->why.text, session->map_error.text);
	*session->map_error.text = '\0';
	pthread_mutex_unlock(&session->lock);
	return 0;
}

void tfs_request_set_async(struct tensorfs_request *request, bool is_async)
{
	if (request->is_async == is_async)
		return;
	pthread_mutex_lock(&request->session->lock);
	tfs_request_signal(request);
	request->is_async = is_async;
	pthread_mutex_unlock(&request->session->lock);
}

void tfs_request_release(struct tensorfs_request *request)
{
	bool holds = false;

	if (request->is_given_up || request->session->fs->is_inherited)
		return;
	for (size_t i = 0; i < request->count; i++) {
		request->entries[i].status = 0;
		holds |= request->entries[i].handle;
	}
	tfs_request_set_async(request, false);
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
	tfs_entries_await_stream(request);
	tfs_entries_copy(request);
	tfs_request_set_async(request, is_async);
	return tfs_request_submit(request, TENSORFS_OP_PUBLISH, why);
}

/* Has the node move the items' own memory, once the caller's stream is done with it. */
static int launch_lent(struct tensorfs_request *request, enum tensorfs_op op, struct tfs_why *why)
{
	if (!request->status)
		tfs_entries_await_stream(request);
	tfs_entries_withhold(request);
	tfs_request_lend(request);
	request->batch->terms.budget = request->options.budget;
	return tfs_request_submit(request, op, why);
}

/*
 * A GPU's own copies take no time beside any transfer. A started batch has promised when it copies.
 */
static bool is_worth_overlapping(const struct tensorfs_request *request)
{
	const uint32_t others = TENSORFS_ALL_OR_NONE | TENSORFS_TIED | TENSORFS_KEEP |
				TENSORFS_WAIT_FOR_ROOM | TENSORFS_EDGE_ONLY | TENSORFS_CONSUME |
				TENSORFS_SKIP_EXISTING;

	return request->count == 1 && request->entries->desc.size >= OVERLAPPED_MIN &&
	       request->entries->space == TENSORFS_HOST && !request->is_async && !request->status &&
	       !(request->options.flags & others) && can_lend(request) &&
	       !tfs_key_is_edge(request->items->key) && !request->items->tensor.base &&
	       !request->options.kernel;
}

static int launch_put(struct tensorfs_request *request, struct tfs_why *why)
{
	bool is_async = request->is_async;
	bool copies_later = is_async && request->options.flags & TENSORFS_COPY_LATER;

	if (request->carries)
		return copy_and_publish(request, is_async, why);
	if (is_worth_overlapping(request))
		return launch_lent(request, TENSORFS_OP_COPY_IN, why);
	tfs_request_set_async(request, copies_later);
	request->is_allocating = true;

	int err = tfs_request_submit(request, TENSORFS_OP_ALLOC, why);

	return err || copies_later ? err : copy_and_publish(request, is_async, why);
}

static int launch(struct tensorfs_request *request, struct tfs_why *why)
{
	if (request->op == TENSORFS_OP_PUT)
		return launch_put(request, why);
	if (request->op == TENSORFS_OP_SHARE)
		return launch_lent(request, TENSORFS_OP_SHARE, why);
	if (!tfs_request_copies_out(request))
		return tfs_request_submit(request, request->op, why);

	enum tensorfs_op op =
		request->options.flags & TENSORFS_CONSUME ? TENSORFS_OP_RECV : TENSORFS_OP_VIEW;

	request->batch->terms.flags |=
		TENSORFS_NO_GPU_SPARE |
		(request->op == TENSORFS_OP_GET ? TENSORFS_MATCH : TENSORFS_OWN_ON_GPU);
	if (request->options.budget ||
	    (request->op == TENSORFS_OP_GET && is_worth_overlapping(request)))
		return launch_lent(request, op, why);
	/* Afterwards, a wait that failed would lose the value. */
	if (op == TENSORFS_OP_RECV && request->op == TENSORFS_OP_GET)
		tfs_entries_await_stream(request);
	if (request->stream_err)
		tfs_entries_withhold(request);
	return tfs_request_submit(request, op, why);
}

/* Views that were dropped are too small to fill the pool, but may keep its holes apart. */
static void release_before_large(const struct tensorfs_request *request)
{
	bool is_large = false;

	if (request->op != TENSORFS_OP_ALLOC && request->op != TENSORFS_OP_PUT &&
	    request->op != TENSORFS_OP_GET)
		return;
	for (size_t i = 0; i < request->count && !is_large; i++)
		is_large = request->entries[i].desc.size >= LARGE_MIN;
	if (is_large)
		tfs_releases_flush(request->session);
}

/* An older daemon fails such a batch too, only later. */
static void ask_for_fit(struct tensorfs_request *request)
{
	uint32_t flag = request->op == TENSORFS_OP_GET ? TENSORFS_ALL_OR_NONE : TENSORFS_MUST_FIT;

	if (request->options.flags & flag &&
	    request->session->info.features & TENSORFS_HAS_MUST_FIT)
		request->batch->terms.flags |= TENSORFS_MUST_FIT;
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
	release_before_large(request);
	ask_for_fit(request);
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

static void explain_partial_write(struct tensorfs_request *request)
{
	struct tfs_why names = { "" };
	size_t whole = 0;

	for (size_t i = 0; i < request->count; i++)
		if (!request->items[i].status && whole++ < NAMES_SHOWN)
			tfs_why_set(&names, "%s%s '%.100s'", names.text, whole > 1 ? "," : ":",
				    request->items[i].key);
	tfs_why_set(&request->why,
		    "%.1000s; the destination is partly written, with %zu of %zu tensors whole%s%s",
		    request->why.text, whole, request->count, names.text,
		    whole > NAMES_SHOWN ? ", ..." : "");
}

static void report(struct tensorfs_request *request)
{
	bool is_share = request->op == TENSORFS_OP_SHARE;
	bool is_get = request->op == TENSORFS_OP_GET;
	bool is_all_or_none = is_share || (is_get && request->options.flags & TENSORFS_ALL_OR_NONE);

	request->is_finished = true;
	if (is_get && !(is_all_or_none && request->status))
		tfs_entries_await_stream(request);
	if (is_all_or_none)
		tfs_entries_withhold(request);
	if (tfs_request_copies_out(request) && !request->options.budget)
		tfs_entries_copy(request);
	for (size_t i = 0; i < request->count; i++) {
		request->items[i].status = tfs_request_status(request, request->entries[i].status);
		tfs_entry_report(request, i);
	}
	if (request->op >= TENSORFS_OP_PUT || (is_share && request->status))
		tfs_request_release(request);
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

/*
 * The node does not wait for a stopped process to copy, but a plain put has always outlasted that.
 */
static int await_or_put_again(struct tensorfs_request *request, struct tfs_why *why)
{
	int err = await(request, why);

	if (err || request->batch->op != TENSORFS_OP_COPY_IN || request->status != -EAGAIN)
		return err;
	tfs_request_revoke(request);
	request->status = request->entries->status = 0;
	request->is_allocating = true;
	err = tfs_request_submit(request, TENSORFS_OP_ALLOC, why);
	if (!err)
		err = copy_and_publish(request, false, why);
	return err ? err : await(request, why);
}

int tensorfs_wait(struct tensorfs_request *request)
{
	struct tfs_why why;

	tensorfs_advance(request);
	if (!request->is_finished) {
		int err = await_or_put_again(request, &why);

		if (request->op != TENSORFS_OP_SHARE || err || request->status)
			tfs_request_revoke(request);
		if (err)
			fail_whole(request, err, &why);
		else
			report(request);
		if (request->status && request->was_written)
			explain_partial_write(request);
	}
	return request->status
		       ? tfs_fail(tfs_last_error(), request->status, "%s", request->why.text)
		       : 0;
}

void tfs_request_destroy(struct tensorfs_request *request)
{
	struct tfs_session *session = request->session;

	tfs_request_revoke(request);
	tfs_request_close(request);
	if (session)
		tfs_session_put(session);
}

int tfs_request_start(struct tensorfs *fs, enum tensorfs_op op, const char *step,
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

	if (op == TENSORFS_OP_SHARE)
		return fail_items(items, count,
				  tfs_fail(tfs_last_error(), -EINVAL,
					   "a share outlasts its call; use tensorfs_share()"));

	int err = tfs_request_start(fs, op, step, items, count, options, false, &request);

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
	return tfs_request_start(fs, op, step, items, count, options, true, request);
}

void tensorfs_request_free(struct tensorfs_request *request)
{
	if (!request)
		return;
	tfs_request_revoke(request);
	if (request->is_finished && request->op == TENSORFS_OP_SHARE)
		tfs_request_release(request);
	if (!request->is_finished) {
		bool holds_own =
			request->op == TENSORFS_OP_PUBLISH || request->op == TENSORFS_OP_RELEASE;

		request->options.poll = NULL;
		tensorfs_cancel(request);
		if (!tfs_request_await(request, NULL) && !holds_own)
			tfs_request_release(request);
	}
	tfs_request_destroy(request);
}

/*
 * A batch, from the caller's items to the daemon's entries and back. PUT and GET take the same
 * entries through several operations; an entry that has failed is skipped by the later ones.
 */
#include "client/request.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/text.h"
#include "tensor/key.h"

/* For the caller's stream, when the caller gave no timeout. */
#define STREAM_TIMEOUT_MS 300000

#define NODE_FLAGS                                                                             \
	(TENSORFS_NO_WAIT | TENSORFS_EXCLUSIVE | TENSORFS_WAIT_FOR_ROOM | TENSORFS_EDGE_ONLY | \
	 TENSORFS_CHANGED | TENSORFS_TIED | TENSORFS_KEEP)
#define LIBRARY_FLAGS (TENSORFS_CONSUME | TENSORFS_ALL_OR_NONE | TENSORFS_ALL_STREAMS)

struct tfs_copier tfs_request_copier(const struct tensorfs_request *request)
{
	uint64_t deadline_ms =
		request->deadline_ms ? request->deadline_ms : tfs_now_ms() + STREAM_TIMEOUT_MS;

	return (struct tfs_copier){ .stream = request->options.stream, .deadline_ms = deadline_ms };
}

static int submit(struct tensorfs_request *request, uint32_t op, int event_fd, struct tfs_why *why)
{
	uint64_t now_ms = tfs_now_ms();

	if (request->deadline_ms)
		request->order->batch->terms.timeout_ms =
			tfs_max(request->deadline_ms, now_ms + 1) - now_ms;
	return tfs_order_submit(request->order, op, event_fd, why);
}

/* What the caller's poll has cancelled fails as the poll said. */
static int outcome_of(const struct tensorfs_request *request, int status)
{
	return status == -ECANCELED && request->order->poll_err ? request->order->poll_err : status;
}

static int await(struct tensorfs_request *request, struct tfs_why *why)
{
	struct tensorfs *fs = request->fs;
	const struct tensorfs_batch *batch = request->order->batch;
	int err = tfs_order_await(request->order, why);

	if (err || !batch->status || request->status)
		return err;
	request->status =
		tfs_fail(&request->why, outcome_of(request, batch->status), "%s", batch->message);
	pthread_mutex_lock(&fs->lock);
	if (*fs->map_error.text)
		tfs_why_set(&request->why, "%s (%s)", request->why.text, fs->map_error.text);
	*fs->map_error.text = '\0';
	pthread_mutex_unlock(&fs->lock);
	return 0;
}

/* Gives back whatever the entries still hold. Their results are gone after this. */
static void release_entries(struct tensorfs_request *request)
{
	bool holds = false;

	if (request->order->is_given_up)
		return;
	for (size_t i = 0; i < request->count; i++) {
		request->order->entries[i].status = 0;
		holds |= request->order->entries[i].handle;
	}
	if (holds && !submit(request, TENSORFS_OP_RELEASE, -1, NULL))
		tfs_order_await(request->order, NULL);
}

static int launch(struct tensorfs_request *request, struct tfs_why *why)
{
	uint32_t *flags = &request->order->batch->terms.flags;
	int err = 0;

	if (tfs_request_copies_out(request)) {
		*flags |= TENSORFS_NO_GPU_SPARE |
			  (request->op == TENSORFS_OP_GET ? TENSORFS_MATCH : TENSORFS_OWN_ON_GPU);
		return submit(request,
			      request->options.flags & TENSORFS_CONSUME ? TENSORFS_OP_RECV
									: TENSORFS_OP_VIEW,
			      request->event_fd, why);
	}
	if (request->op != TENSORFS_OP_PUT)
		return submit(request, request->op, request->event_fd, why);
	if (!request->carries && !(err = submit(request, TENSORFS_OP_ALLOC, -1, why)))
		err = await(request, why);
	if (err)
		return err;
	tfs_entries_copy(request);
	return submit(request, TENSORFS_OP_PUBLISH, request->event_fd, why);
}

int tfs_options_check(const struct tensorfs_options *options, struct tfs_why *why)
{
	const uint32_t at_odds = TENSORFS_CONSUME | TENSORFS_ALL_OR_NONE;

	if (options->flags & ~(NODE_FLAGS | LIBRARY_FLAGS) ||
	    !tfs_is_zero(options->reserved, sizeof(options->reserved)))
		return tfs_fail(
			why, -EINVAL,
			"the options have an unknown flag or a reserved field set; zero them first");
	if ((options->flags & at_odds) == at_odds)
		return tfs_fail(why, -EINVAL, "a batch that consumes cannot be all or none");
	return 0;
}

void tfs_terms_fill(struct tfs_order *order, const char *step,
		    const struct tensorfs_options *options)
{
	struct tensorfs_terms *terms = &order->batch->terms;

	*terms = (struct tensorfs_terms){ .timeout_ms = options->timeout_ms,
					  .ttl_ms = options->ttl_ms,
					  .flags = options->flags & NODE_FLAGS };
	tfs_copy_text(terms->step, sizeof(terms->step), step ? step : "");
	if (options->timeout_ms)
		order->deadline_ms =
			tfs_now_ms() + tfs_min(options->timeout_ms, TFS_TIMEOUT_MAX_MS);
	order->poll = options->poll;
	order->context = options->context;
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

static int start(struct tensorfs_request *request, const char *step, struct tfs_why *why)
{
	int err = tfs_connection_check(request->fs, why);

	if (!err)
		err = check_call(request, step, why);
	if (!err)
		err = tfs_options_check(&request->options, why);
	if (!err)
		err = tfs_order_open(request->fs, request->count, tfs_entries_plan(request),
				     &request->order, why);
	if (err)
		return err;
	tfs_terms_fill(request->order, step, &request->options);
	request->deadline_ms = request->order->deadline_ms;
	tfs_entries_fill(request);
	return launch(request, why);
}

static int fail_all(struct tensorfs_request *request, int err)
{
	for (size_t i = 0;
	     request->items && request->count <= TENSORFS_BATCH_MAX && i < request->count; i++)
		request->items[i].status = err;
	return err;
}

/* A frozen daemon may have taken them already, so they cannot stay the caller's. */
static void give_up_handles(struct tensorfs_request *request)
{
	if (!request->order->is_given_up ||
	    (request->op != TENSORFS_OP_PUBLISH && request->op != TENSORFS_OP_RELEASE))
		return;
	for (size_t i = 0; i < request->count; i++) {
		request->items[i].tensor.data = NULL;
		request->items[i].tensor.handle = 0;
	}
}

static void report(struct tensorfs_request *request)
{
	if (request->options.flags & TENSORFS_ALL_OR_NONE && request->op == TENSORFS_OP_GET)
		tfs_entries_withhold(request);
	if (tfs_request_copies_out(request))
		tfs_entries_copy(request);
	for (size_t i = 0; i < request->count; i++) {
		request->items[i].status = outcome_of(request, request->order->entries[i].status);
		tfs_entry_report(request, i);
	}
	if (request->op >= TENSORFS_OP_PUT)
		release_entries(request);
}

int tensorfs_wait(struct tensorfs_request *request)
{
	struct tfs_why why;

	if (!request->is_finished) {
		int err = await(request, &why);

		request->is_finished = true;
		if (err) {
			request->status =
				tfs_fail(&request->why, fail_all(request, err), "%s", why.text);
			give_up_handles(request);
		} else {
			report(request);
		}
	}
	return request->status
		       ? tfs_fail(tfs_last_error(), request->status, "%s", request->why.text)
		       : 0;
}

static void request_init(struct tensorfs_request *request, struct tensorfs *fs, enum tensorfs_op op,
			 struct tensorfs_item *items, size_t count,
			 const struct tensorfs_options *options)
{
	*request = (struct tensorfs_request){
		.fs = fs, .op = op, .items = items, .count = count, .event_fd = -1
	};
	if (options)
		request->options = *options;
}

int tensorfs_run(struct tensorfs *fs, enum tensorfs_op op, const char *step,
		 struct tensorfs_item *items, size_t count, const struct tensorfs_options *options)
{
	struct tensorfs_request request;

	request_init(&request, fs, op, items, count, options);

	int err = start(&request, step, tfs_last_error());

	err = err ? fail_all(&request, err) : tensorfs_wait(&request);
	if (request.order)
		tfs_order_close(request.order);
	return err;
}

int tensorfs_start(struct tensorfs *fs, enum tensorfs_op op, const char *step,
		   struct tensorfs_item *items, size_t count,
		   const struct tensorfs_options *options, struct tensorfs_request **request)
{
	struct tensorfs_request *new = malloc(sizeof(*new));

	*request = NULL;
	if (!new)
		return tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");
	request_init(new, fs, op, items, count, options);
	new->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	int err = new->event_fd < 0
			  ? tfs_fail_errno(tfs_last_error(), "cannot make a descriptor to poll")
			  : start(new, step, tfs_last_error());

	if (!err) {
		*request = new;
		return 0;
	}
	fail_all(new, err);
	new->is_finished = true;
	tensorfs_request_free(new);
	return err;
}

int tensorfs_request_fd(const struct tensorfs_request *request)
{
	return request->event_fd;
}

void tensorfs_cancel(struct tensorfs_request *request)
{
	tfs_order_cancel(request->order);
}

void tensorfs_request_free(struct tensorfs_request *request)
{
	if (!request)
		return;
	if (!request->is_finished) {
		bool holds_own =
			request->op == TENSORFS_OP_PUBLISH || request->op == TENSORFS_OP_RELEASE;

		request->order->poll = NULL;
		tfs_order_cancel(request->order);
		if (!tfs_order_await(request->order, NULL) && !holds_own)
			release_entries(request);
	}
	if (request->order)
		tfs_order_close(request->order);
	if (request->event_fd >= 0)
		close(request->event_fd);
	free(request);
}

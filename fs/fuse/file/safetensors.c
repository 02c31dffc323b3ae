/* Gathering a step's tensors for its .safetensors: a listing, a question for each key, a header. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "cluster/cluster.h"
#include "fs/fuse/file/virtual.h"
#include "tensor/formats/safetensors.h"

/* Enough for pulls to share batches, without an errand for every key of a large step at once. */
#define QUESTIONS_MAX 256

struct question {
	struct tfs_request request;
	struct bundle *bundle;
};

struct bundle {
	struct tfs_op *op;
	tfs_step_file_fn *done;
	bool fetches;
	int err;
	struct tfs_why why;
	struct tfs_buf names;
	size_t next_name, open_questions;
	struct tfs_buf tensors; /* of struct tfs_safetensor, whose `user` is a block or NULL */
	struct tfs_file_view view;
	struct tfs_job job; /* while it runs, it has `tensors`, the header and the next two */
	int header_err;
	struct tfs_why header_why;
	struct question questions[QUESTIONS_MAX];
};

static struct tfs_safetensor *tensors_of(const struct bundle *bundle, size_t *count)
{
	*count = bundle->tensors.size / sizeof(struct tfs_safetensor);
	return (void *)bundle->tensors.data;
}

static void fail(struct bundle *bundle, int err, const char *why)
{
	if (bundle->err)
		return;
	bundle->err = tfs_fail(&bundle->why, err, "no .safetensors of step %s: %s",
			       bundle->op->path.step, why);
	for (size_t i = 0; i < QUESTIONS_MAX; i++)
		tfs_core_cancel(&bundle->questions[i].request, err);
}

static void finish(struct bundle *bundle)
{
	size_t count;
	const struct tfs_safetensor *tensors = tensors_of(bundle, &count);

	bundle->view.size += bundle->view.header.size;
	bundle->view.id |= 1; /* 0 would be a placeholder's */
	for (size_t i = 0; bundle->fetches && i < count; i++) {
		tfs_file_view_add(&bundle->view, tensors[i].offset, tensors[i].user);
		tfs_block_unref(tensors[i].user);
	}
	if (bundle->err)
		tfs_file_view_finish(&bundle->view);
	bundle->done(bundle->op, bundle->err ? NULL : &bundle->view, bundle->err, bundle->why.text);
	tfs_buf_finish(&bundle->tensors);
	tfs_buf_finish(&bundle->names);
	free(bundle);
}

static void write_header(struct tfs_job *job)
{
	struct bundle *bundle = tfs_container_of(job, struct bundle, job);
	size_t count;
	struct tfs_safetensor *tensors = tensors_of(bundle, &count);

	bundle->header_err =
		tfs_safetensors_write(tensors, count, &bundle->view.header, &bundle->header_why);
}

static void on_header(struct tfs_job *job)
{
	struct bundle *bundle = tfs_container_of(job, struct bundle, job);

	if (bundle->header_err)
		fail(bundle, bundle->header_err, bundle->header_why.text);
	finish(bundle);
}

static void finish_if_answered(struct bundle *bundle)
{
	if (bundle->open_questions)
		return;
	if (bundle->err)
		finish(bundle);
	else
		tfs_workers_submit(bundle->op->mount->node->workers, &bundle->job, write_header,
				   on_header);
}

static void on_answer(struct tfs_request *request, const struct tfs_outcome *outcome);

static void ask(struct question *question, const char *key, enum tfs_verb verb, uint32_t flags)
{
	struct bundle *bundle = question->bundle;

	question->request = (struct tfs_request){
		.verb = verb,
		.flags = flags,
		.step = bundle->op->path.step,
		.key = key,
		.pid = tfs_thread_of(bundle->op->req),
		.done = on_answer,
	};
	bundle->open_questions++;
	tfs_core_submit(bundle->op->mount->core, &question->request);
}

/* The values of an edge key are on their way to somebody, and no part of the step's state. */
static const char *next_plain_key(struct bundle *bundle)
{
	while (bundle->next_name < bundle->names.size) {
		const char *key = (const char *)bundle->names.data + bundle->next_name;

		bundle->next_name += strlen(key) + 1;
		if (!tfs_key_is_edge(key))
			return key;
	}
	return NULL;
}

static void ask_next(struct question *question)
{
	struct bundle *bundle = question->bundle;
	const char *key = bundle->err ? NULL : next_plain_key(bundle);

	if (key && bundle->fetches)
		ask(question, key, TFS_GET, TENSORFS_NO_WAIT);
	else if (key)
		ask(question, key, TFS_STAT, TFS_FAIL_FAST);
}

static void include(struct bundle *bundle, const char *key, const struct tfs_outcome *outcome)
{
	struct tfs_safetensor tensor = { .name = key, .desc = outcome->meta.desc };

	if (outcome->block)
		tensor.user = tfs_block_ref(outcome->block);
	tfs_buf_append(&bundle->tensors, &tensor, sizeof(tensor));
	bundle->view.id ^= XXH3_64bits(&outcome->id, sizeof(outcome->id));
	bundle->view.size += tensor.desc.size;
	bundle->view.mtime_ns = tfs_max(bundle->view.mtime_ns, outcome->meta.mtime_ns);
}

/* A key that cannot be had at once has gone, or else is being replaced and is waited for. */
static void take_answer(struct question *question, const struct tfs_outcome *outcome)
{
	struct bundle *bundle = question->bundle;
	const char *key = question->request.key;
	bool was_fetch = question->request.verb == TFS_GET;

	if (outcome->status == -ENOENT && question->request.flags & TENSORFS_NO_WAIT) {
		ask(question, key, TFS_STAT, 0);
	} else if (!outcome->status && bundle->fetches && !was_fetch) {
		ask(question, key, TFS_GET, 0);
	} else if (outcome->status && (was_fetch || outcome->status != -ENOENT)) {
		fail(bundle, outcome->status, outcome->why);
	} else {
		if (!outcome->status && outcome->meta.type == TFS_FILE)
			include(bundle, key, outcome);
		ask_next(question);
	}
}

static void on_answer(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct question *question = tfs_container_of(request, struct question, request);
	struct bundle *bundle = question->bundle;

	bundle->open_questions--;
	if (!bundle->err)
		take_answer(question, outcome);
	finish_if_answered(bundle);
}

/* A listing leaves out the keys of a silent home, and the file must not. */
static bool has_silent_home(const struct tfs_node *node)
{
	const struct tfs_view *view = &node->membership.view;

	for (size_t i = 0; i < view->count; i++)
		if (!view->members[i].is_away && !view->members[i].is_lead &&
		    !tfs_cluster_is_up(node, &view->members[i]))
			return true;
	return false;
}

static void on_listed(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct bundle *bundle = op->context;

	if (outcome->status)
		fail(bundle, outcome->status, outcome->why);
	else if (has_silent_home(op->mount->node))
		fail(bundle, -EHOSTDOWN,
		     "a node that may know of more keys is unreachable; see .sys/nodes");
	tfs_buf_append(&bundle->names, outcome->names.data, outcome->names.size);
	for (size_t i = 0; i < QUESTIONS_MAX; i++) {
		bundle->questions[i].bundle = bundle;
		ask_next(&bundle->questions[i]);
	}
	finish_if_answered(bundle);
}

static void interrupt(struct tfs_op *op)
{
	fail(op->context, -EINTR, "the wait was cancelled");
}

void tfs_step_file_gather(struct tfs_op *op, bool fetches, tfs_step_file_fn *done)
{
	struct bundle *bundle = tfs_alloc(sizeof(*bundle));

	bundle->op = op;
	bundle->done = done;
	bundle->fetches = fetches;
	op->context = bundle;
	tfs_op_ask(op,
		   &(struct tfs_request){ .verb = TFS_LIST, .flags = fetches ? 0 : TFS_FAIL_FAST },
		   on_listed);
	if (fetches)
		tfs_op_allow_interrupt(op, interrupt);
}

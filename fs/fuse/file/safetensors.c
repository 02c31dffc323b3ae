/* Gathering a step's tensors for its .safetensors: a listing, a question for each key, a header. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "cluster/cluster.h"
#include "fs/fuse/file/virtual.h"
#include "tensor/formats/safetensors.h"

/* Enough for pulls to share sets, without an operation for every key of a large step at once. */
#define QUESTIONS_MAX 256

struct question {
	struct tfs_request request;
	struct step_file *step_file;
};

struct step_file {
	struct tfs_op *op;
	tfs_step_file_fn *done;
	bool fetches;
	int err;
	struct tfs_why why;
	struct tfs_buf names;
	size_t next_name, open_questions;
	struct tfs_buf tensors; /* of struct tfs_safetensor, whose `user` is a block or NULL */
	struct tfs_virtual_file view;
	struct tfs_job job; /* while it runs, it has `tensors`, the header and the next two */
	int header_err;
	struct tfs_why header_why;
	struct question questions[QUESTIONS_MAX];
};

static struct tfs_safetensor *tensors_of(const struct step_file *step_file, size_t *count)
{
	*count = step_file->tensors.size / sizeof(struct tfs_safetensor);
	return (void *)step_file->tensors.data;
}

static void fail(struct step_file *step_file, int err, const char *why)
{
	if (step_file->err)
		return;
	step_file->err = tfs_fail(&step_file->why, err, "no .safetensors of step %s: %s",
				  step_file->op->path.step, why);
	for (size_t i = 0; i < QUESTIONS_MAX; i++)
		tfs_core_cancel(&step_file->questions[i].request, err);
}

static void finish(struct step_file *step_file)
{
	size_t count;
	const struct tfs_safetensor *tensors = tensors_of(step_file, &count);

	step_file->view.size += step_file->view.header.size;
	step_file->view.id |= 1; /* 0 would be a placeholder's */
	for (size_t i = 0; step_file->fetches && i < count; i++) {
		tfs_virtual_file_add(&step_file->view, tensors[i].offset, tensors[i].user);
		tfs_block_unref(tensors[i].user);
	}
	if (step_file->err)
		tfs_virtual_file_finish(&step_file->view);
	step_file->done(step_file->op, step_file->err ? NULL : &step_file->view, step_file->err,
			step_file->why.text);
	tfs_buf_finish(&step_file->tensors);
	tfs_buf_finish(&step_file->names);
	free(step_file);
}

static void write_header(struct tfs_job *job)
{
	struct step_file *step_file = tfs_container_of(job, struct step_file, job);
	size_t count;
	struct tfs_safetensor *tensors = tensors_of(step_file, &count);

	step_file->header_err = tfs_safetensors_write(tensors, count, &step_file->view.header,
						      &step_file->header_why);
}

static void on_header(struct tfs_job *job)
{
	struct step_file *step_file = tfs_container_of(job, struct step_file, job);

	if (step_file->header_err)
		fail(step_file, step_file->header_err, step_file->header_why.text);
	finish(step_file);
}

static void finish_if_answered(struct step_file *step_file)
{
	if (step_file->open_questions)
		return;
	if (step_file->err)
		finish(step_file);
	else
		tfs_workers_submit(step_file->op->mount->store->workers, &step_file->job,
				   write_header, on_header);
}

static void on_answer(struct tfs_request *request, const struct tfs_outcome *outcome);

static void ask(struct question *question, const char *key, enum tfs_verb verb, uint32_t flags)
{
	struct step_file *step_file = question->step_file;

	question->request = (struct tfs_request){
		.verb = verb,
		.flags = flags,
		.step = step_file->op->path.step,
		.key = key,
		.pid = tfs_thread_of(step_file->op->req),
		.done = on_answer,
	};
	step_file->open_questions++;
	tfs_core_submit(step_file->op->mount->core, &question->request);
}

/* The values of an edge key are on their way to somebody, and no part of the step's state. */
static const char *next_plain_key(struct step_file *step_file)
{
	while (step_file->next_name < step_file->names.size) {
		const char *key = (const char *)step_file->names.data + step_file->next_name;

		step_file->next_name += strlen(key) + 1;
		if (!tfs_key_is_edge(key))
			return key;
	}
	return NULL;
}

static void ask_next(struct question *question)
{
	struct step_file *step_file = question->step_file;
	const char *key = step_file->err ? NULL : next_plain_key(step_file);

	if (key && step_file->fetches)
		ask(question, key, TFS_GET, TENSORFS_NO_WAIT);
	else if (key)
		ask(question, key, TFS_STAT, TFS_FAIL_FAST);
}

static void include(struct step_file *step_file, const char *key, const struct tfs_outcome *outcome)
{
	struct tfs_safetensor tensor = { .name = key, .desc = outcome->meta.desc };

	if (outcome->block)
		tensor.user = tfs_block_ref(outcome->block);
	tfs_buf_append(&step_file->tensors, &tensor, sizeof(tensor));
	step_file->view.id ^= XXH3_64bits(&outcome->id, sizeof(outcome->id));
	step_file->view.size += tensor.desc.size;
	step_file->view.mtime_ns = tfs_max(step_file->view.mtime_ns, outcome->meta.mtime_ns);
}

/* A key that cannot be had at once has gone, or else is being replaced and is waited for. */
static void take_answer(struct question *question, const struct tfs_outcome *outcome)
{
	struct step_file *step_file = question->step_file;
	const char *key = question->request.key;
	bool was_fetch = question->request.verb == TFS_GET;

	if (outcome->status == -ENOENT && question->request.flags & TENSORFS_NO_WAIT) {
		ask(question, key, TFS_STAT, 0);
	} else if (!outcome->status && step_file->fetches && !was_fetch) {
		ask(question, key, TFS_GET, 0);
	} else if (outcome->status && (was_fetch || outcome->status != -ENOENT)) {
		fail(step_file, outcome->status, outcome->why);
	} else {
		if (!outcome->status && outcome->meta.type == TFS_FILE)
			include(step_file, key, outcome);
		ask_next(question);
	}
}

static void on_answer(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct question *question = tfs_container_of(request, struct question, request);
	struct step_file *step_file = question->step_file;

	step_file->open_questions--;
	if (!step_file->err)
		take_answer(question, outcome);
	finish_if_answered(step_file);
}

static void on_listed(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct step_file *step_file = op->context;

	if (outcome->status)
		fail(step_file, outcome->status, outcome->why);
	tfs_buf_append(&step_file->names, outcome->names.data, outcome->names.size);
	for (size_t i = 0; i < QUESTIONS_MAX; i++) {
		step_file->questions[i].step_file = step_file;
		ask_next(&step_file->questions[i]);
	}
	finish_if_answered(step_file);
}

static void interrupt(struct tfs_op *op)
{
	fail(op->context, -EINTR, "the wait was cancelled");
}

void tfs_step_file_gather(struct tfs_op *op, bool fetches, tfs_step_file_fn *done)
{
	struct step_file *step_file = tfs_alloc(sizeof(*step_file));

	step_file->op = op;
	step_file->done = done;
	step_file->fetches = fetches;
	op->context = step_file;
	tfs_op_ask(op,
		   &(struct tfs_request){ .verb = TFS_LIST,
					  .flags = TFS_EVERY_HOME | (fetches ? 0 : TFS_FAIL_FAST) },
		   on_listed);
	if (fetches)
		tfs_op_allow_interrupt(op, interrupt);
}

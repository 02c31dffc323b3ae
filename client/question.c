#include "client/question.h"

#include <errno.h>
#include <stdlib.h>

#include "tensor/key.h"

/* Pages of the command buffer that stay untouched cost nothing, but giving them back is a call. */
#define USUAL_ROOM (8 * TFS_MIB)
#define INQUIRY_ROOM (288 * TFS_MIB)

static int check(const struct tfs_question *question, const struct tensorfs_options *options,
		 struct tfs_why *why)
{
	int err = tfs_options_check(options, why);

	if (!err && question->step)
		err = tfs_step_name_check(question->step, why);
	if (err || question->op == TENSORFS_OP_LIST)
		return err;
	if (question->op > TENSORFS_OP_HOLDERS)
		return question->key && strlen(question->key) <= TENSORFS_KEY_MAX
			       ? 0
			       : tfs_fail(why, -EINVAL, "the name is NULL, or too long");
	if (!question->step || !question->key)
		return tfs_fail(why, -EINVAL, "the step or the key is NULL");
	if ((question->head.iov_len && !question->head.iov_base) ||
	    (question->body.iov_len && !question->body.iov_base))
		return tfs_fail(why, -EINVAL, "step %s, key '%.300s': the operand is NULL",
				question->step, question->key);
	if (tfs_max(question->head.iov_len, question->body.iov_len) > TENSORFS_UPDATE_MAX)
		return tfs_fail(why, -E2BIG,
				"step %s, key '%.300s': an atomic operation takes at most %d bytes",
				question->step, question->key, TENSORFS_UPDATE_MAX);
	return tfs_key_check(question->key, why);
}

static char *put(char *at, struct iovec bytes)
{
	return bytes.iov_len ? mempcpy(at, bytes.iov_base, bytes.iov_len) : at;
}

/* For the answer. An inquiry is never asked twice, since a trace's spans are given only once. */
static uint64_t room_for(const struct tfs_question *question)
{
	switch (question->op) {
	case TENSORFS_OP_LIST:
		return USUAL_ROOM;
	case TENSORFS_OP_SYS:
		return question->head.iov_len ? INQUIRY_ROOM : USUAL_ROOM;
	case TENSORFS_OP_COMPARE_SET:
		return TENSORFS_UPDATE_MAX;
	default:
		return 16 * TFS_KIB;
	}
}

static int place(struct tensorfs_request *request, const struct tfs_question *question,
		 uint64_t room, struct tfs_why *why)
{
	struct iovec key = { (char *)question->key, question->key ? strlen(question->key) : 0 };
	uint64_t length = question->head.iov_len + tfs_max(question->body.iov_len, room);
	uint32_t offset = sizeof(struct tensorfs_batch) + sizeof(struct tensorfs_entry);
	int err = tfs_request_place(request, request->session, question->step, key.iov_len + length,
				    why);

	if (err)
		return err;
	if (question->op == TENSORFS_OP_LIST && question->head.iov_len &&
	    !(request->session->info.features & TENSORFS_HAS_CACHES))
		return tfs_fail(why, -EPROTONOSUPPORT,
				"the daemon is older than prefixes; upgrade and restart it");
	request->entries[0] = (struct tensorfs_entry){
		.key_offset = offset,
		.key_length = (uint32_t)key.iov_len,
		.data_offset = offset + (uint32_t)key.iov_len,
		.data_length = (uint32_t)length,
		.head_length = (uint32_t)question->head.iov_len,
		.id = question->id,
		.desc.size = question->body.iov_len,
	};
	put(put(put((char *)request->batch + offset, key), question->head), question->body);
	return 0;
}

/* What the program has dropped counts as unused, though the node may not have been told yet. */
static int prepare_trim(struct tensorfs_request *request, struct tfs_why *why)
{
	tfs_releases_flush(request->session);
	return tfs_space_of_device(request->session, request->options.device,
				   &request->entries->space, why);
}

static int start(struct tensorfs *fs, const struct tfs_question *question,
		 const struct tensorfs_options *options, bool is_async, uint64_t room,
		 struct tensorfs_request **out)
{
	struct tensorfs_request *request = tfs_request_create(question->op, 1, options);
	struct tfs_why *why = tfs_last_error();

	*out = NULL;
	if (!request)
		return tfs_fail(why, -ENOMEM, "out of memory");
	request->is_async = is_async;

	int err = tfs_session_get(fs, &request->session, why);

	if (!err)
		err = check(question, &request->options, why);
	if (!err)
		err = place(request, question, room, why);
	if (!err && question->op == TENSORFS_OP_TRIM)
		err = prepare_trim(request, why);
	if (!err)
		err = tfs_request_submit(request, question->op, why);
	if (err)
		tfs_request_destroy(request);
	else
		*out = request;
	return err;
}

int tfs_question_start(struct tensorfs *fs, const struct tfs_question *question,
		       const struct tensorfs_options *options, bool is_async,
		       struct tensorfs_request **request)
{
	return start(fs, question, options, is_async, room_for(question), request);
}

/* After -EOVERFLOW, `answer` has the size that was needed. */
static int copy_answer(const struct tensorfs_request *request, struct iovec *answer)
{
	const struct tensorfs_entry *entry = request->entries;

	answer->iov_len = entry->desc.size;
	if (answer->iov_len > entry->data_length - entry->head_length)
		return tfs_fail(tfs_last_error(), -EOVERFLOW, "the node's answer is too large");
	answer->iov_base = malloc(answer->iov_len + 1);
	if (!answer->iov_base)
		return tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");
	*put(answer->iov_base,
	     (struct iovec){ (char *)request->batch + entry->data_offset + entry->head_length,
			     answer->iov_len }) = '\0';
	return 0;
}

int tfs_question_finish(struct tensorfs_request *request, struct iovec *answer)
{
	const struct tensorfs_batch *batch = request->batch;
	int err = tfs_request_await(request, tfs_last_error());

	*answer = (struct iovec){ 0 };
	request->is_finished = true;
	if (!err && (!batch->status || batch->status == -EEXIST))
		err = copy_answer(request, answer);
	if (!err && batch->status)
		err = tfs_fail(tfs_last_error(), tfs_request_status(request, batch->status), "%s",
			       batch->message);
	return err;
}

/* A listing or a table that did not fit changes nothing, and so can be asked for again. */
int tfs_ask(struct tensorfs *fs, const struct tfs_question *question,
	    const struct tensorfs_options *options, struct iovec *answer)
{
	struct iovec bytes = { 0 };
	uint64_t room = room_for(question);
	int err;

	do {
		struct tensorfs_request *request;

		err = start(fs, question, options, false, room, &request);
		if (!request)
			break;
		err = tfs_question_finish(request, &bytes);
		tfs_request_destroy(request);
		room = bytes.iov_len + bytes.iov_len / 4;
	} while (err == -EOVERFLOW && room_for(question) == USUAL_ROOM);
	if (answer)
		*answer = bytes;
	else
		free(bytes.iov_base);
	return err;
}

/* The calls whose question and answer are a few bytes on the command buffer: listings and atomic
 * updates. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/request.h"
#include "common/text.h"
#include "tensor/key.h"

#define COUNTER_SIZE 24
#define FIRST_LISTING_ROOM (8 * TFS_MIB) /* pages that stay untouched cost nothing */

struct question {
	enum tensorfs_op op;
	const char *step, *key;
	struct iovec head, body;
	uint64_t room; /* for the answer */
};

static int check(struct tensorfs *fs, const struct question *question,
		 const struct tensorfs_options *options, struct tfs_why *why)
{
	int err = tfs_connection_check(fs, why);

	if (!err)
		err = tfs_options_check(options, why);
	if (!err && question->step)
		err = tfs_step_name_check(question->step, why);
	if (err || question->op == TENSORFS_OP_LIST)
		return err;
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

static int open_order(struct tensorfs *fs, const struct question *question,
		      struct tfs_order **order, struct tfs_why *why)
{
	struct iovec key = { (char *)question->key, question->key ? strlen(question->key) : 0 };
	uint64_t length = question->head.iov_len + tfs_max(question->body.iov_len, question->room);
	uint32_t offset = sizeof(struct tensorfs_batch) + sizeof(struct tensorfs_entry);
	int err = tfs_order_open(fs, 1, key.iov_len + length, order, why);

	if (err)
		return err;
	(*order)->entries[0] = (struct tensorfs_entry){
		.key_offset = offset,
		.key_length = (uint32_t)key.iov_len,
		.data_offset = offset + (uint32_t)key.iov_len,
		.data_length = (uint32_t)length,
		.head_length = (uint32_t)question->head.iov_len,
		.desc.size = question->body.iov_len,
	};
	put(put(put((char *)(*order)->batch + offset, key), question->head), question->body);
	return 0;
}

/* `answer` gets a size even if the bytes did not fit, and has no data then. */
static int copy_answer(const struct tfs_order *order, uint64_t room, struct iovec *answer)
{
	const struct tensorfs_entry *entry = order->entries;

	answer->iov_len = entry->desc.size;
	if (answer->iov_len > room)
		return 0;
	answer->iov_base = malloc(answer->iov_len + 1);
	if (!answer->iov_base)
		return tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");
	memcpy(answer->iov_base, (char *)order->batch + entry->data_offset + entry->head_length,
	       answer->iov_len);
	return 0;
}

/* What the caller's poll has cancelled fails as the poll said. */
static int status_of(const struct tfs_order *order)
{
	return order->batch->status == -ECANCELED && order->poll_err ? order->poll_err
								     : order->batch->status;
}

static int ask(struct tensorfs *fs, const struct question *question,
	       const struct tensorfs_options *options, struct iovec *answer)
{
	static const struct tensorfs_options defaults;
	struct tfs_why *why = tfs_last_error();
	struct tfs_order *order;
	int err = check(fs, question, options ? options : &defaults, why);

	*answer = (struct iovec){ 0 };
	if (err || (err = open_order(fs, question, &order, why)))
		return err;
	tfs_terms_fill(order, question->step, options ? options : &defaults);
	err = tfs_order_submit(order, question->op, -1, why);
	if (!err)
		err = tfs_order_await(order, why);
	if (!err && (!order->batch->status || order->batch->status == -EEXIST))
		err = copy_answer(order, question->room, answer);
	if (!err && order->batch->status)
		err = tfs_fail(why, status_of(order), "%s", order->batch->message);
	tfs_order_close(order);
	return err;
}

int tensorfs_add(struct tensorfs *fs, const char *step, const char *key, int64_t amount,
		 const struct tensorfs_options *options, int64_t *sum)
{
	char text[COUNTER_SIZE];
	struct iovec answer, operand = { text, (size_t)sprintf(text, "%" PRId64, amount) };
	int err = ask(fs,
		      &(struct question){ TENSORFS_OP_ADD, step, key, .body = operand,
					  .room = COUNTER_SIZE },
		      options, &answer);

	if (!err && sum && tfs_parse_counter(answer.iov_base, answer.iov_len, sum))
		err = tfs_fail(tfs_last_error(), -EPROTO, "the node's answer is not a number");
	free(answer.iov_base);
	return err;
}

int tensorfs_append(struct tensorfs *fs, const char *step, const char *key, struct iovec bytes,
		    const struct tensorfs_options *options)
{
	struct iovec answer;
	int err = ask(fs, &(struct question){ TENSORFS_OP_APPEND, step, key, .body = bytes },
		      options, &answer);

	free(answer.iov_base);
	return err;
}

int tensorfs_compare_set(struct tensorfs *fs, const char *step, const char *key,
			 struct iovec expected, struct iovec desired,
			 const struct tensorfs_options *options, struct iovec *found)
{
	struct iovec answer;
	int err = ask(fs,
		      &(struct question){ TENSORFS_OP_COMPARE_SET, step, key, expected, desired,
					  TENSORFS_UPDATE_MAX },
		      options, &answer);

	if (found)
		*found = err == -EEXIST ? answer : (struct iovec){ 0 };
	if (!found || err != -EEXIST)
		free(answer.iov_base);
	return err;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Every node names the steps that it knows, so names repeat. */
static int sort_names(struct iovec text, char ***names, size_t *count)
{
	size_t total = 0;

	for (size_t i = 0; i < text.iov_len; i++)
		total += !((const char *)text.iov_base)[i];
	*names = malloc((total + 1) * sizeof(**names) + text.iov_len);
	if (!*names)
		return tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");

	char *name = (char *)(*names + total + 1);

	put(name, text);
	for (size_t i = 0; i < total; i++, name += strlen(name) + 1)
		(*names)[i] = name;
	qsort(*names, total, sizeof(**names), compare_names);
	for (size_t i = 0; i < total; i++)
		if (!*count || strcmp((*names)[i], (*names)[*count - 1]) != 0)
			(*names)[(*count)++] = (*names)[i];
	(*names)[*count] = NULL;
	return 0;
}

int tensorfs_list(struct tensorfs *fs, const char *step, char ***names, size_t *count)
{
	struct question question = { TENSORFS_OP_LIST, step, .room = FIRST_LISTING_ROOM };
	struct iovec text;
	int err;

	*names = NULL;
	*count = 0;
	while (!(err = ask(fs, &question, NULL, &text)) && !text.iov_base)
		question.room = text.iov_len + text.iov_len / 4;
	if (!err)
		err = sort_names(text, names, count);
	free(text.iov_base);
	return err;
}

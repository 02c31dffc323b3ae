/*
 * The calls whose question and answer are a few bytes on the command buffer: listings and atomic
 * updates.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/question.h"
#include "common/text.h"

#define COUNTER_SIZE 24

int tensorfs_add(struct tensorfs *fs, const char *step, const char *key, int64_t amount,
		 const struct tensorfs_options *options, int64_t *sum)
{
	char text[COUNTER_SIZE];
	struct iovec answer, operand = { text, (size_t)sprintf(text, "%" PRId64, amount) };
	int err = tfs_ask(fs, &(struct tfs_question){ TENSORFS_OP_ADD, step, key, .body = operand },
			  options, &answer);

	if (!err && sum && tfs_parse_counter(answer.iov_base, answer.iov_len, sum))
		err = tfs_fail(tfs_last_error(), -EPROTO, "the node's answer is not a number");
	free(answer.iov_base);
	return err;
}

int tensorfs_append(struct tensorfs *fs, const char *step, const char *key, struct iovec bytes,
		    const struct tensorfs_options *options)
{
	return tfs_ask(fs, &(struct tfs_question){ TENSORFS_OP_APPEND, step, key, .body = bytes },
		       options, NULL);
}

int tensorfs_compare_set(struct tensorfs *fs, const char *step, const char *key,
			 struct iovec expected, struct iovec desired,
			 const struct tensorfs_options *options, struct iovec *found)
{
	struct iovec answer;
	int err = tfs_ask(
		fs, &(struct tfs_question){ TENSORFS_OP_COMPARE_SET, step, key, expected, desired },
		options, &answer);

	if (found)
		*found = err == -EEXIST ? answer : (struct iovec){ 0 };
	if (!found || err != -EEXIST)
		free(answer.iov_base);
	return err;
}

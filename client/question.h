/* The calls whose question and answer are a few bytes in the command buffer, and no tensor. */
#ifndef TFS_CLIENT_QUESTION_H
#define TFS_CLIENT_QUESTION_H

#include "client/request.h"

struct tfs_question {
	enum tensorfs_op op;
	const char *step, *key;
	struct iovec head, body;
	uint64_t id;
};

/* On success, *request is for tfs_question_finish() and then tensorfs_request_free(). */
int tfs_question_start(struct tensorfs *fs, const struct tfs_question *question,
		       const struct tensorfs_options *options, bool is_async,
		       struct tensorfs_request **request);
/*
 * Waits for the answer, which has a NUL after it and which the caller frees. There is one after
 * success and after -EEXIST, and otherwise its iov_base is NULL.
 */
int tfs_question_finish(struct tensorfs_request *request, struct iovec *answer);

/* Both steps. `answer` may be NULL. */
int tfs_ask(struct tensorfs *fs, const struct tfs_question *question,
	    const struct tensorfs_options *options, struct iovec *answer);

#endif

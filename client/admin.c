/* Listings, settings, and the calls of <tensorfs/admin.h>. */
#include <errno.h>
#include <stdlib.h>
#include <tensorfs/admin.h>

#include "client/question.h"

/* For which a trim waits for the kernels on the GPU tensors that the caller has dropped. */
#define RELEASES_TIMEOUT_MS 1000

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

	memcpy(name, text.iov_base, text.iov_len);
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
	return tensorfs_list_prefix(fs, step, NULL, names, count);
}

int tensorfs_list_prefix(struct tensorfs *fs, const char *step, const char *prefix, char ***names,
			 size_t *count)
{
	struct tfs_question question = { TENSORFS_OP_LIST, step,
					 .head = { (void *)prefix, prefix ? strlen(prefix) : 0 } };
	struct iovec text;
	int err = tfs_ask(fs, &question, NULL, &text);

	*names = NULL;
	*count = 0;
	if (!err)
		err = sort_names(text, names, count);
	free(text.iov_base);
	return err;
}

static int ask_for_text(struct tensorfs *fs, const struct tfs_question *question,
			const struct tensorfs_options *options, char **text)
{
	struct iovec answer;
	int err = tfs_ask(fs, question, options, text ? &answer : NULL);

	if (text)
		*text = answer.iov_base;
	return err;
}

int tensorfs_configure(struct tensorfs *fs, const char *step, const char *settings,
		       const struct tensorfs_options *options, char **now)
{
	return ask_for_text(
		fs, &(struct tfs_question){ TENSORFS_OP_CONFIGURE, step, settings ? settings : "" },
		options, now);
}

int tensorfs_holders(struct tensorfs *fs, const char *step, const char *key,
		     const struct tensorfs_options *options, char **names)
{
	return ask_for_text(fs, &(struct tfs_question){ TENSORFS_OP_HOLDERS, step, key }, options,
			    names);
}

int tensorfs_sys(struct tensorfs *fs, const char *name, const struct tensorfs_options *options,
		 char **text)
{
	return ask_for_text(fs, &(struct tfs_question){ TENSORFS_OP_SYS, .key = name ? name : "" },
			    options, text);
}

int tensorfs_inquire(struct tensorfs *fs, const char *question,
		     const struct tensorfs_options *options, char **answers)
{
	struct iovec head = { (char *)question, question ? strlen(question) : 0 };

	return ask_for_text(fs, &(struct tfs_question){ TENSORFS_OP_SYS, NULL, "inquiry", head },
			    options, answers);
}

int tensorfs_stop(struct tensorfs *fs, uint32_t flags, const struct tensorfs_options *options,
		  char **summary)
{
	return ask_for_text(fs, &(struct tfs_question){ TENSORFS_OP_STOP, .key = "", .id = flags },
			    options, summary);
}

int tensorfs_forget(struct tensorfs *fs, const char *node, const struct tensorfs_options *options)
{
	return tfs_ask(fs, &(struct tfs_question){ TENSORFS_OP_FORGET, .key = node }, options,
		       NULL);
}

int tensorfs_trim(struct tensorfs *fs, const struct tensorfs_options *options, uint64_t *size)
{
	struct tfs_session *session;
	char *text;

	if (!tfs_session_get(fs, &session, tfs_last_error())) {
		tfs_releaser_await(&session->releaser, tfs_now_ms() + RELEASES_TIMEOUT_MS);
		tfs_session_put(session);
	}

	int err = ask_for_text(fs, &(struct tfs_question){ TENSORFS_OP_TRIM, .key = "" }, options,
			       &text);

	if (size)
		*size = err ? 0 : strtoull(text, NULL, 10);
	free(text);
	return err;
}

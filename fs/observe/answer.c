/*
 * This node's answer to an inquiry. Each line of the question names a topic, and gets a paragraph:
 * a line "NODE TOPIC", a table, and an empty line. A topic that is not known here gets nothing.
 */
#include "fs/observe/tables.h"

#define TOPICS_MAX 16
#define WORDS_MAX 257

/* The whole of `waiting`, `pins` and `steps` can be too much, so summaries stand in for them. */
static const struct topic {
	const char *name;
	tfs_print_fn *print;
	tfs_print_for_fn *print_for;
} topics[] = {
	{ "waiting", tfs_sys_print_oldest },	{ "pins", tfs_sys_print_pinners },
	{ "unheard", tfs_sys_print_unheard },	{ "clues", NULL, tfs_sys_print_clues },
	{ "spans", NULL, tfs_sys_print_spans }, { "steps", tfs_sys_print_largest_steps },
	{ "holders", tfs_sys_print_holders },	{ "full-steps", tfs_sys_print_full_steps },
};

static struct topic find_topic(const char *name)
{
	for (size_t i = 0; i < TFS_COUNT(topics); i++)
		if (!strcmp(topics[i].name, name))
			return topics[i];
	return (struct topic){ name, tfs_sys_find(name) };
}

/* Keeps the whole rows that fit, with room for the empty line. */
static void cut_to_fit(struct tfs_buf *answer)
{
	if (answer->size < TFS_ANSWER_MAX)
		return;

	const uint8_t *last = memrchr(answer->data, '\n', TFS_ANSWER_MAX - 1);

	answer->size = (size_t)(last + 1 - answer->data);
}

static void answer_line(struct tfs_observer *observer, char *line, struct tfs_buf *answer)
{
	char *words[WORDS_MAX];
	size_t count = tfs_columns_split(line, words, WORDS_MAX);
	struct topic topic = find_topic(count ? words[0] : "");

	if (!topic.print && !topic.print_for)
		return;
	tfs_buf_printf(answer, "%s %s\n", observer->cluster->config->name, topic.name);
	if (topic.print)
		topic.print(observer, answer);
	else
		topic.print_for(observer, words + 1, count - 1, answer);
	cut_to_fit(answer);
	tfs_buf_printf(answer, "\n");
}

void tfs_sys_answer(void *observer, struct tfs_bytes question, struct tfs_buf *out)
{
	struct tfs_buf text = { 0 }, answer = { 0 };

	tfs_buf_append(&text, question.data, question.size);
	tfs_put_u8(&text, '\0');

	char *rest = (char *)text.data;

	for (size_t i = 0; rest && i < TOPICS_MAX; i++)
		answer_line(observer, strsep(&rest, "\n"), &answer);
	tfs_buf_append(out, answer.data, answer.size);
	tfs_buf_finish(&answer);
	tfs_buf_finish(&text);
}

#include "tools/cli/observe/ask.h"

#include <stdlib.h>
#include <string.h>

#include "common/columns.h"

int tfs_ask_node(struct tfs_target *target, const char *table, json_t **rows, struct tfs_why *why)
{
	char *text;
	int err = tfs_target_read(target, table, "", &text, why);
	char *rest = text;

	*rows = err ? NULL : tfs_rows_parse(&rest);
	free(text);
	return err;
}

static void take_paragraph(json_t *answers, char **text)
{
	char *title[2];

	if (tfs_columns_split(strsep(text, "\n"), title, TFS_COUNT(title)) < TFS_COUNT(title))
		return;

	const char *node = title[0], *topic = title[1];
	json_t *rows = tfs_rows_parse(text);

	tfs_for_each_row (row, rows)
		json_object_set_new(row, "NODE", json_string_nocheck(node));
	if (!json_object_get(answers, topic))
		json_object_set_new(answers, topic, json_object());
	json_object_set_new(json_object_get(answers, topic), node, rows);
}

int tfs_ask_cluster(struct tfs_target *target, const char *question, json_t **answers,
		    struct tfs_why *why)
{
	char *text;
	int err = tfs_target_read(target, "inquiry", question, &text, why);

	*answers = err ? NULL : json_object();
	for (char *rest = text; !err && rest;)
		take_paragraph(*answers, &rest);
	free(text);
	return err;
}

json_t *tfs_answer_of(const json_t *answers, const char *topic, const char *node)
{
	return json_object_get(json_object_get(answers, topic), node);
}

json_t *tfs_answers_join(const json_t *answers, const char *topic)
{
	json_t *all = json_array(), *rows;
	const char *node;

	json_object_foreach (json_object_get(answers, topic), node, rows)
		json_array_extend(all, rows);
	return all;
}

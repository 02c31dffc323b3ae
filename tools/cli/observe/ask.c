#include "tools/cli/observe/ask.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/columns.h"

#define READ_SIZE (256 * TFS_KIB)

static bool write_all(int fd, const char *text)
{
	for (size_t left = strlen(text); left;) {
		ssize_t size = TEMP_FAILURE_RETRY(write(fd, text, left));

		if (size < 0)
			return false;
		text += size;
		left -= (size_t)size;
	}
	return true;
}

static bool read_all(int fd, struct tfs_buf *text)
{
	ssize_t size;

	while ((size = TEMP_FAILURE_RETRY(read(fd, tfs_buf_reserve(text, READ_SIZE), READ_SIZE))) >
	       0)
		text->size += (size_t)size;
	text->data[text->size] = '\0';
	return !size;
}

static int converse(const char *mount, const char *name, const char *question, struct tfs_buf *text,
		    struct tfs_why *why)
{
	char path[PATH_MAX + 32];

	snprintf(path, sizeof(path), "%s/.sys/%s", mount, name);

	int fd = open(path, (*question ? O_RDWR : O_RDONLY) | O_CLOEXEC);
	int err = fd >= 0 && write_all(fd, question) && read_all(fd, text)
			  ? 0
			  : tfs_fail_errno(why, "cannot read %s", path);

	if (fd >= 0)
		close(fd);
	return err;
}

int tfs_ask_node(const char *mount, const char *table, json_t **rows, struct tfs_why *why)
{
	struct tfs_buf text = { 0 };
	int err = converse(mount, table, "", &text, why);
	char *rest = (char *)text.data;

	*rows = err ? NULL : tfs_rows_parse(&rest);
	tfs_buf_finish(&text);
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

int tfs_ask_cluster(const char *mount, const char *question, json_t **answers, struct tfs_why *why)
{
	struct tfs_buf text = { 0 };
	int err = converse(mount, "inquiry", question, &text, why);

	*answers = err ? NULL : json_object();
	for (char *rest = (char *)text.data; !err && rest;)
		take_paragraph(*answers, &rest);
	tfs_buf_finish(&text);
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

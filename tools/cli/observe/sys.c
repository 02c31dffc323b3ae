/* tensorfs sys: the files of .sys, with or without a mount. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/buf.h"
#include "fs/fuse/mountpoint.h"
#include "tools/cli/commands.h"

static const char help[] =
	"Usage: tensorfs sys [PATH] [TABLE]\n\n"
	"Prints a table of the node at PATH, as the file .sys/TABLE of a mount has it. Without a\n"
	"TABLE, lists those that there are.\n\n" TFS_HELP_PATH "Example:\n\n"
	"  tensorfs sys ~/a.sock waiting";

static int list_files(const char *mount, char **names, struct tfs_why *why)
{
	char path[PATH_MAX + sizeof("/.sys")];
	struct tfs_buf text = { 0 };

	snprintf(path, sizeof(path), "%s/.sys", mount);

	DIR *folder = opendir(path);

	if (!folder)
		return tfs_fail_errno(why, "cannot read %s", path);
	for (const struct dirent *file; (file = readdir(folder));)
		if (*file->d_name != '.')
			tfs_buf_printf(&text, "%s\n", file->d_name);
	closedir(folder);
	*names = (char *)text.data;
	return 0;
}

static int read_table(struct tfs_target *node, const char *table, char **text, struct tfs_why *why)
{
	if (!table)
		return node->fs ? tfs_target_read(node, "", "", text, why)
				: list_files(node->path, text, why);

	bool is_name = *table && !strpbrk(table, "./") && strcmp(table, "inquiry") != 0;
	int err = is_name ? tfs_target_read(node, table, "", text, why) : -ENOENT;

	if (err == -ENOENT)
		tfs_why_set(why, "the node has no table '%s'; tensorfs sys %s lists its tables",
			    table, node->path);
	return err;
}

/* A word with no slash is a table, unless it is a mount or a socket in the working folder. */
static bool is_path(const char *word)
{
	struct tfs_target node;

	return strpbrk(word, "./") ||
	       (!tfs_target_init(&node, word, NULL) &&
		(tfs_mountpoint_state(node.path) != TFS_NOT_MOUNTED || tfs_is_socket(node.path)));
}

static int run(const struct tfs_arguments *arguments)
{
	char **words = arguments->words, *text = NULL;
	struct tfs_why why;

	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);

	size_t paths = arguments->count == 2 || (arguments->count && is_path(words[0]));

	if (tfs_target_init(arguments->node, paths ? words[0] : NULL, &why))
		return tfs_command_misuse("sys", "%s", why.text);
	if (tfs_target_reach(arguments->node, &why) ||
	    read_table(arguments->node, paths < arguments->count ? words[paths] : NULL, &text,
		       &why))
		return tfs_command_fail(&why);
	tfs_command_set_deadline(0);
	fputs(text ? text : "", stdout);
	free(text);
	return EXIT_SUCCESS;
}

const struct tfs_command tfs_sys_command = {
	.name = "sys",
	.summary = "print one of a node's tables, such as waiting or events",
	.help = help,
	.takes = "one mount or socket, and one table",
	.max_words = 2,
	.run = run,
};

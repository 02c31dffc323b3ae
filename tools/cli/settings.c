#include "tools/cli/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static int load(struct tfs_settings *settings, const char *path, struct tfs_why *why)
{
	FILE *file = fopen(path, "re");
	size_t size = file ? fread(settings->text, 1, sizeof(settings->text), file) : 0;
	int err = !file || ferror(file) ? tfs_fail_errno(why, "cannot read %s", path) : 0;

	if (file)
		fclose(file);
	if (err)
		return err;
	if (size > TFS_SETTINGS_FILE_MAX)
		return tfs_fail(why, -EFBIG, "%s is over 64 KiB, too large for settings", path);
	if (memchr(settings->text, '\0', size))
		return tfs_fail(why, -EINVAL, "%s is not plain text; save it as UTF-8", path);
	settings->text[size] = '\0';
	return 0;
}

/* A line ends in LF, CR LF or CR. */
static char *take_line(char **rest)
{
	char *line = *rest, *end = line + strcspn(line, "\r\n");

	*rest = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
	*end = '\0';
	return line;
}

static char *trim(char *text)
{
	size_t length = strlen(text);

	while (length && strchr(BLANKS, text[length - 1]))
		text[--length] = '\0';
	return text + strspn(text, BLANKS);
}

/* Only after a blank does # start a comment, so that a path or a URL may hold one. */
static char *cut_comment(char *text)
{
	for (char *next = text; *next; next++)
		if (strchr(BLANKS, next[0]) && next[1] == '#')
			next[1] = '\0';
	return trim(text);
}

/* NULL if a quote is left open, or is followed by more than a comment. */
static char *value_of(char *text)
{
	char *start = text + strspn(text, BLANKS);

	if (*start != '"' && *start != '\'')
		return cut_comment(text);

	char *end = strchr(start + 1, *start);

	if (!end || *cut_comment(end + 1))
		return NULL;
	*end = '\0';
	return start + 1;
}

static char *name_of(char *text)
{
	for (char *next = text; *next; next++)
		*next = (char)(*next == '_' ? '-' : tolower((unsigned char)*next));
	return trim(text);
}

static int read_line(char *line, tfs_setting_fn *take, void *context, struct tfs_why *why)
{
	char *equals = strchr(line, '=');

	if (!*line || *line == '#')
		return 0;
	if (!equals || equals == line)
		return tfs_fail(why, -EINVAL, "'%.80s' is not of the form name = value", line);
	*equals = '\0';

	const char *name = name_of(line), *value = value_of(equals + 1);

	if (!value)
		return tfs_fail(why, -EINVAL, "quotes must enclose the whole value of %.80s", name);
	if (!*value)
		return tfs_fail(why, -EINVAL, "%.80s has no value", name);
	return take(context, name, value, why);
}

int tfs_settings_read(struct tfs_settings *settings, const char *path, tfs_setting_fn *take,
		      void *context, struct tfs_why *why)
{
	char *rest = settings->text;
	int err = load(settings, path, why);

	if (!err && !strncmp(rest, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		rest += strlen(BYTE_ORDER_MARK);
	for (unsigned number = 1; !err && *rest; number++) {
		err = read_line(trim(take_line(&rest)), take, context, why);
		if (err)
			tfs_why_set(why, "%s, line %u: %s", path, number, why->text);
	}
	return err;
}

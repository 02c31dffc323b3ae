#include "tools/cli/files/path.h"

#include <string.h>

#include "common/buf.h"

char *tfs_path_join(const char *folder, const char *name)
{
	struct tfs_buf path = { 0 };

	tfs_buf_printf(&path, "%s%s%s", folder, !*folder || tfs_has_suffix(folder, "/") ? "" : "/",
		       name);
	return (char *)path.data;
}

char *tfs_path_beside(const char *path, const char *name)
{
	struct tfs_buf sibling = { 0 };

	tfs_buf_printf(&sibling, "%.*s%s", (int)(basename(path) - path), path, name);
	return (char *)sibling.data;
}

bool tfs_has_suffix(const char *text, const char *suffix)
{
	size_t length = strlen(text), suffix_length = strlen(suffix);

	return length >= suffix_length && !strcmp(text + length - suffix_length, suffix);
}

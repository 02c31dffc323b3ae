#include "common/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"

int tfs_absolute_path(const char *path, char absolute[PATH_MAX], struct tfs_why *why)
{
	char folder[PATH_MAX] = "";

	if (!*path)
		return tfs_fail(why, -EINVAL, "a path is empty");
	if (*path != '/' && !getcwd(folder, sizeof(folder)))
		return tfs_fail_errno(why, "cannot find the working folder");

	int length = snprintf(absolute, PATH_MAX, "%s%s%s", folder, *folder ? "/" : "", path);

	if (length >= PATH_MAX)
		return tfs_fail(why, -ENAMETOOLONG, "the path '%.40s...' is too long", path);
	while (length > 1 && absolute[length - 1] == '/')
		absolute[--length] = '\0';
	return 0;
}

int tfs_make_folders(const char *path, mode_t mode, struct tfs_why *why)
{
	char partial[PATH_MAX];

	for (const char *end = path; *end;) {
		end = strchrnul(end + 1, '/');
		tfs_copy_text(partial, (size_t)(end - path) + 1, path);
		if (mkdir(partial, mode) && errno != EEXIST && access(partial, F_OK))
			return tfs_fail_errno(why, "cannot make the folder %s", partial);
	}
	return 0;
}

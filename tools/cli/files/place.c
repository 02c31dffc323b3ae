#include "tools/cli/files/place.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/path.h"
#include "common/text.h"
#include "fs/fuse/mountpoint.h"
#include "tools/cli/commands.h"

/* As realpath() for the part that exists; the rest is kept as it is. */
static int resolve(const char *path, char resolved[PATH_MAX], struct tfs_why *why)
{
	char absolute[PATH_MAX], existing[PATH_MAX], real[PATH_MAX] = "";
	int err = tfs_absolute_path(path, absolute, why);

	if (err)
		return err;
	tfs_copy_text(existing, sizeof(existing), absolute);
	while (*existing && !realpath(existing, real))
		*strrchr(existing, '/') = '\0';
	if (snprintf(resolved, PATH_MAX, "%s%s", *existing ? real : "",
		     absolute + strlen(existing)) >= PATH_MAX)
		return tfs_fail(why, -ENAMETOOLONG, "the path '%.40s...' is too long", path);
	return 0;
}

static bool is_mount(const char *path)
{
	return tfs_mountpoint_state(path) != TFS_NOT_MOUNTED;
}

/* The longest start of `path` that matches, or an empty text. */
static bool find_root(const char *path, bool (*matches)(const char *), char root[PATH_MAX])
{
	tfs_copy_text(root, PATH_MAX, path);
	while (*root && !matches(root))
		*strrchr(root, '/') = '\0';
	return *root;
}

static int check_mount(const char *mount, struct tfs_why *why)
{
	char sys[PATH_MAX + sizeof("/.sys")];
	struct tfs_target node;
	int err = tfs_target_init(&node, mount, why);

	if (!err)
		err = tfs_target_reach(&node, why);
	snprintf(sys, sizeof(sys), "%s/.sys", mount);
	if (!err && access(sys, F_OK))
		return errno == ENOENT
			       ? tfs_fail(
					 why, -EINVAL,
					 "%s is only a part of a tensorfs; use a path in its whole mount",
					 mount)
			       : tfs_fail_errno(why, "cannot look into %s", mount);
	return err;
}

static int add_name(struct tfs_place *place, const char *name, struct tfs_why *why)
{
	if (!strcmp(name, "."))
		return 0;
	if (!*place->step) {
		tfs_copy_text(place->step, sizeof(place->step), name);
		return tfs_step_name_check(name, why);
	}
	if (!strcmp(name, "..") || (!*place->key && tfs_name_is_reserved(name)))
		return tfs_fail(why, -EINVAL, "'%s' is not a key; a key of that name is %%2E%s",
				name, name + 1);
	if ((*place->key && tfs_key_append_name(place->key, sizeof(place->key), "/")) ||
	    tfs_key_append_name(place->key, sizeof(place->key), name))
		return tfs_key_check(place->key, why);
	return 0;
}

static int split(const char *path, struct tfs_place *place, struct tfs_why *why)
{
	char resolved[PATH_MAX], *rest = NULL;
	int err = resolve(path, resolved, why);

	if (err)
		return err;
	if (find_root(resolved, is_mount, place->root))
		err = check_mount(place->root, why);
	else if (find_root(resolved, tfs_is_socket, place->root))
		place->is_socket = true;
	else
		return tfs_fail(
			why, -EINVAL,
			"no tensorfs is mounted at or above %s, and no node's socket is there; give a path such as MOUNT/STEP/KEY or SOCKET/STEP/KEY",
			path);
	for (char *name = strtok_r(resolved + strlen(place->root), "/", &rest); name && !err;
	     name = strtok_r(NULL, "/", &rest))
		err = add_name(place, name, why);
	return err;
}

int tfs_place_find(const char *path, enum tfs_depth least, struct tfs_place *place,
		   struct tfs_why *why)
{
	*place = (struct tfs_place){ 0 };
	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);

	int err = split(path, place, why);

	tfs_command_set_deadline(0);
	if (err)
		return err;
	if (least == TFS_AT_KEY && !*place->key)
		return tfs_fail(why, -EINVAL, "%s names no key; give a path such as %s/%s/w", path,
				place->root, *place->step ? place->step : "7");
	if (least == TFS_AT_STEP && !*place->step)
		return tfs_fail(why, -EINVAL, "%s names no step; give a path such as %s/7", path,
				place->root);
	return 0;
}

/* The deadline comes before the library's, whose -ETIMEDOUT would read as "not published yet". */
int tfs_place_connect(const struct tfs_place *place, struct tensorfs **fs, struct tfs_why *why)
{
	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);

	int err = tfs_library_result(tensorfs_connect(place->root, fs), why);

	tfs_command_set_deadline(0);
	return err;
}

#include "fs/daemon/config.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/path.h"
#include "common/text.h"
#include "fs/daemon/cluster_file.h"

/* Others may pass through, to the attach socket, which checks who they are. */
#define STATE_MODE 0711

static int choose_name(struct tfs_config *config, struct tfs_why *why)
{
	char host[256] = "";

	if (*config->name)
		return 0;
	gethostname(host, sizeof(host) - 1);
	tfs_copy_text(config->name, sizeof(config->name), host);
	if (!tfs_node_name_is_valid(config->name))
		return tfs_fail(why, -EINVAL, "the host name '%s' cannot name a node; give --name",
				host);
	return 0;
}

/* /var/tmp is on a local disk and survives a reboot, but anyone can plant a folder there. */
static int choose_state_folder(struct tfs_config *config, struct tfs_why *why)
{
	char base[64] = "/var/lib/tensorfs";
	struct stat status;

	if (*config->state_folder)
		return 0;
	if (geteuid())
		snprintf(base, sizeof(base), "/var/tmp/tensorfs-%u", geteuid());

	int err = tfs_make_folders(base, STATE_MODE, why);

	if (err)
		return err;
	if (lstat(base, &status) || status.st_uid != geteuid() ||
	    (S_ISDIR(status.st_mode) && status.st_mode & S_IWOTH))
		return tfs_fail(why, -EACCES,
				"%s is not this user's own; give --state another folder", base);
	snprintf(config->state_folder, sizeof(config->state_folder), "%s/%s", base, config->name);
	return 0;
}

static int choose_secret_file(struct tfs_config *config, struct tfs_why *why)
{
	const char *base = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
	char folder[PATH_MAX];

	if (*config->secret_file || !tfs_config_has_peers(config))
		return 0;
	if (!home || *home != '/') {
		const struct passwd *user = getpwuid(geteuid());

		home = user ? user->pw_dir : NULL;
	}
	if (base && *base == '/')
		snprintf(folder, sizeof(folder), "%s/tensorfs", base);
	else if (home)
		snprintf(folder, sizeof(folder), "%s/.config/tensorfs", home);
	else
		return tfs_fail(why, -ENOENT,
				"this user has no home to keep the secret in; give --secret-file");
	snprintf(config->secret_file, sizeof(config->secret_file), "%s/secret", folder);
	return tfs_make_folders(folder, 0700, why);
}

/* A daemon that opened such a path would wait for itself. */
static bool is_under(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	return !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
}

int tfs_config_complete(struct tfs_config *config, struct tfs_why *why)
{
	int err = tfs_cluster_file_apply(config, getenv("TF_CONFIG"), why);

	if (!err && config->expect > 1 && !tfs_config_has_peers(config))
		err = tfs_fail(why, -EINVAL,
			       "--expect needs --listen, --join, --cluster or --discovery");
	if (!err)
		err = choose_name(config, why);
	if (!err)
		err = choose_state_folder(config, why);
	if (!err && is_under(config->state_folder, config->mountpoint))
		err = tfs_fail(
			why, -EINVAL,
			"the state folder %s is inside the mount; give --state one outside it",
			config->state_folder);
	if (!err && is_under(config->pid_file, config->mountpoint))
		err = tfs_fail(
			why, -EINVAL,
			"the pid file %s is inside the mount; give --pid-file one outside it",
			config->pid_file);
	if (!err)
		err = tfs_make_folders(config->state_folder, STATE_MODE, why);
	return err ? err : choose_secret_file(config, why);
}

#include "fs/daemon/config.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cluster/cluster_file.h"
#include "common/path.h"
#include "common/text.h"
#include "gpu/host_limits.h"

/* Others may pass through, to the client socket, which checks who they are. */
#define STATE_MODE 0711

static int choose_name(struct tfs_config *config, struct tfs_why *why)
{
	char host[256] = "";

	if (*config->cluster.name)
		return 0;
	gethostname(host, sizeof(host) - 1);
	/* Several programs on one host may each start a node. */
	if (config->parent)
		snprintf(config->cluster.name, sizeof(config->cluster.name), "%.52s-%d", host,
			 getpid());
	else
		tfs_copy_text(config->cluster.name, sizeof(config->cluster.name), host);
	if (!tfs_node_name_is_valid(config->cluster.name))
		return tfs_fail(why, -EINVAL, "the host name '%s' cannot name a node; give --name",
				host);
	return 0;
}

static int make_temporary_state(struct tfs_config *config, struct tfs_why *why)
{
	const char *base = getenv("TMPDIR");

	base = base && *base == '/' ? base : "/tmp";
	snprintf(config->state_folder, sizeof(config->state_folder), "%s/tensorfs-XXXXXX", base);
	config->is_state_temporary = mkdtemp(config->state_folder);
	if (!config->is_state_temporary || chmod(config->state_folder, STATE_MODE))
		return tfs_fail_errno(why, "cannot make a state folder in %s; give --state", base);
	return 0;
}

/* /var/tmp is on a local disk and survives a reboot, but anyone can plant a folder there. */
static int choose_state_folder(struct tfs_config *config, struct tfs_why *why)
{
	char base[64] = "/var/lib/tensorfs";
	struct stat status;

	if (*config->state_folder)
		return 0;
	if (config->parent)
		return make_temporary_state(config, why);
	if (geteuid())
		snprintf(base, sizeof(base), "/var/tmp/tensorfs-%u", geteuid());

	int err = tfs_make_folders(base, STATE_MODE, why);

	if (err)
		return err;
	if (lstat(base, &status) || status.st_uid != geteuid() ||
	    (S_ISDIR(status.st_mode) && status.st_mode & S_IWOTH))
		return tfs_fail(why, -EACCES,
				"%s is not this user's own; give --state another folder", base);
	snprintf(config->state_folder, sizeof(config->state_folder), "%s/%s", base,
		 config->cluster.name);
	return 0;
}

static int choose_secret_file(struct tfs_config *config, struct tfs_why *why)
{
	const char *base = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
	char folder[PATH_MAX];

	if (*config->cluster.secret_file || !tfs_config_has_peers(&config->cluster))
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
	snprintf(config->cluster.secret_file, sizeof(config->cluster.secret_file), "%s/secret",
		 folder);
	return tfs_make_folders(folder, 0700, why);
}

static int choose_socket(struct tfs_config *config, struct tfs_why *why)
{
	char *path = config->server.path;
	const size_t capacity = sizeof(config->server.path);

	if (!*path &&
	    (size_t)snprintf(path, capacity, "%s/attach.sock", config->state_folder) >= capacity)
		return tfs_fail(
			why, -ENAMETOOLONG,
			"the path of the state folder is too long; give --state a shorter one");
	return 0;
}

/* A daemon that opened a path in its own mount would wait for itself. */
static int check_outside_mount(const struct tfs_config *config, const char *what,
			       const char *option, const char *path, struct tfs_why *why)
{
	size_t length = strlen(config->mount.mountpoint);

	if (!length || strncmp(path, config->mount.mountpoint, length) != 0 ||
	    (path[length] && path[length] != '/'))
		return 0;
	return tfs_fail(why, -EINVAL, "the %s %s is inside the mount; give %s one outside it", what,
			path, option);
}

/* The host pool takes half by default, which leaves a quarter for all else. */
static void choose_key_memory(struct tfs_store_config *store)
{
	store->memory_limit = tfs_host_memory_limit();
	if (!store->key_memory)
		store->key_memory = store->memory_limit / 4;
}

int tfs_config_complete(struct tfs_config *config, struct tfs_why *why)
{
	int err = tfs_cluster_file_apply(&config->cluster, getenv("TF_CONFIG"), why);

	choose_key_memory(&config->store);
	config->cluster.join_timeout_ms = config->store.timeout_ms;
	if (!err && config->cluster.expect > 1 && !tfs_config_has_peers(&config->cluster))
		err = tfs_fail(why, -EINVAL,
			       "--expect needs --listen, --join, --cluster or --discovery");
	if (!err)
		err = choose_name(config, why);
	if (!err)
		err = check_outside_mount(config, "pid file", "--pid-file", config->pid_file, why);
	if (!err)
		err = check_outside_mount(config, "socket", "--socket", config->server.path, why);
	if (!err)
		err = choose_secret_file(config, why);
	if (!err)
		err = choose_state_folder(config, why);
	if (!err)
		err = check_outside_mount(config, "state folder", "--state", config->state_folder,
					  why);
	if (!err)
		err = tfs_make_folders(config->state_folder, STATE_MODE, why);
	return err ? err : choose_socket(config, why);
}

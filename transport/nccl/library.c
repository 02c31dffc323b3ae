#include "transport/nccl/library.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/loader.h"

#define OLDEST_VERSION NCCL_VERSION(2, 18, 0)
#define SYMBOL(name) TFS_SYMBOL(struct tfs_nccl_api, name)

struct tfs_nccl_api tfs_nccl_api;

int tfs_nccl_check(ncclResult_t result, const char *what, struct tfs_why *why)
{
	if (result == ncclSuccess || result == ncclInProgress)
		return 0;

	const char *detail = tfs_nccl_api.ncclGetLastError(NULL);

	return tfs_fail(why, result == ncclRemoteError ? -EHOSTDOWN : -EIO,
			"%s failed with NCCL error %d, %s (%s)", what, (int)result,
			tfs_nccl_api.ncclGetErrorString(result),
			detail && *detail ? detail : "mount with NCCL_DEBUG=WARN to see more");
}

static int load_symbols(struct tfs_why *why)
{
	static const struct tfs_symbol symbols[] = { TFS_NCCL_SYMBOLS(SYMBOL) };
	struct tfs_why cause;
	int err = tfs_library_load("libnccl.so.2", symbols, TFS_COUNT(symbols), &tfs_nccl_api,
				   &cause);

	if (err == -ENOENT)
		return tfs_fail(why, -ENODEV, "NCCL is not installed (%s)", cause.text);
	return err ? tfs_fail(why, -ELIBBAD, "%s; install NCCL 2.18 or later", cause.text) : 0;
}

static bool read_setting(const char *path, const char *name, struct tfs_nccl_setting *setting)
{
	FILE *file = fopen(path, "re");
	size_t length = strlen(name), capacity = 0;
	char *line = NULL;

	while (file && !setting->is_set && getline(&line, &capacity, file) > 0) {
		setting->is_set = !strncmp(line, name, length) && line[length] == '=';
		if (setting->is_set)
			snprintf(setting->text, sizeof(setting->text), "%.*s",
				 (int)strcspn(line + length + 1, "\r\n"), line + length + 1);
	}
	free(line);
	if (file)
		fclose(file);
	return setting->is_set;
}

struct tfs_nccl_setting tfs_nccl_setting(const char *name)
{
	const char *value = getenv(name), *chosen = getenv("NCCL_CONF_FILE");
	const struct passwd *user = getpwuid(getuid());
	struct tfs_nccl_setting setting = { .is_set = value };
	char own[PATH_MAX];

	snprintf(own, sizeof(own), "%s/.nccl.conf", user ? user->pw_dir : "");
	if (value)
		snprintf(setting.text, sizeof(setting.text), "%s", value);
	else if (!read_setting(chosen && *chosen ? chosen : own, name, &setting))
		read_setting("/etc/nccl.conf", name, &setting);
	return setting;
}

bool tfs_nccl_is_on(const char *name)
{
	struct tfs_nccl_setting setting = tfs_nccl_setting(name);

	return *setting.text && strcmp(setting.text, "0") != 0;
}

/* A job's launcher may have set these for the job's own communicators. */
static int check_environment(struct tfs_why *why)
{
	if (tfs_nccl_is_on("NCCL_COMM_BLOCKING"))
		return tfs_fail(
			why, -EINVAL,
			"NCCL_COMM_BLOCKING would let a dead peer hang a GPU; set it to 0 for tensorfs");
	if (tfs_nccl_setting("NCCL_COMM_ID").is_set)
		return tfs_fail(
			why, -EINVAL,
			"NCCL_COMM_ID would give all communicators one address; unset it for tensorfs, in nccl.conf too");
	return 0;
}

int tfs_nccl_load(uint32_t *version, struct tfs_why *why)
{
	int code = 0;
	int err = load_symbols(why);

	if (!err)
		err = TFS_NCCL(why, ncclGetVersion, &code);
	if (err)
		return err;
	if (code < OLDEST_VERSION)
		return tfs_fail(why, -ELIBBAD, "NCCL %d.%d.%d is too old; install 2.18 or later",
				TFS_NCCL_RELEASE(code));
	*version = (uint32_t)code;
	return check_environment(why);
}

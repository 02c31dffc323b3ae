#include "call.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../cuda/inject.h"
#include "../cuda/report.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *current_call; /* lock */
static _Thread_local char last_error[256];

ncclResult_t call_begin(const char *name)
{
	pthread_mutex_lock(&lock);
	current_call = name;
	return (ncclResult_t)inject_failure(name);
}

ncclResult_t call_end(ncclResult_t result)
{
	pthread_mutex_unlock(&lock);
	return result;
}

ncclResult_t violation(ncclResult_t error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(last_error, sizeof(last_error), format, arguments);
	va_end(arguments);
	report(current_call, last_error);
	return error;
}

long setting(const char *variable, long otherwise)
{
	const char *value = getenv(variable);

	return value && *value ? strtol(value, NULL, 10) : otherwise;
}

int double_version(void)
{
	return (int)setting("NCCL_DOUBLE_VERSION", NCCL_VERSION_CODE);
}

static FILE *open_control(const char *prefix, const char *name, const char *mode)
{
	char path[PATH_MAX];

	return report_folder_path(prefix, name, path) ? fopen(path, mode) : NULL;
}

static bool read_control(const char *prefix, const char *name, char *text, size_t capacity)
{
	FILE *file = open_control(prefix, name, "re");

	if (!file)
		return false;
	text[fread(text, 1, capacity - 1, file)] = '\0';
	text[strcspn(text, "\n")] = '\0';
	fclose(file);
	return true;
}

static void write_control(const char *prefix, const char *name, int value)
{
	FILE *file = open_control(prefix, name, "we");

	if (!file)
		return;
	fprintf(file, "%d", value);
	fclose(file);
}

enum peer_loss ordered_loss(void)
{
	char word[16] = "";

	read_control("nccl.", "loss", word, sizeof(word));
	if (!strcmp(word, "error"))
		return LOSS_IS_AN_ERROR;
	return strcmp(word, "junk") ? LOSS_HANGS : LOSS_DELIVERS_JUNK;
}

bool is_held_at(const char *point)
{
	char pid[16];

	if (!read_control("nccl.hold.", point, pid, sizeof(pid)) ||
	    (*pid && strtol(pid, NULL, 10) != getpid()))
		return false;
	write_control("nccl.held.", point, getpid());
	return true;
}

void publish_live_count(int count)
{
	char pid[16];

	snprintf(pid, sizeof(pid), "%d", getpid());
	write_control("nccl.live.", pid, count);
}

ncclResult_t ncclGetVersion(int *version)
{
	ncclResult_t result = call_begin(__func__);

	if (!version)
		result = violation(ncclInvalidArgument, "the output is NULL");
	else if (!result)
		*version = double_version();
	return call_end(result);
}

const char *ncclGetErrorString(ncclResult_t result)
{
	static const char *const texts[] = {
		[ncclSuccess] = "no error",
		[ncclUnhandledCudaError] = "a CUDA call failed",
		[ncclSystemError] = "a system call failed",
		[ncclInternalError] = "internal error",
		[ncclInvalidArgument] = "invalid argument",
		[ncclInvalidUsage] = "invalid usage",
		[ncclRemoteError] = "the other rank has gone",
		[ncclInProgress] = "in progress",
	};

	return (unsigned)result <= ncclInProgress ? texts[result] : "unknown result";
}

const char *ncclGetLastError(ncclComm_t comm)
{
	return last_error;
}

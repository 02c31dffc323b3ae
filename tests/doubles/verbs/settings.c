#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "interposer.h"

static void *real;

/*
 * Providers ask for libibverbs.so.1, and the loader gives them this library. With the real one in
 * the global scope, they find its symbols first.
 */
__attribute__((constructor)) static void promote_real_library(void)
{
	real = dlopen("libibverbs.so", RTLD_NOW | RTLD_GLOBAL);
	if (!real) {
		fprintf(stderr, "verbs double: %s\n", dlerror());
		abort();
	}
}

void *real_symbol(const char *name)
{
	return dlsym(real, name);
}

const char *setting(const char *name)
{
	const char *word = getenv("VERBS_DOUBLE");

	while (word && *word) {
		size_t length = strcspn(word, "= ");

		if (length == strlen(name) && !strncmp(word, name, length))
			return word + length + (word[length] == '=');
		word += strcspn(word, " ");
		word += strspn(word, " ");
	}
	return NULL;
}

uint64_t number_setting(const char *name, uint64_t otherwise)
{
	const char *value = setting(name);

	return value ? strtoull(value, NULL, 10) : otherwise;
}

bool applies(const char *name, const struct ibv_context *context)
{
	const char *value = setting(name), *device = context->device->name;
	size_t length = value ? strcspn(value, " ") : 0;

	return value && (!length || (length == strlen(device) && !strncmp(value, device, length)));
}

void record(const char *format, ...)
{
	const char *path = getenv("VERBS_DOUBLE_LOG");
	FILE *log = path ? fopen(path, "ae") : NULL;
	va_list arguments;

	if (!log)
		return;
	va_start(arguments, format);
	vfprintf(log, format, arguments);
	va_end(arguments);
	fclose(log);
}

#include "kvstore/libcurl.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#define SYMBOL(name) { #name, offsetof(struct tfs_libcurl, name) },

int tfs_libcurl_load(struct tfs_libcurl *lib, struct tfs_why *why)
{
	static const struct {
		const char *name;
		size_t offset;
	} symbols[] = { TFS_CURL_FUNCTIONS(SYMBOL) };
	void *handle = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);

	for (size_t i = 0; i < TFS_COUNT(symbols); i++) {
		void *function = handle ? dlsym(handle, symbols[i].name) : NULL;

		if (!function)
			return tfs_fail(
				why, -ENOENT,
				"this --discovery needs libcurl 7.68 or later: %s; install libcurl4",
				dlerror());
		memcpy((char *)lib + symbols[i].offset, (const void *)&function, sizeof(function));
	}
	return 0;
}

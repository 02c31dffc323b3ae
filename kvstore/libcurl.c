#include "kvstore/libcurl.h"

#include <errno.h>

#include "common/loader.h"

#define SYMBOL(name) TFS_SYMBOL(struct tfs_libcurl, name)

int tfs_libcurl_load(struct tfs_libcurl *lib, struct tfs_why *why)
{
	static const struct tfs_symbol symbols[] = { TFS_CURL_FUNCTIONS(SYMBOL) };
	struct tfs_why cause;

	if (!tfs_library_load("libcurl.so.4", symbols, TFS_COUNT(symbols), lib, &cause))
		return 0;
	return tfs_fail(why, -ENOENT,
			"this --discovery needs libcurl 7.68 or later: %s; install libcurl4",
			cause.text);
}

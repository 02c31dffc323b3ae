#include "kvstore/libcurl.h"

#include <errno.h>

#include "common/loader.h"

#define SYMBOL(name) TFS_SYMBOL(struct tfs_libcurl, name)
#define OPTIONAL_SYMBOL(name) { #name, offsetof(struct tfs_libcurl, name), .is_optional = true },
#define SYMBOLS TFS_CURL_FUNCTIONS(SYMBOL) TFS_CURL_URL_FUNCTIONS(OPTIONAL_SYMBOL)

int tfs_libcurl_load(struct tfs_libcurl *lib, struct tfs_why *why)
{
	static const struct tfs_symbol symbols[] = { SYMBOLS };
	struct tfs_why cause;

	if (!tfs_library_load("libcurl.so.4", symbols, TFS_COUNT(symbols), lib, &cause))
		return 0;
	return tfs_fail(why, -ENOENT, "this --discovery needs libcurl: %s; install libcurl4",
			cause.text);
}

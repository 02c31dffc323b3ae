/* libcurl brings some thirty libraries along, so it is loaded only by a node that needs it. */
#ifndef TFS_KVSTORE_LIBCURL_H
#define TFS_KVSTORE_LIBCURL_H

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#include "common/why.h"

/* RHEL 8 has 7.61, the last release without the URL parser. */
#if LIBCURL_VERSION_NUM < 0x073e00
typedef struct Curl_URL CURLU;
typedef enum {
	CURLUPART_URL = 0,
	CURLUPART_PASSWORD = 3,
	CURLUPART_HOST = 5,
	CURLUPART_PORT = 6,
	CURLUPART_PATH = 7,
	CURLUPART_QUERY = 8,
} CURLUPart;
#define CURLU_DEFAULT_PORT 1
CURLU *curl_url(void);
void curl_url_cleanup(CURLU *url);
int curl_url_get(CURLU *url, CURLUPart part, char **text, unsigned flags);
int curl_url_set(CURLU *url, CURLUPart part, const char *text, unsigned flags);
#endif

#define TFS_CURL_FUNCTIONS(X)       \
	X(curl_easy_cleanup)        \
	X(curl_easy_getinfo)        \
	X(curl_easy_init)           \
	X(curl_easy_perform)        \
	X(curl_easy_reset)          \
	X(curl_easy_setopt)         \
	X(curl_easy_strerror)       \
	X(curl_free)                \
	X(curl_multi_add_handle)    \
	X(curl_multi_cleanup)       \
	X(curl_multi_info_read)     \
	X(curl_multi_init)          \
	X(curl_multi_perform)       \
	X(curl_multi_remove_handle) \
	X(curl_multi_wait)          \
	X(curl_slist_append)        \
	X(curl_slist_free_all)
#define TFS_CURL_URL_FUNCTIONS(X) \
	X(curl_url)               \
	X(curl_url_cleanup)       \
	X(curl_url_get)           \
	X(curl_url_set)
#define TFS_CURL_POINTER(name) __typeof__(name) *(name);

struct tfs_libcurl {
	TFS_CURL_FUNCTIONS(TFS_CURL_POINTER)
	TFS_CURL_URL_FUNCTIONS(TFS_CURL_POINTER) /* NULL before libcurl 7.62 */
};

/* It stays loaded: its TLS library leaves handlers behind for the process's exit. */
int tfs_libcurl_load(struct tfs_libcurl *lib, struct tfs_why *why);

#endif

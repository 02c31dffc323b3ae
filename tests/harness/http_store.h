/* A plain HTTP store on loopback that holds one value, whatever the path. */
#ifndef TESTS_HARNESS_HTTP_STORE_H
#define TESTS_HARNESS_HTTP_STORE_H

#include "tests/harness/child.h"

struct http_store {
	const char *url;
	const char *file; /* where it keeps the value */
	struct child *server;
	int listener;
	int refusal;	       /* a status to give to every request, or 0 */
	bool stalls_first_put; /* until http_store_release(), while others are served */
};

/* The last two members are the caller's to set. */
void http_store_start(struct http_store *store);
void http_store_await_stall(void);
void http_store_release(void);

#endif

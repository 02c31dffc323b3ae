/* A batch under way. request.c takes it through its operations, and entries.c does each item. */
#ifndef TFS_CLIENT_REQUEST_H
#define TFS_CLIENT_REQUEST_H

#include "client/connection.h"
#include "gpu/copier.h"

struct tensorfs_request {
	struct tensorfs *fs;
	enum tensorfs_op op;
	struct tensorfs_item *items;
	size_t count;
	struct tfs_order *order;
	struct tensorfs_options options;
	uint64_t deadline_ms;
	int event_fd;
	bool carries; /* small tensors travel on the command buffer, which saves a round trip */
	bool is_finished;
	int status; /* of the first failure */
	struct tfs_why why;
};

static inline bool tfs_request_copies_out(const struct tensorfs_request *request)
{
	return request->op == TENSORFS_OP_GET || request->op == TENSORFS_OP_CLONE;
}

/* request.c */
int tfs_options_check(const struct tensorfs_options *options, struct tfs_why *why);
void tfs_terms_fill(struct tfs_order *order, const char *step,
		    const struct tensorfs_options *options);
struct tfs_copier tfs_request_copier(const struct tensorfs_request *request);

/* entries.c */
uint64_t tfs_entries_plan(struct tensorfs_request *request); /* the bytes that follow them */
void tfs_entries_fill(struct tensorfs_request *request);
void tfs_entries_copy(struct tensorfs_request *request);     /* to or from the caller's memory */
void tfs_entries_withhold(struct tensorfs_request *request); /* fails all if one has failed */
void tfs_entry_report(struct tensorfs_request *request, size_t index); /* into its item */

#endif

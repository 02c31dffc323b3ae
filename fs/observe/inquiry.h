/*
 * Puts one question to every node, this one included, and gathers what they say within a second.
 * Questions and answers are only bytes here. Loop thread only.
 */
#ifndef TFS_FS_OBSERVE_INQUIRY_H
#define TFS_FS_OBSERVE_INQUIRY_H

#include "cluster/view/view.h"
#include "transport/net/links.h"

#define TFS_QUESTION_MAX TFS_MIB
#define TFS_ANSWER_MAX (4 * TFS_MIB)

/* The first five members are the caller's to set. */
struct tfs_inquiries {
	struct tfs_loop *loop;
	struct tfs_links *links;
	const struct tfs_view *view;
	void (*answer)(void *context, struct tfs_bytes question, struct tfs_buf *out); /* or NULL */
	void *context;

	uint64_t last_id;
	struct tfs_table open;
	struct tfs_table overdue; /* nodes that still owe an answer to an inquiry that has ended */
};

struct tfs_inquiry;
typedef void tfs_inquiry_fn(struct tfs_inquiry *inquiry);

struct tfs_inquiry {
	struct tfs_slot slot;
	uint64_t id;
	struct tfs_inquiries *all; /* NULL unless it is under way */
	struct tfs_table awaited;
	struct tfs_timer deadline;
	struct tfs_buf *answers;
	tfs_inquiry_fn *done;
};

/* Appends the answers, each whole, as they come. `done` runs later, unless it is cancelled. */
void tfs_inquiry_start(struct tfs_inquiries *all, struct tfs_inquiry *inquiry,
		       struct tfs_bytes question, struct tfs_buf *answers, tfs_inquiry_fn *done);
void tfs_inquiry_cancel(struct tfs_inquiry *inquiry); /* harmless unless it is under way */

int tfs_inquiries_receive(struct tfs_inquiries *all, uint64_t peer, struct tfs_bytes messages);
void tfs_inquiries_forget(struct tfs_inquiries *all, uint64_t peer); /* its incarnation has ended */
void tfs_inquiries_finish(struct tfs_inquiries *all);		     /* once none is under way */

#endif

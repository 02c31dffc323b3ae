/* A circular, intrusive list. One struct serves as head and as link; zeroed, it is unlinked. */
#ifndef TFS_COMMON_LIST_H
#define TFS_COMMON_LIST_H

#include "common/util.h"

struct tfs_list {
	struct tfs_list *prev, *next;
};

static inline void tfs_list_init(struct tfs_list *head)
{
	head->prev = head->next = head;
}

static inline bool tfs_list_is_empty(const struct tfs_list *head)
{
	return head->next == head;
}

static inline bool tfs_list_is_linked(const struct tfs_list *link)
{
	return link->next;
}

static inline void tfs_list_insert_after(struct tfs_list *prev, struct tfs_list *link)
{
	link->prev = prev;
	link->next = prev->next;
	prev->next->prev = link;
	prev->next = link;
}

static inline void tfs_list_append(struct tfs_list *head, struct tfs_list *link)
{
	tfs_list_insert_after(head->prev, link);
}

/* Harmless on a link that is in no list. */
static inline void tfs_list_remove(struct tfs_list *link)
{
	if (!link->next)
		return;
	link->prev->next = link->next;
	link->next->prev = link->prev;
	link->prev = link->next = NULL;
}

/* Moves everything in `from` to the end of `to`. */
static inline void tfs_list_splice(struct tfs_list *to, struct tfs_list *from)
{
	if (tfs_list_is_empty(from))
		return;
	from->next->prev = to->prev;
	to->prev->next = from->next;
	from->prev->next = to;
	to->prev = from->prev;
	tfs_list_init(from);
}

static inline size_t tfs_list_length(const struct tfs_list *head)
{
	size_t length = 0;

	for (const struct tfs_list *link = head->next; link != head; link = link->next)
		length++;
	return length;
}

/* These two are out of line so that static analysis sees each result as a fresh object. */
void *tfs_list_item(const struct tfs_list *head, const struct tfs_list *link, size_t offset);
void *tfs_list_take(struct tfs_list *head, size_t offset);

/* The first item, or NULL; tfs_list_pop() also unlinks it. */
#define tfs_list_first(head, type, member) \
	((type *)tfs_list_item(head, (head)->next, offsetof(type, member)))
#define tfs_list_pop(head, type, member) ((type *)tfs_list_take(head, offsetof(type, member)))

#define tfs_list_after(item, head, type, member) \
	((item) ? (type *)tfs_list_item(head, (item)->member.next, offsetof(type, member)) : NULL)

/* Declares `item`. The body may remove it, but no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are a type and a name
#define tfs_list_for_each(item, head, type, member)                        \
	for (type *item = tfs_list_first(head, type, member),              \
		  *item##_next = tfs_list_after(item, head, type, member); \
	     item; item = item##_next, item##_next = tfs_list_after(item, head, type, member))
// NOLINTEND(bugprone-macro-parentheses)

#endif

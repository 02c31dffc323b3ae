#include "common/list.h"

void *tfs_list_item(const struct tfs_list *head, const struct tfs_list *link, size_t offset)
{
	return link == head ? NULL : (char *)link - offset;
}

void *tfs_list_take(struct tfs_list *head, size_t offset)
{
	void *item = tfs_list_item(head, head->next, offset);

	if (item)
		tfs_list_remove(head->next);
	return item;
}

/* What the observer is told of open files. */
#include "fs/fuse/draft.h"
#include "fs/fuse/operations.h"

static struct tfs_mount *mount_of(struct tfs_front_end *front_end)
{
	return tfs_container_of(front_end, struct tfs_mount, front_end);
}

static void add_pin(struct tfs_pin_list *pins, const char *kind, pid_t thread,
		    const struct tfs_block *block, const struct tfs_inode *inode)
{
	tfs_pin_list_add(pins, (struct tfs_pin_report){ kind, thread, .block = block,
							.step = inode->step, .key = inode->key });
}

static void list_pins(struct tfs_front_end *front_end, struct tfs_pin_list *pins)
{
	tfs_list_for_each (handle, &mount_of(front_end)->handles, struct tfs_handle, link) {
		if (tfs_handle_is_reader(handle))
			add_pin(pins, "open", handle->opener, handle->inode->opened->block,
				handle->inode);
		tfs_virtual_list_pins(handle, pins);
	}
	tfs_list_for_each (draft, &mount_of(front_end)->drafts, struct tfs_draft, link)
		if (draft->block)
			add_pin(pins, "writing", tfs_draft_author(draft), draft->block,
				draft->inode);
}

static void each_writer(struct tfs_front_end *front_end, tfs_writer_fn *visit, void *context)
{
	tfs_list_for_each (draft, &mount_of(front_end)->drafts, struct tfs_draft, link) {
		struct tfs_writer_report writer = tfs_draft_report(draft);

		if (!draft->is_unlinked && !draft->err)
			visit(context, &writer);
	}
}

void tfs_mount_report_to(struct tfs_mount *mount, struct tfs_observer *observer)
{
	mount->front_end.list_pins = list_pins;
	mount->front_end.each_writer = each_writer;
	tfs_list_append(&observer->front_ends, &mount->front_end.link);
	observer->mountpoint = mount->config->mountpoint;
	observer->reads = mount->uses_direct_io ? "direct" : "page-cache";
}

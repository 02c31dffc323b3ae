/*
 * .sys/events, which grows like a log so that `tail -f` can follow it, although old lines go.
 * Each lookup gets an inode of its own, which starts at the oldest line that is kept at that time.
 */
#include "fs/fuse/operations.h"
#include "fs/fuse/sys/sys.h"

static const char header[] = TFS_EVENTS_HEADER;

#define HEADER_SIZE (sizeof(header) - 1)

static bool is_events(const char *name)
{
	return !strcmp(name, "events");
}

void tfs_sys_refresh(struct tfs_inode *inode)
{
	const struct tfs_events *events = inode->mount->store->events;

	if (inode->kind != TFS_INODE_TABLE || !is_events(inode->key))
		return;
	inode->size = HEADER_SIZE + events->end - inode->origin;
	inode->mtime_ns = events->latest_ns;
}

struct tfs_inode *tfs_sys_inode(struct tfs_mount *mount, const char *name)
{
	if (!is_events(name))
		return tfs_inode_get(mount, TFS_INODE_TABLE, "", name);

	struct tfs_inode *inode = tfs_inode_create(mount, TFS_INODE_TABLE, "", name);

	inode->origin = mount->store->events->start;
	tfs_sys_refresh(inode);
	return inode;
}

static void read_events(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset)
{
	struct tfs_inode *inode = handle->inode;
	const struct tfs_events *events = inode->mount->store->events;
	size_t in_header = tfs_min(offset, HEADER_SIZE);
	uint64_t position = offset - in_header;
	struct tfs_buf text = { 0 };

	/* For a reader that has fallen behind, the lines that it missed were never there. */
	if (inode->origin + position < events->start)
		inode->origin = events->start - position;
	tfs_buf_append(&text, header + in_header, HEADER_SIZE - in_header);
	tfs_events_read(events, inode->origin + position, size, &text);
	tfs_reply_part(req, tfs_buf_bytes(&text), size, 0);
	tfs_buf_finish(&text);
}

static void close_events(struct tfs_handle *handle, bool is_clean)
{
}

void tfs_sys_open_events(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file)
{
	static const struct tfs_handle_ops ops = {
		read_events,  tfs_handle_refuse_write, tfs_handle_succeed, tfs_handle_succeed,
		close_events,
	};

	tfs_handle_reply(tfs_handle_create(inode, &ops, sizeof(struct tfs_handle)), req, file,
			 false);
}

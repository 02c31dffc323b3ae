#include "fs/fuse/file/virtual.h"

#include "fs/fuse/operations.h"
#include "tensor/formats/npy.h"

#define VIEW_MODE 0444

struct opening {
	struct tfs_op op;
	struct fuse_file_info file;
};

struct viewing {
	struct tfs_handle handle;
	struct tfs_file_view view;
};

static struct tfs_content content_of(const struct tfs_file_view *view)
{
	return (struct tfs_content){ tfs_buf_bytes(&view->header), (const void *)view->parts.data,
				     view->parts.size / sizeof(struct tfs_part) };
}

void tfs_file_view_add(struct tfs_file_view *view, uint64_t offset, struct tfs_block *block)
{
	struct tfs_part part = { offset, tfs_block_ref(block) };

	tfs_buf_append(&view->parts, &part, sizeof(part));
}

void tfs_file_view_finish(struct tfs_file_view *view)
{
	struct tfs_content content = content_of(view);

	for (size_t i = 0; i < content.part_count; i++)
		tfs_block_unref(content.parts[i].block);
	tfs_buf_finish(&view->header);
	tfs_buf_finish(&view->parts);
}

struct tfs_meta tfs_file_view_meta(const struct tfs_file_view *view)
{
	return (struct tfs_meta){ .desc.size = view->size,
				  .mode = VIEW_MODE,
				  .mtime_ns = view->mtime_ns };
}

static struct tfs_file_view npy_view(uint64_t id, const struct tfs_meta *tensor)
{
	struct tfs_file_view view = { .id = id, .mtime_ns = tensor->mtime_ns };

	tfs_npy_write(&tensor->desc, &view.header);
	view.size = view.header.size + tensor->desc.size;
	return view;
}

/* A symlink stays one, so that a relative one leads to the view of its target. */
struct tfs_meta tfs_npy_meta(const struct tfs_meta *tensor)
{
	if (tensor->type != TFS_FILE)
		return *tensor;

	struct tfs_file_view view = npy_view(0, tensor);

	tfs_file_view_finish(&view);
	return tfs_file_view_meta(&view);
}

static void read_view(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset)
{
	struct tfs_content content = content_of(&((struct viewing *)handle)->view);

	tfs_content_read(&content, req, handle->inode, size, offset);
}

struct tfs_content tfs_virtual_content(const struct tfs_handle *handle)
{
	return handle->ops->read == read_view ? content_of(&((const struct viewing *)handle)->view)
					      : (struct tfs_content){ 0 };
}

static void close_view(struct tfs_handle *handle, bool is_clean)
{
	handle->inode->readers--;
	tfs_file_view_finish(&((struct viewing *)handle)->view);
}

/* Takes over the view, and ends the op. */
static void start_viewing(struct tfs_op *op, struct tfs_file_view *view)
{
	static const struct tfs_handle_ops ops = {
		read_view,  tfs_handle_refuse_write, tfs_handle_succeed, tfs_handle_succeed,
		close_view,
	};
	struct tfs_meta meta = tfs_file_view_meta(view);

	if (tfs_inode_can_show(op->inode, view->id, TFS_FILE)) {
		struct viewing *viewing = tfs_handle_create(op->inode, &ops, sizeof(*viewing));

		viewing->view = *view;
		tfs_inode_show_opened(op->inode, view->id, &meta);
		tfs_reader_reply(&viewing->handle, op->req, ((struct opening *)op)->file);
	} else {
		tfs_file_view_finish(view);
		tfs_reply_stale(op->req, op->inode);
	}
	tfs_op_destroy(op);
}

static void on_tensor(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (!tfs_reader_has_arrived(op, outcome))
		return;

	struct tfs_file_view view = npy_view(outcome->id, &outcome->meta);

	tfs_file_view_add(&view, view.header.size, outcome->block);
	start_viewing(op, &view);
}

static void on_bundle(struct tfs_op *op, struct tfs_file_view *view, int err, const char *why)
{
	if (err)
		tfs_op_finish(op, err, why);
	else
		start_viewing(op, view);
}

void tfs_virtual_open(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file)
{
	if ((file->flags & O_ACCMODE) != O_RDONLY || file->flags & O_TRUNC) {
		fuse_reply_err(req, EROFS);
		return;
	}

	struct opening *opening = tfs_op_create(inode->mount, req, inode, sizeof(*opening));

	opening->file = *file;
	if (inode->kind == TFS_INODE_NPY)
		tfs_reader_await(&opening->op, file, on_tensor);
	else
		tfs_step_file_gather(&opening->op, true, on_bundle);
}

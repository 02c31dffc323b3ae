#include "fs/fuse/file/virtual.h"

#include "fs/fuse/operations.h"
#include "tensor/formats/npy.h"

#define VIEW_MODE 0444

struct opening {
	struct tfs_op op;
	struct fuse_file_info file;
};

struct virtual_handle {
	struct tfs_handle handle;
	struct tfs_virtual_file view;
};

static struct tfs_content content_of(const struct tfs_virtual_file *view)
{
	return (struct tfs_content){ tfs_buf_bytes(&view->header), (const void *)view->parts.data,
				     view->parts.size / sizeof(struct tfs_part) };
}

void tfs_virtual_file_add(struct tfs_virtual_file *view, uint64_t offset, struct tfs_block *block)
{
	struct tfs_part part = { offset, tfs_block_ref(block) };

	tfs_buf_append(&view->parts, &part, sizeof(part));
}

void tfs_virtual_file_finish(struct tfs_virtual_file *view)
{
	struct tfs_content content = content_of(view);

	for (size_t i = 0; i < content.part_count; i++)
		tfs_block_unref(content.parts[i].block);
	tfs_buf_finish(&view->header);
	tfs_buf_finish(&view->parts);
}

struct tfs_meta tfs_virtual_file_meta(const struct tfs_virtual_file *view)
{
	return (struct tfs_meta){ .desc.size = view->size,
				  .mode = VIEW_MODE,
				  .mtime_ns = view->mtime_ns };
}

static struct tfs_virtual_file npy_view(uint64_t id, const struct tfs_meta *tensor)
{
	struct tfs_virtual_file view = { .id = id, .mtime_ns = tensor->mtime_ns };

	tfs_npy_write(&tensor->desc, &view.header);
	view.size = view.header.size + tensor->desc.size;
	return view;
}

/* A symlink stays one, so that a relative one leads to the view of its target. */
struct tfs_meta tfs_npy_meta(const struct tfs_meta *tensor)
{
	if (tensor->type != TFS_FILE)
		return *tensor;

	struct tfs_virtual_file view = npy_view(0, tensor);

	tfs_virtual_file_finish(&view);
	return tfs_virtual_file_meta(&view);
}

static void read_virtual(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset)
{
	struct tfs_content content = content_of(&((struct virtual_handle *)handle)->view);

	tfs_content_read(&content, req, handle->inode, size, offset);
}

void tfs_virtual_list_pins(const struct tfs_handle *handle, struct tfs_pin_list *pins)
{
	if (handle->ops->read != read_virtual)
		return;

	struct tfs_content content = content_of(&((const struct virtual_handle *)handle)->view);

	for (size_t i = 0; i < content.part_count; i++)
		tfs_pin_list_add(pins, (struct tfs_pin_report){ "open", handle->opener,
								.block = content.parts[i].block });
}

static void close_virtual(struct tfs_handle *handle, bool is_clean)
{
	handle->inode->readers--;
	tfs_virtual_file_finish(&((struct virtual_handle *)handle)->view);
}

/* Takes over the view, and ends the op. */
static void start_viewing(struct tfs_op *op, struct tfs_virtual_file *view)
{
	static const struct tfs_handle_ops ops = {
		read_virtual,	    tfs_handle_refuse_write, tfs_handle_succeed,
		tfs_handle_succeed, close_virtual,
	};
	struct tfs_meta meta = tfs_virtual_file_meta(view);

	if (tfs_inode_can_show(op->inode, view->id, TFS_FILE)) {
		struct virtual_handle *virtual_handle =
			tfs_handle_create(op->inode, &ops, sizeof(*virtual_handle));

		virtual_handle->view = *view;
		tfs_inode_show_opened(op->inode, view->id, &meta);
		tfs_reader_reply(&virtual_handle->handle, op->req, ((struct opening *)op)->file);
	} else {
		tfs_virtual_file_finish(view);
		tfs_reply_stale(op->req, op->inode);
	}
	tfs_op_destroy(op);
}

static void on_tensor(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (!tfs_reader_has_arrived(op, outcome))
		return;

	struct tfs_virtual_file view = npy_view(outcome->id, &outcome->meta);

	tfs_virtual_file_add(&view, view.header.size, outcome->block);
	start_viewing(op, &view);
}

static void on_bundle(struct tfs_op *op, struct tfs_virtual_file *view, int err, const char *why)
{
	if (err)
		tfs_op_finish(op, err, why);
	else
		start_viewing(op, view);
}

void tfs_virtual_open(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file)
{
	if ((file->flags & O_ACCMODE) != O_RDONLY || file->flags & O_TRUNC) {
		tfs_fuse.reply_err(req, EROFS);
		return;
	}

	struct opening *opening = tfs_op_create(inode->mount, req, inode, sizeof(*opening));

	opening->file = *file;
	if (inode->kind == TFS_INODE_NPY)
		tfs_reader_await(&opening->op, file, on_tensor);
	else
		tfs_step_file_gather(&opening->op, true, on_bundle);
}

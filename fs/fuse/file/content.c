#include "fs/fuse/file/content.h"

#include "fs/fuse/op.h"

/* The share of one GPU tensor in a read. */
struct download {
	struct tfs_block *block; /* referenced */
	uint64_t offset;
	size_t size;
	char *to;
};

/* A read whose bytes do not lie side by side in host memory. */
struct assembly {
	struct tfs_op op;
	struct tfs_job job;
	struct tfs_buf downloads;
	int err;
	struct tfs_why why;
	uint64_t start, end;
	char *bytes;
};

static uint64_t end_of(const struct tfs_part *part)
{
	return part->offset + part->block->size;
}

static bool is_on_host(const struct tfs_part *part)
{
	return part->block->pool->gpu == TFS_HOST;
}

uint64_t tfs_content_size(const struct tfs_content *content)
{
	return content->part_count ? end_of(&content->parts[content->part_count - 1])
				   : content->header.size;
}

static size_t first_part_past(const struct tfs_content *content, uint64_t offset)
{
	size_t low = 0, high = content->part_count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (end_of(&content->parts[middle]) <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void run_downloads(struct tfs_job *job)
{
	struct assembly *assembly = tfs_container_of(job, struct assembly, job);
	const struct download *all = (const void *)assembly->downloads.data;

	for (size_t i = 0; !assembly->err && i < assembly->downloads.size / sizeof(*all); i++)
		assembly->err = tfs_block_read(all[i].block, all[i].offset, all[i].size, all[i].to,
					       &assembly->why);
}

static void finish_assembly(struct tfs_job *job)
{
	struct assembly *assembly = tfs_container_of(job, struct assembly, job);
	const struct download *all = (const void *)assembly->downloads.data;
	struct tfs_op *op = &assembly->op;

	if (assembly->err)
		tfs_reply_failure(
			op->req,
			tfs_path_explain(op->mount, &op->path, assembly->err, &assembly->why),
			assembly->why.text);
	else
		tfs_fuse.reply_buf(op->req, assembly->bytes, assembly->end - assembly->start);
	for (size_t i = 0; i < assembly->downloads.size / sizeof(*all); i++)
		tfs_block_unref(all[i].block);
	tfs_buf_finish(&assembly->downloads);
	free(assembly->bytes);
	tfs_op_destroy(op);
}

static void add_part(struct assembly *assembly, const struct tfs_part *part)
{
	uint64_t start = tfs_max(part->offset, assembly->start);
	struct download share = {
		.block = part->block,
		.offset = start - part->offset,
		.size = tfs_min(end_of(part), assembly->end) - start,
		.to = assembly->bytes + (start - assembly->start),
	};

	if (!share.size)
		return;
	if (is_on_host(part)) {
		memcpy(share.to, tfs_block_data(part->block) + share.offset, share.size);
		return;
	}
	tfs_block_ref(part->block);
	tfs_buf_append(&assembly->downloads, &share, sizeof(share));
}

static void assemble(struct assembly *assembly, const struct tfs_content *content, size_t first)
{
	uint64_t header_end = tfs_min(content->header.size, assembly->end);

	assembly->bytes = tfs_realloc(NULL, assembly->end - assembly->start);
	if (assembly->start < header_end)
		memcpy(assembly->bytes, (const char *)content->header.data + assembly->start,
		       header_end - assembly->start);
	for (size_t i = first; i < content->part_count && content->parts[i].offset < assembly->end;
	     i++)
		add_part(assembly, &content->parts[i]);
	if (assembly->downloads.size)
		tfs_workers_submit(assembly->op.mount->store->workers, &assembly->job,
				   run_downloads, finish_assembly);
	else
		finish_assembly(&assembly->job);
}

void tfs_content_read(const struct tfs_content *content, fuse_req_t req, struct tfs_inode *inode,
		      size_t size, uint64_t offset)
{
	uint64_t end = tfs_min(offset + size, tfs_content_size(content));

	if (offset >= end) {
		tfs_fuse.reply_buf(req, NULL, 0);
		return;
	}

	size_t first = first_part_past(content, offset);
	const struct tfs_part *part = first < content->part_count ? &content->parts[first] : NULL;

	if (part && is_on_host(part) && offset >= part->offset && end <= end_of(part)) {
		tfs_fuse.reply_buf(req, tfs_block_data(part->block) + (offset - part->offset),
				   end - offset);
		return;
	}

	struct assembly *assembly = tfs_op_create(inode->mount, req, inode, sizeof(*assembly));

	assembly->start = offset;
	assembly->end = end;
	assemble(assembly, content, first);
}

#include "fs/fuse/inode.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/text.h"
#include "fs/fuse/draft.h"

#define NAME_MAX_SIZE (1 + sizeof(struct tfs_path))

static size_t compose(enum tfs_inode_kind kind, const char *step, const char *key,
		      char name[NAME_MAX_SIZE])
{
	name[0] = (char)kind;
	return (size_t)(stpcpy(stpcpy(name + 1, step) + 1, key) + 1 - name);
}

static void set_name(struct tfs_inode *inode, const char *step, const char *key)
{
	char name[NAME_MAX_SIZE];

	inode->name_size = compose(inode->kind, step, key, name);
	free(inode->name);
	inode->name = tfs_memdup(name, inode->name_size);
	inode->step = inode->name + 1;
	inode->key = inode->step + strlen(inode->step) + 1;
}

struct tfs_inode *tfs_inode_of(fuse_req_t req, fuse_ino_t number)
{
	return number == FUSE_ROOT_ID ? tfs_mount_of(req)->root
				      : (struct tfs_inode *)(uintptr_t)number;
}

struct tfs_inode *tfs_inode_create(struct tfs_mount *mount, enum tfs_inode_kind kind,
				   const char *step, const char *key)
{
	struct tfs_inode *inode = tfs_alloc(sizeof(*inode));

	inode->mount = mount;
	inode->kind = kind;
	inode->refs = 1;
	inode->mode = 0644;
	inode->mtime_ns = mount->started_ns;
	set_name(inode, step, key);
	tfs_list_append(&mount->inodes, &inode->link);
	return inode;
}

struct tfs_inode *tfs_inode_find(struct tfs_mount *mount, enum tfs_inode_kind kind,
				 const char *step, const char *key)
{
	char name[NAME_MAX_SIZE];
	struct tfs_inode *inode =
		tfs_table_find(&mount->names, name, compose(kind, step, key, name));

	return inode ? tfs_inode_ref(inode) : NULL;
}

static void add_name(struct tfs_inode *inode)
{
	inode->is_named = true;
	tfs_table_add(&inode->mount->names, &inode->slot, inode->name, inode->name_size);
}

struct tfs_inode *tfs_inode_get(struct tfs_mount *mount, enum tfs_inode_kind kind, const char *step,
				const char *key)
{
	struct tfs_inode *inode = tfs_inode_find(mount, kind, step, key);

	if (inode)
		return inode;
	inode = tfs_inode_create(mount, kind, step, key);
	add_name(inode);
	return inode;
}

void tfs_inode_unname(struct tfs_inode *inode)
{
	if (inode->is_named)
		tfs_table_remove(&inode->mount->names, &inode->slot);
	inode->is_named = false;
}

/* A folder stays the one that lookups get, or the kernel would take it from those who are in it. */
void tfs_inode_move(struct tfs_inode *inode, const struct tfs_path *path)
{
	bool keeps_name = inode->is_named && inode->kind == TFS_INODE_FOLDER;

	tfs_inode_unname(inode);
	set_name(inode, path->step, path->key);
	if (!keeps_name)
		return;

	struct tfs_inode *replaced =
		tfs_table_find(&inode->mount->names, inode->name, inode->name_size);

	if (replaced)
		tfs_inode_unname(replaced);
	add_name(inode);
}

static void destroy(struct tfs_inode *inode)
{
	tfs_inode_unname(inode);
	tfs_list_remove(&inode->link);
	free(inode->name);
	free(inode);
}

struct tfs_inode *tfs_inode_ref(struct tfs_inode *inode)
{
	inode->refs++;
	return inode;
}

void tfs_inode_unref(struct tfs_inode *inode)
{
	if (inode && !--inode->refs && !inode->lookups)
		destroy(inode);
}

void tfs_inode_forget(struct tfs_inode *inode, uint64_t lookups)
{
	inode->lookups -= tfs_min(lookups, inode->lookups);
	if (!inode->refs && !inode->lookups)
		destroy(inode);
}

void tfs_inodes_finish(struct tfs_mount *mount)
{
	tfs_list_for_each (inode, &mount->inodes, struct tfs_inode, link)
		destroy(inode);
}

void tfs_inode_show(struct tfs_inode *inode, uint64_t id, const struct tfs_meta *meta)
{
	inode->id = id;
	inode->size = meta->desc.size;
	inode->mode = meta->mode;
	inode->type = meta->type;
	inode->mtime_ns = meta->mtime_ns;
}

/*
 * mmap() and sendfile() go by the size that the kernel got at the lookup, before the wait. Storing
 * a byte at the true end raises it, and the open then drops that byte with the rest of the cache.
 * This locks a page, which is safe only because an inode without readers has no read under way.
 */
static void tell_size(struct tfs_inode *inode)
{
	struct fuse_bufvec last = FUSE_BUFVEC_INIT(1);

	last.buf[0].mem = "";
	inode->cached_id = 0;
	tfs_fuse.lowlevel_notify_store(inode->mount->session, (uintptr_t)inode,
				       (off_t)inode->size - 1, &last, 0);
}

void tfs_inode_show_opened(struct tfs_inode *inode, uint64_t id, const struct tfs_meta *meta)
{
	bool is_news = inode->id != id;

	tfs_inode_show(inode, id, meta);
	if (is_news && inode->size)
		tell_size(inode);
}

uint64_t tfs_inode_serial(enum tfs_inode_kind kind, const char *step, const char *key)
{
	char name[NAME_MAX_SIZE];

	return kind == TFS_INODE_ROOT ? FUSE_ROOT_ID
				      : XXH3_64bits(name, compose(kind, step, key, name)) >> 1 | 2;
}

static mode_t mode_of(const struct tfs_inode *inode)
{
	switch (inode->kind) {
	case TFS_INODE_ROOT:
	case TFS_INODE_STEP:
		return S_IFDIR | tfs_folder_mode(inode->mount);
	case TFS_INODE_FOLDER:
		return S_IFDIR | inode->mode;
	case TFS_INODE_SYS:
	case TFS_INODE_NPY_FOLDER:
		return S_IFDIR | 0555;
	case TFS_INODE_TABLE:
		return S_IFREG | 0444;
	default:
		return (inode->type == TFS_SYMLINK ? S_IFLNK : S_IFREG) |
		       (inode->draft ? inode->draft->meta.mode : inode->mode);
	}
}

void tfs_inode_stat(const struct tfs_inode *inode, struct stat *status)
{
	uint64_t size = inode->draft ? inode->draft->size : inode->size;
	struct timespec time =
		tfs_timespec(inode->draft ? inode->draft->meta.mtime_ns : inode->mtime_ns);

	*status = (struct stat){
		.st_ino = tfs_inode_serial(inode->kind, inode->step, inode->key),
		.st_mode = mode_of(inode),
		.st_nlink = 1,
		.st_uid = inode->mount->uid,
		.st_gid = inode->mount->gid,
		.st_size = (off_t)size,
		.st_blocks = (blkcnt_t)((size + 511) / 512),
		.st_blksize = TFS_MIB, /* programs size their buffers by it, and each call is a
					  round trip */
		.st_atim = time,
		.st_mtim = time,
		.st_ctim = time,
	};
}

void tfs_inode_reply_attr(fuse_req_t req, const struct tfs_inode *inode)
{
	struct stat status;

	tfs_inode_stat(inode, &status);
	tfs_fuse.reply_attr(req, &status, 0);
}

bool tfs_inode_reply_entry(fuse_req_t req, struct tfs_inode *inode, double valid_s,
			   const struct fuse_file_info *file)
{
	struct fuse_entry_param entry = { .ino = (uintptr_t)inode, .entry_timeout = valid_s };

	tfs_inode_stat(inode, &entry.attr);
	if (file ? tfs_fuse.reply_create(req, &entry, file) : tfs_fuse.reply_entry(req, &entry))
		return false;
	inode->lookups++;
	return true;
}

int tfs_path_in(const struct tfs_inode *folder, const char *name, struct tfs_path *path,
		struct tfs_why *why)
{
	tfs_path_of(folder, path);
	if (*folder->key)
		tfs_key_append_name(path->key, sizeof(path->key), "/");
	tfs_key_append_name(path->key, sizeof(path->key), name);
	return tfs_key_check(path->key, why);
}

int tfs_path_to_change(const struct tfs_inode *folder, const char *name, struct tfs_path *path,
		       struct tfs_why *why)
{
	if (tfs_inode_is_virtual(folder))
		return tfs_fail(why, -EROFS,
				"step %s: .npy only shows keys; change '%s' in the step itself",
				folder->step, name);
	if (folder->kind == TFS_INODE_FOLDER)
		return tfs_path_in(folder, name, path, why);
	if (folder->kind != TFS_INODE_STEP)
		return tfs_fail(why, -EPERM, "'%s' is not in a step; keys live at <step>/<key>",
				name);
	if (!strcmp(name, ".abort"))
		return tfs_fail(why, -EPERM,
				"an abort lasts as long as its step; remove step %s to end it",
				folder->step);
	if (tfs_name_is_reserved(name))
		return tfs_fail(
			why, -EPERM,
			"step %s: the name %s is reserved; for a key, write its dot as %%2E",
			folder->step, name);
	return tfs_path_in(folder, name, path, why);
}

int tfs_path_to_make(const struct tfs_inode *folder, const char *name, struct tfs_path *path,
		     struct tfs_why *why)
{
	struct tfs_edge edge;
	int err = tfs_path_to_change(folder, name, path, why);

	if (err)
		return err;
	if (tfs_edge_is_prefix(folder->key) && strchr(path->key, ';'))
		err = tfs_edge_parse(path->key, &edge, why);
	if (!err)
		err = tfs_core_may_publish(folder->mount->core, path->step, path->key, why);
	return err ? tfs_path_explain(folder->mount, path, err, why) : 0;
}

int tfs_path_explain(const struct tfs_mount *mount, const struct tfs_path *path, int err,
		     struct tfs_why *why)
{
	return tfs_fail(why, err, "step %s, key '%.300s', on node %s: %s", path->step, path->key,
			mount->store->cluster->config->name, why->text);
}

void tfs_path_of(const struct tfs_inode *inode, struct tfs_path *path)
{
	tfs_copy_text(path->step, sizeof(path->step), inode->step);
	tfs_copy_text(path->key, sizeof(path->key), inode->key);
}

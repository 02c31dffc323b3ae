/* Listing folders, and making and removing steps. */
#include <stdio.h>

#include "fs/fuse/namespace/subfolder.h"
#include "fs/fuse/operations.h"
#include "fs/fuse/sys/sys.h"

/* The kernel fails a whole listing that has a longer name. */
#define FUSE_NAME_LIMIT 1024

/* What the folder held when it was last read from its start. */
struct listing {
	struct tfs_handle handle;
	struct tfs_buf text; /* names as TFS_IN_FOLDER gives them, each after its type */
	const char **names;  /* into `text`, sorted */
	size_t count;
};

struct listing_op {
	struct tfs_op op;
	struct listing *listing;
	size_t size;
};

static int compare_names(const void *left, const void *right)
{
	const char *a = *(const char *const *)left, *b = *(const char *const *)right;
	int order = strverscmp(a + 1, b + 1);

	return order ? order : *a - *b;
}

static void index_names(struct listing *listing)
{
	const char *start = (const char *)listing->text.data;
	size_t count = 0;

	for (size_t at = 0; at < listing->text.size; at += strlen(start + at) + 1)
		count++;
	listing->names = tfs_realloc(listing->names, count * sizeof(*listing->names));
	for (size_t i = 0, at = 0; i < count; at += strlen(listing->names[i++]) + 1)
		listing->names[i] = start + at;
	qsort(listing->names, count, sizeof(*listing->names), compare_names);
	listing->count = 0;
	for (size_t i = 0; i < count; i++)
		if (!i || strcmp(listing->names[i], listing->names[i - 1]) != 0)
			listing->names[listing->count++] = listing->names[i];
}

static const char *describe_step(const char *name, struct stat *status)
{
	if (strcmp(name, ".sys") != 0 && tfs_step_name_check(name, NULL))
		return NULL;
	status->st_ino = *name == '.' ? tfs_inode_serial(TFS_INODE_SYS, "", "")
				      : tfs_inode_serial(TFS_INODE_STEP, name, "");
	return name;
}

static uint64_t serial_in(const struct tfs_inode *folder, const char *leaf, bool is_folder)
{
	enum tfs_inode_kind kind = is_folder ? TFS_INODE_FOLDER : TFS_INODE_KEY;
	char key[TFS_KEY_MAX + 1];

	if (tfs_inode_is_virtual(folder))
		kind = is_folder ? TFS_INODE_NPY_FOLDER : TFS_INODE_NPY;
	else if (folder->kind == TFS_INODE_SYS)
		kind = TFS_INODE_TABLE;
	snprintf(key, sizeof(key), "%s%s%s", folder->key, *folder->key ? "/" : "", leaf);
	return tfs_inode_serial(kind, folder->step, key);
}

/* A key may have the name of a folder. The key keeps it, and the folder gains a slash. */
static bool is_shadowed(const struct listing *listing, size_t index)
{
	return index && !strcmp(listing->names[index] + 1, listing->names[index - 1] + 1);
}

static const char *describe_key(const struct listing *listing, size_t index, struct stat *status,
				char escaped[TFS_ESCAPED_KEY_MAX + 1])
{
	const struct tfs_inode *folder = listing->handle.inode;
	const char *leaf = listing->names[index] + 1;
	int type = *listing->names[index] - '0';

	if (type != TFS_FOLDER)
		status->st_mode = type == TFS_SYMLINK ? S_IFLNK : S_IFREG;
	status->st_ino = serial_in(folder, leaf, type == TFS_FOLDER);
	if (*folder->key)
		tfs_leaf_to_name(leaf, escaped);
	else
		tfs_key_to_name(leaf, escaped);
	if (is_shadowed(listing, index) && strlen(escaped) <= FUSE_NAME_LIMIT)
		stpcpy(escaped + strlen(escaped), "%2F");
	if (strlen(escaped) <= FUSE_NAME_LIMIT)
		return escaped;
	tfs_event(
		folder->mount->store->events, "unlisted",
		"step %s, key '%.60s...': escaped, it is too long for a file name; the library can reach it",
		folder->step, leaf);
	return NULL;
}

/* Returns the name of entry `index`, or NULL if it cannot be shown. */
static const char *describe(const struct listing *listing, size_t index, struct stat *status,
			    char escaped[TFS_ESCAPED_KEY_MAX + 1])
{
	static const char *const dots[] = { ".", ".." };

	*status = (struct stat){ .st_ino = FUSE_ROOT_ID, .st_mode = S_IFDIR };
	if (index < 2)
		return dots[index];
	if (listing->handle.inode->kind == TFS_INODE_ROOT)
		return describe_step(listing->names[index - 2] + 1, status);
	return describe_key(listing, index - 2, status, escaped);
}

static void reply_entries(const struct listing *listing, fuse_req_t req, size_t size,
			  uint64_t offset)
{
	char escaped[TFS_ESCAPED_KEY_MAX + 1], *buffer = tfs_realloc(NULL, size);
	size_t used = 0;

	for (uint64_t i = offset; i < listing->count + 2; i++) {
		struct stat status;
		const char *name = describe(listing, i, &status, escaped);
		size_t needed = name ? tfs_fuse.add_direntry(req, buffer + used, size - used, name,
							     &status, (off_t)i + 1)
				     : 0;

		if (needed > size - used)
			break;
		used += needed;
	}
	tfs_fuse.reply_buf(req, buffer, used);
	free(buffer);
}

static void add_name(struct listing *listing, int type, const char *name)
{
	size_t length = strlen(name);

	if (!length || length > TFS_KEY_MAX)
		return;
	tfs_put_u8(&listing->text, (uint8_t)('0' + type));
	tfs_buf_append(&listing->text, name, length + 1);
}

static void fill(struct listing *listing, struct tfs_bytes names)
{
	enum tfs_inode_kind kind = listing->handle.inode->kind;

	listing->text.size = 0;
	for (size_t at = 0; at < names.size; at += strlen((const char *)names.data + at) + 1) {
		const char *name = (const char *)names.data + at;

		if (kind == TFS_INODE_ROOT)
			add_name(listing, TFS_FOLDER, name);
		else if (*name >= '0' && *name < '0' + TFS_FILE_TYPES)
			add_name(listing, *name - '0', name + 1);
	}
	if (kind == TFS_INODE_ROOT)
		add_name(listing, TFS_FOLDER, ".sys");
	if (kind == TFS_INODE_SYS)
		add_name(listing, TFS_FILE, "caller");
	for (size_t i = 0; kind == TFS_INODE_SYS && tfs_sys_tables[i].name; i++)
		add_name(listing, TFS_FILE, tfs_sys_tables[i].name);
	index_names(listing);
}

static void on_listed(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct listing_op *listing_op = (struct listing_op *)op;

	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	fill(listing_op->listing, outcome->names);
	reply_entries(listing_op->listing, op->req, listing_op->size, 0);
	tfs_op_destroy(op);
}

/* The cluster is asked here and not at the open, since a folder is also opened for its ioctls. */
static void read_listing(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset)
{
	struct listing *listing = (struct listing *)handle;
	struct tfs_inode *folder = handle->inode;

	if (!offset && folder->kind != TFS_INODE_SYS) {
		struct listing_op *listing_op =
			tfs_op_create(folder->mount, req, folder, sizeof(*listing_op));

		listing_op->listing = listing;
		listing_op->size = size;
		tfs_op_ask(&listing_op->op,
			   &(struct tfs_request){ .verb = TFS_LIST,
						  .flags = *folder->step ? TFS_IN_FOLDER : 0 },
			   on_listed);
		return;
	}
	if (!offset)
		fill(listing, (struct tfs_bytes){ 0 });
	reply_entries(listing, req, size, offset);
}

static void close_listing(struct tfs_handle *handle, bool is_clean)
{
	struct listing *listing = (struct listing *)handle;

	tfs_buf_finish(&listing->text);
	free(listing->names);
}

void tfs_fuse_opendir(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file)
{
	static const struct tfs_handle_ops ops = {
		read_listing,	    tfs_handle_refuse_write, tfs_handle_succeed,
		tfs_handle_succeed, close_listing,
	};

	tfs_handle_reply(tfs_handle_create(tfs_inode_of(req, number), &ops, sizeof(struct listing)),
			 req, file, false);
}

static void on_made(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	tfs_inode_reply_entry(op->req, op->inode, 0, NULL);
	tfs_op_destroy(op);
}

/* The kernel marks a removed folder dead for good, so the name's next use needs a new inode. */
static void on_removed(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	tfs_inode_unname(op->inode);
	tfs_op_finish_as(op, outcome);
}

static void change_step(fuse_req_t req, const char *name, enum tfs_verb verb,
			tfs_answer_fn *on_answer)
{
	struct tfs_mount *mount = tfs_mount_of(req);
	struct tfs_why why;
	int err = tfs_step_name_check(name, &why);

	if (err) {
		tfs_reply_failure(req, verb == TFS_REMOVE_STEP ? -EPERM : err, why.text);
		return;
	}

	struct tfs_inode *step = tfs_inode_get(mount, TFS_INODE_STEP, name, "");

	tfs_op_ask(tfs_op_create(mount, req, step, sizeof(struct tfs_op)),
		   &(struct tfs_request){ .verb = verb }, on_answer);
	tfs_inode_unref(step);
}

void tfs_fuse_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	if (parent == FUSE_ROOT_ID)
		change_step(req, name, TFS_MAKE_STEP, on_made);
	else
		tfs_subfolder_make(req, tfs_inode_of(req, parent), name, mode);
}

void tfs_fuse_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	if (parent == FUSE_ROOT_ID)
		change_step(req, name, TFS_REMOVE_STEP, on_removed);
	else
		tfs_subfolder_remove(req, tfs_inode_of(req, parent), name);
}

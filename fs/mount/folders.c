/* Listing folders, and making and removing steps. */
#include "fs/mount/operations.h"
#include "fs/mount/sys.h"

/* The kernel fails a whole listing that has a longer name. */
#define FUSE_NAME_LIMIT 1024

/* What the folder held when it was last read from its start. */
struct listing {
	struct tfs_handle handle;
	struct tfs_buf text;
	const char **names; /* into `text`, sorted */
	size_t count;
};

struct survey {
	struct tfs_op op;
	struct listing *listing;
	size_t size;
};

static int compare_names(const void *left, const void *right)
{
	return strverscmp(*(const char *const *)left, *(const char *const *)right);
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

/* Returns the name of entry `index`, or NULL if it cannot be shown. */
static const char *describe(const struct listing *listing, size_t index, struct stat *status,
			    char escaped[TFS_ESCAPED_KEY_MAX + 1])
{
	static const char *const dots[] = { ".", ".." };
	const struct tfs_inode *folder = listing->handle.inode;
	const char *name = index < 2 ? dots[index] : listing->names[index - 2];

	*status = (struct stat){ .st_ino = FUSE_ROOT_ID, .st_mode = S_IFDIR };
	if (index < 2 || strlen(name) > TFS_KEY_MAX)
		return index < 2 ? name : NULL;
	if (folder->kind == TFS_INODE_ROOT) {
		if (strcmp(name, ".sys") != 0 && tfs_step_name_check(name, NULL))
			return NULL;
		status->st_ino = *name == '.' ? tfs_inode_serial(TFS_INODE_SYS, "", "")
					      : tfs_inode_serial(TFS_INODE_STEP, name, "");
		return name;
	}
	status->st_mode = S_IFREG;
	status->st_ino =
		tfs_inode_serial(folder->kind == TFS_INODE_SYS ? TFS_INODE_TABLE : TFS_INODE_KEY,
				 folder->step, name);
	tfs_key_to_name(name, escaped);
	if (*escaped && strlen(escaped) <= FUSE_NAME_LIMIT)
		return escaped;
	tfs_event(
		&folder->mount->node->events, "unlisted",
		"step %s, key '%.60s...': escaped, it is too long for a file name; the library can reach it",
		folder->step, name);
	return NULL;
}

static void reply_entries(const struct listing *listing, fuse_req_t req, size_t size,
			  uint64_t offset)
{
	char escaped[TFS_ESCAPED_KEY_MAX + 1], *buffer = tfs_realloc(NULL, size);
	size_t used = 0;

	for (uint64_t i = offset; i < listing->count + 2; i++) {
		struct stat status;
		const char *name = describe(listing, i, &status, escaped);
		size_t needed = name ? fuse_add_direntry(req, buffer + used, size - used, name,
							 &status, (off_t)i + 1)
				     : 0;

		if (needed > size - used)
			break;
		used += needed;
	}
	fuse_reply_buf(req, buffer, used);
	free(buffer);
}

static void add_name(struct listing *listing, const char *name)
{
	tfs_buf_append(&listing->text, name, strlen(name) + 1);
}

static void fill(struct listing *listing, struct tfs_bytes names)
{
	enum tfs_inode_kind kind = listing->handle.inode->kind;

	listing->text.size = 0;
	tfs_buf_append(&listing->text, names.data, names.size);
	if (kind == TFS_INODE_ROOT)
		add_name(listing, ".sys");
	for (const struct tfs_sys_file *file = tfs_sys_files; kind == TFS_INODE_SYS && file->name;
	     file++)
		add_name(listing, file->name);
	index_names(listing);
}

static void on_listed(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct survey *survey = (struct survey *)op;

	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	fill(survey->listing, outcome->names);
	reply_entries(survey->listing, op->req, survey->size, 0);
	tfs_op_destroy(op);
}

/* The cluster is asked here and not at the open, since a folder is also opened for its ioctls. */
static void read_listing(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset)
{
	struct listing *listing = (struct listing *)handle;
	struct tfs_inode *folder = handle->inode;

	if (!offset && (folder->kind == TFS_INODE_ROOT || folder->kind == TFS_INODE_STEP)) {
		struct survey *survey = tfs_op_create(folder->mount, req, folder, sizeof(*survey));

		survey->listing = listing;
		survey->size = size;
		tfs_op_ask(&survey->op, &(struct tfs_request){ .verb = TFS_LIST }, on_listed);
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

static void change_step(fuse_req_t req, fuse_ino_t parent, const char *name, enum tfs_verb verb,
			tfs_answer_fn *on_answer)
{
	struct tfs_inode *folder = tfs_inode_of(req, parent);
	struct tfs_why why;
	int err = tfs_step_name_check(name, &why);

	if (folder->kind != TFS_INODE_ROOT)
		err = tfs_fail(
			&why, -EPERM,
			"only steps are folders, so '%s' cannot be one; write a key's slashes as %%2F",
			name);
	if (err) {
		tfs_reply_failure(req, verb == TFS_REMOVE_STEP ? -EPERM : err, why.text);
		return;
	}

	struct tfs_inode *step = tfs_inode_get(folder->mount, TFS_INODE_STEP, name, "");

	tfs_op_ask(tfs_op_create(folder->mount, req, step, sizeof(struct tfs_op)),
		   &(struct tfs_request){ .verb = verb }, on_answer);
	tfs_inode_unref(step);
}

void tfs_fuse_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	change_step(req, parent, name, TFS_MAKE_STEP, on_made);
}

void tfs_fuse_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	change_step(req, parent, name, TFS_REMOVE_STEP, on_removed);
}

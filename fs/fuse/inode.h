/*
 * Inodes. The kernel keeps a size and cached pages for each, so one that is open stays with the
 * version that it has, and a newer version or a writer gets another.
 */
#ifndef TFS_FS_FUSE_INODE_H
#define TFS_FS_FUSE_INODE_H

#include "fs/fuse/state.h"

enum tfs_inode_kind {
	TFS_INODE_ROOT,
	TFS_INODE_SYS,
	TFS_INODE_TABLE, /* a file of .sys, named by its key */
	TFS_INODE_STEP,
	TFS_INODE_FOLDER, /* the part of a key up to one of its slashes */
	TFS_INODE_ABORT,
	TFS_INODE_KEY,
	TFS_INODE_NPY_FOLDER, /* .npy itself, whose key is "", or a folder seen through it */
	TFS_INODE_NPY,
	TFS_INODE_SAFETENSORS,
};

/* How far the kernel's idea of when an entry expires may be from ours. */
#define TFS_FLOAT_MARGIN_MS 100

/* The version that an inode's readers have open. */
struct tfs_opened {
	struct tfs_block *block; /* referenced */
	struct tfs_meta meta;
	uint32_t transport;
};

struct tfs_path {
	char step[TENSORFS_STEP_MAX + 1];
	char key[TFS_KEY_MAX + 1];
};

struct tfs_inode {
	struct tfs_slot slot;
	struct tfs_list link;
	struct tfs_mount *mount;
	enum tfs_inode_kind kind;
	char *name; /* the kind, the step and the key, in one allocation */
	size_t name_size;
	const char *step, *key;
	bool is_named;
	uint64_t lookups; /* the kernel's references */
	size_t refs;
	uint64_t origin; /* of .sys/events: where it starts, in the text of all events */

	/*
	 * Of a key, a virtual file or a folder's marker. A file with neither an id nor a draft is a
	 * placeholder, for an open to wait on.
	 */
	uint64_t id, cached_id;
	uint64_t size, mtime_ns;
	uint32_t mode;
	enum tfs_file_type type;
	size_t readers;
	struct tfs_opened *opened; /* while it has readers */
	struct tfs_draft *draft;
	size_t guests; /* descriptors that write to the draft of another inode through this one */

	/* Until then the kernel trusts its name without a lookup, so getattr must look instead. */
	uint64_t floats_until_ms;

	/* Until then a folder without a marker exists for that thread, even with no key left. */
	uint64_t lingers_until_ms;
	pid_t emptier;
};

struct tfs_inode *tfs_inode_of(fuse_req_t req, fuse_ino_t number);

/* All three give a reference, or NULL. */
struct tfs_inode *tfs_inode_create(struct tfs_mount *mount, enum tfs_inode_kind kind,
				   const char *step, const char *key);
struct tfs_inode *tfs_inode_find(struct tfs_mount *mount, enum tfs_inode_kind kind,
				 const char *step, const char *key);
struct tfs_inode *tfs_inode_get(struct tfs_mount *mount, enum tfs_inode_kind kind, const char *step,
				const char *key);

struct tfs_inode *tfs_inode_ref(struct tfs_inode *inode);
void tfs_inode_unref(struct tfs_inode *inode); /* takes NULL */
void tfs_inode_forget(struct tfs_inode *inode, uint64_t lookups);
void tfs_inodes_finish(struct tfs_mount *mount);

/* Later lookups get another inode. */
void tfs_inode_unname(struct tfs_inode *inode);
void tfs_inode_move(struct tfs_inode *inode, const struct tfs_path *path);

/* The kernel fails all use of an inode that changes its type. */
static inline bool tfs_inode_can_show(const struct tfs_inode *inode, uint64_t id,
				      enum tfs_file_type type)
{
	return !inode->draft && (!inode->readers || inode->id == id) &&
	       (!inode->lookups || inode->type == type);
}

static inline bool tfs_inode_is_virtual(const struct tfs_inode *inode)
{
	return inode->kind >= TFS_INODE_NPY_FOLDER;
}

/* Of a step, and of a folder that has not been given one. */
static inline uint32_t tfs_folder_mode(const struct tfs_mount *mount)
{
	return mount->access->has_group ? 0775 : 0755;
}

static inline bool tfs_inode_floats(const struct tfs_inode *inode)
{
	return inode->floats_until_ms && !inode->readers && !inode->draft;
}

void tfs_inode_show(struct tfs_inode *inode, uint64_t id, const struct tfs_meta *meta);

/* The same, for an open that is about to be answered, and may have found other than its lookup. */
void tfs_inode_show_opened(struct tfs_inode *inode, uint64_t id, const struct tfs_meta *meta);

/* The same for every version of a key, so that tools see one file. */
uint64_t tfs_inode_serial(enum tfs_inode_kind kind, const char *step, const char *key);
void tfs_inode_stat(const struct tfs_inode *inode, struct stat *status);
void tfs_inode_reply_attr(fuse_req_t req, const struct tfs_inode *inode);

/* With `file`, it answers a create. False if the caller has gone. Leaves the reference alone. */
bool tfs_inode_reply_entry(fuse_req_t req, struct tfs_inode *inode, double valid_s,
			   const struct fuse_file_info *file);

/* The key that a name stands for, in a step or any folder of it. */
int tfs_path_in(const struct tfs_inode *folder, const char *name, struct tfs_path *path,
		struct tfs_why *why);

/* The same, for any folder and a name that is to be changed or removed, or to be published. */
int tfs_path_to_change(const struct tfs_inode *folder, const char *name, struct tfs_path *path,
		       struct tfs_why *why);
int tfs_path_to_make(const struct tfs_inode *folder, const char *name, struct tfs_path *path,
		     struct tfs_why *why);
void tfs_path_of(const struct tfs_inode *inode, struct tfs_path *path);

/* Puts the step, the key and the node in front of the sentence, and returns `err`. */
int tfs_path_explain(const struct tfs_mount *mount, const struct tfs_path *path, int err,
		     struct tfs_why *why);

#endif

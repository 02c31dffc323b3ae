/*
 * The folders that the slashes of a step's keys imply, at one home. They cost a key nothing: the
 * bindings of one folder are neighbours in the step's list, and the folder knows the two ends.
 */
#ifndef TFS_FS_RENDEZVOUS_FOLDER_H
#define TFS_FS_RENDEZVOUS_FOLDER_H

#include "common/list.h"
#include "common/table.h"

struct tfs_binding;
struct tfs_step;

/* It lasts while it has bindings or children, even if those are only waited for. */
struct tfs_folder {
	struct tfs_slot slot;
	struct tfs_folder *parent;
	struct tfs_list children, sibling;
	struct tfs_binding *first, *last;
	const char *path, *name; /* NULL for the step's top */
};

/* These put the binding into its step's list, and take it out. */
void tfs_folder_add(struct tfs_binding *binding);
void tfs_folder_remove(struct tfs_binding *binding);

/* By the first `length` bytes of `path`; none give the top. NULL if no binding lives there. */
struct tfs_folder *tfs_folder_find(struct tfs_step *step, const char *path, size_t length);
struct tfs_folder *tfs_folder_of(const struct tfs_binding *binding);
struct tfs_binding *tfs_folder_next(const struct tfs_folder *folder,
				    const struct tfs_binding *binding);

#endif

/* The names of steps and keys, and how they appear in paths. */
#ifndef TFS_TENSOR_KEY_H
#define TFS_TENSOR_KEY_H

#include "common/why.h"

/* The most that a canonical edge key can take, and a key as a file name. */
#define TFS_KEY_MAX (TENSORFS_KEY_MAX + 128)
#define TFS_ESCAPED_KEY_MAX (3 * TFS_KEY_MAX)

int tfs_step_name_check(const char *name, struct tfs_why *why);
int tfs_key_check(const char *key, struct tfs_why *why);

/* Steps named by a decimal number need no mkdir. */
bool tfs_step_is_numbered(const char *name);

/* File names in a step that are not keys. A key that is spelled like one escapes its dot. */
bool tfs_name_is_reserved(const char *name);

/*
 * A key lies in the folder that its last slash ends. One with a leading, trailing or doubled
 * slash, as every edge key has, lies at the top of its step, and is its own leaf.
 */
size_t tfs_key_folder_length(const char *key);
const char *tfs_key_leaf(const char *key);
bool tfs_key_is_in(const char *key, const char *folder); /* at any depth */

/* The leaf of the key that keeps a folder in being while it is empty. */
#define TFS_MARKER_LEAF "."

/* For the top of a step, and for a subfolder. `name` needs TFS_ESCAPED_KEY_MAX + 1 bytes. */
void tfs_key_to_name(const char *key, char *name);
void tfs_leaf_to_name(const char *leaf, char *name);

/* Appends to `key`, which has room for `capacity` bytes. Gives -ENAMETOOLONG otherwise. */
int tfs_key_append_name(char *key, size_t capacity, const char *name);

#endif

#include "fs/rendezvous/folder.h"

#include "common/alloc.h"
#include "fs/rendezvous/directory/binding.h"

struct tfs_folder *tfs_folder_find(struct tfs_step *step, const char *path, size_t length)
{
	return length ? tfs_table_find(&step->folders, path, length) : &step->top;
}

struct tfs_folder *tfs_folder_of(const struct tfs_entry *entry)
{
	return tfs_folder_find(entry->step, entry->key, tfs_key_folder_length(entry->key));
}

struct tfs_entry *tfs_folder_next(const struct tfs_folder *folder, const struct tfs_entry *entry)
{
	return entry == folder->last ? NULL
				     : tfs_container_of(entry->link.next, struct tfs_entry, link);
}

static struct tfs_folder *get(struct tfs_step *step, const char *key, size_t length)
{
	struct tfs_folder *folder = tfs_folder_find(step, key, length);

	if (folder)
		return folder;
	folder = tfs_alloc(sizeof(*folder) + length + 1);
	folder->path = memcpy(folder + 1, key, length);
	folder->name = tfs_key_leaf(folder->path);
	folder->parent = get(step, key, tfs_key_folder_length(folder->path));
	tfs_list_init(&folder->children);
	tfs_list_append(&folder->parent->children, &folder->sibling);
	tfs_table_add_name(&step->folders, &folder->slot, folder->path);
	return folder;
}

void tfs_folder_add(struct tfs_entry *entry)
{
	struct tfs_step *step = entry->step;
	struct tfs_folder *folder = get(step, entry->key, tfs_key_folder_length(entry->key));

	tfs_list_insert_after(folder->last ? &folder->last->link : step->entries.prev,
			      &entry->link);
	if (!folder->last)
		folder->first = entry;
	folder->last = entry;
}

static void prune(struct tfs_step *step, struct tfs_folder *folder)
{
	while (folder->parent && !folder->first && tfs_list_is_empty(&folder->children)) {
		struct tfs_folder *parent = folder->parent;

		tfs_list_remove(&folder->sibling);
		tfs_table_remove(&step->folders, &folder->slot);
		free(folder);
		folder = parent;
	}
}

void tfs_folder_remove(struct tfs_entry *entry)
{
	struct tfs_folder *folder = tfs_folder_of(entry);

	if (folder->first == entry)
		folder->first = tfs_folder_next(folder, entry);
	if (folder->last == entry)
		folder->last = folder->first
				       ? tfs_container_of(entry->link.prev, struct tfs_entry, link)
				       : NULL;
	tfs_list_remove(&entry->link);
	prune(entry->step, folder);
}

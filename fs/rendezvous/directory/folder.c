/* A home's index of a step's bindings by folder. */
#include "fs/rendezvous/folder.h"

#include "common/alloc.h"
#include "fs/rendezvous/directory/binding.h"

struct tfs_folder *tfs_folder_find(struct tfs_step *step, const char *path, size_t length)
{
	return length ? tfs_table_find(&step->folders, path, length) : &step->top;
}

struct tfs_folder *tfs_folder_of(const struct tfs_binding *binding)
{
	return tfs_folder_find(binding->step, binding->key, tfs_key_folder_length(binding->key));
}

struct tfs_binding *tfs_folder_next(const struct tfs_folder *folder,
				    const struct tfs_binding *binding)
{
	return binding == folder->last
		       ? NULL
		       : tfs_container_of(binding->link.next, struct tfs_binding, link);
}

static size_t memory_of(const struct tfs_folder *folder)
{
	return sizeof(*folder) + strlen(folder->path);
}

static struct tfs_folder *get(struct tfs_step *step, const char *key, size_t length)
{
	struct tfs_folder *folder = tfs_folder_find(step, key, length);

	if (folder || !length)
		return folder;
	folder = tfs_alloc(sizeof(*folder) + length + 1);
	folder->path = memcpy(folder + 1, key, length);
	folder->name = tfs_key_leaf(folder->path);
	folder->parent = get(step, key, tfs_key_folder_length(folder->path));
	tfs_list_init(&folder->children);
	tfs_list_append(&folder->parent->children, &folder->sibling);
	tfs_table_add_name(&step->folders, &folder->slot, folder->path);
	step->core->counts.key_memory += memory_of(folder);
	return folder;
}

void tfs_folder_add(struct tfs_binding *binding)
{
	struct tfs_step *step = binding->step;
	struct tfs_folder *folder = get(step, binding->key, tfs_key_folder_length(binding->key));

	tfs_list_insert_after(folder->last ? &folder->last->link : step->bindings.prev,
			      &binding->link);
	if (!folder->last)
		folder->first = binding;
	folder->last = binding;
}

static void prune(struct tfs_step *step, struct tfs_folder *folder)
{
	struct tfs_folder *parent = folder->parent;

	if (folder == &step->top || folder->first || !tfs_list_is_empty(&folder->children))
		return;
	step->core->counts.key_memory -= memory_of(folder);
	tfs_list_remove(&folder->sibling);
	tfs_table_remove(&step->folders, &folder->slot);
	free(folder);
	prune(step, parent);
}

void tfs_folder_remove(struct tfs_binding *binding)
{
	struct tfs_folder *folder = tfs_folder_of(binding);

	if (folder->first == binding)
		folder->first = tfs_folder_next(folder, binding);
	if (folder->last == binding)
		folder->last = folder->first ? tfs_container_of(binding->link.prev,
								struct tfs_binding, link)
					     : NULL;
	tfs_list_remove(&binding->link);
	prune(binding->step, folder);
}

#include "fs/fuse/hint.h"

/* Longer than a home may take to answer the lookup in between. */
#define KEPT_MS 60000

#define NEXT_NAME_MS 100
#define TEMPLATE "XXXXXX"

struct thread {
	struct tfs_slot slot;
	uint64_t id, touched_ms;
	enum tfs_hint hint;
	uint64_t name_hash;
	uintptr_t looked_up; /* an inode, which may be gone */
	uint64_t guess_shape, guessed_ms;
};

static void forget(struct tfs_mount *mount, struct thread *thread)
{
	tfs_table_remove(&mount->threads, &thread->slot);
	free(thread);
}

static struct thread *find(fuse_req_t req)
{
	return tfs_table_find_id(&tfs_mount_of(req)->threads, (uint64_t)tfs_thread_of(req));
}

/* The table stays in order of use, so the threads to forget are at its head. */
static struct thread *touch(fuse_req_t req)
{
	struct tfs_mount *mount = tfs_mount_of(req);
	struct thread *thread = find(req), *oldest;
	uint64_t now_ms = tfs_now_ms();

	if (thread)
		tfs_table_remove(&mount->threads, &thread->slot);
	else
		thread = tfs_alloc(sizeof(*thread));
	while ((oldest = tfs_table_first(&mount->threads)) && oldest->touched_ms + KEPT_MS < now_ms)
		forget(mount, oldest);
	thread->id = (uint64_t)tfs_thread_of(req);
	thread->touched_ms = now_ms;
	tfs_table_add_id(&mount->threads, &thread->slot, &thread->id);
	return thread;
}

void tfs_hints_finish(struct tfs_mount *mount)
{
	tfs_table_for_each (thread, &mount->threads, struct thread)
		forget(mount, thread);
}

void tfs_hint_set(fuse_req_t req, const char *step, const char *key, enum tfs_hint hint)
{
	/* Callers in another pid namespace are all thread 0, and one must not clear another's. */
	if (!hint && (!find(req) || (!tfs_thread_of(req) && find(req)->hint == TFS_HINT_FRESH)))
		return;

	struct thread *thread = touch(req);

	thread->hint = hint;
	thread->name_hash = tfs_inode_serial(TFS_INODE_KEY, step, key);
}

enum tfs_hint tfs_hint_get(fuse_req_t req, const char *step, const char *key)
{
	const struct thread *thread = find(req);

	if (!thread || !thread->hint ||
	    thread->name_hash != tfs_inode_serial(TFS_INODE_KEY, step, key))
		return TFS_HINT_NONE;
	return thread->hint;
}

void tfs_hint_note_lookup(fuse_req_t req, const struct tfs_inode *inode)
{
	touch(req)->looked_up = (uintptr_t)inode;
}

/* The same for names of one length in one folder. */
static uint64_t shape_of(const struct tfs_path *path)
{
	struct tfs_path folder = *path;

	folder.key[tfs_key_folder_length(folder.key)] = '\0';
	return tfs_inode_serial(TFS_INODE_FOLDER, folder.step, folder.key) + strlen(path->key);
}

void tfs_hint_note_guess(fuse_req_t req, const struct tfs_path *path)
{
	struct thread *thread = touch(req);

	thread->guess_shape = shape_of(path);
	thread->guessed_ms = thread->touched_ms;
}

void tfs_hint_note_request(struct tfs_mount *mount, pid_t thread)
{
	struct thread *known = tfs_table_find_id(&mount->threads, (uint64_t)thread);

	if (known)
		known->guessed_ms = 0;
}

/* Thread 0 may be any number of callers. */
bool tfs_hint_is_trying_names(fuse_req_t req, const struct tfs_path *path)
{
	const struct thread *thread = tfs_thread_of(req) ? find(req) : NULL;

	return thread && tfs_now_ms() < thread->guessed_ms + NEXT_NAME_MS &&
	       thread->guess_shape == shape_of(path) &&
	       strlen(tfs_key_leaf(path->key)) >= strlen(TEMPLATE);
}

bool tfs_hint_is_reopening(fuse_req_t req, const struct tfs_inode *inode)
{
	struct thread *thread = find(req);
	bool was_looked_up = thread && thread->looked_up == (uintptr_t)inode;

	if (thread)
		thread->looked_up = 0;
	return !was_looked_up && tfs_thread_of(req) &&
	       tfs_now_ms() > inode->floats_until_ms + TFS_FLOAT_MARGIN_MS;
}

void tfs_reply_stale(fuse_req_t req, struct tfs_inode *inode)
{
	tfs_inode_unname(inode);
	tfs_hint_set(req, inode->step, inode->key, TFS_HINT_FRESH);
	tfs_fuse.reply_err(req, ESTALE);
}

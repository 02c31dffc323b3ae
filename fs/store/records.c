#include "fs/store/records.h"

#include <endian.h>

#include "common/alloc.h"
#include "common/text.h"

static struct tfs_bytes text_bytes(const char *text)
{
	return (struct tfs_bytes){ text, strlen(text) };
}

static struct tfs_db *db_of(struct tfs_core_io *io)
{
	return tfs_store_of(io)->cluster->db;
}

/* A disk that is slow or stuck must not make the queue of changes take all memory. */
static bool is_disk_behind(struct tfs_store *store)
{
	size_t backlog = tfs_db_backlog(store->cluster->db);
	bool is_behind = backlog > tfs_max(store->config->key_memory / 4, TFS_MIB);

	if (is_behind && !store->is_unrecorded)
		tfs_event(
			store->events, "error",
			"the state folder's disk is %s behind, so keys go unrecorded; a restart will not know all that it lost",
			tfs_size_text(backlog).text);
	store->is_unrecorded = is_behind || (store->is_unrecorded && backlog);
	return is_behind;
}

/* Big-endian, so that a run of publishes appends to the tree. */
void tfs_records_own_key(struct tfs_core_io *io, uint64_t id, struct tfs_bytes record)
{
	struct tfs_store *store = tfs_store_of(io);

	if (is_disk_behind(store))
		return;
	store->last_recorded_id = tfs_max(store->last_recorded_id, id);
	id = htobe64(id);
	tfs_db_put(db_of(io), TFS_KEYS, (struct tfs_bytes){ &id, sizeof(id) }, record);
}

void tfs_records_disown_key(struct tfs_core_io *io, uint64_t id)
{
	if (id > tfs_store_of(io)->last_recorded_id)
		return;
	id = htobe64(id);
	tfs_db_delete(db_of(io), TFS_KEYS, (struct tfs_bytes){ &id, sizeof(id) });
}

void tfs_records_save_step(struct tfs_core_io *io, const char *name, struct tfs_bytes record)
{
	if (record.size)
		tfs_db_put(db_of(io), TFS_STEPS, text_bytes(name), record);
	else
		tfs_db_delete(db_of(io), TFS_STEPS, text_bytes(name));
}

static bool load_lost_key(void *context, struct tfs_bytes key, struct tfs_bytes value)
{
	struct tfs_store *store = context;
	struct tfs_lost_key *lost = tfs_alloc(sizeof(*lost) + value.size);
	struct tfs_reader id = tfs_reader_of(key);

	lost->id = __builtin_bswap64(tfs_get_u64(&id));
	memcpy(lost->bytes, value.data, value.size);
	if (!tfs_key_record_decode((struct tfs_bytes){ lost->bytes, value.size }, &lost->record)) {
		free(lost);
		return false;
	}
	tfs_list_append(&store->lost_keys, &lost->link);
	return true;
}

static bool restore_step(void *context, struct tfs_bytes key, struct tfs_bytes value)
{
	struct tfs_store *store = context;
	char name[TENSORFS_STEP_MAX + 1] = "";

	memcpy(name, key.data, tfs_min(key.size, TENSORFS_STEP_MAX));
	return !tfs_core_restore_step(store->core, name, value);
}

int tfs_records_load(struct tfs_store *store, struct tfs_why *why)
{
	int err = tfs_db_each(store->cluster->db, TFS_KEYS, load_lost_key, store, why);
	if (err)
		return err;

	/*
	 * A node that joins may last have served another job. Its stored steps would merge into
	 * this cluster's, and abort or remove steps of the same name.
	 */
	if (!store->cluster->config->join && !store->cluster->config->discovery)
		return tfs_db_each(store->cluster->db, TFS_STEPS, restore_step, store, why);
	tfs_db_clear(store->cluster->db, TFS_STEPS);
	return 0;
}

void tfs_records_report_losses(struct tfs_store *store)
{
	size_t count = tfs_list_length(&store->lost_keys);

	tfs_list_for_each (lost, &store->lost_keys, struct tfs_lost_key, link)
		tfs_core_report_lost(store->core, lost->id, &lost->record);
	if (count)
		tfs_event(store->events, "lost",
			  "the last incarnation crashed and lost %zu keys; .sys/lost lists them",
			  count);
	tfs_db_clear(store->cluster->db, TFS_KEYS);
	tfs_db_flush(store->cluster->db);
}

void tfs_records_forget_steps(struct tfs_store *store)
{
	tfs_db_clear(store->cluster->db, TFS_STEPS);
}

void tfs_records_finish(struct tfs_store *store)
{
	struct tfs_lost_key *lost;

	while ((lost = tfs_list_pop(&store->lost_keys, struct tfs_lost_key, link)))
		free(lost);
}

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
	return tfs_container_of(io, struct tfs_node, io)->db;
}

/* Big-endian, so that a run of publishes appends to the tree. */
void tfs_records_own_key(struct tfs_core_io *io, uint64_t id, struct tfs_bytes record)
{
	id = htobe64(id);
	tfs_db_put(db_of(io), TFS_KEYS, (struct tfs_bytes){ &id, sizeof(id) }, record);
}

void tfs_records_disown_key(struct tfs_core_io *io, uint64_t id)
{
	id = htobe64(id);
	tfs_db_delete(db_of(io), TFS_KEYS, (struct tfs_bytes){ &id, sizeof(id) });
}

void tfs_records_save_step(struct tfs_core_io *io, const char *name, struct tfs_bytes record)
{
	tfs_db_put(db_of(io), TFS_STEPS, text_bytes(name), record);
}

void tfs_records_save_view(struct tfs_node *node)
{
	struct tfs_buf record = { 0 };

	tfs_view_encode(&node->membership.view, &record);
	tfs_db_put(node->db, TFS_TOPOLOGY, text_bytes("view"), tfs_buf_bytes(&record));
	tfs_buf_finish(&record);
}

static bool load_lost_key(void *context, struct tfs_bytes key, struct tfs_bytes value)
{
	struct tfs_node *node = context;
	struct tfs_lost_key *lost = tfs_alloc(sizeof(*lost) + value.size);
	struct tfs_reader id = tfs_reader_of(key);

	lost->id = __builtin_bswap64(tfs_get_u64(&id));
	memcpy(lost->bytes, value.data, value.size);
	tfs_list_append(&node->lost_keys, &lost->link);
	return tfs_key_record_decode((struct tfs_bytes){ lost->bytes, value.size }, &lost->record);
}

static bool restore_step(void *context, struct tfs_bytes key, struct tfs_bytes value)
{
	struct tfs_node *node = context;
	char name[TENSORFS_STEP_MAX + 1] = "";

	memcpy(name, key.data, tfs_min(key.size, TENSORFS_STEP_MAX));
	return !tfs_core_restore_step(node->core, name, value);
}

int tfs_records_load(struct tfs_node *node, struct tfs_why *why)
{
	int err = tfs_history_load(&node->history, node->db, why);

	if (!err)
		err = tfs_db_each(node->db, TFS_KEYS, load_lost_key, node, why);
	if (err)
		return err;

	/* A joiner's steps may be those of another job, and would abort or remove this one's. */
	if (!node->config->join && !node->config->discovery)
		return tfs_db_each(node->db, TFS_STEPS, restore_step, node, why);
	tfs_db_clear(node->db, TFS_STEPS);
	return 0;
}

static bool read_view(void *context, struct tfs_bytes key, struct tfs_bytes value)
{
	struct tfs_reader reader = tfs_reader_of(value);
	struct tfs_view *view = context;

	if (key.size != strlen("view") || memcmp(key.data, "view", key.size) != 0)
		return true;
	tfs_view_decode(&reader, view);

	/* Only the number is needed to start: members find a lead that does not remember them. */
	if (reader.failed) {
		uint64_t number = view->number;

		tfs_view_finish(view);
		view->number = number;
	}
	return view->number;
}

int tfs_records_load_view(struct tfs_node *node, struct tfs_view *view, struct tfs_why *why)
{
	return tfs_db_each(node->db, TFS_TOPOLOGY, read_view, view, why);
}

void tfs_records_report_losses(struct tfs_node *node)
{
	size_t count = tfs_list_length(&node->lost_keys);

	tfs_list_for_each (lost, &node->lost_keys, struct tfs_lost_key, link)
		tfs_core_report_lost(node->core, lost->id, &lost->record);
	if (count)
		tfs_event(&node->events, "lost",
			  "the last incarnation crashed and lost %zu keys; .sys/lost lists them",
			  count);
	tfs_db_clear(node->db, TFS_KEYS);
	tfs_db_flush(node->db);
}

void tfs_records_record_leaving(struct tfs_node *node)
{
	tfs_db_clear(node->db, TFS_STEPS);
	tfs_history_end(&node->history, node->incarnation);
}

void tfs_records_finish(struct tfs_node *node)
{
	struct tfs_lost_key *lost;

	while ((lost = tfs_list_pop(&node->lost_keys, struct tfs_lost_key, link)))
		free(lost);
	tfs_history_finish(&node->history);
}

/* Encodes and decodes tensor metadata, step records and key records, and merges step records. */
#include "fs/rendezvous/record.h"

#include <string.h>

#include "common/alloc.h"
#include "tensor/desc.h"

enum {
	IS_MADE = 1,
	IS_ABORTED = 2,
	HAS_FOLDERS = 4,
	HAS_HIDDEN = 8,
};

/* Of the word that starts with the mode. */
#define TYPE_SHIFT 12
#define COPIES_SHIFT 16

/* The byte of the flags has the origin too. */
#define FLAGS_OFFSET 22
#define IS_EDIT 0x10U
#define HAS_BASE 0x20U /* its id follows the shape */
#define ORIGIN_SHIFT 6

void tfs_meta_encode(const struct tfs_meta *meta, struct tfs_buf *buf)
{
	tfs_put_u64(buf, meta->owner);
	tfs_put_u64(buf, meta->mtime_ns);
	tfs_put_u32(buf, meta->mode | (uint32_t)meta->type << TYPE_SHIFT |
				 (meta->copies ? meta->copies - 1 : 0) << COPIES_SHIFT);
	tfs_put_u8(buf, (uint8_t)meta->space);
	tfs_put_u8(buf, (uint8_t)meta->desc.dtype);
	tfs_put_u8(buf, (uint8_t)(meta->desc.flags | (meta->has_base ? HAS_BASE : 0) |
				  (meta->is_edit ? IS_EDIT : 0) | meta->origin << ORIGIN_SHIFT));
	tfs_put_u8(buf, (uint8_t)meta->desc.rank);
	for (size_t i = 0; i < meta->desc.rank; i++)
		tfs_put_u64(buf, meta->desc.shape[i]);
	if (meta->has_base)
		tfs_put_u64(buf, meta->base_id);
}

enum tfs_origin tfs_meta_origin(const void *encoded)
{
	return ((const uint8_t *)encoded)[FLAGS_OFFSET] >> ORIGIN_SHIFT;
}

void tfs_meta_set_in_pool(void *encoded)
{
	((uint8_t *)encoded)[FLAGS_OFFSET] &= (1 << ORIGIN_SHIFT) - 1;
}

bool tfs_meta_decode(struct tfs_bytes bytes, struct tfs_meta *meta)
{
	struct tfs_reader reader = tfs_reader_of(bytes);
	struct tensorfs_desc *desc = &meta->desc;

	tfs_zero(meta, sizeof(*meta));
	meta->owner = tfs_get_u64(&reader);
	meta->mtime_ns = tfs_get_u64(&reader);
	meta->mode = tfs_get_u32(&reader);
	meta->copies = (uint32_t)tfs_min((meta->mode >> COPIES_SHIFT) + 1, TFS_COPIES_MAX);
	meta->type = (uint16_t)meta->mode >> TYPE_SHIFT;
	if (meta->type >= TFS_FILE_TYPES)
		meta->type = TFS_FILE;
	meta->mode &= 0777;
	meta->space = tfs_get_u8(&reader);
	desc->dtype = tfs_get_u8(&reader);
	desc->flags = tfs_get_u8(&reader);
	meta->origin = desc->flags >> ORIGIN_SHIFT;
	meta->has_base = desc->flags & HAS_BASE;
	meta->is_edit = desc->flags & IS_EDIT;
	desc->flags &= TENSORFS_DEAD;
	desc->rank = tfs_get_u8(&reader);
	for (size_t i = 0; i < tfs_min(desc->rank, TENSORFS_RANK_MAX); i++)
		desc->shape[i] = tfs_get_u64(&reader);
	meta->base_id = meta->has_base ? tfs_get_u64(&reader) : 0;
	return !reader.failed && meta->space >= TENSORFS_HOST &&
	       !tfs_desc_measure(desc, &desc->size, NULL);
}

bool tfs_step_record_is_empty(const struct tfs_step_record *record)
{
	return !record->generation && !record->is_made && !record->has_folders &&
	       !record->abort_reason && !record->hidden_stamp &&
	       tfs_is_zero(record->settings, sizeof(record->settings));
}

void tfs_step_record_finish(struct tfs_step_record *record)
{
	free(record->abort_reason);
	free(record->hidden_folder);
	*record = (struct tfs_step_record){ 0 };
}

/*
 * A node never aborts a step that it knows to be aborted, so two reasons come from concurrent
 * aborts. Every node keeps the one that sorts first.
 */
static bool merge_reason(char **into, const char *from)
{
	if (!from || (*into && strcmp(*into, from) <= 0))
		return false;
	free(*into);
	*into = tfs_strdup(from);
	return true;
}

static const char *hidden_text(const struct tfs_step_record *record)
{
	return record->hidden_folder ? record->hidden_folder : "";
}

static bool merge_hidden(struct tfs_step_record *into, const struct tfs_step_record *from)
{
	if (from->hidden_stamp < into->hidden_stamp ||
	    (from->hidden_stamp == into->hidden_stamp &&
	     strcmp(hidden_text(from), hidden_text(into)) <= 0))
		return false;

	char *folder = from->hidden_folder ? tfs_strdup(from->hidden_folder) : NULL;

	free(into->hidden_folder);
	into->hidden_folder = folder;
	into->hidden_stamp = from->hidden_stamp;
	return true;
}

bool tfs_step_record_merge(struct tfs_step_record *into, const struct tfs_step_record *from)
{
	bool changed = from->is_made > into->is_made || from->has_folders > into->has_folders;

	into->is_made |= from->is_made;
	into->has_folders |= from->has_folders;
	changed |= merge_reason(&into->abort_reason, from->abort_reason);
	changed |= merge_hidden(into, from);
	for (size_t i = 0; i < TFS_SETTINGS; i++) {
		uint64_t ours = into->settings[i].stamp, theirs = from->settings[i].stamp;

		if (theirs > ours ||
		    (theirs == ours && from->settings[i].value > into->settings[i].value)) {
			into->settings[i] = from->settings[i];
			changed = true;
		}
	}
	return changed;
}

void tfs_step_record_encode(const struct tfs_step_record *record, struct tfs_buf *buf)
{
	tfs_put_u64(buf, record->generation);
	tfs_put_u8(buf, (record->is_made ? IS_MADE : 0) | (record->abort_reason ? IS_ABORTED : 0) |
				(record->has_folders ? HAS_FOLDERS : 0) |
				(record->hidden_stamp ? HAS_HIDDEN : 0));
	tfs_put_text(buf, record->abort_reason);
	tfs_put_u8(buf, TFS_SETTINGS);
	for (size_t i = 0; i < TFS_SETTINGS; i++) {
		tfs_put_u64(buf, record->settings[i].stamp);
		tfs_put_u64(buf, record->settings[i].value);
	}
	if (record->hidden_stamp) {
		tfs_put_u64(buf, record->hidden_stamp);
		tfs_put_text(buf, record->hidden_folder);
	}
}

bool tfs_step_record_decode(struct tfs_bytes bytes, struct tfs_step_record *record)
{
	struct tfs_reader reader = tfs_reader_of(bytes);
	uint64_t generation = tfs_get_u64(&reader);
	uint8_t flags = tfs_get_u8(&reader);
	const char *reason = tfs_get_text(&reader, TFS_REASON_MAX);
	size_t count = tfs_get_u8(&reader);

	*record = (struct tfs_step_record){
		.generation = generation,
		.is_made = flags & IS_MADE,
		.has_folders = flags & HAS_FOLDERS,
		.abort_reason = flags & IS_ABORTED ? (char *)reason : NULL,
	};
	for (size_t i = 0; i < tfs_min(count, TFS_SETTINGS); i++) {
		uint64_t stamp = tfs_get_u64(&reader), value = tfs_get_u64(&reader);

		tfs_reader_require(&reader, value <= TFS_TIMEOUT_MAX_MS || value == TFS_UNSET ||
						    i == TFS_SETTING_QUOTA);
		record->settings[i].stamp = stamp;
		record->settings[i].value = value;
	}
	if (flags & HAS_HIDDEN) {
		record->hidden_stamp = tfs_get_u64(&reader);

		const char *folder = tfs_get_text(&reader, TFS_KEY_MAX);

		record->hidden_folder = *folder ? (char *)folder : NULL;
	}
	return !reader.failed && generation <= INT64_MAX;
}

void tfs_key_record_encode(const struct tfs_key_record *record, struct tfs_buf *buf)
{
	tfs_put_text(buf, record->step);
	tfs_put_u64(buf, record->generation);
	tfs_put_text(buf, record->key);
	tfs_put_bytes(buf, record->meta);
}

bool tfs_key_record_decode(struct tfs_bytes bytes, struct tfs_key_record *record)
{
	struct tfs_reader reader = tfs_reader_of(bytes);
	struct tfs_meta meta;

	record->step = tfs_get_text(&reader, TENSORFS_STEP_MAX);
	record->generation = tfs_get_u64(&reader);
	record->key = tfs_get_text(&reader, TFS_KEY_MAX);
	record->meta = tfs_get_bytes(&reader);
	return !reader.failed && tfs_meta_decode(record->meta, &meta);
}

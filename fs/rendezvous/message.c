/* Encodes the core's messages, and decodes and validates those that arrive. */
#include "fs/rendezvous/message.h"

#include <string.h>

#include "fs/rendezvous/rendezvous.h"

enum kind {
	NUMBER,
	TEXT,
	BYTES
};

/*
 * A field's position here is its bit in the mask that starts a message. A union is listed once, by
 * its first member.
 */
static const struct field {
	enum kind kind;
	size_t offset;
	uint64_t limit;
} fields[] = {
	{ NUMBER, offsetof(struct tfs_message, view), UINT64_MAX },
	{ NUMBER, offsetof(struct tfs_message, request), UINT64_MAX },
	{ NUMBER, offsetof(struct tfs_message, flags), UINT64_MAX },
	{ NUMBER, offsetof(struct tfs_message, generation), INT64_MAX },
	{ NUMBER, offsetof(struct tfs_message, id), UINT64_MAX },
	{ NUMBER, offsetof(struct tfs_message, claim), UINT64_MAX },
	{ NUMBER, offsetof(struct tfs_message, if_id), UINT64_MAX },
	{ NUMBER, offsetof(struct tfs_message, ttl_ms), TFS_TIMEOUT_MAX_MS },
	{ NUMBER, offsetof(struct tfs_message, error), 511 },
	{ NUMBER, offsetof(struct tfs_message, version.view), UINT64_MAX },
	{ NUMBER, offsetof(struct tfs_message, version.sequence), UINT64_MAX },
	{ TEXT, offsetof(struct tfs_message, step), TENSORFS_STEP_MAX },
	{ TEXT, offsetof(struct tfs_message, key), TFS_KEY_MAX },
	{ TEXT, offsetof(struct tfs_message, why), TENSORFS_MESSAGE_MAX },
	{ BYTES, offsetof(struct tfs_message, meta), TFS_KIB },
	{ BYTES, offsetof(struct tfs_message, holders), TFS_MEMBERS_MAX * sizeof(uint64_t) },
	{ BYTES, offsetof(struct tfs_message, data), TENSORFS_UPDATE_MAX },
	{ NUMBER, offsetof(struct tfs_message, source), UINT64_MAX },
	{ BYTES, offsetof(struct tfs_message, expected), TENSORFS_UPDATE_MAX },
	{ NUMBER, offsetof(struct tfs_message, if_hidden_stamp), UINT64_MAX },
	{ NUMBER, offsetof(struct tfs_message, forgotten), INT64_MAX },
};

static inline bool put_field(const struct field *field, const void *value, struct tfs_buf *buf)
{
	size_t before = buf->size;

	if (field->kind == NUMBER && *(const uint64_t *)value)
		tfs_put_u64(buf, *(const uint64_t *)value);
	else if (field->kind == TEXT && *(const char *const *)value)
		tfs_put_text(buf, *(const char *const *)value);
	else if (field->kind == BYTES && ((const struct tfs_bytes *)value)->size)
		tfs_put_bytes(buf, *(const struct tfs_bytes *)value);
	return buf->size != before;
}

void tfs_message_encode(const struct tfs_message *message, struct tfs_buf *buf)
{
	size_t start = buf->size;
	uint32_t mask = 0;

	tfs_put_u32(buf, 0);
	tfs_put_u8(buf, (uint8_t)message->type);
#pragma GCC unroll 32
	for (size_t i = 0; i < TFS_COUNT(fields); i++)
		if (put_field(&fields[i], (const char *)message + fields[i].offset, buf))
			mask |= 1U << i;
	tfs_patch_u32(buf, start, mask);
}

static inline void get_field(const struct field *field, struct tfs_reader *reader, void *value)
{
	if (field->kind == NUMBER) {
		*(uint64_t *)value = tfs_get_u64(reader);
		tfs_reader_require(reader, *(uint64_t *)value <= field->limit);
	} else if (field->kind == TEXT) {
		*(const char **)value = tfs_get_text(reader, field->limit);
	} else {
		*(struct tfs_bytes *)value = tfs_get_bytes(reader);
		tfs_reader_require(reader, ((struct tfs_bytes *)value)->size <= field->limit);
	}
}

static bool has_sound_tensor(const struct tfs_message *message)
{
	struct tfs_meta meta;

	return message->id && tfs_meta_decode(message->meta, &meta) &&
	       (!(message->flags & TFS_MF_HAS_DATA) ||
		(message->data.size == meta.desc.size && meta.desc.size <= TFS_INLINE_MAX));
}

static bool has_sound_key(const struct tfs_message *message)
{
	return message->step && message->key && *message->key &&
	       !!(message->flags & TFS_MF_EDGE) == tfs_key_is_edge(message->key);
}

static bool is_complete(const struct tfs_message *message)
{
	struct tfs_step_record record;
	struct tfs_lock lock;

	switch (message->type) {
	case TFS_MSG_PUBLISH:
	case TFS_MSG_ANNOUNCE:
	case TFS_MSG_REPUBLISH:
		return has_sound_key(message) && has_sound_tensor(message);
	case TFS_MSG_WANT:
	case TFS_MSG_UNLINK:
	case TFS_MSG_CLAIM:
	case TFS_MSG_WITHDRAW:
	case TFS_MSG_HAVE:
	case TFS_MSG_FORGET:
	case TFS_MSG_DROP:
	case TFS_MSG_WAIT_REPLICAS:
	case TFS_MSG_KEEP:
	case TFS_MSG_KEPT:
	case TFS_MSG_REVOKE:
	case TFS_MSG_PLACE:
		return has_sound_key(message);
	case TFS_MSG_LOCK:
		return has_sound_key(message) && !(message->flags & TFS_MF_EDGE) &&
		       tfs_lock_decode(message->operand, &lock);
	case TFS_MSG_UPDATE:
		return has_sound_key(message) && !(message->flags & TFS_MF_EDGE) &&
		       has_sound_tensor(message) && message->update_kind < TFS_UPDATE_KINDS;
	case TFS_MSG_STEP:
		return message->step && tfs_step_record_decode(message->step_record, &record);
	case TFS_MSG_REPLY:
		return (!message->key || has_sound_key(message)) &&
		       (!message->meta.size || (message->key && has_sound_tensor(message)));
	case TFS_MSG_NAMES:
		return message->names.size &&
		       !((const char *)message->names.data)[message->names.size - 1];
	case TFS_MSG_LIST:
	case TFS_MSG_LEASE:
	case TFS_MSG_REBUILD:
	case TFS_MSG_SYNCED:
	case TFS_MSG_TELL_STEPS:
	case TFS_MSG_STEPS_TOLD:
		return true;
	default:
		return false;
	}
}

bool tfs_message_decode(struct tfs_reader *reader, struct tfs_message *message)
{
	uint32_t mask = tfs_get_u32(reader);

	tfs_zero(message, sizeof(*message));
	message->type = tfs_get_u8(reader);
	tfs_reader_require(reader, !(mask >> TFS_COUNT(fields)));
#pragma GCC unroll 32
	for (size_t i = 0; i < TFS_COUNT(fields); i++)
		if (mask & 1U << i)
			get_field(&fields[i], reader, (char *)message + fields[i].offset);
	return !reader->failed && (!message->step || !tfs_step_name_check(message->step, NULL)) &&
	       is_complete(message);
}

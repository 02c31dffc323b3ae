#include "cluster/etcd/record.h"

#include <errno.h>

#define LABEL "tensorfs etcd view"
#define FORMAT_WITH_DESCRIPTIONS 1 /* of release 0.1.0 */

void tfs_etcd_record_finish(struct tfs_etcd_record *record)
{
	tfs_view_finish(&record->view);
	tfs_view_finish(&record->dormant);
	*record = (struct tfs_etcd_record){ 0 };
}

static void encode_members(const struct tfs_view *view, const struct tfs_table *descriptions,
			   struct tfs_buf *body, struct tfs_buf *digests)
{
	tfs_put_u32(body, (uint32_t)view->count);
	for (size_t i = 0; i < view->count; i++) {
		const struct tfs_member *member = &view->members[i];
		const struct tfs_etcd_description *description =
			tfs_table_find_id(descriptions, member->incarnation);

		tfs_put_u64(body, member->incarnation);
		tfs_put_u8(body, member->is_away);
		tfs_put_u32(body, member->partition);
		tfs_put_u32(body, member->first_device);
		tfs_buf_append(digests, description->digest, sizeof(description->digest));
	}
}

void tfs_etcd_record_encode(const struct tfs_etcd_record *record,
			    const struct tfs_table *descriptions, const struct tfs_etcd_seal *seal,
			    struct tfs_buf *out)
{
	struct tfs_buf body = { 0 }, digests = { 0 };
	uint8_t digest[TFS_ETCD_DIGEST_SIZE];

	tfs_put_u32(&body, TFS_ETCD_FORMAT);
	tfs_put_u64(&body, record->serial);
	tfs_put_u64(&body, record->offset);
	tfs_put_u64(&body, record->seen);
	tfs_device_table_encode(&record->view.devices, &body);
	encode_members(&record->view, descriptions, &body, &digests);
	encode_members(&record->dormant, descriptions, &body, &digests);
	tfs_etcd_digest(tfs_buf_bytes(&digests), digest);
	tfs_buf_append(&body, digest, sizeof(digest));
	tfs_etcd_seal_write(seal, LABEL, tfs_buf_bytes(&body), out);
	tfs_buf_finish(&digests);
	tfs_buf_finish(&body);
}

static void decode_members(struct tfs_reader *reader, const struct tfs_table *descriptions,
			   struct tfs_view *view, struct tfs_buf *digests)
{
	uint32_t count = tfs_get_u32(reader);

	tfs_reader_require(reader, count <= TFS_MEMBERS_MAX);
	for (uint32_t i = 0; i < count && !reader->failed; i++) {
		const struct tfs_etcd_description *description =
			tfs_table_find_id(descriptions, tfs_get_u64(reader));

		tfs_reader_require(reader, description && *description->member.name);
		if (!description)
			return;

		struct tfs_member member = description->member;

		member.is_away = tfs_get_u8(reader);
		member.partition = tfs_get_u32(reader);
		member.first_device = tfs_get_u32(reader);
		tfs_view_add(view, &member);
		tfs_buf_append(digests, description->digest, sizeof(description->digest));
	}
}

static bool decode_nodes(struct tfs_reader *reader, const struct tfs_table *descriptions,
			 struct tfs_etcd_record *record)
{
	uint8_t stated[TFS_ETCD_DIGEST_SIZE], found[TFS_ETCD_DIGEST_SIZE];
	struct tfs_buf digests = { 0 };

	decode_members(reader, descriptions, &record->view, &digests);
	decode_members(reader, descriptions, &record->dormant, &digests);
	tfs_get_raw(reader, stated, sizeof(stated));
	tfs_etcd_digest(tfs_buf_bytes(&digests), found);
	tfs_buf_finish(&digests);
	return !reader->failed && !reader->left && !memcmp(stated, found, sizeof(found));
}

/* What the next run can still use, so that its names keep their device ids. */
static void keep_only_numbers(struct tfs_etcd_record *record, bool are_sound)
{
	struct tfs_view kept = { 0 };

	if (are_sound && record->view.number <= INT64_MAX) {
		kept.number = record->view.number;
		tfs_device_table_copy(&kept.devices, &record->view.devices);
	}
	tfs_etcd_record_finish(record);
	record->view = kept;
}

int tfs_etcd_record_decode(struct tfs_bytes value, uint64_t revision,
			   const struct tfs_table *descriptions, const struct tfs_etcd_seal *seal,
			   struct tfs_etcd_record *record)
{
	struct tfs_reader reader = tfs_reader_of(value);

	if (!tfs_etcd_seal_verify(seal, LABEL, &reader))
		return -EACCES;

	uint32_t format = tfs_get_u32(&reader);

	record->serial = tfs_get_u64(&reader);
	record->offset = tfs_get_u64(&reader);
	if (format != TFS_ETCD_FORMAT) {
		tfs_reader_require(&reader, format == FORMAT_WITH_DESCRIPTIONS);
		tfs_view_decode(&reader, &record->view);
		record->view.number = record->offset + revision;
		keep_only_numbers(record, !reader.failed);
		return -EPROTONOSUPPORT;
	}
	record->seen = tfs_get_u64(&reader);
	record->seen =
		tfs_min(record->seen, revision); /* it may have been copied from another etcd */
	record->view.number = record->offset + record->serial;
	tfs_device_table_decode(&reader, &record->view.devices);

	bool has_numbers = !reader.failed && record->serial && record->serial <= INT64_MAX &&
			   record->offset <= INT64_MAX;

	if (has_numbers && decode_nodes(&reader, descriptions, record))
		return 0;
	keep_only_numbers(record, has_numbers);
	return -EPROTO;
}

bool tfs_etcd_record_needs_new_seal(struct tfs_bytes value, const struct tfs_etcd_seal *seal)
{
	struct tfs_reader reader = tfs_reader_of(value);

	return seal->secret->count > 1 && tfs_etcd_seal_is_outdated(seal, LABEL, &reader);
}

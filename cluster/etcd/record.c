#include "cluster/etcd/record.h"

#include "transport/net/endpoint.h"

#define FORMAT 1

void tfs_etcd_record_finish(struct tfs_etcd_record *record)
{
	tfs_view_finish(&record->view);
	tfs_view_finish(&record->dormant);
	*record = (struct tfs_etcd_record){ 0 };
}

/* The label keeps the proof from being of use in a handshake, and the reverse. */
static struct tfs_buf challenge_of(const struct tfs_etcd_seal *seal, struct tfs_bytes body)
{
	struct tfs_buf challenge = { 0 };

	tfs_put_text(&challenge, "tensorfs etcd view");
	tfs_put_text(&challenge, seal->folder);
	tfs_put_bytes(&challenge, body);
	return challenge;
}

void tfs_etcd_record_encode(const struct tfs_etcd_record *record, const struct tfs_etcd_seal *seal,
			    struct tfs_buf *out)
{
	uint8_t proof[TFS_PROOF_SIZE];
	struct tfs_buf body = { 0 };

	tfs_put_u32(&body, FORMAT);
	tfs_put_u64(&body, record->serial);
	tfs_put_u64(&body, record->offset);
	tfs_view_encode(&record->view, &body);
	tfs_view_encode(&record->dormant, &body);

	struct tfs_buf challenge = challenge_of(seal, tfs_buf_bytes(&body));

	tfs_secret_prove(seal->secret, tfs_buf_bytes(&challenge), proof);
	tfs_buf_append(out, proof, sizeof(proof));
	tfs_buf_append(out, body.data, body.size);
	tfs_buf_finish(&challenge);
	tfs_buf_finish(&body);
}

static bool test_seal(struct tfs_reader *reader, const struct tfs_etcd_seal *seal,
		      bool (*test)(const struct tfs_secret *, struct tfs_bytes, const uint8_t *))
{
	uint8_t proof[TFS_PROOF_SIZE];

	tfs_get_raw(reader, proof, sizeof(proof));

	struct tfs_buf challenge =
		challenge_of(seal, (struct tfs_bytes){ reader->next, reader->left });
	bool result = test(seal->secret, tfs_buf_bytes(&challenge), proof);

	tfs_buf_finish(&challenge);
	return result;
}

bool tfs_etcd_seal_is_outdated(struct tfs_bytes value, const struct tfs_etcd_seal *seal)
{
	struct tfs_reader reader = tfs_reader_of(value);

	return seal->secret->count > 1 && test_seal(&reader, seal, tfs_secret_is_outdated);
}

static bool are_dialable_equals(const struct tfs_view *view)
{
	struct tfs_endpoint endpoint;

	for (size_t i = 0; i < view->count; i++)
		if (view->members[i].is_lead ||
		    tfs_endpoint_parse(view->members[i].address, &endpoint))
			return false;
	return true;
}

bool tfs_etcd_record_decode(struct tfs_bytes value, uint64_t revision,
			    const struct tfs_etcd_seal *seal, struct tfs_etcd_record *record)
{
	struct tfs_reader reader = tfs_reader_of(value);

	tfs_reader_require(&reader, test_seal(&reader, seal, tfs_secret_verify));
	tfs_reader_require(&reader, tfs_get_u32(&reader) == FORMAT);
	record->serial = tfs_get_u64(&reader);
	record->offset = tfs_get_u64(&reader);
	tfs_view_decode(&reader, &record->view);
	tfs_view_decode(&reader, &record->dormant);
	record->view.number = record->offset + revision;
	if (!reader.failed && !reader.left && record->serial && record->offset <= INT64_MAX &&
	    are_dialable_equals(&record->view))
		return true;
	tfs_etcd_record_finish(record);
	return false;
}

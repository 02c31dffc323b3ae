#include "cluster/etcd/description.h"

#include <openssl/sha.h>

#include "common/alloc.h"
#include "transport/net/endpoint.h"

#define LABEL "tensorfs etcd node"

void tfs_etcd_digest(struct tfs_bytes bytes, uint8_t digest[TFS_ETCD_DIGEST_SIZE])
{
	if (!SHA256(bytes.data, bytes.size, digest))
		tfs_out_of_memory();
}

/* Without what the view says of it. */
static void encode_member(const struct tfs_member *member, struct tfs_buf *out)
{
	struct tfs_member bare = *member;

	bare.is_away = false;
	bare.partition = bare.first_device = 0;
	tfs_member_encode(&bare, out);
}

static void digest_member(const struct tfs_member *member, uint8_t digest[TFS_ETCD_DIGEST_SIZE])
{
	struct tfs_buf encoded = { 0 };

	encode_member(member, &encoded);
	tfs_etcd_digest(tfs_buf_bytes(&encoded), digest);
	tfs_buf_finish(&encoded);
}

void tfs_etcd_description_encode(const struct tfs_member *member, enum tfs_etcd_request request,
				 uint32_t expected, const struct tfs_etcd_seal *seal,
				 struct tfs_buf *out)
{
	struct tfs_buf body = { 0 };

	tfs_put_u8(&body, (uint8_t)request);
	tfs_put_u32(&body, expected);
	encode_member(member, &body);
	tfs_etcd_seal_write(seal, LABEL, tfs_buf_bytes(&body), out);
	tfs_buf_finish(&body);
}

struct tfs_etcd_description *tfs_etcd_description_decode(uint64_t incarnation,
							 struct tfs_bytes value,
							 const struct tfs_etcd_seal *seal)
{
	struct tfs_etcd_description *description = tfs_alloc(sizeof(*description) + value.size);
	struct tfs_reader reader =
		tfs_reader_of((struct tfs_bytes){ description->value, value.size });
	struct tfs_member *member = &description->member;
	struct tfs_endpoint endpoint;

	if (value.size)
		memcpy(description->value, value.data, value.size);

	bool is_sealed = tfs_etcd_seal_verify(seal, LABEL, &reader);
	uint8_t request = tfs_get_u8(&reader);

	description->expected = tfs_get_u32(&reader);
	tfs_member_decode(&reader, member);
	if (reader.failed || member->incarnation != incarnation || member->is_lead ||
	    member->is_away || tfs_endpoint_parse(member->address, &endpoint)) {
		*member = (struct tfs_member){ .incarnation = incarnation };
		return description;
	}
	if (is_sealed && request <= TFS_ETCD_LEAVE)
		description->request = request;
	digest_member(member, description->digest);
	return description;
}

bool tfs_etcd_description_matches(const struct tfs_etcd_description *description,
				  const struct tfs_member *member)
{
	uint8_t digest[TFS_ETCD_DIGEST_SIZE];

	digest_member(member, digest);
	return description && !memcmp(digest, description->digest, sizeof(digest));
}

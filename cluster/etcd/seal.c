#include "cluster/etcd/seal.h"

static struct tfs_buf challenge_of(const struct tfs_etcd_seal *seal, const char *label,
				   struct tfs_bytes body)
{
	struct tfs_buf challenge = { 0 };

	tfs_put_text(&challenge, label);
	tfs_put_text(&challenge, seal->folder);
	tfs_put_bytes(&challenge, body);
	return challenge;
}

void tfs_etcd_seal_write(const struct tfs_etcd_seal *seal, const char *label, struct tfs_bytes body,
			 struct tfs_buf *out)
{
	struct tfs_buf challenge = challenge_of(seal, label, body);
	uint8_t proof[TFS_PROOF_SIZE];

	tfs_secret_prove(seal->secret, tfs_buf_bytes(&challenge), proof);
	tfs_buf_append(out, proof, sizeof(proof));
	tfs_buf_append(out, body.data, body.size);
	tfs_buf_finish(&challenge);
}

static bool test_proof(const struct tfs_etcd_seal *seal, const char *label,
		       struct tfs_reader *reader,
		       bool (*test)(const struct tfs_secret *, struct tfs_bytes, const uint8_t *))
{
	uint8_t proof[TFS_PROOF_SIZE];

	tfs_get_raw(reader, proof, sizeof(proof));

	struct tfs_buf challenge =
		challenge_of(seal, label, (struct tfs_bytes){ reader->next, reader->left });
	bool result = test(seal->secret, tfs_buf_bytes(&challenge), proof);

	tfs_buf_finish(&challenge);
	return result;
}

bool tfs_etcd_seal_verify(const struct tfs_etcd_seal *seal, const char *label,
			  struct tfs_reader *reader)
{
	return test_proof(seal, label, reader, tfs_secret_verify);
}

bool tfs_etcd_seal_is_outdated(const struct tfs_etcd_seal *seal, const char *label,
			       struct tfs_reader *reader)
{
	return test_proof(seal, label, reader, tfs_secret_is_outdated);
}

#include "kvstore/etcd/json.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>

#include "common/alloc.h"
#include "common/text.h"

json_t *tfs_etcd_number(uint64_t number)
{
	return json_sprintf("%" PRIu64, number);
}

json_t *tfs_etcd_bytes(struct tfs_bytes bytes)
{
	unsigned char *text = tfs_alloc((bytes.size + 2) / 3 * 4 + 1);

	EVP_EncodeBlock(text, bytes.data, (int)bytes.size);

	json_t *string = json_string((const char *)text);

	free(text);
	return string;
}

const char *tfs_etcd_get_text(const json_t *object, const char *field)
{
	const char *text = json_string_value(json_object_get(object, field));

	return text ? text : "";
}

uint64_t tfs_etcd_get_number(const json_t *object, const char *field)
{
	json_int_t small = json_integer_value(json_object_get(object, field));
	uint64_t number;

	if (small > 0)
		return (uint64_t)small;
	if (tfs_parse_u64(tfs_etcd_get_text(object, field), &number) || number > INT64_MAX)
		return 0;
	return number;
}

void tfs_etcd_get_bytes(const json_t *object, const char *field, struct tfs_buf *out)
{
	const char *text = tfs_etcd_get_text(object, field);
	size_t length = strlen(text);

	if (!length || length % 4)
		return;

	/* OpenSSL counts the padding as zeros. */
	int padding = (text[length - 1] == '=') + (text[length - 2] == '=');
	int size = EVP_DecodeBlock(tfs_buf_reserve(out, length / 4 * 3),
				   (const unsigned char *)text, (int)length);

	if (size > padding)
		out->size += (size_t)(size - padding);
}

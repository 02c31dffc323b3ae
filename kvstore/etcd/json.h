/*
 * Protocol buffers as etcd's gateway writes them in JSON: 64-bit numbers are text, bytes are
 * base64, and a field that is zero or empty is left out. The getters take NULL, and anything.
 */
#ifndef TFS_KVSTORE_ETCD_JSON_H
#define TFS_KVSTORE_ETCD_JSON_H

#include <jansson.h>

#include "common/buf.h"

json_t *tfs_etcd_number(uint64_t number);
json_t *tfs_etcd_bytes(struct tfs_bytes bytes);

uint64_t tfs_etcd_get_number(const json_t *object, const char *field);	/* 0 if malformed */
const char *tfs_etcd_get_text(const json_t *object, const char *field); /* likewise "" */

/* Appends them to `out`; nothing if they are malformed. */
void tfs_etcd_get_bytes(const json_t *object, const char *field, struct tfs_buf *out);

#endif

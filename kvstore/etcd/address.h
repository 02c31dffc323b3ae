/* Where etcd is, and how to be let in. */
#ifndef TFS_KVSTORE_ETCD_ADDRESS_H
#define TFS_KVSTORE_ETCD_ADDRESS_H

#include <limits.h>

#include "common/why.h"

#define TFS_ETCD_SCHEME "etcd://"
#define TFS_ETCD_HOSTS_MAX 16
#define TFS_ETCD_HOST_MAX 261
#define TFS_ETCD_PREFIX_MAX 255

struct tfs_etcd_address {
	char hosts[TFS_ETCD_HOSTS_MAX][TFS_ETCD_HOST_MAX + 1]; /* each HOST:PORT */
	size_t count;
	char prefix[TFS_ETCD_PREFIX_MAX + 1]; /* begins with a slash, and does not end in one */
};

/* What is empty or NULL is not used. A CA turns TLS on. */
struct tfs_etcd_access {
	char ca_file[PATH_MAX], cert_file[PATH_MAX], key_file[PATH_MAX];
	const char *user;
	char password_file[PATH_MAX];
};

bool tfs_etcd_is_url(const char *url); /* takes NULL */
int tfs_etcd_address_parse(const char *url, struct tfs_etcd_address *address, struct tfs_why *why);

/* Whether the options make sense together. `url` is that of --discovery, or NULL. Reads no file. */
int tfs_etcd_check_options(const char *url, const struct tfs_etcd_access *access,
			   struct tfs_why *why);

#endif

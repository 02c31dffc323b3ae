#include "cluster/discovery/store.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define FOLDER_SCHEME "dir:"
#define PLAIN_ID_MAX 64

static bool is_plain(const char *id)
{
	size_t length = 0;

	while (isalnum((unsigned char)id[length]) || id[length] == '-' || id[length] == '_')
		length++;
	return length && length <= PLAIN_ID_MAX && !id[length];
}

int tfs_discovery_store_create(const char *where, const char *cluster_id,
			       struct tfs_discovery_store **out, struct tfs_why *why)
{
	char name[PLAIN_ID_MAX + sizeof(".lead")];

	if (is_plain(cluster_id))
		snprintf(name, sizeof(name), "%s.lead", cluster_id);
	else
		snprintf(name, sizeof(name), "id.%016llx.lead",
			 (unsigned long long)XXH3_64bits(cluster_id, strlen(cluster_id)));
	if (!strncmp(where, FOLDER_SCHEME, strlen(FOLDER_SCHEME)))
		return tfs_discovery_folder_create(where + strlen(FOLDER_SCHEME), name, out, why);
	return tfs_discovery_http_create(where, name, out, why);
}

void tfs_discovery_store_destroy(struct tfs_discovery_store *store)
{
	if (!store)
		return;
	free(store->location);
	free(store->server);
	store->ops->destroy(store);
}

void tfs_discovery_store_cancel(struct tfs_discovery_store *store)
{
	atomic_store(&store->is_cancelled, true);
}

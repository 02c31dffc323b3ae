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

int tfs_board_create(const char *where, const char *cluster_id, struct tfs_board **out,
		     struct tfs_why *why)
{
	char name[PLAIN_ID_MAX + sizeof(".lead")];

	if (is_plain(cluster_id))
		snprintf(name, sizeof(name), "%s.lead", cluster_id);
	else
		snprintf(name, sizeof(name), "id.%016llx.lead",
			 (unsigned long long)XXH3_64bits(cluster_id, strlen(cluster_id)));
	if (!strncmp(where, FOLDER_SCHEME, strlen(FOLDER_SCHEME)))
		return tfs_folder_board_create(where + strlen(FOLDER_SCHEME), name, out, why);
	return tfs_http_board_create(where, name, out, why);
}

void tfs_board_destroy(struct tfs_board *board)
{
	if (!board)
		return;
	free(board->location);
	free(board->server);
	board->ops->destroy(board);
}

void tfs_board_cancel(struct tfs_board *board)
{
	atomic_store(&board->is_cancelled, true);
}

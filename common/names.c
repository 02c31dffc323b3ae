#include "common/names.h"

#include <stdio.h>
#include <string.h>

#define SHOWN_MAX 16
#define TAIL_ROOM 40

void tfs_names_add(struct tfs_names *names, const char *name)
{
	size_t room = sizeof(names->text) - names->length;

	if (names->count++ != names->shown || names->shown == SHOWN_MAX ||
	    strlen(name) + TAIL_ROOM > room)
		return;
	names->length += (size_t)snprintf(names->text + names->length, room, "%s%s",
					  names->shown++ ? ", " : "", name);
}

const char *tfs_names_text(struct tfs_names *names)
{
	if (names->count > names->shown)
		snprintf(names->text + names->length, sizeof(names->text) - names->length,
			 " and %zu more", names->count - names->shown);
	return names->text;
}

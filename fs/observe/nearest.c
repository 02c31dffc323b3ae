#include "fs/observe/nearest.h"

#include <ctype.h>
#include <string.h>

#include "tensor/key.h"

#define EFFORT_PER_NAME 64 /* reaching one misses the cache */

struct slice {
	const char *text;
	size_t length;
};

static bool are_alike(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The keys of one model differ in a few bytes, so this spares nearly all the work. */
static void trim_common(struct slice *a, struct slice *b)
{
	for (; a->length && b->length && are_alike(*a->text, *b->text); a->length--, b->length--) {
		a->text++;
		b->text++;
	}
	while (a->length && b->length &&
	       are_alike(a->text[a->length - 1], b->text[b->length - 1])) {
		a->length--;
		b->length--;
	}
}

/* Levenshtein's, or anything over `limit` once that is sure. */
static size_t edit_distance(struct slice a, struct slice b, size_t limit, int64_t *effort)
{
	uint16_t row[TFS_KEY_MAX + 1];

	if (b.length > TFS_KEY_MAX ||
	    tfs_max(a.length, b.length) - tfs_min(a.length, b.length) > limit)
		return limit + 1;
	for (size_t j = 0; j <= b.length; j++)
		row[j] = (uint16_t)j;
	for (size_t i = 0; i < a.length; i++) {
		size_t diagonal = row[0], least = ++row[0];

		for (size_t j = 1; j <= b.length; j++) {
			size_t changed = diagonal + !are_alike(a.text[i], b.text[j - 1]);

			diagonal = row[j];
			row[j] = (uint16_t)tfs_min(changed, tfs_min(row[j], row[j - 1]) + 1);
			least = tfs_min(least, row[j]);
		}
		*effort -= (int64_t)b.length;
		if (least > limit)
			return least;
	}
	return row[b.length];
}

static void keep(struct tfs_nearest *nearest, struct tfs_near_name near)
{
	nearest->count += nearest->count < TFS_NEAREST_KEPT;

	size_t at = nearest->count - 1;

	for (; at && nearest->names[at - 1].distance > near.distance; at--)
		nearest->names[at] = nearest->names[at - 1];
	nearest->names[at] = near;
}

bool tfs_nearest_offer(struct tfs_nearest *nearest, const char *name)
{
	struct slice wanted = { nearest->wanted, strlen(nearest->wanted) };
	struct slice offered = { name, strlen(name) };
	size_t longer = tfs_max(wanted.length, offered.length), limit = tfs_max(2, longer / 2);
	size_t worst = nearest->count == TFS_NEAREST_KEPT
			       ? nearest->names[TFS_NEAREST_KEPT - 1].distance
			       : limit + 1;

	nearest->effort -= (int64_t)(EFFORT_PER_NAME + longer);
	trim_common(&wanted, &offered);

	size_t distance = edit_distance(wanted, offered, tfs_min(limit, worst), &nearest->effort);

	if (distance <= limit && distance < worst)
		keep(nearest, (struct tfs_near_name){ name, distance });
	return nearest->effort > 0;
}

#include "cluster/view/view.h"

#define XXH_INLINE_ALL
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "cluster/view/counted.h"
#include "common/alloc.h"
#include "common/text.h"

enum {
	IS_LEAD = 1,
	IS_AWAY = 2
};

static bool is_spelt_as_name(const char *text)
{
	if (!isalnum((unsigned char)*text))
		return false;
	for (; *text; text++)
		if (!isalnum((unsigned char)*text) && !strchr("._-", *text))
			return false;
	return true;
}

bool tfs_node_name_is_valid(const char *name)
{
	return is_spelt_as_name(name) && strlen(name) <= TFS_NAME_MAX;
}

bool tfs_node_name_from(const char *text, char name[TFS_NAME_MAX + 1])
{
	size_t length = strlen(text);

	if (length <= TFS_NAME_MAX)
		tfs_copy_text(name, TFS_NAME_MAX + 1, text);
	else
		snprintf(name, TFS_NAME_MAX + 1, "%.50s-%012" PRIx64, text,
			 XXH3_64bits(text, length) >> 16);
	return is_spelt_as_name(text);
}

unsigned tfs_member_distance(const struct tfs_member *a, const struct tfs_member *b)
{
	unsigned shared = 0;

	if (a->incarnation == b->incarnation || (a->host && a->host == b->host))
		return 0;
	if (a->partition == b->partition)
		return 1;
	while (shared < TFS_NETWORK_DEPTH_MAX && a->network[shared] &&
	       a->network[shared] == b->network[shared])
		shared++;
	return 2 + TFS_NETWORK_DEPTH_MAX - shared;
}

void tfs_view_finish(struct tfs_view *view)
{
	for (size_t i = 0; i < view->count; i++)
		free((void *)view->members[i].description.data);
	free(view->members);
	tfs_device_table_finish(&view->devices);
	*view = (struct tfs_view){ 0 };
}

void tfs_view_add(struct tfs_view *view, const struct tfs_member *member)
{
	struct tfs_member copy = *member;
	struct tfs_bytes *bytes = &copy.description;

	bytes->data = bytes->size ? tfs_memdup(bytes->data, bytes->size) : NULL;
	view->members = tfs_realloc(view->members, (view->count + 1) * sizeof(copy));
	view->members[view->count++] = copy;
}

void tfs_view_copy(struct tfs_view *to, const struct tfs_view *from)
{
	tfs_view_finish(to);
	to->number = from->number;
	for (size_t i = 0; i < from->count; i++)
		tfs_view_add(to, &from->members[i]);
	tfs_device_table_copy(&to->devices, &from->devices);
}

void tfs_view_remove(struct tfs_view *view, struct tfs_member *member)
{
	size_t following = (size_t)(view->members + --view->count - member);

	free((void *)member->description.data);
	memmove(member, member + 1, following * sizeof(*member));
}

struct tfs_member *tfs_view_find(const struct tfs_view *view, uint64_t incarnation)
{
	for (size_t i = 0; i < view->count; i++)
		if (view->members[i].incarnation == incarnation)
			return &view->members[i];
	return NULL;
}

struct tfs_member *tfs_view_lead(const struct tfs_view *view)
{
	for (size_t i = 0; i < view->count; i++)
		if (view->members[i].is_lead)
			return &view->members[i];
	return NULL;
}

void tfs_member_encode(const struct tfs_member *member, struct tfs_buf *buf)
{
	size_t start = tfs_counted_begin(buf);

	tfs_put_u64(buf, member->incarnation);
	tfs_put_text(buf, member->name);
	tfs_put_text(buf, member->task);
	tfs_put_text(buf, member->address);
	tfs_put_u8(buf, (member->is_lead ? IS_LEAD : 0) | (member->is_away ? IS_AWAY : 0));
	tfs_put_u64(buf, member->host);
	for (size_t i = 0; i < TFS_NETWORK_DEPTH_MAX; i++)
		tfs_put_u32(buf, member->network[i]);
	tfs_put_u32(buf, member->partition);
	tfs_put_u32(buf, member->first_device);
	tfs_put_bytes(buf, member->description);
	tfs_put_u64(buf, member->away_in);
	tfs_counted_end(buf, start);
}

static void decode_place(struct tfs_reader *fields, struct tfs_member *member)
{
	member->host = tfs_get_u64(fields);
	for (size_t i = 0; i < TFS_NETWORK_DEPTH_MAX; i++)
		member->network[i] = tfs_get_u32(fields);
	member->partition = tfs_get_u32(fields);
	member->first_device = tfs_get_u32(fields);
	member->description = tfs_get_bytes(fields);
	tfs_reader_require(fields, member->description.size <= TFS_DESCRIPTION_MAX);
}

void tfs_member_decode(struct tfs_reader *reader, struct tfs_member *member)
{
	struct tfs_reader fields = tfs_get_counted(reader);

	*member = (struct tfs_member){ .incarnation = tfs_get_u64(&fields) };
	tfs_copy_text(member->name, sizeof(member->name), tfs_get_text(&fields, TFS_NAME_MAX));
	tfs_copy_text(member->task, sizeof(member->task), tfs_get_text(&fields, TFS_TASK_MAX));
	tfs_copy_text(member->address, sizeof(member->address),
		      tfs_get_text(&fields, TFS_ADDRESS_MAX));

	uint8_t flags = tfs_get_u8(&fields);

	member->is_lead = flags & IS_LEAD;
	member->is_away = flags & IS_AWAY;
	decode_place(&fields, member);
	member->away_in = fields.left ? tfs_get_u64(&fields) : 0; /* 0.1.0 stored none */
	tfs_reader_require(reader, !fields.failed && member->incarnation &&
					   tfs_node_name_is_valid(member->name));
}

void tfs_view_encode(const struct tfs_view *view, struct tfs_buf *buf)
{
	tfs_put_u64(buf, view->number);

	size_t start = tfs_counted_begin(buf);

	tfs_put_u32(buf, (uint32_t)view->count);
	for (size_t i = 0; i < view->count; i++)
		tfs_member_encode(&view->members[i], buf);
	tfs_device_table_encode(&view->devices, buf);
	tfs_counted_end(buf, start);
}

void tfs_view_decode(struct tfs_reader *reader, struct tfs_view *view)
{
	*view = (struct tfs_view){ .number = tfs_get_u64(reader) };

	struct tfs_reader fields = tfs_get_counted(reader);
	uint32_t count = tfs_get_u32(&fields);

	tfs_reader_require(&fields, count <= TFS_MEMBERS_MAX);
	for (uint32_t i = 0; i < count && !fields.failed; i++) {
		struct tfs_member member;

		tfs_member_decode(&fields, &member);
		tfs_reader_require(&fields, !tfs_view_find(view, member.incarnation));
		tfs_view_add(view, &member);
	}
	tfs_device_table_decode(&fields, &view->devices);
	tfs_reader_require(reader, !fields.failed);
}

#include "kvstore/view.h"

#include <ctype.h>
#include <string.h>

#include "common/alloc.h"
#include "common/text.h"

enum {
	IS_LEAD = 1,
	IS_AWAY = 2
};

bool tfs_node_name_is_valid(const char *name)
{
	if (!isalnum((unsigned char)*name) || strlen(name) > TFS_NAME_MAX)
		return false;
	for (; *name; name++)
		if (!isalnum((unsigned char)*name) && !strchr("._-", *name))
			return false;
	return true;
}

unsigned tfs_member_distance(const struct tfs_member *a, const struct tfs_member *b)
{
	return a->incarnation != b->incarnation;
}

void tfs_view_finish(struct tfs_view *view)
{
	free(view->members);
	*view = (struct tfs_view){ 0 };
}

void tfs_view_add(struct tfs_view *view, const struct tfs_member *member)
{
	view->members = tfs_realloc(view->members, (view->count + 1) * sizeof(*member));
	view->members[view->count++] = *member;
}

void tfs_view_remove(struct tfs_view *view, struct tfs_member *member)
{
	size_t following = (size_t)(view->members + --view->count - member);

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
	tfs_put_u64(buf, member->incarnation);
	tfs_put_text(buf, member->name);
	tfs_put_text(buf, member->task);
	tfs_put_text(buf, member->address);
	tfs_put_u8(buf, (member->is_lead ? IS_LEAD : 0) | (member->is_away ? IS_AWAY : 0));
}

void tfs_member_decode(struct tfs_reader *reader, struct tfs_member *member)
{
	*member = (struct tfs_member){ .incarnation = tfs_get_u64(reader) };
	tfs_copy_text(member->name, sizeof(member->name), tfs_get_text(reader, TFS_NAME_MAX));
	tfs_copy_text(member->task, sizeof(member->task), tfs_get_text(reader, TFS_TASK_MAX));
	tfs_copy_text(member->address, sizeof(member->address),
		      tfs_get_text(reader, TFS_ADDRESS_MAX));

	uint8_t flags = tfs_get_u8(reader);

	member->is_lead = flags & IS_LEAD;
	member->is_away = flags & IS_AWAY;
	tfs_reader_require(reader, member->incarnation && tfs_node_name_is_valid(member->name));
}

void tfs_view_encode(const struct tfs_view *view, struct tfs_buf *buf)
{
	tfs_put_u64(buf, view->number);
	tfs_put_u32(buf, (uint32_t)view->count);
	for (size_t i = 0; i < view->count; i++)
		tfs_member_encode(&view->members[i], buf);
}

void tfs_view_decode(struct tfs_reader *reader, struct tfs_view *view)
{
	*view = (struct tfs_view){ .number = tfs_get_u64(reader) };

	uint32_t count = tfs_get_u32(reader);

	tfs_reader_require(reader, count <= TFS_MEMBERS_MAX);
	for (uint32_t i = 0; i < count && !reader->failed; i++) {
		struct tfs_member member;

		tfs_member_decode(reader, &member);
		tfs_reader_require(reader, !tfs_view_find(view, member.incarnation));
		tfs_view_add(view, &member);
	}
}

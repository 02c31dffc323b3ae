#include "cluster/discovery/record.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define LINE_MAX_BYTES 255
#define INCARNATION_DIGITS 16

static void write_line(const char *role, const struct tfs_member *member, struct tfs_buf *text)
{
	tfs_buf_printf(text, "%s %s %016" PRIx64 " %s\n", role, member->name, member->incarnation,
		       member->address);
}

void tfs_discovery_record_write(const struct tfs_member *lead, const struct tfs_view *view,
				struct tfs_buf *text)
{
	size_t count = 0;

	write_line("lead", lead, text);
	for (size_t i = 0; i < view->count && count < TFS_DISCOVERY_MEMBERS; i++) {
		if (!view->members[i].is_lead && !view->members[i].is_away) {
			write_line("member", &view->members[i], text);
			count++;
		}
	}
}

static bool parse_line(char *line, bool is_lead, struct tfs_member *member)
{
	const char *role = strsep(&line, " ");
	const char *name = strsep(&line, " ");
	const char *incarnation = strsep(&line, " ");
	const char *address = strsep(&line, " \r");

	if (!address || strcmp(role, is_lead ? "lead" : "member") != 0 ||
	    !tfs_node_name_is_valid(name) || !*address || strlen(address) > TFS_ADDRESS_MAX ||
	    strspn(incarnation, "0123456789abcdef") != INCARNATION_DIGITS)
		return false;
	*member = (struct tfs_member){ .incarnation = strtoull(incarnation, NULL, 16),
				       .is_lead = is_lead };
	tfs_copy_text(member->name, sizeof(member->name), name);
	tfs_copy_text(member->address, sizeof(member->address), address);
	return member->incarnation;
}

void tfs_discovery_record_parse(struct tfs_bytes text, struct tfs_view *view)
{
	const char *next = text.data;

	*view = (struct tfs_view){ 0 };
	for (size_t left = text.size; left && view->count <= TFS_DISCOVERY_MEMBERS;) {
		const char *end = memchr(next, '\n', tfs_min(left, LINE_MAX_BYTES + 1));
		char line[LINE_MAX_BYTES + 1] = "";
		struct tfs_member member;

		if (!end)
			return;
		memcpy(line, next, (size_t)(end - next));
		if (!parse_line(line, !view->count, &member))
			return;
		tfs_view_add(view, &member);
		left -= (size_t)(end + 1 - next);
		next = end + 1;
	}
}

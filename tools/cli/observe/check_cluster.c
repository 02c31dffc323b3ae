/* Whether the node answers, and whether it and its peers hear each other. */
#include <errno.h>
#include <string.h>

#include "common/names.h"
#include "tools/cli/observe/ask.h"
#include "tools/cli/observe/checks.h"
#include "tools/cli/observe/report.h"

void tfs_check_mount(struct tfs_checking *checking)
{
	const struct tfs_node_facts *node = checking->node;
	const json_t *status = node->status;
	bool is_expected = node->is_named || node->err != -EINVAL;

	if (node->err) {
		tfs_find_why(
			checking, is_expected ? TFS_VERDICT_FAILURE : TFS_VERDICT_ABSENT,
			node->err == -EACCES
				? "ask its owner to start it with --allow-group"
				: "start a node with tensorfs mount or tensorfs serve, or name its path",
			&node->why);
		return;
	}
	tfs_find(checking, TFS_VERDICT_OK, NULL, "node %s answers at %s, and has %s",
		 tfs_row_text(status, "name"), node->path, tfs_row_text(status, "transports"));
	if (!tfs_row_is(status, "frozen", "no"))
		tfs_find(checking, TFS_VERDICT_FAILURE, tfs_mend_for_frozen(status),
			 "the view is frozen (%s): nobody can join, and no failed node is replaced",
			 tfs_row_text(status, "frozen"));
}

/* The nodes that say that they cannot reach `name`. */
static struct tfs_names cut_off_from(const json_t *complaints, const char *name)
{
	struct tfs_names cut_off = { 0 };

	tfs_for_each_row (complaint, complaints)
		if (tfs_row_is(complaint, "NAME", name))
			tfs_names_add(&cut_off, tfs_row_text(complaint, "NODE"));
	return cut_off;
}

static void check_member(struct tfs_checking *checking, const json_t *member,
			 const json_t *complaints)
{
	const struct tfs_node_facts *node = checking->node;
	const char *name = tfs_row_text(member, "NAME"), *address = tfs_row_text(member, "ADDRESS");
	const json_t *status = tfs_answer_of(node->answers, "status", name);
	const char *version = tfs_row_text(tfs_rows_find(status, "NAME", "version"), "VALUE");
	struct tfs_names cut_off = cut_off_from(complaints, name);
	struct tfs_why mend;

	tfs_why_set(
		&mend,
		"see that its daemon runs and that its port is open; if it is gone for good, tensorfs nodes --forget %s",
		name);
	if (!status)
		tfs_find(checking, TFS_VERDICT_FAILURE, mend.text, "%s at %s %s", name, address,
			 tfs_row_is(member, "STATE", "up") ? "did not answer within a second"
							   : "is unreachable");
	else if (cut_off.count)
		tfs_find(
			checking, TFS_VERDICT_FAILURE,
			"open its port in the firewall, or give it an --advertise that all can reach",
			"%s at %s cannot be reached from %s", name, address,
			tfs_names_text(&cut_off));
	else if (!tfs_row_is(node->status, "version", version))
		tfs_find(checking, TFS_VERDICT_WARNING, "install one release on every node",
			 "%s at %s runs %s, and this node %s", name, address, version,
			 tfs_row_text(node->status, "version"));
	else if (!tfs_row_is(node->status, "name", name))
		tfs_find(checking, TFS_VERDICT_OK, NULL, "%s at %s answers", name, address);
}

void tfs_check_peers(struct tfs_checking *checking)
{
	const struct tfs_node_facts *node = checking->node;
	json_t *complaints = tfs_answers_join(node->answers, "unheard");

	if (node->err)
		tfs_find(checking, TFS_VERDICT_ABSENT, "see the check named mount",
			 "there is no node to ask");
	else if (json_array_size(node->members) == 1)
		tfs_find(checking, TFS_VERDICT_OK, NULL, "this node has none");
	tfs_for_each_row (member, node->members)
		check_member(checking, member, complaints);
	json_decref(complaints);
}

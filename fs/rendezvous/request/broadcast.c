/* Listings and changes of a step go to every live member, and wait for the reachable ones. */
#include <errno.h>
#include <stdio.h>

#include "fs/rendezvous/core.h"

static void ask(struct tfs_operation *op, uint64_t node)
{
	struct tfs_step *step = op->step;
	uint32_t flags = op->request->flags;
	struct tfs_message list = {
		.type = TFS_MSG_LIST,
		.request = op->request_id,
		.flags = (flags & TFS_FILLED_ONLY ? TFS_MF_FILLED : 0) |
			 (flags & TFS_BUSY_ONLY ? TFS_MF_BUSY : 0) |
			 (flags & TFS_IN_FOLDER ? TFS_MF_FOLDER : 0) |
			 (flags & TFS_ANY_NAME ? TFS_MF_ANY : 0) |
			 (flags & TFS_WHOLE_TREE ? TFS_MF_TREE : 0),
		.step = *step->name ? step->name : NULL,
		.folder = *op->key ? op->key : NULL,
	};

	if (op->request->verb == TFS_LIST)
		tfs_core_send(op->core, node, &list);
	else
		tfs_step_tell(step, node, op->request_id);
}

void tfs_broadcast_start(struct tfs_operation *op)
{
	op->awaited.size = 0;
	op->names.size = 0;
	tfs_operation_ask(op, NULL);
	tfs_table_for_each (peer, &op->core->peers, struct tfs_peer) {
		if (peer->member.is_away)
			continue;
		ask(op, peer->member.incarnation);
		if (!peer->is_suspected)
			tfs_buf_append(&op->awaited, &peer->member.incarnation, sizeof(uint64_t));
	}
	tfs_broadcast_on_answer(op, 0);
}

/* The lead is the home of nothing while another node lives. */
static void finish(struct tfs_operation *op)
{
	tfs_table_for_each (peer, &op->core->peers, struct tfs_peer) {
		if (op->request->flags & TFS_EVERY_HOME && peer->is_suspected &&
		    !peer->member.is_away && !peer->member.is_lead) {
			tfs_operation_fail(
				op, -EHOSTDOWN,
				"node %s, which may know of more keys, is unreachable; see .sys/nodes",
				peer->member.name);
			return;
		}
	}
	tfs_operation_succeed(op);
}

void tfs_broadcast_on_answer(struct tfs_operation *op, uint64_t node)
{
	uint64_t *awaited = (void *)op->awaited.data;
	size_t count = op->awaited.size / sizeof(*awaited);

	for (size_t i = 0; i < count; i++)
		if (awaited[i] == node)
			awaited[i] = awaited[--count];
	op->awaited.size = count * sizeof(*awaited);
	if (!count)
		finish(op);
}

/* Homes leave out most of the others already. */
static bool has_prefix(const struct tfs_operation *op, const char *name)
{
	return !(op->request->flags & TFS_WITH_PREFIX) || !strncmp(name, op->key, strlen(op->key));
}

static bool is_hidden(const struct tfs_operation *op, const char *name)
{
	const char *hidden = op->step->record.hidden_folder;
	char path[2 * TFS_KEY_MAX];

	if (!(op->request->flags & TFS_IN_FOLDER))
		return tfs_key_is_in(name, hidden);
	snprintf(path, sizeof(path), "%s%s%s%s", op->key, *op->key ? "/" : "",
		 *name ? name + 1 : "", *name == '0' + TFS_FOLDER ? "/" TFS_MARKER_LEAF : "");
	return tfs_key_is_in(path, hidden);
}

static void add_names(struct tfs_operation *op, struct tfs_bytes names)
{
	const char *text = names.data;
	bool hides = op->step->record.hidden_folder && !(op->request->flags & TFS_EVEN_IF_HIDDEN);

	if (!hides && !(op->request->flags & TFS_WITH_PREFIX)) {
		tfs_buf_append(&op->names, text, names.size);
		return;
	}
	for (size_t at = 0; at < names.size; at += strlen(text + at) + 1)
		if (has_prefix(op, text + at) && !(hides && is_hidden(op, text + at)))
			tfs_buf_append(&op->names, text + at, strlen(text + at) + 1);
}

void tfs_broadcast_on_names(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_operation *op = tfs_operation_find(core, message->request);

	if (!op)
		return;
	add_names(op, message->names);
	if (op->request->flags & TFS_ANY_NAME && op->names.size)
		tfs_operation_succeed(op);
}

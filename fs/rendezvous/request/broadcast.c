/* Listings and changes of a step go to every live member, and wait for the reachable ones. */
#include "fs/rendezvous/core.h"

static void ask(struct tfs_errand *errand, uint64_t node)
{
	struct tfs_step *step = errand->step;
	uint32_t flags = errand->request->flags;
	struct tfs_message list = {
		.type = TFS_MSG_LIST,
		.request = errand->request_id,
		.flags = (flags & TFS_FILLED_ONLY ? TFS_MF_FILLED : 0) |
			 (flags & TFS_BUSY_ONLY ? TFS_MF_BUSY : 0) |
			 (flags & TFS_IN_FOLDER ? TFS_MF_FOLDER : 0) |
			 (flags & TFS_ANY_NAME ? TFS_MF_ANY : 0),
		.step = *step->name ? step->name : NULL,
		.key = *errand->key ? errand->key : NULL,
	};

	if (errand->request->verb == TFS_LIST)
		tfs_core_send(errand->core, node, &list);
	else
		tfs_step_tell(step, node, errand->request_id);
}

void tfs_survey_start(struct tfs_errand *errand)
{
	errand->awaited.size = 0;
	errand->names.size = 0;
	tfs_errand_ask(errand, NULL);
	tfs_table_for_each (peer, &errand->core->peers, struct tfs_peer) {
		if (peer->member.is_away)
			continue;
		ask(errand, peer->member.incarnation);
		if (!peer->is_suspected)
			tfs_buf_append(&errand->awaited, &peer->member.incarnation,
				       sizeof(uint64_t));
	}
	tfs_survey_strike(errand, 0);
}

void tfs_survey_strike(struct tfs_errand *errand, uint64_t node)
{
	uint64_t *awaited = (void *)errand->awaited.data;
	size_t count = errand->awaited.size / sizeof(*awaited);

	for (size_t i = 0; i < count; i++)
		if (awaited[i] == node)
			awaited[i] = awaited[--count];
	errand->awaited.size = count * sizeof(*awaited);
	if (!count)
		tfs_errand_succeed(errand);
}

void tfs_survey_on_names(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_errand *errand = tfs_table_find_id(&core->asked, message->request);

	if (!errand)
		return;
	tfs_buf_append(&errand->names, message->data.data, message->data.size);
	if (errand->request->flags & TFS_ANY_NAME)
		tfs_errand_succeed(errand);
}

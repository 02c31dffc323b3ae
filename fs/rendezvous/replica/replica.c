/* A node that a home asks to keep a copy fetches it like any reader, and then never evicts it. */
#include <errno.h>

#include "common/alloc.h"
#include "fs/rendezvous/core.h"

struct replica {
	struct tfs_request request;
	struct tfs_core *core;
	uint64_t generation;
	char names[]; /* the step, then the key */
};

static void answer(struct tfs_core *core, struct tfs_message kept, int err)
{
	kept.type = TFS_MSG_KEPT;
	kept.error = (uint64_t)-err;
	tfs_core_send(core, tfs_home_of(core, kept.step, kept.key), &kept);
}

static void on_fetched(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct replica *replica = tfs_container_of(request, struct replica, request);
	struct tfs_core *core = replica->core;
	struct tfs_message about = { .step = request->step,
				     .key = request->key,
				     .generation = replica->generation,
				     .id = request->if_id };
	int err = core->is_leaving ? -ESHUTDOWN : outcome->status;

	answer(core, about, err || tfs_copy_keep(core, request->if_id) ? err : -ENOENT);
	free(replica);
}

void tfs_replica_on_keep(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	/*
	 * A KEEP from an earlier epoch is stale. This node has since announced which copies it
	 * keeps, and the new home relies on that.
	 */
	if (!tfs_is_from_home(tfs_shard_of(core, message->step, message->key), from, message))
		return;
	if (!(message->flags & TFS_MF_KEPT)) {
		tfs_copy_make_spare(core, message->id);
		return;
	}
	if (core->is_leaving || tfs_copy_keep(core, message->id)) {
		answer(core, *message, core->is_leaving ? -ESHUTDOWN : 0);
		return;
	}
	if (tfs_room_check(core, NULL)) {
		answer(core, *message, -ENOSPC);
		return;
	}

	size_t step_size = strlen(message->step) + 1, key_size = strlen(message->key) + 1;
	struct replica *replica = tfs_alloc(sizeof(*replica) + step_size + key_size);

	replica->core = core;
	replica->generation = message->generation;
	replica->request = (struct tfs_request){
		.verb = TFS_GET,
		.flags = TENSORFS_NO_WAIT | TFS_NO_MAKE_STEP | TFS_EVEN_IF_HIDDEN,
		.step = memcpy(replica->names, message->step, step_size),
		.key = memcpy(replica->names + step_size, message->key, key_size),
		.space = TENSORFS_HOST, /* GPU memory is too scarce for a copy that nobody reads */
		.if_id = message->id,
		.done = on_fetched,
	};
	tfs_core_submit(core, &replica->request);
}

#include "fs/server/admin.h"

#include <errno.h>

#include "fs/store/handover.h"

static void on_handed_over(void *context, int err, const char *summary)
{
	struct tfs_stop *stop = context;
	struct tfs_store *store = stop->server->store;
	bool is_mounted = stop->server->observer->mountpoint;
	bool stays = stop->is_interrupted || (err && !stop->is_forced);
	struct tfs_why message;

	if (!err)
		tfs_why_set(&message, "%s", summary);
	else if (stays)
		tfs_why_set(&message, "still %s, or it would lose %s. To %s anyway, use --force",
			    is_mounted ? "mounted" : "running", summary,
			    is_mounted ? "unmount" : "stop");
	else
		tfs_why_set(&message, "dropped %s", summary);
	if (*message.text)
		tfs_event(store->events, err ? "unsaved" : "leaving", "%s", message.text);
	if (stays)
		tfs_core_set_leaving(store->core, false);
	store->has_handed_over = !stays;
	store->cluster->should_stop |= !stays;
	stop->done(stop, stop->is_interrupted ? -EINTR : stays ? err : 0, message.text);
}

int tfs_stop_start(struct tfs_stop *stop, uid_t caller, uint64_t flags, struct tfs_why *why)
{
	struct tfs_store *store = stop->server->store;

	if (!tfs_is_owner(caller))
		return tfs_fail(why, -EPERM, "only the node's owner may stop it");
	if (flags & ~(uint64_t)TENSORFS_STOP_FORCE)
		return tfs_fail(why, -EINVAL, "a flag is unknown; zero the struct first");
	if (store->handover)
		return tfs_fail(why, -EALREADY, "the node is stopping already");
	stop->is_forced = flags & TENSORFS_STOP_FORCE;
	tfs_handover_start(store, on_handed_over, stop);
	return 0;
}

void tfs_stop_interrupt(struct tfs_stop *stop)
{
	stop->is_interrupted = true;
	tfs_handover_cancel(stop->server->store->handover);
}

int tfs_forget_node(struct tfs_server *server, uid_t caller, const char *name, struct tfs_why *why)
{
	if (!tfs_is_owner(caller))
		return tfs_fail(why, -EPERM, "only the node's owner may have it forget another");
	return tfs_cluster_forget(server->store->cluster, name, why);
}

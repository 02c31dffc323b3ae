#include <errno.h>

#include "fs/rendezvous/core.h"

#define FETCH_TRIES 4
#define PAUSE_MS 50

/* TENSORFS_AUTO where only the tensor itself can tell. */
static uint32_t space_asked_for(const struct tfs_errand *errand)
{
	const struct tfs_core *core = errand->core;
	const struct tfs_edge *edge = errand->edge;

	if (errand->request->space)
		return errand->request->space;
	if (edge && tfs_peer_of_task(core, edge->target_task) == tfs_peer_find(core, core->self))
		return edge->target_space;
	return (uint32_t)tfs_step_setting(&errand->step->record, TFS_SETTING_SPACE, TENSORFS_AUTO);
}

static uint32_t landing_space(const struct tfs_errand *errand, const struct tfs_meta *meta)
{
	struct tfs_core *core = errand->core;
	uint32_t space = space_asked_for(errand);

	if (space)
		return space;
	if (meta->space == TENSORFS_HOST || !core->config.gpu_count)
		return TENSORFS_HOST;
	return TENSORFS_GPU((meta->space - TENSORFS_GPU(0)) % core->config.gpu_count);
}

void tfs_get_ask(struct tfs_errand *errand)
{
	struct tfs_message want =
		tfs_message_about(TFS_MSG_WANT, errand->step, errand->key, errand->edge);
	enum tfs_verb verb = errand->request->verb;
	uint32_t space = space_asked_for(errand);
	bool keeps_copy = !(errand->request->flags & (TFS_LOOK_ONLY | TFS_PARTIAL));

	if (verb != TFS_STAT && !(errand->request->flags & TFS_LOOK_ONLY) &&
	    space >= TENSORFS_GPU(errand->core->config.gpu_count)) {
		tfs_errand_fail(
			errand, -ENODEV,
			"it should land on cuda:%u, but this node has %u GPUs; see .sys/status",
			space - TENSORFS_GPU(0), errand->core->config.gpu_count);
		return;
	}
	want.if_id =
		errand->request->unless_id ? errand->request->unless_id : errand->request->if_id;
	want.flags |= errand->request->unless_id ? TFS_MF_OTHER : 0;
	want.flags |= keeps_copy ? 0 : TFS_MF_NO_COPY;
	want.flags |= errand->no_wait ? TFS_MF_NO_WAIT : 0;
	want.flags |= verb == TFS_STAT ? TFS_MF_STAT : 0;
	want.flags |= verb == TFS_TAKE && errand->edge ? TFS_MF_LEASE : 0;
	want.flags |= verb != TFS_STAT && space <= TENSORFS_HOST ? TFS_MF_HAS_DATA : 0;
	tfs_errand_ask(errand, &want);
}

/* The home's choice, unless that has just failed: then the next whole copy. 0 if none will do. */
static uint64_t choose_source(const struct tfs_errand *errand, uint64_t suggested)
{
	const struct tfs_core *core = errand->core;
	const uint64_t *holders = (const void *)errand->holders.data;
	size_t count = errand->holders.size / sizeof(*holders);

	if (suggested != core->self && tfs_peer_is_reachable(core, suggested) &&
	    (!errand->failed_fetches || suggested != errand->source))
		return suggested;
	for (size_t i = 0; i < count; i++) {
		uint64_t node = holders[(core->self % count + errand->failed_fetches + i) % count];

		if (node != core->self && tfs_peer_is_reachable(core, node))
			return node;
	}
	return 0;
}

void tfs_get_on_found(struct tfs_errand *errand, const struct tfs_message *found)
{
	struct tfs_request *request = errand->request;
	struct tfs_meta meta;
	struct tfs_why why;

	tfs_meta_decode(found->meta, &meta);
	if (errand->edge && request->verb == TFS_TAKE)
		errand->lease_id = errand->request_id;
	tfs_errand_unask(errand);
	errand->state = TFS_FETCHING;
	errand->source = choose_source(errand, found->source);

	int err = request->vet ? request->vet(request, &meta, &why) : 0;

	if (err) {
		tfs_copy_decline(errand->core, errand->target, found);
		tfs_errand_fail(errand, err, "%s", why.text);
	} else if (request->flags & TFS_LOOK_ONLY) {
		tfs_errand_succeed(errand);
	} else {
		tfs_copy_bring(errand, found, landing_space(errand, &meta), errand->source);
	}
}

/* The home knows best what went wrong: it names a new value, another holder or the final errno. */
static void start_over(struct tfs_errand *errand, uint64_t pause_ms)
{
	if (errand->cancel_err) {
		tfs_errand_fail(errand, errand->cancel_err, "the wait was cancelled");
		return;
	}
	tfs_errand_withdraw(errand);
	if (errand->block)
		errand->core->io->unref(errand->block);
	errand->block = NULL;
	tfs_errand_route_later(errand, pause_ms);
}

static void commit(struct tfs_errand *errand)
{
	struct tfs_message unlink =
		tfs_message_about(TFS_MSG_UNLINK, errand->step, errand->key, errand->edge);

	if (!errand->edge)
		errand->target = tfs_home_of(errand->core, errand->step->name, errand->key);
	if (!tfs_peer_is_reachable(errand->core, errand->target) &&
	    errand->target != errand->core->self) {
		start_over(errand, PAUSE_MS);
		return;
	}
	unlink.if_id = errand->id;
	tfs_errand_ask(errand, &unlink);
	errand->state = TFS_COMMITTING;
}

static void on_failed_fetch(struct tfs_errand *errand, int err, const char *why)
{
	bool has_others = errand->holders.size > sizeof(uint64_t);
	bool may_pass = err == -EHOSTDOWN || (err == -ETIMEDOUT && has_others);

	if (err == -ENOENT)
		start_over(errand, 1); /* replaced or evicted under our feet, which is no fault */
	else if (may_pass && ++errand->failed_fetches < FETCH_TRIES)
		start_over(errand, (uint64_t)PAUSE_MS * errand->failed_fetches);
	else
		tfs_errand_fail(errand, err, "%s", why);
}

void tfs_get_on_arrival(struct tfs_errand *errand, int err, const char *why,
			struct tfs_block *block, uint32_t transport)
{
	if (err) {
		on_failed_fetch(errand, err, why);
		return;
	}
	errand->block = errand->core->io->ref(block);
	errand->transport = transport;
	if (errand->request->verb != TFS_TAKE)
		tfs_errand_succeed(errand);
	else if (!errand->request->may_commit ||
		 errand->request->may_commit(errand->request, block))
		commit(errand);
}

void tfs_core_commit(struct tfs_request *request)
{
	if (request->errand && request->errand->state == TFS_FETCHING && request->errand->block)
		commit(request->errand);
}

/* -EAGAIN: the view has changed, so the commit has to be put to the new home. */
void tfs_get_on_commit(struct tfs_errand *errand, int err)
{
	if (!err)
		tfs_errand_succeed(errand);
	else if (err == -EAGAIN)
		commit(errand);
	else
		start_over(errand, 0); /* somebody else was quicker */
}

#include "fs/store/handover.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "cluster/cluster.h"
#include "common/alloc.h"
#include "common/text.h"

/* Enough to keep the network busy with small tensors. */
#define AT_ONCE 256
#define KEYS_NAMED 3

struct slot {
	struct tfs_request request;
	struct tfs_handover *handover;
	uint64_t size;
	char step[TENSORFS_STEP_MAX + 1], key[TFS_KEY_MAX + 1];
};

struct tfs_handover {
	struct tfs_store *store;
	tfs_handover_fn *done;
	void *context;
	uint64_t started_ms, deadline_ms;
	struct tfs_task task;

	/* Of this pass. Another follows if the kept values or the view have changed. */
	uint64_t view, keeps;
	size_t next_part;
	struct tfs_buf values; /* of one part */
	struct tfs_reader next;
	size_t running;
	uint64_t saved, saved_bytes, unsaved, unsaved_bytes;
	struct tfs_why unsaved_keys, cause;
	int err;

	struct slot slots[AT_ONCE];
};

static void count_unsaved(struct tfs_handover *handover, const struct slot *slot, int err,
			  const char *why)
{
	struct tfs_why *keys = &handover->unsaved_keys;

	if (handover->unsaved++ < KEYS_NAMED)
		tfs_why_set(keys, "%s%s%s/%.200s", keys->text, *keys->text ? ", " : "",
			    slot->request.step, slot->request.key);
	else if (handover->unsaved == KEYS_NAMED + 1)
		tfs_why_set(keys, "%s, ...", keys->text);
	handover->unsaved_bytes += slot->size;
	if (!handover->err)
		handover->err = tfs_fail(&handover->cause, err, "%s", why);
}

/*
 * Only members that are known dead count as gone. One behind a partition still wants the tensors.
 */
static bool is_last(const struct tfs_store *store)
{
	const struct tfs_view *view = &store->cluster->membership.view;

	for (size_t i = 0; i < view->count; i++)
		if (view->members[i].incarnation != store->cluster->incarnation &&
		    !tfs_links_is_dead(&store->cluster->links, view->members[i].incarnation))
			return false;
	return true;
}

/* Only a new view moves a key's home, so without one a node takes its keys out of reach. */
static const char *warning_about_homes(const struct tfs_store *store)
{
	const char *frozen_by = store->cluster->authority->frozen_by(store->cluster);

	if (is_last(store))
		return NULL;
	if (!strcmp(frozen_by, "no-lead"))
		return "the lead is away, so keys whose home has left give EHOSTDOWN until the lead is mounted again";
	if (store->cluster->membership.self.is_lead && store->cluster->membership.view.count > 2)
		return "without this lead, keys whose home leaves give EHOSTDOWN until it is mounted again";
	return NULL;
}

static void conclude(struct tfs_handover *handover)
{
	struct tfs_store *store = handover->store;
	struct tfs_why summary = { "" };
	int err = is_last(store) ? 0 : handover->err;
	uint64_t count = handover->unsaved ? handover->unsaved : handover->saved;
	const char *plural = count == 1 ? "" : "s";
	const char *warning = warning_about_homes(store);

	if (err)
		tfs_why_set(&summary, "%" PRIu64 " key%s (%s) that only node %s holds: %s. %s",
			    count, plural, tfs_size_text(handover->unsaved_bytes).text,
			    store->cluster->config->name, handover->unsaved_keys.text,
			    handover->cause.text);
	else if (handover->unsaved)
		tfs_why_set(&summary, "node %s was the last, and dropped %" PRIu64 " key%s (%s)",
			    store->cluster->config->name, count, plural,
			    tfs_size_text(handover->unsaved_bytes).text);
	else if (count)
		tfs_why_set(&summary, "node %s left %" PRIu64 " key%s (%s) with other nodes",
			    store->cluster->config->name, count, plural,
			    tfs_size_text(handover->saved_bytes).text);
	if (warning)
		tfs_why_set(&summary, "%s%s%s", summary.text, *summary.text ? "; " : "", warning);
	store->handover = NULL;
	handover->done(handover->context, err, summary.text);
	tfs_buf_finish(&handover->values);
	free(handover);
}

static void add_value(void *context, const struct tfs_kept_value *value)
{
	struct tfs_buf *values = context;

	tfs_put_text(values, value->step);
	tfs_put_text(values, value->key);
	tfs_put_u64(values, value->id);
	tfs_put_u64(values, value->size);
}

static void start_pass(struct tfs_task *task);

/*
 * A client may have replaced a key during the pass. The new value counts even before its home has
 * answered, since the home may already have told the other holders to drop the old one.
 */
static void end_pass(struct tfs_task *task)
{
	struct tfs_handover *handover = tfs_container_of(task, struct tfs_handover, task);
	bool has_changed = handover->view != handover->store->cluster->membership.view.number ||
			   handover->keeps != tfs_core_counts(handover->store->core).keeps;

	if (!handover->err && has_changed)
		start_pass(task);
	else
		conclude(handover);
}

/* They are listed a part at a time, since there may be millions. */
static bool has_next_value(struct tfs_handover *handover)
{
	while (!handover->next.left) {
		handover->values.size = 0;
		if (!tfs_core_each_kept(handover->store->core, handover->next_part, add_value,
					&handover->values))
			return false;
		handover->next_part++;
		handover->next = tfs_reader_of(tfs_buf_bytes(&handover->values));
	}
	return true;
}

static void on_replicated(struct tfs_request *request, const struct tfs_outcome *outcome);

/* Gives the slot the next tensor that there is any use in asking about. */
static void fill(struct tfs_handover *handover, struct slot *slot)
{
	bool is_alone = is_last(handover->store);

	while (has_next_value(handover)) {
		uint64_t now_ms = tfs_now_ms();

		slot->handover = handover;
		slot->request = (struct tfs_request){ .verb = TFS_WAIT_REPLICAS,
						      .flags = TFS_LEAVING,
						      .step = slot->step,
						      .key = slot->key,
						      .done = on_replicated };
		tfs_copy_text(slot->step, sizeof(slot->step),
			      tfs_get_text(&handover->next, TENSORFS_STEP_MAX));
		tfs_copy_text(slot->key, sizeof(slot->key),
			      tfs_get_text(&handover->next, TFS_KEY_MAX));
		slot->request.if_id = tfs_get_u64(&handover->next);
		slot->request.timeout_ms = tfs_max(handover->deadline_ms, now_ms) - now_ms;
		slot->size = tfs_get_u64(&handover->next);
		if (is_alone)
			count_unsaved(handover, slot, -EHOSTDOWN, "No other node is left");
		else if (tfs_key_is_edge(slot->request.key))
			count_unsaved(
				handover, slot, -EBUSY,
				"An edge key's queue cannot move; receive it, or remove its step");
		else if (!slot->request.timeout_ms)
			count_unsaved(handover, slot, -ETIMEDOUT,
				      "There was no time to hand it over; see --handover-timeout");
		else {
			handover->running++;
			tfs_core_submit(handover->store->core, &slot->request);
			return;
		}
	}
	if (!handover->running)
		tfs_loop_defer(handover->store->loop, &handover->task, end_pass);
}

static void on_replicated(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct slot *slot = tfs_container_of(request, struct slot, request);
	struct tfs_handover *handover = slot->handover;
	bool is_gone = outcome->status == -ENOENT || outcome->status == -ECANCELED;

	handover->running--;
	if (!outcome->status) {
		handover->saved++;
		handover->saved_bytes += slot->size;
	} else if (!is_gone) {
		count_unsaved(handover, slot, outcome->status, outcome->why);
	}
	fill(handover, slot);
}

static void start_pass(struct tfs_task *task)
{
	struct tfs_handover *handover = tfs_container_of(task, struct tfs_handover, task);
	struct tfs_core *core = handover->store->core;

	handover->view = handover->store->cluster->membership.view.number;
	handover->saved = handover->saved_bytes = 0;
	handover->keeps = tfs_core_counts(core).keeps;
	handover->next_part = 0;
	for (size_t i = 0; i < AT_ONCE; i++)
		fill(handover, &handover->slots[i]);
}

void tfs_handover_start(struct tfs_store *store, tfs_handover_fn *done, void *context)
{
	struct tfs_handover *handover = tfs_alloc(sizeof(*handover));

	handover->store = store;
	handover->done = done;
	handover->context = context;
	handover->started_ms = tfs_now_ms();
	handover->deadline_ms = handover->started_ms + store->config->handover_ms;
	store->handover = handover;
	tfs_core_set_leaving(store->core, true);
	tfs_loop_defer(store->loop, &handover->task, start_pass);
}

void tfs_handover_cancel(struct tfs_handover *handover)
{
	handover->deadline_ms = 0;
	for (size_t i = 0; i < AT_ONCE; i++)
		tfs_core_cancel(&handover->slots[i].request, -EINTR);
}

uint64_t tfs_handover_age_ms(const struct tfs_handover *handover)
{
	return tfs_now_ms() - handover->started_ms;
}

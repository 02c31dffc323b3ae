/* Steps: their records, which every node keeps and merges, and their removal. */
#include <errno.h>

#include "common/alloc.h"
#include "common/text.h"
#include "fs/rendezvous/core.h"

static struct tfs_step *step_create(struct tfs_core *core, const char *name)
{
	size_t size = strlen(name) + 1;
	struct tfs_step *step = tfs_alloc(sizeof(*step) + size);

	step->core = core;
	memcpy(step->name, name, size);
	tfs_list_init(&step->top.children);
	tfs_list_init(&step->bindings);
	tfs_list_init(&step->operations);
	tfs_list_init(&step->copies);
	tfs_list_init(&step->claims);
	tfs_table_add_name(&core->steps, &step->slot, step->name);
	tfs_step_mark_collectable(step);
	return step;
}

struct tfs_step *tfs_step_get(struct tfs_core *core, const char *name)
{
	if (core->last_step && !strcmp(core->last_step->name, name))
		return core->last_step;
	core->last_step = tfs_table_find_name(&core->steps, name);
	return core->last_step ? core->last_step : step_create(core, name);
}

const struct tfs_step_record *tfs_core_step(struct tfs_core *core, const char *name)
{
	static const struct tfs_step_record untouched;
	const struct tfs_step *step = tfs_table_find_name(&core->steps, name);

	return step ? &step->record : &untouched;
}

int tfs_step_check_abort(const struct tfs_step_record *record, struct tfs_why *why)
{
	if (!record->abort_reason)
		return 0;
	return tfs_fail(why, -ECANCELED, "the step was aborted (%s); remove it to use it again",
			record->abort_reason);
}

void tfs_step_mark_collectable(struct tfs_step *step)
{
	if (!tfs_list_is_linked(&step->candidate_link) && !step->is_removed)
		tfs_list_append(&step->core->candidate_steps, &step->candidate_link);
}

void tfs_core_count_writer(struct tfs_core *core, const char *name, int change)
{
	struct tfs_step *step = tfs_step_get(core, name);

	step->writers += (size_t)change;
	tfs_step_mark_collectable(step);
}

static void unname(struct tfs_step *step)
{
	step->core->last_step = NULL;
	tfs_step_passes_skip(step);
	tfs_table_remove(&step->core->steps, &step->slot);
	tfs_list_remove(&step->candidate_link);
}

static void step_destroy(struct tfs_step *step)
{
	if (!step->is_removed)
		unname(step);
	tfs_list_remove(&step->candidate_link);
	tfs_step_record_finish(&step->record);
	free(step);
}

/* A removed step's record stays for a while: its generation is how late messages are refused. */
static bool is_unused(const struct tfs_step *step)
{
	struct tfs_step_record record = step->record;

	if (record.generation <= step->core->forgotten)
		record.generation = 0;
	return tfs_step_record_is_empty(&record) && !step->binding_index.count && !step->writers &&
	       !step->is_being_repaired && tfs_list_is_empty(&step->operations) &&
	       tfs_list_is_empty(&step->copies);
}

void tfs_steps_collect(struct tfs_core *core)
{
	struct tfs_step *step;

	while ((step = tfs_list_pop(&core->candidate_steps, struct tfs_step, candidate_link))) {
		if (!step->is_removed && !is_unused(step))
			continue;
		if (!step->is_removed && step->record.generation)
			core->io->save_step(core->io, step->name, (struct tfs_bytes){ 0 });
		step_destroy(step);
	}
}

/* Returns whether there was anything left. */
static bool clear(struct tfs_step *step, size_t effort)
{
	while (effort--)
		if (!tfs_copies_clear_one(step) && !tfs_home_clear_one(step))
			return false;
	return true;
}

size_t tfs_steps_clear_next(struct tfs_core *core)
{
	struct tfs_step *step =
		tfs_list_first(&core->removed_steps, struct tfs_step, candidate_link);

	if (step && !clear(step, 1)) {
		tfs_list_remove(&step->candidate_link);
		tfs_list_append(&core->candidate_steps, &step->candidate_link);
	}
	return step != NULL;
}

void tfs_steps_finish(struct tfs_core *core)
{
	while (tfs_steps_clear_next(core))
		continue;
	tfs_list_for_each (step, &core->candidate_steps, struct tfs_step, candidate_link)
		if (step->is_removed)
			step_destroy(step);
	tfs_table_for_each (step, &core->steps, struct tfs_step) {
		clear(step, SIZE_MAX);
		step_destroy(step);
	}
}

static void save(const struct tfs_step *step)
{
	struct tfs_buf record = { 0 };

	tfs_step_record_encode(&step->record, &record);
	step->core->io->save_step(step->core->io, step->name, tfs_buf_bytes(&record));
	tfs_buf_finish(&record);
}

/* Its keys go in the background, while a new step takes its name. */
static struct tfs_step *set_aside(struct tfs_step *old)
{
	unname(old);
	old->is_removed = true;
	tfs_list_append(&old->core->removed_steps, &old->candidate_link);
	old->core->io->wake(old->core->io);

	struct tfs_step *step = step_create(old->core, old->name);

	step->writers = old->writers;
	step->is_being_repaired = old->is_being_repaired;
	tfs_list_splice(&step->operations, &old->operations);
	tfs_list_for_each (op, &step->operations, struct tfs_operation, link)
		op->step = step;
	return step;
}

struct tfs_step *tfs_step_catch_up(struct tfs_step *step, uint64_t generation)
{
	if (generation <= step->record.generation)
		return step;
	tfs_operations_on_removal(step);
	tfs_claims_clear(step->core, step);
	tfs_home_on_removal(step);
	if (clear(step, step->core->config.effort_per_run))
		step = set_aside(step);
	step->usage.hits = step->usage.misses = step->usage.evictions = 0;
	tfs_step_record_finish(&step->record);
	step->record.generation = generation;
	tfs_steps_note_generation(step->core, generation);
	save(step);
	return step;
}

static void merge(struct tfs_step *step, const struct tfs_step_record *record, uint64_t author)
{
	bool is_removal = record->generation > step->record.generation;
	uint64_t hidden_stamp = step->record.hidden_stamp;

	step = tfs_step_catch_up(step, record->generation);
	if (is_removal)
		step->changed_by = author;
	if (record->generation < step->record.generation ||
	    !tfs_step_record_merge(&step->record, record))
		return;
	step->changed_by = author;
	step->core->has_caches |= tfs_step_is_cache(&step->record);
	save(step);
	if (step->record.abort_reason)
		tfs_operations_on_abort(step);
	if (step->record.hidden_stamp != hidden_stamp)
		tfs_operations_on_hiding(step);
}

void tfs_step_change(struct tfs_step *step, const struct tfs_request *request)
{
	struct tfs_step_record change = { .generation = step->record.generation };
	char reason[TFS_REASON_MAX + 1];

	change.is_made = request->verb == TFS_MAKE_STEP || !tfs_step_is_numbered(step->name);
	if (request->verb == TFS_REMOVE_STEP) {
		/* Past INT64_MAX, peers would refuse every message about the step. */
		change = (struct tfs_step_record){ 0 };
		change.generation = tfs_min(step->core->last_generation + 1, INT64_MAX);
	} else if (request->verb == TFS_ABORT_STEP && !step->record.abort_reason) {
		tfs_copy_text(reason, sizeof(reason), request->reason);
		change.abort_reason = reason;
	} else if (request->verb == TFS_SET_STEP) {
		change.settings[request->setting].stamp =
			step->record.settings[request->setting].stamp + 1;
		change.settings[request->setting].value = request->value;
	} else if (request->verb == TFS_HIDE_FOLDER && request->value) {
		change.hidden_stamp = step->record.hidden_stamp + request->value;
		change.hidden_folder = (char *)request->key;
	}
	merge(step, &change, step->core->self);
}

void tfs_step_tell(struct tfs_step *step, uint64_t node, uint64_t request)
{
	struct tfs_message message = { .type = TFS_MSG_STEP,
				       .request = request,
				       .step = step->name };
	struct tfs_buf record = { 0 };

	tfs_step_record_encode(&step->record, &record);
	message.step_record = tfs_buf_bytes(&record);
	tfs_core_send(step->core, node, &message);
	tfs_buf_finish(&record);
}

void tfs_step_tell_all(struct tfs_step *step)
{
	tfs_table_for_each (peer, &step->core->peers, struct tfs_peer)
		if (!peer->member.is_away)
			tfs_step_tell(step, peer->member.incarnation, 0);
}

void tfs_step_note_key(struct tfs_step *step, const char *key)
{
	struct tfs_step_record change = { .generation = step->record.generation,
					  .has_folders = true };

	if (step->record.has_folders || !tfs_key_folder_length(key))
		return;
	merge(step, &change, step->core->self);
	tfs_step_tell_all(step);
}

void tfs_step_on_record(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_step_record record;

	tfs_step_record_decode(message->step_record, &record);
	record.generation = tfs_step_own_generation(core, message->step, record.generation);
	merge(tfs_step_get(core, message->step), &record, from);

	/* Whoever removes a step may count on its room. */
	if (message->request && !tfs_list_is_empty(&core->removed_steps)) {
		tfs_deferred_queue_add(&core->removals, from, message);
		return;
	}

	struct tfs_step *step = tfs_step_get(core, message->step);

	/* A node that died in a rename may have told only some of how far it had got. */
	if (message->request && record.hidden_stamp < step->record.hidden_stamp)
		tfs_step_tell(step, from, 0);
	tfs_core_reply(core, from, message->request, 0, NULL);
}

int tfs_core_restore_step(struct tfs_core *core, const char *name, struct tfs_bytes bytes)
{
	struct tfs_step_record record;

	if (tfs_step_name_check(name, NULL) || !tfs_step_record_decode(bytes, &record))
		return -EINVAL;
	merge(tfs_step_get(core, name), &record, 0);
	return 0;
}

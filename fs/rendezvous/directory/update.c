/*
 * Atomic operations. A key's home reads the value, applies all the updates that have queued up, and
 * installs the result as its own in one step, provided that it is still the home and the value is
 * still the one that it read. The askers are answered once the result has its copies.
 *
 * An update is never repeated: EAGAIN tells its asker that nothing was done, and to ask again.
 */
#include <errno.h>

#include "common/alloc.h"
#include "fs/rendezvous/directory/atomic.h"
#include "fs/rendezvous/directory/binding.h"
#include "tensor/desc.h"

/* Shorter than the askers' own timeout, so that they hear that copies were missing. */
#define REPLICAS_TIMEOUT_MS 20000

struct update {
	struct tfs_list link;
	struct tfs_ticket ticket;
	uint64_t generation;
	struct tfs_meta meta;
	struct tfs_atomic atomic;
	struct tfs_result result;
	uint8_t operands[];
};

/* Runs one key's updates, in rounds. It exists while any are under way. */
struct updater {
	struct tfs_slot slot;
	struct tfs_core *core;
	struct tfs_shard *shard;
	struct tfs_list queue, round;
	struct tfs_request request; /* the round's GET, and then its WAIT_REPLICAS */
	uint64_t base_id, generation, epoch, absences;
	struct tfs_meta meta; /* of the result */
	const char *key;
	char step[];
};

static void start_round(struct updater *updater);

static void answer(struct updater *updater, struct update *update, int err, const char *why)
{
	struct tfs_message reply = {
		.type = TFS_MSG_REPLY,
		.request = update->ticket.id,
		.error = (uint64_t) - (err ? err : update->result.err),
		.why = err ? why : update->result.why,
		.result = err ? (struct tfs_bytes){ 0 } : tfs_buf_bytes(&update->result.data),
	};

	tfs_core_send(updater->core, update->ticket.node, &reply);
	tfs_list_remove(&update->link);
	tfs_buf_finish(&update->result.data);
	free(update);
}

static void end_round(struct updater *updater, int err, const char *why)
{
	tfs_list_for_each (update, &updater->round, struct update, link)
		answer(updater, update, err, why);
	start_round(updater);
}

static void on_replicated(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct updater *updater = tfs_container_of(request, struct updater, request);
	struct tfs_why why;

	/*
	 * If this node was fenced or away since it installed the result, another home may have
	 * taken over and gone on from the old value.
	 */
	if (updater->absences != updater->core->absences || outcome->status == -ESHUTDOWN) {
		end_round(
			updater, -EHOSTDOWN,
			"its home was cut off or stopped, and may or may not have made this change");
		return;
	}
	tfs_why_set(&why, "the change is made, but could yet be lost (%s)", outcome->why);
	end_round(updater, outcome->status, why.text);
}

static void ask(struct updater *updater, struct tfs_request request)
{
	updater->request = request;
	updater->request.step = updater->step;
	updater->request.key = updater->key;
	tfs_core_submit(updater->core, &updater->request);
}

/* A node that is leaving has handed over what it had, and must not come to own more. */
static bool is_home(const struct updater *updater)
{
	const struct tfs_core *core = updater->core;

	return !core->is_stopped && !core->is_leaving && updater->shard->home == core->self;
}

static bool may_install(const struct updater *updater, const struct tfs_step *step)
{
	const struct tfs_binding *binding = tfs_binding_find(step, updater->key);
	const struct tfs_value *head = binding ? tfs_binding_head(binding) : NULL;

	return is_home(updater) && tfs_shard_is_open(updater->shard) &&
	       updater->shard->epoch == updater->epoch &&
	       step->record.generation == updater->generation && !step->record.abort_reason &&
	       (head && head->origin != TFS_BEING_PUT ? head->id : 0) == updater->base_id;
}

static uint64_t install(struct updater *updater, struct tfs_step *step, struct tfs_block *block)
{
	struct tfs_core *core = updater->core;
	struct tfs_binding *binding = tfs_binding_get(step, updater->key, false);
	struct tfs_message publish = tfs_message_about(TFS_MSG_PUBLISH, step, updater->key, false);
	struct tfs_buf meta = { 0 };

	tfs_meta_encode(&updater->meta, &meta);
	publish.id = tfs_core_new_id(core);
	publish.ttl_ms = updater->meta.ttl_ms;
	publish.meta = tfs_buf_bytes(&meta);
	tfs_copy_own(step, &publish, block);
	tfs_copy_confirm(core, publish.id,
			 tfs_home_install(binding, core->self, &publish)->version);
	tfs_binding_pending(binding)->is_updated = true;
	updater->absences = core->absences;
	tfs_buf_finish(&meta);
	tfs_home_review(binding, NULL);
	tfs_binding_settle(binding);
	return publish.id;
}

static void on_allocated(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
			 struct tfs_block *block, uint32_t transport)
{
	struct updater *updater = fetch->owner;
	struct tfs_step *step = tfs_step_get(core, updater->step);
	struct tfs_why no_room;

	if (err)
		end_round(updater, err, why);
	else if (!updater->base_id && tfs_room_check(core, &no_room))
		end_round(updater, -ENOSPC, no_room.text);
	else if (!may_install(updater, step))
		end_round(updater, -EAGAIN, NULL);
	else
		ask(updater, (struct tfs_request){ .verb = TFS_WAIT_REPLICAS,
						   .flags = TFS_CERTAIN,
						   .if_id = install(updater, step, block),
						   .timeout_ms = REPLICAS_TIMEOUT_MS,
						   .done = on_replicated });
	if (block)
		core->io->unref(block);
}

static int check_certain(const struct updater *updater, const struct update *update,
			 struct tfs_why *why)
{
	const struct tfs_binding *binding =
		tfs_binding_find(tfs_step_get(updater->core, updater->step), updater->key);

	return tfs_shard_check_certain(updater->shard, binding ? tfs_binding_head(binding) : NULL,
				       update->meta.copies, why);
}

/* Returns whether anything changed. */
static bool apply_round(struct updater *updater, struct tfs_operand *value)
{
	bool has_changed = false;
	struct tfs_why why;

	tfs_list_for_each (update, &updater->round, struct update, link) {
		if (update->generation != updater->generation) {
			bool is_late = update->generation < updater->generation;

			answer(updater, update, is_late ? -ECANCELED : -EAGAIN,
			       is_late ? "the step was removed" : NULL);
		} else if (check_certain(updater, update, &why)) {
			answer(updater, update, -EAGAIN, why.text);
		} else if (!tfs_atomic_apply(&update->atomic, value, &update->result)) {
			updater->meta = update->meta;
			has_changed = true;
		}
	}
	return has_changed;
}

static void on_read(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct updater *updater = tfs_container_of(request, struct updater, request);
	struct tfs_core *core = updater->core;
	struct tfs_operand value = { .exists = !outcome->status };

	/*
	 * If the shard has moved meanwhile, this node cannot tell whether the value is the latest.
	 */
	if (!is_home(updater) || !tfs_shard_is_open(updater->shard)) {
		end_round(updater, -EAGAIN, NULL);
		return;
	}
	if (outcome->status && outcome->status != -ENOENT) {
		end_round(updater, outcome->status, outcome->why);
		return;
	}
	updater->epoch = updater->shard->epoch;
	updater->base_id = value.exists ? outcome->id : 0;
	if (value.exists)
		tfs_buf_append(&value.bytes, core->io->host_bytes(outcome->block),
			       outcome->meta.desc.size);
	if (apply_round(updater, &value)) {
		updater->meta.desc = tfs_desc_of_bytes(value.bytes.size);
		updater->meta.owner = core->self;
		updater->meta.origin = TFS_IN_POOL;
		core->io->fetch(core->io, &(struct tfs_fetch){ .size = value.bytes.size,
							       .space = TENSORFS_HOST,
							       .bytes = tfs_buf_bytes(&value.bytes),
							       .done = on_allocated,
							       .owner = updater });
	} else {
		end_round(updater, 0, NULL);
	}
	tfs_buf_finish(&value.bytes);
}

static int check_found(struct tfs_request *request, const struct tfs_meta *meta,
		       struct tfs_why *why)
{
	if (meta->desc.size <= TENSORFS_UPDATE_MAX)
		return 0;
	return tfs_fail(why, -E2BIG, "an atomic operation takes a value of at most %d bytes",
			TENSORFS_UPDATE_MAX);
}

static void start_round(struct updater *updater)
{
	if (!is_home(updater))
		tfs_list_for_each (update, &updater->queue, struct update, link)
			answer(updater, update, -EAGAIN, NULL);
	if (tfs_list_is_empty(&updater->queue)) {
		tfs_table_remove(&updater->core->updaters, &updater->slot);
		free(updater);
		return;
	}
	tfs_list_splice(&updater->round, &updater->queue);
	updater->generation = tfs_core_step(updater->core, updater->step)->generation;
	ask(updater,
	    (struct tfs_request){ .verb = TFS_GET,
				  .flags = TENSORFS_NO_WAIT | TFS_NO_MAKE_STEP | TFS_EVEN_IF_HIDDEN,
				  .space = TENSORFS_HOST,
				  .check_found = check_found,
				  .done = on_read });
}

static struct updater *updater_get(struct tfs_core *core, const char *step, const char *key)
{
	size_t step_size = strlen(step) + 1, size = step_size + strlen(key) + 1;
	struct updater *updater = tfs_alloc(sizeof(*updater) + size);

	memcpy(updater->step, step, step_size);
	updater->key = memcpy(updater->step + step_size, key, size - step_size);

	struct updater *known = tfs_table_find(&core->updaters, updater->step, size);

	if (known) {
		free(updater);
		return known;
	}
	updater->core = core;
	updater->shard = tfs_shard_of(core, step, key);
	tfs_list_init(&updater->queue);
	tfs_list_init(&updater->round);
	tfs_table_add(&core->updaters, &updater->slot, updater->step, size);
	return updater;
}

static struct tfs_bytes copy_to(uint8_t *to, struct tfs_bytes bytes)
{
	return (struct tfs_bytes){ bytes.size ? memcpy(to, bytes.data, bytes.size) : to,
				   bytes.size };
}

void tfs_update_on_message(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct updater *updater = updater_get(core, message->step, message->key);
	struct update *update =
		tfs_alloc(sizeof(*update) + message->operand.size + message->expected.size);
	bool is_idle = tfs_list_is_empty(&updater->round);

	tfs_step_catch_up(tfs_step_get(core, message->step), message->generation);
	update->ticket = (struct tfs_ticket){ from, message->request };
	update->generation = message->generation;
	tfs_meta_decode(message->meta, &update->meta);
	update->meta.space = TENSORFS_HOST;
	update->meta.ttl_ms = message->ttl_ms;
	update->atomic = (struct tfs_atomic){
		.kind = (enum tfs_update_kind)message->update_kind,
		.operand = copy_to(update->operands, message->operand),
		.expected = copy_to(update->operands + message->operand.size, message->expected),
	};
	tfs_list_append(&updater->queue, &update->link);
	if (is_idle)
		start_round(updater);
}

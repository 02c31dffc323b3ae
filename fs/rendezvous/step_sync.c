/*
 * Work that visits every step, a few at a time: telling a member of them all, repeating what a node
 * that has gone may have told only some, and forgetting the steps that were removed long ago.
 */
#include "common/alloc.h"
#include "fs/rendezvous/core.h"

/* A removal is remembered for between one and two of these. */
#define REMOVAL_MEMORY_MS (5 * 60 * 1000)

struct pass {
	struct tfs_list link;
	struct tfs_step *next;
	uint64_t node; /* to tell, or 0 to tidy */
	bool is_answer;
};

static void start_pass(struct tfs_core *core, uint64_t node, bool is_answer)
{
	struct pass *pass = tfs_alloc(sizeof(*pass));

	*pass = (struct pass){ .next = tfs_table_first(&core->steps),
			       .node = node,
			       .is_answer = is_answer };
	tfs_list_append(&core->step_passes, &pass->link);
	core->io->wake(core->io);
}

static void pass_destroy(struct pass *pass)
{
	tfs_list_remove(&pass->link);
	free(pass);
}

void tfs_step_passes_skip(struct tfs_step *step)
{
	tfs_list_for_each (pass, &step->core->step_passes, struct pass, link)
		if (pass->next == step)
			pass->next = tfs_table_next(step);
}

void tfs_step_passes_finish(struct tfs_core *core)
{
	tfs_list_for_each (pass, &core->step_passes, struct pass, link)
		pass_destroy(pass);
}

void tfs_steps_tidy(struct tfs_core *core)
{
	tfs_list_for_each (pass, &core->step_passes, struct pass, link)
		if (!pass->node)
			pass_destroy(pass);
	start_pass(core, 0, false);
}

static void tidy(struct tfs_step *step)
{
	if (step->changed_by && !tfs_peer_is_live(step->core, step->changed_by)) {
		step->changed_by = 0;
		tfs_step_tell_all(step);
	}
	tfs_step_mark_collectable(step);
}

size_t tfs_step_passes_next(struct tfs_core *core)
{
	struct pass *pass = tfs_list_first(&core->step_passes, struct pass, link);
	struct tfs_step *step = pass ? pass->next : NULL;

	if (!step) {
		if (pass && pass->is_answer)
			tfs_core_send(core, pass->node,
				      &(struct tfs_message){ .type = TFS_MSG_STEPS_TOLD });
		if (pass)
			pass_destroy(pass);
		return pass != NULL;
	}
	pass->next = tfs_table_next(step);
	if (!pass->node)
		tidy(step);
	else if (!tfs_step_record_is_empty(&step->record))
		tfs_step_tell(step, pass->node, 0);
	return 1;
}

void tfs_steps_exchange(struct tfs_core *core)
{
	core->untold = 0;
	tfs_table_for_each (peer, &core->peers, struct tfs_peer) {
		uint64_t node = peer->member.incarnation;

		peer->owes_steps = node != core->self && tfs_peer_is_reachable(core, node);
		core->untold += peer->owes_steps;
		if (node == core->self || peer->member.is_away)
			continue;
		tfs_core_send(core, node, &(struct tfs_message){ .type = TFS_MSG_TELL_STEPS });
		if (tfs_table_count(&core->steps))
			start_pass(core, node, false);
	}
}

void tfs_steps_stop_awaiting(struct tfs_peer *peer)
{
	if (!peer->owes_steps)
		return;
	peer->owes_steps = false;
	peer->core->untold--;
}

void tfs_steps_on_tell(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	start_pass(core, from, true);
}

void tfs_steps_on_told(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	tfs_steps_stop_awaiting(tfs_peer_find(core, from));
	if (!core->untold)
		tfs_shards_open(core);
}

void tfs_steps_forget_up_to(struct tfs_core *core, uint64_t generation)
{
	if (generation <= core->forgotten)
		return;
	core->forgotten = generation;
	core->last_generation = tfs_max(core->last_generation, generation);
	tfs_steps_tidy(core);
}

/* A silent member would bring back the keys of a step whose removal the others had forgotten. */
static void age_removals(struct tfs_timer *timer)
{
	struct tfs_core *core = tfs_container_of(timer, struct tfs_core, aging);
	bool must_remember = tfs_peers_include_silent(core);

	if (!must_remember)
		tfs_steps_forget_up_to(core, core->next_to_forget);
	core->next_to_forget = must_remember ? 0 : core->last_generation;
	tfs_steps_note_generation(core, 0);
}

void tfs_steps_note_generation(struct tfs_core *core, uint64_t generation)
{
	core->last_generation = tfs_max(core->last_generation, generation);
	if (core->last_generation > core->forgotten && !tfs_timer_is_running(&core->aging))
		tfs_core_after(core, &core->aging, REMOVAL_MEMORY_MS, age_removals);
}

uint64_t tfs_step_own_generation(struct tfs_core *core, const char *name, uint64_t generation)
{
	if (!core->forgotten || generation > core->forgotten)
		return generation;

	uint64_t own = tfs_core_step(core, name)->generation;

	return own <= core->forgotten ? own : generation;
}

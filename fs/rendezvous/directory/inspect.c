/* Measures operations, and reports the keys and steps that this node knows as a home. */
#include "fs/rendezvous/inspect.h"

#include "fs/rendezvous/directory/binding.h"

static bool is_measured(const struct tfs_operation *op)
{
	return op->core->io->ended &&
	       (tfs_request_is_get(op->request) || op->request->verb == TFS_PUBLISH);
}

void tfs_operation_measure_start(struct tfs_operation *op)
{
	if (is_measured(op))
		op->started_ns = op->core->io->now_ns(op->core->io);
}

void tfs_operation_measure_end(const struct tfs_operation *op)
{
	if (!is_measured(op))
		return;

	struct tfs_ending ending = {
		.is_wait = tfs_request_is_get(op->request),
		.step = op->step->name,
		.key = op->key,
		.pid = op->request->pid,
		.status = op->status,
		.started_ns = op->started_ns,
		.block = op->block,
		.transport = op->transport,
	};

	op->core->io->ended(op->core->io, &ending);
}

enum tfs_presence tfs_core_presence(const struct tfs_core *core, const char *step, const char *key,
				    uint64_t *owner)
{
	const struct tfs_step *known = tfs_table_find_name(&core->steps, step);
	const struct tfs_binding *binding = known ? tfs_binding_find(known, key) : NULL;
	const struct tfs_value *head =
		binding && !tfs_binding_is_stale(binding) ? tfs_binding_head(binding) : NULL;
	struct tfs_meta meta;

	if (!head)
		return TFS_UNHEARD_OF;
	tfs_meta_decode((struct tfs_bytes){ head->meta, head->meta_size }, &meta);
	*owner = meta.owner;
	if (!tfs_value_is_lost(head))
		return TFS_PRESENT;
	return head->origin == TFS_CACHED ? TFS_UNHEARD_OF : TFS_LOST;
}

void tfs_core_each_homed(const struct tfs_core *core, const char *step,
			 bool (*visit)(void *, const char *key), void *context)
{
	const struct tfs_step *known = tfs_table_find_name(&core->steps, step);

	if (!known)
		return;
	tfs_list_for_each (binding, &known->bindings, struct tfs_binding, link) {
		const struct tfs_value *head = tfs_binding_head(binding);

		if (head && !tfs_value_is_lost(head) && !visit(context, binding->key))
			return;
	}
}

void tfs_core_each_step(const struct tfs_core *core,
			void (*visit)(void *, const struct tfs_step_report *), void *context)
{
	tfs_table_for_each (step, &core->steps, struct tfs_step)
		if (*step->name)
			visit(context,
			      &(struct tfs_step_report){ step->name, &step->record,
							 step->binding_index.count, &step->usage });
}

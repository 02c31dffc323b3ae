#include "fs/rendezvous/inspect.h"

#include "fs/rendezvous/directory/binding.h"

static bool is_measured(const struct tfs_errand *errand)
{
	return errand->core->io->ended &&
	       (tfs_request_is_get(errand->request) || errand->request->verb == TFS_PUBLISH);
}

void tfs_errand_note_start(struct tfs_errand *errand)
{
	if (is_measured(errand))
		errand->started_ns = errand->core->io->now_ns(errand->core->io);
}

void tfs_errand_note_end(const struct tfs_errand *errand)
{
	if (!is_measured(errand))
		return;

	struct tfs_ending ending = {
		.is_wait = tfs_request_is_get(errand->request),
		.step = errand->step->name,
		.key = errand->key,
		.pid = errand->request->pid,
		.status = errand->status,
		.started_ns = errand->started_ns,
		.block = errand->block,
		.transport = errand->transport,
	};

	errand->core->io->ended(errand->core->io, &ending);
}

enum tfs_presence tfs_core_presence(const struct tfs_core *core, const char *step, const char *key,
				    uint64_t *owner)
{
	const struct tfs_step *known = tfs_table_find_name(&core->steps, step);
	const struct tfs_entry *entry = known ? tfs_entry_find(known, key) : NULL;
	const struct tfs_value *head = entry ? tfs_entry_head(entry) : NULL;
	struct tfs_meta meta;

	if (!head)
		return TFS_UNHEARD_OF;
	tfs_meta_decode((struct tfs_bytes){ head->meta, head->meta_size }, &meta);
	*owner = meta.owner;
	return tfs_value_is_lost(head) ? TFS_LOST : TFS_PRESENT;
}

void tfs_core_each_homed(const struct tfs_core *core, const char *step,
			 bool (*visit)(void *, const char *key), void *context)
{
	const struct tfs_step *known = tfs_table_find_name(&core->steps, step);

	if (!known)
		return;
	tfs_list_for_each (entry, &known->entries, struct tfs_entry, link) {
		const struct tfs_value *head = tfs_entry_head(entry);

		if (head && !tfs_value_is_lost(head) && !visit(context, entry->key))
			return;
	}
}

void tfs_core_each_step(const struct tfs_core *core,
			void (*visit)(void *, const struct tfs_step_report *), void *context)
{
	tfs_table_for_each (step, &core->steps, struct tfs_step)
		if (*step->name)
			visit(context, &(struct tfs_step_report){ step->name, &step->record,
								  step->entry_index.count });
}

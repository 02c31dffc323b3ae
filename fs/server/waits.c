/* What the entries under way wait for, when that is not the core. */
#include "fs/server/entry.h"

/* NULL for an entry that the core or the hand-over shows, or that is `status` itself. */
static const char *state_of(const struct tfs_entry *entry)
{
	uint32_t op = entry->call->op;

	if (entry->request.operation || op == TENSORFS_OP_STOP || op == TENSORFS_OP_SYS)
		return NULL;
	if (entry->allocation.block)
		return "allocating";
	if (entry->clone)
		return "copying";
	if (tfs_list_is_linked(&entry->mapping.link))
		return "mapping";
	if (entry->room_deadline_ms)
		return "waiting-for-room";
	if (op == TENSORFS_OP_WITHDRAW || op == TENSORFS_OP_KEEP)
		return "waiting-for-readers";
	return op == TENSORFS_OP_TRIM ? "trimming" : "allocating";
}

static struct tfs_waiter waiter_of(const struct tfs_entry *entry, uint64_t age_ms)
{
	const struct tfs_block *block = entry->block ? entry->block : entry->lent;

	return (struct tfs_waiter){
		.step = entry->call->terms.step,
		.key = entry->key,
		.state = state_of(entry),
		.pid = entry->call->pid,
		.age_ms = age_ms,
		.space = block ? block->pool->space : entry->space,
		.size = block ? block->size : entry->size,
	};
}

static void each_of_calls(struct tfs_list *calls, tfs_waiter_fn *visit, void *context)
{
	uint64_t now_ms = tfs_now_ms();

	tfs_list_for_each (call, calls, struct tfs_call, link) {
		tfs_list_for_each (entry, &call->running, struct tfs_entry, link) {
			struct tfs_waiter waiter = waiter_of(entry, now_ms - call->started_ms);

			if (waiter.state)
				visit(context, &waiter);
		}
	}
}

void tfs_server_each_waiter(struct tfs_front_end *front_end, tfs_waiter_fn *visit, void *context)
{
	struct tfs_server *server = tfs_container_of(front_end, struct tfs_server, front_end);

	each_of_calls(&server->clientless_calls, visit, context);
	tfs_table_for_each (client, &server->clients, struct tfs_client)
		each_of_calls(&client->calls, visit, context);
}

/* What a client holds by handle, and what follows when it lets go or dies. */
#include "common/slab.h"
#include "fs/rendezvous/eviction.h"
#include "fs/server/loan.h"

/* The UNLINK of a key that was published as tied, ready to be submitted. */
struct tfs_tie {
	struct tfs_request request;
	char names[];
};

static struct tfs_hold *hold_create(struct tfs_client *client)
{
	struct tfs_hold *hold = tfs_slab_alloc(sizeof(*hold));

	hold->handle = ++client->last_handle;
	tfs_table_add_id(&client->holds, &hold->slot, &hold->handle);
	return hold;
}

uint64_t tfs_client_hold(struct tfs_client *client, struct tfs_block *block, bool is_writable,
			 uint64_t unspared_id)
{
	struct tfs_hold *hold = hold_create(client);

	hold->block = tfs_block_ref(block);
	hold->is_writable = is_writable;
	hold->unspared_id = unspared_id;
	return hold->handle;
}

uint64_t tfs_client_tie_claim(struct tfs_client *client, uint64_t claim)
{
	struct tfs_hold *hold = hold_create(client);

	hold->claim = claim;
	return hold->handle;
}

static void on_untied(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	free(tfs_container_of(request, struct tfs_tie, request));
}

uint64_t tfs_client_tie_key(struct tfs_client *client, const char *step, const char *key,
			    uint64_t id)
{
	size_t step_size = strlen(step) + 1, key_size = strlen(key) + 1;
	struct tfs_hold *hold = hold_create(client);

	hold->tie = tfs_alloc(sizeof(*hold->tie) + step_size + key_size);
	hold->tie->request = (struct tfs_request){
		.verb = TFS_UNLINK,
		.step = memcpy(hold->tie->names, step, step_size),
		.key = memcpy(hold->tie->names + step_size, key, key_size),
		.if_id = id,
		.done = on_untied,
	};
	return hold->handle;
}

void tfs_client_drop(struct tfs_client *client, struct tfs_hold *hold)
{
	struct tfs_core *core = client->server->store->core;
	uint32_t space = hold->block ? hold->block->pool->space : TENSORFS_AUTO;

	tfs_table_remove(&client->holds, &hold->slot);
	if (hold->block && hold->block->is_external)
		tfs_lent_revoke(tfs_lent_of(hold->block));
	tfs_block_unref(hold->block);
	if (hold->unspared_id)
		tfs_core_drop_spare(core, hold->unspared_id, space);
	if (hold->claim)
		tfs_core_unclaim(core, hold->claim);
	if (hold->tie)
		tfs_core_submit(core, &hold->tie->request);
	tfs_slab_free(hold);
}

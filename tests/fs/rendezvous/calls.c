/* The requests of a simulated cluster, and the blocks that they carry. */
#include <inttypes.h>

#include "common/text.h"
#include "fs/rendezvous/core.h"
#include "tensor/desc.h"
#include "tests/fs/rendezvous/sim.h"

struct tfs_block *sim_block_create(struct sim *sim, uint32_t space, size_t size)
{
	struct tfs_block *block = tfs_alloc(sizeof(*block) + size + 1);

	*block = (struct tfs_block){ .sim = sim, .refs = 1, .size = size, .space = space };
	sim->blocks++;
	return block;
}

struct tfs_block *sim_block_ref(struct tfs_block *block)
{
	block->refs++;
	return block;
}

void sim_block_unref(struct tfs_block *block)
{
	if (!block || --block->refs)
		return;
	block->sim->blocks--;
	free(block);
}

static void note_names(struct sim_call *call, struct tfs_bytes names)
{
	const char *text = names.data;

	for (size_t i = 0; i < tfs_min(names.size, sizeof(call->value) - 1); i++)
		call->value[i] = text[i] ? text[i] : ' ';
}

static void on_done(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct sim_call *call = tfs_container_of(request, struct sim_call, request);

	if (call->status != SIM_WAITING)
		sim_breach(call->sim, SIM_COMPLETES_ONCE, "call %" PRIu64 " ended twice",
			   call->started);
	call->finished = ++call->sim->ticks;
	call->status = outcome->status;
	call->last_era = call->sim->era;
	call->id = outcome->id;
	call->meta = outcome->meta;
	call->transport = outcome->transport;
	call->holder_count = outcome->holder_count;
	call->first_holder = outcome->holder_count ? outcome->holders[0] : 0;
	tfs_copy_text(call->why, sizeof(call->why), outcome->why);
	note_names(call, request->verb == TFS_UPDATE ? outcome->data : outcome->names);
	if (outcome->block) {
		assert_int_equal(outcome->block->size, outcome->meta.desc.size);
		call->space = outcome->block->space;
		tfs_copy_text(call->value, sizeof(call->value), outcome->block->bytes);
	}
	sim_trace("call %" PRIu64 " on %s/%s ended: %d %s", call->started, call->step, call->key,
		  call->status, call->value);
}

static void give_value(struct sim_call *call, const char *value)
{
	size_t size = call->sim->is_bulky ? TFS_INLINE_MAX + 1
					  : tfs_max(strlen(value), call->sim->least_size);
	uint16_t flags = call->meta.desc.flags;
	uint32_t space = call->request.space ? call->request.space : TENSORFS_HOST;

	call->request.block = sim_block_create(call->sim, space, size);
	tfs_copy_text(call->request.block->bytes, size + 1, value);
	tfs_copy_text(call->value, sizeof(call->value), value);
	call->meta.desc = tfs_desc_of_bytes(size);
	call->meta.desc.flags = flags;
}

struct sim_call *sim_submit(struct sim *sim, size_t node, struct tfs_request request,
			    const char *value)
{
	struct sim_call *call = tfs_alloc(sizeof(*call));

	if (!request.step && request.verb != TFS_LIST)
		request.step = SIM_STEP;
	*call = (struct sim_call){
		.request = request, .sim = sim, .status = SIM_WAITING, .started = ++sim->ticks
	};
	call->node = node;
	call->first_era = sim->era;
	tfs_copy_text(call->step, sizeof(call->step), request.step ? request.step : "");
	tfs_copy_text(call->key, sizeof(call->key), request.key ? request.key : "");
	if (request.meta)
		call->meta = *request.meta;
	if (value)
		give_value(call, value);
	call->request.meta = &call->meta;
	call->request.done = on_done;
	tfs_list_append(&sim->calls, &call->link);
	sim_trace("call %" PRIu64 " on %s/%s: n%zu, verb %d %s", call->started, call->step,
		  call->key, node, request.verb, call->value);
	tfs_core_submit(sim->nodes[node].core, &call->request);
	assert_status(call, SIM_WAITING);
	sim_block_unref(call->request.block);
	return call;
}

struct sim_call *sim_do(struct sim *sim, size_t node, struct tfs_request request, const char *value)
{
	struct sim_call *call = sim_submit(sim, node, request, value);

	sim_settle(sim);
	return call;
}

struct sim_call *sim_ask(struct sim *sim, size_t node, enum tfs_verb verb, const char *key)
{
	return sim_do(sim, node, (struct tfs_request){ verb, .step = SIM_STEP, .key = key }, NULL);
}

struct sim_call *sim_peek(struct sim *sim, size_t node, const char *key)
{
	return sim_do(sim, node, (struct tfs_request){ TFS_GET, TENSORFS_NO_WAIT, .key = key },
		      NULL);
}

struct sim_call *sim_put(struct sim *sim, size_t node, const char *key, const char *value)
{
	return sim_do(sim, node, (struct tfs_request){ TFS_PUBLISH, .key = key }, value);
}

/* It does not settle. */
struct sim_call *sim_add_one(struct sim *sim, size_t node, const char *key, uint32_t copies)
{
	return sim_submit(sim, node,
			  (struct tfs_request){ TFS_UPDATE, .step = SIM_COUNTERS, .key = key,
						.meta = &(struct tfs_meta){ .copies = copies },
						.update = TFS_UPDATE_ADD, .operand = { "1", 1 } },
			  NULL);
}

void sim_cancel(struct sim_call *call)
{
	tfs_core_cancel(&call->request, -EINTR);
}

const char *sim_read(const struct sim_call *call)
{
	if (call->status == SIM_WAITING)
		return "(still waiting)";
	return call->status ? call->why : call->value;
}

const char *sim_key_at(struct sim *sim, size_t node)
{
	static char key[16];

	for (unsigned i = 0; i < 100000; i++) {
		snprintf(key, sizeof(key), "key%u", i);
		if (tfs_home_of(sim->nodes[node].core, SIM_STEP, key) ==
		    sim->nodes[node].incarnation)
			return key;
	}
	fail_msg("node %zu is the home of no key", node);
	return key;
}

bool sim_is_a_home(const struct sim *sim, size_t node)
{
	for (size_t i = 0; i < sim->shard_count; i++)
		if (sim->nodes[node].core->shards[i].home == sim->nodes[node].incarnation)
			return true;
	return false;
}

struct tfs_core_counts sim_counts(const struct sim *sim, size_t node)
{
	return tfs_core_counts(sim->nodes[node].core);
}

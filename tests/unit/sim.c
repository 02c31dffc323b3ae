#include "tests/unit/sim.h"

#include <inttypes.h>

#include "common/text.h"

struct letter {
	struct tfs_list link;
	size_t size;
	uint8_t bytes[];
};

struct landing {
	struct tfs_list link;
	struct tfs_fetch *fetch;
	struct tfs_block *block; /* NULL if it has to come from another node */
	uint32_t transport;
	bool is_cancelled;
};

/* What a node has put in its store. */
struct record {
	struct tfs_slot slot;
	uint64_t id;
	char name[SIM_TEXT_SIZE];
	struct tfs_buf bytes;
};

static struct sim_node *node_of(struct tfs_core_io *io)
{
	return tfs_container_of(io, struct sim_node, io);
}

static bool is_running(const struct sim_node *node)
{
	return node->is_up && !node->is_frozen;
}

static struct sim_node *find_node(struct sim *sim, uint64_t incarnation)
{
	for (size_t i = 0; i < SIM_NODES; i++)
		if (sim->nodes[i].is_up && sim->nodes[i].incarnation == incarnation)
			return &sim->nodes[i];
	return NULL;
}

static uint64_t now_ms(struct tfs_core_io *io)
{
	return node_of(io)->sim->now_ms;
}

/* The test decides when cores run, and when they see views. */
static void wake(struct tfs_core_io *io)
{
}

static void ask_for_view(struct tfs_core_io *io, uint64_t node)
{
}

static void send_message(struct tfs_core_io *io, uint64_t node, struct tfs_bytes message)
{
	struct sim_node *from = node_of(io), *to = find_node(from->sim, node);

	if (!to || !from->is_up)
		return;

	struct letter *letter = tfs_alloc(sizeof(*letter) + message.size);

	sim_trace_message(from - from->sim->nodes, to - from->sim->nodes, "sent", message);
	letter->size = message.size;
	memcpy(letter->bytes, message.data, message.size);
	tfs_list_append(&to->inbox[from - from->sim->nodes], &letter->link);
}

static struct tfs_block *fill(struct sim *sim, const struct tfs_fetch *fetch, const void *bytes)
{
	struct tfs_block *block = sim_block_create(sim, fetch->space, fetch->size);

	if (fetch->size)
		memcpy(block->bytes, bytes, fetch->size);
	return block;
}

static void start_fetch(struct tfs_core_io *io, struct tfs_fetch *fetch)
{
	struct sim_node *node = node_of(io);
	struct landing *landing = tfs_alloc(sizeof(*landing));

	landing->fetch = fetch;
	landing->transport = TENSORFS_VIA_TCP;
	if (!fetch->node) {
		landing->block = fill(node->sim, fetch,
				      fetch->local ? fetch->local->bytes : fetch->bytes.data);
		landing->transport = fetch->local ? TENSORFS_VIA_COPY : TENSORFS_VIA_INLINE;
	}
	fetch->context = landing;
	node->fetches_started++;
	tfs_list_append(&node->fetches, &landing->link);
}

static void cancel_fetch(struct tfs_core_io *io, struct tfs_fetch *fetch)
{
	((struct landing *)fetch->context)->is_cancelled = true;
}

static bool is_shared(const struct tfs_block *block)
{
	return block->refs > 1;
}

static uint32_t space_of(const struct tfs_block *block)
{
	return block->space;
}

static const void *host_bytes(const struct tfs_block *block)
{
	assert_int_equal(block->space, TENSORFS_HOST);
	return block->bytes;
}

static void record_destroy(struct tfs_table *table, struct record *record)
{
	tfs_table_remove(table, &record->slot);
	tfs_buf_finish(&record->bytes);
	free(record);
}

static void report(struct tfs_core_io *io, const char *kind, const char *sentence)
{
	sim_trace("%s: %s", kind, sentence);
}

static void own_key(struct tfs_core_io *io, uint64_t id, struct tfs_bytes bytes)
{
	struct record *record = tfs_alloc(sizeof(*record));

	assert_null(tfs_table_find_id(&node_of(io)->owned_keys, id));
	record->id = id;
	tfs_buf_append(&record->bytes, bytes.data, bytes.size);
	tfs_table_add_id(&node_of(io)->owned_keys, &record->slot, &record->id);
}

static void disown_key(struct tfs_core_io *io, uint64_t id)
{
	struct sim_node *node = node_of(io);
	struct record *record = tfs_table_find_id(&node->owned_keys, id);

	if (record && node->is_up)
		record_destroy(&node->owned_keys, record);
}

static void save_step(struct tfs_core_io *io, const char *name, struct tfs_bytes bytes)
{
	struct record *record = tfs_table_find_name(&node_of(io)->saved_steps, name);

	if (!node_of(io)->is_up)
		return;
	if (!record) {
		record = tfs_alloc(sizeof(*record));
		tfs_copy_text(record->name, sizeof(record->name), name);
		tfs_table_add_name(&node_of(io)->saved_steps, &record->slot, record->name);
	}
	record->bytes.size = 0;
	tfs_buf_append(&record->bytes, bytes.data, bytes.size);
}

static const struct tfs_core_io sim_io = {
	.now_ms = now_ms,
	.wake = wake,
	.send = send_message,
	.ask_for_view = ask_for_view,
	.fetch = start_fetch,
	.cancel_fetch = cancel_fetch,
	.ref = sim_block_ref,
	.unref = sim_block_unref,
	.is_shared = is_shared,
	.space_of = space_of,
	.host_bytes = host_bytes,
	.report = report,
	.own_key = own_key,
	.disown_key = disown_key,
	.save_step = save_step,
};

void sim_run(struct sim *sim, size_t node)
{
	if (is_running(&sim->nodes[node]))
		tfs_core_run(sim->nodes[node].core);
}

bool sim_deliver(struct sim *sim, size_t from, size_t to)
{
	struct sim_node *sender = &sim->nodes[from], *receiver = &sim->nodes[to];

	if (!is_running(sender) || !is_running(receiver))
		return false;

	struct letter *letter = tfs_list_pop(&receiver->inbox[from], struct letter, link);

	if (!letter)
		return false;

	struct tfs_bytes message = { letter->bytes, letter->size };

	sim_trace_message(from, to, "delivered", message);
	assert_int_equal(tfs_core_receive(receiver->core, sender->incarnation, message), 0);
	free(letter);
	return true;
}

static int pull(struct sim *sim, struct landing *landing)
{
	const struct tfs_fetch *fetch = landing->fetch;
	struct sim_node *holder = find_node(sim, fetch->node);
	uint32_t transport;

	if (!holder || !is_running(holder))
		return -EHOSTDOWN;

	struct tfs_block *source =
		tfs_core_find_copy(holder->core, fetch->id, fetch->space, &transport);

	if (!source || source->size != fetch->size)
		return -ENOENT;
	landing->block = fill(sim, fetch, source->bytes);
	return 0;
}

bool sim_land(struct sim *sim, size_t node)
{
	struct sim_node *self = &sim->nodes[node];
	struct landing *landing =
		self->is_frozen ? NULL : tfs_list_pop(&self->fetches, struct landing, link);
	int err = 0;

	if (!landing)
		return false;
	if (!landing->block)
		err = landing->is_cancelled ? -ECANCELED : pull(sim, landing);
	tfs_core_fetched(self->core, landing->fetch, err, "the pull failed", landing->block,
			 landing->transport);
	free(landing);
	return true;
}

bool sim_show_view(struct sim *sim, size_t node)
{
	struct sim_node *self = &sim->nodes[node];

	if (!is_running(self) || self->view == sim->view.number)
		return false;
	self->view = sim->view.number;
	sim_trace("n%zu has view %" PRIu64, node, self->view);
	tfs_core_set_view(self->core, &sim->view);
	return true;
}

void sim_talk(struct sim *sim)
{
	for (bool is_busy = true; is_busy;) {
		is_busy = false;
		for (size_t node = 0; node < SIM_NODES; node++) {
			sim_show_view(sim, node);
			sim_run(sim, node);
		}
		for (size_t pair = 0; pair < (size_t)SIM_NODES * SIM_NODES; pair++)
			is_busy |= sim_deliver(sim, pair / SIM_NODES, pair % SIM_NODES);
	}
}

void sim_settle(struct sim *sim)
{
	for (bool is_busy = true; is_busy;) {
		is_busy = false;
		sim_talk(sim);
		for (size_t node = 0; node < SIM_NODES; node++)
			is_busy |= sim_land(sim, node);
	}
}

void sim_advance(struct sim *sim, uint64_t ms)
{
	sim->now_ms += ms;
	sim_settle(sim);
}

void sim_remove(struct sim *sim, size_t node)
{
	struct tfs_member *member = tfs_view_find(&sim->view, sim->nodes[node].incarnation);

	if (member)
		tfs_view_remove(&sim->view, member);
	sim->view.number++;
}

void sim_set_away(struct sim *sim, size_t node, bool is_away)
{
	struct tfs_member *member = tfs_view_find(&sim->view, sim->nodes[node].incarnation);

	if (member)
		member->is_away = is_away;
	sim->view.number++;
}

void sim_start(struct sim *sim, size_t node)
{
	struct sim_node *self = &sim->nodes[node];
	struct tfs_member member = { .incarnation = ++sim->starts * UINT64_C(0x100000001),
				     .is_lead = !node };
	struct tfs_core_config config = { member.incarnation, SIM_TIMEOUT_MS, SIM_GRACE_MS, 1 };

	sim_crash(sim, node);
	sim_remove(sim, node);
	snprintf(member.name, sizeof(member.name), "n%zu", node);
	snprintf(member.task, sizeof(member.task), "worker:%zu", node);
	tfs_view_add(&sim->view, &member);
	self->incarnation = member.incarnation;
	self->core = tfs_core_create(&self->io, &config);
	tfs_table_for_each (step, &self->saved_steps, struct record)
		assert_int_equal(
			tfs_core_restore_step(self->core, step->name, tfs_buf_bytes(&step->bytes)),
			0);
	self->is_up = true;
	sim_show_view(sim, node);
}

void sim_report_lost_keys(struct sim *sim, size_t node)
{
	struct sim_node *self = &sim->nodes[node];
	struct tfs_key_record key;

	tfs_table_for_each (record, &self->owned_keys, struct record) {
		assert_true(tfs_key_record_decode(tfs_buf_bytes(&record->bytes), &key));
		tfs_core_report_lost(self->core, record->id, &key);
		record_destroy(&self->owned_keys, record);
	}
}

static void drop_letters(struct tfs_list *inbox)
{
	struct letter *letter;

	while ((letter = tfs_list_pop(inbox, struct letter, link)))
		free(letter);
}

void sim_crash(struct sim *sim, size_t node)
{
	struct sim_node *self = &sim->nodes[node];

	if (!self->is_up)
		return;
	sim_trace("n%zu has crashed", node);
	self->is_up = self->is_frozen = false;
	tfs_core_stop(self->core);
	while (sim_land(sim, node))
		continue;
	tfs_core_run(self->core);
	tfs_core_destroy(self->core);
	self->core = NULL;
	for (size_t other = 0; other < SIM_NODES; other++) {
		drop_letters(&self->inbox[other]);
		drop_letters(&sim->nodes[other].inbox[node]);
	}
}

void sim_set_reachable(struct sim *sim, size_t node, bool is_reachable)
{
	for (size_t other = 0; other < SIM_NODES; other++)
		if (other != node && is_running(&sim->nodes[other]))
			tfs_core_set_reachable(sim->nodes[other].core, sim->nodes[node].incarnation,
					       is_reachable);
}

struct sim *sim_create(size_t count)
{
	struct sim *sim = tfs_alloc(sizeof(*sim));

	sim->now_ms = 1000;
	tfs_list_init(&sim->calls);
	for (size_t i = 0; i < SIM_NODES; i++) {
		sim->nodes[i].io = sim_io;
		sim->nodes[i].sim = sim;
		tfs_list_init(&sim->nodes[i].fetches);
		for (size_t from = 0; from < SIM_NODES; from++)
			tfs_list_init(&sim->nodes[i].inbox[from]);
	}
	for (size_t i = 0; i < count; i++)
		sim_start(sim, i);
	sim_settle(sim);
	return sim;
}

void sim_destroy(struct sim *sim)
{
	struct sim_call *call;

	for (size_t i = 0; i < SIM_NODES; i++) {
		struct sim_node *node = &sim->nodes[i];

		sim_crash(sim, i);
		tfs_table_for_each (record, &node->owned_keys, struct record)
			record_destroy(&node->owned_keys, record);
		tfs_table_for_each (record, &node->saved_steps, struct record)
			record_destroy(&node->saved_steps, record);
	}
	while ((call = tfs_list_pop(&sim->calls, struct sim_call, link))) {
		assert_int_not_equal(call->status, SIM_WAITING);
		free(call);
	}
	assert_int_equal(sim->blocks, 0);
	tfs_view_finish(&sim->view);
	free(sim);
}

int sim_setup(void **state)
{
	*state = sim_create(4);
	return 0;
}

int sim_teardown(void **state)
{
	sim_destroy(*state);
	return 0;
}

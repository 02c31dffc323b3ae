/* The simulated cluster: each core's io, and the delivery of messages, fetches and views. */
#include "tests/fs/rendezvous/sim.h"

#include <inttypes.h>

#include "common/text.h"

struct packet {
	struct tfs_list link;
	size_t from, size;
	uint8_t bytes[];
};

struct pending_fetch {
	struct tfs_list link;
	struct tfs_fetch fetch;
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
	return tfs_table_find_id(&sim->nodes_up, incarnation);
}

static bool can_talk(const struct sim *sim, size_t a, size_t b)
{
	return is_running(&sim->nodes[a]) && is_running(&sim->nodes[b]) &&
	       !sim->is_cut[a * sim->size + b];
}

static uint64_t now_ms(struct tfs_core_io *io)
{
	return node_of(io)->sim->now_ms;
}

/* The test decides when cores run, and when they see views. */
static void wake(struct tfs_core_io *io)
{
}

static bool has_ended(struct tfs_core_io *io, uint64_t node)
{
	return !find_node(node_of(io)->sim, node);
}

static void ask_for_view(struct tfs_core_io *io, uint64_t node)
{
}

static uint64_t inline_room(struct tfs_core_io *io, uint64_t node)
{
	return node_of(io)->sim->is_congested ? 0 : TFS_INLINE_MAX;
}

static void post(struct sim *sim, size_t from, size_t to, struct tfs_bytes message)
{
	struct packet *packet = tfs_alloc(sizeof(*packet) + message.size);

	sim_trace_message(from, to, "sent", message);
	sim->messages++;
	packet->from = from;
	packet->size = message.size;
	memcpy(packet->bytes, message.data, message.size);
	tfs_list_append(&sim->nodes[to].inbox, &packet->link);
}

static void post_tampered(struct sim *sim, size_t from, size_t to, struct tfs_bytes bytes)
{
	struct tfs_reader reader = tfs_reader_of(bytes);
	struct tfs_message message;
	struct tfs_buf forged = { 0 };

	assert_true(tfs_message_decode(&reader, &message));
	if (!sim->tamper(&message))
		return;
	tfs_message_encode(&message, &forged);
	post(sim, from, to, tfs_buf_bytes(&forged));
	tfs_buf_finish(&forged);
}

static void send_message(struct tfs_core_io *io, uint64_t node, struct tfs_bytes message,
			 bool can_wait)
{
	struct sim *sim = node_of(io)->sim;
	struct sim_node *from = node_of(io), *to = find_node(sim, node);

	if (to && from->is_up)
		(sim->tamper ? post_tampered : post)(sim, from - sim->nodes, to - sim->nodes,
						     message);
}

static struct tfs_block *fill(struct sim *sim, const struct tfs_fetch *fetch, const void *bytes)
{
	struct tfs_block *block = sim_block_create(sim, fetch->space, fetch->size);

	if (fetch->size)
		memcpy(block->bytes, bytes, fetch->size);
	return block;
}

static struct tfs_fetch *start_fetch(struct tfs_core_io *io, const struct tfs_fetch *fetch)
{
	struct sim_node *node = node_of(io);
	struct pending_fetch *pending = tfs_alloc(sizeof(*pending));

	pending->fetch = *fetch;
	pending->transport = TENSORFS_VIA_TCP;
	if (!fetch->node) {
		pending->block = fill(node->sim, fetch,
				      fetch->local ? fetch->local->bytes : fetch->bytes.data);
		pending->transport = fetch->local ? TENSORFS_VIA_COPY : TENSORFS_VIA_INLINE;
	}
	node->fetches_started++;
	tfs_list_append(&node->fetches, &pending->link);
	return &pending->fetch;
}

static void cancel_fetch(struct tfs_core_io *io, struct tfs_fetch *fetch)
{
	tfs_container_of(fetch, struct pending_fetch, fetch)->is_cancelled = true;
}

static bool is_shared(const struct tfs_block *block)
{
	return block->refs > 1;
}

static uint64_t size_of(const struct tfs_block *block)
{
	return block->size;
}

static void set_placed(struct tfs_block *block, struct tfs_placement *placement, bool is_placed)
{
}

static bool is_moving(const struct tfs_block *block)
{
	return false;
}

static bool is_full(struct tfs_core_io *io, uint32_t space)
{
	return node_of(io)->is_full;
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
	if (!bytes.size) {
		if (record)
			record_destroy(&node_of(io)->saved_steps, record);
		return;
	}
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
	.inline_room = inline_room,
	.has_ended = has_ended,
	.ask_for_view = ask_for_view,
	.fetch = start_fetch,
	.cancel_fetch = cancel_fetch,
	.ref = sim_block_ref,
	.unref = sim_block_unref,
	.is_shared = is_shared,
	.space_of = space_of,
	.size_of = size_of,
	.host_bytes = host_bytes,
	.set_placed = set_placed,
	.is_moving = is_moving,
	.is_full = is_full,
	.report = report,
	.own_key = own_key,
	.disown_key = disown_key,
	.save_step = save_step,
};

bool sim_run(struct sim *sim, size_t node)
{
	return is_running(&sim->nodes[node]) && tfs_core_run(sim->nodes[node].core) <= sim->now_ms;
}

static bool deliver(struct sim *sim, struct packet *packet, size_t to)
{
	struct tfs_bytes message = { packet->bytes, packet->size };
	uint64_t sender = sim->nodes[packet->from].incarnation;

	if (!can_talk(sim, to, packet->from))
		return false;
	tfs_list_remove(&packet->link);
	sim_trace_message(packet->from, to, "delivered", message);
	assert_int_equal(tfs_core_receive(sim->nodes[to].core, sender, message), 0);
	free(packet);
	return true;
}

bool sim_deliver(struct sim *sim, size_t from, size_t to)
{
	tfs_list_for_each (packet, &sim->nodes[to].inbox, struct packet, link)
		if (packet->from == from)
			return deliver(sim, packet, to);
	return false;
}

bool sim_deliver_any(struct sim *sim, size_t to, size_t skipped)
{
	tfs_list_for_each (packet, &sim->nodes[to].inbox, struct packet, link)
		if (can_talk(sim, to, packet->from) && !skipped--)
			return sim_deliver(sim, packet->from, to);
	return false;
}

static bool deliver_all(struct sim *sim, size_t to)
{
	bool is_busy = false;

	tfs_list_for_each (packet, &sim->nodes[to].inbox, struct packet, link)
		is_busy |= deliver(sim, packet, to);
	return is_busy;
}

static int pull(struct sim *sim, size_t node, struct pending_fetch *pending)
{
	const struct tfs_fetch *fetch = &pending->fetch;
	struct sim_node *holder = find_node(sim, fetch->node);
	uint32_t transport;

	if (!holder || !can_talk(sim, node, holder - sim->nodes))
		return -EHOSTDOWN;

	struct tfs_block *source =
		tfs_core_find_copy(holder->core, fetch->id, fetch->space, &transport);

	if (!source || source->size != fetch->size)
		return -ENOENT;
	pending->block = fill(sim, fetch, source->bytes);
	return 0;
}

bool sim_land(struct sim *sim, size_t node)
{
	struct sim_node *self = &sim->nodes[node];
	struct pending_fetch *pending =
		self->is_frozen ? NULL : tfs_list_pop(&self->fetches, struct pending_fetch, link);
	int err = 0;

	if (!pending)
		return false;
	if (!pending->block)
		err = pending->is_cancelled ? -ECANCELED : pull(sim, node, pending);
	pending->fetch.done(self->core, &pending->fetch, err, "the pull failed", pending->block,
			    pending->transport);
	free(pending);
	return true;
}

bool sim_show_view(struct sim *sim, size_t node)
{
	struct sim_node *self = &sim->nodes[node];

	if (!is_running(self) || self->is_cut_off || self->view == sim->view.number)
		return false;
	self->view = sim->view.number;
	sim_trace("n%zu has view %" PRIu64, node, self->view);
	tfs_core_set_view(self->core, &sim->view);
	for (size_t other = 0; other < sim->size; other++)
		if (sim->is_cut[node * sim->size + other])
			tfs_core_set_reachable(self->core, sim->nodes[other].incarnation, false);
	return true;
}

void sim_talk(struct sim *sim)
{
	for (bool is_busy = true; is_busy;) {
		is_busy = false;
		for (size_t node = 0; node < sim->size; node++) {
			sim_show_view(sim, node);
			is_busy |= sim_run(sim, node);
		}
		for (size_t node = 0; node < sim->size; node++)
			is_busy |= deliver_all(sim, node);
	}
}

void sim_settle(struct sim *sim)
{
	for (bool is_busy = true; is_busy;) {
		is_busy = false;
		sim_talk(sim);
		for (size_t node = 0; node < sim->size; node++)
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

	sim->view.number++;
	if (!member)
		return;
	member->is_away = is_away;
	if (is_away)
		member->away_in = sim->view.number;
}

static void admit(struct sim *sim, size_t node)
{
	struct sim_node *self = &sim->nodes[node];
	struct tfs_member member = { .incarnation = ++sim->starts * UINT64_C(0x100000001),
				     .is_lead = !node };
	struct tfs_core_config config = { member.incarnation,
					  SIM_TIMEOUT_MS,
					  SIM_GRACE_MS,
					  1,
					  .shard_count = sim->shard_count,
					  .effort_per_run = sim->effort_per_run };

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
	tfs_table_add_id(&sim->nodes_up, &self->slot, &self->incarnation);
}

void sim_start(struct sim *sim, size_t node)
{
	admit(sim, node);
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

static void drop_packets(struct sim *sim, size_t node)
{
	for (size_t to = 0; to < sim->size; to++) {
		tfs_list_for_each (packet, &sim->nodes[to].inbox, struct packet, link) {
			if (to != node && packet->from != node)
				continue;
			tfs_list_remove(&packet->link);
			free(packet);
		}
	}
}

void sim_crash(struct sim *sim, size_t node)
{
	struct sim_node *self = &sim->nodes[node];

	if (!self->is_up)
		return;
	sim_trace("n%zu has crashed", node);
	self->is_up = self->is_frozen = false;
	tfs_table_remove(&sim->nodes_up, &self->slot);
	tfs_list_for_each (call, &sim->calls, struct sim_call, link)
		if (call->node == node && !call->crashed)
			call->crashed = ++sim->ticks;
	tfs_core_stop(self->core);
	while (sim_land(sim, node))
		continue;
	tfs_core_run(self->core);
	tfs_core_destroy(self->core);
	self->core = NULL;
	drop_packets(sim, node);
}

static void set_cut_one_way(struct sim *sim, size_t from, size_t to, bool is_cut)
{
	sim->is_cut[from * sim->size + to] = is_cut;
	if (sim->nodes[from].is_up && (is_cut || sim->nodes[to].is_up))
		tfs_core_set_reachable(sim->nodes[from].core, sim->nodes[to].incarnation, !is_cut);
}

void sim_set_cut(struct sim *sim, size_t a, size_t b, bool is_cut)
{
	sim_trace("n%zu and n%zu are %s", a, b, is_cut ? "cut apart" : "joined again");
	set_cut_one_way(sim, a, b, is_cut);
	set_cut_one_way(sim, b, a, is_cut);
}

void sim_set_reachable(struct sim *sim, size_t node, bool is_reachable)
{
	for (size_t other = 0; other < sim->size; other++)
		if (other != node && is_running(&sim->nodes[other]))
			tfs_core_set_reachable(sim->nodes[other].core, sim->nodes[node].incarnation,
					       is_reachable);
}

struct sim *sim_create(size_t count)
{
	return sim_create_with(count, count > SIM_NODES ? 256 : 32, TFS_EFFORT_PER_RUN);
}

struct sim *sim_create_with(size_t count, uint32_t shard_count, uint32_t effort_per_run)
{
	struct sim *sim = tfs_alloc(sizeof(*sim));

	sim->shard_count = shard_count;
	sim->effort_per_run = effort_per_run;
	sim->size = count > SIM_NODES ? count : SIM_NODES;
	sim->nodes = tfs_alloc(sim->size * sizeof(*sim->nodes));
	sim->is_cut = tfs_alloc(sim->size * sim->size * sizeof(*sim->is_cut));
	sim->now_ms = 1000;
	tfs_list_init(&sim->calls);
	for (size_t i = 0; i < sim->size; i++) {
		sim->nodes[i].io = sim_io;
		sim->nodes[i].sim = sim;
		tfs_list_init(&sim->nodes[i].fetches);
		tfs_list_init(&sim->nodes[i].inbox);
	}
	for (size_t i = 0; i < count; i++)
		admit(sim, i);
	sim_settle(sim);
	return sim;
}

void sim_destroy(struct sim *sim)
{
	struct sim_call *call;

	for (size_t i = 0; i < sim->size; i++) {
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
	free(sim->is_cut);
	free(sim->nodes);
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

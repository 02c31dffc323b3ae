#include "tests/harness/load.h"

#include <stdatomic.h>

#include "tests/harness/harness.h"

#define STEP "load"

enum {
	KEYS_PER_NODE = 4,
	KEYS = LOAD_NODES * KEYS_PER_NODE,
	VERSION_BITS = 20, /* with the key, they fill the 24 bits of a seed that a pattern uses */
	CALLS_MAX = 100000,
	CALL_TIMEOUT_MS = 300,
	ROUND = 8 /* calls that count as progress */
};

enum role {
	WRITER,
	READER,
	ROLES
};

struct worker {
	size_t seat;
	enum role role;
	struct child *child;
	atomic_uint answers, successes;
};

struct seat {
	struct node *node;
	struct worker workers[ROLES];
	atomic_uint partings; /* odd while it is apart */
	atomic_bool is_killed;
};

/* Shared between the case and all the workers. */
static struct load {
	struct seat seats[LOAD_NODES];
	atomic_uint begun[KEYS], returned[KEYS]; /* the newest version whose publish has */
	atomic_bool should_stop;
} * load;

static struct seat *seat_of(const struct node *node)
{
	for (size_t i = 0; i < LOAD_NODES; i++)
		if (load->seats[i].node == node)
			return &load->seats[i];
	fail_because("node %s is not under load", node->name);
}

static bool stayed_together(const struct seat *seat, unsigned partings_before)
{
	return partings_before % 2 == 0 && seat->partings == partings_before;
}

/* Inside a message, just too large for one, and long enough to be cut half way. */
static size_t size_of_version(unsigned version)
{
	static const size_t sizes[] = { 100, 9 * KIB, MIB };

	return sizes[version % COUNT_OF(sizes)];
}

static unsigned seed_of(unsigned key, unsigned version)
{
	return key << VERSION_BITS | version;
}

static int write_key(struct tensorfs *fs, const struct seat *seat, unsigned key, int timeout_ms)
{
	static uint8_t bytes[MIB];
	unsigned partings = seat->partings, version = ++load->begun[key];
	struct tensorfs_tensor source = host_bytes(bytes, size_of_version(version));

	pattern_fill(bytes, source.desc.size, seed_of(key, version), 0);
	memcpy(bytes, &version, sizeof(version));
	int status = tensorfs_put(fs, STEP, format("k%u", key), &source,
				  OPTIONS(.timeout_ms = timeout_ms));

	if (status == 0 && stayed_together(seat, partings))
		load->returned[key] = version;
	return status;
}

static unsigned whole_version(const struct tensorfs_tensor *tensor, unsigned key)
{
	unsigned version;

	assert_true(tensor->desc.size > sizeof(version));
	memcpy(&version, tensor->data, sizeof(version));
	assert_in_range(version, 1, load->begun[key]);
	assert_int_equal(tensor->desc.size, size_of_version(version));
	check_pattern(PLACE("a version"), (const char *)tensor->data + sizeof(version),
		      tensor->desc.size - sizeof(version), seed_of(key, version), sizeof(version));
	return version;
}

static int read_key(struct tensorfs *fs, const struct seat *seat, unsigned key, int timeout_ms)
{
	unsigned partings = seat->partings, oldest = load->returned[key];
	struct tensorfs_tensor tensor = { 0 };
	int status = tensorfs_view(fs, STEP, format("k%u", key), OPTIONS(.timeout_ms = timeout_ms),
				   &tensor);

	if (status)
		return status;
	unsigned version = whole_version(&tensor, key);

	if (version < oldest && stayed_together(seat, partings))
		fail_because("node %s read version %u of k%u after %u had been published",
			     seat->node->name, version, key, oldest);
	return tensorfs_release(fs, NULL, &tensor);
}

static bool blames_a_peer(int status)
{
	return status == -ETIMEDOUT || status == -EHOSTDOWN || status == -ESTALE;
}

static int work(void *argument)
{
	struct worker *worker = argument;
	const struct seat *seat = &load->seats[worker->seat];
	struct tensorfs *fs = client_connect(seat->node);

	for (unsigned call = 0; call < CALLS_MAX && !load->should_stop; call++) {
		unsigned own_key = worker->seat * KEYS_PER_NODE + call % KEYS_PER_NODE;
		int status = worker->role == WRITER
				     ? write_key(fs, seat, own_key, CALL_TIMEOUT_MS)
				     : read_key(fs, seat, call * 5 % KEYS, CALL_TIMEOUT_MS);

		if (status == -ENOTCONN && seat->is_killed)
			break;
		if (status && !blames_a_peer(status))
			fail_because("node %s gave \"%s\": %s", seat->node->name, strerror(-status),
				     tensorfs_error());
		worker->successes += status == 0;
		worker->answers++;
		nap();
	}
	return EXIT_SUCCESS;
}

static void start_workers(struct seat *seat)
{
	seat->is_killed = false;
	for (enum role role = WRITER; role < ROLES; role++) {
		struct worker *worker = &seat->workers[role];

		worker->seat = (size_t)(seat - load->seats);
		worker->role = role;
		worker->child = child_fork(work, worker);
		worker->child->name =
			format("the %s on node %s", role == WRITER ? "writer" : "reader",
			       seat->node->name);
	}
}

static void await_workers(const struct seat *seat)
{
	for (enum role role = WRITER; role < ROLES; role++)
		assert_exit(seat->workers[role].child, 0);
}

static void await_round(const struct worker *worker, const atomic_uint *count)
{
	unsigned goal = *count + ROUND;

	for (int64_t until_ms = deadline_ms(); *count < goal; nap())
		if (!child_running(worker->child) ||
		    is_overdue(PLACE(worker->child->name), until_ms))
			fail_because("%s gets no further", worker->child->name);
}

void load_await_successes(const struct node *node)
{
	const struct worker *workers = seat_of(node)->workers;

	for (enum role role = WRITER; role < ROLES; role++)
		await_round(&workers[role], &workers[role].successes);
}

void load_await_answers(const struct node *node)
{
	const struct worker *workers = seat_of(node)->workers;
	const unsigned writes = workers[WRITER].answers, reads = workers[READER].answers;

	/* The first answer may have been on its way already. */
	assert_eventually(workers[WRITER].answers > writes + 1);
	assert_eventually(workers[READER].answers > reads + 1);
}

void load_start(struct node *const nodes[LOAD_NODES])
{
	load = mmap(NULL, sizeof(*load), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(load, MAP_FAILED);
	for (size_t i = 0; i < LOAD_NODES; i++) {
		load->seats[i].node = nodes[i];
		start_workers(&load->seats[i]);
	}
	for (size_t i = 0; i < LOAD_NODES; i++)
		load_await_successes(nodes[i]);
}

void load_set_apart(const struct node *node, bool is_apart)
{
	struct seat *seat = seat_of(node);

	if (seat->partings % 2 != is_apart)
		seat->partings++;
}

void load_kill_node(struct node *node)
{
	seat_of(node)->is_killed = true;
	node_kill(node);
	await_workers(seat_of(node));
}

void load_resume(const struct node *node)
{
	start_workers(seat_of(node));
}

void load_finish(void)
{
	struct tensorfs *clients[LOAD_NODES];

	load->should_stop = true;
	for (size_t i = 0; i < LOAD_NODES; i++) {
		await_workers(&load->seats[i]);
		clients[i] = client_connect(load->seats[i].node);
	}
	for (unsigned key = 0; key < KEYS; key++) {
		size_t owner = key / KEYS_PER_NODE;

		assert_ok(write_key(clients[owner], &load->seats[owner], key, patience_ms()));
		for (size_t i = 0; i < LOAD_NODES; i++)
			assert_ok(read_key(clients[i], &load->seats[i], key, patience_ms()));
	}
	assert_ok(tensorfs_remove(clients[0], STEP));
	for (size_t i = 0; i < LOAD_NODES; i++)
		assert_settles(load->seats[i].node, 0);
}

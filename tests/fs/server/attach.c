/* The attach socket and batches, spoken by a client written from <tensorfs/ioctl.h> alone. */
#include <sys/socket.h>
#include <sys/un.h>
#include <tensorfs/admin.h>

#include "tests/harness/harness.h"

struct client {
	const struct node *node;
	int socket;
	int desk_fd;
	uint64_t id;
	uint64_t desk_size, bell_offset;
	struct desk *desk;
	char *view_base, *fill_base;
};

/* A batch of one entry, at the start of the command buffer. */
struct desk {
	struct tensorfs_batch batch;
	struct tensorfs_entry entry;
	char key[2 * TENSORFS_KEY_MAX];
};

struct packet {
	struct tensorfs_note note;
	struct tensorfs_info info;
	int fd;
};

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

static struct client client_dial(const struct node *node)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = must(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", sys_status(node, "socket"));
	must(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	return (struct client){ .node = node, .socket = fd };
}

static void tell(const struct client *client, struct tensorfs_note note)
{
	must(send(client->socket, &note, sizeof(note), 0));
}

/* The note's type is 0 if the daemon has hung up. */
static struct packet hear(const struct client *client)
{
	struct packet packet = { .fd = -1 };
	union rights rights;
	struct iovec part = { &packet, offsetof(struct packet, fd) };
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };

	await_readable(client->socket);
	if (recvmsg(client->socket, &message, MSG_CMSG_CLOEXEC) > 0 && CMSG_FIRSTHDR(&message))
		memcpy(&packet.fd, CMSG_DATA(&rights.header), sizeof(packet.fd));
	return packet;
}

static struct client client_attach(const struct node *node)
{
	struct client client = client_dial(node);

	tell(&client, (struct tensorfs_note){ TENSORFS_NOTE_HELLO, .id = TENSORFS_ABI_VERSION });
	struct packet welcome = hear(&client);

	assert_int_equal(welcome.note.type, TENSORFS_NOTE_WELCOME);
	assert_int_equal(welcome.note.status, 0);
	assert_string_equal(welcome.info.node, node->name);
	client.id = welcome.note.id;
	client.desk_fd = welcome.fd;
	client.desk_size = welcome.note.size;
	client.bell_offset = welcome.note.offset;
	client.desk = map_file(welcome.fd, sizeof(*client.desk), PROT_READ | PROT_WRITE);
	return client;
}

static char *reserve_window(uint64_t size)
{
	void *base =
		mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	assert_ptr_not_equal(base, MAP_FAILED);
	return base;
}

static void answer_reserve(struct client *client, const struct tensorfs_note *note)
{
	client->view_base = reserve_window(note->size);
	client->fill_base = reserve_window(note->size);
	tell(client, (struct tensorfs_note){ TENSORFS_NOTE_RESERVED, .space = note->space,
					     .view_base = (uintptr_t)client->view_base,
					     .fill_base = (uintptr_t)client->fill_base });
}

static void map_segment(char *base, int protection, const struct packet *map)
{
	assert_ptr_not_equal(mmap(base + map->note.offset, map->note.size, protection,
				  MAP_SHARED | MAP_FIXED, map->fd, 0),
			     MAP_FAILED);
}

static void answer_map(const struct client *client, const struct packet *map)
{
	map_segment(client->view_base, PROT_READ, map);
	map_segment(client->fill_base, PROT_READ | PROT_WRITE, map);
	close(map->fd);
	tell(client, (struct tensorfs_note){ TENSORFS_NOTE_MAPPED, .space = map->note.space,
					     .id = map->note.id, .offset = map->note.offset });
}

/* Answers the daemon's notes until one of this type comes, and gives that one unanswered. */
static struct tensorfs_note serve_until(struct client *client, uint32_t type)
{
	for (;;) {
		struct packet packet = hear(client);

		assert_int_not_equal(packet.note.type, 0);
		if (packet.note.type == type)
			return packet.note;
		if (packet.note.type == TENSORFS_NOTE_RESERVE)
			answer_reserve(client, &packet.note);
		if (packet.note.type == TENSORFS_NOTE_MAP)
			answer_map(client, &packet);
	}
}

static struct desk *lay_out(const struct client *client, enum tensorfs_op op, const char *key)
{
	struct desk *desk = client->desk;

	*desk = (struct desk){
		.batch = { .op = op, .count = 1, .notify = 1, .terms.step = "1" },
		.entry = { .key_offset = offsetof(struct desk, key), .key_length = strlen(key) },
	};
	memcpy(desk->key, key, strlen(key) + 1);
	return desk;
}

static void submit(const struct client *client)
{
	tell(client, (struct tensorfs_note){ .type = TENSORFS_NOTE_SUBMIT });
}

static int finish(struct client *client)
{
	assert_int_equal(serve_until(client, TENSORFS_NOTE_DONE).offset, 0);
	assert_int_equal(client->desk->batch.state, TENSORFS_BATCH_DONE);
	return client->desk->batch.status;
}

/* Runs a batch that needs no mapping. Gives the ioctl's negative errno or the batch's status. */
static int run_by_ioctl(const struct client *client, uint64_t offset)
{
	struct tensorfs_submit submission = { TENSORFS_ABI_VERSION, 0, client->id, offset };
	const volatile struct tensorfs_batch *batch = &client->desk->batch;
	int root = open_to_read(client->node->mount);
	int status = ioctl(root, TENSORFS_IOC_BATCH, &submission) < 0 ? -errno : 0;

	close(root);
	if (status)
		return status;
	assert_eventually(batch->state == TENSORFS_BATCH_DONE);
	return batch->status;
}

static void assert_unharmed(const struct node *node)
{
	struct tensorfs *fs = client_connect(node);

	assert_ok(put_pattern(fs, "2", "probe", MIB, 1));
	assert_key_pattern(fs, "2", "probe", MIB, 1);
	assert_ok(tensorfs_remove(fs, "2"));
	client_disconnect(fs);
	assert_settles(node, 0);
}

static void client_needs_no_library(void **state)
{
	struct node *a = node_alone("");
	struct client client = client_attach(a);
	struct desk *desk = lay_out(&client, TENSORFS_OP_ALLOC, "");

	desk->entry.desc = bytes_desc(MIB);
	submit(&client);
	assert_int_equal(finish(&client), 0);
	const struct tensorfs_entry made = desk->entry;

	pattern_fill(entry_pointer(&made), MIB, 1, 0);
	lay_out(&client, TENSORFS_OP_PUBLISH, "w");
	desk->entry.handle = made.handle;
	desk->entry.desc = made.desc;
	submit(&client);
	assert_int_equal(finish(&client), 0);
	assert_file_pattern(at(a, "1/w"), MIB, 1);

	lay_out(&client, TENSORFS_OP_VIEW, "w");
	submit(&client);
	assert_int_equal(finish(&client), 0);
	assert_int_equal(desk->entry.pointer - (uintptr_t)client.view_base,
			 made.pointer - (uintptr_t)client.fill_base);
	assert_pattern(entry_pointer(&desk->entry), MIB, 1);
}

static void batch_can_be_submitted_by_ioctl(void **state)
{
	struct node *a = node_alone("");
	struct client client = client_attach(a);

	publish_text(at(a, "1/x"), "12345");
	lay_out(&client, TENSORFS_OP_STAT, "x");
	assert_int_equal(run_by_ioctl(&client, 0), 0);
	assert_int_equal(client.desk->entry.desc.size, 5);
	lay_out(&client, TENSORFS_OP_STAT, "absent");
	assert_int_equal(run_by_ioctl(&client, 0), -ENOENT);
	assert_contains(client.desk->batch.message, "absent");
}

static void cancel_note_finishes_a_waiting_batch(void **state)
{
	struct node *a = node_alone("");
	struct client client = client_attach(a);

	lay_out(&client, TENSORFS_OP_VIEW, "never");
	submit(&client);
	await_waiters(a, 1);
	tell(&client, (struct tensorfs_note){ .type = TENSORFS_NOTE_CANCEL });
	assert_int_equal(finish(&client), -ECANCELED);
	assert_int_equal(client.desk->entry.status, -ECANCELED);
	assert_settles(a, 0);
}

/* The doorbell is open only while the daemon polls, which a run of pings gets it to do. */
static void ring(struct client *client, uint64_t notes_sent, uint64_t offset)
{
	uint64_t *bell = mmap(NULL, sizeof(*bell), PROT_READ | PROT_WRITE, MAP_SHARED,
			      client->desk_fd, (off_t)client->bell_offset);
	uint64_t seen = TENSORFS_BELL_CLOSED;

	assert_ptr_not_equal(bell, MAP_FAILED);
	for (int tries = 0; seen == TENSORFS_BELL_CLOSED; tries++) {
		assert_in_range(tries, 0, 1000000);
		tell(client, (struct tensorfs_note){ .type = TENSORFS_NOTE_PING });
		serve_until(client, TENSORFS_NOTE_PONG);
		seen = __sync_val_compare_and_swap(bell, TENSORFS_BELL_OPEN(notes_sent),
						   TENSORFS_BELL_RUNG(offset));
	}
	assert_int_equal(seen, TENSORFS_BELL_OPEN(notes_sent));
	munmap(bell, sizeof(*bell));
}

static void bell_starts_a_batch_and_counts_the_notes_before_it(void **state)
{
	struct node *a = node_alone("--spin 10000");
	struct client client = client_attach(a);

	lay_out(&client, TENSORFS_OP_VIEW, "never");
	ring(&client, 0, 0);
	tell(&client, (struct tensorfs_note){ .type = TENSORFS_NOTE_CANCEL });
	assert_int_equal(finish(&client), -ECANCELED);
	lay_out(&client, TENSORFS_OP_STAT, "absent");
	submit(&client);
	assert_int_equal(finish(&client), -ENOENT);
	lay_out(&client, TENSORFS_OP_STAT, "absent");
	ring(&client, 2, 0);
	assert_int_equal(finish(&client), -ENOENT);
}

static void bell_rung_for_no_batch_harms_only_its_ringer(void **state)
{
	struct node *a = node_alone("--spin 10000");
	struct client client = client_attach(a);

	ring(&client, 0, client.desk_size);
	assert_int_equal(hear(&client).note.type, 0);
	assert_unharmed(a);
}

static void newer_abi_is_refused(void **state)
{
	struct node *a = node_alone("");
	struct client client = client_dial(a);

	tell(&client,
	     (struct tensorfs_note){ TENSORFS_NOTE_HELLO, .id = TENSORFS_ABI_VERSION + 1 });
	struct packet answer = hear(&client);

	assert_int_equal(answer.note.type, TENSORFS_NOTE_WELCOME);
	assert_true(answer.note.status < 0);
	assert_unharmed(a);
}

static void batch_must_lie_on_the_desk(void **state)
{
	struct node *a = node_alone("");
	struct client client = client_attach(a);
	const uint64_t offsets[] = { 4, client.desk_size - 8, client.desk_size, UINT64_MAX - 7 };

	for (size_t i = 0; i < COUNT_OF(offsets); i++)
		assert_int_equal(run_by_ioctl(&client, offsets[i]), -EINVAL);
	assert_unharmed(a);
}

#define FIELD(name) #name, offsetof(struct desk, name)

static void malformed_batches_are_refused(void **state)
{
	static const struct {
		const char *name;
		size_t offset;
		uint32_t value;
		int status;
	} spoiled[] = {
		{ FIELD(batch.op), 0, -EINVAL },
		{ FIELD(batch.op), TENSORFS_OP_PUT, -EINVAL },
		{ FIELD(batch.count), TENSORFS_BATCH_MAX + 1, -E2BIG },
		{ FIELD(batch.count), UINT32_MAX, -E2BIG },
		{ FIELD(batch.reserved), 1, -EINVAL },
		{ FIELD(batch.terms.flags), 0x80000000, -EINVAL },
		{ FIELD(batch.terms.step), 0, -EINVAL },
		{ FIELD(entry.key_offset), UINT32_MAX, -EINVAL },
		{ FIELD(entry.key_length), 0, -EINVAL },
		{ FIELD(entry.key_length), TENSORFS_KEY_MAX + 1, -ENAMETOOLONG },
		{ FIELD(entry.reserved), 1, -EINVAL },
		{ FIELD(key), 0x6b00006b, -EINVAL },
	};
	struct node *a = node_alone("");

	for (size_t i = 0; i < COUNT_OF(spoiled); i++) {
		struct client client = client_attach(a);
		struct desk *desk = lay_out(&client, TENSORFS_OP_STAT, "kkkk");

		memset(desk->key, 'k', sizeof(desk->key));
		memcpy((char *)desk + spoiled[i].offset, &spoiled[i].value, sizeof(uint32_t));
		int status = run_by_ioctl(&client, 0);

		if (status != spoiled[i].status)
			fail_because("%s of %u gave \"%s\"", spoiled[i].name, spoiled[i].value,
				     strerror(-status));
		close(client.socket);
	}
	assert_unharmed(a);
}

/* Hangs up, and waits until the daemon has read all that was sent and hung up too. */
static void take_leave(const struct client *client)
{
	shutdown(client->socket, SHUT_WR);
	while (hear(client).note.type != 0)
		continue;
	close(client->socket);
}

static void malformed_notes_harm_only_their_sender(void **state)
{
	static const struct tensorfs_note notes[] = {
		{ .type = 0 },
		{ .type = UINT32_MAX },
		{ .type = TENSORFS_NOTE_DONE },
		{ .type = TENSORFS_NOTE_HELLO, .id = TENSORFS_ABI_VERSION },
		{ .type = TENSORFS_NOTE_RESERVED, .space = UINT32_MAX },
		{ .type = TENSORFS_NOTE_RESERVED, .space = TENSORFS_HOST, .view_base = UINT64_MAX },
		{ .type = TENSORFS_NOTE_MAPPED, .space = TENSORFS_HOST, .offset = UINT64_MAX },
		{ .type = TENSORFS_NOTE_MAPPED, .space = TENSORFS_GPU(5) },
		{ .type = TENSORFS_NOTE_SUBMIT },
		{ .type = TENSORFS_NOTE_SUBMIT, .offset = UINT64_MAX - 7 },
		{ .type = TENSORFS_NOTE_CANCEL, .offset = 4096 },
	};
	struct node *a = node_alone("");
	struct pending *bystander =
		pending_start(client_connect(a), TENSORFS_OP_VIEW, "1", "x", NULL);

	for (size_t i = 0; i < 2 * COUNT_OF(notes); i++) {
		struct client client = i % 2 ? client_attach(a) : client_dial(a);

		tell(&client, notes[i / 2]);
		take_leave(&client);
	}
	write_text(at(a, "1/x"), "");
	assert_string_equal(pending_text(bystander), "");
	assert_unharmed(a);
}

static void packets_of_the_wrong_size_harm_only_their_sender(void **state)
{
	static const size_t sizes[] = { 1, sizeof(struct tensorfs_note) - 1, 64 * KIB };
	struct node *a = node_alone("");

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct client client = client_attach(a);

		must(send(client.socket, pattern_make(sizes[i], 1), sizes[i], 0));
		take_leave(&client);
	}
	assert_unharmed(a);
}

static void batch_submitted_twice_leaks_nothing(void **state)
{
	struct node *a = node_alone("");
	struct client client = client_attach(a);

	lay_out(&client, TENSORFS_OP_VIEW, "never");
	submit(&client);
	submit(&client);
	take_leave(&client);
	assert_unharmed(a);
}

static void desk_cannot_be_shrunk_under_the_daemon(void **state)
{
	struct client client = client_attach(node_alone(""));

	assert_errno(ftruncate(client.desk_fd, 0), EPERM);
}

static void client_that_does_not_answer_holds_up_nobody_else(void **state)
{
	struct node *a = node_alone("");
	struct client client = client_attach(a);

	lay_out(&client, TENSORFS_OP_ALLOC, "")->entry.desc = bytes_desc(MIB);
	submit(&client);
	serve_until(&client, TENSORFS_NOTE_MAP);
	assert_ok(put_text(client_connect(a), "1", "x", ""));
	assert_int_equal(client.desk->batch.state, TENSORFS_BATCH_RUNNING);
	close(client.socket);
	assert_unharmed(a);
}

static void segment_that_the_client_cannot_map_fails_its_call(void **state)
{
	struct node *a = node_alone("");
	struct client client = client_attach(a);

	lay_out(&client, TENSORFS_OP_ALLOC, "")->entry.desc = bytes_desc(MIB);
	submit(&client);
	struct tensorfs_note map = serve_until(&client, TENSORFS_NOTE_MAP);

	tell(&client, (struct tensorfs_note){ TENSORFS_NOTE_MAPPED, -ENOMEM, map.space,
					      .id = map.id, .offset = map.offset });
	assert_int_equal(finish(&client), -ENOMEM);
	assert_unharmed(a);
}

static void assert_peer_can_join_and_read(struct node *lead, size_t size)
{
	struct node *b = node_join(lead, "");

	assert_key_pattern(client_connect(b), "1", "w", size, 1);
}

static void clients_leave_descriptors_for_peers(void **state)
{
	struct node *a = node_lead("");
	struct tensorfs *fs = client_connect(a), *refused;
	struct client idle[63];

	shell("prlimit --pid %d --nofile=128", a->daemon->pid);
	for (size_t i = 0; i < COUNT_OF(idle); i++)
		idle[i] = client_attach(a);
	for (int i = 0; i < 100; i++)
		assert_int_equal(hear((struct client[]){ client_dial(a) }).note.status, -EMFILE);
	assert_status(tensorfs_connect(a->mount, &refused), -EMFILE);
	assert_contains(tensorfs_error(), "ulimit -n");
	assert_true(sys_has_event(a, "since 64 are connected"));
	assert_ok(put_pattern(fs, "1", "w", 40 * MIB, 1));
	assert_peer_can_join_and_read(a, 40 * MIB);
	for (size_t i = 0; i < COUNT_OF(idle); i++)
		must(close(idle[i].socket));
	await_metric(a, "tensorfs_clients", 1);
	assert_key_pattern(client_connect(a), "1", "w", 40 * MIB, 1);
}

static void segments_leave_descriptors_for_peers(void **state)
{
	struct node *a = node_lead("--host-memory 2G");
	struct tensorfs *fs = client_connect(a), *refused;

	assert_ok(put_pattern(fs, "1", "w", MIB, 1));
	shell("prlimit --pid %d --nofile=128", a->daemon->pid);
	while (descriptor_count(a->daemon->pid) < 70 && sys_metric(a, "tensorfs_clients") < 64)
		client_attach(a);
	assert_status(try_alloc(fs, 2 * GIB - 32 * MIB, NULL), -EMFILE);
	assert_contains(tensorfs_error(), "kept for its peers");
	assert_status(tensorfs_connect(a->mount, &refused), -EMFILE);
	assert_peer_can_join_and_read(a, MIB);
}

/* Has the daemon's end of the socket fill up, so that it must queue what it sends from now on. */
static void stop_reading(const struct client *client)
{
	for (int i = 0; i < 2000; i++)
		tell(client, (struct tensorfs_note){ .type = TENSORFS_NOTE_PING });
}

static void segments_that_a_stopped_client_is_sent_take_no_descriptors(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct client client = client_attach(a);
	struct desk *desk = lay_out(&client, TENSORFS_OP_ALLOC, "");
	uint64_t size;

	desk->entry.desc = bytes_desc(MIB);
	submit(&client);
	assert_int_equal(finish(&client), 0);
	assert_ok(put_pattern(fs, "1", "w", 200 * MIB, 1));

	size_t before = descriptor_count(a->daemon->pid);

	stop_reading(&client);
	lay_out(&client, TENSORFS_OP_VIEW, "w");
	desk->batch.terms.timeout_ms = 100;
	submit(&client);
	assert_eventually(*(volatile uint32_t *)&desk->batch.state == TENSORFS_BATCH_DONE);
	assert_int_equal(descriptor_count(a->daemon->pid), before);

	/*
	 * It hears nothing of the segments that have gone meanwhile, and is sent their successors.
	 */
	assert_ok(tensorfs_remove(fs, "1"));
	assert_ok(tensorfs_trim(fs, NULL, &size));
	assert_int_equal(size, 192 * MIB);
	for (uint32_t type; (type = hear(&client).note.type) != TENSORFS_NOTE_DONE;)
		assert_int_equal(type, TENSORFS_NOTE_PONG);
	assert_ok(put_pattern(fs, "1", "w", 200 * MIB, 2));
	stop_reading(&client);
	lay_out(&client, TENSORFS_OP_VIEW, "w");
	submit(&client);
	assert_int_equal(finish(&client), 0);
	assert_pattern(entry_pointer(&desk->entry), 200 * MIB, 2);
}

static void await_explained(const struct node *node, const char *words)
{
	assert_eventually(strstr(shell("\"$TENSORFS_BIN\" status %s", node->mount), words));
}

static void status_explains_what_waits_for_a_client(void **state)
{
	struct node *a = node_alone("");
	struct client client = client_attach(a), copier = client_attach(a);

	lay_out(&client, TENSORFS_OP_ALLOC, "")->entry.desc = bytes_desc(MIB);
	submit(&client);
	await_explained(a, "has yet to map the pool's memory");
	assert_string_equal(sys_cell(a, "waiting", "STATE", "mapping", "SIZE"), "1048576");
	assert_int_equal(finish(&client), 0);

	uint64_t handle = client.desk->entry.handle;

	lay_out(&client, TENSORFS_OP_RELEASE, "")->entry.handle = handle;
	submit(&client);
	assert_int_equal(finish(&client), 0);
	lay_out(&client, TENSORFS_OP_TRIM, "");
	submit(&client);
	await_explained(a, "a trim waits until");

	lay_out(&copier, TENSORFS_OP_COPY_IN, "w")->entry.desc = bytes_desc(MIB);
	copier.desk->batch.terms.token = 1;
	submit(&copier);
	await_explained(a, "it is being copied into the pool");
	assert_string_equal(sys_cell(a, "waiting", "STATE", "copying", "KEY"), "w");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(client_needs_no_library),
		cmocka_unit_test(batch_can_be_submitted_by_ioctl),
		cmocka_unit_test(cancel_note_finishes_a_waiting_batch),
		cmocka_unit_test(bell_starts_a_batch_and_counts_the_notes_before_it),
		cmocka_unit_test(bell_rung_for_no_batch_harms_only_its_ringer),
		cmocka_unit_test(newer_abi_is_refused),
		cmocka_unit_test(batch_must_lie_on_the_desk),
		cmocka_unit_test(malformed_batches_are_refused),
		cmocka_unit_test(malformed_notes_harm_only_their_sender),
		cmocka_unit_test(packets_of_the_wrong_size_harm_only_their_sender),
		cmocka_unit_test(batch_submitted_twice_leaks_nothing),
		cmocka_unit_test(desk_cannot_be_shrunk_under_the_daemon),
		cmocka_unit_test(client_that_does_not_answer_holds_up_nobody_else),
		cmocka_unit_test(segment_that_the_client_cannot_map_fails_its_call),
		cmocka_unit_test(clients_leave_descriptors_for_peers),
		cmocka_unit_test(segments_leave_descriptors_for_peers),
		cmocka_unit_test(segments_that_a_stopped_client_is_sent_take_no_descriptors),
		cmocka_unit_test(status_explains_what_waits_for_a_client),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

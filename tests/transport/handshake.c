/* Whom a node lets in on its port, and what the others cost it. */
#include <endian.h>
#include <stdio.h>
#include <sys/socket.h>

#include "tests/harness/etcd.h"
#include "tests/harness/harness.h"

enum {
	PROTOCOL_VERSION = 3,
	FUTURE_VERSION = 99
};

struct greeting {
	char magic[8];
	uint32_t newest, oldest;
};

static struct greeting greeting_of(uint32_t version)
{
	return (struct greeting){ "tensorfs", htole32(version), htole32(version) };
}

/* Connects, and returns once the node has spoken. */
static int dial(const struct node *node, struct greeting *greeting)
{
	int fd = loopback_connect(node->address);

	await_readable(fd);
	assert_int_equal(recv(fd, greeting, sizeof(*greeting), MSG_WAITALL), sizeof(*greeting));
	return fd;
}

static void await_hangup(int fd)
{
	char bytes[256];

	do
		await_readable(fd);
	while (read(fd, bytes, sizeof(bytes)) > 0);
	close(fd);
}

/* Answers the greeting with this one and then noise, for which the node must hang up. */
static void assert_turned_away(const struct node *node, const struct greeting *answer)
{
	size_t events = sys_rows(node, "events");
	struct greeting heard;
	int fd = dial(node, &heard);

	must(send(fd, answer, sizeof(*answer), 0));
	send(fd, pattern_make(16 * KIB, 1), 16 * KIB, 0);
	await_hangup(fd);
	assert_eventually(sys_rows(node, "events") > events);
}

static void assert_still_admits(struct node *lead)
{
	struct node *member = node_join(lead, "");

	assert_settles(lead, 0);
	write_pattern(at(lead, "1/w"), MIB, 1);
	assert_file_pattern(at(member, "1/w"), MIB, 1);
	assert_int_equal(sys_rows(lead, "nodes"), 2);
}

static void listener_greets_with_its_versions(void **state)
{
	struct greeting heard, expected = greeting_of(PROTOCOL_VERSION);

	close(dial(node_lead(""), &heard));
	assert_memory_equal(&heard, &expected, sizeof(heard));
}

static void garbage_is_turned_away(void **state)
{
	struct node *a = node_lead("");

	assert_turned_away(a, pattern_make(sizeof(struct greeting), 2));
	assert_still_admits(a);
}

static void good_greeting_without_proof_is_turned_away(void **state)
{
	struct node *a = node_lead("");
	struct greeting answer = greeting_of(PROTOCOL_VERSION);

	assert_turned_away(a, &answer);
	assert_still_admits(a);
}

static void dialer_of_another_version_is_turned_away(void **state)
{
	struct node *a = node_lead("");
	struct greeting newer = greeting_of(FUTURE_VERSION), older = greeting_of(2);

	assert_turned_away(a, &newer);
	assert_true(sys_has_event(a, "version 99 at the oldest"));
	assert_turned_away(a, &older);
	assert_true(sys_has_event(a, "version 2 at the newest"));
	assert_still_admits(a);
}

static void silent_and_halting_dialers_keep_nobody_out(void **state)
{
	struct node *a = node_lead("");
	struct greeting heard;

	for (size_t length = 0; length <= sizeof(heard); length++)
		must(send(dial(a, &heard), &heard, length, 0));
	assert_still_admits(a);
}

static void dialers_that_hang_up_leave_no_descriptor_behind(void **state)
{
	struct node *a = node_lead("");
	size_t before = descriptor_count(a->daemon->pid);

	for (int i = 0; i < 50; i++)
		close(loopback_connect(a->address));
	close(dial(a, &(struct greeting){ 0 }));
	assert_eventually(descriptor_count(a->daemon->pid) <= before);
}

static void wrong_secret_is_refused_on_both_sides(void **state)
{
	struct node *a = node_lead("");
	struct node *b = node_create(a, format("--secret-file %s", outside("another")));

	assert_contains(node_refusal(b, 1), "secret");
	assert_eventually(sys_has_event(a, "secret"));
	assert_still_admits(a);
}

/* The flipped bit makes one end's newest version 7, which the other would put up with. */
static void versions_that_are_changed_on_the_way_fail_the_handshake(void **state)
{
	struct node *a = node_lead(relay_flags());

	relay_flip(offsetof(struct greeting, newest), 1);
	assert_contains(node_refusal(node_create(a, ""), 1), "did not prove the secret");
	assert_still_admits(a);
}

static const char *with_secret(const char *name, const char *text)
{
	secret_write(name, text);
	return format("--secret-file %s", outside(name));
}

static void blanks_and_a_byte_order_mark_are_no_part_of_a_secret(void **state)
{
	struct node *a = node_lead(with_secret("bare", "two words"));

	node_join(a, with_secret("padded", "\xef\xbb\xbf \t\r\ntwo words \r\n"));
	assert_contains(node_refusal(node_create(a, with_secret("joined", "twowords")), 1),
			"another secret");
}

/* Each new node makes connections to and from all the others, which hold every mix of secrets. */
static void secret_is_changed_with_no_stop(void **state)
{
	struct node *a = node_lead(with_secret("of-a", "the old one"));
	struct node *b = node_join(a, with_secret("of-b", "the old one"));

	secret_write("of-a.next", "the new one");
	assert_eventually(sys_has_event(a, "accepts two secrets"));
	node_stop(node_join(a, with_secret("old", "the old one")));
	secret_write("of-b.next", "the new one");
	assert_eventually(sys_has_event(b, "accepts two secrets"));

	must(rename(outside("of-a.next"), outside("of-a")));
	assert_eventually(sys_has_event(a, "accepts one secret"));
	exchange_spread(node_join(a, with_secret("new", "the new one")), b, "changed");
	/*
	 * The kind of event, after its time. A node that has just left gives "Connection refused".
	 */
	assert_false(sys_has_event(a, "Z refused ") || sys_has_event(b, "Z refused "));
	assert_contains(node_refusal(node_create(a, with_secret("old", "the old one")), 1),
			"another secret");
}

static void spoiled_secret_file_is_reported_and_changes_nothing(void **state)
{
	struct node *a = node_lead(with_secret("of-a", "the only one"));

	secret_write("of-a", "short");
	assert_eventually(sys_has_event(a, "keeps the secret that it has"));
	node_join(a, with_secret("of-b", "the only one"));
}

static void another_cluster_id_is_refused(void **state)
{
	struct node *a = node_lead("--cluster-id red");

	assert_contains(node_refusal(node_create(a, "--cluster-id blue"), 1), "cluster");
	assert_int_equal(sys_rows(a, "nodes"), 1);
	node_join(a, "--cluster-id red");
}

struct impostor {
	int listener;
	const void *bytes;
	size_t size;
};

static int greet_every_dialer(void *argument)
{
	const struct impostor *impostor = argument;

	for (int fd; (fd = accept(impostor->listener, NULL, NULL)) >= 0;)
		send(fd, impostor->bytes, impostor->size, MSG_NOSIGNAL);
	return errno;
}

/* What `tensorfs mount` says on joining something that only ever sends these bytes. */
static const char *refusal_after_hearing(const void *bytes, size_t size)
{
	const char *address;
	struct impostor impostor = { loopback_listen(&address), bytes, size };
	const char *flags = format("--listen 127.0.0.1:0 --join %s --timeout 0.5", address);

	child_fork(greet_every_dialer, &impostor);
	const char *output = node_refusal(node_create(NULL, flags), 1);

	assert_contains(output, address);
	return output;
}

static void joining_another_version_says_so(void **state)
{
	struct greeting greeting = greeting_of(FUTURE_VERSION);

	assert_contains(refusal_after_hearing(&greeting, sizeof(greeting)), "version");
}

static void joining_something_else_fails(void **state)
{
	struct greeting *without_proof = pattern_make(4 * KIB, 1);

	*without_proof = greeting_of(PROTOCOL_VERSION);
	for (uint8_t choice = 0; choice <= 2; choice++) {
		*(uint8_t *)(without_proof + 1) = choice;
		assert_contains(refusal_after_hearing(without_proof, 4 * KIB), "secret");
	}
	refusal_after_hearing(pattern_make(4 * KIB, 2), 4 * KIB);
	refusal_after_hearing("", 0);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(listener_greets_with_its_versions),
		cmocka_unit_test(garbage_is_turned_away),
		cmocka_unit_test(good_greeting_without_proof_is_turned_away),
		cmocka_unit_test(dialer_of_another_version_is_turned_away),
		cmocka_unit_test(silent_and_halting_dialers_keep_nobody_out),
		cmocka_unit_test(dialers_that_hang_up_leave_no_descriptor_behind),
		cmocka_unit_test(wrong_secret_is_refused_on_both_sides),
		cmocka_unit_test(versions_that_are_changed_on_the_way_fail_the_handshake),
		cmocka_unit_test(blanks_and_a_byte_order_mark_are_no_part_of_a_secret),
		cmocka_unit_test(secret_is_changed_with_no_stop),
		cmocka_unit_test(spoiled_secret_file_is_reported_and_changes_nothing),
		cmocka_unit_test(another_cluster_id_is_refused),
		cmocka_unit_test(joining_another_version_says_so),
		cmocka_unit_test(joining_something_else_fails),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

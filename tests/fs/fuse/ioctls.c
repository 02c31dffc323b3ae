/* The ioctls, called directly. The library only attaches, so that their pointers are valid. */
#include "tests/harness/harness.h"

struct session {
	struct node *node;
	struct tensorfs *fs;
	int root;
};

static struct session session_on(struct node *node)
{
	return (struct session){ node, client_connect(node), open_to_read(node->mount) };
}

static struct tensorfs_call *allocate(const struct session *session, const char *key, size_t size)
{
	struct tensorfs_call *call = call_make(session->fs, "1", key);

	call->entry.desc = bytes_desc(size);
	assert_int_equal(call_run(session->root, TENSORFS_IOC_ALLOC, call), 0);
	return call;
}

static int run_on_key(const struct session *session, unsigned long request, const char *key)
{
	return call_run(session->root, request, call_make(NULL, "1", key));
}

static void info_describes_the_node_on_any_descriptor(void **state)
{
	struct node *a = node_alone("");
	const char *paths[] = { a->mount, at(a, "1"), at(a, "1/x"), at(a, ".sys/status") };

	write_text(at(a, "1/x"), "x");
	for (size_t i = 0; i < COUNT_OF(paths); i++) {
		struct tensorfs_info info = { 0 };
		int fd = open_to_read(paths[i]);

		must(ioctl(fd, TENSORFS_IOC_INFO, &info));
		assert_int_equal(info.abi_version, TENSORFS_ABI_VERSION);
		assert_int_equal(info.pid, a->daemon->pid);
		assert_int_equal(info.incarnation, strtoull(node_incarnation(a), NULL, 16));
		assert_string_equal(info.node, "a");
		assert_string_equal(info.socket, sys_status(a, "socket"));
		assert_int_equal(info.gpu_count, 0);
		close(fd);
	}
}

static void tensor_goes_from_alloc_to_release_by_ioctls(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct session a = session_on(nodes.a);
	struct session b = session_on(nodes.b);
	struct tensorfs_call *made = allocate(&a, "w", MIB);
	struct tensorfs_call *seen = call_make(b.fs, "1", "w");

	pattern_fill(entry_pointer(&made->entry), MIB, 1, 0);
	assert_int_equal(call_run(a.root, TENSORFS_IOC_PUBLISH, made), 0);
	assert_int_equal(call_run(b.root, TENSORFS_IOC_VIEW, seen), 0);
	assert_int_equal(seen->entry.space, TENSORFS_HOST);
	assert_int_equal(seen->entry.transport, TENSORFS_VIA_TCP);
	assert_int_equal(seen->entry.desc.size, MIB);
	assert_pattern(entry_pointer(&seen->entry), MIB, 1);
	assert_int_equal(run_on_key(&b, TENSORFS_IOC_UNLINK, "w"), 0);
	assert_int_equal(call_run(b.root, TENSORFS_IOC_RELEASE, seen), 0);
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
}

static void recv_takes_the_value_of_an_edge_key(void **state)
{
	static const char key[] = "/cpu:0;*;/cpu:0;x;0:0";
	struct session a = session_on(node_alone(""));
	struct tensorfs_call *call = call_make(a.fs, "1", key);

	assert_ok(put_pattern(a.fs, "1", key, KIB, 1));
	assert_int_equal(call_run(a.root, TENSORFS_IOC_RECV, call), 0);
	assert_pattern(entry_pointer(&call->entry), KIB, 1);
	assert_int_equal(run_on_key(&a, TENSORFS_IOC_STAT, key), -ENOENT);
}

static void calls_without_memory_need_no_client(void **state)
{
	struct session a = session_on(node_alone(""));
	struct tensorfs_call *stat = call_make(NULL, "1", "x");

	publish_text(at(a.node, "1/x"), "12345");
	assert_int_equal(call_run(a.root, TENSORFS_IOC_STAT, stat), 0);
	assert_int_equal(stat->entry.desc.size, 5);
	assert_int_equal(run_on_key(&a, TENSORFS_IOC_ABORT, "a reason"), 0);
	assert_contains(read_text(at(a.node, "1/.abort")), "a reason");
	assert_int_equal(run_on_key(&a, TENSORFS_IOC_REMOVE, ""), 0);
	assert_int_equal(run_on_key(&a, TENSORFS_IOC_STAT, "x"), -ENOENT);
}

static void deadline_is_reported_in_the_status(void **state)
{
	struct session a = session_on(node_alone(""));
	struct tensorfs_call *call = call_make(a.fs, "1", "tardy");

	call->terms.timeout_ms = 30;
	must(ioctl(a.root, TENSORFS_IOC_VIEW, call));
	assert_int_equal(call->entry.status, -ETIMEDOUT);
	assert_contains(call->message, "tardy");
}

static void ignore_signal(int number)
{
}

static int wait_in_ioctl(void *node)
{
	struct session session = session_on(node);

	must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore_signal }, NULL));
	return -call_run(session.root, TENSORFS_IOC_VIEW, call_make(session.fs, "1", "x"));
}

static void signal_interrupts_a_waiting_ioctl(void **state)
{
	struct node *a = node_alone("");
	struct child *caller = child_fork(wait_in_ioctl, a);

	await_waiters(a, 1);
	child_signal(caller, SIGUSR1);
	assert_exit(caller, EINTR);
	assert_settles(a, 0);
}

static void open_key_gives_a_pointer_that_lasts_until_it_is_closed(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs_call *call = call_make(NULL, "", "");

	write_pattern(at(nodes.a, "1/w"), MIB, 1);
	int fd = open_to_read(at(nodes.b, "1/w"));

	assert_int_equal(call_run(fd, TENSORFS_IOC_DESCRIBE, call), 0);
	assert_desc(&call->entry.desc, TENSORFS_UINT8, SHAPE(MIB));
	assert_int_equal(call->entry.space, TENSORFS_HOST);
	assert_int_equal(call->entry.transport, TENSORFS_VIA_TCP);

	call = call_make(client_connect(nodes.b), "", "");
	assert_int_equal(call_run(fd, TENSORFS_IOC_POINTER, call), 0);
	must(unlink(at(nodes.a, "1/w")));
	publish_pattern(at(nodes.b, "1/next"), MIB, 2);
	assert_pattern(entry_pointer(&call->entry), MIB, 1);
	close(fd);
	assert_settles(nodes.b, MIB);
}

static void only_a_key_open_for_reading_has_a_pointer(void **state)
{
	struct session a = session_on(node_alone(""));
	const int others[] = { a.root, open_to_read(at(a.node, ".sys/status")),
			       open_to_write(at(a.node, "1/unfinished")) };

	for (size_t i = 0; i < COUNT_OF(others); i++) {
		assert_true(call_run(others[i], TENSORFS_IOC_POINTER, call_make(a.fs, "", "")) < 0);
		close(others[i]);
	}
}

static void stop_ends_the_daemon(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs_stop stop = { .abi_version = TENSORFS_ABI_VERSION };
	int root = open_to_read(a->mount);

	must(ioctl(root, TENSORFS_IOC_STOP, &stop));
	close(root);
	node_await_stop(a);
}

static void unknown_ioctls_are_refused(void **state)
{
	const unsigned long requests[] = {
		TCGETS,
		TENSORFS_IOC_OP(0),
		TENSORFS_IOC_OP(TENSORFS_OP_PUT),
		_IO(TENSORFS_IOC_TYPE, TENSORFS_OP_VIEW),
		_IOWR(TENSORFS_IOC_TYPE, TENSORFS_OP_VIEW, uint32_t),
		_IOW(TENSORFS_IOC_TYPE, TENSORFS_OP_ALLOC, struct tensorfs_call),
	};
	struct session a = session_on(node_alone(""));

	for (size_t i = 0; i < COUNT_OF(requests); i++)
		assert_errno(ioctl(a.root, requests[i], call_make(a.fs, "1", "x")), ENOTTY);
	assert_settles(a.node, 0);
}

#define FIELD(name) \
#name, offsetof(struct tensorfs_call, name), sizeof(((struct tensorfs_call *)0)->name)

static void malformed_calls_are_refused(void **state)
{
	static const struct {
		const char *name;
		size_t offset, size;
		int byte;
	} spoiled[] = {
		{ FIELD(abi_version), 0 },
		{ FIELD(abi_version), 0x7f },
		{ FIELD(reserved), 1 },
		{ FIELD(client), 0 },
		{ FIELD(client), 0x7f },
		{ FIELD(terms.flags), 0x80 },
		{ FIELD(terms.reserved), 1 },
		{ FIELD(terms.step), 's' },
		{ FIELD(terms.step), 0 },
		{ FIELD(entry.space), 0x7f },
		{ FIELD(entry.reserved), 1 },
		{ FIELD(key), 'k' },
		{ FIELD(key), 0 },
	};
	struct session a = session_on(node_alone(""));

	assert_ok(put_pattern(a.fs, "1", "w", MIB, 1));
	for (size_t i = 0; i < COUNT_OF(spoiled); i++) {
		struct tensorfs_call *call = call_make(a.fs, "1", "w");

		memset((char *)call + spoiled[i].offset, spoiled[i].byte, spoiled[i].size);
		int status = call_run(a.root, TENSORFS_IOC_VIEW, call);

		if (status == 0 || status == -ETIMEDOUT)
			fail_because("%s full of %#x was accepted", spoiled[i].name,
				     spoiled[i].byte);
	}
	assert_ok(tensorfs_unlink(a.fs, "1", "w"));
	assert_settles(a.node, 0);
}

static void daemon_checks_descs_itself(void **state)
{
	static const struct tensorfs_desc refused[] = {
		{ .size = 7, .rank = 1, .shape = { 8 } },
		{ .size = 0, .rank = 2, .shape = { 1ULL << 32, 1ULL << 32 } },
		{ .size = 8, .dtype = UINT32_MAX, .rank = 1, .shape = { 8 } },
		{ .size = 0, .rank = TENSORFS_RANK_MAX + 1 },
		{ .size = 0, .rank = UINT16_MAX },
	};
	struct session a = session_on(node_alone(""));
	struct tensorfs_call *made = allocate(&a, "x", 8);

	for (size_t i = 0; i < COUNT_OF(refused); i++) {
		struct tensorfs_call *call = call_make(a.fs, "1", "x");

		call->entry.desc = refused[i];
		assert_past_limit(call_run(a.root, TENSORFS_IOC_ALLOC, call));
		call = call_make(a.fs, "1", "x");
		call->entry.desc = refused[i];
		call->entry.handle = made->entry.handle;
		assert_past_limit(call_run(a.root, TENSORFS_IOC_PUBLISH, call));
	}
	assert_int_equal(call_run(a.root, TENSORFS_IOC_RELEASE, made), 0);
	assert_settles(a.node, 0);
}

static void handle_works_once_and_only_for_its_client(void **state)
{
	struct session a = session_on(node_alone(""));
	const struct tensorfs_call *made = allocate(&a, "w", MIB);
	struct tensorfs_call call = *made;

	call.client = tensorfs_client(client_connect(a.node));
	assert_int_equal(call_run(a.root, TENSORFS_IOC_RELEASE, &call), -EINVAL);
	call = *made;
	call.entry.handle = ~call.entry.handle;
	assert_int_equal(call_run(a.root, TENSORFS_IOC_PUBLISH, &call), -EINVAL);
	call = *made;
	assert_int_equal(call_run(a.root, TENSORFS_IOC_PUBLISH, &call), 0);
	call = *made;
	assert_int_equal(call_run(a.root, TENSORFS_IOC_PUBLISH, &call), -EINVAL);
	call = *made;
	assert_int_equal(call_run(a.root, TENSORFS_IOC_RELEASE, &call), -EINVAL);
	assert_settles(a.node, MIB);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(info_describes_the_node_on_any_descriptor),
		cmocka_unit_test(tensor_goes_from_alloc_to_release_by_ioctls),
		cmocka_unit_test(recv_takes_the_value_of_an_edge_key),
		cmocka_unit_test(calls_without_memory_need_no_client),
		cmocka_unit_test(deadline_is_reported_in_the_status),
		cmocka_unit_test(signal_interrupts_a_waiting_ioctl),
		cmocka_unit_test(open_key_gives_a_pointer_that_lasts_until_it_is_closed),
		cmocka_unit_test(only_a_key_open_for_reading_has_a_pointer),
		cmocka_unit_test(stop_ends_the_daemon),
		cmocka_unit_test(unknown_ioctls_are_refused),
		cmocka_unit_test(malformed_calls_are_refused),
		cmocka_unit_test(daemon_checks_descs_itself),
		cmocka_unit_test(handle_works_once_and_only_for_its_client),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}

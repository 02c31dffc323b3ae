#include "tests/harness/node.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/harness/case.h"
#include "tests/harness/file.h"
#include "tests/harness/sys.h"

#define ANY_PORT "127.0.0.1:0"

enum {
	NODES_MAX = 64,
	LETTERS = 26
};

static struct node nodes[NODES_MAX];
static size_t node_count;

const char *outside(const char *name)
{
	return format("%s/%s", case_folder(), name);
}

const char *at(const struct node *node, const char *path, ...)
{
	va_list arguments;

	va_start(arguments, path);
	const char *inside = vformat(path, arguments);

	va_end(arguments);
	if (!node->mount)
		fail_because("node %s has no mount; call require_mounts() first", node->name);
	return format("%s/%s", node->mount, inside);
}

struct node *node_create(struct node *lead, const char *flags)
{
	if (node_count == NODES_MAX)
		fail_because("a case can have only %d nodes", NODES_MAX);
	size_t index = node_count++;
	struct node *node = &nodes[index];

	node->name = index < LETTERS ? format("%c", 'a' + (int)index) : format("n%zu", index);
	node->state = format("%s.state", outside(node->name));
	node->flags = flags;
	node->lead = lead;
	node->address = lead ? ANY_PORT : NULL;
	if (case_uses_mounts()) {
		node->mount = outside(node->name);
		must(mkdir(node->mount, 0755));
	} else {
		node->socket = format("%s.sock", outside(node->name));
	}
	return node;
}

/* What the node's own flags give for an option, or NULL. */
static const char *flag_value(const struct node *node, const char *option)
{
	const char *found = strstr(node->flags, format("%s ", option));

	if (!found)
		return NULL;
	found += strlen(option) + 1;
	return format("%.*s", (int)strcspn(found, " "), found);
}

struct child *node_command(const struct node *node, bool foreground)
{
	const char *const defaults[][2] = {
		{ "--name", node->name },
		{ "--state", node->state },
		{ "--secret-file", outside("secret") },
		{ "--gpus", "none" },
		{ "--host-memory", "256M" },
		{ "--timeout", format("%d", 2 * patience_ms() / 1000) },
		{ "--listen", node->lead ? ANY_PORT : node->address },
		{ "--join", node->lead ? node->lead->address : NULL },
	};
	const char *flags = node->flags;

	for (size_t i = 0; i < COUNT_OF(defaults); i++)
		if (defaults[i][1] && !flag_value(node, defaults[i][0]))
			flags = format("%s %s '%s'", flags, defaults[i][0], defaults[i][1]);
	if (!node->mount)
		return child_tensorfs("serve --socket '%s' %s%s", node->socket,
				      foreground ? "-f " : "", flags);
	return child_tensorfs("mount '%s' %s%s%s", node->mount, foreground ? "-f " : "",
			      case_uses_page_cache() ? "--page-cache " : "", flags);
}

static bool answers(struct node *node)
{
	if (!child_running(node->daemon))
		fail_because("node %s ended with status %d", node->name, node->daemon->status);
	return sys_try_read(node, "status") != NULL;
}

static bool has_in_view(const struct node *observer, const struct node *node)
{
	return same_text(
		       sys_cell(observer, "nodes", "INCARNATION", node_incarnation(node), "STATE"),
		       "up") &&
	       same_text(sys_status(observer, "view"), sys_status(node, "view"));
}

static void await_cluster(const struct node *node)
{
	const struct node *lead = node->lead ? node->lead : node;

	for (const struct node *other = nodes; other < nodes + node_count; other++) {
		if (other == node || (other != lead && other->lead != lead))
			continue;
		if (other->daemon && !process_stopped(other->daemon->pid))
			assert_eventually(has_in_view(other, node) && has_in_view(node, other));
	}
}

static void stop_at_end(void *argument)
{
	struct node *node = argument;

	if (node->daemon)
		node_stop(node);
}

void node_await_start(struct node *node, struct child *daemon)
{
	const char *advertised = flag_value(node, "--advertise");

	node->daemon = daemon;
	daemon->name = format("node %s", node->name);
	defer(stop_at_end, node);
	assert_eventually(answers(node));
	if (node->address)
		node->address = advertised ? advertised : sys_status(node, "address");
	await_cluster(node);
}

void node_start(struct node *node)
{
	node_await_start(node, node_command(node, true));
}

void node_start_detached(struct node *node)
{
	assert_exit(node_command(node, false), 0);
	pid_t pid = (pid_t)strtol(sys_status(node, "pid"), NULL, 10);

	node_await_start(node, child_adopt(pid, format("%s/log", node->state)));
}

const char *node_refusal(const struct node *node, int status)
{
	struct child *command = node_command(node, false);

	assert_exit(command, status);
	assert_false(node_mounted(node));
	return child_output(command);
}

struct node *node_alone(const char *flags)
{
	struct node *node = node_create(NULL, flags);

	node_start(node);
	return node;
}

struct node *node_lead(const char *flags)
{
	struct node *node = node_create(NULL, flags);

	node->address = ANY_PORT;
	node_start(node);
	return node;
}

struct node *node_join(struct node *lead, const char *flags)
{
	struct node *node = node_create(lead, flags);

	node_start(node);
	return node;
}

struct cluster cluster_pair(const char *flags)
{
	struct node *lead = node_lead(flags);

	return (struct cluster){ .a = lead, .b = node_join(lead, flags) };
}

struct cluster cluster_trio(const char *flags)
{
	struct cluster cluster = cluster_pair(flags);

	cluster.c = node_join(cluster.a, flags);
	return cluster;
}

bool node_mounted(const struct node *node)
{
	return node->mount &&
	       strstr(read_text("/proc/self/mounts"), format(" %s ", node->mount)) != NULL;
}

void node_await_stop(struct node *node)
{
	assert_exit(node->daemon, 0);
	node->daemon = NULL;
	assert_false(node_mounted(node));
}

void node_stop(struct node *node)
{
	node_thaw(node);
	child_signal(node->daemon, SIGTERM);
	node_await_stop(node);
}

void node_kill(struct node *node)
{
	child_signal(node->daemon, SIGKILL);
	assert_exit(node->daemon, SIGNALLED(SIGKILL));
	node->daemon = NULL;
}

void node_freeze(struct node *node)
{
	child_signal(node->daemon, SIGSTOP);
	assert_eventually(process_stopped(node->daemon->pid));
}

void node_thaw(struct node *node)
{
	child_signal(node->daemon, SIGCONT);
}

struct child *waiter_start(const struct node *node, const char *path)
{
	uint64_t before = sys_metric(node, "tensorfs_waiters");
	struct child *reader = reader_start(at(node, "%s", path));

	assert_eventually(!child_running(reader) || sys_metric(node, "tensorfs_waiters") > before);
	if (!child_running(reader))
		fail_because("%s did not wait: %s", reader->name, strerror(reader->status));
	return reader;
}

const char *node_incarnation(const struct node *node)
{
	return sys_status(node, "incarnation");
}

void secret_write(const char *name, const char *text)
{
	write_text(outside("secret.new"), text);
	must(chmod(outside("secret.new"), 0600));
	must(rename(outside("secret.new"), outside(name)));
}

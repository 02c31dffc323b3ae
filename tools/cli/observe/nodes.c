/* tensorfs nodes: who is in the cluster, as one node sees it. */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <tensorfs/ioctl.h>

#include "cluster/view/view.h"
#include "common/columns.h"
#include "common/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

#define FORGET_TIMEOUT_MS 5000
#define POLL_US 20000

/* Apart from EXIT_FAILURE, so that a script does not take a broken mount for a dead task. */
#define EXIT_NOT_ALIVE 3

#define HEADER "NAME INCARNATION ADDRESS TASK ROLE STATE"

static const char *const fields[] = { "name", "incarnation", "address", "task", "role", "state" };

static const char help[] =
	"Usage: tensorfs nodes [PATH] [NODE] [--json]\n"
	"       tensorfs nodes [PATH] --forget NODE\n\n"
	"Lists the members of the cluster, as the node at PATH sees them.\n"
	"NODE is a name or a task. With one, the exit status is 0 if it is up, and 3 if not.\n\n" TFS_HELP_PATH
	"  --json         print a JSON array\n"
	"  --forget NODE  give up an unreachable member for good, with the tensors that only it\n"
	"                 holds; if it was only cut off, it stops when it comes back\n\n"
	"Examples:\n\n"
	"  tensorfs nodes ~/a worker:1 || echo 'worker:1 is not there'\n"
	"  tensorfs nodes ~/a --forget gpu17";

struct request {
	struct tfs_target *target;
	const char *node;
	bool forgets, wants_json;
};

static const char *field(const json_t *member, const char *name)
{
	const char *text = json_string_value(json_object_get(member, name));

	return text ? text : "";
}

static json_t *parse_row(char *line)
{
	json_t *member = json_object();
	char *rest = NULL;

	for (size_t i = 0; i < TFS_COUNT(fields); i++) {
		const char *cell = strtok_r(i ? NULL : line, " \n", &rest);

		json_object_set_new(member, fields[i],
				    cell && strcmp(cell, "-") != 0 ? tfs_json_text(cell)
								   : json_null());
	}
	return member;
}

static bool is_named(const json_t *member, const char *node)
{
	char task[TFS_TASK_MAX + 1];

	return tfs_task_parse(node, task) ? !strcmp(field(member, "name"), node)
					  : !strcmp(field(member, "task"), task);
}

/* Replaces what `members` holds with the rows of .sys/nodes that the request is about. */
static int read_members(const struct request *request, json_t *members, struct tfs_why *why)
{
	char *table;
	int err = tfs_target_read(request->target, "nodes", "", &table, why);
	char *rest = table, *line;

	json_array_clear(members);
	for (size_t row = 0; (line = strsep(&rest, "\n")) && *line; row++) {
		json_t *member = parse_row(line);

		if (row && (!request->node || is_named(member, request->node)))
			json_array_append(members, member);
		json_decref(member);
	}
	free(table);
	return err;
}

static void print_table(const json_t *members)
{
	struct tfs_columns table;
	struct tfs_buf text = { 0 };

	tfs_columns_init(&table, HEADER);
	for (size_t row = 0; row < json_array_size(members); row++)
		for (size_t i = 0; i < TFS_COUNT(fields); i++)
			tfs_cell_text(&table, field(json_array_get(members, row), fields[i]));
	tfs_columns_print(&table, &text);
	fwrite(text.data, 1, text.size, stdout);
	tfs_buf_finish(&text);
}

static int list(const struct request *request, const json_t *members)
{
	const json_t *first = json_array_get(members, 0);

	if (request->wants_json)
		tfs_print_json(members);
	else if (first)
		print_table(members);
	else
		tfs_print_line(stdout, TFS_PLAIN, "%s is not in the cluster", request->node);
	return !request->node || !strcmp(field(first, "state"), "up") ? EXIT_SUCCESS
								      : EXIT_NOT_ALIVE;
}

static int forget_by_mount(const char *mount, const char *name, struct tfs_why *why)
{
	struct tensorfs_forget forget = { .abi_version = TENSORFS_ABI_VERSION };
	int fd = open(mount, O_RDONLY | O_DIRECTORY | O_CLOEXEC), err = 0;

	tfs_copy_text(forget.node, sizeof(forget.node), name);
	if (fd < 0 || ioctl(fd, TENSORFS_IOC_FORGET, &forget))
		err = tfs_fail_errno(why, "cannot ask the node at %s", mount);
	else if (forget.status)
		err = tfs_fail(why, forget.status, "%s", forget.message);
	if (fd >= 0)
		close(fd);
	return err;
}

/* The node only passes the request on to the lead, so this waits for the member to go. */
static int forget(const struct request *request, json_t *members, struct tfs_why *why)
{
	uint64_t deadline_ms = tfs_now_ms() + FORGET_TIMEOUT_MS;
	json_t *member = json_incref(json_array_get(members, 0));

	if (!member)
		return tfs_fail(why, -ENOENT,
				"%s is not in the cluster; tensorfs nodes lists who is",
				request->node);

	const struct tfs_target *target = request->target;
	const char *name = field(member, "name");
	int err = target->fs ? tfs_library_result(tensorfs_forget(target->fs, name, NULL), why)
			     : forget_by_mount(target->path, name, why);

	while (!err && !strcmp(field(json_array_get(members, 0), "incarnation"),
			       field(member, "incarnation"))) {
		usleep(POLL_US);
		err = tfs_now_ms() < deadline_ms
			      ? read_members(request, members, why)
			      : tfs_fail(
					why, -ETIMEDOUT,
					"%s is still a member; if the lead hears it, stop it instead",
					request->node);
	}
	if (!err)
		printf("forgot node %s\n", name);
	json_decref(member);
	return err;
}

static int list_or_forget(const struct request *request)
{
	json_t *members = json_array();
	struct tfs_why why;
	int status = EXIT_SUCCESS;

	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);
	if (tfs_target_reach(request->target, &why) || read_members(request, members, &why) ||
	    (request->forgets && forget(request, members, &why)))
		status = tfs_command_fail(&why);
	tfs_command_set_deadline(0);
	if (!status && !request->forgets)
		status = list(request, members);
	json_decref(members);
	return status;
}

/* One word alone is the PATH, unless it is a task, or a valid name that no file has. */
static bool is_node(const char *word)
{
	char task[TFS_TASK_MAX + 1];

	return !tfs_task_parse(word, task) ||
	       (tfs_node_name_is_valid(word) && access(word, F_OK) && errno == ENOENT);
}

static int run(const struct tfs_arguments *arguments)
{
	struct request request = { arguments->node, arguments->forget, arguments->forget != NULL,
				   arguments->wants_json };
	char **words = arguments->words;
	size_t count = arguments->count;
	struct tfs_why why;

	if (!request.forgets && (count == 2 || (count == 1 && is_node(words[0]))))
		request.node = words[--count];
	if (count > 1)
		return tfs_command_misuse("nodes", "it takes %s", tfs_nodes_command.takes);
	if (request.node && !*request.node)
		return tfs_command_misuse("nodes", "the node's name is empty");
	if (tfs_target_init(request.target, count ? words[0] : NULL, &why))
		return tfs_command_misuse("nodes", "%s", why.text);
	return list_or_forget(&request);
}

const struct tfs_command tfs_nodes_command = {
	.name = "nodes",
	.summary = "list the members, or ask whether one is alive",
	.help = help,
	.options = { "json", "forget" },
	.takes = "one mount or socket, and one node",
	.max_words = 2,
	.run = run,
};

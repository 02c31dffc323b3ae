#include "cluster/spec.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "common/alloc.h"
#include "common/text.h"

#define EXAMPLE "{\"worker\": [\"a:7000\", \"b:7000\"]}"
#define BLANKS " \t\r\n"
#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789._-"
#define IPV6_LETTERS HOST_LETTERS ":%"

static bool is_address(const char *text)
{
	bool is_v6 = *text == '[';
	size_t length = strspn(text + is_v6, is_v6 ? IPV6_LETTERS : HOST_LETTERS);
	const char *rest = text + is_v6 + length;
	uint64_t port = 0;

	if (is_v6 && *rest++ != ']')
		return false;
	return length && *rest == ':' && !tfs_parse_u64(rest + 1, &port) && port &&
	       port <= UINT16_MAX;
}

/* In one spelling, so that two tasks at one address are found out. */
static bool take_address(const char *text, char address[TFS_SPEC_ADDRESS_MAX + 1])
{
	text += strspn(text, BLANKS);
	if (!strncasecmp(text, "grpc://", strlen("grpc://")))
		text += strlen("grpc://");

	size_t length = strlen(text);

	while (length && strchr(BLANKS, text[length - 1]))
		length--;
	if (length > TFS_SPEC_ADDRESS_MAX)
		return false;
	for (size_t i = 0; i < length; i++)
		address[i] = (char)tolower((unsigned char)text[i]);
	address[length] = '\0';
	return is_address(address);
}

static int name_task(const char *job, const char *index, char task[TFS_TASK_MAX + 1],
		     struct tfs_why *why)
{
	char text[2 * TFS_TASK_MAX];

	if (snprintf(text, sizeof(text), "%s:%s", job, index) >= (int)sizeof(text) ||
	    tfs_task_parse(text, task))
		return tfs_fail(
			why, -EINVAL,
			"'%.80s' is not a task; name a job with letters, digits and _, and number its tasks from 0",
			text);
	return 0;
}

static int check_unique(const struct tfs_cluster_spec *spec, const struct tfs_spec_task *task,
			struct tfs_why *why)
{
	for (const struct tfs_spec_task *it = spec->tasks; it != task; it++) {
		if (!strcmp(it->task, task->task))
			return tfs_fail(why, -EINVAL, "task %s is listed twice; remove one",
					task->task);
		if (!strcmp(it->address, task->address))
			return tfs_fail(why, -EINVAL,
					"tasks %s and %s are both at %s; give each its own port",
					it->task, task->task, task->address);
	}
	return 0;
}

static int add_task(struct tfs_cluster_spec *spec, const char *job, const char *index,
		    const json_t *address, struct tfs_why *why)
{
	if (spec->count == TFS_MEMBERS_MAX)
		return tfs_fail(why, -EINVAL, "a cluster can have at most %d tasks",
				TFS_MEMBERS_MAX);
	if (!(spec->count & (spec->count - 1)))
		spec->tasks =
			tfs_realloc(spec->tasks, (2 * spec->count + 1) * sizeof(*spec->tasks));

	struct tfs_spec_task *task = &spec->tasks[spec->count++];
	int err = name_task(job, index, task->task, why);

	if (err)
		return err;
	if (!json_is_string(address))
		return tfs_fail(why, -EINVAL,
				"task %s needs an address in quotes, like \"host:7000\"",
				task->task);
	if (!take_address(json_string_value(address), task->address))
		return tfs_fail(
			why, -EINVAL,
			"task %s is at '%.80s', which is not HOST:PORT; write it like host:7000, 10.0.0.1:7000 or [fd00::1]:7000",
			task->task, json_string_value(address));
	return check_unique(spec, task, why);
}

static int compare_indexes(const void *left, const void *right)
{
	const struct tfs_spec_task *a = left, *b = right;

	return strverscmp(a->task, b->task);
}

static int add_listed_tasks(struct tfs_cluster_spec *spec, const char *job, const json_t *tasks,
			    struct tfs_why *why)
{
	int err = 0;

	for (size_t i = 0; !err && i < json_array_size(tasks); i++) {
		char index[24];

		snprintf(index, sizeof(index), "%zu", i);
		err = add_task(spec, job, index, json_array_get(tasks, i), why);
	}
	return err;
}

static int add_numbered_tasks(struct tfs_cluster_spec *spec, const char *job, json_t *tasks,
			      struct tfs_why *why)
{
	size_t first = spec->count;
	int err = 0;

	for (void *it = json_object_iter(tasks); it && !err; it = json_object_iter_next(tasks, it))
		err = add_task(spec, job, json_object_iter_key(it), json_object_iter_value(it),
			       why);
	if (!err && spec->count > first)
		qsort(spec->tasks + first, spec->count - first, sizeof(*spec->tasks),
		      compare_indexes);
	return err;
}

static int add_job(struct tfs_cluster_spec *spec, const char *job, json_t *tasks,
		   struct tfs_why *why)
{
	if (json_is_array(tasks))
		return add_listed_tasks(spec, job, tasks, why);
	if (json_is_object(tasks))
		return add_numbered_tasks(spec, job, tasks, why);
	return tfs_fail(why, -EINVAL, "job '%.80s' needs a list of addresses, as in " EXAMPLE, job);
}

static int add_defined_jobs(struct tfs_cluster_spec *spec, const json_t *jobs, struct tfs_why *why)
{
	int err = 0;

	for (size_t i = 0; !err && i < json_array_size(jobs); i++) {
		const json_t *job = json_array_get(jobs, i);
		const char *name = json_string_value(json_object_get(job, "name"));

		err = name ? add_job(spec, name, json_object_get(job, "tasks"), why)
			   : tfs_fail(why, -EINVAL, "entry %zu of \"job\" needs a \"name\"", i + 1);
	}
	return err;
}

static int add_jobs(struct tfs_cluster_spec *spec, json_t *jobs, struct tfs_why *why)
{
	const json_t *defined = json_object_get(jobs, "job");
	int err = 0;

	if (!json_is_object(jobs))
		return tfs_fail(why, -EINVAL,
				"a cluster gives each job's addresses, as in " EXAMPLE);
	if (json_is_object(json_array_get(defined, 0)))
		return add_defined_jobs(spec, defined, why);
	for (void *it = json_object_iter(jobs); it && !err; it = json_object_iter_next(jobs, it))
		err = add_job(spec, json_object_iter_key(it), json_object_iter_value(it), why);
	return err;
}

/* Templates often leave the index in quotes, and TensorFlow takes a missing one for 0. */
static int take_own_task(struct tfs_cluster_spec *spec, const json_t *task, struct tfs_why *why)
{
	const char *job = json_string_value(json_object_get(task, "type"));
	const json_t *index = json_object_get(task, "index");
	char number[24];

	if (!task || json_is_null(task) || (json_is_object(task) && !json_object_size(task)))
		return 0;
	if (!job || (index && !json_is_integer(index) && !json_is_string(index)))
		return tfs_fail(why, -EINVAL,
				"\"task\" should be like {\"type\": \"worker\", \"index\": 0}");
	snprintf(number, sizeof(number), "%lld", (long long)json_integer_value(index));
	return name_task(job, json_is_string(index) ? json_string_value(index) : number,
			 spec->own_task, why);
}

static int take_document(struct tfs_cluster_spec *spec, json_t *document, struct tfs_why *why)
{
	json_t *cluster = json_object_get(document, "cluster");
	const json_t *task = json_object_get(document, "task");

	if (!cluster && !json_object_get(task, "type") && !json_object_get(document, "environment"))
		return add_jobs(spec, document, why);

	int err = cluster ? add_jobs(spec, cluster, why) : 0;

	return err ? err : take_own_task(spec, task, why);
}

static bool starts_with(struct tfs_bytes bytes, const char *start)
{
	return bytes.size >= strlen(start) && !memcmp(bytes.data, start, strlen(start));
}

static int load(struct tfs_bytes json, json_t **document, struct tfs_why *why)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	size_t skipped = starts_with(json, byte_order_mark) ? strlen(byte_order_mark) : 0;
	json_error_t error;

	if (json.size == skipped)
		return tfs_fail(why, -EINVAL, "it is empty; write a cluster like " EXAMPLE);
	if (json.size > TFS_CLUSTER_SPEC_MAX)
		return tfs_fail(why, -EINVAL, "it is over %s, which no cluster needs",
				tfs_size_text(TFS_CLUSTER_SPEC_MAX).text);
	if (memchr(json.data, 0, json.size))
		return tfs_fail(why, -EINVAL, "it is UTF-16 or not text at all; save it as UTF-8");
	*document = json_loadb((const char *)json.data + skipped, json.size - skipped,
			       JSON_REJECT_DUPLICATES, &error);
	if (*document)
		return 0;
	return tfs_fail(
		why, -EINVAL, "line %d, column %d: %s; %s", error.line, error.column, error.text,
		json_error_code(&error) == json_error_duplicate_key
			? "remove or rename one of the two"
			: "JSON has plain double quotes, no comments, and commas only between items");
}

int tfs_cluster_spec_parse(struct tfs_bytes json, struct tfs_cluster_spec *spec,
			   struct tfs_why *why)
{
	json_t *document = NULL;
	int err = load(json, &document, why);

	*spec = (struct tfs_cluster_spec){ 0 };
	if (!err)
		err = take_document(spec, document, why);
	json_decref(document);
	if (err)
		tfs_cluster_spec_finish(spec);
	return err;
}

void tfs_cluster_spec_finish(struct tfs_cluster_spec *spec)
{
	free(spec->tasks);
	*spec = (struct tfs_cluster_spec){ 0 };
}

const struct tfs_spec_task *tfs_cluster_spec_find(const struct tfs_cluster_spec *spec,
						  const char *task)
{
	for (size_t i = 0; i < spec->count; i++)
		if (!strcmp(spec->tasks[i].task, task))
			return &spec->tasks[i];
	return NULL;
}

#include "tools/cli/observe/report.h"

#include <string.h>

#include "kvstore/etcd/client.h"
#include "tools/cli/observe/reasons.h"

#define QUESTION "status\nmemory\nwaiting\ntransfers\ntraffic\nsteps\n"

struct sources {
	json_t *status, *members, *aborted; /* of the node that is asked */
	json_t *answers;
};

/* Takes over `rows`. */
static json_t *describe_each(json_t *rows, json_t *(*describe)(const json_t *row))
{
	json_t *described = json_array();

	tfs_for_each_row (row, rows)
		json_array_append_new(described, describe(row));
	json_decref(rows);
	return described;
}

static json_t *describe_pool(const json_t *row)
{
	return json_pack("{so so so so so}", "space", tfs_row_string(row, "SPACE"), "capacity",
			 tfs_row_integer(row, "CAPACITY"), "used", tfs_row_integer(row, "USED"),
			 "kept", tfs_row_integer(row, "KEPT"), "evictable",
			 tfs_row_integer(row, "EVICTABLE"));
}

/* The disk is apart, since programs take every one of `pools` but the host's for a GPU's. */
static void add_memory(json_t *node, const json_t *facts, const json_t *memory)
{
	json_t *pools = json_array();

	json_object_set_new(node, "pools", pools);
	json_object_set_new(node, "spill", json_null());
	tfs_for_each_row (row, memory) {
		json_t *pool = describe_pool(row);

		if (tfs_row_is(row, "SPACE", "disk")) {
			json_object_set_new(pool, "folder", tfs_row_string(facts, "spill"));
			json_object_set_new(node, "spill", pool);
		} else {
			json_array_append_new(pools, pool);
		}
	}
}

static void add_facts(json_t *node, const json_t *status, const json_t *memory)
{
	static const char *const counts[] = { "keys", "clients", "publishes", "gets" };
	json_t *facts = tfs_rows_pivot(status);
	uint64_t waiters = tfs_row_count(facts, "waiters") + tfs_row_count(facts, "other-waiters");

	json_object_set_new(node, "version", tfs_row_string(facts, "version"));
	json_object_set_new(node, "uptime", json_real(tfs_row_real(facts, "uptime")));
	json_object_set_new(node, "transports", tfs_row_string(facts, "transports"));
	for (size_t i = 0; i < TFS_COUNT(counts); i++)
		json_object_set_new(node, counts[i], tfs_row_integer(facts, counts[i]));
	json_object_set_new(node, "waiters", json_integer((json_int_t)waiters));
	json_object_set_new(node, "cached_keys", tfs_row_integer(facts, "cached-keys"));
	add_memory(node, facts, memory);
	json_decref(facts);
}

static json_t *describe_node(const json_t *member, const json_t *answers)
{
	const char *name = tfs_row_text(member, "NAME");
	const json_t *status = tfs_answer_of(answers, "status", name);
	bool is_silent = !status && tfs_row_is(member, "STATE", "up");
	json_t *node = json_pack(
		"{so so so so so so}", "name", tfs_row_string(member, "NAME"), "state",
		is_silent ? json_string("silent") : tfs_row_string(member, "STATE"), "role",
		tfs_row_string(member, "ROLE"), "task", tfs_row_optional(member, "TASK"), "address",
		tfs_row_optional(member, "ADDRESS"), "incarnation",
		tfs_row_string(member, "INCARNATION"));

	if (status)
		add_facts(node, status, tfs_answer_of(answers, "memory", name));
	return node;
}

static double by_trouble(const json_t *node)
{
	return !tfs_row_is(node, "state", "up");
}

static json_t *describe_nodes(const struct sources *sources)
{
	json_t *nodes = json_array();

	tfs_for_each_row (member, sources->members)
		json_array_append_new(nodes, describe_node(member, sources->answers));
	tfs_rows_sort(nodes, by_trouble);
	return nodes;
}

static json_t *describe_pin(const json_t *row)
{
	bool is_named = !tfs_row_is(row, "STEP", "-");

	return json_pack("{so so so so so so so so so so}", "node", tfs_row_string(row, "NODE"),
			 "kind", tfs_row_string(row, "KIND"), "pid", tfs_row_integer(row, "PID"),
			 "command", tfs_row_optional(row, "COMMAND"), "peer",
			 tfs_row_optional(row, "PEER"), "space", tfs_row_string(row, "SPACE"),
			 "tensors", tfs_row_integer(row, "TENSORS"), "size",
			 tfs_row_integer(row, "SIZE"), "step", tfs_row_optional(row, "STEP"), "key",
			 is_named ? tfs_row_string(row, "KEY") : json_null());
}

static json_t *describe_aborted(const json_t *row)
{
	return json_pack("{so so}", "step", tfs_row_string(row, "STEP"), "reason",
			 tfs_row_string(row, "REASON"));
}

static double by_size(const json_t *row)
{
	return tfs_row_real(row, "size");
}

static double by_age(const json_t *row)
{
	return tfs_row_real(row, "AGE");
}

static void add_to_flow(json_t *flows, const json_t *row, const char *column)
{
	struct tfs_why name;
	uint64_t bytes = tfs_row_count(row, column);

	if (!bytes)
		return;
	tfs_why_set(&name, "%s %s %s", tfs_row_text(row, "NODE"), tfs_row_text(row, "PEER"),
		    tfs_row_text(row, "TRANSPORT"));
	if (!json_object_get(flows, name.text))
		json_object_set_new(flows, name.text,
				    json_pack("{so so so}", "from", tfs_row_optional(row, "PEER"),
					      "to", tfs_row_string(row, "NODE"), "transport",
					      tfs_row_string(row, "TRANSPORT")));

	json_t *flow = json_object_get(flows, name.text);

	bytes += tfs_row_count(flow, "bytes");
	json_object_set_new(flow, "bytes", json_integer((json_int_t)bytes));
}

/* As receivers count it, with what is under way, so that a large tensor shows while it moves. */
static json_t *describe_traffic(const json_t *answers)
{
	json_t *ended = tfs_answers_join(answers, "traffic");
	json_t *moving = tfs_answers_join(answers, "transfers");
	json_t *flows = json_object(), *traffic = json_array(), *flow;
	const char *name;

	tfs_for_each_row (row, ended)
		add_to_flow(flows, row, "RECEIVED");
	tfs_for_each_row (row, moving)
		if (tfs_row_is(row, "DIRECTION", "in"))
			add_to_flow(flows, row, "MOVED");
	json_object_foreach (flows, name, flow)
		json_array_append(traffic, flow);
	json_decref(flows);
	json_decref(moving);
	json_decref(ended);
	return traffic;
}

static const struct {
	const char *column, *member;
} step_sums[] = {
	{ "GPU", "gpu" },
	{ "HOST", "host" },
	{ "DISK", "disk" },
	{ "KEPT", "kept" },
	{ "HITS", "hits" },
	{ "MISSES", "misses" },
	{ "EVICTIONS", "evictions" },
};

/* `step` is a row of a node's table, or a sum of those. */
static void add_to_sum(json_t *sum, const json_t *step)
{
	for (size_t i = 0; i < TFS_COUNT(step_sums); i++) {
		const char *member = step_sums[i].member;
		uint64_t total = tfs_row_count(sum, member) + tfs_row_count(step, member) +
				 tfs_row_count(step, step_sums[i].column);

		json_object_set_new(sum, member, json_integer((json_int_t)total));
	}
}

static json_t *sum_for(json_t *sums, const json_t *row)
{
	const char *name = tfs_row_text(row, "STEP");

	if (!json_object_get(sums, name))
		json_object_set_new_nocheck(
			sums, name,
			json_pack("{so so so}", "step", tfs_row_string(row, "STEP"), "kind",
				  tfs_row_string(row, "KIND"), "quota",
				  tfs_row_count(row, "QUOTA") ? tfs_row_integer(row, "QUOTA")
							      : json_null()));
	return json_object_get(sums, name);
}

static double by_memory(const json_t *step)
{
	return tfs_row_real(step, "gpu") + tfs_row_real(step, "host") + tfs_row_real(step, "disk");
}

/* Nodes name only their largest steps, so this is the least that the cluster can have. */
static uint64_t count_steps(const json_t *answers, uint64_t named)
{
	uint64_t most = named;
	const char *node;
	json_t *rows;

	json_object_foreach (json_object_get(answers, "steps"), node, rows) {
		uint64_t count = 0;

		tfs_for_each_row (row, rows)
			count += tfs_row_count(row, "STEPS");
		most = tfs_max(most, count);
	}
	return most;
}

static void add_steps(json_t *report, const json_t *answers, size_t steps_max)
{
	json_t *rows = tfs_answers_join(answers, "steps"), *sums = json_object();
	json_t *steps = json_array(), *others = json_object(), *sum;
	const char *name;

	add_to_sum(others, NULL);
	tfs_for_each_row (row, rows)
		add_to_sum(tfs_is_step_row(row) ? sum_for(sums, row) : others, row);
	json_object_foreach (sums, name, sum)
		json_array_append(steps, sum);
	tfs_rows_sort(steps, by_memory);
	for (size_t i = steps_max; i < json_array_size(steps); i++)
		add_to_sum(others, json_array_get(steps, i));
	tfs_rows_keep(steps, steps_max);
	json_object_set_new(report, "step_count",
			    json_integer((json_int_t)count_steps(answers, json_object_size(sums))));
	json_object_set_new(report, "steps", steps);
	json_object_set_new(report, "other_steps", others);
	json_decref(sums);
	json_decref(rows);
}

static json_t *describe_cluster(const struct sources *sources, struct tfs_report_scope scope)
{
	json_t *facts = tfs_rows_pivot(sources->status), *nodes = describe_nodes(sources);
	json_t *pins = describe_each(tfs_answers_join(sources->answers, "pins"), describe_pin);
	uint64_t waiter_count = 0;

	tfs_for_each_row (node, nodes)
		waiter_count += tfs_row_count(node, "waiters");
	tfs_rows_sort(pins, by_size);

	json_t *report = json_pack(
		"{so so so so so sI s[] so so so}", "cluster", tfs_row_string(facts, "cluster"),
		"node", tfs_row_string(facts, "name"), "view", tfs_row_integer(facts, "view"),
		"frozen",
		tfs_row_is(facts, "frozen", "no") ? json_null() : tfs_row_string(facts, "frozen"),
		"nodes", nodes, "waiter_count", (json_int_t)waiter_count, "waiters", "pins", pins,
		"traffic", describe_traffic(sources->answers), "aborted",
		describe_each(json_incref(sources->aborted), describe_aborted));

	add_steps(report, sources->answers, scope.steps_max);
	if (!scope.has_pins)
		json_object_del(report, "pins");
	json_decref(facts);
	return report;
}

static int add_waiters(struct tfs_target *target, const json_t *answers, size_t waiters_max,
		       json_t *report, struct tfs_why *why)
{
	json_t *rows = tfs_answers_join(answers, "waiting");

	tfs_rows_sort(rows, by_age);
	tfs_rows_keep(rows, waiters_max);

	int err = tfs_reasons_find(target, rows, answers, json_object_get(report, "nodes"),
				   json_object_get(report, "waiters"), why);

	json_decref(rows);
	return err;
}

static int consult(struct tfs_target *target, struct tfs_report_scope scope,
		   struct sources *sources, struct tfs_why *why)
{
	int err = tfs_ask_node(target, "status", &sources->status, why);

	if (!err)
		err = tfs_ask_node(target, "nodes", &sources->members, why);
	if (!err)
		err = tfs_ask_node(target, "aborted", &sources->aborted, why);
	if (!err)
		err = tfs_ask_cluster(target, scope.has_pins ? QUESTION "pins\n" : QUESTION,
				      &sources->answers, why);
	return err;
}

int tfs_report_gather(struct tfs_target *target, struct tfs_report_scope scope, json_t **report,
		      struct tfs_why *why)
{
	struct sources sources = { 0 };
	int err = consult(target, scope, &sources, why);
	json_t *whole = err ? NULL : describe_cluster(&sources, scope);

	if (!err)
		err = add_waiters(target, sources.answers, scope.waiters_max, whole, why);
	*report = err ? NULL : json_incref(whole);
	json_decref(whole);
	json_decref(sources.status);
	json_decref(sources.members);
	json_decref(sources.aborted);
	json_decref(sources.answers);
	return err;
}

const char *tfs_mend_for_frozen(const json_t *facts)
{
	if (tfs_row_is(facts, "frozen", "etcd-full"))
		return TFS_ETCD_FULL_MEND;
	if (tfs_row_is(facts, "frozen", "no-lease"))
		return "bring etcd back, or this node's way to it";
	if (tfs_row_is(facts, "frozen", "no-lead"))
		return "start the lead again; if it is running, .sys/events says why it is not reached";
	return "bring the others back, or give them up with tensorfs nodes --forget";
}

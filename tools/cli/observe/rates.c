#include "tools/cli/observe/rates.h"

#include "common/why.h"

static struct tfs_why name_of_flow(const json_t *flow)
{
	struct tfs_why name;

	tfs_why_set(&name, "%s %s %s", tfs_row_text(flow, "from"), tfs_row_text(flow, "to"),
		    tfs_row_text(flow, "transport"));
	return name;
}

/* A new object, with the nodes and the flows of a report by name. A flow's name has spaces. */
static json_t *index_of(const json_t *report)
{
	json_t *index = json_object();

	tfs_for_each_row (node, json_object_get(report, "nodes"))
		json_object_set(index, tfs_row_text(node, "name"), node);
	tfs_for_each_row (flow, json_object_get(report, "traffic"))
		json_object_set(index, name_of_flow(flow).text, flow);
	return index;
}

/* By the node's own clock, which a slow answer does not skew. 0 unless it gave both. */
static double seconds_between(const json_t *now, const json_t *then)
{
	bool is_same = tfs_row_is(then, "incarnation", tfs_row_text(now, "incarnation"));
	double start = tfs_row_real(then, "uptime"), end = tfs_row_real(now, "uptime");

	return is_same && start > 0 && end > start ? end - start : 0;
}

static double rate_of(const json_t *now, const json_t *then, const char *counter, double seconds)
{
	double growth = tfs_row_real(now, counter) - tfs_row_real(then, counter);

	return seconds > 0 && growth > 0 ? growth / seconds : 0;
}

static void add_rate(json_t *row, const char *name, double rate)
{
	double rounded = (double)(uint64_t)((tfs_row_real(row, name) + rate) * 10 + 0.5) / 10;

	json_object_set_new(row, name, json_real(rounded));
}

static void rate_node(json_t *node, const json_t *earlier)
{
	const json_t *then = json_object_get(earlier, tfs_row_text(node, "name"));
	double seconds = seconds_between(node, then);

	add_rate(node, "publishes_per_second", rate_of(node, then, "publishes", seconds));
	add_rate(node, "gets_per_second", rate_of(node, then, "gets", seconds));
	add_rate(node, "received_per_second", 0);
	add_rate(node, "sent_per_second", 0);
}

static void rate_flow(json_t *flow, const json_t *present, const json_t *earlier)
{
	const char *name = tfs_row_text(flow, "to");
	json_t *receiver = json_object_get(present, name);
	double rate = rate_of(flow, json_object_get(earlier, name_of_flow(flow).text), "bytes",
			      seconds_between(receiver, json_object_get(earlier, name)));

	add_rate(flow, "bytes_per_second", rate);
	if (!tfs_row_is(flow, "transport", "copy"))
		add_rate(receiver, "received_per_second", rate);
	add_rate(json_object_get(present, tfs_row_text(flow, "from")), "sent_per_second", rate);
}

static double by_total(const json_t *flow)
{
	return tfs_row_real(flow, "bytes");
}

static double by_rate(const json_t *flow)
{
	return tfs_row_real(flow, "bytes_per_second");
}

void tfs_rates_add(json_t *report, const json_t *before)
{
	json_t *present = index_of(report), *earlier = index_of(before);
	json_t *traffic = json_object_get(report, "traffic");

	tfs_for_each_row (node, json_object_get(report, "nodes"))
		rate_node(node, earlier);
	tfs_for_each_row (flow, traffic)
		rate_flow(flow, present, earlier);
	tfs_rows_sort(traffic, by_total);
	tfs_rows_sort(traffic, by_rate);
	json_decref(present);
	json_decref(earlier);
}

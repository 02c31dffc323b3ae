#include "tools/cli/observe/timeline.h"

#include "common/buf.h"
#include "tools/cli/output.h"

/* Spans on one track must not overlap, so a process or a peer has several, up to this many. */
#define TRACKS_MAX 32

/* Takes over the event. */
static void emit(struct tfs_timeline *timeline, json_t *event)
{
	fputs(timeline->events++ ? ",\n" : "\n", timeline->out);
	json_dumpf(event, timeline->out, JSON_COMPACT | JSON_ENSURE_ASCII);
	json_decref(event);
}

static void emit_name(struct tfs_timeline *timeline, const char *what, const json_t *node,
		      uint64_t track, const char *name)
{
	emit(timeline, json_pack("{ss ss so sI s{so}}", "ph", "M", "name", what, "pid",
				 tfs_row_integer(node, "number"), "tid", (json_int_t)track, "args",
				 "name", tfs_json_text(name)));
}

static void set_count(json_t *row, const char *name, uint64_t count)
{
	json_object_set_new(row, name, json_integer((json_int_t)count));
}

/* Nodes and tracks share one counter: Perfetto takes a tid equal to the pid as the main thread. */
static json_t *node_named(struct tfs_timeline *timeline, const char *name)
{
	json_t *node = json_object_get(timeline->nodes, name);

	if (node)
		return node;
	node = json_pack("{sI s{}}", "number", (json_int_t)++timeline->last_track, "tracks");
	json_object_set_new_nocheck(timeline->nodes, name, node);
	emit_name(timeline, "process_name", node, 0, name);
	return node;
}

static struct tfs_why owner_of(const json_t *span)
{
	struct tfs_why owner;

	if (tfs_row_is(span, "KIND", "receive") || tfs_row_is(span, "KIND", "send"))
		tfs_why_set(&owner, "%s %s", tfs_row_is(span, "KIND", "send") ? "to" : "from",
			    tfs_row_text(span, "PEER"));
	else if (tfs_row_count(span, "PID"))
		tfs_why_set(&owner, "%s (pid %s)", tfs_row_text(span, "COMMAND"),
			    tfs_row_text(span, "PID"));
	else
		tfs_why_set(&owner, "files and copies");
	return owner;
}

/* A track of the span's owner that has been free since its start, or NULL. */
static json_t *find_track(struct tfs_timeline *timeline, const json_t *node, const json_t *span)
{
	struct tfs_why owner = owner_of(span);
	json_t *by_owner = json_object_get(node, "tracks");

	if (!json_object_get(by_owner, owner.text))
		json_object_set_new(by_owner, owner.text, json_array());

	json_t *tracks = json_object_get(by_owner, owner.text);

	tfs_for_each_row (track, tracks)
		if (tfs_row_count(track, "end") <= tfs_row_count(span, "START"))
			return track;
	if (json_array_size(tracks) == TRACKS_MAX)
		return NULL;

	json_t *track = json_pack("{sI}", "number", (json_int_t)++timeline->last_track);

	json_array_append_new(tracks, track);
	emit_name(timeline, "thread_name", node, timeline->last_track, owner.text);
	return track;
}

static json_t *title_of(const json_t *span)
{
	struct tfs_buf text = { 0 };

	tfs_buf_printf(&text, "%s ", tfs_row_text(span, "KIND"));
	if (tfs_row_is(span, "STEP", "-"))
		tfs_buf_printf(&text, "%s", tfs_size_text(tfs_row_count(span, "SIZE")).text);
	else
		tfs_buf_printf(&text, "%s/%s", tfs_row_text(span, "STEP"),
			       tfs_row_text(span, "KEY"));

	json_t *title = tfs_json_text((const char *)text.data);

	tfs_buf_finish(&text);
	return title;
}

static json_t *details_of(const json_t *span)
{
	json_t *details = json_pack("{so so so}", "status", tfs_row_string(span, "STATUS"), "bytes",
				    tfs_row_integer(span, "SIZE"), "transport",
				    tfs_row_optional(span, "TRANSPORT"));

	if (tfs_row_is(span, "STEP", "-"))
		json_object_set_new(details, "peer", tfs_row_optional(span, "PEER"));
	else
		json_object_update_new(details,
				       json_pack("{so so so}", "step", tfs_row_string(span, "STEP"),
						 "key", tfs_row_string(span, "KEY"), "pid",
						 tfs_row_integer(span, "PID")));
	return details;
}

static json_t *event_of(const json_t *node, const json_t *span, const char *phase, uint64_t time_us)
{
	return json_pack("{ss so so sI}", "ph", phase, "cat", tfs_row_string(span, "KIND"), "pid",
			 tfs_row_integer(node, "number"), "ts", (json_int_t)time_us);
}

/* For spans that find no free track. The viewer stacks such begin and end pairs by name. */
static void emit_async(struct tfs_timeline *timeline, const json_t *node, const json_t *span,
		       const char *phase, uint64_t time_us)
{
	json_t *event = event_of(node, span, phase, time_us);

	json_object_set_new(event, "name", tfs_row_string(span, "KIND"));
	json_object_set_new(event, "tid", tfs_row_integer(node, "number"));
	set_count(event, "id", timeline->spans);
	if (*phase == 'b')
		json_object_set_new(event, "args", details_of(span));
	emit(timeline, event);
}

static void add_span(struct tfs_timeline *timeline, const json_t *node, const json_t *span)
{
	uint64_t start_us = tfs_row_count(span, "START");
	uint64_t duration_us = tfs_row_count(span, "DURATION");
	json_t *track = find_track(timeline, node, span);

	timeline->spans++;
	if (!track) {
		emit_async(timeline, node, span, "b", start_us);
		emit_async(timeline, node, span, "e", start_us + duration_us);
		return;
	}

	json_t *event = event_of(node, span, "X", start_us);

	set_count(track, "end", start_us + duration_us);
	set_count(event, "dur", duration_us);
	json_object_set_new(event, "tid", tfs_row_integer(track, "number"));
	json_object_set_new(event, "name", title_of(span));
	json_object_set_new(event, "args", details_of(span));
	emit(timeline, event);
}

void tfs_timeline_begin(struct tfs_timeline *timeline, FILE *out)
{
	*timeline = (struct tfs_timeline){ out, json_object() };
	fputs("{\"traceEvents\":[", out);
}

void tfs_timeline_add(struct tfs_timeline *timeline, const char *name, const json_t *rows)
{
	json_t *node = node_named(timeline, name);

	tfs_for_each_row (span, rows) {
		uint64_t sequence = tfs_row_count(span, "SEQUENCE");

		timeline->lost += sequence - tfs_min(sequence, tfs_row_count(node, "next"));
		set_count(node, "next", sequence + 1);
		if (tfs_row_is(span, "KIND", "end"))
			json_object_set_new(node, "has_ended", json_true());
		else
			add_span(timeline, node, span);
	}
}

bool tfs_timeline_has_ended(const struct tfs_timeline *timeline, const char *node)
{
	return json_object_get(json_object_get(timeline->nodes, node), "has_ended");
}

void tfs_timeline_end(struct tfs_timeline *timeline)
{
	fputs("\n]}\n", timeline->out);
	json_decref(timeline->nodes);
}

#include "cluster/startup.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cluster/cluster.h"
#include "common/names.h"
#include "common/text.h"

#define START_TIMEOUT_MIN_MS 1000
#define TURN_MAX_MS 250

uint64_t tfs_start_timeout_ms(const struct tfs_cluster *cluster)
{
	return tfs_max(cluster->config->join_timeout_ms, START_TIMEOUT_MIN_MS);
}

/* Whoever typed the command sees no events until the node is ready, and so is told directly. */
static void tell(struct tfs_cluster *cluster, const char *reason)
{
	tfs_event(cluster->events, "waiting", "%s", reason);
	if (cluster->events->is_muted)
		fprintf(stderr, "tensorfs: still waiting: %s\n", reason);
}

bool tfs_start_wait_turn(struct tfs_start_wait *wait, const char *reason)
{
	struct tfs_cluster *cluster = wait->cluster;
	uint64_t now_ms = tfs_now_ms();
	uint64_t deadline_ms = cluster->forming_since_ms + tfs_start_timeout_ms(cluster);

	if (now_ms >= deadline_ms)
		return false;
	if (!wait->quiet_ms) {
		wait->quiet_ms = cluster->config->peer_timeout_ms;
		wait->tell_ms = now_ms + wait->quiet_ms;
	}
	if (now_ms >= wait->tell_ms && strcmp(reason, wait->told.text) != 0) {
		tell(cluster, reason);
		tfs_copy_text(wait->told.text, sizeof(wait->told.text), reason);
		wait->tell_ms = now_ms + wait->quiet_ms;
		wait->quiet_ms *= 2;
	}
	tfs_loop_turn(cluster->loop, tfs_min(deadline_ms, now_ms + TURN_MAX_MS));
	return true;
}

static bool is_task_up(const struct tfs_cluster *cluster, const char *task)
{
	const struct tfs_view *view = &cluster->membership.view;

	for (size_t i = 0; i < view->count; i++)
		if (!strcmp(view->members[i].task, task))
			return tfs_cluster_is_up(cluster, &view->members[i]);
	return false;
}

static size_t count_up(const struct tfs_cluster *cluster)
{
	const struct tfs_view *view = &cluster->membership.view;
	size_t count = 0;

	for (size_t i = 0; i < view->count; i++)
		count += tfs_cluster_is_up(cluster, &view->members[i]);
	return count;
}

static void list_missing_tasks(const struct tfs_cluster *cluster, struct tfs_names *missing)
{
	const struct tfs_cluster_spec *spec = &cluster->config->spec;
	struct tfs_why entry;

	for (size_t i = 0; i < spec->count; i++) {
		if (is_task_up(cluster, spec->tasks[i].task))
			continue;
		tfs_why_set(&entry, "%s at %s", spec->tasks[i].task, spec->tasks[i].address);
		tfs_names_add(missing, entry.text);
	}
}

static void describe(const struct tfs_cluster *cluster, struct tfs_why *why)
{
	const struct tfs_view *view = &cluster->membership.view;
	struct tfs_names up = { 0 }, missing = { 0 };
	bool knows_tasks = cluster->config->spec.count;

	for (size_t i = 0; i < view->count; i++)
		if (tfs_cluster_is_up(cluster, &view->members[i]) || !knows_tasks)
			tfs_names_add(tfs_cluster_is_up(cluster, &view->members[i]) ? &up
										    : &missing,
				      view->members[i].name);
	list_missing_tasks(cluster, &missing);
	tfs_why_set(why, "only %zu of %u nodes came (%s)", up.count, cluster->config->expect,
		    tfs_names_text(&up));
	if (missing.count)
		tfs_why_set(why, "%s; missing: %s", why->text, tfs_names_text(&missing));
}

int tfs_start_await_expected(struct tfs_cluster *cluster, struct tfs_why *why)
{
	struct tfs_start_wait wait = { .cluster = cluster };
	struct tfs_why reason = { "" };
	size_t described = 0, count;

	while (!cluster->should_stop && (count = count_up(cluster)) < cluster->config->expect) {
		/* Nodes that give up a moment before this one were not what it lacked. */
		if (count > described) {
			described = count;
			describe(cluster, &reason);
		}
		if (!tfs_start_wait_turn(&wait, reason.text))
			return tfs_fail(why, -ETIMEDOUT,
					"after %s s, %s; start the others, or raise --timeout",
					tfs_seconds_text(tfs_start_timeout_ms(cluster)).text,
					reason.text);
	}
	return 0;
}

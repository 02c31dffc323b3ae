#include "fs/store/retention.h"

#include <inttypes.h>

#include "cluster/cluster.h"
#include "common/alloc.h"
#include "common/text.h"

#define SWEEP_MS 500
#define IDLE_RESTS 5

struct tfs_retention {
	struct tfs_store *store;
	struct tfs_timer timer;
	struct tfs_request request;
	uint64_t activity;   /* at the last sweep */
	unsigned idle_rests; /* since then */
	bool is_held_up;     /* by a silent member, and has said so */
	struct tfs_buf filled;
	const char **old; /* into `filled`: the steps to remove, oldest last */
	size_t old_count;
};

/* By value, however many digits they have. */
static int newest_first(const void *left, const void *right)
{
	const char *a = *(const char *const *)left, *b = *(const char *const *)right;
	const char *a_digits = a + strspn(a, "0"), *b_digits = b + strspn(b, "0");
	size_t a_length = strlen(a_digits), b_length = strlen(b_digits);
	int order = a_length == b_length ? strcmp(b_digits, a_digits)
					 : (a_length < b_length) - (a_length > b_length);

	return order ? order : strcmp(b, a);
}

static const char *next_name(struct tfs_bytes *names)
{
	const char *name = names->data;
	size_t size = names->size ? strlen(name) + 1 : 0;

	*names = (struct tfs_bytes){ size ? name + size : NULL, names->size - size };
	return size ? name : NULL;
}

static void find_old(struct tfs_retention *retention)
{
	struct tfs_bytes names = tfs_buf_bytes(&retention->filled);
	const char **steps = tfs_realloc(retention->old, names.size / 2 * sizeof(*steps));
	const char *name, *previous = "";
	size_t count = 0, distinct = 0;

	while ((name = next_name(&names)))
		if (tfs_step_is_numbered(name))
			steps[count++] = name;
	qsort(steps, count, sizeof(*steps), newest_first);
	retention->old = steps;
	retention->old_count = 0;
	for (size_t i = 0; i < count; i++) {
		name = steps[i];
		if (strcmp(name, previous) != 0 &&
		    ++distinct > retention->store->config->keep_steps)
			steps[retention->old_count++] = name;
		previous = name;
	}
}

static void sweep(struct tfs_timer *timer);

static void rest(struct tfs_retention *retention)
{
	tfs_loop_after(retention->store->loop, &retention->timer, SWEEP_MS, sweep);
}

static void ask(struct tfs_retention *retention, struct tfs_request request)
{
	retention->request = request;
	tfs_core_submit(retention->store->core, &retention->request);
}

static const struct tfs_member *find_silent(struct tfs_cluster *cluster)
{
	const struct tfs_view *view = &cluster->membership.view;

	for (size_t i = 0; i < view->count; i++)
		if (!tfs_cluster_is_up(cluster, &view->members[i]) &&
		    !tfs_links_is_dead(&cluster->links, view->members[i].incarnation))
			return &view->members[i];
	return NULL;
}

/* A node that is only silent may be using any step, and did not answer. */
static bool has_heard_everyone(struct tfs_retention *retention)
{
	const struct tfs_member *silent = find_silent(retention->store->cluster);

	if (silent && !retention->is_held_up)
		tfs_event(
			retention->store->events, "unswept",
			"--keep-steps removes nothing while node %s is silent, since it may be using any step; bring it back, or give it up with tensorfs nodes --forget",
			silent->name);
	retention->is_held_up = silent;
	return !silent;
}

static void ask_if_busy(struct tfs_timer *timer);

/* Through the loop, since a lone node answers itself at once and would never let it turn. */
static void go_on(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_retention *retention = tfs_container_of(request, struct tfs_retention, request);

	if (retention->old_count)
		tfs_loop_after(retention->store->loop, &retention->timer, 0, ask_if_busy);
	else
		rest(retention);
}

static void remove_if_idle(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_retention *retention = tfs_container_of(request, struct tfs_retention, request);
	const char *step = retention->old[--retention->old_count];

	if (!has_heard_everyone(retention) || outcome->status) {
		retention->old_count = 0;
	} else if (!outcome->names.size) {
		tfs_event(retention->store->events, "swept",
			  "step %s is removed, as older than the newest %" PRIu64, step,
			  retention->store->config->keep_steps);
		ask(retention,
		    (struct tfs_request){ .verb = TFS_REMOVE_STEP, .step = step, .done = go_on });
		return;
	}
	retention->idle_rests = IDLE_RESTS; /* come back for it */
	go_on(request, outcome);
}

/*
 * A reader may start on a step between the answer that it is idle and its removal. To keep that gap
 * short, each step is asked about just before its removal.
 */
static void ask_if_busy(struct tfs_timer *timer)
{
	struct tfs_retention *retention = tfs_container_of(timer, struct tfs_retention, timer);

	ask(retention, (struct tfs_request){ .verb = TFS_LIST,
					     .flags = TFS_BUSY_ONLY,
					     .step = retention->old[retention->old_count - 1],
					     .done = remove_if_idle });
}

static void on_filled(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_retention *retention = tfs_container_of(request, struct tfs_retention, request);

	retention->filled.size = 0;
	tfs_buf_append(&retention->filled, outcome->names.data,
		       outcome->status ? 0 : outcome->names.size);
	find_old(retention);
	go_on(request, outcome);
}

/*
 * A new step mostly shows as a publish, a read or a key that lives here. An idle node asks too, but
 * less often: the lead, for one, is the home of no key.
 */
static void sweep(struct tfs_timer *timer)
{
	struct tfs_retention *retention = tfs_container_of(timer, struct tfs_retention, timer);
	struct tfs_core_counts counts = tfs_core_counts(retention->store->core);
	uint64_t activity = counts.publishes + counts.gets + counts.installs;

	if (activity == retention->activity && retention->idle_rests++ < IDLE_RESTS) {
		rest(retention);
		return;
	}
	retention->activity = activity;
	retention->idle_rests = 0;
	ask(retention,
	    (struct tfs_request){ .verb = TFS_LIST, .flags = TFS_FILLED_ONLY, .done = on_filled });
}

struct tfs_retention *tfs_retention_create(struct tfs_store *store)
{
	if (!store->config->keep_steps)
		return NULL;

	struct tfs_retention *retention = tfs_alloc(sizeof(*retention));

	retention->store = store;
	rest(retention);
	return retention;
}

void tfs_retention_destroy(struct tfs_retention *retention)
{
	if (!retention)
		return;
	tfs_loop_stop_timer(retention->store->loop, &retention->timer);
	tfs_buf_finish(&retention->filled);
	free(retention->old);
	free(retention);
}

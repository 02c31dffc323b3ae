#include "cluster/lead/query.h"

#include <errno.h>
#include <unistd.h>

#include "cluster/lead/join.h"
#include "common/alloc.h"

static void hang_up(struct tfs_member_query *query)
{
	for (size_t i = 0; i < query->view.count; i++) {
		tfs_dial_cancel(query->queried[i].dial);
		query->queried[i].dial = NULL;
	}
}

static void conclude(struct tfs_timer *timer)
{
	struct tfs_member_query *query = tfs_container_of(timer, struct tfs_member_query, deadline);

	hang_up(query);
	query->is_over = true;
	if (query->done)
		query->done(query);
}

static bool have_one_lead(const struct tfs_view *a, const struct tfs_view *b)
{
	const struct tfs_member *lead = tfs_view_lead(a);

	return lead && tfs_view_find(b, lead->incarnation);
}

static enum tfs_member_state take_answer(struct tfs_member_query *query, struct tfs_bytes answer)
{
	struct tfs_reader reader = tfs_reader_of(answer);
	enum tfs_member_state state = tfs_get_u8(&reader);
	struct tfs_view view;

	tfs_view_decode(&reader, &view);
	if (reader.failed || state < TFS_SEEKING || state > TFS_LEADING) {
		state = TFS_SILENT;
	} else if (state == TFS_FOLLOWING && !have_one_lead(&view, &query->view)) {
		state = TFS_ELSEWHERE;
	} else if (view.number > query->newest.number) {
		tfs_view_finish(&query->newest);
		query->newest = view;
		return state;
	}
	tfs_view_finish(&view);
	return state;
}

static void on_dialed(void *context, const struct tfs_dialed *dialed)
{
	struct tfs_queried_member *queried = context;
	struct tfs_member_query *query = queried->query;
	const struct tfs_member *member = &query->view.members[queried - query->queried];

	queried->dial = NULL;
	if (!dialed->status) {
		close(dialed->fd);
		queried->state = take_answer(query, dialed->answer);
	} else if (dialed->status == -ECONNREFUSED || dialed->status == -ESTALE) {
		queried->state = TFS_GONE;
	}
	if (!--query->pending || (member->is_lead && !dialed->status))
		tfs_loop_after(query->cluster->loop, &query->deadline, 0, conclude);
}

static void call_member(struct tfs_queried_member *queried, const struct tfs_member *member)
{
	struct tfs_member_query *query = queried->query;
	struct tfs_dialing dialing = { .endpoint = tfs_join_locate(query->cluster, member),
				       .incarnation = member->incarnation,
				       .purpose = TFS_FOR_JOIN,
				       .done = on_dialed,
				       .context = queried };

	/* The state folder's lock proves that this node's earlier incarnations have ended. */
	if (tfs_history_is_own(&query->cluster->history, member->incarnation) ||
	    !dialing.endpoint.any.sa_family) {
		queried->state = TFS_GONE;
		return;
	}
	queried->state = TFS_SILENT;
	queried->dial = tfs_dial(&query->cluster->listener, &dialing);
	query->pending++;
}

void tfs_member_query_start(struct tfs_member_query *query, struct tfs_cluster *cluster,
			    const struct tfs_view *view, tfs_member_query_fn *done)
{
	*query = (struct tfs_member_query){ .cluster = cluster, .done = done };
	query->queried = tfs_alloc((view->count + 1) * sizeof(*query->queried));
	for (size_t i = 0; i < view->count; i++) {
		tfs_view_add(&query->view, &view->members[i]);
		query->queried[i].query = query;
		call_member(&query->queried[i], &view->members[i]);
	}
	tfs_loop_after(cluster->loop, &query->deadline,
		       query->pending ? cluster->config->peer_timeout_ms : 0, conclude);
}

void tfs_member_query_take(struct tfs_member_query *query, struct tfs_cluster *cluster,
			   const struct tfs_view *view)
{
	tfs_member_query_start(query, cluster, view, NULL);
	while (query->pending && !query->is_over && !cluster->should_stop)
		tfs_loop_turn(cluster->loop, TFS_NEVER);
}

void tfs_member_query_finish(struct tfs_member_query *query)
{
	if (!query->cluster)
		return;
	hang_up(query);
	tfs_loop_stop_timer(query->cluster->loop, &query->deadline);
	tfs_view_finish(&query->view);
	tfs_view_finish(&query->newest);
	free(query->queried);
	*query = (struct tfs_member_query){ 0 };
}

enum tfs_member_state tfs_member_query_standing(const struct tfs_member_query *query,
						uint64_t incarnation)
{
	const struct tfs_member *member = tfs_view_find(&query->view, incarnation);

	return member ? query->queried[member - query->view.members].state : TFS_SILENT;
}

static enum tfs_member_state own_state(const struct tfs_cluster *cluster)
{
	if (tfs_joining(cluster)->is_elected)
		return TFS_LEADING;
	if (!cluster->membership.view.number)
		return TFS_SEEKING;
	return tfs_join_has_lead(cluster) ? TFS_FOLLOWING : TFS_ORPHANED;
}

void tfs_member_query_answer(const struct tfs_cluster *cluster, struct tfs_buf *answer)
{
	tfs_put_u8(answer, (uint8_t)own_state(cluster));
	tfs_view_encode(&cluster->membership.view, answer);
}

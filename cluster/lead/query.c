#include "cluster/lead/query.h"

#include <errno.h>
#include <unistd.h>

#include "cluster/lead/join.h"
#include "common/alloc.h"

static void hang_up(struct tfs_roll_call *call)
{
	for (size_t i = 0; i < call->view.count; i++) {
		tfs_dial_cancel(call->called[i].dial);
		call->called[i].dial = NULL;
	}
}

static void conclude(struct tfs_timer *timer)
{
	struct tfs_roll_call *call = tfs_container_of(timer, struct tfs_roll_call, deadline);

	hang_up(call);
	call->is_over = true;
	if (call->done)
		call->done(call);
}

static bool have_one_lead(const struct tfs_view *a, const struct tfs_view *b)
{
	const struct tfs_member *lead = tfs_view_lead(a);

	return lead && tfs_view_find(b, lead->incarnation);
}

static enum tfs_standing take_answer(struct tfs_roll_call *call, struct tfs_bytes answer)
{
	struct tfs_reader reader = tfs_reader_of(answer);
	enum tfs_standing standing = tfs_get_u8(&reader);
	struct tfs_view view;

	tfs_view_decode(&reader, &view);
	if (reader.failed || standing < TFS_SEEKING || standing > TFS_LEADING) {
		standing = TFS_SILENT;
	} else if (standing == TFS_FOLLOWING && !have_one_lead(&view, &call->view)) {
		standing = TFS_ELSEWHERE;
	} else if (view.number > call->newest.number) {
		tfs_view_finish(&call->newest);
		call->newest = view;
		return standing;
	}
	tfs_view_finish(&view);
	return standing;
}

static void on_dialed(void *context, const struct tfs_dialed *dialed)
{
	struct tfs_called *called = context;
	struct tfs_roll_call *call = called->call;
	const struct tfs_member *member = &call->view.members[called - call->called];

	called->dial = NULL;
	if (!dialed->status) {
		close(dialed->fd);
		called->standing = take_answer(call, dialed->answer);
	} else if (dialed->status == -ECONNREFUSED || dialed->status == -ESTALE) {
		called->standing = TFS_GONE;
	}
	if (!--call->pending || (member->is_lead && !dialed->status))
		tfs_loop_after(call->node->loop, &call->deadline, 0, conclude);
}

static void call_member(struct tfs_called *called, const struct tfs_member *member)
{
	struct tfs_roll_call *call = called->call;
	struct tfs_dialing dialing = { .endpoint = tfs_join_locate(call->node, member),
				       .incarnation = member->incarnation,
				       .purpose = TFS_FOR_JOIN,
				       .done = on_dialed,
				       .context = called };

	/* The state folder's lock proves that this node's earlier incarnations have ended. */
	if (tfs_history_is_own(&call->node->history, member->incarnation) ||
	    !dialing.endpoint.any.sa_family) {
		called->standing = TFS_GONE;
		return;
	}
	called->standing = TFS_SILENT;
	called->dial = tfs_dial(&call->node->gate, &dialing);
	call->pending++;
}

void tfs_roll_call_start(struct tfs_roll_call *call, struct tfs_node *node,
			 const struct tfs_view *view, tfs_roll_call_fn *done)
{
	*call = (struct tfs_roll_call){ .node = node, .done = done };
	call->called = tfs_alloc((view->count + 1) * sizeof(*call->called));
	for (size_t i = 0; i < view->count; i++) {
		tfs_view_add(&call->view, &view->members[i]);
		call->called[i].call = call;
		call_member(&call->called[i], &view->members[i]);
	}
	tfs_loop_after(node->loop, &call->deadline,
		       call->pending ? node->config->peer_timeout_ms : 0, conclude);
}

void tfs_roll_call_take(struct tfs_roll_call *call, struct tfs_node *node,
			const struct tfs_view *view)
{
	tfs_roll_call_start(call, node, view, NULL);
	while (call->pending && !call->is_over && !node->should_stop)
		tfs_loop_turn(node->loop, TFS_NEVER);
}

void tfs_roll_call_finish(struct tfs_roll_call *call)
{
	if (!call->node)
		return;
	hang_up(call);
	tfs_loop_stop_timer(call->node->loop, &call->deadline);
	tfs_view_finish(&call->view);
	tfs_view_finish(&call->newest);
	free(call->called);
	*call = (struct tfs_roll_call){ 0 };
}

enum tfs_standing tfs_roll_call_standing(const struct tfs_roll_call *call, uint64_t incarnation)
{
	const struct tfs_member *member = tfs_view_find(&call->view, incarnation);

	return member ? call->called[member - call->view.members].standing : TFS_SILENT;
}

static enum tfs_standing own_standing(const struct tfs_node *node)
{
	if (node->joining.is_elected)
		return TFS_LEADING;
	if (!node->membership.view.number)
		return TFS_SEEKING;
	return tfs_join_has_lead(node) ? TFS_FOLLOWING : TFS_ORPHANED;
}

void tfs_roll_call_answer(const struct tfs_node *node, struct tfs_buf *answer)
{
	tfs_put_u8(answer, (uint8_t)own_standing(node));
	tfs_view_encode(&node->membership.view, answer);
}

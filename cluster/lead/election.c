#include "cluster/lead/election.h"

#include <errno.h>
#include <string.h>

#include "cluster/cluster.h"
#include "cluster/discovery/record.h"
#include "cluster/discovery/store.h"
#include "cluster/lead/join.h"
#include "cluster/lead/query.h"
#include "common/alloc.h"
#include "common/path.h"

/* Parts of --peer-timeout: between looks at the board, and for a rival's claim to land. */
#define SEEKER_LOOKS 12
#define MEMBER_LOOKS 4
#define CLAIM_WAITS 6

/* A worker's visit to the board. If it still shows `expected`, and there is an update, posts it. */
struct visit {
	struct tfs_job job;
	struct tfs_buf expected, update, found;
	bool has_written;
	uint64_t took_ms;
	int err;
	struct tfs_why why;
};

struct tfs_discovery {
	struct tfs_node *node;
	struct tfs_board *board;
	struct tfs_workers *worker;
	struct visit visit;
	struct tfs_timer pause;
	struct tfs_roll_call call;
	struct tfs_view survivors;
	uint64_t doubted;  /* the silent lead that this node's claim replaced */
	uint64_t vouched;  /* one that then put its notice back, and so lives */
	uint64_t reported; /* a lead of another cluster that an event has named */
	bool is_failing;
};

static bool are_equal(const struct tfs_buf *a, const struct tfs_buf *b)
{
	return a->size == b->size && (!a->size || !memcmp(a->data, b->data, a->size));
}

static struct tfs_discovery *discovery_of(struct tfs_job *job)
{
	return tfs_container_of(job, struct tfs_discovery, visit.job);
}

static void run_visit(struct tfs_job *job)
{
	struct tfs_board *board = discovery_of(job)->board;
	struct visit *visit = &discovery_of(job)->visit;
	uint64_t started_ms = tfs_now_ms();

	visit->found.size = 0;
	visit->err = board->ops->read(board, &visit->found, &visit->why);
	visit->has_written =
		!visit->err && visit->update.size && are_equal(&visit->found, &visit->expected);
	if (visit->has_written)
		visit->err = board->ops->write(board, tfs_buf_bytes(&visit->update), &visit->why);
	visit->took_ms = tfs_now_ms() - started_ms;
}

static void on_visit(struct tfs_job *job);
static void rest(struct tfs_discovery *discovery);

static void look(struct tfs_timer *timer)
{
	struct tfs_discovery *discovery = tfs_container_of(timer, struct tfs_discovery, pause);

	discovery->visit.update.size = 0;
	if (tfs_join_has_lead(discovery->node))
		rest(discovery);
	else
		tfs_workers_submit(discovery->worker, &discovery->visit.job, run_visit, on_visit);
}

static void rest(struct tfs_discovery *discovery)
{
	const struct tfs_node *node = discovery->node;
	unsigned looks = node->membership.view.number ? MEMBER_LOOKS : SEEKER_LOOKS;

	tfs_loop_after(node->loop, &discovery->pause, node->config->peer_timeout_ms / looks, look);
}

/* Replaces what the last visit found with this node's notice, unless that is what it found. */
static void post(struct tfs_discovery *discovery)
{
	const struct tfs_membership *membership = &discovery->node->membership;
	struct visit *visit = &discovery->visit;

	visit->update.size = visit->expected.size = 0;
	tfs_notice_write(&membership->self,
			 membership->view.number ? &membership->view : &discovery->survivors,
			 &visit->update);
	tfs_buf_append(&visit->expected, visit->found.data, visit->found.size);
	if (are_equal(&visit->update, &visit->found))
		rest(discovery);
	else
		tfs_workers_submit(discovery->worker, &visit->job, run_visit, on_visit);
}

static void follow(struct tfs_discovery *discovery, const struct tfs_member *guide)
{
	tfs_join_aim(discovery->node, guide->address);
	rest(discovery);
}

static void claim(struct tfs_discovery *discovery)
{
	struct tfs_joining *joining = &discovery->node->joining;

	tfs_join_aim(discovery->node, NULL);
	joining->err = tfs_fail(&joining->why, -EAGAIN, "no lead has been elected yet");
	post(discovery);
}

/* A silent lead may yet return to its members, so only its own restart takes its place. */
static void consider_vacancy(struct tfs_discovery *discovery, const struct tfs_roll_call *call)
{
	const struct tfs_member *lead = &call->view.members[0];
	struct tfs_joining *joining = &discovery->node->joining;
	bool is_silent = call->called[0].standing == TFS_SILENT;

	if (is_silent && call->newest.number &&
	    strcmp(lead->name, discovery->node->config->name) != 0) {
		tfs_join_aim(discovery->node, NULL);
		joining->err = tfs_fail(
			&joining->why, -EHOSTDOWN,
			"the lead %s at %s is silent, though its members live; if it is dead, start a node with --name %s",
			lead->name, lead->address, lead->name);
		rest(discovery);
		return;
	}
	tfs_view_finish(&discovery->survivors);
	for (size_t i = 0; call->newest.number && i < call->view.count; i++)
		tfs_view_add(&discovery->survivors, &call->view.members[i]);
	discovery->doubted = is_silent ? lead->incarnation : 0;
	claim(discovery);
}

static void seek(struct tfs_discovery *discovery, const struct tfs_roll_call *call)
{
	if (call->called[0].standing == TFS_SEEKING) {
		rest(discovery);
		return;
	}

	/* A member that follows an unposted lead sends its callers there. */
	for (size_t i = 0; i < call->view.count; i++) {
		enum tfs_standing standing = call->called[i].standing;

		if (standing == TFS_ELSEWHERE || (!i && tfs_standing_is_present(standing))) {
			follow(discovery, &call->view.members[i]);
			return;
		}
	}
	consider_vacancy(discovery, call);
}

static bool has_succeeded(const struct tfs_view *rival, const struct tfs_node *node)
{
	for (size_t i = 0; i < rival->count; i++)
		if (tfs_view_find(&node->membership.view, rival->members[i].incarnation))
			return true;
	return false;
}

/* Another's notice is on the board. A mere claim is overwritten, but two leads do not fight. */
static void defend(struct tfs_discovery *discovery, const struct tfs_roll_call *call)
{
	const struct tfs_member *rival = &call->view.members[0];
	struct tfs_node *node = discovery->node;

	if (call->called[0].standing != TFS_LEADING) {
		post(discovery);
		return;
	}
	if (node->membership.view.count <= 1 || has_succeeded(&call->newest, node)) {
		tfs_event(&node->events, "expelled",
			  "this node stops: node %s at %s became the lead while it was unreachable",
			  rival->name, rival->address);
		node->exit_err = -ESTALE;
		node->should_stop = true;
	} else if (discovery->reported != rival->incarnation) {
		tfs_event(
			&node->events, "discovery",
			"%s names another live lead, node %s at %s, which newcomers will join; give each cluster its own --cluster-id",
			discovery->board->location, rival->name, rival->address);
	}
	discovery->reported = rival->incarnation;
	rest(discovery);
}

static void on_roll_call(struct tfs_roll_call *call)
{
	struct tfs_discovery *discovery = tfs_container_of(call, struct tfs_discovery, call);

	if (discovery->node->joining.is_elected)
		defend(discovery, call);
	else if (discovery->node->membership.view.number)
		rest(discovery);
	else
		seek(discovery, call);
	tfs_roll_call_finish(call);
}

static void on_notice(struct tfs_discovery *discovery, const struct tfs_view *notice)
{
	struct tfs_node *node = discovery->node;
	const struct tfs_member *lead = tfs_view_lead(notice);
	bool is_member = node->membership.view.number && !node->joining.is_elected;

	if (lead && lead->incarnation == discovery->doubted)
		discovery->vouched = lead->incarnation;
	if (!lead && is_member) {
		rest(discovery);
	} else if (!lead && !node->joining.is_elected) {
		claim(discovery);
	} else if (!lead || (lead->incarnation == node->incarnation && !is_member)) {
		node->joining.is_elected = true;
		post(discovery);
	} else if (is_member ||
		   (lead->incarnation == discovery->vouched && !node->joining.is_elected)) {
		follow(discovery, lead);
	} else {
		tfs_roll_call_start(&discovery->call, node, notice, on_roll_call);
	}
}

static void note_outcome(struct tfs_discovery *discovery)
{
	struct tfs_node *node = discovery->node;
	const struct visit *visit = &discovery->visit;

	if (visit->err && !node->membership.view.number)
		node->joining.err = tfs_fail(&node->joining.why, visit->err,
					     "%s; check --discovery", visit->why.text);
	else if (visit->err && !discovery->is_failing)
		tfs_event(&node->events, "discovery", "%s; the cluster goes on without it",
			  visit->why.text);
	discovery->is_failing = visit->err;
}

/* A write that failed may have landed all the same, at any time. */
static uint64_t claim_wait_ms(const struct tfs_discovery *discovery)
{
	uint64_t timeout_ms = discovery->node->config->peer_timeout_ms;
	const struct visit *visit = &discovery->visit;

	if (visit->err || discovery->doubted || visit->took_ms >= timeout_ms / CLAIM_WAITS)
		return timeout_ms * 3 / 2 + visit->took_ms;
	return timeout_ms / CLAIM_WAITS;
}

static void on_visit(struct tfs_job *job)
{
	struct tfs_discovery *discovery = discovery_of(job);
	struct tfs_node *node = discovery->node;
	struct tfs_view notice;

	if (node->membership.has_left)
		return;
	note_outcome(discovery);
	if (discovery->visit.has_written && !node->joining.is_elected) {
		tfs_loop_after(node->loop, &discovery->pause, claim_wait_ms(discovery), look);
	} else if (discovery->visit.has_written || discovery->visit.err) {
		rest(discovery);
	} else {
		tfs_notice_parse(tfs_buf_bytes(&discovery->visit.found), &notice);
		on_notice(discovery, &notice);
		tfs_view_finish(&notice);
	}
}

static int open_board(struct tfs_discovery *discovery, struct tfs_why *why)
{
	const struct tfs_config *config = discovery->node->config;
	const char *folder = strncmp(config->discovery, "dir:", strlen("dir:"))
				     ? NULL
				     : config->discovery + strlen("dir:");

	if (folder && *folder == '~')
		return tfs_fail(why, -EINVAL,
				"the shell leaves ~ alone after dir:; write $HOME instead");

	int err = folder ? tfs_make_folders(folder, 0777, why) : 0;

	return err ? err
		   : tfs_board_create(config->discovery, config->cluster_id, &discovery->board,
				      why);
}

int tfs_discovery_start(struct tfs_node *node, struct tfs_why *why)
{
	struct tfs_discovery *discovery = tfs_alloc(sizeof(*discovery));
	struct tfs_endpoint server;

	node->joining.discovery = discovery;
	discovery->node = node;
	discovery->worker = tfs_workers_create(node->loop, 1);

	int err = open_board(discovery, why);

	if (err)
		return err;

	bool has_server = discovery->board->server &&
			  tfs_endpoint_resolve(discovery->board->server, &server, 1, NULL) > 0;

	node->joining.target = discovery->board->location;
	err = tfs_cluster_listen(node, has_server ? &server : NULL, why);
	if (!err)
		look(&discovery->pause);
	return err;
}

const struct tfs_view *tfs_discovery_survivors(const struct tfs_node *node)
{
	const struct tfs_discovery *discovery = node->joining.discovery;

	return discovery && discovery->survivors.count ? &discovery->survivors : NULL;
}

void tfs_discovery_finish(struct tfs_node *node)
{
	struct tfs_discovery *discovery = node->joining.discovery;

	if (!discovery)
		return;
	tfs_loop_stop_timer(node->loop, &discovery->pause);
	tfs_roll_call_finish(&discovery->call);
	if (discovery->board)
		tfs_board_cancel(discovery->board);
	tfs_workers_destroy(discovery->worker);
	tfs_board_destroy(discovery->board);
	tfs_view_finish(&discovery->survivors);
	tfs_buf_finish(&discovery->visit.expected);
	tfs_buf_finish(&discovery->visit.update);
	tfs_buf_finish(&discovery->visit.found);
	free(discovery);
	node->joining.discovery = NULL;
}

#include "cluster/lead/join.h"

#include <errno.h>
#include <unistd.h>

#include "cluster/lead/query.h"
#include "cluster/startup.h"
#include "common/text.h"

#define PAUSE_MS 100
#define LOOKUP_PAUSE_MS 1000

static struct tfs_endpoint with_port(struct tfs_endpoint host, const struct tfs_endpoint *port)
{
	tfs_endpoint_set_port(&host, tfs_endpoint_port(port));
	return host;
}

/* An address that names no particular host was given on the lead's. */
struct tfs_endpoint tfs_join_locate(const struct tfs_node *node, const struct tfs_member *member)
{
	const struct tfs_endpoint *lead = &node->joining.lead_host;
	struct tfs_endpoint endpoint = { 0 };

	if (tfs_endpoint_parse(member->address, &endpoint) || !lead->any.sa_family)
		return endpoint;
	if (tfs_endpoint_is_wildcard(&endpoint) ||
	    (tfs_endpoint_is_loopback(&endpoint) && !tfs_endpoint_is_loopback(lead)))
		return with_port(*lead, &endpoint);
	return endpoint;
}

static int redirect(struct tfs_node *node, struct tfs_buf *answer, struct tfs_why *why)
{
	const struct tfs_member *lead = tfs_view_lead(&node->membership.view);

	if (!lead)
		return tfs_fail(why, -EAGAIN, "node %s has no lead at present", node->config->name);

	struct tfs_endpoint endpoint = tfs_join_locate(node, lead);

	tfs_put_text(answer, tfs_endpoint_text(&endpoint).text);
	return tfs_fail(why, -EREMOTE, "node %s is not the lead", node->config->name);
}

static int admit(struct tfs_acceptor *acceptor, const struct tfs_caller *caller,
		 struct tfs_buf *answer, struct tfs_why *why)
{
	struct tfs_node *node = tfs_container_of(acceptor, struct tfs_node, join_acceptor);
	struct tfs_reader request = tfs_reader_of(caller->request);
	struct tfs_endpoint endpoint;
	struct tfs_member joiner;
	struct tfs_view known;
	int err;

	if (!request.left) {
		tfs_member_query_answer(node, answer);
		return 0;
	}
	if (!node->membership.self.is_lead)
		return redirect(node, answer, why);
	tfs_member_decode(&request, &joiner);
	tfs_view_decode(&request, &known);
	if (request.failed || joiner.incarnation != caller->incarnation || joiner.is_lead ||
	    joiner.is_away || tfs_endpoint_parse(joiner.address, &endpoint)) {
		tfs_view_finish(&known);
		return tfs_fail(why, -EPROTO, "the request to join is malformed");
	}
	if (tfs_endpoint_is_wildcard(&endpoint)) {
		endpoint = with_port(caller->endpoint, &endpoint);
		tfs_copy_text(joiner.address, sizeof(joiner.address),
			      tfs_endpoint_text(&endpoint).text);
	}
	err = tfs_membership_admit(&node->membership, &joiner, &known, why);
	if (!err)
		tfs_view_encode(&node->membership.view, answer);
	tfs_view_finish(&known);
	node->authority->review(node);
	return err;
}

void tfs_join_init(struct tfs_node *node)
{
	node->join_acceptor.admit = admit;
	node->listener.acceptors[TFS_FOR_JOIN] = &node->join_acceptor;
}

int tfs_join_resolve(struct tfs_node *node, struct tfs_why *why)
{
	struct tfs_joining *joining = &node->joining;
	int count = tfs_endpoint_resolve(node->config->join, joining->endpoints,
					 TFS_COUNT(joining->endpoints), why);

	joining->count = count < 0 ? 0 : (size_t)count;

	/* A scheduler often gives the lead's host its name only when it starts that task. */
	return count < 0 && !node->config->spec.count ? count : 0;
}

void tfs_join_aim(struct tfs_node *node, const char *address)
{
	struct tfs_joining *joining = &node->joining;
	struct tfs_endpoint endpoint = { 0 };
	size_t count = address && !tfs_endpoint_parse(address, &endpoint);

	if (count == joining->count &&
	    !strcmp(tfs_endpoint_text(&endpoint).text, tfs_endpoint_text(joining->endpoints).text))
		return;
	joining->count = 0;
	tfs_join_review(node);
	joining->endpoints[0] = endpoint;
	joining->count = count;
	joining->turn = 0;
	tfs_join_review(node);
}

bool tfs_join_has_lead(const struct tfs_node *node)
{
	const struct tfs_member *lead = tfs_view_lead(&node->membership.view);

	return lead && tfs_links_reach(&node->links, lead->incarnation);
}

static void on_refusal(struct tfs_node *node, const struct tfs_dialed *dialed)
{
	struct tfs_joining *joining = &node->joining;
	struct tfs_reader answer = tfs_reader_of(dialed->answer);
	struct tfs_member lead = { 0 };

	/* A lead that is on loopback to the member that names it is on that member's host. */
	tfs_copy_text(lead.address, sizeof(lead.address), tfs_get_text(&answer, TFS_ADDRESS_MAX));
	if (dialed->status == -EREMOTE && !tfs_endpoint_parse(lead.address, joining->endpoints)) {
		joining->endpoints[0] = tfs_join_locate(node, &lead);
		joining->count = 1;
	}
	joining->turn++;
	if (dialed->status == -ESTALE) {
		tfs_event(&node->events, "expelled", "this node stops: %s", dialed->why);
		node->exit_err = dialed->status;
		node->should_stop = true;
	}
}

/* A node that joined over loopback listens there only, but this lead takes other hosts too. */
static void widen_listener(struct tfs_node *node, const struct tfs_member *lead)
{
	struct tfs_endpoint endpoint, narrow = node->listener.bound;
	struct tfs_why why;

	if (node->config->listen || !tfs_endpoint_is_loopback(&narrow) ||
	    tfs_endpoint_parse(lead->address, &endpoint) || !tfs_endpoint_is_wildcard(&endpoint))
		return;
	endpoint = with_port(endpoint, &narrow);
	tfs_loop_close(node->loop, &node->listener.watch);
	if (tfs_listener_listen(&node->listener, &endpoint, &why)) {
		tfs_event(&node->events, "error", "other hosts cannot reach this node: %s",
			  why.text);
		tfs_listener_listen(&node->listener, &narrow, NULL);
	}
}

/* The view may have come earlier, while another of the lead's addresses was being tried. */
static void on_admitted(struct tfs_node *node)
{
	const struct tfs_view *view = &node->membership.view;

	for (size_t i = 0; i < view->count; i++) {
		if (view->members[i].incarnation == node->incarnation)
			continue;
		node->membership.ops->meet(&node->membership, &view->members[i]);
		if (view->members[i].is_lead)
			widen_listener(node, &view->members[i]);
	}
}

static void on_dialed(void *context, const struct tfs_dialed *dialed)
{
	struct tfs_node *node = context;
	struct tfs_joining *joining = &node->joining;
	struct tfs_reader answer = tfs_reader_of(dialed->answer);

	joining->dial = NULL;
	if (joining->err != -EADDRINUSE)
		joining->taken_since_ms = tfs_now_ms();
	joining->err = tfs_fail(&joining->why, dialed->status, "%s", dialed->why);
	if (dialed->status) {
		on_refusal(node, dialed);
	} else {
		close(dialed->fd);
		joining->err = tfs_membership_adopt(&node->membership, &answer);
		on_admitted(node);
	}
	tfs_join_review(node);
}

static void dial_lead(struct tfs_timer *timer)
{
	struct tfs_node *node = tfs_container_of(timer, struct tfs_node, joining.pause);
	struct tfs_joining *joining = &node->joining;
	struct tfs_buf request = { 0 };

	tfs_member_encode(&node->membership.self, &request);
	tfs_view_encode(&node->membership.view, &request);
	joining->lead_host = joining->endpoints[joining->turn % joining->count];
	joining->dial =
		tfs_dial(&node->listener, &(struct tfs_dialing){ .endpoint = joining->lead_host,
								 .purpose = TFS_FOR_JOIN,
								 .request = tfs_buf_bytes(&request),
								 .done = on_dialed,
								 .context = node });
	tfs_buf_finish(&request);
}

void tfs_join_review(struct tfs_node *node)
{
	const struct tfs_member *lead = tfs_view_lead(&node->membership.view);
	struct tfs_joining *joining = &node->joining;

	if (!joining->count || tfs_join_has_lead(node) || node->membership.has_left) {
		tfs_loop_stop_timer(node->loop, &joining->pause);
		tfs_dial_cancel(joining->dial);
		joining->dial = NULL;
	} else if (!joining->dial && !tfs_timer_is_running(&joining->pause)) {
		uint64_t pause_ms =
			node->membership.view.number ? node->config->peer_timeout_ms / 6 : PAUSE_MS;

		tfs_loop_after(node->loop, &joining->pause, joining->turn || lead ? pause_ms : 0,
			       dial_lead);
	}
}

static bool is_final(const struct tfs_node *node)
{
	switch (-node->joining.err) {
	case EACCES:
	case EPROTO:
	case EPROTONOSUPPORT:
	case EEXIST:
	case EINVAL:
	case E2BIG:
		return true;
	case EADDRINUSE:
		/* By now the lead would have found a dead namesake silent. */
		return tfs_now_ms() - node->joining.taken_since_ms >
		       node->config->peer_timeout_ms * 3 / 2;
	default:
		return false;
	}
}

static void look_up_again(struct tfs_node *node, uint64_t *due_ms)
{
	struct tfs_joining *joining = &node->joining;

	if (!node->config->join || joining->count || tfs_now_ms() < *due_ms)
		return;
	tfs_join_resolve(node, &joining->why);
	*due_ms = tfs_now_ms() + LOOKUP_PAUSE_MS;
	tfs_join_review(node);
}

static void describe_failure(const struct tfs_node *node, struct tfs_why *why)
{
	const struct tfs_cluster_spec *spec = &node->config->spec;
	const struct tfs_joining *joining = &node->joining;

	tfs_why_set(why, "%s%s%s: %s", spec->count ? spec->tasks[0].task : "",
		    spec->count ? " at " : "", joining->target, joining->why.text);
}

static const char *advice(const struct tfs_node *node)
{
	if (node->config->discovery || node->joining.err == -EAGAIN)
		return "";
	return node->config->spec.count
		       ? "; that task is the lead, so start it, or raise --timeout"
		       : "; check that the lead runs with --listen, or raise --timeout";
}

int tfs_join(struct tfs_node *node, struct tfs_why *why)
{
	struct tfs_start_wait wait = { .node = node };
	struct tfs_joining *joining = &node->joining;
	uint64_t lookup_ms = 0;

	joining->err = tfs_fail(&joining->why, -ETIMEDOUT, "it does not answer");
	tfs_join_review(node);
	while (!node->membership.view.number && !joining->is_elected && !node->should_stop) {
		look_up_again(node, &lookup_ms);
		describe_failure(node, why);
		if (is_final(node))
			return tfs_fail(why, joining->err, "cannot join %s", why->text);
		if (!tfs_start_wait_turn(&wait, why->text))
			return tfs_fail(why, -ETIMEDOUT, "within %s s, could not join %s%s",
					tfs_seconds_text(tfs_start_timeout_ms(node)).text,
					why->text, advice(node));
	}
	return 0;
}

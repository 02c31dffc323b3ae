#include "fs/join.h"

#include <errno.h>
#include <unistd.h>

#include "common/text.h"

#define PAUSE_MS 100
#define JOIN_TIMEOUT_MIN_MS 1000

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

static int admit(struct tfs_door *door, const struct tfs_caller *caller, struct tfs_buf *answer,
		 struct tfs_why *why)
{
	struct tfs_node *node = tfs_container_of(door, struct tfs_node, join_door);
	struct tfs_reader request = tfs_reader_of(caller->request);
	struct tfs_endpoint endpoint;
	struct tfs_member joiner;
	struct tfs_view known;
	int err;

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
	return err;
}

void tfs_join_init(struct tfs_node *node)
{
	node->join_door.admit = admit;
	node->gate.doors[TFS_FOR_JOIN] = &node->join_door;
}

int tfs_join_resolve(struct tfs_node *node, struct tfs_why *why)
{
	struct tfs_joining *joining = &node->joining;
	int count = tfs_endpoint_resolve(node->config->join, joining->endpoints,
					 TFS_COUNT(joining->endpoints), why);

	joining->count = count < 0 ? 0 : (size_t)count;
	return count < 0 ? count : 0;
}

static void on_refusal(struct tfs_node *node, const struct tfs_dialed *dialed)
{
	struct tfs_joining *joining = &node->joining;
	struct tfs_reader answer = tfs_reader_of(dialed->answer);

	if (dialed->status == -EREMOTE &&
	    !tfs_endpoint_parse(tfs_get_text(&answer, TFS_ADDRESS_MAX), joining->endpoints))
		joining->count = 1;
	joining->turn++;
	if (dialed->status == -ESTALE) {
		tfs_event(&node->events, "expelled", "this node stops: %s", dialed->why);
		node->exit_err = dialed->status;
		node->should_stop = true;
	}
}

static void on_dialed(void *context, const struct tfs_dialed *dialed)
{
	struct tfs_node *node = context;
	struct tfs_joining *joining = &node->joining;
	struct tfs_reader answer = tfs_reader_of(dialed->answer);

	joining->dial = NULL;
	joining->err = tfs_fail(&joining->why, dialed->status, "%s", dialed->why);
	if (dialed->status) {
		on_refusal(node, dialed);
	} else {
		close(dialed->fd);
		joining->err = tfs_membership_adopt(&node->membership, &answer);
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
		tfs_dial(&node->gate, &(struct tfs_dialing){ .endpoint = joining->lead_host,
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
	bool has_lead = lead && tfs_links_reach(&node->links, lead->incarnation);

	if (!joining->count || has_lead || node->membership.has_left) {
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
	case E2BIG:
		return true;
	case EADDRINUSE:
		/* By now the lead would have found a dead namesake silent. */
		return tfs_now_ms() - node->started_ms > node->config->peer_timeout_ms * 3 / 2;
	default:
		return false;
	}
}

int tfs_join(struct tfs_node *node, struct tfs_why *why)
{
	uint64_t timeout_ms = tfs_max(node->config->timeout_ms, JOIN_TIMEOUT_MIN_MS);
	uint64_t deadline_ms = tfs_now_ms() + timeout_ms;
	struct tfs_joining *joining = &node->joining;

	joining->err = tfs_fail(&joining->why, -ETIMEDOUT, "it does not answer");
	tfs_join_review(node);
	while (!node->membership.view.number && !node->should_stop) {
		if (is_final(node))
			return tfs_fail(why, joining->err, "cannot join %s: %s", node->config->join,
					joining->why.text);
		if (tfs_now_ms() >= deadline_ms)
			return tfs_fail(
				why, -ETIMEDOUT,
				"could not join %s within %s s: %s; check that the lead runs with --listen, or raise --timeout",
				node->config->join, tfs_seconds_text(timeout_ms).text,
				joining->why.text);
		tfs_loop_turn(node->loop, deadline_ms);
	}
	return 0;
}

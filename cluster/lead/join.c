#include "cluster/lead/join.h"

#include <errno.h>
#include <unistd.h>

#include "cluster/lead/query.h"
#include "cluster/startup.h"
#include "common/alloc.h"
#include "common/text.h"

#define PAUSE_MS 100
#define LOOKUP_PAUSE_MS 1000

static struct tfs_endpoint with_port(struct tfs_endpoint host, const struct tfs_endpoint *port)
{
	tfs_endpoint_set_port(&host, tfs_endpoint_port(port));
	return host;
}

/* An address that names no particular host was given on the lead's. */
struct tfs_endpoint tfs_join_locate(const struct tfs_cluster *cluster,
				    const struct tfs_member *member)
{
	const struct tfs_endpoint *lead = &tfs_joining(cluster)->lead_host;
	struct tfs_endpoint endpoint = { 0 };

	if (tfs_endpoint_parse(member->address, &endpoint) || !lead->any.sa_family)
		return endpoint;
	if (tfs_endpoint_is_wildcard(&endpoint) ||
	    (tfs_endpoint_is_loopback(&endpoint) && !tfs_endpoint_is_loopback(lead)))
		return with_port(*lead, &endpoint);
	return endpoint;
}

static int redirect(struct tfs_cluster *cluster, struct tfs_buf *answer, struct tfs_why *why)
{
	const struct tfs_member *lead = tfs_view_lead(&cluster->membership.view);

	if (!lead)
		return tfs_fail(why, -EAGAIN, "node %s has no lead at present",
				cluster->config->name);

	struct tfs_endpoint endpoint = tfs_join_locate(cluster, lead);

	tfs_put_text(answer, tfs_endpoint_text(&endpoint).text);
	return tfs_fail(why, -EREMOTE, "node %s is not the lead", cluster->config->name);
}

static int admit(struct tfs_acceptor *acceptor, const struct tfs_caller *caller,
		 struct tfs_buf *answer, struct tfs_why *why)
{
	struct tfs_cluster *cluster =
		tfs_container_of(acceptor, struct tfs_joining, acceptor)->cluster;
	struct tfs_reader request = tfs_reader_of(caller->request);
	struct tfs_endpoint endpoint;
	struct tfs_member joiner;
	struct tfs_view known;
	int err;

	if (!request.left) {
		tfs_member_query_answer(cluster, answer);
		return 0;
	}
	if (!cluster->membership.self.is_lead)
		return redirect(cluster, answer, why);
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
	err = tfs_membership_admit(&cluster->membership, &joiner, &known, why);
	if (!err)
		tfs_view_encode(&cluster->membership.view, answer);
	tfs_view_finish(&known);
	cluster->authority->review(cluster);
	return err;
}

void tfs_join_init(struct tfs_cluster *cluster)
{
	struct tfs_joining *joining = tfs_alloc(sizeof(*joining));

	joining->cluster = cluster;
	joining->acceptor.admit = admit;
	cluster->listener.acceptors[TFS_FOR_JOIN] = &joining->acceptor;
	cluster->authority_state = joining;
}

int tfs_join_resolve(struct tfs_cluster *cluster, struct tfs_why *why)
{
	struct tfs_joining *joining = tfs_joining(cluster);
	int count = tfs_endpoint_resolve(cluster->config->join, joining->endpoints,
					 TFS_COUNT(joining->endpoints), why);

	joining->count = count < 0 ? 0 : (size_t)count;

	/* A scheduler often gives the lead's host its name only when it starts that task. */
	return count < 0 && !cluster->config->spec.count ? count : 0;
}

void tfs_join_aim(struct tfs_cluster *cluster, const char *address)
{
	struct tfs_joining *joining = tfs_joining(cluster);
	struct tfs_endpoint endpoint = { 0 };
	size_t count = address && !tfs_endpoint_parse(address, &endpoint);

	if (count == joining->count &&
	    !strcmp(tfs_endpoint_text(&endpoint).text, tfs_endpoint_text(joining->endpoints).text))
		return;
	joining->count = 0;
	tfs_join_review(cluster);
	joining->endpoints[0] = endpoint;
	joining->count = count;
	joining->turn = 0;
	tfs_join_review(cluster);
}

bool tfs_join_has_lead(const struct tfs_cluster *cluster)
{
	const struct tfs_member *lead = tfs_view_lead(&cluster->membership.view);

	return lead && tfs_links_reach(&cluster->links, lead->incarnation);
}

static void on_refusal(struct tfs_cluster *cluster, const struct tfs_dialed *dialed)
{
	struct tfs_joining *joining = tfs_joining(cluster);
	struct tfs_reader answer = tfs_reader_of(dialed->answer);
	struct tfs_member lead = { 0 };

	/* A lead that is on loopback to the member that names it is on that member's host. */
	tfs_copy_text(lead.address, sizeof(lead.address), tfs_get_text(&answer, TFS_ADDRESS_MAX));
	if (dialed->status == -EREMOTE && !tfs_endpoint_parse(lead.address, joining->endpoints)) {
		joining->endpoints[0] = tfs_join_locate(cluster, &lead);
		joining->count = 1;
	}
	joining->turn++;
	if (dialed->status == -ESTALE) {
		tfs_event(cluster->events, "expelled", "this node stops: %s", dialed->why);
		cluster->exit_err = dialed->status;
		cluster->should_stop = true;
	}
}

/* A node that joined over loopback listens there only, but this lead takes other hosts too. */
static void widen_listener(struct tfs_cluster *cluster, const struct tfs_member *lead)
{
	struct tfs_endpoint endpoint, narrow = cluster->listener.bound;
	struct tfs_why why;

	if (cluster->config->listen || !tfs_endpoint_is_loopback(&narrow) ||
	    tfs_endpoint_parse(lead->address, &endpoint) || !tfs_endpoint_is_wildcard(&endpoint))
		return;
	endpoint = with_port(endpoint, &narrow);
	tfs_loop_close(cluster->loop, &cluster->listener.watch);
	if (tfs_listener_listen(&cluster->listener, &endpoint, &why)) {
		tfs_event(cluster->events, "error", "other hosts cannot reach this node: %s",
			  why.text);
		tfs_listener_listen(&cluster->listener, &narrow, NULL);
	}
}

/* The view may have come earlier, while another of the lead's addresses was being tried. */
static void on_admitted(struct tfs_cluster *cluster)
{
	const struct tfs_view *view = &cluster->membership.view;

	for (size_t i = 0; i < view->count; i++) {
		if (view->members[i].incarnation == cluster->incarnation)
			continue;
		cluster->membership.ops->meet(&cluster->membership, &view->members[i]);
		if (view->members[i].is_lead)
			widen_listener(cluster, &view->members[i]);
	}
}

static void on_dialed(void *context, const struct tfs_dialed *dialed)
{
	struct tfs_cluster *cluster = context;
	struct tfs_joining *joining = tfs_joining(cluster);
	struct tfs_reader answer = tfs_reader_of(dialed->answer);

	joining->dial = NULL;
	if (joining->err != -EADDRINUSE)
		joining->taken_since_ms = tfs_now_ms();
	joining->err = tfs_fail(&joining->why, dialed->status, "%s", dialed->why);
	if (dialed->status) {
		on_refusal(cluster, dialed);
	} else {
		close(dialed->fd);
		joining->err = tfs_membership_adopt(&cluster->membership, &answer);
		on_admitted(cluster);
	}
	tfs_join_review(cluster);
}

static void dial_lead(struct tfs_timer *timer)
{
	struct tfs_cluster *cluster = tfs_container_of(timer, struct tfs_joining, pause)->cluster;
	struct tfs_joining *joining = tfs_joining(cluster);
	struct tfs_buf request = { 0 };

	tfs_member_encode(&cluster->membership.self, &request);
	tfs_view_encode(&cluster->membership.view, &request);
	joining->lead_host = joining->endpoints[joining->turn % joining->count];
	joining->dial = tfs_dial(&cluster->listener,
				 &(struct tfs_dialing){ .endpoint = joining->lead_host,
							.purpose = TFS_FOR_JOIN,
							.request = tfs_buf_bytes(&request),
							.done = on_dialed,
							.context = cluster });
	tfs_buf_finish(&request);
}

void tfs_join_review(struct tfs_cluster *cluster)
{
	const struct tfs_member *lead = tfs_view_lead(&cluster->membership.view);
	struct tfs_joining *joining = tfs_joining(cluster);

	if (!joining->count || tfs_join_has_lead(cluster) || cluster->membership.has_left) {
		tfs_loop_stop_timer(cluster->loop, &joining->pause);
		tfs_dial_cancel(joining->dial);
		joining->dial = NULL;
	} else if (!joining->dial && !tfs_timer_is_running(&joining->pause)) {
		uint64_t pause_ms = cluster->membership.view.number
					    ? cluster->config->peer_timeout_ms / 6
					    : PAUSE_MS;

		tfs_loop_after(cluster->loop, &joining->pause, joining->turn || lead ? pause_ms : 0,
			       dial_lead);
	}
}

static bool is_final(const struct tfs_cluster *cluster)
{
	switch (-tfs_joining(cluster)->err) {
	case EACCES:
	case EPROTO:
	case EPROTONOSUPPORT:
	case EEXIST:
	case EINVAL:
	case E2BIG:
		return true;
	case EADDRINUSE:
		/* By now the lead would have found a dead namesake silent. */
		return tfs_now_ms() - tfs_joining(cluster)->taken_since_ms >
		       cluster->config->peer_timeout_ms * 3 / 2;
	default:
		return false;
	}
}

static void look_up_again(struct tfs_cluster *cluster, uint64_t *due_ms)
{
	struct tfs_joining *joining = tfs_joining(cluster);

	if (!cluster->config->join || joining->count || tfs_now_ms() < *due_ms)
		return;
	tfs_join_resolve(cluster, &joining->why);
	*due_ms = tfs_now_ms() + LOOKUP_PAUSE_MS;
	tfs_join_review(cluster);
}

static void describe_failure(const struct tfs_cluster *cluster, struct tfs_why *why)
{
	const struct tfs_cluster_spec *spec = &cluster->config->spec;
	const struct tfs_joining *joining = tfs_joining(cluster);

	tfs_why_set(why, "%s%s%s: %s", spec->count ? spec->tasks[0].task : "",
		    spec->count ? " at " : "", joining->target, joining->why.text);
}

static const char *advice(const struct tfs_cluster *cluster)
{
	if (cluster->config->discovery || tfs_joining(cluster)->err == -EAGAIN)
		return "";
	return cluster->config->spec.count
		       ? "; that task is the lead, so start it, or raise --timeout"
		       : "; check that the lead runs with --listen, or raise --timeout";
}

int tfs_join(struct tfs_cluster *cluster, struct tfs_why *why)
{
	struct tfs_start_wait wait = { .cluster = cluster };
	struct tfs_joining *joining = tfs_joining(cluster);
	uint64_t lookup_ms = 0;

	joining->err = tfs_fail(&joining->why, -ETIMEDOUT, "it does not answer");
	tfs_join_review(cluster);
	while (!cluster->membership.view.number && !joining->is_elected && !cluster->should_stop) {
		look_up_again(cluster, &lookup_ms);
		describe_failure(cluster, why);
		if (is_final(cluster))
			return tfs_fail(why, joining->err, "cannot join %s", why->text);
		if (!tfs_start_wait_turn(&wait, why->text))
			return tfs_fail(why, -ETIMEDOUT, "within %s s, could not join %s%s",
					tfs_seconds_text(tfs_start_timeout_ms(cluster)).text,
					why->text, advice(cluster));
	}
	return 0;
}

/* etcd as the authority: installs the views that it numbers, writes new ones, and fences. */
#include <errno.h>

#include "cluster/cluster.h"
#include "cluster/etcd/mirror.h"
#include "cluster/etcd/session.h"
#include "cluster/startup.h"
#include "common/alloc.h"
#include "common/text.h"

/* The least that etcd grants with its default election timeout. */
#define TTL_MIN_S 2

/* etcd looks for lapsed leases twice a second, and adds a second to each after an election. */
#define LAPSE_SLACK_MS 2000

#define LEAVE_TIMEOUT_MS 5000

/* Members take up a common task in turn, so that as a rule only the first has to write. */
#define TURN_MS 50
#define TURNS_MAX 10

struct authority {
	struct tfs_cluster *cluster;
	struct tfs_etcd_session session;
	struct tfs_etcd_mirror mirror;
	bool has_started, is_fenced, has_served;
	int write_err; /* that was last told of */

	uint64_t offset;	   /* of the last record */
	uint64_t lenient_until_ms; /* before which a missing sign of life means nothing */
	bool has_written;	   /* over the view that is in the mirror */
	struct tfs_timer turn;
	uint64_t news_ms; /* when the watch last spoke, or was started */

	int obstacle; /* to the last plan, which has stood since obstacle_ms */
	uint64_t obstacle_ms;
	struct tfs_why obstacle_why;
};

static struct authority *authority_of(struct tfs_etcd_session *session)
{
	return tfs_container_of(session, struct authority, session);
}

static uint64_t wanted_ttl_s(const struct tfs_cluster_config *config)
{
	return tfs_max(config->peer_timeout_ms / 1000, TTL_MIN_S);
}

static uint64_t grace_ms(const struct tfs_cluster_config *config)
{
	return wanted_ttl_s(config) * 1000 + LAPSE_SLACK_MS;
}

static const char *trouble(const struct authority *authority)
{
	if (authority->obstacle)
		return authority->obstacle_why.text;
	return authority->session.err ? authority->session.why.text
				      : "its lease was not renewed in time, or was taken away";
}

static void set_fenced(struct authority *authority, bool is_fenced)
{
	struct tfs_cluster *cluster = authority->cluster;

	if (authority->is_fenced == is_fenced)
		return;
	authority->is_fenced = is_fenced;
	if (is_fenced && !cluster->membership.has_left)
		tfs_event(cluster->events, "fenced", "this node stops acting as a home: %s",
			  trouble(authority));
	if (!is_fenced && authority->has_served)
		tfs_event(cluster->events, "unfenced", "etcd vouches for this node again");
	authority->has_served = true;
	cluster->ops->set_fenced(cluster, is_fenced);
}

static void check(struct tfs_cluster *cluster)
{
	struct authority *authority = cluster->authority_state;

	if (authority->has_started && !authority->is_fenced &&
	    !tfs_etcd_session_is_proven(&authority->session))
		set_fenced(authority, true);
}

static bool may_serve(const struct authority *authority)
{
	return tfs_etcd_session_is_proven(&authority->session) &&
	       tfs_etcd_mirror_counts_self(&authority->mirror, authority->session.lease.id);
}

static void write_view(struct authority *authority, struct tfs_etcd_plan *plan)
{
	const struct tfs_member *self = &authority->cluster->membership.self;
	struct tfs_etcd_change change = {
		.old_revision = authority->mirror.revision,
		.incarnation = self->incarnation,
		.lease = plan->enrols ? authority->session.lease.id : 0,
		.name = self->name,
	};

	tfs_etcd_record_encode(&plan->record, &authority->mirror.seal, &change.view);
	authority->has_written = true;
	tfs_etcd_session_write(&authority->session, change);
}

static void note_obstacle(struct authority *authority, int err)
{
	struct tfs_cluster *cluster = authority->cluster;

	if (err != authority->obstacle)
		authority->obstacle_ms = tfs_now_ms();
	authority->obstacle = err;
	if (err == -ESTALE && !cluster->should_stop) {
		tfs_event(cluster->events, "expelled", "this node stops: %s", trouble(authority));
		cluster->exit_err = err;
		cluster->should_stop = true;
	}
}

static uint64_t turn_ms(const struct authority *authority)
{
	const struct tfs_view *view = &authority->mirror.record.view;
	uint64_t before = 0;

	for (size_t i = 0; i < view->count && before < TURNS_MAX; i++) {
		if (view->members[i].incarnation == authority->cluster->incarnation)
			break;
		before += !!tfs_etcd_mirror_lease(&authority->mirror, view->members[i].incarnation);
	}
	return before * TURN_MS;
}

/* After a write that etcd has answered, the watch must first bring the view that is there now. */
static bool may_write(const struct authority *authority)
{
	const struct tfs_etcd_session *session = &authority->session;

	return session->lease.id && tfs_etcd_session_may_write(session) &&
	       (!authority->has_written || (session->writer.err && session->writer.err != -EAGAIN));
}

static void on_turn(struct tfs_timer *timer);

static void act(struct authority *authority, bool is_its_turn)
{
	struct tfs_etcd_plan plan;
	int err = tfs_etcd_mirror_plan(&authority->mirror, authority->session.lease.id,
				       tfs_now_ms() < authority->lenient_until_ms, &plan,
				       &authority->obstacle_why);

	note_obstacle(authority, err);
	if (!err && plan.need && may_write(authority)) {
		if (plan.need == TFS_ETCD_THIS_MEMBER || is_its_turn)
			write_view(authority, &plan);
		else if (!tfs_timer_is_running(&authority->turn))
			tfs_loop_after(authority->cluster->loop, &authority->turn,
				       turn_ms(authority), on_turn);
	}
	tfs_etcd_record_finish(&plan.record);
}

static void on_turn(struct tfs_timer *timer)
{
	act(tfs_container_of(timer, struct authority, turn), true);
}

/* Each renewal reads two keys. If the watch has long been silent and disagrees, it is stuck. */
static void check_watch(struct authority *authority)
{
	const struct tfs_etcd_session *session = &authority->session;
	const struct tfs_etcd_lease *lease = &session->lease;
	const struct tfs_etcd_mirror *mirror = &authority->mirror;

	if (mirror->state == TFS_ETCD_UNKNOWN || session->err ||
	    (lease->glance.view_revision == mirror->revision &&
	     lease->glance.lease == tfs_etcd_mirror_lease(mirror, session->incarnation)))
		authority->news_ms = tfs_now_ms();
	if (tfs_now_ms() - authority->news_ms > lease->ttl_ms / 2) {
		authority->news_ms = tfs_now_ms();
		tfs_etcd_session_follow(&authority->session);
	}
}

static void report_writes(struct authority *authority)
{
	const struct tfs_etcd_line *writer = &authority->session.writer;

	if (writer->is_busy || writer->err == authority->write_err)
		return;
	authority->write_err = writer->err;
	if (writer->err && writer->err != -EAGAIN)
		tfs_event(authority->cluster->events, "etcd", "cannot write a view: %s",
			  writer->why.text);
}

static void on_review(struct tfs_etcd_session *session)
{
	struct authority *authority = authority_of(session);

	check_watch(authority);
	report_writes(authority);
	act(authority, false);
	set_fenced(authority, !may_serve(authority));
}

static void install(struct authority *authority)
{
	const struct tfs_etcd_record *record = &authority->mirror.record;
	struct tfs_membership *membership = &authority->cluster->membership;
	struct tfs_view view = { 0 };

	/* etcd has lost the leases too, but their holders may rely on them for a while yet. */
	if (record->offset != authority->offset && membership->view.number) {
		authority->lenient_until_ms = tfs_now_ms() + authority->session.lease.ttl_ms;
		tfs_event(authority->cluster->events, "restored",
			  "etcd had lost the view, and a member has put it back");
	}
	authority->offset = record->offset;
	if (!may_serve(authority))
		set_fenced(authority, true);
	tfs_view_copy(&view, &record->view);
	tfs_membership_install(membership, &view);
}

static void on_news(struct tfs_etcd_session *session, const struct tfs_etcd_news *news)
{
	struct authority *authority = authority_of(session);

	authority->news_ms = tfs_now_ms();
	authority->has_written &= !news->is_listing;
	if (news->is_listing)
		tfs_etcd_mirror_clear(&authority->mirror);
	for (size_t i = 0; i < news->count; i++) {
		tfs_etcd_mirror_apply(&authority->mirror, &news->entries[i]);
		if (news->entries[i].incarnation)
			continue;
		authority->has_written = false;
		if (authority->mirror.state == TFS_ETCD_SOUND)
			install(authority);
	}
	on_review(session);
}

static int open_session(struct authority *authority, struct tfs_why *why)
{
	static const struct tfs_etcd_session_ops ops = { on_news, on_review };
	struct tfs_etcd_session *session = &authority->session;
	const struct tfs_cluster_config *config = authority->cluster->config;
	int err = tfs_etcd_address_parse(config->discovery, &session->address, why);

	session->loop = authority->cluster->loop;
	session->ops = &ops;
	session->folder = tfs_etcd_folder_of(session->address.prefix, config->cluster_id);
	session->incarnation = authority->cluster->incarnation;
	session->wanted_ttl_s = wanted_ttl_s(config);
	session->err = tfs_fail(&session->why, -ETIMEDOUT, "etcd does not answer");
	return err ? err : tfs_etcd_session_open(session, &config->etcd, why);
}

/* One turn of the loop while joining, unless it is no use going on. */
static int go_on_joining(struct authority *authority, struct tfs_start_wait *wait,
			 struct tfs_why *why)
{
	const struct tfs_etcd_session *session = &authority->session;
	int err = authority->obstacle ? authority->obstacle : session->err;
	const char *reason = err ? trouble(authority) : "etcd is slow to admit this node";

	/* By then the lease of a dead rival would have lapsed. */
	bool has_lasted =
		tfs_now_ms() - authority->obstacle_ms > session->lease.ttl_ms + LAPSE_SLACK_MS;

	if (authority->obstacle ? err != -EADDRINUSE || has_lasted
				: err == -EACCES || err == -E2BIG)
		return tfs_fail(why, err, "cannot join: %s", reason);
	if (authority->cluster->should_stop)
		return tfs_fail(why, -EINTR, "stopped while joining the cluster");
	if (!tfs_start_wait_turn(wait, reason))
		return tfs_fail(why, -ETIMEDOUT, "could not join within --timeout: %s", reason);
	return 0;
}

static void init(struct tfs_cluster *cluster)
{
	struct authority *authority = tfs_alloc(sizeof(*authority));

	authority->cluster = cluster;
	cluster->authority_state = authority;
}

static int start(struct tfs_cluster *cluster, struct tfs_why *why)
{
	struct tfs_start_wait wait = { .cluster = cluster };
	struct authority *authority = cluster->authority_state;
	struct tfs_etcd_session *session = &authority->session;

	authority->has_started = true;
	authority->mirror.membership = &cluster->membership;
	authority->mirror.seal =
		(struct tfs_etcd_seal){ &cluster->listener.secret, session->folder.path };
	authority->mirror.expected = cluster->config->expect;
	authority->is_fenced = true;
	cluster->ops->set_fenced(cluster, true);

	int err = open_session(authority, why);

	while (!err && !session->lease.id)
		err = go_on_joining(authority, &wait, why);
	if (!err)
		err = tfs_cluster_listen(cluster, &session->peer, why);
	if (err)
		return err;
	if (session->lease.ttl_ms > session->wanted_ttl_s * 1000)
		tfs_event(
			cluster->events, "etcd",
			"etcd's shortest lease is %s s; raise --peer-timeout to that, or requests may fail before a dead home is replaced",
			tfs_seconds_text(session->lease.ttl_ms).text);
	tfs_etcd_session_follow(session);
	while (!err && authority->is_fenced)
		err = go_on_joining(authority, &wait, why);
	return err;
}

/* What this node can reach decides nothing: only leases do. */
static void review(struct tfs_cluster *cluster)
{
}

static int forget(struct tfs_cluster *cluster, const struct tfs_member *member, struct tfs_why *why)
{
	struct authority *authority = cluster->authority_state;

	if (!may_serve(authority))
		return tfs_fail(why, -EHOSTUNREACH, "nobody can be forgotten without etcd: %s",
				trouble(authority));
	if (!member->is_away)
		return tfs_fail(
			why, -EBUSY,
			"node %s still holds its lease in etcd; stop it, and try again in %s s",
			member->name, tfs_seconds_text(grace_ms(cluster->config)).text);
	if (!tfs_view_find(&authority->mirror.unwanted, member->incarnation))
		tfs_view_add(&authority->mirror.unwanted, member);
	act(authority, true);
	return 0;
}

static bool is_listed(const struct authority *authority)
{
	return authority->session.writer.is_busy || authority->has_written ||
	       tfs_view_find(&authority->mirror.record.view, authority->cluster->incarnation);
}

/* If etcd cannot be told, the lease lapses and the others find this node away. */
static void leave(struct tfs_cluster *cluster)
{
	struct authority *authority = cluster->authority_state;
	uint64_t deadline_ms = tfs_now_ms() + LEAVE_TIMEOUT_MS;

	struct tfs_etcd_session *session = &authority->session;

	if (!authority->has_started)
		return;
	act(authority, true);
	while (is_listed(authority) && !authority->obstacle && tfs_now_ms() < deadline_ms &&
	       (session->err != -EHOSTUNREACH || !authority->is_fenced))
		tfs_loop_turn(cluster->loop, deadline_ms);
	if (is_listed(authority) || !session->lease.id)
		return;
	tfs_etcd_session_revoke(session);
	while (session->writer.is_busy && tfs_now_ms() < deadline_ms)
		tfs_loop_turn(cluster->loop, deadline_ms);
}

static void finish(struct tfs_cluster *cluster)
{
	struct authority *authority = cluster->authority_state;

	tfs_loop_stop_timer(cluster->loop, &authority->turn);
	if (authority->has_started)
		tfs_etcd_session_close(&authority->session);
	tfs_etcd_mirror_finish(&authority->mirror);
	free(authority);
}

static struct tfs_endpoint locate(const struct tfs_cluster *cluster,
				  const struct tfs_member *member)
{
	struct tfs_endpoint endpoint = { 0 };

	tfs_endpoint_parse(member->address, &endpoint);
	return endpoint;
}

static const char *frozen_by(const struct tfs_cluster *cluster)
{
	const struct authority *authority = cluster->authority_state;

	return authority->is_fenced ? "no-lease" : "no";
}

const struct tfs_authority_ops tfs_etcd_authority = {
	.init = init,
	.start = start,
	.review = review,
	.forget = forget,
	.leave = leave,
	.finish = finish,
	.check = check,
	.locate = locate,
	.frozen_by = frozen_by,
	.grace_ms = grace_ms,
};

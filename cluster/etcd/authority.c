/* etcd as the authority: installs the views that it numbers, writes new ones, and fences. */
#include <errno.h>

#include "cluster/cluster.h"
#include "cluster/etcd/plan.h"
#include "cluster/etcd/session.h"
#include "cluster/startup.h"
#include "common/alloc.h"
#include "common/text.h"

/* The least that etcd grants with its default election timeout. */
#define TTL_MIN_S 2

/* etcd looks for lapsed leases twice a second, and adds a second to each after an election. */
#define LAPSE_SLACK_MS 2000

#define LEAVE_TIMEOUT_MS 5000

/*
 * Nodes take up a common task in turn, so that as a rule only the first has to write. Before that,
 * more of the same is given time to gather. Both times grow with the cluster, as a view's cost
 * does.
 */
#define TURN_MS 50
#define NODES_PER_TURN_MS 4
#define NODES_PER_URGENT_MS 10
#define GATHER_MS_PER_NODE 2
#define GATHER_MAX_MS 2000

struct authority {
	struct tfs_cluster *cluster;
	struct tfs_etcd_session session;
	struct tfs_etcd_mirror mirror;
	bool has_started, is_fenced, has_served;
	int write_err; /* that was last told of */
	bool was_full; /* likewise */

	uint64_t offset;	   /* of the last record */
	uint64_t lenient_until_ms; /* before which a missing sign of life means nothing */
	bool has_written;	   /* since the last listing */
	struct tfs_timer turn;
	uint64_t needed_ms[TFS_ETCD_NEEDS]; /* since when each has been waiting for a turn, or 0 */
	uint64_t news_ms;		    /* when the watch last spoke, or was started */
	bool was_stuck;			    /* and has not agreed with a renewal since */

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
	if (authority->session.is_full)
		return "etcd's quota is full; " TFS_ETCD_FULL_MEND;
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

/* One node has the first turn, one the second, two the third, four the fourth, and so on. */
static uint64_t delay_ms(const struct authority *authority, enum tfs_etcd_need need)
{
	uint64_t nodes = tfs_table_count(&authority->mirror.signs), turns = 0;
	uint64_t gather_ms = need == TFS_ETCD_URGENT  ? nodes / NODES_PER_URGENT_MS
			     : need == TFS_ETCD_BATCH ? nodes * GATHER_MS_PER_NODE
						      : GATHER_MAX_MS;

	for (size_t rank = tfs_etcd_mirror_rank(&authority->mirror); rank; rank /= 2)
		turns++;
	return tfs_min(gather_ms, GATHER_MAX_MS) + turns * (TURN_MS + nodes / NODES_PER_TURN_MS);
}

/* After a write that etcd has answered, the watch must first bring what is there now. */
static bool awaits_watch(const struct authority *authority)
{
	const struct tfs_etcd_session *session = &authority->session;

	if (session->writer.is_busy || !authority->has_written)
		return session->writer.is_busy;
	if (session->writer.err == -EAGAIN)
		return authority->mirror.revision == session->change.view_revision;
	return !session->writer.err && authority->mirror.seen < session->written_revision;
}

static bool is_lenient(const struct authority *authority)
{
	return tfs_now_ms() < authority->lenient_until_ms;
}

static void reset_turn(struct authority *authority)
{
	tfs_loop_stop_timer(authority->cluster->loop, &authority->turn);
	memset(authority->needed_ms, 0, sizeof(authority->needed_ms));
}

static void write_change(struct authority *authority)
{
	struct tfs_etcd_change change;

	reset_turn(authority);
	tfs_etcd_plan(&authority->mirror, authority->session.lease.id, is_lenient(authority),
		      &change);
	if (!change.writes.count)
		return;
	authority->has_written = true;
	tfs_etcd_session_write(&authority->session, change);
}

static void on_turn(struct tfs_timer *timer);

static void act(struct authority *authority)
{
	const struct tfs_etcd_session *session = &authority->session;
	uint64_t now_ms = tfs_now_ms();
	enum tfs_etcd_need need;

	note_obstacle(authority,
		      tfs_etcd_assess(&authority->mirror, session->lease.id, is_lenient(authority),
				      &need, &authority->obstacle_why));
	if (!need || !session->lease.id || !tfs_etcd_session_may_write(session) ||
	    awaits_watch(authority)) {
		reset_turn(authority);
		return;
	}
	if (!authority->needed_ms[need])
		authority->needed_ms[need] = now_ms;

	uint64_t due_ms = need == TFS_ETCD_OWN
				  ? now_ms
				  : authority->needed_ms[need] + delay_ms(authority, need);

	tfs_loop_stop_timer(authority->cluster->loop, &authority->turn);
	if (due_ms <= now_ms)
		write_change(authority);
	else
		tfs_loop_after(authority->cluster->loop, &authority->turn, due_ms - now_ms,
			       on_turn);
}

static void on_turn(struct tfs_timer *timer)
{
	act(tfs_container_of(timer, struct authority, turn));
}

/*
 * Each renewal reads two keys. If the watch has long been silent and disagrees, it is stuck. If it
 * still does after it has resumed, the mirror is wrong.
 */
static void check_watch(struct authority *authority)
{
	const struct tfs_etcd_session *session = &authority->session;
	const struct tfs_etcd_lease *lease = &session->lease;
	const struct tfs_etcd_mirror *mirror = &authority->mirror;
	bool agrees = lease->glance.view_revision == mirror->revision &&
		      lease->glance.lease == tfs_etcd_mirror_lease(mirror, session->incarnation);

	authority->was_stuck &= !agrees;
	if (mirror->state == TFS_ETCD_UNKNOWN || session->err || agrees)
		authority->news_ms = tfs_now_ms();
	if (tfs_now_ms() - authority->news_ms > lease->ttl_ms / 2) {
		authority->news_ms = tfs_now_ms();
		tfs_etcd_session_follow(&authority->session, authority->was_stuck);
		authority->was_stuck = true;
	}
}

static void report_writes(struct authority *authority)
{
	const struct tfs_etcd_line *writer = &authority->session.writer;

	if (authority->session.is_full && !authority->was_full)
		tfs_event(authority->cluster->events, "etcd",
			  "etcd's quota is full, so the view cannot change; " TFS_ETCD_FULL_MEND);
	authority->was_full = authority->session.is_full;
	if (writer->is_busy || writer->err == authority->write_err)
		return;
	authority->write_err = writer->err;
	if (writer->err && writer->err != -EAGAIN && writer->err != -ENOSPC)
		tfs_event(authority->cluster->events, "etcd", "cannot write: %s", writer->why.text);
}

static void on_review(struct tfs_etcd_session *session)
{
	struct authority *authority = authority_of(session);

	check_watch(authority);
	report_writes(authority);
	act(authority);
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
	if (record->view.number == membership->view.number)
		return;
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
	for (size_t i = 0; i < news->entries.count; i++) {
		tfs_etcd_mirror_apply(&authority->mirror, &news->entries.items[i]);
		if (news->entries.items[i].kind != TFS_ETCD_VIEW)
			continue;
		reset_turn(authority);
		if (authority->mirror.state == TFS_ETCD_SOUND)
			install(authority);
	}
	authority->mirror.seen = news->revision;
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
	const char *reason =
		err || session->is_full ? trouble(authority) : "etcd is slow to admit this node";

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
	tfs_etcd_session_follow(session, true);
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
	if (authority->session.is_full)
		return tfs_fail(why, -ENOSPC, "nobody can be forgotten: %s", trouble(authority));
	if (!member->is_away)
		return tfs_fail(
			why, -EBUSY,
			"node %s still holds its lease in etcd; stop it, and try again in %s s",
			member->name, tfs_seconds_text(grace_ms(cluster->config)).text);
	if (!tfs_view_find(&authority->mirror.unwanted, member->incarnation))
		tfs_view_add(&authority->mirror.unwanted, member);
	act(authority);
	return 0;
}

static bool is_listed(const struct authority *authority)
{
	return awaits_watch(authority) || !tfs_etcd_has_left(&authority->mirror);
}

/* If etcd cannot be told, the lease lapses and the others find this node away. */
static void leave(struct tfs_cluster *cluster)
{
	struct authority *authority = cluster->authority_state;
	uint64_t deadline_ms = tfs_now_ms() + LEAVE_TIMEOUT_MS;

	struct tfs_etcd_session *session = &authority->session;

	if (!authority->has_started)
		return;
	act(authority);
	while (is_listed(authority) && !authority->obstacle && !session->is_full &&
	       tfs_now_ms() < deadline_ms &&
	       (session->err != -EHOSTUNREACH || !authority->is_fenced))
		tfs_loop_turn(cluster->loop, deadline_ms);
	if (session->writer.is_busy || !session->lease.id ||
	    (is_listed(authority) && !authority->obstacle))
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

	if (authority->session.is_full)
		return "etcd-full";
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

#include "cluster/etcd/session.h"

#include <errno.h>

#include "common/alloc.h"
#include "transport/net/secret.h"

#define RENEWALS_PER_TTL 3
#define RETRY_MS 200
#define REFUSED_RETRY_MS 1000
#define PATIENCE_MS 2000
#define ALARM_EVERY_MS 5000
#define BACKOFF_MS 10
#define BACKOFF_DOUBLINGS_MAX 6

/* The part of a lease that is not relied on, since two clocks never run quite alike. */
#define MARGIN_DIVISOR 8

#define SESSION_OF(pointer, member) tfs_container_of(pointer, struct tfs_etcd_session, member)

struct delivery {
	struct tfs_task task;
	struct tfs_etcd_session *session;
	struct tfs_etcd_news news;
};

/* Unlike the loop's clock, this one goes on while the machine is suspended, as etcd's does. */
static uint64_t lease_clock_ms(void)
{
	return tfs_clock_ns(CLOCK_BOOTTIME) / 1000000;
}

bool tfs_etcd_session_is_proven(const struct tfs_etcd_session *session)
{
	const struct tfs_etcd_lease *lease = &session->lease;

	return lease->id && lease->glance.lease == lease->id &&
	       lease_clock_ms() <
		       lease->renewed_ms + lease->ttl_ms - lease->ttl_ms / MARGIN_DIVISOR;
}

static void engage(struct tfs_etcd_session *session, struct tfs_etcd_line *line, tfs_job_fn *run,
		   tfs_job_fn *done)
{
	tfs_loop_stop_timer(session->loop, &line->pause);
	line->is_busy = true;
	tfs_workers_submit(session->workers, &line->job, run, done);
}

/* False if nothing should follow from it. */
static bool release(struct tfs_etcd_session *session, struct tfs_etcd_line *line)
{
	line->is_busy = false;
	if (line->err != -ECANCELED) {
		session->err = line->err;
		session->why = line->why;
	}
	session->is_full |= line->err == -ENOSPC;
	return !session->is_closed;
}

static uint64_t retry_ms(const struct tfs_etcd_line *line)
{
	return line->err == -EACCES || line->err == -ENOSPC ? REFUSED_RETRY_MS : RETRY_MS;
}

/* So that a full quota shows before a view is needed. Some users may not ask, and need not. */
static void ask_for_alarm(struct tfs_etcd_session *session)
{
	struct tfs_etcd *etcd = &session->renewer.etcd;
	size_t host = etcd->host;
	struct tfs_why why;

	if (lease_clock_ms() < session->alarm_due_ms)
		return;
	session->alarm_due_ms = lease_clock_ms() + ALARM_EVERY_MS;
	session->has_asked = !tfs_etcd_ask_if_full(etcd, &session->has_alarm, &why);
	etcd->host = host;
}

/*
 * A deposed leader of etcd may go on renewing leases, so a renewal alone proves nothing. The read
 * that follows it needs a quorum.
 */
static void run_renewal(struct tfs_job *job)
{
	struct tfs_etcd_session *session = SESSION_OF(job, renewer.job);
	struct tfs_etcd_lease *lease = &session->renewal;
	struct tfs_etcd_line *line = &session->renewer;
	uint64_t ttl_s = 0;

	session->has_asked = false;
	lease->renewed_ms = lease_clock_ms();
	line->err = lease->id ? tfs_etcd_renew(&line->etcd, lease->id, &line->why) : -ENOENT;
	if (line->err == -ENOENT) {
		lease->id = 0;
		line->err = tfs_etcd_grant(&line->etcd, session->wanted_ttl_s, &lease->id, &ttl_s,
					   &line->why);
		lease->ttl_ms = ttl_s * 1000;
	}
	if (!line->err)
		line->err = tfs_etcd_look(&line->etcd, &session->folder, session->incarnation,
					  &lease->glance, &line->why);
	if (!line->err)
		ask_for_alarm(session);
}

static void accept_renewal(struct tfs_etcd_session *session)
{
	const struct tfs_etcd *etcd = &session->renewer.etcd;
	bool has_moved = session->host != etcd->host;

	session->lease = session->renewal;
	session->host = etcd->host;
	if (session->has_asked)
		session->is_full = session->has_alarm;
	tfs_endpoint_parse(tfs_etcd_http_peer(etcd->http), &session->peer);

	/* A watch on a frozen member would never notice by itself. */
	if (has_moved && session->follower.is_busy)
		tfs_etcd_session_follow(session, false);
}

static void renew(struct tfs_timer *timer);

static void on_renewed(struct tfs_job *job)
{
	struct tfs_etcd_session *session = SESSION_OF(job, renewer.job);
	struct tfs_etcd_line *line = &session->renewer;
	uint64_t due_ms = session->renewal.renewed_ms + session->renewal.ttl_ms / RENEWALS_PER_TTL;
	uint64_t now_ms = lease_clock_ms(), pause_ms = tfs_max(due_ms, now_ms) - now_ms;

	if (!release(session, line) || line->err == -ECANCELED)
		return;
	if (!line->err)
		accept_renewal(session);
	else if (session->renewal.id != session->lease.id)
		session->lease.id = 0;
	if (line->err && line->err != -ENOSPC)
		session->is_full = false; /* it has worse trouble now */
	if (line->err || session->should_hurry)
		pause_ms = line->err ? retry_ms(line) : 0;
	tfs_loop_after(session->loop, &line->pause, pause_ms, renew);
	session->ops->review(session);
}

static void renew(struct tfs_timer *timer)
{
	struct tfs_etcd_session *session = SESSION_OF(timer, renewer.pause);

	session->should_hurry = false;
	engage(session, &session->renewer, run_renewal, on_renewed);
}

static void renew_soon(struct tfs_etcd_session *session)
{
	session->should_hurry = true;
	if (!session->renewer.is_busy)
		renew(&session->renewer.pause);
}

static void deliver(struct tfs_task *task)
{
	struct delivery *delivery = tfs_container_of(task, struct delivery, task);
	struct tfs_etcd_entries *entries = &delivery->news.entries;

	/* A full etcd would not have taken it. */
	for (size_t i = 0; i < entries->count && !delivery->news.is_listing; i++)
		delivery->session->is_full &= entries->items[i].is_gone;
	if (!delivery->session->is_closed)
		delivery->session->ops->news(delivery->session, &delivery->news);
	tfs_etcd_entries_finish(entries);
	free(delivery);
}

static void post_news(void *context, struct tfs_etcd_news news)
{
	struct delivery *delivery = tfs_alloc(sizeof(*delivery));

	delivery->session = context;
	delivery->news = news;
	tfs_loop_post(delivery->session->loop, &delivery->task, deliver);
}

static void run_follower(struct tfs_job *job)
{
	struct tfs_etcd_session *session = SESSION_OF(job, follower.job);
	struct tfs_etcd_line *line = &session->follower;

	line->err = tfs_etcd_follow(&line->etcd, &session->folder, &session->position, post_news,
				    session, &line->why);
}

static void follow_again(struct tfs_timer *timer)
{
	tfs_etcd_session_follow(SESSION_OF(timer, follower.pause), false);
}

static void on_followed(struct tfs_job *job)
{
	struct tfs_etcd_session *session = SESSION_OF(job, follower.job);
	struct tfs_etcd_line *line = &session->follower;

	if (!release(session, line))
		return;
	tfs_loop_after(session->loop, &line->pause, line->err == -ECANCELED ? 0 : retry_ms(line),
		       follow_again);
	session->ops->review(session);
}

void tfs_etcd_session_follow(struct tfs_etcd_session *session, bool afresh)
{
	struct tfs_etcd_line *line = &session->follower;

	session->should_list |= afresh;
	tfs_etcd_http_set_cancelled(line->etcd.http, line->is_busy);
	if (line->is_busy)
		return;
	if (session->should_list)
		session->position.revision = 0;
	session->should_list = false;
	line->etcd.host = session->host;
	engage(session, line, run_follower, on_followed);
}

static void run_write(struct tfs_job *job)
{
	struct tfs_etcd_session *session = SESSION_OF(job, writer.job);
	struct tfs_etcd_line *line = &session->writer;

	line->err = tfs_etcd_write(&line->etcd, &session->folder, &session->change,
				   &session->written_revision, &line->why);
}

static void end_backoff(struct tfs_timer *timer)
{
	struct tfs_etcd_session *session = SESSION_OF(timer, writer.pause);

	session->ops->review(session);
}

/* Random, so that nodes that start together do not go on colliding. */
static uint64_t backoff_ms(const struct tfs_etcd_session *session)
{
	uint64_t most_ms = BACKOFF_MS << tfs_min(session->setbacks, BACKOFF_DOUBLINGS_MAX), chance;

	tfs_random(&chance, sizeof(chance));
	return chance % most_ms + (session->writer.err == -EAGAIN ? 0 : retry_ms(&session->writer));
}

static void on_written(struct tfs_job *job)
{
	struct tfs_etcd_session *session = SESSION_OF(job, writer.job);
	struct tfs_etcd_line *line = &session->writer;
	struct tfs_etcd_entries *writes = &session->change.writes;
	bool used_lease = false;

	for (size_t i = 0; i < writes->count; i++)
		used_lease |= writes->items[i].lease != 0;
	tfs_etcd_entries_finish(writes);
	if (!release(session, line))
		return;
	session->setbacks = line->err ? session->setbacks + 1 : 0;
	if (line->err)
		tfs_loop_after(session->loop, &line->pause, backoff_ms(session), end_backoff);
	if (used_lease && (!line->err || line->err == -ENOENT))
		renew_soon(session);
	session->ops->review(session);
}

bool tfs_etcd_session_may_write(const struct tfs_etcd_session *session)
{
	return !session->writer.is_busy && !tfs_timer_is_running(&session->writer.pause);
}

void tfs_etcd_session_write(struct tfs_etcd_session *session, struct tfs_etcd_change change)
{
	session->change = change;
	session->writer.etcd.host = session->host;
	engage(session, &session->writer, run_write, on_written);
}

static void run_revoke(struct tfs_job *job)
{
	struct tfs_etcd_session *session = SESSION_OF(job, writer.job);
	struct tfs_etcd_line *line = &session->writer;

	line->err = tfs_etcd_revoke(&line->etcd, session->revoked, &line->why);
}

static void on_revoked(struct tfs_job *job)
{
	SESSION_OF(job, writer.job)->writer.is_busy = false;
}

void tfs_etcd_session_revoke(struct tfs_etcd_session *session)
{
	tfs_loop_stop_timer(session->loop, &session->renewer.pause);
	tfs_etcd_http_set_cancelled(session->renewer.etcd.http, true);
	session->revoked = session->lease.id;
	session->lease.id = 0;
	session->writer.etcd.host = session->host;
	engage(session, &session->writer, run_revoke, on_revoked);
}

int tfs_etcd_session_open(struct tfs_etcd_session *session, const struct tfs_etcd_access *access,
			  struct tfs_why *why)
{
	struct tfs_etcd_line *lines[] = { &session->renewer, &session->follower, &session->writer };

	for (size_t i = 0; i < TFS_COUNT(lines); i++) {
		int err = tfs_etcd_init(&lines[i]->etcd, &session->address, access, why);

		if (err)
			return err;
		lines[i]->etcd.patience_ms = PATIENCE_MS;
	}

	/* So that another member can be tried before the lease runs out. */
	if (session->address.count > 1)
		session->renewer.etcd.patience_ms =
			tfs_min(PATIENCE_MS, session->wanted_ttl_s * 1000 / 4);
	session->workers = tfs_workers_create(session->loop, TFS_COUNT(lines));
	renew_soon(session);
	return 0;
}

void tfs_etcd_session_close(struct tfs_etcd_session *session)
{
	struct tfs_etcd_line *lines[] = { &session->renewer, &session->follower, &session->writer };

	session->is_closed = true;
	for (size_t i = 0; i < TFS_COUNT(lines); i++) {
		tfs_loop_stop_timer(session->loop, &lines[i]->pause);
		if (lines[i]->is_busy)
			tfs_etcd_http_set_cancelled(lines[i]->etcd.http, true);
	}
	tfs_workers_destroy(session->workers);
	for (size_t i = 0; i < TFS_COUNT(lines); i++)
		tfs_etcd_finish(&lines[i]->etcd);
}

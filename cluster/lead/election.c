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
#include "common/workers.h"

/*
 * Parts of --peer-timeout: between looks at the discovery store, and for a rival's claim to land.
 */
#define SEEKER_LOOKS 12
#define MEMBER_LOOKS 4
#define CLAIM_WAITS 6

/*
 * A worker's access to the discovery store. If it still shows `expected`, and there is an update,
 * posts it.
 */
struct access {
	struct tfs_job job;
	struct tfs_buf expected, update, found;
	bool has_written;
	uint64_t took_ms;
	int err;
	struct tfs_why why;
};

struct tfs_election {
	struct tfs_cluster *cluster;
	struct tfs_discovery_store *store;
	struct tfs_workers *worker;
	struct access access;
	struct tfs_timer pause;
	struct tfs_member_query query;
	struct tfs_view survivors;
	uint64_t silent_lead; /* the silent lead that this node's claim replaced */
	uint64_t live_lead;   /* one that then put its record back, and so lives */
	uint64_t reported;    /* a lead of another cluster that an event has named */
	bool is_failing;
};

static bool are_equal(const struct tfs_buf *a, const struct tfs_buf *b)
{
	return a->size == b->size && (!a->size || !memcmp(a->data, b->data, a->size));
}

static struct tfs_election *election_of(struct tfs_job *job)
{
	return tfs_container_of(job, struct tfs_election, access.job);
}

static void run_access(struct tfs_job *job)
{
	struct tfs_discovery_store *store = election_of(job)->store;
	struct access *access = &election_of(job)->access;
	uint64_t started_ms = tfs_now_ms();

	access->found.size = 0;
	access->err = store->ops->read(store, &access->found, &access->why);
	access->has_written =
		!access->err && access->update.size && are_equal(&access->found, &access->expected);
	if (access->has_written)
		access->err =
			store->ops->write(store, tfs_buf_bytes(&access->update), &access->why);
	access->took_ms = tfs_now_ms() - started_ms;
}

static void on_access(struct tfs_job *job);
static void rest(struct tfs_election *election);

static void look(struct tfs_timer *timer)
{
	struct tfs_election *election = tfs_container_of(timer, struct tfs_election, pause);

	election->access.update.size = 0;
	if (tfs_join_has_lead(election->cluster))
		rest(election);
	else
		tfs_workers_submit(election->worker, &election->access.job, run_access, on_access);
}

static void rest(struct tfs_election *election)
{
	const struct tfs_cluster *cluster = election->cluster;
	unsigned looks = cluster->membership.view.number ? MEMBER_LOOKS : SEEKER_LOOKS;

	tfs_loop_after(cluster->loop, &election->pause, cluster->config->peer_timeout_ms / looks,
		       look);
}

/* Replaces what the last access found with this node's record, unless that is what it found. */
static void post(struct tfs_election *election)
{
	const struct tfs_membership *membership = &election->cluster->membership;
	struct access *access = &election->access;

	access->update.size = access->expected.size = 0;
	tfs_discovery_record_write(&membership->self,
				   membership->view.number ? &membership->view
							   : &election->survivors,
				   &access->update);
	tfs_buf_append(&access->expected, access->found.data, access->found.size);
	if (are_equal(&access->update, &access->found))
		rest(election);
	else
		tfs_workers_submit(election->worker, &access->job, run_access, on_access);
}

static void follow(struct tfs_election *election, const struct tfs_member *guide)
{
	tfs_join_aim(election->cluster, guide->address);
	rest(election);
}

static void claim(struct tfs_election *election)
{
	struct tfs_joining *joining = tfs_joining(election->cluster);

	tfs_join_aim(election->cluster, NULL);
	joining->err = tfs_fail(&joining->why, -EAGAIN, "no lead has been elected yet");
	post(election);
}

/* A silent lead may yet return to its members, so only its own restart takes its place. */
static void consider_vacancy(struct tfs_election *election, const struct tfs_member_query *query)
{
	const struct tfs_member *lead = &query->view.members[0];
	struct tfs_joining *joining = tfs_joining(election->cluster);
	bool is_silent = query->queried[0].state == TFS_SILENT;

	if (is_silent && query->newest.number &&
	    strcmp(lead->name, election->cluster->config->name) != 0) {
		tfs_join_aim(election->cluster, NULL);
		joining->err = tfs_fail(
			&joining->why, -EHOSTDOWN,
			"the lead %s at %s is silent, though its members live; if it is dead, start a node with --name %s",
			lead->name, lead->address, lead->name);
		rest(election);
		return;
	}
	tfs_view_finish(&election->survivors);
	for (size_t i = 0; query->newest.number && i < query->view.count; i++)
		tfs_view_add(&election->survivors, &query->view.members[i]);
	election->silent_lead = is_silent ? lead->incarnation : 0;
	claim(election);
}

static void seek(struct tfs_election *election, const struct tfs_member_query *query)
{
	if (query->queried[0].state == TFS_SEEKING) {
		rest(election);
		return;
	}

	/* A member that follows an unposted lead sends its callers there. */
	for (size_t i = 0; i < query->view.count; i++) {
		enum tfs_member_state state = query->queried[i].state;

		if (state == TFS_ELSEWHERE || (!i && tfs_member_state_is_present(state))) {
			follow(election, &query->view.members[i]);
			return;
		}
	}
	consider_vacancy(election, query);
}

static bool has_succeeded(const struct tfs_view *rival, const struct tfs_cluster *cluster)
{
	for (size_t i = 0; i < rival->count; i++)
		if (tfs_view_find(&cluster->membership.view, rival->members[i].incarnation))
			return true;
	return false;
}

/*
 * Another's record is on the discovery store. A mere claim is overwritten, but two leads do not
 * fight.
 */
static void defend(struct tfs_election *election, const struct tfs_member_query *query)
{
	const struct tfs_member *rival = &query->view.members[0];
	struct tfs_cluster *cluster = election->cluster;

	if (query->queried[0].state != TFS_LEADING) {
		post(election);
		return;
	}
	if (cluster->membership.view.count <= 1 || has_succeeded(&query->newest, cluster)) {
		tfs_event(cluster->events, "expelled",
			  "this node stops: node %s at %s became the lead while it was unreachable",
			  rival->name, rival->address);
		cluster->exit_err = -ESTALE;
		cluster->should_stop = true;
	} else if (election->reported != rival->incarnation) {
		tfs_event(
			cluster->events, "discovery",
			"%s names another live lead, node %s at %s, which newcomers will join; give each cluster its own --cluster-id",
			election->store->location, rival->name, rival->address);
	}
	election->reported = rival->incarnation;
	rest(election);
}

static void on_queried(struct tfs_member_query *query)
{
	struct tfs_election *election = tfs_container_of(query, struct tfs_election, query);

	if (tfs_joining(election->cluster)->is_elected)
		defend(election, query);
	else if (election->cluster->membership.view.number)
		rest(election);
	else
		seek(election, query);
	tfs_member_query_finish(query);
}

static void on_record(struct tfs_election *election, const struct tfs_view *record)
{
	struct tfs_cluster *cluster = election->cluster;
	const struct tfs_member *lead = tfs_view_lead(record);
	bool is_member = cluster->membership.view.number && !tfs_joining(cluster)->is_elected;

	if (lead && lead->incarnation == election->silent_lead)
		election->live_lead = lead->incarnation;
	if (!lead && is_member) {
		rest(election);
	} else if (!lead && !tfs_joining(cluster)->is_elected) {
		claim(election);
	} else if (!lead || (lead->incarnation == cluster->incarnation && !is_member)) {
		tfs_joining(cluster)->is_elected = true;
		post(election);
	} else if (is_member || (lead->incarnation == election->live_lead &&
				 !tfs_joining(cluster)->is_elected)) {
		follow(election, lead);
	} else {
		tfs_member_query_start(&election->query, cluster, record, on_queried);
	}
}

static void note_outcome(struct tfs_election *election)
{
	struct tfs_cluster *cluster = election->cluster;
	const struct access *access = &election->access;

	if (access->err && !cluster->membership.view.number)
		tfs_joining(cluster)->err = tfs_fail(&tfs_joining(cluster)->why, access->err,
						     "%s; check --discovery", access->why.text);
	else if (access->err && !election->is_failing)
		tfs_event(cluster->events, "discovery", "%s; the cluster goes on without it",
			  access->why.text);
	election->is_failing = access->err;
}

/* A write that failed may have landed all the same, at any time. */
static uint64_t claim_wait_ms(const struct tfs_election *election)
{
	uint64_t timeout_ms = election->cluster->config->peer_timeout_ms;
	const struct access *access = &election->access;

	if (access->err || election->silent_lead || access->took_ms >= timeout_ms / CLAIM_WAITS)
		return timeout_ms * 3 / 2 + access->took_ms;
	return timeout_ms / CLAIM_WAITS;
}

static void on_access(struct tfs_job *job)
{
	struct tfs_election *election = election_of(job);
	struct tfs_cluster *cluster = election->cluster;
	struct tfs_view record;

	if (cluster->membership.has_left)
		return;
	note_outcome(election);
	if (election->access.has_written && !tfs_joining(cluster)->is_elected) {
		tfs_loop_after(cluster->loop, &election->pause, claim_wait_ms(election), look);
	} else if (election->access.has_written || election->access.err) {
		rest(election);
	} else {
		tfs_discovery_record_parse(tfs_buf_bytes(&election->access.found), &record);
		on_record(election, &record);
		tfs_view_finish(&record);
	}
}

static int open_store(struct tfs_election *election, struct tfs_why *why)
{
	const struct tfs_cluster_config *config = election->cluster->config;
	const char *folder = strncmp(config->discovery, "dir:", strlen("dir:"))
				     ? NULL
				     : config->discovery + strlen("dir:");

	if (folder && *folder == '~')
		return tfs_fail(why, -EINVAL,
				"the shell leaves ~ alone after dir:; write $HOME instead");

	int err = folder ? tfs_make_folders(folder, 0777, why) : 0;

	return err ? err
		   : tfs_discovery_store_create(config->discovery, config->cluster_id,
						&election->store, why);
}

int tfs_election_start(struct tfs_cluster *cluster, struct tfs_why *why)
{
	struct tfs_election *election = tfs_alloc(sizeof(*election));
	struct tfs_endpoint server;

	tfs_joining(cluster)->election = election;
	election->cluster = cluster;
	election->worker = tfs_workers_create(cluster->loop, 1);

	int err = open_store(election, why);

	if (err)
		return err;

	bool has_server = election->store->server &&
			  tfs_endpoint_resolve(election->store->server, &server, 1, NULL) > 0;

	tfs_joining(cluster)->target = election->store->location;
	err = tfs_cluster_listen(cluster, has_server ? &server : NULL, why);
	if (!err)
		look(&election->pause);
	return err;
}

const struct tfs_view *tfs_election_survivors(const struct tfs_cluster *cluster)
{
	const struct tfs_election *election = tfs_joining(cluster)->election;

	return election && election->survivors.count ? &election->survivors : NULL;
}

void tfs_election_finish(struct tfs_cluster *cluster)
{
	struct tfs_election *election = tfs_joining(cluster)->election;

	if (!election)
		return;
	tfs_loop_stop_timer(cluster->loop, &election->pause);
	tfs_member_query_finish(&election->query);
	if (election->store)
		tfs_discovery_store_cancel(election->store);
	tfs_workers_destroy(election->worker);
	tfs_discovery_store_destroy(election->store);
	tfs_view_finish(&election->survivors);
	tfs_buf_finish(&election->access.expected);
	tfs_buf_finish(&election->access.update);
	tfs_buf_finish(&election->access.found);
	free(election);
	tfs_joining(cluster)->election = NULL;
}

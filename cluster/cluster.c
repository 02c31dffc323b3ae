#include "cluster/cluster.h"

#include <errno.h>
#include <inttypes.h>

#include "cluster/interface.h"
#include "cluster/position.h"
#include "cluster/startup.h"
#include "cluster/stored_view.h"
#include "common/text.h"

static struct tfs_cluster *cluster_of_links(struct tfs_links *links)
{
	return tfs_container_of(links, struct tfs_cluster, links);
}

static struct tfs_cluster *cluster_of(struct tfs_membership *membership)
{
	return tfs_container_of(membership, struct tfs_cluster, membership);
}

static int on_messages(struct tfs_links *links, uint64_t peer, uint8_t channel,
		       struct tfs_bytes messages)
{
	struct tfs_cluster *cluster = cluster_of_links(links);

	tfs_cluster_check(cluster);
	if (channel != TFS_CHANNEL_MEMBERSHIP)
		return cluster->ops->receive(cluster, peer, channel, messages);

	int err = tfs_membership_receive(&cluster->membership, peer, messages);

	cluster->authority->review(cluster);
	return err;
}

static void on_reachable(struct tfs_links *links, uint64_t peer, bool is_reachable)
{
	struct tfs_cluster *cluster = cluster_of_links(links);

	tfs_cluster_check(cluster);
	cluster->ops->set_reachable(cluster, peer, is_reachable);
	if (!is_reachable && cluster->authority->on_silence)
		cluster->authority->on_silence(cluster);
	tfs_membership_set_reachable(&cluster->membership, peer, is_reachable);
	cluster->authority->review(cluster);
}

static void send_message(struct tfs_membership *membership, uint64_t peer, struct tfs_bytes message)
{
	tfs_links_send(&cluster_of(membership)->links, peer, TFS_CHANNEL_MEMBERSHIP, message);
}

static void meet(struct tfs_membership *membership, const struct tfs_member *member)
{
	struct tfs_cluster *cluster = cluster_of(membership);
	struct tfs_endpoint endpoint = cluster->authority->locate(cluster, member);

	tfs_links_add(&cluster->links, member->incarnation, member->name, &endpoint);
}

static void remove_member(struct tfs_cluster *cluster, const struct tfs_member *member)
{
	tfs_event(cluster->events, "ended",
		  "node %s, incarnation %016" PRIx64 ", has left, restarted or been forgotten",
		  member->name, member->incarnation);
	cluster->ops->remove(cluster, member->incarnation);
	tfs_links_remove(&cluster->links, member->incarnation);
}

static void install(struct tfs_membership *membership, const struct tfs_view *old)
{
	struct tfs_cluster *cluster = cluster_of(membership);
	const struct tfs_view *view = &membership->view;

	for (size_t i = 0; i < old->count; i++)
		if (!tfs_view_find(view, old->members[i].incarnation))
			remove_member(cluster, &old->members[i]);
	cluster->ops->set_view(cluster, view);
	for (size_t i = 0; i < view->count; i++) {
		const struct tfs_member *member = &view->members[i];

		if (member->incarnation != cluster->incarnation &&
		    !tfs_view_find(old, member->incarnation))
			tfs_event(cluster->events, "joined",
				  "node %s at %s, incarnation %016" PRIx64, member->name,
				  member->address, member->incarnation);
	}
	tfs_position_report(cluster, old);
	tfs_view_save(view, cluster->db);
	cluster->authority->review(cluster);
}

void tfs_cluster_init(struct tfs_cluster *cluster)
{
	static const struct tfs_links_ops links_ops = { on_messages, on_reachable };
	static const struct tfs_membership_ops membership_ops = { send_message, meet, install };
	const struct tfs_cluster_config *config = cluster->config;
	struct tfs_member *self = &cluster->membership.self;

	while (!cluster->incarnation)
		tfs_random(&cluster->incarnation, sizeof(cluster->incarnation));
	cluster->listener.loop = cluster->loop;
	cluster->listener.events = cluster->events;
	cluster->listener.incarnation = cluster->incarnation;
	cluster->listener.cluster_id = config->cluster_id;
	cluster->listener.name = config->name;
	cluster->listener.encrypts = config->encrypts;
	tfs_listener_init(&cluster->listener);
	tfs_links_init(&cluster->links, &cluster->listener, &links_ops, config->peer_timeout_ms);

	cluster->authority->init(cluster);
	cluster->membership.ops = &membership_ops;
	cluster->membership.history = &cluster->history;
	cluster->membership.expected = tfs_max(config->expect, config->spec.count);
	self->incarnation = cluster->incarnation;
	tfs_copy_text(self->name, sizeof(self->name), config->name);
	tfs_copy_text(self->task, sizeof(self->task),
		      *config->task || config->join || config->discovery ? config->task
									 : TFS_DEFAULT_TASK);
}

/* A joiner that was given no address takes any port, and stays on loopback if its lead is there. */
static int choose_listener(const struct tfs_cluster *cluster, const struct tfs_endpoint *toward,
			   struct tfs_endpoint *endpoint, struct tfs_why *why)
{
	if (cluster->config->listen) {
		int count = tfs_endpoint_resolve(cluster->config->listen, endpoint, 1, why);

		return count < 0 ? count : 0;
	}
	*endpoint =
		(struct tfs_endpoint){ .v6.sin6_family = toward ? toward->any.sa_family : AF_INET };
	if (toward && tfs_endpoint_is_loopback(toward))
		*endpoint = *toward;
	tfs_endpoint_set_port(endpoint, 0);
	return 0;
}

static int advertise(struct tfs_cluster *cluster, const struct tfs_endpoint *toward,
		     struct tfs_why *why)
{
	struct tfs_member *self = &cluster->membership.self;
	struct tfs_endpoint endpoint = cluster->listener.bound;
	int count = cluster->config->advertise
			    ? tfs_endpoint_resolve(cluster->config->advertise, &endpoint, 1, why)
			    : 1;

	if (count < 0)
		return count;
	if (!tfs_endpoint_port(&endpoint))
		tfs_endpoint_set_port(&endpoint, tfs_endpoint_port(&cluster->listener.bound));
	if (cluster->config->discovery && tfs_endpoint_is_wildcard(&endpoint))
		tfs_interface_choose(toward, &endpoint);
	tfs_copy_text(self->address, sizeof(self->address), tfs_endpoint_text(&endpoint).text);
	return 0;
}

int tfs_cluster_listen(struct tfs_cluster *cluster, const struct tfs_endpoint *toward,
		       struct tfs_why *why)
{
	struct tfs_endpoint endpoint;
	int err = tfs_listener_load_secret(&cluster->listener, cluster->config->secret_file, why);

	if (!err)
		err = choose_listener(cluster, toward, &endpoint, why);
	if (!err)
		err = tfs_listener_listen(&cluster->listener, &endpoint, why);
	return err ? err : advertise(cluster, toward, why);
}

/*
 * Until this node has heard from all the others, it does not know which keys are its to keep. If it
 * is still learning very many at the deadline, it starts all the same.
 */
static int await_sync(struct tfs_cluster *cluster, struct tfs_why *why)
{
	uint64_t deadline_ms = tfs_now_ms() + 3 * cluster->config->peer_timeout_ms;

	while (!cluster->should_stop && !cluster->ops->is_settled(cluster)) {
		const struct tfs_member *self =
			tfs_view_find(&cluster->membership.view, cluster->incarnation);

		if (tfs_now_ms() >= deadline_ms && cluster->ops->is_synced(cluster))
			break;
		if (tfs_now_ms() >= deadline_ms)
			return tfs_fail(
				why, -EHOSTUNREACH,
				"the other nodes cannot reach this one at %s; check the firewall, or give --advertise an address that they can reach",
				self->address);
		tfs_loop_turn(cluster->loop, deadline_ms);
	}
	return 0;
}

/* Under etcd a node enters the view before any peer has seen its options. */
static int check_accepted(const struct tfs_cluster *cluster, struct tfs_why *why)
{
	const struct tfs_view *view = &cluster->membership.view;

	for (size_t i = 0; i < view->count; i++)
		if (view->members[i].incarnation != cluster->incarnation &&
		    tfs_cluster_is_up(cluster, &view->members[i]))
			return 0;
	return *cluster->links.refusal.text
		       ? tfs_fail(why, -EACCES, "cannot join: %s", cluster->links.refusal.text)
		       : 0;
}

int tfs_cluster_load(struct tfs_cluster *cluster, struct tfs_db *db, struct tfs_why *why)
{
	cluster->db = db;
	return tfs_history_load(&cluster->history, db, why);
}

int tfs_cluster_start(struct tfs_cluster *cluster, struct tfs_why *why)
{
	cluster->forming_since_ms = tfs_now_ms();
	tfs_history_start(&cluster->history, cluster->incarnation, cluster->config->name, true);

	int err = cluster->authority->start(cluster, why);

	if (!err)
		err = tfs_start_await_expected(cluster, why);
	if (!err)
		err = await_sync(cluster, why);
	if (!err)
		err = check_accepted(cluster, why);
	if (!err && cluster->should_stop)
		err = tfs_fail(why, -EINTR, "stopped while joining the cluster");
	return err;
}

int tfs_cluster_forget(struct tfs_cluster *cluster, const char *name, struct tfs_why *why)
{
	const struct tfs_view *view = &cluster->membership.view;

	for (size_t i = 0; i < view->count; i++) {
		struct tfs_member member = view->members[i];

		if (strcmp(member.name, name) != 0)
			continue;
		if (tfs_cluster_is_up(cluster, &member))
			return tfs_fail(why, -EBUSY, "node %s is up; stop it instead", name);

		int err = cluster->authority->forget(cluster, &member, why);

		cluster->authority->review(cluster);
		return err;
	}
	return tfs_fail(why, -ENOENT, "no node is named %s", name);
}

bool tfs_cluster_is_up(const struct tfs_cluster *cluster, const struct tfs_member *member)
{
	return member->incarnation == cluster->incarnation ||
	       (!member->is_away && tfs_links_reach(&cluster->links, member->incarnation));
}

const char *tfs_cluster_name_of(const struct tfs_cluster *cluster, uint64_t incarnation)
{
	const struct tfs_member *member = tfs_view_find(&cluster->membership.view, incarnation);

	return member ? member->name : "-";
}

void tfs_cluster_leave(struct tfs_cluster *cluster)
{
	cluster->membership.has_left = true;
	cluster->authority->leave(cluster);
	tfs_history_end(&cluster->history, cluster->incarnation);
}

void tfs_cluster_finish(struct tfs_cluster *cluster)
{
	cluster->authority->finish(cluster);
	tfs_links_finish(&cluster->links);
	tfs_listener_close(&cluster->listener);
	tfs_membership_finish(&cluster->membership);
	tfs_buf_finish(&cluster->description);
	tfs_history_finish(&cluster->history);
}

#include "cluster/cluster.h"

#include <errno.h>
#include <inttypes.h>

#include "cluster/interface.h"
#include "cluster/lead/join.h"
#include "cluster/position.h"
#include "cluster/startup.h"
#include "common/text.h"
#include "fs/store/records.h"
#include "fs/store/slice.h"

static struct tfs_node *node_of_links(struct tfs_links *links)
{
	return tfs_container_of(links, struct tfs_node, links);
}

static struct tfs_node *node_of(struct tfs_membership *membership)
{
	return tfs_container_of(membership, struct tfs_node, membership);
}

static int on_membership(struct tfs_node *node, uint64_t peer, struct tfs_bytes messages)
{
	int err = tfs_membership_receive(&node->membership, peer, messages);

	node->authority->review(node);
	return err;
}

static int on_messages(struct tfs_links *links, uint64_t peer, uint8_t channel,
		       struct tfs_bytes messages)
{
	struct tfs_node *node = node_of_links(links);

	tfs_cluster_check(node);
	switch (channel) {
	case TFS_CHANNEL_MEMBERSHIP:
		return on_membership(node, peer, messages);
	case TFS_CHANNEL_RENDEZVOUS:
		return tfs_core_receive(node->core, peer, messages);
	case TFS_CHANNEL_SLICES:
		return tfs_slices_receive(node, peer, messages);
	case TFS_CHANNEL_EXCHANGE:
		return tfs_exchange_receive(&node->exchange, peer, messages);
	case TFS_CHANNEL_INQUIRY:
		return tfs_inquiries_receive(&node->inquiries, peer, messages);
	default:
		return -EPROTO;
	}
}

static void end_transfers(struct tfs_node *node, uint64_t peer)
{
	tfs_exchange_disconnect(&node->exchange, peer);
	tfs_slices_disconnect(node, peer);
}

static void on_reachable(struct tfs_links *links, uint64_t peer, bool is_reachable)
{
	struct tfs_node *node = node_of_links(links);

	tfs_cluster_check(node);
	if (!is_reachable)
		end_transfers(node, peer);
	tfs_core_set_reachable(node->core, peer, is_reachable);
	tfs_membership_set_reachable(&node->membership, peer, is_reachable);
	node->authority->review(node);
}

static void send_message(struct tfs_membership *membership, uint64_t peer, struct tfs_bytes message)
{
	tfs_links_send(&node_of(membership)->links, peer, TFS_CHANNEL_MEMBERSHIP, message);
}

static void meet(struct tfs_membership *membership, const struct tfs_member *member)
{
	struct tfs_node *node = node_of(membership);
	struct tfs_endpoint endpoint = tfs_join_locate(node, member);

	tfs_links_add(&node->links, member->incarnation, member->name, &endpoint);
}

static void part_with(struct tfs_node *node, const struct tfs_member *member)
{
	tfs_event(&node->events, "ended",
		  "node %s, incarnation %016" PRIx64 ", has left, restarted or been forgotten",
		  member->name, member->incarnation);
	end_transfers(node, member->incarnation);
	tfs_links_remove(&node->links, member->incarnation);
	tfs_inquiries_forget(&node->inquiries, member->incarnation);
	tfs_meter_forget(&node->meter, member->incarnation);
}

static void install(struct tfs_membership *membership, const struct tfs_view *old)
{
	struct tfs_node *node = node_of(membership);
	const struct tfs_view *view = &membership->view;

	for (size_t i = 0; i < old->count; i++)
		if (!tfs_view_find(view, old->members[i].incarnation))
			part_with(node, &old->members[i]);
	tfs_core_set_view(node->core, view);
	for (size_t i = 0; i < view->count; i++) {
		const struct tfs_member *member = &view->members[i];

		if (member->incarnation == node->incarnation)
			continue;
		if (!tfs_view_find(old, member->incarnation))
			tfs_event(&node->events, "joined", "node %s at %s, incarnation %016" PRIx64,
				  member->name, member->address, member->incarnation);
		tfs_core_set_reachable(node->core, member->incarnation,
				       tfs_links_reach(&node->links, member->incarnation));
	}
	tfs_position_report(node, old);
	tfs_records_save_view(node);
	node->authority->review(node);
}

static const struct tfs_authority_ops *choose_authority(const struct tfs_config *config)
{
	return tfs_etcd_is_url(config->discovery) ? &tfs_etcd_authority : &tfs_lead_authority;
}

void tfs_cluster_init(struct tfs_node *node)
{
	static const struct tfs_links_ops links_ops = { on_messages, on_reachable };
	static const struct tfs_membership_ops membership_ops = { send_message, meet, install };
	const struct tfs_config *config = node->config;
	struct tfs_member *self = &node->membership.self;

	node->listener.loop = node->loop;
	node->listener.events = &node->events;
	node->listener.incarnation = node->incarnation;
	node->listener.cluster_id = config->cluster_id;
	tfs_listener_init(&node->listener);
	tfs_links_init(&node->links, &node->listener, &links_ops, config->peer_timeout_ms);

	node->authority = choose_authority(config);
	node->membership.ops = &membership_ops;
	node->membership.history = &node->history;
	node->membership.expected = tfs_max(config->expect, config->spec.count);
	self->incarnation = node->incarnation;
	tfs_copy_text(self->name, sizeof(self->name), config->name);
	tfs_copy_text(self->task, sizeof(self->task),
		      *config->task || config->join || config->discovery ? config->task
									 : TFS_DEFAULT_TASK);
}

/* A joiner that was given no address takes any port, and stays on loopback if its lead is there. */
static int choose_listener(const struct tfs_node *node, const struct tfs_endpoint *toward,
			   struct tfs_endpoint *endpoint, struct tfs_why *why)
{
	if (node->config->listen) {
		int count = tfs_endpoint_resolve(node->config->listen, endpoint, 1, why);

		return count < 0 ? count : 0;
	}
	*endpoint =
		(struct tfs_endpoint){ .v6.sin6_family = toward ? toward->any.sa_family : AF_INET };
	if (toward && tfs_endpoint_is_loopback(toward))
		*endpoint = *toward;
	tfs_endpoint_set_port(endpoint, 0);
	return 0;
}

static int advertise(struct tfs_node *node, const struct tfs_endpoint *toward, struct tfs_why *why)
{
	struct tfs_member *self = &node->membership.self;
	struct tfs_endpoint endpoint = node->listener.bound;
	int count = node->config->advertise
			    ? tfs_endpoint_resolve(node->config->advertise, &endpoint, 1, why)
			    : 1;

	if (count < 0)
		return count;
	if (!tfs_endpoint_port(&endpoint))
		tfs_endpoint_set_port(&endpoint, tfs_endpoint_port(&node->listener.bound));
	if (node->config->discovery && tfs_endpoint_is_wildcard(&endpoint))
		tfs_interface_choose(toward, &endpoint);
	tfs_copy_text(self->address, sizeof(self->address), tfs_endpoint_text(&endpoint).text);
	return 0;
}

int tfs_cluster_listen(struct tfs_node *node, const struct tfs_endpoint *toward,
		       struct tfs_why *why)
{
	struct tfs_endpoint endpoint;
	int err = tfs_secret_load(node->config->secret_file, &node->listener.secret, why);

	if (!err)
		err = choose_listener(node, toward, &endpoint, why);
	if (!err)
		err = tfs_listener_listen(&node->listener, &endpoint, why);
	return err ? err : advertise(node, toward, why);
}

/* Until this node has heard from all the others, it does not know which keys are its to keep. */
static int await_sync(struct tfs_node *node, struct tfs_why *why)
{
	uint64_t deadline_ms = tfs_now_ms() + 3 * node->config->peer_timeout_ms;

	tfs_core_run(node->core);
	while (!node->should_stop && !tfs_core_is_synced(node->core)) {
		const struct tfs_member *self =
			tfs_view_find(&node->membership.view, node->incarnation);

		if (tfs_now_ms() >= deadline_ms)
			return tfs_fail(
				why, -EHOSTUNREACH,
				"the other nodes cannot reach this one at %s; check the firewall, or give --advertise an address that they can reach",
				self->address);
		tfs_loop_turn(node->loop, deadline_ms);
	}
	return 0;
}

int tfs_cluster_start(struct tfs_node *node, struct tfs_why *why)
{
	node->forming_since_ms = tfs_now_ms();
	tfs_history_start(&node->history, node->incarnation, node->config->name, true);

	int err = node->authority->start(node, why);

	if (!err)
		err = tfs_expect_await(node, why);
	if (!err)
		err = await_sync(node, why);
	if (!err && node->should_stop)
		err = tfs_fail(why, -EINTR, "stopped while joining the cluster");
	return err;
}

int tfs_cluster_forget(struct tfs_node *node, const char *name, struct tfs_why *why)
{
	const struct tfs_view *view = &node->membership.view;

	for (size_t i = 0; i < view->count; i++) {
		struct tfs_member member = view->members[i];

		if (strcmp(member.name, name) != 0)
			continue;
		if (tfs_cluster_is_up(node, &member))
			return tfs_fail(why, -EBUSY, "node %s is up; unmount it instead", name);

		int err = node->authority->forget(node, &member, why);

		node->authority->review(node);
		return err;
	}
	return tfs_fail(why, -ENOENT, "no node is named %s", name);
}

bool tfs_cluster_is_up(const struct tfs_node *node, const struct tfs_member *member)
{
	return member->incarnation == node->incarnation ||
	       (!member->is_away && tfs_links_reach(&node->links, member->incarnation));
}

const char *tfs_cluster_frozen_by(const struct tfs_node *node)
{
	if (node->is_fenced)
		return "no-lease";
	if (node->authority == &tfs_lead_authority && !node->membership.self.is_lead &&
	    !tfs_join_has_lead(node))
		return "no-lead";
	return node->membership.is_frozen ? "minority" : "no";
}

void tfs_cluster_leave(struct tfs_node *node)
{
	node->membership.has_left = true;
	node->authority->leave(node);
	if (node->membership.view.number)
		tfs_records_record_leaving(node);
	else
		tfs_history_end(&node->history, node->incarnation);
}

void tfs_cluster_finish(struct tfs_node *node)
{
	node->authority->finish(node);
	tfs_listener_close(&node->listener);
	tfs_links_finish(&node->links);
	tfs_membership_finish(&node->membership);
}

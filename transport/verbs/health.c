/* Following ports through their devices' asynchronous events. */
#include <fcntl.h>

#include "transport/exchange.h"
#include "transport/verbs/nic.h"

static void query(struct tfs_nic *nic);

static unsigned index_of(const struct tfs_nic *nic)
{
	return (unsigned)(nic - nic->all->at);
}

static bool is_up(const struct tfs_nic *nic)
{
	return nic->all->up & TFS_NIC(index_of(nic));
}

static void go_down(struct tfs_nic *nic, const char *why)
{
	if (!is_up(nic))
		return;
	nic->all->up &= ~TFS_NIC(index_of(nic));
	tfs_event(nic->all->exchange->events, "rdma", "no longer using %s: %s", nic->name, why);
	nic->all->lost(nic->all, index_of(nic));
}

static bool is_same_address(const struct tfs_nic_address *a, const struct tfs_nic_address *b)
{
	return a->gid_index == b->gid_index && a->pkey_index == b->pkey_index &&
	       a->port.lid == b->port.lid &&
	       !memcmp(&a->port.gid, &b->port.gid, sizeof(a->port.gid));
}

static void run_query(struct tfs_job *job)
{
	struct tfs_nic *nic = tfs_container_of(job, struct tfs_nic, query);

	nic->err = tfs_nic_query(nic, &nic->found, &nic->why);
}

static void finish_query(struct tfs_job *job)
{
	struct tfs_nic *nic = tfs_container_of(job, struct tfs_nic, query);

	nic->is_querying = false;
	if (!tfs_watch_is_active(&nic->events))
		return;
	if (nic->is_stale) {
		query(nic);
	} else if (nic->err) {
		go_down(nic, nic->why.text);
	} else {
		if (!is_same_address(&nic->address, &nic->found))
			go_down(nic, "its address changed");
		if (!is_up(nic))
			tfs_event(nic->all->exchange->events, "rdma", "now using %s", nic->name);
		nic->address = nic->found;
		nic->all->up |= TFS_NIC(index_of(nic));
	}
}

static void query(struct tfs_nic *nic)
{
	nic->is_stale = nic->is_querying;
	if (nic->is_querying)
		return;
	nic->is_querying = true;
	tfs_workers_submit(nic->all->workers, &nic->query, run_query, finish_query);
}

static void die(struct tfs_nic *nic)
{
	nic->is_dead = true;
	tfs_loop_unwatch(nic->all->exchange->loop, &nic->events);
	go_down(nic, "the device failed or was removed; mount again once it is back");
}

static void on_event(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_nic *nic = tfs_container_of(watch, struct tfs_nic, events);
	struct ibv_async_event event;

	if (tfs_ibv.ibv_get_async_event(nic->context, &event)) {
		if (errno != EAGAIN && errno != EINTR)
			die(nic);
		return;
	}
	tfs_ibv.ibv_ack_async_event(&event);
	switch (event.event_type) {
	case IBV_EVENT_DEVICE_FATAL:
		die(nic);
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
		query(nic);
		break;
	default: /* A queue pair's trouble reaches its reader as a failed READ. */
		break;
	}
}

void tfs_nics_watch(struct tfs_nics *nics)
{
	for (struct tfs_nic *nic = nics->at; nic < nics->at + nics->count; nic++) {
		fcntl(nic->context->async_fd, F_SETFL, O_NONBLOCK);
		tfs_loop_watch(nics->exchange->loop, &nic->events, nic->context->async_fd, EPOLLIN,
			       on_event);
	}
}

void tfs_nics_unwatch(struct tfs_nics *nics)
{
	for (unsigned i = 0; i < nics->count; i++)
		tfs_loop_unwatch(nics->exchange->loop, &nics->at[i].events);
}

#include "fs/server/server.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/descriptors.h"
#include "common/packet.h"
#include "common/text.h"
#include "fs/server/entry.h"

#define REST_MS 100

static bool is_in_group(int fd, gid_t group)
{
	socklen_t size = 0;
	bool found = false;

	getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);

	gid_t *groups = tfs_alloc(size);

	if (!getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
		for (size_t i = 0; i < size / sizeof(*groups); i++)
			found |= groups[i] == group;
	free(groups);
	return found;
}

static bool is_trusted(const struct tfs_access *access, int fd, const struct ucred *peer)
{
	return tfs_is_owner(peer->uid) || (access->has_group && (peer->gid == access->group ||
								 is_in_group(fd, access->group)));
}

static int check_caller(struct tfs_server *server, int fd, struct ucred *peer)
{
	size_t count = tfs_table_count(&server->clients);
	socklen_t size = sizeof(*peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &size) ||
	    !is_trusted(&server->config->access, fd, peer)) {
		tfs_event(server->store->events, "refused",
			  "a client of user %u, who is neither the owner nor in --allow-group",
			  peer->uid);
		return -EACCES;
	}
	/* The other half is for peers, and for the segments that these clients need. */
	if (count < tfs_descriptor_limit() / 2 && !tfs_descriptor_is_reserved(fd))
		return 0;
	tfs_event(
		server->store->events, "refused",
		"the client with pid %d, since %zu are connected and the node's other descriptors are kept for its peers and pools; " TFS_DESCRIPTORS_MEND,
		peer->pid, count);
	return -EMFILE;
}

static void listen_again(struct tfs_timer *timer)
{
	struct tfs_server *server = tfs_container_of(timer, struct tfs_server, rest);

	tfs_loop_rewatch(server->store->loop, &server->listener, EPOLLIN);
}

static void on_caller(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_server *server = tfs_container_of(watch, struct tfs_server, listener);
	struct tfs_store *store = server->store;
	struct ucred peer = { .uid = (uid_t)-1 };
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0 && errno != EAGAIN) {
		tfs_event(store->events, "error", "cannot accept a client: %s", strerror(errno));
		tfs_loop_rewatch(store->loop, watch, 0);
		tfs_loop_after(store->loop, &server->rest, REST_MS, listen_again);
	}
	if (fd < 0)
		return;

	struct tensorfs_note refusal = { .type = TENSORFS_NOTE_WELCOME,
					 .status = check_caller(server, fd, &peer) };

	if (!refusal.status) {
		tfs_client_create(server, fd, &peer);
		return;
	}
	tfs_packet_send(fd, &refusal, sizeof(refusal), -1, 0);
	close(fd);
}

static void on_retiring(struct tfs_pool_hook *hook, struct tfs_segment *segment)
{
	struct tfs_server *server = tfs_container_of(hook, struct tfs_server_hook, hook)->server;

	tfs_table_for_each (client, &server->clients, struct tfs_client)
		tfs_window_retire(client, segment);
}

static int make_socket(void)
{
	return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int tfs_server_prepare(const struct tfs_server_config *config, struct tfs_why *why)
{
	const char *path = config->path;
	struct stat status;

	if (lstat(path, &status))
		return errno == ENOENT ? 0 : tfs_fail_errno(why, "cannot listen at %s", path);
	if (!S_ISSOCK(status.st_mode))
		return tfs_fail(why, -EEXIST,
				"%s exists, and is not a socket; give --socket a path that is free",
				path);

	int fd = make_socket();
	int err = fd < 0 ? -errno : tfs_socket_connect(fd, path);

	if (fd >= 0)
		close(fd);
	if (err != -ECONNREFUSED)
		return tfs_fail(
			why, -EBUSY,
			"the socket %s is in use; run tensorfs stop on it, or give --socket another path",
			path);
	return unlink(path) ? tfs_fail_errno(why, "cannot remove the old socket %s", path) : 0;
}

static const char *kind_of(const struct tfs_hold *hold)
{
	if (hold->block->is_external)
		return hold->is_being_published ? "withdrawing" : "share";
	return hold->is_writable ? "buffer" : "view";
}

static void list_parked(const struct tfs_call *call, struct tfs_pin_list *pins)
{
	tfs_list_for_each (entry, &call->parked, struct tfs_entry, link)
		tfs_pin_list_add(pins,
				 (struct tfs_pin_report){ entry->is_writable ? "buffer" : "view",
							  call->pid, .block = entry->block });
}

static void list_pins(struct tfs_front_end *front_end, struct tfs_pin_list *pins)
{
	struct tfs_server *server = tfs_container_of(front_end, struct tfs_server, front_end);

	tfs_table_for_each (client, &server->clients, struct tfs_client) {
		tfs_list_for_each (call, &client->calls, struct tfs_call, link)
			list_parked(call, pins);
		tfs_table_for_each (hold, &client->holds, struct tfs_hold)
			if (hold->block)
				tfs_pin_list_add(
					pins, (struct tfs_pin_report){ kind_of(hold), client->pid,
								       .block = hold->block });
	}
}

void tfs_server_init(struct tfs_server *server, const struct tfs_server_config *config,
		     struct tfs_observer *observer)
{
	server->config = config;
	server->store = observer->store;
	server->observer = observer;
	server->front_end.list_pins = list_pins;
	server->front_end.each_waiter = tfs_server_each_waiter;
	tfs_list_init(&server->clientless_calls);
	tfs_list_init(&server->departed);
	tfs_list_append(&observer->front_ends, &server->front_end.link);
	observer->socket = config->path;
}

/* Anyone may connect, so that a user who is refused can be told why. */
int tfs_server_listen(struct tfs_server *server, struct tfs_why *why)
{
	const struct tfs_memory *memory = &server->store->memory;
	const char *path = server->config->path;
	int fd = make_socket();
	int err = fd < 0 ? -errno : tfs_socket_bind(fd, path);

	if (!err && (chmod(path, 0666) || listen(fd, SOMAXCONN)))
		err = -errno;
	if (err) {
		if (fd >= 0)
			close(fd);
		return tfs_fail(why, err, "cannot listen at %s: %s", path, strerror(-err));
	}
	tfs_loop_watch(server->store->loop, &server->listener, fd, EPOLLIN, on_caller);
	for (uint32_t space = TENSORFS_HOST; space < tfs_memory_end(memory); space++) {
		server->hooks[space] =
			(struct tfs_server_hook){ { .retiring = on_retiring }, server };
		tfs_pool_add_hook(memory->pools[space], &server->hooks[space].hook);
	}
	return 0;
}

void tfs_server_stop(struct tfs_server *server)
{
	struct tfs_pool *host = server->store->memory.pools[TENSORFS_HOST];

	if (host)
		host->has_lost_clients = true;
	if (tfs_watch_is_active(&server->listener))
		unlink(server->config->path);
	tfs_loop_close(server->store->loop, &server->listener);
	tfs_loop_stop_timer(server->store->loop, &server->rest);
	tfs_table_for_each (client, &server->clients, struct tfs_client)
		tfs_client_disconnect(client);
}

void tfs_server_finish(struct tfs_server *server)
{
	while (server->calls)
		tfs_loop_turn(server->store->loop, TFS_NEVER);
	tfs_list_remove(&server->front_end.link);
	tfs_list_for_each (client, &server->departed, struct tfs_client, link)
		tfs_client_free(client);
	for (uint32_t space = TENSORFS_HOST; space < TFS_SPACES_MAX; space++)
		if (server->hooks[space].server)
			tfs_pool_remove_hook(server->store->memory.pools[space],
					     &server->hooks[space].hook);
}

void tfs_server_describe(const struct tfs_server *server, struct tensorfs_info *info)
{
	const struct tfs_store *store = server->store;

	*info = (struct tensorfs_info){
		.abi_version = TENSORFS_ABI_VERSION,
		.pid = (uint32_t)getpid(),
		.incarnation = store->cluster->incarnation,
		.gpu_count = store->memory.gpu_count,
		.spin_us = (uint32_t)server->config->spin_us,
		.features = TENSORFS_HAS_TOKENS | TENSORFS_HAS_CACHES | TENSORFS_HAS_RELEASING |
			    TENSORFS_HAS_MUST_FIT,
	};
	tfs_copy_text(info->node, sizeof(info->node), store->cluster->config->name);
	tfs_copy_text(info->socket, sizeof(info->socket), server->config->path);
	for (uint32_t i = 0; i < info->gpu_count; i++)
		memcpy(info->gpus[i].bytes, store->memory.gpus[i].uuid,
		       sizeof(info->gpus[i].bytes));
}

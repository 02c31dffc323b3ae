#include "fs/server/server.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/packet.h"
#include "common/text.h"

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

static bool is_trusted(const struct tfs_config *config, int fd, const struct ucred *peer)
{
	return !peer->uid || peer->uid == geteuid() ||
	       (config->has_group &&
		(peer->gid == config->group || is_in_group(fd, config->group)));
}

static void listen_again(struct tfs_timer *timer)
{
	struct tfs_server *server = tfs_container_of(timer, struct tfs_server, rest);

	tfs_loop_rewatch(server->node->loop, &server->listener, EPOLLIN);
}

static void on_caller(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_server *server = tfs_container_of(watch, struct tfs_server, listener);
	struct tfs_node *node = server->node;
	struct ucred peer = { .uid = (uid_t)-1 };
	socklen_t size = sizeof(peer);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0 && errno != EAGAIN) {
		tfs_event(&node->events, "error", "cannot accept a client: %s", strerror(errno));
		tfs_loop_rewatch(node->loop, watch, 0);
		tfs_loop_after(node->loop, &server->rest, REST_MS, listen_again);
	}
	if (fd < 0)
		return;
	if (!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
	    is_trusted(node->config, fd, &peer)) {
		tfs_client_create(server, fd, peer.pid);
		return;
	}

	struct tensorfs_note refusal = { .type = TENSORFS_NOTE_WELCOME, .status = -EACCES };

	tfs_event(&node->events, "refused",
		  "a client of user %u, who is neither the owner nor in --allow-group", peer.uid);
	tfs_packet_send(fd, &refusal, sizeof(refusal), -1, 0);
	close(fd);
}

static void on_retiring(struct tfs_pool_hook *hook, struct tfs_segment *segment)
{
	struct tfs_server *server = tfs_container_of(hook, struct tfs_server_hook, hook)->server;

	tfs_table_for_each (client, &server->clients, struct tfs_client)
		tfs_window_retire(client, segment);
}

/* The state folder is locked, so a socket that is there already is a dead node's. */
static int listen_at(const char *path)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	unlink(path);

	int err = tfs_socket_bind(fd, path);

	if (!err && (chmod(path, 0666) || listen(fd, SOMAXCONN)))
		err = -errno;
	if (err)
		close(fd);
	return err ? err : fd;
}

int tfs_server_init(struct tfs_server *server, struct tfs_node *node, struct tfs_why *why)
{
	server->node = node;
	tfs_list_init(&server->departed);
	if ((size_t)snprintf(server->path, sizeof(server->path), "%s/attach.sock",
			     node->config->state_folder) >= sizeof(server->path))
		return tfs_fail(
			why, -ENAMETOOLONG,
			"the path of the state folder is too long; give --state a shorter one");

	int fd = listen_at(server->path);

	if (fd < 0)
		return tfs_fail(why, fd, "cannot listen at %s: %s", server->path, strerror(-fd));
	tfs_loop_watch(node->loop, &server->listener, fd, EPOLLIN, on_caller);
	for (uint32_t space = TENSORFS_HOST; space < tfs_memory_end(&node->memory); space++) {
		server->hooks[space] =
			(struct tfs_server_hook){ { .retiring = on_retiring }, server };
		tfs_pool_add_hook(node->memory.pools[space], &server->hooks[space].hook);
	}
	return 0;
}

void tfs_server_stop(struct tfs_server *server)
{
	if (tfs_watch_is_active(&server->listener))
		unlink(server->path);
	tfs_loop_close(server->node->loop, &server->listener);
	tfs_loop_stop_timer(server->node->loop, &server->rest);
	tfs_table_for_each (client, &server->clients, struct tfs_client)
		tfs_client_disconnect(client);
}

void tfs_server_finish(struct tfs_server *server)
{
	tfs_list_for_each (client, &server->departed, struct tfs_client, link)
		tfs_client_free(client);
	for (uint32_t space = TENSORFS_HOST; space < TFS_SPACES_MAX; space++)
		if (server->hooks[space].server)
			tfs_pool_remove_hook(server->node->memory.pools[space],
					     &server->hooks[space].hook);
}

void tfs_server_describe(const struct tfs_server *server, struct tensorfs_info *info)
{
	const struct tfs_node *node = server->node;

	*info = (struct tensorfs_info){
		.abi_version = TENSORFS_ABI_VERSION,
		.pid = (uint32_t)getpid(),
		.incarnation = node->incarnation,
		.gpu_count = node->memory.gpu_count,
		.spin_us = (uint32_t)node->config->spin_us,
	};
	tfs_copy_text(info->node, sizeof(info->node), node->config->name);
	tfs_copy_text(info->socket, sizeof(info->socket), server->path);
	for (uint32_t i = 0; i < info->gpu_count; i++)
		memcpy(info->gpus[i].bytes, node->memory.gpus[i].uuid, sizeof(info->gpus[i].bytes));
}

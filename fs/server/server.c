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
	struct tfs_attach *attach = tfs_container_of(timer, struct tfs_attach, rest);

	tfs_loop_rewatch(attach->node->loop, &attach->listener, EPOLLIN);
}

static void on_caller(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_attach *attach = tfs_container_of(watch, struct tfs_attach, listener);
	struct tfs_node *node = attach->node;
	struct ucred peer = { .uid = (uid_t)-1 };
	socklen_t size = sizeof(peer);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0 && errno != EAGAIN) {
		tfs_event(&node->events, "error", "cannot accept a client: %s", strerror(errno));
		tfs_loop_rewatch(node->loop, watch, 0);
		tfs_loop_after(node->loop, &attach->rest, REST_MS, listen_again);
	}
	if (fd < 0)
		return;
	if (!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
	    is_trusted(node->config, fd, &peer)) {
		tfs_client_create(attach, fd, peer.pid);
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
	struct tfs_attach *attach = tfs_container_of(hook, struct tfs_attach_hook, hook)->attach;

	tfs_table_for_each (client, &attach->clients, struct tfs_client)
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

int tfs_attach_init(struct tfs_attach *attach, struct tfs_node *node, struct tfs_why *why)
{
	attach->node = node;
	tfs_list_init(&attach->departed);
	if ((size_t)snprintf(attach->path, sizeof(attach->path), "%s/attach.sock",
			     node->config->state_folder) >= sizeof(attach->path))
		return tfs_fail(
			why, -ENAMETOOLONG,
			"the path of the state folder is too long; give --state a shorter one");

	int fd = listen_at(attach->path);

	if (fd < 0)
		return tfs_fail(why, fd, "cannot listen at %s: %s", attach->path, strerror(-fd));
	tfs_loop_watch(node->loop, &attach->listener, fd, EPOLLIN, on_caller);
	for (uint32_t space = TENSORFS_HOST; space < tfs_memory_end(&node->memory); space++) {
		attach->hooks[space] =
			(struct tfs_attach_hook){ { .retiring = on_retiring }, attach };
		tfs_pool_add_hook(node->memory.pools[space], &attach->hooks[space].hook);
	}
	return 0;
}

void tfs_attach_stop(struct tfs_attach *attach)
{
	if (tfs_watch_is_active(&attach->listener))
		unlink(attach->path);
	tfs_loop_close(attach->node->loop, &attach->listener);
	tfs_loop_stop_timer(attach->node->loop, &attach->rest);
	tfs_table_for_each (client, &attach->clients, struct tfs_client)
		tfs_client_disconnect(client);
}

void tfs_attach_finish(struct tfs_attach *attach)
{
	tfs_list_for_each (client, &attach->departed, struct tfs_client, link)
		tfs_client_free(client);
	for (uint32_t space = TENSORFS_HOST; space < TFS_SPACES_MAX; space++)
		if (attach->hooks[space].attach)
			tfs_pool_remove_hook(attach->node->memory.pools[space],
					     &attach->hooks[space].hook);
}

void tfs_attach_describe(const struct tfs_attach *attach, struct tensorfs_info *info)
{
	const struct tfs_node *node = attach->node;

	*info = (struct tensorfs_info){
		.abi_version = TENSORFS_ABI_VERSION,
		.pid = (uint32_t)getpid(),
		.incarnation = node->incarnation,
		.gpu_count = node->memory.gpu_count,
		.spin_us = (uint32_t)node->config->spin_us,
	};
	tfs_copy_text(info->node, sizeof(info->node), node->config->name);
	tfs_copy_text(info->socket, sizeof(info->socket), attach->path);
	for (uint32_t i = 0; i < info->gpu_count; i++)
		memcpy(info->gpus[i].bytes, node->memory.gpus[i].uuid, sizeof(info->gpus[i].bytes));
}

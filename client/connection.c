#include "client/connection.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/packet.h"

#define DEFAULT_MOUNT "/tensorfs"
#define SOCKET_TIMEOUT_S 20

static pthread_mutex_t connections_lock = PTHREAD_MUTEX_INITIALIZER;
static struct tfs_list connections = { &connections, &connections }; /* connections_lock */

struct tfs_why *tfs_last_error(void)
{
	static _Thread_local struct tfs_why why;

	return &why;
}

const char *tensorfs_error(void)
{
	return tfs_last_error()->text;
}

static void before_fork(void)
{
	pthread_mutex_lock(&connections_lock);
}

static void after_fork(void)
{
	pthread_mutex_unlock(&connections_lock);
}

/* A child that kept the socket would keep all that its parent held, after the parent's death. */
static void after_fork_in_child(void)
{
	struct tensorfs *fs;

	while ((fs = tfs_list_pop(&connections, struct tensorfs, link))) {
		close(fs->socket);
		fs->is_inherited = true;
	}
	after_fork();
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

int tfs_connection_check(const struct tensorfs *fs, struct tfs_why *why)
{
	if (!fs)
		return tfs_fail(why, -EINVAL,
				"the connection is NULL; call tensorfs_connect() first");
	if (fs->is_inherited)
		return tfs_fail(
			why, -ENOTCONN,
			"this connection is the parent process's; connect again after fork()");
	if (fs->is_lost)
		return tfs_fail(why, -ENOTCONN,
				"node %s has gone; mount it again, and connect again",
				fs->info.node);
	return 0;
}

int tfs_connection_send(struct tensorfs *fs, const struct tensorfs_note *message,
			struct tfs_why *why)
{
	int err = tfs_packet_send(fs->socket, message, sizeof(*message), -1, 0);

	if (err == -EAGAIN)
		return tfs_fail(why, -ETIMEDOUT,
				"node %s does not answer; see whether its daemon is stopped",
				fs->info.node);
	return err ? tfs_fail(why, -ENOTCONN, "node %s has gone; mount it again, and connect again",
			      fs->info.node)
		   : 0;
}

static int ask_mount(const char *mount, struct tensorfs_info *info, struct tfs_why *why)
{
	int fd = open(mount, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int err = fd < 0 || TEMP_FAILURE_RETRY(ioctl(fd, TENSORFS_IOC_INFO, info)) ? -errno : 0;

	if (fd >= 0)
		close(fd);
	if (err == -ENOTCONN || err == -ECONNABORTED)
		return tfs_fail(why, -ENOTCONN,
				"the node at %s has died; run tensorfs mount on it again", mount);
	if (err == -EACCES)
		return tfs_fail(why, err, "this user may not use %s; mount it with --allow-group",
				mount);
	if (err)
		return tfs_fail(why, fd < 0 ? err : -ENOTTY,
				"no tensorfs is mounted at %s; run tensorfs mount %s", mount,
				mount);
	info->socket[sizeof(info->socket) - 1] = '\0';
	return 0;
}

static int open_socket(struct tensorfs *fs, const char *path, struct tfs_why *why)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct timeval timeout = { .tv_sec = SOCKET_TIMEOUT_S };

	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&connections_lock);
	fs->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (fs->socket >= 0)
		tfs_list_append(&connections, &fs->link);
	pthread_mutex_unlock(&connections_lock);
	if (fs->socket < 0)
		return tfs_fail_errno(why, "cannot make a socket");
	setsockopt(fs->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	setsockopt(fs->socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));

	int err = tfs_socket_connect(fs->socket, path);

	if (err)
		return tfs_fail(
			why, err,
			"cannot attach to %s: %s; in a container, share that socket and name it in TENSORFS_SOCKET",
			path, strerror(-err));
	return 0;
}

static int explain_refusal(int err, struct tfs_why *why)
{
	if (err == -EACCES)
		return tfs_fail(why, err,
				"the node refuses this user; mount it with --allow-group");
	if (err == -EPROTONOSUPPORT)
		return tfs_fail(why, err, "the daemon is older than this library; upgrade it");
	if (err == -EAGAIN)
		return tfs_fail(why, -ETIMEDOUT,
				"the node does not answer; see whether its daemon is stopped");
	return tfs_fail(why, err, "the node did not accept this process: %s", strerror(-err));
}

static int map_commands(struct tensorfs *fs, int fd, const struct tensorfs_note *welcome,
			struct tfs_why *why)
{
	uint64_t size = welcome->offset ? welcome->offset + sizeof(*fs->doorbell) : welcome->size;
	void *commands = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (commands == MAP_FAILED)
		return tfs_fail_errno(
			why,
			"cannot map the memory that is shared with the node (see ulimit -v and -n)");
	madvise(commands, size, MADV_DONTDUMP);
	fs->commands = commands;
	fs->commands_size = welcome->size;
	fs->mapped_size = size;
	fs->doorbell = welcome->offset ? (void *)(fs->commands + welcome->offset) : NULL;
	return 0;
}

static int greet(struct tensorfs *fs, struct tfs_why *why)
{
	const struct tensorfs_note hello = { .type = TENSORFS_NOTE_HELLO,
					     .id = TENSORFS_ABI_VERSION };
	struct {
		struct tensorfs_note message;
		struct tensorfs_info info;
	} welcome = { .message.status = -EPROTO };
	int commands, err;

	/* A node that refuses this process may hang up first, and has then left its reason. */
	tfs_packet_send(fs->socket, &hello, sizeof(hello), -1, 0);

	ssize_t size = tfs_packet_receive(fs->socket, &welcome, sizeof(welcome), &commands);

	if (size == -ECONNRESET)
		size = tfs_packet_receive(fs->socket, &welcome, sizeof(welcome), &commands);
	if (size < (ssize_t)sizeof(welcome) || welcome.message.status)
		err = explain_refusal(size < 0		       ? (int)size
				      : welcome.message.status ? welcome.message.status
							       : -EPROTO,
				      why);
	else
		err = map_commands(fs, commands, &welcome.message, why);
	if (commands >= 0)
		close(commands);
	fs->id = welcome.message.id;
	fs->info = welcome.info;
	fs->info.node[sizeof(fs->info.node) - 1] = '\0';
	fs->info.gpu_count = (uint32_t)tfs_min(fs->info.gpu_count, TENSORFS_GPUS_MAX);
	return err;
}

static int attach(struct tensorfs *fs, const char *mount, struct tfs_why *why)
{
	const char *path = secure_getenv("TENSORFS_SOCKET");
	int err = path && *path ? 0 : ask_mount(mount ? mount : DEFAULT_MOUNT, &fs->info, why);

	if (!err)
		err = open_socket(fs, path && *path ? path : fs->info.socket, why);
	if (!err)
		err = greet(fs, why);
	return err ? err : tfs_thread_start(fs, why);
}

int tensorfs_connect(const char *mount, struct tensorfs **fs)
{
	struct tensorfs *new = calloc(1, sizeof(*new));

	*fs = NULL;
	if (!new)
		return tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");
	new->socket = -1;
	tfs_list_init(&new->orders);
	pthread_mutex_init(&new->lock, NULL);
	pthread_mutex_init(&new->gpu_lock, NULL);

	int err = attach(new, mount, tfs_last_error());

	if (err)
		tensorfs_disconnect(new);
	else
		*fs = new;
	return err;
}

void tensorfs_disconnect(struct tensorfs *fs)
{
	struct tfs_order *order;

	if (!fs)
		return;
	tfs_thread_stop(fs);
	pthread_mutex_lock(&connections_lock);
	tfs_list_remove(&fs->link);
	if (fs->socket >= 0 && !fs->is_inherited)
		close(fs->socket);
	pthread_mutex_unlock(&connections_lock);
	while ((order = tfs_list_pop(&fs->orders, struct tfs_order, link)))
		free(order);
	if (fs->commands)
		munmap(fs->commands, fs->mapped_size);
	if (fs->has_driver && !fs->is_inherited)
		tfs_gpus_close();
	free(fs);
}

uint64_t tensorfs_client(const struct tensorfs *fs)
{
	return fs->id;
}

uint64_t tensorfs_incarnation(const struct tensorfs *fs)
{
	return fs->info.incarnation;
}

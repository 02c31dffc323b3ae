/* Finding a node by its mount or its socket, and greeting it. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/connection.h"
#include "common/descriptors.h"
#include "common/packet.h"

#define ANSWER_TIMEOUT_S 20

/* Shared by the caller and the thread that asks, of which the last to finish frees it. */
struct mount_question {
	atomic_int users;
	int err;
	struct tensorfs_info info;
	char path[];
};

int tfs_session_fail_lost(const struct tfs_session *session, struct tfs_why *why)
{
	return tfs_fail(why, -ENOTCONN, "node %s has gone; start it again", session->info.node);
}

int tfs_session_fail_silent(const struct tfs_session *session, struct tfs_why *why)
{
	return tfs_fail(why, -ETIMEDOUT,
			"node %s does not answer; see whether its daemon is stopped",
			session->info.node);
}

int tfs_session_send(struct tfs_session *session, const struct tensorfs_note *message,
		     struct tfs_why *why)
{
	int err = tfs_packet_send(session->socket, message, sizeof(*message), -1,
				  session->is_stalled ? MSG_DONTWAIT : 0);

	if (session->is_stalled != (err == -EAGAIN))
		session->is_stalled = err == -EAGAIN;
	if (err == -EAGAIN)
		return tfs_session_fail_silent(session, why);
	return err ? tfs_session_fail_lost(session, why) : 0;
}

static int explain_absence(const char *path, int err, struct tfs_why *why)
{
	if (err == -ENOTCONN || err == -ECONNABORTED || err == -ECONNREFUSED)
		return tfs_fail(why, err == -ECONNREFUSED ? err : -ENOTCONN,
				"the node at %s has died; %s it again", path,
				err == -ECONNREFUSED ? "start" : "mount");
	if (err == -EACCES)
		return tfs_fail(why, err,
				"this user may not use %s; start its node with --allow-group",
				path);
	if (err == -EAGAIN)
		return tfs_fail(why, -ETIMEDOUT,
				"the node at %s does not answer; see whether its daemon is stopped",
				path);
	if (err == -ENOENT || err == -ENOTDIR || err == -ENOTTY)
		return tfs_fail(
			why, err,
			"no tensorfs is mounted at %s; run tensorfs mount %s, or tensorfs serve --socket %s",
			path, path, path);
	return tfs_fail(why, err, "cannot reach a node at %s: %s", path, strerror(-err));
}

static int ask_mount(const char *path, struct tensorfs_info *info)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return -errno;

	int err = TEMP_FAILURE_RETRY(ioctl(fd, TENSORFS_IOC_INFO, info)) ? -errno : 0;

	close(fd);
	info->socket[sizeof(info->socket) - 1] = '\0';
	return !err || err == -ENOTCONN || err == -ECONNABORTED || err == -EACCES ? err : -ENOTTY;
}

static void question_unref(struct mount_question *question)
{
	if (atomic_fetch_sub(&question->users, 1) == 1)
		free(question);
}

static void *put_question(void *argument)
{
	struct mount_question *question = argument;

	question->err = ask_mount(question->path, &question->info);
	question_unref(question);
	return NULL;
}

/*
 * A call into the mount of a frozen daemon has no deadline, and only a fatal signal ends it. So a
 * thread makes it. After -EAGAIN that thread stays until the daemon wakes or dies.
 */
static int ask_mount_in_time(const char *path, struct tensorfs_info *info)
{
	size_t size = strlen(path) + 1;
	struct mount_question *question = calloc(1, sizeof(*question) + size);
	struct timespec deadline;
	pthread_t thread;

	if (!question)
		return -ENOMEM;
	question->users = 2;
	memcpy(question->path, path, size);
	if (tfs_thread_create(&thread, put_question, question)) {
		free(question);
		return -ENOMEM;
	}
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += ANSWER_TIMEOUT_S;

	int err = -EAGAIN;

	if (pthread_timedjoin_np(thread, NULL, &deadline)) {
		pthread_detach(thread);
	} else {
		err = question->err;
		*info = question->info;
	}
	question_unref(question);
	return err;
}

static bool is_socket(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISSOCK(status.st_mode);
}

static int dial(struct tfs_session *session, const char *path, uint64_t *incarnation,
		struct tfs_why *why)
{
	const struct timeval timeout = { .tv_sec = ANSWER_TIMEOUT_S };
	struct tensorfs_info mounted;
	int err = ask_mount_in_time(path, &mounted);

	setsockopt(session->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	setsockopt(session->socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	if (err == -ENOTDIR && is_socket(path))
		err = tfs_socket_connect(session->socket, path);
	else if (!err) {
		*incarnation = mounted.incarnation;
		err = tfs_socket_connect(session->socket, mounted.socket);
		if (err)
			return tfs_fail(
				why, err,
				"cannot attach to %s: %s; in a container, share that socket and name it in TENSORFS_SOCKET",
				mounted.socket, strerror(-err));
	}
	return err ? explain_absence(path, err, why) : 0;
}

static int explain_refusal(int err, struct tfs_why *why)
{
	if (err == -EACCES)
		return tfs_fail(why, err,
				"the node refuses this user; start it with --allow-group");
	if (err == -EMFILE)
		return tfs_fail(
			why, err,
			"the node has no descriptor to spare for another client; close some connections, or " TFS_DESCRIPTORS_MEND);
	if (err == -EPROTONOSUPPORT)
		return tfs_fail(why, err, "the daemon is older than this library; upgrade it");
	if (err == -EAGAIN)
		return tfs_fail(why, -ETIMEDOUT,
				"the node does not answer; see whether its daemon is stopped");
	return tfs_fail(why, err, "the node did not accept this process: %s", strerror(-err));
}

static int map_commands(struct tfs_session *session, int fd, const struct tensorfs_note *welcome,
			struct tfs_why *why)
{
	uint64_t size =
		welcome->offset ? welcome->offset + sizeof(*session->doorbell) : welcome->size;
	void *commands = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (commands == MAP_FAILED)
		return tfs_fail_errno(
			why,
			"cannot map the memory that is shared with the node (see ulimit -v and -n)");
	madvise(commands, size, MADV_DONTDUMP);
	session->units = calloc(welcome->size / TFS_COMMANDS_UNIT, sizeof(*session->units));
	session->commands = commands;
	session->commands_size = welcome->size;
	session->mapped_size = size;
	session->doorbell = welcome->offset ? (void *)(session->commands + welcome->offset) : NULL;
	return session->units ? 0 : tfs_fail(why, -ENOMEM, "out of memory");
}

static int greet(struct tfs_session *session, struct tfs_why *why)
{
	const struct tensorfs_note hello = { .type = TENSORFS_NOTE_HELLO,
					     .id = TENSORFS_ABI_VERSION,
					     .offset = session->number << TFS_HANDLE_BITS,
					     .size = TENSORFS_MAPS_ANY_SIZE };
	struct {
		struct tensorfs_note message;
		struct tensorfs_info info;
	} welcome = { .message.status = -EPROTO };
	int commands, err;

	/* A node that refuses this process may hang up first, and has then left its reason. */
	tfs_packet_send(session->socket, &hello, sizeof(hello), -1, 0);

	ssize_t size = tfs_packet_receive(session->socket, &welcome, sizeof(welcome), &commands);

	if (size == -ECONNRESET)
		size = tfs_packet_receive(session->socket, &welcome, sizeof(welcome), &commands);
	if (size <= 0)
		err = explain_refusal(size && size != -ECONNRESET ? (int)size : -ENOTCONN, why);
	else if (welcome.message.status || size < (ssize_t)sizeof(welcome))
		err = explain_refusal(welcome.message.status ? welcome.message.status : -EPROTO,
				      why);
	else if (welcome.message.view_base != hello.offset)
		err = explain_refusal(-EPROTONOSUPPORT, why);
	else
		err = map_commands(session, commands, &welcome.message, why);
	if (commands >= 0)
		close(commands);
	session->id = welcome.message.id;
	session->info = welcome.info;
	session->info.node[sizeof(session->info.node) - 1] = '\0';
	session->info.gpu_count = (uint32_t)tfs_min(session->info.gpu_count, TENSORFS_GPUS_MAX);
	return err;
}

int tfs_session_attach(struct tfs_session *session, const char *path, uint64_t *incarnation,
		       struct tfs_why *why)
{
	int err = dial(session, path, incarnation, why);

	if (!err)
		err = greet(session, why);
	if (!err && *incarnation && *incarnation != session->info.incarnation)
		return tfs_fail(
			why, -ENOTCONN,
			"the mount and the socket at hand belong to different nodes; set TENSORFS_SOCKET to the socket that the mount's .sys/status names");
	return err ? err : tfs_thread_start(session, why);
}

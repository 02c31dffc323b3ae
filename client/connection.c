/* Connecting, and keeping a session with whichever incarnation of the node is alive. */
#include "client/connection.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <tensorfs/admin.h>
#include <unistd.h>

#include "client/request.h"

#define DEFAULT_MOUNT "/tensorfs"

static pthread_mutex_t connections_lock = PTHREAD_MUTEX_INITIALIZER; /* taken before any other */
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
		tfs_list_for_each (session, &fs->sessions, struct tfs_session, link)
			close(session->socket);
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
	return 0;
}

/* The socket is made and listed under one lock, so that no fork() can miss it. */
static int session_create(struct tensorfs *fs, struct tfs_session **out, struct tfs_why *why)
{
	struct tfs_session *session = calloc(1, sizeof(*session));

	if (!session)
		return tfs_fail(why, -ENOMEM, "out of memory");
	session->fs = fs;
	session->users = 1;
	tfs_list_init(&session->requests);
	tfs_list_init(&session->abandoned);
	pthread_mutex_init(&session->lock, NULL);
	pthread_cond_init(&session->moved, NULL);
	pthread_mutex_lock(&connections_lock);
	pthread_mutex_lock(&fs->lock);
	session->number = fs->current ? fs->current->number + 1 : 0;
	session->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	int err = session->socket < 0 ? tfs_fail_errno(why, "cannot make a socket") : 0;

	if (!err)
		tfs_list_insert_after(&fs->sessions, &session->link);
	pthread_mutex_unlock(&fs->lock);
	pthread_mutex_unlock(&connections_lock);
	if (err)
		free(session);
	*out = err ? NULL : session;
	return err;
}

static void session_destroy(struct tfs_session *session)
{
	struct tensorfs *fs = session->fs;
	struct tensorfs_request *request;

	tfs_thread_stop(session);
	if (!fs->is_inherited) {
		pthread_mutex_lock(&connections_lock);
		pthread_mutex_lock(&fs->lock);
		tfs_list_remove(&session->link);
		close(session->socket);
		pthread_mutex_unlock(&fs->lock);
		pthread_mutex_unlock(&connections_lock);
	}
	tfs_list_splice(&session->abandoned, &session->requests);
	while ((request = tfs_list_pop(&session->abandoned, struct tensorfs_request, link)))
		free(request);
	if (session->commands)
		munmap(session->commands, session->mapped_size);
	free(session->units);
	free(session);
}

/* Unlocks fs->lock. An earlier session goes, with its mappings, once nothing needs it. */
static void unlock_and_collect(struct tfs_session *session)
{
	struct tensorfs *fs = session->fs;
	bool is_needed = session == fs->current || session->users || session->handles > 0 ||
			 session->is_pinned;

	session->is_pinned |= !is_needed; /* so that no other thread collects it too */
	pthread_mutex_unlock(&fs->lock);
	if (!is_needed)
		session_destroy(session);
}

void tfs_session_put(struct tfs_session *session)
{
	if (session->fs->is_inherited)
		return;
	pthread_mutex_lock(&session->fs->lock);
	session->users--;
	unlock_and_collect(session);
}

/* Makes a session the current one. One call at a time. */
static int attach(struct tensorfs *fs, const char *path, uint64_t *incarnation, struct tfs_why *why)
{
	struct tfs_session *session;
	int err = session_create(fs, &session, why);

	if (err)
		return err;
	err = tfs_session_attach(session, path, incarnation, why);
	if (err) {
		session_destroy(session);
		return err;
	}
	pthread_mutex_lock(&fs->lock);

	struct tfs_session *last = fs->current ? fs->current : session;

	fs->current = session;
	session->users--;
	unlock_and_collect(last);
	return 0;
}

/* The current session if it lives and, with a `handle` other than NULL, if it gave that. */
static struct tfs_session *get_live(struct tensorfs *fs, const uint64_t *handle)
{
	pthread_mutex_lock(&fs->lock);

	struct tfs_session *session = fs->current;
	bool is_live = !session->is_lost && (!handle || tfs_session_has_handle(session, *handle));

	session->users += is_live;
	pthread_mutex_unlock(&fs->lock);
	return is_live ? session : NULL;
}

int tfs_session_get(struct tensorfs *fs, struct tfs_session **session, struct tfs_why *why)
{
	int err = tfs_connection_check(fs, why);

	if (err || (*session = get_live(fs, NULL)))
		return err;
	pthread_mutex_lock(&fs->reconnect_lock);
	if (!(*session = get_live(fs, NULL))) {
		err = attach(fs, fs->path, &(uint64_t){ 0 }, why);
		*session = err ? NULL : get_live(fs, NULL);
	}
	pthread_mutex_unlock(&fs->reconnect_lock);
	/* Whatever the cause, it must not look like the call's own answer, such as ENOENT. */
	return *session ? 0
			: tfs_fail(why, -ENOTCONN, "the node has gone, and is not back: %s",
				   err ? why->text : "it stopped again at once");
}

struct tfs_session *tfs_session_of_handle(struct tensorfs *fs, uint64_t handle)
{
	return get_live(fs, &handle);
}

void tfs_count_handle(struct tensorfs *fs, uint64_t handle, int change)
{
	if (!handle || handle == TENSORFS_PRIVATE || fs->is_inherited)
		return;
	pthread_mutex_lock(&fs->lock);
	tfs_list_for_each (session, &fs->sessions, struct tfs_session, link) {
		if (tfs_session_has_handle(session, handle)) {
			session->handles += change;
			unlock_and_collect(session);
			return;
		}
	}
	pthread_mutex_unlock(&fs->lock);
}

/* The path is kept absolute, since the program may change its working folder. */
static int attach_first(struct tensorfs *fs, const char *path, uint64_t *incarnation,
			struct tfs_why *why)
{
	int err = attach(fs, path, incarnation, why);
	char *folder = err || *path == '/' ? NULL : getcwd(NULL, 0);

	if (!err &&
	    asprintf(&fs->path, "%s%s%s", folder ? folder : "", folder ? "/" : "", path) < 0) {
		fs->path = NULL;
		err = tfs_fail(why, -ENOMEM, "out of memory");
	}
	free(folder);
	return err;
}

/*
 * The variable's socket is for a container that has the node's socket, but not its mount or not
 * under the path that the mount gives. A mount has told its `incarnation`, which the socket must
 * match. Any other node might be a different one, so it never stands in for one that is dead,
 * frozen or refuses this user.
 */
static bool may_try_socket(int err, uint64_t incarnation)
{
	if (incarnation)
		return err != -ETIMEDOUT;
	return err == -ENOENT || err == -ENOTDIR || err == -ENOTTY;
}

static int connect_to(const char *path, const char *socket, struct tensorfs **out)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct tensorfs *fs = calloc(1, sizeof(*fs));
	struct tfs_why *why = tfs_last_error();
	uint64_t incarnation = 0;

	*out = NULL;
	if (!fs)
		return tfs_fail(why, -ENOMEM, "out of memory");
	tfs_list_init(&fs->sessions);
	pthread_mutex_init(&fs->reconnect_lock, NULL);
	pthread_mutex_init(&fs->lock, NULL);
	pthread_mutex_init(&fs->gpu_lock, NULL);
	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&connections_lock);
	tfs_list_append(&connections, &fs->link);
	pthread_mutex_unlock(&connections_lock);

	int err = attach_first(fs, path, &incarnation, why);

	if (err && socket && may_try_socket(err, incarnation))
		err = attach_first(fs, socket, &incarnation, why);
	if (err)
		tensorfs_disconnect(fs);
	else
		*out = fs;
	return err;
}

static const char *variable(const char *name)
{
	const char *value = secure_getenv(name);

	return value && *value ? value : NULL;
}

const char *tensorfs_default_path(void)
{
	const char *mount = variable("TENSORFS_MOUNT"), *socket = variable("TENSORFS_SOCKET");

	if (mount)
		return mount;
	return socket ? socket : DEFAULT_MOUNT;
}

int tensorfs_connect(const char *path, struct tensorfs **fs)
{
	return connect_to(path ? path : tensorfs_default_path(), variable("TENSORFS_SOCKET"), fs);
}

int tfs_connect_exactly(const char *path, struct tensorfs **fs)
{
	return connect_to(path, NULL, fs);
}

void tensorfs_disconnect(struct tensorfs *fs)
{
	if (!fs)
		return;
	tfs_list_for_each (session, &fs->sessions, struct tfs_session, link)
		session_destroy(session);
	pthread_mutex_lock(&connections_lock);
	tfs_list_remove(&fs->link);
	pthread_mutex_unlock(&connections_lock);
	if (fs->has_driver && !fs->is_inherited)
		tfs_gpus_close();
	free(fs->path);
	free(fs);
}

/* These two answer for the node's last incarnation if there is no new one. */
static struct tfs_session *lock_newest(const struct tensorfs *constant)
{
	struct tensorfs *fs = (struct tensorfs *)constant;
	struct tfs_session *session;

	if (!tfs_session_get(fs, &session, &(struct tfs_why){ "" }))
		tfs_session_put(session);
	if (!fs->is_inherited)
		pthread_mutex_lock(&fs->lock);
	return fs->current;
}

static uint64_t unlock_with(struct tfs_session *session, uint64_t result)
{
	if (!session->fs->is_inherited)
		pthread_mutex_unlock(&session->fs->lock);
	return result;
}

uint64_t tensorfs_client(const struct tensorfs *fs)
{
	struct tfs_session *session = lock_newest(fs);

	session->is_pinned = true;
	return unlock_with(session, session->id);
}

uint64_t tensorfs_incarnation(const struct tensorfs *fs)
{
	struct tfs_session *session = lock_newest(fs);

	return unlock_with(session, session->info.incarnation);
}

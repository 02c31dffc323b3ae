/* The FUSE session: mounting it, and feeding it from the loop. */
#include <linux/fuse.h>
#include <stdio.h>
#include <unistd.h>

#include "fs/fuse/operations.h"
#include "fs/observe/tables.h"

/* Linux 6.6 and later offer it. libfuse 3.14 predates it, so its answer to INIT is amended. */
#define DIRECT_IO_ALLOW_MMAP (UINT32_C(1) << (36 - 32))

#define GREETING_TIMEOUT_MS 10000
#define WRITE_MAX TFS_MIB
#define INPUT_ALIGNMENT (4 * TFS_KIB)

/* libfuse's logger takes no context. */
static struct tfs_why last_complaint;

static void TFS_PRINTF(2, 0)
	remember_complaint(enum fuse_log_level level, const char *format, va_list arguments)
{
	vsnprintf(last_complaint.text, sizeof(last_complaint.text), format, arguments);
	last_complaint.text[strcspn(last_complaint.text, "\n")] = '\0';
}

void tfs_fuse_init(void *userdata, struct fuse_conn_info *connection)
{
	struct tfs_mount *mount = userdata;

	/* An inode's bytes never change under a reader, so there is nothing to keep checking. */
	connection->want &= ~(unsigned)FUSE_CAP_AUTO_INVAL_DATA;

	/* A pipe would spare a write one copy, but holds too little unless the daemon is
	 * privileged. */
	connection->want &= ~(unsigned)FUSE_CAP_SPLICE_READ;
	connection->max_write = WRITE_MAX;
	connection->max_background = UINT16_MAX; /* a close must never queue behind read-ahead */
	connection->congestion_threshold = UINT16_MAX;
	mount->is_greeted = true;
}

static ssize_t device_read(int fd, void *buffer, size_t size, void *userdata)
{
	return read(fd, buffer, size);
}

static ssize_t device_write(int fd, struct iovec *parts, int count, void *userdata)
{
	struct tfs_mount *mount = userdata;
	const struct fuse_out_header *header = parts[0].iov_base;

	if (mount->greeting && header->unique == mount->greeting && count == 2 &&
	    parts[1].iov_len >= sizeof(struct fuse_init_out)) {
		struct fuse_init_out *answer = parts[1].iov_base;

		/* Also spares the other lookups in a folder from queueing behind a slow one. */
		answer->flags |= FUSE_INIT_EXT | FUSE_PARALLEL_DIROPS;
		answer->flags2 |= mount->uses_direct_io ? DIRECT_IO_ALLOW_MMAP : 0;
		mount->greeting = 0;
	}
	return writev(fd, parts, count);
}

static void note_greeting(struct tfs_mount *mount, const struct fuse_in_header *header)
{
	const struct fuse_init_in *offer = (const void *)(header + 1);

	if (header->len < sizeof(*header) + sizeof(*offer) || !(offer->flags & FUSE_INIT_EXT))
		return;
	mount->greeting = header->unique;
	mount->uses_direct_io =
		offer->flags2 & DIRECT_IO_ALLOW_MMAP && !mount->node->config->uses_page_cache;
}

/* With --allow-group the kernel lets everyone through. As it does itself, this trusts open files.
 */
static bool is_allowed(const struct tfs_mount *mount, const struct fuse_in_header *header)
{
	const struct tfs_config *config = mount->node->config;

	switch (header->opcode) {
	case FUSE_INIT:
	case FUSE_DESTROY:
	case FUSE_INTERRUPT:
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
	case FUSE_STATFS:
	case FUSE_READ:
	case FUSE_READDIR:
	case FUSE_WRITE:
	case FUSE_FLUSH:
	case FUSE_FSYNC:
	case FUSE_RELEASE:
	case FUSE_RELEASEDIR:
		return true;
	default:
		return !config->has_group || !header->uid || header->uid == mount->uid ||
		       header->gid == config->group ||
		       tfs_caller_in_group((pid_t)header->pid, config->group);
	}
}

static void process(struct tfs_mount *mount)
{
	const struct fuse_in_header *header = mount->input.mem;

	if (header->opcode == FUSE_INIT)
		note_greeting(mount, header);
	if (header->opcode != FUSE_LOOKUP)
		tfs_hint_note_request(mount, (pid_t)header->pid);
	if (is_allowed(mount, header)) {
		fuse_session_process_buf(mount->session, &mount->input);
		return;
	}

	struct fuse_out_header refusal = { sizeof(refusal), -EACCES, header->unique };

	device_write(mount->watch.fd, &(struct iovec){ &refusal, sizeof(refusal) }, 1, mount);
}

static void on_request(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_mount *mount = tfs_container_of(watch, struct tfs_mount, watch);

	int size = fuse_session_receive_buf(mount->session, &mount->input);

	if (size > 0)
		process(mount);
	if (fuse_session_exited(mount->session) ||
	    (size <= 0 && size != -EAGAIN && size != -EINTR)) {
		tfs_loop_unwatch(mount->loop, watch);
		mount->node->should_stop = true;
	}
}

static int fail_to_mount(const struct tfs_config *config, struct tfs_why *why)
{
	const char *advice = "install fuse3, and name a folder that this user owns";

	if (access("/dev/fuse", R_OK | W_OK))
		advice =
			"this user must be able to open /dev/fuse (in a container: --device /dev/fuse --cap-add SYS_ADMIN)";
	else if (config->has_group && geteuid())
		advice = "--allow-group needs user_allow_other in /etc/fuse.conf";
	return tfs_fail(why, -EIO, "cannot mount at %s%s%s; %s", config->mountpoint,
			*last_complaint.text ? ": " : "", last_complaint.text, advice);
}

static int start_session(struct tfs_mount *mount, struct tfs_why *why)
{
	static const struct fuse_custom_io device = { .writev = device_write, .read = device_read };
	const struct tfs_config *config = mount->node->config;
	char *options[] = { "tensorfs", "-ofsname=tensorfs,subtype=tensorfs", "-oallow_other" };
	struct fuse_args arguments = FUSE_ARGS_INIT(config->has_group ? 3 : 2, options);

	fuse_set_log_func(remember_complaint);
	mount->session = fuse_session_new(&arguments, &tfs_fuse_operations,
					  sizeof(tfs_fuse_operations), mount);
	fuse_opt_free_args(&arguments);
	if (!mount->session || fuse_session_mount(mount->session, config->mountpoint))
		return fail_to_mount(config, why);
	mount->is_mounted = true;

	int fd = fuse_session_fd(mount->session);

	if (fuse_session_custom_io(mount->session, &device, fd) || fcntl(fd, F_SETFL, O_NONBLOCK))
		return fail_to_mount(config, why);
	tfs_loop_watch(mount->loop, &mount->watch, fd, EPOLLIN, on_request);
	return 0;
}

/* Placed so that a write's data starts a page: some processors copy far slower otherwise. */
static void make_input(struct tfs_mount *mount)
{
	size_t headers = sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in);

	mount->input_room = tfs_alloc(WRITE_MAX + 3 * INPUT_ALIGNMENT);
	mount->input.mem =
		(void *)(tfs_round_up((uintptr_t)mount->input_room + headers, INPUT_ALIGNMENT) -
			 headers);
}

int tfs_mount_create(struct tfs_node *node, struct tfs_mount **out, struct tfs_why *why)
{
	struct tfs_mount *mount = tfs_alloc(sizeof(*mount));
	uint64_t deadline_ms = tfs_now_ms() + GREETING_TIMEOUT_MS;

	mount->node = node;
	mount->core = node->core;
	mount->loop = node->loop;
	mount->uid = geteuid();
	mount->gid = node->config->has_group ? node->config->group : getegid();
	mount->started_ns = tfs_clock_ns(CLOCK_REALTIME);
	tfs_list_init(&mount->inodes);
	tfs_list_init(&mount->handles);
	tfs_list_init(&mount->drafts);
	mount->root = tfs_inode_create(mount, TFS_INODE_ROOT, "", "");
	make_input(mount);
	*out = mount;

	int err = tfs_server_init(&mount->server, node, why);

	if (!err)
		err = start_session(mount, why);
	while (!err && !mount->is_greeted) {
		if (node->should_stop || tfs_now_ms() >= deadline_ms)
			return tfs_fail(why, -ETIMEDOUT, "the kernel did not start the mount at %s",
					node->config->mountpoint);
		tfs_loop_turn(mount->loop, deadline_ms);
	}
	if (!err)
		tfs_sys_start(mount);
	return err;
}

void tfs_mount_stop(struct tfs_mount *mount)
{
	if (!mount)
		return;
	tfs_loop_unwatch(mount->loop, &mount->watch);
	tfs_server_stop(&mount->server);
}

static void drain(struct tfs_mount *mount)
{
	while (mount->busy || mount->server.calls)
		tfs_loop_turn(mount->loop, TFS_NEVER);
}

void tfs_mount_destroy(struct tfs_mount *mount)
{
	struct tfs_handle *handle;

	if (!mount)
		return;
	drain(mount);
	while ((handle = tfs_list_first(&mount->handles, struct tfs_handle, link)))
		tfs_handle_destroy(handle, false);
	drain(mount);
	tfs_sys_finish(mount);
	tfs_server_finish(&mount->server);
	tfs_inodes_finish(mount);
	tfs_hints_finish(mount);
	if (mount->is_mounted)
		fuse_session_unmount(mount->session);
	if (mount->session)
		fuse_session_destroy(mount->session);
	free(mount->input_room);
	free(mount);
}

/* The FUSE session: mounting it, and feeding it from the loop. */
#include <linux/fuse.h>
#include <stdio.h>
#include <unistd.h>

#include "fs/fuse/operations.h"

#define START_TIMEOUT_MS 10000
#define INPUT_ALIGNMENT (4 * TFS_KIB)

/* libfuse's logger takes no context. */
static struct tfs_why last_complaint;

static void TFS_PRINTF(2, 0)
	remember_complaint(enum fuse_log_level level, const char *format, va_list arguments)
{
	vsnprintf(last_complaint.text, sizeof(last_complaint.text), format, arguments);
	last_complaint.text[strcspn(last_complaint.text, "\n")] = '\0';
}

/*
 * With --allow-group the kernel lets everyone through. As it does itself, this trusts open files.
 */
static bool is_allowed(const struct tfs_mount *mount, const struct fuse_in_header *header)
{
	const struct tfs_access *access = mount->access;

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
		return !access->has_group || tfs_is_owner(header->uid) ||
		       header->gid == access->group ||
		       tfs_caller_in_group((pid_t)header->pid, access->group);
	}
}

static void process(struct tfs_mount *mount)
{
	const struct fuse_in_header *header = mount->input.mem;

	if (header->opcode == FUSE_INIT) {
		tfs_fuse_negotiate(mount);
		return;
	}
	if (header->opcode != FUSE_LOOKUP)
		tfs_hint_note_request(mount, (pid_t)header->pid);
	if (is_allowed(mount, header)) {
		tfs_fuse.session_process_buf(mount->session, &mount->input);
		return;
	}

	struct fuse_out_header refusal = { sizeof(refusal), -EACCES, header->unique };

	writev(mount->watch.fd, &(struct iovec){ &refusal, sizeof(refusal) }, 1);
}

static void on_request(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_mount *mount = tfs_container_of(watch, struct tfs_mount, watch);

	int size = tfs_fuse.session_receive_buf(mount->session, &mount->input);

	if (size > 0)
		process(mount);
	if (tfs_fuse.session_exited(mount->session) ||
	    (size <= 0 && size != -EAGAIN && size != -EINTR)) {
		tfs_loop_unwatch(mount->loop, watch);
		mount->store->cluster->should_stop = true;
	}
}

int tfs_mount_check_support(struct tfs_why *why)
{
	if (access("/dev/fuse", R_OK | W_OK))
		return tfs_fail(
			why, -ENODEV,
			"this user must be able to open /dev/fuse (in a container: --device /dev/fuse --cap-add SYS_ADMIN)");
	return tfs_libfuse_load(why);
}

static int fail_to_mount(const struct tfs_mount *mount, struct tfs_why *why)
{
	const char *advice =
		mount->access->has_group && geteuid()
			? "--allow-group needs user_allow_other in /etc/fuse.conf"
			: "install fuse3, and name a folder that this user owns; or run tensorfs serve, which needs no mount";

	return tfs_fail(why, -EIO, "cannot mount at %s%s%s; %s", mount->config->mountpoint,
			*last_complaint.text ? ": " : "", last_complaint.text, advice);
}

static int start_session(struct tfs_mount *mount, struct tfs_why *why)
{

	char *options[] = { "tensorfs", "-ofsname=tensorfs,subtype=tensorfs", "-oallow_other" };
	struct fuse_args arguments = FUSE_ARGS_INIT(mount->access->has_group ? 3 : 2, options);

	tfs_fuse.set_log_func(remember_complaint);
	mount->session = tfs_fuse.session_new(&arguments, &tfs_fuse_operations,
					      sizeof(tfs_fuse_operations), mount);
	tfs_fuse.opt_free_args(&arguments);
	if (!mount->session || tfs_fuse.session_mount(mount->session, mount->config->mountpoint))
		return fail_to_mount(mount, why);
	mount->is_mounted = true;

	int fd = tfs_fuse.session_fd(mount->session);

	if (fcntl(fd, F_SETFL, O_NONBLOCK))
		return fail_to_mount(mount, why);
	tfs_loop_watch(mount->loop, &mount->watch, fd, EPOLLIN, on_request);
	return 0;
}

/* Placed so that a write's data starts a page: some processors copy far slower otherwise. */
static void make_input(struct tfs_mount *mount)
{
	size_t headers = sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in);

	mount->input_room = tfs_alloc(TFS_FUSE_WRITE_MAX + 3 * INPUT_ALIGNMENT);
	mount->input.mem =
		(void *)(tfs_round_up((uintptr_t)mount->input_room + headers, INPUT_ALIGNMENT) -
			 headers);
}

int tfs_mount_create(struct tfs_server *server, const struct tfs_mount_config *config,
		     struct tfs_mount **out, struct tfs_why *why)
{
	struct tfs_store *store = server->store;
	struct tfs_mount *mount = tfs_alloc(sizeof(*mount));
	uint64_t deadline_ms = tfs_now_ms() + START_TIMEOUT_MS;

	mount->config = config;
	mount->access = &server->config->access;
	mount->server = server;
	mount->store = store;
	mount->core = store->core;
	mount->loop = store->loop;
	mount->uid = geteuid();
	mount->gid = mount->access->has_group ? mount->access->group : getegid();
	mount->started_ns = tfs_clock_ns(CLOCK_REALTIME);
	tfs_list_init(&mount->inodes);
	tfs_list_init(&mount->handles);
	tfs_list_init(&mount->drafts);
	tfs_list_init(&mount->lock_owners);
	mount->root = tfs_inode_create(mount, TFS_INODE_ROOT, "", "");
	make_input(mount);
	*out = mount;

	int err = start_session(mount, why);

	while (!err && !mount->is_started) {
		if (store->cluster->should_stop || tfs_now_ms() >= deadline_ms)
			return tfs_fail(why, -ETIMEDOUT, "the kernel did not start the mount at %s",
					config->mountpoint);
		tfs_loop_turn(mount->loop, deadline_ms);
	}
	if (!err)
		tfs_mount_report_to(mount, server->observer);
	return err;
}

void tfs_mount_stop(struct tfs_mount *mount)
{
	if (mount)
		tfs_loop_unwatch(mount->loop, &mount->watch);
}

static void drain(struct tfs_mount *mount)
{
	while (mount->busy)
		tfs_loop_turn(mount->loop, TFS_NEVER);
}

void tfs_mount_destroy(struct tfs_mount *mount)
{
	struct tfs_handle *handle;

	if (!mount)
		return;
	drain(mount);
	tfs_locks_finish_all(mount);
	while ((handle = tfs_list_first(&mount->handles, struct tfs_handle, link)))
		tfs_handle_destroy(handle, false);
	drain(mount);
	tfs_list_remove(&mount->front_end.link);
	tfs_inodes_finish(mount);
	tfs_hints_finish(mount);
	if (mount->is_mounted)
		tfs_fuse.session_unmount(mount->session);
	if (mount->session)
		tfs_fuse.session_destroy(mount->session);
	free(mount->input_room);
	free(mount);
}

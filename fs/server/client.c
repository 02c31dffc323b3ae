/* One attached process: its connection, its command buffer and what it holds. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/packet.h"
#include "fs/server/call.h"
#include "fs/server/loan.h"

#define HELLO_TIMEOUT_MS 10000
#define OUTBOX_MAX 65536

/*
 * A dying process closes its socket before the driver has stopped its kernels, which may still
 * write to its GPU buffers. So those are not reused for this long.
 */
#define GPU_QUARANTINE_MS 1000

struct queued {
	struct tfs_list link;
	int fd;
	bool owns_fd;
	size_t size;
	char packet[];
};

static struct tfs_loop *loop_of(const struct tfs_client *client)
{
	return client->server->store->loop;
}

struct tfs_client *tfs_client_find(const struct tfs_server *server, uint64_t id)
{
	struct tfs_client *client = tfs_table_find_id(&server->clients, id);

	return client && client->is_welcome ? client : NULL;
}

static void queued_destroy(struct tfs_client *client, struct queued *queued)
{
	client->outbox_length--;
	tfs_list_remove(&queued->link);
	if (queued->owns_fd)
		close(queued->fd);
	free(queued);
}

void tfs_client_free(struct tfs_client *client)
{
	tfs_table_for_each (hold, &client->holds, struct tfs_hold)
		tfs_client_drop(client, hold);
	tfs_loop_stop_timer(loop_of(client), &client->timer);
	tfs_list_remove(&client->link);
	if (client->commands)
		munmap(client->commands, TFS_COMMANDS_MAPPED_SIZE);
	free(client);
}

static void end_quarantine(struct tfs_timer *timer)
{
	tfs_client_free(tfs_container_of(timer, struct tfs_client, timer));
}

void tfs_client_unref(struct tfs_client *client)
{
	if (!client || --client->refs)
		return;
	tfs_table_for_each (hold, &client->holds, struct tfs_hold)
		if (!hold->is_writable || hold->block->pool->gpu == TFS_HOST)
			tfs_client_drop(client, hold);
	if (!tfs_table_count(&client->holds)) {
		tfs_client_free(client);
		return;
	}
	tfs_list_append(&client->server->departed, &client->link);
	tfs_loop_after(loop_of(client), &client->timer, GPU_QUARANTINE_MS, end_quarantine);
}

void tfs_client_disconnect(struct tfs_client *client)
{
	client->is_gone = true;
	client->server->observer->client_count--;
	tfs_poller_cancel(&client->doorbell);
	tfs_table_remove(&client->server->clients, &client->slot);
	tfs_loop_close(loop_of(client), &client->watch);
	tfs_loop_stop_timer(loop_of(client), &client->timer);
	tfs_list_for_each (queued, &client->outbox, struct queued, link)
		queued_destroy(client, queued);
	tfs_calls_cancel_all(client);
	tfs_loans_end(client);
	tfs_windows_close(client);
	tfs_client_unref(client);
}

/*
 * Does not free the client, which the callers up the stack are still using. The loop sees the end
 * of the socket in its next turn, and disconnects it then.
 */
static void hang_up(struct tfs_client *client)
{
	shutdown(client->watch.fd, SHUT_RDWR);
}

static void send_queued(struct tfs_client *client)
{
	tfs_list_for_each (queued, &client->outbox, struct queued, link) {
		int err = tfs_packet_send(client->watch.fd, queued->packet, queued->size,
					  queued->fd, 0);

		if (err == -EAGAIN)
			break;
		if (err)
			hang_up(client);
		queued_destroy(client, queued);
	}
	tfs_loop_rewatch(loop_of(client), &client->watch,
			 client->outbox_length ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

static void send_or_queue(struct tfs_client *client, struct tfs_bytes packet, int fd, bool fd_lasts)
{
	if (client->is_gone ||
	    (!client->outbox_length &&
	     !tfs_packet_send(client->watch.fd, packet.data, packet.size, fd, 0)))
		return;

	int copy = fd < 0 || fd_lasts ? fd : fcntl(fd, F_DUPFD_CLOEXEC, 0);
	struct queued *queued = tfs_alloc(sizeof(*queued) + packet.size);

	queued->fd = copy;
	queued->owns_fd = copy >= 0 && !fd_lasts;
	queued->size = packet.size;
	memcpy(queued->packet, packet.data, packet.size);
	tfs_list_append(&client->outbox, &queued->link);
	if (++client->outbox_length > OUTBOX_MAX || (fd >= 0 && copy < 0))
		hang_up(client);
	send_queued(client);
}

void tfs_client_send_bytes(struct tfs_client *client, struct tfs_bytes packet, int fd)
{
	send_or_queue(client, packet, fd, false);
}

void tfs_client_send_segment(struct tfs_client *client, const struct tensorfs_note *note,
			     const struct tfs_segment *segment)
{
	send_or_queue(client, (struct tfs_bytes){ note, sizeof(*note) }, segment->export.fd, true);
}

bool tfs_client_unsend_segment(struct tfs_client *client, const struct tfs_segment *segment)
{
	size_t length = client->outbox_length;

	tfs_list_for_each (queued, &client->outbox, struct queued, link)
		if (queued->fd == segment->export.fd)
			queued_destroy(client, queued);
	return client->outbox_length < length;
}

/* Sealed, because a command buffer that shrank would crash the daemon. */
static int make_commands(struct tfs_client *client)
{
	int fd = memfd_create("tensorfs-commands", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return -errno;

	void *commands = MAP_FAILED;

	if (!ftruncate(fd, TFS_COMMANDS_MAPPED_SIZE) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		commands = mmap(NULL, TFS_COMMANDS_MAPPED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
				fd, 0);
	if (commands == MAP_FAILED) {
		int err = -errno;

		close(fd);
		return err;
	}
	madvise(commands, TFS_COMMANDS_MAPPED_SIZE, MADV_DONTDUMP);
	client->commands = commands;
	return fd;
}

static int welcome(struct tfs_client *client, const struct tensorfs_note *hello)
{
	struct {
		struct tensorfs_note message;
		struct tensorfs_info info;
	} packet = { .message = { .type = TENSORFS_NOTE_WELCOME,
				  .id = client->id,
				  .size = TFS_COMMANDS_SIZE,
				  .offset = TFS_COMMANDS_SIZE,
				  .view_base = hello->offset } };
	int commands = hello->id && hello->id <= TENSORFS_ABI_VERSION ? make_commands(client)
								      : -EPROTONOSUPPORT;

	packet.message.status = commands < 0 ? commands : 0;
	tfs_server_describe(client->server, &packet.info);

	int err = tfs_packet_send(client->watch.fd, &packet, sizeof(packet), commands, 0);

	if (commands < 0)
		return commands;
	close(commands);
	client->is_welcome = true;
	client->last_handle = hello->offset;
	client->maps_any_size = hello->size & TENSORFS_MAPS_ANY_SIZE;
	tfs_loop_stop_timer(loop_of(client), &client->timer);
	return err;
}

static uint64_t *doorbell_of(const struct tfs_client *client)
{
	return (void *)(client->commands + TFS_COMMANDS_SIZE);
}

static void report_malformed(const struct tfs_client *client, const char *what)
{
	tfs_event(client->server->store->events, "malformed", "dropped the client with pid %d: %s",
		  client->pid, what);
}

static bool answer_doorbell(struct tfs_poller *doorbell, bool is_last)
{
	struct tfs_client *client = tfs_container_of(doorbell, struct tfs_client, doorbell);
	uint64_t next = is_last ? TENSORFS_BELL_CLOSED : TENSORFS_BELL_OPEN(client->batch_messages);

	if (__atomic_load_n(doorbell_of(client), __ATOMIC_RELAXED) == next)
		return false;

	uint64_t rung = __atomic_exchange_n(doorbell_of(client), next, __ATOMIC_ACQUIRE);

	if (rung == TENSORFS_BELL_CLOSED || rung % 2)
		return false;
	if (!tfs_batch_submit(client, rung - TENSORFS_BELL_RUNG(0))) {
		report_malformed(client,
				 "it rang for a batch that cannot start; see docs/ioctl.md");
		hang_up(client);
	}
	return true;
}

/*
 * A client can ring for a batch and then send its CANCEL, both before this thread has looked at the
 * doorbell. So the doorbell is answered before each message, or that CANCEL would find no batch.
 */
static void open_doorbell(struct tfs_client *client, const struct tensorfs_note *message)
{
	client->batch_messages +=
		message->type == TENSORFS_NOTE_SUBMIT || message->type == TENSORFS_NOTE_CANCEL;
	client->doorbell.look = answer_doorbell;
	answer_doorbell(&client->doorbell, false);
	tfs_loop_add_poller(loop_of(client), &client->doorbell);
}

static int take_message(struct tfs_client *client, const struct tensorfs_note *message)
{
	if (client->is_welcome == (message->type == TENSORFS_NOTE_HELLO) || message->reserved ||
	    message->reserved2)
		return -EPROTO;
	if (client->is_welcome)
		open_doorbell(client, message);
	switch (message->type) {
	case TENSORFS_NOTE_HELLO:
		return welcome(client, message);
	case TENSORFS_NOTE_RESERVED:
	case TENSORFS_NOTE_MAPPED:
		return tfs_window_on_message(client, message);
	case TENSORFS_NOTE_SYNCED:
		client->unmaps_done = message->id;
		return 0;
	case TENSORFS_NOTE_SUBMIT:
		return tfs_batch_submit(client, message->offset) ? 0 : -EPROTO;
	case TENSORFS_NOTE_CANCEL:
		tfs_batch_cancel(client, message->offset);
		return 0;
	case TENSORFS_NOTE_MOVED:
		return tfs_job_on_moved(client, message);
	case TENSORFS_NOTE_PING:
		tfs_client_send(client, &(struct tensorfs_note){ .type = TENSORFS_NOTE_PONG }, -1);
		return 0;
	default:
		return -EPROTO;
	}
}

static void on_ready(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_client *client = tfs_container_of(watch, struct tfs_client, watch);
	struct tensorfs_note message;

	if (events & EPOLLOUT)
		send_queued(client);

	ssize_t size = tfs_packet_receive(watch->fd, &message, sizeof(message), NULL);

	if (size == -EAGAIN)
		return;
	client->messages_heard++;

	int err = size == sizeof(message) ? take_message(client, &message) : -EPROTO;

	if (err && size > 0)
		report_malformed(client, err == -EPROTO
						 ? "it sent a malformed note; see docs/ioctl.md"
						 : strerror(-err));
	if (err)
		tfs_client_disconnect(client);
}

static void on_silence(struct tfs_timer *timer)
{
	tfs_client_disconnect(tfs_container_of(timer, struct tfs_client, timer));
}

void tfs_client_create(struct tfs_server *server, int fd, const struct ucred *peer)
{
	struct tfs_client *client = tfs_alloc(sizeof(*client));

	client->id = tfs_core_new_id(server->store->core);
	client->server = server;
	client->refs = 1;
	client->pid = peer->pid;
	client->uid = peer->uid;
	server->observer->client_count++;
	tfs_list_init(&client->outbox);
	tfs_list_init(&client->calls);
	tfs_list_init(&client->mappings);
	tfs_list_init(&client->loans);
	tfs_table_add_id(&server->clients, &client->slot, &client->id);
	tfs_loop_watch(loop_of(client), &client->watch, fd, EPOLLIN, on_ready);
	tfs_loop_after(loop_of(client), &client->timer, HELLO_TIMEOUT_MS, on_silence);
}

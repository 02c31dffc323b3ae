/* One attached process: its connection, its desk and what it holds. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/packet.h"
#include "fs/server/call.h"

#define HELLO_TIMEOUT_MS 10000
#define OUTBOX_MAX 65536

/* A dying process closes its socket before the driver has stopped its kernels. */
#define GPU_QUARANTINE_MS 1000

struct letter {
	struct tfs_list link;
	struct tensorfs_note note;
	int fd;
};

static struct tfs_loop *loop_of(const struct tfs_client *client)
{
	return client->attach->node->loop;
}

struct tfs_client *tfs_client_find(const struct tfs_attach *attach, uint64_t id)
{
	struct tfs_client *client = tfs_table_find_id(&attach->clients, id);

	return client && client->is_welcome ? client : NULL;
}

static void letter_destroy(struct tfs_client *client, struct letter *letter)
{
	client->outbox_length--;
	tfs_list_remove(&letter->link);
	if (letter->fd >= 0)
		close(letter->fd);
	free(letter);
}

void tfs_client_free(struct tfs_client *client)
{
	tfs_table_for_each (hold, &client->holds, struct tfs_hold)
		tfs_client_drop(client, hold);
	tfs_loop_stop_timer(loop_of(client), &client->timer);
	tfs_list_remove(&client->link);
	if (client->desk)
		munmap(client->desk, TFS_DESK_AND_BELL);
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
	tfs_list_append(&client->attach->departed, &client->link);
	tfs_loop_after(loop_of(client), &client->timer, GPU_QUARANTINE_MS, end_quarantine);
}

void tfs_client_disconnect(struct tfs_client *client)
{
	client->is_gone = true;
	tfs_list_remove(&client->bell.link);
	tfs_table_remove(&client->attach->clients, &client->slot);
	tfs_loop_close(loop_of(client), &client->watch);
	tfs_loop_stop_timer(loop_of(client), &client->timer);
	tfs_list_for_each (letter, &client->outbox, struct letter, link)
		letter_destroy(client, letter);
	tfs_calls_cancel_all(client);
	tfs_windows_close(client);
	tfs_client_unref(client);
}

/* A failure shows as the end of the socket, so that no caller has the client vanish under it. */
static void hang_up(struct tfs_client *client)
{
	shutdown(client->watch.fd, SHUT_RDWR);
}

static void send_letters(struct tfs_client *client)
{
	tfs_list_for_each (letter, &client->outbox, struct letter, link) {
		int err = tfs_packet_send(client->watch.fd, &letter->note, sizeof(letter->note),
					  letter->fd, 0);

		if (err == -EAGAIN)
			break;
		if (err)
			hang_up(client);
		letter_destroy(client, letter);
	}
	tfs_loop_rewatch(loop_of(client), &client->watch,
			 client->outbox_length ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void tfs_client_send(struct tfs_client *client, const struct tensorfs_note *note, int fd)
{
	if (client->is_gone || (!client->outbox_length &&
				!tfs_packet_send(client->watch.fd, note, sizeof(*note), fd, 0)))
		return;

	int copy = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
	struct letter *letter =
		tfs_memdup(&(struct letter){ .note = *note, .fd = copy }, sizeof(*letter));

	tfs_list_append(&client->outbox, &letter->link);
	if (++client->outbox_length > OUTBOX_MAX || (fd >= 0 && copy < 0))
		hang_up(client);
	send_letters(client);
}

/* Sealed, because a desk that shrank would crash the daemon. */
static int make_desk(struct tfs_client *client)
{
	int fd = memfd_create("tensorfs-desk", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return -errno;

	void *desk = MAP_FAILED;

	if (!ftruncate(fd, TFS_DESK_AND_BELL) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		desk = mmap(NULL, TFS_DESK_AND_BELL, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (desk == MAP_FAILED) {
		int err = -errno;

		close(fd);
		return err;
	}
	madvise(desk, TFS_DESK_AND_BELL, MADV_DONTDUMP);
	client->desk = desk;
	return fd;
}

static int welcome(struct tfs_client *client, const struct tensorfs_note *hello)
{
	struct {
		struct tensorfs_note note;
		struct tensorfs_info info;
	} packet = { .note = { .type = TENSORFS_NOTE_WELCOME,
			       .id = client->id,
			       .size = TFS_DESK_SIZE,
			       .offset = TFS_DESK_SIZE } };
	int desk = hello->id && hello->id <= TENSORFS_ABI_VERSION ? make_desk(client)
								  : -EPROTONOSUPPORT;

	packet.note.status = desk < 0 ? desk : 0;
	tfs_attach_describe(client->attach, &packet.info);

	int err = tfs_packet_send(client->watch.fd, &packet, sizeof(packet), desk, 0);

	if (desk < 0)
		return desk;
	close(desk);
	client->is_welcome = true;
	tfs_loop_stop_timer(loop_of(client), &client->timer);
	return err;
}

static uint64_t *bell_of(const struct tfs_client *client)
{
	return (void *)(client->desk + TFS_DESK_SIZE);
}

static void report_malformed(const struct tfs_client *client, const char *what)
{
	tfs_event(&client->attach->node->events, "malformed", "dropped the client with pid %d: %s",
		  client->pid, what);
}

static bool answer_bell(struct tfs_lookout *bell, bool is_last)
{
	struct tfs_client *client = tfs_container_of(bell, struct tfs_client, bell);
	uint64_t next = is_last ? TENSORFS_BELL_CLOSED : TENSORFS_BELL_OPEN(client->batch_notes);

	if (__atomic_load_n(bell_of(client), __ATOMIC_RELAXED) == next)
		return false;

	uint64_t rung = __atomic_exchange_n(bell_of(client), next, __ATOMIC_ACQUIRE);

	if (rung == TENSORFS_BELL_CLOSED || rung % 2)
		return false;
	if (!tfs_batch_submit(client, rung - TENSORFS_BELL_RUNG(0), NULL, NULL)) {
		report_malformed(client,
				 "it rang for a batch that cannot start; see docs/ioctl.md");
		hang_up(client);
	}
	return true;
}

/* Whatever was rung came before the note that is being taken, which may be its CANCEL. */
static void open_bell(struct tfs_client *client, const struct tensorfs_note *note)
{
	client->batch_notes +=
		note->type == TENSORFS_NOTE_SUBMIT || note->type == TENSORFS_NOTE_CANCEL;
	client->bell.look = answer_bell;
	answer_bell(&client->bell, false);
	tfs_loop_look_out(loop_of(client), &client->bell);
}

static int take_note(struct tfs_client *client, const struct tensorfs_note *note)
{
	if (client->is_welcome == (note->type == TENSORFS_NOTE_HELLO) || note->reserved ||
	    note->reserved2)
		return -EPROTO;
	if (client->is_welcome)
		open_bell(client, note);
	switch (note->type) {
	case TENSORFS_NOTE_HELLO:
		return welcome(client, note);
	case TENSORFS_NOTE_RESERVED:
	case TENSORFS_NOTE_MAPPED:
		return tfs_window_on_note(client, note);
	case TENSORFS_NOTE_SUBMIT:
		return tfs_batch_submit(client, note->offset, NULL, NULL) ? 0 : -EPROTO;
	case TENSORFS_NOTE_CANCEL:
		tfs_batch_cancel(client, note->offset);
		return 0;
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
	struct tensorfs_note note;

	if (events & EPOLLOUT)
		send_letters(client);

	ssize_t size = tfs_packet_receive(watch->fd, &note, sizeof(note), NULL);

	if (size == -EAGAIN)
		return;

	int err = size == sizeof(note) ? take_note(client, &note) : -EPROTO;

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

void tfs_client_create(struct tfs_attach *attach, int fd, pid_t pid)
{
	struct tfs_client *client = tfs_alloc(sizeof(*client));

	client->id = tfs_core_new_id(attach->node->core);
	client->attach = attach;
	client->refs = 1;
	client->pid = pid;
	tfs_list_init(&client->outbox);
	tfs_list_init(&client->calls);
	tfs_list_init(&client->mappings);
	tfs_table_add_id(&attach->clients, &client->slot, &client->id);
	tfs_loop_watch(loop_of(client), &client->watch, fd, EPOLLIN, on_ready);
	tfs_loop_after(loop_of(client), &client->timer, HELLO_TIMEOUT_MS, on_silence);
}

/* The sending half of a link: frames messages, and keeps them until they are acknowledged. */
#include <errno.h>
#include <unistd.h>

#include "transport/net/link.h"

/* Messages join a frame until it has this many bytes. */
#define FRAME_FULL TFS_MIB

/* So many in a row mean that the node has gone, and that a proxy accepts in its place. */
#define RESET_HANDSHAKES_MAX 8

/* How long a message that is in no hurry waits for another, whose packet it can share. */
#define LINGER_NS 100000

/* A first packet that is reset on its way looks like a port on which nobody listens. */
#define REFUSALS_MAX 4

static uint64_t end_of(const struct tfs_outbound *out)
{
	return out->base + out->stream.size;
}

void tfs_outbound_hang_up(struct tfs_link *link)
{
	tfs_dial_cancel(link->out.dial);
	link->out.dial = NULL;
	tfs_loop_stop_timer(tfs_link_loop(link), &link->out.redial);
	tfs_loop_close(tfs_link_loop(link), &link->out.watch);
	tfs_tls_destroy(link->out.tls);
	link->out.tls = NULL;
}

static void redial(struct tfs_timer *timer)
{
	tfs_outbound_dial(tfs_container_of(timer, struct tfs_link, out.redial));
}

/*
 * Dialling again at once tells a dead process from a broken connection within a few round trips.
 * Further tries wait a little longer each, so that a lasting fault does not keep both nodes busy.
 */
static void reconnect(struct tfs_link *link)
{
	uint64_t redials = link->out.redials++;

	tfs_outbound_hang_up(link);
	if (redials)
		tfs_loop_after(tfs_link_loop(link), &link->out.redial,
			       tfs_min(redials * redials, TFS_REDIAL_MAX_MS), redial);
	else
		tfs_outbound_dial(link);
}

static void write_out(struct tfs_link *link)
{
	struct tfs_outbound *out = &link->out;

	tfs_poller_cancel(&out->linger);
	if (!tfs_watch_is_active(&out->watch))
		return;

	size_t done = out->sent - out->base;
	int err = tfs_tls_send(out->tls, tfs_buf_bytes(&out->stream), &done);

	out->sent = out->base + done;
	if (out->sent > out->open_frame)
		out->open_channel = 0;
	if (err && err != -EAGAIN)
		reconnect(link);
	else
		tfs_loop_rewatch(tfs_link_loop(link), &out->watch,
				 err ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

static bool take_ack(struct tfs_outbound *out, struct tfs_bytes bytes)
{
	struct tfs_reader reader = tfs_reader_of(bytes);
	uint64_t consumed = tfs_get_u64(&reader);

	if (reader.failed || consumed < out->acked || consumed > out->sent)
		return false;
	out->acked = consumed;

	/*
	 * Dropping the acknowledged bytes moves the rest. Doing so only when they are at least half
	 * of the buffer keeps the cost of a long backlog linear.
	 */
	if (out->acked - out->base >= end_of(out) - out->acked) {
		tfs_buf_drop_front(&out->stream, out->acked - out->base);
		out->base = out->acked;
	}
	return true;
}

static bool read_ack(struct tfs_link *link)
{
	struct tfs_outbound *out = &link->out;
	ssize_t size = tfs_tls_read(out->tls, out->ack + out->ack_size,
				    sizeof(out->ack) - out->ack_size, MSG_DONTWAIT);

	if (size < 0)
		return size == -EAGAIN;
	out->ack_size = (out->ack_size + (size_t)size) % sizeof(out->ack);
	if (out->ack_size)
		return true;
	link->silent_pulses = 0;
	return take_ack(out, (struct tfs_bytes){ out->ack, sizeof(out->ack) });
}

static bool read_acks(struct tfs_link *link)
{
	while (read_ack(link))
		if (!tfs_tls_has_input(link->out.tls))
			return true;
	return false;
}

static void on_ready(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_link *link = tfs_container_of(watch, struct tfs_link, out.watch);

	if (events & ~EPOLLOUT && !read_acks(link))
		reconnect(link);
	else
		write_out(link);
}

static void on_dialed(void *context, const struct tfs_dialed *dialed)
{
	struct tfs_link *link = context;
	struct tfs_outbound *out = &link->out;

	out->dial = NULL;
	out->refusals = dialed->status == -ECONNREFUSED ? out->refusals + 1 : 0;
	out->reset_handshakes = tfs_dial_was_reset(dialed) ? out->reset_handshakes + 1 : 0;
	link->is_dead = out->refusals >= REFUSALS_MAX || dialed->status == -ESTALE;
	if (out->refusals && !link->is_dead) {
		tfs_outbound_dial(link);
		return;
	}
	if (out->reset_handshakes && out->reset_handshakes < RESET_HANDSHAKES_MAX) {
		reconnect(link); /* a dying process too accepts until its listener closes */
		return;
	}
	if (dialed->status == -EACCES)
		tfs_why_set(&link->links->refusal, "%s", dialed->why);
	if (dialed->status) {
		tfs_link_set_reachable(link, false, dialed->why);
		return;
	}

	/*
	 * The answer is how much of the stream the peer has consumed, and sending resumes there.
	 * `sent` goes back with each new connection, so the bound on it is the stream's end.
	 */
	out->sent = end_of(out);
	if (!take_ack(out, dialed->answer)) {
		tfs_tls_destroy(dialed->tls);
		close(dialed->fd);
		tfs_link_set_reachable(link, false, "it takes this node to have ended");
		return;
	}
	out->sent = out->resumed = out->acked;
	out->tls = dialed->tls;
	out->ack_size = 0;
	tfs_loop_watch(tfs_link_loop(link), &out->watch, dialed->fd, EPOLLIN | EPOLLOUT, on_ready);
	tfs_link_set_reachable(link, true, NULL);
}

void tfs_outbound_dial(struct tfs_link *link)
{
	struct tfs_dialing call = {
		.endpoint = link->endpoint,
		.incarnation = link->node,
		.purpose = TFS_FOR_CONTROL,
		.done = on_dialed,
		.context = link,
	};

	if (!link->out.dial && !tfs_watch_is_active(&link->out.watch))
		link->out.dial = tfs_dial(link->links->listener, &call);
}

static void flush(struct tfs_task *task)
{
	write_out(tfs_container_of(task, struct tfs_link, out.flush));
}

static bool stop_lingering(struct tfs_poller *poller, bool is_last)
{
	struct tfs_link *link = tfs_container_of(poller, struct tfs_link, out.linger);

	if (is_last || tfs_clock_ns(CLOCK_MONOTONIC) >= link->out.lingers_until_ns)
		write_out(link);
	return false;
}

static void append(struct tfs_link *link, uint8_t channel, struct tfs_bytes message)
{
	struct tfs_outbound *out = &link->out;

	if (out->open_channel != channel || end_of(out) - out->open_frame >= FRAME_FULL) {
		out->open_frame = end_of(out);
		out->open_channel = channel;
		tfs_put_u32(&out->stream, 0);
		tfs_put_u8(&out->stream, channel);
		link->links->frames_sent++;
	}
	tfs_buf_append(&out->stream, message.data, message.size);
	tfs_patch_u32(&out->stream, out->open_frame - out->base,
		      (uint32_t)(end_of(out) - out->open_frame - TFS_FRAME_HEADER));
	link->links->bytes_sent += message.size;
}

void tfs_outbound_send(struct tfs_link *link, uint8_t channel, struct tfs_bytes message)
{
	append(link, channel, message);
	tfs_loop_postpone(tfs_link_loop(link), &link->out.flush, flush);
}

void tfs_outbound_send_later(struct tfs_link *link, uint8_t channel, struct tfs_bytes message)
{
	struct tfs_outbound *out = &link->out;

	append(link, channel, message);
	if (tfs_list_is_linked(&out->linger.link))
		return;
	out->lingers_until_ns = tfs_clock_ns(CLOCK_MONOTONIC) + LINGER_NS;
	out->linger.look = stop_lingering;
	tfs_loop_add_poller(tfs_link_loop(link), &out->linger);
}

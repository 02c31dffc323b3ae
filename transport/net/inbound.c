/* The receiving half of a link: reads frames, delivers them and acknowledges them. */
#include <endian.h>
#include <errno.h>

#include "transport/net/link.h"

#define FRAME_MAX (16 * TFS_MIB)
#define READ_SIZE (64 * TFS_KIB)

/* Without waiting for the next pulse, so that an idle link always has half of its window free. */
#define ACK_EVERY (TFS_INLINE_WINDOW / 2)

void tfs_inbound_hang_up(struct tfs_link *link)
{
	tfs_loop_close(tfs_link_loop(link), &link->in.watch);
	tfs_tls_destroy(link->in.tls);
	link->in.tls = NULL;
	link->in.unread.size = 0;
}

void tfs_inbound_acknowledge(struct tfs_link *link)
{
	struct tfs_inbound *in = &link->in;
	uint64_t consumed = htole64(in->consumed);
	size_t sent = 0;

	if (!tfs_watch_is_active(&in->watch))
		return;
	in->acked = in->consumed;
	if (tfs_tls_send(in->tls, (struct tfs_bytes){ &consumed, sizeof(consumed) }, &sent))
		tfs_inbound_hang_up(link);
}

static void report_malformed(const struct tfs_link *link, const char *what)
{
	tfs_event(link->links->listener->events, "malformed",
		  "node %s sent %s; check that all nodes run one release of tensorfs", link->name,
		  what);
}

/* Returns how many more bytes the next frame needs, or -EPROTO. */
static ssize_t consume_frames(struct tfs_link *link, bool *is_urgent)
{
	struct tfs_inbound *in = &link->in;
	size_t done = 0, missing = 0;

	while (!missing && in->unread.size - done >= TFS_FRAME_HEADER) {
		struct tfs_reader reader = tfs_reader_of(
			(struct tfs_bytes){ in->unread.data + done, in->unread.size - done });
		uint32_t size = tfs_get_u32(&reader);
		uint8_t channel = tfs_get_u8(&reader);

		if (size > FRAME_MAX)
			return -EPROTO;
		missing = size - tfs_min(size, reader.left);
		if (missing)
			break;
		if (link->links->ops->receive(link->links, link->node, channel,
					      (struct tfs_bytes){ reader.next, size }))
			report_malformed(link, "a malformed message");
		*is_urgent |= channel == TFS_CHANNEL_MEMBERSHIP;
		done += TFS_FRAME_HEADER + size;
		in->consumed += TFS_FRAME_HEADER + size;
	}
	tfs_buf_drop_front(&in->unread, done);
	return (ssize_t)missing;
}

static int receive(struct tfs_inbound *in)
{
	do {
		uint8_t *room = tfs_buf_reserve(&in->unread, READ_SIZE);
		ssize_t size = tfs_tls_read(in->tls, room, in->unread.capacity - in->unread.size,
					    MSG_DONTWAIT);

		if (size < 0)
			return size == -EAGAIN ? 0 : (int)size;
		in->unread.size += (size_t)size;
	} while (tfs_tls_has_input(in->tls));
	return 0;
}

static void on_readable(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_link *link = tfs_container_of(watch, struct tfs_link, in.watch);
	struct tfs_inbound *in = &link->in;
	bool is_urgent = false; /* a node that is leaving waits for the ack of its LEAVE */
	int err = receive(in);

	if (err == -EBADMSG)
		tfs_event(
			link->links->listener->events, "damaged",
			"messages from node %s were changed on the way, and will be sent again; check the network",
			link->name);
	if (err) {
		tfs_inbound_hang_up(link);
		return;
	}

	ssize_t missing = consume_frames(link, &is_urgent);

	if (missing < 0) {
		report_malformed(link, "a frame that is too long");
		tfs_inbound_hang_up(link);
		return;
	}
	tfs_buf_reserve(&in->unread, (size_t)missing);
	if (is_urgent || in->consumed - in->acked >= ACK_EVERY)
		tfs_inbound_acknowledge(link);
}

void tfs_inbound_start(struct tfs_link *link, int fd, struct tfs_tls *tls)
{
	tfs_inbound_hang_up(link);
	link->in.tls = tls;
	tfs_loop_watch(tfs_link_loop(link), &link->in.watch, fd, EPOLLIN, on_readable);
}

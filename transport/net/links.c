/* The table of links, and the heartbeat that finds out which peers are reachable. */
#include "common/alloc.h"
#include "common/text.h"
#include "transport/net/link.h"

/*
 * A peer's silence is counted in pulses of the heartbeat timer, not in time. A node that was frozen
 * has run no pulses, so it does not wake to find all its peers unreachable.
 */
#define PULSES_PER_SILENCE 6

#define INLINE_ROOM_MIN 128

static struct tfs_link *find(const struct tfs_links *links, uint64_t node)
{
	return tfs_table_find_id(&links->table, node);
}

void tfs_link_set_reachable(struct tfs_link *link, bool is_reachable, const char *why)
{
	struct tfs_links *links = link->links;

	if (is_reachable)
		link->silent_pulses = 0;
	if (link->is_reachable == is_reachable)
		return;
	link->is_reachable = is_reachable;
	if (is_reachable)
		tfs_event(links->listener->events, "reachable", "node %s answers again",
			  link->name);
	else
		tfs_event(links->listener->events, "unreachable", "node %s at %s: %s", link->name,
			  tfs_endpoint_text(&link->endpoint).text, why);
	links->ops->reachable(links, link->node, is_reachable);
}

static void trim(struct tfs_buf *buf)
{
	if (!buf->size && buf->capacity > TFS_BUFFER_KEPT)
		tfs_buf_finish(buf);
}

/* Regrowing a buffer costs a page fault for every 4 KiB, so only a quiet link's are freed. */
static void trim_if_quiet(struct tfs_link *link)
{
	uint64_t carried = link->in.consumed + link->out.sent;

	link->quiet_pulses = carried - link->carried < TFS_BUFFER_KEPT ? link->quiet_pulses + 1 : 0;
	link->carried = carried;
	if (link->quiet_pulses < PULSES_PER_SILENCE)
		return;
	trim(&link->in.unread);
	trim(&link->out.stream);
	tfs_tls_trim(link->in.tls);
	tfs_tls_trim(link->out.tls);
}

static void check_link(struct tfs_link *link)
{
	tfs_inbound_acknowledge(link);
	trim_if_quiet(link);
	if (!link->endpoint.any.sa_family)
		return;

	/* TCP backs off for minutes across a partition. A new connection heals sooner. */
	bool is_silent = ++link->silent_pulses % PULSES_PER_SILENCE == 0;

	if (is_silent || (link->out.tls && link->out.sent - link->out.resumed > TFS_TLS_BYTES_MAX))
		tfs_outbound_hang_up(link);
	/*
	 * The peer may have a longer --peer-timeout, and so acknowledge too rarely for this node. A
	 * membership frame, even an empty one, is acknowledged at once.
	 */
	if (link->silent_pulses >= 2 && tfs_watch_is_active(&link->out.watch))
		tfs_outbound_send(link, TFS_CHANNEL_MEMBERSHIP, (struct tfs_bytes){ 0 });
	link->out.redials = 0;
	tfs_outbound_dial(link);
	if (is_silent)
		tfs_link_set_reachable(link, false, "it has stopped answering");
}

static void note_stall(struct tfs_links *links)
{
	uint64_t now_ms = tfs_now_ms();

	links->has_stalled |= tfs_table_count(&links->table) &&
			      now_ms - links->awake_ms > links->silence_ms * 2 / 3;
	links->awake_ms = now_ms;
}

bool tfs_links_take_stall(struct tfs_links *links)
{
	note_stall(links);

	bool has_stalled = links->has_stalled;

	links->has_stalled = false;
	return has_stalled;
}

static void pulse(struct tfs_timer *timer);

static void keep_pulsing(struct tfs_links *links)
{
	if (tfs_table_count(&links->table) && !tfs_timer_is_running(&links->pulse))
		tfs_loop_after(links->listener->loop, &links->pulse,
			       tfs_max(links->silence_ms / PULSES_PER_SILENCE, 1), pulse);
}

static void pulse(struct tfs_timer *timer)
{
	struct tfs_links *links = tfs_container_of(timer, struct tfs_links, pulse);

	note_stall(links);
	tfs_table_for_each (link, &links->table, struct tfs_link)
		check_link(link);
	keep_pulsing(links);
}

static struct tfs_link *get(struct tfs_links *links, uint64_t node)
{
	struct tfs_link *link = find(links, node);

	if (link)
		return link;
	note_stall(links);
	link = tfs_alloc(sizeof(*link));
	*link = (struct tfs_link){
		.node = node, .links = links, .name = "(new)", .is_reachable = true
	};
	tfs_table_add_id(&links->table, &link->slot, &link->node);
	keep_pulsing(links);
	return link;
}

/*
 * The answer tells the caller where to resume. Its old connection is closed first: a frame that was
 * consumed from it after the answer would be sent again, and delivered twice.
 */
static int admit(struct tfs_acceptor *acceptor, const struct tfs_caller *caller,
		 struct tfs_buf *answer, struct tfs_why *why)
{
	struct tfs_link *link =
		get(tfs_container_of(acceptor, struct tfs_links, acceptor), caller->incarnation);

	tfs_inbound_hang_up(link);
	tfs_put_u64(answer, link->in.consumed);
	return 0;
}

static void enter(struct tfs_acceptor *acceptor, uint64_t node, int fd, struct tfs_tls *tls)
{
	tfs_inbound_start(get(tfs_container_of(acceptor, struct tfs_links, acceptor), node), fd,
			  tls);
}

void tfs_links_init(struct tfs_links *links, struct tfs_listener *listener,
		    const struct tfs_links_ops *ops, uint64_t silence_ms)
{
	*links = (struct tfs_links){ .listener = listener,
				     .ops = ops,
				     .silence_ms = silence_ms,
				     .acceptor = { admit, enter } };
	listener->acceptors[TFS_FOR_CONTROL] = &links->acceptor;
}

static void link_destroy(struct tfs_link *link)
{
	tfs_task_cancel(&link->removal);
	tfs_task_cancel(&link->out.flush);
	tfs_poller_cancel(&link->out.linger);
	tfs_outbound_hang_up(link);
	tfs_inbound_hang_up(link);
	tfs_buf_finish(&link->out.stream);
	tfs_buf_finish(&link->in.unread);
	tfs_table_remove(&link->links->table, &link->slot);
	free(link);
}

void tfs_links_finish(struct tfs_links *links)
{
	tfs_table_for_each (link, &links->table, struct tfs_link)
		link_destroy(link);
	tfs_loop_stop_timer(links->listener->loop, &links->pulse);
	links->listener->acceptors[TFS_FOR_CONTROL] = NULL;
}

void tfs_links_add(struct tfs_links *links, uint64_t node, const char *name,
		   const struct tfs_endpoint *endpoint)
{
	struct tfs_link *link = get(links, node);

	tfs_task_cancel(&link->removal);
	tfs_copy_text(link->name, sizeof(link->name), name);
	link->endpoint = *endpoint;
	tfs_outbound_dial(link);
}

static void remove_now(struct tfs_task *task)
{
	link_destroy(tfs_container_of(task, struct tfs_link, removal));
}

/* Deferred, because the caller is often handling a message that came over this very link. */
void tfs_links_remove(struct tfs_links *links, uint64_t node)
{
	struct tfs_link *link = find(links, node);

	if (link)
		tfs_loop_defer(links->listener->loop, &link->removal, remove_now);
}

void tfs_links_send(struct tfs_links *links, uint64_t node, enum tfs_channel channel,
		    struct tfs_bytes message)
{
	struct tfs_link *link = find(links, node);

	if (link)
		tfs_outbound_send(link, (uint8_t)channel, message);
}

void tfs_links_send_later(struct tfs_links *links, uint64_t node, enum tfs_channel channel,
			  struct tfs_bytes message)
{
	struct tfs_link *link = find(links, node);

	if (link)
		tfs_outbound_send_later(link, (uint8_t)channel, message);
}

uint64_t tfs_links_inline_room(const struct tfs_links *links, uint64_t node)
{
	const struct tfs_link *link = find(links, node);
	uint64_t backlog = link ? link->out.base + link->out.stream.size - link->out.acked : 0;

	return TFS_INLINE_WINDOW - tfs_min(backlog, TFS_INLINE_WINDOW - INLINE_ROOM_MIN);
}

bool tfs_links_reach(const struct tfs_links *links, uint64_t node)
{
	const struct tfs_link *link = find(links, node);

	return link && link->is_reachable && !tfs_list_is_linked(&link->removal.link);
}

bool tfs_links_is_dead(const struct tfs_links *links, uint64_t node)
{
	const struct tfs_link *link = find(links, node);

	return !link || link->is_dead;
}

bool tfs_links_is_quiet(const struct tfs_links *links, uint64_t node)
{
	const struct tfs_link *link = find(links, node);

	return link && !link->is_dead && link->silent_pulses >= PULSES_PER_SILENCE / 2;
}

const char *tfs_links_name(const struct tfs_links *links, uint64_t node)
{
	const struct tfs_link *link = find(links, node);

	return link ? link->name : "(ended)";
}

const struct tfs_endpoint *tfs_links_endpoint(const struct tfs_links *links, uint64_t node)
{
	const struct tfs_link *link = find(links, node);

	return link && link->endpoint.any.sa_family ? &link->endpoint : NULL;
}

bool tfs_links_is_drained(const struct tfs_links *links, uint64_t node)
{
	const struct tfs_link *link = find(links, node);

	return !link || !link->is_reachable ||
	       link->out.acked == link->out.base + link->out.stream.size;
}

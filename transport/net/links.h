/*
 * Control messages between nodes: in order and exactly once, for as long as both incarnations live.
 *
 * Each direction has a connection of its own, dialled by its sender, so two nodes never race to
 * connect. The receiver answers with how much it has consumed. That is the heartbeat, and it lets a
 * broken connection resume where it stopped, so that nothing above has to think about lost
 * messages.
 */
#ifndef TFS_TRANSPORT_NET_LINKS_H
#define TFS_TRANSPORT_NET_LINKS_H

#include "common/table.h"
#include "transport/net/listener.h"

enum tfs_channel {
	TFS_CHANNEL_MEMBERSHIP = 1,
	TFS_CHANNEL_RENDEZVOUS = 2,
	TFS_CHANNEL_EXCHANGE = 3,
	TFS_CHANNEL_SLICES = 4,
	TFS_CHANNEL_INQUIRY = 5,
};

struct tfs_links;

struct tfs_links_ops {
	/* One or more whole messages. An error means that they were malformed. */
	int (*receive)(struct tfs_links *links, uint64_t node, uint8_t channel,
		       struct tfs_bytes messages);

	/* A node starts out reachable. */
	void (*reachable)(struct tfs_links *links, uint64_t node, bool is_reachable);
};

struct tfs_links {
	struct tfs_listener *listener;
	const struct tfs_links_ops *ops;
	uint64_t silence_ms; /* after which a node is unreachable */
	uint64_t frames_sent, bytes_sent;
	struct tfs_why refusal; /* why a node last denied this one access, if any has */

	struct tfs_acceptor acceptor;
	struct tfs_table table;
	struct tfs_timer pulse; /* the heartbeat, several times in each silence_ms */
	uint64_t awake_ms;	/* when this node was last seen to run */
	bool has_stalled;
};

void tfs_links_init(struct tfs_links *links, struct tfs_listener *listener,
		    const struct tfs_links_ops *ops, uint64_t silence_ms);
void tfs_links_finish(struct tfs_links *links);

/* Says where a node is, and starts to keep a connection to it. */
void tfs_links_add(struct tfs_links *links, uint64_t node, const char *name,
		   const struct tfs_endpoint *endpoint);
void tfs_links_remove(struct tfs_links *links, uint64_t node); /* its incarnation has ended */

/* Messages of one turn of the loop share a frame. One for a node that is unknown is dropped. */
void tfs_links_send(struct tfs_links *links, uint64_t node, enum tfs_channel channel,
		    struct tfs_bytes message);

/*
 * The same for a message that is in no hurry. It keeps its place in the line, and leaves with the
 * next one, or after 100 us, or before the loop sleeps. A packet of its own would cost both nodes a
 * system call and a TLS record, just when the next request is likely to come.
 */
void tfs_links_send_later(struct tfs_links *links, uint64_t node, enum tfs_channel channel,
			  struct tfs_bytes message);

/*
 * How many bytes of tensors a message to that node may carry now. All messages to a node wait in
 * one line, so tensors beyond this would hold up unrelated requests, and must take a transport
 * instead. It is never too little for a tensor that is no larger than a message usually is.
 */
uint64_t tfs_links_inline_room(const struct tfs_links *links, uint64_t node);

/*
 * Whether, since the last call, this node's own loop has been stopped for so long that its peers
 * may have found it unreachable.
 */
bool tfs_links_take_stall(struct tfs_links *links);

bool tfs_links_reach(const struct tfs_links *links, uint64_t node);
bool tfs_links_is_dead(const struct tfs_links *links, uint64_t node); /* and not just silent */
/* Silent for half the time that makes it unreachable, or longer, and not known to be dead. */
bool tfs_links_is_quiet(const struct tfs_links *links, uint64_t node);
const char *tfs_links_name(const struct tfs_links *links, uint64_t node);
const struct tfs_endpoint *tfs_links_endpoint(const struct tfs_links *links,
					      uint64_t node); /* or NULL */

/* Whether the node has consumed all that it was sent, or is unreachable or unknown. */
bool tfs_links_is_drained(const struct tfs_links *links, uint64_t node);

#endif

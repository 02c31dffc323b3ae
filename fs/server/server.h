/* The client socket and its clients. What a client holds lasts as long as its connection. */
#ifndef TFS_FS_SERVER_SERVER_H
#define TFS_FS_SERVER_SERVER_H

#include <sys/socket.h>
#include <tensorfs/ioctl.h>
#include <unistd.h>

#include "common/index.h"
#include "fs/observe/observer.h"

struct tfs_server_hook {
	struct tfs_pool_hook hook;
	struct tfs_server *server;
};

/* Who may use the node, beside root and the user who runs it. */
struct tfs_access {
	bool has_group;
	gid_t group;
};

static inline bool tfs_is_owner(uid_t uid)
{
	return !uid || uid == geteuid();
}

struct tfs_server_config {
	char path[sizeof(((struct tensorfs_info *)0)->socket)];
	struct tfs_access access;
	uint64_t spin_us;
};

struct tfs_server {
	const struct tfs_server_config *config;
	struct tfs_store *store;
	struct tfs_observer *observer;
	struct tfs_front_end front_end;
	struct tfs_watch listener;
	struct tfs_timer rest;
	struct tfs_table clients;
	struct tfs_list departed; /* clients that are gone, but whose memory is not free yet */
	struct tfs_list clientless_calls;
	size_t calls; /* under way */
	struct tfs_server_hook hooks[TFS_SPACES_MAX];
};

/* What a handle stands for: pool memory in a client's hands, a share, or something tied to it. */
struct tfs_hold {
	struct tfs_slot slot;
	uint64_t handle;
	struct tfs_block *block;
	bool is_writable, is_being_published;
	uint64_t unspared_id; /* of a value whose spare copy goes with this hold */
	uint64_t claim;
	struct tfs_tie *tie;
};

/* A client's two windows onto one pool, and which segments it has been sent and has mapped. */
struct tfs_window {
	enum {
		TFS_WINDOW_NONE,
		TFS_WINDOW_ASKED,
		TFS_WINDOW_RESERVED
	} state;
	uint64_t view_base, fill_base;
	uint64_t *sent, *mapped; /* serials, by segment */
	bool holds_segments;	 /* all that it has been sent, since it could not unmap them */
};

struct tfs_client {
	struct tfs_slot slot;
	uint64_t id;
	struct tfs_server *server;
	size_t refs;
	bool is_welcome, is_gone, maps_any_size;
	pid_t pid;
	uid_t uid;
	struct tfs_watch watch;
	struct tfs_list outbox;
	size_t outbox_length;
	struct tfs_list link; /* in attach->departed */
	struct tfs_timer timer;

	char *commands; /* the memory that it shares with the daemon, where its batches lie */
	struct tfs_poller doorbell;
	uint64_t messages_heard;
	uint64_t batch_messages; /* SUBMIT and CANCEL, so far */
	struct tfs_list calls;
	struct tfs_index batches; /* the calls that lie in `commands`, by offset */
	struct tfs_table holds;
	uint64_t last_handle;
	struct tfs_window windows[TFS_SPACES_MAX];
	struct tfs_list mappings;
	struct tfs_list loans;
	struct tfs_table jobs; /* of those loans */

	/* UNMAP notes: all so far, those before the last SYNC, and those before the last SYNCED. */
	uint64_t unmaps_sent, unmaps_asked, unmaps_done;
	uint64_t sync_deadline_ms;
};

/* Room for the largest batch, and costing only the pages that are touched. */
#define TFS_COMMANDS_SIZE (4 * TFS_GIB)
#define TFS_COMMANDS_MAPPED_SIZE (TFS_COMMANDS_SIZE + sizeof(uint64_t))

/* Fails if the path is taken, and else clears away the socket of a node that has died. Blocks. */
int tfs_server_prepare(const struct tfs_server_config *config, struct tfs_why *why);

/* `server` is zeroed. Stop and finish it even if it never listened. */
void tfs_server_init(struct tfs_server *server, const struct tfs_server_config *config,
		     struct tfs_observer *observer);
int tfs_server_listen(struct tfs_server *server, struct tfs_why *why);
void tfs_server_stop(struct tfs_server *server);
void tfs_server_finish(struct tfs_server *server); /* turns the loop until all calls have ended */
void tfs_server_describe(const struct tfs_server *server, struct tensorfs_info *info);

/* waits.c, for struct tfs_front_end */
void tfs_server_each_waiter(struct tfs_front_end *front_end, tfs_waiter_fn *visit, void *context);

/* client.c */
void tfs_client_create(struct tfs_server *server, int fd, const struct ucred *peer);
struct tfs_client *tfs_client_find(const struct tfs_server *server, uint64_t id);
void tfs_client_disconnect(struct tfs_client *client);
void tfs_client_unref(struct tfs_client *client); /* takes NULL */
void tfs_client_free(struct tfs_client *client);

/* `fd` is duplicated, unless it is negative. */
void tfs_client_send_bytes(struct tfs_client *client, struct tfs_bytes packet, int fd);

static inline void tfs_client_send(struct tfs_client *client, const struct tensorfs_note *note,
				   int fd)
{
	tfs_client_send_bytes(client, (struct tfs_bytes){ note, sizeof(*note) }, fd);
}

/*
 * A segment's descriptor is not duplicated, or a few stopped clients could take all that the node
 * has. So a note that is still queued must be taken back as its segment retires. True if one was.
 */
void tfs_client_send_segment(struct tfs_client *client, const struct tensorfs_note *note,
			     const struct tfs_segment *segment);
bool tfs_client_unsend_segment(struct tfs_client *client, const struct tfs_segment *segment);

/* hold.c. The first three give a handle. */
uint64_t tfs_client_hold(struct tfs_client *client, struct tfs_block *block, bool is_writable,
			 uint64_t unspared_id);
uint64_t tfs_client_tie_claim(struct tfs_client *client, uint64_t claim);
uint64_t tfs_client_tie_key(struct tfs_client *client, const char *step, const char *key,
			    uint64_t id);
void tfs_client_drop(struct tfs_client *client, struct tfs_hold *hold);

/* windows.c */
struct tfs_mapping;
typedef void tfs_mapping_fn(struct tfs_mapping *mapping, int err);

struct tfs_mapping {
	struct tfs_list link;
	const struct tfs_block *block;
	tfs_mapping_fn *done;
};

/* True if the client has the block mapped. Otherwise `done` runs later, unless it is cancelled. */
bool tfs_window_map(struct tfs_client *client, const struct tfs_block *block,
		    struct tfs_mapping *mapping, tfs_mapping_fn *done);

static inline void tfs_mapping_cancel(struct tfs_mapping *mapping)
{
	tfs_list_remove(&mapping->link);
}

uint64_t tfs_window_pointer(const struct tfs_client *client, const struct tfs_block *block,
			    bool is_writable);
int tfs_window_on_message(struct tfs_client *client, const struct tensorfs_note *message);
void tfs_window_retire(struct tfs_client *client, const struct tfs_segment *segment);
void tfs_windows_close(struct tfs_client *client);

/* Asks the client to say when it has unmapped what was retired. Syncing ends soon either way. */
void tfs_windows_sync(struct tfs_client *client);
bool tfs_windows_are_syncing(const struct tfs_client *client);

#endif

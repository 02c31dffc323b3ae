/* The socket I/O, the versions and the keys that both ends of a handshake use. */
#include "transport/net/handshake.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>

#define MAGIC "tensorfs"
#define MAGIC_SIZE 8
#define DEADLINE_MS 5000
#define BODY_MAX (16 * TFS_MIB) /* a view of the most members, with their hosts */

static int send_clear(struct tfs_handshake *handshake)
{
	while (handshake->sent < handshake->output.size) {
		const uint8_t *bytes = handshake->output.data + handshake->sent;
		ssize_t size = send(handshake->watch.fd, bytes,
				    handshake->output.size - handshake->sent, MSG_NOSIGNAL);

		if (size < 0)
			return -errno;
		tfs_buf_append(&handshake->clear[handshake->side], bytes, (size_t)size);
		handshake->sent += (size_t)size;
	}
	return 0;
}

static int send_output(struct tfs_handshake *handshake)
{
	return handshake->tls ? tfs_tls_send(handshake->tls, tfs_buf_bytes(&handshake->output),
					     &handshake->sent)
			      : send_clear(handshake);
}

static ssize_t receive_clear(struct tfs_handshake *handshake, uint8_t *room, size_t missing)
{
	ssize_t size = recv(handshake->watch.fd, room, missing, 0);

	if (size <= 0)
		return size ? -errno : -ECONNRESET;
	tfs_buf_append(&handshake->clear[!handshake->side], room, (size_t)size);
	return size;
}

static int receive_input(struct tfs_handshake *handshake)
{
	while (handshake->input.size < handshake->expected) {
		size_t missing = handshake->expected - handshake->input.size;
		uint8_t *room = tfs_buf_reserve(&handshake->input, missing);
		ssize_t size = handshake->tls
				       ? tfs_tls_read(handshake->tls, room, missing, MSG_DONTWAIT)
				       : receive_clear(handshake, room, missing);

		if (size < 0)
			return (int)size;
		handshake->input.size += (size_t)size;
	}
	return 0;
}

/* After -EAGAIN, `events` is what it waits for. */
static int advance(struct tfs_handshake *handshake, uint32_t *events, struct tfs_why *why)
{
	int err = handshake->tls && !handshake->is_secure
			  ? tfs_tls_handshake(handshake->tls, events, why)
			  : 0;

	if (err)
		return err;
	handshake->is_secure = handshake->tls;
	err = send_output(handshake);
	*events = err ? EPOLLOUT : EPOLLIN;
	if (!err)
		err = receive_input(handshake);
	return tfs_fail(why, err, "%s", strerror(-err));
}

static void take_turn(struct tfs_task *task)
{
	struct tfs_handshake *handshake = tfs_container_of(task, struct tfs_handshake, turn);
	uint32_t events = 0;
	struct tfs_why why;
	int err = advance(handshake, &events, &why);
	struct tfs_reader input = tfs_reader_of(tfs_buf_bytes(&handshake->input));

	if (!err)
		handshake->next(handshake, &input);
	else if (err == -EAGAIN)
		tfs_loop_rewatch(handshake->listener->loop, &handshake->watch, events);
	else
		handshake->broken(handshake, err, why.text);
}

static void on_ready(struct tfs_watch *watch, uint32_t events)
{
	take_turn(&tfs_container_of(watch, struct tfs_handshake, watch)->turn);
}

static void time_out(struct tfs_timer *timer)
{
	struct tfs_handshake *handshake = tfs_container_of(timer, struct tfs_handshake, deadline);

	handshake->broken(handshake, -ETIMEDOUT, strerror(ETIMEDOUT));
}

static void refuse_version(struct tfs_handshake *handshake, const char *bound, uint32_t theirs,
			   uint32_t ours)
{
	struct tfs_why why;

	tfs_why_set(
		&why,
		"it speaks protocol version %u at the %s, and this node %u; run one release of tensorfs on all nodes",
		theirs, bound, ours);
	handshake->broken(handshake, -EPROTONOSUPPORT, why.text);
}

static void on_oldest_version(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	uint32_t oldest = tfs_get_u32(input);

	if (oldest > handshake->version)
		refuse_version(handshake, "oldest", oldest, handshake->listener->newest_version);
	else
		handshake->after(handshake, input);
}

/* Only this much is the same in versions 1 and 2, whose nodes must be told apart by it. */
static void on_newest_version(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	const struct tfs_listener *listener = handshake->listener;
	char magic[MAGIC_SIZE];

	tfs_get_raw(input, magic, sizeof(magic));

	uint32_t newest = tfs_get_u32(input);

	handshake->version = (uint32_t)tfs_min(newest, listener->newest_version);
	if (memcmp(magic, MAGIC, MAGIC_SIZE) != 0)
		handshake->broken(handshake, -EPROTO,
				  "it does not speak the tensorfs protocol; check the port");
	else if (newest < listener->oldest_version)
		refuse_version(handshake, "newest", newest, listener->oldest_version);
	else
		tfs_handshake_expect(handshake, sizeof(uint32_t), on_oldest_version);
}

void tfs_handshake_start(struct tfs_handshake *handshake, struct tfs_listener *listener,
			 enum tfs_side side, int fd, tfs_turn_fn *next, tfs_broken_fn *broken)
{
	int on = 1;

	*handshake = (struct tfs_handshake){
		.listener = listener, .side = side, .after = next, .broken = broken
	};
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	tfs_loop_watch(listener->loop, &handshake->watch, fd, EPOLLIN, on_ready);
	tfs_loop_after(listener->loop, &handshake->deadline, DEADLINE_MS, time_out);
	tfs_buf_append(&handshake->output, MAGIC, MAGIC_SIZE);
	tfs_put_u32(&handshake->output, listener->newest_version);
	tfs_put_u32(&handshake->output, listener->oldest_version);
	tfs_handshake_expect(handshake, MAGIC_SIZE + sizeof(uint32_t), on_newest_version);
}

void tfs_handshake_finish(struct tfs_handshake *handshake)
{
	tfs_task_cancel(&handshake->turn);
	tfs_tls_destroy(handshake->tls);
	tfs_loop_close(handshake->listener->loop, &handshake->watch);
	tfs_loop_stop_timer(handshake->listener->loop, &handshake->deadline);
	tfs_buf_finish(&handshake->output);
	tfs_buf_finish(&handshake->input);
	tfs_buf_finish(&handshake->clear[TFS_CALLER]);
	tfs_buf_finish(&handshake->clear[TFS_CALLEE]);
}

/* Nothing of a lane can be left in its session: each end is silent until it has heard the other. */
int tfs_handshake_take_socket(struct tfs_handshake *handshake, enum tfs_purpose purpose,
			      struct tfs_tls **tls)
{
	bool stays = purpose == TFS_FOR_CONTROL ||
		     (purpose == TFS_FOR_LANE && handshake->listener->encrypts);

	*tls = stays ? handshake->tls : NULL;
	if (*tls)
		handshake->tls = NULL;
	tfs_loop_unwatch(handshake->listener->loop, &handshake->watch);
	return handshake->watch.fd;
}

/* The bytes may be here already, and on a busy node each wait for the next poll is long. */
void tfs_handshake_expect(struct tfs_handshake *handshake, size_t size, tfs_turn_fn *next)
{
	handshake->input.size = 0;
	handshake->expected = size;
	handshake->next = next;
	tfs_loop_defer(handshake->listener->loop, &handshake->turn, take_turn);
}

static void on_size(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	uint32_t size = tfs_get_u32(input);

	if (size > BODY_MAX)
		handshake->broken(handshake, -EPROTO, "its handshake is too long");
	else
		tfs_handshake_expect(handshake, size, handshake->after);
}

void tfs_handshake_expect_bytes(struct tfs_handshake *handshake, tfs_turn_fn *next)
{
	handshake->after = next;
	tfs_handshake_expect(handshake, sizeof(uint32_t), on_size);
}

/* The label keeps what is derived for one use from serving another. */
static void derive(const struct tfs_secret_value *secret, const char *label, struct tfs_bytes first,
		   struct tfs_bytes second, uint8_t output[TFS_PROOF_SIZE])
{
	struct tfs_buf input = { 0 };

	tfs_put_text(&input, label);
	tfs_buf_append(&input, first.data, first.size);
	tfs_buf_append(&input, second.data, second.size);
	tfs_secret_derive(secret, tfs_buf_bytes(&input), output);
	tfs_buf_finish(&input);
}

void tfs_handshake_name_secret(const struct tfs_secret_value *secret,
			       const uint8_t salt[TFS_SALT_SIZE], uint8_t id[TFS_PROOF_SIZE])
{
	derive(secret, "tensorfs secret id", (struct tfs_bytes){ salt, TFS_SALT_SIZE },
	       (struct tfs_bytes){ 0 }, id);
}

void tfs_handshake_start_tls(struct tfs_handshake *handshake, const struct tfs_secret_value *secret)
{
	uint8_t key[TFS_TLS_KEY_SIZE];

	derive(secret, "tensorfs tls key", tfs_buf_bytes(&handshake->clear[TFS_CALLER]),
	       tfs_buf_bytes(&handshake->clear[TFS_CALLEE]), key);
	handshake->tls = tfs_tls_create(handshake->listener->tls, handshake->watch.fd,
					handshake->side == TFS_CALLER, key);
}

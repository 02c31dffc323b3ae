/* The socket I/O, banner and proofs that both ends of a handshake use. */
#include "transport/net/handshake.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>

#define MAGIC "tensorfs"
#define MAGIC_SIZE 8
#define DEADLINE_MS 5000
#define BODY_MAX (16 * TFS_MIB) /* a view of the most members, with their hosts */

static int send_output(struct tfs_handshake *handshake)
{
	while (handshake->sent < handshake->output.size) {
		ssize_t size = send(handshake->watch.fd, handshake->output.data + handshake->sent,
				    handshake->output.size - handshake->sent, MSG_NOSIGNAL);

		if (size < 0)
			return -errno;
		handshake->sent += (size_t)size;
	}
	tfs_loop_rewatch(handshake->listener->loop, &handshake->watch, EPOLLIN);
	return 0;
}

/* Never reads ahead: what follows the handshake belongs to whoever gets the socket. */
static int receive_input(struct tfs_handshake *handshake)
{
	while (handshake->input.size < handshake->expected) {
		size_t missing = handshake->expected - handshake->input.size;
		ssize_t size = recv(handshake->watch.fd,
				    tfs_buf_reserve(&handshake->input, missing), missing, 0);

		if (size <= 0)
			return size ? -errno : -ECONNRESET;
		handshake->input.size += (size_t)size;
	}
	return 0;
}

static void take_turn(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_handshake *handshake = tfs_container_of(watch, struct tfs_handshake, watch);
	int err = send_output(handshake);

	if (!err)
		err = receive_input(handshake);
	if (!err) {
		struct tfs_reader input = tfs_reader_of(tfs_buf_bytes(&handshake->input));

		handshake->next(handshake, &input);
	} else if (err != -EAGAIN) {
		handshake->broken(handshake, err);
	}
}

static void time_out(struct tfs_timer *timer)
{
	struct tfs_handshake *handshake = tfs_container_of(timer, struct tfs_handshake, deadline);

	handshake->broken(handshake, -ETIMEDOUT);
}

void tfs_handshake_init(struct tfs_handshake *handshake, struct tfs_listener *listener,
			enum tfs_side side, int fd, tfs_broken_fn *broken)
{
	int on = 1;

	*handshake = (struct tfs_handshake){ .listener = listener, .side = side, .broken = broken };
	tfs_random(handshake->nonces[side], TFS_NONCE_SIZE);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	tfs_loop_watch(listener->loop, &handshake->watch, fd, EPOLLOUT, take_turn);
	tfs_loop_after(listener->loop, &handshake->deadline, DEADLINE_MS, time_out);
}

void tfs_handshake_finish(struct tfs_handshake *handshake)
{
	tfs_loop_close(handshake->listener->loop, &handshake->watch);
	tfs_loop_stop_timer(handshake->listener->loop, &handshake->deadline);
	tfs_buf_finish(&handshake->output);
	tfs_buf_finish(&handshake->input);
}

int tfs_handshake_take_socket(struct tfs_handshake *handshake)
{
	tfs_loop_unwatch(handshake->listener->loop, &handshake->watch);
	return handshake->watch.fd;
}

void tfs_handshake_expect(struct tfs_handshake *handshake, size_t size, tfs_turn_fn *next)
{
	handshake->input.size = 0;
	handshake->expected = size;
	handshake->next = next;
	tfs_loop_rewatch(handshake->listener->loop, &handshake->watch, EPOLLOUT);
}

void tfs_handshake_put_greeting(struct tfs_handshake *handshake)
{
	tfs_buf_append(&handshake->output, MAGIC, MAGIC_SIZE);
	tfs_put_u32(&handshake->output, TFS_PROTOCOL_VERSION);
	tfs_buf_append(&handshake->output, handshake->nonces[handshake->side], TFS_NONCE_SIZE);
}

/* Both nonces stop a replay, and the side stops a proof from being reflected. */
struct challenge {
	uint8_t side, nonces[2][TFS_NONCE_SIZE];
};

static struct challenge challenge_for(const struct tfs_handshake *handshake, enum tfs_side prover)
{
	struct challenge challenge = { .side = (uint8_t)prover };

	memcpy(challenge.nonces, handshake->nonces, sizeof(challenge.nonces));
	return challenge;
}

void tfs_handshake_put_sealed(struct tfs_handshake *handshake, struct tfs_bytes body)
{
	struct challenge challenge = challenge_for(handshake, handshake->side);
	uint8_t proof[TFS_PROOF_SIZE];

	tfs_secret_prove(&handshake->listener->secret,
			 (struct tfs_bytes){ &challenge, sizeof(challenge) }, proof);
	tfs_buf_append(&handshake->output, proof, sizeof(proof));
	tfs_put_bytes(&handshake->output, body);
}

int tfs_handshake_check_banner(struct tfs_reader *input, struct tfs_why *why)
{
	char magic[MAGIC_SIZE];

	tfs_get_raw(input, magic, sizeof(magic));

	uint32_t version = tfs_get_u32(input);

	if (memcmp(magic, MAGIC, MAGIC_SIZE) != 0)
		return tfs_fail(why, -EPROTO,
				"it does not speak the tensorfs protocol; check the port");
	if (version != TFS_PROTOCOL_VERSION)
		return tfs_fail(
			why, -EPROTONOSUPPORT,
			"it speaks protocol version %u, and this node %d; run one release of tensorfs on all nodes",
			version, TFS_PROTOCOL_VERSION);
	return 0;
}

int tfs_handshake_check_seal(const struct tfs_handshake *handshake, struct tfs_reader *input,
			     size_t *body_size, struct tfs_why *why)
{
	struct challenge challenge = challenge_for(handshake, !handshake->side);
	uint8_t proof[TFS_PROOF_SIZE];

	tfs_get_raw(input, proof, sizeof(proof));
	*body_size = tfs_get_u32(input);
	if (!tfs_secret_verify(&handshake->listener->secret,
			       (struct tfs_bytes){ &challenge, sizeof(challenge) }, proof))
		return tfs_fail(
			why, -EACCES,
			"it has another secret; give every node a copy of the same --secret-file");
	if (*body_size > BODY_MAX)
		return tfs_fail(why, -EPROTO, "its handshake is too long");
	return 0;
}

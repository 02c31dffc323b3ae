/* What the two ends of a handshake share: taking turns on a socket, under one deadline. */
#ifndef TFS_TRANSPORT_NET_HANDSHAKE_H
#define TFS_TRANSPORT_NET_HANDSHAKE_H

#include "transport/net/listener.h"

#define TFS_NONCE_SIZE 32
#define TFS_BANNER_SIZE 12		   /* the magic and the version */
#define TFS_SEAL_SIZE (TFS_PROOF_SIZE + 4) /* a proof, and the size of the body that follows */

enum tfs_side {
	TFS_CALLER,
	TFS_CALLEE
};

struct tfs_handshake;
typedef void tfs_turn_fn(struct tfs_handshake *handshake, struct tfs_reader *input);
typedef void tfs_broken_fn(struct tfs_handshake *handshake, int err);

struct tfs_handshake {
	struct tfs_listener *listener;
	enum tfs_side side;
	uint8_t nonces[2][TFS_NONCE_SIZE]; /* by side */
	struct tfs_watch watch;
	struct tfs_timer deadline;
	struct tfs_buf output, input;
	size_t sent, expected;
	tfs_turn_fn *next;
	tfs_broken_fn *broken;
};

void tfs_handshake_init(struct tfs_handshake *handshake, struct tfs_listener *listener,
			enum tfs_side side, int fd, tfs_broken_fn *broken);
void tfs_handshake_finish(struct tfs_handshake *handshake);

/* Keeps the socket from being closed by tfs_handshake_finish(). */
int tfs_handshake_take_socket(struct tfs_handshake *handshake);

/* Sends `output`, reads exactly `size` bytes, and calls `next` with them, or else `broken`. */
void tfs_handshake_expect(struct tfs_handshake *handshake, size_t size, tfs_turn_fn *next);

void tfs_handshake_put_greeting(struct tfs_handshake *handshake); /* the banner, then the nonce */
void tfs_handshake_put_sealed(struct tfs_handshake *handshake, struct tfs_bytes body);
int tfs_handshake_check_banner(struct tfs_reader *input, struct tfs_why *why);
int tfs_handshake_check_seal(const struct tfs_handshake *handshake, struct tfs_reader *input,
			     size_t *body_size, struct tfs_why *why);

#endif

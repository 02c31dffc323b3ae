/*
 * What the two ends of a handshake share: taking turns on a socket, under one deadline.
 *
 *   caller                                              callee
 *          <--- versions --- and --- versions --->
 *          ---- the ids of its secrets ---------->
 *          <--- which of them it has too ---------
 *          ==== TLS, keyed by that secret ========
 *          ---- hello: who, and what for -------->
 *          <--- verdict --------------------------
 *
 * The key is derived from all that was said in the clear, so TLS fails if any of it was changed.
 */
#ifndef TFS_TRANSPORT_NET_HANDSHAKE_H
#define TFS_TRANSPORT_NET_HANDSHAKE_H

#include "transport/net/listener.h"

#define TFS_SALT_SIZE 16
#define TFS_SECRET_IDS_SIZE (TFS_SALT_SIZE + TFS_SECRETS_MAX * TFS_PROOF_SIZE)
#define TFS_OTHER_SECRET "it has another secret; give every node a copy of the same --secret-file"

enum tfs_side {
	TFS_CALLER,
	TFS_CALLEE
};

struct tfs_handshake;
typedef void tfs_turn_fn(struct tfs_handshake *handshake, struct tfs_reader *input);
typedef void tfs_broken_fn(struct tfs_handshake *handshake, int err, const char *why);

struct tfs_handshake {
	struct tfs_listener *listener;
	enum tfs_side side;
	uint32_t version; /* the newest that both ends speak */
	struct tfs_watch watch;
	struct tfs_task turn;
	struct tfs_timer deadline;
	struct tfs_buf output, input;
	struct tfs_buf clear[2]; /* what each side has said before TLS */
	size_t sent, expected;
	struct tfs_tls *tls;
	bool is_secure;	    /* TLS is established */
	tfs_turn_fn *next;  /* takes the expected bytes */
	tfs_turn_fn *after; /* follows a step that has two turns */
	tfs_broken_fn *broken;
};

/* Exchanges versions, and calls `next` if the two ends have one in common, or else `broken`. */
void tfs_handshake_start(struct tfs_handshake *handshake, struct tfs_listener *listener,
			 enum tfs_side side, int fd, tfs_turn_fn *next, tfs_broken_fn *broken);
void tfs_handshake_finish(struct tfs_handshake *handshake);

/*
 * Keeps from tfs_handshake_finish() the socket and, if that purpose stays encrypted, its session.
 */
int tfs_handshake_take_socket(struct tfs_handshake *handshake, enum tfs_purpose purpose,
			      struct tfs_tls **tls);

/* Each sends `output`, and then calls `next` with what it has read, or else `broken`. */
void tfs_handshake_expect(struct tfs_handshake *handshake, size_t size, tfs_turn_fn *next);
void tfs_handshake_expect_bytes(struct tfs_handshake *handshake, tfs_turn_fn *next); /* counted */

/* Names a secret without giving it away. It proves nothing, since it can be replayed. */
void tfs_handshake_name_secret(const struct tfs_secret_value *secret,
			       const uint8_t salt[TFS_SALT_SIZE], uint8_t id[TFS_PROOF_SIZE]);

/*
 * Once all that is in the clear has been sent. What is expected next comes after TLS's handshake.
 */
void tfs_handshake_start_tls(struct tfs_handshake *handshake,
			     const struct tfs_secret_value *secret);

#endif

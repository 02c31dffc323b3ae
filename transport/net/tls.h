/*
 * TLS 1.3 on a socket, with a pre-shared key and an ephemeral key exchange. It has no certificates.
 * A session does not own its socket. Any thread may use it, but only one at a time.
 */
#ifndef TFS_TRANSPORT_NET_TLS_H
#define TFS_TRANSPORT_NET_TLS_H

#include <sys/types.h>

#include "common/buf.h"
#include "common/why.h"

#define TFS_TLS_KEY_SIZE 32

/* A connection is replaced after this much, below what RFC 8446 allows one AES-GCM key. */
#define TFS_TLS_BYTES_MAX (256 * TFS_GIB)

struct tfs_tls_context;
struct tfs_tls;

/* With `may_offload`, sessions use kTLS where they can. Can block: OpenSSL reads its settings. */
int tfs_tls_context_create(bool may_offload, struct tfs_tls_context **out, struct tfs_why *why);
void tfs_tls_context_destroy(struct tfs_tls_context *context); /* takes NULL */

struct tfs_tls *tfs_tls_create(struct tfs_tls_context *context, int fd, bool is_client,
			       const uint8_t key[TFS_TLS_KEY_SIZE]);
void tfs_tls_destroy(struct tfs_tls *tls); /* takes NULL, and sends nothing */

/*
 * On a non-blocking socket. After -EAGAIN, call it again once the socket has the epoll `events`.
 * -EACCES says that the other end has not proved the key.
 */
int tfs_tls_handshake(struct tfs_tls *tls, uint32_t *events, struct tfs_why *why);

/* Whether the kernel does the work in that direction, so that any system call will do for it. */
bool tfs_tls_is_offloaded(const struct tfs_tls *tls, bool is_inward);

/*
 * These are like recv() and send(), where `flags` is 0 or MSG_DONTWAIT, but return a negative
 * errno: -ECONNRESET at the end of the stream, and -EBADMSG for bytes that were changed on the way.
 *
 * A read takes all that the socket has, and what is left over raises no event. So read on while
 * tfs_tls_has_input(). With MSG_DONTWAIT that ends, since those reads do not look at the socket.
 */
ssize_t tfs_tls_read(struct tfs_tls *tls, void *bytes, size_t size, int flags);
bool tfs_tls_has_input(const struct tfs_tls *tls);

/*
 * A write only gathers, so that many records share a system call. A flush sends them, or -EAGAIN.
 */
ssize_t tfs_tls_write(struct tfs_tls *tls, const void *bytes, size_t size, int flags);
int tfs_tls_flush(struct tfs_tls *tls, int flags);

/* Writes and flushes with MSG_DONTWAIT, from `*done` on. 0 once the socket has it all. */
int tfs_tls_send(struct tfs_tls *tls, struct tfs_bytes bytes, size_t *done);

/* Gives back the buffers that a burst has grown, if they are empty. Takes NULL. */
void tfs_tls_trim(struct tfs_tls *tls);

#endif

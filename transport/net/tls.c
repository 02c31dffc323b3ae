/*
 * OpenSSL does the handshake on the socket itself, and reads no further than its end. From then on
 * it works on two buffers here, since it would make a system call for each record that it writes,
 * and two for each that it reads. A direction that the kernel has taken over bypasses OpenSSL.
 */
#include "transport/net/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"

#define CIPHER "TLS_AES_128_GCM_SHA256"
#define IDENTITY "tensorfs"

/* The most in one system call. The input starts smaller, and doubles while reads fill it. */
#define BATCH (128 * TFS_KIB)
#define INPUT_MIN (16 * TFS_KIB)

struct tfs_tls_context {
	SSL_CTX *ssl;
	BIO_METHOD *buffers;
};

struct tfs_tls {
	struct tfs_tls_context *context;
	SSL *ssl;
	int fd;
	uint8_t key[TFS_TLS_KEY_SIZE]; /* until the handshake is over */
	bool kernel_reads, kernel_writes;
	struct tfs_buf input, output; /* records */
	size_t taken, sent;	      /* of those */
};

static int take_input(BIO *bio, char *bytes, size_t size, size_t *taken)
{
	struct tfs_tls *tls = BIO_get_data(bio);

	*taken = tfs_min(size, tls->input.size - tls->taken);
	BIO_clear_retry_flags(bio);
	if (!*taken) {
		BIO_set_retry_read(bio);
		return 0;
	}
	memcpy(bytes, tls->input.data + tls->taken, *taken);
	tls->taken += *taken;
	return 1;
}

static int add_output(BIO *bio, const char *bytes, size_t size, size_t *added)
{
	struct tfs_tls *tls = BIO_get_data(bio);

	tfs_buf_append(&tls->output, bytes, size);
	*added = size;
	return 1;
}

static long control_buffers(BIO *bio, int command, long number, void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

/* OpenSSL takes a pre-shared key in the form of a session to resume. */
static int make_session(SSL *ssl, SSL_SESSION **out)
{
	static const uint8_t cipher_id[] = { 0x13, 0x01 };
	const struct tfs_tls *tls = SSL_get_app_data(ssl);
	const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, cipher_id);
	SSL_SESSION *session = SSL_SESSION_new();

	if (!session || !cipher ||
	    !SSL_SESSION_set1_master_key(session, tls->key, sizeof(tls->key)) ||
	    !SSL_SESSION_set_cipher(session, cipher) ||
	    !SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION)) {
		SSL_SESSION_free(session);
		return 0;
	}
	*out = session;
	return 1;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *size,
		     SSL_SESSION **session)
{
	*identity = (const unsigned char *)IDENTITY;
	*size = strlen(IDENTITY);
	return make_session(ssl, session);
}

static int find_key(SSL *ssl, const unsigned char *identity, size_t size, SSL_SESSION **session)
{
	return make_session(ssl, session);
}

/* Empties this thread's queue of errors, which would be blamed on the next session that it uses. */
static const char *take_reason(void)
{
	const char *reason = ERR_reason_error_string(ERR_peek_error());

	ERR_clear_error();
	return reason ? reason : "no reason given";
}

/* Each choice is made here, whatever the host's openssl.cnf says. */
static bool configure(SSL_CTX *ssl, bool may_offload)
{
	SSL_CTX_clear_options(ssl, SSL_CTX_get_options(ssl));
	SSL_CTX_set_options(ssl, SSL_OP_NO_COMPRESSION | SSL_OP_NO_TICKET);
#ifdef SSL_OP_ENABLE_KTLS
	if (may_offload)
		SSL_CTX_set_options(ssl, SSL_OP_ENABLE_KTLS);
#endif
	SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_psk_use_session_callback(ssl, offer_key);
	SSL_CTX_set_psk_find_session_callback(ssl, find_key);
	/*
	 * P-384, which some hosts prefer, takes milliseconds of the loop. FIPS mode has no X25519.
	 */
	return (SSL_CTX_set1_groups_list(ssl, "X25519:P-256") ||
		SSL_CTX_set1_groups_list(ssl, "P-256")) &&
	       SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) &&
	       SSL_CTX_set_max_proto_version(ssl, TLS1_3_VERSION) &&
	       SSL_CTX_set_ciphersuites(ssl, CIPHER) && SSL_CTX_set_num_tickets(ssl, 0);
}

int tfs_tls_context_create(bool may_offload, struct tfs_tls_context **out, struct tfs_why *why)
{
	struct tfs_tls_context *context = tfs_alloc(sizeof(*context));

	context->ssl = SSL_CTX_new(TLS_method());
	context->buffers = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tensorfs buffers");
	if (!context->ssl || !context->buffers || !configure(context->ssl, may_offload)) {
		tfs_tls_context_destroy(context);
		return tfs_fail(why, -ENOTSUP, "OpenSSL cannot do TLS 1.3 with " CIPHER ": %s",
				take_reason());
	}
	BIO_meth_set_read_ex(context->buffers, take_input);
	BIO_meth_set_write_ex(context->buffers, add_output);
	BIO_meth_set_ctrl(context->buffers, control_buffers);
	*out = context;
	return 0;
}

void tfs_tls_context_destroy(struct tfs_tls_context *context)
{
	if (!context)
		return;
	SSL_CTX_free(context->ssl);
	BIO_meth_free(context->buffers);
	free(context);
}

struct tfs_tls *tfs_tls_create(struct tfs_tls_context *context, int fd, bool is_client,
			       const uint8_t key[TFS_TLS_KEY_SIZE])
{
	struct tfs_tls *tls = tfs_alloc(sizeof(*tls));

	*tls = (struct tfs_tls){ context, SSL_new(context->ssl), fd };
	if (!tls->ssl || !SSL_set_fd(tls->ssl, fd) || !SSL_set_app_data(tls->ssl, tls))
		tfs_out_of_memory();
	memcpy(tls->key, key, sizeof(tls->key));
	(is_client ? SSL_set_connect_state : SSL_set_accept_state)(tls->ssl);
	return tls;
}

void tfs_tls_destroy(struct tfs_tls *tls)
{
	if (!tls)
		return;
	SSL_free(tls->ssl);
	OPENSSL_cleanse(tls->key, sizeof(tls->key));
	tfs_buf_finish(&tls->input);
	tfs_buf_finish(&tls->output);
	free(tls);
}

static BIO *make_buffer(struct tfs_tls *tls)
{
	BIO *bio = BIO_new(tls->context->buffers);

	if (!bio)
		tfs_out_of_memory();
	BIO_set_data(bio, tls);
	BIO_set_init(bio, 1);
	return bio;
}

static int establish(struct tfs_tls *tls, struct tfs_why *why)
{
	/* Otherwise a server has shown a certificate instead, which proves nothing here. */
	if (!SSL_session_reused(tls->ssl))
		return tfs_fail(why, -EACCES, "it did not prove the secret");
	OPENSSL_cleanse(tls->key, sizeof(tls->key));
#ifdef SSL_OP_ENABLE_KTLS
	tls->kernel_reads = BIO_get_ktls_recv(SSL_get_rbio(tls->ssl));
	tls->kernel_writes = BIO_get_ktls_send(SSL_get_wbio(tls->ssl));
#endif
	if (!tls->kernel_reads)
		SSL_set0_rbio(tls->ssl, make_buffer(tls));
	if (!tls->kernel_writes)
		SSL_set0_wbio(tls->ssl, make_buffer(tls));
	return 0;
}

/* OpenSSL 3 reports the end of the stream as a breach of the protocol. */
static bool is_hang_up(int kind)
{
#ifdef SSL_R_UNEXPECTED_EOF_WHILE_READING
	if (ERR_GET_REASON(ERR_peek_error()) == SSL_R_UNEXPECTED_EOF_WHILE_READING)
		return true;
#endif
	return kind != SSL_ERROR_SSL;
}

int tfs_tls_handshake(struct tfs_tls *tls, uint32_t *events, struct tfs_why *why)
{
	ERR_clear_error();

	int kind = SSL_get_error(tls->ssl, SSL_do_handshake(tls->ssl));

	if (kind == SSL_ERROR_NONE)
		return establish(tls, why);
	*events = kind == SSL_ERROR_WANT_WRITE ? EPOLLOUT : EPOLLIN;
	if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
		return -EAGAIN;
	if (!is_hang_up(kind))
		return tfs_fail(why, -EACCES, "it did not prove the secret (TLS: %s)",
				take_reason());
	ERR_clear_error();
	return tfs_fail(why, -ECONNRESET, "%s", strerror(ECONNRESET));
}

bool tfs_tls_is_offloaded(const struct tfs_tls *tls, bool is_inward)
{
	return is_inward ? tls->kernel_reads : tls->kernel_writes;
}

static ssize_t transmit(int fd, const void *bytes, size_t size, int flags)
{
	ssize_t sent = TEMP_FAILURE_RETRY(send(fd, bytes, size, flags | MSG_NOSIGNAL));

	return sent < 0 ? -errno : sent;
}

static ssize_t receive(int fd, void *bytes, size_t size, int flags)
{
	ssize_t received = TEMP_FAILURE_RETRY(recv(fd, bytes, size, flags));

	return received > 0 ? received : received ? -errno : -ECONNRESET;
}

static int refill(struct tfs_tls *tls, int flags)
{
	size_t room = tfs_min(tfs_max(2 * tls->input.size, INPUT_MIN), BATCH);

	tls->input.size = tls->taken = 0;
	tfs_buf_reserve(&tls->input, room);

	ssize_t size = receive(tls->fd, tls->input.data, tls->input.capacity, flags);

	if (size < 0)
		return (int)size;
	tls->input.size = (size_t)size;
	return 0;
}

bool tfs_tls_has_input(const struct tfs_tls *tls)
{
	return tls->taken < tls->input.size || SSL_pending(tls->ssl);
}

/* Gives 0 if the input ends within a record, whose start OpenSSL then keeps. */
static ssize_t decrypt(struct tfs_tls *tls, uint8_t *bytes, size_t size)
{
	size_t done = 0, piece;

	while (done < size && tfs_tls_has_input(tls)) {
		if (SSL_read_ex(tls->ssl, bytes + done, size - done, &piece)) {
			done += piece;
		} else if (!SSL_want_read(tls->ssl)) {
			ERR_clear_error();
			return -EBADMSG;
		}
	}
	return (ssize_t)done;
}

ssize_t tfs_tls_read(struct tfs_tls *tls, void *bytes, size_t size, int flags)
{
	ssize_t done;

	if (tls->kernel_reads)
		return receive(tls->fd, bytes, size, flags);
	do {
		int err = tfs_tls_has_input(tls) ? 0 : refill(tls, flags);

		done = err ? err : decrypt(tls, bytes, size);
	} while (!done && !(flags & MSG_DONTWAIT));
	return done ? done : -EAGAIN;
}

int tfs_tls_flush(struct tfs_tls *tls, int flags)
{
	while (tls->sent < tls->output.size) {
		ssize_t size = transmit(tls->fd, tls->output.data + tls->sent,
					tls->output.size - tls->sent, flags);

		if (size < 0)
			return (int)size;
		tls->sent += (size_t)size;
	}
	tls->output.size = tls->sent = 0;
	return 0;
}

ssize_t tfs_tls_write(struct tfs_tls *tls, const void *bytes, size_t size, int flags)
{
	int err = tls->output.size >= BATCH ? tfs_tls_flush(tls, flags) : 0;
	size_t written;

	if (err)
		return err;
	if (tls->kernel_writes)
		return transmit(tls->fd, bytes, size, flags);
	if (SSL_write_ex(tls->ssl, bytes, tfs_min(size, BATCH), &written))
		return (ssize_t)written;
	ERR_clear_error();
	return -EPIPE;
}

int tfs_tls_send(struct tfs_tls *tls, struct tfs_bytes bytes, size_t *done)
{
	while (*done < bytes.size) {
		ssize_t size = tfs_tls_write(tls, (const uint8_t *)bytes.data + *done,
					     bytes.size - *done, MSG_DONTWAIT);

		if (size < 0)
			return (int)size;
		*done += (size_t)size;
	}
	return tfs_tls_flush(tls, MSG_DONTWAIT);
}

void tfs_tls_trim(struct tfs_tls *tls)
{
	if (tls && tls->taken == tls->input.size && tls->input.capacity > 2 * INPUT_MIN) {
		tfs_buf_finish(&tls->input);
		tls->taken = 0;
	}
	if (tls && !tls->output.size && tls->output.capacity > 2 * INPUT_MIN)
		tfs_buf_finish(&tls->output);
}

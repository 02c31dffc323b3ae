/* The caller's end of the handshake. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "transport/net/handshake.h"

struct tfs_dial {
	struct tfs_handshake handshake;
	struct tfs_dialing call;
	struct tfs_buf hello;
	struct tfs_secret secret; /* as it was when its ids were sent */
	int early_error;	  /* reported later, like any other */
};

static struct tfs_dial *dial_of(struct tfs_handshake *handshake)
{
	return tfs_container_of(handshake, struct tfs_dial, handshake);
}

void tfs_dial_cancel(struct tfs_dial *dial)
{
	if (!dial)
		return;
	tfs_handshake_finish(&dial->handshake);
	tfs_buf_finish(&dial->hello);
	free(dial);
}

bool tfs_dial_was_reset(const struct tfs_dialed *dialed)
{
	return dialed->status == -ECONNRESET || dialed->status == -ECONNABORTED ||
	       dialed->status == -EPIPE;
}

static void conclude(struct tfs_dial *dial, int status, const char *why, struct tfs_bytes answer)
{
	struct tfs_dialed dialed = { status, why, .fd = -1, .version = dial->handshake.version,
				     .answer = answer };

	if (!status)
		dialed.fd = tfs_handshake_take_socket(&dial->handshake, dial->call.purpose,
						      &dialed.tls);
	dial->call.done(dial->call.context, &dialed);
	tfs_dial_cancel(dial);
}

static void fail(struct tfs_handshake *handshake, int err, const char *why)
{
	conclude(dial_of(handshake), err, why, (struct tfs_bytes){ 0 });
}

static void on_verdict(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	int status = tfs_get_status(input);
	const char *why = tfs_get_text(input, TENSORFS_MESSAGE_MAX);
	struct tfs_bytes answer = tfs_get_bytes(input);

	if (input->failed)
		fail(handshake, -EPROTO, "its handshake is malformed");
	else
		conclude(dial_of(handshake), status, why, answer);
}

static void on_choice(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	struct tfs_dial *dial = dial_of(handshake);
	uint8_t choice = tfs_get_u8(input);

	if (!choice || choice > dial->secret.count) {
		fail(handshake, -EACCES, TFS_OTHER_SECRET);
		return;
	}
	tfs_handshake_start_tls(handshake, &dial->secret.values[choice - 1]);
	tfs_put_bytes(&handshake->output, tfs_buf_bytes(&dial->hello));
	tfs_handshake_expect_bytes(handshake, on_verdict);
}

/* A single secret is named twice. */
static void on_version_agreed(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	struct tfs_secret *secret = &dial_of(handshake)->secret;
	uint8_t salt[TFS_SALT_SIZE], id[TFS_PROOF_SIZE];

	*secret = handshake->listener->secret;
	tfs_random(salt, sizeof(salt));
	tfs_buf_append(&handshake->output, salt, sizeof(salt));
	for (size_t i = 0; i < TFS_SECRETS_MAX; i++) {
		tfs_handshake_name_secret(&secret->values[i < secret->count ? i : 0], salt, id);
		tfs_buf_append(&handshake->output, id, sizeof(id));
	}
	tfs_handshake_expect(handshake, sizeof(uint8_t), on_choice);
}

static void report_early_error(struct tfs_timer *timer)
{
	struct tfs_dial *dial = tfs_container_of(timer, struct tfs_dial, handshake.deadline);

	fail(&dial->handshake, dial->early_error, strerror(-dial->early_error));
}

static int start_connecting(const struct tfs_endpoint *endpoint)
{
	int fd = socket(endpoint->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	if (!connect(fd, &endpoint->any, tfs_endpoint_size(endpoint)) || errno == EINPROGRESS)
		return fd;

	int err = -errno;

	close(fd);
	return err;
}

struct tfs_dial *tfs_dial(struct tfs_listener *listener, const struct tfs_dialing *call)
{
	struct tfs_dial *dial = tfs_alloc(sizeof(*dial));
	int fd = start_connecting(&call->endpoint);

	dial->call = *call;
	if (fd < 0) {
		dial->early_error = fd;
		dial->handshake.listener = listener;
		tfs_loop_after(listener->loop, &dial->handshake.deadline, 0, report_early_error);
		return dial;
	}
	tfs_put_text(&dial->hello, listener->cluster_id);
	tfs_put_u64(&dial->hello, listener->incarnation);
	tfs_put_u64(&dial->hello, call->incarnation);
	tfs_put_u8(&dial->hello, (uint8_t)call->purpose);
	tfs_put_bytes(&dial->hello, call->request);
	tfs_put_text(&dial->hello, listener->name);
	tfs_put_u8(&dial->hello, listener->encrypts);
	tfs_handshake_start(&dial->handshake, listener, TFS_CALLER, fd, on_version_agreed, fail);
	return dial;
}

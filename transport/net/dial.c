/* The caller's end of the handshake. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "transport/net/handshake.h"

struct tfs_dial {
	struct tfs_handshake handshake;
	struct tfs_dialing call;
	struct tfs_buf body;
	int early_error; /* reported later, like any other */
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
	tfs_buf_finish(&dial->body);
	free(dial);
}

static void conclude(struct tfs_dial *dial, int status, const char *why, struct tfs_bytes answer)
{
	struct tfs_dialed dialed = {
		.status = status,
		.why = why,
		.fd = status ? -1 : tfs_handshake_take_socket(&dial->handshake),
		.answer = answer,
	};

	dial->call.done(dial->call.context, &dialed);
	tfs_dial_cancel(dial);
}

static void fail(struct tfs_handshake *handshake, int err, const char *why)
{
	conclude(dial_of(handshake), err, why, (struct tfs_bytes){ 0 });
}

static void on_broken(struct tfs_handshake *handshake, int err)
{
	fail(handshake, err, strerror(-err));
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

static void on_seal(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	struct tfs_why why;
	size_t body_size;
	int err = tfs_handshake_check_seal(handshake, input, &body_size, &why);

	if (err)
		fail(handshake, err, why.text);
	else
		tfs_handshake_expect(handshake, body_size, on_verdict);
}

static void on_nonce(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	tfs_get_raw(input, handshake->nonces[TFS_CALLEE], TFS_NONCE_SIZE);
	tfs_handshake_put_greeting(handshake);
	tfs_handshake_put_sealed(handshake, tfs_buf_bytes(&dial_of(handshake)->body));
	tfs_handshake_expect(handshake, TFS_SEAL_SIZE, on_seal);
}

static void on_banner(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	struct tfs_why why;
	int err = tfs_handshake_check_banner(input, &why);

	if (err)
		fail(handshake, err, why.text);
	else
		tfs_handshake_expect(handshake, TFS_NONCE_SIZE, on_nonce);
}

static void report_early_error(struct tfs_timer *timer)
{
	struct tfs_dial *dial = tfs_container_of(timer, struct tfs_dial, handshake.deadline);

	on_broken(&dial->handshake, dial->early_error);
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
	tfs_put_text(&dial->body, listener->cluster_id);
	tfs_put_u64(&dial->body, listener->incarnation);
	tfs_put_u64(&dial->body, call->incarnation);
	tfs_put_u8(&dial->body, (uint8_t)call->purpose);
	tfs_put_bytes(&dial->body, call->request);
	tfs_handshake_init(&dial->handshake, listener, TFS_CALLER, fd, on_broken);
	tfs_handshake_expect(&dial->handshake, TFS_BANNER_SIZE, on_banner);
	return dial;
}

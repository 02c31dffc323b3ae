/* The callee's end of the handshake. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "transport/net/handshake.h"

#define CALLERS_MAX 512
#define ACCEPT_PAUSE_MS 100

struct pending {
	struct tfs_handshake handshake;
	struct tfs_list link;
	struct tfs_caller caller;
	struct tfs_secret_value secret; /* that both have */
	enum tfs_purpose admitted_for;	/* 0 until then */
};

static struct pending *pending_of(struct tfs_handshake *handshake)
{
	return tfs_container_of(handshake, struct pending, handshake);
}

static void pending_destroy(struct pending *pending)
{
	pending->handshake.listener->caller_count--;
	tfs_list_remove(&pending->link);
	tfs_handshake_finish(&pending->handshake);
	free(pending);
}

static void report(const struct pending *pending, const char *why)
{
	tfs_event(pending->handshake.listener->events, "refused", "a connection from %s: %s",
		  tfs_endpoint_text(&pending->caller.endpoint).text, why);
}

static void refuse(struct pending *pending, const char *why)
{
	report(pending, why);
	pending_destroy(pending);
}

static void on_broken(struct tfs_handshake *handshake, int err, const char *why)
{
	if (err == -ETIMEDOUT)
		report(pending_of(handshake), "it did not finish its handshake in time");
	else if (err != -ECONNRESET && err != -EPIPE)
		report(pending_of(handshake), why);
	pending_destroy(pending_of(handshake));
}

static void set_congestion(const struct pending *pending, int fd)
{
	struct tfs_listener *listener = pending->handshake.listener;
	struct tfs_why why;

	if (tfs_congestion_set_accepted(&listener->congestion, fd, &why) ||
	    listener->has_reported_route)
		return;
	listener->has_reported_route = true;
	tfs_event(listener->events, "fallback", "a connection from %s: %s",
		  tfs_endpoint_text(&pending->caller.endpoint).text, why.text);
}

static void on_verdict_sent(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	struct pending *pending = pending_of(handshake);
	struct tfs_acceptor *acceptor = handshake->listener->acceptors[pending->admitted_for];

	if (acceptor && acceptor->enter) {
		struct tfs_tls *tls;
		int fd = tfs_handshake_take_socket(handshake, pending->admitted_for, &tls);

		if (pending->admitted_for == TFS_FOR_LANE)
			set_congestion(pending, fd);
		acceptor->enter(acceptor, pending->caller.incarnation, fd, tls);
	}
	pending_destroy(pending);
}

static int admit_caller(struct pending *pending, struct tfs_reader *input, struct tfs_buf *answer,
			struct tfs_why *why)
{
	struct tfs_listener *listener = pending->handshake.listener;
	const char *cluster_id = tfs_get_text(input, TFS_CLUSTER_ID_MAX);

	pending->caller.version = pending->handshake.version;
	pending->caller.incarnation = tfs_get_u64(input);

	uint64_t callee = tfs_get_u64(input);
	uint8_t purpose = tfs_get_u8(input);
	struct tfs_acceptor *acceptor =
		purpose < TFS_PURPOSES ? listener->acceptors[purpose] : NULL;

	pending->caller.request = tfs_get_bytes(input);

	const char *name = tfs_get_text(input, NAME_MAX);
	bool encrypts = tfs_get_u8(input);

	if (input->failed || !pending->caller.incarnation || !acceptor)
		return tfs_fail(why, -EPROTO, "the handshake is malformed");
	if (strcmp(cluster_id, listener->cluster_id) != 0)
		return tfs_fail(
			why, -EACCES,
			"cluster '%s' is not cluster '%s'; give every node the same --cluster-id",
			cluster_id, listener->cluster_id);
	if (callee && callee != listener->incarnation)
		return tfs_fail(why, -ESTALE, "incarnation %016" PRIx64 " has ended", callee);
	if (encrypts != listener->encrypts)
		return tfs_fail(
			why, -EACCES,
			"node %s has --encrypt, and node %s does not; give it to every node or to none",
			encrypts ? name : listener->name, encrypts ? listener->name : name);

	int err = acceptor->admit ? acceptor->admit(acceptor, &pending->caller, answer, why) : 0;

	pending->admitted_for = err ? 0 : purpose;
	return err;
}

static void on_hello(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	struct tfs_buf answer = { 0 }, verdict = { 0 };
	struct tfs_why why = { "" };
	int err = admit_caller(pending_of(handshake), input, &answer, &why);

	if (err == -EACCES || err == -EPROTO)
		report(pending_of(handshake), why.text);
	tfs_put_status(&verdict, err);
	tfs_put_text(&verdict, why.text);
	tfs_put_bytes(&verdict, tfs_buf_bytes(&answer));
	tfs_put_bytes(&handshake->output, tfs_buf_bytes(&verdict));
	tfs_handshake_expect(handshake, 0, on_verdict_sent);
	tfs_buf_finish(&answer);
	tfs_buf_finish(&verdict);
}

static void on_choice_sent(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	tfs_handshake_start_tls(handshake, &pending_of(handshake)->secret);
	tfs_handshake_expect_bytes(handshake, on_hello);
}

/* Which of the caller's secrets this node has too, counted from 1, or 0. */
static uint8_t choose_secret(struct pending *pending, struct tfs_reader *input)
{
	const struct tfs_secret *secret = &pending->handshake.listener->secret;
	uint8_t salt[TFS_SALT_SIZE], ids[TFS_SECRETS_MAX][TFS_PROOF_SIZE], own[TFS_PROOF_SIZE];

	tfs_get_raw(input, salt, sizeof(salt));
	tfs_get_raw(input, ids, sizeof(ids));
	for (size_t i = secret->count; i--;) {
		pending->secret = secret->values[i];
		tfs_handshake_name_secret(&pending->secret, salt, own);
		for (uint8_t choice = 1; choice <= TFS_SECRETS_MAX; choice++)
			if (!CRYPTO_memcmp(own, ids[choice - 1], sizeof(own)))
				return choice;
	}
	return 0;
}

/* A caller without the secret gets nothing that is derived from it, to try guesses against. */
static void on_secret_ids(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	uint8_t choice = choose_secret(pending_of(handshake), input);

	if (!choice)
		report(pending_of(handshake), TFS_OTHER_SECRET);
	tfs_put_u8(&handshake->output, choice);
	tfs_handshake_expect(handshake, 0, choice ? on_choice_sent : on_verdict_sent);
}

static void on_version_agreed(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	tfs_handshake_expect(handshake, TFS_SECRET_IDS_SIZE, on_secret_ids);
}

static void listen_again(struct tfs_timer *timer)
{
	struct tfs_listener *listener = tfs_container_of(timer, struct tfs_listener, rest);

	tfs_loop_rewatch(listener->loop, &listener->watch, EPOLLIN);
}

static void on_caller(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_listener *listener = tfs_container_of(watch, struct tfs_listener, watch);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0) {
		if (errno == EAGAIN || errno == ECONNABORTED)
			return;
		tfs_event(listener->events, "error", "cannot accept a connection: %s",
			  strerror(errno));
		tfs_loop_rewatch(listener->loop, watch, 0);
		tfs_loop_after(listener->loop, &listener->rest, ACCEPT_PAUSE_MS, listen_again);
		return;
	}
	if (listener->caller_count == CALLERS_MAX)
		refuse(tfs_list_first(&listener->callers, struct pending, link),
		       "too many are waiting to finish their handshakes");

	struct pending *pending = tfs_alloc(sizeof(*pending));

	listener->caller_count++;
	pending->caller.endpoint = tfs_endpoint_of_socket(fd, true);
	tfs_list_append(&listener->callers, &pending->link);
	tfs_handshake_start(&pending->handshake, listener, TFS_CALLEE, fd, on_version_agreed,
			    on_broken);
}

void tfs_listener_init(struct tfs_listener *listener)
{
	listener->oldest_version = TFS_PROTOCOL_VERSION_OLDEST;
	listener->newest_version = TFS_PROTOCOL_VERSION;
	tfs_list_init(&listener->callers);
}

int tfs_listener_listen(struct tfs_listener *listener, const struct tfs_endpoint *endpoint,
			struct tfs_why *why)
{
	int err =
		listener->tls ? 0 : tfs_tls_context_create(listener->encrypts, &listener->tls, why);
	int fd = err ? err : tfs_endpoint_listen(endpoint, "--listen", why);

	if (fd < 0)
		return fd;
	tfs_congestion_set_listener(&listener->congestion, fd);
	listener->bound = tfs_endpoint_of_socket(fd, false);
	tfs_loop_watch(listener->loop, &listener->watch, fd, EPOLLIN, on_caller);
	return 0;
}

int tfs_listener_load_secret(struct tfs_listener *listener, const char *path, struct tfs_why *why)
{
	int err = tfs_secret_load(path, &listener->secret, why);

	if (err)
		return err;
	tfs_secret_watch_stop(&listener->secret_watch);
	listener->secret_watch = (struct tfs_secret_watch){ listener->loop, listener->events, path,
							    &listener->secret };
	tfs_secret_watch_start(&listener->secret_watch);
	return 0;
}

void tfs_listener_close(struct tfs_listener *listener)
{
	tfs_list_for_each (pending, &listener->callers, struct pending, link)
		pending_destroy(pending);
	tfs_loop_close(listener->loop, &listener->watch);
	tfs_loop_stop_timer(listener->loop, &listener->rest);
	tfs_secret_watch_stop(&listener->secret_watch);
	tfs_tls_context_destroy(listener->tls);
	listener->tls = NULL;
}

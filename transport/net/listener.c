/* The callee's end of the handshake. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "transport/net/handshake.h"

#define CALLERS_MAX 512
#define REST_MS 100

struct visit {
	struct tfs_handshake handshake;
	struct tfs_list link;
	struct tfs_caller caller;
	enum tfs_purpose admitted_for; /* 0 until then */
};

static struct visit *visit_of(struct tfs_handshake *handshake)
{
	return tfs_container_of(handshake, struct visit, handshake);
}

static void visit_destroy(struct visit *visit)
{
	visit->handshake.gate->caller_count--;
	tfs_list_remove(&visit->link);
	tfs_handshake_finish(&visit->handshake);
	free(visit);
}

static void report(const struct visit *visit, const char *why)
{
	tfs_event(visit->handshake.gate->events, "refused", "a connection from %s: %s",
		  tfs_endpoint_text(&visit->caller.endpoint).text, why);
}

static void turn_away(struct visit *visit, const char *why)
{
	report(visit, why);
	visit_destroy(visit);
}

static void on_broken(struct tfs_handshake *handshake, int err)
{
	if (err == -ETIMEDOUT)
		report(visit_of(handshake), "it did not finish its handshake in time");
	visit_destroy(visit_of(handshake));
}

static void on_verdict_sent(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	struct visit *visit = visit_of(handshake);
	struct tfs_door *door = handshake->gate->doors[visit->admitted_for];

	if (door && door->enter)
		door->enter(door, visit->caller.incarnation, tfs_handshake_take_socket(handshake));
	visit_destroy(visit);
}

static int judge(struct visit *visit, struct tfs_reader *input, struct tfs_buf *answer,
		 struct tfs_why *why)
{
	struct tfs_gate *gate = visit->handshake.gate;
	const char *cluster_id = tfs_get_text(input, TFS_CLUSTER_ID_MAX);

	visit->caller.incarnation = tfs_get_u64(input);

	uint64_t callee = tfs_get_u64(input);
	uint8_t purpose = tfs_get_u8(input);
	struct tfs_door *door = purpose < TFS_PURPOSES ? gate->doors[purpose] : NULL;

	visit->caller.request = tfs_get_bytes(input);
	if (input->failed || !visit->caller.incarnation || !door)
		return tfs_fail(why, -EPROTO, "the handshake is malformed");
	if (strcmp(cluster_id, gate->cluster_id) != 0)
		return tfs_fail(
			why, -EACCES,
			"cluster '%s' is not cluster '%s'; give every node the same --cluster-id",
			cluster_id, gate->cluster_id);
	if (callee && callee != gate->incarnation)
		return tfs_fail(why, -ESTALE, "incarnation %016" PRIx64 " has ended", callee);

	int err = door->admit ? door->admit(door, &visit->caller, answer, why) : 0;

	visit->admitted_for = err ? 0 : purpose;
	return err;
}

static void on_body(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	struct tfs_buf answer = { 0 }, verdict = { 0 };
	struct tfs_why why = { "" };
	int err = judge(visit_of(handshake), input, &answer, &why);

	if (err == -EACCES || err == -EPROTO)
		report(visit_of(handshake), why.text);
	tfs_put_status(&verdict, err);
	tfs_put_text(&verdict, why.text);
	tfs_put_bytes(&verdict, tfs_buf_bytes(&answer));
	tfs_handshake_put_sealed(handshake, tfs_buf_bytes(&verdict));
	tfs_handshake_expect(handshake, 0, on_verdict_sent);
	tfs_buf_finish(&answer);
	tfs_buf_finish(&verdict);
}

static void on_seal(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	static const uint8_t no_seal[TFS_SEAL_SIZE];
	struct tfs_why why;
	size_t body_size;

	tfs_get_raw(input, handshake->nonces[TFS_CALLER], TFS_NONCE_SIZE);
	if (!tfs_handshake_check_seal(handshake, input, &body_size, &why)) {
		tfs_handshake_expect(handshake, body_size, on_body);
		return;
	}
	/* A stranger gets no proof to guess the secret from, only one that tells it what is wrong.
	 */
	report(visit_of(handshake), why.text);
	tfs_buf_append(&handshake->output, no_seal, sizeof(no_seal));
	tfs_handshake_expect(handshake, 0, on_verdict_sent);
}

static void on_banner(struct tfs_handshake *handshake, struct tfs_reader *input)
{
	struct tfs_why why;

	if (tfs_handshake_check_banner(input, &why))
		turn_away(visit_of(handshake), why.text);
	else
		tfs_handshake_expect(handshake, TFS_NONCE_SIZE + TFS_SEAL_SIZE, on_seal);
}

static void listen_again(struct tfs_timer *timer)
{
	struct tfs_gate *gate = tfs_container_of(timer, struct tfs_gate, rest);

	tfs_loop_rewatch(gate->loop, &gate->listener, EPOLLIN);
}

static void on_caller(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_gate *gate = tfs_container_of(watch, struct tfs_gate, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0) {
		if (errno == EAGAIN || errno == ECONNABORTED)
			return;
		tfs_event(gate->events, "error", "cannot accept a connection: %s", strerror(errno));
		tfs_loop_rewatch(gate->loop, watch, 0);
		tfs_loop_after(gate->loop, &gate->rest, REST_MS, listen_again);
		return;
	}
	if (gate->caller_count == CALLERS_MAX)
		turn_away(tfs_list_first(&gate->callers, struct visit, link),
			  "too many are waiting to finish their handshakes");

	struct visit *visit = tfs_alloc(sizeof(*visit));

	gate->caller_count++;
	visit->caller.endpoint = tfs_endpoint_of_socket(fd, true);
	tfs_list_append(&gate->callers, &visit->link);
	tfs_handshake_init(&visit->handshake, gate, TFS_CALLEE, fd, on_broken);
	tfs_handshake_put_greeting(&visit->handshake);
	tfs_handshake_expect(&visit->handshake, TFS_BANNER_SIZE, on_banner);
}

void tfs_gate_init(struct tfs_gate *gate)
{
	tfs_list_init(&gate->callers);
}

int tfs_gate_listen(struct tfs_gate *gate, const struct tfs_endpoint *endpoint, struct tfs_why *why)
{
	int fd = tfs_endpoint_listen(endpoint, "--listen", why);

	if (fd < 0)
		return fd;
	gate->bound = tfs_endpoint_of_socket(fd, false);
	tfs_loop_watch(gate->loop, &gate->listener, fd, EPOLLIN, on_caller);
	return 0;
}

void tfs_gate_close(struct tfs_gate *gate)
{
	tfs_list_for_each (visit, &gate->callers, struct visit, link)
		visit_destroy(visit);
	tfs_loop_close(gate->loop, &gate->listener);
	tfs_loop_stop_timer(gate->loop, &gate->rest);
}

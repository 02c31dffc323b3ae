/* A request's room in the command buffer, and its way to the daemon and back. */
#include <errno.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/request.h"
#include "common/spin.h"
#include "common/text.h"

/* A larger request gives its pages back. A smaller one leaves them warm for the next. */
#define WARM_MAX (16 * TFS_MIB)

/* The daemon ends every wait itself. These are for a daemon that cannot. */
#define PING_EVERY_MS 1000
#define LATE_SILENCE_MS 2000 /* once the caller's deadline has passed, or it has cancelled */
#define SILENCE_MS 30000
#define POLL_EVERY_MS 100

static bool is_done(const struct tensorfs_request *request)
{
	return __atomic_load_n(&request->batch->state, __ATOMIC_ACQUIRE) == TENSORFS_BATCH_DONE;
}

static bool has_ended(const struct tensorfs_request *request)
{
	return is_done(request) || request->is_given_up;
}

void tfs_request_set_options(struct tensorfs_request *request,
			     const struct tensorfs_options *options)
{
	request->caller = pthread_self();
	request->options = options ? *options : (struct tensorfs_options){ 0 };
	request->deadline_ms =
		request->options.timeout_ms
			? tfs_now_ms() + tfs_min(request->options.timeout_ms, TFS_TIMEOUT_MAX_MS)
			: 0;
	request->poll_err = 0;
	atomic_store_explicit(&request->is_cancelled, false, memory_order_relaxed);
}

struct tensorfs_request *tfs_request_create(enum tensorfs_op op, size_t count,
					    const struct tensorfs_options *options)
{
	struct tensorfs_request *request = malloc(sizeof(*request));

	if (!request)
		return NULL;
	memset(request, 0,
	       offsetof(struct tensorfs_request, why) + 1); /* its text can stay unset */
	request->op = op;
	request->count = count;
	request->event_fd = -1;
	tfs_request_set_options(request, options);
	return request;
}

/* Under the session's lock. */
static void discard(struct tensorfs_request *request)
{
	struct tfs_session *session = request->session;
	size_t unit = request->offset / TFS_COMMANDS_UNIT;

	if (request->size > WARM_MAX)
		madvise(request->batch, request->size, MADV_REMOVE);
	session->units[unit] = NULL;
	session->first_free_unit = tfs_min(session->first_free_unit, unit);
	tfs_list_remove(&request->link);
	free(request);
}

/* For the session's thread, and for any thread under the lock: neither may wait for the daemon. */
static bool send_at_once(struct tfs_session *session, uint32_t type, uint64_t offset)
{
	const struct tensorfs_note message = { .type = type, .offset = offset };
	bool is_counted = type != TENSORFS_NOTE_PING;

	session->batch_messages += is_counted;

	bool is_sent =
		send(session->socket, &message, sizeof(message), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;

	session->batch_messages -= is_counted && !is_sent;
	return is_sent;
}

/* Under the lock. What an abandoned request got in the end is given back, and then its room. */
static void collect_abandoned(struct tfs_session *session)
{
	tfs_list_for_each (request, &session->abandoned, struct tensorfs_request, link) {
		if (!is_done(request))
			continue;
		if (session->is_lost || request->holds_nothing) {
			discard(request);
			continue;
		}
		for (size_t i = 0; i < request->batch->count; i++)
			request->entries[i].status = 0;
		request->batch->op = TENSORFS_OP_RELEASE;
		request->batch->state = TENSORFS_BATCH_RUNNING;
		request->holds_nothing =
			send_at_once(session, TENSORFS_NOTE_SUBMIT, request->offset);
		if (!request->holds_nothing)
			request->batch->state = TENSORFS_BATCH_DONE;
	}
}

/* First fit, under the lock, so that the same few pages serve one request after another. */
static bool find_room(struct tfs_session *session, struct tensorfs_request *request)
{
	size_t wanted = request->size / TFS_COMMANDS_UNIT, start = session->first_free_unit;

	for (size_t unit = start; unit < session->commands_size / TFS_COMMANDS_UNIT;) {
		if (session->units[unit]) {
			bool is_first = unit == session->first_free_unit;

			start = unit += session->units[unit]->size / TFS_COMMANDS_UNIT;
			session->first_free_unit = is_first ? unit : session->first_free_unit;
		} else if (++unit - start == wanted) {
			session->units[start] = request;
			request->offset = start * TFS_COMMANDS_UNIT;
			return true;
		}
	}
	return false;
}

int tfs_request_place(struct tensorfs_request *request, struct tfs_session *session,
		      const char *step, uint64_t extra_bytes, struct tfs_why *why)
{
	request->session = session;
	request->size = tfs_round_up(
		sizeof(*request->batch) + request->count * sizeof(*request->entries) + extra_bytes,
		TFS_COMMANDS_UNIT);
	pthread_mutex_lock(&session->lock);
	collect_abandoned(session);
	if (request->size <= UINT32_MAX && find_room(session, request)) {
		request->batch = (void *)(session->commands + request->offset);
		request->entries = (void *)(request->batch + 1);
		request->batch->state = TENSORFS_BATCH_DONE;
		request->is_signalled = true;
		tfs_list_append(&session->requests, &request->link);
	}
	pthread_mutex_unlock(&session->lock);
	if (!request->batch)
		return tfs_fail(
			why, -EAGAIN,
			"too many requests are under way on this connection; wait for some");

	struct tensorfs_batch *batch = request->batch;

	batch->count = (uint32_t)request->count;
	memset(batch->reserved, 0, sizeof(batch->reserved));
	batch->terms = (struct tensorfs_terms){ .ttl_ms = request->options.ttl_ms,
						.flags = request->options.flags & TFS_NODE_FLAGS };
	tfs_copy_text(batch->terms.step, sizeof(batch->terms.step), step ? step : "");
	return 0;
}

void tfs_request_close(struct tensorfs_request *request)
{
	struct tfs_session *session = request->session;

	if (!request->batch) {
		free(request);
		return;
	}
	if (session->fs->is_inherited)
		return;
	pthread_mutex_lock(&session->lock);
	tfs_queue_withdraw(request);
	if (request->event_fd >= 0)
		close(request->event_fd);
	request->is_async = false;
	request->is_signalled = true;
	if (is_done(request) && !request->is_given_up) {
		discard(request);
	} else {
		tfs_list_remove(&request->link);
		tfs_list_append(&session->abandoned, &request->link);
	}
	pthread_mutex_unlock(&session->lock);
}

static bool ring_doorbell(const struct tensorfs_request *request)
{
	struct tfs_session *session = request->session;
	uint64_t open = TENSORFS_BELL_OPEN(session->batch_messages);

	return session->doorbell &&
	       __atomic_compare_exchange_n(session->doorbell, &open,
					   TENSORFS_BELL_RUNG(request->offset), false,
					   __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

static int send_message(const struct tensorfs_request *request, uint32_t type, struct tfs_why *why)
{
	struct tfs_session *session = request->session;

	session->batch_messages++;

	int err = tfs_session_send(
		session, &(struct tensorfs_note){ .type = type, .offset = request->offset }, why);

	session->batch_messages -= !!err;
	return err;
}

int tfs_request_submit(struct tensorfs_request *request, uint32_t op, struct tfs_why *why)
{
	struct tfs_session *session = request->session;
	struct tensorfs_batch *batch = request->batch;

	if (request->deadline_ms) {
		uint64_t now_ms = tfs_now_ms();

		batch->terms.timeout_ms = tfs_max(request->deadline_ms, now_ms + 1) - now_ms;
	}
	if (session->releaser.count && session->info.features & TENSORFS_HAS_RELEASING)
		batch->terms.flags |= TENSORFS_RELEASING;
	/* Under the lock, so that it is either refused here or cut off with the rest. */
	pthread_mutex_lock(&session->lock);

	int err = session->is_lost ? tfs_session_fail_lost(session, why) : 0;

	if (request->is_async) {
		request->is_signalled = false;
		tfs_queue_withdraw(request);
	}
	batch->op = op;
	batch->notify = request->is_async;
	batch->state = err ? TENSORFS_BATCH_DONE : TENSORFS_BATCH_RUNNING;
	pthread_mutex_unlock(&session->lock);
	if (!err && !ring_doorbell(request))
		err = send_message(request, TENSORFS_NOTE_SUBMIT, why);
	if (err)
		batch->state = TENSORFS_BATCH_DONE;
	return err;
}

void tensorfs_cancel(struct tensorfs_request *request)
{
	request->is_cancelled = true;
	if (!request->session->fs->is_inherited && !is_done(request))
		send_message(request, TENSORFS_NOTE_CANCEL, NULL);
}

int tfs_request_status(const struct tensorfs_request *request, int status)
{
	return status == -ECANCELED && request->poll_err ? request->poll_err : status;
}

static bool is_polled(const struct tensorfs_request *request)
{
	return request->options.poll && !request->poll_err &&
	       request->batch->op != TENSORFS_OP_RELEASE;
}

static void sleep_on(struct tensorfs_request *request, uint64_t until_ms)
{
	for (uint64_t now_ms = tfs_now_ms(); !has_ended(request) && now_ms < until_ms;
	     now_ms = tfs_now_ms()) {
		struct timespec until =
			tfs_timespec((is_polled(request) ? tfs_min(until_ms, now_ms + POLL_EVERY_MS)
							 : until_ms) *
				     1000000);

		syscall(SYS_futex, &request->batch->state, FUTEX_WAIT_BITSET,
			TENSORFS_BATCH_RUNNING, &until, NULL, FUTEX_BITSET_MATCH_ANY);
		if (!is_done(request) && is_polled(request) &&
		    (request->poll_err = request->options.poll(request->options.context)))
			tensorfs_cancel(request);
	}
}

/*
 * The mark in shared memory tells a daemon that wakes later not to carry the batch out. The swap
 * fails if the daemon has finished it after all, and the result then stands.
 */
static void give_up_if_silent(struct tensorfs_request *request, uint64_t silent_ms)
{
	uint32_t running = TENSORFS_BATCH_RUNNING;
	bool is_late = request->is_cancelled ||
		       (request->deadline_ms && tfs_now_ms() >= request->deadline_ms);

	if (silent_ms < (is_late ? LATE_SILENCE_MS : SILENCE_MS) ||
	    !__atomic_compare_exchange_n(&request->batch->state, &running, TENSORFS_BATCH_ABANDONED,
					 false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
		return;
	request->is_given_up = true;
	send_at_once(request->session, TENSORFS_NOTE_CANCEL, request->offset);
	tfs_request_signal(request);
}

/*
 * Silence is counted in unanswered pings and not by the clock. A process that was itself stopped
 * for a minute would otherwise give up on a healthy daemon as soon as it went on.
 */
static void sleep_until_ended(struct tensorfs_request *request)
{
	struct tfs_session *session = request->session;
	uint64_t heard = session->messages_heard, silent_ms = 0;

	for (sleep_on(request, tfs_now_ms() + PING_EVERY_MS); !has_ended(request);
	     sleep_on(request, tfs_now_ms() + PING_EVERY_MS)) {
		silent_ms = heard == session->messages_heard ? silent_ms + PING_EVERY_MS : 0;
		heard = session->messages_heard;
		pthread_mutex_lock(&session->lock);
		give_up_if_silent(request, silent_ms);
		pthread_mutex_unlock(&session->lock);
		send_at_once(session, TENSORFS_NOTE_PING, 0);
	}
}

int tfs_request_await(struct tensorfs_request *request, struct tfs_why *why)
{
	static _Thread_local struct tfs_spin spin;
	struct tfs_session *session = request->session;
	int err = tfs_connection_check(session->fs, why);

	if (err)
		return err;
	spin.limit_ns = tfs_min(session->info.spin_us, TFS_SPIN_MAX_US) * 1000;
	tfs_spin_begin(&spin);
	while (!has_ended(request) && tfs_spin_again(&spin))
		continue;
	if (!has_ended(request))
		sleep_until_ended(request);
	tfs_spin_end(&spin);
	if (request->is_async) {
		/* The session's thread may be between its swap and setting is_given_up. */
		pthread_mutex_lock(&session->lock);
		pthread_mutex_unlock(&session->lock);
	}
	if (request->is_given_up)
		return tfs_session_fail_silent(session, why);
	return request->was_cut_off ? tfs_session_fail_lost(session, why) : 0;
}

void tfs_request_signal(struct tensorfs_request *request)
{
	if (request->is_signalled || !has_ended(request))
		return;
	request->is_signalled = true;
	tfs_queue_push(request);
}

void tfs_requests_on_done(struct tfs_session *session, uint64_t offset)
{
	pthread_mutex_lock(&session->lock);

	struct tensorfs_request *request =
		offset < session->commands_size ? session->units[offset / TFS_COMMANDS_UNIT] : NULL;

	if (request && request->is_async)
		tfs_request_signal(request);
	pthread_mutex_unlock(&session->lock);
}

/* No thread sleeps on an asynchronous request, so this one pings for them all. */
void tfs_requests_check(struct tfs_session *session, uint64_t *silent_ms)
{
	bool is_awaited = false;

	pthread_mutex_lock(&session->lock);
	tfs_list_for_each (request, &session->requests, struct tensorfs_request, link) {
		if (!request->is_signalled) {
			is_awaited = true;
			give_up_if_silent(request, *silent_ms);
		}
	}
	collect_abandoned(session);
	pthread_mutex_unlock(&session->lock);
	*silent_ms = is_awaited ? *silent_ms + PING_EVERY_MS : 0;
	if (is_awaited)
		send_at_once(session, TENSORFS_NOTE_PING, 0);
}

void tfs_requests_cut_off(struct tfs_session *session)
{
	pthread_mutex_lock(&session->lock);
	session->is_lost = true;
	tfs_list_for_each (request, &session->requests, struct tensorfs_request, link) {
		request->was_cut_off = !is_done(request);
		__atomic_store_n(&request->batch->state, TENSORFS_BATCH_DONE, __ATOMIC_RELEASE);
		syscall(SYS_futex, &request->batch->state, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
		tfs_request_signal(request);
	}
	pthread_mutex_unlock(&session->lock);
}

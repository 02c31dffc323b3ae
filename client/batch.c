/* Batches on the command buffer: finding room for one, submitting it, and waiting for it. */
#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/connection.h"
#include "common/spin.h"

#define ORDER_UNIT (64 * TFS_KIB) /* a multiple of every page size */

/* A larger order gives its pages back. A smaller one leaves them warm for the next. */
#define WARM_MAX (16 * TFS_MIB)

/* The daemon ends every wait itself. These are for a daemon that cannot. */
#define PING_EVERY_MS 1000
#define LATE_SILENCE_MS 2000 /* once the caller's deadline has passed, or it has cancelled */
#define SILENCE_MS 30000

#define POLL_EVERY_MS 100

static bool is_done(const struct tfs_order *order)
{
	return __atomic_load_n(&order->batch->state, __ATOMIC_ACQUIRE) == TENSORFS_BATCH_DONE;
}

static void discard(struct tfs_order *order)
{
	if (order->size > WARM_MAX)
		madvise(order->batch, order->size, MADV_REMOVE);
	tfs_list_remove(&order->link);
	free(order);
}

/* Under the lock. What an abandoned order got in the end is given back, and then its room. */
static void sweep(struct tensorfs *fs, struct tfs_order *order)
{
	const struct tensorfs_note submit = { .type = TENSORFS_NOTE_SUBMIT,
					      .offset = order->offset };

	if (!order->is_abandoned || !is_done(order))
		return;
	if (fs->is_lost || order->is_swept) {
		discard(order);
		return;
	}
	for (size_t i = 0; i < order->batch->count; i++)
		order->entries[i].status = 0;
	order->batch->op = TENSORFS_OP_RELEASE;
	order->batch->state = TENSORFS_BATCH_RUNNING;
	fs->batch_messages++;
	order->is_swept =
		send(fs->socket, &submit, sizeof(submit), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
	fs->batch_messages -= !order->is_swept;
	if (!order->is_swept)
		order->batch->state = TENSORFS_BATCH_DONE;
}

/* First fit, under the lock. */
static bool place(struct tensorfs *fs, struct tfs_order *new)
{
	struct tfs_list *after = &fs->orders;

	tfs_list_for_each (order, &fs->orders, struct tfs_order, link)
		sweep(fs, order);
	tfs_list_for_each (order, &fs->orders, struct tfs_order, link) {
		if (order->offset - new->offset >= new->size)
			break;
		new->offset = order->offset + order->size;
		after = &order->link;
	}
	if (new->size > fs->commands_size - new->offset)
		return false;
	new->batch = (void *)(fs->commands + new->offset);
	new->entries = (void *)(new->batch + 1);
	new->batch->state = TENSORFS_BATCH_DONE;
	tfs_list_insert_after(after, &new->link);
	return true;
}

int tfs_order_open(struct tensorfs *fs, size_t count, uint64_t extra_bytes, struct tfs_order **out,
		   struct tfs_why *why)
{
	struct tfs_order *order = calloc(1, sizeof(*order));

	if (!order)
		return tfs_fail(why, -ENOMEM, "out of memory");
	order->fs = fs;
	order->event_fd = -1;
	order->size = tfs_round_up(
		sizeof(*order->batch) + count * sizeof(*order->entries) + extra_bytes, ORDER_UNIT);
	pthread_mutex_lock(&fs->lock);

	bool is_placed = order->size <= UINT32_MAX && place(fs, order);

	pthread_mutex_unlock(&fs->lock);
	if (!is_placed) {
		free(order);
		return tfs_fail(
			why, -EAGAIN,
			"too many requests are under way on this connection; wait for some");
	}
	order->batch->count = (uint32_t)count;
	memset(order->batch->reserved, 0, sizeof(order->batch->reserved));
	*out = order;
	return 0;
}

void tfs_order_close(struct tfs_order *order)
{
	struct tensorfs *fs = order->fs;

	if (fs->is_inherited)
		return;
	pthread_mutex_lock(&fs->lock);
	order->event_fd = -1;
	if (is_done(order) && !order->is_given_up)
		discard(order);
	else
		order->is_abandoned = true;
	pthread_mutex_unlock(&fs->lock);
}

void tfs_order_forget(struct tfs_order *order)
{
	order->is_swept = true;
	tfs_order_close(order);
}

static bool ring_doorbell(const struct tfs_order *order)
{
	struct tensorfs *fs = order->fs;
	uint64_t open = TENSORFS_BELL_OPEN(fs->batch_messages);

	return fs->doorbell &&
	       __atomic_compare_exchange_n(fs->doorbell, &open, TENSORFS_BELL_RUNG(order->offset),
					   false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

static int send_message(const struct tfs_order *order, uint32_t type, struct tfs_why *why)
{
	order->fs->batch_messages++;

	int err = tfs_connection_send(
		order->fs, &(struct tensorfs_note){ .type = type, .offset = order->offset }, why);

	order->fs->batch_messages -= !!err;
	return err;
}

int tfs_order_submit(struct tfs_order *order, uint32_t op, int event_fd, struct tfs_why *why)
{
	struct tensorfs *fs = order->fs;

	/* Under the lock, so that the order is either refused here or cut off with the rest. */
	pthread_mutex_lock(&fs->lock);

	int err = tfs_connection_check(fs, why);

	order->event_fd = event_fd;
	order->batch->op = op;
	order->batch->notify = event_fd >= 0;
	order->batch->state = err ? TENSORFS_BATCH_DONE : TENSORFS_BATCH_RUNNING;
	pthread_mutex_unlock(&fs->lock);
	if (!err && !ring_doorbell(order))
		err = send_message(order, TENSORFS_NOTE_SUBMIT, why);
	if (err)
		order->batch->state = TENSORFS_BATCH_DONE;
	return err;
}

void tfs_order_cancel(struct tfs_order *order)
{
	order->is_cancelled = true;
	if (!order->fs->is_inherited && !is_done(order))
		send_message(order, TENSORFS_NOTE_CANCEL, NULL);
}

static bool is_polled(const struct tfs_order *order)
{
	return order->poll && !order->poll_err && order->batch->op != TENSORFS_OP_RELEASE;
}

static void sleep_on(struct tfs_order *order, uint64_t until_ms)
{
	for (uint64_t now_ms = tfs_now_ms(); !is_done(order) && now_ms < until_ms;
	     now_ms = tfs_now_ms()) {
		struct timespec until = tfs_timespec(
			(is_polled(order) ? tfs_min(until_ms, now_ms + POLL_EVERY_MS) : until_ms) *
			1000000);

		syscall(SYS_futex, &order->batch->state, FUTEX_WAIT_BITSET, TENSORFS_BATCH_RUNNING,
			&until, NULL, FUTEX_BITSET_MATCH_ANY);
		if (!is_done(order) && is_polled(order) &&
		    (order->poll_err = order->poll(order->context)))
			tfs_order_cancel(order);
	}
}

/* False if it has finished after all. */
static bool abandon(struct tfs_order *order)
{
	uint32_t running = TENSORFS_BATCH_RUNNING;

	return __atomic_compare_exchange_n(&order->batch->state, &running, TENSORFS_BATCH_ABANDONED,
					   false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

/* Silence is counted in pings, not in time, so that being stopped itself makes no caller give up.
 */
static int sleep_until_done(struct tfs_order *order, struct tfs_why *why)
{
	const struct tensorfs_note ping = { .type = TENSORFS_NOTE_PING };
	struct tensorfs *fs = order->fs;
	uint64_t heard = fs->messages_heard, silent_ms = 0;

	for (sleep_on(order, tfs_now_ms() + PING_EVERY_MS); !is_done(order);
	     sleep_on(order, tfs_now_ms() + PING_EVERY_MS)) {
		bool is_late = order->is_cancelled ||
			       (order->deadline_ms && tfs_now_ms() >= order->deadline_ms);

		silent_ms = heard == fs->messages_heard ? silent_ms + PING_EVERY_MS : 0;
		heard = fs->messages_heard;
		if (silent_ms >= (is_late ? LATE_SILENCE_MS : SILENCE_MS) && abandon(order)) {
			order->is_given_up = true;
			tfs_order_cancel(order);
			return tfs_fail(
				why, -ETIMEDOUT,
				"node %s does not answer; see whether its daemon is stopped",
				fs->info.node);
		}
		send(fs->socket, &ping, sizeof(ping), MSG_DONTWAIT | MSG_NOSIGNAL);
	}
	return 0;
}

int tfs_order_await(struct tfs_order *order, struct tfs_why *why)
{
	static _Thread_local struct tfs_spin spin;
	struct tensorfs *fs = order->fs;

	if (fs->is_inherited)
		return tfs_connection_check(fs, why);
	spin.limit_ns = tfs_min(fs->info.spin_us, TFS_SPIN_MAX_US) * 1000;
	tfs_spin_begin(&spin);
	while (!is_done(order) && tfs_spin_again(&spin))
		continue;

	int err = is_done(order) ? 0 : sleep_until_done(order, why);

	tfs_spin_end(&spin);
	return !err && order->was_cut_off ? tfs_connection_check(fs, why) : err;
}

static void ring(const struct tfs_order *order)
{
	if (order->event_fd >= 0 && is_done(order))
		eventfd_write(order->event_fd, 1);
}

void tfs_orders_notify(struct tensorfs *fs, uint64_t offset)
{
	pthread_mutex_lock(&fs->lock);
	tfs_list_for_each (order, &fs->orders, struct tfs_order, link)
		if (order->offset == offset)
			ring(order);
	pthread_mutex_unlock(&fs->lock);
}

void tfs_orders_tend(struct tensorfs *fs)
{
	tfs_releases_flush(fs);
	pthread_mutex_lock(&fs->lock);
	tfs_list_for_each (order, &fs->orders, struct tfs_order, link) {
		if (order->event_fd >= 0 && order->deadline_ms &&
		    tfs_now_ms() >= order->deadline_ms + LATE_SILENCE_MS)
			eventfd_write(order->event_fd, 1);
		sweep(fs, order);
	}
	pthread_mutex_unlock(&fs->lock);
}

void tfs_orders_cut_off(struct tensorfs *fs)
{
	pthread_mutex_lock(&fs->lock);
	fs->is_lost = true;
	tfs_list_for_each (order, &fs->orders, struct tfs_order, link) {
		order->was_cut_off = !is_done(order);
		__atomic_store_n(&order->batch->state, TENSORFS_BATCH_DONE, __ATOMIC_RELEASE);
		syscall(SYS_futex, &order->batch->state, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
		ring(order);
	}
	pthread_mutex_unlock(&fs->lock);
}

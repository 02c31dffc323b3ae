/* How one end of a transfer begins and ends, and its deadlines. */
#include <errno.h>

#include "common/alloc.h"
#include "common/text.h"
#include "transport/nccl/parts.h"

/* Times are in units of the exchange's `stall_ms`. */
#define TICKS_PER_STALL 8
#define WAIT_STALLS 20
#define RUN_STALLS 1
#define FIRST_RUN_STALLS 2

/* NCCL shows no progress, so a run is also allowed the time that its bytes take at 16 MiB/s. */
#define SLOWEST_BYTES_PER_MS (16 * TFS_MIB / 1000)

static void check_wait(struct tfs_nccl_move *move)
{
	uint64_t limit_ms = WAIT_STALLS * move->transfer->exchange->stall_ms;
	struct tfs_why why;

	if (tfs_now_ms() - tfs_max(move->since_ms, move->device->turn_ended_ms) < limit_ms)
		return;
	tfs_why_set(&why,
		    "NCCL found no turn on both GPUs for %s s; see .sys/transfers on both nodes",
		    tfs_seconds_text(limit_ms).text);
	tfs_nccl_move_fail(move, -ETIMEDOUT, why.text);
}

static void check_run(struct tfs_nccl_move *move)
{
	uint64_t stalls = move->is_first ? FIRST_RUN_STALLS : RUN_STALLS;
	uint64_t limit_ms = stalls * move->transfer->exchange->stall_ms +
			    move->transfer->size / SLOWEST_BYTES_PER_MS;
	struct tfs_why why;

	if (tfs_now_ms() - move->since_ms < limit_ms)
		return;
	tfs_why_set(
		&why,
		"NCCL did not finish in %s s; mount with NCCL_DEBUG=WARN to see why, or raise --peer-timeout",
		tfs_seconds_text(limit_ms).text);
	tfs_nccl_move_fail(move, -ETIMEDOUT, why.text);
}

static void tick(struct tfs_timer *timer);

static void keep_ticking(struct tfs_nccl *nccl)
{
	struct tfs_exchange *exchange = nccl->transport.exchange;

	if (tfs_table_count(&nccl->moves) && !tfs_timer_is_running(&nccl->tick))
		tfs_loop_after(exchange->loop, &nccl->tick, exchange->stall_ms / TICKS_PER_STALL,
			       tick);
}

static void tick(struct tfs_timer *timer)
{
	struct tfs_nccl *nccl = tfs_container_of(timer, struct tfs_nccl, tick);

	tfs_table_for_each (move, &nccl->moves, struct tfs_nccl_move) {
		/* A token byte, so that the exchange's watchdog leaves it to these deadlines. */
		move->transfer->moved += !move->key.is_sending;
		if (move->stage < TFS_NCCL_RUNNING)
			check_wait(move);
		else
			check_run(move);
	}
	keep_ticking(nccl);
}

void tfs_nccl_move_start(struct tfs_nccl_device *device, struct tfs_transfer *transfer,
			 uint8_t remote_gpu, bool is_sending)
{
	struct tfs_nccl_move *move = tfs_alloc(sizeof(*move));

	move->key = (struct tfs_nccl_key){ transfer->peer, transfer->id, is_sending };
	move->transfer = transfer;
	move->device = device;
	move->remote = (struct tfs_nccl_remote){ transfer->peer, remote_gpu };
	move->is_leader = transfer->exchange->links->listener->incarnation < transfer->peer;
	move->since_ms = tfs_now_ms();
	transfer->state = move;
	tfs_table_add(&device->nccl->moves, &move->slot, &move->key, sizeof(move->key));
	keep_ticking(device->nccl);
	if (move->is_leader)
		tfs_nccl_turn_await(move);
}

static void report(struct tfs_nccl_move *move)
{
	tfs_table_remove(&move->device->nccl->moves, &move->slot);
	move->transfer->state = NULL;
	if (move->key.is_sending)
		tfs_transfer_withdrawn(move->transfer);
	else
		tfs_transfer_fetched(move->transfer, move->err, move->why.text);
	free(move);
}

void tfs_nccl_move_end(struct tfs_nccl_move *move)
{
	move->stage = TFS_NCCL_OVER;
	tfs_nccl_turn_leave(move);
	if (!move->err)
		move->transfer->moved = move->transfer->size;
	if (!move->key.is_sending || move->is_withdrawn)
		report(move);
}

static bool is_decided(const struct tfs_nccl_move *move)
{
	return move->err || move->stage == TFS_NCCL_OVER;
}

void tfs_nccl_move_stop(struct tfs_nccl_move *move, int err, const char *why)
{
	if (is_decided(move))
		return;
	move->err = err;
	tfs_why_set(&move->why, "%s", why);
	move->must_stop = true;
	if (move->is_first)
		tfs_nccl_setback_note(move);

	/* Nobody knows how many of its operations were matched, so it can never be used again. */
	if (move->communicator)
		tfs_nccl_cache_drop(move->communicator);
	if (move->stage != TFS_NCCL_PREPARING && move->stage != TFS_NCCL_RUNNING)
		tfs_nccl_move_end(move);
}

void tfs_nccl_move_fail(struct tfs_nccl_move *move, int err, const char *why)
{
	if (is_decided(move))
		return;
	tfs_nccl_send_fail(move->device->nccl, &move->key, err, why);
	tfs_nccl_move_stop(move, err, why);
}

/*
 * NCCL cannot recall an operation, only abort its communicator. So a move that has the turn runs to
 * its end, and the transfers behind it keep a warm communicator.
 */
void tfs_nccl_move_abandon(struct tfs_nccl_move *move)
{
	if (move->transfer->exchange->is_stopped)
		tfs_nccl_move_fail(move, -EHOSTDOWN, "the node is shutting down");
	else if (move->device->turn != move)
		tfs_nccl_move_fail(move, -EHOSTDOWN, "the other node gave the transfer up");
}

void tfs_nccl_move_withdraw(struct tfs_nccl_move *move)
{
	move->is_withdrawn = true;
	if (move->stage == TFS_NCCL_OVER)
		report(move);
	else
		tfs_nccl_move_abandon(move);
}

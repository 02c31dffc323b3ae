/* Whose turn it is on a GPU, and what a move does with its turn. parts.h has the argument. */
#include <errno.h>

#include "transport/nccl/parts.h"

/* Returns false if the move has failed, and may be gone. */
static bool collect_job(struct tfs_nccl_move *move)
{
	move->stage = TFS_NCCL_CONFIRMING;
	if (move->err)
		tfs_nccl_move_end(move);
	else if (move->job_err)
		tfs_nccl_move_fail(move, move->job_err, move->job_why.text);
	else
		return true;
	return false;
}

/*
 * A finished stream proves nothing by itself: a sender that aborts can complete a receive with
 * junk, and a sender's stream can finish while its bytes are still on their way.
 */
static void finish_run(struct tfs_job *job)
{
	struct tfs_nccl_move *move = tfs_nccl_move_of(job);

	if (!collect_job(move))
		return;
	tfs_nccl_send_done(move);
	if (move->is_peer_done)
		tfs_nccl_move_end(move);
}

static void launch(struct tfs_nccl_move *move, struct tfs_nccl_communicator *communicator)
{
	tfs_nccl_cache_touch(communicator);
	move->communicator = communicator;
	move->stage = TFS_NCCL_RUNNING;
	move->since_ms = tfs_now_ms();
	tfs_workers_submit(move->device->worker, &move->job, tfs_nccl_job_run, finish_run);
}

static void launch_first(struct tfs_nccl_move *move, uint64_t serial)
{
	move->is_first = true;
	launch(move, tfs_nccl_cache_add(move->device, move->remote, serial));
}

void tfs_nccl_turn_granted(struct tfs_nccl_move *move, uint64_t serial, const ncclUniqueId *id)
{
	struct tfs_nccl_communicator *cached = tfs_nccl_cache_find(move->device, move->remote);

	if (id) {
		move->unique_id = *id;
		launch_first(move, serial);
	} else if (cached && cached->serial == serial) {
		launch(move, cached);
	} else {
		tfs_nccl_move_fail(move, -EPROTO, "the nodes disagree about their communicator");
	}
}

static void finish_id(struct tfs_job *job)
{
	struct tfs_nccl_move *move = tfs_nccl_move_of(job);
	uint64_t serial = ++move->device->nccl->last_serial;

	if (!collect_job(move))
		return;
	tfs_nccl_send_grant(move, serial, &move->unique_id);
	launch_first(move, serial);
}

/* The id is made last, with both turns held, because NCCL leaks one that is never used. */
static void grant(struct tfs_nccl_move *move)
{
	struct tfs_nccl_communicator *cached = tfs_nccl_cache_find(move->device, move->remote);

	if (cached && cached->serial == move->leader_serial) {
		tfs_nccl_send_grant(move, cached->serial, NULL);
		launch(move, cached);
	} else {
		move->stage = TFS_NCCL_PREPARING;
		tfs_workers_submit(move->device->worker, &move->job, tfs_nccl_job_make_id,
				   finish_id);
	}
}

static void ask(struct tfs_nccl_move *move)
{
	struct tfs_nccl_communicator *cached = tfs_nccl_cache_find(move->device, move->remote);

	move->stage = TFS_NCCL_ASKING;
	tfs_nccl_send_ask(move, cached ? cached->serial : 0);
}

/* The queues alternate: a leader that asks has its own GPU idle, and neither may starve. */
static struct tfs_list *next_queue(struct tfs_nccl_device *device)
{
	if (tfs_list_is_empty(&device->following))
		return &device->leading;
	return device->has_just_led || tfs_list_is_empty(&device->leading) ? &device->following
									   : &device->leading;
}

static void pass_turn(struct tfs_task *task)
{
	struct tfs_nccl_device *device = tfs_container_of(task, struct tfs_nccl_device, passing);

	if (device->turn)
		return;
	device->turn = tfs_list_pop(next_queue(device), struct tfs_nccl_move, link);
	if (!device->turn)
		return;
	device->has_just_led = device->turn->is_leader;
	if (device->turn->is_leader)
		ask(device->turn);
	else
		grant(device->turn);
}

/* Deferred, so that a holder's ASK follows the exchange's OFFER. */
static void pass_turn_soon(struct tfs_nccl_device *device)
{
	tfs_loop_defer(device->nccl->transport.exchange->loop, &device->passing, pass_turn);
}

void tfs_nccl_turn_await(struct tfs_nccl_move *move)
{
	struct tfs_nccl_device *device = move->device;

	move->stage = TFS_NCCL_QUEUED;
	tfs_list_append(move->is_leader ? &device->leading : &device->following, &move->link);
	pass_turn_soon(device);
}

void tfs_nccl_turn_leave(struct tfs_nccl_move *move)
{
	struct tfs_nccl_device *device = move->device;

	tfs_list_remove(&move->link);
	if (device->turn != move)
		return;
	device->turn = NULL;
	device->turn_ended_ms = tfs_now_ms();
	pass_turn_soon(device);
}

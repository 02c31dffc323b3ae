/* The contract when a reader or a node goes away in the middle of a transfer. */
#include "tests/transport/contract.h"

enum {
	HOLDER,
	RECEIVER
};

static const char *transfer_cell(const struct end *end, const char *column)
{
	return sys_cell(end->node, "transfers", "TRANSPORT", contract.transport, column);
}

/* Over TCP, both ends count the bytes as they move, so it can be caught after the first. */
static bool shows_transfer(const struct end *ends, int side)
{
	return same_text(transfer_cell(&ends[side], "DIRECTION"), side == HOLDER ? "out" : "in") &&
	       !(transport_is("tcp") && same_text(transfer_cell(&ends[side], "MOVED"), "0"));
}

/* Lets one side run while the other is frozen, until it has dealt with what it had been sent. */
static void give_turn(const struct end *ends, int side)
{
	node_freeze(ends[!side].node);
	node_thaw(ends[side].node);
	sys_rows(ends[side].node, "transfers");
}

/*
 * Returns a request for "w", of seed 1, with the victim frozen before its transfer has ended. One
 * cannot end without messages both ways, whoever moves the bytes. So the two sides run in turns,
 * and the turns stop as soon as the victim's peer shows the transfer.
 */
static struct pending *catch_transfer(const struct end *ends, const struct route *route, int victim)
{
	end_put(&ends[HOLDER], route->from_gpu, "w", contract.bulk_size, 1);
	give_turn(ends, RECEIVER);
	struct pending *pending = end_ask(&ends[RECEIVER], route->to_gpu, "w");
	const int64_t until_ms = deadline_ms();

	for (give_turn(ends, !victim); !shows_transfer(ends, !victim); give_turn(ends, !victim)) {
		check_deadline(PLACE("the transfer shows"), until_ms);
		give_turn(ends, victim);
	}
	assert_false(readable(tensorfs_request_fd(pending->request), 0));
	return pending;
}

static void await_reunion(const struct end *ends)
{
	const struct node *a = ends[HOLDER].node, *b = ends[RECEIVER].node;

	assert_eventually(same_text(sys_peer_state(a, b), "up") &&
			  same_text(sys_peer_state(b, a), "up") &&
			  same_text(sys_status(a, "view"), sys_status(b, "view")));
}

static void assert_recovers(const struct end *ends, const struct route *route)
{
	await_reunion(ends);
	ends_clear(ends, 2);
	for (int from = 0; from < 2; from++)
		assert_string_equal(move_one(&ends[from], &ends[!from], route, 300 * KIB, 7 + from),
				    contract.transport);
	ends_clear(ends, 2);
}

static void cancel(struct pending *pending)
{
	tensorfs_cancel(pending->request);
	assert_status(pending_finish(pending), -ECANCELED);
}

static int wait_for_the_tensor(void *node)
{
	return -try_view(client_connect(node), "1", "w", NULL);
}

/* Three readers want one tensor: the first cancels, and another is killed while it waits. */
void cancelled_reader_harms_no_other(void **state)
{
	const struct end *ends = ends_start(2);

	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		struct pending *doomed = catch_transfer(ends, route, HOLDER);
		struct pending *sharer = end_ask(&ends[RECEIVER], route->to_gpu, "w");
		struct child *interrupted = child_fork(wait_for_the_tensor, ends[RECEIVER].node);

		await_waiters(ends[RECEIVER].node, 3);
		child_kill(interrupted);
		cancel(doomed);
		node_thaw(ends[HOLDER].node);
		assert_arrives(sharer, contract.bulk_size, 1);
		assert_recovers(ends, route);
	}
}

void cancelled_transfer_spares_the_one_behind_it(void **state)
{
	const struct end *ends = ends_start(2);

	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		end_put(&ends[HOLDER], route->from_gpu, "other", 200 * KIB, 2);
		struct pending *doomed = catch_transfer(ends, route, HOLDER);
		struct pending *other = end_ask(&ends[RECEIVER], route->to_gpu, "other");

		await_metric(ends[RECEIVER].node, "tensorfs_transfers", 2);
		cancel(doomed);
		node_thaw(ends[HOLDER].node);
		assert_string_equal(assert_arrives(other, 200 * KIB, 2), contract.transport);
		assert_arrives(end_ask(&ends[RECEIVER], route->to_gpu, "w"), contract.bulk_size, 1);
		assert_recovers(ends, route);
	}
}

void holder_frozen_mid_transfer_is_given_up_and_comes_back(void **state)
{
	const struct end *ends = ends_start_suspicious();

	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		int status = pending_finish(catch_transfer(ends, route, HOLDER));

		if (status != -ETIMEDOUT)
			assert_status(status, -EHOSTDOWN);
		assert_contains(tensorfs_error(), "node");
		assert_settles(ends[RECEIVER].node, 0);
		node_thaw(ends[HOLDER].node);
		await_reunion(ends);
		assert_arrives(end_ask(&ends[RECEIVER], route->to_gpu, "w"), contract.bulk_size, 1);
		assert_recovers(ends, route);
	}
}

/* The receiver may fail, or ask again and get the new version, which is a byte shorter. */
static void assert_whole_or_failed(struct pending *pending)
{
	struct tensorfs_tensor *tensor = &pending->item.tensor;
	int status = pending_finish(pending);

	if (status == -EHOSTDOWN || status == -ETIMEDOUT)
		return;
	assert_ok(status);
	assert_tensor(tensor, tensor->desc.size, tensor->desc.size == contract.bulk_size ? 1 : 2);
	release(pending->fs, tensor);
}

void receiver_frozen_mid_transfer_never_sees_reused_memory(void **state)
{
	const struct end *ends = ends_start_suspicious();
	const struct end *holder = &ends[HOLDER];

	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		struct pending *pending = catch_transfer(ends, route, RECEIVER);

		await_metric(holder->node, "tensorfs_pins", 0);
		assert_ok(tensorfs_unlink(holder->fs, "1", "w"));
		assert_settles(holder->node, 0);
		end_put(holder, route->from_gpu, "w", contract.bulk_size - 1, 2);
		node_thaw(ends[RECEIVER].node);
		assert_whole_or_failed(pending);
		assert_recovers(ends, route);
	}
}

void holder_killed_mid_transfer_is_host_down(void **state)
{
	struct end *ends = ends_start_suspicious();

	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		struct pending *pending = catch_transfer(ends, route, HOLDER);

		node_kill(ends[HOLDER].node);
		assert_status(pending_finish(pending), -EHOSTDOWN);
		assert_contains(tensorfs_error(), "node");
		assert_settles(ends[RECEIVER].node, 0);
		end_restart(&ends[HOLDER]);
		assert_recovers(ends, route);
	}
}

void receiver_killed_mid_transfer_releases_the_pin(void **state)
{
	struct end *ends = ends_start_suspicious();

	for_each_route (route) {
		if (!is_worth_a_fault(route))
			continue;
		struct pending *pending = catch_transfer(ends, route, RECEIVER);

		node_kill(ends[RECEIVER].node);
		assert_int_not_equal(pending_finish(pending), 0);
		await_metric(ends[HOLDER].node, "tensorfs_pins", 0);
		end_restart(&ends[RECEIVER]);
		assert_arrives(end_ask(&ends[RECEIVER], route->to_gpu, "w"), contract.bulk_size, 1);
		assert_recovers(ends, route);
	}
}

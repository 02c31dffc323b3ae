"""Collectives when a rank's node dies. Each test has one group for each kind of round."""

import contextlib
import re

import numpy as np
import pytest
from harness import PATIENCE_S, eventually
from harness.threads import await_waiters, in_background, together

import tensorfs

SIZE, VICTIM, SURVIVORS = 3, 2, (0, 1)
CALLS = {"barrier": lambda group: group.barrier()} | {
    f"{name}-{count}": lambda group, name=name, count=count: getattr(group, name)(np.ones(count))
    for name in ("all_reduce", "all_gather", "broadcast")
    for count in (7, 40_003, 800_003)
}


class Job:
    """The survivors are on one node, and the victim is on another."""

    def __init__(self, node, doomed_node, calls):
        self.node, self.doomed_node, self.calls = node, doomed_node, calls
        self.fs = tensorfs.connect(node)
        ends = self.fs, self.fs, tensorfs.connect(doomed_node)
        self.groups = {
            step: [fs.group(step, rank, SIZE, timeout=PATIENCE_S) for rank, fs in enumerate(ends)]
            for step in calls
        }

    def meet(self):
        for groups in self.groups.values():
            together(lambda rank, groups=groups: groups[rank].barrier(), SIZE)

    def start(self, *ranks):
        """Each calls twice, since the victim may have done its whole part of the first call."""

        def call_twice(call, group):
            call(group)
            call(group)

        return [
            in_background(call_twice, call, self.groups[step][rank])
            for step, call in self.calls.items()
            for rank in ranks
        ]

    def let_the_victim_send(self):
        """It then waits for the others, and its node holds its messages."""
        self.start(VICTIM)
        await_waiters(self.doomed_node, len(self.calls) * len(SURVIVORS))

    def close(self):
        if self.doomed_node.daemon:
            self.doomed_node.kill()
        for groups in self.groups.values():
            for rank in SURVIVORS:
                groups[rank].close()


@pytest.fixture
def job(cluster):
    with contextlib.ExitStack() as jobs:

        def make(node, doomed_node, calls=CALLS):
            return jobs.enter_context(contextlib.closing(Job(node, doomed_node, calls)))

        yield make


def assert_all_name_the_victim(calls):
    for call in calls:
        error = call.exception(2 * PATIENCE_S)
        assert isinstance(error, ConnectionResetError), repr(error)
        assert re.search(f"{VICTIM} died|also gone: rank {VICTIM}", str(error))


@pytest.mark.parametrize("has_sent", [False, True])
@pytest.mark.parametrize("end", ["kill", "freeze"])
def test_a_rank_whose_node_dies_fails_the_others_by_name(cluster, job, end, has_sent):
    """The others' own messages wait too, where a frozen node is their home."""
    _, b, c = cluster(3, "--peer-timeout", "3")
    ranks = job(b, c)
    ranks.meet()
    if has_sent:
        ranks.let_the_victim_send()
    getattr(c, end)()
    assert_all_name_the_victim(ranks.start(*SURVIVORS))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("has_met", [False, True])
def test_a_message_that_is_lost_with_the_lead_names_its_sender(cluster, job, has_met, restarts):
    """The lead is the home of no key, so the others are told EHOSTDOWN, or else ESTALE."""
    a, b = cluster(2)
    ranks = job(b, a)
    if has_met:
        ranks.meet()
    ranks.let_the_victim_send()
    a.kill()
    # Until then, b would still hand on the small messages that it has for its keys.
    eventually(lambda: b.metric("tensorfs_unreachable_nodes"), "b to miss the lead")
    if restarts:
        a.start()
    assert_all_name_the_victim(ranks.start(*SURVIVORS))
    # What the victim shared with all is its own to remove, and expires.
    eventually(lambda: all(key.endswith("2-all") for step in CALLS for key in ranks.fs.list(step)))


def test_a_rank_that_waits_for_room_to_send_names_the_rank_that_died(cluster, job):
    nodes = cluster(1)
    b, c = nodes.add("--host-memory", "2M"), nodes.add()
    ranks = job(b, c, {step: call for step, call in CALLS.items() if step.startswith("all_")})
    ranks.meet()
    eventually(lambda: b.metric("tensorfs_pool_used_bytes") == 0, "the pool to empty")
    ranks.fs.put("ballast", "x", bytes(2 << 20))
    calls = ranks.start(0)
    c.kill()
    assert_all_name_the_victim(calls)


def test_a_rank_that_died_after_it_was_heard_is_named_too(cluster, job):
    _, b, c = cluster(3)
    ranks = job(b, c, {"g": CALLS["barrier"]})
    ranks.meet()
    ranks.let_the_victim_send()
    [call] = ranks.start(0)
    eventually(lambda: [row["KEY"][-3:] for row in b.table("waiting")] == ["1-0"], "rank 0 to hear")
    view = b.status("view")
    c.kill()
    eventually(lambda: b.status("view") != view, "a view without node c")
    ranks.groups["g"][1].close()
    error = call.exception(PATIENCE_S)
    assert isinstance(error, ConnectionResetError)
    assert "rank 1 died, left or failed; also gone: rank 2" in str(error)


def test_a_rank_that_died_with_the_lead_before_it_sent_did_not_come(cluster, job):
    """With no lead there is no new view, so nothing ends the dead rank's reservation."""
    a, b = cluster(2)
    ranks = job(b, a, {"g": lambda group: group.barrier(timeout=0.5)})
    ranks.meet()
    a.kill()
    [call] = ranks.start(0)
    error = call.exception(PATIENCE_S)
    assert isinstance(error, TimeoutError) and "ranks 1, 2 did not come" in str(error)

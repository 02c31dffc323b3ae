"""Collectives on GPU tensors. Each rank is a process with a GPU of its own."""

import contextlib
import os
import subprocess
import sys
import time

import pytest
from harness import CHECKOUT, PATIENCE_S, eventually

import tensorfs

RANK = CHECKOUT / "tests/python/harness/gpu_rank.py"


@pytest.fixture
def nodes(driver, cluster):
    """A lead with no rank, and two members that have the ranks in turn."""
    return cluster(3, mounted=False)


@pytest.fixture
def start_ranks(driver, nodes):
    driver.require_nccl()
    stack = contextlib.ExitStack()

    def start(size, role):
        if driver.is_real and driver.gpu_count < size:
            pytest.skip(f"NCCL needs a GPU for each of {size} ranks")
        for rank in range(size):
            command = [RANK, role, nodes[1 + rank % 2], str(rank), str(size)]
            env = os.environ | {"CUDA_DOUBLE_DEVICES": str(size), "NCCL_SOCKET_IFNAME": "lo"}
            process = subprocess.Popen([sys.executable, *command], env=env, stdin=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            yield process

    with stack:
        yield lambda size, role: list(start(size, role))
    eventually(lambda: tensorfs.connect(nodes[0]).list("g") == [], "the group's keys to go")


def assert_all_pass(processes):
    assert [process.wait(4 * PATIENCE_S) for process in processes] == [0] * len(processes)


@pytest.mark.parametrize("size", [1, 3])
def test_every_collective_type_and_reduction(start_ranks, size):
    assert_all_pass(start_ranks(size, "do_every_collective"))


def test_the_per_thread_stream_is_the_callers(start_ranks):
    assert_all_pass(start_ranks(2, "use_the_per_thread_stream"))


def test_ranks_that_disagree_never_reach_nccl(start_ranks):
    assert_all_pass(start_ranks(2, "disagree"))


@pytest.mark.parametrize(
    ("point", "loss"),
    [("init", "hang"), ("collective", "hang"), ("collective", "error"), ("collective", "junk")],
)
def test_a_rank_that_dies_inside_nccl_is_named(driver, start_ranks, point, loss):
    if driver.is_real:
        pytest.skip("only the double can hold a rank inside NCCL")
    victim, survivor = processes = start_ranks(2, "outlive_rank_0")
    (driver.folder / "nccl.loss").write_text(loss)
    (driver.folder / f"nccl.hold.{point}").write_text(str(victim.pid))
    for process in processes:
        process.stdin.close()
    eventually((driver.folder / f"nccl.held.{point}").exists, "the victim to get there")
    victim.kill()
    assert_all_pass([survivor])


def test_a_rank_whose_host_dies_is_named_though_nccl_knows_first(driver, nodes, start_ranks):
    if driver.is_real:
        pytest.skip("only the double can hold a rank inside NCCL")
    lead, host, _ = nodes
    victim, survivor = processes = start_ranks(2, "outlive_rank_0")
    (driver.folder / "nccl.loss").write_text("error")
    (driver.folder / "nccl.hold.collective").write_text(str(victim.pid))
    for process in processes:
        process.stdin.close()
    eventually((driver.folder / "nccl.held.collective").exists, "the victim to get there")
    lead.freeze()
    host.kill()
    victim.kill()
    time.sleep(0.5)  # how late the view without that host comes
    lead.thaw()
    assert_all_pass([survivor])

"""What checkpoint tools have saved on the mount outlives a node, in a step that has copies."""

import os

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

MIB = 2**20
BYTES = np.random.default_rng(0).bytes(64 * MIB)

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture
def nodes(cluster):
    return cluster(3, "--copies", "2")


def write_synced(path, data):
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_synced_file_is_safe_once_it_is_closed(nodes, is_renamed):
    a, b, _ = nodes
    write_synced(b / ("1/tmp" if is_renamed else "1/f"), BYTES)
    if is_renamed:
        os.rename(b / "1/tmp", b / "1/f")
    b.kill()
    assert (a / "1/f").read_bytes() == BYTES


def test_a_file_that_is_still_open_after_such_a_close_goes_on(nodes):
    a, b, _ = nodes
    with open(b / "1/f", "w+b", buffering=0) as file:
        file.write(b"first")
        os.fsync(file.fileno())
        os.close(os.dup(file.fileno()))
        with open(a / "1/f", "rb") as early:
            os.pwrite(file.fileno(), b"F", 0)
            file.write(b" and second")
            assert early.read() == b"first"
    assert (a / "1/f").read_bytes() == b"First and second"


def weights():
    return torch.arange(16 * MIB, dtype=torch.float32).reshape(4096, -1)


def save_shard(rank, node, meeting, is_async):
    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    state = {"w": distribute_tensor(weights(), init_device_mesh("cpu", (2,)), [Shard(0)])}
    if is_async:
        dcp.async_save(state, checkpoint_id=node / "1/ck").result()
    else:
        dcp.save(state, checkpoint_id=node / "1/ck")
    dist.destroy_process_group()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("killed", [0, 1])
def test_a_sharded_checkpoint_outlives_a_node_that_saved_it(
    nodes, fork, tmp_path, is_async, killed
):
    reader, *savers = nodes
    ranks = [
        fork(save_shard, i, node, tmp_path / "meet", is_async) for i, node in enumerate(savers)
    ]
    ranks[killed].result()
    savers[killed].kill()
    ranks[1 - killed].result()
    state = {"w": torch.zeros_like(weights())}
    dcp.load(state, checkpoint_id=reader / "1/ck")
    assert torch.equal(state["w"], weights())

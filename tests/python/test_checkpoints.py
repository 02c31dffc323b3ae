"""How checkpoints commit on the mount: synced files outlive a node, and folders are renamed."""

import os

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from harness import eventually
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import tensorfs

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


def make_folder(folder, count):
    (folder / "sub/empty").mkdir(parents=True)
    (folder / "link").symlink_to("sub/0")
    for i in range(count):
        (folder / f"sub/{i}").write_text(str(i))


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_folder_is_renamed_without_moving_bytes(cluster):
    a, b, c = cluster(3)
    make_folder(b / "1/ck.tmp", 3)
    (b / "1/ck.tmp/large").write_bytes(BYTES)
    (b / "1/ck.tmp/sub").chmod(0o700)
    before = names_in(b / "1/ck.tmp")
    os.rename(c / "1/ck.tmp", c / "1/ck")
    assert sum(node.metric("tensorfs_received_bytes_total") for node in (a, b, c)) < MIB
    assert os.listdir(a / "1") == ["ck"] and names_in(a / "1/ck") == before
    assert (a / "1/ck/large").read_bytes() == BYTES and (a / "1/ck/link").read_text() == "0"
    assert (a / "1/ck/sub").stat().st_mode & 0o777 == 0o700


def watch_for_folder(node):
    with tensorfs.connect(node) as fs:
        (node / "1/watching").touch()
        while not (node / "1/ck").exists():
            assert sum(key.startswith("ck/") for key in fs.list(1)) in (0, 301)
    return len(os.listdir(node / "1/ck/sub"))


def test_no_reader_sees_part_of_a_renamed_folder(nodes, fork):
    a, b, c = nodes
    make_folder(b / "1/ck.tmp", 300)
    watchers = [fork(watch_for_folder, node) for node in (a, c)]
    eventually((b / "1/watching").exists)
    os.rename(b / "1/ck.tmp", b / "1/ck")
    assert [watcher.result() for watcher in watchers] == [301, 301]


def test_a_renamed_folder_outlives_the_node_that_wrote_it(nodes):
    a, b, _ = nodes
    (b / "1/ck.tmp").mkdir()
    write_synced(b / "1/ck.tmp/f", BYTES)
    os.rename(b / "1/ck.tmp", b / "1/ck")
    b.kill()
    eventually(lambda: os.listdir(a / "1") == ["ck"] and (a / "1/ck/f").exists())
    assert (a / "1/ck/f").read_bytes() == BYTES


def test_open_files_and_working_folders_move_with_a_folder(pair, step, monkeypatch):
    a, b = (node / step for node in pair)
    (a / "old/sub").mkdir(parents=True)
    monkeypatch.chdir(a / "old/sub")
    with open("log", "w") as log:
        os.rename(a / "old", a / "new")
        log.write("after")
    with open("more", "w") as more:
        more.write(os.getcwd())
    assert (b / "new/sub/log").read_text() == "after"
    assert (b / "new/sub/more").read_text() == str(a / "new/sub")
    assert os.listdir(b) == ["new"]


def test_a_folder_replaces_only_an_empty_one_of_its_step(pair, step):
    a, b = (node / step for node in pair)
    for name in "old", "full", "empty":
        (a / name).mkdir()
    (a / "old/x").write_text("x")
    (b / "full/y").write_text("y")
    with pytest.raises(OSError, match="not empty"):
        os.rename(a / "old", a / "full")
    with pytest.raises(OSError, match="cross-device"):
        os.rename(a / "old", pair[0] / "1/old")
    os.rename(a / "old", a / "empty")
    assert names_in(b) == ["empty", "empty/x", "full", "full/y"]

"""Values move from a GPU to the host and on to a disk, and come back unnoticed."""

import errno
import os

import numpy as np
import pytest
from harness import BUILD, eventually
from harness.command import run_json
from harness.threads import in_background
from harness.values import KIB, MIB, assert_whole, named, put_each, usage, value_of

import tensorfs


class Disk:
    """A node that spills to a disk whose faults the test orders, and a second with room."""

    def __init__(self, cluster, folder, *flags):
        self.folder, self._orders = folder / "spill", folder / "orders"
        self.nodes = cluster(1, *flags)
        env = {
            "LD_PRELOAD": str(BUILD / "tests/fs/store/libbad_disk.so"),
            "TENSORFS_TEST_DISK": str(self._orders),
        }
        self.node = self.nodes.add(
            "--host-memory", "16M", "--spill", str(self.folder), "--spill-size", "64M", env=env
        )
        self.far, self.fs = (tensorfs.connect(node) for node in self.nodes)

    def order(self, fault):
        self._orders.write_text(fault)


def diagnosis(node, check, status):
    return [
        found for found in run_json("doctor", node.mount, status=status) if found["check"] == check
    ]


def is_readable(fs, key):
    try:
        fs.get("s", key)
    except OSError:
        return False
    return True


@pytest.fixture
def disk(cluster, tmp_path):
    disk = Disk(cluster, tmp_path)
    yield disk
    disk.order("")


@pytest.mark.parametrize("size", [100_001, 3 * MIB + 7, 4 * MIB])
def test_published_values_come_back_for_every_kind_of_reader(disk, size):
    put_each(disk.fs, "s", keys := named(48 * MIB // size), size)
    assert usage(disk.node, "s")["DISK"] >= 32 * MIB - size
    for fs, first in (disk.fs, 0), (disk.far, 4):
        part, stream, whole, file = keys[first : first + 4]
        assert np.array_equal(fs.get("s", part, index=np.s_[5::3]), value_of(part, size)[5::3])
        out = fs.get("s", stream, out=np.zeros(size, np.uint8), budget=MIB)
        assert np.array_equal(out, value_of(stream, size))
        assert_whole(fs, "s", [whole], size)
        assert (disk.nodes[fs is disk.fs] / "s" / file).read_bytes() == bytes(value_of(file, size))
    got = disk.far.get_many("s", keys)
    assert all(np.array_equal(got[key].numpy(), value_of(key, size)) for key in keys)
    assert_whole(disk.fs, "s", keys, size)


def test_spilled_values_are_renamed_handed_over_and_used_as_bases(disk):
    old = value_of("w", 2 * MIB)
    disk.fs.put(1, "w", old, base="none")
    disk.far.get(1, "w")
    put_each(disk.fs, "s", keys := named(12), 3 * MIB)
    (new := old.copy())[77] += 1
    disk.fs.put(2, "w", new, base=(1, "w"))
    assert np.array_equal(disk.far.get(2, "w"), new)
    assert disk.nodes[0].metric("tensorfs_rebuilt_bytes_total") == 2 * MIB
    os.rename(disk.node / "s/k0", disk.node / "s/moved")
    disk.fs.stop()
    assert_whole(disk.far, "s", keys[1:], 3 * MIB)
    assert np.array_equal(disk.far.get("s", "moved"), value_of("k0", 3 * MIB))


def test_a_node_that_stops_hands_more_than_a_pool_to_one_that_spills(disk):
    put_each(disk.far, "s", keys := named(12), 4 * MIB)
    disk.far.stop()
    assert_whole(disk.fs, "s", keys, 4 * MIB)


def test_reading_spilled_values_evicts_none_under_a_quota(disk):
    disk.fs.configure("kv", cache=True, quota="24M")
    disk.nodes[0].stop()
    put_each(disk.fs, "kv", keys := named(22), MIB)
    assert_whole(disk.fs, "kv", keys, MIB)
    assert all(disk.fs.exists("kv", keys))


def test_a_put_that_waits_for_a_stuck_disk_keeps_its_timeout(disk):
    put_each(disk.fs, "s", named(16), MIB)
    disk.order("s")
    with pytest.raises(TimeoutError, match="no room was made"):
        disk.fs.put("s", "more", bytes(MIB), timeout=0.5)


def test_a_cache_spills_and_is_dropped_from_the_disk_in_turn(cluster, tmp_path):
    [node] = cluster(1, "--host-memory", "8M", "--spill", str(tmp_path), "--spill-size", "16M")
    fs = tensorfs.connect(node)
    fs.configure("kv", cache=True)
    put_each(fs, "kv", keys := named(100), MIB)
    assert fs.exists("kv", keys) == [False] * 76 + [True] * 24
    assert_whole(fs, "kv", keys[90:] + keys[80:84], MIB)
    put_each(fs, "weights", names := named(22), MIB)
    assert_whole(fs, "weights", names, MIB)


def test_a_full_disk_refuses_more_and_loses_nothing(disk):
    put_each(disk.fs, "s", keys := named(80), MIB)
    with pytest.raises(OSError, match="64 MiB of --spill-size 64 MiB is in use too") as failure:
        disk.fs.put("s", "more", bytes(MIB))
    assert failure.value.errno == errno.ENOSPC
    for fs in disk.far, disk.fs:
        assert_whole(fs, "s", keys, MIB)
    assert usage(disk.node, "s")["DISK"] == 64 * MIB
    disk.fs.remove("s")
    put_each(disk.fs, "s", keys, MIB)


@pytest.mark.parametrize("fault", ["write", "read", "change"])
def test_a_disk_that_fails_a_write_loses_nothing(disk, fault):
    put_each(disk.fs, "s", keys := named(16), MIB)
    disk.order(fault)
    with pytest.raises(OSError, match=f"cannot write the spill file in {disk.folder}"):
        disk.fs.put("s", "more", bytes(MIB))
    assert "tensors stay in memory" in disk.node.sys("events")
    [spill], [pool] = (diagnosis(disk.nodes[0], check, 1) for check in ("spill", "pools"))
    assert f"on b, cannot write the spill file in {disk.folder}" in spill["finding"]
    assert spill["verdict"] == "failure" and "another disk" in spill["mend"]
    assert "the host pool of b is full" in pool["finding"]
    assert_whole(disk.far, "s", keys, MIB)


@pytest.mark.parametrize("fault", ["read", "change"])
def test_a_failed_read_is_an_error_until_the_disk_recovers(disk, fault):
    put_each(disk.fs, "s", keys := named(24), MIB)
    disk.fs.unlink("s", keys[16:])
    disk.order(fault)
    for fs in disk.fs, disk.far:
        with pytest.raises(OSError, match="cannot read the spill file") as failure:
            fs.get("s", "k0")
        assert failure.value.errno == errno.EIO
    assert "cannot read the spill file" in diagnosis(disk.node, "spill", 1)[0]["finding"]
    disk.order("")
    eventually(lambda: is_readable(disk.far, "k0"))
    failures = int(disk.node.metric("tensorfs_spill_failures_total"))
    assert failures and diagnosis(disk.node, "spill", 0)[0]["finding"].endswith(f": {failures}")
    assert_whole(disk.fs, "s", keys[:16], MIB)


def test_a_cached_value_that_cannot_be_read_is_a_miss(disk):
    disk.fs.configure("kv", cache=True)
    put_each(disk.fs, "kv", keys := named(4), MIB)
    disk.fs.put("s", "w", bytes(16 * MIB))
    disk.fs.remove("s")
    disk.order("change")
    assert disk.fs.get_many("kv", keys[:2], missing="skip") == {}
    assert disk.far.get_many("kv", keys[2:], missing="skip") == {}
    assert disk.fs.list("kv") == []


def test_a_stuck_disk_holds_up_nobody_for_good(disk):
    put_each(disk.fs, "s", keys := named(20), MIB)
    disk.fs.unlink("s", "k19")
    disk.order("stuck")
    read = in_background(disk.fs.get, "s", "k0")
    eventually(lambda: disk.node.table("waiting"))
    put = in_background(disk.fs.put, "s", "more", bytes(4 * MIB))
    eventually(lambda: len(disk.node.table("waiting")) == 2)
    assert_whole(disk.far, "s", keys[15:19], MIB)
    for call in read, put:
        with pytest.raises(OSError, match="does not answer"):
            call.result()
    assert "does not answer" in diagnosis(disk.node, "spill", 1)[0]["finding"]
    disk.order("")
    eventually(lambda: is_readable(disk.far, "k0"))
    assert diagnosis(disk.node, "spill", 0)[0]["verdict"] == "ok"
    assert_whole(disk.far, "s", keys[:19], MIB)


def test_the_file_has_no_name_and_gives_its_space_back(disk):
    def spilled_bytes():
        links = list(os.scandir(f"/proc/{disk.node.pid}/fd"))
        [link] = [link for link in links if str(disk.folder) in os.readlink(link)]
        return os.stat(link.path).st_blocks * 512

    put_each(disk.fs, "s", named(40), MIB)
    assert spilled_bytes() >= 24 * MIB and not os.listdir(disk.folder)
    disk.fs.remove("s")
    eventually(lambda: spilled_bytes() < MIB)


def test_a_folder_that_will_not_do_stops_the_start(tmp_path):
    (file := tmp_path / "file").touch()
    with pytest.raises(OSError, match=str(file)):
        tensorfs.start(spill=file)
    with pytest.raises(OSError, match="--spill-size needs --spill"):
        tensorfs.start(spill_size="1G")


def test_only_cached_values_leave_a_gpu_without_spill(gpu_cluster):
    [node] = gpu_cluster(1, "--gpu-memory", "8M", "--host-memory", "8M", mounted=False)
    fs = tensorfs.connect(node)
    fs.configure("kv", cache=True)
    put_each(fs, "kv", keys := named(40), 512 * KIB, device="cuda:0")
    assert fs.exists("kv", keys) == [False] * 8 + [True] * 32
    assert [usage(node, "kv")[tier] for tier in ("GPU", "HOST")] == [8 * MIB] * 2
    assert_whole(fs, "kv", keys[10:14], 512 * KIB)
    put_each(fs, "s", named(8), MIB, device="cuda:0")
    with pytest.raises(OSError, match="the cuda:0 pool has no room"):
        fs.put("s", "more", bytes(MIB), device="cuda:0")


def test_published_values_go_from_a_gpu_to_the_disk_and_back(gpu_cluster, tmp_path):
    flags = "--gpu-memory", "8M", "--host-memory", "8M", "--spill", str(tmp_path)
    nodes = gpu_cluster(2, *flags, mounted=False)
    a, b = (tensorfs.connect(node) for node in nodes)
    put_each(a, "s", keys := named(32), MIB, device="cuda:0")
    counts = usage(nodes[0], "s")
    assert (counts["GPU"], counts["KEPT"]) == (8 * MIB, 32 * MIB) and counts["DISK"] >= 16 * MIB
    for fs in a, b:
        for key in keys:
            fs.put("back", key, on_gpu := fs.view("s", key, device="cuda:0"), device="cpu")
            assert on_gpu.device == "cuda:0"
        assert_whole(fs, "back", keys, MIB)
        fs.remove("back")

"""State folders that the release's daemon wrote, opened by today's."""

import errno
import os

import pytest
from harness import TENSORFS, eventually
from harness.driver import DOUBLES

import tensorfs

SETTINGS = {"timeout": b"12.5", "ttl": b"3600", "copies": b"1", "device": b"cpu"}


def upgrade(*nodes):
    for node in nodes:
        node.program = TENSORFS
        node.start()


def settings_of(step):
    return {name: os.getxattr(step, f"user.tensorfs.{name}") for name in SETTINGS}


def test_steps_lost_keys_and_incarnations_outlive_a_crash(release, cluster):
    [a] = cluster(1, "--copies", "2", program=release.command)
    a.stop()
    a.start()
    (a / "tuned").mkdir()
    for name, value in SETTINGS.items():
        os.setxattr(a / "tuned", f"user.tensorfs.{name}", value)
    settings = settings_of(a / "tuned")
    (a / "7/.abort").write_text("loss is NaN")
    with tensorfs.connect(a) as fs:
        fs.put("tuned", "small", b"abc")
        fs.put("tuned", "published-last", bytes(1 << 20))
    # Records are committed in order, a moment after they are made.
    eventually(lambda: b"published-last" in (a.state / "data.mdb").read_bytes(), "the commit")
    started = {row["INCARNATION"]: row["STARTED"] for row in a.table("incarnations")}
    crashed = a.status("incarnation")
    [left] = started.keys() - {crashed}
    a.kill()

    upgrade(a)
    assert settings_of(a / "tuned") == settings
    assert [row["STEP"] for row in a.table("aborted")] == ["7"]
    assert (a / "7/.abort").read_text().strip() == "loss is NaN"
    assert sorted(tuple(row.values())[:4] for row in a.table("lost")) == [
        ("tuned", "published-last", "1048576", crashed),
        ("tuned", "small", "3", crashed),
    ]
    for path, number in ("tuned/small", errno.ESTALE), ("7/any", errno.ECANCELED):
        with pytest.raises(OSError) as caught:
            (a / path).read_bytes()
        assert caught.value.errno == number
    rows = {row["INCARNATION"]: (row["STARTED"], row["STATE"]) for row in a.table("incarnations")}
    assert rows.pop(a.status("incarnation"))[1] == "current"
    assert rows == {left: (started[left], "left"), crashed: (started[crashed], "crashed")}


def device_ids(node):
    rows = node.table("topology")
    return {(row["NODE"], row["NAME"]): row["ID"] for row in rows if row["KIND"] == "gpu"}


def test_nodes_keep_their_device_ids_in_whatever_order_they_return(release, cluster, tmp_path):
    if not (DOUBLES / "libcuda.so.1").exists():
        pytest.skip(f"the CUDA double is not built in {DOUBLES}")
    env = {"LD_LIBRARY_PATH": str(DOUBLES), "CUDA_DOUBLE_DIR": str(tmp_path)}
    a, b, c = cluster(3, "--gpus", "0,1", env=env, program=release.command)
    before, view = device_ids(a), int(a.status("view"))
    assert len(set(before.values())) == 6
    for node in c, b, a:
        node.stop()

    upgrade(a, c, b)
    eventually(lambda: [row["STATE"] for row in a.table("nodes")] == ["up"] * 3, "all to join")
    assert device_ids(a) == before
    assert int(a.status("view")) > view

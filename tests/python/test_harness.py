"""The fixtures that every other Python test trusts."""

import os
import signal
import time

import pytest
from harness import Cluster, eventually
from harness.deadline import deadline


def test_a_pair_exchanges_a_file_and_counts_it(pair, step):
    a, b = pair
    payload = bytes(range(256)) * 4096
    (a / step / "key").write_bytes(payload)
    assert (b / step / "key").read_bytes() == payload
    eventually(lambda: a.metric('tensorfs_sent_bytes_total{transport="tcp"}') >= len(payload))


def test_a_killed_lead_starts_again_with_a_new_incarnation(cluster):
    a, b = cluster(2)
    before = a.status("incarnation")
    a.kill()
    a.start()
    (a / "1/key").write_text("again")
    assert (b / "1/key").read_text() == "again"
    assert a.status("incarnation") != before


def test_a_crash_fails_the_test_and_leaves_nothing():
    cluster = Cluster()
    cluster.add()
    cluster.add().freeze()
    cluster[0].daemon.send_signal(signal.SIGKILL)
    with pytest.raises(AssertionError, match="exit statuses"):
        cluster.close()
    assert not cluster.folder.exists()


def test_a_deadline_ends_a_wait():
    with pytest.raises(pytest.fail.Exception, match="not finished"), deadline(0.05):
        time.sleep(60)


def test_a_gpu_node_keeps_a_step_on_its_gpu(gpu_cluster):
    a, b = gpu_cluster(2)
    (a / "1").mkdir()
    os.setxattr(a / "1", "user.tensorfs.device", b"cuda:0")
    (a / "1/key").write_bytes(b"x" * 100_000)
    assert (b / "1/key").read_bytes() == b"x" * 100_000
    assert b.metric('tensorfs_pool_used_bytes{space="cuda:0"}') >= 100_000

"""Daemons of the release and of today under one prefix of a real etcd."""

import socket
import subprocess

import pytest
from harness import Node, eventually, require_program, run
from harness.node import TENSORFS, TIED_TO_PARENT


@pytest.fixture
def flags(tmp_path):
    """Those of a node that uses an etcd of this test's own."""
    require_program("etcd", "etcd-server")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        client, peer = (f"127.0.0.1:{held.getsockname()[1]}" for held in (a, b))
    options = {
        "data-dir": tmp_path / "etcd",
        "listen-client-urls": f"http://{client}",
        "advertise-client-urls": f"http://{client}",
        "listen-peer-urls": f"http://{peer}",
    }
    command = [*TIED_TO_PARENT, "etcd", *(f"--{name}={value}" for name, value in options.items())]
    log = tmp_path / "etcd.log"
    with log.open("wb") as output, subprocess.Popen(command, stderr=output) as server:
        try:
            eventually(lambda: "ready to serve" in log.read_text(), "etcd to start")
            yield [
                *("--discovery", f"etcd://{client}", "--secret-file", tmp_path / "secret"),
                *("--peer-timeout", "2", "--gpus", "none"),
            ]
        finally:
            server.kill()


@pytest.mark.parametrize("old_is_first", [True, False])
def test_the_old_daemon_and_todays_refuse_each_other(
    release, flags, cluster, tmp_path, old_is_first
):
    first, second = (release.command, TENSORFS) if old_is_first else (TENSORFS, release.command)
    [a] = cluster(1, *flags, program=first)
    view = a.status("view")
    (tmp_path / "mount").mkdir()
    command = [*TIED_TO_PARENT, second, "mount", "-f", tmp_path / "mount"]
    output = run(*command, "--state", tmp_path / "state", *flags, status=1)
    assert ("run a release that" if old_is_first else "another secret or version") in output
    assert (a.status("view"), a.status("frozen")) == (view, "no")


def test_todays_daemon_keeps_the_numbers_that_the_old_ones_left(release, flags, cluster):
    old = cluster(0, *flags, program=release.command)
    a = old.add("--host-id", "one")
    b = Node(old.folder, "b", [*flags, "--host-id", "two"], a.env, release.command)
    old.nodes.append(b)
    b.start()
    view = int(b.status("view"))
    a.stop()
    b.stop()

    # Alone in a new table, it would have partition 0.
    b.program = TENSORFS
    b.start()
    assert {(row["NODE"], row["PARTITION"]) for row in b.table("topology")} == {("b", "1")}
    assert int(b.status("view")) > view

"""Today's command against a daemon of the release, as after an upgrade without a restart."""

from harness import PATIENCE_S
from harness.command import run, run_json


def test_todays_command_observes_and_unmounts_the_old_daemon(release, cluster):
    [a] = cluster(1, program=release.command)
    (a / "7/w").write_text("tensor")
    assert [node["keys"] for node in run_json("status", a.mount)["nodes"]] == [1]
    assert run("sys", a.mount, "nodes").stdout == (a / ".sys/nodes").read_text()
    assert "older than this command" in run("ls", a / "7", status=1).stderr
    assert "dropped 1 key" in run("umount", a.mount).stdout
    assert a.daemon.wait(PATIENCE_S) == 0

"""Today's command against a daemon of the release, as after an upgrade without a restart."""

import subprocess
from concurrent import futures

import programs
import safetensors.numpy
from harness import PATIENCE_S
from harness.command import run, run_json
from harness.node import TENSORFS
from harness.threads import in_background, together

import tensorfs
from tensorfs._weights import _versions
from tensorfs.torch import put_state_dict


def test_todays_command_observes_and_unmounts_the_old_daemon(release, cluster):
    [a] = cluster(1, program=release.command)
    (a / "7/w").write_text("tensor")
    assert [node["keys"] for node in run_json("status", a.mount)["nodes"]] == [1]
    assert run("sys", a.mount, "nodes").stdout == (a / ".sys/nodes").read_text()
    assert "dropped 1 key" in run("umount", a.mount).stdout
    assert a.daemon.wait(PATIENCE_S) == 0


def test_todays_command_saves_the_old_daemons_tensors(release, cluster, tmp_path):
    [a] = cluster(1, program=release.command)
    (a / "7/layers%2Fw").write_text("tensor")
    (a / "7/link").symlink_to("layers/w")
    assert [label["key"] for label in run_json("ls", a / "7")] == ["layers/w"]
    run("save", a / "7", tmp_path / "7.safetensors")
    saved = safetensors.numpy.load_file(tmp_path / "7.safetensors")
    assert {key: value.tobytes() for key, value in saved.items()} == {"layers/w": b"tensor"}
    assert "go through its mount" in run("ls", f"{a.status('socket')}/7", status=1).stderr


def test_todays_library_runs_collectives_on_the_old_daemon(release, cluster):
    [a] = cluster(1, program=release.command)
    together(lambda rank: programs.be_rank(tensorfs.connect(a), 1, rank), 2)


def test_the_old_daemon_and_todays_refuse_each_other(release, cluster, tmp_path):
    def refusal(command, lead):
        folder = tmp_path / lead.status("incarnation")
        (folder / "mount").mkdir(parents=True)
        flags = "--state", folder / "state", "--secret-file", folder / "secret", "--gpus", "none"
        result = subprocess.run(
            [command, "mount", folder / "mount", *flags, "--join", lead.status("address")],
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )
        assert result.returncode == 1
        return result.stderr

    [old], [new] = cluster(1, program=release.command), cluster(1)
    assert "protocol version 2 at the newest, and this node 3" in refusal(TENSORFS, old)
    assert "protocol version 3, and this node 2" in refusal(release.command, new)


def test_todays_writers_take_turns_on_the_old_daemon(release, cluster):
    fs = tensorfs.connect(cluster(1, program=release.command)[0])
    with _versions.locked(fs, "w", None):
        second = in_background(put_state_dict, fs, "w", {"epoch": 1})
        assert not futures.wait([second], 0.3).done
    assert second.result(PATIENCE_S) == 1

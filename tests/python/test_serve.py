"""The command on nodes that `tensorfs serve` started in the background."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, CHECKOUT, PATIENCE_S, TENSORFS, eventually, require_program
from harness.cluster import NOT_INHERITED
from harness.command import run, run_json

SMALL = ["--gpus", "none", "--host-memory", "64M", "--peer-timeout", str(PATIENCE_S)]
OWNER, MEMBER, STRANGER, GROUP = 64001, 64002, 64003, 64000


def status(path):
    return dict(line.split(None, 1) for line in run("sys", path, "status").stdout.splitlines())


def process_state(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    return "Z"


class Host:
    """A folder that any user may write to, and the nodes that are served in it."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tensorfs-")).resolve()
        self.folder.chmod(0o777)
        self.pids = {}

    def serve(self, name, *flags, socket=None, **options):
        socket = socket or self.folder / f"{name}.sock"
        pid_file = self.folder / f"{name}.pid"
        own = ["--name", name, "--state", self.folder / name, "--pid-file", pid_file]
        done = run("serve", "--socket", socket, *own, *SMALL, *flags, **options)
        self.pids[socket] = int(pid_file.read_text())
        assert done.stdout == f"{socket}\n"
        return socket

    def pair(self, *flags):
        flags = [*flags, "--listen", "127.0.0.1:0", "--secret-file", self.folder / "secret"]
        a = self.serve("a", *flags)
        return a, self.serve("b", *flags, "--join", status(a)["address"])

    def kill(self, socket):
        pid = self.pids.pop(socket)
        if process_state(pid) != "Z":
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: process_state(pid) == "Z", "the daemon to end")

    def freeze(self, socket):
        os.kill(self.pids[socket], signal.SIGSTOP)
        eventually(lambda: process_state(self.pids[socket]) == "T", "the daemon to freeze")

    def put(self, step, name="w", **options):
        np.save(self.folder / name, np.arange(4096, dtype=np.float32))
        return run("load", self.folder / f"{name}.npy", step, **options)

    def user(self, uid, groups=()):
        """Options for run(), with a copy of the command that the user can reach."""
        if os.geteuid():
            pytest.skip("only root can act as other users")
        if not (self.folder / "tensorfs").exists():
            for file in TENSORFS, BUILD / "client/libtensorfs.so.1":
                shutil.copy(file, self.folder)
        return {
            "executable": self.folder / "tensorfs",
            "user": uid,
            "group": uid,
            "extra_groups": list(groups),
            "cwd": self.folder,
            "env": os.environ | {"LD_LIBRARY_PATH": str(self.folder)},
        }


@pytest.fixture
def host(monkeypatch):
    for name in NOT_INHERITED:
        monkeypatch.delenv(name, raising=False)
    host = Host()
    yield host
    for socket in list(host.pids):
        host.kill(socket)
    shutil.rmtree(host.folder)


def isolated(setup, *words, status=0):
    """Runs the command in a mount namespace that the shell line `setup` has changed."""
    require_program("unshare", "util-linux")
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("only root can make a mount namespace")
    command = ["unshare", "--mount", "sh", "-ec", f'{setup}; exec "$@"', "sh", TENSORFS, *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout


def by_check(findings):
    return {finding["check"]: finding for finding in reversed(findings)}


def test_tensors_move_through_paths_that_start_with_a_socket(host):
    a, b = host.pair()
    host.put(a / "7/layer")
    run("wait", b / "7/layer/w", "--timeout", PATIENCE_S)
    run("wait", b / "7/absent", "--timeout", 0, status=3)
    [label] = run_json("ls", b)
    assert (label["step"], label["key"], label["holders"]) == ("7", "layer/w", ["a"])
    [shown] = run_json("show", "b.sock/7/layer%2Fw", cwd=host.folder)
    assert (shown["max"], shown["holders"]) == (4095, ["a", "b"])
    run("save", b / "7/layer/w", host.folder / "out.npy")
    assert np.array_equal(np.load(host.folder / "out.npy"), np.arange(4096))
    for absent in "8", "7/other":
        assert "No such file" in run("ls", b / absent, status=1).stderr
    with subprocess.Popen([TENSORFS, "barrier", a / "meet", "--rank=0", "--size=2"]) as other:
        run("barrier", b / "meet", "--rank", 1, "--size", 2)
        assert other.wait(PATIENCE_S) == 0


def test_the_cluster_is_observed_through_a_socket(host):
    a, b = host.pair()
    assert [node["name"] for node in run_json("nodes", b)] == ["a", "b"]
    run("nodes", b, "c", status=3)
    assert "node b" in run("topology", a).stdout
    with subprocess.Popen([TENSORFS, "wait", b / "7/w", "--timeout", str(PATIENCE_S)]) as waiter:
        eventually(lambda: "tensorfs" in run("sys", b, "waiting").stdout, "the waiter to show")
        [row] = run_json("status", a)["waiters"]
        assert (row["node"], row["pid"], row["reason"]) == ("b", waiter.pid, "unpublished")
        assert run_json("top", a, "--interval", 0.1)["waiter_count"] == 1
        assert "wait 7/w" in run("trace", a, "--seconds", 0.1).stdout
        host.put(a / "7")
        assert waiter.wait(PATIENCE_S) == 0


def test_a_dead_member_is_forgotten_through_a_socket(host):
    a, b = host.pair("--peer-timeout", "2")
    host.kill(b)
    eventually(lambda: "unreachable" in run("nodes", a).stdout, "a to miss b")
    assert run("nodes", a, "--forget", "b").stdout == "forgot node b\n"
    assert [node["name"] for node in run_json("nodes", a)] == ["a"]


def test_a_mount_and_its_socket_give_the_same(cluster):
    [a] = cluster(1)
    socket = Path(a.status("socket"))
    (a / "7/w").write_text("tensor")
    (a / "7/link").symlink_to("w")
    (a / "8").mkdir()
    assert [label["key"] for label in run_json("ls", socket)] == ["w"]
    assert run_json("ls", socket) == run_json("ls", a.mount)
    assert run_json("ls", socket / "8") == run_json("ls", a / "8") == []
    tables = set(os.listdir(a / ".sys"))
    assert set(run("sys", a.mount).stdout.split()) == tables
    assert set(run("sys", socket).stdout.split()) == tables - {"caller"}
    for path in a.mount, socket:
        assert run("sys", path, "nodes").stdout == (a / ".sys/nodes").read_text()
        for name in "absent", "../7/w", "inquiry", "":
            assert f"no table '{name}'" in run("sys", path, name, status=1).stderr
    assert by_check(run_json("doctor", socket))["proc"]["verdict"] == "absent"
    run("umount", socket)
    assert a.daemon.wait(PATIENCE_S) == 0
    assert not os.path.ismount(a.mount)


def test_a_mount_is_observed_and_stopped_without_its_socket(cluster):
    [a] = cluster(1)
    hide = f"mount -t tmpfs none {a.state}"
    for command in "status", "nodes", "topology", "sys", "doctor":
        assert isolated(hide, command, a.mount)
    isolated(hide, "stop", a.mount)
    assert a.daemon.wait(PATIENCE_S) == 0


def test_stop_hands_over_and_frees_the_state_folder(host):
    a, b = host.pair()
    host.put(b / "7")
    run("stop", b)
    state = os.open(host.folder / "b", os.O_RDONLY)
    fcntl.flock(state, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(state)
    assert not b.exists()
    assert run_json("show", a / "7/w")[0]["max"] == 4095
    assert "dropped" in run("stop", a).stdout
    assert "no node's socket is there" in run("stop", a, status=1).stderr


def test_stop_refuses_to_lose_a_tensor_unless_forced(host):
    a, b = host.pair("--handover-timeout", "0.2")
    host.put(b / "7")
    host.freeze(a)
    refusal = run("stop", b, status=1).stderr
    assert "still running" in refusal
    assert "mount" not in refusal
    assert status(b)["keys"] == "1"
    assert "dropped" in run("stop", b, "--force").stdout
    assert not b.exists()


def test_an_interrupted_stop_leaves_the_node_running(host):
    long = str(2 * PATIENCE_S)
    a, b = host.pair("--handover-timeout", long, "--peer-timeout", long)
    host.put(b / "7")
    host.freeze(a)
    # The one of two that is refused shows that the other's hand-over has begun.
    command = [TENSORFS, "stop", b, "--force"]
    stops = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    eventually(lambda: any(stop.poll() for stop in stops), "one stop to be refused")
    for stop in stops:
        stop.send_signal(signal.SIGINT)
    assert "stopping already" in "".join(stop.communicate(timeout=PATIENCE_S)[1] for stop in stops)
    assert {stop.returncode for stop in stops} == {1, -signal.SIGINT}
    eventually(lambda: "still running" in run("sys", b, "events").stdout, "the hand-over to end")
    assert status(b)["keys"] == "1"


def test_a_killed_nodes_socket_is_explained_and_cleared(host):
    a, other = host.serve("a"), host.serve("other")
    host.kill(a)
    env = os.environ | {"TENSORFS_SOCKET": str(other)}
    for command in "status", "nodes", "topology", "top", "trace", "sys", "ls":
        assert f"{a} has died; start it again" in run(command, a, status=1, env=env).stderr
    assert "has died" in by_check(run_json("doctor", a, status=1, env=env))["mount"]["finding"]
    host.serve("a")
    host.kill(a)
    run("stop", a, env=env)
    assert not a.exists()
    for command in "stop", "status", "ls":
        run(command, a, status=1, env=env)
    assert status(other)["name"] == "other"


def test_stop_leaves_a_file_that_is_no_socket(host):
    (host.folder / "file").write_text("kept")
    run("stop", host.folder / "file", status=1)
    assert (host.folder / "file").read_text() == "kept"


def test_the_environment_names_the_default_node(host):
    a, b = host.serve("a"), host.serve("b")
    host.put(a / "7")
    env = os.environ | {"TENSORFS_SOCKET": str(a)}
    both = env | {"TENSORFS_MOUNT": str(b)}
    assert [run_json("status", env=each)["node"] for each in (env, both)] == ["a", "b"]
    assert run_json("status", b, env=env)["node"] == "b"
    assert [label["key"] for label in run_json("ls", env=env)] == ["w"]
    assert run("sys", "nodes", env=env).stdout == run("sys", a, "nodes").stdout
    run("umount", env=both)
    assert (a.exists(), b.exists()) == (True, False)
    run("stop", env=env)
    assert not a.exists()


def test_plain_umount_never_means_the_socket_in_the_environment(host):
    a = host.serve("a")
    # Should this host have a node at /tensorfs, the command does not see it.
    setup = f"while umount -lq /tensorfs; do :; done; export TENSORFS_SOCKET={a}; exec 2>&1"
    assert "no tensorfs is mounted at /tensorfs" in isolated(setup, "umount", status=1)
    assert status(a)["name"] == "a"


def test_a_socket_may_have_a_very_long_path(host):
    folder = host.folder.joinpath(*["long name " * 20] * 4)
    folder.mkdir(parents=True)
    a = host.serve("a", socket=folder / ("s" * 80))
    host.put(a / "7")
    assert run_json("ls", a / "7")[0]["holders"] == ["a"]
    host.kill(a)
    run("stop", a)
    run("stop", host.serve("a", socket=a))
    assert not a.exists()
    assert "80 in its last part" in run("serve", "--socket", f"{a}s", status=2).stderr


def test_serve_reads_a_mounts_settings_and_mounts_nothing(host):
    settings = host.folder / "tensorfs.conf"
    settings.write_text(f"mountpoint = {host.folder}/mnt\ncluster-id = blue\npartition = 4\n")
    a = host.serve("a", "--config", settings, "--par", "5")
    assert (status(a)["cluster"], status(a)["mount"]) == ("blue", "-")
    assert "partition 5" in run("topology", a).stdout
    assert not (host.folder / "mnt").exists()
    settings.write_text("socket = a.sock\n")
    assert "starts with /" in run("serve", "--config", settings, status=2).stderr


def test_an_ordinary_user_serves_and_only_that_user_stops(host):
    owner, member = host.user(OWNER, [GROUP]), host.user(MEMBER, [GROUP])
    a = host.serve("a", "--allow-group", GROUP, **owner)
    assert status(a)["uid"] == str(OWNER)
    host.put(a / "7", **member)
    assert "only the node's owner" in run("stop", a, "--force", status=1, **member).stderr
    assert "dropped" in run("stop", a, **owner).stdout
    assert not a.exists()


def test_a_refused_user_is_not_passed_on_to_another_node(host):
    stranger = host.user(STRANGER)
    a, own = host.serve("a"), host.serve("own", **stranger)
    stranger["env"]["TENSORFS_SOCKET"] = str(own)
    for words in ["stop", a], ["status", a], ["ls", a], ["barrier", a / "s", "--ra=0", "--si=1"]:
        assert "refuses this user" in run(*words, status=1, **stranger).stderr
    assert (status(a)["name"], status(own)["name"]) == ("a", "own")


def test_doctor_suggests_serve_and_does_not_miss_fuse_on_a_served_node(host):
    a = host.serve("a")
    no_fuse = "mount -t tmpfs none /dev"
    findings = by_check(json.loads(isolated(no_fuse, "doctor", a, "--json")))
    verdicts = [findings[check]["verdict"] for check in ("fuse", "mount", "proc")]
    assert verdicts == ["absent", "ok", "ok"]
    fuse = json.loads(isolated(no_fuse, "doctor", host.folder, "--json", status=1))[0]
    assert fuse["verdict"] == "failure"
    assert "tensorfs serve" in fuse["mend"]


def test_bash_completes_the_tables_of_a_node(host):
    script = 'source "$0"; COMP_WORDS=("$@") COMP_CWORD=3; _tensorfs "$1" "$4" "$3"'
    words = [CHECKOUT / "packaging/completion.bash", TENSORFS, "sys", host.serve("a"), "tra"]
    command = ["bash", "-c", script + '; echo "${COMPREPLY[@]}"', *words]
    assert subprocess.check_output(command, timeout=PATIENCE_S) == b"traffic transfers\n"

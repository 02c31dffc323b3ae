"""tensorfs.start(): nodes without a mount, which end with the program that started them."""

import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_S, eventually

import tensorfs

SMALL = {"gpus": "none", "host_memory": "64M", "peer_timeout": PATIENCE_S / 2}
PROGRAM = f"""
import os, sys, tensorfs
fs = tensorfs.start(**{SMALL})
print(fs.mount, flush=True)
if sys.argv[1] == "fork" and not os.fork():
    sys.exit()
if sys.argv[1] == "fork":
    os.wait()
for line in sys.stdin:
    fs.put(1, "k", line.encode())
    print(bytes(fs.get(1, "k")).decode(), end="", flush=True)
"""


def status(fs):
    return dict(line.split(None, 1) for line in fs.sys("status").splitlines())


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "XDG_CONFIG_HOME", "TF_CONFIG", "TENSORFS_SOCKET", "TENSORFS_MOUNT":
        monkeypatch.delenv(name, raising=False)
    started = []

    def start(**settings):
        started.append(tensorfs.start(**SMALL | settings))
        return started[-1]

    yield start
    for fs in reversed(started):
        if os.path.exists(fs.mount):
            fs.stop(force=True)


@pytest.fixture
def program():
    """Runs PROGRAM, and gives it with a connection to its node."""
    running = []

    def launch(mode):
        process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, mode],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        running.append(process)
        return process, tensorfs.connect(process.stdout.readline().strip())

    yield launch
    for process in running:
        process.kill()
        process.communicate()


def test_two_nodes_move_a_tensor_over_tcp(start):
    a = start(name="a", listen="127.0.0.1:0")
    b = start(name="b", join=a.address)
    x = np.arange(2**20, dtype=np.float32)
    a.put(7, "x", x)
    got = b.view(7, "x")
    assert np.array_equal(got.numpy(), x) and got.transport == "tcp"
    assert [line.split()[0] for line in b.sys("nodes").splitlines()] == ["NAME", "a", "b"]
    assert status(a)["mount"] == "-"


def test_nodes_without_names_do_not_clash(start):
    first = start(listen="127.0.0.1:0")
    second = start(join=first.address)
    assert status(first)["name"] != status(second)["name"]
    assert status(second)["nodes"] == "2"


def test_a_node_that_does_not_listen_has_no_address_to_join(start):
    alone = start(join=None)
    assert alone.address == ""
    with pytest.raises(tensorfs.InvalidError, match=r"does not listen.*listen="):
        start(join=alone.address)


def test_keywords_are_the_commands_options(start, tmp_path):
    socket = tmp_path / "my node.sock"
    fs = start(socket=socket, state=tmp_path / "state", timeout=0.25, copies=None, page_cache=False)
    assert fs.mount == str(socket) and stat.S_ISSOCK(socket.stat().st_mode)
    assert status(fs)["timeout"] == "0.25"
    fs.stop()
    assert not socket.exists() and (tmp_path / "state/data.mdb").exists()


def test_it_can_mount_too(start, tmp_path):
    fs = start(mountpoint=tmp_path / "mount")
    fs.put(7, "greeting", b"hello")
    assert (tmp_path / "mount/7/greeting").read_text() == "hello"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"colour": "red"}, "there is no option --colour"),
        ({"host_memory": "lots"}, "--host-memory takes a size"),
        ({"listen": "nowhere"}, "--listen takes ADDR:PORT"),
        ({"parent": 1}, "takes no parent="),
    ],
)
def test_a_bad_keyword_is_named(start, settings, message):
    with pytest.raises(tensorfs.InvalidError, match=message):
        start(**settings)


def test_a_socket_is_never_taken_from_a_node_or_a_file(start, tmp_path):
    first = start(socket=tmp_path / "s")
    with pytest.raises(OSError, match="is in use"):
        start(socket=tmp_path / "s")
    first.put(1, "k", b"still here")
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(OSError, match="is not a socket"):
        start(socket=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_failed_start_leaves_nothing(start, tmp_path, monkeypatch):
    taken = start(listen="127.0.0.1:0").address
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    with pytest.raises(OSError, match=f"cannot start a node: .*{taken}"):
        start(listen=taken)
    assert not list((tmp_path / "scratch").iterdir())


def test_stop_hands_over_or_refuses(start):
    a = start(listen="127.0.0.1:0", host_memory="1M")
    b = start(join=a.address)
    b.put(7, "small", b"kept")
    b.put(7, "large", bytes(8 * 2**20))
    with pytest.raises(tensorfs.PoolFullError, match=r"still running, or it would lose .*7/large"):
        b.stop()
    b.unlink(7, "large")
    pid = int(status(b)["pid"])
    b.stop()
    assert not is_running(pid) and bytes(a.get(7, "small")) == b"kept"
    with pytest.raises(tensorfs.NotMountedError):
        b.list()


def test_it_outlives_the_thread_that_started_it(start):
    started = []
    thread = threading.Thread(target=lambda: started.append(start()))
    thread.start()
    thread.join()
    eventually(lambda: not os.path.exists(f"/proc/self/task/{thread.native_id}"))
    [fs] = started
    # The signal of the thread's end was pending before the first of these, so it has been read.
    fs.put(1, "k", b"alive")
    assert bytes(fs.get(1, "k")) == b"alive" and "leaving" not in fs.sys("events")


@pytest.mark.parametrize("end", ["exit", "kill"])
def test_it_ends_with_the_program(program, end):
    process, fs = program("plain")
    facts = status(fs)
    if end == "kill":
        process.kill()
        eventually(lambda: not is_running(facts["pid"]), "the node to end")
    process.communicate(timeout=PATIENCE_S)
    assert not is_running(facts["pid"]) and not os.path.exists(facts["state"])


def test_it_survives_a_forked_childs_exit_and_is_out_of_the_terminals_reach(program):
    process, fs = program("fork")
    assert os.getsid(int(status(fs)["pid"])) != os.getsid(process.pid)
    assert process.communicate("echo\n", timeout=PATIENCE_S)[0] == "echo\n"


def test_trim_gives_back_what_was_just_dropped(start):
    fs = start()
    buffer = fs.empty(1, "k", 100, "uint8")
    assert fs.trim() == 0
    del buffer
    assert fs.trim("cpu") == 32 << 20
    assert fs.trim() == 0
    with pytest.raises(OSError, match=r"Errno 19"):
        fs.trim("cuda:0")

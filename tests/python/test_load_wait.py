"""`tensorfs ls`, `wait` and `barrier`, which move no tensor."""

import contextlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE_S, TENSORFS, eventually
from harness.command import run, run_json, run_on_terminal
from test_load import ODD_NAMES, escaped, publish_array, sample

EDGE = "/job:localhost/replica:0/task:0/device:CPU:0;*;/job:localhost/task:0/device:CPU:0;x;0:0"


@pytest.fixture
def start():
    """Starts a command in the background, and ends it with the test."""
    with contextlib.ExitStack() as commands:

        def start_command(*words):
            command = subprocess.Popen(
                [TENSORFS, *map(str, words)], stderr=subprocess.PIPE, text=True
            )
            commands.enter_context(command)
            commands.callback(command.kill)
            return command

        yield start_command


def await_waiters(node, count):
    eventually(lambda: len(node.table("waiting")) == count, f"{count} waiters")


def write_to_a_full_disk():
    os.dup2(os.open("/dev/full", os.O_WRONLY), 1)


def test_ls_describes_without_moving(pair, step):
    a, b = pair
    publish_array(a / step / "w", sample("f4", (300, 100)))
    label = {"step": str(step), "key": "w", "dtype": "float32", "shape": [300, 100]}
    label |= {"size": 120000, "dead": False, "device": "cpu", "holders": ["a"]}
    assert run_json("ls", b / step) == [label]
    assert run_json("ls", b / step / "w") == [label]
    (b / step / "w").read_bytes()
    assert label | {"holders": ["a", "b"]} in run_json("ls", a.mount)


def test_ls_is_a_table_in_natural_order(pair, step):
    a, _ = pair
    publish_array(a / step / "h%2F10", sample("i8", ()))
    publish_array(a / step / "h%2F2", sample("f2", (32, 32)))
    (a / step / "hat").touch()
    assert run("ls", "h", cwd=a / step).stdout.splitlines() == [
        "STEP  KEY   DTYPE    SHAPE       SIZE  DEVICE  HOLDERS",
        f"{step}  h/2   float16  [32,32]    2 KiB  cpu     a",
        f"{step}  h/10  int64    []       8 bytes  cpu     a",
    ]
    assert len(run_json("ls", cwd=a / step)) == 3


def test_ls_keeps_names_as_text(pair, step):
    a, _ = pair
    for name in ODD_NAMES:
        (a / step / escaped(name)).write_text("x")
    (a / step / os.fsdecode(b"\xff")).write_text("x")
    listed = run_json("ls", a / step)
    assert {label["key"] for label in listed} == {*ODD_NAMES, r"\xff"}
    assert all(label["holders"] == ["a"] for label in listed)
    table = run("ls", a / step).stdout
    assert len(table.splitlines()) == 1 + len(listed)
    assert table.replace("\n", "").isprintable()
    assert r"é\x0a\x1b[31m\xc2\x9b" in run_on_terminal("ls", a / step)


def test_ls_gives_each_of_many_keys_its_own_holders(pair, step):
    a, b = pair
    for i in range(200):
        ((a, b)[i % 2] / step / f"k{i}").write_text("x")
        (a / step / f"link{i}").symlink_to(f"k{i}")
    expected = [(f"k{i}", ["ab"[i % 2]]) for i in range(200)]
    assert [(label["key"], label["holders"]) for label in run_json("ls", b / step)] == expected


def test_ls_says_once_that_it_cannot_write(pair, step):
    a, _ = pair
    done = run("ls", a / step, "--json", status=1, preexec_fn=write_to_a_full_disk)
    assert done.stderr == "tensorfs: cannot write the output: No space left on device\n"


def test_ls_tells_empty_from_absent(pair, step):
    a, _ = pair
    assert run_json("ls", a / step) == []
    assert "No such file" in run("ls", a / step / "key", status=1).stderr
    assert "No such file" in run("ls", a / "no-such-step", status=1).stderr


def test_wait_needs_every_key_and_moves_none(pair, step, start):
    a, b = pair
    keys = [f"{step}/first", f"{step}/new/folder/50%25", f"named-{step}/last"]
    waiter = start("wait", *(b / key for key in keys))
    await_waiters(b, 3)
    (a / step / "first").write_bytes(bytes(100_000))
    (a / step / "new%2Ffolder%2F50%").write_text("x")
    await_waiters(b, 1)
    assert waiter.poll() is None
    (a / f"named-{step}").mkdir(exist_ok=True)
    (a / keys[2]).write_text("x")
    assert waiter.wait(PATIENCE_S) == 0
    assert os.getxattr(b / step / "first", "user.tensorfs.holders") == b"a"


@pytest.mark.parametrize("timeout", [0, 0.2])
def test_wait_names_what_did_not_come(pair, step, timeout):
    a, _ = pair
    (a / step / "here").write_text("x")
    done = run("wait", "x", "here", "y", "--timeout", timeout, status=3, cwd=a / step)
    assert done.stderr.endswith(": x, y\n")


def test_wait_takes_an_open_file_for_missing(pair, step):
    a, b = pair
    with (a / step / "x").open("w") as file:
        os.close(os.dup(file.fileno()))  # which makes it pending
        done = run("wait", b / step / "x", "--timeout", 0.2, status=3)
    assert "not published in time" in done.stderr


def test_wait_blames_a_frozen_node_and_not_the_key(cluster, start):
    (a,) = cluster(1)
    waiter = start("wait", a / "1/x", "--timeout", 3)
    await_waiters(a, 1)
    a.freeze()
    assert waiter.wait(28) == 1  # it would give up after 30 s of silence with no timeout too
    assert "does not answer" in waiter.stderr.read()


def test_wait_takes_an_edge_key_as_it_is_printed_and_leaves_it(pair, step):
    a, _ = pair
    (a / f"{step}/{EDGE}").write_text("x")
    run("wait", f"{a / step}/{EDGE}")
    assert (a / f"{step}/{EDGE}").read_text() == "x"


def test_an_abort_ends_a_wait_with_its_reason(pair, step, start):
    a, b = pair
    waiter = start("wait", b / step / "x")
    await_waiters(b, 1)
    (a / step / ".abort").write_text("loss is NaN")
    assert waiter.wait(PATIENCE_S) == 1
    assert "loss is NaN" in waiter.stderr.read()


def test_wait_refuses_what_could_never_come(pair, step):
    a, b = pair
    assert "names no key" in run("wait", a / step, status=1).stderr
    assert "is not a key" in run("wait", a / step / ".abort", status=1).stderr
    assert "one mount" in run("wait", a / step / "x", b / step / "x", status=1).stderr
    assert "takes seconds" in run("wait", a / step / "x", "--timeout", "-1", status=2).stderr


def test_a_barrier_holds_every_rank_until_the_last(pair, step, start):
    a, b = pair
    early = [start("barrier", a / step, "--rank", rank, "--size", 3) for rank in (0, 1)]
    await_waiters(a, 2)
    assert [rank.poll() for rank in early] == [None, None]
    run("barrier", b / step, "--rank", 2, "--size", 3)
    assert [rank.wait(PATIENCE_S) for rank in early] == [0, 0]


def test_barriers_follow_one_another_in_one_step(pair, step, tmp_path):
    a, b = pair

    def play(rank):
        for turn in range(10):
            (tmp_path / f"{turn}.{rank}").touch()
            run("barrier", (a, b)[rank % 2] / step, "--rank", rank, "--size", 3)
            assert len(list(tmp_path.glob(f"{turn}.*"))) == 3

    with ThreadPoolExecutor(3) as ranks:
        list(ranks.map(play, range(3)))
    eventually(lambda: not os.listdir(a / step), "the barriers' keys to go")


def test_a_barrier_names_the_ranks_that_did_not_come(pair, step):
    a, _ = pair
    done = run("barrier", a / step, "--rank", 1, "--size", 3, "--timeout", 0.5, status=3)
    assert "ranks 0, 2 did not come" in done.stderr


@pytest.mark.parametrize("words", ["--rank 0", "--rank 2 --size 2", "--rank 0 --size 4294967297"])
def test_a_barrier_checks_its_ranks(pair, step, words):
    a, _ = pair
    assert "rank" in run("barrier", a / step, *words.split(), status=2).stderr

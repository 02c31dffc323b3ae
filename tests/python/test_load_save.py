"""`tensorfs save`, whose files NumPy and safetensors must read."""

import os
import pty
import resource
import signal
import subprocess
import termios

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from harness import PATIENCE_S, TENSORFS, eventually
from harness.command import run, run_json, run_on_terminal
from test_load import (
    NUMPY_DTYPES,
    ODD_NAMES,
    assert_holds,
    escaped,
    publish,
    publish_array,
    sample,
)


def assert_file_has(path, arrays):
    saved = safetensors.numpy.load_file(path)
    assert saved.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(saved[name], array, strict=True)


def test_a_step_of_another_node(pair, step, tmp_path):
    a, b = pair
    arrays = {dtype: sample(dtype) for dtype in NUMPY_DTYPES[:-1]}
    arrays |= {name: sample("i2", (3,)) for name in ODD_NAMES}
    arrays |= {"scalar": sample("f4", ()), "empty": sample("f4", (0, 3))}
    safetensors.numpy.save_file(arrays, tmp_path / "in")
    run("load", tmp_path / "in", a / step)
    assert run_json("save", b / step, tmp_path / "out")["tensors"] == len(arrays)
    assert_file_has(tmp_path / "out", arrays)
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]


def test_small_floats_have_the_names_that_safetensors_gives_them(pair, step, tmp_path):
    a, _ = pair
    names = {
        "bfloat16": "BF16",
        "float8_e4m3fn": "F8_E4M3",
        "float8_e4m3fnuz": "F8_E4M3FNUZ",
        "float8_e5m2": "F8_E5M2",
        "float8_e5m2fnuz": "F8_E5M2FNUZ",
        "float8_e8m0fnu": "F8_E8M0",
    }
    for dtype in names:
        publish_array(a / step / dtype, sample(getattr(ml_dtypes, dtype)))
    publish(a / step / "packed", b"abcdef", "float4_e2m1fn_x2", [2, 3])
    run("save", a / step, tmp_path / "out")
    saved = dict(safetensors.deserialize((tmp_path / "out").read_bytes()))
    assert saved.pop("packed") == {"dtype": "F4", "shape": [2, 6], "data": b"abcdef"}
    assert {name: tensor["dtype"] for name, tensor in saved.items()} == names


def test_names_are_relative_to_the_path(pair, step, tmp_path):
    a, _ = pair
    for key in "v1/x", "v1/deep/y", "v10/z":
        publish_array(a / step / escaped(key), sample("f4"))
    (a / step / "v1/empty").mkdir()
    (a / step / "v1/link").symlink_to("x")
    run("save", a / step / "v1", tmp_path / "folder")
    assert_file_has(tmp_path / "folder", {"x": sample("f4"), "deep/y": sample("f4")})
    run("save", a / step / "v1/deep/y", tmp_path / "key")
    assert_file_has(tmp_path / "key", {"y": sample("f4")})


@pytest.mark.parametrize("dtype", [np.complex128, np.bool_, ml_dtypes.bfloat16])
def test_a_key_as_npy_and_back(pair, step, tmp_path, dtype):
    a, _ = pair
    publish_array(a / step / "x", sample(dtype))
    run("save", a / step / "x", tmp_path / "y.npy")
    saved = np.load(tmp_path / "y.npy", mmap_mode="r").view(dtype)
    np.testing.assert_array_equal(saved, sample(dtype), strict=True)
    run("load", tmp_path / "y.npy", a / step)
    assert_holds(a / step / "y", sample(dtype))


def test_a_step_that_is_larger_than_the_pool(cluster, tmp_path):
    nodes = cluster(1)
    small = nodes.add("--host-memory", "64M")
    arrays = {str(i): np.full(10 << 20, i, "u1") for i in range(8)}
    for name, array in arrays.items():
        publish_array(nodes[0] / 1 / name, array)
    run("save", small / 1, tmp_path / "out")
    assert_file_has(tmp_path / "out", arrays)


@pytest.mark.parametrize("host_memory", ["64M", "4M"])
def test_from_a_gpu(gpu_cluster, tmp_path, host_memory):
    (a,) = gpu_cluster(1, "--host-memory", host_memory)
    arrays = {"large": sample("f8", (600, 1000)), "small": sample("u1")}
    safetensors.numpy.save_file(arrays, tmp_path / "in")
    run("load", tmp_path / "in", a / 1, "--device", "cuda:0")
    run("save", a / 1, tmp_path / "out")
    assert_file_has(tmp_path / "out", arrays)


def test_a_link_is_followed_and_the_mode_is_kept(pair, step, tmp_path):
    a, _ = pair
    publish_array(a / step / "x", sample("f4"))
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    assert "saving [" in run_on_terminal("save", a / step, tmp_path / "link")
    assert_file_has(tmp_path / "real", {"x": sample("f4")})
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_what_cannot_be_saved_is_refused(pair, step, tmp_path):
    a, _ = pair
    assert "no tensor in" in run("save", a / step, tmp_path / "out", status=1).stderr
    publish_array(a / step / "x", sample("f4"))
    assert "holds one tensor" in run("save", a / step, tmp_path / "out.npy", status=1).stderr
    assert "a folder" in run("save", a / step, tmp_path, status=1).stderr
    assert "No such file" in run("save", a / step, tmp_path / "no/out", status=1).stderr
    os.mkfifo(tmp_path / "pipe")
    assert "a pipe" in run("save", a / step, tmp_path / "pipe", status=1).stderr
    publish_array(a / step / "y", sample("c16"))
    assert "no dtype for complex128" in run("save", a / step, tmp_path / "out", status=1).stderr
    assert os.listdir(tmp_path) == ["pipe"]


def test_a_failed_write_leaves_the_old_file(pair, step, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    a, _ = pair
    publish_array(a / step / "x", sample("f4", (5000,)))
    (tmp_path / "out").write_text("old")
    done = run("save", a / step, tmp_path / "out", status=1, preexec_fn=limit_files)
    assert "File too large" in done.stderr
    assert os.listdir(tmp_path) == ["out"]
    assert (tmp_path / "out").read_text() == "old"


@pytest.fixture
def stalled_save(pair, step, tmp_path):
    """A save that has begun its file, and is held at its progress bar by a stopped terminal."""
    a, _ = pair
    (a / step / "x").write_text("first")
    (tmp_path / "out").write_text("old")
    ours, theirs = pty.openpty()
    termios.tcflow(theirs, termios.TCOOFF)
    command = [TENSORFS, "save", a / step, tmp_path / "out"]
    with (
        open(ours, "rb") as screen,
        open(theirs, "wb") as terminal,
        subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as save,
    ):
        try:
            eventually(lambda: len(os.listdir(tmp_path)) == 2, "the save to start")
            yield save, terminal, screen
        finally:
            save.kill()
    assert os.listdir(tmp_path) == ["out"]
    assert (tmp_path / "out").read_text() == "old"


def test_an_interruption_leaves_the_old_file(stalled_save):
    save, _, _ = stalled_save
    save.terminate()
    assert save.wait(PATIENCE_S) == -signal.SIGTERM


def test_a_key_that_is_replaced_meanwhile_fails_it(pair, step, stalled_save):
    a, _ = pair
    save, terminal, screen = stalled_save
    (a / step / "x").write_text("other")
    assert (a / step / "x").read_text() == "other"
    termios.tcflow(terminal, termios.TCOON)
    assert save.wait(PATIENCE_S) == 1
    assert b"'x' was replaced" in screen.readline()

"""`tensorfs load`, on files that NumPy and safetensors wrote."""

import io
import json
import os
import pickle
import resource
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from harness.command import run, run_json, run_on_terminal

NUMPY_DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
ODD_NAMES = ["layers/0/w", "a//b/", "50%2F", ".abort", "..", "two words", "é\n\x1b[31m\x9b", "层"]


def escaped(key):
    return key.replace("%", "%25").replace("/", "%2F").replace(".", "%2E")


def sample(dtype, shape=(3, 4, 5)):
    values = np.random.default_rng(0).uniform(0, 100, shape)
    kind = np.dtype(dtype).kind
    return np.asarray(
        values > 50 if kind == "b" else values * (1 - 2j if kind == "c" else 1), dtype
    )


def publish(path, data, dtype, shape):
    with path.open("wb") as file:
        os.setxattr(file.fileno(), "user.tensorfs.dtype", dtype.encode())
        os.setxattr(file.fileno(), "user.tensorfs.shape", str(tuple(shape)).encode())
        file.write(data)


def publish_array(path, array):
    publish(path, array.tobytes(), array.dtype.name, array.shape)


def assert_holds(path, array):
    assert os.getxattr(path, "user.tensorfs.dtype").decode() == array.dtype.name
    assert os.getxattr(path, "user.tensorfs.shape").decode() == ",".join(map(str, array.shape))
    assert path.read_bytes() == array.astype(array.dtype.newbyteorder("=")).tobytes()


def npy_bytes(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


def npz_bytes():
    file = io.BytesIO()
    np.savez(file, w=np.zeros(3))
    return file.getvalue()


@pytest.fixture
def model(tmp_path):
    """A folder with two shards and their index, which holds the tensors a, b and c."""
    shards = {
        "model-00001-of-00002.safetensors": {"a": sample("f4"), "b": sample("i8")},
        "model-00002-of-00002.safetensors": {"c": sample("f2")},
    }
    for name, tensors in shards.items():
        safetensors.numpy.save_file(tensors, tmp_path / name)
    weights = {key: name for name, tensors in shards.items() for key in tensors}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weights}))
    return tmp_path


def test_npy_of_every_dtype_version_order_and_endianness(pair, step, tmp_path):
    a, b = pair
    arrays = {}
    for dtype in NUMPY_DTYPES:
        for version, layout, order in [(1, "C", "<"), (2, "F", "<"), (3, "C", ">"), (1, "F", ">")]:
            name = f"{dtype}{layout}{order}"
            arrays[name] = sample(order + dtype).copy(layout)
            (tmp_path / f"{name}.npy").write_bytes(npy_bytes(arrays[name], version=(version, 0)))
    receipt = run_json("load", tmp_path, a / step)
    size = sum(array.nbytes for array in arrays.values())
    assert receipt == {"path": str(a / step), "tensors": len(arrays), "size": size}
    for name, array in arrays.items():
        assert_holds(b / step / name, array)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,) * 32, (1031, 7, 301)])
def test_npy_of_any_shape_in_fortran_order(pair, step, tmp_path, shape):
    a, _ = pair
    array = sample(">f4", shape).copy("F")
    np.save(tmp_path / "x.npy", array)
    run("load", tmp_path / "x.npy", a / step)
    assert_holds(a / step / "x", array)


def test_raw_elements_need_their_dtype_named(pair, step, tmp_path):
    a, _ = pair
    array = sample(ml_dtypes.bfloat16)
    np.save(tmp_path / "x.npy", array)
    assert "--dtype bfloat16" in run("load", tmp_path, a / step, status=1).stderr
    assert "16 bits" in run("load", tmp_path, a / step, "--dtype", "float32", status=1).stderr
    run("load", tmp_path, a / step, "--dtype", "bfloat16")
    assert_holds(a / step / "x", array)


def test_safetensors_of_every_dtype_and_any_name(pair, step, tmp_path):
    a, b = pair
    small = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
    tensors = {str(dtype): sample(dtype) for dtype in map(np.dtype, NUMPY_DTYPES[:-1] + small)}
    tensors |= {name: sample("i2", (2,)) for name in ODD_NAMES}
    tensors |= {"scalar": sample("f4", ()), "empty": sample("f4", (0, 3))}
    safetensors.numpy.save_file(tensors, tmp_path / "any.name", metadata={"by": "a test"})
    run("load", tmp_path / "any.name", a / step)
    for name, array in tensors.items():
        assert_holds(b / step / escaped(name), array)


@pytest.mark.parametrize("source", [".", "model.safetensors.index.json"])
def test_an_index_chooses_the_files(pair, step, model, source):
    a, b = pair
    safetensors.numpy.save_file({"a": sample("u1")}, model / "consolidated.safetensors")
    assert run_json("load", source, a / f"model-{step}", cwd=model)["tensors"] == 3
    assert_holds(b / f"model-{step}/a", sample("f4"))
    assert_holds(b / f"model-{step}/c", sample("f2"))


@pytest.mark.parametrize("has_index", [True, False])
def test_a_missing_shard_publishes_nothing(pair, step, model, has_index):
    a, _ = pair
    (model / "model-00002-of-00002.safetensors").unlink()
    if not has_index:
        (model / "model.safetensors.index.json").unlink()
    cause = "00002.safetensors: No such file" if has_index else "only 1 of 2 shards"
    assert cause in run("load", model, a / step, status=1).stderr
    assert not os.listdir(a / step)


def test_a_shard_must_hold_what_the_index_promises(pair, step, model):
    a, _ = pair
    safetensors.numpy.save_file({"d": sample("f2")}, model / "model-00002-of-00002.safetensors")
    assert "lacks 'c'" in run("load", model, a / step, status=1).stderr


GOOD = safetensors.numpy.save({"w": np.zeros(8, "f4")})
EDGE = "/job:a/task:0/device:CPU:0;*;/job:b/task:0/device:CPU:0;x;0:0"
BAD_FILES = {
    "empty": b"",
    "ends inside its header": GOOD[:20],
    "header promises": GOOD[:-1],
    "too long": GOOD + b"x",
    "over safetensors' limit": struct.pack("<Q", 2**63) + GOOD[8:],
    "takes 36 bytes": GOOD.replace(b"[8]", b"[9]"),
    "header is damaged": GOOD.replace(b"{", b"?", 1),
    "is truncated": npy_bytes(np.zeros(8))[:-1],
    "Python objects as a pickle": npy_bytes(np.array([{}])),
    "structured": npy_bytes(np.zeros(2, "i4,f4")),
    "is a pickle": pickle.dumps({"w": [1.0]}),
    "Unzip an .npz": npz_bytes(),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "no index of shards": b'{"n_layer": 12}',
    "is text": b"```json\n{}\n```",
    "does not start as": np.ones(4).tobytes(),
    "good.npy too": safetensors.numpy.save({"good": np.zeros(1)}),
    "limit is 1024": safetensors.numpy.save({"k" * 1025: np.zeros(1)}),
    "key is empty": safetensors.numpy.save({"": np.zeros(1)}),
    "edge key": safetensors.numpy.save({EDGE: np.zeros(1)}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_and_changes_nothing(pair, step, tmp_path, cause):
    a, _ = pair
    (a / step / "good").write_text("old")
    np.save(tmp_path / "good.npy", np.ones(3))
    (tmp_path / "bad").write_bytes(BAD_FILES[cause])
    message = run("load", "good.npy", "bad", a / step, status=1, cwd=tmp_path).stderr
    assert message.startswith("tensorfs: cannot load bad: ")
    assert cause in message
    assert os.listdir(a / step) == ["good"]
    assert (a / step / "good").read_text() == "old"


def test_a_pipe_and_a_folder_of_pickles_are_refused(pair, step, tmp_path):
    a, _ = pair
    os.mkfifo(tmp_path / "pytorch_model.bin")
    assert "only pickles" in run("load", tmp_path, a / step, status=1).stderr
    assert "regular file" in run("load", tmp_path / "pytorch_model.bin", a / step, status=1).stderr


def test_a_model_that_does_not_fit_publishes_nothing(cluster, tmp_path):
    (a,) = cluster(1, "--host-memory", "16M")
    safetensors.numpy.save_file({k: np.zeros(7 << 20, "u1") for k in "abc"}, tmp_path / "m")
    assert "cannot load 21 MiB" in run("load", tmp_path / "m", a / 1, status=1).stderr
    assert not os.listdir(a / 1)


def test_a_batch_that_fails_in_part_is_withdrawn(cluster, tmp_path):
    nodes = cluster(1, "--copies", "2")
    nodes.add("--host-memory", "4M")  # which has no room for a copy of the large one
    tensors = {"small": np.zeros(1), "large": np.zeros(1 << 20)}
    safetensors.numpy.save_file(tensors, tmp_path / "m")
    assert "were removed again" in run("load", tmp_path / "m", nodes[0] / 1, status=1).stderr
    assert not os.listdir(nodes[0] / 1)


def test_a_whole_load_that_lacks_copies_stays_if_it_replaced_keys(cluster, tmp_path):
    nodes = cluster(1, "--copies", "2")
    nodes.add("--host-memory", "4M")
    (nodes[0] / "1/small").write_text("old")
    tensors = {"small": np.zeros(1), "large": np.zeros(1 << 20)}
    safetensors.numpy.save_file(tensors, tmp_path / "m")
    assert "all are published" in run("load", tmp_path / "m", nodes[0] / 1, status=1).stderr
    for name, array in tensors.items():
        assert_holds(nodes[0] / 1 / name, array)


def test_a_silent_home_stops_a_load_before_it_replaces_anything(cluster, tmp_path):
    a, b = cluster(2)
    tensors = {f"w{i}": np.zeros(1) for i in range(64)}
    safetensors.numpy.save_file(tensors, tmp_path / "m")
    for name in tensors:
        (a / 1 / name).write_text("old")
    b.freeze()
    done = run("load", tmp_path / "m", a / 1, "--timeout", 0.2, status=3)
    b.thaw()
    assert "nothing was published" in done.stderr
    assert {(a / 1 / name).read_text() for name in tensors} == {"old"}


def test_an_aborted_step_gives_its_reason(pair, step, model):
    a, _ = pair
    (a / step / ".abort").write_text("out of budget")
    assert "out of budget" in run("load", model, a / step, status=1).stderr


def test_into_a_folder_through_a_link_with_a_ttl(pair, step, model):
    a, _ = pair
    (model / "link").symlink_to(a / step)
    run("load", model, model / "link/v1/./50%25/", "--ttl", 500)
    assert_holds(a / step / escaped("v1/50%/a"), sample("f4"))
    assert 0 < float(os.getxattr(a / step / escaped("v1/50%/a"), "user.tensorfs.ttl")) <= 500


def test_more_files_than_the_soft_limit(pair, step, tmp_path):
    a, _ = pair
    for i in range(100):
        np.save(tmp_path / f"{i}.npy", np.array(i))
    limits = 64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    run(
        "load",
        tmp_path,
        a / step,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits),
    )
    assert_holds(a / step / "99", np.array(99))


def test_onto_a_gpu(gpu_cluster, tmp_path):
    a, b = gpu_cluster(2)
    arrays = {"plain": sample("f4", (1100, 1000)), "turned": sample(">f8", (700, 900)).T}
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    run("load", tmp_path, a / 1, "--device", "cuda:0")
    for name, array in arrays.items():
        assert os.getxattr(a / 1 / name, "user.tensorfs.device") == b"cuda:0"
        assert_holds(b / 1 / name, array)


def test_progress_shows_only_on_a_terminal(pair, step, model):
    a, _ = pair
    assert not run("load", model, a / step).stderr
    *bars, last = run_on_terminal("load", model, a / step).split("\r\x1b[K")
    assert "100%" in bars[-1]
    assert last.startswith("loaded 3 tensors")


def test_a_step_must_be_a_path_in_a_mount(pair, model):
    a, _ = pair
    assert "no tensorfs is mounted" in run("load", model, model / "7", status=1).stderr
    assert "names no step" in run("load", model, a.mount, status=1).stderr
    assert "cannot name a step" in run("load", model, a / ".sys", status=1).stderr


@pytest.mark.parametrize("command", ["load", "save", "ls", "show", "wait", "barrier"])
def test_help_and_misuse(command):
    assert f"\n  tensorfs {command} " in run(command, "--help").stdout
    assert "no option --nope" in run(command, "--nope", status=2).stderr

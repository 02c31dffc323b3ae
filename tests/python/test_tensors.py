"""Tensors in and out, between two nodes."""

import array
import ctypes
import errno
import gc

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from harness import eventually

import tensorfs
from tensorfs._abi import DTYPE_NUMBERS

TORCH_DTYPES = [name for name in DTYPE_NUMBERS if hasattr(torch, name)]
NUMPY_DTYPES = [name for name in DTYPE_NUMBERS if hasattr(np, name) or hasattr(ml_dtypes, name)]
SIZES = {"carried": 3, "pooled": 40_000}


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


def random_bytes(count, high=256):
    return np.random.default_rng(count).integers(0, high, count, dtype=np.uint8)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", TORCH_DTYPES)
def test_every_torch_dtype_keeps_its_bits(ends, step, name):
    dtype = getattr(torch, name)
    raw = torch.from_numpy(random_bytes(6 * dtype.itemsize, 2 if name == "bool" else 256))
    ends[0].put(step, "x", raw.view(dtype).reshape(2, 3))
    got = ends[1].get(step, "x")
    assert (got.dtype, got.shape, got.torch().dtype) == (name, (2, 3), dtype)
    assert torch.equal(got.torch().view(torch.uint8).flatten(), raw)
    assert bytes(got) == raw.numpy().tobytes()


@pytest.mark.parametrize("name", NUMPY_DTYPES)
def test_every_numpy_dtype_keeps_its_bits_when_transposed(ends, step, name):
    dtype = np.dtype(getattr(np, name, None) or getattr(ml_dtypes, name))
    x = random_bytes(6 * dtype.itemsize, 2 if name == "bool" else 256).view(dtype).reshape(2, 3).T
    ends[0].put(step, "x", x)
    got = ends[1].view(step, "x").numpy()
    assert (got.dtype, got.shape, got.tobytes()) == (dtype, (3, 2), x.tobytes())
    assert ends[1].get(step, "x", out=np.empty((2, 3), dtype).T).tobytes() == x.tobytes()


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "bool", "complex64"])
def test_jax_arrays_go_in_and_come_out(ends, step, name):
    x = jnp.arange(6).reshape(2, 3).astype(name)
    ends[0].put(step, "x", x)
    for got in ends[1].get(step, "x").jax(), ends[1].view(step, "x").jax():
        assert got.dtype == x.dtype
        assert (got == x).all()


AWKWARD = {
    "scalar": lambda x: x[0, 0, 0],
    "empty": lambda x: x[:0],
    "strided": lambda x: x[::2, :, 1::2],
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, :, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], (3, *x.shape[1:])),
    "fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f4")[::2],
    "big-endian complex": lambda x: (x + 2j).astype(">c16"),
    "big-endian scalar": lambda x: np.array(7, ">i8"),
}


@pytest.mark.parametrize("rows", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize("make", AWKWARD.values(), ids=AWKWARD)
def test_any_layout_gives_the_right_values(ends, step, make, rows):
    x = make(np.arange(rows * 8, dtype=np.float32).reshape(rows, 2, 4))
    ends[0].put(step, "x", x)
    got = ends[1].get(step, "x").numpy()
    assert got.shape == x.shape
    np.testing.assert_array_equal(got, x)


def test_awkward_torch_tensors_give_the_right_values(ends, step):
    z = torch.randn(4, 5, dtype=torch.complex64)
    cases = {
        "leaf": torch.nn.Parameter(torch.randn(3, 4)),
        "in a graph": torch.randn(3, 4, requires_grad=True).T * 2,
        "conjugated": z.conj(),
        "negated": z.conj().imag,
        "offset": torch.arange(40).reshape(5, 8)[1:, 2:7:2],
        "expanded": torch.arange(3.0).expand(4, 3),
        "scalar": torch.tensor(2.5),
        "empty": torch.empty(0, 3),
    }
    ends[0].put_many(step, cases)
    for name, got in ends[1].get_many(step, cases).items():
        torch.testing.assert_close(got.torch(), cases[name].detach(), rtol=0, atol=0)


def test_buffers_need_no_framework(ends, step):
    swapped = (ctypes.c_int32.__ctype_be__ * 2)(1, 2)
    ends[0].put_many(step, {"b": b"abc", "a": array.array("d", [1.5]), "s": swapped, "e": b""})
    got = ends[1].get_many(step, ["b", "a", "s", "e"])
    assert [memoryview(each).tolist() for each in got.values()] == [[97, 98, 99], [1.5], [1, 2], []]


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_both_kinds_of_capsule_go_in_and_come_out(ends, step, version):
    x = np.arange(6).reshape(2, 3).T
    ends[0].put(step, "x", x.__dlpack__(max_version=version))
    capsule = ends[1].view(step, "x").__dlpack__(max_version=version)
    assert ("versioned" in repr(capsule)) == bool(version)
    assert torch.from_dlpack(capsule).tolist() == x.tolist()


@pytest.mark.parametrize("count", SIZES.values(), ids=SIZES)
def test_a_get_is_private_and_a_view_is_read_only(ends, step, count):
    ends[0].put(step, "x", np.ones(count))
    for fs in ends:
        view = fs.view(step, "x")
        fs.get(step, "x").numpy()[:] = 5
        assert view.numpy().sum() == count
        assert not view.numpy().flags.writeable
        assert not np.from_dlpack(view).flags.writeable


def test_out_fills_a_parameter_in_place(ends, step):
    layer = torch.nn.Linear(3, 2)
    ends[0].put(step, "w", torch.full((2, 3), 7.0))
    assert ends[1].get(step, "w", out=layer.weight) is layer.weight
    assert layer.weight.sum() == 42


@pytest.mark.parametrize("out", [np.zeros((3, 2), "f4"), np.zeros((2, 3), "i4"), np.zeros(6, "f4")])
def test_an_out_of_another_type_is_untouched_and_consumes_nothing(ends, step, out):
    ends[0].put(step, "w", np.ones((2, 3), "f4"))
    with pytest.raises(tensorfs.InvalidError, match=rf"{step}, key 'w'.*float32 of shape \(2,3\)"):
        ends[1].get(step, "w", out=out, consume=True)
    assert not out.any()
    assert ends[1].list(step) == ["w"]


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (b"abcd", "read-only"),
        (torch.zeros(1).expand(4), "broadcast"),
        (np.zeros(4, ">f4"), "byte order"),
        (jnp.zeros(4), "JAX"),
    ],
    ids=["bytes", "expanded", "swapped", "jax"],
)
def test_an_out_that_cannot_be_written_is_refused(ends, step, out, cause):
    with pytest.raises(tensorfs.InvalidError, match=f"step {step}, key 'w'.*{cause}"):
        ends[1].get(step, "w", out=out)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (np.array([{}]), "objects"),
        (np.array(["text"]), "type that tensors lack"),
        (np.array(["2030"], "datetime64[Y]"), "not a tensor of numbers"),
        ([1, 2], "list"),
        (None, "None"),
        (torch.eye(2).to_sparse(), "dense"),
        (torch.empty(2, device="meta"), "dense"),
    ],
    ids=["objects", "strings", "dates", "list", "none", "sparse", "meta"],
)
def test_what_is_no_tensor_is_refused_by_name(ends, step, tensor, cause):
    with pytest.raises(tensorfs.UnsupportedError, match=f"step {step}, key 'x'.*{cause}"):
        ends[0].put(step, "x", tensor)
    assert ends[0].list(step) == []


def test_errors_have_their_errno_and_name_what_failed(ends, step, tmp_path):
    with pytest.raises(tensorfs.NotMountedError, match=f"no tensorfs is mounted at {tmp_path}"):
        tensorfs.connect(tmp_path)
    with pytest.raises(TimeoutError, match=f"step {step}, key 'x'.*not published"):
        ends[1].get(step, "x", timeout=0.01)
    with pytest.raises(FileNotFoundError):
        ends[1].get(step, "x", timeout=0)
    with pytest.raises(tensorfs.NoDeviceError, match=f"step {step}, key 'x'.*cuda:3"):
        ends[1].get(step, "x", device="cuda:3")
    ends[0].abort(step, "the trainer gave up")
    with pytest.raises(tensorfs.AbortedError, match="the trainer gave up") as caught:
        ends[1].get(step, "x")
    assert caught.value.errno == errno.ECANCELED


def test_a_buffer_is_published_without_a_copy_and_its_arrays_stay_readable(ends, step):
    buffer = ends[0].empty(step, "x", (1000, 1000), torch.bfloat16)
    filled = buffer.torch().fill_(3)
    buffer.publish()
    with pytest.raises(tensorfs.InvalidError, match="published"):
        buffer.torch()
    assert torch.equal(ends[1].view(step, "x").torch(), filled)
    ends[0].unlink(step, "x")
    ends[0].put(step, "other", torch.zeros(1000, 1000, dtype=torch.bfloat16))
    assert (filled == 3).all()


def test_a_view_outlives_its_key_its_connection_and_its_daemon(cluster):
    [node] = cluster(1, "--host-memory", "8M")
    fs = tensorfs.connect(node)
    fs.put(1, "x", np.full(1 << 20, 7, np.uint8))
    with fs.view(1, "x") as view:
        arrays = [view.numpy()[5:], view.torch()[5:], view.jax()]
    fs.remove(1)
    fs.put(2, "y", np.zeros(1 << 20, np.uint8))
    fs.close()
    del view, fs
    gc.collect()
    node.kill()
    assert all((each == 7).all() for each in arrays)


@pytest.mark.parametrize("count", SIZES.values(), ids=SIZES)
def test_memory_goes_back_with_the_last_array(cluster, count):
    [node] = cluster(1)
    fs = tensorfs.connect(node)
    fs.put(1, "x", np.ones(count))
    kept = fs.view(1, "x", consume=True).torch()
    assert node.metric('tensorfs_pool_used_bytes{space="host"}')
    del kept
    eventually(lambda: not node.metric('tensorfs_pool_used_bytes{space="host"}'))

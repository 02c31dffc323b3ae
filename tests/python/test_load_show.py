"""`tensorfs show`, against what NumPy and ml_dtypes make of the same bytes."""

import os

import ml_dtypes
import numpy as np
import pytest
from harness.command import run, run_json, run_on_terminal
from test_load import (
    NUMPY_DTYPES,
    publish,
    publish_array,
    sample,
)

FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
SMALL_FLOATS = [np.float16, ml_dtypes.bfloat16] + [
    getattr(ml_dtypes, f"float8_{n}") for n in FLOAT8
]

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered")


def show(path, **options):
    (shown,) = run_json("show", path, **options)
    return shown


def assert_summarises(shown, array):
    is_complex = array.dtype.kind == "c"
    array = array.astype("c16" if is_complex else "f8")
    values = abs(array) if is_complex else array
    finite = values[np.isfinite(values)]
    assert shown["values"] == array.size
    assert shown["nan"] == np.isnan(values).sum()
    assert shown["inf"] == np.isinf(values).sum()
    assert shown["zeros"] == (values == 0).sum()
    for name in "min", "max", "mean", "std":
        expected = getattr(finite, name)()
        assert shown[name] == pytest.approx(expected, rel=0, abs=abs(finite).max() * 1e-12)
    edges = [each["low"] for each in shown["histogram"]] + [np.inf]
    if not is_complex:  # whose magnitudes round differently
        assert [each["count"] for each in shown["histogram"]] == list(
            np.histogram(finite, edges)[0]
        )
    assert len(shown["corners"]) == min(array[..., 0].size, 6) * min(array.shape[-1], 6)
    for corner in shown["corners"]:
        value = complex(*corner["value"]) if is_complex else float(corner["value"])
        np.testing.assert_equal(value, array[tuple(corner["index"])])


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_dtypes(pair, step, dtype):
    a, b = pair
    array = sample(dtype, (2, 5, 300))
    array = -array if array.dtype.kind in "if" else array
    publish_array(a / step / "x", array)
    assert_summarises(show(b / step / "x"), array)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_every_bit_pattern_of_the_small_floats(pair, step, dtype):
    a, _ = pair
    width = np.dtype(dtype).itemsize
    array = np.arange(256**width, dtype=f"u{width}").view(dtype).reshape(2, -1)
    publish_array(a / step / "all", array)
    publish_array(a / step / "positive", array[0])
    assert_summarises(show(a / step / "all"), array)
    assert_summarises(show(a / step / "positive"), array[0])


def test_packed_floats_count_as_two_values(pair, step):
    a, _ = pair
    halves = np.arange(16, dtype="u1").reshape(4, 4)
    packed = halves[:, ::2] | halves[:, 1::2] << 4
    publish(a / step / "x", packed.tobytes(), "float4_e2m1fn_x2", packed.shape)
    assert_summarises(show(a / step / "x"), halves.view(ml_dtypes.float4_e2m1fn))


def test_complex32_is_a_pair_of_halves(pair, step):
    a, _ = pair
    parts = sample("f2", (9, 2))
    publish(a / step / "x", parts.tobytes(), "complex32", [9])
    assert_summarises(show(a / step / "x"), parts.astype("f4").view("c8")[:, 0])


def test_extremes_are_exact(pair, step):
    a, _ = pair
    largest = np.finfo("f8").max
    publish_array(a / step / "u", np.array([1, 2**64 - 1], "u8"))
    publish_array(a / step / "i", np.array([-(2**63), 2**63 - 1], "i8"))
    publish_array(a / step / "f", np.array([largest, largest, -largest]))
    u, i, f = run_json("show", *(a / step / key for key in "uif"))
    assert (u["min"], u["max"]) == (1, str(2**64 - 1))
    assert (i["min"], i["max"], i["mean"]) == (-(2**63), 2**63 - 1, -0.5)
    assert (f["max"], f["mean"]) == (largest, largest / 3)
    assert [each["count"] for each in f["histogram"]] == [1, *[0] * 8, 2]


@pytest.mark.parametrize("values", [np.zeros((0, 3)), np.zeros((3, 0)), np.full(2, np.nan)])
def test_without_finite_values_there_are_no_statistics(pair, step, values):
    a, _ = pair
    publish_array(a / step / "x", values)
    shown = show(a / step / "x")
    assert (shown["min"], shown["mean"], shown["histogram"]) == (None, None, [])
    assert "min " not in run("show", a / step / "x").stdout


def test_the_text(pair, step):
    a, _ = pair
    publish_array(a / step / "m", np.arange(49, dtype="i4").reshape(7, 7) % 3)
    publish_array(a / step / "s", np.array(complex(1.5, -np.inf)))
    assert run("show", "m", "s", cwd=a / step).stdout.splitlines() == [
        "m  int32 [7,7]  196 bytes on cpu",
        "",
        "  [0,:]  0  1  2  ...  1  2  0",
        "  [1,:]  1  2  0  ...  2  0  1",
        "  [2,:]  2  0  1  ...  0  1  2",
        "  ...",
        "  [4,:]  1  2  0  ...  2  0  1",
        "  [5,:]  2  0  1  ...  0  1  2",
        "  [6,:]  0  1  2  ...  1  2  0",
        "",
        "  min 0  max 2  mean 0.979592  std 0.820398",
        "  values 49  zeros 17  NaN 0  Inf 0",
        "",
        "  0 to 0  17  " + "#" * 40,
        "  1 to 1  16  " + "#" * 38,
        "  2 to 2  16  " + "#" * 38,
        "",
        "s  complex128 []  16 bytes on cpu",
        "",
        "  []  1.5-infj",
        "",
        "  values 1  zeros 0  NaN 0  Inf 1",
    ]


def test_a_name_stays_text_and_only_a_terminal_gets_colour(pair, step):
    a, _ = pair
    path = a / step / os.fsdecode(b"\x1b[2J\n\xff")
    publish_array(path, np.array([np.nan]))
    assert show(path)["key"] == "\x1b[2J\n\\xff"
    assert "\x1b" not in run("show", path).stdout
    screen = run_on_terminal("show", path)
    assert r"\x1b[2J\x0a\xff" in screen
    assert "\x1b[31m  NaN 1" in screen


def test_an_absent_key_fails_at_once_and_the_others_are_shown(pair, step):
    a, _ = pair
    (a / step / "here").write_text("x")
    done = run("show", a / step / "absent", a / step / "here", status=1)
    assert "'absent'" in done.stderr
    assert "min 120" in done.stdout
    run("show", a / step / "absent", "--timeout", 0.05, status=3)


@pytest.mark.parametrize("host_memory", ["64M", "4M"])
def test_a_gpu_tensor_even_if_the_host_has_no_room(gpu_cluster, tmp_path, host_memory):
    (a,) = gpu_cluster(1, "--host-memory", host_memory)
    array = sample("f8", (600, 1000))
    np.save(tmp_path / "x.npy", array)
    run("load", tmp_path, a / 1, "--device", "cuda:0")
    shown = show(a / "1/x")
    assert shown["device"] == "cuda:0"
    assert_summarises(shown, array)

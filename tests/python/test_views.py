"""`<step>/.npy/<key>` and `<step>/.safetensors`, as NumPy and safetensors read them."""

import errno
import io
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE_S, eventually

np = pytest.importorskip("numpy")
safetensors = pytest.importorskip("safetensors.numpy")

POOL_USED = "tensorfs_pool_used_bytes"
TENSORS = {
    "matrix": np.arange(700_000, dtype=np.float32).reshape(700, -1),
    "layers/0/bias": np.arange(7, dtype=np.float16),
    "mask": np.array([[True, False, True]]),
    "scalar": np.array(-3, dtype=np.int64),
    "empty": np.zeros((0, 4), dtype=np.int16),
    'say "тензор"\n': np.arange(9001, dtype=np.uint8),
}


def publish(folder, key, array, dtype=None):
    path = folder / key.replace("/", "%2F")
    with path.open("wb") as file:
        os.setxattr(file.fileno(), "user.tensorfs.dtype", (dtype or array.dtype.name).encode())
        os.setxattr(
            file.fileno(),
            "user.tensorfs.shape",
            ",".join(map(str, array.shape)).encode(),
        )
        file.write(array.tobytes())
    path.open("rb").close()


def publish_all(folder):
    for key, array in TENSORS.items():
        publish(folder, key, array)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_array_equal(found[key], array, strict=True)


def assert_views_show_all(folder):
    assert_same({key: np.load(folder / ".npy" / key) for key in TENSORS}, TENSORS)
    assert np.array_equal(np.load(folder / ".npy/matrix", mmap_mode="r"), TENSORS["matrix"])
    assert_same(safetensors.load_file(folder / ".safetensors"), TENSORS)
    assert_same(safetensors.load((folder / ".safetensors").read_bytes()), TENSORS)


def assert_fails(code, call, *arguments):
    with pytest.raises(OSError, match=os.strerror(code)):
        call(*arguments)


@pytest.mark.parametrize("flags", [(), ("--page-cache",)])
def test_views_are_read_without_a_second_copy(cluster, flags):
    a, b = cluster(2, *flags)
    publish_all(a / 1)
    sizes = {name: (b / 1 / name).stat().st_size for name in (".safetensors", ".npy/matrix")}
    assert b.metric(POOL_USED) == 0
    assert_views_show_all(b / 1)
    assert sizes == {name: len((b / 1 / name).read_bytes()) for name in sizes}
    with (b / "1/.safetensors").open("rb"), (b / "1/.npy/matrix").open("rb"):
        assert b.metric(POOL_USED) == a.metric(POOL_USED)
    (a / 1).rmdir()
    eventually(lambda: b.metric(POOL_USED) == 0)


def test_views_read_tensors_where_they_lie_on_a_gpu(gpu_cluster):
    a, b = gpu_cluster(2)
    os.setxattr(a / 1, "user.tensorfs.device", b"cuda:0")
    publish_all(a / 1)
    assert_views_show_all(b / 1)
    assert b.metric(POOL_USED + '{space="cuda:0"}') >= TENSORS["matrix"].nbytes
    assert b.metric(POOL_USED + '{space="host"}') == 0


def test_any_range_reads_as_in_the_whole(pair, step):
    a, b = pair
    publish_all(a / step)
    whole = (b / step / ".safetensors").read_bytes()
    with (b / step / ".safetensors").open("rb") as file:
        for start in *range(0, 600, 7), *range(len(whole) - 9100, len(whole) + 50, 13):
            assert os.pread(file.fileno(), 29, start) == whole[start : start + 29]


def test_torch_reads_dtypes_that_numpy_lacks(pair, step):
    torch = pytest.importorskip("torch")
    load_file = pytest.importorskip("safetensors.torch").load_file
    a, b = pair
    weights = torch.randn(5, 3).bfloat16()
    bits = weights.view(torch.int16).numpy()
    publish(a / step, "w", bits, "bfloat16")
    assert torch.equal(load_file(b / step / ".safetensors")["w"], weights)
    assert np.array_equal(np.load(b / step / ".npy/w").view(np.int16), bits)


def test_views_are_not_listed_but_npy_mirrors_its_step(pair, step):
    a, b = pair
    publish(a / step, "layers/0/bias", TENSORS["mask"])
    (a / step / "hollow").mkdir()
    (a / step / "link").symlink_to("layers/0/bias")
    for folder in b / step, b / step / ".npy":
        assert sorted(os.listdir(folder)) == ["hollow", "layers", "link"]
    assert np.array_equal(np.load(b / step / ".npy/link"), TENSORS["mask"])
    assert list(safetensors.load_file(b / step / ".safetensors")) == ["layers/0/bias"]


def test_step_without_tensors_is_an_empty_file_of_the_format(pair, step):
    a, b = pair
    (a / step / "cpu:0;*;cpu:0;grad;0:0").write_text("on its way")
    assert safetensors.load_file(b / step / ".safetensors") == {}


def test_step_of_many_tensors(pair, step):
    a, b = pair
    tensors = {f"t{i}": np.full(i % 5, i, dtype=np.int32) for i in range(1200)}
    for key, array in tensors.items():
        publish(a / step, key, array)
    assert_same(safetensors.load((b / step / ".safetensors").read_bytes()), tensors)


def test_npy_waits_for_its_key(pair, step):
    a, b = pair
    assert not (b / step / ".npy/late").exists()
    with subprocess.Popen(["cat", b / step / ".npy/late"], stdout=subprocess.PIPE) as cat:
        eventually(lambda: b.metric("tensorfs_waiters") == 1)
        publish(a / step, "late", TENSORS["matrix"])
        output, _ = cat.communicate(timeout=PATIENCE_S)
    assert np.array_equal(np.load(io.BytesIO(output)), TENSORS["matrix"])


def test_safetensors_waits_for_a_key_that_is_being_replaced(pair, step):
    a, b = pair
    publish(a / step, "w", np.zeros(3, np.uint8))
    with ThreadPoolExecutor() as pool:
        with (a / step / "w").open("wb", buffering=0) as file:
            file.write(b"\1\2")
            os.close(os.dup(file.fileno()))
            reading = pool.submit((b / step / ".safetensors").read_bytes)
            eventually(lambda: any(float(row["AGE"]) > 0.2 for row in b.table("waiting")))
        assert safetensors.load(reading.result(PATIENCE_S))["w"].tolist() == [1, 2]


@pytest.mark.parametrize("name", [".safetensors", ".npy/w"])
def test_open_view_keeps_its_version(pair, step, name):
    a, b = pair
    publish(a / step, "w", TENSORS["matrix"])
    old = (b / step / name).read_bytes()
    with (b / step / name).open("rb") as kept:
        publish(a / step, "w", TENSORS["scalar"])
        assert (b / step / name).read_bytes().endswith(TENSORS["scalar"].tobytes())
        assert kept.read() == old


def test_views_cannot_be_changed(pair, step):
    a, _ = pair
    folder = a / step
    publish(folder, "w", TENSORS["mask"])
    for name in ".safetensors", ".npy/w", ".npy/new":
        assert_fails(errno.EROFS, (folder / name).write_text, "x")
    assert_fails(errno.EROFS, os.truncate, folder / ".npy/w", 0)
    assert_fails(errno.EROFS, os.unlink, folder / ".npy/w")
    assert_fails(errno.EROFS, os.mkdir, folder / ".npy/d")
    assert_fails(errno.EPERM, os.unlink, folder / ".safetensors")
    assert_fails(errno.EPERM, os.rename, folder / "w", folder / ".safetensors")
    assert_fails(errno.EPERM, os.rmdir, folder / ".npy")
    assert np.array_equal(np.load(folder / ".npy/w"), TENSORS["mask"])


def test_tensor_that_safetensors_cannot_hold_is_named(pair, step):
    a, b = pair
    publish(a / step, "wave", np.ones(2, np.complex128))
    assert_fails(errno.EINVAL, (b / step / ".safetensors").read_bytes)
    assert "cannot hold 'wave'" in (b / ".sys/events").read_text()
    assert np.load(b / step / ".npy/wave").dtype == np.complex128


def test_step_too_large_for_the_pool_fails_and_pins_nothing(cluster):
    nodes = cluster(1)
    a, b = nodes[0], nodes.add("--host-memory", "4M")
    for key in "xyz":
        publish(a / 1, key, TENSORS["matrix"])
    assert_fails(errno.ENOSPC, (b / "1/.safetensors").read_bytes)
    for key in "xyz":
        assert np.array_equal(np.load(b / "1/.npy" / key), TENSORS["matrix"])


def test_safetensors_is_refused_rather_than_incomplete(cluster):
    a, b, c = cluster(3, "--peer-timeout", "1.5")
    publish_all(b / 1)
    a.freeze()  # so that no new view gives the keys of c another home
    c.freeze()
    eventually(lambda: sum(row["STATE"] == "up" for row in b.table("nodes")) == 1)
    assert_fails(errno.EHOSTDOWN, (b / "1/.safetensors").read_bytes)

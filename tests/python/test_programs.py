"""NumPy, PyTorch, safetensors and Transformers save on one node and load on another, unmodified."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile

import pytest
from harness import PATIENCE_S, TENSORFS
from harness.programs import run

np = pytest.importorskip("numpy")

# Some hosts keep /dev/fuse for root, so the user gets a device node in a namespace of its own.
AS_ORDINARY_USER = [
    *("unshare", "--mount", "sh", "-ec"),
    """mount -t tmpfs -o mode=1777 tmpfs "$HOME"
    mknod -m 666 "$HOME/fuse" c 10 229
    mount --bind "$HOME/fuse" /dev/fuse
    exec setpriv --reuid 65534 --regid 65534 --clear-groups --pdeathsig TERM "$@"
    """,
    "sh",
]


@pytest.fixture(params=["step", "subfolder"])
def folders(request, pair, step):
    """One folder, as the first node and as the second see it."""
    place = f"{step}/run 1/最新" if request.param == "subfolder" else str(step)
    a, b = pair
    run("mkdir", "-p", a / place)
    yield a / place, b / place
    shutil.rmtree(b / step)


def test_numpy_saves_and_loads(folders):
    write, read = folders
    array = np.arange(600_000, dtype=np.float32).reshape(3, -1)
    np.save(write / "x", array)
    np.savez_compressed(write / "both", x=array, t=array.T)
    for mode in None, "r", "c":
        assert np.array_equal(np.load(read / "x.npy", mmap_mode=mode), array)
    with np.load(read / "both.npz") as both:
        assert np.array_equal(both["t"], array.T)


def test_numpy_writes_through_a_mapping(folders):
    write, read = folders
    mapped = np.lib.format.open_memmap(write / "x.npy", "w+", np.int64, (300_000,))
    mapped[::-3] = 7
    expected = np.array(mapped)
    del mapped
    before = np.load(read / "x.npy", mmap_mode="r")
    mapped = np.load(read / "x.npy", mmap_mode="r+")
    mapped += 1
    del mapped
    assert np.array_equal(np.load(write / "x.npy"), expected + 1)
    assert np.array_equal(before, expected)


def test_tempfile_and_replace(folders):
    write, read = folders
    with tempfile.TemporaryDirectory(dir=write) as scratch:
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
            file.write(b"whole")
        os.replace(file.name, write / "final")
    assert (read / "final").read_bytes() == b"whole"
    assert os.listdir(read) == ["final"]


@pytest.mark.parametrize("mmap", [False, True])
def test_torch_saves_and_loads(folders, mmap):
    torch = pytest.importorskip("torch")
    write, read = folders
    state = {"w": torch.randn(700, 500), "b": torch.randn(9).bfloat16()}
    torch.save(state, write / "model.pt")
    loaded = torch.load(read / "model.pt", mmap=mmap)
    torch.testing.assert_close(loaded, state, rtol=0, atol=0)


def test_safetensors_saves_and_loads(folders):
    torch = pytest.importorskip("torch")
    safetensors = pytest.importorskip("safetensors.torch")
    write, read = folders
    for _ in range(2):
        state = {"w": torch.randn(700, 500), "b": torch.randn(9).bfloat16()}
        safetensors.save_file(state, write / "model.safetensors")
        loaded = safetensors.load_file(read / "model.safetensors")
        torch.testing.assert_close(loaded, state, rtol=0, atol=0)
    assert os.listdir(read) == ["model.safetensors"]


@pytest.mark.parametrize("shard_size", ["1GB", "40KB"])
def test_transformers_saves_and_loads_a_model(folders, shard_size, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    write, read = folders
    config = transformers.LlamaConfig(
        vocab_size=99,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(write / "model", max_shard_size=shard_size)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(read / "model")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert (read / "model/model.safetensors.index.json").exists() == (shard_size == "40KB")


def ordinary_users_python():
    """Ours, or the system's of the same version if ours lies in root's home."""
    for python in sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}":
        check = [
            python,
            "-c",
            "import pytest, sys; [open(path) for path in sys.argv[1:]]",
        ]
        command = [*AS_ORDINARY_USER, *check, TENSORFS, __file__]
        result = subprocess.run(command, check=False, capture_output=True, timeout=PATIENCE_S)
        if result.returncode == 0:
            return python
    pytest.skip("no ordinary user can be given /dev/fuse and reach the build and Python")


def test_all_of_that_on_an_ordinary_users_mount(monkeypatch):
    if os.geteuid() != 0:
        pytest.skip("the other tests have run as an ordinary user already")
    with tempfile.TemporaryDirectory() as home:
        monkeypatch.setenv("HOME", home)
        monkeypatch.setenv("TMPDIR", home)
        monkeypatch.setenv("PYTHONPATH", sysconfig.get_path("purelib"))
        command = [
            ordinary_users_python(),
            "-B",
            "-m",
            "pytest",
            "-p",
            "no:cacheprovider",
        ]
        assert " passed" in run(*AS_ORDINARY_USER, *command, "-k", "not ordinary", __file__)

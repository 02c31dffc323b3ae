"""The wheel: what is in it, and that it works by itself."""

import sys
import zipfile

import pytest
from harness import CHECKOUT, PATIENCE_S, run

PACKAGE = CHECKOUT / "python/tensorfs"
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
ALONE = """
import importlib.util, sys, tensorfs
assert tensorfs.__file__.startswith(sys.prefix)
assert not any(map(importlib.util.find_spec, ["numpy", "torch", "jax"]))
tensorfs.connect(sys.argv[1]).put(7, "greeting", b"hello")
print(bytes(tensorfs.connect(sys.argv[2]).get(7, "greeting")).decode())
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # Unoptimised, which is quicker to compile, and with nowhere to find FUSE, LMDB or a toolkit.
    options = ["-Doptimization=0", "-Ddebug=false", f"-Dgpu_include={folder}"]
    settings = [f"--config-settings=setup-args={option}" for option in options]
    offline = ["--no-build-isolation", "--no-deps", "--no-index"]
    env = {"PKG_CONFIG_LIBDIR": str(folder), "PYTHONPATH": ""}
    run(*PIP, "wheel", *offline, *settings, "-w", folder, CHECKOUT, env=env, timeout=8 * PATIENCE_S)
    [built] = folder.glob("tensorfs_client-*.whl")
    return built


def test_it_has_the_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
        [metadata] = (archive.read(name) for name in names if name.endswith("/METADATA"))
    sources = [path for glob in ("*.py", "*.pyi", "py.typed") for path in PACKAGE.rglob(glob)]
    expected = {str(path.relative_to(PACKAGE.parent)) for path in sources}
    assert {"tensorfs/py.typed", "tensorfs/_core.pyi"} <= expected <= names
    [extension] = (
        name for name in names - expected - {"tensorfs/missing.txt"} if ".dist-info/" not in name
    )
    assert extension.startswith("tensorfs/_core.") and extension.endswith(".so")
    assert b"Requires-Dist" not in metadata


def test_it_works_outside_the_checkout_with_no_framework(wheel, pair, tmp_path):
    python, env = tmp_path / "bin/python", {"PYTHONPATH": ""}
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    run(*PIP, "--python", python, "install", "--no-index", "--no-compile", wheel, env=env)
    assert run(python, "-I", "-c", ALONE, *pair, cwd=tmp_path) == "hello\n"
    [extension] = tmp_path.glob("lib/*/site-packages/tensorfs/_core.*.so")
    libraries = run("ldd", extension)
    assert not any(name in libraries for name in ("libtensorfs", "fuse", "lmdb", "cuda"))

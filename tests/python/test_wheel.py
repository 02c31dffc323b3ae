"""Each way of installing with pip, in a fresh environment outside the checkout.

tools/check builds the manylinux wheel, and names its folder in $TENSORFS_WHEELS and the toolchain
that it came from in $TENSORFS_MANYLINUX.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from harness import CHECKOUT, PATIENCE_S, Cluster, require_program, run
from harness.driver import DOUBLES

BUILD_DEADLINE_S = 600
RELEASE = "3ec85de"
PACKAGE = CHECKOUT / "python/tensorfs"
OUTSIDE = {"PYTHONPATH": "", "LD_LIBRARY_PATH": ""}
GREET = """
import importlib.util, sys, tensorfs
assert tensorfs.__file__.startswith(sys.prefix)
assert not any(map(importlib.util.find_spec, ["numpy", "torch", "jax"]))
tensorfs.connect(sys.argv[1]).put(sys.argv[3], "greeting", b"hello")
print(bytes(tensorfs.connect(sys.argv[2]).get(sys.argv[3], "greeting")).decode())
"""
START = """
import os, tensorfs
assert os.getuid() and not os.path.exists("/dev/fuse")
a = tensorfs.start(name="a", listen="127.0.0.1:7000", gpus="none")
b = tensorfs.start(name="b", listen="127.0.0.1:7001", join="127.0.0.1:7000", gpus="none")
sent = os.urandom(5_000_000)
a.put(7, "w", sent)
received = b.get(7, "w")
print(bytes(received) == sent, received.transport)
"""

pytestmark = pytest.mark.deadline(BUILD_DEADLINE_S)


class Environment:
    def __init__(self, folder, python=sys.executable):
        run(python, "-m", "venv", "--without-pip", folder)
        self.folder = folder
        self.python = folder / "bin/python"
        self.command = folder / "bin/tensorfs"
        [self.packages] = folder.glob("lib/*/site-packages")
        self.package = self.packages / "tensorfs"

    @property
    def extension(self):
        """From Python 3.15 on, its name has the platform too."""
        [path] = self.package.glob("*.so")
        assert path.name.startswith("_core.abi3")
        return path.name

    def install(self, *arguments, env=OUTSIDE):
        pip = [sys.executable, "-m", "pip", "--python", self.python, "--disable-pip-version-check"]
        offline = ["--no-cache-dir", "--no-index", "--no-compile"]
        run(*pip, "install", *offline, *arguments, env=env, timeout=BUILD_DEADLINE_S)

    def build(self, source, **env):
        """Borrows the tests' own Meson, so as to fetch nothing. Unoptimised, it is quicker."""
        env["PYTHONPATH"] = sysconfig.get_path("purelib")
        env["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
        quick = "--config-settings=setup-args=-Doptimization=0"
        self.install("--no-build-isolation", quick, source, env=env)

    def run(self, script, *arguments, **options):
        command = self.python, "-I", "-B", "-c", script, *arguments
        return run(*command, cwd=self.folder, env=OUTSIDE, **options)

    def check_client(self, nodes, step):
        assert self.run(GREET, *nodes, str(step)) == "hello\n"

    def check_node(self, program):
        """Returns what the second of two nodes had mapped."""
        with Cluster(program=program, env=OUTSIDE) as nodes:
            a, b = nodes.add(), nodes.add()
            self.check_client(nodes, 7)
            (a / "7/file").write_bytes(b"\1" * 5_000_000)
            assert (b / "7/file").read_bytes() == b"\1" * 5_000_000
            return mappings(b)


def mappings(node):
    return Path(f"/proc/{node.pid}/maps").read_text()


def sources():
    found = [path for glob in ("*.py", "*.pyi", "py.typed") for path in PACKAGE.rglob(glob)]
    return {str(path.relative_to(PACKAGE)) for path in found}


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"there is no manylinux wheel: tools/check builds it, and sets {variable}")
    return Path(os.environ[variable])


@pytest.fixture(scope="module")
def wheel():
    [built] = folder_from("TENSORFS_WHEELS").glob("*.whl")
    return built


@pytest.fixture(scope="module")
def toolchain():
    return folder_from("TENSORFS_MANYLINUX")


@pytest.fixture
def installed(wheel, tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.install(wheel)
    return environment


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The source as it stands, committed."""
    require_program("git", "git")
    folder = tmp_path_factory.mktemp("source") / "tensorfs"
    ignored = shutil.ignore_patterns("build", "build-*", "dist", "__pycache__", ".*")
    shutil.copytree(CHECKOUT, folder, ignore=ignored)
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@tensorfs.invalid"
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "All of it")
    return folder


def test_the_wheel_has_the_package_its_libraries_and_their_notices(wheel, toolchain, installed):
    assert f"-cp310-abi3-manylinux_2_28_{os.uname().machine}." in wheel.name
    libraries = {"lib/libfuse3.so.3", "lib/libjansson.so.4", "lib/liblmdb.so"}
    assert files_in(installed.package) == sources() | libraries | {"_core.abi3.so", "tensorfs"}
    [package, information] = sorted(installed.packages.iterdir())
    notices = {
        name.partition("/")[0].partition("-")[0] for name in files_in(information / "licenses")
    }
    assert notices >= {"jansson", "libfuse", "lmdb", "openssl", "uthash", "xxhash"}
    assert "Requires-Dist" not in (information / "METADATA").read_text()
    for name in files_in(package):
        assert os.fsencode(toolchain) not in (package / name).read_bytes(), name


def test_an_ordinary_user_with_no_fuse_installs_the_wheel_and_starts_two_nodes(wheel):
    isolated = "unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"
    trial = subprocess.run(
        [*isolated, "true"], capture_output=True, check=False, timeout=PATIENCE_S
    )
    if trial.returncode:
        pytest.skip("this user cannot make namespaces")
    # The system's Python, since the tests' own may lie where only its owner can read.
    as_user = """
        python3 -m venv venv
        venv/bin/pip install --quiet --disable-pip-version-check --no-index ./*.whl
        venv/bin/python -c "$1"
    """
    as_root = """
        ip link set lo up
        mount -t tmpfs -o mode=755 none /dev
        mknod -m 666 /dev/null c 1 3
        chown -R 65534:65534 .
        exec setpriv --reuid 65534 --regid 65534 --clear-groups \\
            env -i HOME="$PWD" PATH=/usr/bin:/bin sh -ec "$1" sh "$2"
    """
    with tempfile.TemporaryDirectory(prefix="tensorfs-") as home:
        shutil.copy(wheel, home)
        assert run(*isolated, "sh", "-ec", as_root, "sh", as_user, START, cwd=home) == "True tcp\n"


def test_the_wheel_mounts_with_its_own_libraries(installed):
    mapped = installed.check_node(installed.command)
    for library in (installed.package / "lib").iterdir():
        assert str(library) in mapped


def test_the_wheel_runs_on_python_3_10_and_glibc_2_28(wheel, toolchain, tmp_path):
    environment = Environment(tmp_path / "venv", toolchain / "bin/python3.10")
    environment.install(wheel)
    [loader] = toolchain.glob("*/sysroot/lib64/ld-2.28.so")
    words = (
        loader,
        "--inhibit-cache",
        "--library-path",
        loader.parent,
        environment.package / "tensorfs",
    )
    program = tmp_path / "program"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    program.chmod(0o755)
    assert str(loader.parent / "libc-2.28.so") in environment.check_node(program)


def test_the_wheel_finds_nccl_where_pytorch_puts_it(installed, tmp_path):
    if not (DOUBLES / "libnccl.so.2").exists():
        pytest.skip(f"the NCCL double is not built in {DOUBLES}")
    driver, nccl = tmp_path / "driver", installed.packages / "nvidia/nccl/lib"
    for folder, name in (driver, "libcuda.so.1"), (nccl, "libnccl.so.2"):
        folder.mkdir(parents=True)
        shutil.copy(DOUBLES / name, folder)
    env = OUTSIDE | {"LD_LIBRARY_PATH": str(driver), "CUDA_DOUBLE_DIR": str(tmp_path)}
    with Cluster("--gpus", "0", program=installed.command, env=env) as nodes:
        node = nodes.add()
        assert "nccl" in node.status("transports")
        assert str(nccl / "libnccl.so.2") in mappings(node)


def test_the_command_ends_by_sigpipe_as_one_from_a_shell_does(installed):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        command = installed.command, "--help"
        ended = subprocess.run(command, stdout=closed, env=OUTSIDE, check=False, timeout=PATIENCE_S)
    assert ended.returncode == -signal.SIGPIPE


def test_a_git_url_gives_the_node_where_its_libraries_have_headers(repository, tmp_path):
    environment = Environment(tmp_path)
    environment.build(f"git+{repository.as_uri()}")
    assert files_in(environment.package) == sources() | {environment.extension, "tensorfs"}
    environment.check_node(environment.command)
    for name in "tensorfs", environment.extension:
        headers = run("objdump", "--private-headers", environment.package / name)
        assert re.search(r"RUNPATH .*\$ORIGIN/\.\./nvidia/nccl/lib", headers), name


def without_libraries(folder, *kept):
    """Settings under which pkg-config finds only those that are kept."""
    folder.mkdir()
    for name in kept:
        shutil.copy(run("pkg-config", "--path", name).strip(), folder)
    return {"PKG_CONFIG_LIBDIR": str(folder), "PKG_CONFIG_PATH": ""}


def test_a_git_url_otherwise_gives_the_client_which_names_what_was_missing(
    repository, pair, step, tmp_path
):
    environment = Environment(tmp_path / "venv")
    settings = without_libraries(tmp_path / "pkgconfig", "libcrypto", "libssl", "libxxhash")
    environment.build(f"git+{repository.as_uri()}", **settings)
    assert files_in(environment.package) == sources() | {environment.extension, "missing.txt"}
    environment.check_client(pair, step)
    error = environment.run("import tensorfs; tensorfs.start()", status=1)
    for message in error, run(environment.command, "--version", env=OUTSIDE, status=1):
        assert "headers of jansson>=2.13, libcurl>=7.61, lmdb>=0.9;" in message
        assert "install pkg-config libjansson-dev libcurl4-openssl-dev liblmdb-dev`" in message
    assert "tensorfs.UnsupportedError" in error


def test_it_replaces_the_first_release(repository, pair, step, tmp_path):
    archive = tmp_path / "release.tar"
    command = "git", "-C", CHECKOUT, "archive", "--prefix=release/", "--output", archive, RELEASE
    if subprocess.run(command, capture_output=True, check=False, timeout=PATIENCE_S).returncode:
        pytest.skip(f"this copy has no git history with commit {RELEASE}")
    environment = Environment(tmp_path / "venv")
    environment.build(archive)
    version = "import tensorfs; print(tensorfs.__version__)"
    assert environment.run(version) == "0.1.0\n"

    environment.build(repository, **without_libraries(tmp_path / "pkgconfig"))
    assert environment.run(version) != "0.1.0\n"
    assert files_in(environment.package) == sources() | {environment.extension, "missing.txt"}
    environment.check_client(pair, step)

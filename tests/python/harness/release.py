"""An earlier release, built from git history with no more than the tests of it need."""

import functools
import json
import subprocess
import sys

import pytest

from harness.node import BUILD, CHECKOUT
from harness.programs import require_program, run
from harness.waiting import PATIENCE_S

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
UNOPTIMISED = ["-Doptimization=0", "-Ddebug=false"]
BUILD_TIMEOUT_S = 8 * PATIENCE_S


def _option_of_this_build(name):
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    return next(option["value"] for option in options if option["name"] == name)


class Release:
    """Each part is built when it is first asked for."""

    def __init__(self, commit, folder):
        require_program("git", "git")
        self.folder, self.source = folder, folder / "source"
        git = ["git", "-C", CHECKOUT]
        found = subprocess.run([*git, "cat-file", "-e", commit], capture_output=True, check=False)
        if found.returncode:
            pytest.skip(f"this copy has no git history that reaches the release {commit[:7]}")
        run(*git, "archive", "--prefix=source/", "--output", folder / "source.tar", commit)
        run("tar", "-xf", "source.tar", cwd=folder)

    @functools.cached_property
    def build(self):
        """Has `tools/tensorfs`, `client/libtensorfs.so` and `client/examples/host-example`."""
        build = self.folder / "build"
        left_out = [f"-D{feature}=disabled" for feature in ("tests", "verbs", "nccl")]
        cuda = [f"-D{name}={_option_of_this_build(name)}" for name in ("cuda", "gpu_include")]
        # With no nvcc, meson does not spend seconds on trying it.
        env = {"CUDACXX": "false"}
        run("meson", "setup", build, self.source, *UNOPTIMISED, *left_out, *cuda, env=env)
        targets = "tools/tensorfs", "client/examples/host-example"
        run("ninja", "-C", build, *targets, timeout=BUILD_TIMEOUT_S)
        return build

    @property
    def command(self):
        return self.build / "tools/tensorfs"

    @functools.cached_property
    def python(self):
        """The interpreter of a fresh environment that has the release's wheel and nothing else."""
        python, env = self.folder / "venv/bin/python", {"PYTHONPATH": ""}
        settings = [f"--config-settings=setup-args={option}" for option in UNOPTIMISED]
        offline = ["--no-build-isolation", "--no-deps", "--no-index"]
        build = [*PIP, "wheel", *offline, *settings, "-w", self.folder, self.source]
        run(*build, env=env, timeout=BUILD_TIMEOUT_S)
        [wheel] = self.folder.glob("*.whl")
        run(sys.executable, "-m", "venv", "--without-pip", self.folder / "venv")
        run(*PIP, "--python", python, "install", "--no-index", "--no-compile", wheel, env=env)
        return python

"""Running other programs."""

import os
import shutil
import subprocess

import pytest

from harness.waiting import PATIENCE_S


def require_program(name, package):
    if not shutil.which(name):
        pytest.skip(f"there is no {name} here; install {package}")


def run(*command, status=0, env=None, timeout=4 * PATIENCE_S, **options):
    """Returns both outputs of a command that must end with `status`. `env` is added to ours."""
    result = subprocess.run(
        command,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    if result.returncode != status:
        pytest.fail(f"{command} ended with {result.returncode}:\n{result.stdout[-4000:]}")
    return result.stdout

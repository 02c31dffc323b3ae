"""What the report says about the host."""

import importlib.metadata
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from host_test.installation import Installation

PACKAGES = "torch", "numpy", "ml_dtypes", "pytest"
ON_DOUBLES = (
    "REHEARSAL: this ran on the test doubles of CUDA and NCCL, with PyTorch on the CPU."
    " It shows nothing about a GPU."
)
NO_GPU = "NO GPU WAS FOUND: only the cases that need none have run."
NO_ANSWER = "THE DRIVER DID NOT ANSWER: asking it about its GPUs hung or crashed."


class Host(NamedTuple):
    facts: list[str]
    warning: str
    lacks_gpu: bool
    missing: set[str]  # of PACKAGES


def first_line(path: Path, start: str = "") -> str:
    try:
        lines = path.read_text(errors="replace").splitlines()
    except OSError:
        lines = []
    return next((line.removeprefix(start) for line in lines if line.startswith(start)), "unknown")


def version_of(package: str, installation: Installation) -> str:
    places = [str(installation.packages), *sys.path]
    found = importlib.metadata.distributions(name=package, path=places)
    return next((each.version for each in found), "none")


def plain_facts(installation: Installation) -> list[str]:
    system = first_line(Path("/etc/os-release"), "PRETTY_NAME=").strip('"')
    processor = first_line(Path("/proc/cpuinfo"), "model name\t: ")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    fuse = "may" if os.access("/dev/fuse", os.R_OK | os.W_OK) else "cannot"
    packages = (f"{name} {version_of(name, installation)}" for name in PACKAGES)
    return [
        f"Date: {time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime())}",
        f"Bundle: {first_line(installation.bundle / 'share/version')}",
        f"Host: {platform.node()}, {system}, Linux {platform.release()},"
        f" {os.confstr('CS_GNU_LIBC_VERSION')}",
        f"Processor: {processor}, {len(os.sched_getaffinity(0))} cores, {memory >> 30} GiB",
        f"User: {os.geteuid()}, who {fuse} open /dev/fuse",
        f"Python: {platform.python_version()}, {sys.executable}, with {', '.join(packages)}",
        f"RDMA: {installation.env['TENSORFS_TEST_RDMA'] or 'none'}",
        f"NVIDIA's module: {first_line(Path('/proc/driver/nvidia/version'))}",
    ]


def examine(installation: Installation, limit: float) -> Host:
    with (installation.folder / "probe").open("w+", errors="replace") as output:
        probe = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("probe.py")],
            env=installation.native_env,
            stdout=output,
            stderr=output,
        )
        try:
            has_answered = probe.wait(limit) == 0
        except subprocess.TimeoutExpired:
            has_answered = False
        finally:
            probe.kill()
        output.seek(0)
        said = output.read()
    facts = plain_facts(installation) + said.splitlines()
    missing = {name for name in PACKAGES if version_of(name, installation) == "none"}
    if installation.doubles or "THE TEST DOUBLE" in said:
        return Host(facts, ON_DOUBLES, False, missing)
    if not has_answered:
        return Host(facts, NO_ANSWER, False, missing)
    lacks_gpu = "\nGPU 0: " not in said
    return Host(facts, NO_GPU if lacks_gpu else "", lacks_gpu, missing)

"""What is run, most important first, and each stage's share of the time."""

import os
import re
import signal
import sys
from collections.abc import Callable
from typing import NamedTuple

from host_test.cases import Case
from host_test.host import Host
from host_test.installation import Installation
from host_test.results import read_bench, read_tap

# Most cases wait more than they work.
WIDE = min(6, len(os.sched_getaffinity(0)) + 2)
BENCHMARKS = [
    *(f"paths --transport {name}" for name in ("tcp", "p2p", "nccl", "rdma")),
    *("strided", "matmul"),
    *("transfer", "view", "batch", "latency", "files", "idle", "waiters", "keys"),
]


class Stage(NamedTuple):
    name: str
    title: str
    share: int
    width: int
    plan: Callable[[Installation, Host], list[Case]]


def in_c(installation: Installation, suite: str, **env: str) -> list[Case]:
    """The suites contract_tcp and so on are one program."""
    program, _, transport = suite.partition("_") if "contract" in suite else (suite, "", "")
    command = [installation.bundle / f"bin/test_{program}"]
    env = installation.native_env | env | {"TENSORFS_TEST_TRANSPORT": transport}
    names = (installation.bundle / f"share/cases/{suite}").read_text().split()
    return [
        Case(f"{suite}: {name}", command, env | {"TENSORFS_TEST_FILTER": name}, read_tap)
        for name in names
    ]


def in_python(installation: Installation, host: Host, suite: str, *needs: str) -> list[Case]:
    """Tests that PyTorch can also run on the CPU do so only where there is no GPU for them."""
    path = installation.tests / f"python/test_{suite}.py"
    is_on_gpu = not installation.doubles and not host.lacks_gpu
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--tap=-", "-pno:cacheprovider"]
    pytest += ["-c", os.devnull, f"--rootdir={path.parent}", f"--confcutdir={path.parent}"]
    pytest += ["-k", "not cpu"] if is_on_gpu else []
    missing = " or ".join(sorted(host.missing.intersection(needs)))
    obstacle = missing and f"{sys.executable} has no {missing}; set PYTHON to one that has"
    common = installation.env, read_tap, signal.SIGABRT, obstacle
    return [
        Case(f"{suite}: {name}", [*pytest, f"{path}::test_{name}"], *common)
        for name in re.findall(r"^def test_(\w+)", path.read_text(), re.MULTILINE)
    ]


def plan_sharing(installation: Installation, host: Host) -> list[Case]:
    suites = "gpu", "gpu_ordering", "gpu_copies", "gpu_faults"
    native = [case for suite in suites for case in in_c(installation, suite)]
    in_numpy = [in_python(installation, host, name, "numpy") for name in ("cuda", "cuda_dropping")]
    return native + in_numpy[0] + in_numpy[1]


def plan_python(suite: str, *needs: str) -> Callable[[Installation, Host], list[Case]]:
    return lambda installation, host: in_python(installation, host, suite, *needs)


def plan_tcp(installation: Installation, host: Host) -> list[Case]:
    """Without a GPU, the contract still runs on host memory."""
    env = {"TENSORFS_TEST_GPU": "none"} if host.lacks_gpu else {}
    return in_c(installation, "contract_tcp", **env) + in_c(installation, "contract_rdma", **env)


def plan_p2p(installation: Installation, host: Host) -> list[Case]:
    env = {"TENSORFS_TEST_GPU": "none"} if host.lacks_gpu else {}
    return in_c(installation, "contract_p2p", **env) + in_c(installation, "p2p")


def plan_nccl(installation: Installation, host: Host) -> list[Case]:
    env = {"TENSORFS_TEST_GPU": "none"} if host.lacks_gpu else {}
    native = in_c(installation, "contract_nccl", **env) + in_c(installation, "nccl")
    return in_python(installation, host, "cuda_groups", "numpy", "ml_dtypes") + native


def plan_benchmark(installation: Installation, host: Host) -> list[Case]:
    command = [str(installation.program), "bench"]
    command += ["--device", "cpu" if host.lacks_gpu else "cuda:0"]
    command += ["--quick"] if installation.doubles else ["--runs", "3"]
    return [
        Case(
            f"bench {name}",
            [*command, "--only", *name.split()],
            installation.native_env,
            read_bench,
        )
        for name in BENCHMARKS
    ]


STAGES = [
    Stage("sharing", "Allocation and sharing", 70, WIDE, plan_sharing),
    Stage("example", "The CUDA example", 20, WIDE, plan_python("cuda_example")),
    Stage("streams", "PyTorch on side streams", 50, WIDE, plan_python("cuda_streams", "torch")),
    Stage("weights", "GPT-2-sized weight sync", 50, WIDE, plan_python("cuda_weights", "torch")),
    Stage("tcp", "Two nodes over TCP and RDMA", 70, WIDE, plan_tcp),
    Stage("p2p", "Two nodes by copy engines", 60, WIDE, plan_p2p),
    Stage("nccl", "Two nodes over NCCL", 110, WIDE, plan_nccl),
    Stage("benchmark", "The benchmark", 120, 1, plan_benchmark),
]

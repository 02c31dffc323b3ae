"""Fixtures that run the daemon at $TENSORFS_BIN, by default the one in build/."""

import contextlib
import itertools
import os
import signal
from pathlib import Path

import pytest
from harness import PATIENCE_S, Cluster
from harness.deadline import deadline
from harness.driver import Driver
from harness.forks import Fork
from harness.tap import TapReport

DEADLINE_S = 5 * PATIENCE_S

# Gloo would listen on whatever the host's name resolves to, and JAX would probe for accelerators.
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
if os.environ.get("TENSORFS_TEST_GPU") != "real":
    os.environ["JAX_PLATFORMS"] = "cpu"

# A shell starts a background job with SIGINT ignored, which the commands would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

collect_ignore = ["engines"]

_steps = itertools.count(1000)


def pytest_addoption(parser):
    parser.addoption("--tap", type=Path, metavar="FILE", help="also write the outcomes there")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: uses a CUDA driver, as the gpu fixtures imply")
    config.addinivalue_line("markers", f"deadline(seconds): instead of {DEADLINE_S:g}")
    if path := config.getoption("--tap", None):
        config.pluginmanager.register(TapReport(path))


def pytest_itemcollected(item):
    if "driver" in item.fixturenames:
        item.add_marker("gpu")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    marker = item.get_closest_marker("deadline")
    with deadline(marker.args[0] if marker else DEADLINE_S):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [("daemons' logs", cluster.logs()) for cluster in Cluster.running]
    return report


@contextlib.contextmanager
def _factory(*common_flags):
    with contextlib.ExitStack() as clusters:

        def start(count, *flags, **options):
            cluster = clusters.enter_context(Cluster(*common_flags, *flags, **options))
            for _ in range(count):
                cluster.add()
            return cluster

        yield start


@pytest.fixture
def cluster():
    """Starts nodes for this test alone: `a, b = cluster(2, "--copies", "2", env={...})`."""
    with _factory() as start:
        yield start


@pytest.fixture(scope="module")
def pair():
    """Two nodes that a module's tests share, each in a `step` of its own: `a, b = pair`."""
    with _factory() as start:
        yield start(2)


@pytest.fixture
def step():
    """A step number that no other test uses."""
    return next(_steps)


@pytest.fixture
def fork():
    """Starts processes that end with the test: `fork(function, *arguments).result()`."""
    started = []

    def start(function, *arguments):
        started.append(Fork(function, *arguments))
        return started[-1]

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def driver(tmp_path_factory, monkeypatch):
    """Gives this process and its children a CUDA driver, and fails the test that misuses it."""
    driver = Driver(tmp_path_factory.mktemp("driver"), monkeypatch)
    yield driver
    assert not driver.violations()


@pytest.fixture
def gpu_cluster(driver):
    """As `cluster`, but each node has the first two GPUs, or the only one."""
    with _factory("--gpus", "0,1" if driver.gpu_count > 1 else "0", "--gpu-memory", "1G") as start:
        yield start

"""client/examples/cuda.cu, as nvcc built it: one kernel fills a tensor, and another checks it."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE_S, run

EXAMPLE = Path(os.environ.get("TENSORFS_CUDA_EXAMPLE", BUILD / "client/examples/cuda-example"))


@pytest.fixture
def example():
    if not EXAMPLE.exists():
        pytest.skip("the example was not built, for want of nvcc")
    return EXAMPLE


@pytest.fixture
def real_driver(driver):
    if not driver.is_real:
        pytest.skip("the example has kernels, which the double cannot run")


def hand_over(example, producer, consumer):
    """Returns what the consumer prints."""
    command = [example, "produce", producer, "7"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
    if "driver version is insufficient" in done.stderr:
        pytest.skip("the driver is older than the nvcc that built the example")
    assert done.returncode == 0, done.stderr
    return run(example, "consume", consumer, "7")


def test_it_says_why_a_node_without_a_gpu_will_not_do(example, cluster):
    [node] = cluster(1, mounted=False)
    assert "cuda:0" in run(example, "produce", node, "7", status=1)


def test_kernels_share_a_tensor_on_one_node(example, real_driver, gpu_cluster):
    [node] = gpu_cluster(1, mounted=False)
    assert hand_over(example, node, node).endswith("via local  every byte right\n")


def test_kernels_share_a_tensor_across_nodes(example, real_driver, gpu_cluster):
    a, b = gpu_cluster(2, "--transport", "tcp", mounted=False)
    assert hand_over(example, a, b).endswith("via tcp  every byte right\n")

"""The release's library takes a GPU's segments to be all of one size. Today's are not."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_S, eventually, run

import tensorfs

MIB = 1 << 20


@pytest.fixture
def start_old_client(driver, release, tmp_path):
    driver.require_double("be read without a context")
    library, program = release.build / "client", tmp_path / "client"
    source = Path(__file__).with_name("old_gpu_client.c")
    flags = f"-I{release.source}/client/include", f"-L{library}", f"-Wl,-rpath,{library}"
    run("cc", source, *flags, "-ltensorfs", "-ldl", "-o", program)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return lambda node: subprocess.Popen([program, node], **pipes)


def tell(client, line):
    print(line, file=client.stdin, flush=True)
    return client.stdout.readline().strip()


def mapped(node):
    return node.metric('tensorfs_pool_mapped_bytes{space="cuda:0"}')


@pytest.mark.parametrize("first", ["small", "large"])
def test_it_reads_large_segments_which_then_stay_until_it_goes(
    start_old_client, gpu_cluster, first
):
    [node] = gpu_cluster(1)
    fs, sizes = tensorfs.connect(node), {"small": 32 * MIB, "large": 128 * MIB}
    with start_old_client(node) as client:
        for turn in 1, 2:
            for key, size in sizes.items():
                fs.put(1, key, np.full(size, turn, np.uint8), device="cuda:0")
            for key in sorted(sizes, key=first.__ne__):
                assert tell(client, f"view {key}") == f"{turn} {turn}"
                assert tell(client, "release") == ""
            fs.remove(1)
            fs.trim()
            assert mapped(node) == 160 * MIB
        client.stdin.close()
        assert client.wait(PATIENCE_S) == 0
    eventually(lambda: fs.trim() == 160 * MIB or not mapped(node), "the segments to go back")


def test_no_large_segment_is_made_while_it_is_there(start_old_client, gpu_cluster):
    [node] = gpu_cluster(1)
    fs = tensorfs.connect(node)
    with start_old_client(node) as client:
        for turn, size in enumerate([MIB, 128 * MIB, 128 * MIB]):
            fs.put(1, "x", np.full(size, turn, np.uint8), device="cuda:0")
            assert tell(client, "view x") == f"{turn} {turn}"
            assert tell(client, "release") == ""
            fs.remove(1)
            eventually(lambda: (fs.trim(), mapped(node))[1] == 0, "the segments to go back")
        client.stdin.close()

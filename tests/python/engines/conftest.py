"""These run under `tools/check engines`, in an environment and a network namespace of their own."""

import os
import socket

import pytest

os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "LMCACHE_TRACK_USAGE": "false",
}


@pytest.fixture(scope="session", autouse=True)
def no_way_out():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("engines may call home, so run these with tools/check engines", 1)

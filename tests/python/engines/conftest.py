"""These run under tools/engines, in an environment and a network namespace of their own."""

import socket

import pytest


@pytest.fixture(scope="session", autouse=True)
def no_way_out():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("engines may call home, so run these with tools/check engines", 1)

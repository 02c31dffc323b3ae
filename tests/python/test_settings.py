"""A step's settings, from Python."""

import math
import os

import pytest
from harness import eventually

import tensorfs


def test_they_hold_on_every_node_and_are_the_mounts_attributes(pair):
    a, b = map(tensorfs.connect, pair)
    defaults = a.configure("policy")
    assert (defaults["copies"], defaults["ttl"], defaults["device"]) == (1, 0, "auto")
    wanted = {"copies": 2, "ttl": 1000.5, "timeout": 0.05, "device": "cpu"}
    wanted |= {"cache": False, "quota": 1 << 30}
    assert a.configure("policy", **wanted) == b.configure("policy") == wanted
    assert os.getxattr(pair[1] / "policy", "user.tensorfs.ttl") == b"1000.5"
    with pytest.raises(TimeoutError):
        b.get("policy", "absent")
    assert a.configure("policy", timeout="default") == wanted | {"timeout": defaults["timeout"]}
    a.put("policy", "w", b"x")
    assert os.getxattr(pair[0] / "policy/w", "user.tensorfs.holders") in (b"a,b", b"b,a")


def test_a_ttl_removes_keys(pair, step):
    fs = tensorfs.connect(pair[0])
    fs.configure(step, ttl=0.0001)
    fs.put(step, "w", b"x")
    eventually(lambda: not fs.list(step))


def test_a_timeout_may_be_endless(pair, step):
    assert tensorfs.connect(pair[0]).configure(step, timeout=math.inf)["timeout"] > 1e7


@pytest.mark.parametrize(
    "wrong", [{"copies": 0}, {"copies": 1.5}, {"ttl": -1}, {"device": "tpu"}, {"ttl": "1 copies=3"}]
)
def test_one_wrong_value_changes_nothing(pair, step, wrong):
    fs = tensorfs.connect(pair[0])
    before = fs.configure(step)
    with pytest.raises(tensorfs.InvalidError, match=next(iter(wrong))):
        fs.configure(step, timeout=7, **wrong)
    assert fs.configure(step) == before

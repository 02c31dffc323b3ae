"""Weight sync for JAX: pytrees, shardings and processes, and to and from PyTorch."""

import asyncio
import dataclasses
import json
import socket
import sys
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from harness import PATIENCE_S
from harness.programs import run
from harness.threads import await_waiters, in_background, together

import tensorfs
from tensorfs._abi import DTYPE_NUMBERS
from tensorfs.jax import aget_tree, aput_tree, get_tree, put_tree
from tensorfs.torch import get_state_dict, share_state_dict

PROGRAMS = Path(__file__).with_name("jax_programs.py")
RECEIVED = "tensorfs_received_bytes_total"
WIDE = ["int64", "uint64", "float64", "complex128"]
NARROW = [name for name in DTYPE_NUMBERS if hasattr(jnp, name) and name not in WIDE]


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


class Moments(NamedTuple):
    steps: object
    mean: object


class Nothing(NamedTuple):
    pass


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Training:
    params: object
    optimizer: object
    rng: object
    epoch: object


def training(seed):
    w = jnp.full((2, 3), seed, "bfloat16")
    params = OrderedDict(dense={"w": w, "bias": None}, empty=jnp.zeros((0, 3)))
    optimizer = Moments(jnp.int32(seed), {7: [w + 1]}), Nothing()
    return Training(params, optimizer, jax.random.key(seed), seed)


def check_same(got, expected):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert jax.typeof(one).dtype == jax.typeof(other).dtype
        assert jnp.shape(one) == jnp.shape(other) and jnp.all(one == other)


def test_a_tree_comes_back_in_the_structure_of_like(pair, ends, step):
    waiting = in_background(get_tree, ends[1], step, training(0), 1)
    assert put_tree(ends[0], step, training(1)) == 1
    await_waiters(pair[1])
    assert put_tree(ends[0], step, training(2)) == 2
    tree, version = waiting.result(PATIENCE_S)
    assert (version, type(tree.epoch)) == (2, int)
    check_same(tree, training(2))
    check_same(get_tree(ends[1], step, jax.eval_shape(lambda: training(0))).tree, training(2))


def test_without_like_other_nodes_come_as_dicts(ends, step):
    put_tree(ends[0], step, sent := training(1))
    moments = {"steps": sent.optimizer[0].steps, "mean": sent.optimizer[0].mean}
    expected = {"params": dict(sent.params), "optimizer": (moments, {}), "rng": sent.rng}
    check_same(get_tree(ends[1], step).tree, expected | {"epoch": 1})
    put_tree(ends[0], step, layers := [jnp.ones(2), (jnp.zeros(3),)])
    check_same(get_tree(ends[1], step).tree, dict(enumerate(layers)))
    check_same(get_tree(ends[1], step, layers).tree, layers)


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_random_keys_draw_the_same_numbers(ends, step, generator):
    key = jax.random.key(5, impl=generator)
    put_tree(ends[0], step, {"one": key, "many": jax.random.split(key, (2, 3))})
    got = get_tree(ends[1], step).tree
    check_same(got, {"one": key, "many": jax.random.split(key, (2, 3))})
    assert jax.random.uniform(got["one"]) == jax.random.uniform(key)
    assert get_state_dict(ends[1], step)["one"].tolist() == jax.random.key_data(key).tolist()
    with pytest.raises(tensorfs.InvalidError, match="'one': it is key<"):
        get_tree(ends[1], step, {"one": jnp.zeros((), "uint32")}, cast=True)


def test_every_dtype_keeps_its_bits(ends, step):
    raw = {
        name: (np.arange(6 * jnp.dtype(name).itemsize) % (2 if name == "bool" else 97)).astype("u1")
        for name in NARROW
    }
    put_tree(ends[0], step, {name: jnp.asarray(raw[name].view(name)) for name in NARROW})
    for name, array in get_tree(ends[1], step).tree.items():
        assert (array.dtype.name, array.tobytes()) == (name, raw[name].tobytes())
        ends[0].put(step, "x", raw[name].view(name))
        lent = ends[1].get(step, "x").jax()
        assert (lent.dtype.name, lent.tobytes()) == (name, raw[name].tobytes())


@pytest.mark.parametrize("name", WIDE)
def test_64_bits_are_never_narrowed(ends, step, name):
    x = np.array([2**40 + 5], name)
    ends[0].put(step, "x", x)
    put_tree(ends[0], step, {"x": x})
    reads = (lambda: ends[1].get(step, "x").jax()), (lambda: get_tree(ends[1], step).tree["x"])
    for read in reads:
        with pytest.raises(tensorfs.UnsupportedError, match=f"narrow {name} .* jax_enable_x64"):
            read()
        with jax.enable_x64():
            assert (read().dtype, read().item()) == (name, 2**40 + 5)
    got = get_tree(ends[1], step, {"x": np.zeros(1, name)}).tree["x"]
    assert (type(got), got.dtype, got.item()) == (np.ndarray, name, 2**40 + 5)


def test_casts_are_asked_for_and_change_no_whole_number(ends, step):
    sent = {"w": jnp.array([1.5]), "small": np.int64(5), "large": np.int64(2**40 + 5)}
    put_tree(ends[0], step, sent, dtype=jnp.bfloat16)
    assert get_tree(ends[1], step, {"w": 0}).tree["w"].dtype == "bfloat16"
    like = {"w": jnp.zeros(1), "small": jnp.int32(0)}
    with pytest.raises(tensorfs.InvalidError, match=r"'small': it is int64 .* has int32"):
        get_tree(ends[1], step, like)
    check_same(get_tree(ends[1], step, like, cast=True).tree, {"w": sent["w"], "small": 5})
    with pytest.raises(tensorfs.InvalidError, match=r"'large': .* int32 cannot hold"):
        get_tree(ends[1], step, {"large": jnp.int32(0)}, cast=True)


def test_pytorch_and_jax_read_each_other(ends, step):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2))
    weight = jnp.arange(6.0).reshape(2, 3)
    put_tree(ends[0], step, {"0": {"weight": weight, "bias": jnp.ones(2)}})
    get_state_dict(ends[1], step, out=model)
    assert model(torch.ones(3)).tolist() == [4, 13]

    with share_state_dict(ends[0], step, {k: 2 * v for k, v in model.state_dict().items()}):
        tree, version = get_tree(ends[1], step, [{"weight": weight}])
    assert (version, tree[0]["weight"].tolist()) == (2, (2 * weight).tolist())

    put_tree(ends[0], step, {"w": weight, "tied": weight, "epoch": 1})
    assert json.loads(bytes(ends[1].get(step, "manifest")))["format"] == 1
    state = get_state_dict(ends[1], step)
    assert state["w"] is state["tied"] and state["w"].tolist() == weight.tolist()


def test_versions_are_kept_updated_and_sent_as_deltas(cluster):
    nodes = cluster(2)
    a, b = map(tensorfs.connect, nodes)
    w = jax.random.normal(jax.random.key(0), (2**18,))
    put_tree(a, "w", {"w": w, "lora": jnp.zeros(2)}, delta=True)
    get_tree(b, "w")
    before = nodes[1].metric(RECEIVED)
    put_tree(a, "w", {"w": w.at[5].set(9), "lora": jnp.zeros(2)}, delta=True)
    assert jnp.array_equal(get_tree(b, "w").tree["w"], w.at[5].set(9))
    assert nodes[1].metric(RECEIVED) - before < w.nbytes / 10 < before
    assert asyncio.run(aput_tree(a, "w", {"lora": jnp.ones(2)}, update=True, keep=2)) == 3
    for version in 2, 3:
        tree = asyncio.run(aget_tree(b, "w", version=version)).tree
        assert (tree["w"][5], tree["lora"][0]) == (9, version - 2)


def donated():
    (array := jnp.ones(2)).delete()
    return array


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"a": {"w": donated()}}, "'a.w': it has been deleted"),
        (lambda: {"w": jnp.zeros(2, "int4")}, "'w': tensors have no dtype int4"),
        (lambda: {"w": jax.ShapeDtypeStruct((2,), "int8")}, "'w': a ShapeDtypeStruct cannot"),
        (lambda: {"a.b": jnp.ones(1), "a": {"b": jnp.ones(1)}}, "'a.b': two tensors"),
        (lambda: jnp.ones(2), "has no name"),
    ],
)
def test_what_cannot_be_stored_publishes_nothing(ends, step, make, message):
    with pytest.raises(OSError, match=message):
        put_tree(ends[0], step, make())
    with pytest.raises(FileNotFoundError):
        get_tree(ends[0], step, timeout=0)


def test_a_traced_array_and_a_bad_dtype_are_refused(ends, step):
    with pytest.raises(tensorfs.UnsupportedError, match="'w': it is being traced"):
        jax.jit(lambda w: put_tree(ends[0], step, {"w": w}))(jnp.ones(2))
    for dtype in jnp.int8, torch.bfloat16:
        with pytest.raises(tensorfs.InvalidError, match="dtype="):
            put_tree(ends[0], step, {"w": jnp.ones(2)}, dtype=dtype)


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"w": np.zeros(3, "float32")}, r"'w': it is float32 of shape \[2\]"),
        ({"absent": 0}, "'absent': version 1 has no such leaf"),
        ({"inner": 0}, "'inner': version 1 has no such leaf"),
        ({"epoch": np.zeros(2)}, "'epoch': version 1 has 1 there"),
        ({"inner.w": 0, "inner": {"w": 0}}, "'inner.w' twice"),
        (np.zeros(2), "is a pytree"),
    ],
)
def test_a_like_that_does_not_fit_is_refused(ends, step, like, message):
    put_tree(ends[0], step, {"w": jnp.ones(2), "inner": {"w": jnp.ones(2)}, "epoch": 1})
    with pytest.raises(OSError, match=message):
        get_tree(ends[1], step, like)


def run_program(*words):
    run(sys.executable, PROGRAMS, *map(str, words))


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in listeners]
    for each in listeners:
        each.close()
    return ports


def test_any_sharding_is_read_as_any_other(pair, step):
    run_program("reshard", pair[0].mount, pair[1].mount, step)


def test_a_spec_takes_the_current_mesh(pair, step):
    run_program("explicit_mesh", pair[0].mount, step)


def test_two_processes_feed_two_others_only_their_parts(cluster):
    nodes, ports = cluster(3), free_ports(2)
    together(lambda rank: run_program("trainer", nodes[0].mount, "w", ports[0], rank), 2)
    together(lambda rank: run_program("server", nodes[1 + rank].mount, "w", ports[1], rank), 2)
    fs = tensorfs.connect(nodes[0])
    [job] = {json.loads(bytes(fs.get("w", f"v1/part.{rank}")))["by"]["run"] for rank in range(2)}
    assert job, "without a run, a restarted job could join these parts"
    whole = get_state_dict(fs, "w")["big"]
    assert torch.equal(whole.flatten(), torch.arange(2**20))
    for node in nodes[1:]:
        assert 0.5 <= node.metric(RECEIVED) / whole.nbytes < 0.6

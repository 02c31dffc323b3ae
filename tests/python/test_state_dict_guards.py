"""A state dict comes back right, or is refused before anything is published."""

import contextlib
import itertools
import json
import random
import time
import warnings

import numpy as np
import pytest
import torch
from harness import PATIENCE_S, eventually
from harness.threads import together
from test_state_dict import await_loss, filled, pieces_kept, values_in, versions_kept

import tensorfs
from tensorfs._weights import _boxes, _versions
from tensorfs.torch import get_state_dict, put_state_dict, view_state_dict


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


def test_lone_writers_take_turns_and_each_version_is_its_writers(ends, step):
    def write(rank):
        written, read = {}, {}
        for value in range(100 * rank, 100 * rank + 10):
            written[put_state_dict(ends[rank % 2], step, filled(value))] = {value}
            got = get_state_dict(ends[rank % 2], step, after=max(written) - 1, timeout=PATIENCE_S)
            read[got.version] = values_in(got)
        return written, read

    outcomes = together(write, 3)
    written = {version: value for each, _ in outcomes for version, value in each.items()}
    assert sorted(written) == list(range(1, 31))
    assert all(read.items() <= written.items() for _, read in outcomes)
    assert versions_kept(ends[0], step) == {"v30"}


def test_a_lone_writer_between_two_ranks_does_not_make_them_mix_calls(ends, step):
    def publish(rank, call, **how):
        return put_state_dict(ends[0], step, filled(call, "ab"[rank]), rank, 2, **how)

    assert [publish(0, 1), publish(1, 1), publish(0, 2)] == [1, 1, 2]
    assert put_state_dict(ends[1], step, filled(9)) == 2
    publish(1, 2)
    with pytest.raises(ValueError, match="calls for version 3 do not match"):
        publish(0, 3)
    assert values_in(get_state_dict(ends[1], step)) == {9}
    assert [publish(rank, 4, version=4) for rank in (0, 1)] == [4, 4]
    assert values_in(get_state_dict(ends[1], step)) == {4}


@pytest.mark.parametrize("dies", ["process", "node"])
def test_a_writer_waits_for_another_until_that_dies(cluster, fork, dies):
    def hold():
        with _versions.locked(tensorfs.connect(b), "w", None):
            tensorfs.connect(b).put("w", "locked", b"")
            time.sleep(4 * PATIENCE_S)

    a, b = cluster(2)
    fs, other = tensorfs.connect(a), fork(hold)
    fs.wait_for("w", "locked")
    with pytest.raises(TimeoutError, match="another writer"):
        put_state_dict(fs, "w", filled(1), timeout=0.1)
    other.kill() if dies == "process" else await_loss(a, b)
    assert put_state_dict(fs, "w", filled(1), timeout=PATIENCE_S) == 1
    assert [put_state_dict(fs, "w", {}, timeout=0) for _ in range(20)] == list(range(2, 22))


def test_a_dead_writers_turn_ends_wherever_the_locks_home_is(cluster):
    a, b, *_ = cluster(4)
    survivor, writer, steps = tensorfs.connect(a), tensorfs.connect(b), range(1, 17)
    with contextlib.ExitStack() as locks:
        for step in steps:
            locks.enter_context(_versions.locked(writer, str(step), None))
        await_loss(a, b)
        for step in steps:
            assert put_state_dict(survivor, step, filled(1), timeout=PATIENCE_S) == 1


@pytest.mark.parametrize(("nodes", "resumed"), [(3, 3), (2, 2)])
def test_numbers_go_on_when_the_trainers_node_has_died(cluster, nodes, resumed):
    """With no node but the lead left, only the numbers that were read are known."""

    def publish(fs, size, value):
        return {put_state_dict(fs, size, filled(value), rank, size) for rank in range(size)}

    a, b, *_ = cluster(nodes)
    server, trainer, steps = tensorfs.connect(a), tensorfs.connect(b), [1, 2, 3]
    for step in steps:
        publish(trainer, step, 1)
        assert get_state_dict(server, step).version == 1
        publish(trainer, step, 2)
    await_loss(a, b)
    for step in steps:
        assert publish(server, step, 3) == {resumed}
        assert values_in(get_state_dict(server, step, after=1, timeout=0)) == {3}
    server.remove(1)
    assert publish(server, 1, 1) == {1}


@pytest.mark.parametrize("read", [get_state_dict, view_state_dict])
def test_containers_and_values_come_back_equal(ends, step, read):
    values = {3: (1, [2.5, None], ()), b"k": b"\0\xff", "d": {1: "a", "1": {}, (1, 2): True}}
    values |= {"like a code": ({"tensor": "w"},), "big": (2**70, float("inf"))}
    w = torch.arange(3)
    put_state_dict(ends[0], step, {**values, "w": w, 0: w + 1, "in": [{5: (w + 2, "x")}]})
    got = read(ends[1], step)
    [[(five, (inner, x))]] = map(dict.items, got.pop("in"))
    assert (five, inner.tolist(), x) == (5, [2, 3, 4], "x")
    assert (got.pop("w").tolist(), got.pop(0).tolist()) == ([0, 1, 2], [1, 2, 3])
    assert repr(sorted(got.items(), key=repr)) == repr(sorted(values.items(), key=repr))
    assert json.loads(bytes(ends[0].get(step, "manifest")))["format"] == 2


def test_an_optimizer_resumes(ends, step):
    w = torch.nn.Parameter(torch.ones(3))
    old, new, w.grad = torch.optim.AdamW([w], lr=0.5), torch.optim.AdamW([w]), torch.rand(3)
    old.step()
    put_state_dict(ends[0], step, old.state_dict())
    with pytest.warns(RuntimeWarning, match="'state', 'param_groups'"):
        get_state_dict(ends[1], step, out=new.state_dict())
    new.load_state_dict(get_state_dict(ends[1], step))
    assert new.state_dict()["param_groups"] == old.state_dict()["param_groups"]
    torch.testing.assert_close(new.state_dict()["state"], old.state_dict()["state"], rtol=0, atol=0)


def test_nested_tensors_and_arrays_in_out_are_filled(ends, step):
    w = torch.arange(6.0).reshape(2, 3)
    put_state_dict(ends[0], step, {"model": {"w": w}, "more": [w > 2, w.sum()], "epoch": 4})
    out = {"model": {"w": torch.zeros(2, 3)}, "more": [np.zeros((3, 2), bool).T, np.zeros((), "f")]}
    got = get_state_dict(ends[1], step, out=out)
    assert torch.equal(out["model"]["w"], w) and got["model"]["w"] is out["model"]["w"]
    assert (out["more"][0].tolist(), out["more"][1], got["epoch"]) == ((w > 2).tolist(), 15, 4)
    with pytest.raises(FileNotFoundError, match=r"'other\.w'"):
        get_state_dict(ends[1], step, out={"other": out["model"]})
    with pytest.raises(ValueError, match=r"'model\.w': this array is read-only"):
        get_state_dict(ends[1], step, out={"model.w": np.broadcast_to(np.float32(0), (2, 3))})


class Scaled(torch.nn.Linear):
    def __init__(self, extra):
        super().__init__(2, 2)
        self.extra = extra

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


@pytest.mark.parametrize("make", [int, torch.ones, lambda n: {"scale": torch.ones(n), "n": n}])
def test_a_module_is_given_its_extra_state_and_its_state_dict_warns(ends, step, make):
    trained, served = (torch.nn.Sequential(Scaled(make(n))) for n in (3, 2))
    put_state_dict(ends[0], step, trained.state_dict())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert get_state_dict(ends[1], step, out=served).version == 1
    torch.testing.assert_close(served.state_dict(), trained.state_dict(), rtol=0, atol=0)
    if make is int:
        served[0].extra = 2
    with pytest.warns(RuntimeWarning, match=r"'0\._extra_state"):
        get_state_dict(ends[1], step, out=served.state_dict())


@pytest.mark.parametrize("budget", [None, 65536])
def test_a_read_between_forward_and_backward_is_autograds_error(ends, step, budget):
    model = torch.nn.Linear(2, 2)
    put_state_dict(ends[0], step, model.state_dict())
    loss = model(torch.ones(2, requires_grad=True)).sum()
    get_state_dict(ends[1], step, out=model.state_dict(), budget=budget)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def one_changed(position):
    return torch.zeros(5000).index_fill(0, torch.tensor(position), 1)


@pytest.mark.parametrize(
    ("one", "other", "verify"),
    [
        (torch.zeros(5000), torch.ones(5000), False),
        (torch.zeros(5000)[:1000], one_changed(999)[:1000], False),
        (torch.zeros(5000), one_changed(1), True),
        (1, 2, False),
        ({"a": 1}, {"b": 1}, False),
        ({"w": torch.ones(1), "n": 1}, {"n": 2}, False),
        (torch.ones(1), 1, False),
    ],
)
def test_ranks_that_give_different_values_publish_nothing(ends, step, one, other, verify):
    put_state_dict(ends[0], step, {"x": one}, 0, 2, verify=verify)
    with pytest.raises(ValueError, match=r"key 'x.*(different values|another value)"):
        put_state_dict(ends[1], step, {"x": other}, 1, 2, verify=verify)
    assert "manifest" not in ends[0].list(step)
    assert put_state_dict(ends[1], step, {"x": one}, 1, 2, verify=verify) == 1
    assert get_state_dict(ends[1], step, timeout=0).version == 1


def test_ranks_agree_in_any_layout_and_join_their_dicts(ends, step):
    w = torch.rand(70, 90).to(torch.float8_e4m3fn)
    for rank, own in enumerate([w, w.T.contiguous().T]):
        state = {"w": own, "nan": float("nan"), "layers": {rank: torch.tensor(rank * 1j)}}
        put_state_dict(ends[rank], step, state, rank, 2, verify=True)
    assert get_state_dict(ends[0], step)["layers"] == {0: 0, 1: 1j}


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


def shrunk(size):
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(size)
    return tensor


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: shrunk(0), "storage has been freed"),
        (lambda: shrunk(12), "storage has been freed"),
        (lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (4,)), "a Wrapper is not supported"),
        (torch.nn.UninitializedParameter, "UninitializedParameter is not supported"),
    ],
)
def test_a_tensor_without_its_memory_is_refused_by_name(ends, step, make, words):
    put_state_dict(ends[0], step, {"in": {"w": torch.ones(4)}})
    with pytest.raises(OSError, match=rf"key 'in\.w': .*{words}"):
        put_state_dict(ends[0], step, {"in": {"w": make()}})
    with pytest.raises(OSError, match=rf"key 'in\.w': .*{words}"):
        get_state_dict(ends[0], step, out={"in": {"w": make()}})
    eventually(lambda: versions_kept(ends[0], step) == {"v1"})


def test_two_tensors_of_one_name_are_refused(ends, step):
    with pytest.raises(ValueError, match=r"'a\.b': two tensors have that name"):
        put_state_dict(ends[0], step, {"a.b": torch.ones(1), "a": {"b": torch.ones(1)}})


def test_stored_pieces_that_overlap_are_refused(ends, step):
    put_state_dict(ends[0], step, {"w": torch.ones(4)})
    manifest, [key] = json.loads(bytes(ends[0].get(step, "manifest"))), pieces_kept(ends[0], step)
    manifest["tensors"]["w"] |= {"shape": [8], "pieces": [[key, [0], [4]], [key, [2], [4]]]}
    ends[0].put(step, "manifest", json.dumps(manifest).encode())
    with pytest.raises(ValueError, match="'w': version 1 has pieces that overlap or leave gaps"):
        get_state_dict(ends[1], step)


def test_tiling_agrees_with_counting_elements():
    draw, outcomes = random.Random(0), set()
    for _ in range(3000):
        boxes = [
            _boxes.Box(*(tuple(draw.choices(each, k=2)) for each in ([0, 0, 1], [1, 2])))
            for _ in range(draw.randint(0, 3))
        ]
        spans = ([range(at, at + n) for at, n in zip(*box, strict=True)] for box in boxes)
        covered = sorted(cell for each in spans for cell in itertools.product(*each))
        outcomes.add(expected := covered == [(0, 0), (0, 1), (1, 0), (1, 1)])
        assert _boxes.tile(boxes, (2, 2)) == expected, boxes
    assert outcomes == {True, False}

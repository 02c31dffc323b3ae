"""The dense stand-ins that PyTorch's kernels fill for a GPU tensor, tried here on the CPU."""

import asyncio

import pytest
import torch

import tensorfs
from tensorfs import _kernels, _lending
from tensorfs.torch import get_state_dict, put_state_dict

X = torch.arange(256 * 512, dtype=torch.float32).reshape(256, 512)
SHORT_RUNS = {"transposed": lambda x: x.T, "every other": lambda x: x[:, ::2]}


@pytest.fixture
def made(monkeypatch):
    """The sizes of the stand-ins that have been made."""
    sizes, choose = [], _kernels.StandIns.choose

    def note(self, place, tensor, is_written):
        chosen = choose(self, place, tensor, is_written)
        sizes.extend([] if chosen is tensor else [chosen.nbytes])
        return chosen

    monkeypatch.setattr(_kernels, "has_kernels", lambda tensor: True)
    monkeypatch.setattr(_kernels.StandIns, "choose", note)
    monkeypatch.setattr(_lending, "current_stream", lambda gpu: 0)
    return sizes


@pytest.fixture
def fs(pair):
    with tensorfs.connect(pair[0]) as fs:
        yield fs


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
@pytest.mark.parametrize("view", SHORT_RUNS.values(), ids=SHORT_RUNS)
def test_short_runs_go_through_a_stand_in_both_ways(fs, step, made, view, dtype):
    x = (X % 97).to(dtype)
    fs.put(step, "x", view(x))
    for get in fs.get, lambda *args, **kwargs: asyncio.run(fs.aget(*args, **kwargs)):
        whole, expected = torch.ones_like(x), torch.ones_like(X)
        out = view(whole)
        assert get(step, "x", out=out) is out
        view(expected).copy_(view(x))
        assert torch.equal(whole.float(), expected)
    assert made == [view(x).nbytes] * 3


def test_what_a_copy_engine_does_well_or_must_not_be_copied_has_none(fs, step, made):
    fs.put_many(step, {"long": X[:, :256], "dense": X, "small": X[:8, ::2]})
    fs.put(step, "pages", X.T, blocks=(0, [3, 1]))
    fs.put(step, "other stream", X.T, stream=1234)
    with fs.share(step, "shared", X.T):
        out = fs.get(step, "shared", out=torch.zeros_like(X).T, budget=1 << 20)
    assert torch.equal(out, X.T) and made == []


def test_only_what_has_arrived_is_written_back(fs, step, made):
    fs.put(step, "here", X.T.contiguous())
    out = {key: torch.zeros_like(X).T for key in ("absent", "here")}
    fs.get_many(step, out=out, missing="skip")
    assert torch.equal(out["here"], X.T) and not out["absent"].any()
    out["here"].zero_()
    with pytest.raises(TimeoutError):
        fs.get_many(step, out=out, timeout=0.2)
    assert not out["here"].any()
    with pytest.raises(TimeoutError):
        fs.get_many(step, out=out, timeout=1, consume=True)
    assert torch.equal(out["here"], X.T) and not out["absent"].any()
    assert len(made) == 6


def test_parameters_and_inference_tensors_are_filled(fs, step, made):
    put_state_dict(fs, step, {"w": X.T.contiguous(), "i": X.T.contiguous()})
    with torch.inference_mode():
        inferred = torch.zeros_like(X).T
    out = {"w": torch.nn.Parameter(torch.zeros_like(X).T), "i": inferred}
    get_state_dict(fs, step, out=out)
    assert all(torch.equal(tensor, X.T) for tensor in out.values()) and len(made) == 2


def test_a_call_has_only_so_much_room_for_them(monkeypatch, fs, step, made):
    monkeypatch.setattr(_kernels, "_ROOM", 2 * X.nbytes)
    fs.put_many(step, {str(i): (X + i).T for i in range(4)})
    assert all(torch.equal(fs.get(step, str(i)).torch(), (X + i).T) for i in range(4))
    assert len(made) == 2

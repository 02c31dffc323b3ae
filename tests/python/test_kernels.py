"""PyTorch's kernels for a GPU tensor with short runs, tried here on the CPU."""

import asyncio
import contextlib

import pytest
import torch

import tensorfs
from tensorfs import _kernels, _lending
from tensorfs.torch import get_state_dict, put_state_dict

X = torch.arange(256 * 512, dtype=torch.float32).reshape(256, 512)
SHORT_RUNS = {"transposed": lambda x: x.T, "every other": lambda x: x[:, ::2]}


@pytest.fixture
def copied(monkeypatch):
    """The sizes of the tensors that a kernel has copied."""
    sizes, copy = [], _kernels.copy

    def note(tensors, are_written, item, dense, stream):
        is_taken = copy(tensors, are_written, item, dense, stream)
        sizes.extend([dense.nbytes] if is_taken else [])
        return is_taken

    monkeypatch.setattr(_kernels, "has_kernels", lambda tensor: True)
    monkeypatch.setattr(_kernels, "copy", note)
    monkeypatch.setattr(_lending, "current_stream", lambda gpu: 0)
    return sizes


@pytest.fixture
def fs(pair):
    with tensorfs.connect(pair[0]) as fs:
        yield fs


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
@pytest.mark.parametrize("view", SHORT_RUNS.values(), ids=SHORT_RUNS)
def test_short_runs_go_through_a_kernel_both_ways(fs, step, copied, view, dtype):
    x = (X % 97).to(dtype)
    fs.put(step, "x", view(x))
    for get in fs.get, lambda *args, **kwargs: asyncio.run(fs.aget(*args, **kwargs)):
        whole, expected = torch.ones_like(x), torch.ones_like(X)
        out = view(whole)
        assert get(step, "x", out=out) is out
        view(expected).copy_(view(x))
        assert torch.equal(whole.float(), expected)
    asyncio.run(fs.aput(step, "y", view(x)))
    assert torch.equal(fs.get(step, "y").torch().float(), view(x).float())
    assert copied == [view(x).nbytes] * 4


def test_what_a_copy_engine_does_well_or_must_not_be_copied_has_none(fs, step, copied):
    fs.put_many(step, {"long": X[:, :256], "dense": X, "small": X[:8, ::2]})
    fs.put(step, "pages", X.T, blocks=(0, [3, 1]))
    with fs.share(step, "shared", X.T):
        out = fs.get(step, "shared", out=torch.zeros_like(X).T, budget=1 << 20)
    assert torch.equal(out, X.T) and copied == []


def test_only_what_has_arrived_is_written(fs, step, copied):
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
    assert len(copied) == 2


def test_parameters_and_inference_tensors_are_filled(fs, step, copied):
    put_state_dict(fs, step, {"w": X.T.contiguous(), "i": X.T.contiguous()})
    with torch.inference_mode():
        inferred = torch.zeros_like(X).T
    out = {"w": torch.nn.Parameter(torch.zeros_like(X).T), "i": inferred}
    get_state_dict(fs, step, out=out)
    assert all(torch.equal(tensor, X.T) for tensor in out.values()) and len(copied) == 2


def test_a_tensor_that_would_be_copied_during_its_transfer_has_a_kernel_too(fs, step, copied):
    large = torch.arange(9 << 20, dtype=torch.int32).reshape(1024, -1).T
    fs.put(step, "x", large)
    assert torch.equal(fs.get(step, "x", out=torch.zeros_like(large)), large) and len(copied) == 2


@pytest.mark.parametrize("error", [torch.cuda.OutOfMemoryError, KeyboardInterrupt])
def test_the_library_makes_the_copy_of_a_kernel_that_fails(monkeypatch, fs, step, copied, error):
    def fail(tensor):
        raise error

    fs.put(step, "x", X.T.contiguous())
    out = torch.zeros_like(X).T
    monkeypatch.setattr(_kernels, "_plain", fail)
    with pytest.raises(error) if error is KeyboardInterrupt else contextlib.nullcontext():
        fs.get(step, "x", out=out, consume=True)
    assert torch.equal(out, X.T) and copied == []

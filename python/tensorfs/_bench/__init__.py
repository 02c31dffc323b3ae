"""The cases of `tensorfs bench` that need PyTorch. tools/bench/pytorch.c starts main()."""

import ctypes
import importlib
import json
import sys
from pathlib import Path

import tensorfs
from tensorfs._bench._terms import End, Row, Terms


def driver_is_double() -> bool:
    try:
        return hasattr(ctypes.CDLL("libcuda.so.1"), "cuda_double_read")
    except OSError:
        return False


def obstacle(device: str) -> str:
    """Why PyTorch cannot work on that device, or nothing."""
    is_gpu = device != "cpu"
    if is_gpu and driver_is_double():
        return "the test double of CUDA runs no kernels"
    try:
        import torch
    except (ImportError, OSError) as error:
        return f"{sys.executable} has no torch ({error}); set PYTHON to one that has"
    if is_gpu and not (torch.version.cuda and torch.cuda.is_available()):
        return f"PyTorch {torch.__version__} of {sys.executable} can use no GPU here"
    return ""


def measure(case: str, terms: Terms) -> list[Row]:
    # Only now, since each case imports PyTorch.
    rows: list[Row] = importlib.import_module(f"{__name__}._{case}").measure(terms)
    return rows


def main(arguments: list[str]) -> None:
    """Answers in a file, since PyTorch and the libraries under it print what they like."""
    answer, case, near_node, near_device, far_node, far_device, size, runs, pace = arguments
    if reason := obstacle(near_device):
        Path(answer).write_text(json.dumps({"unavailable": reason}))
        return
    with tensorfs.connect(near_node) as near, tensorfs.connect(far_node) as far:
        ends = End(near, near_device), End(far, far_device)
        rows = measure(case, Terms(*ends, int(size), int(runs), pace == "quick"))
    Path(answer).write_text(json.dumps({"rows": [vars(row) for row in rows]}))

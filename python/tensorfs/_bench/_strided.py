"""Strided copies within one node, each beside PyTorch's own copy of the same layout."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from tensorfs._bench._devices import ELEMENT_BYTES, noise, require_equal, seconds_of
from tensorfs._bench._terms import STEP, TIMEOUT_S, End, Row, Terms

MIN_RATIO = 0.8
CALLS = 10  # in a run, since one takes less than a millisecond on a GPU
KEY = "strided"


class Times(NamedTuple):
    tensorfs: float
    pytorch: float


# Each makes one copy both ways with new values, checks it, and gives the seconds of each way.
Layout = Callable[[End, int, int], Times]


def publish(end: End, rows: int, width: int) -> torch.Tensor:
    """A new value for every get, so that no slice which the node has kept can serve it."""
    source = noise(end.device, rows, width)
    end.fs.put(STEP, KEY, source, device=end.device, timeout=TIMEOUT_S)
    return source


def time_fills(
    end: End,
    shape: tuple[int, int],
    by_tensorfs: Callable[[torch.Tensor], object],
    by_pytorch: Callable[[torch.Tensor], object],
) -> Times:
    """Compares whole tensors, so that a write beside the chosen elements shows too."""
    found = noise(end.device, *shape)
    expected = found.clone()
    times = Times(
        seconds_of(lambda: by_tensorfs(found), end.device),
        seconds_of(lambda: by_pytorch(expected), end.device),
    )
    require_equal("a strided get", found, expected)
    return times


def get_into(end: End, rows: int, width: int, columns: slice) -> Times:
    source = publish(end, rows, width)
    return time_fills(
        end,
        (rows, 2 * width),
        lambda x: end.fs.get(STEP, KEY, out=x[:, columns], timeout=TIMEOUT_S),
        lambda x: x[:, columns].copy_(source),
    )


def get_stepped(end: End, rows: int, width: int) -> Times:
    return get_into(end, rows, width, slice(None, None, 2))


def get_columns(end: End, rows: int, width: int) -> Times:
    return get_into(end, rows, width, slice(width, None))


def get_index(end: End, rows: int, width: int) -> Times:
    source, index = publish(end, rows, 2 * width), (slice(None), slice(width, None))
    return time_fills(
        end,
        (rows, width),
        lambda x: end.fs.get(STEP, KEY, index=index, out=x, timeout=TIMEOUT_S),
        lambda x: x.copy_(source[index]),
    )


def get_pages(end: End, rows: int, width: int) -> Times:
    source, places = publish(end, rows, width), torch.randperm(2 * rows)[:rows]
    blocks, on_device = (0, places.tolist()), places.to(end.device)
    return time_fills(
        end,
        (2 * rows, width),
        lambda x: end.fs.get(STEP, KEY, out=x, blocks=blocks, timeout=TIMEOUT_S),
        lambda x: x.index_copy_(0, on_device, source),
    )


def put_transposed(end: End, rows: int, width: int) -> Times:
    fs, device = end
    source, expected = noise(device, width, rows).t(), noise(device, rows, width)
    times = Times(
        seconds_of(lambda: fs.put(STEP, KEY, source, device=device, timeout=TIMEOUT_S), device),
        seconds_of(lambda: expected.copy_(source), device),
    )
    with fs.view(STEP, KEY, device=device, timeout=TIMEOUT_S) as view:
        require_equal("a transposed put", view.torch(), expected)
    return times


LAYOUTS: dict[str, Layout] = {
    "get-stepped": get_stepped,
    "get-columns": get_columns,
    "get-index": get_index,
    "get-pages": get_pages,
    "put-transposed": put_transposed,
}


def shape_of(size: int) -> tuple[int, int]:
    """Nearly square, with a power of two for its width, as a model's tensors have."""
    elements = max(1, size // ELEMENT_BYTES)
    width = 1 << elements.bit_length() // 2
    return elements // width, width


def time_call(end: End, layout: Layout, rows: int, width: int) -> Times:
    times = layout(end, rows, width)
    end.fs.unlink(STEP, KEY)
    return times


def measure_layout(terms: Terms, name: str, layout: Layout) -> list[Row]:
    rows, width = shape_of(terms.size)
    size, calls = rows * width * ELEMENT_BYTES, 1 if terms.is_quick else CALLS
    theirs = Row(f"torch-{name.partition('-')[2]}", "GB/s", size)
    ours = Row(name, "GB/s", size, baseline=theirs.name, min_ratio=MIN_RATIO)
    for _ in range(1 + terms.runs):
        times = [time_call(terms.producer, layout, rows, width) for _ in range(calls)]
        ours.samples.append(calls * size / sum(each.tensorfs for each in times) / 1e9)
        theirs.samples.append(calls * size / sum(each.pytorch for each in times) / 1e9)
    return [theirs, ours]


def measure(terms: Terms) -> list[Row]:
    return [row for name, each in LAYOUTS.items() for row in measure_layout(terms, name, each)]

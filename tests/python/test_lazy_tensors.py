"""What an engine's loader does with the tensors of a version, and which bytes that moves."""

import contextlib

import pytest
import torch

import tensorfs
from tensorfs._weights._choosing import Choice, chosen
from tensorfs._weights._versions import Deadline
from tensorfs.torch import put_state_dict
from tensorfs.torch._parts import PartReader

RECEIVED = "tensorfs_received_bytes_total"
WEIGHT = torch.arange(512 * 1024, dtype=torch.float32).view(512, 1024)


@contextlib.contextmanager
def reader_of(nodes, step, state, budget=None):
    put_state_dict(tensorfs.connect(nodes[0]), step, state)
    fs = tensorfs.connect(nodes[1])
    with chosen(fs, str(step), Choice(None, None, None), Deadline(None)) as manifest:
        reader = PartReader(fs, str(step), manifest, budget, None)
        with contextlib.closing(reader):
            yield reader


def scaled_through_a_view(w):
    w[:2].mul_(2)
    return w


USES = {
    "rows": (lambda w: w.narrow(0, 128, 128), 1 / 4),
    "columns": (lambda w: w.narrow(1, 256, 256), 1 / 4),
    "a chunk of a chunk": (lambda w: w.chunk(2)[1].chunk(4, 1)[2], 1 / 8),
    "transposed": (lambda w: w.t()[:128], 1 / 8),
    "heads": (lambda w: w.view(8, 64, 1024)[2:4].reshape(-1, 1024), 1 / 4),
    "converted": (lambda w: w[:128].to(torch.bfloat16), 1 / 4),
    "joined": (lambda w: torch.cat([w[:64], w[-64:]]), 1 / 4),
    "empty": (lambda w: w[:0], 0),
    "across rows": (lambda w: w.flatten()[1000:3000], 1),
    "as other elements": (lambda w: w.view(torch.int16)[3], 1),
    "written": (scaled_through_a_view, 1),
}


@pytest.mark.parametrize("name", USES)
def test_a_loader_gets_the_right_elements_and_moves_no_more(pair, step, name):
    use, share = USES[name]
    expected = use(WEIGHT.clone())
    with reader_of(pair, step, {"w": WEIGHT}) as reader:
        before, parameter = pair[1].metric(RECEIVED), torch.zeros_like(expected)
        parameter.copy_(use(dict(reader.tensors())["w"]))
        assert parameter.equal(expected)
        assert pair[1].metric(RECEIVED) - before == share * WEIGHT.nbytes


def test_what_was_fetched_ahead_is_not_fetched_again(pair, step):
    def load(reader):
        return torch.empty(512, 256).copy_(dict(reader.tensors())["w"][:, :256])

    with reader_of(pair, step, {"w": WEIGHT}) as first:
        load(first)
    with reader_of(pair, step, {"w": -WEIGHT}) as reader:
        reader.fetch_ahead(first.used)
        before = pair[1].metric(RECEIVED)
        assert load(reader).equal(-WEIGHT[:, :256])
        assert pair[1].metric(RECEIVED) == before


def test_a_budget_bounds_what_is_fetched_ahead(pair, step):
    state = {str(number): WEIGHT + number for number in range(8)}
    with reader_of(pair, step, state, budget=4 * WEIGHT.nbytes) as reader:
        reader.fetch_ahead(reader.whole())
        assert sum(view.nbytes for view in reader.ahead.values()) == 2 * WEIGHT.nbytes
        assert all(torch.empty_like(WEIGHT).copy_(w).equal(state[n]) for n, w in reader.tensors())


def test_readers_that_fetch_ahead_leave_a_quarter_of_the_pool(cluster, step):
    nodes = cluster(1)
    nodes.add("--host-memory", "64M")
    with reader_of(nodes, step, {str(number): WEIGHT + number for number in range(40)}) as reader:
        reader.fetch_ahead(reader.whole(), readers=2)
        assert 16 << 20 < sum(view.nbytes for view in reader.ahead.values()) <= 24 << 20


def test_a_tensor_that_is_larger_than_the_pool_is_read(cluster, step):
    nodes, large = cluster(1), WEIGHT.repeat(80, 1)
    nodes.add("--host-memory", "128M")
    with reader_of(nodes, step, {"w": large}) as reader:
        reader.fetch_ahead(reader.whole())
        assert torch.empty_like(large).copy_(dict(reader.tensors())["w"]).equal(large)


def test_a_tensor_that_is_used_after_the_load_is_an_error(pair, step):
    with reader_of(pair, step, {"w": WEIGHT}) as reader:
        kept = dict(reader.tensors())["w"]
    with pytest.raises(ValueError, match="'w': it is used after the load"):
        kept.sum()

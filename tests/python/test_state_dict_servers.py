"""What servers need: a given version, one for all ranks, updates, slices and other dtypes."""

import json

import numpy as np
import pytest
import torch
import torch.distributed as dist
from harness import PATIENCE_S, eventually
from harness.command import run_json
from harness.threads import await_waiters, in_background, together
from test_state_dict import filled, pieces_kept, tied_model, values_in, versions_kept

import tensorfs
from tensorfs.torch import get_state_dict, iter_state_dict, put_state_dict, view_state_dict


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


def test_the_newest_few_are_kept_and_read_by_number(ends, step):
    waiting = in_background(get_state_dict, ends[1], step, version=3)
    for version in 1, 2, 3, 4, 5:
        put_state_dict(ends[0], step, filled(version), keep=3)
    assert values_in(waiting.result(PATIENCE_S)) == {3}
    for version, read in (3, get_state_dict), (4, iter_state_dict), (5, view_state_dict):
        got = read(ends[1], step, version=version)
        assert (got.version, values_in(dict(got))) == (version, {version})
    assert versions_kept(ends[0], step) == {"v3", "v4", "v5"}
    with pytest.raises(FileNotFoundError, match="version 2 is not kept"):
        get_state_dict(ends[1], step, version=2)
    put_state_dict(ends[0], step, filled(6))
    assert versions_kept(ends[0], step) == {"v6"}


def test_ranks_that_began_on_different_versions_agree(ends, step):
    def serve(rank):
        with ends[rank].group(f"{step}-servers", rank, 2) as group:
            if rank:
                eventually(lambda: any("reader" in key for key in ends[1].list(step)))
                put_state_dict(ends[0], step, filled(2))
            got = get_state_dict(ends[rank], step, group=group)
            with pytest.raises(tensorfs.AbortedError if rank else FileNotFoundError):
                get_state_dict(ends[rank], step, after=2 - rank, group=group, timeout=0)
            return got.version, values_in(got)

    put_state_dict(ends[0], step, filled(1))
    assert list(together(serve, 2)) == [(2, {2})] * 2


def test_a_process_group_agrees(ends, step, fork, tmp_path):
    def serve(rank):
        dist.init_process_group("gloo", f"file://{tmp_path}/job", rank=rank, world_size=2)
        return get_state_dict(ends[rank], step, after=rank, group=dist.group.WORLD).version

    put_state_dict(ends[0], step, filled(1))
    servers = [fork(serve, rank) for rank in range(2)]
    eventually(lambda: any("reader" in key for key in ends[0].list(step)))
    put_state_dict(ends[0], step, filled(2))
    assert [each.result() for each in servers] == [2, 2]


def test_floats_are_converted_on_publishing_and_on_reading(ends, step):
    w = torch.nn.Parameter(torch.rand(5, 3))
    put_state_dict(ends[0], step, {"w": w, "tied": w, "n": torch.tensor(257)}, dtype=torch.bfloat16)
    got = get_state_dict(ends[1], step)
    assert (got["w"].dtype, got["n"].item(), got["w"] is got["tied"]) == (torch.bfloat16, 257, True)
    out = {"w": torch.nn.Parameter(torch.zeros(5, 3)), "n": np.zeros((), np.int16)}
    get_state_dict(ends[1], step, out=out, cast=True)
    assert torch.equal(out["w"], w.bfloat16().float()) and out["n"] == 257


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (torch.tensor(2**40 + 5), torch.int32),
        (torch.tensor(2**60 + 1), torch.bool),
        (torch.tensor(-1, dtype=torch.int8), torch.uint8),
        (torch.tensor(0.5), torch.int64),
    ],
)
def test_a_cast_to_integers_that_changes_a_value_writes_nothing(ends, step, value, dtype):
    put_state_dict(ends[0], step, {"w": torch.ones(()), "n": value})
    out = {"w": torch.zeros(()), "n": torch.zeros((), dtype=dtype)}
    with pytest.raises(ValueError, match=r"key 'n': it has values that \w+ cannot hold"):
        get_state_dict(ends[1], step, out=out, cast=True)
    assert not any(out.values())


def test_an_update_gives_all_the_names_of_a_tied_tensor(ends, step):
    trained, served = tied_model(), tied_model()
    put_state_dict(ends[0], step, trained.state_dict())
    trained[0].weight.data += 1
    with pytest.raises(ValueError, match=r"'2\.weight': it is tied to '0\.weight'"):
        put_state_dict(ends[0], step, dict(trained.named_parameters()), update=True)
    every_name = dict(trained.named_parameters(remove_duplicate=False))
    assert put_state_dict(ends[0], step, every_name, update=True) == 2
    get_state_dict(ends[1], step, out=served)
    assert torch.equal(served[0].weight, trained[0].weight)


@pytest.mark.parametrize("size", [1, 2])
def test_an_update_keeps_the_other_names_and_frees_what_it_replaces(ends, step, size):
    def publish(state, **how):
        for rank in range(size):
            put_state_dict(ends[0], step, state, rank, size, **how)

    publish({"model": filled(1, "ab"), "lr": 1, "epoch": 1})
    items = None
    for version in 2, 3, 4:
        publish({"model": filled(version, "b"), "epoch": version}, update=True)
        items = items or iter_state_dict(ends[1], step)
    got = get_state_dict(ends[1], step)
    assert [each[0].item() for each in got.pop("model").values()] == [1, 4]
    assert got == {"lr": 1, "epoch": 4}
    assert json.loads(bytes(ends[0].get(step, "manifest")))["format"] == 2
    publish(filled(5, "c"))
    assert values_in(dict(items)) == {1, 2}
    assert len(pieces_kept(ends[0], step)) == 1


def test_an_update_needs_a_whole_version(ends, step):
    for _ in range(2):
        with pytest.raises(FileNotFoundError, match="no whole version to update"):
            put_state_dict(ends[0], step, filled(2, "a"), update=True)
        assert not pieces_kept(ends[0], step)
        put_state_dict(ends[0], step, filled(1, "b"))
        ends[0].unlink(step, pieces_kept(ends[0], step))


def test_a_generator_may_reuse_its_memory_and_may_fail(ends, step):
    def generate(names):
        buffer = torch.zeros(9)
        return ((name, buffer.fill_(ord(name))) for name in names)

    put_state_dict(ends[0], step, generate("ab"))
    with pytest.raises(TypeError):
        put_state_dict(ends[0], step, generate(["c", None]))
    got = get_state_dict(ends[1], step)
    assert {name: each[0].item() for name, each in got.items()} == {"a": 97, "b": 98}
    assert versions_kept(ends[0], step) == {"v1"}


def test_only_the_slices_move(pair, ends, step):
    w = torch.rand(512, 512)
    put_state_dict(ends[0], step, {"w": w, "b": w[0]})
    before, out = pair[0].metric("tensorfs_sent_bytes_total"), {"w": torch.zeros(512, 64)}
    get_state_dict(ends[1], step, out=out, index={"w": np.s_[:, -64:]})
    got = dict(iter_state_dict(ends[1], step, index={"w": np.s_[64:128]}))
    assert pair[0].metric("tensorfs_sent_bytes_total") - before < 0.26 * w.nbytes
    assert torch.equal(out["w"], w[:, -64:])
    torch.testing.assert_close(got, {"w": w[64:128], "b": w[0]}, rtol=0, atol=0)
    for index, words in (
        ({"w": np.s_[::2]}, "with no step"),
        ({"x": np.s_[:1]}, "not a tensor here"),
    ):
        with pytest.raises(ValueError, match=words):
            get_state_dict(ends[1], step, out=out, index=index)


def test_status_names_the_ranks_that_a_version_waits_for(cluster):
    nodes = cluster(3)
    ends = [*map(tensorfs.connect, nodes)]

    def publish(*ranks):
        for rank in ranks:
            put_state_dict(ends[rank % 3], "w", {str(rank): torch.ones(2)}, rank, 4)

    def why():
        await_waiters(nodes[2])
        [waiter] = run_json("status", nodes[0].mount)["waiters"]
        assert waiter["reason"] == "unpublished"
        return waiter["why"]

    waiting = in_background(get_state_dict, ends[2], "w")
    publish(0, 2, 2)
    assert why() == "version 1 has 2 of 4 parts: it waits for ranks 1, 3"
    publish(1)
    assert why() == "version 1 has 3 of 4 parts: it waits for rank 3"
    publish(3)
    assert waiting.result(PATIENCE_S).version == 1

    waiting = in_background(get_state_dict, ends[2], "w", after=1)
    assert why() == "version 2 has 1 of 4 parts: it waits for ranks 0, 1, 3"
    publish(0, 1, 3)
    assert waiting.result(PATIENCE_S).version == 2

    waiting = in_background(get_state_dict, ends[2], "w", after=2)
    assert why() == "it wants a newer value, and nobody has published one"
    publish(0, 1, 2, 3)
    assert waiting.result(PATIENCE_S).version == 3

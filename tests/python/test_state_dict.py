"""Weight sync: whole versions of a state dict, from one rank or many."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from harness import PATIENCE_S, eventually

import tensorfs
from tensorfs.torch import (
    aget_state_dict,
    aput_state_dict,
    get_state_dict,
    iter_state_dict,
    put_state_dict,
    view_state_dict,
)

MIB = 1 << 20


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


def filled(value, names="abc", size=20_000):
    return {name: torch.full((size,), float(value)) for name in names}


def values_in(state):
    return {value for tensor in state.values() for value in tensor.unique().tolist()}


def versions_kept(fs, step):
    return {key.partition("/")[0] for key in fs.list(step) if "/" in key}


def pieces_kept(fs, step):
    return [key for key in fs.list(step) if key.count("/") > 1]


def tied_model():
    model = torch.nn.Sequential(
        torch.nn.Embedding(50, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 50, bias=False)
    )
    model[2].weight = model[0].weight
    return model


def test_a_model_is_filled_in_place_and_its_tied_weights_are_stored_once(ends, step):
    trained, served = tied_model(), tied_model()
    trained(torch.arange(5))
    address = served[0].weight.data_ptr()
    assert put_state_dict(ends[0], step, trained.state_dict()) == 1
    assert get_state_dict(ends[1], step, out=served.state_dict()).version == 1
    torch.testing.assert_close(served.state_dict(), trained.state_dict(), rtol=0, atol=0)
    assert served[2].weight.data_ptr() == address
    assert len(pieces_kept(ends[1], step)) == len(trained.state_dict()) - 1


def test_parameters_that_require_grad_go_in_and_are_filled(ends, step):
    trained, served = tied_model(), tied_model()
    put_state_dict(ends[0], step, dict(trained.named_parameters()))
    get_state_dict(ends[1], step, out=dict(served.named_parameters()))
    assert torch.equal(served[2].weight, trained[2].weight)


@pytest.mark.parametrize("read", [get_state_dict, view_state_dict])
def test_odd_tensors_and_plain_values_come_back(ends, step, read):
    square = torch.arange(9.0).reshape(3, 3)
    tensors = {
        "square": square,
        "tied": square,
        "transposed": square.T,
        "row": square[0],
        "scalar": torch.tensor(3),
        "empty": torch.empty(0, 4),
        "a/narrow one": torch.ones(3, dtype=torch.bfloat16),
    }
    put_state_dict(ends[0], step, {**tensors, "extra": {"epoch": 3}})
    got = read(ends[1], step)
    assert (got.pop("extra"), got.version) == ({"epoch": 3}, 1)
    torch.testing.assert_close(dict(got), tensors, rtol=0, atol=0)
    assert got["tied"].data_ptr() == got["square"].data_ptr()


def test_the_manifest_has_the_documented_layout(pair, ends, step):
    put_state_dict(ends[0], step, {"w": torch.ones(2, 3), "lr": 0.5})
    [key] = pieces_kept(ends[1], step)
    assert json.loads((pair[1] / step / "manifest").read_text()) == {
        "format": 1,
        "version": 1,
        "tensors": {"w": {"dtype": "float32", "shape": [2, 3], "pieces": [[key, [0, 0], [2, 3]]]}},
        "values": {"lr": 0.5},
    }


def test_after_waits_for_a_later_version_and_takes_the_newest(pair, ends, step):
    put_state_dict(ends[0], step, filled(1))
    with pytest.raises(TimeoutError, match=f"step {step}: no version after 1"):
        get_state_dict(ends[1], step, after=1, timeout=0.2)
    with pytest.raises(FileNotFoundError, match="no version after 1"):
        get_state_dict(ends[1], step, after=1, timeout=0)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(get_state_dict, ends[1], step, after=2)
        eventually(lambda: pair[1].table("waiting"), "the reader to wait")
        put_state_dict(ends[0], step, filled(2))
        put_state_dict(ends[0], step, filled(3))
        assert values_in(waiting.result(PATIENCE_S)) == {3}
    assert get_state_dict(ends[1], step, after=1, timeout=0).version == 3


def test_versions_can_be_numbered_by_the_caller_but_only_upwards(ends, step):
    assert put_state_dict(ends[0], step, filled(1), version=100) == 100
    with pytest.raises(ValueError, match="version 100 is not after version 100"):
        put_state_dict(ends[0], step, filled(2), version=100)
    assert put_state_dict(ends[1], step, filled(3)) == 101


def test_the_asyncio_forms_meet(ends, step):
    async def both():
        reading = aget_state_dict(ends[1], step)
        return await asyncio.gather(reading, aput_state_dict(ends[0], step, filled(4)))

    got, version = asyncio.run(both())
    assert (values_in(got), got.version) == ({4}, version)


def test_a_version_appears_only_with_its_last_rank(ends, step):
    put_state_dict(ends[0], step, filled(1, "a"), 0, 3)
    put_state_dict(ends[1], step, filled(1, "c"), 2, 3)
    with pytest.raises(FileNotFoundError):
        get_state_dict(ends[1], step, timeout=0)
    put_state_dict(ends[0], step, filled(1, "b"), 1, 3)
    assert list(get_state_dict(ends[1], step, timeout=0)) == ["a", "b", "c"]


def test_a_rank_may_run_ahead_even_on_new_connections(pair, ends, step):
    for version in 1, 2, 3:
        with tensorfs.connect(pair[0]) as fs:
            assert put_state_dict(fs, step, filled(version, "a"), 0, 2) == version
    for version in 1, 2, 3:
        put_state_dict(ends[1], step, filled(version, "b"), 1, 2)
        got = get_state_dict(ends[0], step)
        assert (got.version, values_in(got)) == (version, {version})
    assert versions_kept(ends[0], step) == {"v3"}


def test_what_every_rank_has_is_kept_once(ends, step):
    for rank in 0, 1:
        put_state_dict(ends[rank], step, filled(7), rank, 2)
    assert len(pieces_kept(ends[0], step)) == 3
    assert values_in(get_state_dict(ends[1], step)) == {7}


@pytest.mark.parametrize("size", [1, 2])
def test_readers_never_mix_versions_while_a_trainer_publishes(ends, step, size):
    last, names = 40, ["abcd", "efgh"][:size]

    def train(rank):
        for version in range(1, last + 1):
            put_state_dict(ends[rank], step, filled(version, names[rank]), rank, size)

    def serve(fs):
        out, version = filled(0, "".join(names)), 0
        while version < last:
            version = get_state_dict(fs, step, out=out, after=version).version
            assert values_in(out) == {version}

    with ThreadPoolExecutor(4) as pool:
        work = [pool.submit(serve, fs) for fs in ends]
        work += [pool.submit(train, rank) for rank in range(size)]
        for each in work:
            each.result(4 * PATIENCE_S)
    assert versions_kept(ends[0], step) == {f"v{last}"}


def test_superseded_versions_leave_the_pools(cluster):
    trainer, server = map(tensorfs.connect, nodes := cluster(2))
    for version in range(1, 9):
        put_state_dict(trainer, "w", filled(version, size=MIB // 4))
        get_state_dict(server, "w")
    eventually(lambda: all(n.metric("tensorfs_pool_used_bytes") < 4 * MIB for n in nodes))


@pytest.mark.parametrize("finish", [list, lambda items: items.close()], ids=["ends", "closed"])
def test_an_iterator_keeps_its_version_until_it_is_done(ends, step, finish):
    put_state_dict(ends[0], step, filled(1))
    items = iter_state_dict(ends[1], step, budget=1)
    for version in 2, 3:
        put_state_dict(ends[0], step, filled(version))
    assert versions_kept(ends[0], step) == {"v1", "v3"}
    assert (items.version, values_in(dict([next(items), next(items)]))) == (1, {1})
    finish(items)
    assert versions_kept(ends[0], step) == {"v3"}


def test_an_iterator_passes_a_model_through_a_smaller_pool_within_its_budget(cluster):
    nodes = cluster(1)
    small = nodes.add("--host-memory", "16M")
    state = {f"w{i}": torch.full((MIB // 4,), float(i)) for i in range(40)}
    put_state_dict(tensorfs.connect(nodes[0]), "w", state)
    names = []
    for name, tensor in iter_state_dict(tensorfs.connect(small), "w", budget=4 * MIB):
        assert nodes[0].metric("tensorfs_sent_bytes_total") <= (len(names) + 4) * MIB
        assert torch.equal(tensor, state[name])
        names.append(name)
    assert names == list(state)


def test_a_killed_readers_version_goes_with_the_next_one(pair, ends, step, fork):
    def read_for_ever():
        for _ in iter_state_dict(tensorfs.connect(pair[1]), step):
            time.sleep(4 * PATIENCE_S)

    def is_read():
        return any("reader" in key for key in ends[0].list(step))

    put_state_dict(ends[0], step, filled(1))
    reader = fork(read_for_ever)
    eventually(is_read)
    reader.kill()
    eventually(lambda: not is_read())
    put_state_dict(ends[0], step, filled(2))
    assert versions_kept(ends[0], step) == {"v2"}


def finish_restarted_job(ends, step, version, **options):
    """Rank 1 of the earlier run has left a part, which must not complete the new rank 0's."""
    eventually(lambda: not any(key.startswith("writer.") for key in ends[0].list(step)))
    assert put_state_dict(ends[0], step, filled(9, "a"), 0, 2, **options) == version
    with pytest.raises(FileNotFoundError):
        get_state_dict(ends[0], step, after=version - 1, timeout=0)
    assert put_state_dict(ends[1], step, filled(9, "b"), 1, 2, **options) == version
    assert values_in(get_state_dict(ends[0], step)) == {9}
    assert len(pieces_kept(ends[0], step)) == 2


def test_a_killed_ranks_part_is_not_used_and_is_freed(pair, ends, step, fork):
    def train():
        fs = tensorfs.connect(pair[1])
        for version, rank in (1, 0), (1, 1), (2, 1):
            put_state_dict(fs, step, filled(version, "ab"[rank]), rank, 2)
        time.sleep(4 * PATIENCE_S)

    job = fork(train)
    ends[0].wait_for(step, "v2/part.1")
    job.kill()
    assert values_in(get_state_dict(ends[0], step)) == {1}
    finish_restarted_job(ends, step, 2)


def test_runs_tell_apart_the_first_parts_of_two_jobs(pair, ends, step, fork):
    fork(lambda: put_state_dict(ends[1], step, filled(1, "b"), 1, 2, run="first")).result()
    finish_restarted_job(ends, step, 1, run="second")


def test_a_process_group_is_a_run(ends, step, fork, tmp_path):
    def train(job, rank, publishers):
        dist.init_process_group("gloo", f"file://{tmp_path}/{job}", rank=rank, world_size=2)
        for turn in publishers:
            if turn == rank:
                put_state_dict(ends[rank], step, filled(job, "ab"[rank]), rank, 2)
            dist.barrier()

    for job, publishers in (1, [1]), (2, [0, 1]):
        for each in [fork(train, job, rank, publishers) for rank in (0, 1)]:
            each.result()
    assert values_in(get_state_dict(ends[0], step)) == {2}


def test_a_rank_may_exit_before_the_others_publish(ends, step, fork):
    for rank in 0, 1:
        fork(put_state_dict, ends[rank], step, filled(1, "ab"[rank]), rank, 2).result()
    assert list(get_state_dict(ends[0], step, timeout=0)) == ["a", "b"]


def await_loss(survivor, node):
    def is_up():
        return any((r["NAME"], r["STATE"]) == (node.name, "up") for r in survivor.table("nodes"))

    node.kill()
    eventually(lambda: not is_up(), "the node's death to be seen")


def test_a_job_restarts_after_a_ranks_node_has_died(cluster, fork):
    a, b, c = cluster(3)
    fork(lambda: put_state_dict(tensorfs.connect(c), "w", filled(1, "b"), 1, 2)).result()
    await_loss(a, c)
    c.start()
    finish_restarted_job([tensorfs.connect(a), tensorfs.connect(b)], "w", 1)


def test_a_later_server_gets_the_model_from_an_earlier_one(cluster):
    first, trainer = nodes = cluster(2)
    state, out = ({**filled(n, size=MIB), "tiny": torch.tensor(n)} for n in (5, 0))
    put_state_dict(tensorfs.connect(trainer), "w", state)
    get_state_dict(tensorfs.connect(first), "w", out=out)
    later = nodes.add()
    await_loss(first, trainer)
    got = get_state_dict(tensorfs.connect(later), "w")
    assert (got.version, list(got), values_in(got)) == (1, list(state), {5})


@pytest.mark.parametrize(
    ("odd", "error", "words"),
    [
        ({"c": torch.zeros(7)}, ValueError, r"'c': it is float32 of shape \[20000\]"),
        ({"c": torch.zeros(20_000).double()}, ValueError, "'c'.* destination is float64"),
        ({"z": torch.zeros(1)}, FileNotFoundError, "'z': version 1 has no such tensor"),
    ],
)
def test_an_out_that_does_not_fit_is_untouched(ends, step, odd, error, words):
    put_state_dict(ends[0], step, filled(1))
    out = filled(0) | odd
    with pytest.raises(error, match=f"step {step}, key {words}"):
        get_state_dict(ends[1], step, out=out)
    assert values_in(out) == {0}


def test_a_lost_piece_leaves_out_untouched(ends, step):
    put_state_dict(ends[0], step, filled(1))
    ends[0].unlink(step, pieces_kept(ends[0], step)[-1])
    out = filled(0)
    with pytest.raises(FileNotFoundError, match="/c"):
        get_state_dict(ends[1], step, out=out)
    assert values_in(out) == {0}


@pytest.mark.parametrize(
    "odd",
    [{"inner": {1, 2}}, torch.ones(2).to_sparse(), torch.ones(2, device="meta")],
    ids=["set", "sparse", "meta"],
)
def test_a_refused_state_dict_publishes_nothing(ends, step, odd):
    put_state_dict(ends[0], step, filled(1))
    with pytest.raises(tensorfs.UnsupportedError, match=f"step {step}, key .*odd"):
        put_state_dict(ends[0], step, {**filled(2), "odd": odd})
    assert versions_kept(ends[0], step) == {"v1"}


def test_a_full_pool_leaves_the_last_version_whole(cluster):
    fs = tensorfs.connect(cluster(1, "--host-memory", "16M")[0])
    put_state_dict(fs, "w", filled(1, size=MIB))
    with pytest.raises(tensorfs.PoolFullError):
        put_state_dict(fs, "w", filled(2, size=MIB))
    assert (versions_kept(fs, "w"), values_in(get_state_dict(fs, "w"))) == ({"v1"}, {1})


def test_ranks_that_disagree_or_are_out_of_range_are_refused(ends, step):
    with pytest.raises(ValueError, match="rank 2 is not within a size of 2"):
        put_state_dict(ends[0], step, {}, 2, 2)
    put_state_dict(ends[0], step, filled(1, "a"), 0, 2)
    with pytest.raises(ValueError, match="key 'a': the ranks disagree"):
        put_state_dict(ends[1], step, filled(1, "a", size=5), 1, 2)


def test_a_foreign_manifest_is_refused(ends, step):
    ends[0].put(step, "manifest", b'{"format": 3, "version": 1}')
    with pytest.raises(ValueError, match="no manifest that this package can read"):
        get_state_dict(ends[1], step)

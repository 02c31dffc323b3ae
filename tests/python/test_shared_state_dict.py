"""Weight sync with no second copy: state dicts that are shared, and that land in place."""

import asyncio
import json
import os
import signal
import time

import pytest
import torch
from harness import PATIENCE_S, eventually
from harness.threads import await_waiters, in_background, together
from test_state_dict import filled, pieces_kept, tied_model, values_in, versions_kept

import tensorfs
from tensorfs.torch import (
    aget_state_dict,
    ashare_state_dict,
    get_state_dict,
    iter_state_dict,
    put_state_dict,
    share_state_dict,
    view_state_dict,
)

MIB = 1 << 20


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


def shares(node):
    return [row for row in node.table("pins") if row["KIND"] == "share"]


def await_key(fs, step, word):
    eventually(lambda: any(word in key for key in fs.list(step)), f"a key with {word}")


def overwrite(state, value=-1):
    for tensor in state.values():
        tensor.fill_(value)


@pytest.mark.parametrize("budget", [None, 65536])
@pytest.mark.parametrize("reader", [0, 1])
def test_a_model_goes_into_another(ends, step, reader, budget):
    trained, served = tied_model(), tied_model()
    trained(torch.arange(5))
    odd = {"turned": torch.rand(300, 200).T, "empty": torch.empty(0, 4)}
    state = trained.state_dict() | odd
    out = served.state_dict() | {name: torch.zeros(each.shape) for name, each in odd.items()}
    with share_state_dict(ends[0], step, state | {"epoch": 3}) as share:
        got = get_state_dict(ends[reader], step, out=out, budget=budget)
        assert (share.version, got.version, got["epoch"]) == (1, 1, 3)
        torch.testing.assert_close(out, dict(state), rtol=0, atol=0)
        for read in get_state_dict, view_state_dict:
            assert torch.equal(read(ends[reader], step)["turned"], odd["turned"])
    assert torch.equal(served[2].weight, trained[2].weight)


def test_neither_pool_needs_room_for_one_tensor(cluster):
    trainer, server = map(tensorfs.connect, cluster(2, "--host-memory", "4M"))
    state = {"dense": torch.rand(4 * MIB), "turned": torch.rand(2048, 2048).T}
    out = {"dense": torch.zeros(4 * MIB, 2)[:, 1], "turned": torch.zeros(2048, 2048)}
    with share_state_dict(trainer, "w", state):
        get_state_dict(server, "w", out=out, budget=MIB)
    torch.testing.assert_close(out, state, rtol=0, atol=0)


def test_the_manifest_is_that_of_a_put_and_names_the_sharers(ends, step):
    with share_state_dict(ends[0], step, {"w": torch.ones(2)}):
        [key] = pieces_kept(ends[0], step)
        assert json.loads(bytes(ends[1].get(step, "manifest"))) == {
            "format": 1,
            "version": 1,
            "tensors": {"w": {"dtype": "float32", "shape": [2], "pieces": [[key, [0], [2]]]}},
            "values": {},
            "shared": [f"withdrawing.{key.split('/')[1].removeprefix('0-')}.1"],
        }


@pytest.mark.parametrize("read", [get_state_dict, view_state_dict, iter_state_dict])
def test_a_withdrawn_version_is_passed_over(pair, ends, step, read):
    with share_state_dict(ends[0], step, filled(1)):
        get_state_dict(ends[1], step, out=filled(0, "a"))
    for error, timeout in (FileNotFoundError, 0), (TimeoutError, 0.1):
        with pytest.raises(error, match=f"step {step}: .*version.* withdrawn"):
            read(ends[1], step, timeout=timeout)
    waiting = in_background(lambda: dict(read(ends[1], step)))
    await_waiters(pair[1])
    with share_state_dict(ends[0], step, filled(2)) as share:
        assert (share.version, values_in(waiting.result(PATIENCE_S))) == (2, {2})


def test_withdraw_lets_a_reader_finish_and_turns_new_ones_away(pair, ends, step):
    fs, state = tensorfs.connect(pair[0]), filled(1)
    share = share_state_dict(fs, step, state)
    fs.close()
    items = iter_state_dict(ends[1], step, budget=1)
    withdrawn = in_background(lambda: (share.withdraw(), overwrite(state)))
    await_key(ends[1], step, "withdrawing")
    for error, timeout in (FileNotFoundError, 0), (TimeoutError, 0.2):
        with pytest.raises(error, match="version 1 is being withdrawn"):
            get_state_dict(ends[1], step, timeout=timeout)
    late = in_background(get_state_dict, ends[1], step)
    assert not withdrawn.done() and values_in(dict(items)) == {1}
    withdrawn.result(PATIENCE_S)
    # The first reader has left whole copies on its node.
    assert values_in(late.result(PATIENCE_S)) == {1}


@pytest.mark.parametrize("timeout", [0, 0.2, None])
def test_withdraw_fails_a_reader_at_its_timeout(cluster, timeout):
    fs = tensorfs.connect(cluster(1, "--timeout", "0.5")[0])
    share = share_state_dict(fs, "w", filled(1), timeout=PATIENCE_S)
    items = iter_state_dict(fs, "w", budget=1, timeout=10 * PATIENCE_S)
    share.withdraw(timeout=timeout)
    with pytest.raises(FileNotFoundError, match="/a"):
        next(items)
    assert fs.list("w") == ["manifest"]


@pytest.mark.parametrize("timeout", [0, 0.2])
def test_withdraw_takes_the_steps_timeout_before_the_nodes(cluster, timeout):
    fs = tensorfs.connect(cluster(1, "--timeout", f"{100 * PATIENCE_S:g}")[0])
    share = share_state_dict(fs, "w", filled(1))
    items = iter_state_dict(fs, "w", budget=1)
    fs.configure("w", timeout=timeout)
    share.withdraw()
    with pytest.raises(FileNotFoundError, match="/a"):
        next(items)


def test_withdraw_does_not_wait_for_a_killed_reader(pair, ends, step, fork):
    def read_for_ever():
        for _ in iter_state_dict(tensorfs.connect(pair[1]), step):
            time.sleep(4 * PATIENCE_S)

    reader = fork(read_for_ever)
    share = share_state_dict(ends[0], step, filled(1))
    await_key(ends[0], step, "reader")
    withdrawn = in_background(share.withdraw, timeout=10 * PATIENCE_S)
    await_key(ends[0], step, "withdrawing")
    reader.kill()
    withdrawn.result(PATIENCE_S)


def test_keep_makes_it_a_put(pair, ends, step):
    with share_state_dict(ends[0], step, state := filled(1)) as share:
        share.keep()
        overwrite(state)
    assert not shares(pair[0])
    assert values_in(get_state_dict(ends[1], step, timeout=0)) == {1}
    with share_state_dict(ends[0], step, state) as share:
        assert versions_kept(ends[0], step) == {"v2"}
    with pytest.raises(ValueError, match="withdrawn"):
        share.keep()


def test_one_ranks_withdrawal_ends_the_version(ends, step):
    share_state_dict(ends[0], step, filled(1, "a"), 0, 2).withdraw()
    with share_state_dict(ends[1], step, filled(1, "b"), 1, 2) as share:
        assert share.version == 1
        with pytest.raises(FileNotFoundError, match="withdrawn"):
            get_state_dict(ends[1], step, out=filled(0, "b"), timeout=0)
    put_state_dict(ends[0], step, filled(2, "a"), 0, 2)
    with share_state_dict(ends[1], step, filled(2, "b"), 1, 2):
        assert values_in(get_state_dict(ends[0], step, timeout=0)) == {2}


@pytest.mark.parametrize("size", [1, 2])
def test_servers_never_mix_versions_or_fail_while_a_trainer_loops(ends, step, size):
    last, names = 60, ["abcd", "efgh"][:size]

    def train(rank):
        state = filled(0, names[rank])
        for version in range(1, last + 1):
            overwrite(state, version)
            with share_state_dict(ends[rank], step, state, rank, size) as share:
                time.sleep(version % 5 / 300)
                if version == last:
                    share.keep()
            overwrite(state)

    def serve(fs, budget):
        out, version = filled(0, "".join(names)), 0
        while version < last:
            version = get_state_dict(fs, step, out=out, after=version, budget=budget).version
            assert values_in(out) == {version}

    work = [(serve, fs, budget) for fs in ends for budget in (None, MIB)]
    work += [(train, rank) for rank in range(size)]
    together(lambda i: work[i][0](*work[i][1:]), len(work))
    assert versions_kept(ends[0], step) == {f"v{last}"}
    eventually(lambda: not any("withdrawing" in key for key in ends[0].list(step)))


def share_and_stop(node, step, state, *seat):
    with share_state_dict(tensorfs.connect(node), step, state, *seat):
        os.kill(os.getpid(), signal.SIGSTOP)


def stopped(fork, *arguments):
    trainer = fork(share_and_stop, *arguments)
    os.waitid(os.P_PID, trainer.pid, os.WSTOPPED)
    return trainer


@pytest.mark.parametrize("budget", [None, MIB])
def test_a_server_waits_on_when_the_trainer_dies_before_the_first_byte(
    pair, ends, step, fork, budget
):
    trainer = stopped(fork, pair[0], step, filled(1))
    got = in_background(get_state_dict, ends[0], step, out=filled(0), budget=budget)
    await_key(ends[0], step, "reader")
    trainer.kill()
    eventually(lambda: [key for key in ends[0].list(step) if "number" not in key] == ["manifest"])
    with share_state_dict(ends[1], step, filled(2)) as share:
        assert (share.version, values_in(got.result(PATIENCE_S))) == (2, {2})


def test_a_later_failure_names_what_is_whole(pair, ends, step, fork):
    trainer = stopped(fork, pair[0], step, filled(1, "b"), 1, 2)
    early, out = filled(1, "a"), filled(0, "ab")
    put_state_dict(ends[1], step, early | {"tied": early["a"]}, 0, 2)
    got = in_background(get_state_dict, ends[1], step, out=out | {"tied": out["a"]}, budget=MIB)
    eventually(lambda: out["a"].all())
    trainer.kill()
    with pytest.raises(
        OSError, match=r"partly written, with 2 of 3 tensors whole: 'a', 'tied'$"
    ) as caught:
        got.result(PATIENCE_S)
    assert caught.value.whole == ["a", "tied"]


def test_nothing_is_written_unless_every_tensor_fits(ends, step):
    put_state_dict(ends[0], step, filled(1))
    out = filled(0)
    with pytest.raises(ValueError, match="'c': it is float32 of shape") as misfit:
        get_state_dict(ends[1], step, out=out | {"c": torch.zeros(7)}, budget=MIB)
    ends[0].unlink(step, pieces_kept(ends[0], step)[-1])
    with pytest.raises(FileNotFoundError, match="/c") as lost:
        get_state_dict(ends[1], step, out=out, budget=MIB)
    assert values_in(out) == {0} and misfit.value.whole == lost.value.whole == []
    assert "partly" not in str(lost.value)


def test_a_bad_budget_is_refused_before_the_wait(ends, step):
    with pytest.raises(ValueError, match="needs out="):
        get_state_dict(ends[0], step, budget=MIB)
    with pytest.raises(ValueError, match="at least 65536"):
        get_state_dict(ends[0], step, out=filled(0), budget=0)


def test_a_call_that_fails_leaves_nothing_shared(pair, ends, step):
    with pytest.raises(tensorfs.UnsupportedError, match="odd"):
        share_state_dict(ends[0], step, filled(1) | {"odd": torch.ones(2, device="meta")})
    put_state_dict(ends[0], step, filled(1, "a"), 0, 2)
    with pytest.raises(ValueError, match="the ranks disagree"):
        share_state_dict(ends[0], step, filled(1, "a", size=5), 1, 2)
    assert not shares(pair[0])


def test_an_aborted_step_gives_the_tensors_back(pair, ends, step):
    with share_state_dict(ends[0], step, filled(1)):
        ends[1].abort(step, "enough")
    assert not shares(pair[0])


def test_the_asyncio_forms(pair, ends, step):
    async def main():
        reading = asyncio.create_task(aget_state_dict(ends[1], step, out=filled(0), budget=MIB))
        async with await ashare_state_dict(ends[0], step, filled(1)):
            assert values_in(await reading) == {1}
        sharing = asyncio.create_task(ashare_state_dict(ends[0], step, filled(2)))
        await asyncio.sleep(0)
        sharing.cancel()
        with pytest.raises(asyncio.CancelledError):
            await sharing
        assert not shares(pair[0])
        await (await ashare_state_dict(ends[0], step, filled(3))).akeep()

    asyncio.run(main())
    assert values_in(get_state_dict(ends[1], step, timeout=0)) == {3}

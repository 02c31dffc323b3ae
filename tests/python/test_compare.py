"""The side-by-side benchmark works and notices wrong bytes. Nothing here asserts a time."""

import json
import os
import sys

import pytest
from harness import CHECKOUT, TENSORFS, run

TOOLS = CHECKOUT / "tools"


def compare(*options, status=0, program=TENSORFS):
    env = {"PYTHONPATH": os.pathsep.join([str(TOOLS), *sys.path])}
    command = [sys.executable, "-m", "peers", "--program", program, "--quick", "--runs", "2"]
    return run(*command, *options, env=env, status=status, timeout=300)


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)


@pytest.mark.deadline(300)
def test_every_row_gives_figures_for_tensorfs_and_gloo(tmp_path):
    table = compare("--with", "tensorfs,gloo", "--output", tmp_path)
    rows = json.loads((tmp_path / "compare.json").read_text())["rows"]
    assert len(rows) == 12
    for name, row in rows.items():
        assert f"\n{name}: " in table
        assert row["results"][0]["label"].startswith("tensorfs")
        for result in row["results"]:
            assert "failure" not in result
            assert 0 <= result["min"] <= result["median"] <= result["max"]
    ours, gloo = rows["kv"]["results"]
    assert len(gloo["warm"]) == 2
    assert gloo["tensorfs_speedup"] == pytest.approx(gloo["median"] / ours["median"])
    assert (tmp_path / "compare.png").read_bytes().startswith(b"\x89PNG")


def test_a_node_that_does_not_start_is_named_and_fails_the_run(tmp_path):
    options = "--only", "copy", "--with", "tensorfs,gloo", "--output", tmp_path
    assert "did not run: this did not start" in compare(*options, program="false", status=1)
    row = json.loads((tmp_path / "compare.json").read_text())["rows"]["copy"]
    assert row["results"][1]["warm"]
    assert row["goals"] == []


@pytest.mark.parametrize("is_paged", [False, True])
def test_stale_swapped_or_flipped_bytes_are_noticed(peers, is_paged):
    from peers.tensors import Tensors, uniform

    sent, expected = (Tensors(uniform(3, 64, is_paged), rank) for rank in (0, 1))
    sent.fill(sent.arrays)
    expected.check(sent.arrays)
    with pytest.raises(ValueError, match="t0 arrived with wrong bytes"):
        expected.check(sent.arrays[::-1])
    sent.arrays[2].view("uint8")[-1] ^= 1
    with pytest.raises(ValueError, match="t2 arrived"):
        expected.check(sent.arrays)
    expected.next_turn()
    with pytest.raises(ValueError, match="t0 arrived"):
        expected.check(sent.arrays)


def test_the_model_has_gpt2_s_124_million_parameters(peers):
    from peers.tensors import gpt2

    assert (len(gpt2().shapes), gpt2().bytes // 4) == (148, 124_439_808)


def test_a_goal_is_judged_by_the_fastest_peer_and_only_if_all_of_them_ran(peers):
    from peers.results import AsFastAs, Comparison, Result

    def verdicts(unit, *labels):
        medians = {"tensorfs": 4, "slow": 1, "fast": 8}
        results = [Result(label, unit, warm=[median]) for label, median in medians.items()]
        comparison = Comparison("row", "", results, (AsFastAs(1, labels),))
        return [(verdict.reached, verdict.is_met) for verdict in comparison.verdicts()]

    assert verdicts("GB/s", "slow") == [(4, True)]
    assert verdicts("GB/s", "slow", "fast") == [(0.5, False)]
    assert verdicts("ms", "fast") == [(2, True)]
    assert verdicts("GB/s", "slow", "absent") == []

"""The side-by-side benchmark works and notices wrong bytes. Nothing here asserts a time."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import CHECKOUT, TENSORFS, run

TOOLS = CHECKOUT / "tools"
ENV = {"PYTHONPATH": os.pathsep.join([str(TOOLS), *sys.path])}
TCP = Path("/proc/sys/net/ipv4")
FAN_OUTS, DELTAS = ["fan-out", "slices"], ["delta", "delta-fast", "delta-gpt2"]
CACHES, SPILLS = ["cache", "match", "churn"], ["spill", "spill-large"]


def compare(*options, status=0, program=TENSORFS):
    command = [sys.executable, "-m", "peers", "--program", program, "--quick", "--runs", "2"]
    return run(*command, *options, env=ENV, status=status, timeout=300)


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)


@pytest.fixture
def namespaces():
    if subprocess.run(["unshare", "--net", "true"], check=False, timeout=10).returncode:
        pytest.skip("this user may not make a network namespace")


def rows_in(folder):
    return json.loads((folder / "compare.json").read_text())["rows"]


def medians_of(row):
    return {result["label"]: result["median"] for result in row["results"]}


@pytest.mark.deadline(300)
def test_every_row_on_loopback_gives_figures_for_tensorfs_and_gloo(peers, tmp_path):
    from peers.rows import all_rows

    elsewhere = FAN_OUTS + DELTAS + CACHES + SPILLS
    names = [row.name for row in all_rows(is_quick=True) if row.name not in elsewhere]
    page = Path(shutil.copy(CHECKOUT / "docs/performance.md", tmp_path))
    before = page.read_text()
    options = "--with", "tensorfs,gloo", "--only", ",".join(names), "--congestion", "cubic"
    table = compare(*options, "--output", tmp_path, "--docs", tmp_path)
    rows, after = rows_in(tmp_path), page.read_text()
    assert len(rows) == 14
    for name, row in rows.items():
        assert f"\n{name}: " in table
        assert f"\n| **{name}** |" in after
        assert row["results"][0]["label"].startswith("tensorfs")
        for result in row["results"]:
            assert "failure" not in result
            assert 0 <= result["min"] <= result["median"] <= result["max"]
    ours, gloo = rows["kv"]["results"]
    assert len(gloo["warm"]) == 2
    assert gloo["tensorfs_speedup"] == pytest.approx(gloo["median"] / ours["median"])
    assert [len(result["warm"]) for result in rows["pause"]["results"]] == [4, 2] * 3
    assert medians_of(rows["memory"])["tensorfs, through the pools, trainer's pool"] > 1
    for picture in "compare.png", "performance.png":
        assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")
    assert "| NIXL |" not in after.partition("<!-- to here")[0]
    assert after.partition("<!--")[0] == before.partition("<!--")[0]
    assert after.rpartition("-->")[2] == before.rpartition("-->")[2]


@pytest.mark.deadline(300)
def test_fan_out_counts_the_owner_s_bytes_under_each_congestion_control(namespaces, tmp_path):
    settings = {path: path.read_text() for path in TCP.glob("tcp_*congestion_control")}
    available = settings[TCP / "tcp_available_congestion_control"].split()
    options = "--with", "tensorfs,gloo", "--only", ",".join(FAN_OUTS), "--markdown"
    table = compare(*options, "--output", tmp_path)
    for name in FAN_OUTS:
        each = rows_in(tmp_path)[name]["each"]
        assert f"\n| **{name}** |" in table
        assert [row["congestion"] for row in each] == [
            n for n in ("bbr", "cubic") if n in available
        ]
        for row in each:
            sent = [n for label, n in medians_of(row).items() if label.endswith("by the owner")]
            assert len(sent) == 3
            assert min(sent) >= 1
    assert {path: path.read_text() for path in settings} == settings


@pytest.mark.deadline(300)
def test_deltas_are_counted_at_the_interface_beside_gloo_s_whole_model(namespaces, tmp_path):
    options = "--with", "tensorfs,gloo", "--only", ",".join(DELTAS), "--congestion", "cubic"
    compare(*options, "--output", tmp_path)
    rows = rows_in(tmp_path)
    for row in rows["delta"], rows["delta-gpt2"]:
        results = {result["label"]: result for result in row["results"]}
        ours, changed = results["tensorfs, on the wire"], results["tensorfs, elements changed"]
        assert 0 < changed["median"] < ours["median"] < 50
        assert min(ours["cold"], results["Gloo, on the wire"]["min"]) >= 100
    assert medians_of(rows["delta"])["tensorfs, elements changed"] == pytest.approx(1, abs=0.01)
    unlimited = medians_of(rows["delta-fast"])
    assert list(unlimited) == ["tensorfs", "tensorfs, break-even link", "tensorfs, whole"]
    assert min(unlimited.values()) > 0
    assert len(rows["delta"]["goals"]) == 2


@pytest.mark.deadline(300)
def test_a_cache_is_replayed_matched_and_churned(tmp_path):
    page = Path(shutil.copy(CHECKOUT / "docs/performance.md", tmp_path))
    options = "--with", "tensorfs,lru", "--only", "cache,match", "--congestion", "cubic"
    compare(*options, "--churn", "2", "--output", tmp_path, "--docs", tmp_path)
    rows = rows_in(tmp_path)
    for name in CACHES:
        assert f"\n| **{name}** |" in page.read_text()
        assert len(rows[name]["goals"]) == 1
    cache, churn = medians_of(rows["cache"]), medians_of(rows["churn"])
    assert min(cache["tensorfs, gets"], cache["tensorfs, puts"]) > 0
    assert 0 < cache["tensorfs, hit rate"] < 100 and 0 < cache["LRU, exact, hit rate"] < 100
    assert churn["tensorfs, syncs, all exact"] == 2
    assert churn["tensorfs, stored in the cache"] > 1024  # the first pass over every prompt
    assert churn["tensorfs, RSS, last quarter"] > 1


@pytest.mark.deadline(300)
@pytest.mark.parametrize("contender", ["tensorfs", "fio"])
def test_spilled_values_and_fio_s_file_are_read_from_a_disk(contender, tmp_path):
    if run("stat", "--file-system", "--format=%T", tmp_path).strip() in ("tmpfs", "ramfs"):
        pytest.skip("the temporary folder is not on a disk")
    if contender == "fio" and not shutil.which("fio"):
        pytest.skip("fio is not installed")
    compare("--with", contender, "--only", ",".join(SPILLS), "--output", tmp_path)
    for name in SPILLS:
        assert medians_of(rows_in(tmp_path)[name])[contender] > 0
    assert sorted(os.listdir(tmp_path)) == ["compare.json", "compare.png"]


def test_exact_lru_drops_the_least_recently_used_and_hits_only_a_leading_run(peers):
    from peers.prefixes import lru_hits

    a, b, c = range(2), range(10, 12), range(20, 21)
    assert list(lru_hits([a, b, a, c, a, b], room=4)) == [0, 0, 2, 0, 2, 0]


def test_the_trace_is_seeded_skewed_and_four_times_the_memory(peers):
    from peers.prefixes import BLOCK_BYTES, each_prompt, key_of, skewed

    memory = 256 * BLOCK_BYTES
    blocks = {block for request in each_prompt(memory) for block in request}
    assert len(set(map(key_of, blocks))) == 4 * 256
    trace, again, drifting = (list(islice(skewed(memory, drift=n), 999)) for n in (0, 0, 1))
    assert trace == again and blocks >= {block for request in trace for block in request}
    assert Counter(request.start for request in trace).most_common(1)[0][1] > 3 * 999 / 32
    assert blocks.isdisjoint(drifting[-1])


def test_a_hit_that_brought_no_bytes_or_another_block_s_is_noticed(peers):
    from peers.caches import serve
    from peers.prefixes import fill, new_pages

    def served(get):
        cache = SimpleNamespace(pages=new_pages(), match=len, get=lambda _, out: get(out) or 2)
        fill(cache.pages, range(5, 7))
        return serve(cache, range(5, 7))

    assert served(lambda out: fill(out, [5, 6])).hits == 2
    for get in lambda out: fill(out, [5]), lambda out: fill(out, [5, 7]):
        with pytest.raises(ValueError, match="block 6 arrived with wrong bytes"):
            served(get)


def test_memory_growth_counts_from_the_second_quarter(peers):
    from peers.churn import memory_over_time

    results = memory_over_time([1, 3, 8, 8, 9, 9, 10, 10])
    assert [result.median for result in results] == [2, 8, 9, 10, 25]


def test_puts_are_compared_with_puts_and_never_with_a_rate_of_zero(peers):
    from peers.results import GETS, PUTS, AsFastAs, Comparison, Result

    figures = ("tensorfs, gets", GETS, 90), ("tensorfs, puts", PUTS, 6), ("a", PUTS, 2)
    results = [Result(label, unit, warm=[n]) for label, unit, n in (*figures, ("b", PUTS, 0))]
    comparison = Comparison("row", "", results, (AsFastAs(2, ("a",)), AsFastAs(2, ("b",))))
    assert list(map(comparison.speedup_over, results)) == [None, None, 3, None]
    assert [verdict.reached for verdict in comparison.verdicts()] == [3]


def test_deltas_break_even_where_the_saved_bytes_take_as_long_as_the_sync(peers):
    from peers.deltas import Turn, break_even

    turns = [Turn(9, 510_000_000, 510_000_000, 100), Turn(0.25, 10_000_000, 510_000_000, 1)]
    assert break_even(turns).warm == [16]


def test_a_stale_version_is_noticed_and_every_trainer_makes_the_same_ones(peers, tmp_path):
    from peers.tensors import uniform
    from peers.trainers import RandomChanges, check, digests, percent_changed
    from peers.trial import Trial

    trial = Trial(TENSORFS, tmp_path, uniform(2, 4000), 1, 1, True, None)
    ahead, behind = RandomChanges(trial), RandomChanges(trial)
    ahead.step()
    assert percent_changed(behind.state, ahead.state) == 1
    with pytest.raises(ValueError, match="t0 arrived with wrong bytes"):
        check(behind.state, digests(ahead.state))
    behind.step()
    check(behind.state, digests(ahead.state))


def test_new_connections_get_the_congestion_control_that_was_set(namespaces):
    script = """
import socket
from peers import namespaces
namespaces.enter_new()
for name in namespaces.available_congestion_controls()[::-1]:
    namespaces.set_congestion_control(name)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for end in socket.create_connection(listener.getsockname()), listener.accept()[0]:
            used = end.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16)
            print(used.strip(bytes(1)).decode())
"""
    available = (TCP / "tcp_available_congestion_control").read_text().split()
    used = run(sys.executable, "-c", script, env=ENV).split()
    assert used == [name for name in available[::-1] for _ in range(2)]


def test_a_side_s_memory_has_its_daemon_s_unmapped_pool_and_not_its_model(peers, tmp_path):
    from peers.memory import _sample, assign
    from peers.trial import Trial

    script = """
import os, sys
os.write(os.memfd_create("tensorfs-pool"), bytes(int(sys.argv[1]) << 20))
model = b"1" * (100 << 20)
print(flush=True)
sys.stdin.read()
"""
    trial = Trial(TENSORFS, tmp_path, None, 1, 1, True, None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", script, "40"], **pipes) as trainer,
        subprocess.Popen([sys.executable, "-c", script, "20"], **pipes) as server,
    ):
        for rank, process in enumerate((trainer, server)):
            assert _sample(trial) is None
            process.stdout.readline()
            assign(trial, rank, process.pid, 100 << 20)
        for usage, mib in zip(_sample(trial), (40, 20), strict=True):
            assert usage.pool == mib << 20
            assert mib <= usage.total >> 20 < mib + 20  # with the interpreter


def test_a_page_with_no_place_for_the_tables_is_refused_before_anything_runs(tmp_path):
    (tmp_path / "performance.md").write_text("# Performance\n")
    compare("--output", tmp_path / "output", "--docs", tmp_path, status=2)
    assert not (tmp_path / "output").exists()


def test_a_node_that_does_not_start_is_named_and_fails_the_run(tmp_path):
    options = (
        "--only",
        "copy",
        "--with",
        "tensorfs,gloo",
        "--congestion",
        "cubic",
        "--output",
        tmp_path,
    )
    assert "did not run: this did not start" in compare(*options, program="false", status=1)
    row = rows_in(tmp_path)["copy"]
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


def test_the_worse_congestion_control_is_the_one_with_the_smaller_lead(peers):
    from peers.results import AsFastAs, Comparison, Outcome, Result

    def worse(peer):
        def under(name, ours, theirs):
            results = [Result("tensorfs", "ms", warm=[ours]), Result(peer, "ms", warm=[theirs])]
            return Comparison("row", "", results, (AsFastAs(1, ("Gloo",)),), name)

        return Outcome([under("bbr", 20, 60), under("cubic", 10, 11)]).worse.congestion

    assert worse("Gloo") == "cubic"
    assert worse("no goal's") == "bbr"


def test_a_row_that_ran_once_may_have_a_figure_of_zero(peers):
    from peers.results import Comparison, Outcome, Result

    only = Comparison("memory", "", [Result("tensorfs, trainer", "MiB", warm=[0])], ())
    assert Outcome([only]).worse is only


def test_goals_for_the_first_sync_and_for_a_pause_take_their_own_figures(peers):
    from peers.results import AsFastAs, AtMost, Comparison, Result

    figures = {"tensorfs": (40, 10), "tensorfs, paused": (None, 15), "Gloo": (20, 20)}
    results = [Result(label, "ms", cold, [warm]) for label, (cold, warm) in figures.items()]
    goals = AsFastAs(1, ("Gloo",), is_cold=True), AtMost(1.2, "tensorfs, paused", "tensorfs")
    verdicts = Comparison("row", "", results, goals).verdicts()
    assert [(verdict.reached, verdict.is_met) for verdict in verdicts] == [
        (0.5, False),
        (1.5, False),
    ]

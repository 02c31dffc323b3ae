"""add, append and compare_set."""

import collections
import errno
import itertools
import threading

import pytest
from harness import PATIENCE_S, eventually
from harness.threads import in_background, together

import tensorfs


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


def test_what_each_gives_for_absent_present_and_empty_keys(pair, ends, step):
    a, b = ends
    assert [a.add(step, "n", 0), b.add(step, "n", -5), a.add(step, "n")] == [0, -5, -4]
    assert (pair[1] / f"{step}/n").read_text() == "-4"
    assert a.compare_set(step, "k", "old", "new") == (False, None)
    assert a.compare_set(step, "k", "", "one") == (True, b"one")
    assert b.compare_set(step, "k", "", "two") == (False, b"one")
    assert b.compare_set(step, "k", "one", "") == (True, b"")
    assert a.compare_set(step, "k", "one", "two") == (False, b"")
    b.append(step, "k", b"\0x")
    a.append(step, "k", "é")
    assert bytes(b.get(step, "k")) == b"\0x" + "é".encode()
    a.add(step, "brief", ttl=0.05)
    eventually(lambda: "brief" not in b.list(step), "the counter to expire")


def test_an_update_that_is_refused_changes_nothing(ends, step):
    a, b = ends
    full = bytes(range(256)) * 4096
    a.put_many(step, {"text": b"abc", "top": str(2**63 - 1).encode(), "full": full})
    for update, key, operand, number in [
        (b.add, "text", 1, errno.EINVAL),
        (b.add, "top", 1, errno.ERANGE),
        (b.append, "full", b"x", errno.E2BIG),
        (b.append, "text", full + b"x", errno.E2BIG),
    ]:
        before = a.stat(step, key)
        with pytest.raises(tensorfs.InvalidError, match=f"step {step}, key '{key}'") as caught:
            update(step, key, operand)
        assert (caught.value.errno, a.stat(step, key)) == (number, before)
    assert b.compare_set(step, "full", "other", "") == (False, full)
    assert b.compare_set(step, "full", full, full[::-1]) == (True, full[::-1])


def test_contenders_on_three_nodes_lose_no_update(cluster):
    ends = [tensorfs.connect(node) for node in cluster(3)]

    def contend(number):
        fs, sums, seen = ends[number % 3], [], b""
        for turn in range(30):
            sums.append(fs.add(1, "sum"))
            fs.append(1, "log", bytes([number, turn]) * 50)
            has_won = False
            while not has_won:
                has_won, seen = fs.compare_set(1, "guarded", seen, str(int(seen or 0) + 1))
        return sums

    assert sorted(itertools.chain(*together(contend, 6))) == list(range(1, 181))
    assert bytes(ends[0].get(1, "guarded")) == b"180"
    log = bytes(ends[1].get(1, "log"))
    records = [log[start : start + 100] for start in range(0, len(log), 100)]
    for number in range(6):
        own = [record for record in records if record[0] == number]
        assert own == [bytes([number, turn]) * 50 for turn in range(30)]


def test_with_two_copies_no_answered_update_dies_with_its_home(cluster):
    nodes = cluster(4, "--copies", "2", "--peer-timeout", "2")
    ends, stop = [tensorfs.connect(node) for node in nodes[:2]], threading.Event()
    keys = [f"n{number}" for number in range(24)]  # so that some have each node as their home
    sums, doubts = collections.defaultdict(list), []

    def count(fs):
        for key in itertools.takewhile(lambda _: not stop.is_set(), itertools.cycle(keys)):
            try:
                sums[key].append(fs.add(1, key))
            except tensorfs.HostDownError:
                doubts.append(key)

    def await_two_more_rounds():
        goal = len(sums[keys[-1]]) + 4
        eventually(lambda: len(sums[keys[-1]]) >= goal or any(c.done() for c in counters))

    counters = [in_background(count, fs) for fs in ends]
    try:
        await_two_more_rounds()
        assert nodes[3].metric("tensorfs_pool_used_bytes") > 0
        nodes[3].kill()
        await_two_more_rounds()
    finally:
        stop.set()
    for counter in counters:
        counter.result(PATIENCE_S)
    for key in keys:
        assert len(set(sums[key])) == len(sums[key])
        assert 0 <= ends[0].add(1, key, 0) - len(sums[key]) <= doubts.count(key)

"""Every use of a small pool at once: a call may find no room, and none gives a wrong byte."""

import os
import random
from collections import Counter, deque

import numpy as np
import pytest
from harness.threads import together
from harness.values import KIB, value_of

import tensorfs

ROW = 4 * KIB
TURNS = int(os.environ.get("TENSORFS_TEST_SOAK_ROUNDS", "1")) * 150


class User:
    """Of a node with a small pool, beside a `far` one with a large pool."""

    def __init__(self, nodes, number):
        self.far, self.fs = map(tensorfs.connect, nodes)
        self.name, self.chance = f"user{number}", random.Random(number)
        self.weights = [self.fresh(f"{self.name}.{n}", 900) for n in range(4)]
        self.versions = [0] * len(self.weights)
        self.own, self.views = deque(), deque(maxlen=2)
        for n, weight in enumerate(self.weights):
            self.far.put(self.name, f"{n}.0", weight)

    def fresh(self, key, most_rows):
        rows = 1 + random.Random(key).randrange(most_rows)
        return value_of(key, rows * ROW).reshape(rows, ROW)

    def update(self):
        n = self.chance.randrange(len(self.weights))
        self.weights[n] = self.weights[n].copy()
        self.weights[n][::7, self.chance.randrange(ROW)] += 1
        old = self.versions[n]
        self.far.put(self.name, f"{n}.{old + 1}", self.weights[n], base=f"{n}.{old}")
        self.far.unlink(self.name, [f"{n}.{old - 1}"] if old else [])
        self.versions[n] += 1

    def part(self):
        n = self.chance.randrange(len(self.weights))
        index = self.chance.choice([None, np.s_[:200], np.s_[:, : ROW // 4], np.s_[:, 1:]])
        return f"{n}.{self.versions[n]}", index, self.weights[n][index or np.s_[:]]

    def view(self):
        key, index, expected = self.part()
        self.views.append((self.fs.view(self.name, key, index=index).numpy(), expected))
        assert all(np.array_equal(*pair) for pair in self.views)

    def read(self):
        key, index, expected = self.part()
        out, budget = np.zeros_like(expected), self.chance.choice([None, 1024 * KIB])
        self.fs.get(self.name, key, out=out, index=index, budget=budget)
        assert np.array_equal(out, expected)

    def cache(self):
        keys = [f"block{self.chance.randrange(400)}" for _ in range(6)]
        values = {key: self.fresh(key, 60) for key in keys}
        for key, got in self.fs.get_many("kv", list(values), missing="skip").items():
            assert np.array_equal(got.numpy(), values[key])
        self.fs.put_many("kv", values, existing="skip")

    def publish(self):
        if len(self.own) == 3:
            key = self.own.popleft()
            got = self.far.get(self.name, key, consume=True).numpy()
            assert np.array_equal(got, self.fresh(key, 400))
        key = f"own{self.chance.random()}"
        self.fs.put(self.name, key, self.fresh(key, 400))
        self.own.append(key)

    def work(self):
        done = Counter()
        for _ in range(TURNS):
            use = self.chance.choice([self.update, self.view, self.read, self.cache, self.publish])
            try:
                use()
                done[use.__name__] += 1
            except tensorfs.PoolFullError:
                self.views.clear()
        return done


@pytest.mark.parametrize("spills", [False, True])
def test_slices_deltas_budgets_and_a_cache_share_a_small_pool(cluster, tmp_path, spills):
    flags = ("--spill", str(tmp_path), "--spill-size", "16M") if spills else ()
    nodes = cluster(1, mounted=False)
    small = nodes.add("--host-memory", "32M", *flags)
    tensorfs.connect(small).configure("kv", cache=True)
    done = sum(together(lambda number: User(nodes, number).work(), 4), Counter())
    assert len(done) == 5 and min(done.values()) > TURNS / 4, done
    assert small.metric("tensorfs_rebuilt_bytes_total")

"""Tensors that name a base, and cross the wire as what has changed."""

import ctypes
import mmap

import numpy as np
import pytest
from harness import eventually
from harness.threads import together

import tensorfs

MIB = 2**20
SENT, USED = "tensorfs_sent_bytes_total", "tensorfs_pool_used_bytes"
REBUILT = "tensorfs_rebuilt_bytes_total"


def noise(shape, dtype=np.uint16):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(size).integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


def changed(x, share=0.01, seed=0):
    """A copy in which that share of the elements has one bit flipped."""
    draw, bytes_ = np.random.default_rng(seed), x.copy().view(np.uint8).reshape(x.size, -1)
    rows = np.flatnonzero(draw.random(x.size) < share)
    bytes_[rows, draw.integers(0, x.itemsize, rows.size)] ^= 0x10
    return bytes_.reshape(-1).view(x.dtype).reshape(x.shape)


class Chain:
    """Versions of one tensor, each in a step of its own and with the last as its base."""

    def __init__(self, owner, x, **options):
        self.owner, self.fs, self.options = owner, tensorfs.connect(owner), options
        self.version = 0
        self.publish(x)

    def publish(self, x):
        self.x, self.version = x, self.version + 1
        self.fs.put(self.version, "w", x, base=(self.version - 1, "w"), **self.options)

    def change(self, share=0.01):
        self.publish(changed(self.x, share, self.version))

    def read(self, *nodes, index=..., **options):
        """Checks what they read, and returns the share of its bytes that the owner sent."""

        def read(i):
            fs, part = tensorfs.connect(nodes[i]), None if index is ... else index
            got = fs.get(self.version, "w", index=part, **options)
            assert bytes(got) == self.x[index].tobytes()

        before = self.owner.metric(SENT)
        together(read, len(nodes))
        return (self.owner.metric(SENT) - before) / self.x[index].nbytes


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64, np.complex128])
@pytest.mark.parametrize("length", [2**17 + 1, 5_000_011])
def test_only_what_changed_is_sent(cluster, dtype, length):
    a, b = cluster(2)
    chain = Chain(a, noise(length, dtype))
    assert chain.read(b) == 1
    for share, limit in (0.01, 0.025), (0, 0.001), (0.0001, 0.001):
        chain.change(share)
        assert chain.read(b) < limit
    assert b.metric(REBUILT) == 3 * chain.x.nbytes


def test_a_tensor_that_changed_too_much_goes_whole_and_a_block_that_did_goes_whole_alone(cluster):
    a, b = cluster(2)
    chain = Chain(a, noise(4 * MIB))
    chain.read(b)
    chain.change(0.6)
    assert chain.read(b) == 1
    chain.publish(np.concatenate([chain.x[:-MIB], ~chain.x[-MIB:]]))
    assert 0.25 < chain.read(b) < 0.26


def test_readers_that_skipped_a_version_or_came_late_get_it_whole(cluster):
    a, b, late = cluster(3)
    chain = Chain(a, noise(MIB))
    chain.read(b)
    chain.change()
    chain.change()
    chain.read(b, late)
    assert b.metric(REBUILT) == late.metric(REBUILT) == 0
    chain.change()
    assert chain.read(b, late) < 0.025


def test_a_base_that_is_gone_or_unlike_is_no_error(cluster):
    a, b = cluster(2)
    chain = Chain(a, noise(MIB))
    chain.read(b)
    chain.publish(chain.x.reshape(2, -1))
    assert chain.read(b) == 1
    chain.change()
    chain.fs.remove(chain.version - 1)
    assert chain.read(b) == 1


@pytest.mark.parametrize("index", [..., np.s_[:, 512:], np.s_[3:700], np.s_[::-2, ::3]])
def test_a_delta_is_sent_once_for_any_number_of_readers_of_a_slice(cluster, index):
    a, *readers = cluster(5)
    chain = Chain(a, noise((1024, 1024)))
    chain.read(*readers, index=index)
    for _ in range(2):
        chain.change()
        assert chain.read(*readers, index=index) < 0.025
    for version in 1, 2, 3:
        chain.fs.remove(version)
    eventually(lambda: not any(node.metric(USED) for node in [a, *readers]))


def test_a_base_that_was_damaged_is_noticed(cluster):
    a, b = cluster(2)
    chain = Chain(a, noise(MIB))
    view = tensorfs.connect(b).view(1, "w")
    page = (view.numpy().ctypes.data // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    writable = mmap.PROT_READ | mmap.PROT_WRITE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, writable) == 0
    ctypes.memset(page, 0, 64)
    chain.change()
    assert chain.read(b) > 1
    assert "wrong hash" in b.sys("events")


def test_the_publisher_dies_after_a_reader_has_rebuilt_it(cluster):
    b, a, c = cluster(3)
    chain = Chain(a, noise(MIB))
    chain.read(b, c)
    chain.change()
    chain.read(b)
    a.kill()
    assert bytes(tensorfs.connect(c).get(2, "w")) == chain.x.tobytes()


def test_many_keys_and_copies(cluster):
    a, b = cluster(2, "--copies", "2")
    fs, old = tensorfs.connect(a), {"big": noise(MIB), "small": noise(10)}
    fs.put_many(1, old, base=0)
    new = {key: changed(x) for key, x in old.items()}
    fs.put_many(2, new, base=1)
    assert b.metric(REBUILT) == new["big"].nbytes
    a.kill()
    got = tensorfs.connect(b).get_many(2, new)
    assert all(bytes(got[key]) == x.tobytes() for key, x in new.items())


@pytest.mark.parametrize("size", [10, MIB])
@pytest.mark.parametrize(
    ("base", "message"),
    [("w", "its own base"), ("", "the base of key 'w'"), ("k" * 2000, "base"), (5, "a base is")],
)
def test_a_base_that_cannot_be_one(pair, step, size, base, message):
    fs = tensorfs.connect(pair[0])
    with pytest.raises(tensorfs.InvalidError, match=message):
        fs.put(step, "w", noise(size), base=base)
    with pytest.raises(FileNotFoundError):
        fs.stat(step, "w")

"""Values that tell by their bytes which key they belong to."""

import zlib

import numpy as np

KIB, MIB = 2**10, 2**20


def value_of(key, size):
    start = zlib.crc32(key.encode())
    return np.arange(start, start + size // 8 + 1, dtype=np.uint64).view(np.uint8)[:size]


def put_each(fs, step, keys, size, **options):
    for key in keys:
        fs.put(step, key, value_of(key, size), **options)


def assert_whole(fs, step, keys, size):
    for key in keys:
        got = fs.get(step, key, device="cpu", timeout=0).numpy()
        assert np.array_equal(got, value_of(key, size)), key


def named(count, prefix="k"):
    return [f"{prefix}{number}" for number in range(count)]


def usage(node, step):
    """The step's row of .sys/steps, with its numbers as numbers."""
    [row] = [row for row in node.table("steps") if row["STEP"] == step]
    return {name: int(cell) if cell.isdigit() else cell for name, cell in row.items()}

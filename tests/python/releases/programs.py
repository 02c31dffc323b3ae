"""Programs written against the release: programs.py NAME LIBRARIES STEP MOUNT MOUNT."""

import asyncio
import sys

import tensorfs


def counting(*shape):
    import numpy as np

    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def same(tensor, expected):
    array = tensor.numpy()
    return (array.dtype, array.shape, array.tobytes()) == (
        expected.dtype,
        expected.shape,
        expected.tobytes(),
    )


def raises(kind, call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except kind:
        return True
    return False


def put_get_and_view(a, b, step):
    for x in counting(2, 3), counting(1024, 1024):
        a.put(step, "x", x)
        assert same(b.get(step, "x"), x) and same(b.view(step, "x"), x)
        out = 0 * x
        b.get(step, "x", out=out)
        assert (out == x).all() and b.stat(step, "x").shape == x.shape
    buffer = a.empty(step, "in-place", x.shape, "float32")
    buffer.numpy()[:] = x
    buffer.publish()
    assert same(b.get(step, "in-place", consume=True), x)
    assert b.list(step) == ["x"] and b.unlink(step, "x") == 1


def errors(a, b, step):
    a.put(step, "x", b"once")
    assert raises(FileExistsError, b.put, step, "x", b"twice", exclusive=True)
    assert raises(FileNotFoundError, b.get, step, "absent", timeout=0)
    assert raises(TimeoutError, b.get, step, "absent", timeout=0.01)
    b.abort(step, "enough")
    assert raises(tensorfs.AbortedError, b.get, step, "absent")


def batches(a, b, step):
    given = {f"k{n}": counting(n + 1, 100) for n in range(200)}
    a.put_many(step, given)
    b.wait_for(step, list(given))
    for got in b.get_many(step, list(given)), b.view_many(step, list(given)):
        assert list(got) == list(given) and all(same(got[key], given[key]) for key in given)


def coroutines(a, b, step):
    async def exchange():
        reads = [asyncio.ensure_future(b.aget(step, str(n))) for n in range(20)]
        abandoned = asyncio.ensure_future(b.aview(step, "never"))
        await asyncio.sleep(0)
        abandoned.cancel()
        for n in range(20):
            a.put(step, str(n), bytes([n]) * 10_000)
        await asyncio.wait([abandoned])
        assert abandoned.cancelled()
        return await asyncio.gather(*reads)

    assert list(map(bytes, asyncio.run(exchange()))) == [bytes([n]) * 10_000 for n in range(20)]


def slices(a, b, step):
    x = counting(8, 64, 512)
    a.put(step, "x", x)
    index = slice(1, 7, 2), ..., slice(100, 300)
    assert same(b.get(step, "x", index=index), x[index])
    a.put(step, "pages", x, blocks=(0, [5, 2]))
    out = 0 * x
    b.get(step, "pages", out=out, blocks=(0, [0, 7]))
    assert (out[[0, 7]] == x[[5, 2]]).all() and not out[1:7].any()


def atomics(a, b, step):
    assert [a.add(step, "n", 2), b.add(step, "n", 3)] == [2, 5]
    a.append(step, "log", b"one")
    b.append(step, "log", b"two")
    assert a.compare_set(step, "log", b"other", b"") == (False, b"onetwo")
    assert b.compare_set(step, "log", b"onetwo", b"three") == (True, b"three")


def be_rank(fs, step, rank):
    with fs.group(step, rank, 2) as group:
        group.barrier()
        for x in counting(7), counting(100_000), counting(1_200_000):
            assert (group.all_reduce(x * (rank + 1)) == 3 * x).all()
            assert (group.broadcast(x * rank, 1) == x).all()
            assert (group.all_gather(x + rank) == [x, x + 1]).all()


def rank_1(a, b, step):
    be_rank(b, step, 1)


def state_dict():
    import torch

    weight = torch.from_numpy(counting(64, 128))
    return {"weight": weight, "tied": weight, "half": weight.to(torch.bfloat16) + 1, "lr": 0.5}


def write_state_dict(a, b, step):
    from tensorfs.torch import put_state_dict

    assert [put_state_dict(a, step, state_dict()) for _ in range(2)] == [1, 2]


def read_state_dict(a, b, step):
    from tensorfs.torch import get_state_dict

    got = get_state_dict(b, step)
    assert (got.version, got["lr"]) == (2, 0.5)
    assert got["weight"].equal(state_dict()["weight"])


if __name__ == "__main__":
    name, libraries, step, *mounts = sys.argv[1:]
    assert tensorfs.__file__.startswith(sys.prefix)
    sys.path.append(libraries)  # for NumPy and PyTorch
    globals()[name](*map(tensorfs.connect, mounts), int(step))

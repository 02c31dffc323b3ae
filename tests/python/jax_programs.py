"""JAX programs that need several devices or processes: `python jax_programs.py NAME ARGUMENT...`.

JAX fixes both when it starts, so each has a process of its own.
"""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import PATIENCE_S, eventually
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import tensorfs
from tensorfs.jax import get_tree, put_tree

WHOLE = np.arange(8 * 12, dtype=np.float32).reshape(8, 12)
SPECS = [P(), P("x"), P(None, "y"), P("x", "y"), P("y", "x"), P(("y", "x")), P(None, ("x", "y"))]


def mesh_of(devices, *shape):
    return Mesh(np.array(devices).reshape(shape), ("x", "y")[: len(shape)])


def spread(whole, mesh, spec):
    return jax.make_array_from_callback(whole.shape, NamedSharding(mesh, spec), whole.__getitem__)


def check_shards(array, whole, sharding):
    assert (array.sharding, array.shape, array.dtype) == (sharding, whole.shape, whole.dtype)
    for shard in array.addressable_shards:
        assert np.array_equal(shard.data, whole[shard.index])


def reshard(source, destination, step):
    jax.config.update("jax_num_cpu_devices", 4)
    a, b = tensorfs.connect(source), tensorfs.connect(destination)
    square, row = mesh_of(jax.devices(), 2, 2), mesh_of(jax.devices()[::-1], 1, 4)
    keys = jax.random.split(jax.random.key(7), 8)
    tree = {str(n): spread(WHOLE, square, spec) for n, spec in enumerate(SPECS)}
    put_tree(a, step, tree | {"keys": jax.device_put(keys, NamedSharding(square, P("x")))})
    assert sum(key.endswith("/0") for key in a.list(step)) == 1
    assert sum(key.endswith("/1") for key in a.list(step)) == 2

    for mesh, spec in itertools.product([square, row], SPECS):
        sharding = NamedSharding(mesh, spec)
        kinds = sharding, jax.ShapeDtypeStruct((8, 12), "float32", sharding=sharding)
        for leaf in *kinds, spread(-WHOLE, mesh, spec):
            for array in get_tree(b, step, dict.fromkeys(tree, leaf)).tree.values():
                check_shards(array, WHOLE, sharding)

    sharding = NamedSharding(row, P("y"))
    for got in (get_tree(b, step, like).tree["keys"] for like in ({"keys": sharding}, sharding)):
        assert (got.sharding, got.dtype) == (sharding, keys.dtype)
        assert np.array_equal(jax.random.key_data(got), jax.random.key_data(keys))

    # The result can be donated, and one that was like a free array can join sharded ones.
    got = get_tree(b, step, {"0": NamedSharding(row, P()), "1": jnp.zeros((8, 12))}).tree
    assert np.array_equal(jax.jit(jnp.add, donate_argnums=0)(got["0"], got["1"]), 2 * WHOLE)

    for wrong in NamedSharding(mesh_of(jax.devices()[:3], 3), P("x")), sharding:
        put_tree(a, step, {"w": WHOLE if wrong is not sharding else WHOLE[0, 0]})
        with pytest.raises(tensorfs.InvalidError, match=r"'w': its shape .* does not take"):
            get_tree(b, step, {"w": wrong})


def explicit_mesh(node, step):
    jax.config.update("jax_num_cpu_devices", 4)
    fs, mesh = tensorfs.connect(node), jax.make_mesh((2, 2), ("x", "y"))

    def make():
        return {"w": jax.reshard(jnp.asarray(WHOLE), P("y", "x"))}

    with jax.set_mesh(mesh):
        put_tree(fs, step, make())
        for like in jax.eval_shape(make), {"w": P("y", "x")}, P("y", "x"):
            check_shards(get_tree(fs, step, like).tree["w"], WHOLE, make()["w"].sharding)
        partial_sums = P(unreduced={"x"})
        w = jax.reshard(make()["w"], P("x"))
        with pytest.raises(tensorfs.UnsupportedError, match="'w': its shards are partial sums"):
            put_tree(fs, step, {"w": jnp.einsum("ij,ik->jk", w, w, out_sharding=partial_sums)})
        for wrong in partial_sums, P("z"):
            with pytest.raises(tensorfs.InvalidError, match="key 'w'"):
                get_tree(fs, step, {"w": wrong})
    with pytest.raises(tensorfs.InvalidError, match=r"'w': .* jax.set_mesh"):
        get_tree(fs, step, {"w": P("x")})


def join(port, rank):
    """With no collectives, so that nothing but the coordinator listens, and none can be needed."""
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_cpu_collectives_implementation", None)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        initialization_timeout=int(4 * PATIENCE_S),
    )
    return mesh_of(jax.devices(), 2, 2)


def trainer(node, step, port, rank):
    fs, mesh = tensorfs.connect(node), join(port, int(rank))
    big = np.arange(2**20, dtype=np.float32).reshape(1024, 1024)
    data = np.arange(8, dtype=np.uint32).reshape(4, 2)
    tree = {
        "big": spread(big, mesh, P("x", "y")),
        "all": [spread(WHOLE, mesh, spec) for spec in SPECS],
        "keys": jax.random.wrap_key_data(spread(data, mesh, P("x"))),
        "local": jnp.ones(2000),
        "epoch": 3,
    }
    with jax.set_mesh(mesh):
        assert put_tree(fs, step, tree) == 1

    # Replicas that differ are refused to whichever process calls last.
    with fs.group(f"{step}-turns", int(rank), 2) as group:
        replicas = {"w": spread(WHOLE + int(rank), mesh, P())}
        if rank == "0":
            put_tree(fs, f"{step}-bad", replicas)
        group.barrier()
        if rank == "1":
            with pytest.raises(tensorfs.InvalidError, match="ranks 0 and 1 give different"):
                put_tree(fs, f"{step}-bad", replicas)


def server(node, step, port, rank):
    fs, mesh = tensorfs.connect(node), join(port, int(rank))
    big = np.arange(2**20, dtype=np.float32).reshape(1024, 1024)
    columns, keys = NamedSharding(mesh, P(None, ("x", "y"))), NamedSharding(mesh, P(("y", "x")))
    like = {"big": columns, "all": [columns] * len(SPECS), "keys": keys, "epoch": 0}
    with jax.set_mesh(mesh):
        tree, version = get_tree(fs, step, like)
    assert (version, tree["epoch"]) == (1, 3)
    check_shards(tree["big"], big, columns)
    for array in tree["all"]:
        check_shards(array, WHOLE, columns)
    for shard in tree["keys"].addressable_shards:
        expected = np.arange(8).reshape(4, 2)[shard.index]
        assert np.array_equal(jax.random.key_data(shard.data), expected)
    assert tree["keys"].sharding == keys

    # Process 0 has taken version 1 when process 1 publishes another, and only then reads.
    race = f"{step}-race"
    if rank == "1":
        put_tree(fs, race, {"w": WHOLE})
        eventually(lambda: any("/reader." in key for key in fs.list(race)), "process 0 to read")
        put_tree(fs, race, {"w": -WHOLE})
    tree, version = get_tree(fs, race, {"w": columns})
    assert version == 2
    check_shards(tree["w"], -WHOLE, columns)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    assert "torch" not in sys.modules

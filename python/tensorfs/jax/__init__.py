"""JAX on tensorfs: weight sync for pytrees of sharded arrays, in the format of tensorfs.torch."""

from tensorfs._aio import threaded
from tensorfs.jax._reading import VersionedTree, get_tree
from tensorfs.jax._writing import put_tree

aget_tree = threaded(get_tree)
aput_tree = threaded(put_tree)

__all__ = ["VersionedTree", "aget_tree", "aput_tree", "get_tree", "put_tree"]

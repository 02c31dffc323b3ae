"""How a pytree's nodes and leaves are named in a state dict."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy
from jax import tree_util

ARRAYS = (jax.Array, numpy.ndarray, numpy.generic)


def _key(entry: object) -> object:
    match entry:
        case tree_util.GetAttrKey():
            return entry.name
        case tree_util.SequenceKey():
            return entry.idx
        case tree_util.DictKey() | tree_util.FlattenedIndexKey():
            return entry.key
    return str(entry)


def name_of(path: tuple[object, ...]) -> str:
    return ".".join(str(_key(entry)) for entry in path)


def is_random_key(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jax.dtypes.prng_key))


def as_containers(node: Any) -> Any:
    """The same leaves in dicts, lists and tuples. Any other node becomes a dict of its children."""
    if type(node) in (list, tuple):
        return type(node)(map(as_containers, node))
    if type(node) is dict:
        return {key: as_containers(each) for key, each in node.items()}
    if node is None or tree_util.all_leaves([node]):
        return node
    children, _ = tree_util.tree_flatten_with_path(node, is_leaf=lambda each: each is not node)
    return {_key(entry): as_containers(child) for (entry,), child in children}


def as_state_dict(tree: Any) -> Mapping[Any, Any] | None:
    """None for a lone leaf, which has no name."""
    top = as_containers(tree)
    if isinstance(top, (list, tuple)):
        return dict(enumerate(top))
    return top if isinstance(top, Mapping) else None

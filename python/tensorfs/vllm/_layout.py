"""Which engines the KV connector can serve, and what the bytes of their blocks depend on."""

import json
import secrets
from collections.abc import Mapping
from typing import Any

import torch

from tensorfs.vllm import _importing

with _importing():
    from vllm.distributed import get_tp_group
    from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
    from vllm.v1.kv_cache_interface import KVCacheGroup


def _refuse(what: str) -> ValueError:
    return ValueError(f"TensorfsConnector cannot serve {what}")


def only_spec(groups: list[KVCacheGroup]) -> Any:
    """That of every layer."""
    managers = [group.manager_config.manager_cls for group in groups]
    if managers != [FullAttentionManager] or len(groups[0].distinct_specs) != 1:
        kinds = ", ".join(each.__name__.removesuffix("Manager") for each in managers)
        raise _refuse(f"a model whose layers do not all keep full attention of one size ({kinds})")
    return groups[0].distinct_specs[0]


def check_engine(config: Any) -> None:
    parallel = config.parallel_config
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise _refuse("context parallelism, which splits a block among workers")
    if config.speculative_config and not config.speculative_config.method.startswith("ngram"):
        raise _refuse("speculative decoding with a draft model, whose KV is not in a block's hash")
    if config.weight_transfer_config and config.weight_transfer_config.backend != "tensorfs":
        raise _refuse("another weight-transfer backend than tensorfs: it cannot name those weights")


def name_files(config: Any) -> str:
    """Of the weights that vLLM loads by itself."""
    model = config.model_config
    if config.load_config.load_format == "dummy":
        return secrets.token_hex()
    return repr((model.model, getattr(model.hf_config, "_commit_hash", None) or model.revision))


def describe(config: Any, caches: Mapping[str, torch.Tensor]) -> str:
    """The same for engines that can read each other's heads, whatever their tensor parallelism."""
    model, attention = config.model_config, config.compilation_config.static_forward_context
    layers = [
        (
            name,
            cache.dtype,
            cache.shape[2:],
            attention[name].get_attn_backend().get_name(),
            getattr(attention[name], "isa", None),  # by which a CPU arranges a block
        )
        for name, cache in caches.items()
    ]
    # Those two say only where it was read from, and by what.
    settings = {
        name: value
        for name, value in model.hf_config.to_dict().items()
        if name not in ("_name_or_path", "transformers_version")
    }
    kinds = model.dtype, model.quantization, config.cache_config.cache_dtype
    return json.dumps(
        [settings, kinds, config.cache_config.block_size, layers],
        default=str,
        sort_keys=True,
    )


def split_heads(
    config: Any, spec: Any, caches: Mapping[str, torch.Tensor]
) -> dict[int, list[torch.Tensor]]:
    """Each of this worker's heads, by its number in the model, as every layer's blocks."""
    count, tp, first = spec.num_kv_heads, get_tp_group(), next(iter(caches.values()))
    for name, cache in caches.items():
        is_like = (cache.shape, cache.stride(), cache.dtype) == (
            first.shape,
            first.stride(),
            first.dtype,
        )
        if (
            not is_like
            or cache.dim() != 4
            or cache.shape[1] != count
            or spec.block_size % cache.shape[2]
        ):
            raise _refuse(
                f"the cache of {name}, which is not like [blocks, {count}, tokens, content]"
            )
    # With more workers than heads, neighbours have the same one. Latent attention has only one.
    model = config.model_config
    total = count if model.use_mla else model.get_total_num_kv_heads()
    if count != (total if model.use_mla else max(total // tp.world_size, 1)):
        raise _refuse(f"{count} of {total} KV heads on each of {tp.world_size} workers")
    start = 0 if model.use_mla else tp.rank_in_group * total // tp.world_size
    # A kernel may have smaller blocks than the scheduler.
    whole = [
        each.view(-1, spec.block_size // each.shape[2], *each.shape[1:]) for each in caches.values()
    ]
    return {start + head: [each[:, :, head] for each in whole] for head in range(count)}

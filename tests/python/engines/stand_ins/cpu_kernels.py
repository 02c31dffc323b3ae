"""Stand-ins for the compiled CPU kernels that vLLM's wheel, a CUDA build, does not have."""

import itertools

import torch


def write_cache(key, value, key_cache, value_cache, slots, *ignored, **also_ignored):
    used = (slots >= 0).nonzero().flatten()
    blocks, places = slots[used] // key_cache.shape[2], slots[used] % key_cache.shape[2]
    key_cache[blocks, :, places] = key[used]
    value_cache[blocks, :, places] = value[used]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **terms):
    for row, (start, end) in enumerate(itertools.pairwise(query_start_loc.tolist())):
        length = int(seq_lens[row])
        blocks = block_table[row, : -(-length // key_cache.shape[2])].long()
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length].float()
            for cache in (key_cache, value_cache)
        )
        is_seen = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        queries = query[start:end].transpose(0, 1)[None].float()
        result = torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, is_seen, scale=terms["scale"], enable_gqa=True
        )
        output[start:end] = result[0].transpose(0, 1)


def register():
    from vllm import _cpu_ops as ops
    from vllm.model_executor.custom_op import CustomOp

    CustomOp.default_on = staticmethod(lambda: False)  # each has a form in plain PyTorch
    ops.cpu_attn_get_scheduler_metadata = lambda **terms: None
    ops.cpu_attn_reshape_and_cache = write_cache
    ops.cpu_attention_with_kv_cache = attend
    torch.ops._C.init_cpu_memory_env = lambda nodes: None

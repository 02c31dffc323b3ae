"""Prefill reads a prompt and hands its pages of a KV cache to decode, which continues the text.

    a$ python kv_handoff.py prefill openai-community/gpt2
    b$ python kv_handoff.py decode openai-community/gpt2

Start them in either order. Decode consumes the hand-off, and one that nobody takes expires.
"""

import math
import random
from argparse import Namespace
from typing import Any

import torch
from common import Model, command_line, likeliest
from transformers import DynamicCache

import tensorfs

PAGES, PAGE_SIZE, PAGE_AXIS = 64, 4, 2


class PagedCache:
    """As in an inference engine, a request has whichever pages were free."""

    def __init__(self, config: Any, length: int) -> None:
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        self.memory = torch.zeros(config.num_hidden_layers, 2, PAGES, PAGE_SIZE, heads, width)
        self.pages = random.sample(range(PAGES), math.ceil(length / PAGE_SIZE))
        self._slots = [page * PAGE_SIZE + i for page in self.pages for i in range(PAGE_SIZE)]
        del self._slots[length:]

    def write(self, cache: Any) -> None:
        for slots, layer in zip(self.memory.flatten(2, 3), cache.layers, strict=True):
            slots[:, self._slots] = torch.cat([layer.keys, layer.values]).transpose(1, 2)

    def read(self) -> DynamicCache:
        cache = DynamicCache()
        for number, slots in enumerate(self.memory.flatten(2, 3)):
            keys, values = slots[:, self._slots].transpose(1, 2).chunk(2)
            cache.update(keys, values, number)
        return cache


@torch.no_grad()
def prefill(fs: tensorfs.Connection, args: Namespace) -> None:
    model = Model(args.model)
    prompt = model.encode(args.prompt)
    output = model.net(prompt, use_cache=True)
    paged = PagedCache(model.net.config, prompt.numel())
    paged.write(output.past_key_values)

    fs.put(args.step, "kv", paged.memory, blocks=(PAGE_AXIS, paged.pages), ttl=300)
    fs.put(args.step, "tokens", torch.cat([prompt, likeliest(output.logits)], 1), ttl=300)
    print(f"handed over pages {paged.pages}")


@torch.no_grad()
def decode(fs: tensorfs.Connection, args: Namespace) -> None:
    model = Model(args.model)
    tokens = fs.get(args.step, "tokens", consume=True).torch()
    paged = PagedCache(model.net.config, tokens.numel() - 1)
    fs.get(args.step, "kv", out=paged.memory, blocks=(PAGE_AXIS, paged.pages), consume=True)

    cache = paged.read()
    for _ in range(args.tokens - 1):
        logits = model.net(tokens[:, -1:], past_key_values=cache).logits
        tokens = torch.cat([tokens, likeliest(logits)], 1)
    print(f"from pages {paged.pages}: {model.decode(tokens)!r}")


if __name__ == "__main__":
    roles = {"prefill": prefill, "decode": decode}
    args = command_line(__doc__, roles, step="request").parse_args()
    roles[args.role](tensorfs.connect(args.mount), args)

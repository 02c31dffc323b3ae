"""A storage backend for SGLang's HiCache, in a cache step. Each page of each pool is one key."""

import difflib
from collections.abc import Sequence
from typing import Any

from tensorfs._engines import Cache, importing, key_prefix
from tensorfs._errors import invalid

with importing("sglang", "1.0.1"):
    import torch
    from sglang.srt.mem_cache.hicache_storage import (
        HiCacheStorage,
        PoolHitPolicy,
        PoolName,
        PoolTransferResult,
        l3_page_span,
    )
    from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
    from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost

__all__ = ["Storage"]

_SETTINGS = {"mount", "step", "namespace", "timeout"}
# These give views of the pool, so a page is read straight into its place. Others give copies.
_VIEW_METHODS = (MHATokenToKVPoolHost.get_data_page, MLATokenToKVPoolHost.get_data_page)
_LAYOUT_FACTS = ("layout", "dtype", "storage_format_tag", "start_layer", "end_layer")


def _differs_by_tp_rank(config: Any, name: str, host: Any) -> bool:
    """Where all ranks have the same pages, as with MLA, SGLang has only the first store them."""
    if not config.is_rank_replicated or name == PoolName.MAMBA:
        return True
    return name in (PoolName.DRAFT, PoolName.DRAFT_SWA) and isinstance(host, MHATokenToKVPoolHost)


class _Pool:
    """One of SGLang's host pools, and the keys of its pages."""

    def __init__(self, cache: Cache, config: Any, name: str, host: Any) -> None:
        self._cache, self._host, self._span = cache, host, l3_page_span(host)
        self._has_views = getattr(type(host), "get_data_page", None) in _VIEW_METHODS
        try:
            page = self._page(0) if self._has_views else self._blank_page()
        except (NotImplementedError, ValueError) as error:
            raise invalid(f"tensorfs cannot store a {type(host).__name__}: {error}") from error
        self._shape, self._dtype = tuple(page.shape), page.dtype
        self.prefix = key_prefix(
            config.model_name or "",
            (config.extra_config or {}).get("namespace", ""),
            (str(name), type(host).__name__, self._span, self._shape),
            [getattr(host, fact, None) for fact in _LAYOUT_FACTS],
            (config.tp_rank, config.tp_size) if _differs_by_tp_rank(config, name, host) else None,
            (config.pp_rank, config.pp_size, config.attn_cp_rank, config.attn_cp_size),
            (config.dcp_rank, config.dcp_size),
        )

    def keys(self, hashes: Sequence[str]) -> list[str]:
        return [self.prefix + each for each in hashes]

    def shaped(self, flat_pages: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [page.view(self._dtype).view(self._shape) for page in flat_pages]

    def _page(self, start: int) -> Any:
        page = self._host.get_data_page(start, flat=not self._has_views)
        return page if self._has_views else page.view(torch.uint8)

    def _blank_page(self) -> Any:
        return self._host.get_dummy_flat_data_page().view(torch.uint8)

    def _starts(self, hashes: Sequence[str], slots: torch.Tensor | None) -> list[int] | None:
        if slots is None or len(slots) != len(hashes) * self._span:
            return None
        return slots[:: self._span].tolist()

    def save(self, hashes: Sequence[str], slots: torch.Tensor | None) -> list[bool]:
        if not (starts := self._starts(hashes, slots)):
            return [False] * len(hashes)
        return self._cache.save(self.keys(hashes), [self._page(start) for start in starts])

    def load(self, hashes: Sequence[str], slots: torch.Tensor | None) -> list[bool]:
        if not (starts := self._starts(hashes, slots)):
            return [False] * len(hashes)
        if self._has_views:
            return self._cache.load(self.keys(hashes), [self._page(start) for start in starts])
        pages = [self._host.get_dummy_flat_data_page() for _ in starts]
        loaded = self._cache.load(self.keys(hashes), self.shaped(pages))
        for start, page, is_loaded in zip(starts, pages, loaded, strict=True):
            if is_loaded:
                self._host.set_from_flat_data_page(start, page)
        return loaded


def _usable_lengths(found: list[bool], window: int) -> list[int]:
    """The lengths of the prefixes whose last `window` pages were all found."""
    lengths, run = [], 0
    for length, is_found in enumerate(found, 1):
        run = run + 1 if is_found else 0
        if run >= min(window, length):
            lengths.append(length)
    return lengths


class Storage(HiCacheStorage):
    """Takes `mount`, `step`, `namespace` and `timeout` from the backend's extra configuration."""

    rank_keyed_mha_drafts = True

    def __init__(self, storage_config: Any, _options: object = None) -> None:
        self._config = storage_config
        settings = storage_config.extra_config or {}
        # The others are SGLang's own.
        for name in settings.keys() - _SETTINGS:
            for meant in difflib.get_close_matches(name, _SETTINGS, cutoff=0.8):
                raise invalid(f"there is no setting {name!r}; is it {meant!r}?")
        self._cache = Cache(settings, "sglang")
        self._pools: dict[str, _Pool] = {}

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        super().register_mem_pool_host(mem_pool_host)
        self._kv = _Pool(self._cache, self._config, PoolName.KV, mem_pool_host)
        self._pools[PoolName.KV] = self._kv

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        super().register_mem_host_pool_v2(host_pool, host_pool_name)
        self._pools[host_pool_name] = _Pool(self._cache, self._config, host_pool_name, host_pool)

    def batch_exists(self, keys: list[str], extra_info: object = None) -> int:
        return self._cache.match(self._kv.keys(keys))

    def batch_get_v1(
        self, keys: list[str], host_indices: Any, extra_info: Any = None
    ) -> list[bool]:
        return self._kv.load(keys, host_indices)

    def batch_set_v1(
        self, keys: list[str], host_indices: Any, extra_info: Any = None
    ) -> list[bool]:
        return self._kv.save(keys, host_indices)

    def batch_exists_v2(
        self, keys: list[str], pool_transfers: list[Any] | None = None, extra_info: object = None
    ) -> Any:
        """A hybrid model can use a prefix only if each of its pools has the pages that it needs."""
        keys = keys[: self.batch_exists(keys)]
        usable = set(range(1, len(keys) + 1))
        hits = {PoolName.KV: len(keys)} if keys else {}
        for transfer in pool_transfers or ():
            # Such a pool never limits the prefix, and to say nothing of it is a miss.
            if transfer.hit_policy == PoolHitPolicy.BLOCK_GROUPS:
                continue
            is_trailing = transfer.hit_policy == PoolHitPolicy.TRAILING_PAGES
            window = max(len(transfer.keys or ()), 1) if is_trailing else len(keys)
            found = self._cache.find(self._pools[transfer.name].keys(keys))
            if lengths := _usable_lengths(found, window):
                hits[transfer.name] = lengths[-1]
            usable.intersection_update(lengths)
        return PoolTransferResult(max(usable, default=0), hits, sorted(usable))

    def batch_get_v2(self, transfers: list[Any], extra_info: Any = None) -> dict[str, list[bool]]:
        return {t.name: self._pools[t.name].load(t.keys or [], t.host_indices) for t in transfers}

    def batch_set_v2(self, transfers: list[Any], extra_info: Any = None) -> dict[str, list[bool]]:
        return {t.name: self._pools[t.name].save(t.keys or [], t.host_indices) for t in transfers}

    # Without "interface_v1", SGLang copies each page and calls the following.

    def batch_get(
        self, keys: list[str], target_locations: Any = None, target_sizes: object = None
    ) -> list[torch.Tensor | None]:
        pages = target_locations or [self.mem_pool_host.get_dummy_flat_data_page() for _ in keys]
        loaded = self._cache.load(self._kv.keys(keys), self._kv.shaped(pages))
        return [page if is_loaded else None for page, is_loaded in zip(pages, loaded, strict=True)]

    def batch_set(self, keys: list[str], values: Any = None, *_: object, **__: object) -> bool:
        return all(self._cache.save(self._kv.keys(keys), self._kv.shaped(values)))

    def get(
        self, key: str, target_location: Any = None, target_sizes: object = None
    ) -> torch.Tensor | None:
        return self.batch_get([key], None if target_location is None else [target_location])[0]

    def set(self, key: str, value: Any = None, *_: object, **__: object) -> bool:
        return self.batch_set([key], [value])

    def exists(self, key: str) -> bool:
        return self.batch_exists([key]) == 1

    def clear(self) -> None:
        """Removes the pages that this rank could load, whichever server stored them."""
        for pool in self._pools.values():
            self._cache.clear(pool.prefix)

    def close(self) -> None:
        self._cache.close()

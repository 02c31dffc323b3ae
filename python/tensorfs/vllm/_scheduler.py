"""The KV connector in vLLM's scheduler: what can be loaded, and what is to be saved."""

import hashlib
import time
from collections import deque
from concurrent import futures
from dataclasses import dataclass
from typing import Any

from tensorfs._engines import Cache
from tensorfs.vllm import logger
from tensorfs.vllm._messages import Blocks, Orders, Report, key_of

_LOOKUP_THREADS = 16
_GLANCE_S = 0.002  # most lookups are answered by then, which spares the request a step
_SAVING_MAX = 0.5  # of the engine's blocks, which a slow node must not keep from requests
_HANDED_OFF = "tensorfs_kv"


@dataclass
class _Lookup:
    first: int  # block
    found: "futures.Future[int]"  # how many from there on
    deadline: float


def _hashes(request: Any, first: int, end: int) -> list[str]:
    return [each.hex() for each in request.block_hashes[first:end]]


def _is_shared(request: Any) -> bool:
    """A block's hash has an adapter's name and path, which say nothing of what is there now."""
    return request.lora_request is None


class Scheduler:
    def __init__(self, cache: Cache, block_size: int, loads: bool, saves: bool) -> None:
        self._cache, self._block_size = cache, block_size
        self._may_load, self._may_save = loads, saves
        self._threads = futures.ThreadPoolExecutor(_LOOKUP_THREADS, "tensorfs-lookup")
        self.pool: Any = None  # vLLM's, of blocks

        self._prefixes: frozenset[str] = frozenset()  # empty until the workers have said
        self._wants_prefixes = False
        self._is_mixed = False  # the engine holds KV of other weights than it now has

        self._requests: dict[str, Any] = {}
        self._lookups: dict[str, _Lookup] = {}
        self._loaded: set[str] = set()  # and not run since; a load that fails is not tried again
        self._saved: dict[str, int] = {}  # how many of a request's blocks
        self._loads: dict[str, Blocks] = {}
        self._saving: deque[list[Any]] = deque()  # the blocks of each order, which are held
        self._saves_done = 0

    def _identity(self) -> str:
        return hashlib.sha256(repr(sorted(self._prefixes)).encode()).hexdigest()[:16]

    def _start_lookup(self, request: Any, first: int) -> _Lookup:
        # The last token is computed here, for its logits.
        hashes = _hashes(request, first, (request.num_tokens - 1) // self._block_size)
        keys = [key_of(prefix, each) for each in hashes for prefix in sorted(self._prefixes)]
        terms, per_block = request.kv_transfer_params or {}, len(self._prefixes)
        # A prefill engine answers before its blocks are saved.
        is_coming = terms.get("do_remote_prefill") and terms.get(_HANDED_OFF) == self._identity()
        is_coming = is_coming and not request.num_preemptions

        def look() -> int:
            if is_coming:
                self._cache.wait_for(keys)
            return self._cache.match(keys) // per_block

        patience = self._cache.timeout * (2 if is_coming else 1)
        lookup = _Lookup(first, self._threads.submit(look), time.monotonic() + patience)
        futures.wait([lookup.found], _GLANCE_S)
        return lookup

    def matched_tokens(self, request: Any, computed: int) -> int | None:
        """How many can be loaded after the `computed` ones, or None until that is known."""
        name, first = request.request_id, computed // self._block_size
        if not _is_shared(request):
            return 0
        self._wants_prefixes = True
        if not self._prefixes:
            return None
        is_short = request.num_tokens - computed <= self._block_size
        if not self._may_load or self._is_mixed or is_short or name in self._loaded:
            return 0
        lookup = self._lookups.get(name)
        if lookup is None or first < lookup.first:
            lookup = self._lookups[name] = self._start_lookup(request, first)
        if not lookup.found.done() and time.monotonic() < lookup.deadline:
            return None
        if not lookup.found.done() or lookup.found.cancelled():
            lookup.found.cancel()
            return 0
        return max(lookup.first + lookup.found.result() - first, 0) * self._block_size

    def on_allocated(self, request: Any, blocks: Any, external_tokens: int) -> None:
        name = request.request_id
        lookup = self._lookups.pop(name, None)
        if _is_shared(request):
            self._requests[name] = request
        if not external_tokens or lookup is None:
            self._loaded.discard(name)
            return
        end = lookup.first + lookup.found.result()
        first = end - external_tokens // self._block_size
        places = blocks.get_block_ids()[0][first:end]
        self._loads[name] = list(zip(_hashes(request, first, end), places, strict=True))
        self._loaded.add(name)

    def _new_blocks(self, output: Any, name: str) -> Blocks:
        """Those of the prompt that are whole after this step, and have not been saved."""
        request = self._requests[name]
        tokens = request.num_computed_tokens + output.num_scheduled_tokens[name]
        first = self._saved.get(name, 0)
        end = min(tokens, request.num_prompt_tokens) // self._block_size
        if end <= first:
            return []
        self._saved[name] = end
        places = output.kv_connector_block_state.get_block_ids(name)[0][first:end]
        return list(zip(_hashes(request, first, end), places, strict=False))

    def _plan_saves(self, output: Any) -> Blocks:
        if not self._may_save or self._is_mixed:
            return []
        if sum(map(len, self._saving)) > _SAVING_MAX * self.pool.num_gpu_blocks:
            return []
        names = output.num_scheduled_tokens.keys() & self._requests.keys()
        saves = dict(block for name in names for block in self._new_blocks(output, name))
        if saves:
            # They are held until every worker has read them, whatever becomes of the request.
            self._saving.append([self.pool.blocks[place] for place in saves.values()])
            self.pool.touch(self._saving[-1])
        return list(saves.items())

    def drop_old_kv_if_idle(self) -> None:
        if self._is_mixed and not self.pool.get_usage() and self.pool.reset_prefix_cache():
            self._is_mixed = False

    def orders(self, output: Any) -> Orders:
        self.drop_old_kv_if_idle()
        loads, self._loads = self._loads, {}
        return Orders(self._prefixes, loads, self._plan_saves(output))

    def on_report(self, report: Report) -> None:
        while self._saves_done < report.saves_done:
            self.pool.free_blocks(reversed(self._saving.popleft()))
            self._saves_done += 1
        if self._wants_prefixes and report.prefixes != self._prefixes:
            self._is_mixed, self._prefixes = bool(self._prefixes), report.prefixes
            self._lookups.clear()
            if self._is_mixed:
                logger.warning(
                    "The weights changed while KV was cached, so none is shared until the engine is"
                    " idle. Pause it with clear_cache for an update."
                )

    def on_finished(self, request: Any) -> dict[str, Any] | None:
        """Returns the kv_transfer_params for a decode engine, if this was its prefill."""
        name = request.request_id
        if lookup := self._lookups.pop(name, None):
            lookup.found.cancel()
        self._requests.pop(name, None)
        self._loaded.discard(name)
        is_whole = self._saved.pop(name, 0) == request.num_prompt_tokens // self._block_size
        if not (request.kv_transfer_params or {}).get("do_remote_decode"):
            return None
        handed_off = self._identity() if is_whole else None
        return {"do_remote_prefill": True, "do_remote_decode": False, _HANDED_OFF: handed_off}

    def is_saving(self) -> bool:
        return bool(self._saving)

    def reset(self) -> None:
        """vLLM has tried to drop its own KV, as it does before an update."""
        if self.pool.get_usage():
            return
        self._prefixes, self._wants_prefixes, self._is_mixed = frozenset(), False, False
        self._lookups.clear()
        self._saved.clear()

    def stop(self) -> None:
        self._may_load = self._may_save = False

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

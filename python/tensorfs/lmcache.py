"""An L2 adapter for LMCache's server, in a cache step. Each chunk is one key.

It is a `plugin` and not a `native_plugin`, whose keys would not tell dtypes or shapes apart.
"""

import hashlib
import itertools
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tensorfs._engines import Cache, importing, key_prefix
from tensorfs._errors import invalid

with importing("lmcache", "0.5.7"):
    from lmcache.lmcache_native import Bitmap
    from lmcache.v1.distributed.api import MemoryResidency, MemorySegment, MemoryTags
    from lmcache.v1.distributed.internal_api import L2StoreResult
    from lmcache.v1.distributed.l2_adapters.base import L2AdapterInterface
    from lmcache.v1.platform import create_event_notifier

__all__ = ["L2Adapter"]

_SETTINGS = ("mount", "step", "namespace", "timeout")
_THREADS = 4
_log = logging.getLogger("tensorfs")


class _Tasks:
    """The tasks of one kind. With threads of their own, lookups never queue behind stores."""

    def __init__(self, kind: str) -> None:
        self.notifier = create_event_notifier()
        self._threads = ThreadPoolExecutor(_THREADS, f"tensorfs-{kind}")
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._results: dict[int, Any] = {}

    def submit(self, work: Callable[[], Any], failure: Any) -> int:
        number = next(self._numbers)
        self._threads.submit(self._run, number, work, failure)
        return number

    def _run(self, number: int, work: Callable[[], Any], failure: Any) -> None:
        try:
            result = work()
        except Exception:
            # LMCache would wait for ever for a task without a result.
            _log.exception("tensorfs: a task of LMCache failed")
            result = failure
        with self._lock:
            self._results[number] = result
        self.notifier.notify()

    def take(self, number: int) -> Any:
        with self._lock:
            return self._results.pop(number, None)

    def take_all(self) -> dict[int, Any]:
        with self._lock:
            results, self._results = self._results, {}
        return results

    def close(self) -> None:
        """Waits for those under way, whose buffers LMCache frees next."""
        self._threads.shutdown(cancel_futures=True)
        self.notifier.close()


def _bitmap(flags: list[bool]) -> Any:
    bitmap = Bitmap(len(flags))
    for index in itertools.compress(itertools.count(), flags):
        bitmap.set(index)
    return bitmap


class L2Adapter(L2AdapterInterface):
    """Takes `mount`, `step`, `namespace` and `timeout` from `adapter_params`.

    tensorfs evicts for the whole cluster, so LMCache is told of no capacity and no usage.
    """

    def __init__(self, settings: Mapping[str, Any], **_: object) -> None:
        super().__init__()
        for name in settings.keys() - _SETTINGS:
            raise invalid(f"adapter_params has {name!r}, and may have {', '.join(_SETTINGS)}")
        self._namespace = settings.get("namespace", "")
        self._cache = Cache(settings, "lmcache")
        self._stores, self._lookups, self._loads = map(_Tasks, ("store", "lookup", "load"))

    def _name(self, key: Any, shapes: list[Any], dtypes: list[Any]) -> str:
        layout = [tuple(shape) for shape in shapes], list(dtypes)
        place = key.kv_rank, key.object_group_id
        chunk = hashlib.sha256(ascii((key.chunk_hash, key.cache_salt)).encode())
        return key_prefix(key.model_name, self._namespace, layout, place) + chunk.hexdigest()

    def _batch(self, keys: list[Any], objects: list[Any]) -> tuple[list[str], list[memoryview]]:
        pairs = zip(keys, objects, strict=True)
        names = [self._name(key, each.get_shapes(), each.get_dtypes()) for key, each in pairs]
        return names, [memoryview(each.byte_array).cast("B") for each in objects]

    def submit_store_task(self, keys: list[Any], objects: list[Any]) -> int:
        def store() -> Any:
            names, buffers = self._batch(keys, objects)
            is_stored = all(self._cache.save(names, buffers))
            return L2StoreResult(is_stored, sum(map(len, buffers)) if is_stored else 0)

        return self._stores.submit(store, L2StoreResult(False, 0))

    def submit_lookup_and_lock_task(
        self, keys: list[Any], group_layout_descs: Mapping[int, Any]
    ) -> int:
        def name(key: Any) -> str:
            layout = group_layout_descs[key.object_group_id]
            return self._name(key, layout.shapes, layout.dtypes)

        def look_up() -> Any:
            return _bitmap(self._cache.find([name(key) for key in keys]))

        return self._lookups.submit(look_up, Bitmap(len(keys)))

    def submit_unlock(self, keys: list[Any]) -> None:
        """A lookup's lock is a lease, which ends by itself. A chunk that goes then is a miss."""

    def submit_load_task(self, keys: list[Any], objects: list[Any]) -> int:
        def load() -> Any:
            return _bitmap(self._cache.load(*self._batch(keys, objects)))

        return self._loads.submit(load, Bitmap(len(keys)))

    def pop_completed_store_tasks(self) -> dict[int, Any]:
        return self._stores.take_all()

    def query_lookup_and_lock_result(self, task_id: int) -> Any:
        return self._lookups.take(task_id)

    def query_load_result(self, task_id: int) -> Any:
        return self._loads.take(task_id)

    def get_store_event_fd(self) -> int:
        return int(self._stores.notifier.fileno())

    def get_lookup_and_lock_event_fd(self) -> int:
        return int(self._lookups.notifier.fileno())

    def get_load_event_fd(self) -> int:
        return int(self._loads.notifier.fileno())

    def get_memory_tags(self) -> Any:
        return MemoryTags(MemorySegment.STORAGE, MemoryResidency.REMOTE)

    def close(self) -> None:
        for tasks in self._stores, self._lookups, self._loads:
            tasks.close()
        self._cache.close()

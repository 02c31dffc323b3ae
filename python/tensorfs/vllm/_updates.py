"""The engine's half of the weight-transfer backend `tensorfs`.

Every RPC but the last only takes note. vLLM runs the model between them unless it is paused, so
the weights change within one.
"""

import contextlib
import errno
import secrets
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorfs
from tensorfs._weights import _versions
from tensorfs.torch._parts import Views
from tensorfs.vllm import _importing, _served, logger
from tensorfs.vllm._weights import Source, Version, gather, is_last_worker, opened, parameters_of

with _importing():
    from vllm.distributed.weight_transfer.base import WeightTransferEngine
    from vllm.model_executor.model_loader.reload import finish_reload, start_reload

_OLD = "the engine still has its old weights"
_NEITHER = "the engine has lost its old weights, and must not serve until an update succeeds"


class _Prefetch(threading.Thread):
    """Brings this worker's parts of a version to its node, while the engine goes on generating."""

    def __init__(self, source: Source, fetch: Callable[[Version], None]) -> None:
        super().__init__(name="tensorfs-prefetch", daemon=True)
        self._source, self._fetch = source, fetch
        self.views: Views = {}
        # The trainer waits for this key to go.
        key = f"{_versions.fetching(source.version or 0)}{secrets.token_hex(8)}"
        self._sign = _versions.tie(tensorfs.connect(), source.step, key, source.timeout)

    def run(self) -> None:
        try:
            with opened(self._source, is_agreed=False) as version:
                version.reader.ahead = self.views
                self._fetch(version)
        except (OSError, ValueError) as error:
            logger.warning("No weights were fetched ahead: %s", error)
        finally:
            with contextlib.suppress(OSError):
                self._sign.release()


@contextlib.contextmanager
def _together() -> Iterator[None]:
    """If the block fails on any worker, it fails on all."""
    cause = None
    try:
        yield
    except Exception as error:
        logger.exception("The update has failed on this worker")
        cause = str(error)
    for each in gather(cause):
        if each is not None:
            raise RuntimeError(each)


class Updater(WeightTransferEngine):
    init_info_cls = update_info_cls = Source
    supports_draft_weight_update = False

    _prefetch: _Prefetch | None = None
    _wanted: dict[str, Any] | None = None
    _state = _OLD  # after a failure

    def parse_init_info(self, init_dict: dict[str, Any]) -> Source:
        return Source.parse(init_dict)

    def init_transfer_engine(self, init_info: Source) -> None:
        """Begins to fetch that version, if one is named."""
        self.shutdown()
        try:
            if init_info.version is not None:
                self._prefetch = _Prefetch(init_info, self._fetch_ahead)
                self._prefetch.start()
        except OSError as error:
            logger.warning("No weights were fetched ahead: %s", error)

    def start_weight_update(self) -> None:
        self._wanted = None

    def update_weights(self, update_info: dict[str, Any]) -> None:
        self.receive_weights(update_info)

    def receive_weights(self, update_info: dict[str, Any]) -> None:
        self._wanted = update_info

    def _fetch_ahead(self, version: Version) -> None:
        parts = version.expected_parts(self.model)
        version.reader.fetch_ahead(parts, self.parallel_config.local_world_size)

    def _write(self, version: Version) -> None:
        # During a reload, tied parameters may be apart, and derived ones gone.
        wanted = parameters_of(self.model)
        start_reload(self.model)
        try:
            version.load_into(self.model, self.model_config, wanted & parameters_of(self.model))
        except Exception:
            # vLLM would keep the tensors that it has put aside, and load them in the next update.
            version.reader.is_abandoned = True
            with contextlib.suppress(Exception):
                finish_reload(self.model, self.model_config, self.device)
            raise
        finish_reload(self.model, self.model_config, self.device)

    def _load(self, version: Version) -> None:
        with _together():
            version.reader.ahead = self._prefetch.views if self._prefetch else {}
            self._fetch_ahead(version)
        self._state = _NEITHER
        _served.forget()
        with _together():
            self._write(version)
        self._state = _OLD
        version.note_loaded(self.model)
        logger.info("Loaded %s", version)

    def finish_weight_update(self) -> None:
        try:
            with opened(Source.parse(self._wanted or {}), is_agreed=True) as version:
                self._load(version)
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            causes = gather(None if getattr(error, "errno", 0) == errno.ECANCELED else str(error))
            # vLLM reads no reply past a failure, and would take the rest for the next RPC's.
            if is_last_worker():
                cause = next(filter(None, causes), error)
                raise RuntimeError(f"the update failed, and {self._state}: {cause}") from error
        finally:
            self.shutdown()

    def shutdown(self) -> None:
        self._prefetch = None

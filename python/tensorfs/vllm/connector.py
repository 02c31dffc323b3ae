"""vLLM's KV connector `TensorfsConnector`: a prefix cache for all engines, and hand-off by it."""

from typing import Any

import torch

from tensorfs._engines import Cache
from tensorfs.vllm import _importing, _layout, _served, logger
from tensorfs.vllm._messages import Orders, Report
from tensorfs.vllm._scheduler import Scheduler
from tensorfs.vllm._worker import Worker

with _importing():
    from vllm import envs
    from vllm.distributed.kv_transfer.kv_connector.v1.base import (
        KVConnectorBase_V1,
        KVConnectorRole,
    )


class TensorfsConnector(KVConnectorBase_V1):
    """vLLM makes one in its scheduler and one in each worker, and calls only that half of it."""

    _scheduler: Scheduler
    _worker: Worker

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        _layout.check_engine(vllm_config)
        self._spec = _layout.only_spec(kv_cache_config.kv_cache_groups)
        transfer = vllm_config.kv_transfer_config
        transfer.kv_load_failure_policy = "recompute"  # any block of a cache may be gone
        for stray in transfer.kv_connector_extra_config.keys() - {"step", "timeout"}:
            raise ValueError(f"TensorfsConnector takes a step and a timeout, and no {stray}")
        self._cache = Cache(transfer.kv_connector_extra_config, "vllm")
        self._half: Scheduler | Worker | None = None
        if role == KVConnectorRole.SCHEDULER:
            roles = transfer.is_kv_consumer, transfer.is_kv_producer
            self._half = self._scheduler = Scheduler(self._cache, self._spec.block_size, *roles)

    def shutdown(self) -> None:
        if self._half:
            self._half.close()

    # In the scheduler.

    @property
    def requires_kv_delivery(self) -> bool:
        return False

    def bind_gpu_block_pool(self, gpu_block_pool: Any) -> None:
        self._scheduler.pool = gpu_block_pool

    def on_new_request(self, request: Any) -> None:
        self._scheduler.drop_old_kv_if_idle()

    def may_load_async(self, request: Any) -> bool:
        return bool(self._kv_transfer_config.is_kv_consumer)

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        count = self._scheduler.matched_tokens(request, num_computed_tokens)
        return count, bool(count)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._scheduler.on_allocated(request, blocks, num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> Orders:
        return self._scheduler.orders(scheduler_output)

    def update_connector_output(self, connector_output: Any) -> None:
        if report := connector_output.kv_connector_worker_meta:
            self._scheduler.on_report(report)

    def request_finished(self, request: Any, block_ids: Any) -> tuple[bool, dict[str, Any] | None]:
        return False, self._scheduler.on_finished(request)

    def has_pending_push_work(self) -> bool:
        return self._scheduler.is_saving()

    has_pending_block_frees = has_pending_push_work

    def reset_cache(self) -> bool:
        """Other engines may still use what is in the step, and new weights have other keys."""
        self._scheduler.reset()
        if not self._vllm_config.weight_transfer_config:
            logger.warning("No KV is shared from now on, since the weights may be changed unseen")
            self._scheduler.stop()
        return True

    # In a worker.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        with _importing():  # only a worker has these loaded
            from vllm.model_executor.model_loader.utils import get_model_cls
            from vllm.v1.worker.gpu_worker import Worker as EngineWorker

        heads = _layout.split_heads(self._vllm_config, self._spec, kv_caches)
        layout = _layout.describe(self._vllm_config, kv_caches)
        _served.weights = _served.weights or _layout.name_files(self._vllm_config)
        _served.watch(EngineWorker, "reload_weights")
        _served.watch(get_model_cls(self._vllm_config.model_config), "load_weights")
        self._half = self._worker = Worker(self._cache, layout, heads)

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        self._worker.start_loads(self._get_connector_metadata())

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request does not run until all its layers are there."""

    def save_kv_layer(self, *arguments: Any, **keywords: Any) -> None:
        """All layers are saved together, after the step."""

    def wait_for_save(self) -> None:
        self._worker.start_saves(self._get_connector_metadata())
        # An engine in its caller's process takes no step after the last token, to free the blocks.
        if not envs.VLLM_ENABLE_V1_MULTIPROCESSING:
            self._worker.await_saves()

    def get_finished(self, finished_req_ids: set[str]) -> tuple[None, set[str]]:
        return None, self._worker.take_loaded()

    def get_block_ids_with_load_errors(self) -> set[int]:
        failed, self._worker.failed_blocks = self._worker.failed_blocks, set()
        return failed

    def build_connector_worker_meta(self) -> Report:
        return self._worker.report()

"""vLLM on tensorfs: a load format, a weight-transfer backend and a KV connector.

vLLM calls register() by itself. A trainer imports tensorfs.vllm.trainer.
"""

import functools
import logging

from tensorfs._engines import importing

_importing = functools.partial(importing, "vllm", "0.35")
logger = logging.getLogger("vllm.tensorfs")  # so that it goes where vLLM's own log does


@functools.cache
def register() -> None:
    """vLLM calls this for users who do not want tensorfs too, so it never fails."""
    try:
        with _importing():
            from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
            from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory
            from vllm.model_executor.model_loader import register_model_loader
        KVConnectorFactory.register_connector(
            "TensorfsConnector", f"{__name__}.connector", "TensorfsConnector"
        )
        WeightTransferEngineFactory.register_engine("tensorfs", f"{__name__}._updates", "Updater")

        from tensorfs.vllm._loader import Loader

        register_model_loader("tensorfs")(Loader)
    except ImportError as error:
        logger.warning("%s", error)

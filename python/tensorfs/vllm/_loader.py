"""The load format `tensorfs`."""

from collections.abc import Iterator
from typing import Any

import torch

from tensorfs.vllm import _importing, logger
from tensorfs.vllm._weights import Source, opened, parameters_of

with _importing():
    from vllm.model_executor.model_loader.base_loader import BaseModelLoader


class Loader(BaseModelLoader):
    def __init__(self, load_config: Any) -> None:
        super().__init__(load_config)
        self._source = Source.parse(load_config.model_loader_extra_config or {})

    def download_model(self, model_config: Any) -> None:
        """There is nothing to keep on a disk."""

    def get_all_weights(
        self, model_config: Any, model: torch.nn.Module
    ) -> Iterator[tuple[str, torch.Tensor]]:
        """For reload_weights(), which may use a tensor after the last has been yielded."""
        with opened(self._source, is_agreed=True) as version:
            yield from ((name, tensor.elements()) for name, tensor in version.reader.tensors())
            version.note_loaded(model)

    def load_weights(self, model: Any, model_config: Any) -> None:
        logger.info("Waiting for weights in step %s of tensorfs", self._source.step)
        with opened(self._source, is_agreed=True) as version:
            # Online quantization puts a padded layer aside, and loads it after this has returned.
            version.source.lazy &= model_config.quantization is None or not any(
                parameter.is_meta for parameter in model.parameters()
            )
            version.load_into(model, model_config, parameters_of(model))
            version.note_loaded(model)
            logger.info("Loaded %s", version)

"""The trainer's half of vLLM's weight-transfer backend `tensorfs`."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

import tensorfs
from tensorfs._arguments import Step, step_name
from tensorfs._weights import _drafts, _versions
from tensorfs._weights._boxes import Box, whole
from tensorfs.torch._writing import add_local_piece, drafted
from tensorfs.vllm import _importing

with _importing():
    from vllm.distributed.weight_transfer.base import (
        Shard,
        TrainerInitInfo,
        TrainerWeightTransferEngine,
    )
    from vllm.distributed.weight_transfer.factory import WeightTransferTrainerFactory


@dataclass
class TensorfsTrainerInfo(TrainerInitInfo):
    """`size` is the number of trainer ranks. `budget` and `timeout` are for each worker."""

    backend: ClassVar[str] = "tensorfs"

    step: Step
    size: int = 1
    delta: bool = True
    dtype: torch.dtype | None = None
    budget: int | None = None
    timeout: float | None = None
    fs: tensorfs.Connection | None = None


def _own_box(meta: Any, rank: int, is_local: bool) -> Box | None:
    """What this rank is to publish of a parameter: nothing, if an earlier owner has the same."""
    place = meta.owners.index(rank) if meta.owners else rank
    if not is_local or not meta.placements:
        return None if place else whole(meta.shape)
    offsets, sizes = [0] * len(meta.shape), list(meta.shape)
    positions = torch.unravel_index(torch.tensor(place), meta.mesh_shape)
    for placement, count, at in zip(meta.placements, meta.mesh_shape, positions, strict=True):
        if isinstance(placement, Shard):
            size = sizes[placement.dim]
            each = -(-size // count)
            offsets[placement.dim] += min(int(at) * each, size)
            sizes[placement.dim] = max(min(each, size - int(at) * each), 0)
        elif at:
            return None
    return Box(tuple(offsets), tuple(sizes))


def _explained(error: BaseException) -> str:
    """vLLM's HTTP client leaves the server's reason out of its message."""
    response = getattr(error, "response", None)
    return str(error) if response is None else f"{error}: {response.text}"


class TensorfsTrainer(TrainerWeightTransferEngine):
    """`clients` may be changed between updates, as servers come and go."""

    init_info_cls = TensorfsTrainerInfo

    def __init__(self, info: TensorfsTrainerInfo, client: Any, source: Any) -> None:
        if source is None:
            raise ValueError("tensorfs needs a source, such as ModuleSource(model)")
        super().__init__(client=client, source=source, is_sender=info.is_sender, rank=info.rank)
        self.clients = list(client) if isinstance(client, Sequence) else [client]
        self.version = 0
        self._info, self._step = info, step_name(info.step)
        self._fs = info.fs or tensorfs.connect()
        self._is_prefetched = False

    @classmethod
    def trainer_init(
        cls, init_info: TensorfsTrainerInfo, *, client: Any, source: Any = None
    ) -> "TensorfsTrainer":
        return cls(init_info, client, source)

    def _publish(self) -> int:
        info, is_local = self._info, self.source.implements_iter_local()
        metas = {meta.name: meta for meta in self.source.metadata}
        terms = _drafts.Terms(None, info.timeout, delta=info.delta)
        with drafted(self._fs, self._step, {}, (self.rank, info.size, None), terms) as draft:
            for name, tensor in self.source.iter_local() if is_local else self.source.iter_full():
                if (box := _own_box(metas[name], self.rank, is_local)) is not None:
                    add_local_piece(draft, info.dtype, name, metas[name].shape, box, tensor)
                    # The source may use the same memory for the next.
                    _drafts.put_pieces(self._fs, draft, None)
        return draft.version

    def _tell_all(self, tell: Callable[[Any, dict[str, Any]], None]) -> None:
        """One server's failure keeps no other from its update."""
        info = self._info
        source = {"step": self._step, "version": self.version}
        source |= {"budget": info.budget, "timeout": info.timeout}
        with ThreadPoolExecutor(len(self.clients) or 1) as threads:
            calls = [threads.submit(tell, client, source) for client in self.clients]
        errors = {n: error for n, call in enumerate(calls) if (error := call.exception())}
        if errors:
            causes = "; ".join(f"server {n}: {_explained(error)}" for n, error in errors.items())
            raise RuntimeError(f"version {self.version}: {causes}") from next(iter(errors.values()))

    def prefetch_weights(self) -> None:
        """Publishes a version, and returns once the servers' nodes have it, or have no more room.

        The servers generate meanwhile. The next send_weights() is of this version.
        """

        def begin(client: Any, source: dict[str, Any]) -> None:
            client.init_weight_transfer_engine(source)

        self.version, self._is_prefetched = self._publish(), True
        if self.is_sender:
            # The update will fail for that server too, and say why.
            with contextlib.suppress(RuntimeError):
                self._tell_all(begin)
            prefix = _versions.fetching(self.version)
            _versions.await_gone(self._fs, self._step, prefix, self._info.timeout)

    def send_weights(self) -> None:
        """Returns on rank 0 once every server has the version."""

        def update(client: Any, source: dict[str, Any]) -> None:
            client.start_weight_update()
            client.update_weights(source)
            client.finish_weight_update(str(self.version))

        if not self._is_prefetched:
            self.prefetch_weights()
        self._is_prefetched = False
        if self.is_sender:
            self._tell_all(update)


WeightTransferTrainerFactory.register_engine("tensorfs", TensorfsTrainer)

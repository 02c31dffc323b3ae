"""Reading one version part by part, as an engine's loader asks for them, and fetching ahead."""

import errno
from collections.abc import Iterator, Mapping
from functools import partial

import torch

from tensorfs import Connection, Tensor, _abi, _errors
from tensorfs._arguments import options
from tensorfs._batches import plan_read
from tensorfs._weights import _boxes
from tensorfs._weights._boxes import Box
from tensorfs._weights._manifests import find_entry, sources_of
from tensorfs._weights._versions import Manifest
from tensorfs.torch._lazy import LazyTensor, lazy
from tensorfs.torch._reading import dtype_of, moves_of

_BATCH_BYTES = 64 << 20

Parts = Mapping[str, list[Box]]
Views = dict[tuple[str, bytes | None], Tensor]  # by a piece's key, and the index into it


class PartReader:
    """Of a version that the caller keeps. It holds at most `budget` bytes of the pool at a time."""

    def __init__(
        self,
        fs: Connection,
        step: str,
        manifest: Manifest,
        budget: int | None,
        timeout: float | None,
    ) -> None:
        self._fs, self._step, self._manifest = fs, step, manifest
        self._budget, self._timeout = budget, timeout
        self.ahead: Views = {}
        self.used: dict[str, list[Box]] = {}
        self.is_closed = False
        self.is_abandoned = False  # after a failure: reads then succeed, and fill nothing

    def whole(self) -> Parts:
        return {name: [_boxes.whole(e["shape"])] for name, e in self._manifest["tensors"].items()}

    def _batches(self, parts: Parts, least: int) -> Iterator[dict[tuple[str, bytes | None], int]]:
        batch: dict[tuple[str, bytes | None], int] = {}
        size = 0
        for name, boxes in parts.items():
            entry = find_entry(self._step, self._manifest, name)
            for key, index, both in (each for box in boxes for each in sources_of(entry, box)):
                if (key, index) not in self.ahead:
                    batch[key, index] = both.elements * dtype_of(entry).itemsize
                    size += batch[key, index]
                if size >= least:
                    yield batch
                    batch, size = {}, 0
        yield batch

    def _room_ahead(self, readers: int) -> int:
        """A pool that is full of views would have no room for the rest, or for anybody else."""
        header, *rows = map(str.split, self._fs.sys("memory").splitlines())
        pool = dict(zip(header, next(row for row in rows if row[0] == "host"), strict=True))
        share = (int(pool["CAPACITY"]) - int(pool["KEPT"])) * 3 // 4 // readers
        return min(share, self._budget // 2) if self._budget else share

    def fetch_ahead(self, parts: Parts, readers: int = 1) -> None:
        """Brings those parts into the host's pool and holds them, as far as there is room.

        So many `readers` do that on this node, with parts of their own.
        """
        held, room = sum(view.nbytes for view in self.ahead.values()), self._room_ahead(readers)
        for batch in filter(None, self._batches(parts, min(_BATCH_BYTES, room // 4))):
            held += sum(batch.values())
            if self.is_closed or held > room:
                return
            keys, indexes = map(list, zip(*batch, strict=True))
            terms = options(self._timeout, None, "cpu", _abi.NO_WAIT)
            try:
                views = self._fs._attach().run(
                    _abi.VIEW, self._step, keys, None, indexes, None, terms
                )
            except OSError as error:
                _errors.take_results(error)
                if error.errno != errno.ENOSPC:
                    raise
                for _ in range(len(self.ahead) // 4):
                    self.ahead.popitem()
                return
            self.ahead.update(zip(batch, views, strict=True))

    def _get(self, moves: list[tuple[str, bytes | None, torch.Tensor]], budget: int | None) -> None:
        keys, indexes, into = map(list, zip(*moves, strict=True))
        # A delta needs its base on the host.
        terms = (self._timeout, None if budget else "cpu", _abi.NO_WAIT, None)
        try:
            self._fs._attach().run(*plan_read(self._step, keys, into, indexes, None, terms, budget))
        except OSError as error:
            _errors.take_results(error)
            if budget or error.errno != errno.ENOSPC:
                raise
            self.ahead.clear()
            self._get(moves, min(self._budget or _BATCH_BYTES, _BATCH_BYTES))

    def _read(self, name: str, box: Box, into: torch.Tensor) -> None:
        if self.is_abandoned:
            return
        if self.is_closed:
            raise _errors.invalid(f"step {self._step}, key {name!r}: it is used after the load")
        entry, rest = find_entry(self._step, self._manifest, name), []
        self.used.setdefault(name, []).append(box)
        for key, index, target in moves_of(entry, box, [(_boxes.whole(box.sizes), into)]):
            if (view := self.ahead.pop((key, index), None)) is not None:
                target.copy_(view.torch())
            else:
                rest.append((key, index, target))
        if rest:
            half = self._budget and self._budget // 2
            self._get(rest, half if half and into.nbytes > half else None)

    def tensors(self) -> Iterator[tuple[str, LazyTensor]]:
        for name, entry in self._manifest["tensors"].items():
            yield name, lazy(entry["shape"], dtype_of(entry), partial(self._read, name))

    def close(self) -> None:
        self.is_closed = True
        self.ahead = {}

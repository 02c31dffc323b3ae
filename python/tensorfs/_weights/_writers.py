"""Who publishes a rank's parts, so that those of a job's earlier run are told from today's."""

import os
import secrets
from dataclasses import dataclass, field
from typing import TypedDict

from tensorfs import Connection, Tensor
from tensorfs._weights import _versions


class Signature(TypedDict):
    writer: str
    run: str | None
    call: int
    size: int


def _presence_key(writer: str) -> str:
    return f"writer.{writer}"


@dataclass
class Writer:
    """One rank's calls on one step."""

    run: str | None
    nonce: str = field(default_factory=lambda: secrets.token_hex(4))
    calls: int = 0
    last_version: int = 0
    pieces: dict[str, str] = field(default_factory=dict)  # its last keys, by what follows v<N>/
    presence: Tensor | None = None  # shows the other ranks that this process lives

    def sign(self, fs: Connection, step: str, size: int) -> Signature:
        if size > 1 and not _versions.exist(fs, step, [_presence_key(self.nonce)]):
            self.presence = None
            self.presence = _versions.tie(fs, step, _presence_key(self.nonce))
        return Signature(writer=self.nonce, run=self.run, call=self.calls + 1, size=size)


# Not by connection: a rank that connects anew for each version must still know its last one.
_writers: dict[tuple[int, str, str, int], Writer] = {}


def find(fs: Connection, step: str, rank: int, run: str | None) -> Writer:
    key = os.getpid(), fs.mount, step, rank
    if key not in _writers or run not in (None, _writers[key].run):
        _writers[key] = Writer(run)
    return _writers[key]


def is_left_over(fs: Connection, step: str, other: Signature, own: Signature) -> bool:
    """Whether an earlier run signed it, and ended before the version was whole.

    That its writer has ended is not enough, since a rank may publish its last part and exit.
    """
    if other["size"] != own["size"] or len({other["run"], own["run"]} - {None}) > 1:
        return True
    is_in_step = other["call"] == own["call"]
    return not is_in_step and not _versions.exist(fs, step, [_presence_key(other["writer"])])

"""What a case is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tensorfs._connection import Connection

STEP = 1
TIMEOUT_S = 60


class End(NamedTuple):
    fs: Connection
    device: str


class Terms(NamedTuple):
    producer: End
    consumer: End
    size: int  # in bytes, of a tensor that is copied or moved
    runs: int  # warm ones, which follow one cold run
    is_quick: bool


@dataclass
class Row:
    """A row of the report, as tools/bench/answer.c reads it."""

    name: str
    unit: str
    bytes: int = 0
    transport: str = ""
    baseline: str = ""  # the name of an earlier row
    min_ratio: float = 0  # a target against the baseline, or 0
    limit: float = 0  # a target that the median stays under, or 0
    samples: list[float] = field(default_factory=list)

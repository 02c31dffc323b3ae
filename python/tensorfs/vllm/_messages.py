"""What the KV connector's scheduler and workers say to each other, and what both need."""

from dataclasses import dataclass, field

from tensorfs.vllm import _importing

with _importing():
    from vllm.distributed.kv_transfer.kv_connector.v1.base import (
        KVConnectorMetadata,
        KVConnectorWorkerMetadata,
    )

Blocks = list[tuple[str, int]]  # each block's hash, and where it is in the engine's cache


def key_of(prefix: str, block_hash: str) -> str:
    return f"{prefix}.{block_hash}"


@dataclass
class Orders(KVConnectorMetadata):
    """For one step. A worker carries them out only if its own prefixes are among these."""

    prefixes: frozenset[str] = frozenset()
    loads: dict[str, Blocks] = field(default_factory=dict)  # by request
    saves: Blocks = field(default_factory=list)


@dataclass
class Report(KVConnectorWorkerMetadata):
    """A block has a key for each prefix, which stands for weights, layout, layers and one head."""

    prefixes: frozenset[str]
    saves_done: int  # counts the orders that had saves

    def aggregate(self, other: "Report") -> "Report":
        return Report(self.prefixes | other.prefixes, min(self.saves_done, other.saves_done))

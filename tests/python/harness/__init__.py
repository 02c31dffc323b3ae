"""Real daemons for Python tests. conftest.py offers them as fixtures."""

from harness.cluster import Cluster
from harness.node import BUILD, CHECKOUT, TENSORFS, Node
from harness.programs import require_program, run
from harness.waiting import PATIENCE_S, eventually

__all__ = [
    "BUILD",
    "CHECKOUT",
    "PATIENCE_S",
    "TENSORFS",
    "Cluster",
    "Node",
    "eventually",
    "require_program",
    "run",
]

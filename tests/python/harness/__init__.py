"""Real daemons for Python tests. conftest.py offers them as fixtures."""

from harness.cluster import Cluster
from harness.node import TENSORFS, Node
from harness.waiting import PATIENCE_S, eventually

__all__ = ["PATIENCE_S", "TENSORFS", "Cluster", "Node", "eventually"]

"""The other ways to run a model on this host's cores, to measure stagepipe against."""

from .launch import KINDS
from .peer import Peer
from .workloads import WORKLOADS, Workload

__all__ = ["KINDS", "WORKLOADS", "Peer", "Workload"]

"""Test hosts on one machine, in Linux namespaces, joined by a switch and reached over real ssh.

No namespace has a route out, and none has a name: each ends with the process that made it.
"""

from .cluster import Cluster, why_unavailable
from .host import Host

__all__ = ["Cluster", "Host", "why_unavailable"]

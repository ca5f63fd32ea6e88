"""A throwaway cluster, registries and a stand-in node, all on loopback and without root."""

from .api import ApiFailure, Reply
from .authority import CA, Certificate
from .balancer import Balancer
from .cluster import Cluster
from .cutter import Cutter
from .distance import Distance
from .distribution import Distribution
from .images import Image
from .node import Node, Outcome
from .objects import deployment, pod, pull_secret
from .ports import free_port, is_listening
from .process import PROXY_VARIABLES, Process, clean_env
from .puller import PullResult, pull
from .pullguard import Installation, Replica, review
from .registry import Registry
from .tools import tool
from .waiting import eventually

__all__ = [
    "CA",
    "PROXY_VARIABLES",
    "ApiFailure",
    "Balancer",
    "Certificate",
    "Cluster",
    "Cutter",
    "Distance",
    "Distribution",
    "Image",
    "Installation",
    "Node",
    "Outcome",
    "Process",
    "PullResult",
    "Registry",
    "Replica",
    "Reply",
    "clean_env",
    "deployment",
    "eventually",
    "free_port",
    "is_listening",
    "pod",
    "pull",
    "pull_secret",
    "review",
    "tool",
]

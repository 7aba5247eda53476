"""A node with no pods but its own daemons."""

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.clusterstate.state import GroupInfo
from gpuscale.planning.scale_down.timers import when_unneeded
from gpuscale.scheduling.cluster import Cluster

REASON = "empty"
timing = when_unneeded


def applies(node: NodeState) -> bool:
    return not node.workload


def describe(node: NodeState, group: GroupInfo, cluster: Cluster) -> str:
    return "it is empty"

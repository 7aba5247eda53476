"""A node at or under the threshold, whose pods all fit elsewhere."""

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.clusterstate.state import GroupInfo
from gpuscale.planning.scale_down.eligibility import describe_utilization
from gpuscale.planning.scale_down.timers import when_unneeded
from gpuscale.scheduling.cluster import Cluster

REASON = "underutilized"
timing = when_unneeded


def applies(node: NodeState) -> bool:
    return bool(node.workload)


def describe(node: NodeState, group: GroupInfo, cluster: Cluster) -> str:
    return describe_utilization(node, cluster)

"""A node that has stopped being Ready, or never was."""

from gpuscale.clusterstate.nodes import NodeState, Phase
from gpuscale.clusterstate.state import GroupInfo
from gpuscale.planning.scale_down.timers import when_broken
from gpuscale.scheduling.cluster import Cluster

REASON = "unready"
timing = when_broken


def applies(node: NodeState) -> bool:
    return node.phase is Phase.UNREADY


def describe(node: NodeState, group: GroupInfo, cluster: Cluster) -> str:
    return "it is not ready"

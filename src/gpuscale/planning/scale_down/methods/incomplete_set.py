"""A starting node of a gang's set, or of a unit, that cannot be completed."""

from gpuscale.clusterstate.nodes import NodeState, Phase
from gpuscale.clusterstate.state import GroupInfo
from gpuscale.planning.scale_down.timers import when_unneeded
from gpuscale.scheduling.cluster import Cluster

REASON = "incomplete-set"
timing = when_unneeded


def applies(node: NodeState) -> bool:
    return node.phase is Phase.SURPLUS


def describe(node: NodeState, group: GroupInfo, cluster: Cluster) -> str:
    return "the rest of the nodes that it was bought with are not coming"

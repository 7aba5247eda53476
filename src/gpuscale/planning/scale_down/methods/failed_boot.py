"""A Ready node that did not become usable in time."""

from gpuscale.clusterstate.nodes import NodeState, Phase
from gpuscale.clusterstate.state import GroupInfo
from gpuscale.model.wording import listed
from gpuscale.planning.scale_down.timers import when_broken
from gpuscale.scheduling.cluster import Cluster

REASON = "failed-boot"
timing = when_broken


def applies(node: NodeState) -> bool:
    return node.phase is Phase.FAILED_BOOT


def describe(node: NodeState, group: GroupInfo, cluster: Cluster) -> str:
    lacking = listed(sorted(group.template.required - node.inventory.offered))
    return f"it never offered {lacking}" if lacking else "its startup taint never went"

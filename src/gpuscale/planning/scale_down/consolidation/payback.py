"""Whether a swap saves more than it costs."""

import statistics
from collections.abc import Iterable, Sequence

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.clusterstate.state import ClusterState, GroupInfo

PP = 1.0
_SHORTEST = 1200.0
_LONGEST = 3 * 3600.0


def _price_per_pod(state: ClusterState) -> float:
    """What the average pod's share of its node costs."""
    nodes = [(node, group.spec.price_per_hour or 0) for group in state.groups.values() for node in group.nodes]
    used = sum(price * min(node.inventory.utilization, 1) for node, price in nodes if node.workload)
    return used / max(sum(len(node.workload) for node, _ in nodes), 1)


class Payback:
    """Prices per hour, with the one-off costs spread over the time that the saving is likely to last.

    Pods tend to run on for as long again as they have run, so that time is the median age of the nodes' pods.
    """

    def __init__(self, nodes: Sequence[NodeState], state: ClusterState) -> None:
        self._nodes = nodes
        self._state = state
        ages = [state.now - pod.metadata.created for node in nodes for pod in node.workload]
        self._per_pod = _price_per_pod(state)
        self._lasts = min(max(statistics.median(ages or [0.0]), _SHORTEST), _LONGEST)

    def of_removing(self, node: NodeState) -> float:
        """Its price, less the use that is lost while its pods start again."""
        price = self._state.groups[node.group].spec.price_per_hour or 0.0
        held = max(price * min(node.inventory.utilization, 1), PP * self._per_pod * len(node.workload))
        return max(price - held * self._state.policy.consolidation.restart_time.seconds / self._lasts, 0)

    def of_adding(self, group: GroupInfo) -> float:
        """Its price, and more for the time that it runs beside the nodes that it replaces."""
        return (group.spec.price_per_hour or 0.0) * (1 + group.provision_time / self._lasts)

    def pays(self, added: Iterable[GroupInfo]) -> bool:
        return sum(map(self.of_removing, self._nodes)) > sum(map(self.of_adding, added)) + 1e-9

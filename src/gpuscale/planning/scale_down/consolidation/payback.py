"""Whether a swap saves more than it costs."""

import statistics
from collections.abc import Iterable, Sequence

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.clusterstate.state import ClusterState, GroupInfo

_SHORTEST = 1800.0
_LONGEST = 3 * 3600.0


class Payback:
    """Prices per hour, with the one-off costs spread over the time that the saving is likely to last.

    Pods tend to run on for as long again as they have run, so that time is the median age of the nodes' pods.
    """

    def __init__(self, nodes: Sequence[NodeState], state: ClusterState) -> None:
        self._nodes = nodes
        self._state = state
        ages = [state.now - pod.metadata.created for node in nodes for pod in node.workload]
        self._lasts = min(max(statistics.median(ages or [0.0]), _SHORTEST), _LONGEST)

    def of_removing(self, node: NodeState) -> float:
        """Its price, less the use that is lost while its pods start again."""
        lost = min(node.inventory.utilization, 1) * self._state.policy.consolidation.restart_time.seconds
        price = self._state.groups[node.group].spec.price_per_hour or 0.0
        return price * max(1 - lost / self._lasts, 0)

    def of_adding(self, group: GroupInfo) -> float:
        """Its price, and more for the time that it runs beside the nodes that it replaces."""
        return (group.spec.price_per_hour or 0.0) * (1 + group.provision_time / self._lasts)

    def pays(self, added: Iterable[GroupInfo]) -> bool:
        return sum(map(self.of_removing, self._nodes)) > sum(map(self.of_adding, added)) + 1e-9

"""The pods that each node was bought for, carried from one plan to the next."""

from collections.abc import Iterable, Mapping, Sequence

from gpuscale.clusterstate.memory import Nomination
from gpuscale.model.pods import Pod
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo

Placements = Mapping[NodeInfo, Sequence[Pod]]


class Nominations:
    def __init__(
        self,
        earlier: Sequence[Nomination],
        upcoming: Mapping[NodeInfo, str],
        gangs: Mapping[str, str],
        cluster: Cluster,
    ) -> None:
        """`gangs` has the gang of each pending pod that is in one."""
        self._upcoming = upcoming
        self._gangs = gangs
        self._cluster = cluster
        self._matched = _match(earlier, upcoming, cluster)

    def nodes_of(self, pods: Iterable[Pod]) -> dict[str, NodeInfo]:
        """Where each pod is expected. Its nominatedNodeName outlives the controller that made it."""
        nodes = {key: node for node, nomination in self._matched.items() for key in nomination.pods}
        for pod in pods:
            if pod.status.nominated_node_name in self._cluster.nodes:
                nodes[pod.key] = self._cluster.nodes[pod.status.nominated_node_name]
        return nodes

    def moved_gangs(self, placements: Placements) -> set[str]:
        """Those that wait for other nodes, and have left some that were bought for them."""
        left = {name for node, each in self._matched.items() if node not in placements for name in each.gangs}
        coming = (pods for node, pods in placements.items() if node.is_template or node in self._upcoming)
        return left.intersection(self._gangs.get(pod.key) for pods in coming for pod in pods) if left else left

    def still_open(self, placements: Placements, broken_gangs: set[str]) -> list[Nomination]:
        """For the upcoming nodes, and for those that have come while their pods still wait."""
        come = {
            node: each.group for node, each in self._matched.items() if node in placements or each.gangs & broken_gangs
        }
        return [self.of(node, group, placements) for node, group in {**self._upcoming, **come}.items()]

    def of(self, node: NodeInfo, group: str, placements: Placements) -> Nomination:
        pods = tuple(pod.key for pod in placements.get(node, ()))
        gangs = frozenset(self._gangs[key] for key in (pods if self._gangs else ()) if key in self._gangs)
        earlier = self._matched[node].gangs if node in self._matched and not pods else frozenset()
        return Nomination(group, "" if node.is_template else node.name, pods, gangs or earlier)


def _match(
    nominations: Sequence[Nomination], upcoming: Mapping[NodeInfo, str], cluster: Cluster
) -> dict[NodeInfo, Nomination]:
    """A nomination stays with the node that it has; the others go to their group's nodes in order."""
    matched = {cluster.nodes[p.node]: p for p in nominations if p.node in cluster.nodes}
    spare: dict[str, list[NodeInfo]] = {}
    for node, group in reversed(list(upcoming.items())):
        if node not in matched:
            spare.setdefault(group, []).append(node)
    for nomination in nominations:
        if nomination.node not in cluster.nodes and spare.get(nomination.group):
            matched[spare[nomination.group].pop()] = nomination
    return matched

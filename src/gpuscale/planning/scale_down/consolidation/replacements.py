"""Finds the node that stands for a swap's replacement, before it is bought and after."""

from collections.abc import Iterable, Mapping
from functools import partial

from gpuscale.clusterstate.memory import Replacement, Swap
from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.state import ClusterState
from gpuscale.planning.scale_down.consolidation.destinations import Destinations
from gpuscale.planning.scale_up.new_nodes import NewNodes
from gpuscale.scheduling.node_info import NodeInfo


class Replacements:
    def __init__(
        self,
        new_nodes: NewNodes,
        state: ClusterState,
        destinations: Destinations,
        upcoming: Mapping[NodeInfo, str],
        swaps: Iterable[Swap],
    ) -> None:
        self._new_nodes = new_nodes
        self._state = state
        self._destinations = destinations
        self._upcoming = upcoming
        self._taken = {each.node for swap in swaps for each in swap.replacements}

    def find(self, replacement: Replacement) -> NodeInfo | None:
        """The node that it has become; else a spare one, ready or upcoming; else one to buy, but never a second."""
        if replacement.group not in self._state.groups:
            return None
        if replacement.node:
            node = self._state.nodes.get(replacement.node)
            return node.info if node and self._destinations.is_open(node) else None
        if found := self._spare_node(replacement):
            self._taken.add(found.name)
            self._new_nodes.cluster.on_roll_back(partial(self._taken.discard, found.name))
            return found
        option = next((each for each in self._destinations.options if each.name == replacement.group), None)
        if replacement.asked is not None or option is None or not self._new_nodes.room(option):
            return None
        return self._new_nodes.add(option)[0]

    def _spare_node(self, replacement: Replacement) -> NodeInfo | None:
        """A group's machines are alike. Once one has been asked for, any that came since will do, pods or not."""
        group, asked = self._state.groups[replacement.group], replacement.asked
        come = [n for n in group.nodes if (not n.workload if asked is None else n.created >= asked)]
        ready = [node.info for node in sorted(come, key=lambda n: len(n.workload)) if self._destinations.is_open(node)]
        upcoming = [node for node, its in self._upcoming.items() if its == replacement.group]
        nodes = [node for node in (*ready, *upcoming) if node.name not in self._taken]
        idle = (node for node in nodes if all(pod.belongs_to_node for pod in node.pods))
        return next(idle, nodes[0] if nodes and asked is not None else None)

    def named(self, replacement: Replacement, node: NodeInfo) -> Replacement:
        real = self._state.nodes.get(node.name)
        return replacement._replace(node=node.name) if real and real.phase is Phase.READY else replacement

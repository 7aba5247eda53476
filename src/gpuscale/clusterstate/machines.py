"""Joins a group's machines with their nodes, for every reader."""

from collections.abc import Iterable

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.model.machines import GroupReport
from gpuscale.model.nodes import DELETING


class Machines:
    def __init__(self, report: GroupReport, nodes: Iterable[NodeState]) -> None:
        self.report = report
        self._states = {machine.provider_id: machine.state for machine in report.machines}
        live = [provider_id for provider_id, state in self._states.items() if state != "deleting"]
        registered = {node.provider_id for node in nodes}
        self.live = frozenset(live)
        self.without_node = tuple(provider_id for provider_id in live if provider_id not in registered)
        self.queued = tuple(each for each in self.without_node if self._states[each] == "queued")
        self.unfilled = report.target - len(live)
        """The part of the target that has no machine."""

    def is_going(self, node: NodeState) -> bool:
        """A machine that is not listed has gone only if its deletion was asked for. It may be another provider's."""
        state = self._states.get(node.provider_id)
        return state == "deleting" if state else DELETING in node.object.metadata.annotations

    @property
    def unregistered(self) -> int:
        return self.unfilled + len(self.without_node)

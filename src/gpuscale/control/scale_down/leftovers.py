"""Takes the taint off nodes whose drain was given up, or died with an earlier controller."""

import math
from collections.abc import Mapping
from collections.abc import Set as AbstractSet

from gpuscale.clusterstate.state import ClusterState
from gpuscale.control.actions import Actions
from gpuscale.control.groups import ManagedGroup
from gpuscale.model.config import NodeGroup
from gpuscale.model.errors import ClusterError
from gpuscale.model.nodes import DELETING, DRAIN_TAINT, Node
from gpuscale.model.snapshot import Snapshot

_DOUBT = 120.0
"""How long after a call to delete a machine, answered or not, the provider may still carry it out."""
_RETRY = 2.0


class Leftovers:
    """Pods may land on a node again only when its provider shows that the machine stays."""

    def __init__(self, snapshot: Snapshot, actions: Actions, attempts: dict[str, float]) -> None:
        self._snapshot = snapshot
        self._actions = actions
        self._attempts = attempts
        self._given_up: dict[str, Node] = {}
        self.tainted: set[str] = set()
        """Those that are still tainted, and may stay. They count as drains."""
        self.error: ClusterError | None = None

    def add(self, node: Node) -> None:
        """This process tainted it, and the watch may not show that yet."""
        self._given_up[node.name] = node

    def clear(
        self, state: ClusterState, groups: Mapping[str, ManagedGroup], draining: AbstractSet[str], now: float
    ) -> float:
        """Returns when to look again."""
        nodes = {
            name: node_state.object
            for name, node_state in state.nodes.items()
            if node_state.draining or name in self._attempts or DELETING in node_state.object.metadata.annotations
        }
        self._given_up = {name: node for name, node in self._given_up.items() if name not in draining}
        has_faulty_group = any(struct is NodeGroup for struct, _ in self._snapshot.invalid)
        self.tainted, self.error, due = set(), None, math.inf
        for name, node in (nodes | self._given_up).items():
            owner = next((each for each in groups.values() if each.keeps(node.spec.provider_id)), None)
            if name in self._attempts and owner and owner.writing:
                self._attempts[name] = now
            if name in draining or (name in self._given_up and self._untaint(node, now)):
                continue
            if owner is None:
                managed = groups.get(state.nodes[name].group) if name in state.nodes else None
                # With no group, it may be in one that cannot be decoded just now.
                unsure = not managed.report if managed else has_faulty_group
                self.tainted |= {name} if name in self._given_up or unsure else set()
            elif not self._stays(name, owner) or not self._untaint(node, now, settled=name in self._attempts):
                self.tainted.add(name)
                due = min(due, max(self._attempts.get(name, -math.inf) + _DOUBT, now + _RETRY))
        return min(due, now + _RETRY) if self.error else due

    def untaint_given_up(self, now: float) -> None:
        for node in list(self._given_up.values()):
            self._untaint(node, now)

    def _stays(self, name: str, owner: ManagedGroup) -> bool:
        return not owner.provider_error and owner.report_asked_at >= self._attempts.get(name, -math.inf) + _DOUBT

    def _untaint(self, node: Node, now: float, *, settled: bool = False) -> bool:
        """`settled` says that any deletion that was asked for is known to have come to nothing."""
        try:
            found = self._actions.read_node(node.name)
            marked = found is not None and DELETING in found.obj.metadata.annotations
            if not settled and (marked or node.name in self._attempts):
                self._attempts.setdefault(node.name, now)
                self._given_up.pop(node.name, None)
                return False
            if marked:
                self._actions.annotate(node, DELETING, None)
            self._actions.set_taint(node, DRAIN_TAINT, False)
        except ClusterError as error:
            self.error = error
            return False
        self._attempts.pop(node.name, None)
        self._given_up.pop(node.name, None)
        return True

"""Makes the planned packing happen.

Left alone, the scheduler spreads small pods over new nodes and strands the large ones. A node that registers with the
hold taint waits until its pods are nominated for it, which makes the scheduler try that node first and keep their room.
"""

import contextlib
import math
from collections.abc import Container

from gpuscale.clusterstate.memory import ControllerMemory, Nomination
from gpuscale.clusterstate.nodes import NodeState
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.control.actions import Actions
from gpuscale.model.errors import ClusterError
from gpuscale.model.meta import first_untolerated
from gpuscale.model.nodes import HOLD_TAINT
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot

_LOOK_AFTER = 15.0
"""For this long after a release, a nomination that the scheduler has cleared is made again."""


class Holds:
    def __init__(self, snapshot: Snapshot, actions: Actions) -> None:
        self._snapshot = snapshot
        self._actions = actions
        self._held_since: dict[str, float] = {}
        self._released: dict[str, float] = {}
        self._inherited: set[str] | None = None

    def reconcile(self, state: ClusterState, memory: ControllerMemory, left: Container[str], now: float) -> float:
        """`left` are the nodes that a gang has moved away from. Returns when to look again."""
        nominations = memory.nominations
        held = {name: node for name, node in state.nodes.items() if node.held}
        # A controller that has just started does not know what the holds were for.
        self._inherited = set(held) if self._inherited is None else self._inherited & held.keys()
        nominated = {nomination.node: nomination for nomination in nominations if nomination.node and nomination.pods}
        self._held_since = {name: self._held_since.get(name, now) for name in held}
        self._released = {name: at for name, at in self._released.items() if now < at + _LOOK_AFTER}
        for name in self._released:
            if name in nominated:
                self._nominate(nominated[name], only_if_cleared=True)
        incomplete = {g for p in nominations if held and p.pods and not _usable(p.node, state) for g in p.gangs}
        due = math.inf
        # The largest pods have the most to lose, so they go while the scheduler is still quiet.
        for name in sorted(
            held.keys() - self._released, key=lambda n: (len(nominated[n].pods) if n in nominated else math.inf, n)
        ):
            node, nomination = held[name], nominated.get(name)
            group = state.groups.get(node.group)
            limit = self._held_since[name] + state.policy.max_hold_time.seconds
            # A node that is in no group may be another controller's, or get its label in a moment.
            if now < limit and (
                group is None
                or name in memory.surplus
                or name in left
                or (
                    name not in self._inherited
                    and nomination
                    and _must_wait(node, group, nomination, incomplete, state)
                )
            ):
                due = min(due, limit)
                continue
            # The scheduler clears a nomination whenever the pod fails to fit, and each release makes it try them all.
            # So a node's pods are nominated at the last moment, not ahead with the others.
            if nomination and name not in self._inherited:
                self._nominate(nomination, only_if_cleared=False)
            self._actions.set_taint(node.object, HOLD_TAINT, False)
            self._released[name] = now
        return due

    def _nominate(self, nomination: Nomination, *, only_if_cleared: bool) -> None:
        for pod in filter(None, map(self._snapshot.all(Pod).get, nomination.pods)):
            if pod.pending and not (only_if_cleared and pod.status.nominated_node_name):
                with contextlib.suppress(ClusterError):  # a worse packing is no reason to keep the node closed
                    self._actions.nominate(pod, nomination.node)


def _must_wait(
    node: NodeState, group: GroupInfo, nomination: Nomination, incomplete: set[str], state: ClusterState
) -> bool:
    """For its devices, or for the rest of a gang's nodes."""
    return not _starves_daemons(node, group) and not (
        _usable(nomination.node, state) and incomplete.isdisjoint(nomination.gangs)
    )


def _usable(name: str, state: ClusterState) -> bool:
    """Whether only the hold keeps pods off the node."""
    node = state.nodes.get(name)
    group = state.groups.get(node.group) if node else None
    return node is not None and group is not None and node.has_started(group.template, group.spec.startup_taints)


def _starves_daemons(node: NodeState, group: GroupInfo) -> bool:
    """A driver that does not tolerate the hold would never start behind it."""
    unready = (
        not node.ready
        or node.awaits(group.template)
        or any(t.key in group.spec.startup_taints for t in node.info.taints)
    )
    holds = [taint for taint in node.info.taints if taint.key == HOLD_TAINT]
    return unready and any(first_untolerated(holds, pod.spec.tolerations) for pod in group.template_node.daemons)

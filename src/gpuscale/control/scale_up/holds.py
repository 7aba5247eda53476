"""Makes the planned packing happen.

Left alone, the scheduler spreads small pods over new nodes and strands the large ones. A node that registers with the
hold taint waits until its pods are nominated for it, which makes the scheduler try that node first and keep their room.
"""

import contextlib
import math

from gpuscale.clusterstate.memory import Promise, State
from gpuscale.clusterstate.nodes import NodeFacts
from gpuscale.clusterstate.state import GroupView, Survey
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

    def tend(self, survey: Survey, state: State, now: float) -> float:
        """Returns when to look again."""
        promises = state.promises
        held = {name: facts for name, facts in survey.nodes.items() if facts.held}
        # A controller that has just started does not know what the holds were for.
        self._inherited = set(held) if self._inherited is None else self._inherited & held.keys()
        promised = {promise.node: promise for promise in promises if promise.node and promise.pods}
        self._held_since = {name: self._held_since.get(name, now) for name in held}
        self._released = {name: at for name, at in self._released.items() if now < at + _LOOK_AFTER}
        for name in self._released:
            if name in promised:
                self._nominate(promised[name], only_if_cleared=True)
        incomplete = {g for p in promises if held and p.pods and not _usable(p.node, survey) for g in p.gangs}
        due = math.inf
        # The largest pods have the most to lose, so they go while the scheduler is still quiet.
        for name in sorted(
            held.keys() - self._released, key=lambda n: (len(promised[n].pods) if n in promised else math.inf, n)
        ):
            facts, promise = held[name], promised.get(name)
            view = survey.groups.get(facts.group)
            limit = self._held_since[name] + survey.policy.max_hold_time.seconds
            # A node that is in no group may be another controller's, or get its label in a moment.
            if now < limit and (
                view is None
                or name in state.unwanted
                or (name not in self._inherited and promise and _must_wait(facts, view, promise, incomplete, survey))
            ):
                due = min(due, limit)
                continue
            # The scheduler clears a nomination whenever the pod fails to fit, and each release makes it try them all.
            # So a node's pods are nominated at the last moment, not ahead with the others.
            if promise and name not in self._inherited:
                self._nominate(promise, only_if_cleared=False)
            self._actions.set_taint(facts.host.node, HOLD_TAINT, False)
            self._released[name] = now
        return due

    def _nominate(self, promise: Promise, *, only_if_cleared: bool) -> None:
        for pod in filter(None, map(self._snapshot.all(Pod).get, promise.pods)):
            if pod.pending and not (only_if_cleared and pod.status.nominated_node_name):
                with contextlib.suppress(ClusterError):  # a worse packing is no reason to keep the node closed
                    self._actions.nominate(pod, promise.node)


def _must_wait(facts: NodeFacts, view: GroupView, promise: Promise, incomplete: set[str], survey: Survey) -> bool:
    """For its devices, or for the rest of a gang's nodes."""
    return not _starves_daemons(facts, view) and not (
        _usable(promise.node, survey) and incomplete.isdisjoint(promise.gangs)
    )


def _usable(name: str, survey: Survey) -> bool:
    """Whether only the hold keeps pods off the node."""
    facts = survey.nodes.get(name)
    view = survey.groups.get(facts.group) if facts else None
    return facts is not None and view is not None and facts.has_started(view.template, view.group.spec.startup_taints)


def _starves_daemons(facts: NodeFacts, view: GroupView) -> bool:
    """A driver that does not tolerate the hold would never start behind it."""
    unready = (
        not facts.ready
        or facts.awaits(view.template)
        or any(t.key in view.group.spec.startup_taints for t in facts.host.taints)
    )
    holds = [taint for taint in facts.host.taints if taint.key == HOLD_TAINT]
    return unready and any(first_untolerated(holds, pod.spec.tolerations) for pod in view.blueprint.daemons)

"""Makes the planned packing happen.

Left alone, the scheduler spreads small pods over new nodes and strands the large ones. A node that registers with the
hold taint waits until its pods are nominated for it, which makes the scheduler try that node first and keep their room.
"""

import math
from collections.abc import Sequence
from collections.abc import Set as AbstractSet

from gpuscale.control.actions import Actions
from gpuscale.hardware.learning import is_startup_taint
from gpuscale.model.meta import Taint, first_untolerated
from gpuscale.model.nodes import HOLD_TAINT
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.lifecycle import NodeFacts
from gpuscale.planning.state import Promise
from gpuscale.planning.survey import GroupView, Survey

_HOLD = Taint(HOLD_TAINT, effect="NoSchedule")
_LOOK_AFTER = 15.0
"""For this long after a release, a nomination that the scheduler has cleared is made again."""


class Holds:
    def __init__(self, snapshot: Snapshot, actions: Actions) -> None:
        self._snapshot = snapshot
        self._actions = actions
        self._held_since: dict[str, float] = {}
        self._released: dict[str, float] = {}
        self._fresh_start = True

    def release_inherited(self, survey: Survey) -> None:
        """A controller that has just started does not know what the holds were for."""
        if self._fresh_start:
            for facts in survey.nodes.values():
                if facts.held:
                    self._actions.set_taint(facts.host.node, HOLD_TAINT, False)
                    self._released[facts.host.name] = -math.inf
            self._fresh_start = False

    def tend(self, survey: Survey, promises: Sequence[Promise], unwanted: AbstractSet[str], now: float) -> float:
        """Returns when to look again."""
        held = {name: facts for name, facts in survey.nodes.items() if facts.held}
        promised = {promise.node: promise for promise in promises if promise.node and promise.pods}
        self._held_since = {name: self._held_since.get(name, now) for name in held}
        self._released = {name: at for name, at in self._released.items() if name in held or name in promised}
        for name, at in self._released.items():
            if name in promised and now < at + _LOOK_AFTER:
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
            if now < limit and (
                name in unwanted or (view and promise and _must_wait(facts, view, promise, incomplete, survey))
            ):
                due = min(due, limit)
                continue
            # The scheduler clears a nomination whenever the pod fails to fit, and each release makes it try them all.
            # So a node's pods are nominated at the last moment, not ahead with the others.
            if promise:
                self._nominate(promise, only_if_cleared=False)
            self._actions.set_taint(facts.host.node, HOLD_TAINT, False)
            self._released[name] = now
        return due

    def _nominate(self, promise: Promise, *, only_if_cleared: bool) -> None:
        for pod in filter(None, map(self._snapshot.all(Pod).get, promise.pods)):
            if pod.pending and not (only_if_cleared and pod.status.nominated_node_name):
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
    if facts is None or view is None or not facts.ready or facts.awaits(view.template):
        return False
    return not any(t != _HOLD and is_startup_taint(t, view.group.spec.startup_taints) for t in facts.host.taints)


def _starves_daemons(facts: NodeFacts, view: GroupView) -> bool:
    """A driver that does not tolerate the hold would never start behind it."""
    unready = (
        not facts.ready
        or facts.awaits(view.template)
        or any(t.key in view.group.spec.startup_taints for t in facts.host.taints)
    )
    return unready and any(first_untolerated([_HOLD], pod.spec.tolerations) for pod in view.blueprint.daemons)

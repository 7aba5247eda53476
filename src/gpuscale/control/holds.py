"""Makes the planned packing happen.

Left alone, the scheduler spreads small pods over new nodes and strands the large ones. A node that registers with the
hold taint waits until its pods are nominated for it, which makes the scheduler try that node first and keep their room.
"""

import math
from collections.abc import Mapping, Sequence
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
_SETTLE = 0.5  # the scheduler hears of pods and of nodes on separate watches


class Holds:
    def __init__(self, snapshot: Snapshot, actions: Actions) -> None:
        self._snapshot = snapshot
        self._actions = actions
        self._held_since: dict[str, float] = {}
        self._nominated_at: dict[str, float] = {}
        self._released: set[str] = set()
        self._fresh_start = True

    def release_inherited(self, survey: Survey) -> None:
        """A controller that has just started does not know what the holds were for."""
        if self._fresh_start:
            for facts in survey.nodes.values():
                if facts.held:
                    self._release(facts)
            self._fresh_start = False

    def tend(self, survey: Survey, promises: Sequence[Promise], unwanted: AbstractSet[str], now: float) -> float:
        """Returns when to look again."""
        held = {name: facts for name, facts in survey.nodes.items() if facts.held}
        self._released &= held.keys()
        self._held_since = {name: self._held_since.get(name, now) for name in held}
        self._nominated_at = {name: at for name, at in self._nominated_at.items() if name in held}
        promised = {promise.node: promise for promise in promises if promise.node}
        incomplete = (
            {gang for p in promises if p.pods and not _usable(p.node, survey) for gang in p.gangs} if held else set()
        )
        due = math.inf
        for name in sorted(held.keys() - self._released):
            facts, promise = held[name], promised.get(name)
            view = survey.groups.get(facts.group)
            limit = self._held_since[name] + survey.policy.max_hold_time.seconds
            if name in unwanted and now < limit:
                continue
            if view is None or promise is None or not promise.pods:
                self._release(facts)
            elif name in self._nominated_at:
                if now >= self._nominated_at[name] + _SETTLE:
                    self._release(facts)
                else:
                    due = min(due, self._nominated_at[name] + _SETTLE)
            elif (
                now >= limit
                or _starves_daemons(facts, view)
                or (_usable(name, survey) and not promise.gangs & incomplete)
            ):
                self._nominate(promise, self._snapshot.all(Pod))
                self._nominated_at[name] = now
                due = min(due, now + _SETTLE)
            else:
                due = min(due, limit)
        return due

    def _nominate(self, promise: Promise, pods: Mapping[str, Pod]) -> None:
        for key in promise.pods:
            if key in pods and pods[key].pending and pods[key].status.nominated_node_name != promise.node:
                self._actions.nominate(pods[key], promise.node)

    def _release(self, facts: NodeFacts) -> None:
        self._actions.set_taint(facts.host.node, HOLD_TAINT, False)
        self._released.add(facts.host.name)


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

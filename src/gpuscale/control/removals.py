"""When the nodes that a plan can do without actually go."""

import contextlib
import math
from collections.abc import Callable, Mapping
from collections.abc import Set as AbstractSet

from gpuscale.control.actions import Actions, Deed, Record
from gpuscale.control.drain import Drain, DrainStoppedError
from gpuscale.control.groups import ManagedGroup
from gpuscale.model.duration import show_duration
from gpuscale.model.errors import ClusterError
from gpuscale.model.nodes import DRAIN_TAINT
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.lifecycle import Phase
from gpuscale.planning.result import Plan, Removal
from gpuscale.planning.survey import Survey
from gpuscale.planning.timers import removal_time


class Removals:
    def __init__(self, snapshot: Snapshot, actions: Actions, record: Record, acts_on: Callable[[str], bool]) -> None:
        self._snapshot = snapshot
        self._actions = actions
        self._record = record
        self._acts_on = acts_on
        self.unneeded_since: dict[str, float] = {}
        self.drains: list[Drain] = []
        self.deleted: set[str] = set()
        self._spared_until: dict[str, float] = {}

    @property
    def evicting(self) -> set[str]:
        return {name for drain in self.drains if drain.doomed is not None for name in drain.nodes}

    def carry_out(
        self,
        plan: Plan,
        survey: Survey,
        groups: Mapping[str, ManagedGroup],
        urgent: AbstractSet[str],
        stale: str,
        now: float,
    ) -> float:
        """`urgent` nodes skip the timers. Returns when to look again."""
        removals = {removal.node: removal for removal in plan.scale_down}
        self.unneeded_since = {name: self.unneeded_since.get(name, now) for name in removals}
        self._spared_until = {name: until for name, until in self._spared_until.items() if until > now}
        self.deleted &= survey.nodes.keys()
        for drain in list(self.drains):
            self._advance(drain, plan, removals, survey, stale, now)
        due = math.inf if stale else self._begin(removals, survey, groups, urgent, now)
        return min([due, *(drain.due for drain in self.drains)])

    def untaint_leftovers(self, survey: Survey) -> None:
        """A drain that was abandoned, or that died with an earlier controller, must not keep pods off its node."""
        ours = {name for drain in self.drains for name in drain.nodes} | self.deleted
        for name, facts in survey.nodes.items():
            if facts.draining and name not in ours and facts.phase is not Phase.LEAVING:
                self._actions.set_taint(facts.host.node, DRAIN_TAINT, False)

    def _begin(
        self,
        removals: Mapping[str, Removal],
        survey: Survey,
        groups: Mapping[str, ManagedGroup],
        urgent: AbstractSet[str],
        now: float,
    ) -> float:
        units: dict[tuple[str, str], list[Removal]] = {}
        busy = {name for drain in self.drains for name in drain.nodes} | self.deleted
        for name, removal in removals.items():
            if name not in busy:
                units.setdefault((removal.group, removal.unit or name), []).append(removal)
        due = math.inf
        for (group, _), unit in units.items():
            times = (
                now
                if r.node in urgent
                else removal_time(r, self.unneeded_since[r.node], survey.groups[group], survey.policy)
                for r in unit
            )
            at = max(*times, *(self._spared_until.get(removal.node, 0) for removal in unit))
            if at > now:
                due = min(due, at)
            elif not self._acts_on(group):
                for each in unit:
                    self._record(
                        Deed(now, "scale-down", group, f"would remove node {each.node}", 1, each.node, dry_run=True)
                    )
            elif len(self.drains) < survey.policy.scale_down.max_parallel_drains:
                self._start(unit, removals, survey, groups[group], now)
        return due

    def _start(
        self, unit: list[Removal], removals: Mapping[str, Removal], survey: Survey, managed: ManagedGroup, now: float
    ) -> None:
        nodes = [survey.nodes[removal.node].host.node for removal in unit]
        machines = {machine.provider_id for machine in managed.state.report.machines} if managed.state.report else set()
        if stray := next((node for node in nodes if node.spec.provider_id not in machines), None):
            message = (
                f"node {stray.name} is kept: its providerID, {stray.spec.provider_id or 'none'}, is not in the group"
            )
            self._record(Deed(now, "notice", unit[0].group, message, node=stray.name))
            return
        for removal in unit:
            message = f"draining node {removal.node}: {removal.summary}"
            self._record(Deed(now, "drain", removal.group, message, node=removal.node, reason=removal.reason))
        self.drains.append(Drain(nodes, managed, self._snapshot, self._actions, self._record, now))
        self._advance(self.drains[-1], Plan(), removals, survey, "", now)

    def _advance(
        self, drain: Drain, plan: Plan, removals: Mapping[str, Removal], survey: Survey, stale: str, now: float
    ) -> None:
        rules = survey.policy.scale_down
        try:
            # Once a machine may have gone, the plan no longer speaks of it, and the rest of its unit must follow.
            if not drain.deleting and (name := next((name for name in drain.nodes if name not in removals), None)):
                raise DrainStoppedError(next((kept.summary for kept in plan.kept if kept.node == name), "it is gone"))
            if not drain.deleting and not self._acts_on(drain.managed.group.name):
                raise DrainStoppedError(drain.managed.rival)
            if now > drain.started + rules.drain_timeout.seconds:
                raise DrainStoppedError(f"after {show_duration(rules.drain_timeout.seconds)}, {drain.obstacle}")
            if stale:
                drain.obstacle, drain.due = f"the view of the cluster is stale ({stale})", now + 1
            elif now >= drain.due:
                drain.advance(removals, rules, now)
        except DrainStoppedError as reason:
            self._abandon(drain, str(reason), now + rules.delay_after_failure.seconds, now)
        self.deleted |= drain.deleted
        if drain.finished:
            self.drains.remove(drain)

    def _abandon(self, drain: Drain, reason: str, spared_until: float, now: float) -> None:
        self.drains.remove(drain)
        for name in sorted(drain.nodes.keys() - drain.deleted):
            self._spared_until[name] = spared_until
            self._record(
                Deed(now, "drain-abandoned", drain.managed.group.name, f"kept node {name}: {reason}", node=name)
            )
            with contextlib.suppress(ClusterError):  # `untaint_leftovers` tries again
                self._actions.set_taint(drain.nodes[name], DRAIN_TAINT, False)

    def abandon_all(self, reason: str, now: float) -> None:
        for drain in [drain for drain in self.drains if not drain.deleting]:
            self._abandon(drain, reason, now, now)

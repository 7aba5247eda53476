"""When the nodes that a plan can do without actually go."""

import math
from collections.abc import Callable, Iterable, Mapping
from collections.abc import Set as AbstractSet

from gpuscale.clusterstate.state import ClusterState
from gpuscale.control.actions import ActionRecord, Actions, Record
from gpuscale.control.groups import ManagedGroup
from gpuscale.control.requests import Stage
from gpuscale.control.scale_down.deletion import DeletionGate, KeepError
from gpuscale.control.scale_down.drain import Drain
from gpuscale.control.scale_down.drain_backoff import DrainBackoff
from gpuscale.control.scale_down.leftovers import Leftovers
from gpuscale.model.duration import show_duration
from gpuscale.model.nodes import DEVICES_SEEN
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.plan import Decision, Kept, Removal
from gpuscale.planning.scale_down.futile_drains import DRAIN_BACKED_OFF
from gpuscale.planning.scale_down.timers import BROKEN, removal_time


class ScaleDownActuator:
    def __init__(
        self, snapshot: Snapshot, actions: Actions, gate: DeletionGate, record: Record, acts_on: Callable[[str], bool]
    ) -> None:
        self._snapshot = snapshot
        self._actions = actions
        self._gate = gate
        self._record = record
        self._acts_on = acts_on
        self.leftovers = Leftovers(actions, gate.attempts)
        self.backoff = DrainBackoff(snapshot)
        self.unneeded_since: dict[str, float] = {}
        self.drains: list[Drain] = []
        self.deleted: set[str] = set()
        self._started = math.inf
        self._broken: set[str] = set()

    @property
    def evicting(self) -> set[str]:
        return {name for drain in self.drains if drain.evicting for name in drain.nodes}

    @property
    def _draining(self) -> set[str]:
        return {name for drain in self.drains for name in drain.nodes}

    def carry_out(
        self,
        decision: Decision,
        unneeded: Iterable[Removal],
        state: ClusterState,
        groups: Mapping[str, ManagedGroup],
        now: float,
        *,
        dry_run: bool,
    ) -> float:
        """Returns when to look again."""
        removals = {removal.node: removal for removal in unneeded}
        self._started = min(self._started, now)
        self._gate.forget_all_but(state.nodes)
        self._keep_time(removals, decision, state, now)
        draining = self._draining
        for drain in list(self.drains):
            self._advance(drain, decision, removals, state, groups, now)
        due = math.inf if dry_run else self.leftovers.clear(state, groups, self._draining, now)
        if error := self.leftovers.error:
            self._record(
                ActionRecord(now, "notice", "", f"a node could not be untainted, and will be tried again: {error}")
            )
        # A provider may accept a deletion and not carry it out.
        for name in self.deleted - self._gate.attempts.keys():
            self.deleted.remove(name)
            if managed := name in state.nodes and groups.get(state.nodes[name].group):
                self.backoff.note_failure(managed, [name], "its provider did not delete it", state.policy, now)
        if not self._snapshot.staleness():
            # The plan is older than any drain that has just ended.
            others = {name: removal for name, removal in removals.items() if name not in draining}
            due = min(due, self._begin(decision, others, state, groups, now))
        return min([due, *(drain.due for drain in self.drains)])

    def _keep_time(self, removals: Mapping[str, Removal], decision: Decision, state: ClusterState, now: float) -> None:
        """A node's wait does not begin again for a back-off, a provider's outage, or pods that do not land."""

        def only_waits(kept: Kept) -> bool:
            if kept.node in decision.occupied:
                return not state.nodes[kept.node].workload
            return kept.cause == DRAIN_BACKED_OFF or bool(state.groups[kept.group].memory.provider_error)

        waiting = {
            kept.node: self.unneeded_since[kept.node]
            for kept in (decision.plan.kept if self.unneeded_since.keys() - removals.keys() else ())
            if kept.node in self.unneeded_since and kept.group in state.groups and only_waits(kept)
        }
        # One that has just come up was never open to pods, so its time as a broken node does not count.
        was_broken, self._broken = self._broken, {name for name, each in removals.items() if each.reason in BROKEN}
        earlier = {
            name: since for name, since in self.unneeded_since.items() if name in self._broken or name not in was_broken
        }
        self._broken |= was_broken & waiting.keys()
        self.unneeded_since = {name: earlier.get(name, now) for name in removals} | waiting

    def _begin(
        self,
        decision: Decision,
        removals: Mapping[str, Removal],
        state: ClusterState,
        groups: Mapping[str, ManagedGroup],
        now: float,
    ) -> float:
        units: dict[tuple[str, str], list[Removal]] = {}
        for name, removal in removals.items():
            if name not in self.deleted:
                units.setdefault((removal.group, removal.unit or name), []).append(removal)
        urgent = {r.node for each in groups.values() for r in each.requests.at(Stage.SURPLUS, Stage.FAILED_BOOT)}
        due = math.inf
        for (group, _), unit in units.items():
            at = max(self._due(removal, urgent, state, now) for removal in unit)
            if at > now:
                due = min(due, at)
            elif not self._acts_on(group):
                for each in unit:
                    self._record(
                        ActionRecord(
                            now, "scale-down", group, f"would remove node {each.node}", 1, each.node, dry_run=True
                        )
                    )
            elif self._has_room_for(unit, state) and (drain := self._start(unit, state, groups[group], now)):
                self._advance(drain, decision, removals, state, groups, now)
        return due

    def _due(self, removal: Removal, urgent: AbstractSet[str], state: ClusterState, now: float) -> float:
        group, node = state.groups[removal.group], state.nodes[removal.node]
        at = (
            now
            if removal.node in urgent
            else removal_time(removal, self.unneeded_since[removal.node], group, state.policy)
        )
        if removal.reason in BROKEN and DEVICES_SEEN not in node.info.node.metadata.annotations:
            # It may still be booting: the age of a node from before this process rests on two clocks agreeing.
            return max(at, max(node.created, self._started) + group.provision_time)
        return at

    def _has_room_for(self, unit: list[Removal], state: ClusterState) -> bool:
        left_over = self.leftovers.tainted - self._draining - self.deleted - {removal.node for removal in unit}
        return len(self.drains) + len(left_over) < state.policy.scale_down.max_parallel_drains

    def _start(self, unit: list[Removal], state: ClusterState, managed: ManagedGroup, now: float) -> Drain | None:
        nodes = [state.nodes[removal.node].info.node for removal in unit]
        if stray := next((node for node in nodes if not managed.keeps(node.spec.provider_id)), None):
            message = (
                f"node {stray.name} is kept: its providerID, {stray.spec.provider_id or 'none'}, is not in the group"
            )
            self._record(ActionRecord(now, "notice", unit[0].group, message, node=stray.name))
            return None
        for removal in unit:
            message = f"draining node {removal.node}: {removal.summary}"
            self._record(ActionRecord(now, "drain", removal.group, message, node=removal.node, reason=removal.reason))
        self.drains.append(Drain(nodes, managed, self._snapshot, self._actions, self._gate, self._record, now))
        return self.drains[-1]

    def _advance(
        self,
        drain: Drain,
        decision: Decision,
        removals: Mapping[str, Removal],
        state: ClusterState,
        groups: Mapping[str, ManagedGroup],
        now: float,
    ) -> None:
        timeout = state.policy.scale_down.drain_timeout.seconds
        try:
            drain.catch_up(now)
            if drain.finished:
                pass
            elif reason := _no_longer_wanted(drain, decision, removals, state, groups):
                # Work that comes for an idle node is no failure. Evictions that gained nothing are.
                self._abandon(drain, reason, state, now, futile=bool(drain.evicted))
            elif now > drain.timed_from + timeout:
                raise KeepError(f"after {show_duration(timeout)}, {drain.obstacle}")
            elif stale := self._snapshot.staleness():
                drain.obstacle, drain.due = f"the view of the cluster is stale ({stale})", now + 1
            elif now >= drain.due:
                drain.advance(removals, state, now)
        except KeepError as reason:
            self._abandon(drain, str(reason), state, now, futile=True)
        self.backoff.note_evictions(drain, now)
        self.deleted |= drain.deleted & self._gate.attempts.keys()
        if drain.finished:
            self.drains.remove(drain)

    def _abandon(self, drain: Drain, reason: str, state: ClusterState, now: float, *, futile: bool) -> None:
        self._give_up(drain, reason, now)
        self.backoff.note_abandoned(drain, reason, state, now, futile=futile)

    def _give_up(self, drain: Drain, reason: str, now: float) -> None:
        self.drains.remove(drain)
        for name in sorted(drain.nodes.keys() - drain.deleted):
            drain.managed.call_off_deletion(drain.nodes[name].spec.provider_id)
            self.leftovers.add(drain.nodes[name])
            self._record(
                ActionRecord(now, "drain-abandoned", drain.managed.group.name, f"kept node {name}: {reason}", node=name)
            )

    def abandon_all(self, reason: str, now: float) -> None:
        for drain in list(self.drains):
            self._give_up(drain, reason, now)
        self.leftovers.untaint_given_up(now)


def _no_longer_wanted(
    drain: Drain,
    decision: Decision,
    removals: Mapping[str, Removal],
    state: ClusterState,
    groups: Mapping[str, ManagedGroup],
) -> str:
    group = drain.managed.group.name
    if groups.get(group) is not drain.managed or group not in state.groups:
        return f"group {group} is gone, or cannot be used"
    if drain.deleted:
        return ""  # the plan no longer speaks of the unit, and the rest of it must follow
    if drain.managed.other_autoscaler:
        return drain.managed.other_autoscaler
    if not decision.occupied.isdisjoint(drain.nodes):
        return "pending pods or headroom need it"
    paused = state.policy.paused or drain.managed.group.spec.paused
    if drain.managed.memory.provider_error and not paused:
        return ""  # no plan removes any of the group's nodes meanwhile, and the gate holds the drain back
    name = next((name for name in drain.nodes if name not in removals), None)
    return next((kept.summary for kept in decision.plan.kept if kept.node == name), "it is gone") if name else ""

"""Which nodes can go, all taken together."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from gpuscale.clusterstate.memory import State
from gpuscale.clusterstate.nodes import NodeFacts, Phase
from gpuscale.clusterstate.state import GroupView, Survey
from gpuscale.model.pods import Pod
from gpuscale.model.wording import counted, listed
from gpuscale.planning.limits import Limits, show_limit
from gpuscale.planning.placement.batches import batch_up
from gpuscale.planning.placement.first_fit import Seating
from gpuscale.planning.placement.headroom import headroom_name
from gpuscale.planning.plan import Kept, Removal
from gpuscale.planning.scale_down.blocking_pods import Keep
from gpuscale.planning.scale_down.eligibility import cluster_keep, describe_utilization, disabled, own_keep
from gpuscale.planning.scale_down.futile_drains import FutileDrains
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.pdbs import Budgets

Unit = list[NodeFacts]
"""Nodes that go together: one, or all of a multi-host unit."""


class ScaleDownPlanner:
    def __init__(self, cluster: Cluster, survey: Survey, limits: Limits, state: State, now: float) -> None:
        """Judges each node on its own. Call it before any trial placement."""
        self._cluster = cluster
        self._survey = survey
        self._limits = limits
        self._state = state
        self.kept: list[Kept] = []
        self.removals: list[Removal] = []
        self._removed = Counter[str]()
        self._totals = dict(limits.present)
        self._candidates: list[Unit] = []
        everywhere = cluster_keep(cluster, survey)
        futile = FutileDrains(cluster.snapshot, survey)
        for view in survey.groups.values():
            for unit in _units(view):
                keeps = [
                    disabled(f, view, survey, state)
                    or everywhere
                    or own_keep(f, view, cluster, survey, now)
                    or futile.keep(f)
                    for f in unit
                ]
                if any(keeps):
                    self._keep_unit(unit, keeps)
                elif view.group.spec.unit and not _unit_id(unit[0], view) and unit[0].phase is Phase.READY:
                    label = view.group.spec.unit.label
                    self._keep(unit, Keep("multi-host-device", f"it lacks the label {label}, so its unit is not known"))
                else:
                    self._candidates.append(unit)
        self._candidates.sort(key=self._rank)

    def _rank(self, unit: Unit) -> tuple[object, ...]:
        """Drains under way, then broken nodes, then the dearest; of equals, empty ones, which cost no eviction."""
        first = unit[0]
        view = self._survey.groups[first.group]
        price = view.group.spec.price_per_hour
        dearness = (-(price or 0), -first.inventory.physical_gpus if price is None else 0)
        since = self._state.unneeded_since.get(first.host.name, float("inf"))
        busy = any(facts.workload for facts in unit)
        return not first.draining, first.phase is Phase.READY, dearness, busy, since, first.inventory.utilization

    def run(self, awaited: Mapping[Host, Sequence[Pod]], headroom: Sequence[Pod], coming: Iterable[Host]) -> None:
        """`awaited` has the pending pods that the trial has seated. Headroom is not seated; it may use `coming` too."""
        self._landing = {host.name: list(pods) for host, pods in awaited.items()}
        self._headroom = headroom
        self._coming = list(coming)
        for unit in self._candidates:
            mark = self._cluster.mark()
            if keep := self._remove(unit):
                self._cluster.roll_back(mark)
                self._keep(unit, keep)

    @cached_property
    def _destinations(self) -> list[Host]:
        """Nodes that stay anyway, fullest first; then the candidates, least worth removing first."""
        leaving = {facts: None for unit in reversed(self._candidates) for facts in unit}
        staying = sorted(
            (f for f in self._survey.nodes.values() if f not in leaving), key=lambda f: -f.inventory.utilization
        )
        return [facts.host for facts in (*staying, *leaving) if facts.phase is Phase.READY and not facts.draining]

    @cached_property
    def _elsewhere(self) -> Seating:
        return Seating(self._cluster, self._destinations)

    @cached_property
    def _for_headroom(self) -> Seating:
        return Seating(self._cluster, [*self._destinations, *self._coming])

    @cached_property
    def _budgets(self) -> Budgets:
        return Budgets(self._cluster.snapshot)

    def _remove(self, unit: Unit) -> Keep | None:
        cluster, view = self._cluster, self._survey.groups[unit[0].group]
        workloads = {facts: facts.workload for facts in unit}
        pods = [pod for workload in workloads.values() for pod in workload]
        cost = Counter[str]() if unit[0].host.name in self._state.evicting else self._budgets.price(pods)
        if isinstance(cost, Keep):
            return cost
        if keep := self._floor(unit, view):
            return keep
        for facts in unit:
            if host := cluster.hosts.get(facts.host.name):
                cluster.remove_host(host)
        cluster.release_claims(pods)
        if keep := self._crowded_headroom():
            return keep
        if landing := [pod for facts in unit for pod in self._landing.get(facts.host.name, ())]:
            return Keep(
                "needed", f"{counted(len(landing), 'pod')} will land on it: {listed((p.key for p in landing), 2)}"
            )
        batches = batch_up(cluster, pods, afresh=True)
        for batch in batches:
            expendable = batch.pods[0].priority < self._survey.policy.expendable_pods_priority_cutoff
            if not self._elsewhere.seat(batch) and not expendable:
                reason = f": {refusal}" if (refusal := batch.kind.refusal or batch.obstacle) else ""
                return Keep("no-place-for-pods", f"no other node has a place for pod {batch.unseated[0].key}{reason}")
        if pods and (keep := self._crowded_headroom()):
            return keep

        for host, moved in (seat for batch in batches for seat in batch.seats):
            self._landing.setdefault(host.name, []).extend(moved)
        self._budgets.spend(cost)
        self._removed[view.name] += len(unit)
        for facts, workload in workloads.items():
            if self._totals:
                self._limits.add(self._totals, self._limits.node_charge(facts), -1)
            self.removals.append(self._removal(facts, view, workload))
        return None

    def _floor(self, unit: Unit, view: GroupView) -> Keep | None:
        gone, report = self._removed[view.name] + len(unit), view.state.report
        left, least = min(view.size, len(view.nodes)) - gone, view.group.spec.min_size
        if least and left < least:
            return Keep("min-size", f"group {view.name} would fall to {left}, under its minSize of {least}")
        if report and report.floor and report.target - gone < report.floor:
            why = f": {report.floor_reason}" if report.floor_reason else ""
            return Keep(
                "min-size", f"its provider will not shrink group {view.name} under {report.floor} just now{why}"
            )
        for name, bound in self._limits.least.items():
            charge = sum(self._limits.node_charge(facts).get(name, 0) for facts in unit)
            if charge and self._totals[name] - charge < bound:
                after, floor = show_limit(name, self._totals[name] - charge), show_limit(name, bound)
                return Keep("limit-min", f"limits.{name} would fall to {after}, under its min of {floor}")
        return None

    def _crowded_headroom(self) -> Keep | None:
        with self._cluster.trial():
            for batch in batch_up(self._cluster, self._headroom):
                if not self._for_headroom.seat(batch):
                    short = (
                        f"headroom {headroom_name(batch.pods[-1])} would be short of {counted(batch.left, 'replica')}"
                    )
                    return Keep("headroom", f"without it, {short}")
        return None

    def _removal(self, facts: NodeFacts, view: GroupView, pods: list[Pod]) -> Removal:
        moving = f"{counted(len(pods), 'pod')} can move"
        if facts.phase is Phase.UNREADY:
            reason, summary = "unready", "it is not ready"
        elif facts.phase is Phase.FAILED_BOOT:
            lacking = listed(sorted(view.template.required - facts.inventory.offered))
            reason, summary = (
                "failed-boot",
                f"it never offered {lacking}" if lacking else "its startup taint never went",
            )
        elif facts.phase is Phase.UNWANTED:
            reason, summary = "incomplete-set", "the rest of the nodes that it was bought with are not coming"
        elif pods:
            reason, summary = "underutilized", describe_utilization(facts, self._cluster)
        else:
            reason, summary = "empty", "it is empty"
        price, unit = view.group.spec.price_per_hour, _unit_id(facts, view)
        summary += f", and {moving}" if pods else ""
        return Removal(facts.host.name, view.name, price, reason, summary, [pod.key for pod in pods], unit)

    def _keep(self, unit: Unit, keep: Keep) -> None:
        self.kept += (Kept(facts.host.name, facts.group, *keep) for facts in unit)

    def _keep_unit(self, unit: Unit, keeps: list[Keep | None]) -> None:
        for facts, keep in zip(unit, keeps, strict=True):
            if keep is None:
                anchor = next(other for other, its in zip(unit, keeps, strict=True) if its)
                keep = Keep("multi-host-device", f"its unit goes whole or not at all, and {anchor.host.name} stays")
            self._keep([facts], keep)


def _unit_id(facts: NodeFacts, view: GroupView) -> str:
    return facts.host.labels.get(view.group.spec.unit.label, "") if view.group.spec.unit else ""


def _units(view: GroupView) -> Iterable[Unit]:
    if view.group.spec.unit is None:
        return ([facts] for facts in view.nodes)
    units: dict[object, Unit] = {}
    for facts in view.nodes:
        units.setdefault(_unit_id(facts, view) or facts, []).append(facts)
    return units.values()

"""Which nodes can go, all taken together."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import NodeState, Phase
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.model.pods import Pod
from gpuscale.model.wording import counted, listed
from gpuscale.planning.limits import Limits, show_limit
from gpuscale.planning.placement.batches import batch_up
from gpuscale.planning.placement.first_fit import FirstFit
from gpuscale.planning.placement.headroom import headroom_name
from gpuscale.planning.plan import Kept, Removal
from gpuscale.planning.scale_down.blocking_pods import Blocker
from gpuscale.planning.scale_down.eligibility import cluster_blocker, describe_utilization, disabled, own_blocker
from gpuscale.planning.scale_down.futile_drains import FutileDrains
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pdbs import PdbTracker

Unit = list[NodeState]
"""Nodes that go together: one, or all of a multi-host unit."""


class ScaleDownPlanner:
    def __init__(
        self, cluster: Cluster, state: ClusterState, limits: Limits, memory: ControllerMemory, now: float
    ) -> None:
        """Judges each node on its own. Call it before any trial placement."""
        self._cluster = cluster
        self._state = state
        self._limits = limits
        self._memory = memory
        self.kept: list[Kept] = []
        self.removals: list[Removal] = []
        self._removed = Counter[str]()
        self._totals = dict(limits.present)
        self._candidates: list[Unit] = []
        everywhere = cluster_blocker(cluster, state)
        futile = FutileDrains(cluster.snapshot, state)
        for group in state.groups.values():
            for unit in _units(group):
                blockers = [
                    disabled(each, group, state, memory)
                    or everywhere
                    or own_blocker(each, group, cluster, state, now)
                    or futile.blocker(each)
                    for each in unit
                ]
                if any(blockers):
                    self._block_unit(unit, blockers)
                elif group.group.spec.unit and not _unit_id(unit[0], group) and unit[0].phase is Phase.READY:
                    label = group.group.spec.unit.label
                    self._block(
                        unit, Blocker("multi-host-device", f"it lacks the label {label}, so its unit is not known")
                    )
                else:
                    self._candidates.append(unit)
        self._candidates.sort(key=self._rank)

    def _rank(self, unit: Unit) -> tuple[object, ...]:
        """Drains under way, then broken nodes, then the dearest; of equals, empty ones, which cost no eviction."""
        first = unit[0]
        group = self._state.groups[first.group]
        price = group.group.spec.price_per_hour
        by_price = (-(price or 0), -first.inventory.physical_gpus if price is None else 0)
        since = self._memory.unneeded_since.get(first.info.name, float("inf"))
        busy = any(node.workload for node in unit)
        return not first.draining, first.phase is Phase.READY, by_price, busy, since, first.inventory.utilization

    def run(
        self, awaited: Mapping[NodeInfo, Sequence[Pod]], headroom: Sequence[Pod], upcoming: Iterable[NodeInfo]
    ) -> None:
        """`awaited` has the pending pods that the trial has seated. Headroom is not seated; it may use `coming` too."""
        self._landing = {node.name: list(pods) for node, pods in awaited.items()}
        self._headroom = headroom
        self._on_upcoming = list(upcoming)
        for unit in self._candidates:
            mark = self._cluster.mark()
            if blocker := self._remove(unit):
                self._cluster.roll_back(mark)
                self._block(unit, blocker)

    @cached_property
    def _destinations(self) -> list[NodeInfo]:
        """Nodes that stay anyway, fullest first; then the candidates, least worth removing first."""
        leaving = {node: None for unit in reversed(self._candidates) for node in unit}
        staying = sorted(
            (each for each in self._state.nodes.values() if each not in leaving),
            key=lambda each: -each.inventory.utilization,
        )
        return [node.info for node in (*staying, *leaving) if node.phase is Phase.READY and not node.draining]

    @cached_property
    def _elsewhere(self) -> FirstFit:
        return FirstFit(self._cluster, self._destinations)

    @cached_property
    def _for_headroom(self) -> FirstFit:
        return FirstFit(self._cluster, [*self._destinations, *self._on_upcoming])

    @cached_property
    def _budgets(self) -> PdbTracker:
        return PdbTracker(self._cluster.snapshot)

    def _remove(self, unit: Unit) -> Blocker | None:
        cluster, group = self._cluster, self._state.groups[unit[0].group]
        workloads = {node: node.workload for node in unit}
        pods = [pod for workload in workloads.values() for pod in workload]
        cost = Counter[str]() if unit[0].info.name in self._memory.evicting else self._budgets.evictions_needed(pods)
        if isinstance(cost, Blocker):
            return cost
        if blocker := self._floor(unit, group):
            return blocker
        for node in unit:
            if node_info := cluster.nodes.get(node.info.name):
                cluster.remove_node(node_info)
        cluster.release_claims(pods)
        if blocker := self._crowded_headroom():
            return blocker
        if landing := [pod for node in unit for pod in self._landing.get(node.info.name, ())]:
            return Blocker(
                "needed", f"{counted(len(landing), 'pod')} will land on it: {listed((p.key for p in landing), 2)}"
            )
        batches = batch_up(cluster, pods, as_replacement=True)
        for batch in batches:
            expendable = batch.pods[0].priority < self._state.policy.expendable_pods_priority_cutoff
            if not self._elsewhere.place(batch) and not expendable:
                reason = f": {refusal}" if (refusal := batch.pod_class.refusal or batch.obstacle) else ""
                return Blocker(
                    "no-place-for-pods", f"no other node has a place for pod {batch.unplaced[0].key}{reason}"
                )
        if pods and (blocker := self._crowded_headroom()):
            return blocker

        for node_info, moved in (place for batch in batches for place in batch.placements):
            self._landing.setdefault(node_info.name, []).extend(moved)
        self._budgets.spend(cost)
        self._removed[group.name] += len(unit)
        for node, workload in workloads.items():
            if self._totals:
                self._limits.add(self._totals, self._limits.node_charge(node), -1)
            self.removals.append(self._removal(node, group, workload))
        return None

    def _floor(self, unit: Unit, group: GroupInfo) -> Blocker | None:
        gone, report = self._removed[group.name] + len(unit), group.memory.report
        left, least = min(group.size, len(group.nodes)) - gone, group.group.spec.min_size
        if least and left < least:
            return Blocker("min-size", f"group {group.name} would fall to {left}, under its minSize of {least}")
        if report and report.floor and report.target - gone < report.floor:
            why = f": {report.floor_reason}" if report.floor_reason else ""
            return Blocker(
                "min-size", f"its provider will not shrink group {group.name} under {report.floor} just now{why}"
            )
        for name, bound in self._limits.least.items():
            charge = sum(self._limits.node_charge(node).get(name, 0) for node in unit)
            if charge and self._totals[name] - charge < bound:
                after, floor = show_limit(name, self._totals[name] - charge), show_limit(name, bound)
                return Blocker("limit-min", f"limits.{name} would fall to {after}, under its min of {floor}")
        return None

    def _crowded_headroom(self) -> Blocker | None:
        with self._cluster.trial():
            for batch in batch_up(self._cluster, self._headroom):
                if not self._for_headroom.place(batch):
                    short = (
                        f"headroom {headroom_name(batch.pods[-1])} would be short of {counted(batch.left, 'replica')}"
                    )
                    return Blocker("headroom", f"without it, {short}")
        return None

    def _removal(self, node: NodeState, group: GroupInfo, pods: list[Pod]) -> Removal:
        moving = f"{counted(len(pods), 'pod')} can move"
        if node.phase is Phase.UNREADY:
            reason, summary = "unready", "it is not ready"
        elif node.phase is Phase.FAILED_BOOT:
            lacking = listed(sorted(group.template.required - node.inventory.offered))
            reason, summary = (
                "failed-boot",
                f"it never offered {lacking}" if lacking else "its startup taint never went",
            )
        elif node.phase is Phase.SURPLUS:
            reason, summary = "incomplete-set", "the rest of the nodes that it was bought with are not coming"
        elif pods:
            reason, summary = "underutilized", describe_utilization(node, self._cluster)
        else:
            reason, summary = "empty", "it is empty"
        price, unit = group.group.spec.price_per_hour, _unit_id(node, group)
        summary += f", and {moving}" if pods else ""
        return Removal(node.info.name, group.name, price, reason, summary, [pod.key for pod in pods], unit)

    def _block(self, unit: Unit, blocker: Blocker) -> None:
        self.kept += (Kept(node.info.name, node.group, *blocker) for node in unit)

    def _block_unit(self, unit: Unit, blockers: list[Blocker | None]) -> None:
        for node, blocker in zip(unit, blockers, strict=True):
            if blocker is None:
                anchor = next(other for other, its in zip(unit, blockers, strict=True) if its)
                blocker = Blocker(
                    "multi-host-device", f"its unit goes whole or not at all, and {anchor.info.name} stays"
                )
            self._block([node], blocker)


def _unit_id(node: NodeState, group: GroupInfo) -> str:
    return node.info.labels.get(group.group.spec.unit.label, "") if group.group.spec.unit else ""


def _units(group: GroupInfo) -> Iterable[Unit]:
    if group.group.spec.unit is None:
        return ([node] for node in group.nodes)
    units: dict[object, Unit] = {}
    for node in group.nodes:
        units.setdefault(_unit_id(node, group) or node, []).append(node)
    return units.values()

"""Takes nodes out of a trial, and places their pods on those that stay."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.model.wording import counted, listed
from gpuscale.planning.limits import Limits, show_limit
from gpuscale.planning.placement.batches import batch_up
from gpuscale.planning.placement.first_fit import FirstFit
from gpuscale.planning.placement.headroom import headroom_name
from gpuscale.planning.scale_down.blocking_pods import Blocker
from gpuscale.planning.scale_down.eligibility import Unit
from gpuscale.planning.scale_up.result import ScaleUpResult
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pdbs import PdbTracker
from gpuscale.scheduling.refusal import Refusal


class Rescheduling:
    """Each removal holds together with all the earlier ones."""

    def __init__(
        self,
        cluster: Cluster,
        state: ClusterState,
        memory: ControllerMemory,
        limits: Limits,
        candidates: Sequence[Unit],
        scale_up: ScaleUpResult,
    ) -> None:
        self._cluster = cluster
        self._state = state
        self._memory = memory
        self._limits = limits
        self._candidates = candidates
        self._scale_up = scale_up
        self._landing = {name: list(pods) for name, pods in scale_up.placements.items()}
        self._removed = Counter[str]()
        self._totals = dict(limits.present)

    def remove(self, unit: Unit) -> Blocker | None:
        """With a blocker, the trial is as it was."""
        mark = self._cluster.mark()
        if blocker := self._try_to_remove(unit):
            self._cluster.roll_back(mark)
        return blocker

    @cached_property
    def _destinations(self) -> list[NodeInfo]:
        """Nodes that stay anyway, fullest first; then the candidates, least worth removing first."""
        leaving = {node: None for unit in reversed(self._candidates) for node in unit}
        staying = sorted(
            (n for n in self._state.nodes.values() if n not in leaving), key=lambda n: -n.inventory.utilization
        )
        return [node.info for node in (*staying, *leaving) if node.phase is Phase.READY and not node.draining]

    @cached_property
    def _elsewhere(self) -> FirstFit:
        return FirstFit(self._cluster, self._destinations)

    @cached_property
    def _for_headroom(self) -> FirstFit:
        return FirstFit(self._cluster, [*self._destinations, *self._scale_up.upcoming])

    @cached_property
    def _pdbs(self) -> PdbTracker:
        return PdbTracker(self._cluster.snapshot)

    def _try_to_remove(self, unit: Unit) -> Blocker | None:
        cluster, group = self._cluster, self._state.groups[unit[0].group]
        pods = [pod for node in unit for pod in node.workload]
        cost = Counter[str]() if unit[0].name in self._memory.evicting else self._pdbs.evictions_needed(pods)
        if isinstance(cost, Refusal):
            return Blocker(cost.cause, cost.subject)
        if blocker := self._floor(unit, group):
            return blocker
        for node in unit:
            if info := cluster.nodes.get(node.name):
                cluster.remove_node(info)
        cluster.release_claims(pods)
        if blocker := self._crowded_headroom():
            return blocker
        if landing := [pod.key for node in unit for pod in self._landing.get(node.name, ())]:
            return Blocker("needed", f"{counted(len(landing), 'pod')} will land on it: {listed(landing, 2)}")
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

        for info, moved in (placement for batch in batches for placement in batch.placements):
            self._landing.setdefault(info.name, []).extend(moved)
        self._pdbs.spend(cost)
        self._removed[group.name] += len(unit)
        for node in unit if self._totals else ():
            self._limits.add(self._totals, self._limits.node_charge(node), -1)
        return None

    def _floor(self, unit: Unit, group: GroupInfo) -> Blocker | None:
        gone, report = self._removed[group.name] + len(unit), group.memory.report
        left, least = min(group.size, len(group.nodes)) - gone, group.spec.min_size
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
            for batch in batch_up(self._cluster, self._scale_up.headroom):
                if not self._for_headroom.place(batch):
                    short = f"would be short of {counted(batch.left, 'replica')}"
                    return Blocker("headroom", f"without it, headroom {headroom_name(batch.pods[-1])} {short}")
        return None

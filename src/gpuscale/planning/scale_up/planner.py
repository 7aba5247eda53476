"""Which groups grow, by how much, and for which pods."""

from collections.abc import Sequence

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.pods import Pod
from gpuscale.model.wording import counted
from gpuscale.model.workloads import VolcanoGroup
from gpuscale.planning.placement.batches import placements_of
from gpuscale.planning.placement.headroom import HeadroomPod, headroom_name, headroom_pods
from gpuscale.planning.plan import NewNode, ScaleUp, by_group
from gpuscale.planning.scale_up.closed_nodes import Closed, reopening
from gpuscale.planning.scale_up.demand import pending_pods, sort_pending
from gpuscale.planning.scale_up.demand_placer import DemandPlacer, gang_names
from gpuscale.planning.scale_up.exclusions import Excluded
from gpuscale.planning.scale_up.expected_pods import ExpectedPod, unplaced_in
from gpuscale.planning.scale_up.minimums import grow_to_limit_minimums, grow_to_min_sizes
from gpuscale.planning.scale_up.new_nodes import NewNodes, PlannedNode
from gpuscale.planning.scale_up.nominations import Nominations, Placements
from gpuscale.planning.scale_up.placer import Placer
from gpuscale.planning.scale_up.reasons import explain_wait
from gpuscale.planning.scale_up.result import ScaleUpResult
from gpuscale.planning.scale_up.steps import split_at_step, waiting_for_later
from gpuscale.planning.scale_up.upcoming import add_upcoming_nodes
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.queues.holds import Holds

_MOST_REPLANS = 20


def plan_scale_up(new_nodes: NewNodes, state: ClusterState, memory: ControllerMemory, closed: Closed) -> ScaleUpResult:
    """Leaves its nodes, those of later steps too, and its pending pods in the trial, for scale-down to work around."""
    cluster, unplaced = new_nodes.cluster, set[str]()
    mark, holds = cluster.mark(), Holds(cluster.snapshot)

    def attempt() -> ScaleUpResult:
        with new_nodes.in_any_number_of_steps():
            return _ScaleUp(new_nodes, holds, state, memory, closed).run()

    result = attempt()
    # A PodGroup that can get no nodes must not use up the quota of those behind it.
    for _ in range(_MOST_REPLANS if cluster.snapshot.all(VolcanoGroup) else 0):
        before, unplaced = holds.volcano, unplaced | unplaced_in(result.waiting)
        holds = Holds(cluster.snapshot, unplaced)
        if holds.volcano.held_groups.keys() == before.held_groups.keys():
            break
        cluster.roll_back(mark)
        result = attempt()
    return result


class _ScaleUp:
    def __init__(
        self, new_nodes: NewNodes, holds: Holds, state: ClusterState, memory: ControllerMemory, closed: Closed
    ) -> None:
        self._new_nodes = new_nodes
        self._cluster = cluster = new_nodes.cluster
        self._state = state
        self._batching = memory.batching
        pods = pending_pods(cluster.snapshot)
        self._pending = sort_pending(pods, holds, cluster, state, memory)
        self._gang_names = gang_names(self._pending)
        demands = (*self._pending.demands, *self._pending.booked, *self._pending.checks)
        self._expected: dict[str, Pod] = {p.key: p for each in demands for p in each.pods if type(p) is ExpectedPod}
        for pod in self._expected.values():
            cluster.topology.expect(pod)
        # The pods that replace evicted ones must not be judged against a node, and pods, that are about to go.
        for name, node in state.nodes.items():
            if node.phase is Phase.LEAVING or (node.draining and name in memory.evicting):
                cluster.remove_node(node.info)
                cluster.release_claims([pod for pod in node.pods if pod.metadata.deletion_timestamp])
        options = new_nodes.options
        selective = [pod for pod in (*pods, *self._expected.values()) if pod.spec.node_selector or pod.spec.affinity]
        for option in options if selective else ():
            option.assume_labels_for(selective)
        awaited = {nomination.node for nomination in memory.nominations}
        self._upcoming = {
            node: option.name
            for option in options
            for node in add_upcoming_nodes(cluster, option, awaited, closed.nodes)
        }
        self._nominations = Nominations(memory.nominations, self._upcoming, self._gang_names, cluster)
        nominated = self._nominations.nodes_of(pods)
        draining = reopening(state, memory, closed)
        self._placer = Placer(
            new_nodes, state, self._upcoming, nominated, draining, closed.nodes, packings=memory.packings
        )
        self._demands = DemandPlacer(self._placer, state, self._pending)

    def run(self) -> ScaleUpResult:
        new_nodes, cluster = self._new_nodes, self._cluster
        notes = grow_to_min_sizes(new_nodes)
        self._demands.place_booked()
        self._demands.place_pending()
        self._demands.check_capacity()
        notes += self._placer.expanders.notes
        self._demands.report_waiting()
        self._demands.place_expendable()
        wanted = tuple(dict(self._demands.wanted_by_broken_gangs()).items())
        pods, mark, for_pods = placements_of(self._demands.batches), cluster.mark(), len(new_nodes.planned)
        headroom = self._place_headroom(headroom_pods(cluster.snapshot), wanted, notes)
        notes += grow_to_limit_minimums(new_nodes)

        everything, planned = placements_of(self._demands.batches), list(new_nodes.planned)
        step = self._state.policy.max_nodes_per_step
        now, later = split_at_step(planned, self._demands.batches, self._gang_names, step, cluster)
        scale_ups, bound = scale_ups_for(now, everything), self._lower_bound(now)
        waiting = [*self._demands.waiting, *waiting_for_later(later, pods, step)]
        # Headroom is not tied to where it was placed: keep its nodes, and let scale-down place it again.
        cluster.roll_back(mark)
        for each in planned[for_pods:]:
            new_nodes.add(each.option)
        growing = {self._gang_names.get(key) for key in self._batching}
        left = self._nominations.moved_gangs(pods)
        moved = {
            each.gang.name: each.at_least for each in self._pending.demands if each.gang and each.gang.name in left
        }
        broken = {name: need for name, need in (moved | self._demands.broken_gangs).items() if name not in growing}
        return ScaleUpResult(
            scale_ups=scale_ups,
            waiting=[each for each in waiting if each.pod not in self._batching],
            notes=notes,
            lower_bound=bound,
            placements={node.name: its for node, its in pods.items()},
            headroom=headroom,
            upcoming=[*self._upcoming, *(node for each in new_nodes.planned for node in each.nodes)],
            coming=self._upcoming,
            nominations=self._nominations.still_open(pods, set(broken)),
            new_nodes=[self._nominations.of(node, each.option.name, pods) for each in now for node in each.nodes],
            broken_gangs=broken,
            wanted_by_broken_gangs=wanted,
            occupied={node.name for node in everything},
            schedulable=self._schedulable(pods),
            expected=self._expected,
            requests=self._demands.progress,
            packings=self._placer.expanders.packings.for_next_plan,
        )

    def _place_headroom(self, pods: Sequence[Pod], excluded: Excluded, notes: list[str]) -> list[HeadroomPod]:
        """Returns that which there is room for."""
        if not pods:
            return []
        for pod in pods:
            self._cluster.topology.expect(pod)
        with self._new_nodes.excluding(excluded), self._new_nodes.adding_for("headroom"):
            batches = self._placer.place(pods, preempting=False)
            for batch in batches:
                if batch.left and not self._placer.learn_for(batch):
                    short = f"headroom {headroom_name(batch.pods[-1])} is short of {counted(batch.left, 'replica')}"
                    notes.append(f"{short}: {explain_wait(self._new_nodes, batch)[1]}")
        self._demands.batches |= dict.fromkeys(batches, ())
        return [pod for batch in batches for pod in batch.pods[: batch.done] if isinstance(pod, HeadroomPod)]

    def _lower_bound(self, planned: Sequence[PlannedNode]) -> float | None:
        """It is known where a single packing brought all the nodes."""
        bounds, prices = self._placer.expanders.bounds, [each.option.price for each in planned for _ in each.nodes]
        total = 0.0 if None in prices else sum(filter(None, prices))
        return round(min(bounds[0]), 6) if len(bounds) == 1 and abs(bounds[0][0] - total) < 1e-4 else None

    def _schedulable(self, placements: Placements) -> dict[str, str]:
        found, incomplete = {}, set()
        promised = {pod.key for each in (*self._pending.booked, *self._pending.checks) for pod in each.pods}
        for info, pods in placements.items():
            node = self._state.nodes.get(info.name)
            for pod in pods:
                # A pod that is given room on a node with pods that are ending may have to wait for them.
                waits = pod.key in self._placer.queued or (
                    node and node.has_ending_pods and pod.status.nominated_node_name
                )
                if (
                    node
                    and info is node.info
                    and not waits
                    and pod.key not in self._batching
                    and pod.key not in promised
                ):
                    found[pod.key] = info.name
                elif pod.key in self._gang_names:
                    incomplete.add(self._gang_names[pod.key])
        return {key: node for key, node in found.items() if self._gang_names.get(key) not in incomplete}


def scale_ups_for(planned: Sequence[PlannedNode], placements: Placements) -> list[ScaleUp]:
    def entry(node: NodeInfo) -> NewNode:
        named = [(pod, headroom_name(pod)) for pod in placements.get(node, ())]
        return NewNode([pod.key for pod, room in named if not room], [room for _, room in named if room])

    return by_group(
        ScaleUp(option.name, 1, option.price, [reason], [entry(node)])
        for option, nodes, reason in planned
        for node in nodes
    )

"""The one way to a decision, for a dump, a live cluster and the simulator alike."""

from collections.abc import Iterable

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.state import ClusterState, ClusterStateBuilder
from gpuscale.model.config import StatusRecord
from gpuscale.model.kinds import CONFIGURATION
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.limits import Limits
from gpuscale.planning.plan import Decision, Kept, Plan
from gpuscale.planning.scale_down.planner import ScaleDownPlanner
from gpuscale.planning.scale_up.planner import ScaleUpPlanner
from gpuscale.scheduling.cluster import Cluster

_IGNORED = (*CONFIGURATION, StatusRecord)


class Planner:
    """Reads its snapshot and changes nothing. Used again after the snapshot has moved, it redoes only what changed."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.cluster = Cluster(snapshot)
        self._builder = ClusterStateBuilder(self.cluster)

    def cluster_state(self, memory: ControllerMemory, now: float) -> ClusterState:
        self.cluster.sync()
        return self._builder.build(memory, now)

    def decide(self, state: ClusterState, memory: ControllerMemory, now: float, *, with_bound: bool = True) -> Decision:
        notes = [f"{error}; it is ignored" for error in state.errors]
        notes += [
            f"{struct.__name__}/{key}: {why}; "
            + ("it is ignored" if struct in _IGNORED else "the nodes that it may concern are kept")
            for (struct, key), why in self.snapshot.invalid.items()
        ]
        if reason := state.policy_problem:
            kept = [Kept(name, node.group, "unknown", reason) for name, node in state.nodes.items() if node.group]
            notes.append(f"{reason}, so nothing is added or removed")
            return Decision(Plan(kept=kept, notes=notes), [], [], set(), set(), {})

        cluster = self.cluster
        limits = Limits(state, cluster, memory)
        down = ScaleDownPlanner(cluster, state, limits, memory, now)
        with cluster.trial():
            up = ScaleUpPlanner(cluster, state, limits, memory, now)
            up.new_nodes.wants_bound = with_bound
            up.run()
            awaited, mark, for_pods = up.placements(), cluster.mark(), len(up.new_nodes.planned)
            headroom = up.add_headroom()
            placements, planned, bounds = up.placements(), list(up.new_nodes.planned), list(up.placer.expanders.bounds)
            plan = Plan(up.scale_ups(placements), up.waiting, notes=notes + up.notes)
            nominations = up.open_nominations(awaited)
            bought = [
                up.nomination(node_info, each.option.name, awaited) for each in planned for node_info in each.nodes
            ]
            # Headroom is not tied to where it was seated: keep its nodes, and let scale-down seat it afresh.
            cluster.roll_back(mark)
            for planned_node in planned[for_pods:]:
                up.new_nodes.add(planned_node.option)
            down.run(
                awaited,
                headroom,
                [*up.upcoming, *(node_info for each in up.new_nodes.planned for node_info in each.nodes)],
            )

        leaving = [node for node in state.nodes.values() if node.phase is Phase.LEAVING]
        plan.kept = down.kept + [
            Kept(n.info.name, n.group, "being-removed", "its machine is being deleted") for n in leaving
        ]
        plan.kept.sort(key=lambda kept: kept.node)
        plan.waiting.sort(key=lambda waiting: waiting.pod)
        plan.scale_down = down.removals
        plan.added_price_per_hour = _total(each.price_per_hour for each in plan.scale_up)
        plan.removed_price_per_hour = _total(each.price_per_hour for each in plan.scale_down)
        if len(bounds) == 1 and abs(bounds[0][0] - (plan.added_price_per_hour or 0)) < 1e-4:
            plan.lower_bound = round(min(bounds[0]), 6)
        return Decision(
            plan,
            nominations,
            bought,
            up.broken_gangs,
            {node_info.name for node_info in placements},
            up.schedulable(awaited),
        )


def plan(snapshot: Snapshot, now: float, memory: ControllerMemory | None = None) -> Plan:
    planner, memory = Planner(snapshot), memory or ControllerMemory()
    return planner.decide(planner.cluster_state(memory, now), memory, now).plan


def _total(prices: Iterable[float | None]) -> float | None:
    known = list(prices)
    return None if None in known else round(sum(price or 0.0 for price in known), 6)

"""The one way to a decision, for a dump, a live cluster and the simulator alike."""

from collections.abc import Iterable

from gpuscale.clusterstate.memory import State
from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.state import Survey, Surveyor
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
        self._surveyor = Surveyor(self.cluster)

    def survey(self, state: State, now: float) -> Survey:
        self.cluster.sync()
        return self._surveyor.survey(state, now)

    def decide(self, survey: Survey, state: State, now: float, *, with_bound: bool = True) -> Decision:
        notes = [f"{fault}; it is ignored" for fault in survey.faults]
        notes += [
            f"{struct.__name__}/{key}: {why}; "
            + ("it is ignored" if struct in _IGNORED else "the nodes that it may concern are kept")
            for (struct, key), why in self.snapshot.invalid.items()
        ]
        if reason := survey.policy_problem:
            kept = [Kept(name, facts.group, "unknown", reason) for name, facts in survey.nodes.items() if facts.group]
            notes.append(f"{reason}, so nothing is added or removed")
            return Decision(Plan(kept=kept, notes=notes), [], [], set(), set(), {})

        cluster = self.cluster
        limits = Limits(survey, cluster, state)
        down = ScaleDownPlanner(cluster, survey, limits, state, now)
        with cluster.trial():
            up = ScaleUpPlanner(cluster, survey, limits, state, now)
            up.cart.wants_bound = with_bound
            up.run()
            awaited, mark, for_pods = up.seats(), cluster.mark(), len(up.cart.purchases)
            headroom = up.add_headroom()
            seats, purchases, bounds = up.seats(), list(up.cart.purchases), list(up.server.expanders.bounds)
            plan = Plan(up.scale_ups(seats), up.waiting, notes=notes + up.notes)
            promises = up.open_promises(awaited)
            bought = [up.promise(host, each.offer.name, awaited) for each in purchases for host in each.hosts]
            # Headroom is not tied to where it was seated: keep its nodes, and let scale-down seat it afresh.
            cluster.roll_back(mark)
            for purchase in purchases[for_pods:]:
                up.cart.buy(purchase.offer)
            down.run(awaited, headroom, [*up.arriving, *(host for each in up.cart.purchases for host in each.hosts)])

        leaving = [facts for facts in survey.nodes.values() if facts.phase is Phase.LEAVING]
        plan.kept = down.kept + [
            Kept(f.host.name, f.group, "being-removed", "its machine is being deleted") for f in leaving
        ]
        plan.kept.sort(key=lambda kept: kept.node)
        plan.waiting.sort(key=lambda waiting: waiting.pod)
        plan.scale_down = down.removals
        plan.added_price_per_hour = _total(each.price_per_hour for each in plan.scale_up)
        plan.removed_price_per_hour = _total(each.price_per_hour for each in plan.scale_down)
        if len(bounds) == 1 and abs(bounds[0][0] - (plan.added_price_per_hour or 0)) < 1e-4:
            plan.lower_bound = round(min(bounds[0]), 6)
        return Decision(plan, promises, bought, up.broken_gangs, {host.name for host in seats}, up.schedulable(awaited))


def plan(snapshot: Snapshot, now: float, state: State | None = None) -> Plan:
    planner, state = Planner(snapshot), state or State()
    return planner.decide(planner.survey(state, now), state, now).plan


def _total(prices: Iterable[float | None]) -> float | None:
    known = list(prices)
    return None if None in known else round(sum(price or 0.0 for price in known), 6)

"""What the same work would cost with no autoscaler. Both take each pod to start when it arrives."""

import heapq
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.fit import Fit
from gpuscale.planning.planner import Planner
from gpuscale.planning.state import State
from gpuscale.planning.survey import GroupView
from gpuscale.scheduling.pod_kinds import PodKind
from gpuscale.simulation.jobs import Job
from gpuscale.simulation.results import Yardsticks

Shares = Mapping[Hashable, float]
_FULL = 1 + 1e-9


class _Berth(NamedTuple):
    """A pod's place on a node of one group."""

    rate: float
    """The node's price, by the largest share of it that the pod takes."""
    price: float
    group: str
    shares: Shares


class _Stay(NamedTuple):
    start: float
    end: float
    berths: list[_Berth]
    """Cheapest first."""


def yardsticks(snapshot: Snapshot, jobs: Iterable[Job], start: float, seconds: float) -> Yardsticks:
    """Pods that fit no group, and those on nodes of no group, cost nothing here, as they do in the simulation."""
    planner = Planner(snapshot.copy())
    survey = planner.survey(State(), start)
    berths: dict[PodKind, list[_Berth] | None] = {}
    stays = []
    for job in jobs:
        facts = survey.nodes.get(job.pod.spec.node_name)
        if job.arrival >= seconds or (facts and not facts.group):
            continue
        kind = planner.cluster.kinds.kind_of(job.pod, afresh=True)
        if kind not in berths:
            berths[kind] = _berths(kind, survey.groups.values())
        if (found := berths[kind]) is None:
            return Yardsticks(None, None)
        if found:
            stays.append(_Stay(job.arrival, min(seconds, job.arrival + job.duration * job.runs), found))
    used = sum((stay.end - stay.start) * stay.berths[0].rate for stay in stays)
    return Yardsticks(round(_price_of_peak(stays) * seconds / 3600, 2), round(used / 3600, 2))


def _berths(kind: PodKind, groups: Iterable[GroupView]) -> list[_Berth] | None:
    """None if only groups with no price can hold it."""
    berths, unpriced = [], False
    for view in groups:
        if not view.template.problem and isinstance(fit := view.blueprint.fit(kind, {}), Fit):
            if (price := view.group.spec.price_per_hour) is None:
                unpriced = True
            else:
                berths.append(_Berth(price * max(fit.shares.values()), price, view.name, fit.shares))
    return None if unpriced and not berths else sorted(berths, key=lambda berth: berth[:3])


def _price_of_peak(stays: list[_Stay]) -> float:
    """The hourly price of a cluster that gets a node whenever a pod finds no room, and never gives one back."""
    nodes: dict[str, list[dict[Hashable, float]]] = {}
    leaving: list[tuple[float, int, dict[Hashable, float], Shares]] = []
    price = 0.0
    for order, stay in enumerate(sorted(stays, key=lambda stay: (stay.start, -stay.berths[0].rate))):
        while leaving and leaving[0][0] <= stay.start:
            _, _, left, shares = heapq.heappop(leaving)
            left |= {name: left[name] - share for name, share in shares.items()}
        roomy = (
            (node, berth)
            for berth in stay.berths
            for node in nodes.get(berth.group, ())
            if all(node.get(name, 0) + share <= _FULL for name, share in berth.shares.items())
        )
        node, berth = next(roomy, (None, stay.berths[0]))
        if node is None:
            node = {}
            nodes.setdefault(berth.group, []).append(node)
            price += berth.price
        node |= {name: node.get(name, 0) + share for name, share in berth.shares.items()}
        heapq.heappush(leaving, (stay.end, order, node, berth.shares))
    return price

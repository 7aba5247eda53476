"""What the same work would cost with no autoscaler. Both take each pod to start when it arrives."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from gpuscale.clusterstate.fit import Fit
from gpuscale.clusterstate.memory import State
from gpuscale.clusterstate.state import GroupView
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.planner import Planner
from gpuscale.scheduling.pod_classes import PodKind
from gpuscale.simulation.results import Yardsticks
from gpuscale.simulation.workload.jobs import Job

Load = dict[Hashable, float]
"""Shares of a node's resources and devices."""
_FULL = 1 + 1e-9


class _Berth(NamedTuple):
    """A pod's place on a node of one group."""

    rate: float
    """The node's price, by the largest share of it that the pod takes."""
    price: float
    group: str
    shares: Load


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
    fixed = _price_of_peak(stays) * seconds / 3600
    # The fixed cluster is itself a way to serve the pods, and may pack them better than their cheapest groups do.
    return Yardsticks(round(fixed, 2), round(min(_cost_of_use(stays), fixed), 2))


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


def _cost_of_use(stays: list[_Stay]) -> float:
    """Each pod runs on its cheapest group, and a group is paid for by the fraction of a node, with no delay."""
    events = [(at, sign, stay.berths[0]) for stay in stays for at, sign in ((stay.start, 1), (stay.end, -1))]
    loads: dict[str, Load] = {}
    since: dict[str, float] = {}
    cost = 0.0
    for at, sign, berth in sorted(events, key=lambda event: event[0]):
        load = loads.setdefault(berth.group, {})
        cost += berth.price * max(load.values(), default=0) * (at - since.get(berth.group, at)) / 3600
        _charge(load, berth, sign)
        since[berth.group] = at
    return max(cost, 0.0)


class _Rack:
    """The nodes of one group in the fixed cluster, each as the shares of it that are taken."""

    def __init__(self) -> None:
        self.nodes: list[Load] = []
        self._full: dict[int, int] = {}
        """For each berth, how many nodes at the front are known to have no room for it."""

    def find(self, berth: _Berth) -> Load | None:
        for place in range(self._full.get(id(berth), 0), len(self.nodes)):
            self._full[id(berth)], node = place, self.nodes[place]
            if all(node.get(name, 0) + share <= _FULL for name, share in berth.shares.items()):
                return node
        return None

    def vacate(self, node: Load, berth: _Berth) -> None:
        _charge(node, berth, -1)
        self._full.clear()


def _price_of_peak(stays: list[_Stay]) -> float:
    """The hourly price of a cluster that gets a node whenever a pod finds no room, and never gives one back."""
    racks: defaultdict[str, _Rack] = defaultdict(_Rack)
    leaving: list[tuple[float, int, Load, _Berth]] = []
    price = 0.0
    for order, stay in enumerate(sorted(stays, key=lambda stay: (stay.start, -stay.berths[0].rate))):
        while leaving and leaving[0][0] <= stay.start:
            _, _, left, berth = heapq.heappop(leaving)
            racks[berth.group].vacate(left, berth)
        for berth in stay.berths:
            if (node := racks[berth.group].find(berth)) is not None:
                break
        else:
            node, berth = {}, stay.berths[0]
            racks[berth.group].nodes.append(node)
            price += berth.price
        _charge(node, berth, 1)
        heapq.heappush(leaving, (stay.end, order, node, berth))
    return price


def _charge(load: Load, berth: _Berth, sign: int) -> None:
    load |= {name: load.get(name, 0) + sign * share for name, share in berth.shares.items()}

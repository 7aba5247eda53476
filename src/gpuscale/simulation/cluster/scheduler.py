"""A stand-in for the default scheduler. It shares the planner's filters, but none of its hopes."""

import itertools
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuscale.model.dra import Allocation
from gpuscale.model.meta import Condition
from gpuscale.model.pods import Pod
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.dra.allocator import Grant
from gpuscale.scheduling.gangs import Gang, gang_of, held_back, members_on_nodes
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.pod_classes import PodKind
from gpuscale.simulation.cluster.claims import allocations
from gpuscale.simulation.cluster.controllers import Controllers
from gpuscale.simulation.cluster.preemption import choose_victims
from gpuscale.simulation.cluster.scoring import scores
from gpuscale.simulation.cluster.world import World

_TURNED_DOWN = (Condition("PodScheduled", "False", "Unschedulable"),)


class _Seat(NamedTuple):
    pod: Pod
    node: str
    allocated: Mapping[str, Allocation] | None
    """None if the pod is only nominated, and must wait for room."""
    victims: Sequence[Pod] = ()


class Scheduler:
    def __init__(self, world: World, controllers: Controllers, cluster: Cluster, seed: int) -> None:
        self._world = world
        self._controllers = controllers
        self._cluster = cluster
        self._random = random.Random(seed)
        self._next_host = 0
        self._reserved: dict[str, Host] = {}
        self._hopeless: set[tuple[PodKind, int, str]] = set()
        self.preemptions = 0

    def run(self) -> None:
        """Try each pod that waits once, in queue order."""
        snapshot, cluster = self._world.snapshot, self._cluster
        pending = snapshot.pending_pods()
        if not pending:
            return
        cluster.sync()
        hosts = [cluster.hosts[name] for name in sorted(cluster.hosts)]
        queue = sorted(
            (pod for pod in pending if not held_back(pod, snapshot)), key=lambda p: (-p.priority, p.metadata.created)
        )
        seats: list[_Seat] = []
        self._reserved, self._hopeless = {}, set()
        with cluster.trial():
            for _, equals in itertools.groupby(queue, key=lambda pod: pod.priority):
                seats += self._seat_equals(list(equals), hosts)
        for seat in seats:
            self._carry_out(seat)
        for pod in snapshot.pending_pods():
            if not pod.status.conditions:
                snapshot.put(replace(pod, status=replace(pod.status, conditions=_TURNED_DOWN)))

    def _seat_equals(self, pods: list[Pod], hosts: list[Host]) -> list[_Seat]:
        cluster = self._cluster
        turns: dict[Gang | str, list[Pod]] = {}
        for pod in pods:
            turns.setdefault(gang_of(pod, cluster.snapshot) or pod.key, []).append(pod)
            # A nomination keeps room, though not DRA devices, from pods of this priority and lower.
            if host := cluster.hosts.get(pod.status.nominated_node_name):
                cluster.occupy(cluster.kinds.kind_of(pod), [pod], host)
                self._reserved[pod.key] = host
        seats = []
        for turn, members in turns.items():
            if isinstance(turn, Gang):
                seats += self._seat_gang(turn, members, hosts)
            elif seat := self._seat(members[0], hosts):
                seats.append(seat)
        return seats

    def _seat_gang(self, gang: Gang, pods: list[Pod], hosts: list[Host]) -> list[_Seat]:
        cluster, key = self._cluster, gang.topology_key
        running = members_on_nodes(cluster.snapshot, {pods[0].namespace}).get(gang.name, [])
        need = len(pods) if gang.size is None else gang.size - len(running)
        if need > len(pods) and any((p := self._controllers.progress_of(pod)) and p.pods_made > 1 for pod in pods):
            need = len(pods)  # the others have done their work, and gone
        settled = [cluster.hosts[pod.spec.node_name] for pod in running if pod.spec.node_name in cluster.hosts]
        nominated = [self._reserved[pod.key] for pod in pods if pod.key in self._reserved]
        values = dict.fromkeys(host.labels[key] for host in settled[:1] or (*nominated, *hosts) if key in host.labels)
        for domain in ([h for h in hosts if h.labels.get(key) == value] for value in values) if key else (hosts,):
            mark, self._hopeless = cluster.mark(), set()
            seats = [seat for pod in pods if (seat := self._seat(pod, domain))]
            self._hopeless = set()
            if sum(seat.allocated is not None for seat in seats) >= need:
                return seats
            if len(seats) >= need:
                return [seat._replace(allocated=None) for seat in seats]
            cluster.roll_back(mark)
        return []

    def _seat(self, pod: Pod, hosts: list[Host]) -> _Seat | None:
        cluster = self._cluster
        kind, nominated = cluster.kinds.kind_of(pod), self._reserved.get(pod.key)
        sort = kind, pod.priority, pod.spec.preemption_policy
        if nominated is None and sort in self._hopeless:
            return None
        feasible = []
        if nominated:
            cluster.vacate([pod], nominated)
            feasible = self._feasible(kind, [nominated]) if nominated in hosts else []
        if feasible := feasible or self._feasible(kind, hosts):
            host, grant = self._best(pod, kind, feasible)
            seat = _Seat(pod, host.name, allocations(cluster, pod, kind, host, grant))
            cluster.occupy(kind, [pod], host, grant)
            return seat
        if nominated and any(p.metadata.deletion_timestamp and p.priority < pod.priority for p in nominated.pods):
            cluster.occupy(kind, [pod], nominated)
            return _Seat(pod, nominated.name, None)
        if chosen := choose_victims(cluster, pod, kind, hosts):
            cluster.occupy(kind, [pod], chosen[0])
            return _Seat(pod, chosen[0].name, None, chosen[1])
        if nominated:
            cluster.occupy(kind, [pod], nominated)
        else:
            self._hopeless.add(sort)
        return None

    def _feasible(self, kind: PodKind, hosts: list[Host]) -> list[tuple[Host, Grant]]:
        """In a large cluster the scheduler stops at a share of the nodes, and goes on from there next time."""
        enough = max(100, len(hosts) * max(5, 50 - len(hosts) // 125) // 100)
        first = self._next_host % len(hosts) if len(hosts) > enough else 0
        found = []
        for tried, host in enumerate(hosts[first:] + hosts[:first], 1):
            if isinstance(grant := self._cluster.filters.check(kind, host), Grant):
                found.append((host, grant))
                if len(found) == enough:
                    self._next_host = first + tried
                    break
            elif grant.fatal:
                return []
        return found

    def _best(self, pod: Pod, kind: PodKind, feasible: list[tuple[Host, Grant]]) -> tuple[Host, Grant]:
        if len(feasible) == 1:
            return feasible[0]
        points = scores(self._cluster, pod, kind, [host for host, _ in feasible])
        most = max(points)
        return self._random.choice([each for each, score in zip(feasible, points, strict=True) if score == most])

    def _carry_out(self, seat: _Seat) -> None:
        pod = seat.pod
        if seat.allocated is not None:
            self._controllers.bind(pod, seat.node, seat.allocated)
            return
        self._world.snapshot.put(replace(pod, status=replace(pod.status, nominated_node_name=seat.node)))
        self.preemptions += sum(self._controllers.terminate(victim.key) for victim in seat.victims)

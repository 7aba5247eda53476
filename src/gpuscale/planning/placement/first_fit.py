"""First fit over a list of hosts, without trying each kind of pod on each host."""

import operator
from collections.abc import Iterable
from typing import NamedTuple

from gpuscale.planning.placement.batches import Batch
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.refusal import CLAIMS, UNKNOWN, Refusal

_FAN = 8
_Span = tuple[int, int]
"""The first of a run of hosts, and its length."""
_Room = tuple[float, float]
"""The most CPU and the most memory that any host of a span has free."""
_NONE: _Room = (-1, -1)
_UNSEEN: _Room = (float("inf"), float("inf"))


class _Quest(NamedTuple):
    batch: Batch
    rooms: dict[_Span, _Room]
    need: _Room
    domains: tuple[str, frozenset[str]] | None
    goal: int
    """The search ends once this many of the batch are seated."""


class Seating:
    """Kinds that differ only in CPU and memory form a family. For each family, a tree over the hosts remembers how
    much room each span has left among the hosts that can take it at all, so that full spans are skipped whole."""

    def __init__(self, cluster: Cluster, hosts: Iterable[Host] = ()) -> None:
        self._cluster = cluster
        self._hosts: list[Host] = []
        self._place_of: dict[Host, int] = {}
        self._rooms: dict[object, dict[_Span, _Room]] = {}
        self._noted: dict[_Span, list[dict[_Span, _Room]]] = {}
        self._noticed = len(cluster.regained)
        self._width = _FAN
        self.extend(hosts)

    def extend(self, hosts: Iterable[Host]) -> None:
        for host in hosts:
            self._place_of[host] = len(self._hosts)
            self._hosts.append(host)
            self._forget(host)
        while self._width < len(self._hosts):
            self._width *= _FAN

    def seat(self, batch: Batch) -> bool:
        """Seat as many as fit. Returns whether that is all."""
        kind = batch.kind
        if batch.left and self._hosts and kind.refusal is None:
            regained = self._cluster.regained
            if len(regained) > self._noticed:
                for host in set(regained[self._noticed :]):
                    self._forget(host)
                self._noticed = len(regained)
            others = frozenset(item for item in kind.requests.items() if item[0] not in ("cpu", "memory"))
            need = kind.requests.get("cpu", 0), kind.requests.get("memory", 0)
            neighbourhood = self._cluster.filters.neighbourhood(kind)
            before = -1
            # Under rules about other pods, filling one domain can reopen a host that was passed over.
            while batch.left and (before < 0 or (neighbourhood.keys and batch.done > before)):
                before, domains = batch.done, neighbourhood.open_domains()
                rooms = self._rooms.setdefault((kind.rules, kind.claims, others, domains), {})
                goal = len(batch.pods) if domains is None else batch.done + 1
                self._search(_Quest(batch, rooms, need, domains, goal), 0, self._width)
        return not batch.left

    def _forget(self, host: Host) -> None:
        place, width = self._place_of.get(host), 1
        while place is not None and width <= self._width and self._rooms:
            span = place - place % width, width
            for rooms in self._noted.pop(span, ()):
                del rooms[span]
            width *= _FAN

    def _search(self, quest: _Quest, start: int, width: int) -> _Room:
        """Returns no less than the room that the span has left."""
        batch, rooms, need, _, goal = quest
        step = width // _FAN
        cpu, memory = _NONE
        for at in range(start, min(start + width, len(self._hosts)), step):
            span = at, step
            room = rooms.get(span, _UNSEEN)
            if room[0] >= need[0] and room[1] >= need[1]:
                if room is _UNSEEN:
                    self._noted.setdefault(span, []).append(rooms)
                found = self._search(quest, at, step) if step > 1 else self._try(quest, self._hosts[at])
                room = rooms[span] = min(found[0], room[0]), min(found[1], room[1])
                if batch.done >= goal:
                    return _UNSEEN
            cpu, memory = max(cpu, room[0]), max(memory, room[1])
        return cpu, memory

    def _try(self, quest: _Quest, host: Host) -> _Room:
        batch, _, need, domains, _ = quest
        cluster, kind = self._cluster, batch.kind
        if cluster.hosts.get(host.name) is not host or kind.rules.refusals(host):
            return _NONE
        if domains and host.labels.get(domains[0]) not in domains[1]:
            return _NONE
        if all(map(operator.ge, _room_of(host), need)):
            batch.put(cluster, host)
        if batch.left:
            for name, amount in kind.requests.items():
                if amount > host.free.get(name, 0) and name not in ("cpu", "memory") and name not in kind.through_dra:
                    return _NONE
            if kind.claims or kind.through_dra:
                return self._after_devices(batch, host)
        return _room_of(host)

    def _after_devices(self, batch: Batch, host: Host) -> _Room:
        kind, filters = batch.kind, self._cluster.filters
        answer = filters.devices(kind, host)
        if not isinstance(answer, Refusal):
            return _room_of(host)
        if (answer.fatal or answer.cause == UNKNOWN) and filters.check(kind, host) == answer:
            batch.obstacle = answer
        # Devices beyond the node, and claims shared with other pods, can come free with no change to this host.
        local = all(view.pool.node_name for view in host.views) and not any(use.shared_as for use in kind.claims)
        return _NONE if answer.cause == CLAIMS and not answer.fatal and local else _room_of(host)


def _room_of(host: Host) -> _Room:
    return max(host.free.get("cpu", 0), 0), max(host.free.get("memory", 0), 0)

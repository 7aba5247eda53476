"""The scheduler's view of a snapshot, on which placements can be tried and undone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from gpuscale.model.dra import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice
from gpuscale.model.meta import NodeSelector, node_named
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.storage import CSINode
from gpuscale.scheduling.dra.allocator import Grant
from gpuscale.scheduling.dra.pools import Pool
from gpuscale.scheduling.dra.registry import DeviceRegistry
from gpuscale.scheduling.filters import Filters
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.pod_classes import KindRegistry, PodKind, claims_of
from gpuscale.scheduling.refusal import Refusal
from gpuscale.scheduling.requests import footprint_of
from gpuscale.scheduling.topology.counts import Census

_MOST_KINDS = 50_000  # past this, a long-running process starts its caches over


class Cluster:
    """`sync` follows the snapshot. Every other change belongs inside `trial`, and is undone when that ends."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._undo: list[Callable[[], object]] = []
        self.regained: list[Host] = []
        """Hosts that have got room back during the trial, for searches that remember where there was none."""
        snapshot.take_changes()
        self._rebuild()

    def _rebuild(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.devices = DeviceRegistry(self.snapshot)
        self.census = Census(self.snapshot, self.hosts)
        self.kinds = KindRegistry(self.snapshot, self.census)
        self.filters = Filters(self.snapshot, self.census)
        self._unknown = dict(self.snapshot.unknown)
        self._refresh(self.snapshot.all(Node))
        for pod in self.snapshot.pods_on("").values():
            if pod.spec.affinity:
                self.census.expect(pod)

    def sync(self) -> None:
        """Catch up with the snapshot, at a cost in step with what changed."""
        changes = self.snapshot.take_changes()
        self.regained = []
        if (
            any(type(old or new) in (DeviceClass, DeviceTaintRule) for old, new in changes)
            or self._unknown != self.snapshot.unknown
            or len(self.kinds) + self.census.repeller_count > _MOST_KINDS
        ):
            self._rebuild()
            return
        self.census.forget_tallies()
        touched: set[str] = set()
        for old, new in changes:
            for obj in (old, new):
                if isinstance(obj, Pod):
                    touched.add(obj.spec.node_name)
                elif isinstance(obj, Node | CSINode):
                    touched.add(obj.name)
            if isinstance(new, Pod):
                self.census.expect(new)
            elif isinstance(old, ResourceSlice | None) and isinstance(new, ResourceSlice | None):
                self.devices.note_slice(old, new)
            elif isinstance(old, ResourceClaim | None) and isinstance(new, ResourceClaim | None):
                self.devices.note_claim(old, new)
        reached = self.devices.settle()
        self._refresh(sorted(touched | (set(self.hosts) if reached is None else reached)))

    def _refresh(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.hosts:
                self._leave(self.hosts[name])
            if node := self.snapshot.get(Node, name):
                views = self.devices.views_from(name, node.metadata.labels)
                self._enter(Host(node, self.snapshot.pods_on(name).values(), views))

    def _enter(self, host: Host) -> None:
        self.hosts[host.name] = host
        self.census.note_host(host, 1)

    def _leave(self, host: Host) -> None:
        del self.hosts[host.name]
        self.census.note_host(host, -1)

    @contextmanager
    def trial(self) -> Iterator[None]:
        mark = self.mark()
        try:
            yield
        finally:
            self.roll_back(mark)

    def mark(self) -> int:
        return len(self._undo)

    def roll_back(self, mark: int) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()

    def on_roll_back(self, undo: Callable[[], object]) -> None:
        """Lets a planner's own bookkeeping be undone with the placements it describes."""
        self._undo.append(undo)

    def add_host(self, node: Node, pools: Iterable[Pool] = (), pods: Iterable[Pod] = ()) -> Host:
        host = Host(node, pods, self.devices.views_from(node.name, node.metadata.labels, pools))
        self._enter(host)
        self._undo.append(partial(self._leave, host))
        return host

    def remove_host(self, host: Host) -> None:
        self._leave(host)
        self._undo += partial(self._enter, host), partial(self.regained.append, host)

    def place(self, kind: PodKind, pods: Sequence[Pod], host: Host, start: int, stop: int) -> int:
        """Put as many of `pods[start:stop]` on the host as fit. Returns how many."""
        stop = min(stop, len(pods))
        if self.filters.only_counts(kind):
            count = min(self.filters.room(kind, host), stop - start)
            if count:
                self.occupy(kind, pods[start : start + count], host)
            return count
        for at in range(start, stop):
            grant = self.filters.check(kind, host)
            if isinstance(grant, Refusal):
                return at - start
            self.occupy(kind, pods[at : at + 1], host, grant)
        return stop - start

    def occupy(self, kind: PodKind, pods: Sequence[Pod], host: Host, grant: Grant | None = None) -> None:
        """Put pods on a host without asking whether they fit."""
        self._remember(host)
        free = host.free = dict(host.free)
        for name, amount in kind.requests.items():
            free[name] = free.get(name, 0) - amount * len(pods)
        host.pods = [*host.pods, *pods]
        host.ports += kind.footprint.ports * len(pods)
        if kind.attachments and host.attachments_left:
            asked = dict(kind.attachments)
            host.attachments_left = {d: n - asked.get(d, 0) * len(pods) for d, n in host.attachments_left.items()}
        self.census.note_pods(pods, host, 1)
        self._undo.append(partial(self.census.note_pods, pods, host, -1))
        if grant and grant.picks:
            self._take(kind, host, grant)

    def _take(self, kind: PodKind, host: Host, grant: Grant) -> None:
        for view, ledger in zip(host.views, grant.ledgers, strict=True):
            self._undo.append(partial(setattr, view.pool, "ledger", view.pool.ledger))
            view.pool.ledger = ledger
        for place, use in enumerate(self.filters.unallocated(kind)):
            if use.shared_as:
                self._set_reach(use.shared_as, claim_reach(grant, place, host))

    def vacate(self, pods: Sequence[Pod], host: Host) -> None:
        """Take pods off a host, and free the claims that no other pod uses."""
        self._remember(host)
        self.regained.append(host)
        leaving = set(map(id, pods))
        host.pods = [pod for pod in host.pods if id(pod) not in leaving]
        free = host.free = dict(host.free)
        for pod in pods:
            for name, amount in footprint_of(pod).requests.items():
                free[name] += amount
        host.ports = tuple(port for pod in host.pods for port in footprint_of(pod).ports) if host.ports else ()
        self.census.note_pods(pods, host, -1)
        self._undo.append(partial(self.census.note_pods, pods, host, 1))
        self.release_claims(pods)

    def release_claims(self, pods: Sequence[Pod]) -> None:
        holding = [pod for pod in pods if pod.spec.resource_claims or pod.status.extended_resource_claim_status]
        names = {pod.name for pod in holding}
        for claim in {c.key: c for pod in holding for c in claims_of(pod, self.snapshot)}.values():
            if claim.key not in self.filters.trial_reach and all(c.name in names for c in claim.status.reserved_for):
                self.release_claim(claim)

    def release_claim(self, claim: ResourceClaim) -> None:
        self._set_reach(claim.key, None)
        for result in claim.results:
            if pool := self.devices.pools.get((result.driver, result.pool)):
                self._undo.append(partial(setattr, pool, "ledger", pool.ledger))
                pool.book([result], -1)

    def _set_reach(self, key: str, reach: tuple[NodeSelector, ...] | None) -> None:
        reaches = self.filters.trial_reach
        self._undo.append(
            partial(reaches.__setitem__, key, reaches[key]) if key in reaches else partial(reaches.pop, key)
        )
        reaches[key] = reach

    def _remember(self, host: Host) -> None:
        state = host.free, host.pods, host.ports, host.attachments_left

        def restore() -> None:
            host.free, host.pods, host.ports, host.attachments_left = state
            self.regained.append(host)

        self._undo.append(restore)


def claim_reach(grant: Grant, claim: int, host: Host) -> tuple[NodeSelector, ...]:
    """What a node must match to use one of the claims of a grant."""
    selectors = []
    for pick in grant.picks:
        if pick.claim == claim:
            pool = host.views[pick.view].pool
            pinned = pool.layout.devices[pick.place].binds_to_node
            selectors.append(node_named(host.name) if pinned else pool.reach_of(pick.place))
    return tuple(dict.fromkeys(selector for selector in selectors if selector))

"""The scheduler's default filters, in its order."""

from collections.abc import Iterator

from gpuscale.model.dra import ResourceClaim
from gpuscale.model.meta import NodeSelector
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.dra.allocator import Grant, allocate
from gpuscale.scheduling.dra.claims import ResolvedClaim
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.pod_classes import ClaimUse, PodKind
from gpuscale.scheduling.refusal import CLAIMS, INSUFFICIENT, UNKNOWN, Refusal
from gpuscale.scheduling.topology.counts import Census
from gpuscale.scheduling.topology.filters import Neighbourhood
from gpuscale.scheduling.volumes import attachments_left

_NO_DEVICES = Grant()
_REMEMBERED = 100_000
_MOST_RUNAWAYS = 3


class Filters:
    def __init__(self, snapshot: Snapshot, census: Census) -> None:
        self._snapshot = snapshot
        self._census = census
        self.trial_reach: dict[str, tuple[NodeSelector, ...] | None] = {}
        """Claims that a trial has allocated, with where they can be used; or with None, freed."""
        self._answers: dict[object, Grant | Refusal] = {}
        self._runaways: dict[object, list[Refusal]] = {}

    def check(self, kind: PodKind, host: Host) -> Grant | Refusal:
        """The devices that the pod would get, or the first reason that it cannot go here."""
        refusal = self.refusal_when_alone(kind, host)
        if refusal is None and (neighbourhood := self.neighbourhood(kind)).keys:
            refusal = neighbourhood.spread_refusal(host) or neighbourhood.affinity_refusal(host)
        return refusal or self.devices(kind, host)

    def refusal_when_alone(self, kind: PodKind, host: Host) -> Refusal | None:
        """Leaves aside devices, and the rules about other pods."""
        if kind.refusal:
            return kind.refusal
        static = kind.rules.refusals(host)
        return static[0] if static else next(self._shortages(kind, host), None)

    def refusals(self, kind: PodKind, host: Host) -> list[Refusal]:
        """Every reason, not only the first."""
        neighbourhood = self.neighbourhood(kind)
        later = neighbourhood.spread_refusal(host), neighbourhood.affinity_refusal(host), self.devices(kind, host)
        return [*kind.rules.refusals(host), *self._shortages(kind, host), *(r for r in later if isinstance(r, Refusal))]

    def only_counts(self, kind: PodKind) -> bool:
        """Whether the number that fit on a node is a matter of dividing its free resources."""
        return not (
            kind.claims or kind.through_dra or kind.footprint.ports or kind.attachments or self.neighbourhood(kind).keys
        )

    def room(self, kind: PodKind, host: Host) -> int:
        """How many fit, for a kind that `only_counts`."""
        if kind.refusal or kind.rules.refusals(host):
            return 0
        free = host.free
        return max(0, min([free.get(name, 0) // amount for name, amount in kind.requests.items()]))

    def neighbourhood(self, kind: PodKind) -> Neighbourhood:
        if kind.neighbourhood is None or kind.neighbourhood.version != self._census.version:
            kind.neighbourhood = Neighbourhood(kind.sample, kind.rules, self._census, self._snapshot)
        return kind.neighbourhood

    def _shortages(self, kind: PodKind, host: Host) -> Iterator[Refusal]:
        for port in kind.footprint.ports:
            if any(map(port.clashes, host.ports)):
                yield Refusal("host-port", f"{port.port}/{port.protocol}")
                break
        free = host.free
        for name, amount in kind.requests.items():
            if amount > free.get(name, 0) and (name not in kind.through_dra or host.allocatable.get(name)):
                yield Refusal(INSUFFICIENT, name, amount, free.get(name, 0))
        for driver, count in kind.attachments:
            left = attachments_left(host, self._snapshot).get(driver, count)
            if count > left:
                yield Refusal(INSUFFICIENT, f"{driver} volume attachments", count, left)

    def reach(self, claim_key: str) -> tuple[NodeSelector, ...] | None:
        """What a node must match to use this claim, or None if it is not allocated."""
        if claim_key in self.trial_reach:
            return self.trial_reach[claim_key]
        claim = self._snapshot.get(ResourceClaim, claim_key)
        if claim is None or claim.status.allocation is None:
            return None
        selector = claim.status.allocation.node_selector
        return (selector,) if selector else ()

    def unallocated(self, kind: PodKind) -> list[ClaimUse]:
        return [use for use in kind.claims if not use.shared_as or self.reach(use.shared_as) is None]

    def claims_to_allocate(self, kind: PodKind, host: Host) -> tuple[ResolvedClaim, ...]:
        claims = [use.claim for use in self.unallocated(kind)]
        claims += [claim for name, claim in kind.through_dra.items() if not host.allocatable.get(name)]
        return tuple(claims)

    def devices(self, kind: PodKind, host: Host) -> Grant | Refusal:
        if not kind.claims and not kind.through_dra:
            return _NO_DEVICES
        for use in kind.claims:
            for selector in (self.reach(use.shared_as) or ()) if use.shared_as else ():
                if not selector.matches(host.name, host.labels):
                    return Refusal(CLAIMS, f"its claim {use.shared_as} is allocated for nodes with {selector}")
        claims = self.claims_to_allocate(kind, host)
        if not claims:
            return _NO_DEVICES
        key = (
            claims,
            *[(v.pool.layout, v.pool.ledger, v.pool.problem and v.pool, v.listed, v.visible) for v in host.views],
        )
        answer = self._answers.get(key)
        if answer is None:
            if len(self._answers) > _REMEMBERED:
                self._answers.clear()
                self._runaways.clear()
            answer = self._answers[key] = self._allocate(claims, host)
        return answer

    def _allocate(self, claims: tuple[ResolvedClaim, ...], host: Host) -> Grant | Refusal:
        """A search that ran away a few times is not begun again on every other node."""
        runaways = self._runaways.get(claims, [])
        if len(runaways) >= _MOST_RUNAWAYS:
            return runaways[0]
        answer = next((claim.refusal for claim in claims if claim.refusal), None) or allocate(claims, host.views)
        if isinstance(answer, Refusal) and answer.cause == UNKNOWN and "cut off" in answer.subject:
            self._runaways[claims] = [*runaways, answer]
        return answer

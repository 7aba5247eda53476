"""The DRA allocator. Like the scheduler's, it goes depth first and takes the first devices that fit, in slice order.

It predicts what the scheduler will choose, which is not always the best choice. Its shortcuts skip only branches that
hold no solution. They are off while a selector can fail, so that the failure is met where the scheduler meets it.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from gpuscale.model.dra import MAX_DEVICES_PER_CLAIM
from gpuscale.scheduling.dra.claims import ResolvedClaim, ResolvedRequest
from gpuscale.scheduling.dra.layout import DeviceUsage, consumption, indexes
from gpuscale.scheduling.dra.pools import View
from gpuscale.scheduling.refusal import CLAIMS, UNKNOWN, Refusal

MAX_STEPS = 50_000
MAX_DEVICES_PER_POD = 200  # the search recurses once for each

_NO_FIT = Refusal(CLAIMS)
_Seen = tuple[frozenset[tuple[str, object]] | None, ...]
"""For each constraint of a claim: the values still common to its devices, or for `distinct` those used up."""


class AllocatedSlot(NamedTuple):
    claim: int
    need: ResolvedRequest
    view: int
    device: int
    share: tuple[int, ...] | None


class DeviceAllocation(NamedTuple):
    picks: tuple[AllocatedSlot, ...] = ()
    usages: tuple[DeviceUsage, ...] = ()
    """For each view, its pool's usage afterwards."""
    guessed: bool = False
    """It rests on an attribute that only a real node can show."""


class _StopError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


def allocate(
    claims: Sequence[ResolvedClaim], views: Sequence[View], *, constrained: bool = True
) -> DeviceAllocation | Refusal:
    try:
        return _Search(claims, views, constrained).run()
    except _StopError as stop:
        return stop.refusal


class _Search:
    def __init__(self, claims: Sequence[ResolvedClaim], views: Sequence[View], constrained: bool) -> None:
        self.claims = claims
        self.views = views
        self.constrained = constrained
        self.usages = [view.pool.usage for view in views]
        self.requests = [(i, options) for i, claim in enumerate(claims) for options in claim.requests]
        self.needs = [need for _, options in self.requests for need in options]
        self.picks: list[AllocatedSlot] = []
        self.steps = 0
        self.everything = {need: self._all_matches(need) for need in self.needs if need.count is None}
        self.can_fail = any(
            view.listed >> index & 1
            for view in views
            for need in self.needs
            for index in view.pool.layout.verdicts(need).errors
        )

    def run(self) -> DeviceAllocation | Refusal:
        for claim in self.claims:
            least = sum(min(self._count(need) for need in options) for options in claim.requests)
            if least > MAX_DEVICES_PER_CLAIM:
                reason = f"a claim would take {least} devices, and one can hold {MAX_DEVICES_PER_CLAIM}"
                return Refusal(CLAIMS, reason, fatal=True)
        if not (self.can_fail or self._plausible()) or not self._request(0, ()):
            return _NO_FIT
        usages = [view.pool.usage for view in self.views]
        guessed = False
        for claim_place, need, v, index, share in self.picks:
            layout = self.views[v].pool.layout
            if not need.admin:
                usages[v] = _entered(usages[v], index, share)
            if layout.unknown:
                constraints = (self.claims[claim_place].constraints[c] for c in need.constraints)
                guessed |= bool(layout.verdicts(need).guessed >> index & 1) or any(
                    self._unknown(v, c.match_attribute or c.distinct_attribute) for c in constraints
                )
        return DeviceAllocation(tuple(self.picks), tuple(usages), guessed)

    def _count(self, need: ResolvedRequest) -> int:
        return len(self.everything[need]) if need.count is None else need.count

    def _all_matches(self, need: ResolvedRequest) -> list[tuple[int, int]]:
        matches = []
        for v, view in enumerate(self.views):
            if view.pool.problem:
                reason = f"it asks for all devices, but in pool {view.pool} {view.pool.problem}"
                raise _StopError(Refusal("pool-incomplete", reason, fatal=True))
            verdicts = view.pool.layout.verdicts(need)
            for index, error in verdicts.errors.items():
                if view.listed >> index & 1:
                    raise _StopError(error)
            matches += [(v, p) for p in indexes(verdicts.sized & view.visible) if self._share(need, v, p) is not False]
        return matches

    def _plausible(self) -> bool:
        """False where the requests with no alternative need more devices or counters than the node has left."""
        wanted: dict[tuple[int, ...], int] = {}
        drawn: dict[str, int] = {}
        for _, (need, *others) in self.requests:
            if others or need.count is None or need.admin:
                continue
            free = tuple(self._free(need, v) for v in range(len(self.views)))
            devices = [
                view.pool.layout.devices[p] for view, m in zip(self.views, free, strict=True) for p in indexes(m)
            ]
            if not devices:
                return False
            if any(device.allow_multiple_allocations for device in devices):
                continue
            wanted[free] = wanted.get(free, 0) + need.count
            if wanted[free] > len(devices):
                return False
            if devices[0].consumes_counters and (need.count > 1 or len(self.requests) > 1):
                for name in {name for use in devices[0].consumes_counters for name in use.counters}:
                    drawn[name] = drawn.get(name, 0) + need.count * min(
                        sum(use.counters[name].value.nano for use in d.consumes_counters if name in use.counters)
                        for d in devices
                    )
        return all(amount <= self._counter_total(name) for name, amount in drawn.items() if amount)

    def _counter_total(self, name: str) -> int:
        return sum(
            max(view.pool.layout.counters_left(counter_set, usage.busy).get(name, 0), 0)
            for view, usage in zip(self.views, self.usages, strict=True)
            for counter_set in view.pool.layout.counters
        )

    def _free(self, need: ResolvedRequest, v: int) -> int:
        view = self.views[v]
        if view.pool.problem:
            return 0
        return view.pool.layout.verdicts(need).usable & view.visible & ~(0 if need.admin else self.usages[v].taken)

    def _request(self, r: int, seen: _Seen) -> bool:
        if r == len(self.requests):
            return True
        claim, options = self.requests[r]
        if r == 0 or self.requests[r - 1][0] != claim:
            seen = (None,) * len(self.claims[claim].constraints)
        held = sum(pick.claim == claim for pick in self.picks)
        for need in options:
            count = self._count(need)
            if 0 < count <= MAX_DEVICES_PER_CLAIM - held:
                candidates = self.everything[need] if need.count is None else list(self._candidates(need))
                if self._devices(r, need, candidates, 0, count, seen):
                    return True
        return False

    def _candidates(self, need: ResolvedRequest) -> Iterator[tuple[int, int]]:
        for v, view in enumerate(self.views):
            mask = self._free(need, v)
            if self.can_fail and not view.pool.problem:
                failing = sum(1 << index for index in view.pool.layout.verdicts(need).errors)
                mask |= failing & view.listed & ~(0 if need.admin else self.usages[v].taken)
            yield from ((v, index) for index in indexes(mask))

    def _devices(
        self, r: int, need: ResolvedRequest, candidates: list[tuple[int, int]], start: int, left: int, seen: _Seen
    ) -> bool:
        """Take `left` more of the candidates from `start` on, then go on to the next request."""
        if left == 0:
            return self._request(r + 1, seen)
        claim = self.requests[r][0]
        stop = len(candidates) if self.can_fail and need.count else len(candidates) - left + 1
        tried: set[object] = set()
        for at in range(start, stop):
            self._step()
            v, index = candidates[at]
            share = self._admit(claim, need, v, index)
            if share is False:
                continue
            after = self._constrain(claim, need, v, index, seen)
            if after is None:
                if need.count is None:
                    reason = f"request {need.name} asks for all devices, and they do not all meet its constraints"
                    raise _StopError(Refusal("constraint-unsatisfied", reason, fatal=True))
                continue
            if tried and self._likeness(v, index) in tried:
                continue
            before = self.usages[v]
            self.usages[v] = _entered(before, index, share)
            self.picks.append(AllocatedSlot(claim, need, v, index, share))
            if self._devices(r, need, candidates, at + 1, left - 1, after):
                return True
            self.picks.pop()
            self.usages[v] = before
            tried.add(self._likeness(v, index))
        return False

    def _step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise _StopError(
                Refusal(UNKNOWN, f"the search for its devices was cut off after {MAX_STEPS:,} steps", cut_off=True)
            )
        if len(self.picks) + len(self.requests) > MAX_DEVICES_PER_POD:
            raise _StopError(Refusal(UNKNOWN, f"it asks for over {MAX_DEVICES_PER_POD // 2} devices"))

    def _admit(self, claim: int, need: ResolvedRequest, v: int, index: int) -> tuple[int, ...] | Literal[False] | None:
        """False if the device cannot be had; else the share to take, or None for all of it."""
        layout, usage = self.views[v].pool.layout, self.usages[v]
        verdicts = layout.verdicts(need)
        if need.admin:
            if any(pick.claim == claim and pick[2:] == (v, index, None) for pick in self.picks):
                return False
        elif usage.taken >> index & 1:
            return False
        if index in verdicts.errors:
            raise _StopError(verdicts.errors[index])
        share = self._share(need, v, index)
        if share is False or not verdicts.usable >> index & 1:
            return False
        busy = usage.busy
        already_charged = share is not None and busy >> index & 1
        return share if already_charged or layout.short_counter(index, busy) is None else False

    def _share(self, need: ResolvedRequest, v: int, index: int) -> tuple[int, ...] | Literal[False] | None:
        device = self.views[v].pool.layout.devices[index]
        if not device.allow_multiple_allocations:
            return None
        share = consumption(device, need)
        if share is None:
            return False
        amounts = zip(share, self.usages[v].shared(index), device.capacity.values(), strict=False)
        return share if all(more + used <= capacity.value.nano for more, used, capacity in amounts) else False

    def _constrain(self, claim: int, need: ResolvedRequest, v: int, index: int, seen: _Seen) -> _Seen | None:
        if not need.constraints or not self.constrained:
            return seen
        layout = self.views[v].pool.layout
        after = list(seen)
        for c in need.constraints:
            constraint = self.claims[claim].constraints[c]
            name = constraint.match_attribute or constraint.distinct_attribute
            if self._unknown(v, name):
                continue
            attribute = layout.devices[index].attribute(layout.driver, name)
            if attribute is None:
                return None
            members, before = attribute.members(), seen[c]
            if before is None:
                after[c] = members
            elif bool(before & members) != bool(constraint.match_attribute):
                return None
            else:
                after[c] = before & members if constraint.match_attribute else before | members
        return tuple(after)

    def _unknown(self, v: int, attribute: str) -> bool:
        layout = self.views[v].pool.layout
        return attribute in layout.unknown or attribute.removeprefix(f"{layout.driver}/") in layout.unknown

    def _likeness(self, v: int, index: int) -> object:
        """Equal for devices that no request or constraint tells apart: where one led nowhere, so will the other."""
        layout = self.views[v].pool.layout
        device = layout.devices[index]
        if self.can_fail or self.everything or device.consumes_counters or device.allow_multiple_allocations:
            return v, index
        names = (c.match_attribute or c.distinct_attribute for claim in self.claims for c in claim.constraints)
        return (
            v,
            self.usages[v].taken >> index & 1,
            *(layout.verdicts(need).usable >> index & 1 for need in self.needs),
            *(device.attribute(layout.driver, name) for name in names),
        )


def _entered(usage: DeviceUsage, index: int, share: tuple[int, ...] | None) -> DeviceUsage:
    return DeviceUsage(usage.taken | 1 << index, usage.shares) if share is None else usage.with_share(index, share)

"""The devices of a pool, apart from who holds them. Sets of devices are bit masks over their places."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from gpuscale.model.cache import BoundedCache
from gpuscale.model.dra import Attribute, Capacity, Device, SliceContents
from gpuscale.model.meta import first_untolerated
from gpuscale.scheduling.dra.claims import ResolvedRequest
from gpuscale.scheduling.refusal import UNKNOWN, Refusal


def indexes(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class DeviceUsage(NamedTuple):
    """What is in use in a pool. It is a value, so undoing an allocation is putting the old one back."""

    taken: int = 0
    shares: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """For each shared device in use: its place, and its number of shares followed by the use of each capacity."""

    @property
    def busy(self) -> int:
        return self.taken | sum(1 << index for index, _ in self.shares) if self.shares else self.taken

    def shared(self, index: int) -> tuple[int, ...]:
        """How much of each capacity of this device is consumed."""
        return next((amounts[1:] for held, amounts in self.shares if held == index), ())

    def with_share(self, index: int, amounts: Sequence[int], sign: int = 1) -> "DeviceUsage":
        shares = dict(self.shares)
        before = shares.pop(index, (0,) * (len(amounts) + 1))
        after = tuple(old + sign * new for old, new in zip(before, (1, *amounts), strict=True))
        if after[0] > 0:
            shares[index] = after
        return DeviceUsage(self.taken, tuple(sorted(shares.items())))


class Verdicts(NamedTuple):
    """How the devices of a layout stand to one need."""

    selected: int
    """Pass the class's and the request's selectors."""
    sized: int
    """Selected, and could give the capacity asked for."""
    usable: int
    """Sized, with no taint in the way."""
    guessed: int
    """Selected only if an attribute that is not known yet turns out right."""
    errors: Mapping[int, Refusal]


class Layout:
    """Nodes with equal devices share one, and so share the work of matching them."""

    def __init__(self, slices: Sequence[SliceContents], unknown: Mapping[str, Attribute] | None = None) -> None:
        slices = _scoped(slices)
        self.driver = slices[0].driver
        self.devices = tuple(device for contents in slices for device in contents.devices)
        self.unknown = unknown or {}
        """Attributes that a predicted device may have, each with a sample of its type."""
        self.everything = (1 << len(self.devices)) - 1
        self.index_of = {device.name: index for index, device in enumerate(self.devices)}
        sets = [counter_set for contents in slices for counter_set in contents.shared_counters]
        self.counters = {s.name: {name: c.value.nano for name, c in s.counters.items()} for s in sets}
        self.consumers = dict.fromkeys(self.counters, 0)
        """The devices that draw on each counter set."""
        self.problem = ""
        """Why the scheduler ignores this pool."""
        if len(self.index_of) < len(self.devices):
            self.problem = "two of its devices have the same name"
        elif len(self.counters) < len(sets):
            self.problem = "two of its counter sets have the same name"
        for index, device in enumerate(self.devices):
            for use in device.consumes_counters:
                if use.counter_set in self.counters and use.counters.keys() <= self.counters[use.counter_set].keys():
                    self.consumers[use.counter_set] |= 1 << index
                else:
                    self.problem = f"device {device.name} consumes a counter that set {use.counter_set} does not define"
        self._verdicts = BoundedCache[bytes, Verdicts](5_000)
        self._left = BoundedCache[tuple[str, int], dict[str, int]](50_000)

    @cached_property
    def waits_for_binding(self) -> bool:
        return any(device.binding_conditions for device in self.devices)

    def counters_left(self, counter_set: str, busy: int) -> dict[str, int]:
        key = counter_set, busy & self.consumers[counter_set]
        left = self._left.get(key)
        if left is None:
            left = self._left.keep(key, dict(self.counters[counter_set]))
            for index in indexes(key[1]):
                for use in self.devices[index].consumes_counters:
                    if use.counter_set == counter_set:
                        for name, counter in use.counters.items():
                            left[name] = left.get(name, 0) - counter.value.nano
        return left

    def short_counter(self, index: int, busy: int) -> tuple[str, str] | None:
        """The set and counter that this device would overdraw."""
        for use in self.devices[index].consumes_counters:
            left = self.counters_left(use.counter_set, busy)
            for name, counter in use.counters.items():
                if counter.value.nano > left[name]:
                    return use.counter_set, name
        return None

    def verdicts(self, need: ResolvedRequest) -> Verdicts:
        found = self._verdicts.get(need.key)
        if found is None:
            found = self._verdicts.keep(need.key, self._judge(need))
        return found

    def _judge(self, need: ResolvedRequest) -> Verdicts:
        selected = sized = usable = guessed = 0
        errors = {}
        for index, device in enumerate(self.devices):
            answer = self.select((*need.class_selectors, *need.selectors), device)
            if isinstance(answer, Refusal):
                errors[index] = answer
            elif answer is not False:
                bit = 1 << index
                selected |= bit
                guessed |= bit if answer is None else 0
                if consumption(device, need) is not None:
                    sized |= bit
                    usable |= bit if first_untolerated(device.taints, need.tolerations) is None else 0
                if feature := _unmodelled(device):
                    errors[index] = Refusal(
                        UNKNOWN, f"device {device.name} has {feature}, which gpuscale does not model"
                    )
        return Verdicts(selected, sized, usable, guessed, errors)

    def select(self, expressions: Sequence[str], device: Device) -> bool | Refusal | None:
        """Whether the device passes every selector. None means that only a real node can tell."""
        from gpuscale.scheduling.dra.cel.program import Failure, compile_expression

        answer: bool | None = True
        for expression in expressions:
            program = compile_expression(expression)
            result = program.test(self.driver, device, self.unknown)
            if isinstance(result, Failure):
                selector = f"the selector `{expression[:200]}`"
                uncompiled = result.compile_error and f"{selector} does not compile: {result.compile_error}"
                reason = f"{selector} fails on device {device.name}: {result.message}"
                return Refusal(
                    UNKNOWN if result.unknown else "selector-error",
                    reason,
                    fatal=not result.unknown,
                    cut_off=result.cut_off,
                    compile_error=uncompiled,
                )
            if any(map(program.reads, self.unknown)) and (
                program.reading.tests_presence or program.test(self.driver, device) != result
            ):
                answer = None
            elif not result:
                return False
        return answer


def _scoped(slices: Sequence[SliceContents]) -> Sequence[SliceContents]:
    """In 1.34 a counter set is named only within its slice, so two slices of a pool may use one name."""
    names = [each.name for contents in slices for each in contents.shared_counters]
    if len(set(names)) == len(names) or not all(contents.devices for contents in slices):
        return slices

    def renamed(device: Device, i: int) -> Device:
        uses = (replace(use, counter_set=f"{use.counter_set}@{i}") for use in device.consumes_counters)
        return replace(device, consumes_counters=tuple(uses))

    return [
        replace(
            contents,
            devices=tuple(renamed(device, i) for device in contents.devices),
            shared_counters=tuple(replace(each, name=f"{each.name}@{i}") for each in contents.shared_counters),
        )
        for i, contents in enumerate(slices)
    ]


def _unmodelled(device: Device) -> str:
    if device.node_allocatable_resources or device.node_allocatable_resource_mappings:
        return "node-allocatable resources"
    return "compatibility groups" if any(use.compatibility_groups for use in device.consumes_counters) else ""


def consumption(device: Device, need: ResolvedRequest) -> tuple[int, ...] | None:
    """What the need would take of each capacity of an idle device, or None if the device cannot serve it."""
    if not need.capacity.keys() <= device.capacity.keys():
        return None
    amounts = []
    for name, capacity in device.capacity.items():
        amount = _rounded(need.capacity.get(name), capacity)
        if amount is None or amount > capacity.value.nano:
            return None
        amounts.append(amount)
    return tuple(amounts)


def _rounded(asked: int | None, capacity: Capacity) -> int | None:
    policy = capacity.request_policy
    if asked is None:
        return (policy.default if policy and policy.default else capacity.value).nano
    if policy and (span := policy.valid_range) and span.min:
        amount = max(asked, span.min.nano)
        if span.step and span.step.nano > 0:
            amount += -(amount - span.min.nano) % span.step.nano
        return None if span.max and amount > span.max.nano else amount
    if policy and policy.valid_values:
        return next((value.nano for value in policy.valid_values if value.nano >= asked), None)
    return asked

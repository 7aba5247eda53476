"""A pool's full devices: each is a device that consumes no counters, or one counter set."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuscale.hardware.device_rules import DeviceRuleResult, apply_rules
from gpuscale.model.config import DeviceRule
from gpuscale.model.dra import Device
from gpuscale.scheduling.dra.layout import DeviceUsage, Layout, indexes

# Static partitions name their parent; a GPU that is also offered for passthrough appears twice at one address.
_IDENTITIES = ("parentUUID", "parentPciAddr", "resource.kubernetes.io/pciBusID", "uuid")


class FullDevice(NamedTuple):
    counter_set: str
    """Empty for a plain device."""
    members: int
    """The devices that are, or draw on, this one. The first describes it."""
    sample: Device
    physical: str
    """Equal for the full devices of one piece of hardware."""
    rule_result: DeviceRuleResult

    def share_in_use(self, layout: Layout, usage: DeviceUsage) -> float:
        if not usage.busy & self.members:
            return 0.0
        if self.counter_set:
            total = counter_families(layout.counters[self.counter_set].items())
            left = counter_families(layout.counters_left(self.counter_set, usage.busy).items())
            return min(1.0, max((1 - left[name] / whole for name, whole in total.items() if whole > 0), default=1.0))
        used = usage.shared(self.members.bit_length() - 1)
        amounts = zip(used, self.sample.capacity.values(), strict=False)
        shares = [amount / capacity.value.nano for amount, capacity in amounts if capacity.value.nano > 0]
        return 1.0 if usage.taken & self.members else min(1.0, max(shares, default=1.0))


def counter_families(counters: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Counters whose names differ only in a trailing number, added up."""
    families: dict[str, int] = {}
    for name, amount in counters:
        family = name.rstrip("0123456789")
        families[family] = families.get(family, 0) + amount
    return families


def full_devices(layout: Layout, among: int, rules: Sequence[DeviceRule]) -> list[FullDevice]:
    rule_results = {index: apply_rules(rules, layout.driver, layout.devices[index]) for index in indexes(among)}
    found = []
    for index, rule_result in rule_results.items():
        device = layout.devices[index]
        if not device.consumes_counters:
            found.append(
                FullDevice("", 1 << index, device, rule_result.physical_id or _identity(layout, device), rule_result)
            )
    for name, consumers in layout.consumers.items():
        members = sorted(indexes(consumers & among), key=lambda index: _wholeness(layout.devices[index]))
        if members:
            fields = zip(*(rule_results[index] for index in members), strict=True)
            rule_result = DeviceRuleResult(
                *(next((value for value in values if value is not None), None) for values in fields)
            )
            found.append(
                FullDevice(name, consumers, layout.devices[members[0]], rule_result.physical_id or name, rule_result)
            )
    return found


def _wholeness(device: Device) -> tuple[int, int]:
    """Sorts first the device that is most nearly one whole counter set."""
    return len(device.consumes_counters), -sum(c.value.nano for c in device.consumes_counters[0].counters.values())


def _identity(layout: Layout, device: Device) -> str:
    for name in _IDENTITIES:
        attribute = device.attributes.get(name) or device.attributes.get(f"{layout.driver}/{name}")
        if attribute and attribute.string:
            return attribute.string
    return re.sub(r"-mig-.*", "", device.name)


def charges_of(devices: Iterable[FullDevice]) -> dict[str, int]:
    """What the rules charge against named limits, in billionths: once for each full device or `physicalID`."""
    charged = {
        device.rule_result.physical_id or i: device for i, device in enumerate(devices) if device.rule_result.consumes
    }
    total: dict[str, int] = {}
    for device in charged.values():
        for name, amount in (device.rule_result.consumes or {}).items():
            total[name] = total.get(name, 0) + amount.nano
    return total

"""The policy's `devices` rules."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuscale.model.config import DeviceRule
from gpuscale.model.dra import Device
from gpuscale.model.quantity import Quantity


class DeviceRuleResult(NamedTuple):
    consumes: dict[str, Quantity] | None = None
    size: float | None = None
    physical_id: str | None = None
    weight: float | None = None


_SILENT = DeviceRuleResult()


def apply_rules(rules: Sequence[DeviceRule], driver: str, device: Device) -> DeviceRuleResult:
    """For each field, the first matching rule that sets it wins. A selector that fails on a device does not match."""
    if not rules:
        return _SILENT
    from gpuscale.scheduling.dra.cel.program import Failure, compile_expression

    matching = [rule for rule in rules if compile_expression(rule.selector).test(driver, device) is True]
    expression = next((rule.physical_id for rule in matching if rule.physical_id), None)
    identity = compile_expression(expression).run(driver, device) if expression else None
    return DeviceRuleResult(
        next((rule.consumes for rule in matching if rule.consumes is not None), None),
        next((rule.size for rule in matching if rule.size is not None), None),
        None if identity is None or isinstance(identity, Failure) else repr(identity),
        next((rule.weight for rule in matching if rule.weight is not None), None),
    )

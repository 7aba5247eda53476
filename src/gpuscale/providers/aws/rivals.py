"""What else in AWS resizes a group."""

import time
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from gpuscale.providers.aws.api import Aws, suspended_in
from gpuscale.providers.aws.batching import Batched
from gpuscale.providers.aws.eks import is_managed

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

_READ_EVERY = 60
_Rules = list[tuple[str, str]]
"""The process that runs each, and its name in words."""


def _read_rules(aws: Aws, names: list[str]) -> dict[str, _Rules]:
    """These calls take one group, or else list the whole region."""
    which: dict[str, Any] = {"AutoScalingGroupName": names[0]} if len(names) == 1 else {}
    rules: dict[str, _Rules] = defaultdict(list)
    for policies in aws.reader.get_paginator("describe_policies").paginate(**which):
        for policy in policies["ScalingPolicies"]:
            if policy.get("Enabled", True):
                words = f"the scaling policy {policy['PolicyName']}"
                rules[policy["AutoScalingGroupName"]].append(("AlarmNotification", words))
    for actions in aws.reader.get_paginator("describe_scheduled_actions").paginate(**which):
        for action in actions["ScheduledUpdateGroupActions"]:
            words = f"the scheduled action {action['ScheduledActionName']}"
            rules[action["AutoScalingGroupName"]].append(("ScheduledActions", words))
    return rules


_RULES = Batched(_read_rules)


class Rivals:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._rules: _Rules = []
        self._next_read = 0.0

    def of(self, group: "AutoScalingGroupTypeDef") -> str:
        name, zones, suspended = group["AutoScalingGroupName"], len(group["AvailabilityZones"]), suspended_in(group)
        # In a managed node group the process is EKS's: its updates need it to put new nodes in the old ones' zones.
        if zones > 1 and "AZRebalance" not in suspended and not is_managed(group):
            return f"AZRebalance ends instances to level the {zones} zones of {name}; suspend that process"
        if time.monotonic() >= self._next_read:
            self._rules = _RULES.get(self._aws, name) or []
            self._next_read = time.monotonic() + _READ_EVERY
        return next((f"{words} resizes {name}" for process, words in self._rules if process not in suspended), "")

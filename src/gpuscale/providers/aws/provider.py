"""Resizes one Auto Scaling group."""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuscale.model.config import AwsProvider, NodeTemplate
from gpuscale.model.machines import Failure, GroupReport, Machine
from gpuscale.providers.aws.api import Aws, instances_of, translated
from gpuscale.providers.aws.template import template_of
from gpuscale.providers.failures import failure_from
from gpuscale.providers.interface import ProviderError

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import ActivityTypeDef, AutoScalingGroupTypeDef

_STALE_SECONDS = 15
"""How long after a write a read may still show the group as it was."""
_RIVAL_SECONDS = 60
_FAILED = ("Failed", "Cancelled")
_FINISHED = (*_FAILED, "Successful")
_NOT_COUNTED = ("Standby", "EnteringStandby", "Detach", "Warmed")
_PROTECTED_AT_ONCE = 50


@dataclass
class _View:
    group: "AutoScalingGroupTypeDef"
    target: int
    machines: list[Machine]

    @property
    def staying(self) -> list[str]:
        return [_instance_id(machine.provider_id) for machine in self.machines if machine.state != "deleting"]

    @property
    def suspended(self) -> set[str]:
        return {process["ProcessName"] for process in self.group.get("SuspendedProcesses", ())}


class AutoScalingGroup:
    def __init__(self, spec: AwsProvider, fence: Callable[[], None]) -> None:
        self._name = spec.auto_scaling_group
        self._aws = Aws(spec.region, fence)
        self._lock = threading.Lock()
        self._target = 0
        self._replaced: dict[int, float] = {}
        """Capacities that our writes replaced on the way to `_target`, each with when it stops being suspect."""
        self._terminated: set[str] = set()
        self._old_activities: set[str] | None = None
        """Those that had ended before the present request. None while no request is open."""
        self._rules = (0.0, "")

    def report(self) -> GroupReport:
        with self._lock, translated():
            view = self._read()
            failure, rival = self._failure(view), self._rival(view)
            return GroupReport(view.target, tuple(view.machines), failure, rival, view.group["MinSize"])

    def grow(self, target: int) -> None:
        with self._lock, translated():
            view = self._read()
            if target <= view.target:
                return
            if target > view.group["MaxSize"]:
                raise ProviderError(f"{self._name} has a MaxSize of {view.group['MaxSize']}, below the {target} needed")
            if self._old_activities is None or view.target <= len(view.staying):
                self._old_activities = _ended(self._activities())
            self._set_capacity(view.target, target)

    def delete(self, provider_id: str) -> None:
        with self._lock, translated():
            view, instance = self._read(), _instance_id(provider_id)
            if not any(each.provider_id == provider_id and each.state != "deleting" for each in view.machines):
                return
            # After a lost reply the group may still list it as in service, so ask the activities too.
            ending = (each for each in self._activities() if each["StatusCode"] not in _FAILED)
            if any(each.get("Description") == f"Terminating EC2 instance: {instance}" for each in ending):
                return
            if view.target <= view.group["MinSize"]:
                raise ProviderError(f"{self._name} is at its MinSize of {view.group['MinSize']}; lower that in AWS")
            self._aws.writer.terminate_instance_in_auto_scaling_group(
                InstanceId=instance, ShouldDecrementDesiredCapacity=True
            )
            self._terminated.add(provider_id)
            self._wrote(view.target, view.target - 1)

    def take_back(self) -> None:
        """If an instance launches just as the capacity falls, AWS ends whichever it likes, often the oldest.

        So the running ones are protected from scale-in until a second look shows that the capacity covers them all.
        If a write on the way is refused, the protection stays on: without it, that launch could end a running one.
        """
        with self._lock, translated():
            view = self._read()
            kept = self._filled(view)
            if kept >= view.target:
                return
            exposed = [
                each["InstanceId"]
                for each in view.group.get("Instances", ())
                if each["LifecycleState"] == "InService" and each["InstanceId"] in view.staying
                if not each["ProtectedFromScaleIn"]
            ]
            self._protect(exposed, True)
            try:
                self._set_capacity(view.target, kept)
            finally:
                after = self._read()
                if (filled := min(self._filled(after), view.target)) > after.target:
                    self._set_capacity(after.target, filled)
                self._protect([each for each in exposed if each in after.staying], False)
            self._old_activities = None

    def template(self) -> NodeTemplate | None:
        with self._lock, translated():
            return template_of(self._aws, self._aws.group(self._name))

    def _read(self) -> _View:
        group = self._aws.group(self._name)
        overrides = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("Overrides", ())
        weighted = any(each.get("WeightedCapacity", "1") != "1" for each in overrides)
        if weighted or group.get("DesiredCapacityType", "units") != "units":
            raise ProviderError(f"{self._name} counts its capacity in weights; gpuscale needs it to count instances")
        states = instances_of(group)
        self._terminated &= states.keys()
        machines = []
        for provider_id, state in states.items():
            if state.startswith("Terminat") or provider_id in self._terminated:
                machines.append(Machine(provider_id, "deleting"))
            elif not state.startswith(_NOT_COUNTED):
                machines.append(Machine(provider_id, "creating" if state.startswith("Pending") else "running"))
        stale = time.monotonic() < self._replaced.get(group["DesiredCapacity"], 0)
        return _View(group, self._target if stale else group["DesiredCapacity"], machines)

    def _set_capacity(self, before: int, after: int) -> None:
        self._aws.writer.set_desired_capacity(
            AutoScalingGroupName=self._name, DesiredCapacity=after, HonorCooldown=False
        )
        self._wrote(before, after)

    def _wrote(self, before: int, after: int) -> None:
        self._target = after
        self._replaced[before] = time.monotonic() + _STALE_SECONDS

    def _protect(self, instances: list[str], protected: bool) -> None:
        for start in range(0, len(instances), _PROTECTED_AT_ONCE):
            # The reader retries, and this call is safe to repeat.
            self._aws.reader.set_instance_protection(
                AutoScalingGroupName=self._name,
                InstanceIds=instances[start : start + _PROTECTED_AT_ONCE],
                ProtectedFromScaleIn=protected,
            )

    def _activities(self) -> list["ActivityTypeDef"]:
        """The newest hundred."""
        return self._aws.reader.describe_scaling_activities(AutoScalingGroupName=self._name)["Activities"]

    def _filled(self, view: _View) -> int:
        """The least that the capacity can be set to without ending an instance."""
        return max(len(view.staying) + _launching(view, self._activities()), view.group["MinSize"])

    def _failure(self, view: _View) -> Failure | None:
        if view.target <= len(view.staying):
            self._old_activities = None
            return None
        if "Launch" in view.suspended:
            return Failure("other", f"the Launch process of {self._name} is suspended")
        activities = self._activities()
        if self._old_activities is None:
            self._old_activities = _ended(activities)  # not our request; AWS tries again, so a failure will recur
        if len(view.staying) + _launching(view, activities) < view.target:
            for each in activities:
                if (
                    each["StatusCode"] in _FAILED
                    and _is_launch(each)
                    and each["ActivityId"] not in self._old_activities
                ):
                    return failure_from(each.get("StatusMessage") or each["Description"])
        return None

    def _rival(self, view: _View) -> str:
        zones = len(view.group["AvailabilityZones"])
        if zones > 1 and "AZRebalance" not in view.suspended:
            return f"AZRebalance ends instances to level the {zones} zones of {self._name}; suspend that process"
        if time.monotonic() >= self._rules[0]:
            self._rules = time.monotonic() + _RIVAL_SECONDS, self._scaling_rule(view)
        return self._rules[1]

    def _scaling_rule(self, view: _View) -> str:
        reader = self._aws.reader
        for page in reader.get_paginator("describe_policies").paginate(AutoScalingGroupName=self._name):
            for policy in page["ScalingPolicies"]:
                if policy.get("Enabled", True) and "AlarmNotification" not in view.suspended:
                    return f"the scaling policy {policy['PolicyName']} resizes {self._name}"
        if "ScheduledActions" not in view.suspended:
            scheduled = reader.describe_scheduled_actions(AutoScalingGroupName=self._name)
            for action in scheduled["ScheduledUpdateGroupActions"]:
                return f"the scheduled action {action['ScheduledActionName']} resizes {self._name}"
        return ""


def _instance_id(provider_id: str) -> str:
    return provider_id.rpartition("/")[2]


def _ended(activities: list["ActivityTypeDef"]) -> set[str]:
    return {each["ActivityId"] for each in activities if each["StatusCode"] in _FINISHED}


def _is_launch(activity: "ActivityTypeDef") -> bool:
    description = activity.get("Description", "")
    return description.startswith("Launching") and "into warm pool" not in description


def _launching(view: _View, activities: list["ActivityTypeDef"]) -> int:
    """Launches under way whose instances the group does not list yet."""
    listed = {_instance_id(machine.provider_id) for machine in view.machines}
    under_way = (each for each in activities if _is_launch(each) and each["StatusCode"] not in _FINISHED)
    return sum(listed.isdisjoint(re.findall(r"i-[0-9a-f]+", each["Description"])) for each in under_way)

"""Pods that have room by the model, and that their scheduler does not bind: it is absent, or an extender refuses."""

import math
from collections.abc import Mapping
from functools import partial

from gpuscale.control.actions import Record
from gpuscale.control.backoff import failures_of, forget, postpone
from gpuscale.control.batching import was_tried
from gpuscale.control.groups import ManagedGroup
from gpuscale.control.purchases import futile_purchase, purchase_wait
from gpuscale.model.config import PolicySpec, RetryReason
from gpuscale.model.duration import show_duration
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.survey import GroupView, Survey

_PATIENCE = 360.0
"""kube-scheduler tries a pod again after five minutes at the latest."""


class UnscheduledPods:
    def __init__(self, snapshot: Snapshot, record: Record) -> None:
        self._snapshot = snapshot
        self._record = record
        self._pods_since: dict[str, float] = {}
        self._nodes_since: dict[str, float] = {}
        """For empty nodes that have been kept for some pod or other. Pods may be made again under new names."""
        self.due = math.inf

    def review(
        self, schedulable: Mapping[str, str], survey: Survey, groups: Mapping[str, ManagedGroup], now: float
    ) -> bool:
        """Returns whether the plan must be made again."""
        waiting = (
            {}
            if self._snapshot.staleness()
            else {k: n for k, n in schedulable.items() if survey.nodes[n].group in groups}
        )
        self._pods_since = {key: self._pods_since.get(key, now) for key in waiting}
        empty = (name for name in waiting.values() if not survey.nodes[name].workload)
        overdue = {
            name: since
            for name, since in self._nodes_since.items()
            if (facts := survey.nodes.get(name)) and not facts.workload and now >= since + _PATIENCE
        }
        self._nodes_since = {name: self._nodes_since.get(name, now) for name in empty} | overdue
        late: dict[tuple[str, RetryReason, str], list[str]] = {}
        self.due = math.inf
        for key, node in waiting.items():
            pod, group = self._snapshot.all(Pod)[key], survey.nodes[node].group
            since = min(self._pods_since[key], self._nodes_since.get(node, now))
            deadline = since + min(_PATIENCE, survey.groups[group].provision_time)
            if now < deadline:
                self.due = min(self.due, deadline)
            else:
                late.setdefault(
                    (group, "not-scheduled" if was_tried(pod) else "not-tried", pod.spec.scheduler_name), []
                ).append(key)
        for (group, reason, scheduler), keys in late.items():
            patience = show_duration(min(_PATIENCE, survey.groups[group].provision_time))
            outcome = "did not bind it" if reason == "not-scheduled" else "never looked at it"
            message = f"a node such as {waiting[keys[0]]} had room for it for {patience}, and {scheduler} {outcome}"
            elsewhere = max(failures_of(each, reason, set(keys)) for each in groups.values())
            wait = partial(_wait, survey.groups[group], survey.policy)
            if retry := postpone(groups[group], reason, keys, message, wait, now, elsewhere):
                self._record(futile_purchase(group, retry, keys, now))
        return bool(late)

    def forget_settled(self, managed: ManagedGroup, now: float) -> None:
        def is_over(reason: RetryReason, name: str) -> bool:
            if reason not in ("not-tried", "not-scheduled", "does-not-fit"):
                return False
            pod = self._snapshot.get(Pod, name)
            return pod is None or not pod.pending or (reason == "not-tried" and was_tried(pod))

        forget(managed, now, is_over)


def _wait(view: GroupView, policy: PolicySpec, failures: int) -> float:
    """With the time that the node needs to go. The pods would otherwise claim it again first."""
    unneeded = view.group.spec.scale_down.unneeded_time or policy.scale_down.unneeded_time
    return unneeded.seconds + purchase_wait(failures, policy)

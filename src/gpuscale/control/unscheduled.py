"""Pods that have room by the model, and that their scheduler does not bind: it is absent, or an extender refuses."""

import math
from collections.abc import Mapping
from collections.abc import Set as AbstractSet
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
        self._waited: dict[str, float] = {}
        """How long each pod has had room, in all: room that others take from it now and then proves nothing."""
        self._last: tuple[float, AbstractSet[str]] = 0.0, set()
        self._nodes_since: dict[str, float] = {}
        """For empty nodes that have been kept for some pod or other. Pods may be made again under new names."""
        self.due = math.inf

    def review(
        self, schedulable: Mapping[str, str], survey: Survey, groups: Mapping[str, ManagedGroup], now: float
    ) -> bool:
        """Returns whether the plan must be made again."""
        ours = {key: node for key, node in schedulable.items() if survey.nodes[node].group in groups}
        waiting = {} if self._snapshot.staleness() else ours
        self._keep_time(waiting, survey, now)
        late: dict[tuple[str, RetryReason, str], list[str]] = {}
        self.due = math.inf
        for key, node in waiting.items():
            pod, view = self._snapshot.all(Pod)[key], survey.groups[survey.nodes[node].group]
            left = _patience(view) - max(self._waited[key], now - self._nodes_since.get(node, now))
            if left > 0.01:
                self.due = min(self.due, now + left)
            else:
                reason: RetryReason = "not-scheduled" if was_tried(pod) else "not-tried"
                late.setdefault((view.name, reason, pod.spec.scheduler_name), []).append(key)
                del self._waited[key]
        for (group, reason, scheduler), keys in late.items():
            view = survey.groups[group]
            outcome = "did not bind it" if reason == "not-scheduled" else "never looked at it"
            message = (
                f"node {waiting[keys[0]]} had room for {show_duration(_patience(view))}, and {scheduler} {outcome}"
            )
            elsewhere = max(failures_of(each, reason, set(keys)) for each in groups.values())
            wait = partial(_wait, view, survey.policy)
            if retry := postpone(groups[group], reason, keys, message, wait, now, elsewhere):
                self._record(futile_purchase(group, retry, keys, now))
        return bool(late)

    def _keep_time(self, waiting: Mapping[str, str], survey: Survey, now: float) -> None:
        (then, had_room), pending = self._last, self._snapshot.pods_on("")
        self._waited = dict.fromkeys(waiting, 0.0) | {
            key: seconds + (now - then) * (key in had_room) for key, seconds in self._waited.items() if key in pending
        }
        self._last = now, waiting.keys()
        kept = {name: self._nodes_since.get(name, now) for name in waiting.values()}
        self._nodes_since = {
            name: since
            for name, since in (self._nodes_since | kept).items()
            if (facts := survey.nodes.get(name)) and facts.group in survey.groups and not facts.workload
            if name in kept or now >= since + _patience(survey.groups[facts.group]) - 0.01
        }

    def forget_settled(self, managed: ManagedGroup, now: float) -> None:
        def is_over(reason: RetryReason, name: str) -> bool:
            if reason not in ("not-tried", "not-scheduled", "does-not-fit"):
                return False
            pod = self._snapshot.get(Pod, name)
            return pod is None or not pod.pending or (reason == "not-tried" and was_tried(pod))

        forget(managed, now, is_over)


def _patience(view: GroupView) -> float:
    return min(_PATIENCE, view.provision_time)


def _wait(view: GroupView, policy: PolicySpec, failures: int) -> float:
    """With the time that the node needs to go. The pods would otherwise claim it again first."""
    unneeded = view.group.spec.scale_down.unneeded_time or policy.scale_down.unneeded_time
    return unneeded.seconds + purchase_wait(failures, policy)

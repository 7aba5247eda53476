"""Pods that have room by the model, and that their scheduler does not bind: it is absent, or an extender refuses."""

import math
from collections.abc import Callable, Mapping
from collections.abc import Set as AbstractSet
from functools import partial

from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.control.actions import Record
from gpuscale.control.backoff import failures_of, forget, postpone, purchase_wait
from gpuscale.control.batching import was_tried
from gpuscale.control.groups import ManagedGroup
from gpuscale.control.scale_up.futile_purchases import futile_purchase
from gpuscale.model.config import PolicySpec, RetryReason
from gpuscale.model.duration import show_duration
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.scale_up.expected_pods import is_still_expected
from gpuscale.planning.scale_up.result import ScaleUpResult

_PATIENCE = 360.0
"""kube-scheduler tries a pod again after five minutes at the latest."""


class _Stopwatches:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._running: AbstractSet[str] = set()
        self._read_at = 0.0

    def run(self, names: AbstractSet[str], still_counts: Callable[[str], bool], now: float) -> None:
        """These run from now on, and the others stand still."""
        passed, seconds = now - self._read_at, dict.fromkeys(names, 0.0) | self.seconds
        self.seconds = {
            name: was + passed * (name in self._running) for name, was in seconds.items() if still_counts(name)
        }
        self._running, self._read_at = names, now


class UnscheduledPods:
    def __init__(self, snapshot: Snapshot, record: Record) -> None:
        self._snapshot = snapshot
        self._record = record
        self._pods = _Stopwatches()
        """How long each has had room, in all: room that others take from it now and then proves nothing."""
        self._nodes = _Stopwatches()
        """How long each has stood empty for some pod or other. Pods may be made again under new names."""
        self.due = math.inf

    def review(
        self, planned: ScaleUpResult, state: ClusterState, groups: Mapping[str, ManagedGroup], now: float
    ) -> bool:
        """Returns whether the plan must be made again."""
        ours = {key: node for key, node in planned.schedulable.items() if state.nodes[node].group in groups}
        waiting = {} if self._snapshot.staleness() else ours
        self._pods.run(waiting.keys(), lambda key: key in self._snapshot.pods_on("") or key in planned.expected, now)
        self._nodes.run(set(waiting.values()), lambda name: name in state.nodes and not state.nodes[name].workload, now)
        late: dict[tuple[str, RetryReason, str], list[str]] = {}
        self.due = math.inf
        for key, node in waiting.items():
            pod, group_info = (
                planned.expected.get(key) or self._snapshot.all(Pod)[key],
                state.groups[state.nodes[node].group],
            )
            credit = min(self._nodes.seconds.get(node, 0) - self._pods.seconds[key], _patience(group_info) * 0.9)
            left = _patience(group_info) - self._pods.seconds[key] - max(credit, 0)
            if left > 0.01:
                self.due = min(self.due, now + left)
            else:
                reason: RetryReason = "not-scheduled" if was_tried(pod) else "not-tried"
                late.setdefault((group_info.name, reason, pod.spec.scheduler_name), []).append(key)
                self._pods.seconds[key] = 0
        for (group, reason, scheduler), keys in late.items():
            group_info = state.groups[group]
            outcome = "did not bind it" if reason == "not-scheduled" else "never looked at it"
            patience = show_duration(_patience(group_info))
            message = f"node {waiting[keys[0]]} had room for {patience}, and {scheduler} {outcome}"
            elsewhere = max(failures_of(each, reason, set(keys)) for each in groups.values())
            wait = partial(_wait, group_info, state.policy)
            if retry := postpone(groups[group], reason, keys, message, wait, now, elsewhere):
                self._record(futile_purchase(group, retry, keys, now))
        return bool(late)

    def forget_settled(self, managed: ManagedGroup, now: float) -> None:
        def is_over(reason: RetryReason, name: str) -> bool:
            if reason not in ("not-tried", "not-scheduled", "does-not-fit"):
                return False
            if is_still_expected(name, self._snapshot):
                return False
            pod = self._snapshot.get(Pod, name)
            return pod is None or not pod.pending or (reason == "not-tried" and was_tried(pod))

        forget(managed, now, is_over)


def _patience(group: GroupInfo) -> float:
    return min(_PATIENCE, group.provision_time)


def _wait(group: GroupInfo, policy: PolicySpec, failures: int) -> float:
    """With the time that the node needs to go. The pods would otherwise claim it again first."""
    return policy.unneeded_time(group.spec) + purchase_wait(failures, policy)

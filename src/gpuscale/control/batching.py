"""Lets a burst of pods arrive before any is bought for. Pods planned together pack far better than one by one."""

import math

from gpuscale.model.config import Batching
from gpuscale.model.meta import find_condition
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.queues.holds import Holds

_SCHEDULER_PATIENCE = 30.0


def was_tried(pod: Pod) -> bool:
    """The API server gives a gated pod the condition too, and it stays until the scheduler's first try."""
    verdict = find_condition(pod.status.conditions, "PodScheduled")
    return verdict is not None and verdict.reason != "SchedulingGated"


class Batcher:
    """It holds back purchases for the newest pods, and nothing else."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._unschedulable: set[tuple[str, str]] = set()
        self._untried: dict[tuple[str, str], float] = {}
        """Pods that the scheduler has not looked at yet, and since when. It may place them, or preempt for them."""
        self._batch: set[str] = set()
        self._opened = self._closes = math.inf

    def observe(self, rules: Batching, now: float) -> None:
        """A scheduler that never says no is waited for only briefly."""
        unschedulable, untried, holds = set(), {}, Holds(self._snapshot)
        for pod in self._snapshot.pending_pods():
            if holds.on(pod):
                continue
            key = pod.key, pod.metadata.uid
            since = self._untried.get(key, now)
            if (
                was_tried(pod)
                or key in self._unschedulable
                or not pod.metadata.uid
                or now >= since + _SCHEDULER_PATIENCE
            ):
                unschedulable.add(key)
            else:
                untried[key] = since
        if new := unschedulable - self._unschedulable:
            self._batch.update(name for name, _ in new)
            self._opened = min(self._opened, now)
            self._closes = min(self._opened + rules.max.seconds, now + rules.idle.seconds)
        self._unschedulable, self._untried = unschedulable, untried
        if now >= self._closes:
            self._batch, self._opened, self._closes = set(), math.inf, math.inf

    @property
    def waiting(self) -> set[str]:
        return self._batch.union(name for name, _ in self._untried)

    @property
    def due(self) -> float:
        return min(self._closes, min(self._untried.values(), default=math.inf) + _SCHEDULER_PATIENCE)

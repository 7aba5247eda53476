"""Lets a burst of pods arrive before any is bought for. Pods planned together pack far better than one by one."""

from gpuscale.model.config import Batching
from gpuscale.model.meta import find_condition
from gpuscale.model.snapshot import Snapshot

_SCHEDULER_PATIENCE = 30.0


class Batcher:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._turned_down: set[str] = set()
        self._window: tuple[float, float] | None = None
        self.untried: dict[str, float] = {}
        """Pods that the scheduler has not looked at yet, and since when. It may place them, or preempt for them."""

    def closes_at(self, rules: Batching, now: float) -> float:
        """When planning may go ahead. A scheduler that never says no is waited for only briefly."""
        turned_down, untried = set(), {}
        for pod in self._snapshot.pending_pods():
            key, verdict = pod.key, find_condition(pod.status.conditions, "PodScheduled")
            since = self.untried.get(key, now)
            if verdict or key in self._turned_down or not pod.metadata.uid or now >= since + _SCHEDULER_PATIENCE:
                turned_down.add(key)
            else:
                untried[key] = since
        if turned_down - self._turned_down:
            self._window = self._window[0] if self._window else now, now
        self._turned_down, self.untried = turned_down, untried
        if self._window is None:
            return now
        first, last = self._window
        closes = min(first + rules.max.seconds, last + rules.idle.seconds)
        self._window = self._window if closes > now else None
        return closes

    @property
    def due(self) -> float:
        return min(self.untried.values(), default=float("inf")) + _SCHEDULER_PATIENCE

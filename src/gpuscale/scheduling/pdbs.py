"""PodDisruptionBudgets, spent across a whole plan."""

import math
from collections import Counter
from collections.abc import Iterable

from gpuscale.model.meta import find_condition
from gpuscale.model.pods import Pod
from gpuscale.model.policies import PodDisruptionBudget
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import counted
from gpuscale.scheduling.refusal import Refusal
from gpuscale.scheduling.topology.terms import PodSelector, SelectorIndex


class PdbTracker:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._index: SelectorIndex[tuple[PodSelector, PodDisruptionBudget]] = SelectorIndex()
        self._allowed: dict[str, int] = {}
        self._spent: Counter[str] = Counter()
        for budget in snapshot.all(PodDisruptionBudget).values():
            selector = budget.spec.selector
            pod_selector = PodSelector(
                None if selector is None else selector.requirements(), frozenset([budget.namespace])
            )
            self._index.add(pod_selector, (pod_selector, budget))

    def evictions_needed(self, pods: Iterable[Pod]) -> Counter[str] | Refusal:
        """What evicting these pods would take from each budget, or why they cannot be evicted."""
        cost: Counter[str] = Counter()
        for pod in pods if self._snapshot.all(PodDisruptionBudget) else ():
            covering = [
                b
                for selector, b in self._index.candidates(pod.metadata.labels)
                if selector.matches(pod, self._snapshot)
            ]
            if len(covering) > 1:
                names = " and ".join(budget.name for budget in covering[:2])
                return Refusal(
                    "disruption-budget", f"budgets {names} both cover pod {pod.key}, so it cannot be evicted"
                )
            for budget in covering:
                if not _goes_free(pod, budget):
                    cost[budget.key] += 1
                    if budget.key not in self._allowed:
                        self._allowed[budget.key] = self._disruptions_allowed(budget)
        for key, count in cost.items():
            allowed, spent = self._allowed[key], self._spent[key]
            if spent + count > allowed:
                others = f", other nodes of this plan take {spent}," if spent else ""
                summary = (
                    f"PodDisruptionBudget {key} allows {counted(allowed, 'eviction')}{others} and it needs {count}"
                )
                return Refusal("disruption-budget", summary)
        return cost

    def spend(self, cost: Counter[str], times: int = 1) -> None:
        for key, count in cost.items():
            self._spent[key] += count * times

    def _disruptions_allowed(self, budget: PodDisruptionBudget) -> int:
        if status := budget.status:
            return 0 if 0 < status.observed_generation < budget.metadata.generation else status.disruptions_allowed
        # A manifest has no status, so do the controller's sum.
        selector, spec = budget.spec.selector, budget.spec
        living = (
            pod for pod in self._snapshot.all(Pod).values() if pod.namespace == budget.namespace and not pod.finished
        )
        pods = [pod for pod in living if selector is not None and selector.matches(pod.metadata.labels)]
        if spec.max_unavailable is not None:
            desired = len(pods) - _scaled(spec.max_unavailable, len(pods), otherwise=0)
        else:
            desired = _scaled(spec.min_available or 0, len(pods), otherwise=len(pods))
        return max(0, sum(pod.ready and not pod.metadata.deletion_timestamp for pod in pods) - max(desired, 0))


def _goes_free(pod: Pod, budget: PodDisruptionBudget) -> bool:
    """The Eviction API lets a pod that is not ready go without charge, under either policy for those."""
    ready = find_condition(pod.status.conditions, "Ready")
    if ready is None or ready.status == "True":
        return False
    status = budget.status
    healthy = status is not None and status.current_healthy >= status.desired_healthy > 0
    return healthy or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"


def _scaled(amount: int | str, total: int, otherwise: int) -> int:
    if isinstance(amount, int):
        return amount
    digits = amount.removesuffix("%")
    if not digits.isdecimal() or len(digits) > 9:
        return otherwise
    return math.ceil(int(digits) * total / 100) if amount.endswith("%") else int(digits)

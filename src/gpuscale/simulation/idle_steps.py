"""Tells when a step of the loop can be skipped, because it would decide as the last one did.

Most events of a long replay are jobs that start or end on a node which other jobs keep anyway.
"""

from collections.abc import Iterable

from gpuscale.control.scale_down.actuator import ScaleDownActuator
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.planner import Decision
from gpuscale.planning.scale_down.blocking_pods import first_blocking_pod

_PINNED = ("utilized", "not-safe-to-evict", "no-controller", "running-job", "local-storage", "system-pod")
_INDIFFERENT = (*_PINNED, "scale-down-disabled", "min-size", "limit-min")
"""The causes of keeping a node that do not depend on the pods of other nodes."""


class IdleSteps:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._pinned: set[str] | None = None
        self._hopeless: set[str] = set()

    def begin(self, decision: Decision) -> None:
        self._pinned = None
        if self._snapshot.policy.headroom or decision.scale_up.expected or decision.scale_up.requests:
            return
        plan, pending = decision.plan, self._snapshot.pods_on("")
        self._hopeless = {each.pod for each in plan.waiting if each.cause == "no-group-fits"}
        if self._hopeless != pending.keys() or any(map(_minds_other_pods, pending.values())):
            return
        moving = any(removal.evictions for removal in plan.scale_down)
        if not (moving or plan.scale_up or decision.scale_up.nominations) and all(
            k.cause in _INDIFFERENT for k in plan.kept
        ):
            self._pinned = {kept.node for kept in plan.kept if kept.cause in _PINNED}

    def outlasts(self, nodes: Iterable[str]) -> bool:
        """Whether it goes on, though the pods of these nodes have changed."""
        if self._pinned is None or self._hopeless != self._snapshot.pods_on("").keys():
            return False
        return all(node in self._pinned and self._is_pinned(node) for node in nodes if node)

    def _is_pinned(self, node: str) -> bool:
        pods = self._snapshot.pods_on(node).values()
        workload = (pod for pod in pods if not pod.belongs_to_node and not pod.metadata.deletion_timestamp)
        return first_blocking_pod(workload, self._snapshot) is not None


def sees_only_its_own_drains(scale_down: ScaleDownActuator, snapshot: Snapshot) -> bool:
    """In a long scale-down, the step that would follow each eviction and deletion at once has nothing to do."""
    long = scale_down.deferral.is_long and scale_down.drains and not scale_down.turns.current
    return bool(long) and not snapshot.pods_on("")


def only_waits_for_pods_to_end(scale_down: ScaleDownActuator, snapshot: Snapshot) -> bool:
    on_each = (
        [pod for name in drain.nodes for pod in snapshot.pods_on(name).values() if not pod.belongs_to_node]
        for drain in scale_down.drains
    )
    return all(pods and all(pod.metadata.deletion_timestamp for pod in pods) for pods in on_each)


def _minds_other_pods(pod: Pod) -> bool:
    affinity = pod.spec.affinity
    return bool(
        pod.spec.topology_spread_constraints or (affinity and (affinity.pod_affinity or affinity.pod_anti_affinity))
    )

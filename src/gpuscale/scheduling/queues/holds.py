"""Each queue's own sign that it holds a pod."""

from collections.abc import Container
from functools import cached_property

from gpuscale.model.meta import find_condition
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import KaiGroup, VolcanoGroup
from gpuscale.scheduling.gangs.declared import group_key
from gpuscale.scheduling.queues.volcano import VolcanoQuotas

_KAI_QUOTA = ("OverLimit", "NonPreemptibleOverQuota", "QueueDoesNotExist")


class Holds:
    """Make a new one when the snapshot has changed."""

    def __init__(self, snapshot: Snapshot, unplaced: Container[str] = ()) -> None:
        self._snapshot = snapshot
        self._unplaced = unplaced

    @cached_property
    def volcano(self) -> VolcanoQuotas:
        return VolcanoQuotas(self._snapshot, self._unplaced)

    def on(self, pod: Pod) -> str:
        """Why the scheduler will not place this pod yet, whatever room there is."""
        if pod.spec.scheduling_gates:
            return f"it is held by the scheduling gate {', '.join(gate.name for gate in pod.spec.scheduling_gates)}"
        if pod.spec.scheduler_name != "default-scheduler":
            verdict = find_condition(pod.status.conditions, "PodScheduled")
            if verdict and verdict.reason == "SchedulingSkipped":
                return f"YuniKorn's queue has no quota for it: {verdict.message or 'it gives no details'}"
        if not pod.metadata.annotations:
            return ""
        if group := self._snapshot.get(KaiGroup, group_key(pod, KaiGroup)):
            for reason in (
                each for condition in group.status.scheduling_conditions for each in condition.reasons or ()
            ):
                if reason.reason in _KAI_QUOTA:
                    return f"KAI's queue {group.spec.queue} holds it ({reason.reason}): {reason.message}".rstrip(": ")
        key = group_key(pod, VolcanoGroup)
        if key in self._snapshot.all(VolcanoGroup):
            return self.volcano.held_groups.get(key) or self.volcano.held_pods.get(pod.key, "")
        return ""

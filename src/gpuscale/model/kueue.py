"""Kueue's Workloads: jobs as its queues see them."""

from gpuscale.model.meta import Condition, Namespaced, Struct, find_condition
from gpuscale.model.pods import PodTemplate, Present

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


class QueuedPodSet(Struct, frozen=True):
    count: int = 1
    template: PodTemplate = PodTemplate()


class QueuedSpec(Struct, frozen=True):
    queue_name: str = ""
    active: bool = True
    pod_sets: tuple[QueuedPodSet, ...] = ()


class AdmissionCheck(Struct, frozen=True):
    name: str = ""
    state: str = ""
    message: str = ""


class QueuedStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    admission: Present | None = None
    admission_checks: tuple[AdmissionCheck, ...] = ()


class QueuedWorkload(Namespaced, frozen=True):
    """Kueue's Workload."""

    spec: QueuedSpec = QueuedSpec()
    status: QueuedStatus = QueuedStatus()

    def condition(self, name: str) -> Condition:
        """An empty one, if it has none of that type."""
        return find_condition(self.status.conditions, name) or Condition()

    def has(self, name: str) -> bool:
        return self.condition(name).status == "True"

    @property
    def has_quota(self) -> bool:
        return self.has("QuotaReserved") or self.status.admission is not None

    @property
    def waits(self) -> bool:
        """One that is being evicted still counts as admitted until its pods have gone."""
        over = self.has("Finished") or self.metadata.deletion_timestamp is not None
        return not over and (not self.has("Admitted") or self.has("Evicted"))

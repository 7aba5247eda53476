"""ProvisioningRequests: room for a set of pods, asked for before the pods are made."""

from gpuscale.model.meta import Condition, Namespaced, Struct, epoch, find_condition
from gpuscale.model.pods import Pod, PodTemplate

ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"
_PREFIXES = ("autoscaling.x-k8s.io/", "cluster-autoscaler.kubernetes.io/")


class TemplateReference(Struct, frozen=True):
    name: str = ""


class RequestedPods(Struct, frozen=True):
    count: int = 0
    pod_template_ref: TemplateReference = TemplateReference()


class ProvisioningSpec(Struct, frozen=True):
    provisioning_class_name: str = ""
    pod_sets: tuple[RequestedPods, ...] = ()
    parameters: dict[str, str] | None = None


class ProvisioningStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] | None = None
    provisioning_class_details: dict[str, str] | None = None


class ProvisioningRequest(Namespaced, frozen=True):
    spec: ProvisioningSpec = ProvisioningSpec()
    status: ProvisioningStatus = ProvisioningStatus()

    def condition(self, name: str) -> Condition | None:
        return find_condition(self.status.conditions or (), name)

    def has(self, name: str) -> bool:
        found = self.condition(name)
        return found is not None and found.status == "True"

    @property
    def provisioned_at(self) -> float:
        found = self.condition("Provisioned")
        return epoch(found.last_transition_time if found else None)

    @property
    def is_ours(self) -> bool:
        return self.spec.provisioning_class_name in (ATOMIC, CHECK_CAPACITY)

    @property
    def is_over(self) -> bool:
        ended = any(map(self.has, ("Failed", "BookingExpired", "CapacityRevoked")))
        return ended or self.metadata.deletion_timestamp is not None

    @property
    def is_open(self) -> bool:
        return not self.is_over and not self.has("Provisioned")


class StoredPodTemplate(Namespaced, frozen=True):
    """The kind PodTemplate."""

    template: PodTemplate = PodTemplate()


def consumed_request(pod: Pod) -> str:
    """The key of the request whose room the pod is meant to take. Empty for any other pod."""
    notes = pod.metadata.annotations
    for prefix in _PREFIXES if notes else ():
        if name := notes.get(f"{prefix}consume-provisioning-request"):
            return f"{pod.namespace}/{name}"
    return ""

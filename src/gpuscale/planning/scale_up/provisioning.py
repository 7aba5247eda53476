"""What ProvisioningRequests ask for, and how far each has got."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuscale.model.pods import Pod
from gpuscale.model.provisioning import ProvisioningRequest, StoredPodTemplate, consumed_request
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.scale_up.expected_pods import MOST_PODS, expected_pods
from gpuscale.scheduling.requests import pod_requests_of

PROVISIONING_REQUEST = "provisioning-request"
USABLE, ON_THE_WAY, NO_ROOM, INVALID = "CapacityIsProvisioned", "NodesAreStarting", "CapacityIsNotFound", "Invalid"


class Progress(NamedTuple):
    reason: str
    """As in the request's condition."""
    message: str
    details: Mapping[str, str] = {}
    """The labels that all its nodes have, once they are usable."""


class Requested(NamedTuple):
    request: ProvisioningRequest
    pods: Sequence[Pod]
    """Its consumers that wait, and expected pods for those that are not made yet."""
    running: Sequence[Pod]
    problem: str = ""

    @property
    def gang_name(self) -> str:
        """Kueue numbers its attempts for a workload. They share one name, or each would start the back-off anew."""
        key, owner = self.request.key, self.request.metadata.controller
        stem, _, attempt = key.rpartition("-")
        numbered = owner is not None and owner.kind == "Workload" and attempt.isdecimal()
        return f"ProvisioningRequest {stem}-*" if numbered else f"ProvisioningRequest {key}"


def open_requests(snapshot: Snapshot, released: Sequence[Pod]) -> list[Requested]:
    """Oldest first. `released` are the pending pods that nothing holds back."""
    requests = [each for each in snapshot.all(ProvisioningRequest).values() if each.is_ours and not each.is_over]
    if not requests:
        return []
    consumers: dict[str, list[Pod]] = {}
    bound = (pod for pod in snapshot.all(Pod).values() if pod.spec.node_name and pod.status.phase != "Failed")
    for pod in (*bound, *released):
        if key := consumed_request(pod):
            consumers.setdefault(key, []).append(pod)
    requests.sort(key=lambda each: (each.metadata.created, each.key))
    return [_requested(each, consumers.get(each.key, []), snapshot) for each in requests]


def _requested(request: ProvisioningRequest, consumers: list[Pod], snapshot: Snapshot) -> Requested:
    counts = [each.count for each in request.spec.pod_sets]
    if min(counts, default=0) < 1 or sum(counts) > MOST_PODS:
        return Requested(
            request, (), (), f"spec.podSets: each needs a count of 1 or more, and at most {MOST_PODS:,} in all"
        )
    # Its pods may have been steered by these, so only such nodes keep its booking.
    steered = {k: v for k, v in (request.status.provisioning_class_details or {}).items() if "/" in k}
    pod_sets = []
    for i, pod_set in enumerate(request.spec.pod_sets):
        name = pod_set.pod_template_ref.name
        if (stored := snapshot.get(StoredPodTemplate, f"{request.namespace}/{name}")) is None:
            return Requested(request, (), (), f"spec.podSets[{i}].podTemplateRef: there is no PodTemplate {name}")
        spec = replace(stored.template.spec, node_selector=steered | (stored.template.spec.node_selector or {}) or None)
        pod_sets.append(expected_pods(request, str(i), replace(stored.template, spec=spec), pod_set.count, snapshot))
    consumers = consumers[: sum(counts)]
    for pod in consumers:
        left = [each for each in pod_sets if each]
        asked = pod_requests_of(pod).requests
        min(left, key=lambda each: len(asked.items() ^ pod_requests_of(each[0]).requests.items())).pop()
    waiting = [pod for pod in consumers if pod.pending]
    running = [pod for pod in consumers if not pod.pending]
    return Requested(request, [*waiting, *(pod for each in pod_sets for pod in each)], running)


def waits_for_request(pod: Pod, snapshot: Snapshot) -> str:
    """Why the pod brings no node of its own. Once its request is over, it is a pod like any other."""
    key = consumed_request(pod)
    if not key:
        return ""
    request = snapshot.get(ProvisioningRequest, key)
    if request is None:
        unseen = ProvisioningRequest in snapshot.unknown
        return f"it consumes ProvisioningRequest {key}, which cannot be read" if unseen else ""
    if request.is_over:
        return ""
    class_name = request.spec.provisioning_class_name
    whose = "" if request.is_ours else f", of the class {class_name}, which gpuscale does not serve"
    return f"its room comes from ProvisioningRequest {key}{whose}"

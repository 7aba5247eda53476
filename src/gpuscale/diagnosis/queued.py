"""The GPUs that are wanted and that queues still hold back. The field names are part of the JSON of `status`."""

from collections.abc import Iterable, Iterator

from gpuscale.diagnosis.kueue import Queues, wait_of
from gpuscale.diagnosis.provisioning import request_state
from gpuscale.hardware.accelerators import driver_vendor, resource_vendor
from gpuscale.model.dra import ResourceClaim, ResourceClaimTemplate
from gpuscale.model.kueue import QUEUE_LABEL
from gpuscale.model.meta import Entry, Namespaced
from gpuscale.model.operators import VolcanoJob
from gpuscale.model.pods import Pod, PodTemplate
from gpuscale.model.provisioning import ProvisioningRequest, StoredPodTemplate, consumed_request
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import VolcanoGroup
from gpuscale.scheduling.requests import pod_requests_of

_VOLCANO_GROUP = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")


class Queued(Entry):
    kind: str
    name: str
    queue: str | None
    gpus: int | None
    """None where the pods' template cannot be seen."""
    reason: str
    summary: str


def queued_demand(snapshot: Snapshot) -> list[Queued]:
    """A job may show as a Workload, a request and gated pods at once. It is counted as the first of these."""
    queues = Queues(snapshot)
    workloads = queues.waiting()
    counted = {each.key for each in workloads}

    def covered(obj: Namespaced) -> bool:
        return bool(counted) and (queued := queues.workload_of(obj)) is not None and queued.key in counted

    found = []
    for queued in workloads:
        gpus = _in_templates(((each.template, each.count) for each in queued.spec.pod_sets), queued, snapshot)
        wait = wait_of(queued)
        found.append(Queued("Workload", queued.key, queued.spec.queue_name or None, gpus, wait.reason, wait.summary))
    groups = {key: g for key, g in snapshot.all(VolcanoGroup).items() if g.status.phase == "Pending" and not covered(g)}
    owned = {request.key for queued in workloads for request in queues.requests_of(queued)}
    requests = {key: r for key, r in snapshot.all(ProvisioningRequest).items() if key not in owned and r.is_open}
    members: dict[str, list[Pod]] = {key: [] for key in groups}
    gated = []
    for pod in snapshot.pending_pods():
        names = (f"{pod.namespace}/{pod.metadata.annotations.get(mark)}" for mark in _VOLCANO_GROUP)
        if group := next((name for name in names if name in groups), ""):
            members[group].append(pod)
        elif pod.spec.scheduling_gates and not covered(pod) and consumed_request(pod) not in requests:
            gated.append(pod)
    found += (_group(groups[key], members[key], snapshot) for key in sorted(groups))
    found += (_request(requests[key], snapshot) for key in sorted(requests))
    found += (_gated(pod, snapshot) for pod in sorted(gated, key=lambda pod: pod.key))
    return [each for each in found if each.gpus != 0]


def _group(group: VolcanoGroup, members: list[Pod], snapshot: Snapshot) -> Queued:
    """Volcano makes its own Jobs' pods only once their group is admitted."""
    least = group.spec.min_resources
    known = [sum(amount.units for name, amount in least.items() if resource_vendor(name))] if least else []
    known += [sum(_gpus(pod, snapshot) for pod in members)] if members else []
    owner = group.metadata.controller
    if owner and owner.kind == "Job" and (job := snapshot.get(VolcanoJob, f"{group.namespace}/{owner.name}")):
        known.append(_in_templates(((task.template, task.replicas) for task in job.spec.tasks), job, snapshot))
    queue = group.spec.queue or "default"
    said = next((f": {each.message}" for each in reversed(group.status.conditions) if each.message), "")
    summary = f"Volcano's queue {queue} has not admitted it{said}"
    return Queued("PodGroup", group.key, queue, max(known, default=None), "not-admitted", summary)


def _request(request: ProvisioningRequest, snapshot: Snapshot) -> Queued:
    pod_sets = [
        (stored.template, each.count)
        for each in request.spec.pod_sets
        if (stored := snapshot.get(StoredPodTemplate, f"{request.namespace}/{each.pod_template_ref.name}"))
    ]
    gpus = _in_templates(pod_sets, request, snapshot) if len(pod_sets) == len(request.spec.pod_sets) else None
    return Queued("ProvisioningRequest", request.key, None, gpus, "provisioning", f"it {request_state(request)}")


def _gated(pod: Pod, snapshot: Snapshot) -> Queued:
    summary = f"it is held by the scheduling gate {', '.join(gate.name for gate in pod.spec.scheduling_gates)}"
    return Queued("Pod", pod.key, pod.metadata.labels.get(QUEUE_LABEL), _gpus(pod, snapshot), "gated", summary)


def _in_templates(pod_sets: Iterable[tuple[PodTemplate, int]], holder: Namespaced, snapshot: Snapshot) -> int:
    return sum(max(count, 0) * _gpus(Pod(holder.metadata, template.spec), snapshot) for template, count in pod_sets)


def _gpus(pod: Pod, snapshot: Snapshot) -> int:
    """As they are asked for: a replica, a MIG instance or a share of a card is one."""
    asked = pod_requests_of(pod)
    whole = sum(amount for name, amount in asked.requests.items() if resource_vendor(name))
    return max(whole, sum(share.cards for share in asked.shares)) + sum(_claimed(pod, snapshot))


def _claimed(pod: Pod, snapshot: Snapshot) -> Iterator[int]:
    """A class is told by its name, since its selector may match no device that exists yet."""
    for entry in pod.spec.resource_claims:
        template = snapshot.get(ResourceClaimTemplate, f"{pod.namespace}/{entry.resource_claim_template_name}")
        claim = snapshot.get(ResourceClaim, f"{pod.namespace}/{entry.resource_claim_name}")
        spec = template.spec.spec if template else claim.spec if claim and not claim.status.allocation else None
        for request in spec.devices.requests if spec else ():
            first = request.exactly or next(iter(request.first_available), None)
            if first and (driver_vendor(first.device_class_name) or first.device_class_name == "mig.nvidia.com"):
                yield first.count

"""What is said of a ProvisioningRequest, and of other pods that are made only once there is room for them."""

from gpuscale.diagnosis.answers import Finding
from gpuscale.diagnosis.snippets import kubectl_on, with_paste
from gpuscale.model.meta import Namespaced
from gpuscale.model.owners import as_owner, owner_in
from gpuscale.model.pods import Pod
from gpuscale.model.provisioning import ATOMIC, CHECK_CAPACITY, ProvisioningRequest
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import VolcanoGroup
from gpuscale.planning.scale_up.expected_pods import awaited_by_volcano
from gpuscale.planning.scale_up.provisioning import PROVISIONING_REQUEST, Requested, open_requests
from gpuscale.scheduling.queues.holds import Holds


def awaited_pods(workload: Namespaced, snapshot: Snapshot, holds: Holds) -> tuple[list[Pod], str]:
    """The pods that room is sought for in the workload's name, and why they do not exist yet."""
    if isinstance(workload, ProvisioningRequest):
        requested = _requested(workload, snapshot)
        is_sought = workload.is_open and snapshot.policy.provisioning_requests.enabled
        pods = list(requested.pods) if requested and is_sought else []
        return pods, f"ProvisioningRequest {workload.name} {request_state(workload)}"
    groups = {key for key, group in snapshot.all(VolcanoGroup).items() if is_owned_by(group, workload)}
    every = awaited_by_volcano(snapshot, holds) if groups else ()
    pods = [pod for pod in every if pod.key.partition(":")[0] in groups]
    return pods, "Volcano makes its pods once the cluster is large enough for them."


def is_owned_by(group: VolcanoGroup, workload: Namespaced) -> bool:
    owners = map(owner_in, group.metadata.owner_references)
    return group.namespace == workload.namespace and as_owner(workload) in owners


def request_finding(request: ProvisioningRequest, snapshot: Snapshot) -> Finding:
    """For one that no room is sought for."""
    summary, requested = f"ProvisioningRequest {request.name} {request_state(request)}", _requested(request, snapshot)
    describe = kubectl_on(request, "describe", "provisioningrequest", request.name)
    if request.is_over:
        fix = with_paste("A request is not tried again, so make a new one, as Kueue does itself. See", describe)
    elif request.has("Provisioned"):
        fix = "Start its pods before its booking expires."
    elif requested is None:
        fix = f"Run the autoscaler that serves its class, or use {ATOMIC} or {CHECK_CAPACITY}."
    elif requested.problem:
        summary = f"ProvisioningRequest {request.name} cannot be served: {requested.problem}"
        fix = "Create the PodTemplate, or make a request with the field corrected."
    else:
        fix = "Set the policy's `provisioningRequests.enabled`, unless another autoscaler is to serve it."
    return Finding(PROVISIONING_REQUEST, summary, fix=fix)


def request_state(request: ProvisioningRequest) -> str:
    """To follow its name. The order is the one in which Kueue reads the conditions."""
    provisioned = request.condition("Provisioned")
    for name, words in (
        ("Failed", "has failed"),
        ("CapacityRevoked", "has had its capacity revoked"),
        ("BookingExpired", "had its room booked, and the booking has expired"),
        ("Provisioned", "is provisioned"),
    ):
        if (condition := request.condition(name)) and condition.status == "True":
            return with_message(words, condition.message)
    if provisioned or request.has("Accepted"):
        return with_message("is accepted, and not provisioned yet", provisioned.message if provisioned else "")
    return f"has not been accepted by any autoscaler; its class is {request.spec.provisioning_class_name}"


def with_message(words: str, message: str) -> str:
    return f"{words}: {message}" if message else words


def _requested(request: ProvisioningRequest, snapshot: Snapshot) -> Requested | None:
    released = [pod for pod in snapshot.pending_pods() if not pod.spec.scheduling_gates]
    return next((each for each in open_requests(snapshot, released) if each.request.key == request.key), None)

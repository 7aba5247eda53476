"""Pods that will be made once there is room for them."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpuscale.hardware.accelerators import is_accelerator
from gpuscale.model.admission import admit
from gpuscale.model.meta import Namespaced, ObjectMeta, Toleration
from gpuscale.model.operators import KUBEFLOW_JOBS
from gpuscale.model.pods import Container, Pod, PodSpec, PodTemplate, Resources
from gpuscale.model.provisioning import ProvisioningRequest
from gpuscale.model.quantity import Quantity, is_extended
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import VolcanoGroup
from gpuscale.planning.plan import Waiting
from gpuscale.scheduling.queues.holds import Holds
from gpuscale.scheduling.queues.volcano import first_members

MOST_PODS = 20_000
"""For one request or group."""
_MAKE_PODS_ANYWAY = ("apps/v1", "batch/v1", "v1")


class ExpectedPod(Pod, frozen=True):
    """It exists only in the scheduler model. Its name is its source's, a colon, which no real pod has, and more."""


def expected_pods(source: Namespaced, role: str, template: PodTemplate, count: int, snapshot: Snapshot) -> list[Pod]:
    # Kueue's topology annotations are about the pods of one template.
    labels = {"kueue.x-k8s.io/podset": role} | template.metadata.labels
    meta = ObjectMeta(
        namespace=source.namespace,
        labels=labels,
        annotations=template.metadata.annotations,
        creation_timestamp=source.metadata.creation_timestamp,
    )
    spec = admit(Pod(meta, replace(template.spec, scheduling_gates=(), node_name="")), snapshot).spec
    return [ExpectedPod(replace(meta, name=f"{source.name}:{role}-{i}"), spec) for i in range(count)]


def is_still_expected(key: str, snapshot: Snapshot) -> bool:
    source, colon, _ = key.partition(":")
    request, group = snapshot.get(ProvisioningRequest, source), snapshot.get(VolcanoGroup, source)
    return bool(colon and ((request and not request.is_over) or (group and group.status.phase == "Pending")))


def unplaced_in(waiting: Iterable[Waiting]) -> set[str]:
    """The pods that no node is found for. Those that are not made yet go by their source and its colon."""
    served = ("scheduling-gated", "node-starting", "pod-terminating", "limit-reached")
    return {"".join(each.pod.partition(":")[:2]) for each in waiting if each.cause not in served}


def awaited_by_volcano(snapshot: Snapshot, holds: Holds) -> Iterator[Pod]:
    """A job makes no pods until Volcano finds the cluster large enough."""
    groups = [group for group in snapshot.all(VolcanoGroup).values() if group.status.phase == "Pending"]
    # The pods of a manifest under -f are in no PodGroup.
    owners = (
        {(p.namespace, o.kind, o.name) for p in snapshot.pending_pods() if (o := p.metadata.controller)}
        if groups
        else set()
    )
    for group in groups:
        owner = group.metadata.controller
        if (
            group.metadata.deletion_timestamp
            or group.key in holds.volcano.pods
            or group.key in holds.volcano.held_groups
        ):
            continue
        # One of a Deployment that is scaled to zero stays Pending for ever.
        if owner and (owner.api_version in _MAKE_PODS_ANYWAY or (group.namespace, owner.kind, owner.name) in owners):
            continue
        if group.spec.min_member > MOST_PODS:
            continue
        for role, template, count in list(first_members(group, snapshot)) or _shared_out(group):
            notes = template.metadata.annotations | {"scheduling.k8s.io/group-name": group.name}
            priority = template.spec.priority_class_name or group.spec.priority_class_name
            spec = replace(template.spec, scheduler_name="volcano", priority_class_name=priority)
            labels = template.metadata.labels | _operator_labels(group, role)
            member = PodTemplate(replace(template.metadata, labels=labels, annotations=notes), spec)
            yield from expected_pods(group, role, member, count, snapshot)


def _operator_labels(group: VolcanoGroup, role: str) -> dict[str, str]:
    """The pods' own affinities may select them."""
    owner = group.metadata.controller
    if owner and owner.kind in KUBEFLOW_JOBS:
        return {"training.kubeflow.org/job-name": owner.name, "training.kubeflow.org/replica-type": role}
    return {"volcano.sh/job-name": owner.name, "volcano.sh/task-spec": role} if owner else {}


def _shared_out(group: VolcanoGroup) -> Iterator[tuple[str, PodTemplate, int]]:
    """Only the sum is known. Members that the GPUs do not divide among are taken to be launchers and the like."""
    total = {name: q for name, q in (group.spec.min_resources or {}).items() if q.nano > 0}
    members = max(group.spec.min_member, 1)
    devices = {
        name: q.units
        for name, q in total.items()
        if is_extended(name) and not name.startswith(("count/", "requests.", "limits."))
    }
    gpus = [count for name, count in devices.items() if is_accelerator(name)]
    workers = next(n for n in range(members, 0, -1) if all(count % n == 0 for count in gpus))
    each: dict[str, Quantity] = {
        name: Quantity(f"{total[name].nano // members // 10**6}m") for name in ("cpu", "memory") if name in total
    }
    with_devices = each | {name: Quantity(-(-count // workers)) for name, count in devices.items()}
    for role, requests, count in (("worker", with_devices, workers), ("other", each, members - workers)):
        tolerations = tuple(Toleration(name, "Exists") for name in requests if name in devices)
        if total:
            spec = PodSpec((Container(role, resources=Resources(requests)),), tolerations=tolerations)
            yield role, PodTemplate(spec=spec), count

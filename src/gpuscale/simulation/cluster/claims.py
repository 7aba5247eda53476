"""The life of a pod's ResourceClaims: made with it, allocated when it is bound, and freed when it goes."""

from collections.abc import Mapping

from msgspec.structs import replace

from gpuscale.model.dra import (
    AllocatedDevice,
    AllocatedDevices,
    Allocation,
    ClaimStatus,
    ClaimTemplateSpec,
    Consumer,
    ResourceClaim,
    ResourceClaimTemplate,
)
from gpuscale.model.meta import NodeSelector, NodeSelectorTerm, ObjectMeta, OwnerReference
from gpuscale.model.pods import Pod, PodClaimStatus
from gpuscale.model.quantity import Quantity
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import PodGroup
from gpuscale.scheduling.cluster import Cluster, claim_reach
from gpuscale.scheduling.dra.allocator import AllocatedSlot, DeviceAllocation
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pod_classes import PodClass, claim_name, claims_of

_EXTENDED = ""
"""Stands among claim names for the one that the scheduler makes for extended resources."""


def with_claims(pod: Pod, snapshot: Snapshot) -> Pod:
    """Makes the claims that its templates call for."""
    statuses = list(pod.status.resource_claim_statuses)
    for entry in pod.spec.resource_claims:
        template = snapshot.get(ResourceClaimTemplate, f"{pod.namespace}/{entry.resource_claim_template_name}")
        if template is None or claim_name(pod, entry) != "":
            continue
        member = pod.spec.scheduling_group
        group = snapshot.get(PodGroup, f"{pod.namespace}/{member.pod_group_name}") if member else None
        shared = group if group and entry in group.spec.resource_claims else None
        meta = ObjectMeta(f"{shared.name}-{entry.name}", pod.namespace) if shared else _owned(pod, entry.name)
        claim = ResourceClaim(meta, template.spec.spec)
        if snapshot.get(ResourceClaim, claim.key) is None:
            snapshot.put(claim)
        statuses.append(PodClaimStatus(entry.name, claim.name))
    return replace(pod, status=replace(pod.status, resource_claim_statuses=tuple(statuses))) if statuses else pod


def recover_templates(pod: Pod, snapshot: Snapshot) -> None:
    """A dump may hold a pod's claims without their templates, which its replacement will need."""
    for entry in pod.spec.resource_claims:
        meta = ObjectMeta(entry.resource_claim_template_name, pod.namespace)
        claim = snapshot.get(ResourceClaim, f"{pod.namespace}/{claim_name(pod, entry)}")
        if meta.name and claim and snapshot.get(ResourceClaimTemplate, f"{pod.namespace}/{meta.name}") is None:
            snapshot.put(ResourceClaimTemplate(meta, ClaimTemplateSpec(claim.spec)))


def allocations(
    cluster: Cluster, pod: Pod, pod_class: PodClass, node: NodeInfo, allocation: DeviceAllocation
) -> dict[str, Allocation]:
    """A grant as the API would hold it, by claim name. Call it before the grant is taken up in the trial."""
    if not allocation.picks:
        return {}
    named = [name for entry in pod.spec.resource_claims if (name := claim_name(pod, entry)) is not None]
    waiting = cluster.filters.unallocated(pod_class)
    names = [name for name, use in zip(named, pod_class.claims, strict=True) if use in waiting]
    picks: dict[str, list[AllocatedSlot]] = {}
    for pick in allocation.picks:
        picks.setdefault(names[pick.claim] if pick.claim < len(names) else _EXTENDED, []).append(pick)
    return {name: _allocation(its, allocation, node) for name, its in picks.items()}


def reserve(pod: Pod, allocated: Mapping[str, Allocation], snapshot: Snapshot) -> Pod:
    if _EXTENDED in allocated:
        made = ResourceClaim(_owned(pod, "extended-resources"), status=ClaimStatus(allocated[_EXTENDED]))
        snapshot.put(made)
        pod = replace(pod, status=replace(pod.status, extended_resource_claim_status=PodClaimStatus("", made.name)))
    for claim in claims_of(pod, snapshot):
        consumers = (*claim.status.reserved_for, Consumer("pods", pod.name, pod.metadata.uid))
        snapshot.put(replace(claim, status=ClaimStatus(allocated.get(claim.name, claim.status.allocation), consumers)))
    return pod


def release(pod: Pod, snapshot: Snapshot) -> None:
    for claim in claims_of(pod, snapshot):
        owner = claim.metadata.controller
        others = tuple(consumer for consumer in claim.status.reserved_for if consumer.name != pod.name)
        named = any(entry.resource_claim_name == claim.name for entry in pod.spec.resource_claims)
        if others:
            snapshot.put(replace(claim, status=replace(claim.status, reserved_for=others)))
        elif owner.kind == "Pod" if owner else not named and not pod.spec.scheduling_group:
            snapshot.remove(ResourceClaim, claim.key)
        else:
            snapshot.put(replace(claim, status=ClaimStatus()))


def _owned(pod: Pod, suffix: str) -> ObjectMeta:
    owner = OwnerReference("v1", "Pod", pod.name, pod.metadata.uid, controller=True)
    return ObjectMeta(f"{pod.name}-{suffix}", pod.namespace, owner_references=(owner,))


def _allocation(picks: list[AllocatedSlot], allocation: DeviceAllocation, node: NodeInfo) -> Allocation:
    results: list[AllocatedDevice] = []
    for pick in picks:
        pool = node.views[pick.view].pool
        device = pool.layout.devices[pick.device]
        result = AllocatedDevice(pick.need.name, *pool.key, device.name, pick.need.admin)
        if pick.share is not None:
            consumed = {name: Quantity(f"{nano}n") for name, nano in zip(device.capacity, pick.share, strict=False)}
            result = replace(result, share_id=f"share-{len(results)}", consumed_capacity=consumed)
        results.append(result)
    # A device's selector has one term, and the scheduler joins those of a claim's devices into one.
    claims = dict.fromkeys(pick.claim for pick in picks)
    terms = [
        term for at in claims for reach in claim_reach(allocation, at, node) for term in reach.node_selector_terms[:1]
    ]
    joined = NodeSelectorTerm(
        tuple(each for term in terms for each in term.match_expressions),
        tuple(each for term in terms for each in term.match_fields),
    )
    return Allocation(AllocatedDevices(tuple(results)), NodeSelector((joined,)) if terms else None)

"""The nodes that are kept because an object that may concern them cannot be decoded."""

from collections.abc import Iterator

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.model.dra import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from gpuscale.model.kinds import KIND_OF
from gpuscale.model.meta import Object
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.model.policies import LimitRange, Namespace, PodDisruptionBudget, PriorityClass, RuntimeClass
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.storage import CSIDriver, CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from gpuscale.model.workloads import CoschedulingGroup, GangWorkload, KaiGroup, PodGroup, StatefulSet, VolcanoGroup
from gpuscale.planning.scale_down.blocking_pods import Blocker
from gpuscale.scheduling.gangs.membership import gang_of
from gpuscale.scheduling.node_info import NodeInfo

_Reference = tuple[type[Object], str]
_ANY = "*"
"""As a name, it stands for every object of the kind, or of the kind in a namespace."""


def unreadable_blocker(node: NodeState, snapshot: Snapshot) -> Blocker | None:
    if not snapshot.invalid:
        return None
    node_info = node.info
    references: set[_Reference] = {(Node, node_info.name), (CSINode, node_info.name)}
    references.update((Pod, pod.key) for pod in node.pods)
    references.update(reference for pod in node.workload for reference in _references(pod, snapshot))
    for (struct, key), reason in snapshot.invalid.items():
        namespace, slash, _ = key.rpartition("/")
        named = (struct, key) in references or (struct, namespace + slash + _ANY) in references
        if named or _may_be_on(node_info, struct, key, snapshot):
            kind = KIND_OF[struct].name
            return Blocker("unknown", f"{f'{kind} {key}' if key else f'a {kind}'} cannot be decoded ({reason})")
    return None


def _references(pod: Pod, snapshot: Snapshot) -> Iterator[_Reference]:
    """The objects that decide whether the pod may be evicted, what it holds, and where else it could run."""
    spec, status, inside = pod.spec, pod.status, f"{pod.namespace}/"
    yield from ((PodDisruptionBudget, inside + _ANY), (LimitRange, inside + _ANY))
    yield from ((PriorityClass, spec.priority_class_name), (RuntimeClass, spec.runtime_class_name))
    yield Namespace, pod.namespace
    if (owner := pod.metadata.controller) and owner.kind == "StatefulSet":
        yield StatefulSet, inside + owner.name
    if gang := gang_of(pod, snapshot):
        key = "/".join(gang.name.split("/")[:2])
        yield from ((struct, key) for struct in (PodGroup, GangWorkload, CoschedulingGroup, VolcanoGroup, KaiGroup))
    extended = [status.extended_resource_claim_status] if status.extended_resource_claim_status else []
    if spec.resource_claims or extended:
        yield from ((DeviceClass, _ANY), (DeviceTaintRule, _ANY))
        yield from ((ResourceClaim, inside + each.resource_claim_name) for each in spec.resource_claims)
        yield from (
            (ResourceClaim, inside + e.resource_claim_name) for e in (*status.resource_claim_statuses, *extended)
        )
        yield from ((ResourceClaimTemplate, inside + e.resource_claim_template_name) for e in spec.resource_claims)
    for volume in spec.volumes:
        if volume.persistent_volume_claim or volume.ephemeral:
            source = volume.persistent_volume_claim
            key = inside + (source.claim_name if source else f"{pod.name}-{volume.name}")
            yield from ((PersistentVolumeClaim, key), (StorageClass, _ANY), (CSIDriver, _ANY), (CSINode, _ANY))
            if claim := snapshot.get(PersistentVolumeClaim, key):
                yield PersistentVolume, claim.spec.volume_name or _ANY


def _may_be_on(node: NodeInfo, struct: type[Object], key: str, snapshot: Snapshot) -> bool:
    """By the object's stand-in. One that has lost its name, or the field that names its node, may be anywhere."""
    if not key:
        return KIND_OF[struct].required
    if struct is Pod:
        return snapshot.get(Pod, key) is None
    if struct is ResourceSlice:
        if (piece := snapshot.get(ResourceSlice, key)) is None:
            return True
        selector = piece.spec.node_selector
        return selector.matches(node.name, node.labels) if selector else piece.spec.node_name == node.name
    if struct is ResourceClaim and (claim := snapshot.get(ResourceClaim, key)) and claim.status.allocation:
        selector = claim.status.allocation.node_selector
        if selector:
            return selector.matches(node.name, node.labels)
        pools = {(result.driver, result.pool) for result in claim.results}
        return any(not pools or view.pool.key in pools for view in node.views)
    return False

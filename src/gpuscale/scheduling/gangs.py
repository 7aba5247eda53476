"""Pods that run together or not at all, and pods that something still holds back."""

from typing import NamedTuple

from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import CoschedulingGroup, GangWorkload, PodGroup, VolcanoGroup

_COSCHEDULING = ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io")
_VOLCANO = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_KUEUE, _KUEUE_SIZE = "kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"
_LABELS = frozenset((*_COSCHEDULING, _KUEUE))


class Gang(NamedTuple):
    name: str
    """namespace/name."""
    size: int | None
    """How many members must run. None where the group's object cannot be seen; then all of them must."""
    topology_key: str = ""
    """Its members must share one value of this node label."""
    unmodelled: str = ""


def gang_of(pod: Pod, snapshot: Snapshot) -> Gang | None:
    gang = _declared(pod, snapshot)
    return gang if gang and (gang.size is None or gang.size > 1 or gang.topology_key or gang.unmodelled) else None


def _declared(pod: Pod, snapshot: Snapshot) -> Gang | None:
    spec, meta = pod.spec, pod.metadata
    if spec.scheduling_group:
        key = f"{pod.namespace}/{spec.scheduling_group.pod_group_name}"
        group = snapshot.get(PodGroup, key)
        if group is None:
            return Gang(key, None)
        policy, topology = group.spec.scheduling_policy, group.spec.scheduling_constraints.topology
        nested = "composite pod groups" if group.spec.parent_composite_pod_group_name else ""
        return Gang(key, policy.gang.min_count if policy.gang else 0, topology[0].key if topology else "", nested)
    if ref := spec.workload_ref:
        workload = snapshot.get(GangWorkload, f"{pod.namespace}/{ref.name}")
        policies = (each.policy for each in workload.spec.pod_groups if each.name == ref.pod_group) if workload else ()
        size = next((each.gang.min_count if each.gang else 0 for each in policies), None)
        return Gang(f"{pod.namespace}/{ref.name}/{ref.pod_group}/{ref.pod_group_replica_key}".rstrip("/"), size)
    if not meta.annotations and _LABELS.isdisjoint(meta.labels):
        return None
    if _KUEUE in meta.labels:
        count = meta.annotations.get(_KUEUE_SIZE, "")
        return Gang(
            f"{pod.namespace}/{meta.labels[_KUEUE]}", int(count) if count.isdecimal() and len(count) < 9 else None
        )
    for struct, keys, marks in (
        (CoschedulingGroup, _COSCHEDULING, meta.labels),
        (VolcanoGroup, _VOLCANO, meta.annotations),
    ):
        for mark in keys if marks else ():
            if mark in marks:
                found = snapshot.get(struct, f"{pod.namespace}/{marks[mark]}")
                return Gang(f"{pod.namespace}/{marks[mark]}", found.spec.min_member if found else None)
    return None


def held_back(pod: Pod, snapshot: Snapshot) -> str:
    """Why the scheduler will not look at this pod yet, if so."""
    if pod.spec.scheduling_gates:
        return f"it is held by the scheduling gate {', '.join(gate.name for gate in pod.spec.scheduling_gates)}"
    for mark in _VOLCANO if pod.metadata.annotations else ():
        group = snapshot.get(VolcanoGroup, f"{pod.namespace}/{pod.metadata.annotations.get(mark)}")
        if group and group.status.phase == "Pending":
            return f"Volcano's queue {group.spec.queue or 'default'} has not admitted PodGroup {group.name}"
    return ""


def members_on_nodes(snapshot: Snapshot, namespaces: set[str]) -> dict[str, list[Pod]]:
    """For each gang, the members that have a node or have done their work."""
    members: dict[str, list[Pod]] = {}
    for pod in snapshot.all(Pod).values() if namespaces else ():
        alive = pod.spec.node_name and pod.status.phase != "Failed" and pod.metadata.deletion_timestamp is None
        if alive and pod.namespace in namespaces and (gang := _declared(pod, snapshot)):
            members.setdefault(gang.name, []).append(pod)
    return members

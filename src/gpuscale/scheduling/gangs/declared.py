"""Gangs that a scheduler or a queue knows of."""

import msgspec

from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import CoschedulingGroup, GangWorkload, KaiGroup, PodGroup, VolcanoGroup
from gpuscale.scheduling.gangs.gang import Gang, whole_number

_KUEUE = "kueue.x-k8s.io/pod-group-name"
_MARKS: dict[type[PodGroup], tuple[str, ...]] = {
    CoschedulingGroup: ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"),
    VolcanoGroup: ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"),
    KaiGroup: ("pod-group-name",),
}
LABELS = frozenset((*_MARKS[CoschedulingGroup], _KUEUE))
"""A pod that has none of these, and no annotation, is in a gang only if its spec says so."""
_YUNIKORN_APP = ("yunikorn.apache.org/app-id", "applicationId", "spark-app-selector")
_YUNIKORN_PLACEHOLDER = ("internal.yunikorn.apache.org/placeholder", "yunikorn.apache.org/placeholder")


class _TaskGroup(msgspec.Struct, rename="camel"):
    min_member: int = 0


def group_key(pod: Pod, struct: type[PodGroup]) -> str:
    """That of the pod's PodGroup of this kind, if it names one."""
    marks = pod.metadata.labels if struct is CoschedulingGroup else pod.metadata.annotations
    return next((f"{pod.namespace}/{marks[mark]}" for mark in _MARKS[struct] if mark in marks), "") if marks else ""


def yunikorn_app(pod: Pod) -> str:
    marks = pod.metadata.labels | pod.metadata.annotations
    return next((f"{pod.namespace}/{marks[key]}" for key in _YUNIKORN_APP if key in marks), "")


def is_yunikorn_placeholder(pod: Pod) -> bool:
    return any(pod.metadata.annotations.get(key) == "true" for key in _YUNIKORN_PLACEHOLDER)


def declared_gang(pod: Pod, snapshot: Snapshot) -> Gang | None:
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
    if not meta.annotations and LABELS.isdisjoint(meta.labels):
        return None
    if name := meta.annotations.get(_KUEUE) or meta.labels.get(_KUEUE):
        count = whole_number(meta.annotations.get("kueue.x-k8s.io/pod-group-total-count", ""))
        serial = "true" in (
            meta.annotations.get(f"kueue.x-k8s.io/pod-group-{k}") for k in ("serving", "fast-admission")
        )
        return Gang(f"{pod.namespace}/{name}", count, enforced=not serial, serial=serial)
    for struct in _MARKS:
        if key := group_key(pod, struct):
            found = snapshot.get(struct, key)
            constraint = found.spec.topology_constraint if found else None
            level = constraint.required_topology_level if constraint else ""
            return Gang(key, found.spec.min_member if found else None, level)
    if is_yunikorn_placeholder(pod) and (app := yunikorn_app(pod)):
        # Placeholders go one by one as the real pods replace them.
        return Gang(app, _placeholders(meta.annotations.get("yunikorn.apache.org/task-groups", "")), enforced=False)
    return None


def _placeholders(task_groups: str) -> int | None:
    try:
        return sum(each.min_member for each in msgspec.json.decode(task_groups, type=list[_TaskGroup]))
    except (msgspec.DecodeError, RecursionError):
        return None

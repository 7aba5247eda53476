"""The layout of Troubleshoot's support bundles."""

from gpuscale.model.kinds import DRA_KINDS, KIND_OF, KINDS, Kind
from gpuscale.model.meta import Object
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.model.policies import LimitRange, Namespace, PodDisruptionBudget, PriorityClass, ResourceQuota
from gpuscale.model.reports import Event
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from gpuscale.model.workloads import DaemonSet, Deployment, Job, ReplicaSet, StatefulSet

NO_DRA = "support bundles do not hold them"
_ROOT = "cluster-resources/"
_PLACES: dict[str, type[Object]] = {
    "nodes": Node,
    "pods": Pod,
    "namespaces": Namespace,
    "pod-disruption-budgets": PodDisruptionBudget,
    "events": Event,
    "deployments": Deployment,
    "replicasets": ReplicaSet,
    "statefulsets": StatefulSet,
    "daemonsets": DaemonSet,
    "jobs": Job,
    "pvcs": PersistentVolumeClaim,
    "pvs": PersistentVolume,
    "storage-classes": StorageClass,
    "resource-quota": ResourceQuota,
    "limitranges": LimitRange,
    "priorityclasses": PriorityClass,
}


def is_in_bundle(member: str) -> bool:
    return member.startswith(_ROOT) or f"/{_ROOT}" in member


def kind_at(member: str) -> tuple[Kind | None, bool]:
    """The kind that a file of a bundle is about, and whether it reports a failure to collect it."""
    parts = member.partition(_ROOT)[2].removesuffix(".json").split("/")
    if not member.endswith(".json") or not is_in_bundle(member):
        return None, False
    if parts[0] == "custom-resources" and len(parts) in (2, 3):
        return next((kind for kind in KINDS if kind.resource == parts[1]), None), False
    failed = len(parts) == 1 and parts[0].endswith("-errors")
    struct = _PLACES.get(parts[0].removesuffix("-errors")) if len(parts) <= 2 else None
    return KIND_OF[struct] if struct else None, failed


def mark_missing_dra(snapshot: Snapshot) -> None:
    """Unless another source supplied DRA objects, they are unknown rather than absent."""
    if not any(snapshot.all(kind.struct) for kind in DRA_KINDS):
        snapshot.unknown |= {kind.struct: NO_DRA for kind in DRA_KINDS}

"""The layout of Troubleshoot's support bundles."""

from gpuscale.model.events import Event
from gpuscale.model.kinds import DRA_KINDS, KIND_OF, KINDS, Kind
from gpuscale.model.meta import Object
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.model.policies import (
    LimitRange,
    Namespace,
    PodDisruptionBudget,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
)
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from gpuscale.model.workloads import DaemonSet, Deployment, Job, ReplicaSet, StatefulSet
from gpuscale.preflight.results import NO_NODES

NO_DRA = "support bundles do not hold them"
_ROOT = "/cluster-resources/"
_FAILURES = ("-errors", "-info")  # the second is for disruption budgets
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
    """A folder of manifests may be called cluster-resources too, so only a bundle's own file names count."""
    return kind_at(member)[0] is not None


def kind_at(member: str) -> tuple[Kind | None, bool]:
    """The kind that a file of a bundle is about, and whether it reports a failure to collect it."""
    _, inside, rest = f"/{member}".rpartition(_ROOT)
    if not inside or not rest.endswith(".json"):
        return None, False
    parts = rest.removesuffix(".json").split("/")
    if parts[0] == "custom-resources" and len(parts) in (2, 3):
        return next((kind for kind in KINDS if kind.resource == parts[1]), None), False
    failed = len(parts) == 1 and parts[0].endswith(_FAILURES)
    struct = _PLACES.get(parts[0].rpartition("-")[0] if failed else parts[0]) if len(parts) <= 2 else None
    return KIND_OF[struct] if struct else None, failed


def mark_missing(snapshot: Snapshot) -> None:
    """What a bundle lacks is unknown rather than absent, unless another source supplied it."""
    if not any(snapshot.all(kind.struct) for kind in DRA_KINDS):
        snapshot.unknown |= {kind.struct: NO_DRA for kind in DRA_KINDS}
        if not snapshot.all(RuntimeClass):
            snapshot.unknown[RuntimeClass] = NO_DRA
    if not snapshot.all(Node):
        snapshot.unknown.setdefault(Node, NO_NODES)

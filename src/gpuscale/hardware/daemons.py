"""The pods that a new node runs before any workload arrives."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpuscale.model.admission import admit
from gpuscale.model.meta import ObjectMeta, OwnerReference, Toleration
from gpuscale.model.pods import Pod, PodStatus
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import DaemonSet

# The DaemonSet controller adds these to every pod.
_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{name}", "Exists", effect="NoSchedule")
    for name in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
)


def daemon_pod(daemon_set: DaemonSet, snapshot: Snapshot) -> Pod:
    template = daemon_set.spec.template
    owner = OwnerReference("apps/v1", "DaemonSet", daemon_set.name, daemon_set.metadata.uid, controller=True)
    meta = ObjectMeta(daemon_set.name, daemon_set.namespace, labels=template.metadata.labels, owner_references=(owner,))
    return admit(Pod(meta, replace(template.spec, tolerations=template.spec.tolerations + _TOLERATIONS)), snapshot)


def daemon_pods(snapshot: Snapshot, running: Iterable[Pod]) -> list[Pod]:
    """One for each DaemonSet, and one for each daemon or mirror pod on a real node that no known DaemonSet explains."""
    daemon_sets = snapshot.all(DaemonSet)
    pods = [daemon_pod(each, snapshot) for each in daemon_sets.values() if not each.metadata.deletion_timestamp]
    for pod in running:
        if pod.belongs_to_node and not pod.metadata.deletion_timestamp and daemon_key(pod) not in daemon_sets:
            spec = replace(
                pod.spec, node_name="", affinity=None, node_selector=None, tolerations=(Toleration(operator="Exists"),)
            )
            pods.append(Pod(pod.metadata, spec, PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses)))
    return pods


def daemon_key(pod: Pod) -> str:
    """Equal for the pods of one DaemonSet, and for a static pod's mirrors."""
    owner = pod.metadata.controller
    if owner and owner.kind != "Node":
        return f"{pod.namespace}/{owner.name}"
    return f"{pod.namespace}/{min((c.name for c in pod.spec.containers), default='')}"

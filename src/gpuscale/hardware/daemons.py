"""The pods that a new node runs before any workload arrives."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from gpuscale.model.admission import admit
from gpuscale.model.meta import ObjectMeta, OwnerReference, Toleration
from gpuscale.model.pods import Pod, PodStatus
from gpuscale.model.quantity import Quantity, scheduler_units
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import DaemonSet
from gpuscale.scheduling.requests import pod_requests_of

Requests = dict[str, dict[str, Quantity]]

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


def daemon_pods(snapshot: Snapshot, running: Iterable[Pod], larger: Requests) -> list[Pod]:
    """One for each DaemonSet, and one for each daemon or mirror pod on a real node that no known DaemonSet explains."""
    daemon_sets = snapshot.all(DaemonSet)
    living = {key: each for key, each in daemon_sets.items() if not each.metadata.deletion_timestamp}
    pods = [_enlarged(daemon_pod(each, snapshot), larger.get(key, {})) for key, each in living.items()]
    for pod in running:
        if pod.belongs_to_node and not pod.metadata.deletion_timestamp and daemon_key(pod) not in daemon_sets:
            spec = replace(
                pod.spec, node_name="", affinity=None, node_selector=None, tolerations=(Toleration(operator="Exists"),)
            )
            pods.append(Pod(pod.metadata, spec, PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses)))
    return pods


def larger_daemons(snapshot: Snapshot, running: Iterable[Pod], before: Requests) -> Requests:
    """Where a webhook or a vertical autoscaler has raised a daemon's requests, it will raise the next one's too."""
    daemon_sets = snapshot.all(DaemonSet)
    found = {key: requests for key, requests in before.items() if key in daemon_sets}
    for pod in running:
        if daemon_set := daemon_sets.get(key := daemon_key(pod)):
            written = pod_requests_of(daemon_pod(daemon_set, snapshot)).requests
            real = {} if _is_outdated(pod, daemon_set) else pod_requests_of(pod).requests
            found[key] = {name: _quantity(name, n) for name, n in real.items() if n > written.get(name, 0)}
    return {key: requests for key, requests in found.items() if requests}


def _is_outdated(pod: Pod, daemon_set: DaemonSet) -> bool:
    """Whether it was made from an earlier template, which may have asked for more."""
    current = daemon_set.metadata.annotations.get("deprecated.daemonset.template.generation")
    return bool(current) and pod.metadata.labels.get("pod-template-generation", current) != current


def _enlarged(pod: Pod, requests: Mapping[str, Quantity]) -> Pod:
    """The difference goes in as overhead, which adds to a pod's requests whatever its containers are."""
    has, overhead = pod_requests_of(pod).requests, dict(pod.spec.overhead or {})
    for name, amount in requests.items():
        if (more := scheduler_units(name, amount.nano) - has.get(name, 0)) > 0:
            overhead[name] = _quantity(
                name, more + (scheduler_units(name, overhead[name].nano) if name in overhead else 0)
            )
    return replace(pod, spec=replace(pod.spec, overhead=overhead)) if requests else pod


def _quantity(name: str, amount: int) -> Quantity:
    return Quantity(f"{amount}m" if name == "cpu" else amount)


def those_that_fit(pods: Iterable[Pod], allocatable: Mapping[str, int]) -> list[Pod]:
    """The others stay Pending, and take no room. A resource that the template lacks may only be unknown."""
    free, fitting = dict(allocatable), []
    for pod in sorted(pods, key=lambda pod: -pod.priority):
        requests = {name: amount for name, amount in pod_requests_of(pod).requests.items() if name in free}
        if all(amount <= free[name] for name, amount in requests.items()):
            free |= {name: free[name] - amount for name, amount in requests.items()}
            fitting.append(pod)
    return fitting


def daemon_key(pod: Pod) -> str:
    """Equal for the pods of one DaemonSet, and for a static pod's mirrors."""
    owner = pod.metadata.controller
    if owner and owner.kind != "Node":
        return f"{pod.namespace}/{owner.name}"
    return f"{pod.namespace}/{min((c.name for c in pod.spec.containers), default='')}"
